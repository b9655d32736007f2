"""Leapfrog steps for waves, with the dispersion in time removed by warping the frequency axis.

A step of dt turns the angular frequency w into (2 / dt) asin(w dt / 2), whatever the medium. So a
wavelet is mapped to those frequencies before the run, and the traces are mapped back after it.
"""

from functools import lru_cache
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from mfpl.backends.backend import Backend
from mfpl.backends.recurrence import Injection
from mfpl.ir import Array
from mfpl.schemes.survey.shots import ShotBatch
from mfpl.schemes.survey.system import System

PASS_BAND = 1.2  # times `max_frequency`; a cosine taper runs from there to `STOP_BAND`
STOP_BAND = 1.6
LEAD_PERIODS = 1.0  # at `max_frequency`, simulated before the first sample and after the last
TAIL_PERIODS = 3.0


class TimeWarp(NamedTuple):
    """`inject` is (steps, samples). `extract` is (samples, records), `stride` steps apart."""

    inject: Array
    extract: Array
    stride: int


@lru_cache(4)
def build_time_warp(dt: float, max_frequency: float, interval: float, count: int) -> TimeWarp:
    """Return the maps between `count` samples, `interval` apart, and leapfrog steps of `dt`."""
    stride = max(int(1 / (2.4 * STOP_BAND * max_frequency * dt)), 1)
    last = (count - 1) * interval
    span = last + (LEAD_PERIODS + TAIL_PERIODS) / max_frequency
    times = dt * np.arange(stride * ceil(span / (stride * dt))) - LEAD_PERIODS / max_frequency
    spacing = np.pi / (1.2 * span)
    top = min(2 * np.pi * STOP_BAND * max_frequency, np.pi / interval)
    omega = np.arange(spacing / 2, top, spacing)
    band = (omega / (2 * np.pi * max_frequency) - PASS_BAND) / (STOP_BAND - PASS_BAND)
    weights = _compute_taper(band) * spacing / np.pi
    warped = 2 / dt * np.arcsin(omega * dt / 2)

    def build_waves(t: Array, frequencies: Array, factors: Array | float = 1.0) -> Array:
        phases = np.outer(t, frequencies)
        return np.hstack([np.cos(phases) * factors, np.sin(phases) * factors])

    samples = build_waves(interval * np.arange(count), omega)
    inject = interval * build_waves(times, warped, weights / np.cos(warped * dt / 2)) @ samples.T
    recorded = times[::stride] + stride * dt
    window = stride * dt * _compute_taper((recorded - last) * max_frequency / TAIL_PERIODS)
    return TimeWarp(inject, samples @ build_waves(recorded, warped, weights).T * window, stride)


class WavePropagator:
    """Computes traces for one system. The layers' dissipation is a backward difference."""

    def __init__(self, system: System, dt: float, max_frequency: float, backend: Backend) -> None:
        self.dt, self.max_frequency, self.memory = dt, max_frequency, backend.memory
        half_loss = system.loss * dt / 2
        self.gain = dt**2 / (system.mass * (1 + half_loss))
        kept = (1 - half_loss) / (1 + half_loss)
        damping = diags_array(self.gain / dt) @ system.dissipation
        previous = csr_array(damping - diags_array(kept))
        current = csr_array(
            diags_array(-self.gain) @ system.stiffness + (diags_array(1 + kept) - damping)
        )
        if np.dtype(backend.dtype) == np.float32:
            _round_with_exact_sums(current, previous)
        self.runner = backend.build_recurrence(current, previous)
        self.min_batch_size, self.batch_size = self.runner.min_lanes, self.runner.max_lanes

    def count_flops(self, duration: float) -> int:
        """Return the FLOPs of one shot that lasts `duration`."""
        padding = (LEAD_PERIODS + TAIL_PERIODS) / self.max_frequency
        return self.runner.flops * ceil((duration + padding) / self.dt)

    def compute_traces(
        self, batch: ShotBatch, interval: float, adjoint: bool, threads: int
    ) -> Array:
        """Return the traces of `batch`, shaped (shots, receivers, samples).

        With `adjoint`, apply the transposed map in time. By reciprocity, a batch whose sources and
        receivers are swapped then gives the exact gradient.
        """
        dtype = self.runner.dtype
        shot_count, _, count = batch.wavelets.shape
        inject, extract, stride = build_time_warp(self.dt, self.max_frequency, interval, count)
        wavelets = batch.wavelets.reshape(-1, count).T
        if adjoint:
            amplitudes = np.zeros((len(inject), wavelets.shape[1]))
            amplitudes[::stride] = extract.T[::-1] @ wavelets
            extract, stride = inject.T[:, ::-1], 1
        else:
            amplitudes = inject @ wavelets
        lanes = np.arange(shot_count).repeat(batch.wavelets.shape[1])
        sources, scale = self.build_injection(batch.sources, lanes, amplitudes)
        state = self.runner.allocate_state(shot_count)
        steps = range(0, len(inject), stride)
        records = self.runner.record_steps(state, steps, sources, batch.receivers, threads)
        upload = self.memory.upload
        own = records[:, upload(batch.receiver_rows), upload(np.arange(shot_count)[:, None])]
        traces = own.reshape(len(own), -1).T @ upload(np.asarray(scale * extract.T, dtype))
        return self.memory.download(traces.reshape(shot_count, -1, count))

    def build_injection(
        self, points: csr_array, lanes: Array, amplitudes: Array
    ) -> tuple[Injection, float]:
        """Return the rows of `points` as sources of a size near 1, and their true size.

        `amplitudes` is shaped (steps, points), or (steps, 1) for one wavelet at all points.
        """
        entries = points.tocsc().tocoo()
        weights = entries.data * self.gain[entries.col]
        sizes = [float(abs(x).max(initial=0)) for x in (weights, amplitudes)]
        indices = (entries.col, lanes[entries.row], entries.row % amplitudes.shape[1])
        nodes, own_lanes, channels = (np.asarray(x, np.int32) for x in indices)
        weights, amplitudes = (
            np.ascontiguousarray(x / (size or 1), self.runner.dtype)
            for x, size in zip((weights, amplitudes), sizes, strict=True)
        )
        return Injection(nodes, own_lanes, channels, weights, amplitudes), prod(sizes)


def _round_with_exact_sums(current: csr_array, previous: csr_array) -> None:
    """Round the weights in place to float32 values that keep each row's sum over both matrices.

    On a fine grid, an error of 1e-7 in that sum would change the wave speed noticeably.
    """
    unit = 2.0**-22
    total = np.round((current.sum(1) + previous.sum(1)) / unit) * unit
    for matrix in (current, previous):
        matrix.data /= unit
        np.round(matrix.data, out=matrix.data)
        matrix.data *= unit
    current.setdiag(current.diagonal() + total - current.sum(1) - previous.sum(1))


def _compute_taper(fraction: Array) -> Array:
    return np.asarray(np.cos(np.pi / 2 * fraction.clip(0, 1)) ** 2)
