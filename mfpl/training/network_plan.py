"""The plan that trains a convolutional network with Adam. Families replace its optimizer."""

from dataclasses import replace
from functools import partial
from math import isclose

import torch
from torch.optim import Optimizer

from mfpl.equations import Mirrors
from mfpl.errors import InputError
from mfpl.evaluation import CENTRAL, Problem, Validator, build_classical_solver, require_nodes
from mfpl.networks import CorrectionModel, ModelSpec
from mfpl.settings import Settings
from mfpl.solvers import Solver
from mfpl.stability import choose_longest_dt, count_whole_steps
from mfpl.training.instantiation import build_component
from mfpl.training.plan import BATCH_NODES, TrainingPlan
from mfpl.training.windows import Windows

EPOCHS = 20


def build_network_plan(
    problem: Problem, settings: Settings, base: Solver, network: type | None = None
) -> TrainingPlan:
    """Return the plan for a correction to `base`: `settings.cnn`, or the user's `network`."""
    equation = problem.equation
    symmetric = settings.training.name == "fast" and problem.obeys_equation and not problem.lf.needs
    axes = range(base.grid.dims if symmetric else 0)
    mirrors = {axis: signs for axis in axes if (signs := equation.find_mirror_signs(axis))}
    train, validation = _build_windows(problem, settings, base, mirrors)
    typical = train.get_batch(train.shuffle_indices()[: max(BATCH_NODES // train.node_count, 2)])
    if network is None:
        require_nodes(base.grid, 2 * settings.cnn.radius + 1, "the network")
    spec = ModelSpec(equation, base, settings.cnn, network, problem.obeys_equation)
    model, defect = spec.build_model(train.select_extremes(), typical, settings.seed)
    precision = str(settings.trainer.get("precision", 64))
    if not (precision.startswith("64") or settings.training.name == "fast"):
        model.use_float32()
    weight_count = sum(p.numel() for p in model.parameters())
    return TrainingPlan(
        model=model,
        scale=torch.tensor(defect).reshape(-1, *[1] * base.grid.dims),
        train=train,
        validation=validation,
        validator=Validator.from_problem(problem, 2 * weight_count / train.stride),
        settings=settings,
        method="Adam",
        build_optimizer=partial(build_optimizer, model, settings, settings.training.learning_rate),
        default_epochs=EPOCHS,
        default_batch_size=1,
        batches=None,
    )


def build_optimizer(model: CorrectionModel, settings: Settings, learning_rate: float) -> Optimizer:
    """Return `settings.optimizer` over the parameters of `model`."""
    optimizer: Optimizer = build_component(
        settings.optimizer, "optimizer", Optimizer, model.parameters(), lr=learning_rate
    )
    return optimizer


def build_base(problem: Problem, settings: Settings) -> Solver:
    """Return what one correction is added to: `fidelity.steps` steps of LF or `fidelity.base`."""
    equation, lf, count = problem.equation, problem.lf, settings.fidelity.steps
    if count == 1 and settings.fidelity.base == "lf":
        return lf
    if settings.fidelity.base == "central" and not lf.needs:
        longest = choose_longest_dt(
            equation, replace(CENTRAL, safety=0.9), lf.grid, problem.frozen, "fidelity.base"
        )
        span, count = count * lf.dt, count_whole_steps(count * lf.dt, longest)
        lf = build_classical_solver(equation, CENTRAL, lf.grid, span / count)
    return lf.repeat_step(count)


def _build_windows(
    problem: Problem, settings: Settings, base: Solver, mirrors: Mirrors
) -> list[Windows]:
    """Return the training and validation windows for the time step of `base`."""
    ratio, levels = problem.train.interval / base.dt, settings.cnn.history
    substeps = max(round(ratio), 1)
    stride = max(round(1 / ratio), 1)
    if not isclose(ratio, substeps / stride, rel_tol=1e-6):
        apart = round(problem.train.interval / problem.lf.dt)
        raise InputError(
            f"fidelity.steps must divide, or be a multiple of, the {apart} LF steps between"
            " snapshots"
        )
    if levels > 1 and substeps > 1:
        raise InputError(f"cnn.history must be 1 where snapshots lie {substeps} time steps apart")
    unroll = settings.training.unroll
    sets = [
        Windows(data, levels, unroll, substeps, mirrors, stride)
        for data in (problem.train, problem.validation)
    ]
    if not all(map(len, sets)):
        raise InputError(
            "the trajectories have too few snapshots for cnn.history, training.unroll and"
            " fidelity.steps"
        )
    return sets
