"""Read the trajectories of one or several files, coarsened, within a budget of memory."""

import hashlib
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from mfpl.data.limits import require_memory
from mfpl.data.resample import Restriction, build_coarse_grid, resample_values
from mfpl.data.trajectories import Trajectories
from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.io.consistency import check_consistency
from mfpl.io.formats import add_path_to_errors
from mfpl.io.geometry import infer_grid
from mfpl.io.paths import expand_paths
from mfpl.io.source import Source, iterate_sources
from mfpl.ir import Array, Grid
from mfpl.settings import Data, Limits

STORED_VALUES = 30_000_000  # beyond this, fewer trajectories are read than asked for
FEWEST_TRAJECTORIES = 8
SAME = 1e-4  # relative difference of two spacings


@dataclass(frozen=True)
class Collection:
    """Trajectories read from files, with log notes, checksums and the consistency result."""

    data: Trajectories
    notes: dict[str, str]
    checksums: dict[str, str]
    obeys_equation: bool
    time_unit: float  # data.dt over the files' own step; 0 if they have none


def read_collection(
    given: object, max_count: int, equation: Equation, data: Data, limits: Limits
) -> Collection:
    """Read up to `max_count` trajectories from the paths `given`, cut to the shortest's length.

    They are checked against `equation`, and coarsened as `data` specifies.
    """
    paths = expand_paths(given)
    first = None
    used = list[Path]()
    obeys = True
    available = 0
    trajectories = list[Array]()
    parameters = list[Array]()
    for source in iterate_sources(
        paths, equation.field_names, tuple(equation.domain), data, equation.forcing
    ):
        samples = source.layout.get_size("sample")
        available += samples
        if len(trajectories) >= max_count:
            continue
        preview, frames = _read_preview(source, equation, data)
        fine = preview.grid
        with add_path_to_errors(source.parts[0][0]):
            if first is None:
                restriction = (
                    data.restriction
                    if data.restriction != "auto"
                    else "average"
                    if fine.averages
                    else "subsample"
                )
                first = preview
                coarse = build_coarse_grid(fine, data.coarsen, restriction)
                layout = str(source.layout)
                unit = (
                    preview.interval / source.get_time_axis(None)[1] if len(source.stamps) else 0.0
                )
                dropped = any(source.layout.get_size(a.name) > a.nodes for a in fine.axes)
            elif not _has_same_layout(preview, first):
                raise InputError(f"its grid, ends or times differ from those of {paths[0]}")
            size = frames * len(equation.fields) * prod(coarse.shape)
            max_count = min(max_count, max(STORED_VALUES // size, FEWEST_TRAJECTORIES))
            count = min(samples, max_count - len(trajectories))
            require_memory(2 * (len(trajectories) + count) * size, limits)
            own = source.read_parameters(equation.forcing_ranges)
            for k in range(len(preview) if equation.ranges else 1):
                at = equation.bind_parameters(
                    dict(zip(equation.forcing, own[k].tolist(), strict=True))
                )
                fits, finding = check_consistency(
                    at, preview[k : k + 1] if equation.ranges else preview, data.allow_mismatch
                )
                obeys &= fits
        parameters.append(own[:count])
        trajectories += [
            _read_coarsened(source, k, frames, fine, coarse, restriction) for k in range(count)
        ]
        used += [path for path, _, _ in source.parts]

    assert first is not None
    times = min(map(len, trajectories))
    cut = (
        f", cut to the shortest's {times} snapshots" if times < max(map(len, trajectories)) else ""
    )
    values = np.stack([trajectory[:times] for trajectory in trajectories])
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    kinds = " and ".join(
        dict.fromkeys(axis.describe_end(side) for axis in coarse.axes for side in (0, 1))
    )
    grid = f"{_describe_grid(first.grid)}, {kinds}{', duplicated end dropped' if dropped else ''}"
    notes = {
        "data": (
            f"{paths[0]}{more}: {layout}; dt = {first.interval:.6g}; {len(values)} of {available}"
            f" trajectories{cut}"
        ),
        "grid": grid
        if coarse.shape == first.grid.shape
        else f"{grid}; {restriction} to {_describe_grid(coarse)}",
        "check": finding,
    }
    checksums = {str(path): _compute_sha256(path) for path in used}
    forcing = np.concatenate(parameters) if equation.ranges else None
    whole = Trajectories(values, coarse, first.interval, first.start, forcing)
    return Collection(whole, notes, checksums, obeys, unit)


def _read_preview(source: Source, equation: Equation, data: Data) -> tuple[Trajectories, int]:
    """Return the start of the first few trajectories, uncoarsened, and the snapshot count."""
    with add_path_to_errors(source.parts[0][0]):
        start, dt, frames = source.get_time_axis(data.dt)
    values = source.read_preview(frames)
    with add_path_to_errors(source.parts[0][0]):
        grid = infer_grid(source.layout, values, equation, data)
    return Trajectories(_drop_repeated_ends(grid, values), grid, dt, start), frames


def _read_coarsened(
    source: Source, sample: int, frames: int, fine: Grid, coarse: Grid, restriction: Restriction
) -> Array:
    """Return trajectory `sample` on the `coarse` grid, shaped (frames, fields, *grid)."""
    pieces = (
        _drop_repeated_ends(fine, piece)[0]
        for piece in source.read_chunks(slice(sample, sample + 1), frames)
    )
    return np.concatenate(
        [resample_values(piece, fine, coarse, restriction).copy() for piece in pieces]
    )


def _drop_repeated_ends(grid: Grid, values: Array) -> Array:
    """Return `values`, shaped (samples, times, fields, *grid), without repeated periodic ends."""
    return values[(slice(None),) * 3 + tuple(map(slice, grid.shape))]


def _has_same_layout(a: Trajectories, b: Trajectories) -> bool:
    steps = [[data.interval, *(axis.dx for axis in data.grid.axes)] for data in (a, b)]
    ends = [
        [end.value for axis in data.grid.axes for side in axis.ends for end in side]
        for data in (a, b)
    ]
    same_grid = (a.grid.shape, a.grid.averages) == (b.grid.shape, b.grid.averages)
    return (
        same_grid
        and np.allclose(steps[0], steps[1], SAME, 0)
        and np.allclose(ends[0], ends[1], 0, 0.01 * np.ptp(b.values))
    )


def _describe_grid(grid: Grid) -> str:
    return " x ".join(
        f"{a.nodes} {'cells' if a.cells else 'nodes'}, d{a.name} = {a.dx:.6g}" for a in grid.axes
    )


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
