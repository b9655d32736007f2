"""Compute the traces of a survey's shots, and write them as SEG-Y or NetCDF.

examples:
  python -m mfpl.survey outputs/my-run --geometry shots.csv --wavelet ricker:5 -o shots.sgy
  python -m mfpl.survey outputs/my-run --geometry wells.csv --wavelet rates.csv -o drawdown.nc

The geometry is a table with the columns kind (source or receiver), shot, and one per axis.
After an interruption, the same command goes on from the shots that were finished.
"""

import argparse
from pathlib import Path

from mfpl.cli.command import build_parser, exit_on_errors

WAVELET_HELP = "columns of times and values, or a Ricker wavelet whose peak is at the time 1.5 / HZ"


def _parse_arguments() -> argparse.Namespace:
    arguments = build_parser("survey", __doc__)
    add = arguments.add_argument
    add("run", metavar="RUN", type=Path, help="a survey's run folder, or its scheme file")
    add("--geometry", metavar="FILE", type=Path, required=True, help="the table of shots")
    add("--wavelet", metavar="FILE|ricker:HZ", required=True, help=WAVELET_HELP)
    add("-o", "--output", metavar="FILE", type=Path, required=True, help="a .sgy or .nc file")
    add("--shots", metavar="START:STOP", default=":", help="a slice of the shots, counted from 0")
    add("--until", metavar="T", type=float, help="the last time (default: the equation's t_end)")
    add("--interval", metavar="DT", type=float, help="between samples (default: by the band)")
    add("--plot", metavar="FILE", type=Path, help="the first shot, as .png, .pdf or .svg")
    add("--model", default="best", help="best (default), mf, matched, classical or lf")
    add("--source", help="one of the equation's sources (default: the first)")
    add("--field", help="the field to record (default: the first)")
    add("--dtype", choices=("float64", "float32"), default="float64")
    add("--device", default="cpu", help="cpu (default) or cuda")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the tables' decimal mark")
    return arguments.parse_args()


@exit_on_errors()
def main() -> None:
    """Run the command."""
    given = _parse_arguments()
    from mfpl.cli.shots import run_survey

    run_survey(given)


if __name__ == "__main__":
    main()
