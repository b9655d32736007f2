"""Fit the one-sided rows at the ends of a bounded 1D grid."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor

from mfpl.families.linear.least_squares import ConstrainedProblem, ReducedProblem
from mfpl.families.linear.physics import Physics
from mfpl.families.linear.resolved_waves import ErrorBounds, ResolvedWaves
from mfpl.ir import Array, Evaluator, Step, gather_edge_inputs
from mfpl.networks import Correction, build_edge_differences

RIDGES = 4.0 ** np.arange(18)


class EdgeFit:
    """A least-squares fit of the one-sided rows of `correction` at both ends.

    `units` holds each field's magnitude. The rows must not be worse than LF on `waves`, which are
    given in physical variables.
    """

    def __init__(
        self,
        correction: Correction,
        physics: Physics,
        units: Array,
        base: Step | None,
        waves: ResolvedWaves | None,
    ) -> None:
        self.correction, self.layout, self.units = correction, correction.layout, units
        self.width, self.rows = correction.edge_width, correction.network.radius
        scale = np.r_[np.tile(units.repeat(self.width), self.layout.levels), units]
        self._to_weights = scale[:, None] * np.linalg.pinv(correction.edge_basis * scale)
        self.bases = [
            build_edge_differences(
                self.layout,
                physics.operator,
                side,
                self.width,
                physics.consistency,
                units,
                self._build_robin_condition(side, physics),
            )
            for side in (0, 1)
        ]
        self.bounds = (
            [self._build_bounds(side, base, waves, physics) for side in (0, 1)]
            if base and waves
            else [None] * 2
        )

    def __call__(self, state: Tensor, boundary: Tensor, defects: Array) -> Iterator[list[Array]]:
        """Yield both ends' weights for `defects`, from the best fit towards the base's rows."""
        correction, layout, units = self.correction, self.layout, self.units[:, None]
        correction.get_parameter("edges").zero_()
        near = correction.gather_edge_inputs(state, boundary).numpy()
        size = float((state[:, : layout.fields].numpy() / units).std())
        problems = [
            ReducedProblem(
                near[:, side] @ basis.T,
                (defects[..., self._list_nodes(side)] / units).reshape(len(near), -1),
                size,
            )
            for side, basis in enumerate(self.bases)
        ]
        self._present = np.array([self._probe_network(side, state) for side in (0, 1)])
        for ridge in min(problem.ridge for problem in problems) * RIDGES:
            yield [
                _solve_within_bounds(ConstrainedProblem(p, ridge), bounds)
                for p, bounds in zip(problems, self.bounds, strict=True)
            ]

    def write_rows(self, fits: list[Array]) -> None:
        """Set `correction.edges` so that the rows at each end equal the weights in `fits`."""
        correction, layout = self.correction, self.layout
        rows = [
            weights.reshape(layout.fields, self.rows, -1) @ basis * self.units[:, None, None]
            for weights, basis in zip(fits, self.bases, strict=True)
        ]
        edges = (np.array(rows) / layout.dt - self._present) @ self._to_weights[:, None]
        correction.get_parameter("edges").copy_(torch.tensor(edges / correction.edge_gain))

    def _build_robin_condition(self, side: int, physics: Physics) -> Array | None:
        """Return the matrix from Taylor coefficients to u_x - B u at a Robin end, or else None.

        That residual is zero for any solution, but not for an initial state that violates the
        condition.
        """
        if (matrix := physics.robin.get(side)) is None or not physics.consistency:
            return None
        value, slope = np.eye(physics.consistency + 1)[:2]
        inward = (1 - 2 * side) * self.layout.grid.axes[0].dx
        return np.kron(np.eye(len(matrix)), slope) - np.kron(inward * matrix, value)

    def _list_nodes(self, side: int, count: int = 0) -> list[int]:
        """Return the indices of the `count` outermost nodes at `side`; by default, one per row."""
        return [-1 - j if side else j for j in range(count or self.rows)]

    def _probe_network(self, side: int, like: Tensor) -> Array:
        """Return the network's own rows at `side`, shaped (fields, rows, edge inputs).

        They include the effect of the ghost nodes, which the fitted rows must replace.
        """
        layout = self.layout
        probes = like.new_zeros(layout.channels * self.width + layout.fields, *like.shape[1:])
        for k, (channel, node) in enumerate(
            product(range(layout.channels), self._list_nodes(side, self.width))
        ):
            probes[k, channel, node] = 1
        rates: Tensor = self.correction(probes, probes[:, : layout.fields])
        return rates[..., self._list_nodes(side)].movedim(0, -1).numpy()

    def _build_bounds(
        self, side: int, base: Step, waves: ResolvedWaves, physics: Physics
    ) -> ErrorBounds | None:
        """Return bounds on the rows' errors on `waves`; None if `side` is Neumann or Robin."""
        layout, axis = self.layout, self.layout.grid.axes[0]
        if axis.ends[side][0].kind in ("neumann", "robin"):  # which a single wave does not satisfy
            return None
        shape = np.exp(1j * waves.theta * np.arange(axis.nodes))[:, None]
        state = waves.stack_levels(layout.levels)[..., None] * shape
        new = (waves.factor[:, None] * waves.vector)[..., None] * shape
        step = Evaluator(base)
        offset = (step(state, new) - step(0 * state, 0 * new) - new)[
            ..., self._list_nodes(side)
        ] / self.units[:, None]
        features = (
            gather_edge_inputs(state, new, layout.grid, self.width, np)[:, side]
            @ self.bases[side].T
        )
        design = np.einsum("fg,rs,nk->nrfgsk", np.eye(layout.fields), np.eye(self.rows), features)
        offset = offset.swapaxes(1, 2).reshape(-1, layout.fields)
        size = waves.allowed.repeat(self.rows)
        if physics.lf and physics.lf.dt == base.dt:  # LF's own rows may be worse than its interior
            size = np.maximum(size, np.linalg.norm(offset, axis=1) * 1.001 - size * 0.2)
        return ErrorBounds(design.reshape(*offset.shape, -1), offset, size)


def _solve_within_bounds(problem: ConstrainedProblem, bounds: ErrorBounds | None) -> Array:
    """Return the best weights within `bounds`; if there are none, zeros, for the base's rows."""
    weights = problem.solve_with_cuts(bounds.find_cuts) if bounds else problem.unconstrained
    return np.zeros_like(problem.unconstrained) if weights is None else weights
