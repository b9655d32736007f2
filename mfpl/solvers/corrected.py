"""Solvers of the form u_next = base(u) + increment(u)."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from mfpl.backends.backend import DEFAULT_BACKEND, Backend
from mfpl.backends.runner import PythonRunner, Runner
from mfpl.ir import Grid, Values
from mfpl.solvers.custom import CustomNetworkSolver, CustomSolver
from mfpl.solvers.elliptic import EllipticSolver
from mfpl.solvers.explicit import ExplicitSolver, add_steps
from mfpl.solvers.solver import Solver, StepFunction, UserCode, bind_library

if TYPE_CHECKING:
    Part = Solver
else:
    Part = Annotated[
        ExplicitSolver | EllipticSolver | CustomSolver | CustomNetworkSolver,
        Field(discriminator="kind"),
    ]


def add_increment(base: Solver, increment: Solver) -> Solver:
    """Return the solver for `base + increment`: a single explicit one if both have steps."""
    if base.steps and increment.steps:
        return ExplicitSolver.from_steps(
            increment.description, [add_steps(base.steps[0], s) for s in increment.steps]
        )
    return SumSolver(increment.description, base, increment)


@dataclass(frozen=True)
class SumSolver(Solver):
    """A solver that runs `base` and `increment` separately, and adds their results.

    An increment with more fields than the base reads the base's elliptic names too.
    """

    description: str
    base: Part
    increment: Part
    kind: Literal["sum"] = "sum"

    @property
    def grid(self) -> Grid:  # type: ignore[override]
        return self.base.grid

    @property
    def dt(self) -> float:  # type: ignore[override]
        return self.base.dt

    @property
    def fields(self) -> int:  # type: ignore[override]
        return self.base.fields

    @property
    def levels(self) -> int:
        return self.increment.levels

    @property
    def unsupported_reason(self) -> str:
        return (self.increment if self.base.steps else self.base).unsupported_reason

    @property
    def min_nodes(self) -> int:
        return max(self.base.min_nodes, self.increment.min_nodes)

    @property
    def positional(self) -> bool:
        return self.base.positional or self.increment.positional

    @property
    def needs(self) -> frozenset[str]:
        return self.base.needs | self.increment.needs

    def attach_user_code(self, code: UserCode) -> Solver:
        return replace(
            self,
            base=self.base.attach_user_code(code),
            increment=self.increment.attach_user_code(code),
        )

    def is_valid(self, parameters: int) -> bool:
        parts = (self.base, self.increment)
        layouts = [(self.grid, self.fields)]
        if isinstance(self.base, EllipticSolver) and self.levels == 1:
            layouts.append((self.base.rate.grid, self.base.rate.fields))
        return (self.increment.grid, self.increment.fields) in layouts and all(
            p.is_valid(parameters) for p in parts
        )

    def shorten_classical_step(self, fraction: float) -> Solver | None:
        return self.base.shorten_classical_step(fraction)

    def estimate_work(self, steps: int) -> float:
        return self.base.estimate_work(steps) + self.increment.estimate_work(steps)

    def count_flops(self, steps: int) -> int | None:
        base, increment = (part.count_flops(steps) for part in (self.base, self.increment))
        return None if base is None or increment is None else base + increment

    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        return self._combine_step_functions(
            self.base.build_step_function(shape), self.increment.build_step_function(shape), shape
        )

    def build_runner(
        self,
        samples: int,
        shape: tuple[int, ...] | None = None,
        backend: Backend = DEFAULT_BACKEND,
    ) -> Runner:
        """Return a runner that adds the results of each part's own runner."""
        shape = shape or self.grid.shape
        base, increment = (
            _wrap_runner(part.build_runner(samples, shape, backend))
            for part in (self.base, self.increment)
        )
        step_function = self._combine_step_functions(base, increment, shape)
        grid = self.grid.resize_to(shape)
        return PythonRunner(
            bind_library(step_function, np), grid, self.dt, self.levels, backend.dtype
        )

    def _combine_step_functions(
        self, base: StepFunction, increment: StepFunction, shape: tuple[int, ...]
    ) -> StepFunction:
        """Return the step function that adds `increment` to `base` at the non-Dirichlet nodes."""
        inside = ~self.grid.resize_to(shape).get_dirichlet_mask()
        extend = self.base.build_extension(shape) if self.increment.fields > self.fields else None

        def advance_state(
            state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
        ) -> Values:
            read = extend(state, ends, n, t, xp, forcing) if extend else state
            change = increment(read, ends, n, t, xp, forcing)[:, : self.fields]
            change = xp.where(xp.asarray(inside, device=state.device), change, 0.0)
            return base(state[:, : self.fields], ends, n, t, xp, forcing) + change

        return advance_state


def _wrap_runner(runner: Runner) -> StepFunction:
    """Return a NumPy-only step function that takes one step with `runner`."""
    return lambda state, ends, n, t, xp, forcing: runner.advance_one_step(
        state, ends, n, t, forcing
    )
