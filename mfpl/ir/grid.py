"""Uniform grids and their boundaries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["periodic", "dirichlet", "neumann", "outflow", "robin", "inflow"]
QUADRATURE = {1: 6, 2: 4, 3: 3}  # points per axis of a cell


@dataclass(frozen=True)
class End:
    """One field's condition at one end of an axis.

    `value` is the gradient at a Neumann end, and the value on the outer face of a Dirichlet cell.
    At a Robin end the gradient varies, and a step computes it. An inflow is a Dirichlet end of a
    conservation law whose value is a parameter of each simulation.
    """

    kind: Kind
    value: float = 0.0


Ends = tuple[tuple[End, ...], tuple[End, ...]]  # by side, then by field


@dataclass(frozen=True)
class Axis:
    """One axis of a grid: `nodes` nodes, `dx` apart, the first at the coordinate `start`.

    With `cells`, a value is the mean over the cell around its node, and the ends lie on faces.
    """

    name: str
    start: float
    dx: float
    nodes: int
    ends: Ends
    cells: bool = False

    @classmethod
    def from_span(
        cls, name: str, span: tuple[float, float], ends: Ends, m: int, cells: bool
    ) -> Axis:
        """Return the axis that divides the interval `span` into `m + 1` equal intervals."""
        dx = (span[1] - span[0]) / (m + 1)
        both_ends = not cells and ends[0][0].kind != "periodic"
        start = span[0] + dx / 2 if cells else span[0]
        return cls(name, start, dx, m + (2 if both_ends else 1), ends, cells)

    @property
    def periodic(self) -> bool:
        """Whether the axis has periodic boundary conditions."""
        return self.ends[0][0].kind == "periodic"

    @property
    def m(self) -> int:
        """The number of intervals of length `dx` in the domain, minus 1."""
        return self.nodes - (1 if self.periodic or self.cells else 2)

    @property
    def length(self) -> float:
        """The length of the domain along this axis."""
        return self.dx * (self.m + 1)

    @property
    def span(self) -> tuple[float, float]:
        """The coordinates of the domain's low end and high end."""
        low = self.start - self.dx / 2 if self.cells else self.start
        return low, low + self.length

    def describe_end(self, side: int) -> str:
        """Return the fields' distinct boundary kinds at `side` (0 low, 1 high), joined by "/"."""
        return "/".join(dict.fromkeys(end.kind for end in self.ends[side]))

    def has_dirichlet_node(self, side: int) -> bool:
        """Return whether the end node at `side` (0 low, 1 high) has prescribed values."""
        return not self.cells and self.ends[side][0].kind == "dirichlet"

    def get_coordinates(self, halo: int = 0) -> Array:
        """Return the node coordinates with `halo` ghost nodes per end, wrapped if periodic."""
        index = np.arange(-halo, self.nodes + halo)
        return self.start + self.dx * (index % self.nodes if self.periodic else index)

    def get_ghost_rule(
        self, side: int, depth: int, field: int, degree: int
    ) -> tuple[dict[int, float], float]:
        """Return the rule for the ghost value of `field`, `depth` nodes beyond the end `side`.

        The rule is the weights of nodes, keyed by their distance from the end node, and an offset.

        A centred stencil over ghosts from a polynomial through `degree + 1` nodes is the
        one-sided stencil on those nodes, so no scheme needs boundary stencils of its own.
        """
        end, image = self.ends[side][field], depth - 1 if self.cells else depth
        if end.kind == "neumann":
            return {image: 1.0}, (2 * side - 1) * (depth + image) * self.dx * end.value
        if self.cells and end.kind == "dirichlet":
            if degree == 0 and self.describe_end(side) == "dirichlet":  # a whole state flows in
                return {}, end.value
            return {image: -1.0}, 2 * end.value
        if degree < 2:
            return {0: 1.0} if self.cells or not degree else {0: 2.0, depth: -1.0}, 0.0
        nodes = range(degree + 1)
        return {
            j: prod(-depth - k for k in nodes if k != j) / prod(j - k for k in nodes if k != j)
            for j in nodes
        }, 0.0

    def get_computed_ghost_rule(
        self, side: int, depth: int, degree: int
    ) -> tuple[dict[int, float], float]:
        """Return the ghost rule of a Robin or inflow end, `depth` nodes beyond the end `side`.

        The rule is the node weights, as in `get_ghost_rule`, and the weight of the computed
        gradient or inflow value. A Robin end uses the polynomial through `degree + 1` nodes that
        has that gradient.
        """
        if self.ends[side][0].kind == "inflow":  # the given value is the ghost itself
            return {}, 1.0
        powers = np.arange(degree + 2)
        nodes = np.arange(degree + 1.0)
        conditions = np.vstack([nodes[:, None] ** powers, powers == 1])
        *weights, of_slope = np.linalg.solve(conditions.T, float(-depth) ** powers).tolist()
        return dict(enumerate(weights)), of_slope * (1 - 2 * side) * self.dx


