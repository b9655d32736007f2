"""Callbacks for the two tolerances of the paper's Algorithm 1, checkpoints and progress."""

import logging
import signal
import threading
import time
from math import inf
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from numpy.random import SeedSequence
from tqdm import tqdm

from mfpl.training.module import MultiFidelityModule

Row = dict[str, float]
QUIET_SECONDS = 10  # between two lines of progress, where there is no terminal for a bar
log = logging.getLogger("mfpl")


class Tolerance(Callback):
    """A threshold that subclasses lower to each value that meets it, saved in checkpoints."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance

    def is_met_by(self, value: float) -> bool:
        """Return whether `value` is finite and at most the tolerance."""
        return value <= self.tolerance and value < inf

    def state_dict(self) -> Row:
        return {"tolerance": self.tolerance}

    def load_state_dict(self, state_dict: Row) -> None:
        self.tolerance = state_dict["tolerance"]


class GatedValidation(Tolerance):
    """Validate only after an epoch whose mean loss meets the tolerance."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_last_batch:
            if is_open := self.is_met_by(loss := float(trainer.callback_metrics["train/loss"])):
                self.tolerance = loss
            trainer.limit_val_batches = 1.0 if is_open else 0.0


class SaveOnImprovement(Tolerance, Checkpoint):
    """Write best.ckpt when the validation error meets the tolerance, and last.ckpt each epoch.

    best.ckpt is written only if the model also passes the validator's checks against LF.
    """

    def __init__(self, tolerance: float, folder: Path) -> None:
        super().__init__(tolerance)
        self.folder, self._error = folder, inf

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._error = (
            inf if trainer.sanity_checking else float(trainer.callback_metrics["validation/error"])
        )

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, MultiFidelityModule)
        error, self._error = self._error, inf
        if self.is_met_by(error) and module.plan.validator.passes_validation(
            module.model.build_solver()
        ):
            self.tolerance = error
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=False)
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)


class Curves(Callback):
    """Record each epoch's metrics and elapsed seconds in `rows`, and in the checkpoints."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._validation: Row = {}

    def on_train_start(self, *_: Any) -> None:
        self._started = time.perf_counter() - (self.rows[-1]["seconds"] if self.rows else 0)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._validation = {
            k: float(v) for k, v in trainer.callback_metrics.items() if k.startswith("validation/")
        }

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        row = {
            "epoch": trainer.current_epoch,
            **self._validation,
            "seconds": time.perf_counter() - self._started,
        }
        if "train/loss" in trainer.callback_metrics:
            row["train/loss"] = float(trainer.callback_metrics["train/loss"])
        if "lr" in (group := trainer.optimizers[0].param_groups[0]):
            row["learning_rate"] = group["lr"]
        self.rows.append(row)
        self._validation = {}

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["curves"] = self.rows

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.rows = checkpoint["curves"]


class Progress(Callback):
    """Show a progress bar on a terminal; in a pipe or a notebook, log a line periodically."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        batches = trainer.num_training_batches
        self.total = (trainer.max_epochs or 0) * batches
        self.first = trainer.current_epoch * batches
        disable = None if trainer.is_global_zero else True
        self.bar = tqdm(
            desc="training", total=self.total, initial=self.first, leave=False, disable=disable
        )
        self.done, self.started = 0, time.perf_counter()
        self.logged_at = self.started

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.bar.update()
        self.done, now = self.done + 1, time.perf_counter()
        if self.bar.disable and trainer.is_global_zero and now - self.logged_at > QUIET_SECONDS:
            left = (now - self.started) / self.done * (self.total - self.first - self.done)
            self.logged_at = now
            log.info(
                "training  epoch %d of %d, about %.0f s to go",
                trainer.current_epoch + 1,
                trainer.max_epochs,
                left,
            )

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self.bar.set_postfix(validation=float(trainer.callback_metrics["validation/error"]))

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()


class SeedEpochs(Callback):
    """Seed torch at each epoch's start, so that dropout repeats, also in a resumed run."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        entropy = SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        torch.manual_seed(entropy.generate_state(1).item())


class KeepSignals(Callback):
    """Restore the SIGTERM handler that Lightning replaces when a fit starts.

    Lightning ends a fit on SIGTERM, which Slurm's launcher must ignore until it can requeue.
    """

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)
