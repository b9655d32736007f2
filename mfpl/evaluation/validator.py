"""Model selection, on the validation trajectories alone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfpl.data.metrics import compute_field_errors
from mfpl.evaluation.frames import Benchmark
from mfpl.evaluation.problem import Problem
from mfpl.evaluation.safety import SafetyCheck
from mfpl.ir import Array
from mfpl.solvers import Solver

WORK = 3e9  # FLOPs for one validation


@dataclass(frozen=True)
class Validator:
    """The validation error that ranks weights, and the checks that they must pass to be kept."""

    teacher_benchmark: Benchmark  # against the teacher
    truth: Benchmark
    lf: Solver

    @classmethod
    def from_problem(cls, problem: Problem, network_flops: float) -> Validator:
        """Return a validator with as many validation trajectories as fit in `WORK`, at least 2.

        `network_flops` is the correction's cost per node and LF step.
        """
        teacher_benchmark = replace(
            problem.benchmarks["validation"],
            cases=problem.validation,
            truth=problem.validation,
            exact=False,
        )
        frames, lf = teacher_benchmark.frames, problem.lf
        work = frames.estimate_work(lf) + network_flops * lf.grid.size * frames.count_steps(lf)
        teacher_benchmark = teacher_benchmark[: max(int(WORK / work), 2)]
        return cls(
            teacher_benchmark,
            problem.benchmarks["validation"][: len(teacher_benchmark)],
            problem.lf,
        )

    def compute_error(self, solver: Solver) -> float:
        """Return `solver`'s rollout error against the teacher; infinity for non-finite weights."""
        return (
            self.teacher_benchmark.compute_error(solver)
            if all(step.finite for step in solver.steps)
            else np.inf
        )

    def passes_validation(self, solver: Solver) -> bool:
        """Return whether `solver` beats LF in a field, is worse in none, and stays bounded."""
        noise = 1e-12 * abs(self.truth.truth.compute_ranges()[: self.truth.fields]).max(1)
        errors = self._compute_field_errors(solver)
        if not ((errors <= self._of_lf + noise).all() and (errors < 0.999 * self._of_lf).any()):
            return False
        return self._safety.passes_rollouts(solver)

    def _compute_field_errors(self, solver: Solver) -> Array:
        # Over a chaotic horizon all forecasts diverge; only early frames distinguish schemes.
        solution, truth = (data.values for data in self.truth.solve_beside_truth(solver))
        early = max(truth.shape[1] // 8, 2) if self.truth.metric == "forecast" else None
        return compute_field_errors(solution[:, :early], truth[:, :early])

    @cached_property
    def _of_lf(self) -> Array:
        """The RMS error of LF in each field."""
        return self._compute_field_errors(self.lf)

    @cached_property
    def _safety(self) -> SafetyCheck:
        return SafetyCheck(self.truth, self.lf)
