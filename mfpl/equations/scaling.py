"""Find how a scheme for one dx applies at another, by preserving dimensionless numbers."""

import numpy as np
import sympy as sp

from mfpl.equations.equation import Equation
from mfpl.equations.expressions import TIME, D, Sampled, get_derivative_order


def list_scalings(equation: Equation) -> list[tuple[int, dict[str, float]]]:
    """Return the equation's scalings, each a power q and a power a for each parameter p.

    With dx times k and dt times k^q, the scheme is the one at its own dx for p k^a. For that, each
    term with n derivatives must hold powers of the parameters that make up for k^(q - n).
    """
    ends = (end for pair in equation.ends.values() for side in pair for end in side)
    if any(end.kind == "robin" or (end.kind == "neumann" and end.value) for end in ends):
        return []
    terms, names = [term for own in equation.terms for term in own if term], equation.forcing
    sampled = set(names) - equation.ranges.keys() - equation.inflows.keys()
    if equation.positional or equation.elliptic or sp.Tuple(*terms).has(TIME) or sampled:
        return []
    powers = np.zeros((len(terms), len(names)))
    for row, term in zip(powers, terms, strict=True):
        for k, parameter in enumerate(map(Sampled, names)):
            if (power := _find_power(term, parameter)) is None:
                return []
            row[k] = power
    if not all(map(_has_single_order, terms)):
        return []
    orders, found = np.array([get_derivative_order(term) for term in terms]), []
    for q in sorted(set(orders.tolist())):
        exponents = np.linalg.pinv(powers) @ (q - orders)
        if np.allclose(powers @ exponents, q - orders):
            found.append((q, dict(zip(names, exponents.round(12).tolist(), strict=True))))
    return found


def _find_power(term: sp.Expr, parameter: sp.Symbol) -> float | None:
    """Return n if `term` is proportional to `parameter`^n, and None otherwise."""
    if term == parameter or not term.has(parameter):
        return float(term == parameter)
    if not (term.is_Mul or isinstance(term, D) or (term.is_Pow and term.exp.is_Number)):
        return None
    powers = [_find_power(part, parameter) for part in term.args]
    if None in powers:
        return None
    return sum(filter(None, powers)) * (float(term.exp) if term.is_Pow else 1)


def _has_single_order(term: sp.Expr) -> bool:
    """Return whether `term` has at most one derivative chain, outside any power or function."""
    parts = [part for part in term.args if get_derivative_order(part)]
    return not parts or (
        len(parts) == 1 and (term.is_Mul or isinstance(term, D)) and _has_single_order(parts[0])
    )
