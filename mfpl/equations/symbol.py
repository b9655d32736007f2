"""The Fourier symbol of a linear operator."""

import numpy as np

from mfpl.equations.equation import Equation, Operator
from mfpl.ir import Array


def compute_pde_symbol(operator: Operator, wavenumbers: Array) -> Array:
    """Return the Fourier symbol of `operator` at `wavenumbers`, which are shaped (n, axes).

    The result is shaped (n, fields, fields).
    """
    factors = {n: np.prod((1j * wavenumbers) ** np.array(n), axis=-1) for n in operator}
    return np.sum([np.multiply.outer(factors[n], operator[n]) for n in operator], axis=0)


def eliminate_elliptic(equation: Equation, symbol: Array) -> Array:
    """Return the Fourier `symbol` over the unknowns, shaped (..., n, n), as one over the fields."""
    for _ in equation.elliptic:
        pivot = symbol[..., -1:, -1:]
        response = symbol[..., -1:, :-1] / np.where(
            abs(pivot) > 1e-14 * abs(pivot).max(), pivot, np.inf
        )
        symbol = symbol[..., :-1, :-1] - symbol[..., :-1, -1:] * response
    return symbol
