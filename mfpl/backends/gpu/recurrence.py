"""The sparse three-level recurrence as one Triton kernel, for all stencils."""

from math import ceil

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from torch import Tensor

from mfpl.backends.gpu import device as gpu
from mfpl.backends.gpu.synchronization import wait_for_programs
from mfpl.backends.memory import Memory
from mfpl.backends.recurrence import Diagonals, Injection, RecurrenceRunner

LANE_COUNTS = (8, 64)
TILE_BYTES = 16384  # of a slice's rows, in all lanes
WARPS = 8
REGISTERS = 64  # per thread, at which this many programs fit a multiprocessor:
PROGRAMS_PER_MULTIPROCESSOR = 4
SIZES = (
    "first_step",
    "record_count",
    "stride",
    "node_count",
    "receiver_count",
    "wavelet_length",
    "channel_count",
)


@triton.jit
def _multiply_slice(
    total: tl.tensor, matrix: tl.tuple, index: tl.tensor, x: tl.tensor
) -> tl.tensor:
    """Return `total` plus slice `index` of `matrix` times the state, whose own rows are at `x`."""
    starts, offsets, values = matrix
    rows = tl.arange(0, total.shape[0])
    for j in tl.range(tl.load(starts + index), tl.load(starts + index + 1), loop_unroll_factor=2):
        weights = tl.load(values + j * total.shape[0] + rows)
        total += weights[:, None] * tl.load(x + tl.load(offsets + j) * total.shape[1])
    return total


@triton.jit(do_not_specialize=SIZES)
def _run_steps(
    state: tl.tensor,
    level_size: tl.tensor,
    current: tl.tuple,
    previous: tl.tuple,
    sources: tl.tuple,
    receivers: tl.tuple,
    records: tl.tensor,
    counter: tl.tensor,
    first_step: tl.tensor,
    record_count: tl.tensor,
    stride: tl.tensor,
    node_count: tl.tensor,
    receiver_count: tl.tensor,
    wavelet_length: tl.tensor,
    channel_count: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """From step `first_step`, take `stride` steps for each of `record_count` records."""
    source_starts, targets, channels, source_weights, amplitudes = sources
    receiver_starts, columns, receiver_weights = receivers
    program, programs = tl.program_id(0), tl.num_programs(0)
    lanes = tl.arange(0, LANES)
    tile = tl.arange(0, ROWS)[:, None] * LANES + lanes
    for record in range(record_count):
        end = (first_step + (record + 1) * stride).to(tl.int64)
        for n in range(end - stride, end):
            new = state + (n + 1) % 3 * level_size
            for index in range(program, tl.cdiv(node_count, ROWS), programs):
                first = tl.cast(index, tl.int64) * (ROWS * LANES)
                total = tl.zeros([ROWS, LANES], state.dtype.element_ty)
                total = _multiply_slice(
                    total, current, index, state + n % 3 * level_size + first + tile
                )
                total = _multiply_slice(
                    total, previous, index, state + (n + 2) % 3 * level_size + first + tile
                )
                tl.store(new + first + tile, total)
                stop = tl.load(source_starts + index + 1) * (n < wavelet_length)
                for start in range(tl.load(source_starts + index), stop, 256):
                    tl.debug_barrier()
                    k = tl.minimum(start + tl.arange(0, 256), stop - 1)
                    added = tl.load(amplitudes + n * channel_count + tl.load(channels + k))
                    added *= tl.load(source_weights + k)
                    tl.atomic_add(
                        new + tl.load(targets + k),
                        added,
                        start + tl.arange(0, 256) < stop,
                        "relaxed",
                    )
            wait_for_programs(counter, programs)
        for row in range(program, receiver_count, programs):
            last = tl.load(receiver_starts + row + 1)
            terms = tl.zeros([32, LANES], state.dtype.element_ty)
            for entry in range(tl.load(receiver_starts + row), last, 32):
                entries = entry + tl.arange(0, 32)
                nodes = tl.load(columns + entries, entries < last, 0)
                values = tl.load(state + end % 3 * level_size + nodes[:, None] * LANES + lanes)
                terms += tl.load(receiver_weights + entries, entries < last, 0)[:, None] * values
            position = (tl.cast(record, tl.int64) * receiver_count + row) * LANES
            tl.store(records + position + lanes, tl.sum(terms, 0))


class GpuRecurrence(RecurrenceRunner):
    """The recurrence on a GPU. Each level has rows of zeros around it, which diagonals may read."""

    def __init__(self, current: csr_array, previous: csr_array, dtype: DTypeLike) -> None:
        super().__init__(current, previous, dtype)
        self.device = gpu.get_device()
        self.memory = Memory(torch, self.device)
        self.matrices = (current, previous)
        self.margin = TILE_BYTES // 16
        lane_bytes = 3 * self.node_count * self.dtype.itemsize
        fitting = (n for n in LANE_COUNTS if n * lane_bytes < gpu.get_batch_bytes(self.device))
        self.min_lanes, self.max_lanes = LANE_COUNTS[0], max(fitting, default=LANE_COUNTS[0])
        self._diagonals: dict[int, list[Diagonals]] = {}  # by the height of a slice

    def allocate_state(self, shot_count: int) -> Tensor:
        lanes = min(n for n in LANE_COUNTS if n >= shot_count)
        shape = (3, self.node_count + 2 * self.margin, lanes)
        levels = torch.zeros(shape, dtype=getattr(torch, self.dtype.name), device=self.device)
        return levels[:, self.margin : -self.margin]

    def record_steps(
        self,
        state: Tensor,
        steps: range,
        sources: Injection,
        receivers: csr_array,
        threads: int = 1,
    ) -> Tensor:
        lanes, upload = state.shape[2], self.memory.upload
        height = TILE_BYTES // (lanes * self.dtype.itemsize)
        if height not in self._diagonals:
            self._diagonals[height] = [
                Diagonals.from_matrix(x, height, self.dtype, self.memory) for x in self.matrices
            ]
        bounds = height * np.arange(ceil(self.node_count / height) + 1)
        targets = sources.nodes.astype(int) * lanes + sources.lanes
        injection = (np.searchsorted(sources.nodes, bounds), targets, *sources[2:])
        readout = (
            receivers.indptr.astype(int),
            receivers.indices.astype(int),
            receivers.data.astype(self.dtype),
        )
        matrices = [
            *map(tuple, self._diagonals[height]),
            *(tuple(map(upload, x)) for x in (injection, readout)),
        ]
        records = state.new_empty(len(steps), receivers.shape[0], lanes)
        programs = gpu.count_multiprocessors(self.device)
        programs = (
            min(programs * PROGRAMS_PER_MULTIPROCESSOR, len(bounds) - 1) if programs > 1 else 1
        )
        chunk = ceil(gpu.WORK_PER_LAUNCH / (self.flops * lanes * steps.step))
        for first in range(0, len(steps), chunk):
            part = records[first : first + chunk]
            gpu.launch_kernel(
                _run_steps,
                programs,
                *(state, state.stride(0), *matrices, part, upload(np.zeros(1, int))),
                *(steps[first], len(part), steps.step, self.node_count, receivers.shape[0]),
                *sources.amplitudes.shape,
                ROWS=height,
                LANES=lanes,
                num_warps=WARPS,
                maxnreg=REGISTERS,
                launch_cooperative_grid=True,
            )
        return records
