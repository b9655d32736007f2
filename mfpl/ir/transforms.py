"""Fourier transforms of real values on a periodic grid, in NumPy or torch."""

from collections.abc import Iterable
from types import ModuleType

import numpy as np

from mfpl.ir.evaluate import Values
from mfpl.ir.grid import Array, Grid

MAX_DENSE_NODES = 128  # up to which a matrix product is faster than an FFT


class RealTransform:
    """Acts on the last axes. `angles` and `waves` are shaped (*modes, axes)."""

    def __init__(self, grid: Grid) -> None:
        self.shape, self.axes = grid.shape, tuple(range(-grid.dims, 0))
        lines = [2 * np.pi * np.fft.fftfreq(n) for n in grid.shape]
        lines[-1] = abs(lines[-1][: grid.shape[-1] // 2 + 1])
        self.angles = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
        self.waves = self.angles / [axis.dx for axis in grid.axes]
        self.is_dense = grid.dims == 1 and grid.size <= MAX_DENSE_NODES
        if self.is_dense:
            self._forward = np.fft.rfft(np.eye(grid.size)).view(float)
            self._back = np.fft.irfft(np.eye(2 * len(lines[0])).view(complex), grid.size)

    def to_modes(self, values: Values, xp: ModuleType) -> Values:
        """Return the Fourier modes of `values`."""
        if xp is np and self.is_dense:
            return _multiply_rows(values, self._forward).view(complex)
        return _get_library(xp).rfftn(values, None, self.axes)

    def to_values(self, modes: Values, xp: ModuleType) -> Values:
        """Return the values that have the Fourier `modes`."""
        if xp is np and self.is_dense:
            return _multiply_rows(np.ascontiguousarray(modes, complex).view(float), self._back)
        return _get_library(xp).irfftn(modes, self.shape, self.axes)


def invert_operator(operator: Iterable[tuple[tuple[int, ...], float]], waves: Array) -> Array:
    """Return the inverse symbol of a sum of derivatives at `waves`; 0 where the symbol vanishes."""
    terms = np.array([weight * ((1j * waves) ** orders).prod(-1) for orders, weight in operator])
    symbol = terms.sum(0)
    return np.asarray(1 / np.where(abs(symbol) > 1e-12 * abs(terms).sum(0), symbol, np.inf))


def _multiply_rows(rows: Array, matrix: Array) -> Array:
    return np.asarray((rows.reshape(-1, len(matrix)) @ matrix).reshape(*rows.shape[:-1], -1))


def _get_library(xp: ModuleType) -> ModuleType:
    import scipy.fft  # it is faster than NumPy's

    return scipy.fft if xp is np else xp.fft
