"""Turn the mapping in an equation file into an `Equation`, or say what is wrong with it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import sympy as sp

from mfpl.equations.boundaries import add_inflows, read_ends, resolve_walls
from mfpl.equations.elliptic import read_elliptic
from mfpl.equations.equation import Equation
from mfpl.equations.expressions import (
    MEDIUM_DERIVATIVE,
    RESERVED,
    TIME,
    Condition,
    D,
    Field,
    Medium,
    PointSource,
    RandomField,
    Sampled,
    Slope,
    parse_conditions,
    parse_expression,
    parse_number,
)
from mfpl.equations.schema import (
    MAX_RANGES,
    EquationFile,
    FamilyFile,
    GeneratedFile,
    Interval,
    Names,
    Text,
    get_entry_per_name,
    parse_per_field,
)
from mfpl.equations.sections import GeneratedMedium, MediumFile, StateFamily
from mfpl.equations.self_adjoint import recognize_self_adjoint
from mfpl.equations.singular import regularize_at_centre
from mfpl.equations.survey import read_survey
from mfpl.errors import InputError
from mfpl.ir import End
from mfpl.method import MethodChoice
from mfpl.validation import validate_model


def read_equation(source: Mapping[str, Any]) -> Equation:
    """Return the `Equation` that an equation file's mapping describes, or raise `InputError`."""
    if not isinstance(source, Mapping):
        raise InputError(f"equation must be a mapping such as {{rhs: ...}}, not {source!r:.80}")
    given = _drop_null_entries(source, "equation")
    spec = validate_model(EquationFile, _add_defaults(given), "equation")
    named, ranges = _read_parameters(spec)
    parameters = {name: float(value) for name, value in named.items() if value.is_Number}
    domain = {
        name: _read_interval(ends, parameters, f"equation.domain.{name}", strict=True)
        for name, ends in spec.domain.items()
    }
    _check_names(
        {
            "rhs": spec.rhs,
            "parameters": named,
            "domain": domain,
            "define": spec.define,
            "media": spec.media,
            "sample": spec.sample or {},
            "sources": spec.sources,
            "elliptic": spec.elliptic,
        }
    )
    axes = tuple(map(sp.Symbol, domain))
    fields = {name: Field(name) for name in spec.rhs}
    known = {
        **named,
        **dict(zip(domain, axes, strict=True)),
        "t": TIME,
        "random_field": RandomField,
    }
    media = {name: _read_medium_entry(name, medium, known) for name, medium in spec.media.items()}
    known |= {name: Medium(name) for name in media} | {
        name: Sampled(name) for name in spec.sample or {}
    }
    known |= {name: PointSource(name) for name in spec.sources}
    known |= {name: Field(name) for name in spec.elliptic}
    for name, text in spec.define.items():
        known[name] = parse_expression(text, fields | known, f"equation.define.{name}", axes)
    rhs = tuple(
        parse_expression(e, fields | known, f"equation.rhs.{f}", axes) for f, e in spec.rhs.items()
    )
    if sp.Tuple(*rhs).has(RandomField):
        raise InputError("equation.rhs: random_field belongs in initial states and in media")

    families = {}
    given_in_space = {k: v for k, v in known.items() if v is RandomField or not v.has(Field)}
    if spec.initial or spec.exact:
        if missing := [key for key in ("domain", "boundary", "t_end") if key not in given]:
            raise InputError(f"equation.{missing[0]} is missing")
        families["training"] = _read_state_family(
            spec, spec.sample, ranges, fields, given_in_space, "equation"
        )
    if spec.unseen:
        sample = spec.sample if spec.unseen.sample is None else spec.unseen.sample
        unseen = spec.unseen
        if not (unseen.exact or unseen.boundary_values):
            unseen = unseen.model_copy(update={"boundary_values": spec.boundary_values})
        families["unseen"] = _read_state_family(
            unseen, sample, ranges, fields, given_in_space, "equation.unseen"
        )
    t_end = parse_number(spec.t_end, parameters, "equation.t_end")
    if t_end <= 0:
        raise InputError(f"equation.t_end must be positive, not {t_end:g}")

    texts = zip(
        fields,
        get_entry_per_name(spec.boundary_gradient, fields, "equation.boundary_gradient", 0.0),
        strict=True,
    )
    gradients = tuple(
        parse_expression(text, fields | known, f"equation.boundary_gradient.{name}")
        for name, text in texts
    )
    ends = read_ends(spec, domain, t_end, given_in_space, families, gradients)
    for x, (low, high) in zip(axes, domain.values(), strict=True):
        if low == 0 and spec.values == "points" and set(ends[x.name][0]) == {End("neumann")}:
            rhs = tuple(regularize_at_centre(e, x, 1e-12 * high) for e in rhs)
    robin = any(end.kind == "robin" for sides in ends.values() for side in sides for end in side)
    if robin and any(len({d.args[1] for d in e.atoms(D)}) > 1 for e in sp.Tuple(*rhs).atoms(D)):
        raise InputError(
            "equation.boundary_gradient must be constant where rhs has mixed derivatives"
        )

    equation = Equation(
        name=spec.name,
        fields=tuple(fields.values()),
        rhs=rhs,
        domain=domain,
        ends=ends,
        t_end=t_end,
        families=families,
        averages=spec.values == "averages",
        metric=spec.metric,
        admissible=_read_conditions(spec.admissible, fields | known),
        schemes={
            role: _read_method(method, parameters, f"equation.schemes.{role}")
            for role, method in spec.schemes.items()
        },
        parameters=parameters,
        ranges=ranges,
        gradients=gradients if robin else (),
        media_sources=media,
        elliptic=read_elliptic(spec, fields | known, axes),
        source=given,
    )
    for family in families.values():
        used = {
            s.name
            for e in (*rhs, *family.initial, *family.boundary_values, *(family.exact or ()))
            for s in e.atoms(Sampled)
        }
        if missing := sorted(used - family.sample.keys()):
            raise InputError(f"equation.unseen.sample.{missing[0]} is missing")
    equation = replace(equation, survey=read_survey(spec, equation, given))
    if media:
        _require_medium_form(equation)
    if equation.order == 0:
        raise InputError(
            "equation.rhs has no spatial derivative, so there is no stencil to correct"
        )
    if unused := [name for name in ranges if name not in equation.forcing]:
        raise InputError(
            f"equation.parameters.{unused[0]} has a range, but is not in rhs; move it to sample"
        )
    named_there = (s.name for c in equation.admissible or () for s in c.margin.atoms(Sampled))
    if drawn := sorted(set(named_there) - set(equation.forcing)):
        raise InputError(
            f"equation.admissible cannot hold {drawn[0]}, which only sets a first state"
        )
    return add_inflows(resolve_walls(equation, spec))


