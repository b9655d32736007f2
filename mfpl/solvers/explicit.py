"""The solver that consists only of steps, and so can be compiled and exported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Literal

from mfpl.backends.backend import DEFAULT_BACKEND, Backend
from mfpl.backends.runner import Runner
from mfpl.ir import Evaluator, Graph, Grid, Step, Values, is_valid_step
from mfpl.solvers.solver import Solver, StepFunction

PASS = 2  # FLOPs that take as long as loading and storing a value once


@dataclass(frozen=True)
class ExplicitSolver(Solver):
    """A solver given by an explicit `step`; `start` runs until all its time levels are filled."""

    description: str
    step: Step
    start: Step | None = None
    kind: Literal["explicit"] = "explicit"

    @classmethod
    def from_steps(cls, description: str, steps: Sequence[Step]) -> ExplicitSolver:
        """Return the solver for `steps`: a step and, optionally, its start-up step."""
        return cls(description, steps[0], steps[1] if len(steps) > 1 else None)

    @property
    def grid(self) -> Grid:  # type: ignore[override]
        return self.step.grid

    @property
    def dt(self) -> float:  # type: ignore[override]
        return self.step.dt

    @property
    def fields(self) -> int:  # type: ignore[override]
        return self.step.fields

    @property
    def levels(self) -> int:
        return self.step.levels

    @property
    def steps(self) -> tuple[Step, ...]:
        return (self.step, self.start) if self.start else (self.step,)

    def repeat_step(self, count: int) -> Solver:
        return ExplicitSolver(self.description, self.step.repeat_step(count))

    def count_flops(self, steps: int) -> int:
        starting = min(self.levels - 1, steps)
        later = self.step.flops * (steps - starting)
        return self.step.setup_flops + starting * self.steps[-1].flops + later

    def estimate_work(self, steps: int) -> float:
        own, inner = self.step, self.step.inner
        passes: float = len(own.plan.passes) + (
            own.repeats * len(inner.plan.passes) if inner else 0
        )
        if own.substepping:
            passes += own.substepping.sweep_count * sum(
                len(s.plan.passes) + 2 for s in own.substepping.sweeps
            )
        return self.count_flops(steps) + PASS * passes * self.fields * self.grid.size * steps

    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        evaluators = [Evaluator(step.resize_to(shape)) for step in self.steps]
        starting = self.levels - 1

        def advance_state(
            state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
        ) -> Values:
            return evaluators[-1 if n < starting else 0](state, ends, t, xp, forcing)

        return advance_state

    def build_runner(
        self,
        samples: int,
        shape: tuple[int, ...] | None = None,
        backend: Backend = DEFAULT_BACKEND,
    ) -> Runner:
        steps = [step.resize_to(shape or self.grid.shape) for step in self.steps]
        return backend.build_runner(steps, samples)

    def is_valid(self, parameters: int) -> bool:
        layouts = {(step.grid, step.levels, step.fields) for step in self.steps}
        has_start = len(self.steps) == min(self.levels, 2)
        return (
            has_start
            and len(layouts) == 1
            and all(is_valid_step(s, parameters) for s in self.steps)
        )


def add_steps(base: Step, increment: Step) -> Step:
    """Return one step whose outputs are the sums of those of `base` and `increment`."""
    graph = Graph(base.grid.dims)
    # An increment's inner sums are not folded, because they would then be computed repeatedly.
    parts = zip(base.record_into(graph), increment.record_into(graph, fold=False), strict=True)
    assignments, outputs = graph.extract_assignments([u + change for u, change in parts])
    step = replace(base, assignments=assignments, outputs=outputs, levels=increment.levels)
    return replace(step, edges=increment.edges, edge_datum=increment.edge_datum).fold_if_cheaper()
