"""Fit a limiter to whole rollouts in the L1 norm, by reweighted Levenberg-Marquardt.

The compiled scheme runs so much faster than torch that a rollout for each weight, and with it the
whole Jacobian by differences, costs about as much as one gradient would.
"""

from functools import partial

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from mfpl.data.metrics import compute_field_errors
from mfpl.discretization import build_wave_scheme
from mfpl.evaluation import Frames, Problem, Validator, require_nodes
from mfpl.families.conservation.model import LearnedLimiter
from mfpl.ir import Array
from mfpl.networks import Batch
from mfpl.settings import Settings
from mfpl.training.plan import BatchSolver, TrainingPlan
from mfpl.training.windows import Windows

DIFFERENCE_STEPS = {np.float32: 1e-2, np.float64: 1e-3}
MIN_FLOAT32_ERROR = 2e-4  # the classical limiter's relative error, above which round-off is small
ROUNDING = 0.3  # of the classical limiter's mean error: smaller residuals count quadratically
DECAY = 1e-5
DAMPINGS, LENGTHS = (0.1, 0.3, 1, 3, 10), (1, 3)  # each pair of these factors is tried
EPOCHS = 6
BATCHES_PER_EPOCH = 10
LIMITER_NODES = 1024
WINDOW_SWEEPS = 200
LONGEST_MEMORY = 10  # batches


def build_limiter_plan(problem: Problem, settings: Settings) -> TrainingPlan:
    """Return the limiter's plan. A window is a trajectory, or its first `WINDOW_SWEEPS` sweeps."""
    lf, data = problem.lf, problem.train
    scheme = build_wave_scheme(problem.equation, lf.grid)
    jump = max(scheme.find_largest_speed_jump(u, data.forcing) for u in data.values.swapaxes(0, 1))
    model = LearnedLimiter(scheme, lf, settings.cnn, settings.seed, jump)
    require_nodes(lf.grid, model.build_solver().min_nodes, "the limiter")
    substepping = lf.steps[0].substepping
    assert substepping is not None
    frame_count = max(int(WINDOW_SWEEPS / substepping.sweep_count), 1)
    unroll = min(frame_count, data.frames, problem.validation.frames)
    data = data.slice_frames(0, unroll)
    lf_values = Frames.from_trajectories(data).solve_cases(lf, data).values
    scale = compute_field_errors(lf_values, data.values) + 1e-100
    return TrainingPlan(
        model=model,
        scale=torch.tensor(scale).reshape(-1, *[1] * lf.grid.dims),
        train=Windows(data, unroll=unroll),
        validation=Windows(problem.validation.slice_frames(0, unroll), unroll=unroll),
        validator=Validator.from_problem(problem, 0),
        settings=settings,
        method="Levenberg-Marquardt",
        build_optimizer=partial(RolloutGaussNewton, model),
        default_epochs=EPOCHS,
        default_batch_size=max(LIMITER_NODES // lf.grid.size, 2),
        batches=BATCHES_PER_EPOCH,
        stays_on_cpu=True,
    )


class RolloutGaussNewton(BatchSolver):
    """An optimizer that takes one `fit_rollouts` step per batch."""

    def __init__(self, model: LearnedLimiter) -> None:
        super().__init__(model)
        self.model = model

    def solve_batch(self, batch: Batch, progress: float, seed: int) -> None:
        memory = 1 - 1 / (1.5 * LONGEST_MEMORY**progress**2)
        fit_rollouts(self.model, batch, memory, self.state[self.model.weights])


def fit_rollouts(
    model: LearnedLimiter, batch: Batch, memory: float, state: dict[str, Tensor]
) -> None:
    """Update `model.weights` by one Levenberg-Marquardt step on the rollouts of `batch`.

    `state` keeps the damping and the curvature between calls. The curvature is a running sum, of
    which the fraction `memory` is carried over.
    """
    weights = model.weights.numpy(force=True)
    targets = batch.targets.numpy()
    per_field = (1, *range(3, targets.ndim))
    unit = np.eye(len(weights))
    # Each trajectory and field counts in units of the classical limiter's error there.
    scale = abs(model.compute_rollouts(batch, 0 * weights[None])[0] - targets).mean(
        per_field, keepdims=True
    )
    sizes = abs(targets).mean(per_field, keepdims=True)
    scale += 1e-2 * scale.mean(0) + 1e-9 * sizes + 1e-100

    def compute_residuals(candidates: Array, dtype: DTypeLike = float) -> Array:
        found = model.compute_rollouts(batch, candidates, dtype)
        found -= targets
        found /= scale
        return found.reshape(len(candidates), -1)

    # The Jacobian only proposes steps, which are then judged in float64.
    is_coarse = np.median(scale / (sizes + 1e-100), 0).min() > MIN_FLOAT32_ERROR
    for dtype, step in list(DIFFERENCE_STEPS.items())[0 if is_coarse else 1 :]:
        with np.errstate(all="ignore"):
            table = compute_residuals(np.vstack([weights, weights + step * unit]), dtype)
        if np.isfinite(table).all():
            break
    else:
        return
    present = compute_residuals(weights[None])[0]
    importance = ((abs(present) + ROUNDING) * len(present)) ** -0.5
    jacobian = (table[1:] - table[0]) * (importance / step)
    gradient = jacobian @ (importance * present) + DECAY * weights
    curvature = jacobian @ jacobian.T + DECAY * unit
    curvature += memory * np.asarray(state.get("curvature", 0.0))

    damping = float(state.get("damping", 1e-2))
    ridge = damping * curvature.diagonal().mean() * unit
    moves = [np.linalg.solve(curvature + factor * ridge, gradient) for factor in DAMPINGS]
    tried = np.array([weights - length * move for move in moves for length in LENGTHS])
    losses = abs(compute_residuals(tried)).mean(1) + DECAY / 2 * (
        (tried**2).sum(1) - weights @ weights
    )
    best = int(np.nan_to_num(losses, nan=np.inf).argmin())
    if improves := losses[best] < abs(present).mean():
        model.weights.data = torch.tensor(tried[best])
    damping *= DAMPINGS[best // len(LENGTHS)] ** 0.5 if improves else 3
    state.update(
        curvature=torch.tensor(curvature), damping=torch.tensor(np.clip(damping, 1e-6, 1e2))
    )
