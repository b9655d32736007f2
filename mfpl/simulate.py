"""Run a learned scheme from a state in a file, and write its frames as NetCDF.

examples:
  python -m mfpl.simulate outputs/my-run --initial u0.csv --until 2 --boundary ends.csv -o u.nc
  python -m mfpl.simulate outputs/my-run --initial u.nc --frame -1 --until 4 -o more.nc --plot u.gif

The state may have any number of nodes at the learned dx; at another, if the scheme holds there.
"""

import argparse
import sys
import warnings
from pathlib import Path

from mfpl.cli.command import build_parser, exit_on_errors, parse_assignments
from mfpl.errors import InputError, RangeWarning

FRAMES = 200
SIGNATURE = "drawn by mfpl.simulate"  # in a picture's metadata
PICTURES = (".png", ".pdf", ".svg", ".gif")


def _parse_arguments() -> argparse.Namespace:
    arguments = build_parser("simulate", __doc__)
    add = arguments.add_argument
    add("run", metavar="RUN", help="a run folder, or its scheme file")
    add("--initial", metavar="FILE", type=Path, required=True, help="in any format that mfpl reads")
    add("--until", metavar="T", type=float, required=True, help="the time to end at")
    add("-o", "--output", metavar="FILE", type=Path, required=True, help="the .nc file to write")
    add(
        "--save-every",
        metavar="K",
        type=int,
        help=f"steps per frame (default: about {FRAMES} frames)",
    )
    add(
        "--plot",
        metavar="FILE",
        type=Path,
        help="a .png, .pdf or .svg picture, or a .gif animation",
    )
    add("--model", default="mf", help="mf (default), best, matched, classical, lf or hf")
    add(
        "--boundary",
        metavar="FILE|hold",
        help="Dirichlet values over time, or hold to keep the first",
    )
    add(
        "--sample",
        metavar="NAME=V,V",
        action="append",
        default=[],
        help="a forcing parameter, per trajectory",
    )
    add(
        "--set",
        metavar="NAME=V,V",
        action="append",
        default=[],
        help="a parameter that has a range",
    )
    add("--dtype", choices=("float64", "float32"), default="float64")
    add("--device", default="cpu", help="cpu (default) or cuda")
    add("--frame", type=int, default=0, help="which time to start from, if the file has several")
    add("--variables", help="the array of each field, as in u,eta")
    add("--axes", help="the array's axes, as in sample,x")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a text file's decimal mark")
    add("--part", choices=("real", "imag", "abs"), help="of complex values")
    return arguments.parse_args()


@exit_on_errors()
def main() -> None:
    """Run the simulation that the command line specifies, and plot it if `--plot` is given."""
    given = _parse_arguments()
    if given.output.suffix.lower() != ".nc":
        raise InputError(f"the output is NetCDF, so name it {given.output.stem}.nc")
    if given.output.resolve() in (given.initial.resolve(), Path(given.boundary or ".").resolve()):
        raise InputError("the output would replace an input; choose another file")
    if given.plot and given.plot.suffix.lower() not in PICTURES:
        raise InputError(f"--plot writes {', '.join(PICTURES)}")
    if given.plot and given.plot.exists() and SIGNATURE.encode() not in given.plot.read_bytes():
        raise InputError(
            f"mfpl did not draw {given.plot}, and will not replace it; choose another name"
        )
    warnings.simplefilter("always", RangeWarning)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        fields = _run_simulation(given)
    except InputError as error:
        raise InputError(
            str(error).replace("set data.", "set --").replace("until ", "--until ")
        ) from None
    if given.plot:
        from mfpl.reporting.frames import plot_simulation

        plot_simulation(given.output, given.plot, fields, SIGNATURE)


def _run_simulation(given: argparse.Namespace) -> tuple[str, ...]:
    """Simulate as the arguments `given` specify, write the output, and return the field names."""
    import numpy as np
    from tqdm import tqdm

    from mfpl.io.initial import read_boundary, read_initial
    from mfpl.io.netcdf import open_netcdf_writer
    from mfpl.schemes.arguments import SAME_DX, move_to_coordinates
    from mfpl.schemes.file import SchemeFile
    from mfpl.schemes.scheme import Scheme
    from mfpl.settings import Reading

    scheme = Scheme(
        SchemeFile.read(Path(given.run)), given.model, dtype=given.dtype, device=given.device
    )
    values = parse_assignments(given.set, "--set")
    grid = (scheme.at(**values) if "dx" in values else scheme).grid  # of a file without coordinates
    reading = Reading(
        variables=given.variables, axes=given.axes, decimal=given.decimal, part=given.part
    )
    initial = read_initial(given.initial, scheme.fields, grid, reading, given.frame)
    state, start, sample = initial.state, initial.time, parse_assignments(given.sample, "--sample")
    line = initial.coordinates[0]
    dx = float(line[-1] - line[0]) / max(len(line) - 1, 1)
    if scheme.stored.scalings and not np.isclose(dx, scheme.dx, SAME_DX, 0):
        values = {"dx": dx} | values
    scheme = scheme.at(**values) if values else scheme
    steps, dt = scheme.steps_until(state, given.until - start, sample)
    samples = max(len(state), *(np.size(v) for v in (1, *sample.values(), *values.values())))
    parameters = {name: value for name, value in (sample | values).items() if name != "dx"}
    x = initial.coordinates[0] if scheme.grid.dims == 1 else initial.coordinates
    grid = move_to_coordinates(scheme.grid.resize_to(state.shape[2:]), x, scheme.solver.positional)
    boundary = given.boundary
    if boundary not in (None, "hold"):
        span = (start, given.until, scheme.dt)
        boundary = read_boundary(Path(boundary), scheme.fields, grid, span, reading)
    every = _choose_frame_spacing(steps) if given.save_every is None else given.save_every
    with (
        open_netcdf_writer(
            given.output, scheme.stored.equation, scheme.fields, grid, samples, parameters
        ) as append,
        tqdm(total=steps, unit="step", leave=False, disable=None) as bar,
    ):
        for numbers, frames in scheme.stream(
            state,
            boundary=boundary,
            save_every=every,
            t0=start,
            until=given.until,
            x=x if initial.has_coordinates else None,
            sample=sample,
        ):
            append(start + numbers * dt, frames)
            bar.update(int(numbers.max(initial=bar.n)) - bar.n)
    nodes = " x ".join(map(str, grid.shape))
    print(
        f"{given.output}: {samples} sample(s) on {nodes} nodes at dx = {scheme.dx:.6g}, "
        f"{steps} steps from t = {start:.6g} to {given.until:.6g}"
    )
    return scheme.fields


def _choose_frame_spacing(steps: int) -> int:
    """Return the steps per frame for about `FRAMES` frames, preferring a divisor of `steps`."""
    near = max(steps // FRAMES, 1)
    return next((k for k in range(near, min(4 * near, near + 10**5)) if steps % k == 0), near)


if __name__ == "__main__":
    main()
