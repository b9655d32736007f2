"""Check that each field stays bounded far beyond the horizon, where no stability proof applies."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfpl.data.trajectories import Trajectories
from mfpl.evaluation.frames import Benchmark, Frames
from mfpl.solvers import Certificate, Solver

HORIZONS = 20
FRAMES_PER_HORIZON = 5
MARGIN = 0.5  # beyond each end of a field's range, as a share of its width


@dataclass(frozen=True)
class LongRun:
    """Rollouts of `benchmark`'s cases over `horizons` times its time span.

    A field's reference range is what it covers in the truth and in LF's own long rollouts.
    """

    benchmark: Benchmark
    lf: Solver
    horizons: int = HORIZONS

    def run_solver(self, solver: Solver) -> Trajectories:
        """Return the long rollouts of `solver`, at about `FRAMES_PER_HORIZON` frames a horizon."""
        frames, cases = self.benchmark.frames, self.benchmark.cases
        if isinstance(cases, Trajectories):  # there are no boundary values beyond the data
            cases = replace(cases, values=cases.values[:, [0, 0]])
        every = max(frames.count_steps(solver) // FRAMES_PER_HORIZON, 1)
        count = -(-self.horizons * frames.count_steps(solver) // every)
        return Frames(frames.grid, every * solver.dt, count, frames.start).solve_cases(
            solver, cases
        )

    @cached_property
    def of_lf(self) -> Trajectories:
        """The long rollouts of LF."""
        return self.run_solver(self.lf)

    def find_out_of_range_fields(self, run: Trajectories) -> list[int]:
        """Return the indices of the fields in `run` that leave their range by more than `MARGIN`.

        If LF itself blows up, no range is known and the list is empty.
        """
        known = np.stack([self.benchmark.truth.compute_ranges(), self.of_lf.compute_ranges()])
        if not np.isfinite(known).all():
            return []
        low = known[..., 0].min(0)
        high = known[..., 1].max(0)
        margin = MARGIN * (high - low) + 1e-9 * abs(known).max((0, 2))
        found = run.compute_ranges()
        return np.flatnonzero(
            ~((found[:, 0] >= low - margin) & (found[:, 1] <= high + margin))
        ).tolist()

    def build_certificate(self, run: Trajectories, names: tuple[str, ...]) -> Certificate:
        """Return a certificate that says whether `run` stayed bounded; `names` are its fields."""
        start = f"Not certified: no proof covers this scheme. Over {HORIZONS} times the horizon,"
        rollouts = f"{len(run)} test rollout(s)"
        ranges = run.compute_ranges()
        if not np.isfinite(self.of_lf.compute_ranges()).all():
            return Certificate(
                "unproved", None, f"{start} LF itself blows up, so nothing can be said."
            )
        if not (escaped_fields := self.find_out_of_range_fields(run)):
            return Certificate(
                "bounded", None, f"{start} every field of {rollouts} stayed near its true range."
            )
        low, high = ranges[escaped_fields[0]]
        true_low, true_high = self.benchmark.truth.compute_ranges()[escaped_fields[0]]
        went = f"ran from {low:.3g} to {high:.3g}" if np.isfinite([low, high]).all() else "blew up"
        truth = f"the truth stays within {true_low:.3g} and {true_high:.3g}"
        outcome = (
            f"{rollouts} did NOT stay bounded: {names[escaped_fields[0]]} {went}, where {truth}."
        )
        return Certificate("unbounded", None, f"{start} {outcome}")
