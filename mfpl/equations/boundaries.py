"""Convert an equation file's boundary keys to each field's condition at each end."""

from dataclasses import replace

import numpy as np
import sympy as sp

from mfpl.equations.characteristics import list_divisors
from mfpl.equations.equation import Equation
from mfpl.equations.expressions import (
    D,
    Medium,
    RandomField,
    evaluate_expression,
)
from mfpl.equations.schema import (
    EquationFile,
    Names,
    Side,
    get_entry_per_name,
    parse_per_field,
)
from mfpl.equations.sections import StateFamily
from mfpl.errors import InputError
from mfpl.ir import Array, End, Ends

VARYING_FACE_VALUE = (
    "with values: averages, a Dirichlet end has one value for all times and points, and only the"
    " inflow of a conservation law may differ between trajectories; give it as a number in"
    " equation.boundary_values"
)
READ_BY = {"boundary_values": ("dirichlet", "inflow"), "boundary_gradient": ("neumann", "robin")}


def resolve_walls(equation: Equation, spec: EquationFile) -> Equation:
    """Return `equation` with each wall end replaced by one condition per field.

    Fields that are even under the equation's mirror symmetry get Neumann ends, odd ones Dirichlet.
    """
    ends = dict(equation.ends)
    for a, axis in enumerate(equation.domain):
        if "wall" not in (sides := spec.boundary[axis]):
            continue
        positive = [equation.fields.index(f) for f in list_divisors(equation.rhs, equation.fields)]
        parities = [
            signs for signs in equation.list_parities(a) if all(signs[f] > 0 for f in positive)
        ]
        if len(parities) != 1 or not equation.averages:
            raise InputError(
                f"equation.boundary.{axis}: a wall needs values: averages, and an equation whose"
                " symmetry says which fields change sign there. Give each field's kind, as in"
                " boundary: {x: {p: neumann, u: dirichlet}}"
            )
        wall = tuple(End("neumann" if sign > 0 else "dirichlet") for sign in parities[0])
        low, high = (wall if s == "wall" else e for s, e in zip(sides, ends[axis], strict=True))
        ends[axis] = low, high
    return replace(equation, ends=ends)


def read_ends(
    spec: EquationFile,
    domain: dict[str, tuple[float, float]],
    t_end: float,
    known: Names,
    families: dict[str, StateFamily],
    gradients: tuple[sp.Expr, ...],
) -> dict[str, Ends]:
    """Return the conditions of each field at the (low, high) ends of each axis, by axis name."""
    if not families and spec.boundary_values:  # as for a data file
        values = parse_per_field(spec.boundary_values, spec.rhs, known, "equation.boundary_values")
        families = {"training": StateFamily(values, None, values, {})}

    def read_side(axis: str, given: Side, x: float) -> tuple[End, ...]:
        key = f"equation.boundary.{axis}"
        given = "neumann" if given in ("absorbing", "free") else given  # a survey reads its own
        given = "outflow" if given == "wall" else given  # until `resolve_walls` replaces it
        kinds = (
            get_entry_per_name(given, spec.rhs, key)
            if isinstance(given, dict)
            else [given] * len(spec.rhs)
        )
        if spec.values == "points" and "dirichlet" in kinds and len(set(kinds)) > 1:
            raise InputError(f"{key}: a Dirichlet end for some fields only needs values: averages")
        ends = []
        for f, (name, kind) in enumerate(zip(spec.rhs, kinds, strict=True)):
            if kind == "neumann":
                gradient = gradients[f].xreplace({sp.Symbol(axis): sp.Float(x)})
                ends.append(
                    _build_gradient_end(gradient, spec, f"equation.boundary_gradient.{name}")
                )
            elif kind == "dirichlet" and spec.values == "averages" and families:
                face = domain | {axis: (x, x), "t": (0, t_end)}
                value = _find_face_value(families, f, face, domain)
                ends.append(End("inflow") if value is None else End(kind, value))
            else:
                ends.append(End(kind))
        if End("inflow") in ends:
            if set(kinds) != {"dirichlet"}:
                raise InputError(VARYING_FACE_VALUE)
            return (End("inflow"),) * len(ends)
        return tuple(ends)

    ends = {}
    for axis, sides in zip(
        domain, get_entry_per_name(spec.boundary, domain, "equation.boundary"), strict=True
    ):
        ends[axis] = low, high = (
            read_side(axis, sides[0], domain[axis][0]),
            read_side(axis, sides[1], domain[axis][1]),
        )
        if len({end.kind == "periodic" for end in (*low, *high)}) > 1:
            raise InputError(
                f"equation.boundary: {axis} must be periodic at both ends or at neither"
            )
    _require_used(spec, ends)
    return ends


