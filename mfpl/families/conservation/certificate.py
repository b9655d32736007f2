"""Prove that a law's first-order scheme keeps its states admissible; convex limiting does the rest.

For a scalar that follows from Godunov's flux being monotone. For a system, Rusanov's step is a
convex combination of states U and U +- F(U) / a, with a at least the fastest speed at U. So it is
enough that each margin is concave, and positive at those states: both are shown by algebra.
At a shore, a reconstructed depth is at most the cell's own, so a cell loses at most its Courant
number's share of its water.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import sympy as sp

from mfpl.discretization import Law
from mfpl.equations import SOUND, Characteristics, Condition, rationalize_floats
from mfpl.ir import LAST_COURANT, Grid
from mfpl.solvers import Certificate


def certify_admissible(law: Law, grid: Grid, positive: Iterable[sp.Symbol] = ()) -> Certificate:
    """Return a certificate that says whether the scheme for `law` keeps its states admissible.

    `positive` lists the parameters that are positive over their whole ranges.
    """
    if reason := _find_unproved_reason(law, grid, frozenset(positive)):
        return Certificate("unproved", None, f"Admissible states are not guaranteed: {reason}.")
    kept = " and ".join(condition.text for condition in law.conditions)
    if law.keeps_range:
        kept = f"{law.fields[0]} within the range of its initial and inflowing values"
    has_sources = any(law.sources) or law.slopes
    exact = " Its fluxes conserve exactly." if has_sources else " It conserves exactly."
    return Certificate(
        "admissible",
        None,
        f"Proved for any weights and any admissible state: the scheme keeps {kept}, at Courant"
        f" numbers up to {LAST_COURANT:g}, to which it holds its own time steps.{exact}",
    )


def _find_unproved_reason(law: Law, grid: Grid, positive: frozenset[sp.Symbol]) -> str | None:
    """Return why admissibility cannot be proved for `law` on `grid`, or None if it is proved."""
    if not (law.conditions or law.keeps_range):
        return "no condition is known; state them in equation.admissible"
    margins = sp.Tuple(*(law.fields if law.keeps_range else (c.margin for c in law.conditions)))
    for f, field in enumerate(law.fields):
        if margins.has(field) and law.sources[f]:
            return f"{field} has a source"
    if law.slopes and not law.shore:
        return "over a bed, cells that run nearly dry are not covered"
    if margins.free_symbols - set(law.fields):
        return "a condition depends on more than the fields"
    if not _are_ends_admissible(law, grid):
        return "the values beyond an end may break a condition"
    if law.shore:
        return None
    if law.scalar:
        return _find_scalar_unproved_reason(law)
    for axis, flux in law.fluxes.items():
        if (waves := law.waves[axis]) is None or not law.uniform:
            return "the waves of this system have no closed form, or vary in space"
        waves = replace(waves, positive=waves.positive | positive)
        if not _is_hyperbolic(law, waves):
            return "the wave speeds could not be shown to be real"
        for condition in law.conditions:
            if not _is_concave(condition, law, waves):
                return f"{condition.text} could not be shown to give a convex set"
            if not all(
                _keeps_margin_positive(condition, flux.formulas, waves, sign) for sign in (1, -1)
            ):
                return f"the first-order scheme could not be shown to keep {condition.text}"
    return None


def _find_scalar_unproved_reason(law: Law) -> str | None:
    """Return why the bounds of the scalar `law` cannot be proved, or None if they hold."""
    if not all(law.is_linear(condition.margin) for condition in law.conditions):
        return "a scalar's conditions must be plain bounds"
    for flux in law.fluxes.values():
        if flux.turning_points is None or flux.inflections is None:
            return "the flux's turning points have no closed form"
        at_bounds = (
            rationalize_floats(flux.formulas[0].subs(law.fields[0], b)) for b in law.bounds
        )
        if not law.uniform and (len(law.bounds) != 2 or any(f.has(*law.axes) for f in at_bounds)):
            return "the flux varies in space at a bound"
    return None


def _are_ends_admissible(law: Law, grid: Grid) -> bool:
    """Return whether each ghost cell is a given admissible state or has an inner cell's margins."""
    for ends in (side for axis in grid.axes for side in axis.ends):
        pairs = list(zip(law.fields, ends, strict=True))
        if ends[0].kind == "inflow":  # each simulation checks its own
            continue
        if all(end.kind == "dirichlet" for end in ends):
            given = [
                (c.margin.subs({f: e.value for f, e in pairs}), c.strict) for c in law.conditions
            ]
            if not all(m.is_positive or (m.is_zero and not strict) for m, strict in given):
                return False
            continue
        image = {f: (-f if e.kind == "dirichlet" else f) + e.value for f, e in pairs}
        margins = law.fields if law.keeps_range else [c.margin for c in law.conditions]
        if any(sp.expand(margin.xreplace(image) - margin) != 0 for margin in margins):
            return False
    return True


