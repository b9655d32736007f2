"""The interface of a back end, and the back ends by device name."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mfpl.backends.cpu.runner import CompiledRunner
from mfpl.backends.cpu.sweeps import build_sweep_runner, needs_tiled_sweeps
from mfpl.backends.memory import HOST, Memory
from mfpl.backends.runner import PythonRunner, Runner
from mfpl.errors import InputError
from mfpl.ir import Array, Evaluator, Step

if TYPE_CHECKING:  # these import SciPy, which only surveys need
    from scipy.sparse import csr_array

    from mfpl.backends.recurrence import RecurrenceRunner

MIN_GPU_WORK = 2e9  # FLOPs, below which the CPU is done before a GPU's kernel is compiled


@dataclass(frozen=True)
class Backend(ABC):
    """Runs steps in the precision `dtype`, on `threads` threads; by default on all cores."""

    dtype: DTypeLike = np.float64
    threads: int | None = None
    batch_factor: ClassVar = 1  # the size of a batch that fills it, relative to one CPU thread's

    @property
    def memory(self) -> Memory:
        """Where array code runs beside the runners."""
        return HOST

    @abstractmethod
    def build_runner(self, steps: Sequence[Step], samples: int) -> Runner:
        """Return a runner for states shaped (samples, channels, *grid).

        `steps` are a step and, if it reads older time levels, the start-up step that fills them.
        """

    def build_recurrence(self, current: csr_array, previous: csr_array) -> RecurrenceRunner:
        """Return the runner of a survey's recurrence with these matrices."""
        from mfpl.backends.cpu.recurrence import CompiledRecurrence

        return CompiledRecurrence(current, previous, self.dtype)


class CpuBackend(Backend):
    """The back end that compiles each step with Numba."""

    def build_runner(self, steps: Sequence[Step], samples: int) -> Runner:
        if needs_tiled_sweeps(steps[0]):
            return build_sweep_runner(steps[0], samples, self.threads, self.dtype)
        return CompiledRunner(steps, samples, self.threads, self.dtype)


@dataclass(frozen=True)
class GpuBackend(Backend):
    """The back end that compiles each step with Triton. Without a GPU it raises `InputError`."""

    threads: int | None = 1
    batch_factor: ClassVar = 128

    def __post_init__(self) -> None:
        self.memory  # noqa: B018

    @property
    def memory(self) -> Memory:
        import torch

        from mfpl.backends.gpu.device import get_device

        return Memory(torch, get_device())

    def build_runner(self, steps: Sequence[Step], samples: int) -> Runner:
        from mfpl.backends.gpu.runner import GpuRunner

        return GpuRunner(steps, self.dtype)

    def build_recurrence(self, current: csr_array, previous: csr_array) -> RecurrenceRunner:
        from mfpl.backends.gpu.recurrence import GpuRecurrence

        return GpuRecurrence(current, previous, self.dtype)


class ReferenceBackend(Backend):
    """The back end that evaluates each step with NumPy operations, and compiles nothing."""

    def build_runner(self, steps: Sequence[Step], samples: int) -> Runner:
        evaluators = [Evaluator(step) for step in steps]
        step = steps[0]

        def advance_once(u: Array, ends: Array, n: int, t: float, forcing: Array | None) -> Array:
            evaluator = evaluators[-1 if n < step.levels - 1 else 0]
            return np.asarray(evaluator(u, ends, t, np, forcing, dt=runner.dt))

        runner = PythonRunner(advance_once, step.grid, step.dt, step.levels, self.dtype)
        return runner


BACKENDS: dict[str, type[Backend]] = {
    "cpu": CpuBackend,
    "cuda": GpuBackend,
    "reference": ReferenceBackend,
}
DEFAULT_BACKEND = CpuBackend()
_RUN_BACKEND: ContextVar[Backend] = ContextVar("run_backend", default=DEFAULT_BACKEND)


def build_backend(device: str, dtype: DTypeLike = np.float64) -> Backend:
    """Return the back end named `device`, or raise `InputError`."""
    if device not in BACKENDS:
        raise InputError(f"device is {device!r}; choose from {', '.join(BACKENDS)}")
    return BACKENDS[device](dtype)


def choose_device(accelerator: str) -> str:
    """Return the name of the back end for Lightning's `accelerator`."""
    if accelerator == "auto":
        import torch

        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cuda" if accelerator in ("gpu", "cuda") else "cpu"


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Make `backend` that of the run within the block."""
    token = _RUN_BACKEND.set(backend)
    try:
        yield
    finally:
        _RUN_BACKEND.reset(token)


def get_run_backend(work: float = np.inf) -> Backend:
    """Return the back end of the present run, or the CPU's for a `work` of few FLOPs."""
    return _RUN_BACKEND.get() if work >= MIN_GPU_WORK else DEFAULT_BACKEND