def _require_used(spec: EquationFile, ends: dict[str, Ends]) -> None:
    """Raise `InputError` if a boundary value or gradient is for a kind of end its field lacks."""
    for f, name in enumerate(spec.rhs):
        kinds = {side[f].kind for sides in ends.values() for side in sides}
        for key, readers in READ_BY.items():
            if (getattr(spec, key) or {}).get(name, 0) not in (0, "0") and not kinds & set(readers):
                raise InputError(
                    f"equation.{key}.{name} is for {readers[0]} ends, and {name} has none"
                )


def _build_gradient_end(gradient: sp.Expr, spec: EquationFile, key: str) -> End:
    """Return a Neumann end if `gradient` is constant, and a Robin end otherwise."""
    if gradient.has(D, Medium, RandomField, sp.zoo, sp.nan):
        raise InputError(f"{key} must be a finite formula in the fields, the axes and t")
    if not gradient.free_symbols:
        return End("neumann", float(evaluate_expression(gradient, float)))
    if spec.values == "averages":
        raise InputError(f"{key} varies, which needs values: points")
    return End("robin")


def _find_face_value(
    families: dict[str, StateFamily],
    field: int,
    face: dict[str, tuple[float, float]],
    domain: dict[str, tuple[float, float]],
) -> float | None:
    """Return a field's Dirichlet value on a face, or None if it differs between trajectories."""
    rng = np.random.default_rng(0)

    def evaluate_family(family: StateFamily) -> Array:
        """Return the values at random points and times, shaped (trajectories, points)."""
        if family.boundary_values[field].has(RandomField, Medium):
            raise InputError(VARYING_FACE_VALUE)
        at = {name: rng.uniform(*span, (1, 64)) for name, span in face.items()}
        at |= {name: rng.uniform(*span, (64, 1)) for name, span in family.sample.items()}
        values = evaluate_expression(family.boundary_values[field], lambda s: at[s.name])
        return np.broadcast_to(values, (64, 64))

    values = np.concatenate([evaluate_family(family) for family in families.values()])
    # Round-off, as of sin(pi), is measured against the initial values over the whole domain.
    magnitude = _estimate_magnitude(families["training"], field, domain)
    round_off = 1e-9 * max(float(abs(values).max()), magnitude)
    if not np.ptp(values, 1).max() <= round_off:
        raise InputError(VARYING_FACE_VALUE)
    if np.ptp(values) > round_off:
        return None
    return float(f"{values.mean():.13g}") if abs(values.mean()) > round_off else 0.0


def _estimate_magnitude(
    family: StateFamily, field: int, domain: dict[str, tuple[float, float]]
) -> float:
    """Return the largest magnitude of a field's boundary formula at random points at t = 0."""
    rng = np.random.default_rng(0)
    spans = domain | family.sample | {"t": (0.0, 0.0)}
    at = {name: rng.uniform(*span, 64) for name, span in spans.items()}
    return float(
        np.max(np.abs(evaluate_expression(family.boundary_values[field], lambda s: at[s.name])))
    )


def add_inflows(equation: Equation) -> Equation:
    """Return the equation with a named parameter for each field at each inflow end."""
    inflows = {
        f"{field}_{axis}_{('low', 'high')[side]}": (f, a, side)
        for a, axis in enumerate(equation.domain)
        for side in (0, 1)
        for f, field in enumerate(equation.field_names)
        if equation.ends[axis][side][f].kind == "inflow"
    }
    if inflows and (equation.order != 1 or equation.linear):
        raise InputError(VARYING_FACE_VALUE)
    return replace(equation, inflows=inflows) if inflows else equation
