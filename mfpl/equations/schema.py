"""The keys of an equation file, and their types."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import sympy as sp
from pydantic import BeforeValidator, Discriminator, Tag
from pydantic import Field as Limits

from mfpl.equations.equation import Metric
from mfpl.equations.expressions import (
    parse_expression,
)
from mfpl.equations.sections import MediumFile
from mfpl.errors import InputError
from mfpl.validation import Strict, Word

MAX_FIELDS, MAX_AXES, MAX_RANGES = 8, 3, 3
Names = dict[str, Any]  # what each name in an expression stands for


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number or a formula")
    return value


def _expand_to_sides(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("should be one kind, or two as [low, high]")
    return value if isinstance(value, list | tuple) else (value, value)


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _expand_path(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise ValueError("should be a file's path, {path: ...} or {cells: ..., value: ...}")
    return {"path": value} if isinstance(value, str) else value


def _get_medium_kind(value: dict[str, Any]) -> str:
    return "formula" if value.keys() & {"cells", "value"} else "file"


Text = Annotated[float | str, BeforeValidator(_reject_boolean)]
Interval = Annotated[list[Text], Limits(min_length=2, max_length=2)]
Kind = Literal["periodic", "dirichlet", "neumann", "outflow"]
# For all fields, or for each.
Side = (
    Annotated[Literal[Kind, "wall", "absorbing", "free"], Word] | dict[str, Annotated[Kind, Word]]
)
Sides = Annotated[tuple[Side, Side], BeforeValidator(_expand_to_sides)]


class FamilyFile(Strict):
    """The keys of an equation file that describe one family of initial states."""

    initial: dict[str, Text] | None = None
    exact: dict[str, Text] | None = None
    boundary_values: dict[str, Text] | None = None
    sample: dict[str, Interval] | None = None


class GeneratedFile(Strict):
    """The keys of a medium that is generated from a formula."""

    cells: list[Annotated[int, Limits(ge=2)]]
    value: Text
    seed: Annotated[int, Limits(ge=0)] = 0


MediumEntry = Annotated[
    Annotated[GeneratedFile, Tag("formula")] | Annotated[MediumFile, Tag("file")],
    Discriminator(_get_medium_kind),
    BeforeValidator(_expand_path),
]


class EquationFile(FamilyFile):
    """The top-level keys of an equation file; the inherited ones give the training family."""

    name: Annotated[str, BeforeValidator(str)] = "equation"
    rhs: Annotated[dict[str, Text], Limits(min_length=1, max_length=MAX_FIELDS)]
    define: dict[str, Text] = {}
    elliptic: Annotated[dict[str, str], Limits(max_length=4)] = {}
    parameters: dict[str, Text | list[Text]] = {}
    admissible: (
        Annotated[list[str], BeforeValidator(_wrap_in_list), Limits(max_length=8)] | None
    ) = None
    media: dict[str, MediumEntry] = {}
    domain: Annotated[dict[str, Interval], Limits(min_length=1, max_length=MAX_AXES)]
    boundary: dict[str, Sides]
    boundary_gradient: dict[str, Text] = {}
    t_end: Text = 1.0
    sources: Annotated[list[str], BeforeValidator(_wrap_in_list), Limits(max_length=8)] = []
    max_frequency: Text | None = None
    acquisition: dict[str, Interval] = {}
    unseen: FamilyFile | None = None
    values: Annotated[Literal["points", "averages"], Word] = "points"
    metric: Annotated[Metric, Word] = "relative_l2"
    schemes: dict[Literal["lf", "hf", "teacher", "lax_wendroff"], dict[str, Text]] = {}
    settings: dict[str, Any] = {}


def get_entry_per_name[T](
    given: Mapping[str, T], names: Collection[str], key: str, default: T | None = None
) -> list[T]:
    """Return the entries of `given` in the order of `names`, with `default` for missing ones.

    Raise `InputError`, naming `key`, for an unknown entry, or a missing one without a default.
    """
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"{key} has no key {unknown[0]!r}; expected {', '.join(names)}")
    if default is not None:
        return [given.get(name, default) for name in names]
    if missing := [name for name in names if name not in given]:
        raise InputError(f"{key}.{missing[0]} is missing")
    return [given[name] for name in names]


def parse_per_field(
    given: dict[str, Text], fields: Collection[str], known: Names, key: str
) -> tuple[sp.Expr, ...]:
    """Return the parsed expression in `given` for each of `fields`, using the `known` names."""
    texts = zip(fields, get_entry_per_name(given, fields, key), strict=True)
    return tuple(parse_expression(text, known, f"{key}.{name}") for name, text in texts)
