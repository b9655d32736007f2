"""The interface that runs a scheme on one shape of state, and its implementation in Python."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mfpl.backends.memory import HOST, Memory
from mfpl.errors import InputError
from mfpl.ir import Array, Grid, Values, convert_like

# Dirichlet values after each of the steps [first, stop): (samples or 1, steps, fields, nodes).
Boundary = Callable[[int, int], Array]
# Maps (state before step n, next Dirichlet values on the grid, n, t, forcing) to the new fields.
Move = Callable[[Values, Values, int, float, Values], Values]
BOUNDARY_VALUES = 2**20  # the most Dirichlet values in memory at once
WORK_PER_CALL = 2e10  # FLOPs between two returns to Python, where signals are handled


class RunInputs(NamedTuple):
    """What may change from one call of a runner to the next, without a new compilation."""

    boundary: Boundary | None
    frames: Array | None
    time: float
    forcing: Array | None


class Runner(ABC):
    """The time loop of one scheme, for states shaped (samples, levels * fields, *grid)."""

    def __init__(self, grid: Grid, dt: float, levels: int, dtype: DTypeLike) -> None:
        self.grid, self.dt, self.levels, self.dtype = grid, dt, levels, np.dtype(dtype)
        self.mask = grid.get_dirichlet_mask()

    def build_state(self, initial: Array) -> Array:
        """Return the state whose levels all equal `initial`, shaped (samples, fields, *grid)."""
        stacked = initial if self.levels == 1 else np.concatenate([initial] * self.levels, 1)
        return np.ascontiguousarray(stacked, self.dtype)

    def advance_state(
        self,
        state: Array,
        steps: range,
        boundary: Boundary | None = None,
        frames: Array | None = None,
        time: float = 0.0,
        forcing: Array | None = None,
    ) -> Array:
        """Return the state after `steps`, of which step 0 starts at `time`.

        `state` is shaped (samples, levels * fields, *grid). Without `boundary`, ends stay constant.
        `frames`, shaped (samples, count, fields, *grid), receives evenly spaced states, the first
        and last included. `forcing`, shaped (samples, count), holds the parameters.
        """
        if state.shape[2:] != self.grid.shape:
            raise InputError(f"the state has shape {state.shape}, and the grid {self.grid.shape}")
        if forcing is not None and len(forcing) != len(state):
            raise InputError(f"there are {len(forcing)} rows of parameters for {len(state)} states")
        if frames is not None and not (frames.flags.c_contiguous and frames.dtype == self.dtype):
            raise InputError(f"frames must be a contiguous {self.dtype} array, not {frames.dtype}")
        return self.run_steps(state, steps, RunInputs(boundary, frames, time, forcing))

    @abstractmethod
    def run_steps(self, state: Array, steps: range, inputs: RunInputs) -> Array:
        """Do the work of `advance_state`, whose arguments have been validated."""

    def advance_one_step(
        self, state: Array, ends: Array, n: int, time: float, forcing: Array | None = None
    ) -> Array:
        """Return the fields after step `n`, which starts from `state` at `time`.

        The result is shaped (samples, fields, *grid), as is `ends`, which holds its Dirichlet
        values.
        """
        values = ends[:, None][..., self.mask]
        boundary = (lambda _first, _stop: values) if values.size else None
        new = self.advance_state(
            state, range(n, n + 1), boundary, None, time - n * self.dt, forcing
        )
        return new[:, : ends.shape[1]]


class PythonRunner(Runner):
    """A runner that calls the Python function `move` for each step, with arrays in `memory`."""

    def __init__(
        self,
        move: Move,
        grid: Grid,
        dt: float,
        levels: int,
        dtype: DTypeLike,
        memory: Memory = HOST,
    ) -> None:
        super().__init__(grid, dt, levels, dtype)
        self.move, self.memory = move, memory

    def run_steps(self, state: Values, steps: range, inputs: RunInputs) -> Array:
        boundary, frames, time, forcing = inputs
        memory, xp = self.memory, self.memory.xp
        fields, every = state.shape[1] // self.levels, get_frame_spacing(steps, frames)
        chunk = max(BOUNDARY_VALUES // state.size, 1)
        if frames is not None:
            frames[:, 0] = state[:, :fields]
        state = np.asarray(state, self.dtype)
        ends, mask, state = map(memory.upload, (state[:, :fields].copy(), self.mask, state))
        forcing = None if forcing is None else memory.upload(forcing)
        for done, n in enumerate(steps):
            if boundary is not None:
                if done % chunk == 0:
                    table = memory.upload(
                        np.asarray(boundary(n, min(n + chunk, steps.stop)), self.dtype)
                    )
                ends[..., mask] = table[:, done % chunk]
            with np.errstate(all="ignore"):
                new = self.move(state, ends, n, time + n * self.dt, forcing)
            new = convert_like(new, ends, xp)
            state = xp.concatenate([new, state[:, :-fields]], 1) if self.levels > 1 else new
            if frames is not None and (done + 1) % every == 0:
                frames[:, (done + 1) // every] = memory.download(new)
        return memory.download(state)


def get_frame_spacing(steps: range, frames: Array | None) -> int:
    """Return the number of steps between two `frames`; without frames, `len(steps)`."""
    return len(steps) if frames is None else len(steps) // max(frames.shape[1] - 1, 1)
