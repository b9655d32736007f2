"""The grid of a file: its spacing, a repeated periodic end, and nodes or cells."""

from dataclasses import replace

import numpy as np

from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.io.layout import Layout
from mfpl.ir import Array, Axis, End, Grid, stencils
from mfpl.settings import Reading

FEWEST_NODES = 8
UNEVEN = 0.01  # a coordinate's distance from its evenly spaced position, in steps
DECISION_RATIO = 4.0  # factor by which one boundary position must fit better than the other


def measure_spacing(values: Array, name: str) -> float:
    """Return the step of the coordinates `values`; raise `InputError` unless even and ascending."""
    step = (float(values[-1]) - float(values[0])) / (len(values) - 1)
    distance = abs(values - (float(values[0]) + step * np.arange(len(values))))
    if not (distance <= UNEVEN * abs(step) + 4 * np.spacing(abs(values).max())).all() or not step:
        gaps = np.diff(values.astype(float))
        k = int(np.nan_to_num(abs(gaps - np.nanmedian(gaps)), nan=np.inf).argmax())
        raise InputError(
            f"{name} is unevenly spaced: it goes from {values[k]:.7g} to {values[k + 1]:.7g}"
            f" at index {k}, where the usual step is {np.nanmedian(gaps):.7g}"
        )
    if step < 0:
        raise InputError(f"{name} runs backwards")
    return step


def infer_grid(layout: Layout, preview: Array, equation: Equation, settings: Reading) -> Grid:
    """Return the grid of a file, from its `layout`, the `equation` and the `settings`.

    `preview` holds some of the data, shaped (samples, times, fields, *grid).
    """
    lines = [np.moveaxis(preview, (3 + a, 2), (0, 1)) for a in range(len(layout.axes))]
    if short := [name for name, u in zip(layout.axes, lines, strict=True) if len(u) < FEWEST_NODES]:
        raise InputError(
            f"it has only {layout.get_size(short[0])} nodes along {short[0]}; check data.axes"
        )
    cells = _has_cells(layout, lines, equation, settings)
    steps = settings.dx if isinstance(settings.dx, list) else [settings.dx] * len(lines)
    if len(steps) != len(lines):
        raise InputError(f"data.dx must be one number, or one for each of {', '.join(layout.axes)}")
    axes = []
    for name, u, dx in zip(layout.axes, lines, steps, strict=True):
        ends, x = equation.ends[name], layout.coordinates.get(name)
        nodes = (
            len(u) - 1
            if ends[0][0].kind == "periodic" and _repeats_first(u, name, settings)
            else len(u)
        )
        axis = replace(Axis.from_span(name, equation.domain[name], ends, 0, cells), nodes=nodes)
        if x is None and dx is None and "domain" not in equation.source:
            raise InputError(f"it has no {name} coordinates; set data.dx, or equation.domain")
        dx = dx or (axis.dx / (axis.m + 1) if x is None else measure_spacing(x, name))
        axis = replace(
            axis, dx=dx, start=axis.span[0] + (dx / 2 if cells else 0) if x is None else float(x[0])
        )
        axes.append(_attach_face_values(axis, u, equation) if cells else axis)
    return Grid(tuple(axes))


def _has_cells(layout: Layout, lines: list[Array], equation: Equation, settings: Reading) -> bool:
    """Return whether the values lie at cell centres; `lines` has the data with each axis first."""
    bounded = {
        name: u
        for name, u in zip(layout.axes, lines, strict=True)
        if equation.ends[name][0][0].kind != "periodic"
    }
    if not bounded or equation.averages:
        if bounded and settings.centring == "nodes":
            raise InputError("data.centring=nodes contradicts the equation's values: averages")
        return equation.averages
    if settings.centring or layout.cells:
        return settings.centring != "nodes"
    votes, uncertainty = set(), False
    for name, u in bounded.items():
        x = layout.coordinates.get(name)
        if x is not None and "domain" in equation.source:
            gaps = (x[[0, -1]] - equation.domain[name]) / measure_spacing(x, name)
            positions = {False: (0, 0), True: (0.5, -0.5)}
            votes |= {
                cells
                for cells, expected in positions.items()
                if np.allclose(gaps, expected, 0, 0.05)
            }
        for ends, inward, sign in zip(equation.ends[name], (u, u[::-1]), (1, -1), strict=True):
            dx = sign * measure_spacing(x, name) if x is not None else None
            votes |= _infer_centring(inward, ends, dx)
        uncertainty |= (
            settings.dx is None
            if x is None
            else abs(x[0] / measure_spacing(x, name) % 1 - 0.5) < 0.05
        )
    if len(votes) > 1 or (uncertainty and not votes):
        raise InputError(
            "it does not show whether its values are at nodes, the outermost on the boundary, or at"
            " the middles of cells; set data.centring to nodes or cells"
        )
    return True in votes


