"""Run any number of shots with one model, in batches and on all cores."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from scipy.ndimage import correlate1d
from scipy.sparse import csr_array, vstack
from threadpoolctl import threadpool_limits

from mfpl.backends.backend import Backend
from mfpl.backends.threads import get_thread_count, map_in_threads
from mfpl.ir import Array, stencils
from mfpl.schemes.survey.diffusion import DiffusionPropagator
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel
from mfpl.schemes.survey.shots import ShotBatch
from mfpl.schemes.survey.system import System
from mfpl.schemes.survey.waves import WavePropagator


@dataclass(frozen=True)
class Shots:
    """Checked arrays with a row per shot. With `is_rate`, the traces are time derivatives.

    A point is its coordinates and then an index: of a source's term in the equation, or of the
    component that a receiver records.
    """

    sources: Array  # (shots, sources, axes + 1)
    wavelets: Array  # (shots, sources, samples)
    receivers: Array  # (shots, receivers, axes + 1)
    interval: float
    is_rate: bool = False

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: slice) -> Shots:
        return replace(
            self,
            sources=self.sources[rows],
            wavelets=self.wavelets[rows],
            receivers=self.receivers[rows],
        )


def append_index(positions: Array, index: Array | int) -> Array:
    """Return `positions`, shaped (..., axes), as points of `Shots` with the broadcast `index`."""
    return np.concatenate([positions, np.broadcast_to(index, positions.shape[:-1])[..., None]], -1)


class TraceSolver:
    """`system` spares assembling the matrices of `model` again."""

    def __init__(
        self,
        medium: SurveyMedium,
        model: SurveyModel,
        backend: Backend,
        system: System | None = None,
    ) -> None:
        self.medium, self.model, self.dtype = medium, model, np.dtype(backend.dtype)
        system = system or model.assemble_system(medium)
        self.layout, self.threads = system.layout, backend.threads
        self._last_receivers = np.empty(0), csr_array((0, 0))  # most batches share them
        self.propagator = (
            WavePropagator(system, model.dt, medium.max_frequency, backend)
            if medium.max_frequency
            else DiffusionPropagator(system, medium.t_end, self.dtype)
        )

    def compute_traces(self, shots: Shots, threads: int | None = None) -> Array:
        """Return the traces of `shots`, shaped (shots, receivers, samples)."""
        sources, gains = self._resolve_sources(shots)
        wavelets = gains * shots.wavelets
        if shots.is_rate:
            wavelets = _differentiate_samples(wavelets, shots.interval)
        return self._run_batches(
            replace(shots, sources=sources, wavelets=wavelets), threads, adjoint=False
        )

    def compute_gradient(self, shots: Shots, trace_gradient: Array) -> Array:
        """Return the gradient in the wavelets, for `trace_gradient` in the shape of the traces."""
        sources, gains = self._resolve_sources(shots)
        swapped = replace(
            shots, sources=shots.receivers, wavelets=trace_gradient, receivers=sources
        )
        gradient = self._run_batches(swapped, None, adjoint=True)
        if shots.is_rate:
            gradient = -_differentiate_samples(gradient, shots.interval)
        return np.asarray(gains * gradient)

    def _resolve_sources(self, shots: Shots) -> tuple[Array, Array]:
        """Return the sources with the index of their component, and their factors."""
        medium, positions = self.medium, shots.sources[..., :-1]
        terms = shots.sources[..., -1].astype(int)
        points = positions.reshape(-1, medium.dims)
        gains = np.choose(
            terms.ravel(), [medium.get_values_at(x, points) for x in medium.gains.values()]
        )
        fields = np.take(medium.source_fields, terms) if medium.is_solid else 0
        return append_index(positions, fields), gains.reshape(*terms.shape, 1)

    def _run_batches(self, shots: Shots, threads: int | None, adjoint: bool) -> Array:
        cores, propagator = threads or self.threads or get_thread_count(), self.propagator
        size = min(max(ceil(len(shots) / cores), propagator.min_batch_size), propagator.batch_size)
        threads = min(cores, ceil(len(shots) / size))
        traces = np.empty((*shots.receivers.shape[:2], shots.wavelets.shape[2]), self.dtype)

        def run_share(thread: int) -> None:
            for first in range(thread * size, len(shots), threads * size):
                batch = self._build_batch(shots[first : first + size])
                found = propagator.compute_traces(batch, shots.interval, adjoint, cores // threads)
                traces[first : first + size] = found

        with threadpool_limits(1, "blas") if threads > 1 else nullcontext():
            map_in_threads(run_share, threads)
        return traces

    def _build_batch(self, shots: Shots) -> ShotBatch:
        width = self.medium.dims + 1
        distinct, rows = np.unique(shots.receivers.reshape(-1, width), axis=0, return_inverse=True)
        sources = self._build_point_matrix(shots.sources.reshape(-1, width))
        known, receivers = self._last_receivers
        if not np.array_equal(known, distinct):
            receivers = self._build_point_matrix(distinct)
            self._last_receivers = distinct, receivers
        return ShotBatch(sources, shots.wavelets, receivers, rows.reshape(len(shots), -1))

    def _build_point_matrix(self, points: Array) -> csr_array:
        positions, fields = points[:, :-1], points[:, -1].astype(int)
        blocks = [
            self.model.build_point_matrix(self.medium, self.layout, positions[fields == f], f)
            for f in np.unique(fields).tolist()
        ]
        return csr_array(vstack(blocks, "csr")[np.argsort(np.argsort(fields, stable=True))])


def _differentiate_samples(values: Array, interval: float) -> Array:
    """Return the time derivative along the last axis, by differences of order 16."""
    stencil = stencils.compute_centred_weights(1, 16)
    weights = [stencil.get(k, 0.0) / interval for k in range(-8, 9)]
    return np.asarray(correlate1d(values, weights, mode="constant"))
