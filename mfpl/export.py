"""Write a learned scheme as one source file with no dependency (NumPy aside).

examples:
  python -m mfpl.export outputs/my-run --to c -o scheme.c
  python -m mfpl.export outputs/my-run --to fortran -o scheme.f90
  python -m mfpl.export outputs/my-run --to numpy -o scheme.py
"""

from pathlib import Path

from mfpl.cli.command import build_parser, exit_on_errors, parse_assignments
from mfpl.errors import InputError


@exit_on_errors()
def main() -> None:
    """Write the scheme that the command line names as source code, and print the output path."""
    arguments = build_parser("export", __doc__)
    arguments.add_argument("run", metavar="RUN", type=Path, help="a run folder, or its scheme file")
    arguments.add_argument("--to", choices=("c", "fortran", "numpy"), required=True)
    arguments.add_argument("-o", "--output", metavar="FILE", type=Path, required=True)
    arguments.add_argument(
        "--model", default="mf", help="mf (default), best, local, matched, classical, lf, hf"
    )
    arguments.add_argument(
        "--set",
        metavar="NAME=V",
        action="append",
        default=[],
        help="dx, or a parameter that has a range",
    )
    given = arguments.parse_args()
    if given.output.suffix == ".json":
        raise InputError("the output is source code; a .json name could replace a run's own file")

    from mfpl.schemes.export.source import generate_source
    from mfpl.schemes.file import SchemeFile
    from mfpl.schemes.scheme import Scheme
    from mfpl.storage import write_text

    stored = SchemeFile.read(given.run)
    values = parse_assignments(given.set, "--set")
    if any(isinstance(value, list) for value in values.values()):
        raise InputError("--set takes one value here; without it, the code takes any at run time")
    if values:
        stored = Scheme(stored, given.model).at(**values).stored
    write_text(given.output, generate_source(stored, given.model, given.to))
    print(given.output)


if __name__ == "__main__":
    main()