def _extrapolate_values(u: Array, position: float, derivative: int = 0, nodes: int = 4) -> Array:
    """Return a `derivative` of `u` at the index `position`, from its first `nodes` rows."""
    return np.asarray(
        sum(
            w * u[k]
            for k, w in stencils.compute_weights(derivative, range(nodes), position).items()
        )
    )


def _infer_centring(u: Array, ends: tuple[End, ...], dx: float | None) -> set[bool]:
    """Return the votes of `ends`: True if one clearly holds half a step out, False if at `u[0]`."""
    votes = set()
    for f, end in enumerate(ends):
        if end.kind == "dirichlet":
            residuals = [
                np.std(_extrapolate_values(u[:, f], position), 1).mean() for position in (0, -0.5)
            ]
        elif end.kind == "neumann" and (dx or not end.value):
            residuals = [
                abs(_extrapolate_values(u[:, f], position, 1) - end.value * (dx or 0)).mean()
                for position in (0, -0.5)
            ]
        else:
            continue
        if max(residuals) > DECISION_RATIO * min(residuals) + 1e-9 * abs(u[:, f]).max():
            votes.add(bool(residuals[1] < residuals[0]))
    return votes


def _attach_face_values(axis: Axis, u: Array, equation: Equation) -> Axis:
    """Return the cell `axis` with constant Dirichlet values: the equation's, or else from `u`."""

    def attach_value(end: End, inward: Array) -> End:
        if end.kind != "dirichlet" or (equation.averages and "boundary_values" in equation.source):
            return end
        faces = _extrapolate_values(inward, -0.5, nodes=5)
        rougher = _extrapolate_values(inward, -0.5, nodes=3)
        value = float(np.median(faces))
        size = np.ptp(inward)
        if np.quantile(abs(faces - value), 0.8) > 0.02 * size:
            raise InputError(
                f"its cells' Dirichlet values along {axis.name} vary, and on cells they must"
                " be constant;"
                " set data.centring=nodes to take the outermost cells as given"
            )
        return End(
            end.kind, round_within(value, float(np.median(abs(faces - rougher))) + 1e-7 * size)
        )

    low, high = (
        tuple(map(attach_value, ends, side.swapaxes(0, 1), strict=True))
        for ends, side in zip(axis.ends, (u, u[::-1]), strict=True)
    )
    return replace(axis, ends=(low, high))


def round_within(value: float, uncertainty: float) -> float:
    """Return the number with the fewest digits that lies within `uncertainty` of `value`."""
    candidates = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    return next(x for x in candidates if abs(x - value) <= uncertainty)


def _repeats_first(u: Array, name: str, settings: Reading) -> bool:
    """Return whether `u[-1]` repeats `u[0]`, by comparing their jump with the adjacent jumps."""
    seam, before, after = u[0] - u[-1], u[-1] - u[-2], u[1] - u[0]
    nearby = max(abs(before).max(), abs(after).max())
    equal = abs(seam).max() <= 1e-3 * nearby
    visible = nearby > 1e-9 * abs(u).max()
    smooth = np.sum(before * after) > 0.9 * np.sqrt(np.sum(before**2) * np.sum(after**2))
    repeats = visible and (equal or (smooth and abs(np.sum(seam * after)) < 0.3 * np.sum(after**2)))
    if not settings.allow_mismatch:
        if abs(seam).max() > 4 * abs(np.diff(u, axis=0)).max():
            raise InputError(
                f"it is not periodic along {name}, as equation.boundary says; or data.axes is"
                " swapped"
            )
        if (
            repeats
            and not settings.duplicate_end
            and (settings.duplicate_end is False or not equal)
        ):
            raise InputError(
                f"its last {name} node seems to repeat the first; set data.duplicate_end=true"
            )
    return bool(repeats and equal) if settings.duplicate_end is None else settings.duplicate_end
