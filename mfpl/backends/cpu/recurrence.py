"""The sparse three-level recurrence, compiled once for all stencils, with shots in vector lanes.

Several steps cross the slices as one wavefront, which stays in the cache.
"""

from functools import cache
from math import ceil
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from mfpl.backends.cpu.compiler import build_with_disk_cache, compute_cache_key
from mfpl.backends.cpu.slice_product import SLICE_ROWS, DiagonalRuns, multiply_slice
from mfpl.backends.memory import HOST
from mfpl.backends.recurrence import Diagonals, Injection, RecurrenceRunner
from mfpl.backends.threads import map_in_threads
from mfpl.ir import Array
from mfpl.storage import get_cache_directory

NARROW_ROW = 32  # bytes of one node's lanes
WIDE_ROW = 64
WAVEFRONT_BYTES = 6_000_000
WORK_PER_THREAD = 10**8  # FLOPs between two waits, below which a thread saves nothing


@register_jitable
def _multiply_slices(target: Array, first: int, stop: int, products: Any) -> None:
    if target.strides[0] == WIDE_ROW:
        for index in range(first, stop):
            multiply_slice(target, index, products, WIDE_ROW)
    else:
        for index in range(first, stop):
            multiply_slice(target, index, products, NARROW_ROW)


def _run_trapezoid(
    state: Array,
    matrices: tuple[DiagonalRuns, DiagonalRuns],
    sources: Injection,
    steps: tuple[int, int],
    bounds: tuple[int, int, int, int],
    reach: int,
    cursors: Array,
) -> None:
    """Take the `steps` (first, count) on the slices within `bounds`; each reads `reach` others.

    `bounds` are the first and the last slice plus 1, each followed by its change per step.
    `cursors` hold, per step, the first entry of `sources` within its slices.
    """
    (first, count), (start, start_change, stop, stop_change) = steps, bounds
    current, previous = matrices
    height = stop - start if count == 1 else reach
    for front in range(start, stop + (count - 1) * (reach + stop_change), max(height, 1)):
        for k in range(count):
            n = first + k
            low = max(front - k * reach, start + k * start_change)
            high = min(front - k * reach + height, stop + k * stop_change)
            new = state[(n + 1) % 3]
            now = (current.starts, current.offsets, current.values, current.lengths, state[n % 3])
            old = (
                previous.starts,
                previous.offsets,
                previous.values,
                previous.lengths,
                state[(n + 2) % 3],
            )
            _multiply_slices(new, low, high, (now, old))
            j = cursors[k]
            while n < len(sources.amplitudes) and j < len(sources.nodes):
                if sources.nodes[j] >= high * SLICE_ROWS:
                    break
                amplitude = sources.amplitudes[n, sources.channels[j]]
                new[sources.nodes[j], sources.lanes[j]] += sources.weights[j] * amplitude
                j += 1
            cursors[k] = j


@cache
def _compile_trapezoid(precision: str) -> Any:
    real = getattr(types, precision)
    indices = types.int32[::1]
    signature = types.void(
        real[:, :, :],
        types.UniTuple(
            types.NamedTuple([types.int64[::1], indices, real[:, ::1], indices], DiagonalRuns), 2
        ),
        types.NamedTuple([indices, indices, indices, real[::1], real[:, ::1]], Injection),
        types.UniTuple(types.int64, 2),
        types.UniTuple(types.int64, 4),
        types.int64,
        types.int64[::1],
    )
    options: Any = {"nogil": True, "error_model": "numpy", "_nrt": False}
    compiled: Any = build_with_disk_cache(
        lambda cache: numba.njit(signature, cache=cache, **options)(_run_trapezoid),
        get_cache_directory() / "kernels" / f"driver_{compute_cache_key('recurrence', precision)}",
    )
    return compiled.overloads[signature.args].entry_point  # this skips the dispatch on types


class CompiledRecurrence(RecurrenceRunner):
    """The recurrence on the CPU. Threads share a large grid."""

    def __init__(self, current: csr_array, previous: csr_array, dtype: DTypeLike) -> None:
        super().__init__(current, previous, dtype)
        self.matrices = tuple(
            DiagonalRuns.from_diagonals(Diagonals.from_matrix(x, SLICE_ROWS, dtype, HOST))
            for x in (current, previous)
        )
        self.reach = max(int(abs(x.offsets).max()) for x in self.matrices) // SLICE_ROWS + 1
        self.min_lanes = NARROW_ROW // self.dtype.itemsize
        self.max_lanes = WIDE_ROW // self.dtype.itemsize
        self._kernel = _compile_trapezoid(self.dtype.name)

    def allocate_state(self, shot_count: int) -> Array:
        size = NARROW_ROW if shot_count * self.dtype.itemsize <= NARROW_ROW else WIDE_ROW
        rows = self.node_count + 4 * SLICE_ROWS
        memory = np.zeros(3 * rows * size + WIDE_ROW, np.uint8)
        aligned = memory[-memory.ctypes.data % WIDE_ROW :][: 3 * rows * size]
        return aligned.view(self.dtype).reshape(3, rows, -1)[:, 2 * SLICE_ROWS : -2 * SLICE_ROWS]

    def record_steps(
        self, state: Array, steps: range, sources: Injection, receivers: csr_array, threads: int = 1
    ) -> Array:
        assert state.shape[1] == self.node_count  # no index is checked
        records = np.empty((len(steps), receivers.shape[0], state.shape[2]), self.dtype)
        readout, slice_count = receivers.astype(self.dtype), len(self.matrices[0].starts) - 1
        row_bytes = 3 * state[0, 0].nbytes + self.dtype.itemsize * self.flops / 2 / self.node_count
        depth = max(int(WAVEFRONT_BYTES / (self.reach * SLICE_ROWS * row_bytes)) - 2, 1)
        depth = min(depth, steps.step)
        work = self.flops * state.shape[2] * depth
        threads = max(min(threads, work // WORK_PER_THREAD, slice_count // (8 * self.reach)), 1)
        if threads > 1:  # the triangles between the threads' parts must not meet
            depth = min(depth, slice_count // (4 * self.reach * threads))
        depth = ceil(steps.step / ceil(steps.step / depth))
        cuts = [slice_count * k // threads for k in range(threads + 1)]
        for record, first in zip(records, steps, strict=True):
            end = first + steps.step
            for n in range(first, end, depth):
                self._advance_parts(state, sources, (n, min(depth, end - n)), cuts)
            record[:] = readout @ state[end % 3]
        return records

    def _advance_parts(
        self, state: Array, sources: Injection, steps: tuple[int, int], cuts: list[int]
    ) -> None:
        """Take `steps` between `cuts`, in parts that shrink; then in the triangles they leave."""
        reach, last = self.reach, len(cuts) - 2

        def run_within(*bounds: int) -> None:
            starts = SLICE_ROWS * (bounds[0] + bounds[1] * np.arange(steps[1]))
            cursors = np.searchsorted(sources.nodes, starts.astype(np.int32))
            self._kernel(state, self.matrices, sources, steps, bounds, reach, cursors)

        map_in_threads(
            lambda k: run_within(cuts[k], reach * (k > 0), cuts[k + 1], -reach * (k < last)),
            last + 1,
        )
        if last and steps[1] > 1:
            map_in_threads(lambda k: run_within(cuts[k + 1], -reach, cuts[k + 1], reach), last)
