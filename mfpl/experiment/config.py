"""Validate the settings and fill in their defaults. Nothing here is slow."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from mfpl.equations import Equation, read_equation
from mfpl.errors import InputError
from mfpl.evaluation import require_nodes
from mfpl.experiment.user_code import load_user_code
from mfpl.families.base import ProblemFamily
from mfpl.families.selection import select_family, select_network
from mfpl.reporting.record import Run
from mfpl.settings import Cnn, Overrides, Settings, get_shipped_directory
from mfpl.solvers import UserCode
from mfpl.validation import validate_model

DEFAULT_M = {1: 63, 2: 31, 3: 15}
SUGGESTIBLE = {
    "fidelity": ("steps",),
    "cnn": ("name", "form", "layers", "kernel", "channels", "activation", "history"),
    "training": (
        "epochs",
        "batch_size",
        "learning_rate",
        "patience",
        "tol",
        "tol_save",
        "unroll",
        "noise",
        "decay",
        "threads",
    ),
    "data": ("train", "validation", "test"),
}
DEFAULT_COMPONENTS = {"optimizer": "adam", "scheduler": "plateau", "loss": "mse"}
GROUPS = ("fidelity", "cnn", "training", "data", *DEFAULT_COMPONENTS)  # each has named presets
# Arguments of the Trainer that are settings too.
TRAINER_KEYS = {
    "accelerator": "accelerator",
    "devices": "devices",
    "strategy": "strategy",
    "max_epochs": "epochs",
}


@dataclass(frozen=True)
class RunConfig:
    """The result of the first stage, which every later stage reads."""

    equation: Equation
    settings: Settings
    family: ProblemFamily
    code: UserCode
    fixed: frozenset[str]  # the keys of cnn, and of the step, that `fidelity=best` may not choose


def drop_unset_values(values: Mapping[str, Any]) -> Overrides:
    """Return the nested `values` without None entries, presets named "auto" and empty groups."""

    def prune_group(group: Any) -> Any:
        if not isinstance(group, Mapping):
            return group
        kept = {
            k: prune_group(v)
            for k, v in group.items()
            if v is not None and (k, v) != ("name", "auto")
        }
        return {k: v for k, v in kept.items() if v != {}}

    whole = {key: values[key] for key in ("equation", "trainer", "callbacks") if values.get(key)}
    return dict(prune_group(values)) | whole


def resolve_settings(given: Overrides, code: UserCode | None = None) -> RunConfig:
    """Return the checked configuration for the user's nested settings `given` and `code`.

    `given` has priority; then come a run to start from, the equation's file, the family's
    defaults and the presets. Code that the settings name is imported only if `code` is given.
    """
    equation = read_equation(given.get("equation", {}))
    for key in (*GROUPS, "trainer"):
        if not isinstance(given.get(key, {}), dict):
            raise InputError(f"{key} must be a group of settings, not {given[key]!r}")
    inherited = _get_inherited_settings(given)
    stated = _merge_settings(_get_equation_defaults(equation, given, "best"), inherited, given)
    equation, network = select_network(equation, given, stated.get("cnn", {}))
    trainer = given.get("trainer", {})
    moved = {
        "training": {
            setting: trainer[key] for key, setting in TRAINER_KEYS.items() if key in trainer
        }
    }
    fidelity = "paper" if "teacher" in equation.schemes and "tolerance" not in given else "best"
    fidelity = given.get("fidelity", {}).get("name", fidelity)
    chosen = _merge_settings(
        _get_equation_defaults(equation, given, fidelity), inherited, given, moved
    )
    automatic = {
        "m": DEFAULT_M[len(equation.axes)],
        "fidelity": {"name": fidelity},
        "cnn": {"name": network, "kernel": 7 if equation.order < 3 else 9},
        "training": {"name": "fast"},
        "wandb": {},
    }
    names = _merge_settings(automatic, chosen)
    presets = {group: load_preset(group, names[group]["name"]) for group in ("cnn", "training")}
    if "module" in presets["cnn"]:  # a shipped module, which has no settings of a CNN
        presets["cnn"] = load_preset("cnn", "flux") | presets["cnn"]
    for group, name in DEFAULT_COMPONENTS.items():
        if "_target_" not in (component := given.get(group, {})):
            presets[group] = load_preset(group, component.get("name", name))
    values = _merge_settings(automatic, presets, chosen)
    family = select_family(equation, validate_model(Cnn, values["cnn"], "cnn"))
    defaults = family.get_defaults(equation, values)
    values = _merge_settings(values, defaults, chosen) | {"equation": given["equation"]}
    values["trainer"] = {key: value for key, value in trainer.items() if key not in TRAINER_KEYS}
    settings = validate_model(Settings, values | {"callbacks": given.get("callbacks", {})})
    require_consistent(settings, given)
    if equation.ranges and settings.fidelity.solver:
        raise InputError("your own solver takes no parameters, so they can have no ranges")
    family.validate_settings(equation, settings)
    if (
        settings.data.name == "generated"
        and settings.fidelity.name != "best"
        and not settings.cnn.module
    ):
        require_nodes(equation.build_grid(settings.m), 2 * settings.cnn.radius + 1, "the network")
    cnn = chosen.get("cnn", {})
    fixed = set(settings.cnn.model_dump()) if {"name", "module"} & cnn.keys() else set(cnn)
    fixed |= chosen.get("fidelity", {}).keys() & {"steps"}
    code = load_user_code(settings.model_dump(), code) if code else UserCode()
    return RunConfig(equation, settings, family, code, frozenset(fixed))


def _merge_settings(*layers: Overrides) -> Overrides:
    """Deep-merge `layers`, later ones overriding, except `equation`, `trainer` and `callbacks`."""
    groups = (
        {k: v for k, v in layer.items() if k not in ("equation", "trainer", "callbacks")}
        for layer in layers
    )
    merged: Any = OmegaConf.to_container(OmegaConf.merge(*groups))
    return dict(merged)


def load_preset(group: str, name: str) -> Overrides:
    """Return the settings in the shipped preset `conf/<group>/<name>.yaml`."""
    presets = {
        path.stem: path for path in sorted((get_shipped_directory("conf") / group).glob("*.yaml"))
    }
    if name not in presets:
        raise InputError(f"{group} has no preset {name!r}; choose from {', '.join(presets)}")
    values: Any = OmegaConf.to_container(OmegaConf.load(presets[name]))
    return drop_unset_values(values)


def _get_equation_defaults(equation: Equation, given: Overrides, fidelity: str) -> Overrides:
    """Return the settings that the equation file suggests and that apply to this run."""
    suggested = dict(equation.source.get("settings", {}))
    for group, values in suggested.items():
        if group != "m" and not (group in SUGGESTIBLE and isinstance(values, dict)):
            raise InputError(
                f"equation.settings may hold m, and mappings for {', '.join(SUGGESTIBLE)}"
            )
        if group != "m" and (others := values.keys() - SUGGESTIBLE[group]):
            raise InputError(f"equation.settings.{group} cannot set {min(others)}")
    if given.get("training", {}).get("name", "fast") != "fast":
        suggested.pop("training", None)
    if fidelity == "best" and "teacher" in equation.schemes:  # they belong to that teacher's set-up
        suggested.pop("cnn", None)
    return suggested


def _get_inherited_settings(given: Overrides) -> Overrides:
    """Return the network and step settings that the weights of `training.start_from` need."""
    if not (folder := given.get("training", {}).get("start_from")):
        return {}
    earlier = Run.read(Path(folder)).record.settings
    step = {key: earlier.get("fidelity", {}).get(key) for key in ("steps", "base")}
    cnn = earlier.get("cnn", {}) | {"module": None}  # a run's files never name code to import
    return drop_unset_values({"cnn": cnn, "fidelity": step})


def resolve_media_paths(equation: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return `equation` with its media paths made absolute; `folder` holds the equation's file."""
    media = equation.get("media")
    if not isinstance(media, Mapping):
        return dict(equation)

    def resolve_entry(entry: Any) -> Any:
        if isinstance(entry, Mapping) and "path" in entry:
            return {**entry, "path": resolve_entry(entry["path"])}
        is_path = isinstance(entry, str)
        return str((folder / Path(entry).expanduser()).absolute()) if is_path else entry

    return {**equation, "media": {name: resolve_entry(entry) for name, entry in media.items()}}