def _require_medium_form(equation: Equation) -> None:
    """Raise `InputError` unless every medium is used, and `equation` can have media."""
    used = {medium.name for e in equation.rhs for medium in e.atoms(Medium)}
    if unused := sorted(equation.media_sources.keys() - used):
        raise InputError(f"equation.media.{unused[0]} is not used in rhs")
    has_slope = any(slope.has(Medium) for e in equation.rhs for slope in e.atoms(Slope))
    is_law = equation.order == 1 and not (equation.survey or equation.linear)
    if has_slope and not (is_law and len(equation.fields) > 1):
        raise InputError(f"equation.rhs: {MEDIUM_DERIVATIVE}")
    if is_law or equation.survey or equation.self_adjoint:
        return
    if recognize_self_adjoint(equation.fields, equation.rhs, equation.axes):
        raise InputError("equation.media need values: averages, and no outflow end")
    raise InputError(
        "with media, rhs must be a nonlinear conservation law; or diffusion, or a wave (u:"
        " v, v: ...), of the form"
        " (d(k * d(u, x), x) + ...) / density - loss * v + f(x) * g(t), where only g depends on t"
        " and nothing else on the fields. Elastic waves need equation.sources"
    )


def _read_parameters(
    spec: EquationFile,
) -> tuple[dict[str, sp.Expr], dict[str, tuple[float, float]]]:
    """Return each parameter's expression by name, and the ranges of those that have one."""
    named, ranges = dict[str, sp.Expr](), {}
    for name, value in spec.parameters.items():
        key = f"equation.parameters.{name}"
        if isinstance(value, list):
            if len(value) != 2:
                raise InputError(f"{key} must be one value, or a range [low, high]")
            named[name] = Sampled(name)
            ranges[name] = _read_interval(value, named, key, strict=True)
        else:
            named[name] = parse_expression(value, named, key)
    if len(ranges) > MAX_RANGES:
        raise InputError(f"equation.parameters may have ranges up to the limit of {MAX_RANGES}")
    return named, ranges


def _read_conditions(texts: list[str] | None, names: Names) -> tuple[Condition, ...] | None:
    if texts is None:
        return None
    return tuple(c for text in texts for c in parse_conditions(text, names, "equation.admissible"))