def _is_hyperbolic(law: Law, waves: Characteristics) -> bool:
    """Return whether the speeds of `waves` are provably real under the conditions of `law`."""
    factors = [1, *(rationalize_floats(c.margin) for c in law.conditions if c.strict)]
    rests = (sp.cancel(waves.sound_squared / factor) for factor in factors)
    return not waves.sound_squared or any(_is_positive(rest, waves.positive) for rest in rests)


def _is_concave(condition: Condition, law: Law, waves: Characteristics) -> bool:
    """Return whether the margin of `condition` is provably concave where divisors are positive.

    The test is that no principal minor of its negated Hessian is negative.
    """
    bend = -sp.hessian(rationalize_floats(condition.margin), law.fields)
    count = len(law.fields)
    subsets = (list(s) for size in range(1, count + 1) for s in combinations(range(count), size))
    minors = (sp.cancel(bend.extract(s, s).det("berkowitz")) for s in subsets)
    return all(
        minor == 0 or _is_positive(minor, waves.positive, strictly=False) for minor in minors
    )


def _keeps_margin_positive(
    condition: Condition, flux: Sequence[sp.Expr], waves: Characteristics, sign: int
) -> bool:
    """Return whether U + `sign` F / a has a positive margin for any a above the wave speeds."""
    excess = sp.Dummy("excess")
    a = sp.Dummy("a")
    outer = [speed for speed in waves.speeds if speed.coeff(SOUND) * sign < 0] or waves.speeds
    moved = {
        u: u + sign * rationalize_floats(f) / a for u, f in zip(waves.state, flux, strict=True)
    }
    margin = sp.cancel(rationalize_floats(condition.margin).xreplace(moved).xreplace(waves.state))
    for speed in outer:  # a is at least each speed's size, so a proof for one suffices
        slowest = excess - sign * speed
        parts = [part if part == a else part.subs(a, slowest) for part in _list_factors(margin)]
        if all(_is_positive(part, waves.positive | {a}, unsigned={excess}) for part in parts):
            return True
    return False


def _list_factors(expression: sp.Expr) -> list[sp.Expr]:
    """Return the factors of the numerator and denominator of `expression`, without exponents."""
    (top, above), (bottom, below) = map(sp.factor_list, sp.fraction(expression))
    return [top * bottom, *(factor for factor, _ in (*above, *below))]


def _is_positive(
    expression: sp.Expr,
    positive: frozenset[sp.Symbol],
    strictly: bool = True,
    unsigned: set[sp.Symbol] | None = None,
) -> bool:
    """Return whether the signs of its terms prove `expression` positive.

    Without `strictly`, zero is allowed too. The symbols in `positive` are positive, those in
    `unsigned` are non-negative, and the others are real.
    """
    signs = {
        x: sp.Dummy(positive=True)
        if x in positive
        else sp.Dummy(nonnegative=True)
        if x in (unsigned or ())
        else sp.Dummy(real=True)
        for x in expression.free_symbols
    }
    value = sp.expand(expression).xreplace(signs)
    return bool(value.is_positive if strictly else value.is_nonnegative)
