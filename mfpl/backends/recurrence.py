"""The interface that runs a sparse three-level recurrence, with shots side by side in lanes.

A weight is loaded once for all lanes, and an offset once for all rows of a slice.
"""

from abc import ABC, abstractmethod
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from mfpl.backends.memory import Memory
from mfpl.ir import Array, Values

ENTRIES_AT_ONCE = 2**20


class Injection(NamedTuple):
    """Sorted by node: step n adds `weights * amplitudes[n, channels]` at `nodes` and `lanes`."""

    nodes: Array
    lanes: Array
    channels: Array
    weights: Array
    amplitudes: Array


class Diagonals(NamedTuple):
    """A matrix in slices of equally many rows, each stored as its non-empty diagonals.

    Those of slice s start at `starts[s]`. Diagonal j has `values[j]`, and reads the rows at
    `offsets[j]` from its own; so it may read up to one slice beyond the state's ends.
    """

    starts: Values
    offsets: Values
    values: Values

    @classmethod
    def from_matrix(
        cls, matrix: csr_array, height: int, dtype: DTypeLike, memory: Memory
    ) -> Diagonals:
        """Return the square `matrix` in slices of `height` rows, in `memory`."""
        xp, upload, size = memory.xp, memory.upload, matrix.shape[0]
        chunk = height * ceil(ENTRIES_AT_ONCE * size / (matrix.nnz + size) / height)
        counts, offsets, values = [upload(np.zeros(1, int))], [], []
        for first in range(0, size, chunk):
            starts = matrix.indptr[first : first + chunk + 1]
            entries = slice(starts[0], starts[-1])
            data = upload(matrix.data[entries].astype(dtype))
            rows = xp.bincount(upload(starts[1:] - starts[0]), None, len(data)).cumsum(0)[
                : len(data)
            ]
            shifts = upload(matrix.indices[entries]) - rows
            lowest = int(shifts.min())  # no row of a survey is empty
            is_used = xp.bincount(shifts - lowest) > 0
            distinct = xp.where(is_used)[0] + (lowest - first)
            keys = rows // height * len(distinct) + (is_used.cumsum(0) - 1)[shifts - lowest]
            is_present = (
                xp.bincount(keys, None, ceil((len(starts) - 1) / height) * len(distinct)) > 0
            )
            counts.append(is_present.reshape(-1, len(distinct)).sum(1))
            offsets.append(distinct[xp.where(is_present)[0] % len(distinct)])
            values.append(
                xp.zeros((len(offsets[-1]), height), dtype=data.dtype, device=memory.device)
            )
            values[-1][(is_present.cumsum(0) - 1)[keys], rows % height] = data
        narrow = xp.asarray(xp.concatenate(offsets), dtype=xp.int32)
        return cls(xp.concatenate(counts).cumsum(0), narrow, xp.concatenate(values))


class RecurrenceRunner(ABC):
    """Runs x[n + 1] = `current` x[n] + `previous` x[n - 1] + sources, with square matrices.

    The state is shaped (3, nodes, lanes), and holds level n at index n % 3.
    """

    min_lanes: int  # fewer shots take no less time
    max_lanes: int

    def __init__(self, current: csr_array, previous: csr_array, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.node_count = int(current.shape[0])
        self.flops = 2 * int(current.nnz + previous.nnz)  # of one step of one lane

    @abstractmethod
    def allocate_state(self, shot_count: int) -> Values:
        """Return a state at rest, with at least `shot_count` lanes; at most `max_lanes`."""

    @abstractmethod
    def record_steps(
        self,
        state: Values,
        steps: range,
        sources: Injection,
        receivers: csr_array,
        threads: int = 1,
    ) -> Values:
        """Advance `state` in place, and return `receivers @ x` after each `steps.step` steps.

        The result is shaped (len(steps), receivers, lanes), and lies in the state's memory.
        Sources end with their amplitudes. The CPU may use up to `threads` threads.
        """
