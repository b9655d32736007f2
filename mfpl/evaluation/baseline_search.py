"""The baseline search: error against cost, over the classical schemes that suit an equation.

The search is best-first: it always runs the cheapest untried scheme, and each trial proposes that
formula's next grid and next time step. So every scheme that is cheaper than the one it returns has
been tried, or belongs to a formula that was dropped as dominated or stagnant.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import ceil, inf, log

from mfpl.evaluation.methods import (
    build_classical_solver,
)
from mfpl.evaluation.problem import Problem
from mfpl.evaluation.safety import SafetyCheck
from mfpl.method import MAX_REFINE, Method
from mfpl.solvers import Solver
from mfpl.stability import Spectra, analyze_small_grid, compute_stability_limit, count_whole_steps

NODES = 8192  # total over the samples on which a scheme is tried
BUDGET = {1: 8e10, 2: 4e11, 3: 2e11}  # FLOPs for the whole search, by the number of axes
PER_TRIAL = 1e8  # the cost of building a scheme, in FLOPs
MORE_STEPS = 1.3  # the factor on the step count from one trial to the next
PROGRESS = 0.93  # by which a shorter step must lower the error, for a yet shorter one to be tried
# A formula with this many times a higher order's error, at no less cost, is dropped.
DOMINANCE_FACTOR = 20.0
SLACK = 0.8  # fraction of a tolerance to meet in validation, so that other data meets it too
# Errors below `ROUND_OFF`, or within `EQUAL_ERROR_FACTOR` of each other, count as equal.
ROUND_OFF, EQUAL_ERROR_FACTOR = 1e-11, 1.01
WHOLE_GRIDS = tuple(range(1, MAX_REFINE + 1))
ANY_GRIDS = (
    1 / 8,
    3 / 16,
    1 / 4,
    3 / 8,
    1 / 2,
    5 / 8,
    3 / 4,
    1,
    1.25,
    1.5,
    2,
    2.5,
    *WHOLE_GRIDS[2:],
)


@dataclass(frozen=True)
class Trial:
    """A classical method at `steps` time steps, with its cost per simulation and its error."""

    method: Method
    steps: int
    solver: Solver
    flops: int
    work: float
    error: float = inf
    before: Trial | None = field(default=None, repr=False)  # the same scheme with fewer steps


class BaselineSearch:
    """A search over `methods` on the refinements `grids` of LF's grid.

    It measures errors on validation cases of about `node_count` nodes in total. With `every_grid`,
    a method goes on to the next grid even if the last ones did not lower its error.
    """

    def __init__(
        self,
        problem: Problem,
        methods: Iterable[Method],
        grids: Sequence[float] = WHOLE_GRIDS,
        node_count: int = NODES,
        every_grid: bool = False,
    ) -> None:
        self.equation, self.frozen = problem.equation, problem.frozen
        self.grids, self.every_grid = grids, every_grid
        self.validation = problem.benchmarks["validation"]
        self.frames = self.validation.frames
        self.benchmark = self.validation[: max(node_count // self.frames.grid.size, 2)]
        self.safety = SafetyCheck(self.validation, problem.lf)
        self.trials: list[Trial] = []
        self.capacity = BUDGET[self.frames.grid.dims]
        self._queue: list[tuple[float, int, Trial]] = []
        self._order = count()
        self._spectra: Spectra = {}
        self._reliability: dict[tuple[Method, int], bool] = {}
        for formula in methods:
            self._propose_grid(formula, 0)

    def find_most_accurate(self, flops: int) -> Trial | None:
        """Return the most accurate reliable trial of at most `flops` per simulation, or None."""
        while cheap := [e for e in self._queue if e[2].flops <= flops and self._fits_budget(e[2])]:
            self._run_trial(min(cheap))
        ranked = sorted(
            (t for t in self.trials if t.flops <= flops), key=lambda t: (t.error, t.work)
        )
        return next(filter(self._is_reliable, ranked), None)

    def find_fastest(self, error: float, local: bool = False) -> Trial | None:
        """Return the fastest reliable trial with at most `error`, or None if the budget ends first.

        With `local`, only local methods are considered.
        """
        error = max(EQUAL_ERROR_FACTOR * error, ROUND_OFF)

        def is_eligible(trial: Trial) -> bool:
            return trial.method.local or not local

        def list_matches() -> list[Trial]:
            found = (t for t in self.trials if t.error <= error and is_eligible(t))
            return sorted(found, key=lambda t: t.work)

        def get_fastest() -> Trial | None:
            return next(filter(self._is_reliable, list_matches()), None)

        while queued := [e for e in self._queue if is_eligible(e[2]) and self._fits_budget(e[2])]:
            if (best := get_fastest()) and min(queued)[0] > MORE_STEPS * best.work:
                break
            self._run_trial(min(queued))
        if best := get_fastest():
            for trial in (t for t in list_matches() if t.work < MORE_STEPS * best.work):
                self._minimize_steps(trial, error)
        return get_fastest()

    def interpolate_work(self, error: float) -> float:
        """Return the work that a baseline needs for `error`, by log-log interpolation of trials.

        If no trial reaches `error`, return twice the largest work tried.
        """
        matched = self.find_fastest(error)
        if matched is None:
            return 2 * max(trial.work for trial in self.trials)
        cheaper = [t for t in self.trials if t.work < matched.work and error < t.error < inf]
        if not cheaper or matched.error < ROUND_OFF:
            return matched.work
        near = min(cheaper, key=lambda trial: trial.error)
        share = log(near.error / error) / log(near.error / matched.error)
        return float(near.work * (matched.work / near.work) ** max(min(share, 1), 0))

    def _minimize_steps(self, trial: Trial, error: float) -> None:
        """Bisect the step count between `trial`, which meets `error`, and its predecessor."""
        low = trial.before
        if low and low.before and not trial.method.local and low.error < MORE_STEPS * error:
            for steps in range(low.before.steps, low.steps, ceil(low.steps / 20))[1:]:
                self._score_trial(
                    self._build_trial(trial.method, steps, None)
                )  # its error is not monotone
        while low and low.error > error and trial.steps > max(1.04 * low.steps, low.steps + 1):
            middle = self._score_trial(
                self._build_trial(trial.method, (low.steps + trial.steps) // 2, low)
            )
            if middle.steps >= trial.steps:
                return
            low, trial = (low, middle) if middle.error <= error else (middle, trial)

    def _run_trial(self, entry: tuple[float, int, Trial]) -> None:
        """Score the queued `entry`, and queue its shorter step and next grid if they may help."""
        self._queue.remove(entry)
        trial = self._score_trial(entry[2])
        method, before = trial.method, trial.before
        exact_in_time = method.space == "spectral" and self.equation.operator is not None
        own_step = exact_in_time or method.time == "paced"
        if trial.error > (0.5 if method.local else 0.1):
            shorter = self._count_predecessors(trial) < (4 if method.local else 24)
        else:
            earlier = before if method.local else before and before.before  # not monotone
            shorter = earlier is None or trial.error < PROGRESS * earlier.error
        if shorter and trial.error > ROUND_OFF and not (own_step or self._is_dominated(trial)):
            self._enqueue_trial(self._build_trial(method, ceil(trial.steps * MORE_STEPS), trial))
        # An implicit method starts at a long step, so it is refined once spatial error dominates.
        is_implicit = method.time == "crank_nicolson" and not self.every_grid
        moves_on = not shorter if is_implicit else before is None
        if moves_on and not (self._is_dominated(trial) or self._has_stagnated(method)):
            self._propose_grid(method, self.grids.index(method.refine) + 1)

    def _fits_budget(self, trial: Trial) -> bool:
        """Return whether the remaining budget covers `trial`.

        Spectral schemes have an extra reserve, because only they can reach very small errors.
        """
        reserve = BUDGET[self.frames.grid.dims] if trial.method.space == "spectral" else 0
        return trial.work * len(self.benchmark) <= self.capacity + reserve

    def _has_stagnated(self, method: Method) -> bool:
        """Return whether the last three grids before that of `method` barely lowered its error.

        This happens once the error reaches that of the reference solution.
        """
        best: dict[float, float] = {}
        for trial in (t for t in self.trials if replace(t.method, refine=method.refine) == method):
            best[trial.method.refine] = min(best.get(trial.method.refine, inf), trial.error)
        errors = [error for refine, error in best.items() if refine < method.refine]
        if len(errors) <= 3 or self.every_grid:
            return False
        return 0.1 > min(errors[-3:]) > PROGRESS * min(errors[:-3])

    def _is_dominated(self, trial: Trial) -> bool:
        """Return whether a reliable higher-order trial is far more accurate at no more FLOPs."""
        method = trial.method
        if not method.local or trial.error == inf:
            return False
        higher = (
            t
            for t in self.trials
            if t.method.space == method.space and t.method.order > method.order
        )
        leaders = (
            t for t in higher if t.flops <= trial.flops and DOMINANCE_FACTOR * t.error < trial.error
        )
        return any(map(self._is_reliable, leaders))

    @staticmethod
    def _count_predecessors(trial: Trial) -> int:
        return 0 if trial.before is None else 1 + BaselineSearch._count_predecessors(trial.before)

    def _propose_grid(self, formula: Method, first: int) -> None:
        """Queue `formula` on the first usable refinement in `grids`, from the index `first` on."""
        for refine in self.grids[first:]:
            method = replace(formula, refine=refine)
            grid = self.frames.grid.refine_by(refine)
            if grid.size * len(self.benchmark) > 2**23 or (
                not method.local and grid.size * len(self.equation.fields) > 2**16
            ):
                return
            if min(grid.shape) <= max(method.order + 1 if method.local else 0, 5):
                continue
            limit = compute_stability_limit(
                self.equation, method, grid, self.frozen, spectra=self._spectra
            )
            if not limit:
                return
            limit *= 1 if method.local else 2  # an exponential step damps what limits the others
            # Where only accuracy limits the step, the coarser grid has found how many are too few.
            earlier_steps = [
                t.steps for t in self.trials if replace(t.method, refine=refine) == method
            ]
            fewest = max(earlier_steps, default=0) // 3 if limit > self.frames.span else 0
            trial = self._build_trial(
                method, max(count_whole_steps(self.frames.span, limit), fewest), None
            )
            if min(grid.shape) >= trial.solver.min_nodes:
                self._enqueue_trial(trial)
                return

    def _build_trial(self, method: Method, steps: int, before: Trial | None) -> Trial:
        """Return an unscored trial of `method` with at least `steps` time steps.

        The count is rounded up to a multiple of the frame count where that costs little, because
        interpolation in time adds error. Adaptive substepping always takes one step per frame.
        """
        frames = self.frames.count
        steps = frames if method.time == "paced" else steps
        if steps > frames and -steps % frames < 0.08 * steps:
            steps += -steps % frames
        solver = build_classical_solver(
            self.equation, method, self.frames.grid, self.frames.span / steps
        )
        return Trial(
            method,
            steps,
            solver,
            solver.count_flops(steps) or 0,
            solver.estimate_work(steps),
            inf,
            before,
        )

    def _enqueue_trial(self, trial: Trial) -> None:
        self._queue.append((trial.work, next(self._order), trial))

    def _score_trial(self, trial: Trial) -> Trial:
        """Measure the error of `trial`, charge the budget, and record and return the result."""
        self.capacity -= trial.work * len(self.benchmark) + PER_TRIAL
        self.trials.append(replace(trial, error=self.benchmark.compute_error(trial.solver)))
        return self.trials[-1]

    def _is_reliable(self, trial: Trial) -> bool:
        """Return whether the trial passes the checks that MF does; if not, queue a shorter step."""
        key = (trial.method, trial.steps)
        if key not in self._reliability:
            self._reliability[key] = trial.error < inf and self._passes_checks(trial)
            known = [*self.trials, *(entry[2] for entry in self._queue)]
            has_successor = any(other.before is trial for other in known)
            retry = (
                self._count_predecessors(trial) < 3
                and trial.method.time != "paced"
                and not has_successor
            )
            if retry and not self._reliability[key]:
                self._enqueue_trial(
                    self._build_trial(trial.method, ceil(trial.steps * MORE_STEPS), trial)
                )
        return self._reliability[key]

    def _passes_checks(self, trial: Trial) -> bool:
        """Return whether `trial` is stable; without a linear operator, by rollouts."""
        solver = trial.solver
        if (operator := self.equation.operator) is not None:
            step = solver.linear_step
            return not step or step.grid.periodic or analyze_small_grid(step, operator).stable
        others = self.validation.limit_to_budget(solver, BUDGET[1] / 4)
        if len(others) > len(self.benchmark) and others.compute_error(solver) >= 3 * trial.error:
            return False
        return trial.method.has_stability_proof or self.safety.passes_rollouts(solver)
