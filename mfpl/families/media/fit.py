"""Fit all the weights of a medium's correction in one sparse least-squares problem.

Each node's equation holds only the weights of its own pairs, so the normal equations are a sum of
one small block per node. Conjugate gradients solve them, at a cost in proportion to the nodes.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from mfpl.backends.backend import get_run_backend
from mfpl.data.trajectories import Trajectories
from mfpl.evaluation import Problem, Validator, require_nodes
from mfpl.families.media.certificate import list_energy_matrices
from mfpl.families.media.model import LocalWeights
from mfpl.ir import Array, Evaluator
from mfpl.ir.definiteness import locate_negative_directions
from mfpl.networks import Batch
from mfpl.settings import Settings
from mfpl.training.block_system import BlockSystem, solve_stable_weights
from mfpl.training.plan import BatchSolver, TrainingPlan, build_direct_plan

CHUNK_VALUES = 2**23
FIRST_RIDGE = 1e4  # the penalty on a weight of LF's own size, in units of a node's noise
RIDGE_DECAY, RIDGE_COUNT = 6.0, 10
ITERATIONS = 800
HEADROOM = 0.98  # the usable fraction of the time rule's stability bound


def build_medium_plan(problem: Problem, settings: Settings) -> TrainingPlan:
    """Return the plan that fits weights per node to all of `problem.train` at once."""
    radius = settings.cnn.radius
    model = LocalWeights(problem.equation, problem.lf, problem.lf_method.order, radius)
    require_nodes(problem.lf.grid, 2 * radius + 1, "the correction")
    optimizer = partial(LocalFit, model, problem.train, Validator.from_problem(problem, 0))
    return build_direct_plan(problem, settings, model, optimizer, 4)


class LocalFit(BatchSolver):
    """An optimizer that fits `LocalWeights` to all of `data`, which every node needs."""

    def __init__(self, model: LocalWeights, data: Trajectories, validator: Validator) -> None:
        super().__init__(model)
        self.validator, self.memory = validator, get_run_backend().memory
        self.model, self.data, self.dt = model, data, model.base.dt
        self.matrices, self.wave = model.plain.matrices, model.base.fields == 2
        pairs = len(model.ahead)
        rows = np.arange(len(model.weights))[:, None] * data.grid.size
        own = rows + np.arange(data.grid.size)
        # Per node, the weight that each of its features multiplies.
        shared = [rows[:pairs] + model.behind, rows[pairs + 1 : -1] + model.takers]
        self.index = np.maximum(np.vstack([own, *shared]), 0).T.copy()
        self.bound = self.matrices.mass.ravel() * (4 / self.dt**2 if self.wave else 2 / self.dt)

    @torch.no_grad()
    def solve_batch(self, batch: Batch, progress: float, seed: int) -> None:
        """Fit the weights, lowering the ridge while the validation error falls; ignore `batch`."""
        gram, right, total = self._build_normal_equations()
        # A node whose equation cannot be met says less about the weights that it shares.
        noise = self._estimate_noise(gram, right, total)
        gram /= noise[:, None, None]
        right /= noise[:, None]
        size, memory = self.model.weights.numel(), self.memory
        system = BlockSystem(memory.upload(gram), self.index, size, memory)
        right, diagonal, penalty = (
            system.sum_blocks(memory.upload(x))
            for x in (right, np.einsum("nkk->nk", gram).copy(), self._build_ridge(gram))
        )
        best, ridge = np.zeros(size), FIRST_RIDGE * memory.download(penalty)
        self.model.weights.zero_()
        least = self.validator.compute_error(self.model.build_solver())
        for _ in range(RIDGE_COUNT):
            weights = solve_stable_weights(
                system, right, ridge, best, self._locate_growth, ITERATIONS, diagonal
            )
            if weights is None:
                break
            self.model.weights.view(-1).copy_(torch.tensor(weights))
            if (found := self.validator.compute_error(self.model.build_solver())) >= least:
                break
            least, best = found, weights
            ridge /= RIDGE_DECAY
        self.model.weights.view(-1).copy_(torch.tensor(best))

    def _locate_growth(self, weights: Array, _round: int) -> Array:
        stiffness = self.model.build_matrices(weights.reshape(self.model.weights.shape)).stiffness
        return locate_negative_directions(list_energy_matrices(stiffness, HEADROOM * self.bound))

    def _iterate_samples(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield chunks of u, M F, M u_t and LF's defect, each shaped (nodes, times).

        M is the mass and F the source. M u_t is nonzero only where a wave loses energy.
        """
        matrices, dt, data = self.matrices, self.dt, self.data
        sources, size = Evaluator(self.model.plain.build_source_step(dt)), data.grid.size
        mass = matrices.mass.reshape(-1, 1)
        half = matrices.loss.reshape(-1, 1) * dt / 2
        before, chunk = 1 if self.wave else 0, max(CHUNK_VALUES // self.index.size, 8)
        for sample in range(len(data)):
            for first in range(0, data.frames - before, chunk):
                frames = slice(first, min(first + chunk + before, data.frames) + 1)
                u = data.values[sample, frames, 0].reshape(-1, size).T
                times = data.times[frames][:-1]
                forcing = None if data.forcing is None else data.forcing[[sample]]
                source = sources(
                    np.zeros((len(times), 1, *data.grid.shape)), None, times, np, forcing
                )
                source = source.reshape(-1, size).T
                if self.wave:
                    change = (
                        (1 + half) * u[:, 2:] - 2 * u[:, 1:-1] + (1 - half) * u[:, :-2]
                    ) / dt**2
                    momentum = (half > 0) * mass * (u[:, 2:] - u[:, :-2]) / (2 * dt)
                    now, source = u[:, 1:-1], (source[:, 1:] + source[:, :-1]) / 2
                else:
                    now, change = u[:, :-1], ((1 + half) * u[:, 1:] - (1 - half) * u[:, :-1]) / dt
                    momentum = np.zeros_like(now)
                defect = (
                    mass * (change - matrices.steady.reshape(-1, 1))
                    + matrices.stiffness @ now
                    - source
                )
                yield np.ascontiguousarray(now), source, momentum, defect

    def _build_normal_equations(self) -> tuple[Array, Array, Array]:
        """Return each node's Gram matrix, right-hand side, and sum of squared defects."""
        model, (nodes, count) = self.model, self.index.shape
        gram = np.zeros((nodes, count, count))
        right = np.zeros((nodes, count))
        total = np.zeros(nodes)
        at_end = np.where(np.isnan(model.end_values), -1, 0)
        always = np.zeros(nodes)
        others = [model.ahead, at_end, model.donors, always, model.behind, model.takers]
        present = np.vstack(others) >= 0
        scale = present.T[..., None] / np.sqrt(self.matrices.mass.reshape(-1, 1, 1))
        for u, source, momentum, defect in self._iterate_samples():
            own = u[:, None]
            ends = np.nan_to_num(model.end_values)[:, None, None] - own
            given_away = np.broadcast_to(-source[:, None], (nodes, len(model.takers), u.shape[1]))
            parts = [
                u[model.ahead.T] - own,
                ends,
                source[model.donors.T],
                -momentum[:, None],
                u[model.behind.T] - own,
                given_away,
            ]
            features = np.concatenate(parts, 1) * scale
            defect = defect / np.sqrt(self.matrices.mass.reshape(-1, 1))
            block = self.memory.upload(features)
            gram += self.memory.download(block @ block.mT)
            right += (features @ defect[..., None])[..., 0]
            total += (defect**2).sum(1)
        return gram, right, total

    def _estimate_noise(self, gram: Array, right: Array, total: Array) -> Array:
        """Return each node's squared residual if it shared no weights, plus the median of those."""
        scale = np.sqrt(np.einsum("nkk->k", gram) / len(gram)) + 1e-150
        scaled = gram / np.outer(scale, scale) + 1e-12 * np.eye(len(scale))
        alone = np.linalg.solve(scaled, (right / scale)[..., None])[..., 0] / scale
        noise = np.maximum(total - (alone * right).sum(1), 1e-14 * total.mean())
        return np.asarray(noise + np.median(noise) + 1e-300)

    def _build_ridge(self, gram: Array) -> Array:
        """Return the penalty 1 / (typical weight)^2, shaped (nodes, features)."""
        pairs = len(self.model.ahead)
        sources = len(self.model.donors)
        stiffness = self.matrices.stiffness.diagonal() / 2 / self.data.grid.dims
        share = np.ones(len(gram))
        loss = np.full(len(gram), self.matrices.loss.max() + 1 / self.dt)
        sizes = np.repeat(
            [stiffness, share, loss, stiffness, share], [pairs + 1, sources, 1, pairs, sources], 0
        )
        return np.asarray(1 / sizes.T**2)
