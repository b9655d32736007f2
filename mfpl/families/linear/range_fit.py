"""Fit one linear stencil to a range of parameters, with stability cuts at values throughout it."""

from functools import partial
from itertools import product

import numpy as np
import torch

from mfpl.equations import Equation
from mfpl.families.linear.least_squares import ConstrainedProblem, ReducedProblem
from mfpl.families.linear.physics import Physics
from mfpl.families.linear.range_model import RangeStencil
from mfpl.families.linear.stable_stencil import Amplification
from mfpl.ir import Array, pad_with_ghosts
from mfpl.networks import Batch, TensorOperations, list_box_shifts
from mfpl.training.plan import BatchSolver

VALUES = {1: 24, 2: 48, 3: 64}  # at which stability is enforced, beside the corners
MAX_VALUES = 4_000_000  # of the design matrix
RIDGES = 10.0 ** np.arange(10)
MARGIN = 1e-3  # of decay, so that the values in between are stable too


class RangeFit(BatchSolver):
    """An optimizer that fits a `RangeStencil`, under stability cuts at sampled parameter values."""

    def __init__(self, model: RangeStencil, equation: Equation) -> None:
        super().__init__(model)
        self.model, self.equation = model, equation
        count = len(model.ranged)
        shares = [
            *product((0, 1), repeat=count),
            *np.random.default_rng(0).random((VALUES[count], count)),
        ]
        low, high = np.transpose([(p.low, p.high) for p in model.ranged])
        self.conditions = [
            self._build_conditions(low + (high - low) * share) for share in np.array(shares)
        ]

    @torch.no_grad()
    def solve_batch(self, batch: Batch, progress: float, seed: int) -> None:
        """Fit the weights to `batch`, raising the ridge until stable; zero them if it never is."""
        self.model.weights.zero_()
        problem, units = self._build_problem(batch)
        for ridge in problem.ridge * RIDGES if len(self.model.basis) else ():
            weights = ConstrainedProblem(problem, ridge).solve_with_cuts(
                partial(self._find_cuts, units)
            )
            if weights is not None:
                self.model.weights.copy_(torch.tensor(units * weights).view_as(self.model.weights))
                return

    def _build_problem(self, batch: Batch) -> tuple[ReducedProblem, Array]:
        """Return the least-squares problem for `batch`, and the factors that unscale its weights.

        Each field is scaled by its standard deviation.
        """
        model, grid = self.model, self.model.base.grid
        assert batch.forcing is not None
        size = batch.state.transpose(0, 1).flatten(1).std(1).numpy() + 1e-100
        expected = -model.compute_residuals(batch).movedim(1, -1).numpy() / size
        halo, closure = (model.radius,) * grid.dims, model.base.steps[0].closure
        planes = [
            pad_with_ghosts(u, grid, halo, f, closure, torch)
            for f, u in enumerate(batch.state.unbind(1))
        ]
        patches = (
            TensorOperations()
            .gather_taps(
                torch.stack(planes, -1),
                list_box_shifts(model.radius, grid.dims),
                [(model.radius,) * 2] * grid.dims,
            )
            .numpy()
        )
        chosen = np.broadcast_to(~grid.get_dirichlet_mask(), expected.shape[:-1])
        share = MAX_VALUES / max(model.weights[0].numel(), 1) / chosen.size
        chosen = chosen & (np.random.default_rng(0).random(chosen.shape) < share)
        differences = patches[chosen].reshape(-1, len(size), model.basis[0].size) / size[:, None]
        differences = differences @ model.basis.reshape(len(model.basis), -1).T
        values = batch.forcing.numpy()[chosen.nonzero()[0]]
        monomials = model.compute_monomials(
            [p.normalize_value(values[:, p.index]) for p in model.ranged]
        )
        design = np.einsum("mn,nfb->nmfb", np.array(monomials), differences).reshape(
            len(values), -1
        )
        units = np.broadcast_to((size[:, None] / size)[:, None, :, None], model.weights.shape)
        return ReducedProblem(design, expected[chosen], 1.0), units.ravel()

    def _build_conditions(self, values: Array) -> tuple[Amplification, Array]:
        """Return the stability conditions at the parameter `values`, and a weight matrix.

        The matrix maps the model's weights to those of the stencil at `values`.
        """
        model, equation = self.model, self.equation
        base = model.base.steps[0].bind_parameters(values.tolist())
        operator = equation.bind_parameters(
            dict(zip(equation.forcing, values.tolist(), strict=True))
        ).operator
        limits = Amplification(
            base, Physics(operator, base, equation.order, {}, False), model.basis
        )
        monomials = model.compute_monomials(
            [p.normalize_value(values[p.index]) for p in model.ranged]
        )
        inverse = np.linalg.inv(limits.variables)
        same = np.eye(len(model.basis))
        local = np.einsum("fg,m,dc,ab->fcagmdb", limits.variables, monomials, inverse, same)
        return limits, local.reshape(-1, model.weights.numel())

    def _find_cuts(self, units: Array, weights: Array) -> tuple[Array, Array]:
        """Return the rows and bounds of the cuts that `weights` violate at any sampled value."""
        rows, bounds = [], []
        for limits, local in self.conditions:
            cuts = limits.find_cuts(local @ (units * weights), MARGIN)
            rows.append(cuts[0] @ local * units)
            bounds.append(cuts[1])
        return np.concatenate(rows), np.concatenate(bounds)
