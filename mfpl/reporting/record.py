"""The files of a run folder."""

import json
import math
import platform
import uuid
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.schemes.arrays import read_arrays
from mfpl.schemes.migration import infer_version_1_status
from mfpl.settings import Overrides
from mfpl.storage import write_text

METRICS, RECORD, EVIDENCE = "metrics.json", "run.json", "evidence.npz"
CHECKPOINTS = ("checkpoints/best.ckpt", "checkpoints/last.ckpt")
RUN_FILES = (
    METRICS,
    RECORD,
    EVIDENCE,
    "scheme.json",
    "scheme.arrays.npz",
    "config.yaml",
    *CHECKPOINTS,
)
VERSION = 2
INPUTS = "inputs"
LIBRARIES = ("mfpl", "torch", "lightning", "numba", "numpy", "scipy", "sympy")
Metrics = dict[str, Any]


@dataclass(frozen=True)
class Launch:
    """How a run was started. `sweep` is the folder of the sweep that it belongs to."""

    command: str = ""
    name: str = ""
    sweep: str | None = None


def _get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: metadata.version(name) for name in LIBRARIES
    }


class Record(BaseModel):
    """The content of run.json: a run's identity, settings, choices and training curves."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal["mfpl-run"] = "mfpl-run"
    version: int = VERSION
    identity: str
    launch: Launch
    tracking_id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])  # of its W&B run
    versions: dict[str, str] = Field(default_factory=_get_versions)
    overrides: dict[str, Any] = {}  # what the user set, and under `INPUTS` a hash of named files
    settings: dict[str, Any] = {}
    choices: dict[str, str] = {}
    curves: list[dict[str, float]] = []
    checksums: dict[str, str] = {}
    paper_setup: bool = False
    split_in_time: bool = False

    def write(self, folder: Path) -> None:
        """Write the record to run.json in `folder`."""
        write_text(folder / RECORD, json.dumps(self.model_dump()))


@dataclass(frozen=True)
class Run:
    """A run directory with its metrics and its record."""

    folder: Path
    metrics: Metrics
    record: Record

    @property
    def ok(self) -> bool:
        """Return whether the run finished successfully."""
        return bool(self.metrics["status"] == "ok")

    @classmethod
    def read(cls, folder: Path) -> Run:
        """Return the run in `folder`; raise `InputError` if it is missing, damaged or too new."""
        try:
            metrics, content = (
                json.loads((folder / name).read_bytes()) for name in (METRICS, RECORD)
            )
            version = (
                content["version"]
                if content["format"] == "mfpl-run" and "status" in metrics
                else None
            )
            if version in (1, VERSION):
                run = cls(folder, metrics, Record.model_validate(content))
                return _migrate_version_1(run) if version == 1 else run
        except OSError, ValueError, KeyError, TypeError:
            version = None
        if version:
            raise InputError(f"{folder} has format version {version}; upgrade mfpl to open it")
        raise InputError(f"{folder} is not an mfpl run, or its {METRICS} or {RECORD} is damaged")

    def read_evidence(self) -> dict[str, Array]:
        """Return the arrays that the report plots, by key."""
        arrays = read_arrays(self.folder / EVIDENCE)
        for name in ("lf", "mf") if self.record.version == 1 else ():
            arrays[f"times/{name}"] = arrays["times"]
            arrays[f"miss/{name}"] = arrays[f"solution/{name}"] - arrays["solution/truth"]
        return arrays


def _migrate_version_1(run: Run) -> Run:
    metrics = run.metrics
    run.record.split_in_time = "weaker evidence" in run.record.choices.get("split", "")
    if run.ok:
        metrics["stability/status"] = infer_version_1_status(
            metrics["stability/certified"], metrics["stability/statement"]
        )
        lf, mf = (metrics[f"error/test/{model}"] for model in ("lf", "mf"))
        metrics["corrected"] = not (lf and mf and math.isclose(lf, mf))
    return run


def find_runs(folder: Path) -> list[Run]:
    """Return every run below `folder`; one that cannot be read gets the status "failed"."""

    def read(path: Path) -> Run:
        try:
            return Run.read(path)
        except InputError as error:
            record = Record(identity="", launch=Launch(), versions={})
            return Run(path, {"status": "failed", "message": str(error)}, record)

    return [read(path.parent) for path in sorted(folder.rglob(RECORD))]


def write_metrics(folder: Path, metrics: Metrics) -> None:
    """Write `metrics` to metrics.json in `folder`, with non-finite values (blow-ups) as null."""
    plain = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in metrics.items()
    }
    write_text(folder / METRICS, json.dumps(plain, indent=1) + "\n")


def build_labels(settings: Overrides) -> Metrics:
    """Return the flat labels by which runs are grouped, from the nested `settings`."""
    groups = {key: value if isinstance(value, dict) else {} for key, value in settings.items()}
    return {
        "equation": str(groups.get("equation", {}).get("name", "equation")),
        "m": settings.get("m"),
        "seed": settings.get("seed", 0),
        "tolerance": settings.get("tolerance"),
        "fidelity/steps": groups.get("fidelity", {}).get("steps"),
        **{
            f"{key}/name": groups.get(key, {}).get("name")
            for key in ("fidelity", "training", "data")
        },
        **{f"cnn/{k}": v for k, v in groups.get("cnn", {}).items() if k != "arguments"},
    }