def _drop_null_entries(value: Any, key: str) -> Any:
    """Return `value` without the entries that are None, recursively.

    YAML also creates such entries when it splits unquoted text at commas; those raise `InputError`.
    """
    if not isinstance(value, Mapping):
        return value
    for name in (str(name) for name, entry in value.items() if entry is None):
        if name.isdigit():
            raise InputError(f"{key} has the stray number {name}; write decimals with a point")
        if ")" in name:
            raise InputError(f"{key} is split at a comma; put each expression in quotes")
    return {str(k): _drop_null_entries(v, f"{key}.{k}") for k, v in value.items() if v is not None}


def _add_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Return `given` with defaults for `domain`, `boundary` and `values`.

    A data file gives the extent, so the axes may be inferred from the derivatives.
    """
    text = str([given.get("rhs"), given.get("define"), given.get("elliptic")])
    last = max("x" + "".join(re.findall(r",\s*([yz])\s*[,)]", text)))
    domain = given.get("domain", {axis: [0, 1] for axis in "xyz" if axis <= last})
    boundary = given.get("boundary", "periodic")
    if not isinstance(boundary, dict) and isinstance(domain, dict):
        boundary = dict.fromkeys(domain, boundary)
    has_cells = given.get("media") or given.get("sources") or "'wall'" in str(boundary).lower()
    cells = {"values": "averages"} if has_cells else {}
    return cells | given | {"domain": domain, "boundary": boundary}


def _read_medium_entry(
    name: str, given: GeneratedFile | MediumFile, known: Names
) -> MediumFile | GeneratedMedium:
    if isinstance(given, MediumFile):
        return given
    names = {
        k: v for k, v in known.items() if v is RandomField or not v.has(TIME, Sampled, PointSource)
    }
    return GeneratedMedium(
        tuple(given.cells),
        parse_expression(given.value, names, f"equation.media.{name}.value"),
        given.seed,
    )


def _check_names(groups: Mapping[str, Collection[str]], taken: Collection[str] = ()) -> None:
    """Raise `InputError` if a name in `groups` is no identifier, reserved, repeated or `taken`."""
    seen = {*taken, *RESERVED}
    for key, names in groups.items():
        for name in names:
            if not name.isidentifier():
                raise InputError(f"equation.{key}: {name!r} must be made of letters, digits and _")
            if name in seen and (name != "d" or key == "rhs"):
                raise InputError(f"equation.{key}: the name {name!r} is already in use")
            seen.add(name)


def _read_interval(
    ends: list[Text], known: Names, key: str, strict: bool = False
) -> tuple[float, float]:
    """Return `ends` evaluated as (low, high); with `strict`, they must differ."""
    constants = {name: v for name, v in known.items() if isinstance(v, float | sp.Number)}
    low, high = (parse_number(end, constants, key) for end in ends)
    if low > high or (strict and low == high):
        raise InputError(f"{key} must run from low to high, not from {low:g} to {high:g}")
    return low, high


def _read_state_family(
    spec: FamilyFile,
    stated: dict[str, Interval] | None,
    ranges: dict[str, tuple[float, float]],
    fields: Collection[str],
    known: Names,
    key: str,
) -> StateFamily:
    """Return the family in `spec`, sampled from the `stated` intervals and parameter `ranges`."""
    sample = {k: _read_interval(v, known, f"{key}.sample.{k}") for k, v in (stated or {}).items()}
    known = {name: value for name, value in known.items() if value != Sampled(name)}
    _check_names({"sample": sample}, [*known, *fields, *ranges])
    sample |= ranges
    names = known | {name: Sampled(name) for name in sample}
    exact, initial, ends = (
        None if given is None else parse_per_field(given, fields, names, f"{key}.{entry}")
        for entry in ("exact", "initial", "boundary_values")
        for given in [getattr(spec, entry)]
    )
    start = initial or exact
    if start is None:
        raise InputError(f"{key}.initial is missing")
    if exact and sp.Tuple(*exact).has(RandomField):
        raise InputError(f"{key}.exact cannot hold a random_field")
    held = tuple(e.xreplace({TIME: sp.S.Zero}) for e in start)
    return StateFamily(start, exact, ends or exact or held, sample)


def _read_method(given: dict[str, Text], parameters: dict[str, float], key: str) -> MethodChoice:
    numeric = given.keys() & (MethodChoice.model_fields.keys() - {"space", "time"})
    numbers = {name: parse_number(given[name], parameters, f"{key}.{name}") for name in numeric}
    return validate_model(MethodChoice, given | numbers, key)
