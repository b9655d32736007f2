"""The training plan of a network with activations."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mfpl.evaluation import Problem
from mfpl.families.nonlinear.levenberg_marquardt import (
    MAX_WEIGHTS,
    LevenbergMarquardt,
    estimate_memory,
)
from mfpl.families.nonlinear.noise import add_noise
from mfpl.families.nonlinear.single_steps import split_into_steps
from mfpl.networks import Batch, Correction, MultiFidelity
from mfpl.settings import Limits, Settings, Training
from mfpl.training.network_plan import build_base, build_network_plan, build_optimizer
from mfpl.training.plan import BATCH_NODES, BatchSolver, TrainingPlan

GRADIENT_WORK = 1.5e9  # FLOPs in a batch, where Adam replaces Levenberg-Marquardt
BATCHES_PER_EPOCH = 20
DECAY = 60.0  # of the weights, with a single trajectory
LONGEST_MEMORY = 60  # batches
STEPS_PER_WINDOW = 4  # at most, in the fit of an unrolled batch


def build_nonlinear_plan(
    problem: Problem, settings: Settings, network: type | None
) -> TrainingPlan:
    """Return the plan for `settings.cnn`, or for the user's class `network`.

    `training=fast` means Levenberg-Marquardt, or Adam for a network that it cannot fit.
    """
    plan = build_network_plan(problem, settings, build_base(problem, settings), network)
    model, training, windows = plan.model, settings.training, plan.train
    if training.name != "fast":
        return plan
    assert isinstance(model, MultiFidelity)
    weight_count = sum(p.numel() for p in model.parameters())
    batch_nodes: float = BATCH_NODES
    if _suits_levenberg_marquardt(model.corrections[0], settings.limits):
        decay = training.decay
        if decay is None:  # sharp reaction fronts need the freedom that the decay takes away
            decay = DECAY / len(problem.train) ** 3 if all(problem.equation.conserved) else 0.0
        optimizer = partial(GaussNewton, model, plan.scale, training.noise, decay)
        plan = replace(plan, method="Levenberg-Marquardt", build_optimizer=optimizer)
    else:
        batch_nodes = min(batch_nodes, GRADIENT_WORK / 6 / weight_count)
        if training.learning_rate == Training(name="fast").learning_rate:
            rate = min(1e-2, 0.3 / weight_count**0.5)
            plan = replace(plan, build_optimizer=partial(build_optimizer, model, settings, rate))
    window_nodes = windows.node_count * windows.substeps * windows.unroll
    smallest = 8 if weight_count < MAX_WEIGHTS and windows.node_count < 5000 else 1
    batch_size = max(int(batch_nodes // window_nodes), smallest)
    return replace(plan, default_batch_size=batch_size, batches=BATCHES_PER_EPOCH)


def _suits_levenberg_marquardt(correction: Correction, limits: Limits) -> bool:
    weight_count = sum(p.numel() for p in correction.parameters())
    fits_memory = 8 * estimate_memory(weight_count) < limits.memory_gb * 2**30 / 2
    is_trainable = all(p.requires_grad for p in correction.network.parameters())
    is_small = fits_memory and weight_count <= MAX_WEIGHTS
    network = correction.network
    return is_small and is_trainable and network.lowerable and not network.is_stochastic


class GaussNewton(BatchSolver):
    """An optimizer that takes one `LevenbergMarquardt` iteration per batch and correction."""

    def __init__(self, model: MultiFidelity, scale: Tensor, noise: float, decay: float) -> None:
        super().__init__(model)
        self.model, self.scale, self.noise, self.decay = model, scale, noise, decay

    def solve_batch(self, batch: Batch, progress: float, seed: int) -> None:
        # A longer memory of the curvature shortens the steps, and so averages out the batches.
        memory = 1 - 1 / (2 * (LONGEST_MEMORY / 2) ** progress**2)
        decay = self.decay * min(4 * progress, 1)  # full decay at the start would keep weights at 0
        self.scale = self.scale.to(batch.state.device)
        generator, scale = torch.Generator().manual_seed(seed), self.scale / batch.mean_steps
        for part in self.model.corrections:
            steps = batch
            if batch.mean_steps > 1:
                count = STEPS_PER_WINDOW * len(batch.state)
                steps = split_into_steps(self.model, part, batch, self.scale, count, generator)
            if self.noise:
                steps = add_noise(self.model, part, steps, self.noise * scale, generator)
            state = self.state[next(part.parameters())]
            LevenbergMarquardt(self.model, part, scale, decay, state)(steps, memory, generator)
