"""Weights & Biases: one run per job, and one that compares a sweep's jobs."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mfpl.errors import InputError
from mfpl.reporting.record import Launch, Run
from mfpl.reporting.tables import Table, format_cell
from mfpl.schemes.arrays import get_arrays_path
from mfpl.settings import Wandb

MAX_GROUP = 128  # characters
# Nothing about the machine, its paths or its repository is recorded.
PRIVATE: dict[str, Any] = {
    "host": "",
    "disable_git": True,
    "save_code": False,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "console": "off",
    "silent": True,
}


@dataclass(frozen=True)
class Tracker:
    """Logs results to a W&B run, or does nothing if W&B is disabled."""

    run: Any  # None when W&B is disabled

    def log_results(
        self,
        summary: dict[str, Any],
        figures: Sequence[Path],
        scheme: Path | None = None,
        tables: Sequence[Table] = (),
    ) -> None:
        """Log the `summary` metrics, image files `figures`, `tables` and the file `scheme`."""
        if not self.run:
            return
        import wandb

        media: dict[str, Any] = {f"figures/{path.stem}": wandb.Image(str(path)) for path in figures}
        for table in tables:
            columns = [f"{k + 1}. {name}" for k, name in enumerate(table.header)]
            rows = [[format_cell(cell) for cell in row] for row in table.rows]
            media[f"tables/{table.name}"] = wandb.Table(columns=list(columns), data=rows)
        self.run.log(media)
        self.run.summary.update(summary)
        if scheme:
            # An artifact records an absolute path; a file of the run moves with its folder.
            artifact = wandb.Artifact(f"scheme-{self.run.id}", type="model")
            for path in filter(Path.exists, (scheme, get_arrays_path(scheme))):
                copy = shutil.copy(path, self.run.dir)
                self.run.save(copy, base_path=self.run.dir, policy="now")
                # With the defaults, it would be staged in the home directory.
                artifact.add_file(copy, skip_cache=True, policy="immutable")
            self.run.log_artifact(artifact)


@contextmanager
def track_job(
    settings: Wandb, config: dict[str, Any], launch: Launch, folder: Path, key: str | None = None
) -> Iterator[Tracker]:
    """Start a W&B run with `config`, yield its `Tracker`, and finish the run on exit.

    A sweep's jobs share its directory and group, so that W&B's viewers compare them. Attempts with
    the same `key` are one run; without a key, the run is a sweep's summary.
    """
    if settings.mode == "disabled":
        yield Tracker(None)
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # read when wandb is imported
    os.environ.setdefault("WANDB_LOGIN_TIMEOUT", "30")
    import wandb

    home = Path(launch.sweep or folder).absolute()
    online = settings.mode == "online"
    options = wandb.Settings(mode="online" if online else "offline", **PRIVATE)
    try:
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            group=home.name[:MAX_GROUP] if launch.sweep else None,
            name=launch.name or None,
            id=key,
            resume="allow" if online and key else None,
            job_type="train" if key else "summary",
            config=config,
            dir=home,
            reinit="create_new",  # leaves a run of the caller's alone
            settings=options,
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B could not start: {error} Set wandb.mode=offline to go on without it"
        ) from None
    exit_code = 1
    # Stage uploads in the run directory: a cluster node may have no home directory.
    beside = {key: str(home / "wandb") for key in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR")}
    try:
        with patch.dict(os.environ, beside | dict(os.environ)):
            yield Tracker(run)
        exit_code = 0
    finally:
        run.finish(exit_code)


def track_run(settings: Wandb, run: Run) -> AbstractContextManager[Tracker]:
    """Return `track_job` for a training run, with its settings as W&B's config."""
    record = run.record
    return track_job(settings, record.settings, record.launch, run.folder, record.tracking_id)
