"""Traces of diffusion without time steps, from one sparse factorization.

Lanczos's method on (K + M / tau)^-1 M turns each source's response into a short sum of decaying
exponentials. Those are integrated exactly against a rate that is linear between its samples.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy.signal import lfilter
from scipy.sparse import csr_array, diags_array

from mfpl.ir import Array
from mfpl.ir.definiteness import factorize_symmetric
from mfpl.schemes.survey.shots import ShotBatch
from mfpl.schemes.survey.system import System

KRYLOV_SIZE = 32


class DiffusionPropagator:
    """Computes traces for one system, in float64 whatever the `dtype` of the result."""

    min_batch_size, batch_size = 1, 8

    def __init__(self, system: System, t_end: float, dtype: DTypeLike) -> None:
        self.mass, self.dtype = system.mass, dtype
        self.shift = 40 / t_end
        matrix = system.stiffness + diags_array(system.mass * (system.loss + self.shift))
        self.factors = factorize_symmetric(matrix)
        self.size = min(KRYLOV_SIZE, len(self.mass))

    def count_flops(self, duration: float) -> int:
        """Return the FLOPs of one source, for any `duration`."""
        return int(self.size * (2 * self.factors.nnz + 4 * self.size * len(self.mass)))

    def compute_traces(
        self, batch: ShotBatch, interval: float, adjoint: bool, threads: int
    ) -> Array:
        """Return the traces of `batch`, shaped (shots, receivers, samples).

        With `adjoint`, apply the transposed map in time. It takes one thread, whatever `threads`.
        """
        shot_count, source_count, count = batch.wavelets.shape
        traces = np.zeros((shot_count, batch.receiver_rows.shape[1], count))
        for shot, source in np.ndindex(shot_count, source_count):
            rates, shapes = self._find_modes(batch.sources[[shot * source_count + source]])
            wavelet = batch.wavelets[shot, source]
            responses = _integrate_modes(rates * interval, wavelet, adjoint)
            at_receivers = batch.receivers[batch.receiver_rows[shot]] @ shapes
            traces[shot] += interval * at_receivers @ responses
        return traces.astype(self.dtype)

    def _find_modes(self, source: csr_array) -> tuple[Array, Array]:
        """Return decay rates, and shapes (cells, modes) that sum to the response to an impulse."""
        basis = np.zeros((self.size + 1, len(self.mass)))
        projected = np.zeros((self.size + 1, self.size + 1))
        vector = self.factors.solve(source.toarray()[0])
        norm = np.sqrt(vector @ (self.mass * vector))
        for k in range(self.size + 1):
            for _ in range(2 if k else 0):  # twice is enough to keep the basis orthogonal
                overlap = basis[:k] @ (self.mass * vector)
                vector -= overlap @ basis[:k]
                projected[:k, k - 1] += overlap
            if k < self.size:
                basis[k] = vector / (np.sqrt(vector @ (self.mass * vector)) or 1)
                vector = self.factors.solve(self.mass * basis[k])
        values, vectors = np.linalg.eigh(projected[:-1, :-1], "U")
        rates = 1 / values.clip(1e-14 / self.shift)
        return np.maximum(rates - self.shift, 0), basis[:-1].T @ (
            vectors * norm * vectors[0] * rates
        )


def _integrate_modes(decays: Array, wavelet: Array, adjoint: bool) -> Array:
    """Return y with y' = -decay y + wavelet and y(0) = 0, in units of samples, for each decay."""
    z = np.maximum(decays, 1e-7)
    mean = -np.expm1(-z) / z
    new_weights = (1 - mean) / z
    responses = np.zeros((len(z), len(wavelet)))
    for y, kept, new, old in zip(
        responses, np.exp(-z), new_weights, mean - new_weights, strict=True
    ):
        if adjoint:
            later = lfilter([1], [1, -kept], wavelet[:0:-1])[::-1]
            y[:] = np.r_[0, new * later] + np.r_[old * later, 0]
        else:
            y[1:] = lfilter([1], [1, -kept], new * wavelet[1:] + old * wavelet[:-1])
    return responses
