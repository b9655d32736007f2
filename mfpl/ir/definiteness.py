"""Factors of a sparse symmetric matrix, and the proof that it is positive definite."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu

from mfpl.ir.grid import Array

MIN_AMPLITUDE = 0.25  # of a direction's entry at its own pivot


def factorize_symmetric(matrix: csr_array) -> Any:
    """Return SuperLU's factors of the symmetric `matrix`, without pivoting."""
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


def is_positive_definite(matrix: csr_array) -> bool:
    """Return whether the symmetric `matrix` is positive definite.

    That holds exactly if elimination without pivoting has only positive pivots.
    """
    try:
        factors = factorize_symmetric(matrix)
    except RuntimeError:
        return False
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())


def locate_negative_directions(matrices: Iterable[csr_array]) -> Array:
    """Return a mask of the rows where vectors x are large that have x^T A x < 0 for some matrix A.

    With the factors L U, each negative pivot k gives such a vector: the solution of U x = U_kk e_k.
    """
    masks = []
    for factors in map(factorize_symmetric, matrices):
        pivots = factors.U.diagonal()
        signs = np.random.default_rng(0).choice([-1, 1], len(pivots))
        right = factors.L @ (signs * pivots * (pivots < 0))
        masks.append(abs(factors.solve(right[factors.perm_r])) > MIN_AMPLITUDE)
    return np.asarray(np.any(masks, 0))
