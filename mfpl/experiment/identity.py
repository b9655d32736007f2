"""Identify a run by its settings and inputs, so that reruns are recognized."""

import inspect
import json
import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from mfpl.errors import InputError
from mfpl.experiment.user_code import import_callable
from mfpl.io.paths import expand_paths
from mfpl.method import MethodChoice
from mfpl.reporting.record import INPUTS, RECORD, RUN_FILES, Run
from mfpl.settings import WITHOUT_EFFECT, Overrides, Settings, get_shipped_directory
from mfpl.storage import LISTING, claim_files, compute_fingerprint

PASSED_TOKEN = re.compile(r", token \w{32}")


def compute_identity(given: Overrides) -> str:
    """Return a hash of the settings `given` that affect the result, and of the files they name."""
    result_settings = {
        key: repr(value) if key == "equation" else value
        for key, value in given.items()
        if key not in WITHOUT_EFFECT
    }
    return compute_fingerprint(result_settings, *_describe_inputs(given))


def describe_overrides(given: Overrides) -> Overrides:
    """Return `given` as a run records it, with a hash of the files and the code that it names."""
    plain = json.loads(PASSED_TOKEN.sub("", json.dumps(given, default=repr)))
    return dict(plain) | {INPUTS: compute_fingerprint(*_describe_inputs(given))[:10]}


def name_passed_code(code: object) -> str:
    """Return the setting for a function or class that is passed in Python.

    Its content cannot be hashed, so a random token keeps an earlier run from counting as this one.
    """
    name = getattr(code, "__qualname__", type(code).__name__)
    return f"<{name} at {id(code):#x}, token {uuid.uuid4().hex}>"


def _describe_inputs(given: Overrides) -> tuple[list[Any], list[list[bytes]]]:
    """Return the path, size and time of each file that `given` names, and its modules' sources."""

    def get_setting(key: str) -> object:
        group, name = key.split(".")
        return given[group].get(name) if isinstance(given.get(group), dict) else None

    paths = [*expand_paths(get_setting("data.path")), *expand_paths(get_setting("data.test_path"))]
    paths += [
        folder / "checkpoints/best.ckpt"
        for folder in expand_paths(get_setting("training.start_from"))
    ]
    media = get_setting("equation.media")
    entries = media.values() if isinstance(media, dict) else ()
    names = (entry.get("path") if isinstance(entry, dict) else entry for entry in entries)
    paths += [Path(name) for name in names if isinstance(name, str)]
    files = [(p.resolve(), p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.is_file()]
    sources = [
        _read_module_sources(str(name), key)
        for key in ("fidelity.solver", "cnn.module")
        if (name := get_setting(key))
    ]
    return files, sources


def _read_module_sources(name: str, key: str) -> list[bytes]:
    """Return the source of the module of the callable `name`, and of the siblings that it uses."""
    try:
        modules = [sys.modules[import_callable(name, key).__module__]]
        home = Path(inspect.getfile(modules[0])).parent
    except InputError, AttributeError, KeyError, TypeError:  # the run reports these
        return []
    for module in modules:
        for used in map(inspect.getmodule, list(vars(module).values())):
            file = getattr(used, "__file__", None)
            if used and file and used not in modules and Path(file).parent == home:
                modules.append(used)
    return [Path(inspect.getfile(module)).read_bytes() for module in modules]


def claim_run_directory(folder: Path, key: str, more: tuple[str, ...] = ()) -> Run | None:
    """Claim a run's files and `more` in `folder`; return any earlier attempt with identity `key`.

    Raise `InputError` rather than replace another run's result or a file that mfpl did not write.
    """
    earlier = None
    with suppress(InputError):
        earlier = Run.read(folder) if (folder / RECORD).exists() else None
    if earlier and earlier.ok and earlier.record.identity != key:
        raise InputError(
            f"{folder} holds a finished run with other settings, code or data; choose another"
            " folder"
        )
    if earlier is None and (folder / "scheme.json").exists():
        Run.read(folder)  # says why it cannot be read
    claim_files(
        folder, (*RUN_FILES, *more), is_own=earlier is not None and not (folder / LISTING).exists()
    )
    return earlier if earlier and earlier.record.identity == key else None


def is_paper_setup(settings: Settings) -> bool:
    """Return whether `settings` use the paper's equation and classical schemes unchanged."""
    equations = (
        get_shipped_directory("conf") / "equation" / f"{name}.yaml"
        for name in ("heat", "advection", "lswe")
    )
    fidelity = settings.fidelity
    unchanged = fidelity.lf == fidelity.hf == MethodChoice() and fidelity.name != "best"
    own = settings.data.name != "generated" or fidelity.solver is not None
    return unchanged and not own and any(OmegaConf.load(p) == settings.equation for p in equations)
