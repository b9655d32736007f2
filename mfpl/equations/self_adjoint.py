"""Recognise diffusion and waves in a medium:

    u_t or u_tt = (sum over axes of d(stiffness * d(u))) / density - loss * u_t + sources

where for diffusion the loss multiplies u, and a wave is written u_t = v, v_t = ...
"""

from dataclasses import dataclass

import sympy as sp

from mfpl.equations.expressions import TIME, D, Field, Medium, Sampled


@dataclass(frozen=True)
class SelfAdjoint:
    """The coefficients and sources of diffusion or a wave in a medium."""

    wave: bool
    density: sp.Expr
    stiffness: tuple[sp.Expr, ...]  # per axis
    loss: sp.Expr
    sources: tuple[tuple[sp.Expr, sp.Expr], ...]  # each a (spatial, temporal) pair of factors


def recognize_self_adjoint(
    fields: tuple[Field, ...], rhs: tuple[sp.Expr, ...], axes: tuple[sp.Symbol, ...]
) -> SelfAdjoint | None:
    """Return the coefficients of `rhs` as diffusion or a wave, or None if it is neither."""
    wave = len(fields) == 2 and rhs[0] == fields[1]
    if len(fields) > 1 and not wave:
        return None
    stiffness = dict.fromkeys(axes, sp.S.Zero)
    weights = set()
    loss = sp.S.Zero
    sources = []
    for term in distribute_products(rhs[-1]):
        weight, unknown = partition_factors(term, Field)
        if unknown == 1:
            profile, time = partition_factors(term, TIME)
            if time.has(Medium, *axes):
                return None
            sources.append((profile, time))
            continue
        coefficient = _match_stiffness(unknown, fields[0])
        if weight.has(TIME, Sampled) or (unknown != fields[-1] and coefficient is None):
            return None
        if coefficient is None:
            loss -= weight
        else:
            number, shape = weight.as_coeff_Mul()
            stiffness[unknown.args[1]] += number * coefficient
            weights.add(shape)
    if len(weights) != 1 or 0 in stiffness.values():
        return None
    return SelfAdjoint(wave, 1 / weights.pop(), tuple(stiffness.values()), loss, tuple(sources))


def distribute_products(expression: sp.Expr) -> list[sp.Expr]:
    """Return the summands of `expression`, expanding only the sums that contain a field."""
    terms = []
    for term in sp.Add.make_args(expression):
        sums = [f for f in sp.Mul.make_args(term) if f.is_Add and f.has(Field)]
        terms += (
            [t for part in sums[0].args for t in distribute_products(term / sums[0] * part)]
            if sums
            else [term]
        )
    return terms


def partition_factors(term: sp.Expr, marker: object) -> tuple[sp.Expr, sp.Expr]:
    """Return the products of the factors of `term` without `marker`, and with it."""
    factors = sp.Mul.make_args(term)
    return sp.Mul(*(f for f in factors if not f.has(marker))), sp.Mul(
        *(f for f in factors if f.has(marker))
    )


def _match_stiffness(term: sp.Expr, u: Field) -> sp.Expr | None:
    """Return k if `term` is d(k * d(u, x), x) with k a function of space only, or None."""
    if not isinstance(term, D):
        return None
    inner, axis, order = term.args
    if (inner, order) == (u, 2):
        return sp.S.One
    k, gradient = partition_factors(inner, Field)
    return k if order == 1 and gradient == D(u, axis, 1) and not k.has(TIME, Sampled) else None
