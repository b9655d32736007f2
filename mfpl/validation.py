"""Read users' YAML within limits, and check it against a model with short messages."""

import difflib
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from mfpl.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_NODES = 2**20, 32, 20_000
DASHES = str.maketrans(dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}", "-"))

Word = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
Real = Annotated[
    float, BeforeValidator(lambda text: text.translate(DASHES) if isinstance(text, str) else text)
]


class Strict(BaseModel):
    """A frozen pydantic model that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def validate_model[Model: BaseModel](model: type[Model], values: Any, key: str = "") -> Model:
    """Return `values` as a `model`; raise a one-line `InputError` with its location under `key`."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda e: e["type"] != "extra_forbidden")
    # The location also names the members of unions, which are no keys of the user's.
    path, inner = [key] if key else [], values
    for part in error["loc"]:
        if isinstance(inner, dict) and part in inner:
            path.append(str(part))
            inner = inner[part]
    where = ".".join(path)
    if error["type"] == "missing":
        raise InputError(f"{'.'.join([*path, str(error['loc'][-1])])} is missing")
    if error["type"] == "too_short" and not error["input"]:
        raise InputError(f"{where} is empty")
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(path[-1].lower(), _list_keys(model), 1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        lack = f"{'.'.join(path[:-1])} has no key" if path[:-1] else "there is no setting"
        raise InputError(f"{lack} {path[-1]!r}{hint}")
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    raise InputError(f"{where} {cause}, not {error['input']!r:.80}")


def _list_keys(model: type[BaseModel]) -> list[str]:
    schema = model.model_json_schema()
    return [
        key
        for part in (schema, *schema.get("$defs", {}).values())
        for key in part.get("properties", ())
    ]


def require_yaml_limits(path: Path) -> None:
    """Raise `InputError` if the YAML file `path` is invalid, too large or too deeply nested.

    It counts parser events, including what aliases expand to, and builds no objects.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is beyond the limit of {MAX_BYTES >> 20} MB for a config file")
    sizes: dict[str | None, int] = {}  # of what each anchor stands for
    opened: list[tuple[str | None, int]] = []
    nodes = 0
    try:
        for event in yaml.parse(path.read_text(encoding="utf-8"), yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, nodes))
                sizes[event.anchor] = MAX_NODES  # while it is open, an alias would hold itself
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = nodes - before
            nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if len(opened) > MAX_DEPTH:
                raise InputError(f"{path} is nested deeper than the limit of {MAX_DEPTH}")
            if nodes > MAX_NODES:
                raise InputError(f"{path} expands beyond the limit of {MAX_NODES} entries")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
