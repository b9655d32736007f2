"""The keys of an equation file that state a survey: point sources, a band and absorbing ends."""

from collections.abc import Collection

import sympy as sp

from mfpl.equations.elastic import recognize_elastic
from mfpl.equations.equation import Equation
from mfpl.equations.expressions import TIME, PointSource, Sampled, parse_number
from mfpl.equations.schema import EquationFile, get_entry_per_name
from mfpl.equations.sections import Survey
from mfpl.equations.self_adjoint import recognize_self_adjoint
from mfpl.equations.survey_form import SurveyForm
from mfpl.errors import InputError

UNUSED_KEYS = ("initial", "exact", "unseen", "sample", "boundary_values", "boundary_gradient")
MIN_PERIODS = 8  # a Ricker wavelet alone lasts 7.5
MAX_PERIODS = 2000
SCALAR_ENDS = ("dirichlet", "neumann", "absorbing")
SOLID_ENDS = ("free", "dirichlet", "absorbing")


def read_survey(spec: EquationFile, equation: Equation, stated: Collection[str]) -> Survey | None:
    """Return the survey that `spec` states for `equation`, or None if it has no `sources`.

    `stated` are the keys that the user wrote.
    """
    if not spec.sources:
        has_survey_end = any(
            side in ("absorbing", "free") for sides in spec.boundary.values() for side in sides
        )
        if spec.max_frequency is not None or spec.acquisition or has_survey_end:
            raise InputError(
                "max_frequency, acquisition, and absorbing and free ends need"
                " equation.sources, as in"
                " sources: [s]"
            )
        return None
    if missing := [key for key in ("domain", "boundary", "t_end") if key not in stated]:
        raise InputError(f"equation.{missing[0]} is missing")
    for key in UNUSED_KEYS:
        values = getattr(spec, key)
        if values and (key in ("unseen", "sample") or set(values.values()) - {0, "0"}):
            raise InputError(
                f"equation.{key} does not go with sources: a shot starts from rest, with zero"
                " values or gradients at the ends"
            )
    ends = tuple(spec.boundary[axis] for axis in equation.domain)
    form = _recognize_form(equation)
    kinds = SOLID_ENDS if len(form.forces) > 1 else SCALAR_ENDS
    for axis, sides in zip(equation.domain, ends, strict=True):
        if not all(side in kinds for side in sides):
            hint = "; a free surface is dirichlet for a pressure" * (
                "free" in sides and "free" not in kinds
            )
            raise InputError(
                f"equation.boundary.{axis}: here an end is one of {', '.join(kinds)}, not"
                f" {list(sides)}{hint}"
            )
    frequency = _read_max_frequency(spec, equation, form.is_wave)
    return Survey(
        form, _read_sources(spec, form), frequency, _read_acquisition(spec, equation), ends
    )


def _recognize_form(equation: Equation) -> SurveyForm:
    if len(equation.fields) > 2 and len(equation.axes) > 1:
        return recognize_elastic(equation.fields, equation.rhs, equation.axes)
    form = recognize_self_adjoint(equation.fields, equation.rhs, equation.axes)
    if form is None or equation.ranges:
        raise InputError(
            "with sources, rhs must be diffusion, or a wave (u: v, v: ...), of the form"
            " (d(k * d(u, x), x) + ...) / density - loss * v + s, without ranges of parameters"
        )
    force = sp.Add(*(profile * time for profile, time in form.sources))
    channels = tuple(range(len(equation.fields)))
    return SurveyForm(form.wave, form.density, form.stiffness, {}, form.loss, (force,), channels)


def _read_sources(spec: EquationFile, form: SurveyForm) -> dict[str, tuple[int, sp.Expr]]:
    """Return the component on which each source acts, and its factor."""
    sources = {}
    for name in spec.sources:
        factors = [
            (i, k)
            for i, force in enumerate(form.forces)
            if (k := force.diff(PointSource(name))) != 0
        ]
        if not factors:
            raise InputError(f"equation.sources has {name}, which rhs does not add")
        if len(factors) > 1:
            raise InputError(
                f"equation.rhs adds {name} to {len(factors)} components; give each its own source"
            )
        sources[name] = factors[0]
    points = list(map(PointSource, spec.sources))
    others = sp.Tuple(
        form.density,
        form.loss,
        *form.stiffness,
        *form.couplings.values(),
        *(k for _, k in sources.values()),
    )
    at_rest = sp.Tuple(*form.forces).xreplace(dict.fromkeys(points, sp.S.Zero))
    if others.has(TIME, Sampled, *points) or any(force != 0 for force in at_rest):
        raise InputError(
            "equation.rhs: each of sources must be added with a factor that is constant in time,"
            " and no formula may be added beside them"
        )
    return sources


def _read_max_frequency(spec: EquationFile, equation: Equation, is_wave: bool) -> float | None:
    if not is_wave:
        return None
    if spec.max_frequency is None:
        raise InputError(
            "equation.max_frequency is missing: the highest frequency to carry, about 2.5 times a"
            " Ricker wavelet's peak frequency"
        )
    frequency = parse_number(spec.max_frequency, equation.parameters, "equation.max_frequency")
    if not MIN_PERIODS <= frequency * equation.t_end <= MAX_PERIODS:
        raise InputError(
            f"equation.t_end must be from {MIN_PERIODS} to {MAX_PERIODS} periods of max_frequency,"
            f" not {frequency * equation.t_end:.3g}; check the units of both"
        )
    return frequency


def _read_acquisition(spec: EquationFile, equation: Equation) -> tuple[tuple[float, float], ...]:
    key = "equation.acquisition"
    spans = []
    entries = get_entry_per_name(spec.acquisition, equation.domain, key, [])
    for (axis, span), entry in zip(equation.domain.items(), entries, strict=True):
        low, high = [parse_number(x, equation.parameters, f"{key}.{axis}") for x in entry] or span
        if not span[0] <= low <= high <= span[1]:
            raise InputError(f"{key}.{axis} must lie within {list(span)}, not be {[low, high]}")
        spans.append((low, high))
    return tuple(spans)
