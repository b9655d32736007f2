"""Run a step's Triton kernel on batches of states that fit the GPU's memory."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from mfpl.backends.gpu import device as gpu
from mfpl.backends.gpu.compiler import compile_step, skip_coalescing
from mfpl.backends.memory import Memory
from mfpl.backends.runner import BOUNDARY_VALUES, RunInputs, Runner, get_frame_spacing
from mfpl.errors import InputError
from mfpl.ir import Array, Step

SMALL_GRID = 2048  # nodes
SMALL_BLOCK = {"BLOCK": 128, "num_warps": 4}
LARGE_BLOCK = {"BLOCK": 1024, "num_warps": 16}
MAX_PARTS = 256  # as many as `share_maximum` reads
MAX_SIMULATION_VALUES = 2**31  # within one simulation, indices have 32 bits


class GpuRunner(Runner):
    """A runner whose simulations each take one or more programs of a launch.

    `steps` are a step and, if it has older levels, the start-up step that fills them.
    """

    def __init__(self, steps: Sequence[Step], dtype: DTypeLike) -> None:
        step, grid = steps[0], steps[0].grid
        super().__init__(grid, step.dt, step.levels, dtype)
        self.device = gpu.get_device()
        self.memory = Memory(torch, self.device)
        self.flops, self.fields = max(step.flops, grid.size), step.fields
        self.kernels = [compile_step(s, self.dtype) for s in steps]
        self.weights = [self._upload(kernel.weights) for kernel in self.kernels]
        halo = max(s.halo for s in steps)
        self.padded = tuple(n + 2 * halo for n in grid.shape)
        self.inside: Any = (..., *(slice(halo, halo + n) for n in grid.shape))
        plane = prod(self.padded)
        strides = [prod(self.padded[a + 1 :]) for a in range(grid.dims)]
        self.geometry = [*grid.shape, *strides[:-1], halo * sum(strides), plane]
        self.state_size = step.channels * plane
        self.work_size = max(1, *(kernel.work_planes for kernel in self.kernels)) * plane
        if max(self.state_size, self.work_size) >= MAX_SIMULATION_VALUES:
            raise InputError(f"a grid of {grid.size} nodes is too large for this scheme on a GPU")
        self.given = self._upload(
            step.build_static_planes(halo) if step.positional else np.zeros(1)
        )
        nodes = np.flatnonzero(np.pad(self.mask, halo))
        self.end_nodes = self.memory.upload(
            (plane * np.arange(step.fields)[:, None] + nodes).ravel()
        )
        self.options = SMALL_BLOCK if grid.size <= SMALL_GRID else LARGE_BLOCK

    @skip_coalescing()
    def run_steps(self, state: Array, steps: range, inputs: RunInputs) -> Array:
        sample_bytes = (3 * self.state_size + self.work_size) * self.dtype.itemsize
        size = max(int(gpu.get_batch_bytes(self.device) / sample_bytes), 1)
        result = np.empty(state.shape, self.dtype)
        every = get_frame_spacing(steps, inputs.frames) or 1
        for first in range(0, len(state), size):
            rows = slice(first, first + size)
            for done, current in self._iterate_states(state[rows], rows, steps, inputs):
                if inputs.frames is not None and done % every == 0:
                    torch.from_numpy(inputs.frames)[rows, done // every] = current[:, : self.fields]
            torch.from_numpy(result)[rows] = current
        return result

    def _iterate_states(
        self, state: Array, rows: slice, steps: range, inputs: RunInputs
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield the number of steps done and the state, at first and after each launch."""
        boundary, frames, time, forcing = inputs
        count, initial = len(state), self._upload(state)
        states = initial.new_zeros(2, *state.shape[:2], *self.padded)
        states[self.inside] = initial
        yield 0, initial
        parameters = self._upload(np.zeros((count, 1)) if forcing is None else forcing[rows])
        parts = min(gpu.count_multiprocessors(self.device) // count, MAX_PARTS)
        parts = max(min(parts, self.grid.size // self.options["BLOCK"] // 2), 1)
        end_count = len(self.end_nodes) if boundary else 0
        sizes = [parts, count, self.state_size, self.work_size, parameters.shape[1], end_count]
        table, table_size = initial, 0
        work, maxima = initial.new_zeros(count, self.work_size), initial.new_empty(count * parts)
        geometry = self.memory.upload(np.array([*sizes, *self.geometry]))
        clock = self.memory.upload(np.array([time, self.dt], float))
        longest = ceil(gpu.WORK_PER_LAUNCH / self.flops / max(count, 256))
        longest = (
            min(longest, ceil(BOUNDARY_VALUES / (end_count * count))) if end_count else longest
        )
        every, first, started = get_frame_spacing(steps, frames), steps.start, self.levels - 1
        while first < steps.stop:
            stop = min(first + min(longest, every - (first - steps.start) % every), steps.stop)
            stop, index = (min(stop, started), -1) if first < started else (stop, 0)
            if boundary:
                values = boundary(first, stop)
                table = self._upload(values[rows] if len(values) > 1 else values)
                table_size = values[0].size * (len(values) > 1)
            gpu.launch_kernel(
                self.kernels[index].function,
                count * parts,
                *(states, work, self.given, self.weights[index], parameters, table),
                *(self.end_nodes, geometry, clock, geometry.new_zeros(count), maxima),
                *(first, stop, max(steps.start, started), first, table_size),
                launch_cooperative_grid=parts > 1,
                **self.options,
            )
            first = stop
            yield stop - steps.start, states[stop % 2][self.inside]

    def _upload(self, values: Array) -> Tensor:
        tensor: Tensor = self.memory.upload(np.asarray(values, self.dtype))
        return tensor
