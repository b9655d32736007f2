"""The parsed sections of an equation file: states, media, elliptic names and the survey."""

from dataclasses import dataclass
from typing import Annotated, Any

import sympy as sp
from pydantic import Field as Limits

from mfpl.equations.expressions import Field
from mfpl.equations.survey_form import SurveyForm
from mfpl.equations.terms import Orders
from mfpl.method import Positive
from mfpl.validation import Real, Strict


@dataclass(frozen=True)
class StateFamily:
    """Solutions that differ in uniformly drawn parameters."""

    initial: tuple[sp.Expr, ...]
    exact: tuple[sp.Expr, ...] | None
    boundary_values: tuple[sp.Expr, ...]
    sample: dict[str, tuple[float, float]]


class MediumFile(Strict):
    """The path of a medium's file, and the layout options that the file does not state."""

    path: str
    variable: str | None = None
    axes: list[str] | None = None  # in the file's order
    scale: Positive | None = None
    fill: Real | None = None  # replaces missing data, after `scale`
    dtype: str | None = None  # of raw binary
    shape: dict[str, Annotated[int, Limits(ge=1)]] | None = None  # slowest axis first


@dataclass(frozen=True)
class GeneratedMedium:
    """A medium given by a formula, which is evaluated at the cell centres."""

    cells: tuple[int, ...]
    value: sp.Expr
    seed: int


@dataclass(frozen=True)
class Elliptic:
    """The sum of the derivatives of `name` in `operator` equals `source`; so `residual` is 0."""

    name: Field
    operator: tuple[tuple[Orders, float], ...]
    source: sp.Expr
    residual: sp.Expr


@dataclass(frozen=True)
class Survey:
    """What an equation with point sources states beside its right-hand sides."""

    form: SurveyForm
    sources: dict[str, tuple[int, sp.Expr]]  # each name's component, and its factor there
    max_frequency: float | None  # None for diffusion
    acquisition: tuple[tuple[float, float], ...]  # per axis
    ends: tuple[Any, ...]  # per axis, two of "dirichlet", "neumann", "free" and "absorbing"
