"""Prove that a Hermitian matrix of trigonometric polynomials is positive at every angle.

Over an arc of the unit circle, z = w / conj(w) with w linear in a parameter s in [0, 1]. Times
|w|^2n, a polynomial in z and 1/z is an ordinary polynomial in s. If all its Bernstein coefficients
are positive definite, so is its value throughout the arc, which is their weighted mean. Arcs that
fail this test are halved.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise, product

import numpy as np
from scipy.special import comb

from mfpl.ir import Array

ARCS = {1: 8, 2: 8, 3: 2}  # per half circle; short arcs keep |w| near 1, and the round-off small
MAX_PIECES = 20_000
MAX_VALUES = 3e7  # the most coefficients in memory at once


def is_positive_everywhere(matrix: Callable[[Array], Array], degree: int, dims: int) -> bool:
    """Return whether `matrix` is proved positive definite at all angles on `dims` axes.

    `matrix` maps angles, shaped (n, dims), to Hermitian matrices, shaped (n, k, k). It must be a
    polynomial with real coefficients, of at most `degree` in each exp(+-i angle).
    """
    count = 2 * degree + 1
    samples = np.array(list(product(np.arange(count) * 2 * np.pi / count, repeat=dims)))
    values = matrix(samples)
    values = values.reshape(*[count] * dims, *values.shape[1:])
    axes = tuple(range(dims))
    coefficients = np.fft.fftshift(np.fft.fftn(values, axes=axes, norm="forward"), axes)

    cuts = np.linspace(0, 2 * np.pi, 2 * ARCS[dims] + 1)
    arcs = [_build_bernstein_map(degree, *ends) for ends in pairwise(cuts)]
    pieces = np.concatenate(
        [
            _transform_axes(coefficients[None], maps)
            for maps in product(arcs[: ARCS[dims]], *[arcs] * (dims - 1))
        ]
    )
    left = comb(*np.ogrid[:count, :count]) / 2.0 ** np.arange(count)[:, None]  # de Casteljau
    halves = list(product((left, left[::-1, ::-1]), repeat=dims))
    examined = 0
    while len(pieces) and examined < MAX_PIECES:
        examined += len(pieces)
        scalar = pieces.shape[-1] == 1
        lowest = pieces[..., 0, 0].real if scalar else np.linalg.eigvalsh(pieces)[..., 0]
        if not (lowest[(slice(None), *[slice(None, None, max(count - 1, 1))] * dims)] > 0).all():
            return False  # the corner coefficients are values
        doubtful = pieces[lowest.reshape(len(pieces), -1).min(1) <= 0]
        if doubtful.size * len(halves) > MAX_VALUES:
            return False
        pieces = np.concatenate([_transform_axes(doubtful, maps) for maps in halves])
    return not len(pieces)


def _build_bernstein_map(degree: int, start: float, stop: float) -> Array:
    """Return the matrix from Fourier to Bernstein coefficients on the arc [start, stop]."""
    w = np.exp(0.5j * np.array([start, stop]))
    powers = list(accumulate([w] * 2 * degree, np.convolve, initial=np.ones(1)))
    columns = [np.convolve(a, b.conj()) for a, b in zip(powers, powers[::-1], strict=True)]
    return np.array(columns).T / comb(2 * degree, np.arange(2 * degree + 1))[:, None]


def _transform_axes(pieces: Array, maps: tuple[Array, ...]) -> Array:
    """Return each of `pieces` with the matrix `maps[a]` applied along its axis `a`."""
    for axis, matrix in enumerate(maps, start=1):
        pieces = np.moveaxis(np.tensordot(matrix, pieces, (1, axis)), 0, axis)
    return pieces