def require_consistent(settings: Settings, given: dict[str, Any]) -> None:
    """Raise `InputError` if `settings` contradict each other; `given` are those the user set."""
    training, data = settings.training, settings.data
    if data.name == "file" and "m" in given:
        raise InputError("with data=file the file sets the grid: use data.coarsen in place of m")
    if data.name == "file" and not data.path:
        raise InputError("data=file needs data.path")
    of_files = given.get("data", {}).keys() - {"name", "train", "validation", "test", "save"}
    if data.name != "file" and of_files:
        raise InputError(f"data.{min(of_files)} is read only with data=file")
    if settings.tolerance and (
        settings.fidelity.name != "best" or "m" in given or "coarsen" in of_files
    ):
        raise InputError(
            "tolerance chooses the grid and the scheme: leave m, data.coarsen and fidelity open"
        )
    shaped = given.get("cnn", {}).keys() & {"layers", "kernel", "channels", "activation"}
    if settings.cnn.module and shaped:
        raise InputError(
            f"{settings.cnn.module} has its own shape: set cnn.arguments, not cnn.{min(shaped)}"
        )
    if settings.cnn.arguments and not settings.cnn.module:
        raise InputError(f"cnn={settings.cnn.name} takes no cnn.arguments; they go to cnn.module")
    if training.name == "fast" and (components := given.keys() & DEFAULT_COMPONENTS.keys()):
        raise InputError(f"training=fast chooses its own {min(components)}; use training=adam")
    if training.distributed and training.name != "adam":
        raise InputError(f"training={training.name} runs in one process; for DDP use training=adam")
    if training.accelerator == "mps":
        raise InputError("training.accelerator: Apple's MPS has no float64; use cpu")
    if training.accelerator not in ("cpu", "gpu", "cuda", "auto"):
        raise InputError(f"training.accelerator is cpu, gpu or auto, not {training.accelerator}")