@dataclass(frozen=True)
class Grid:
    """A uniform Cartesian grid, with the boundary conditions of each axis."""

    axes: tuple[Axis, ...]

    @property
    def dims(self) -> int:
        """The number of axes."""
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(axis.nodes for axis in self.axes)

    @property
    def size(self) -> int:
        """The total number of nodes."""
        return prod(self.shape)

    @property
    def computed(self) -> int:
        """The number of nodes that a step computes: all but the Dirichlet nodes."""
        return prod(
            axis.nodes - axis.has_dirichlet_node(0) - axis.has_dirichlet_node(1)
            for axis in self.axes
        )

    @property
    def periodic(self) -> bool:
        """Whether all axes are periodic."""
        return all(axis.periodic for axis in self.axes)

    @property
    def averages(self) -> bool:
        """Whether values are cell averages rather than point values."""
        return self.axes[0].cells

    def list_computed_ends(self, field: int) -> list[tuple[int, int]]:
        """Return the axis and side of each end whose gradient or inflow a step computes."""
        sides = product(range(self.dims), (0, 1))
        return [
            (a, side)
            for a, side in sides
            if self.axes[a].ends[side][field].kind in ("robin", "inflow")
        ]

    def stretch_spacing(self, factor: float) -> Grid:
        """Return this grid with `dx` times `factor`, and the same node counts and low ends."""
        starts = (a.span[0] + factor * (a.start - a.span[0]) for a in self.axes)
        moved = zip(self.axes, starts, strict=True)
        return Grid(tuple(replace(a, start=x, dx=factor * a.dx) for a, x in moved))

    def resize_to(self, shape: tuple[int, ...]) -> Grid:
        """Return a grid with the same spacing and with `shape` nodes."""
        return Grid(tuple(replace(a, nodes=n) for a, n in zip(self.axes, shape, strict=True)))

    def widen_to(self, fields: int) -> Grid:
        """Return this periodic grid with conditions for `fields` fields."""
        ends = (End("periodic"),) * fields
        return Grid(tuple(replace(a, ends=(ends, ends)) for a in self.axes))

    def refine_by(self, factor: float) -> Grid:
        """Return a grid of the same domain with `factor` times the intervals, rounded per axis."""
        if factor == 1:
            return self
        return Grid(
            tuple(
                Axis.from_span(
                    a.name, a.span, a.ends, max(round((a.m + 1) * factor), 1) - 1, a.cells
                )
                for a in self.axes
            )
        )

    def iterate_quadrature(self) -> Iterator[tuple[tuple[float, ...], float]]:
        """Yield the coordinate offsets from a node and the weight of each Gauss point of a cell.

        The weights sum to 1. For point values, the only point is the node itself.
        """
        count = QUADRATURE[self.dims] if self.averages else 1
        rule = list(zip(*np.polynomial.legendre.leggauss(count), strict=True))
        for points in product(rule, repeat=self.dims):
            offsets = (p * a.dx / 2 for a, (p, _) in zip(self.axes, points, strict=True))
            yield tuple(map(float, offsets)), float(prod(w / 2 for _, w in points))

    def build_mesh(self, halo: int = 0) -> tuple[Array, ...]:
        """Return one coordinate array per axis, shaped as the grid with `halo` ghosts per end."""
        return np.meshgrid(*(axis.get_coordinates(halo) for axis in self.axes), indexing="ij")

    def get_dirichlet_mask(self) -> Array:
        """Return a boolean array of the grid's shape that is true at the Dirichlet nodes."""
        mask = np.zeros(self.shape, dtype=bool)
        for a, axis in enumerate(self.axes):
            for side in (0, 1):
                np.moveaxis(mask, a, 0)[-side] |= axis.has_dirichlet_node(side)
        return mask

    def get_dirichlet_points(self) -> Array:
        """Return the Dirichlet nodes' coordinates in row-major order, shaped (nodes, axes)."""
        index = np.argwhere(self.get_dirichlet_mask())
        return np.array([a.start for a in self.axes]) + index * [a.dx for a in self.axes]
