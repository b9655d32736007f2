"""`fidelity=best`: choose the step's length and the network, on validation data.

Each design gets a short fit. Of those that are accurate enough, the one with the largest speed-up
over the classical schemes wins; under a tolerance, the fastest.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, log

from torch import Tensor

from mfpl.errors import BlowUpError, InputError
from mfpl.evaluation import ROUND_OFF, SLACK, BaselineSearch, Problem
from mfpl.settings import Settings
from mfpl.training.fit import train_candidate
from mfpl.training.plan import TrainingPlan

CANDIDATE_BATCHES = {1: 70, 2: 30, 3: 20}
# The fraction of a candidate fit's error that remains after full training: typical, and at most.
FULL_FIT, WORST_FIT = 0.5, 0.7
GAIN = 0.07  # a design with less than this fraction of LF's error is accurate enough
NEAR = {"generated": 1.5, "file": 1.15}  # so is one within this factor of the lowest error
COMPETITIVE_SPEEDUP = 0.5  # the speed-up above which full training may beat the baselines
FEWEST_STEPS = 8  # of a nonlinear scheme over the horizon
MOST_SUBSTEPS = 8  # between snapshots, through which a nonlinear fit must carry gradients
NEAR_SNAPSHOTS = 32  # most LF steps between snapshots for which a fit through each is affordable
NETWORK_SHAPE = {"channels", "kernel", "layers"}
logger = logging.getLogger("mfpl")


@dataclass(frozen=True)
class Design:
    """A candidate fit's settings and weights, with its estimated error, work and speed-up."""

    settings: Settings
    error: float
    work: float
    speedup: float
    weights: dict[str, Tensor] = field(compare=False, repr=False)


