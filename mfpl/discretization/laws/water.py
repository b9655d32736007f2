"""Recognize the shallow water equations, for which cells may run dry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy as sp

from mfpl.discretization.fluxes import Flux
from mfpl.equations import TIME, Field, Medium, Sampled, Slope, list_divisors, rationalize_floats


@dataclass(frozen=True)
class Water:
    """The indices of the `depth` and of each axis's discharge; gravity; the bed's height."""

    depth: int
    discharges: tuple[int, ...]
    gravity: sp.Expr
    bed: sp.Expr


def recognize_water(
    fields: Sequence[Field],
    axes: Sequence[sp.Symbol],
    fluxes: Mapping[int, Flux],
    slopes: Mapping[int, tuple[sp.Expr, ...]],
) -> Water | None:
    """Return the law with `fluxes` and `slopes` as shallow water, or None if it is another."""
    divisors = list_divisors([f for flux in fluxes.values() for f in flux.formulas], fields)
    if not len(fields) - 1 == len(axes) == len(fluxes) or len(divisors) != 1:
        return None
    (h,), depth = divisors, fields.index(divisors[0])
    flows = [rationalize_floats(fluxes[a].formulas[depth]) for a in range(len(axes))]
    if {h, *flows} != set(fields):
        return None
    discharges = tuple(map(fields.index, flows))
    gravity = sp.expand(2 * (fluxes[0].formulas[discharges[0]] - flows[0] ** 2 / h) / h**2)
    if gravity.has(Field, Medium, TIME, *axes) or gravity.is_nonpositive:
        return None
    forces = [slopes[a][q] if a in slopes else sp.S.Zero for a, q in enumerate(discharges)]
    heights = [_integrate_slopes(-force / (gravity * h)) for force in forces]
    if None in heights:
        return None
    bed = next(filter(None, heights), sp.S.Zero)
    for a, (flow, x) in enumerate(zip(flows, axes, strict=True)):
        residuals = [
            fluxes[a].formulas[k] - flow * fields[k] / h - gravity * h**2 / 2 * int(b == a)
            for b, k in enumerate(discharges)
        ]
        residuals += [force for k, force in enumerate(slopes.get(a, ())) if k != discharges[a]]
        residuals += [heights[a] - bed] if heights[a] or bed.has(x, Medium) else []
        if not all(map(_is_zero, residuals)):
            return None
    return Water(depth, discharges, gravity, bed)


def _integrate_slopes(expression: sp.Expr) -> sp.Expr | None:
    """Return the function whose slope is `expression`, if that sums slopes with uniform factors."""
    dummies = {slope: sp.Dummy() for slope in expression.atoms(Slope)}
    linear = sp.expand(expression.xreplace(dummies))
    factors = {slope: linear.diff(dummy) for slope, dummy in dummies.items()}
    if any(type(s) is not Sampled for factor in factors.values() for s in factor.free_symbols):
        return None
    return sp.Add(
        *(rationalize_floats(factor) * slope.args[1] for slope, factor in factors.items())
    )


def _is_zero(expression: sp.Expr) -> bool:
    return bool(sp.expand(rationalize_floats(expression)) == 0)
