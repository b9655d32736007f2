"""One Hydra job: from its config to a finished run folder."""

import logging
import re
import shlex
import sys
import textwrap
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mfpl.cli.command import exit_on_errors
from mfpl.experiment.config import drop_unset_values, resolve_media_paths
from mfpl.experiment.identity import compute_identity
from mfpl.experiment.run import execute_run, log_progress_to
from mfpl.reporting.objective import get_objective
from mfpl.reporting.record import Launch, Run
from mfpl.reporting.summary import build_results_table, explain_table
from mfpl.reporting.verdict import build_verdict, get_error
from mfpl.schemes.file import read_scheme_content
from mfpl.settings import DEFAULT_OBJECTIVE, Overrides

log = logging.getLogger("mfpl")


def extract_overrides(config: DictConfig, config_dir: str | None) -> Overrides:
    """Return the settings in Hydra's `config`, with media paths resolved under `config_dir`."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    values: Any = OmegaConf.to_container(own, resolve=True)
    if isinstance(values.get("equation"), dict):
        values["equation"] = resolve_media_paths(
            values["equation"], Path(config_dir or ".") / "equation"
        )
    return drop_unset_values(values)


def name_job_directory(config: DictConfig, config_dir: str | None) -> str:
    """Return a sweep job's directory name from its settings, so that a rerun finds it."""
    given = extract_overrides(config, config_dir)
    parts = [
        _get_equation_name(given),
        *([f"m{given['m']}"] if "m" in given else []),
        compute_identity(given)[:10],
    ]
    return "-".join(re.sub(r"\W+", "_", part)[:40] for part in parts)


def _get_equation_name(given: Overrides) -> str:
    equation = given.get("equation")
    return str(equation.get("name", "equation")) if isinstance(equation, dict) else "equation"


def run_job(config: DictConfig, options: list[str], config_dir: str | None) -> float:
    """Execute the run that `config` describes, print its result, and return its objective.

    `options` are the flags of the recorded command. In a sweep, a failure is stored in the job's
    record and the other jobs continue.
    """
    hydra = HydraConfig.get()
    given = extract_overrides(config, config_dir)
    folder = Path(hydra.runtime.output_dir)
    overrides = list(hydra.overrides.task)
    command = shlex.join(["python", "-m", "mfpl.train", *options, *overrides])
    labels = [
        o
        for o in overrides
        if not o.startswith(("equation=", "m=", "sweep.", "wandb.", "data.path", "data.test_path"))
    ]
    name = " ".join(
        [_get_equation_name(given), *([f"m={given['m']}"] if "m" in given else []), *labels]
    )
    objective = given.get("objective", DEFAULT_OBJECTIVE)
    if hydra.mode == RunMode.RUN:
        with exit_on_errors(), log_progress_to(sys.stdout):  # before Hydra adds its own error text
            _print_summary(finished := execute_run(given, folder, Launch(command, name)))
            return get_objective(finished, objective)
    try:
        finished = execute_run(
            given | {"progress": False}, folder, Launch(command, name, hydra.sweep.dir)
        )
        print(f"ok      {name}: test error {get_error(finished, 'mf'):.3g}", flush=True)
    except Exception as failure:
        print(f"FAILED  {name}: {failure}", flush=True)
        if not (folder / "metrics.json").exists() or (finished := Run.read(folder)).ok:
            raise
    return get_objective(finished, objective)


def _print_summary(finished: Run) -> None:
    folder, metrics, settings = finished.folder, finished.metrics, finished.record.settings
    folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    log.info(
        "\n%s\n",
        "\n".join(
            textwrap.fill(line, 100, subsequent_indent="  ") for line in build_verdict(finished)
        ),
    )
    table = build_results_table(finished)
    log.info("%s\n%s\n", table.format_text(), textwrap.fill(explain_table(table), 100))
    seconds = (metrics["seconds/data"], metrics["seconds/choice"] + metrics["seconds/fit"])
    log.info("Data took %.2f s and the fit %.2f s.", *seconds)
    if metrics["fidelity/name"] == "paper":
        log.info(
            "This is the paper's set-up. For a faster scheme at the same error, add fidelity=best."
        )
    log.info("Scheme    mfpl.load(%r)", str(folder))
    if metrics["best"] != "mf":
        log.info("Fastest   mfpl.load(%r, 'best')", str(folder))
        if "local" in read_scheme_content(folder)[1].get("aliases", ()):
            log.info(
                "Export    python -m mfpl.export %s --model local --to c -o scheme.c",
                shlex.quote(str(folder)),
            )
    print_output_paths(folder, settings["report"], settings["wandb"]["mode"])


def print_output_paths(folder: Path, report: bool, wandb_mode: str) -> None:
    """Print the path of any report in `folder`, and the commands for offline W&B runs."""
    if report:
        print(f"Report    {folder / 'report.html'}")
    if wandb_mode in ("offline", "dryrun"):
        runs = shlex.quote(str(folder / "wandb"))
        print(f"W&B       view: wandb leet {runs}\n          sync: wandb sync {runs}/offline-run-*")
