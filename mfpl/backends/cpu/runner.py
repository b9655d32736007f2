"""Run a compiled step many times, and distribute the work over threads."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np
from numpy.typing import DTypeLike

from mfpl.backends.cpu.compiler import compile_step
from mfpl.backends.cpu.driver import Program, Scratch, Task, Tiles, compile_time_loop
from mfpl.backends.cpu.machine import CACHE_LINE
from mfpl.backends.cpu.tiling import DEPTH, Tiling
from mfpl.backends.runner import (
    BOUNDARY_VALUES,
    WORK_PER_CALL,
    RunInputs,
    Runner,
    get_frame_spacing,
)
from mfpl.backends.threads import get_thread_count, map_in_threads
from mfpl.ir import Array, Step

WORK_PER_THREAD = 2_000_000  # FLOPs below which a thread costs more than it saves
NO_BOUNDARY = np.empty((1, 0, 1, 1))


class CompiledRunner(Runner):
    """A runner that advances `samples` states with compiled kernels, on up to `threads` threads.

    `steps` are a step and, if it has older levels, the start-up step that fills them.
    `is_single_step` tells that each call takes one step.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        samples: int,
        threads: int | None = None,
        dtype: DTypeLike = np.float64,
        is_single_step: bool = False,
    ) -> None:
        step, grid = steps[0], steps[0].grid
        super().__init__(grid, step.dt, step.levels, dtype)
        self.threads = threads or get_thread_count()
        self.flops = max(step.flops, grid.size) * samples
        self.tiling = tiling = (
            Tiling.from_single_step(step, self.dtype.itemsize)
            if is_single_step
            else Tiling.from_steps(steps, samples, self.dtype.itemsize, self.threads)
        )
        self.jobs = ceil(len(tiling.tiles) * samples / tiling.lanes)
        self._shape = (samples, step.channels, *grid.shape)
        self._nothing = np.empty(0, self.dtype)

        plane = prod(tiling.padded)
        given = (
            tiling.split_planes(step.build_static_planes(tiling.halo))
            if step.positional
            else np.empty((1, 0))
        )
        self._tiles = Tiles(
            tiling.list_load_runs(),
            tiling.list_store_runs(),
            tiling.list_dirichlet_runs(),
            np.array(given, self.dtype),
        )
        self._geometry = [*tiling.shape, *tiling.strides, tiling.origin, plane, 1, 1]
        self._wavefront = tiling.build_wavefront()
        # The kernels must stay referenced, because the program holds only their addresses.
        self._kernels = [compile_step(s, tiling.lanes, self.dtype) for s in steps]
        main, start = self._kernels[0], self._kernels[-1]
        self._program = Program(
            step=main.address,
            step_weights=main.weights.ctypes.data,
            start=start.address,
            start_weights=start.weights.ctypes.data,
            start_steps=step.levels - 1,
            fields=step.fields,
            channels=step.channels,
            samples=samples,
            nodes=grid.size,
            lanes=tiling.lanes,
            plane=plane,
        )
        planes = 2 * step.channels + max(main.work_planes, start.work_planes)
        self._capacity = planes * plane + 5 * CACHE_LINE // self.dtype.itemsize
        self._given = samples * step.fields * (grid.size - grid.computed)
        self._parameters = max(
            (a.index + 1 for s in step.parts for a in s.assignments if a.op == "parameter"),
            default=0,
        )
        self._march = compile_time_loop(self.dtype.name)

    def run_steps(self, state: Array, steps: range, inputs: RunInputs) -> Array:
        boundary, frames, time, forcing = inputs
        assert state.shape == self._shape  # the compiled code checks nothing
        tiled = len(self.tiling.tiles) > 1
        chunk = self.tiling.block if tiled else ceil(WORK_PER_CALL / self.flops)
        if boundary is not None:
            chunk = min(chunk, ceil(BOUNDARY_VALUES / self._given))
        saved, every = self._nothing, get_frame_spacing(steps, frames)
        if frames is not None:
            frames[:, 0] = state[:, : self._program.fields]
            saved = frames.reshape(-1)
        parameters = (
            self._nothing[None] if forcing is None else np.ascontiguousarray(forcing, self.dtype)
        )
        assert parameters.shape[1] >= self._parameters
        buffers = [np.empty(state.size, self.dtype) for _ in range(2 if len(steps) > chunk else 1)]
        source = np.ascontiguousarray(state, self.dtype).reshape(-1)
        for index, first in enumerate(steps[::chunk]):
            stop, target = min(first + chunk, steps.stop), buffers[index % 2]
            ends = NO_BOUNDARY if boundary is None else np.asarray(boundary(first, stop), float)
            self._distribute_jobs(
                Task(
                    source,
                    target,
                    saved,
                    ends,
                    parameters,
                    first,
                    stop,
                    every,
                    steps.start,
                    time,
                    self.dt,
                )
            )
            source = target
        return source.reshape(state.shape)

    def _distribute_jobs(self, task: Task) -> None:
        """Run all jobs of `task`, divided evenly among as many threads as the work justifies."""
        work = self.flops * (task.stop - task.first)
        threads = max(min(self.threads, self.jobs, work // WORK_PER_THREAD), 1)
        cuts = [self.jobs * k // threads for k in range(threads + 1)]
        map_in_threads(lambda k: self._run_jobs(task, (cuts[k], cuts[k + 1])), threads)

    def _run_jobs(self, task: Task, jobs: tuple[int, int]) -> None:
        """Run `task` for the jobs in [jobs[0], jobs[1]) on this thread, with new working memory."""
        own = Scratch(
            np.zeros(self._capacity, self.dtype),
            np.array(self._geometry, np.int64),
            np.empty(DEPTH, np.int64),
        )
        self._march(self._program, self._wavefront, self._tiles, task, jobs, own)
