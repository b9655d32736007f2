"""The LightningModule around LF(u) + dt * CNN(u)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from mfpl.errors import BlowUpError, InputError
from mfpl.networks import Batch, CorrectionModel
from mfpl.schemes.scheme import Scheme
from mfpl.training.instantiation import build_component
from mfpl.training.plan import BatchSolver, TrainingPlan

SCHEDULE = {"interval": "epoch", "monitor": "train/loss", "strict": False}  # Lightning's keys


class MultiFidelityModule(lightning.LightningModule):
    """The module that trains `plan.model`, and logs its metrics once per epoch.

    `train/loss` and `validation/loss` are the loss of the defects in units of LF's; as mean
    squares they are 1 without a correction. `validation/error` is the error of whole rollouts.
    """

    scale: Tensor

    def __init__(
        self, plan: TrainingPlan, deliver: Callable[[CorrectionModel], Scheme] | None = None
    ) -> None:
        super().__init__()
        self.automatic_optimization = plan.method == "Adam"
        self.plan, self.model, self._deliver = plan, plan.model, deliver
        self.register_buffer("scale", plan.scale)
        self._losses: list[Tensor] = []
        self.loss = torch.nn.MSELoss()
        if self.automatic_optimization:
            self.loss = build_component(plan.settings.loss, "loss", torch.nn.Module)
        self.model.train(self.automatic_optimization)

    def scheme(self) -> Scheme:
        """Return the `Scheme` with the current weights; this requires the `deliver` argument."""
        if self._deliver is None:
            raise InputError("module.scheme() needs the module from mfpl.prepare, not mfpl.fit's")
        return self._deliver(self.model)

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:  # a new process
            torch.set_num_threads(self.plan.settings.training.threads)

    def configure_optimizers(self) -> Any:
        optimizer = self.plan.build_optimizer()
        if isinstance(optimizer, BatchSolver):
            return optimizer
        config = dict(self.plan.settings.scheduler)
        schedule = {key: config.pop(key, default) for key, default in SCHEDULE.items()}
        if schedule["interval"] == "step":
            length = self.trainer.estimated_stepping_batches
        else:
            length = self.trainer.max_epochs or self.plan.epochs
        defaults = dict.fromkeys(("T_max", "total_steps"), length)
        defaults["patience"] = self.plan.settings.training.patience
        scheduler = build_component(config, "scheduler", LRScheduler, optimizer, **defaults)
        return {"optimizer": optimizer, "lr_scheduler": schedule | {"scheduler": scheduler}}

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the loss of the residuals on `batch`, in units of `scale`."""
        residuals = self.model.compute_residuals(batch) / self.scale
        loss: Tensor = self.loss(residuals, torch.zeros_like(residuals))
        return loss

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, _: int) -> Batch:
        return batch if device.type == "cpu" else batch.to(device)

    def on_train_epoch_start(self) -> None:
        self._losses = []

    def training_step(self, batch: Batch, index: int) -> Tensor | None:
        optimizer: Any = self.optimizers()
        loss = None
        if isinstance(solver := self.trainer.optimizers[0], BatchSolver):
            progress = min(
                self.current_epoch / max(self.trainer.max_epochs or self.plan.epochs, 1), 1
            )
            optimizer.step(
                partial(
                    solver.solve_batch,
                    batch,
                    progress,
                    self.plan.settings.seed + 7919 * self.global_step,
                )
            )
            if self.trainer.is_last_batch:
                with torch.no_grad():
                    self._losses.append(self.compute_loss(batch))
        else:
            loss = self.compute_loss(batch)
            self._losses.append(loss.detach())
        if self.trainer.is_last_batch:
            # `GatedValidation` reads it before validation.
            self.log("train/loss", self._compute_mean_loss(), logger=False)
        return loss

    def _compute_mean_loss(self) -> Tensor:
        mean: Tensor = self.trainer.strategy.reduce(torch.stack(self._losses).mean())
        if not mean.isfinite():
            raise BlowUpError(
                f"training diverged in epoch {self.current_epoch}: the loss is {mean}"
            )
        return mean

    def validation_step(self, batch: Batch, index: int) -> None:
        error = self.scale.new_tensor(self.plan.validator.compute_error(self.model.build_solver()))
        self.log_dict(
            {"validation/loss": self.compute_loss(batch), "validation/error": error}, batch_size=1
        )

    def on_train_epoch_end(self) -> None:
        if not self._losses:  # the Trainer stopped inside the epoch
            return
        self.log("train/loss", self._compute_mean_loss())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["scales"] = self.model.export_scales()


class CandidateModule(MultiFidelityModule):
    """The module for a candidate fit in the design search: one epoch, without logging."""

    def training_step(self, batch: Batch, index: int) -> None:
        solver: Any = self.trainer.optimizers[0]
        solver.solve_batch(batch, index / self.trainer.num_training_batches, index)
