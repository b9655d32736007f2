"""The rollouts in which a solver must stay bounded before a run stores it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mfpl.data.rough_states import RoughStates
from mfpl.evaluation.frames import Benchmark, Frames
from mfpl.evaluation.long_run import HORIZONS, LongRun
from mfpl.ir import Array
from mfpl.solvers import Solver

LONG_RUN_WORK = 3e9  # FLOPs that set the number of trajectories; at least two run
MAX_LONG_RUN_WORK = 4e10  # FLOPs beyond which the rollouts get shorter
ROUGH_FRAMES = 32
ROUGH_MARGIN = 1.0  # beyond each end of a field's range, as a fraction of its width


@dataclass(frozen=True)
class SafetyCheck:
    """Checks that compare a solver's range of values with those of `lf` and `validation`."""

    validation: Benchmark
    lf: Solver
    _long_runs: dict[tuple[int, int], LongRun] = field(default_factory=dict)

    def passes_rollouts(self, solver: Solver) -> bool:
        """Return whether `solver` stays bounded from rough states and in long rollouts."""
        return self.passes_rough_states(solver) and self._passes_long_run(solver)

    def passes_rough_states(self, solver: Solver) -> bool:
        """Return whether `solver` stays near LF's range over one horizon from steps and noise."""
        reference = self._lf_ranges
        usable = np.isfinite(reference).all((0, 2))  # where LF blows up, nothing is known
        if not usable.any():
            return True
        known = np.concatenate(
            [reference[:, usable], self.validation.truth.compute_ranges().T[:, None]], 1
        )
        low = known[0].min(0)
        high = known[1].max(0)
        # In a system, one field may be the derivative of a step, which grows with the refinement.
        refinement = self.lf.grid.axes[0].dx / solver.grid.axes[0].dx if solver.fields > 1 else 1
        margin = ROUGH_MARGIN * max(refinement, 1) * (high - low) + 1e-9 * abs(known).max((0, 1))
        lowest, highest = self._compute_rough_ranges(solver)[:, usable]
        return bool(((lowest >= low - margin) & (highest <= high + margin)).all())

    def _passes_long_run(self, solver: Solver) -> bool:
        cases = self.validation.limit_to_budget(solver, LONG_RUN_WORK / HORIZONS)
        work = cases.frames.estimate_work(solver) * len(cases)
        horizons = int(np.clip(MAX_LONG_RUN_WORK / work, 2, HORIZONS))
        key = (len(cases), horizons)
        long_run = self._long_runs.setdefault(key, LongRun(cases, self.lf, horizons))
        return not long_run.find_out_of_range_fields(long_run.run_solver(solver))

    @cached_property
    def _lf_ranges(self) -> Array:
        return self._compute_rough_ranges(self.lf)

    def _compute_rough_ranges(self, solver: Solver) -> Array:
        """Return the minimum and maximum of each rollout, shaped (2, samples, fields)."""
        frames = self.validation.frames
        steps = frames.count_steps(solver)
        stride = max(steps // ROUGH_FRAMES, 1)
        frames = Frames(frames.grid, stride * solver.dt, steps // stride, frames.start)
        values = frames.solve_cases(
            solver, RoughStates.from_trajectories(self.validation.truth)
        ).values
        axes = (1, *range(3, values.ndim))
        return np.stack([values.min(axes), values.max(axes)])
