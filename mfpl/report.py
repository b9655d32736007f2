"""Write DIR/report.html for a run, or for any folder of runs.

examples:
  python -m mfpl.report outputs/my-run
  python -m mfpl.report outputs
"""

from pathlib import Path

from mfpl.cli.command import build_parser, exit_on_errors
from mfpl.errors import InputError


@exit_on_errors()
def main() -> None:
    """Write the report of the directory on the command line, and print its path."""
    arguments = build_parser("report", __doc__)
    arguments.add_argument("folder", metavar="DIR", type=Path)
    folder = arguments.parse_args().folder

    from mfpl.reporting.record import RECORD, Run, find_runs
    from mfpl.reporting.run_report import write_run_report
    from mfpl.reporting.sweep_report import write_sweep_report

    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    if (folder / RECORD).exists():
        write_run_report(Run.read(folder))
    elif runs := find_runs(folder):
        write_sweep_report(folder, runs)
    else:
        raise InputError(f"there are no runs in {folder}")
    print(folder / "report.html")


if __name__ == "__main__":
    main()
