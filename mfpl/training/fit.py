"""Train a correction: every mode goes through the same module, data module and callbacks."""

import logging
import multiprocessing
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.multiprocessing import ProcessRaisedException

from mfpl.backends.backend import get_run_backend
from mfpl.errors import BlowUpError, InputError
from mfpl.training.callbacks import (
    Curves,
    GatedValidation,
    KeepSignals,
    Progress,
    Row,
    SaveOnImprovement,
    SeedEpochs,
)
from mfpl.training.checkpoints import Checkpoints
from mfpl.training.data_module import Epochs, WindowData
from mfpl.training.instantiation import instantiate_config
from mfpl.training.module import CandidateModule, MultiFidelityModule
from mfpl.training.plan import TrainingPlan


@dataclass(frozen=True)
class FitResult:
    """The metrics of each epoch, and the validation error of the best weights."""

    curves: list[Row]
    validation_error: float | None  # None if no epoch gave a model to keep


def build_data_module(plan: TrainingPlan) -> WindowData:
    """Return the plan's batches: time-major as in the paper, or else shuffled by the seed."""
    seed = None if plan.settings.training.name == "paper" else plan.settings.seed
    return WindowData(plan.train, plan.validation, plan.batch_size, plan.batches, seed)


def train_candidate(plan: TrainingPlan, batch_count: int) -> None:
    """Fit `plan.model` to `batch_count` random batches, without validation or checkpoints."""
    rng = np.random.default_rng([plan.settings.seed, 0])
    size = min(plan.batch_size, len(plan.train))
    order = np.concatenate([rng.permutation(len(plan.train))[:size] for _ in range(batch_count)])
    with _configure_lightning(plan.settings.training.threads, distributed=False):
        trainer = lightning.Trainer(
            accelerator=_choose_accelerator(plan),
            devices=1,
            max_epochs=1,
            limit_val_batches=0,
            barebones=True,
            callbacks=[KeepSignals()],
            plugins=[LightningEnvironment()],
        )
        trainer.fit(CandidateModule(plan), Epochs(plan.train, lambda: order, size, batch_count))


def train_model(
    plan: TrainingPlan,
    folder: Path,
    wandb_run: Any = None,
    callbacks: Sequence[lightning.Callback] = (),
) -> FitResult:
    """Train `plan.model`, load its best weights into it, and return the learning curves.

    Checkpoints go to `folder`. If it holds last.ckpt, training resumes from there.
    """
    training = plan.settings.training
    module = MultiFidelityModule(plan)
    # If it started its own W&B run, the logger would merge a sweep's jobs into one.
    loggers = [WandbLogger(experiment=wandb_run, save_dir=folder.parent)] if wandb_run else []
    files, last, best = Checkpoints(), folder / "last.ckpt", folder / "best.ckpt"
    with _configure_lightning(training.threads, training.distributed), torch.random.fork_rng([]):
        # A logger cannot be passed to the processes that DDP starts.
        trainer = _build_trainer(plan, folder, () if training.distributed else loggers, callbacks)
        trainer.fit(
            module, datamodule=build_data_module(plan), ckpt_path=last if last.exists() else None
        )
    if not last.exists():
        raise InputError("the Trainer stopped before the end of its first epoch")
    curves = files.load_checkpoint(last)["curves"]
    for logger in loggers if training.distributed else ():
        for row in curves:
            logger.log_metrics(row)
    if best.exists():
        checkpoint = files.load_checkpoint(best)
        module.cpu().load_state_dict(checkpoint["state_dict"])
        return FitResult(curves, checkpoint["curves"][-1]["validation/error"])
    return FitResult(curves, None)


def _build_trainer(
    plan: TrainingPlan,
    folder: Path,
    loggers: Sequence[Logger],
    callbacks: Sequence[lightning.Callback],
) -> lightning.Trainer:
    settings, training = plan.settings, plan.settings.training
    given = instantiate_config(settings.trainer, "trainer")
    builtin_callbacks: list[lightning.Callback] = [
        Curves(),
        SeedEpochs(settings.seed),
        SaveOnImprovement(training.tol_save, folder),
    ]
    if training.tol is not None:
        builtin_callbacks.append(GatedValidation(training.tol))
    if settings.progress:
        builtin_callbacks.append(Progress())
    if not training.distributed:
        builtin_callbacks.append(KeepSignals())
    user_callbacks = [
        *_wrap_in_list(callbacks),
        *instantiate_config(settings.callbacks, "callbacks").values(),
        *_wrap_in_list(given.pop("callbacks", None)),
    ]
    if invalid_callbacks := [c for c in user_callbacks if not isinstance(c, lightning.Callback)]:
        raise InputError(
            f"callbacks: {invalid_callbacks[0]!r} is not a Lightning callback; give its"
            " class as _target_"
        )
    for callback in user_callbacks:  # a directory of their own, where last.ckpt is not mfpl's
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str((folder / "callbacks").resolve())
    arguments: dict[str, Any] = {
        "devices": training.devices,
        # Plain `ddp` starts the command again, and with it a whole sweep.
        "strategy": "ddp_spawn" if training.distributed else "auto",
        "max_epochs": plan.epochs,
        "callbacks": [*builtin_callbacks, *user_callbacks],
        "logger": [*loggers, *_wrap_in_list(given.pop("logger", None))] or False,
        "plugins": [
            Checkpoints(),
            LightningEnvironment(),
            *_wrap_in_list(given.pop("plugins", None)),
        ],
        "default_root_dir": folder.parent,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
    }
    precision = str(given.get("precision", "64"))
    is_mixed = precision.endswith("-mixed") and training.name != "fast"
    if not (precision.startswith(("64", "32")) or is_mixed):
        raise InputError(
            f"trainer.precision must be 64, 32, or with training=adam bf16-mixed, not {precision}"
        )
    try:
        trainer = lightning.Trainer(
            **arguments | given | {"accelerator": _choose_accelerator(plan)}
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"trainer: {error}") from None
    return trainer


def _choose_accelerator(plan: TrainingPlan) -> str:
    return "cpu" if plan.stays_on_cpu else str(get_run_backend().memory.device)


def _wrap_in_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


@contextmanager
def _configure_lightning(threads: int, distributed: bool) -> Iterator[None]:
    """Set torch's thread count, silence Lightning's warnings, and translate its exceptions.

    Configuration errors become `InputError`, and exits on signals `KeyboardInterrupt`.
    """
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    before = torch.get_num_threads()
    start_method = multiprocessing.get_start_method(allow_none=True)
    torch.set_num_threads(threads)
    if distributed:  # a child would inherit the name of joblib's own method, which it does not know
        multiprocessing.set_start_method("spawn", force=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except SIGTERMException, SystemExit:
        raise KeyboardInterrupt from None
    except MisconfigurationException as error:
        raise InputError(f"training: {error}") from None
    except RuntimeError as error:
        if "Early stopping conditioned" not in str(error):
            raise
        raise InputError(f"callbacks: {error}") from None
    except ProcessRaisedException as error:
        kind, _, cause = str(error).strip().splitlines()[-1].partition(": ")
        if known := {
            "mfpl.errors.InputError": InputError,
            "mfpl.errors.BlowUpError": BlowUpError,
        }.get(kind):
            raise known(cause) from None
        raise
    finally:
        torch.set_num_threads(before)
        if distributed:
            multiprocessing.set_start_method(start_method, force=True)
