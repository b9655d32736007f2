"""The key `elliptic`: names that a linear equation with constant coefficients defines."""

import sympy as sp

from mfpl.equations.expressions import Field, RandomField, parse_expression
from mfpl.equations.schema import EquationFile, Names
from mfpl.equations.sections import Elliptic
from mfpl.equations.self_adjoint import distribute_products
from mfpl.equations.terms import Orders, match_field_derivative
from mfpl.errors import InputError


def read_elliptic(
    spec: EquationFile, known: Names, axes: tuple[sp.Symbol, ...]
) -> tuple[Elliptic, ...]:
    """Return the definitions in `spec.elliptic`. Each may use the ones before it."""
    is_periodic = all(side == "periodic" for sides in spec.boundary.values() for side in sides)
    if spec.elliptic and (spec.media or spec.sources or not is_periodic):
        raise InputError(
            "equation.elliptic needs periodic boundaries, and neither media nor sources"
        )
    names, found = list(map(Field, spec.elliptic)), []
    for k, (name, text) in enumerate(zip(names, spec.elliptic.values(), strict=True)):
        key = f"equation.elliptic.{name}"
        if len(sides := text.split("=")) != 2:
            raise InputError(
                f'{key} must be one equation, as in "d({name}, x, 2) = -w", not {text!r:.80}'
            )
        left, right = (parse_expression(side, known, key, axes) for side in sides)
        operator: dict[Orders, float] = {}
        source = sp.S.Zero
        for term in distribute_products(left - right):
            if not term.has(name):
                source -= term
            elif match := match_field_derivative(term, axes):
                operator[match[1]] = operator.get(match[1], 0) + float(term.as_coeff_Mul()[0])
            else:
                raise InputError(
                    f"{key} must be linear in {name}, with constant"
                    f" coefficients, but has {str(term)[:80]}"
                )
        if not any(operator.values()) or source.has(RandomField, *names[k + 1 :]):
            raise InputError(f"{key} must hold {name}, and neither a later name nor a random_field")
        found.append(Elliptic(name, tuple(operator.items()), source, left - right))
    return tuple(found)
