"""Build the objects that settings name by `_target_`: callbacks, optimizer, scheduler and loss."""

import inspect
from collections.abc import Mapping
from typing import Any

from mfpl.errors import InputError


def instantiate_config(config: Mapping[str, Any], key: str) -> Any:
    """Return `config` with each mapping that has a `_target_` instantiated by Hydra.

    `key` names the setting in error messages.
    """
    if not config:
        return {}
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate

    try:
        return instantiate(config, _convert_="all")
    except InstantiationException as error:
        cause = " ".join(str(error).split(", set env var")[0].split())
        raise InputError(f"{key}: {cause}") from None


def build_component(
    config: Mapping[str, Any], key: str, expected: Any, *arguments: Any, **defaults: Any
) -> Any:
    """Return the instance of `expected` that the group `config` names, built with `arguments`.

    Of `defaults`, it gets those that its class takes and that `config` leaves open.
    """
    own = {name: value for name, value in config.items() if name != "name"}
    factory = instantiate_config(own | {"_partial_": True}, key)
    try:
        accepted = inspect.signature(factory.func).parameters.keys() - own.keys()
        component = factory(*arguments, **{k: v for k, v in defaults.items() if k in accepted})
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}: {error}") from None
    if not isinstance(component, expected):
        raise InputError(f"{key}._target_ must give a {expected.__name__}, not {component!r:.60}")
    return component
