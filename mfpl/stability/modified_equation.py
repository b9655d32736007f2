"""The equation that a linear step solves exactly: the series of log(step) / dt in derivatives."""

from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import scipy.linalg

from mfpl.equations import Operator
from mfpl.ir import Step

ROOT_ITERATIONS = 60


def derive_modified_equation(step: Step, degree: int) -> Operator:
    """Return the coefficient matrices of the modified equation of `step`, by derivative orders.

    The result has all derivatives of total order up to `degree`.

    A truncated series in dx * d/dx is a polynomial in a nilpotent matrix, so ordinary matrix
    functions do the series algebra.
    """
    fields, dims, terms = step.fields, step.grid.dims, degree + 1
    derivative = np.eye(terms, k=1)
    levels: list[Any] = [
        sum(
            np.kron(
                reduce(np.kron, (scipy.linalg.expm(s * derivative) for s in shift)),
                weights[:, level * fields : (level + 1) * fields],
            )
            for shift, weights in step.extract_stencil().items()
        )
        for level in range(step.levels)
    ]
    root = np.sum(levels, axis=0)  # with older levels, iterated to the principal root
    for _ in range(ROOT_ITERATIONS if step.levels > 1 else 0):
        root = np.sum([a @ np.linalg.matrix_power(root, -k) for k, a in enumerate(levels)], axis=0)
    series = scipy.linalg.logm(root).real[:fields].reshape(fields, -1, fields) / step.dt
    spacing = np.array([axis.dx for axis in step.grid.axes])
    return {
        orders: series[:, k] * np.prod(spacing**orders)
        for k, orders in enumerate(product(range(terms), repeat=dims))
        if sum(orders) <= degree
    }
