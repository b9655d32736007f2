"""The interface of all solvers. Each is plain data, and is stored as such."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, ClassVar, Protocol, TypeVar

from pydantic import Field, SkipValidation

from mfpl.backends import runner
from mfpl.backends.backend import DEFAULT_BACKEND, Backend
from mfpl.backends.memory import HOST
from mfpl.backends.runner import PythonRunner, Runner
from mfpl.errors import InputError
from mfpl.ir import Grid, Step, Values

UNCOMPILED = 8  # the time per FLOP of an uncompiled step, relative to a compiled one
PER_STEP = 4000  # Python's overhead per step and simulation in a batch, in FLOPs
UNKNOWN_FLOPS = 200  # assumed for users' code, per value and step

T = TypeVar("T")  # pydantic ignores `exclude` inside a `type` alias
Unstored = Annotated[T | None, SkipValidation, Field(exclude=True)]
# One time step, from a float64 torch tensor shaped (samples, fields, *grid) to the next.
Function = Callable[[Values], Values]


class StepFunction(Protocol):
    """One time step in whole-array operations of `xp`, which is NumPy or torch."""

    def __call__(
        self, state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
    ) -> Values:
        """Return the fields after step `n`, which starts from `state` at time `t`.

        `state` is shaped (samples, channels, *grid), and `forcing` (samples, parameters). The
        result is shaped (samples, fields, *grid), as is `ends`, which holds its Dirichlet values.
        """


def bind_library(step_function: StepFunction, xp: ModuleType) -> runner.Move:
    """Return `step_function` with its argument `xp` bound."""
    return lambda state, ends, n, t, forcing: step_function(state, ends, n, t, xp, forcing)


@dataclass(frozen=True)
class UserCode:
    """A user's LF solver and network class, which no file stores and the user passes again."""

    lf: Function | None = None
    network: type | None = None


class Solver(ABC):
    """A method that advances `fields` fields on `grid` by `dt` per step."""

    description: str
    grid: Grid
    dt: float
    fields: int
    runs_on_gpu: ClassVar[bool] = True

    @abstractmethod
    def count_flops(self, steps: int) -> int | None:
        """Return the FLOPs of one simulation of `steps` steps, or `None` if it runs user code."""

    @abstractmethod
    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        """Return the step function for a grid of `shape` nodes; with torch it is differentiable."""

    def estimate_work(self, steps: int) -> float:
        """Return the estimated run time of a simulation of `steps` steps, in compiled FLOPs."""
        flops = self.count_flops(steps) or UNKNOWN_FLOPS * self.fields * self.grid.size * steps
        return UNCOMPILED * flops + PER_STEP * steps

    @property
    def levels(self) -> int:
        """The number of time levels that a step reads."""
        return 1

    @property
    def steps(self) -> tuple[Step, ...]:
        """The solver as a step and any start-up step; empty if it has no such form."""
        return ()

    @property
    def unsupported_reason(self) -> str:
        """The reason why `steps` is empty, as a clause for messages."""
        return "each of its steps reads the whole grid"

    @property
    def linear_step(self) -> Step | None:
        """The solver's step if it is linear with constant coefficients, else `None`."""
        return self.steps[0] if self.steps and self.steps[0].linear else None

    @property
    def is_adaptive(self) -> bool:
        """Whether the step uses adaptive substepping, and so may have any length."""
        return bool(self.steps and self.steps[0].substepping)

    @property
    def min_nodes(self) -> int:
        """The smallest number of nodes per axis on which it is defined."""
        return max((step.min_nodes for step in self.steps), default=3)

    @property
    def positional(self) -> bool:
        """Whether the result depends on the nodes' coordinates or on per-node arrays."""
        return any(step.positional for step in self.steps)

    @property
    def needs(self) -> frozenset[str]:
        """The names of the `UserCode` attributes that the solver calls."""
        return frozenset()

    def repeat_step(self, count: int) -> Solver:
        """Return the solver whose step is `count` of this one's."""
        raise InputError("fidelity.steps and fidelity.base do not apply to your own solver")

    def shorten_classical_step(self, fraction: float) -> Solver | None:
        """Return the classical part with `fraction` of the step, if it can take any length."""
        return None

    def build_extension(self, shape: tuple[int, ...]) -> StepFunction | None:
        """Return the function that appends the elliptic names to a state, if there are any."""
        return None

    def attach_user_code(self, code: UserCode) -> Solver:
        """Return this solver with the parts of `code` that it needs attached."""
        return self

    def is_valid(self, parameters: int) -> bool:
        """Return whether this solver from a file is safe to run with `parameters` parameters."""
        return True

    def build_runner(
        self,
        samples: int,
        shape: tuple[int, ...] | None = None,
        backend: Backend = DEFAULT_BACKEND,
    ) -> Runner:
        """Return a runner for `samples` states of the grid `shape`; by default the solver's."""
        grid = self.grid.resize_to(shape or self.grid.shape)
        memory = backend.memory if self.runs_on_gpu else HOST
        step_function = bind_library(self.build_step_function(grid.shape), memory.xp)
        return PythonRunner(step_function, grid, self.dt, self.levels, backend.dtype, memory)