@dataclass
class DesignSearch:
    """A search that fits candidate designs briefly. It keeps the settings named in `fixed`."""

    problem: Problem
    settings: Settings
    fixed: frozenset[str]
    baseline_search: BaselineSearch
    build_plan: Callable[[Settings], TrainingPlan]
    designs: list[Design] = field(default_factory=list)

    def get_best_design(self) -> Design | None:
        """Return the best design so far, or None if there is none.

        That is the largest speed-up among the designs that are accurate enough. Under a tolerance
        it is the least work that meets it, or else the lowest error.
        """
        if not self.designs:
            return None
        closest = min(self.designs, key=lambda design: design.error)
        if tolerance := self.settings.tolerance:
            meeting = (design for design in self.designs if design.error <= SLACK * tolerance)
            return min(meeting, key=lambda design: design.work, default=closest)
        enough = max(NEAR[self.settings.data.name] * closest.error, ROUND_OFF)
        # Accept a larger error only if some design may become faster than the baselines.
        if self._trades and max(d.speedup for d in self.designs) > COMPETITIVE_SPEEDUP:
            enough = max(
                enough, GAIN * self.baseline_search.benchmark.compute_error(self.problem.lf)
            )
        return max((d for d in self.designs if d.error <= enough), key=lambda d: d.speedup)

    @property
    def _trades(self) -> bool:
        """Whether accuracy may be traded for speed.

        It may not on scarce data, nor over a parameter range, whose hardest end dominates the
        error.
        """
        return self.settings.data.name == "generated" and not self.problem.equation.ranges

    def list_step_multiples(self, ratio: float = 1, allows_one_step: bool = False) -> list[int]:
        """Return the numbers of LF steps that one step may replace, at least `ratio` apart.

        A step's ends meet the snapshots. With `allows_one_step`, it may span the whole horizon.
        """
        if "steps" in self.fixed:
            return [self.settings.fidelity.steps]
        lf, sets = self.problem.lf, (self.problem.train, self.problem.benchmarks["test"].truth)
        apart = [round(data.interval / lf.dt) for data in sets]
        total = apart[0] * sets[0].frames
        whole = self.settings.data.name == "generated"  # then the last step ends at t_end

        def meets_snapshots(k: int) -> bool:
            return all(n % k == 0 or k % n == 0 for n in apart) and not (whole and total % k)

        largest = total if allows_one_step else max(total // FEWEST_STEPS, 1)
        return _thin_geometrically(list(filter(meets_snapshots, range(1, largest + 1))), ratio)

    def search_step_lengths(self) -> Design | None:
        """Fit candidates with several step lengths, and return the best design or None.

        Try a Courant number near 1, then shorter and longer steps, then a smaller network.
        """
        if "steps" in self.fixed and self.fixed & NETWORK_SHAPE and not self.settings.tolerance:
            return None  # there is nothing to choose
        lf = self.problem.lf
        apart = round(self.problem.train.interval / lf.dt)
        lengths = self.list_step_multiples()
        if self.settings.data.name == "file" and apart <= NEAR_SNAPSHOTS:
            return None  # on scarce data, a correction after each LF step is the most accurate
        lengths = [k for k in lengths if k * MOST_SUBSTEPS >= apart] or lengths[-1:]
        first = min(lengths, key=lambda k: abs(log(k * lf.dt / self._get_crossing_time())))
        if not self.fit_candidate(first, {}) and first > lengths[0]:
            first = max(k for k in lengths if 3 * k <= 2 * first or k == lengths[0])
            self.fit_candidate(first, {})

        shorter = [k for k in _thin_geometrically(lengths, 2) if 2 * k <= first]
        shorter = shorter[:1] if self.settings.data.name == "file" else shorter[::-1][:2]
        enough = GAIN * self.baseline_search.benchmark.compute_error(lf) if self._trades else 0
        for k in shorter:
            if min((design.error for design in self.designs), default=inf) > enough:
                self.fit_candidate(k, {})
        for k in _thin_geometrically([k for k in lengths if k >= first], 1.6)[1:3]:
            if (
                (best := self.get_best_design()) is None
                or best is not self.designs[-1]
                or len(self.designs) > 2
            ):
                break
            if best.settings.fidelity.steps >= first:
                self.fit_candidate(k, {})
        if (
            (best := self.get_best_design())
            and best.error < enough / 3
            and not self.fixed & NETWORK_SHAPE
        ):
            self.fit_candidate(best.settings.fidelity.steps, {"channels": 8})
        return self.get_best_design()

    def _get_crossing_time(self) -> float:
        """Return the time for the fastest wave to cross 1.3 cells; without waves, 4 LF steps."""
        rate = self.problem.crossing_rate
        return min(1.3 / rate, 1e4 * self.problem.lf.dt) if rate else 4 * self.problem.lf.dt

    def fit_candidate(self, steps: int, cnn: dict[str, int]) -> Design | None:
        """Return the design with `steps` LF steps and these `cnn` settings, if it beats LF."""
        settings = self.settings.replace_groups(fidelity={"steps": steps}, cnn=cnn)
        try:
            plan = self.build_plan(settings)
        except InputError, BlowUpError:  # too wide for the grid, or too long for the data
            return None
        if plan.method == "Adam":  # it needs its whole training to show anything
            return None
        error = self._measure_fitted_error(plan)
        if not error < self.baseline_search.benchmark.compute_error(self.problem.lf):
            return None
        if plan.method != "least squares":
            error *= WORST_FIT if settings.tolerance else FULL_FIT
        work = self.baseline_search.frames.estimate_work(plan.model.build_solver())
        speedup = 0.0 if settings.tolerance else self.baseline_search.interpolate_work(error) / work
        size = (
            settings.cnn.module or f"radius {settings.cnn.radius}, {settings.cnn.channels} channels"
        )
        logger.info("%-9s %d LF step(s), %s: error %.2g", "tried", steps, size, error)
        self.designs.append(Design(settings, error, work, speedup, plan.model.state_dict()))
        return self.designs[-1]

    def _measure_fitted_error(self, plan: TrainingPlan) -> float:
        """Fit `plan` briefly, and return its validation error, or infinity if it is rejected."""
        batch_count = plan.epochs
        if plan.method != "least squares":
            batch_count = min(CANDIDATE_BATCHES[plan.model.base.grid.dims], 4 * plan.epochs)
        train_candidate(plan, batch_count)
        solver = plan.model.build_solver()
        learned = any(parameter.any() for parameter in plan.model.parameters())
        if not (
            learned
            and all(step.finite for step in solver.steps)
            and plan.validator.passes_validation(solver)
        ):
            return inf
        return self.baseline_search.benchmark.compute_error(solver)


def _thin_geometrically(numbers: list[int], ratio: float) -> list[int]:
    """Return a subset of the ascending `numbers`, each at least `ratio` times the one before."""
    kept = numbers[:1]
    for number in numbers:
        if number >= ratio * kept[-1]:
            kept.append(number)
    return kept
