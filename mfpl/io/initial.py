"""Read what a simulation needs from files: its first state, and its Dirichlet values."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline

from mfpl.data.resample import SPLINE_DEGREE
from mfpl.errors import InputError
from mfpl.io.formats import add_path_to_errors, open_file
from mfpl.io.layout import infer_layout
from mfpl.ir import Array, Axis, Grid
from mfpl.settings import Reading


@dataclass(frozen=True)
class Initial:
    """A simulation's initial state, with its time and its coordinates per axis."""

    state: Array  # (samples, fields, *grid)
    time: float
    coordinates: list[Array]
    has_coordinates: bool  # whether the file gave them


def read_initial(
    path: Path, fields: tuple[str, ...], grid: Grid, settings: Reading, frame: int
) -> Initial:
    """Return the state at time index `frame` of the file at `path`, without repeated ends.

    `grid` supplies the axis names, and the coordinates if the file has none.
    """
    axes = tuple(axis.name for axis in grid.axes)
    with add_path_to_errors(path), ExitStack() as stack:
        variables = open_file(path, axes, settings.decimal, stack)
        if len(variables) == 1 and settings.axes is None:  # a bare array, as `simulate` takes it
            shape = [n for n in next(iter(variables.values())).shape if n > 1]
            customary = ["field", *axes] if len(fields) > 1 else list(axes)
            if len(shape) > len(customary):
                if tuple(shape[-grid.dims :]) != grid.shape:
                    raise InputError(
                        f"its axes {tuple(shape)} can be read in several ways; set data.axes"
                    )
                customary.insert(0, "sample")
            settings = settings.model_copy(update={"axes": customary})
        layout = infer_layout(variables, fields, axes, settings)
        if "t" not in layout.coordinates and layout.get_size("t") > 1 and settings.axes is None:
            raise InputError(
                "it holds several states but no times; set data.axes, with sample or t"
            )
        if not -layout.get_size("t") <= frame < layout.get_size("t"):
            raise InputError(
                f"it has {layout.get_size('t')} frame(s), so there is no frame {frame}"
            )
        frame %= layout.get_size("t")
        state = layout.read(times=slice(frame, frame + 1))[:, 0]
    coordinates = []
    for a, axis in enumerate(grid.axes):
        if axis.periodic and _has_repeated_end(np.moveaxis(state, 2 + a, 0), axis):
            state = np.delete(state, -1, 2 + a)
        nodes = state.shape[2 + a]
        coordinates.append(
            layout.coordinates.get(axis.name, axis.start + axis.dx * np.arange(nodes))[:nodes]
        )
    return Initial(
        state,
        float(layout.coordinates["t"][frame]) if "t" in layout.coordinates else 0.0,
        coordinates,
        bool(layout.coordinates.keys() & set(axes)),
    )


def _has_repeated_end(u: Array, axis: Axis) -> bool:
    """Return whether `u[-1]` repeats `u[0]`: they are equal after whole periods or on a slope."""
    if len(u) < 4 or len(u) % axis.nodes == 0 or abs(u[-1] - u[0]).max() > 1e-6 * abs(u).max():
        return False
    before, after = u[-1] - u[-2], u[1] - u[0]
    sloped = np.sum(before * after) > 0 and abs(u[-1] - u[0]).max() < 1e-3 * abs(after).max()
    return bool((len(u) - 1) % axis.nodes == 0 or sloped)


def read_boundary(
    path: Path,
    fields: tuple[str, ...],
    grid: Grid,
    span: tuple[float, float, float],
    settings: Reading,
) -> Array | Callable[[Array, float], Array]:
    """Return Dirichlet values for `simulate`, over the `span` (start, end, time step).

    If the file has times, the result is a spline in time; otherwise it is the values by step.

    The file is a trajectory on the state's grid, or has one column for each Dirichlet node.
    """
    axes = tuple(axis.name for axis in grid.axes)
    mask = grid.get_dirichlet_mask()
    with add_path_to_errors(path), ExitStack() as stack:
        variables = open_file(path, axes, settings.decimal, stack)
        if variables.keys() <= {"array", "t"}:  # a row for each time
            array = variables["array"].values
            values = array.reshape(1, len(array), len(fields), -1)
            line = variables.get("t")
            stamps = None if line is None else line.values
        else:
            layout = infer_layout(variables, fields, axes, Reading(part=settings.part))
            values = layout.read()
            stamps = layout.coordinates.get("t")
        if values.shape[3:] == grid.shape:
            values = values[..., mask]
        elif values.shape[3:] != (mask.sum(),):
            raise InputError(
                f"it has {values.shape[3:]} values a time; expected the state's grid, or"
                f" {mask.sum()}"
            )
        if stamps is None:
            return values
        slack = 1e-6 * np.ptp(stamps)
        start, end, dt = span
        first = min(start + dt, end)
        if end > start and not stamps[0] - slack <= first <= end <= stamps[-1] + slack:
            own = f"its times run from {stamps[0]:g} to {stamps[-1]:g}"
            raise InputError(f"{own}, and the steps end at {first:g} to {end:g}")
        curve = make_interp_spline(stamps, values, min(SPLINE_DEGREE, len(stamps) - 1), axis=1)
        return lambda _, time: np.asarray(curve(time))
