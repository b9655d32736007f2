"""Runge-Kutta steps of finite differences, with elliptic names solved by FFT at each stage."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import log2
from types import ModuleType
from typing import Literal

import numpy as np

from mfpl.backends.cpu.runner import CompiledRunner
from mfpl.ir import Evaluator, Grid, Step, Values, convert_like, is_valid_step
from mfpl.ir.transforms import RealTransform, invert_operator
from mfpl.solvers.solver import PER_STEP, Solver, StepFunction

TIME_PER_FLOP = 4  # relative to a compiled step's
Operator = tuple[tuple[tuple[int, ...], float], ...]  # coefficients, by the orders of a derivative


@dataclass(frozen=True)
class EllipticSolver(Solver):
    """`repeats` Runge-Kutta steps of the rule `time`, which together last `dt`.

    `rate` and `source` read the fields and then the elliptic names. The first outputs of `rate` are
    the fields' rates. The last ones of `source` equal `operators` applied to the names.
    """

    description: str
    grid: Grid
    dt: float
    fields: int
    rate: Step
    source: Step
    operators: tuple[Operator, ...]
    time: str
    repeats: int = 1
    kind: Literal["elliptic"] = "elliptic"

    @property
    def unsupported_reason(self) -> str:
        return "its elliptic equations read the whole grid"

    @property
    def min_nodes(self) -> int:
        return max(self.rate.min_nodes, self.source.min_nodes, 3)

    @property
    def positional(self) -> bool:
        return self.rate.positional or self.source.positional

    @property
    def has_potential(self) -> bool:
        """Whether some operator consists of derivatives alone, as a stream function's does."""
        return any(all(any(orders) for orders, _ in operator) for operator in self.operators)

    @property
    def stage_count(self) -> int:
        from mfpl.discretization import TABLEAUX

        return self.repeats * len(TABLEAUX[self.time].rows)

    def repeat_step(self, count: int) -> Solver:
        return replace(self, dt=count * self.dt, repeats=count * self.repeats)

    def shorten_classical_step(self, fraction: float) -> Solver:
        return replace(self, dt=fraction * self.dt)

    def count_flops(self, steps: int) -> int:
        size = self.grid.size
        solves = len(self.operators) * (self.source.flops + size * (5 * log2(size) + 3))
        return round(steps * self.stage_count * (solves + self.rate.flops + 4 * self.fields * size))

    def estimate_work(self, steps: int) -> float:
        return TIME_PER_FLOP * self.count_flops(steps) + PER_STEP * steps * self.stage_count

    def is_valid(self, parameters: int) -> bool:
        from mfpl.discretization import TABLEAUX

        count = self.fields + len(self.operators)
        layouts = {(s.grid, s.channels, s.fields) for s in (self.rate, self.source)}
        return (
            self.grid.periodic
            and layouts == {(self.grid.widen_to(count), count, count)}
            and all(is_valid_step(s, parameters) for s in (self.rate, self.source))
            and all(len(orders) == self.grid.dims for own in self.operators for orders, _ in own)
            and self.time in TABLEAUX
            and self.repeats > 0
        )

    def extend_state(self, state: Values, xp: ModuleType, forcing: Values) -> Values:
        """Return `state`, on the solver's own grid, with the elliptic names at time 0 appended."""
        return _get_extension(self)(state, None, 0, 0.0, xp, forcing)

    def build_extension(self, shape: tuple[int, ...]) -> StepFunction:
        grid = self.grid.resize_to(shape)
        compute_source, transform = _bind_step(self.source.resize_to(shape)), RealTransform(grid)
        inverses = [invert_operator(operator, transform.waves) for operator in self.operators]

        def extend_state(
            state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
        ) -> Values:
            planes = [state[:, f] for f in range(self.fields)] + [0 * state[:, 0]] * len(inverses)
            for k, inverse in enumerate(inverses, self.fields):
                source = compute_source(xp.stack(planes, 1), None, n, t, xp, forcing)[:, k]
                modes = transform.to_modes(source, xp) * xp.asarray(inverse, device=state.device)
                planes[k] = convert_like(transform.to_values(modes, xp), state, xp)
            return xp.stack(planes, 1)

        return extend_state

    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        from mfpl.discretization import TABLEAUX

        extend_state, compute_rate = (
            self.build_extension(shape),
            _bind_step(self.rate.resize_to(shape)),
        )
        dt = self.dt / self.repeats

        def advance_state(
            state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
        ) -> Values:
            def compute_rates(stage: Values, fraction: float) -> Values:
                arguments = (None, n, t + fraction * dt, xp, forcing)
                return [
                    compute_rate(extend_state(stage[0], *arguments), *arguments)[:, : self.fields]
                ]

            for _ in range(self.repeats):
                (state,) = TABLEAUX[self.time].advance_fields([state], dt, compute_rates)
                t = t + dt
            return state

        return advance_state


@lru_cache(4)
def _get_extension(solver: EllipticSolver) -> StepFunction:
    return solver.build_extension(solver.grid.shape)


def _bind_step(step: Step) -> StepFunction:
    """Return `step` as a function, which is compiled for NumPy."""
    evaluator = Evaluator(step)
    get_runner = cache(lambda samples, dtype: CompiledRunner([step], samples, 1, dtype))

    def apply_step(
        state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
    ) -> Values:
        if xp is not np:
            return evaluator(state, None, t, xp, forcing)
        return get_runner(len(state), state.dtype).advance_state(
            state, range(1), None, None, t, forcing
        )

    return apply_step
