"""Training from Python, without Hydra."""

import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mfpl.equations import read_equation
from mfpl.errors import InputError
from mfpl.experiment.config import (
    GROUPS,
    drop_unset_values,
    load_preset,
    resolve_media_paths,
    resolve_settings,
)
from mfpl.experiment.identity import name_passed_code
from mfpl.experiment.run import execute_run, log_progress_to
from mfpl.experiment.user_code import load_user_code
from mfpl.reporting.record import Launch, Run
from mfpl.reporting.summary import build_results_table
from mfpl.reporting.verdict import build_verdict
from mfpl.schemes.scheme import Scheme, load
from mfpl.settings import Overrides, get_shipped_directory
from mfpl.solvers import Function, UserCode
from mfpl.validation import require_yaml_limits

if TYPE_CHECKING:
    from mfpl.schemes.survey.scheme import SurveyScheme
    from mfpl.training.data_module import WindowData
    from mfpl.training.module import MultiFidelityModule

EquationSource = str | PathLike[str] | Mapping[str, Any]
Group = str | Mapping[str, Any] | None


@dataclass(frozen=True, repr=False)
class Result:
    """What `fit` returns: the learned scheme, and the run that produced it."""

    scheme: Scheme | SurveyScheme
    run: Run

    @property
    def metrics(self) -> dict[str, Any]:
        """Return the run's metrics by key, such as "error/test/mf"."""
        return self.run.metrics

    @property
    def folder(self) -> Path:
        """Return the run's output directory."""
        return self.run.folder

    def __repr__(self) -> str:
        return "\n".join(
            [*build_verdict(self.run), "", build_results_table(self.run).format_text()]
        )


def equation(source: EquationSource, **parameters: float) -> dict[str, Any]:
    """Return the validated mapping of an equation, with the values `parameters` overridden.

    `source` is the name of a shipped equation, the path of a YAML file, or such a file's mapping.
    """
    if isinstance(source, Mapping):
        mapping: Any = _convert_to_builtins(source)
    else:
        known = {
            path.stem: path
            for path in sorted((get_shipped_directory("conf") / "equation").glob("*.yaml"))
        }
        path = known.get(str(source), Path(source))
        if not path.is_file():
            raise InputError(f"{source} is neither a file nor one of {', '.join(known)}")
        require_yaml_limits(path)
        try:
            mapping = OmegaConf.to_container(OmegaConf.load(path), resolve=True)
            mapping = (
                resolve_media_paths(mapping, path.parent) if isinstance(mapping, dict) else mapping
            )
        except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
            raise InputError(f"{path} is not an equation file: {error}") from None
    read_equation(mapping)
    for name, value in parameters.items():
        if name not in mapping.get("parameters", {}):
            raise InputError(f"the equation has no parameter {name!r}")
        mapping["parameters"][name] = float(value)
    return dict(mapping)


def fit(
    source: EquationSource,
    m: int | None = None,
    *,
    fidelity: Group = None,
    cnn: Group = None,
    training: Group = None,
    data: Group = None,
    lf: Function | None = None,
    network: type | None = None,
    callbacks: Any = (),
    seed: int = 0,
    folder: str | PathLike[str] | None = None,
    **others: Any,
) -> Result:
    """Train a scheme for an equation, as `python -m mfpl.train` does, and return it.

    A group is a preset's name, or a mapping of its settings. `lf` is your own solver, a torch
    function from state to state; `network` is your own module's class; `callbacks` are Lightning's.
    `others` are the remaining settings; W&B is off by default.
    """
    groups = {"fidelity": fidelity, "cnn": cnn, "training": training, "data": data}
    if isinstance(callbacks, str):
        callbacks = load_preset("callbacks", callbacks)
    if isinstance(callbacks, Mapping):
        others["callbacks"], callbacks = callbacks, ()
    code = UserCode(lf, network)
    given = _collect_overrides(source, code, {"m": m, "seed": seed, **groups, **others})
    home = Path(folder or f"outputs/{time.strftime('%Y-%m-%d/%H-%M-%S')}-{uuid.uuid4().hex[:6]}")
    with log_progress_to(sys.stderr) if given.get("progress", True) else nullcontext():
        finished = execute_run(
            given, home, Launch(f"mfpl.fit(...), with the settings {given}"), code, callbacks
        )
    code = load_user_code(finished.record.settings, code)
    return Result(load(home, "mf", code.lf, network=code.network), finished)


def prepare(
    source: EquationSource,
    m: int | None = None,
    *,
    lf: Function | None = None,
    network: type | None = None,
    **settings: Any,
) -> tuple[MultiFidelityModule, WindowData]:
    """Return the module and data module that `fit` would train, for your own Lightning Trainer."""
    from mfpl.experiment.preparation import prepare_training
    from mfpl.experiment.scheme_builder import SchemeBuilder
    from mfpl.experiment.setup import load_problem
    from mfpl.training.fit import build_data_module
    from mfpl.training.module import MultiFidelityModule

    code = UserCode(lf, network)
    given = _collect_overrides(source, code, {"m": m, **settings})
    config = resolve_settings(given, code)
    if config.equation.survey:
        raise InputError("a survey is fitted at once, without Lightning; use mfpl.fit")
    preparation = prepare_training(config, load_problem(config))
    builder = SchemeBuilder(preparation.config, preparation.problem)
    return MultiFidelityModule(preparation.plan, builder), build_data_module(preparation.plan)


def _collect_overrides(
    source: EquationSource, code: UserCode, settings: dict[str, Any]
) -> Overrides:
    for group in GROUPS:
        if isinstance(settings.get(group), str):
            settings[group] = {"name": settings[group]}
    given = drop_unset_values(
        _convert_to_builtins(
            {"wandb": {"mode": "disabled"}, **settings, "equation": equation(source)}
        )
    )
    if isinstance(given.get("data"), dict) and "path" in given["data"]:
        given["data"]["name"] = "file"
    for passed, group, key in ((code.lf, "fidelity", "solver"), (code.network, "cnn", "module")):
        if passed is not None:
            given.setdefault(group, {})[key] = name_passed_code(passed)
    return given


def _convert_to_builtins(value: Any) -> Any:
    """Return `value` with paths, tuples and NumPy values converted to plain types, recursively."""
    if isinstance(value, Mapping):
        return {key: _convert_to_builtins(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_builtins(inner) for inner in value]
    return str(value) if isinstance(value, PathLike) else getattr(value, "tolist", lambda: value)()
