"""The training plan: a model, its data and an optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from mfpl.evaluation import Problem, Validator
from mfpl.networks import Batch, CorrectionModel
from mfpl.settings import Settings
from mfpl.training.windows import Windows

BATCH_NODES = 8000
FitMethod = Literal["least squares", "Levenberg-Marquardt", "Adam"]


class BatchSolver(torch.optim.Optimizer):
    """An optimizer that reads a batch in place of gradients, so that Lightning steps and saves it.

    The closure of `step` is a call of `solve_batch`.
    """

    def __init__(self, model: CorrectionModel) -> None:
        super().__init__(model.parameters(), {})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return closure and closure()

    def solve_batch(self, batch: Batch, progress: float, seed: int) -> None:
        """Improve the model's weights on `batch`. `progress` runs from 0 to 1 over the fit."""


@dataclass(frozen=True)
class TrainingPlan:
    """A model with its data, validator and optimizer.

    `settings.training` may override the default epochs and batch size.
    """

    model: CorrectionModel
    scale: Tensor  # the base's defect per field, which makes its loss 1
    train: Windows
    validation: Windows
    validator: Validator
    settings: Settings
    method: FitMethod
    build_optimizer: Callable[[], torch.optim.Optimizer]
    default_epochs: int
    default_batch_size: int
    batches: int | None  # per epoch; None for all windows once
    stays_on_cpu: bool = False  # its weights and batches do; its optimizer may still use a GPU

    @property
    def epochs(self) -> int:
        """The number of epochs: the configured one, or else the default."""
        return self.settings.training.epochs or self.default_epochs

    @property
    def batch_size(self) -> int:
        """The number of windows per batch: the configured one, or else the default."""
        return self.settings.training.batch_size or self.default_batch_size


def build_direct_plan(
    problem: Problem,
    settings: Settings,
    model: CorrectionModel,
    build_optimizer: Callable[[], BatchSolver],
    min_windows: int,
) -> TrainingPlan:
    """Return a plan that fits `model` to single LF steps, in one batch of `min_windows` or more."""
    train = Windows(problem.train)
    batch_size = max(BATCH_NODES // problem.lf.grid.size, min_windows)
    residuals = model.compute_residuals(train.get_batch(train.shuffle_indices()[:batch_size]))
    variance = residuals.square().mean((0, *range(2, residuals.ndim)), keepdim=True)[0]
    return TrainingPlan(
        model=model,
        scale=variance.sqrt() + 1e-100,
        train=train,
        validation=Windows(problem.validation),
        validator=Validator.from_problem(problem, 0),
        settings=settings.replace_groups(training={"epochs": None, "batch_size": None}),
        method="least squares",
        build_optimizer=build_optimizer,
        default_epochs=1,
        default_batch_size=batch_size,
        batches=1,
        stays_on_cpu=True,
    )
