"""Import the solver and the network that a user's settings name."""

import inspect
import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from mfpl.errors import InputError
from mfpl.solvers import UserCode


def load_user_code(settings: dict[str, Any], passed: UserCode) -> UserCode:
    """Return the user's validated solver and network: as `passed`, or as `settings` name them."""
    solver = settings.get("fidelity", {}).get("solver")
    network = settings.get("cnn", {}).get("module")
    code = UserCode(
        passed.lf or (import_callable(solver, "fidelity.solver") if solver else None),
        passed.network or (import_callable(network, "cnn.module") if network else None),
    )
    try:
        if code.lf is not None:
            with suppress(ValueError):  # a compiled function may have no signature
                inspect.signature(code.lf).bind("state")
    except TypeError:
        raise InputError(
            f"your own solver must be a function of the state alone, not {code.lf!r:.60}"
        ) from None
    if code.network is not None and not isinstance(code.network, type):
        raise InputError(f"your own network must be a class, not {code.network!r:.60}")
    return code


def import_callable(name: str, key: str) -> Any:
    """Return the callable `name`, written `module:name`; errors name the setting `key`.

    The module must be installed or in the working directory.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"{key}: cannot import {name!r} (module:name): {error}") from None
    if not callable(found):
        raise InputError(f"{key}: {name!r} is neither a function nor a class")
    return found
