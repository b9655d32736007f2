"""The scheme file: versioned JSON that holds numbers and operation names, never code."""

import json
from dataclasses import dataclass, field
from functools import cache
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from mfpl.errors import InputError
from mfpl.ir import Grid, Margin, Step, is_valid_grid, is_valid_step
from mfpl.schemes.arrays import get_arrays_path, read_arrays, write_arrays
from mfpl.schemes.migration import migrate_version_1, migrate_version_2
from mfpl.solvers import (
    Certificate,
    CustomSolver,
    EllipticSolver,
    ExplicitSolver,
    ImplicitSolver,
    Solver,
    SpectralSolver,
    SumSolver,
)
from mfpl.storage import write_text

FILE_NAME = "scheme.json"
FORMAT = "mfpl-scheme"
SURVEY_FORMAT = "mfpl-survey"
VERSION = 3
MAX_BYTES = 512 * 2**20

if TYPE_CHECKING:
    Stored = Solver
else:
    Stored = Annotated[
        ExplicitSolver
        | EllipticSolver
        | SpectralSolver
        | ImplicitSolver
        | CustomSolver
        | SumSolver,
        Field(discriminator="kind"),
    ]


@dataclass(frozen=True)
class TrainingRange:
    """The values of a field, and the jump between neighbours, beyond which a correction fades."""

    low: float
    high: float
    jump: float


@dataclass(frozen=True)
class Model:
    """A stored solver, with its stability certificate and its training range per field."""

    solver: Stored
    certificate: Certificate | None = None
    training_ranges: tuple[TrainingRange, ...] = ()
    substep: Step | None = (
        None  # a classical step that divides the solver's, and scales with `ratio`
    )


@dataclass(frozen=True)
class Dirichlet:
    """Where the values at Dirichlet nodes come from.

    They are `held` as they start, follow `formula` (a step in the coordinates and the time), or
    must be `given`. Unless it holds `anywhere`, the formula is right only on the run's own domain.
    """

    source: Literal["held", "formula", "given"] = "held"
    formula: Step | None = None
    anywhere: bool = True


@dataclass(frozen=True)
class Scaling:
    """A rescaling: with dx times k and dt times k^time, parameter p acts as p k^powers[p]."""

    time: float
    powers: dict[str, float]


@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass(frozen=True)
class SchemeFile:
    """The content of a scheme file: the equation's description, and its models by name."""

    equation: str
    rhs: dict[str, str]
    parameters: dict[str, str]
    training_range: dict[str, tuple[float, float]]
    models: dict[str, Model]
    dirichlet: Dirichlet = Dirichlet()
    aliases: dict[str, str] = field(default_factory=dict)  # further names of models
    forcing: dict[str, tuple[float, float]] = field(default_factory=dict)  # its training ranges
    ranged: tuple[str, ...] = ()  # the names in `forcing` that must stay within those
    scalings: tuple[Scaling, ...] = ()
    linear: dict[str, Any] | None = (
        None  # the equation, if numbers for `ranged` allow a certificate
    )
    admissible: tuple[Margin, ...] = ()
    inflows: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # field, axis and side
    initial_inflows: bool = False  # whether they default to the initial state's outermost cells

    def get_model(self, name: str) -> Model:
        """Return the model with the name or alias `name`; raise `InputError` if there is none."""
        if self.aliases.get(name, name) not in self.models:
            names = ", ".join([*self.models, *self.aliases])
            raise InputError(f"there is no model {name!r}; choose from {names}")
        return self.models[self.aliases.get(name, name)]

    def find_other_grid(self, name: str) -> Grid | None:
        """Return the run's own grid, if the model `name` has another spacing."""
        grid = self.get_model(name).solver.grid
        other = self.models["lf"].solver.grid if "lf" in self.models else grid
        return other if other.shape != grid.shape else None

    def write(self, path: Path) -> None:
        """Write the JSON file at `path`, and any coefficient arrays to `get_arrays_path(path)`."""
        arrays: dict[str, Any] = {}
        content = _get_adapter().dump_python(self, context=arrays)
        if arrays:
            write_arrays(get_arrays_path(path), arrays)
        write_text(path, json.dumps({"format": FORMAT, "version": VERSION, **content}))

    @classmethod
    def read(cls, path: Path) -> SchemeFile:
        """Return the validated, migrated content of `path`, a scheme file or a run directory."""
        path, content = read_scheme_content(path)
        if content["format"] == SURVEY_FORMAT:
            raise InputError(
                f"{path} is a survey's scheme, which gives traces only; use python -m mfpl.survey"
            )
        return cls.from_content(content, path)

    @classmethod
    def from_content(cls, content: dict[str, Any], path: Path) -> SchemeFile:
        """Return the schemes in `content`, which was read from the JSON file `path`."""
        if (version := content.get("version")) not in range(1, VERSION + 1):
            raise InputError(f"{path} has format version {version}; upgrade mfpl to open it")
        has_arrays = version == VERSION and '"arrays": ["' in json.dumps(content)
        arrays = read_arrays(get_arrays_path(path)) if has_arrays else {}
        try:
            content = migrate_version_1(content) if version == 1 else content
            content = migrate_version_2(content, arrays) if version != VERSION else content
            stored = _get_adapter().validate_python(content, context=arrays)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged at {where}") from None
        except LookupError, TypeError, AttributeError, ValueError:
            raise InputError(f"{path} is damaged") from None
        if damaged := stored._find_damaged_key():
            raise InputError(f"{path} is damaged at {damaged}")
        return stored

    def _find_damaged_key(self) -> str | None:
        """Return the key of the first inconsistent entry, or None if all are valid."""
        fields, formula = len(self.rhs), self.dirichlet.formula
        for name, model in self.models.items():
            solver = model.solver
            whole = (
                solver.fields == fields
                and is_valid_grid(solver.grid, fields)
                and 0 < solver.dt < inf
            )
            if not (
                whole
                and len(model.training_ranges) in (0, fields)
                and solver.is_valid(len(self.forcing))
            ):
                return f"models.{name}"
            substep = model.substep
            if substep and not (
                (substep.grid, substep.channels) == (solver.grid, fields)
                and is_valid_step(substep, len(self.forcing), sweep=True)
            ):
                return f"models.{name}.substep"
        named = {
            *self.ranged,
            *self.inflows,
            *(name for scaling in self.scalings for name in scaling.powers),
        }
        if not named <= self.forcing.keys():
            return "ranged"
        if not all(
            m.step.fields == fields and is_valid_step(m.step, len(self.forcing))
            for m in self.admissible
        ):
            return "admissible"
        if (formula is None) == (self.dirichlet.source == "formula"):
            return "dirichlet"
        return (
            "dirichlet"
            if formula and not (formula.fields == fields and is_valid_step(formula))
            else None
        )


def read_scheme_content(path: Path) -> tuple[Path, dict[str, Any]]:
    """Return the scheme file that `path` names or contains, and its JSON."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"there is no scheme file at {path}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is beyond the limit of {MAX_BYTES >> 20} MB for a scheme file")
    try:
        content = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        raise InputError(f"{path} is truncated, or is not an mfpl scheme file") from None
    if not isinstance(content, dict) or content.get("format") not in (FORMAT, SURVEY_FORMAT):
        raise InputError(f"{path} is not an mfpl scheme file")
    return path, content


@cache
def _get_adapter() -> TypeAdapter[SchemeFile]:
    return TypeAdapter(SchemeFile)
