"""The fields' values at points, interpolated linearly between the nodes around each."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mfpl.errors import InputError
from mfpl.ir import Array, Axis, Grid
from mfpl.schemes.arguments import require_finite, require_real


class Receivers:
    """Interpolates fields on `grid` linearly at `points`, which are shaped (count, axes)."""

    def __init__(self, points: ArrayLike, grid: Grid, fields: int) -> None:
        positions = require_finite(require_real(points, "receivers"), "receivers")
        positions = positions[:, None] if positions.ndim == grid.dims == 1 else positions
        if positions.ndim != 2 or positions.shape[1] != grid.dims:
            raise InputError(
                f"receivers has shape {positions.shape}; expected (count, {grid.dims})"
            )
        self.count, self.dims = positions.shape
        self.rules = [
            _build_interpolation_rule(axis, x, fields)
            for axis, x in zip(grid.axes, positions.T, strict=True)
        ]
        pairs = (
            np.moveaxis(nodes.reshape(*[1] * (self.dims - 1), 2, -1), -2, a)
            for a, (nodes, _, _) in enumerate(self.rules)
        )
        self.corners: tuple[Any, ...] = (..., *pairs)  # they broadcast to (2, ..., 2, count)

    def __call__(self, frames: Array) -> Array:
        """Map `frames` (samples, frames, fields, *grid) to (samples, frames, fields, count)."""
        values = frames[self.corners]
        values = np.moveaxis(values, range(3, 3 + self.dims), range(self.dims))
        for _, (low, high), offset in self.rules:
            values = low * values[0] + high * values[1] + offset
        return values


def _build_interpolation_rule(axis: Axis, x: Array, fields: int) -> tuple[Array, Array, Array]:
    """Return the node indices, weights and offsets that interpolate along `axis` at `x`.

    They are shaped (2, count), (2, fields, count) and (fields, count).
    """
    if not ((x >= axis.span[0]) & (x <= axis.span[1])).all():
        raise InputError(
            f"a receiver lies outside {axis.name} = {axis.span[0]:g} to {axis.span[1]:g}"
        )
    index = (x - axis.start) / axis.dx
    low = np.floor(index if axis.periodic else index.clip(0, axis.nodes - 2)).astype(int)
    weights = np.stack([low + 1 - index, index - low])[:, None].repeat(fields, 1)
    offset = np.zeros((fields, len(x)))
    # Between the outermost cell's middle and its face, the other node is the end's ghost.
    for side, beyond in enumerate((-index, index - axis.nodes + 1) if axis.cells else ()):
        outside = (beyond > 0) & (not axis.periodic)
        for f in range(fields if outside.any() else 0):
            inward, constant = axis.get_ghost_rule(side, 1, f, degree=1)
            weights[1 - side, f, outside] = 0
            weights[side, f, outside] = 1 + beyond[outside] * (inward[0] - 1)
            offset[f, outside] = beyond[outside] * constant
    return np.stack([low, low + 1]) % axis.nodes, weights, offset
