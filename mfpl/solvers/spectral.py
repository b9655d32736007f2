"""The Fourier spectral method, with the exponential integrators of Cox and Matthews.

For u_t = L u + N(u), L is the part with constant coefficients, which is solved exactly. N is
computed on the grid, and its shortest waves are taken out by Hou and Li's smooth filter.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mfpl.backends.backend import DEFAULT_BACKEND, Backend
from mfpl.backends.runner import RunInputs, Runner, get_frame_spacing
from mfpl.backends.threads import get_thread_count, map_in_threads
from mfpl.ir import Array, Grid
from mfpl.solvers.solver import PER_STEP, Solver, StepFunction

if TYPE_CHECKING:
    from mfpl.discretization.fourier import FourierStep

TIME_PER_FLOP = 4  # relative to a compiled step's
CHUNK_VALUES = 2**14  # of the samples that advance together, and stay in the cache


@dataclass(frozen=True)
class SpectralSolver(Solver):
    """The Fourier spectral solver on a periodic grid, of order `order` in time."""

    description: str
    grid: Grid
    dt: float
    fields: int
    order: Literal[2, 4]
    equation: dict[str, Any]  # the keys of its file that say what the right-hand sides are
    kind: Literal["spectral"] = "spectral"

    @property
    def positional(self) -> bool:
        return self._own.equation.positional

    def shorten_classical_step(self, fraction: float) -> Solver:
        return replace(self, dt=fraction * self.dt)

    def count_flops(self, steps: int) -> int:
        return self._own.count_flops(steps)

    def estimate_work(self, steps: int) -> float:
        calls = 1 if self._own.is_exact else steps * self.order
        return TIME_PER_FLOP * self.count_flops(steps) + PER_STEP / 8 * calls

    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        step = self._get_step(shape)
        return lambda state, ends, n, t, xp, forcing: step.advance_fields(state, t, 1, xp, forcing)

    def build_runner(
        self, samples: int, shape: tuple[int, ...] | None = None, backend: Backend = DEFAULT_BACKEND
    ) -> Runner:
        return SpectralRunner(self._get_step(shape or self.grid.shape), backend)

    def is_valid(self, parameters: int) -> bool:
        rhs = self.equation.get("rhs")
        return self.grid.periodic and isinstance(rhs, dict) and len(rhs) == self.fields

    @cached_property
    def _own(self) -> FourierStep:
        return self._build_fourier_step(self.grid)

    def _get_step(self, shape: tuple[int, ...]) -> FourierStep:
        is_own = shape == self.grid.shape
        return self._own if is_own else self._build_fourier_step(self.grid.resize_to(shape))

    def _build_fourier_step(self, grid: Grid) -> FourierStep:
        # Imported here, so that other schemes run without SymPy.
        from mfpl.discretization.fourier import FourierStep
        from mfpl.equations import read_equation

        return FourierStep(read_equation(self.equation), grid, self.dt, self.order)


class SpectralRunner(Runner):
    """A runner that stays in Fourier space from one frame to the next."""

    def __init__(self, step: FourierStep, backend: Backend) -> None:
        super().__init__(step.grid, step.dt, 1, backend.dtype)
        self.step, self.memory = step, backend.memory
        self.threads = backend.threads or get_thread_count()
        self.chunk_size = ceil(CHUNK_VALUES * backend.batch_factor**1.5 / step.grid.size)

    def run_steps(self, state: Array, steps: range, inputs: RunInputs) -> Array:
        _, frames, time, forcing = inputs
        memory, every = self.memory, get_frame_spacing(steps, frames) or 1
        result = np.empty(state.shape, self.dtype)
        starts = range(0, len(state), self.chunk_size)
        threads = min(self.threads, len(starts))

        def run_share(thread: int) -> None:
            for rows in (slice(k, k + self.chunk_size) for k in starts[thread::threads]):
                u = memory.upload(np.asarray(state[rows], self.dtype))
                parameters = None if forcing is None else memory.upload(forcing[rows])
                for k, n in enumerate(steps[::every], 1):
                    with np.errstate(all="ignore"):
                        u = self.step.advance_fields(
                            u, time + n * self.dt, every, memory.xp, parameters
                        )
                    if frames is not None:
                        frames[rows, k] = memory.download(u)
                result[rows] = memory.download(u)

        if frames is not None:
            frames[:, 0] = state
        map_in_threads(run_share, threads)
        return result
