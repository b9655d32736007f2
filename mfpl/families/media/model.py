"""A linear correction with its own weights at each node, for diffusion and waves in a medium.

Each pair of nearby nodes has one weight, on their difference: so the correction keeps constants,
conserves, and is symmetric. A node near a Dirichlet end has one more, on its difference from the
end's value. And each node passes shares of its source to its neighbours, which keeps their sum.
Where a wave loses energy, as in a sponge, the node has a weight for that too.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array, diags_array
from torch import nn

from mfpl.discretization import Matrices, MediumStep, Upscaling
from mfpl.equations import Equation
from mfpl.ir import Array, Grid, Shift
from mfpl.networks import CorrectionModel, list_box_shifts
from mfpl.solvers import ExplicitSolver, Solver


class LocalWeights(CorrectionModel):
    """A linear correction to `base` with separate weights at each node.

    `weights` has a column per node, and a row for each forward shift, the ends, each source shift,
    and the loss.
    """

    def __init__(self, equation: Equation, base: Solver, order: int, radius: int) -> None:
        super().__init__(base)
        grid, here = base.grid, (0,) * base.grid.dims
        self.description = f"weights per node, radius {radius}"
        self.plain = MediumStep(
            equation, grid, Upscaling.get_cached(equation, grid).build_matrices(order)
        )
        ball = max(radius**2 + 1, 3) if grid.dims == 3 else np.inf  # a box would be 124 neighbours
        pairs = [s for s in list_box_shifts(radius, grid.dims) if s > here and np.dot(s, s) <= ball]
        self.ahead = find_neighbours(grid, pairs)
        self.behind = find_neighbours(grid, [tuple(-k for k in s) for s in pairs])
        near = [
            s
            for s in list_box_shifts(1, grid.dims)
            if 0 < np.dot(s, s) <= (1 if grid.dims == 3 else 2)
        ]
        assert equation.self_adjoint is not None
        near = near if equation.self_adjoint.sources else []
        self.donors = find_neighbours(grid, near)
        self.takers = find_neighbours(grid, [tuple(-k for k in s) for s in near])
        self.end_values = _find_end_values(grid, radius)
        self.weights = nn.Parameter(
            torch.zeros(len(pairs) + len(near) + 2, grid.size, dtype=torch.float64)
        )

    def build_matrices(self, weights: Array) -> Matrices:
        """Return the upscaled matrices plus the stiffness, end and loss terms of `weights`."""
        plain, count = self.plain.matrices, len(self.ahead)
        links = _build_matrix(weights[:count], self.ahead)
        links += links.T
        to_ends = np.where(np.isnan(self.end_values), 0, weights[count])
        stiffness = plain.stiffness + diags_array(links.sum(1) + to_ends) - links
        inflow = (to_ends * np.nan_to_num(self.end_values)).reshape(plain.mass.shape)
        loss = np.maximum(plain.loss + weights[-1].reshape(plain.loss.shape), 0)
        return replace(
            plain,
            loss=loss,
            stiffness=csr_array(stiffness),
            steady=plain.steady + inflow / plain.mass,
        )

    def build_solver(self) -> Solver:
        weights = self.weights.numpy(force=True)
        shares = _build_matrix(weights[len(self.ahead) + 1 : -1], self.donors)
        spread = csr_array(shares - diags_array(shares.sum(0)))
        step = replace(self.plain, matrices=self.build_matrices(weights), spread=spread).build_step(
            self.base.dt
        )
        return ExplicitSolver(self.description, step)


def find_neighbours(grid: Grid, shifts: list[Shift]) -> Array:
    """Return each node's neighbour at each of `shifts` as a flat index, shaped (shifts, nodes).

    The index is -1 beyond a non-periodic end.
    """
    index = np.indices(grid.shape).reshape(grid.dims, -1)
    table = np.empty((len(shifts), grid.size), int)
    for row, shift in zip(table, shifts, strict=True):
        there = index + np.c_[list(shift)]
        inside = [
            a.periodic | ((k >= 0) & (k < a.nodes)) for a, k in zip(grid.axes, there, strict=True)
        ]
        row[:] = np.where(np.all(inside, 0), np.ravel_multi_index(there, grid.shape, "wrap"), -1)
    return table


def _build_matrix(weights: Array, others: Array) -> csr_array:
    """Return the sparse matrix with `weights[k, i]` at row i, column `others[k, i]` unless -1."""
    size, inside = others.shape[1], others >= 0
    return coo_array(
        (weights[inside], (np.nonzero(inside)[1], others[inside])), (size, size)
    ).tocsr()


def _find_end_values(grid: Grid, radius: int) -> Array:
    """Return each node's value at the nearest Dirichlet end within `radius`, or else NaN."""
    values = np.full(grid.shape, np.nan)
    for depth in reversed(range(radius)):
        for a, axis in enumerate(grid.axes):
            for side, (end, *_) in enumerate(axis.ends):
                if end.kind == "dirichlet":
                    np.moveaxis(values, a, 0)[-1 - depth if side else depth] = end.value
    return values.ravel()
