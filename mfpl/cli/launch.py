"""Set Hydra up, hand it the job, and close the run or the sweep."""

import argparse
import os
import re
import sys
import time
import uuid
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.utils import get_args_parser
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mfpl.cli.job import extract_overrides, name_job_directory, print_output_paths, run_job
from mfpl.errors import InputError
from mfpl.experiment.config import resolve_settings
from mfpl.experiment.identity import claim_run_directory, compute_identity
from mfpl.reporting import tracking
from mfpl.reporting.files import claim_report
from mfpl.reporting.record import METRICS, Launch, find_runs
from mfpl.settings import Wandb, build_empty_settings, get_shipped_directory
from mfpl.storage import LISTING, claim_files
from mfpl.validation import DASHES, MAX_DEPTH, require_yaml_limits, validate_model

HYDRA_FILES = ("train.log", *(f".hydra/{name}.yaml" for name in ("config", "hydra", "overrides")))


def _get_config_directory() -> str | None:
    folder: str | None = get_args_parser().parse_args().config_dir
    return folder


class SearchPath(SearchPathPlugin):
    """Adds the shipped sweeps, and puts the user's config directory ahead of shipped files."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("sweeps", f"file://{get_shipped_directory('sweeps')}")
        if folder := _get_config_directory():
            search_path.prepend("user", f"file://{Path(folder).absolute()}")


class LaunchCallback(Callback):
    """Validates settings and claims the output directory before Hydra writes anything.

    It fails with `sys.exit`, because Hydra swallows a callback's exceptions.
    """

    sweep: DictConfig | None = None

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        """Exit unless the settings in `config` are valid and the run directory can be claimed."""
        try:
            resolve_settings(given := extract_overrides(config, _get_config_directory()))
            claim_run_directory(Path(config.hydra.run.dir), compute_identity(given), HYDRA_FILES)
        except (InputError, OmegaConfBaseException, OSError) as error:
            sys.exit(f"error: {_format_cause(error)}")

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        """Store the sweep's `config`, and exit unless the sweep directory can be claimed."""
        LaunchCallback.sweep, folder = config, Path(config.hydra.sweep.dir)
        try:
            # The first release kept no list of its files, but its sweeps name this callback.
            earlier = folder / "multirun.yaml"
            is_own = (
                earlier.is_file()
                and not (folder / LISTING).exists()
                and b"mfpl.cli" in earlier.read_bytes()
            )
            claim_files(folder, [earlier.name], is_own)
            claim_report(folder)
        except (InputError, OSError) as error:
            sys.exit(f"error: {error}")


def launch_hydra() -> None:
    """Run the job or sweep that `sys.argv` describes through Hydra, and report on a sweep."""
    # Hydra 1.3 gives argparse a help text that is not a `str`, which Python 3.14 rejects.
    argparse.HelpFormatter._get_help_string = lambda self, action: str(action.help)  # type: ignore[method-assign]
    sys.argv[1:] = [_normalize_minus(word) for word in sys.argv[1:]]
    arguments = get_args_parser().parse_args()
    given = {"-cd": arguments.config_dir, "-cn": arguments.config_name}
    options = [word for flag, value in given.items() if value for word in (flag, value)]
    options += ["hydra.mode=RUN"] if arguments.config_name else []
    for path in Path(arguments.config_dir).glob("*/*.*") if arguments.config_dir else ():
        if path.suffix != ".yaml" and path.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"Hydra would ignore {path}; rename it to {path.stem}.yaml")
    for folder in filter(None, (arguments.config_dir, arguments.config_path)):
        for path in _list_config_files(Path(folder), arguments.config_name):
            require_yaml_limits(path)
    ConfigStore.instance().store("schema", build_empty_settings())
    Plugins.instance().register(SearchPath)
    token = uuid.uuid4().hex[:6]  # two launches in one second must not share a folder
    OmegaConf.register_new_resolver("launch_token", lambda: token)
    OmegaConf.register_new_resolver(
        "job_folder", lambda *, _root_: name_job_directory(_root_, config_dir)
    )
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that its errors reach the handler below
    started = time.time()
    config_dir = _get_config_directory()

    def train(config: DictConfig) -> float:
        return run_job(config, options, config_dir)

    try:
        hydra.main(str(get_shipped_directory("conf")), "config", version_base="1.3")(train)()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        raise InputError(_format_cause(error)) from None
    if LaunchCallback.sweep is not None:
        _close_sweep(LaunchCallback.sweep, started)


def _normalize_minus(override: str) -> str:
    """Return `override` with Unicode dashes, which Hydra rejects, as "-"; paths are unchanged."""
    key = override.partition("=")[0]
    if override.startswith("-") or key.endswith(("path", "dir", "start_from")) or key == override:
        return override
    if max(accumulate((c in "[{(") - (c in ")}]") for c in override)) > MAX_DEPTH:
        raise InputError(f"{key[:80]} is nested deeper than the limit of {MAX_DEPTH}")
    return override.translate(DASHES)


def _list_config_files(folder: Path, name: str | None) -> Iterator[Path]:
    """Yield the YAML files that Hydra may read from `folder` for the config `name`."""
    yield from folder.glob(f"{Path(name or 'config').stem}.yaml")
    for group in get_shipped_directory("conf").iterdir():
        yield from (folder / group.name).glob("**/*.yaml")


def _format_cause(error: BaseException) -> str:
    """Return the message of `error` on one line, without Hydra's search path and type hints."""
    if isinstance(error, UnicodeError):
        return f"a config file is not UTF-8 text; save it as UTF-8 ({error})"
    text = re.split(r'Config search path|"""\nTraceback', f"{error}\n{error.__cause__ or ''}")[0]
    noise = ("reference_type", "object_type", "To append to", "Key '", "full_key: \n")
    lines = (line.strip() for line in text.splitlines())
    return " ".join(dict.fromkeys(line for line in lines if line and not line.startswith(noise)))


def _close_sweep(config: DictConfig, started: float) -> None:
    """Write and log the sweep's report; raise `InputError` if a job failed since `started`."""
    from mfpl.reporting.sweep_report import write_sweep_report

    folder = Path(config.hydra.sweep.dir)
    wandb = validate_model(
        Wandb, extract_overrides(config, _get_config_directory()).get("wandb", {}), "wandb"
    )
    runs = find_runs(folder)
    verdict, tables, figures = write_sweep_report(folder, runs)
    with tracking.track_job(wandb, {}, Launch("", "summary", str(folder)), folder) as tracker:
        tracker.log_results(
            {"runs": len(runs), "finished": sum(run.ok for run in runs)}, figures, None, tables
        )
    print("", *verdict, sep="\n")
    print_output_paths(folder, True, wandb.mode)
    # A failure from an earlier launch with other settings is not this sweep's.
    recent = (
        run for run in runs if not run.ok and (run.folder / METRICS).stat().st_mtime >= started - 1
    )
    if failures := [f"  {run.record.launch.name}: {run.metrics['message']}" for run in recent]:
        raise InputError("\n".join([f"{len(failures)} job(s) failed:", *failures]))
