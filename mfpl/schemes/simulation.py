"""One call of `simulate` or `stream`: its whole steps, and the fraction of a step that ends it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpl.backends.backend import CpuBackend
from mfpl.backends.runner import Boundary, PythonRunner, Runner
from mfpl.errors import BlowUpError
from mfpl.ir import Array, Evaluator, Grid, Step
from mfpl.schemes import arguments
from mfpl.solvers import Solver


@dataclass(frozen=True)
class Simulation:
    """The runner, length, boundary values and parameters of one simulation."""

    solver: Solver
    substep: Step | None
    runner: Runner
    steps: int
    fraction: float  # of one more step
    build_boundary: Callable[[float, float], Boundary | None]  # from a start time and a step
    t0: float
    forcing: Array | None
    grid: Grid
    boundary: Boundary | None

    def advance_checked(self, state: Array, steps: range, frames: Array | None = None) -> Array:
        """Return the state after `steps`, or raise `BlowUpError` with the step that failed."""
        final = self.advance_unchecked(state, steps, frames)
        if not np.isfinite(final).all():
            raise self.locate_blow_up(state, steps)
        return final

    def advance_unchecked(self, state: Array, steps: range, frames: Array | None = None) -> Array:
        """Return the state after `steps`, even if not finite, and fill `frames` if it is given."""
        return self.runner.advance_state(state, steps, self.boundary, frames, self.t0, self.forcing)

    def locate_blow_up(self, state: Array, steps: range) -> BlowUpError:
        """Return an error naming the first of `steps` from `state` whose result is not finite.

        It is found by bisection, so that the time loop need not check.
        """
        arguments.require_finite(state, "u0")
        while len(steps) > 1:
            early = steps[: len(steps) // 2]
            ahead = self.advance_unchecked(state, early)
            if np.isfinite(ahead).all():
                state = ahead
                steps = steps[len(early) :]
            else:
                steps = early
        time = self.t0 + steps.stop * self.runner.dt
        return BlowUpError(f"the simulation blew up at step {steps.stop} (t = {time:.6g})")

    def advance_fraction(self, state: Array) -> Array:
        """Return the fields `fraction` of a step after `state`, the result of the whole steps.

        A classical method covers the fraction, and its defect over a whole step is corrected in
        proportion. So the result tends to the scheme's own at both ends of the step.
        """
        fields = state[:, : self.solver.fields]
        if not self.fraction:
            return fields
        if not self.solver.steps and self.solver.shorten_classical_step(1.0) == self.solver:
            return self._run_substeps(fields, self.fraction)
        whole = self.advance_checked(state, range(self.steps, self.steps + 1))[
            :, : self.solver.fields
        ]
        defect = whole - self._run_substeps(fields, 1.0)
        return self._run_substeps(fields, self.fraction) + self.fraction * defect

    def _run_substeps(self, fields: Array, fraction: float) -> Array:
        """Return `fields` advanced by `fraction` of a step with a classical method, if any."""
        if solver := self.solver.shorten_classical_step(fraction):
            runner = solver.build_runner(
                len(fields), self.grid.shape, CpuBackend(self.runner.dtype)
            )
            return self._run_from_last_step(runner, fields, 1)
        if self.substep is None:  # then `advance_fraction` interpolates linearly
            return fields
        evaluate = Evaluator(self.substep.resize_to(self.grid.shape))
        runner = PythonRunner(
            lambda u, ends, _, t, forcing: evaluate(u, ends, t, np, forcing, np.array(fraction)),
            self.grid,
            fraction * self.substep.dt,
            1,
            self.runner.dtype,
        )
        return self._run_from_last_step(runner, fields, round(self.solver.dt / self.substep.dt))

    def _run_from_last_step(self, runner: Runner, fields: Array, count: int) -> Array:
        """Return `fields` after `count` steps of `runner`, from the time of the last whole step."""
        start = self.t0 + self.steps * self.runner.dt
        boundary = self.build_boundary(start, runner.dt)
        return runner.advance_state(fields, range(count), boundary, None, start, self.forcing)
