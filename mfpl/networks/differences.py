"""The stencils that a linear correction may use: differences that leave the equation unchanged.

A difference of order n is scaled to size 1 on the shortest wave, and is about (theta / 2)^n on a
long one. So a plain ridge penalty prefers the lowest derivative that explains the data.
"""

from functools import reduce
from itertools import product
from math import factorial

import numpy as np
import scipy.linalg
from numpy.polynomial.polynomial import polymul, polypow

from mfpl.equations import Operator
from mfpl.ir import Array, Step


def build_centred_differences(radius: int, dims: int, consistency: int) -> Array:
    """Return the stencils of all centred differences of an order above `consistency`.

    The result is shaped (count, *[2 * radius + 1] * dims).
    """

    def build_difference(order: int) -> Array:
        weights = polypow([-0.5, 0.5], order)
        weights = polymul(weights, [0.5, 0.5]) if order % 2 else weights
        return np.pad(weights, radius - len(weights) // 2)

    orders = (n for n in product(range(2 * radius + 1), repeat=dims) if sum(n) > consistency)
    stencils = [reduce(np.multiply.outer, map(build_difference, n)) for n in orders]
    return np.reshape(stencils, (-1, *[2 * radius + 1] * dims))


def build_edge_differences(
    step: Step,
    operator: Operator | None,
    side: int,
    width: int,
    consistency: int,
    units: Array,
    vanishing: Array | None = None,
) -> Array:
    """Return one-sided differences at the end `side`, shaped (differences, edge inputs).

    They combine the values of `gather_edge_inputs`, and vanish on polynomial solutions up to
    degree `consistency`. Each is a difference of one field, divided by that field's entry in
    `units`. A Robin end has one more per field: `vanishing` combines the fields' Taylor
    coefficients there.
    """
    fields, axis = step.fields, step.grid.axes[0]
    one_sided = np.array(
        [np.pad(polypow([-0.5, 0.5], n), (0, width - 1 - n)) for n in range(width)]
    )
    basis = scipy.linalg.block_diag(*[one_sided] * step.channels, np.eye(fields))

    # Solutions that start as field f times j^n / n!, where j counts nodes inward.
    degrees = consistency + 1
    spacing = -axis.dx if side else axis.dx
    rate = np.zeros((fields * degrees,) * 2)
    for (n,), matrix in (operator or {}).items():
        rate += np.kron(matrix, np.eye(degrees, k=n) / spacing**n)
    powers = np.array([[j**n / factorial(n) for n in range(degrees)] for j in range(width)])

    def propagate_polynomials(steps: int) -> Array:
        return np.kron(np.eye(fields), powers) @ scipy.linalg.expm(steps * step.dt * rate)

    dirichlet = axis.has_dirichlet_node(side)
    inputs = np.vstack(
        [
            *(propagate_polynomials(-k) for k in range(step.levels)),
            propagate_polynomials(1 if dirichlet else 0)[::width],
        ]
    )

    low = [f * width + n for f in range(fields) for n in range(degrees)]
    coefficients = np.linalg.solve(basis[low] @ inputs, basis[low])
    basis = basis - basis @ inputs @ coefficients
    if not dirichlet:
        basis[-fields:] = 0
    own_units = np.r_[np.tile(units.repeat(width), step.levels), units]
    rows = np.delete(basis / own_units[:, None], low, axis=0)
    return (
        rows if vanishing is None else np.vstack([rows, vanishing @ coefficients / units[:, None]])
    )
