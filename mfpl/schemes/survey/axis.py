"""One axis of a survey's grid, and the sparse matrices that act along it.

Values lie at cell centres, or at faces. Beyond an absorbing end the cells widen geometrically, so
that every wave becomes short enough for a dissipation to remove it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, log
from types import ModuleType
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from mfpl.ir import Array, Values

EndKind = Literal["dirichlet", "neumann", "absorbing", "free"]
# Ghost values: a mirror image, its negative, that plus twice the end's value, or a polynomial.
GhostRule = Literal["even", "odd", "point", "linear", "quadratic"]
STRETCH_RATE = 0.16  # of the logarithm of a layer's widths, per cell
STRETCH_RAMP = 4  # cells
DISSIPATION_RAMP = 10
MIN_MARGIN = 3  # cells between the domain and a layer, whose weights are learned too
SINC_RADIUS = 4  # cells
KAISER_SHAPE = 6.3
FILTER_RADIUS = 5  # cells
FILTER_SUBCELLS = 8


@dataclass(frozen=True)
class SurveyAxis:
    """`count` equal cells over `span`, and at an absorbing end `margin` more and then a layer.

    The layer ends where its cells are `widest` long. There a solid is clamped.
    """

    span: tuple[float, float]
    ends: tuple[EndKind, EndKind]
    count: int
    margin: int = 0
    widest: float = 0.0
    is_solid: bool = False

    @property
    def clamped(self) -> tuple[bool, ...]:
        """Per end, whether the values vanish there."""
        return tuple(
            end == "dirichlet" or (self.is_solid and end == "absorbing") for end in self.ends
        )

    @property
    def spacing(self) -> float:
        return (self.span[1] - self.span[0]) / self.count

    @cached_property
    def _depths(self) -> Array:
        """Per cell, its depth in a layer, in cells; 0 or less outside the layers."""
        growth = log(max(self.widest / self.spacing, 4)) / STRETCH_RATE + STRETCH_RAMP / 2
        layer = np.arange(1 - self.margin, ceil(growth) + 1)
        low, high = (layer if end == "absorbing" else layer[:0] for end in self.ends)
        return np.r_[low[::-1], np.full(self.count, -self.margin - 1), high]

    @cached_property
    def widths(self) -> Array:
        depths = self._depths.clip(0)
        rates = STRETCH_RATE * _compute_ramp(np.arange(depths.max() + 1) / STRETCH_RAMP)
        return np.asarray(self.spacing * np.exp(np.cumsum(rates))[depths])

    def get_dissipation(self, at_faces: bool) -> Array:
        """Return, per cell or face, a factor that rises from 0 to 1 inside a layer."""
        depths = np.pad(self._depths, 1, "edge")
        depths = np.minimum(depths[1:], depths[:-1]) if at_faces else self._depths
        return _compute_ramp(depths / DISSIPATION_RAMP)

    @property
    def size(self) -> int:
        return len(self._depths)

    @property
    def inside(self) -> slice:
        """The cells within `span`."""
        first = int(self._depths.argmin())
        return slice(first, first + self.count)

    def get_learned_range(self, at_faces: bool) -> range:
        """Return the cells or free faces within `span`, and a few beyond an absorbing end."""
        low, high = (
            MIN_MARGIN if end == "absorbing" else -(at_faces and end == "dirichlet")
            for end in self.ends
        )
        return range(self.inside.start - low, self.inside.stop + at_faces + high)

    @cached_property
    def edges(self) -> Array:
        edges = np.r_[0, np.cumsum(self.widths)]
        return np.asarray(edges - edges[self.inside.start] + self.span[0])

    def get_bounds(self, at_faces: bool) -> Array:
        """Return the bounds of the cells, or of the volumes around the faces."""
        edges = self.edges
        return np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]] if at_faces else edges

    def get_mirrors(self, signed: bool = True) -> list[GhostRule]:
        """Return the ends as mirrors. With `signed`, the image at a clamped end is negative."""
        return ["odd" if signed and is_clamped else "even" for is_clamped in self.clamped]

    def build_difference(
        self, stencil: dict[int, float], of_faces: bool, at_faces: bool
    ) -> csr_array:
        """Return `stencil` on values at cells or `of_faces`, at each cell or face.

        Where it goes from one kind to the other, offset 0 is the value just after the result.
        """
        first = np.arange(self.size + at_faces) + (of_faces and not at_faces)
        rules: list[GhostRule] = ["point"] * 2 if of_faces else self.get_mirrors()
        columns, weights = first[:, None] + list(stencil), np.array(list(stencil.values()))
        return self._fix_clamped(
            _build_matrix(columns, weights, self.size, of_faces, rules), of_faces
        )

    def build_interpolation(
        self, points: Array, of_faces: bool, is_linear: bool = False, signed: bool = True
    ) -> csr_array:
        """Return the weights of the cells or faces at `points`: a windowed sinc, or linear."""
        index = (points - self.span[0]) / self.spacing - 0.5 * (not of_faces) + self.inside.start
        radius = 1 if is_linear else SINC_RADIUS
        columns = np.floor(index).astype(int)[:, None] + np.arange(1 - radius, 1 + radius)
        distance = abs(columns - index[:, None])
        window = np.i0(KAISER_SHAPE * np.sqrt((1 - (distance / radius) ** 2).clip(0)))
        weights = 1 - distance if is_linear else np.sinc(distance) * window
        polynomial: GhostRule = "linear" if is_linear else "quadratic"
        pairs = zip(self.ends, self.get_mirrors(signed), strict=True)
        rules = [polynomial if end == "free" else mirror for end, mirror in pairs]
        matrix = _build_matrix(
            columns, weights / weights.sum(1, keepdims=True), self.size, of_faces, rules
        )
        return self._fix_clamped(matrix, of_faces and signed)

    def build_filter(
        self, source_edges: Array, roll_off: float, at_faces: bool, signed: bool = False
    ) -> csr_array:
        """Return a low-pass filter from the cells between `source_edges` to cells or faces.

        Its spectrum is a cosine taper from 1 - `roll_off` to 1 + `roll_off` times Nyquist's.
        """
        count = FILTER_SUBCELLS
        offsets = np.arange(-FILTER_RADIUS * count, (FILTER_RADIUS + 1) * count)
        x = (offsets + 0.5) / count - 0.5
        kernel = np.sinc(x) * (np.sinc(roll_off * x + 0.5) + np.sinc(roll_off * x - 0.5))
        columns = count * np.arange(self.size + at_faces)[:, None] + offsets - at_faces * count // 2
        rules = self.get_mirrors(signed)
        smoothing = _build_matrix(columns, kernel / kernel.sum(), count * self.size, False, rules)
        fractions = np.arange(count * self.size + 1) / count
        edges = np.interp(fractions, np.arange(self.size + 1), self.edges)
        return csr_array(smoothing @ build_average(source_edges, edges))

    def _fix_clamped(self, matrix: csr_array, of_faces: bool) -> csr_array:
        """Return `matrix` without the columns of clamped faces."""
        if not of_faces:
            return matrix
        is_free = np.ones(matrix.shape[1])
        is_free[[0, -1]] -= self.clamped
        return csr_array(matrix @ diags_array(is_free))


def _build_matrix(
    columns: Array, weights: Array, cell_count: int, of_faces: bool, rules: list[GhostRule]
) -> csr_array:
    """Return a row for each row of `columns`, whose indices beyond an end follow its rule."""
    size = cell_count + of_faces
    depth = int(max(-columns.min(), columns.max() - size + 1, 1))
    starts = columns.shape[1] * np.arange(len(columns) + 1)
    entries = (np.broadcast_to(weights, columns.shape).ravel(), columns.ravel() + depth, starts)
    extension = _build_extension(tuple(rules), depth, size, of_faces)
    return csr_array(entries, (len(columns), size + 2 * depth)) @ extension


@lru_cache(64)
def _build_extension(
    rules: tuple[GhostRule, ...], depth: int, size: int, of_faces: bool
) -> csr_array:
    """Return the matrix that adds `depth` ghosts at each end of `size` values."""
    low, high = (_build_ghosts(rule, depth, size, of_faces) for rule in rules)
    return csr_array(vstack([csr_array(low[::-1]), eye_array(size), csr_array(high[:, ::-1])]))


def _build_ghosts(rule: GhostRule, depth: int, size: int, of_faces: bool) -> Array:
    """Return the weights of `size` values in each of `depth` ghosts, all counted from the end."""
    weights, ghosts = np.zeros((depth, size)), np.arange(depth)
    if rule in ("linear", "quadratic"):
        count = 2 if rule == "linear" else 3
        inverse = np.linalg.inv(np.vander(np.arange(count)))
        weights[:, :count] = np.vander(-1 - ghosts, count) @ inverse
    else:
        weights[ghosts, ghosts + of_faces] = 1 if rule == "even" else -1
        weights[:, 0] += 2 * (rule == "point")
    return weights


def build_average(source_edges: Array, edges: Array) -> csr_array:
    """Return the means over the intervals `edges`, of cells whose outermost ones are unbounded."""
    inner = source_edges[1:-1]
    cuts = np.union1d(edges, inner[(inner > edges[0]) & (inner < edges[-1])])
    middles = (cuts[1:] + cuts[:-1]) / 2
    rows = (np.searchsorted(edges, middles) - 1).clip(0, len(edges) - 2)
    weights = np.diff(cuts) / np.diff(edges)[rows]
    weights[weights < 1e-9] = 0  # edges that differ by round-off coincide
    shape = (len(edges) - 1, len(source_edges) - 1)
    return csr_array((weights, (rows, np.searchsorted(inner, middles))), shape)


def apply_along(values: Values, matrices: Mapping[int, Any], xp: ModuleType = np) -> Values:
    """Return `values` with each matrix applied along its axis. An axis of length 1 is uniform."""
    for axis, matrix in matrices.items():
        if values.shape[axis] > 1:
            lines = xp.moveaxis(values, axis, 0)
            product = matrix @ lines.reshape(len(lines), -1)
            values = xp.moveaxis(product.reshape(-1, *lines.shape[1:]), 0, axis)
    return values


def _compute_ramp(fraction: Array) -> Array:
    return np.asarray(np.sin(np.pi / 2 * fraction.clip(0, 1)) ** 2)
