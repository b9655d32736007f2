"""The interface of a trainable correction, and the batches that it is trained on."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mfpl.schemes.file import TrainingRange
from mfpl.solvers import Solver


@dataclass  # not frozen, because Lightning's precision plugins assign to its fields
class Batch:
    """Windows of snapshots that lie `substeps` steps apart."""

    state: Tensor  # (samples, levels * fields, *grid), newest level first
    targets: Tensor  # (samples, snapshots, fields, *grid)
    boundaries: Tensor  # (samples, steps, fields, *grid): read at the Dirichlet nodes only
    time: Tensor  # (samples,): the time of `state`
    forcing: Tensor | None = None  # (samples, forcing parameters)

    @property
    def substeps(self) -> int:
        """The number of time steps between two snapshots."""
        return self.boundaries.shape[1] // self.targets.shape[1]

    @property
    def mean_steps(self) -> float:
        """The mean number of time steps from `state` to a target."""
        return self.substeps * (self.targets.shape[1] + 1) / 2

    def truncate_to_first_snapshot(self) -> Batch:
        """Return the batch with each window ending at its first target."""
        return Batch(
            self.state,
            self.targets[:, :1],
            self.boundaries[:, : self.substeps],
            self.time,
            self.forcing,
        )

    def to(self, device: torch.device) -> Batch:
        """Return the batch with its tensors on `device`."""
        tensors = (self.state, self.targets, self.boundaries, self.time)
        state, targets, boundaries, time = (tensor.to(device) for tensor in tensors)
        return Batch(
            state,
            targets,
            boundaries,
            time,
            None if self.forcing is None else self.forcing.to(device),
        )


class CorrectionModel(nn.Module):
    """A trainable correction to the solver `base`. This class itself adds no correction."""

    description = "no correction"

    def __init__(self, base: Solver) -> None:
        super().__init__()
        self.base = base

    def build_solver(self) -> Solver:
        """Return the corrected solver with the current weights."""
        return self.base

    def build_fallback(self, lf: Solver) -> Solver:
        """Return the solver to use if no weights pass validation; by default `lf`."""
        return lf

    def compute_residuals(self, batch: Batch) -> Tensor:
        """Return predictions minus targets for `batch`; the last axes are (fields, *grid)."""
        move = self.build_solver().build_step_function(self.base.grid.shape)
        new: Tensor = move(batch.state, batch.boundaries[:, 0], 0, batch.time, torch, batch.forcing)
        return new - batch.targets[:, 0]

    @property
    def training_ranges(self) -> tuple[TrainingRange, ...]:
        """Each field's range beyond which the correction fades; empty if it never does."""
        return ()

    def export_scales(self) -> list[dict[str, list[float]]]:
        """Return each network's input and output scales, which a checkpoint stores with it."""
        return []

    def rescale_weights(self, scales: list[dict[str, list[float]]]) -> None:
        """Adapt weights that were learned with `scales`, so that they give the same function."""
