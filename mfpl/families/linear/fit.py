"""Fit a linear correction by least squares, and accept only what the certificate accepts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from mfpl.evaluation import Benchmark
from mfpl.families.linear.edge_rows import EdgeFit
from mfpl.families.linear.least_squares import ConstrainedProblem, ReducedProblem
from mfpl.families.linear.physics import Physics
from mfpl.families.linear.stable_stencil import Amplification
from mfpl.ir import Array, Step
from mfpl.networks import (
    Batch,
    Correction,
    LinearNetwork,
    MultiFidelity,
    TensorOperations,
    build_centred_differences,
    list_box_shifts,
)
from mfpl.solvers import add_steps
from mfpl.stability import analyze_small_grid, certify_step, prove_interior, spectrum

MAX_VALUES = 2_000_000  # of the design matrix
RIDGES = 10.0 ** np.arange(12)
MAX_MARGIN = 1e-6
TRANSIENT_GROWTH = 3.0  # allowed, unless LF's own is as large
OLDER_LEVEL_RIDGE = 10.0
POLISHED_TRAJECTORIES, POLISH_STEPS, POLISH_RIDGE = 4, 20, 0.05


class LinearFit:
    """A least-squares fit of the stencil and edge rows of one linear `correction`."""

    def __init__(
        self,
        model: MultiFidelity,
        correction: Correction,
        network: LinearNetwork,
        physics: Physics,
        teacher_benchmark: Benchmark,
    ) -> None:
        self.model, self.correction, self.network = model, correction, network
        self.physics, self.teacher_benchmark = physics, teacher_benchmark
        self.layout = layout = correction.layout
        self.radius = network.stencil_radius
        self.basis = build_centred_differences(self.radius, layout.grid.dims, physics.consistency)
        self.base = base = model.base.linear_step
        self.limits = None
        self.units = correction.network.scales.half_range[: layout.fields]
        self.variables = np.diag(1 / self.units)
        waves = None
        if base and physics.operator and physics.lf:
            self.limits = Amplification(replace(base, levels=layout.levels), physics, self.basis)
            self.units = spectrum.compute_field_units(physics.operator)
            self.variables = self.limits.variables
            if waves := self.limits.waves:
                waves = replace(waves, vector=waves.vector @ np.linalg.inv(self.variables).T)
        self.edges = (
            None
            if correction.edges is None
            else EdgeFit(correction, physics, self.units, base, waves)
        )

    @torch.no_grad()
    def __call__(self, batch: Batch) -> None:
        """Fit the weights to `batch`, raising the ridge until stable; zero them if it never is."""
        state, boundary, defects = self._build_targets(batch)
        for stencil in self._iterate_stencils(state, defects) if len(self.basis) else ():
            self.network.write_stencil(stencil / self.layout.dt)
            if not self._is_interior_stable():
                continue
            if self.edges is None and self._are_boundaries_stable():
                return
            if self.edges and self._fit_edges(self.edges, self.edges(state, boundary, defects)):
                return
            if self.physics.lf and self.layout.dt > self.physics.lf.dt:
                break  # at a long step, a weaker fit only comes closer to an unstable base
        for parameter in self.correction.parameters():
            parameter.zero_()

    def _fit_edges(self, edges: EdgeFit, candidates: Iterator[list[Array]]) -> bool:
        """Write the first stable edge rows among `candidates`, and return whether any were."""
        for fits in candidates:
            edges.write_rows(fits)
            if not self._are_boundaries_stable():
                continue
            if self.physics.robin:
                edges.write_rows(self._fit_to_rollouts(edges, fits))
                if not self._are_boundaries_stable():
                    edges.write_rows(fits)
            return True
        return False

    def _fit_to_rollouts(self, edges: EdgeFit, fits: list[Array]) -> list[Array]:
        """Return the edge weights `fits`, refined on whole rollouts.

        An initial state that violates a Robin condition causes a few large defects. A fit to single
        steps would remove them at the cost of a small bias that accumulates.
        """
        start, own = np.concatenate(fits), self.teacher_benchmark[:POLISHED_TRAJECTORIES]

        units = self.correction.network.scales.half_range[: self.layout.fields, None]

        def compute_residuals(weights: Array) -> Array:
            edges.write_rows(np.split(weights, [len(fits[0])]))
            solution, truth = own.solve_beside_truth(self.model.build_solver())
            return np.fmin(np.fmax((solution.values - truth.values) / units, -1e3), 1e3).ravel()

        size = np.linalg.norm(compute_residuals(start)) + 1e-100
        found = least_squares(
            lambda weights: np.r_[
                compute_residuals(weights) / size, POLISH_RIDGE * (weights - start)
            ],
            start,
            ftol=0.02,
            max_nfev=POLISH_STEPS,
        )
        return np.split(found.x, [len(fits[0])])

    def _build_targets(self, batch: Batch) -> tuple[Tensor, Tensor, Array]:
        """Return the states, the next boundary values, and what one step should add to the base.

        Where a window is several steps long, these are its mean state under the present weights,
        and the defect shared out among its steps. Repeating the fit then converges.
        """
        moves = list(
            self.model.iterate_rollout(batch.truncate_to_first_snapshot(), self.correction)
        )
        state = torch.stack([move.state for move in moves]).mean(0)
        boundary = torch.stack([move.boundary for move in moves]).mean(0)
        shortfall = (batch.targets[:, 0] - moves[-1].new) / len(moves)
        return (
            state,
            boundary,
            (shortfall + self.model.compute_increment(state, boundary, self.correction)).numpy(),
        )

    def _iterate_stencils(self, state: Tensor, defects: Array) -> Iterator[Array]:
        """Yield stencils (fields, channels, *taps) fitted to `defects`, with growing ridges."""
        layout, basis, limits, variables = self.layout, self.basis, self.limits, self.variables
        channel_variables = np.kron(np.eye(layout.levels), variables)
        patches, targets = self._extract_rows(state, defects)
        design = channel_variables @ patches @ basis.reshape(len(basis), -1).T
        size = float((patches[:, : layout.fields, 0] @ variables.T).std()) + 1e-100
        problem = ReducedProblem(design.reshape(len(design), -1), targets @ variables.T, size)

        prior = np.ones((layout.fields, layout.levels, layout.fields, len(basis)))
        # There is no proof for a system that reads older levels.
        prior[:, 1:] = np.inf if limits and layout.fields > 1 else OLDER_LEVEL_RIDGE
        if limits and limits.decoupled:
            prior *= np.where(np.eye(layout.fields), 1, np.inf)[:, None, :, None]
        for ridge in problem.ridge * RIDGES:
            solver = ConstrainedProblem(problem, ridge * prior.reshape(layout.fields, -1))
            # A margin of the ridge's size costs as little as the ridge does.
            weights = (
                limits.solve_stable(solver, min(ridge / size, MAX_MARGIN))
                if limits
                else solver.unconstrained
            )
            if weights is not None:
                weights = weights.reshape(layout.fields, layout.channels, -1)
                physical = np.einsum(
                    "fg,gcb,cd->fdb", np.linalg.inv(variables), weights, channel_variables
                )
                yield self._symmetrize_stencil(np.tensordot(physical, basis, 1))
            elif self.physics.lf and layout.dt > self.physics.lf.dt:
                return

    def _extract_rows(self, state: Tensor, defects: Array) -> tuple[Array, Array]:
        """Return inner nodes' patches (nodes, channels, taps) and targets (nodes, fields)."""
        grid, taps = self.layout.grid, list_box_shifts(self.radius, self.layout.grid.dims)
        inside = ~grid.get_dirichlet_mask()
        if self.edges is not None:
            inside[: self.radius] = inside[-self.radius :] = False
        rows = MAX_VALUES // (self.layout.channels * len(taps))
        windows = max(rows // grid.size, 32)
        chosen = np.broadcast_to(inside, (len(state[:windows]), *grid.shape))
        chosen = chosen & (np.random.default_rng(0).random(chosen.shape) < 2 * rows / chosen.size)
        planes = self.correction.build_network_input(state[:windows])
        margins = [(self.correction.network.radius,) * 2] * grid.dims
        patches = [
            TensorOperations().gather_taps(planes, [tap], margins).numpy()[chosen] for tap in taps
        ]
        return np.stack(patches, -1), np.moveaxis(defects[:windows], 1, -1)[chosen]

    def _symmetrize_stencil(self, stencil: Array) -> Array:
        """Return `stencil` averaged with its mirror images.

        Mirrored data leaves the fit nearly symmetric; exact symmetry halves the multiplications.
        """
        for axis, signs in self.physics.mirrors.items():
            parity = np.outer(signs, signs * self.layout.levels)
            stencil = (
                stencil + np.einsum("fc,fc...->fc...", parity, np.flip(stencil, 2 + axis))
            ) / 2
        return stencil

    @cached_property
    def _max_transient(self) -> float:
        assert self.physics.lf is not None and self.physics.operator is not None
        of_lf = analyze_small_grid(self.physics.lf, self.physics.operator).transient_growth
        return max(TRANSIENT_GROWTH, 1.2 * of_lf)

    def _build_step(self) -> Step:
        """Return the base's step plus the correction with the current weights."""
        assert self.base is not None
        return add_steps(self.base, self.correction.record_increment())

    def _is_interior_stable(self) -> bool:
        operator = self.physics.operator
        if not (operator and self.limits and self.limits.provable):
            return True
        return prove_interior(
            self._build_step().extract_stencil(),
            spectrum.compute_energy_weights(operator),
            self.limits.growth,
        )[0]

    def _are_boundaries_stable(self) -> bool:
        operator = self.physics.operator
        if not (operator and self.limits) or self.layout.grid.periodic:
            return True
        step = self._build_step()
        small = analyze_small_grid(step, operator)  # rejects most candidates, and quickly
        if not (small.stable and small.transient_growth <= self._max_transient):
            return False
        return not self.limits.provable or certify_step(step, operator).certified
