"""Singular coefficients. The 1/r of a radial problem has a limit; others are refused."""

import numpy as np
import sympy as sp

from mfpl.equations.equation import Equation
from mfpl.equations.expressions import D, Field, Medium, Select, evaluate_expression
from mfpl.errors import InputError
from mfpl.ir import Grid


def regularize_at_centre(rhs: sp.Expr, r: sp.Symbol, near: float) -> sp.Expr:
    """Return `rhs` with each G_r / r replaced by its limit G_rr where |r| <= `near`.

    This holds if all fields are even in r, so that first derivatives such as u_r are odd.
    """
    if not any(p.base == r and p.exp.is_negative for p in rhs.atoms(sp.Pow)):
        return rhs

    def apply_product_rule(d: D) -> sp.Expr:
        power = d.args[0].as_powers_dict().get(r, 0)
        rest = d.args[0] / r**power
        if d.args[1:] != (r, 1) or not power or not rest.has(Field):
            return d
        return r**power * D(rest, r, 1) + power * r ** (power - 1) * rest

    opened = sp.Add(
        *(
            sp.expand_mul(term, deep=False)
            for term in sp.Add.make_args(
                rhs.replace(lambda e: isinstance(e, D), apply_product_rule)
            )
        )
    )
    terms, away = [], r**2 - near**2
    for term in sp.Add.make_args(opened):
        factors = sp.Mul.make_args(term)
        slopes = [f for f in factors if isinstance(f, D) and f.args[1:] == (r, 1)]
        if 1 / r in factors and len(slopes) == 1:
            inverse = Select(away, 1 / Select(away, r, 1), 0)
            rest = term * r / slopes[0]
            term = rest * inverse * slopes[0] + rest * Select(away, 0, 1) * D(slopes[0], r, 1)
        terms.append(term)
    return sp.Add(*terms)


def require_regular(equation: Equation, grid: Grid) -> None:
    """Raise `InputError` if a coefficient is singular at or between `grid`'s computed nodes."""
    inside = ~grid.get_dirichlet_mask()
    at = {x: values[inside] for x, values in zip(equation.axes, grid.build_mesh(), strict=True)}
    for coefficient in (c for c in equation.coefficients if not c.has(Medium)):
        divisors = [
            p.base for p in coefficient.atoms(sp.Pow) if p.exp.is_negative and not p.has(Select)
        ]
        with np.errstate(all="ignore"):
            bad = ~np.isfinite(evaluate_expression(coefficient, at.__getitem__))
            for values in (evaluate_expression(divisor, at.__getitem__) for divisor in divisors):
                if values.min() < 0 < values.max():
                    bad |= abs(values) == abs(values).min()
        if bad.any():
            position = ", ".join(f"{x} = {values[bad][0]:.6g}" for x, values in at.items())
            text = str(coefficient).replace("**", "^")
            raise InputError(
                f"equation.rhs: the coefficient {text} is singular"
                f" near {position}. mfpl takes only the limit of d(u, r) / r at a Neumann end r = 0"
            )
