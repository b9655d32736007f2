"""Specialize a scheme file to another dx, and to values of its parameters."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from math import inf

import numpy as np

from mfpl.errors import InputError, RangeWarning
from mfpl.ir import Array, Graph, Step, Value
from mfpl.schemes.file import Model, Scaling, SchemeFile
from mfpl.solvers import Certificate, ExplicitSolver

SLACK = 1e-6  # of a range, for values in float32


def widen_range(span: tuple[float, float]) -> tuple[float, float]:
    """Return `span` widened at each end by the fraction `SLACK`, to allow for round-off."""
    slack = SLACK * (span[1] - span[0])
    return span[0] - slack, span[1] + slack


def warn_of_new_sources(stored: SchemeFile, values: Mapping[str, Array]) -> None:
    """Issue a `RangeWarning` if any forcing `values` lie outside their training ranges."""
    if outside := _describe_out_of_range(stored.forcing, values):
        warnings.warn(f"{outside}: beyond that it may be inaccurate", RangeWarning, 5)


def require_in_range(stored: SchemeFile, values: Mapping[str, Array | float]) -> None:
    """Raise `InputError` if the `values` of a ranged parameter lie outside its range."""
    if outside := _describe_out_of_range(
        {name: stored.forcing[name] for name in stored.ranged}, values
    ):
        raise InputError(outside)


def bind_scheme(
    stored: SchemeFile, name: str, dx: float | None, values: Mapping[str, float]
) -> SchemeFile:
    """Return a file with only the explicit model `name`, rescaled to `dx` if that is given.

    The parameter `values` become constants of its steps.
    """
    model = stored.get_model(name)
    own = stored.get_model(name).solver.grid.axes[0].dx
    stretch = 1.0 if dx is None else dx / own
    scaling = _choose_scaling(stored, stretch, values)
    factors = {key: stretch ** scaling.powers.get(key, 0) for key in stored.forcing}
    ranges = {
        key: (low / factors[key], high / factors[key])
        for key, (low, high) in stored.forcing.items()
    }
    free = [key for key in ranges if key not in values]

    def record_parameters(graph: Graph) -> list[Value]:
        given = (
            graph.wrap_constant(values[k])
            if k in values
            else graph.add_leaf("parameter", free.index(k))
            for k in ranges
        )
        return [factor * value for factor, value in zip(factors.values(), given, strict=True)]

    def stretch_step(part: Step) -> Step:
        return replace(
            part, grid=part.grid.stretch_spacing(stretch), dt=part.dt * stretch**scaling.time
        )

    linear = bool(stored.linear) and not free
    steps = model.solver.steps
    certificate = model.certificate
    if ranges and (values or stretch != 1):
        steps = tuple(step.substitute_parameters(record_parameters, fold=linear) for step in steps)
    if linear:
        certificate = certify_bound_step(
            stored, steps[0], {key: factors[key] * values[key] for key in ranges}
        )
    solver = ExplicitSolver.from_steps(
        model.solver.description, [step.map_parts(stretch_step) for step in steps]
    )
    substep = model.substep and model.substep.substitute_parameters(
        record_parameters, False
    ).map_parts(stretch_step)
    return replace(
        stored,
        models={name: Model(solver, certificate, model.training_ranges, substep)},
        aliases={},
        parameters=stored.parameters
        | {key: repr(values.get(key, list(ranges[key]))) for key in stored.ranged},
        forcing={key: ranges[key] for key in free},
        ranged=tuple(key for key in stored.ranged if key in free),
        scalings=() if stored.ranged else stored.scalings,
        linear=None,
        admissible=tuple(
            replace(m, step=m.step.substitute_parameters(record_parameters, False))
            for m in stored.admissible
        ),
    )


def certify_bound_step(
    stored: SchemeFile, step: Step, values: Mapping[str, float]
) -> Certificate | None:
    """Return the certificate of `step` with the parameter `values` bound, or None if nonlinear."""
    from mfpl.equations import read_equation
    from mfpl.stability import certify_step

    operator = read_equation(stored.linear or {}).bind_parameters(values).operator
    return certify_step(step, operator) if operator and step.linear else None


def _choose_scaling(stored: SchemeFile, stretch: float, values: Mapping[str, float]) -> Scaling:
    """Return the first scaling that keeps `values` in range when dx is multiplied by `stretch`."""
    if not 0 < stretch < inf:
        raise InputError("dx must be a positive number")
    if stretch != 1 and not stored.scalings:
        raise InputError(
            "this scheme holds for its own dx only: its equation has a length of its own, from"
            " terms that vary in space or time, gradients at its ends, or fixed parameters"
        )
    reasons = []
    for scaling in stored.scalings if stretch != 1 else (Scaling(0, {}),):
        ranges = {
            k: np.divide(stored.forcing[k], stretch ** scaling.powers.get(k, 0))
            for k in stored.ranged
        }
        if not (outside := _describe_out_of_range(ranges, values)):
            return scaling
        reasons.append(outside)
    raise InputError(("at this dx, " if stretch != 1 else "") + "; or ".join(reasons))


def _describe_out_of_range(
    ranges: Mapping[str, tuple[float, float] | Array], values: Mapping[str, Array | float]
) -> str:
    """Return a message about the first of `values` outside `ranges`, or "" if there is none."""
    for name in (name for name in ranges if name in values):
        (low, high), given = ranges[name], np.ravel(values[name])
        least, most = widen_range((low, high))
        inside = (least <= given) & (given <= most)
        if not inside.all():
            span = f"from {low:.6g} to {high:.6g}"
            return f"the scheme holds for {name} {span}, not {given[~inside][0]:.6g}"
    return ""
