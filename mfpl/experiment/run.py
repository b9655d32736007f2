"""Execute one run in its directory, and record its status however it ends."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock
from threadpoolctl import threadpool_limits

from mfpl.backends.backend import build_backend, choose_device, use_backend
from mfpl.errors import BlowUpError, InputError
from mfpl.experiment.config import resolve_settings
from mfpl.experiment.identity import claim_run_directory, compute_identity, describe_overrides
from mfpl.experiment.stages import run_stages
from mfpl.reporting.files import claim_report
from mfpl.reporting.record import (
    CHECKPOINTS,
    Launch,
    Record,
    Run,
    build_labels,
    write_metrics,
)
from mfpl.settings import Overrides
from mfpl.solvers import UserCode

log = logging.getLogger("mfpl")


@contextmanager
def log_progress_to(stream: TextIO) -> Iterator[None]:
    """Write mfpl's log messages of level INFO and above to `stream` within the block."""
    handler, level = logging.StreamHandler(stream), log.level
    handler.setLevel(logging.INFO)
    log.addHandler(handler)
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def execute_run(
    given: Overrides,
    folder: Path,
    launch: Launch,
    code: UserCode | None = None,
    callbacks: Sequence[Any] = (),
) -> Run:
    """Return the finished run in `folder`, after doing whatever of it is not done yet."""
    folder.mkdir(parents=True, exist_ok=True)
    key = compute_identity(given)
    with FileLock(folder / ".mfpl-lock"):
        earlier = claim_run_directory(folder, key)
        if earlier and earlier.ok:
            log.info("This run has finished before.")
            return earlier
        for name in () if earlier else CHECKPOINTS:
            if (folder / name).exists():
                resolve_settings(
                    given
                )  # a mistyped setting must not cost an interrupted run its progress
                (folder / name).unlink()
        if given.get("report", True):
            claim_report(folder)
        record = Record(identity=key, launch=launch, overrides=describe_overrides(given))
        record.tracking_id = earlier.record.tracking_id if earlier else record.tracking_id
        record.write(folder)
        metrics = build_labels(given) | {
            "status": "interrupted",
            "message": "it was stopped before its end",
        }
        write_metrics(folder, metrics)
        try:
            config = resolve_settings(given, code or UserCode())
            metrics |= build_labels(config.settings.model_dump())
            training = config.settings.training
            metrics["device"] = device = choose_device(training.accelerator)
            with threadpool_limits(training.threads), use_backend(build_backend(device)):
                run_stages(config, Run(folder, metrics, record), callbacks)
            write_metrics(folder, metrics)  # last, so that only a whole run reads as ok
            return Run.read(folder)
        except Exception as error:
            known = isinstance(error, InputError | BlowUpError)
            cause = str(error) if known else f"{type(error).__name__}: {error}"
            log.debug("The run failed.", exc_info=True)
            write_metrics(folder, metrics | {"status": "failed", "message": cause})
            raise
