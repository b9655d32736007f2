"""The step of diffusion or a wave whose weights differ from node to node.

Diffusion takes forward Euler steps. A wave takes leapfrog steps: half a step of u, a whole one of
v, and half a step of u. In both, the loss is centred in time.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
import sympy as sp
from scipy.sparse import csr_array

from mfpl.discretization.sources import record_cell_mean, split_narrow_factors
from mfpl.discretization.upscaling import Matrices, Upscaling
from mfpl.equations import TIME, Equation, Medium, Sampled, evaluate_expression
from mfpl.ir import Array, Graph, Grid, Shift, Step, Value

GAUSS = 0.5 / 3**0.5  # the offset of the two Gauss points from a cell's centre, in units of dx
WEAK = 1e-14  # a weight this far below the largest is round-off


@dataclass(frozen=True)
class MediumStep:
    """A builder of steps from a medium's upscaled `matrices`.

    `spread` is an optional matrix that redistributes the sources M F between nodes.
    """

    equation: Equation
    grid: Grid
    matrices: Matrices
    spread: csr_array | None = None

    def build_step(self, dt: float) -> Step:
        """Return the step of length `dt`: forward Euler for diffusion, or leapfrog for a wave."""
        graph, matrices = Graph(self.grid.dims), self.matrices
        u, half_loss = graph.add_leaf("input", 0), matrices.loss * dt / 2
        kept, gain = (
            graph.add_array(x / (1 + half_loss)) for x in (1 - half_loss, dt / matrices.mass)
        )
        if len(self.equation.fields) == 1:
            new = [kept * u + gain * self._record_force(u, dt)]
        else:
            v = graph.add_leaf("input", 1)
            middle = graph.add_stage(u + dt / 2 * v, 0, 0.5)
            later = (kept * v + gain * self._record_force(middle, dt)).materialize_value()
            new = [middle + dt / 2 * later, later]
        return Step.from_graph(graph, new, self.grid, dt)

    def build_rate_step(self) -> Step:
        """Return the step whose output is u_t of the diffusion equation."""
        graph = Graph(self.grid.dims)
        u = graph.add_leaf("input", 0)
        rate = (
            graph.add_array(1 / self.matrices.mass) * self._record_force(u, 0.0)
            - graph.add_array(self.matrices.loss) * u
        )
        return Step.from_graph(graph, [rate], self.grid, 1.0)

    def build_source_step(self, dt: float) -> Step:
        """Return the step whose output is the source M F that a step of length `dt` applies."""
        graph = Graph(self.grid.dims)
        return Step.from_graph(graph, [self._record_sources(graph, dt)], self.grid, dt)

    def _record_force(self, u: Value, dt: float) -> Value:
        """Return M F - K u for a step of length `dt`."""
        graph, matrices = u.graph, self.matrices
        force = graph.add_array(matrices.steady * matrices.mass) + self._record_sources(graph, dt)
        for shift, weights in split_by_shift(-matrices.stiffness, self.grid).items():
            if not any(shift):
                force += graph.add_array(weights) * u
            elif shift > graph.here:  # the matrix is symmetric: a pair of nodes shares one weight
                back = tuple(-k for k in shift)
                weight = graph.add_array(weights)
                force += weight * u.shift_by(shift) + weight.shift_by(back) * u.shift_by(back)
        return force

    def _record_sources(self, graph: Graph, dt: float) -> Value:
        """Record the sources M F at the middle of a step of length `dt`, and return their sum."""
        assert self.equation.self_adjoint is not None
        total = graph.wrap_constant(0.0)
        middle = graph.add_leaf("time") + dt / 2
        for profile, time in self.equation.self_adjoint.sources:
            strength = self._record_expression(time, graph, middle)
            if self.equation.self_adjoint.wave:  # which makes the forcing of u fourth order in time
                around = self._record_expression(
                    time, graph, middle + dt
                ) + self._record_expression(time, graph, middle - dt)
                strength = 13 / 12 * strength - around / 24
            shape = self._record_source_shape(profile, graph).materialize_value()
            moved = (
                split_by_shift(self.spread, self.grid).items() if self.spread is not None else ()
            )
            shape = sum(
                (graph.add_array(weights) * shape.shift_by(shift) for shift, weights in moved),
                shape,
            )
            total += shape * strength
        return total

    def _record_source_shape(self, profile: sp.Expr, graph: Graph) -> Value:
        """Return the cell averages of a source's spatial `profile` times the density."""
        per_cell = 2 if self.grid.averages else 1
        resolved_points = tuple(per_cell * nodes for nodes in self.grid.shape)
        narrow, profile = split_narrow_factors(profile, self.equation, resolved_points)
        centre = (0.0,) * self.grid.dims
        means = [
            record_cell_mean(
                factor,
                self.equation,
                self.grid,
                lambda x: self._record_expression(x, graph, None, centre),
            )
            for factor in narrow
        ]
        factors = sp.Mul.make_args(profile)
        fixed = sp.Mul(*(f for f in factors if not f.has(Sampled)))
        moving = sp.Mul(*(f for f in factors if f.has(Sampled)))
        points = list(
            product((-GAUSS, GAUSS) if self.grid.averages else (0.0,), repeat=self.grid.dims)
        )
        values = reduce(
            Value.__add__, (self._record_expression(moving, graph, None, point) for point in points)
        )
        mass = Upscaling.get_cached(self.equation, self.grid).compute_cell_mean(fixed, False)
        return reduce(Value.__mul__, means, graph.add_array(mass / len(points)) * values)

    def _record_expression(
        self, expression: sp.Expr, graph: Graph, time: Value | None, point: tuple[float, ...] = ()
    ) -> Value:
        """Return `expression` at `time`, offset from each node by `point` in units of dx."""

        def record_leaf(symbol: sp.Symbol) -> Value | None:
            if isinstance(symbol, Sampled):
                return graph.add_leaf("parameter", self.equation.forcing.index(symbol.name))
            if isinstance(symbol, Medium):
                return graph.add_array(
                    Upscaling.get_cached(self.equation, self.grid).compute_cell_mean(symbol)
                )
            if symbol == TIME:
                return time
            a = self.equation.axes.index(symbol)
            return graph.add_leaf("coordinate", a) + point[a] * self.grid.axes[a].dx

        return graph.wrap_constant(evaluate_expression(expression, record_leaf, graph.add_call))


def split_by_shift(matrix: csr_array, grid: Grid) -> dict[Shift, Array]:
    """Return `matrix` as a stencil: per shift, each node's weight of that neighbour.

    The weights have the shape of `grid`. Entries at the level of round-off are dropped.
    """
    entries = matrix.tocoo()
    sizes = np.array(grid.shape)[:, None]
    strong = abs(entries.data) > WEAK * abs(entries.data).max(initial=0)
    rows, columns, values = entries.row[strong], entries.col[strong], entries.data[strong]
    shifts = np.array(np.unravel_index(columns, grid.shape)) - np.unravel_index(rows, grid.shape)
    periodic = np.array([axis.periodic for axis in grid.axes])[:, None]
    shifts = np.where(periodic, (shifts + sizes // 2) % sizes - sizes // 2, shifts)
    keys = np.ravel_multi_index(shifts + sizes, tuple(2 * sizes[:, 0]))
    result = {}
    for key in np.unique(keys):
        weights, chosen = np.zeros(grid.size), keys == key
        weights[rows[chosen]] = values[chosen]
        result[tuple(shifts[:, chosen.argmax()].tolist())] = weights.reshape(grid.shape)
    return result
