"""Split a right-hand side into terms, recognize them, and put them into conservation form."""

import sympy as sp

from mfpl.equations.expressions import D, Field, Sampled

Orders = tuple[int, ...]  # of a derivative, per axis


def match_field_derivative(
    term: sp.Expr, axes: tuple[sp.Symbol, ...]
) -> tuple[Field, Orders] | None:
    """Return (field, orders per axis) if `term` is a number times a field's derivative, or None."""
    inner = term.as_coeff_Mul()[1]
    orders = [0] * len(axes)
    while isinstance(inner, D):
        orders[axes.index(inner.args[1])] += int(inner.args[2])
        inner = inner.args[0]
    return (inner, tuple(orders)) if isinstance(inner, Field) else None


def _is_uniform(factor: sp.Expr) -> bool:
    """Return whether `factor` has symbols, all of them sampled names or ranged parameters."""
    return {type(symbol) for symbol in factor.free_symbols} == {Sampled}


def extract_varying_factor(term: sp.Expr) -> sp.Expr:
    """Return the product of the factors of `term` that vary in space or time."""
    return sp.Mul(*(f for f in sp.Mul.make_args(term) if f.free_symbols and not _is_uniform(f)))


def list_summands(expression: sp.Expr) -> list[sp.Expr]:
    """Return the terms of `expression`, with uniform factors distributed over sums."""
    if (rest := extract_varying_factor(expression)).is_Add:
        factor = (
            sp.Mul(*(f for f in sp.Mul.make_args(expression) if f != rest))
            if expression.is_Mul
            else 1
        )
        return [factor * term for part in rest.args for term in list_summands(part)]
    return [expression]


def convert_to_conservation_form(term: sp.Expr) -> sp.Expr:
    """Return `term` with u^n u_x rewritten as the derivative of a flux.

    Parameters also move inside a first derivative, where they are part of the flux.
    """
    parameters = sp.Mul(*(f for f in sp.Mul.make_args(term) if _is_uniform(f)))
    if parameters != 1:
        number, inner = convert_to_conservation_form(term / parameters).as_coeff_Mul()
        is_flux = isinstance(inner, D) and inner.args[2] == 1
        return number * D(parameters * inner.args[0], *inner.args[1:]) if is_flux else term
    for factor in sp.Mul.make_args(term):
        if isinstance(factor, D) and isinstance(u := factor.args[0], Field) and factor.args[2] == 1:
            scale, speed = (term / factor).as_coeff_Mul()
            base, power = speed.as_base_exp()
            if base == u and power.is_Integer and power > 0:
                return scale / (power + 1) * D(u ** (power + 1), factor.args[1], 1)
    return term
