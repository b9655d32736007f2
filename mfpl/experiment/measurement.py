"""Measure a trained scheme beside the classical ones: error, cost and stability."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil, inf

import numpy as np

from mfpl.backends.backend import DEFAULT_BACKEND, get_run_backend
from mfpl.data import metrics
from mfpl.data.trajectories import Trajectories
from mfpl.evaluation import SLACK, BaselineSearch, Benchmark, LongRun, Problem
from mfpl.experiment import evidence
from mfpl.experiment.scheme_builder import SchemeBuilder
from mfpl.experiment.selection import FAMILIES, Selection
from mfpl.ir import Array
from mfpl.reporting.record import Metrics
from mfpl.reporting.verdict import TIE
from mfpl.schemes.file import SchemeFile, TrainingRange
from mfpl.solvers import Certificate, Solver

SPECTRUM_HORIZONS = 3  # for the teacher's own spectrum
TEST_WORK = 4e11  # FLOPs for one model on one set; a costlier model skips the last trajectories
TIMING_VALUES, TIMING_WORK, TIMING_SECONDS = 2**15, 1e8, 0.015


@dataclass
class Evaluation:
    """Measures the solvers of one problem, and accumulates their `metrics` and `evidence`."""

    builder: SchemeBuilder
    baseline_search: BaselineSearch
    tolerance: float | None
    metrics: Metrics = field(default_factory=dict)
    evidence: dict[str, Array] = field(default_factory=dict)  # what the report draws
    _long_run: tuple[Solver, Trajectories] | None = None

    @property
    def problem(self) -> Problem:
        """Return the problem being evaluated."""
        return self.builder.problem

    def find_rejection_reason(self, mf: Solver) -> str | None:
        """Return why held-out states rule out the trained scheme `mf`, or None if they do not."""
        self._record_errors({"lf": self.problem.lf, "rejected": mf})
        family = self._selection.find_family_worse_than_lf("rejected", TIE)
        if family:
            states = "the test set" if family == "test" else "the second family of states"
            return f"The learned correction was less accurate than LF on {states}"
        certificate = self.builder.prove_stability(mf)
        if not (certificate and certificate.status in ("certified", "admissible")):
            long_run = self.builder.build_long_run(mf)
            if long_run.find_out_of_range_fields(self._run_long(mf)):
                return "The learned correction did not stay bounded in long test rollouts"
        self.metrics = {k: v for k, v in self.metrics.items() if not k.endswith("/rejected")}
        return None

    def evaluate_models(
        self, mf: Solver, training_ranges: tuple[TrainingRange, ...], baselines: dict[str, Solver]
    ) -> SchemeFile:
        """Measure `mf`, LF, `baselines` and the searched baselines; return their scheme file."""
        problem = self.problem
        candidates = {"lf": problem.lf, "mf": mf, **baselines, "teacher": problem.teacher}
        if problem.obeys_equation:  # otherwise a classical scheme would solve another equation
            candidates |= self._find_baselines(mf, baselines["hf"])
        solvers = {name: solver for name, solver in candidates.items() if solver}
        self.metrics["error/metric"] = problem.equation.metric.replace("forecast", "relative_l2")
        self.metrics["error/reference"] = problem.reference_error
        self.metrics["obeys_equation"] = problem.obeys_equation
        self._record_errors(solvers)
        self._measure_costs(solvers)
        certificate = self.builder.prove_stability(mf) or self._certify_by_rollouts(solvers)
        self.metrics |= {
            "stability/status": certificate.status,
            "stability/certified": certificate.certified,
            "stability/admissible": certificate.status == "admissible",
            "stability/max_amplification": certificate.max_amplification,
            "stability/statement": certificate.statement,
        }
        compared = {k: solver for k, solver in solvers.items() if k in ("lf", "mf", "matched")}
        self.evidence |= evidence.collect_solutions(problem, compared)
        self.evidence |= evidence.collect_search_trials(
            self.baseline_search, {"lf": problem.lf, "mf": mf}
        )
        if problem.equation.ranges:
            self.evidence |= evidence.collect_parameter_errors(problem, compared)
        family = self.builder.config.family
        self.evidence |= family.collect_evidence(problem, compared)
        for name, benchmark in family.build_extra_benchmarks(problem).items():
            self._measure_errors({"lf": problem.lf, "mf": mf}, name, benchmark)
        certificates: dict[str, Certificate | None] = {"mf": certificate}

        def is_stable(name: str) -> bool:
            if name not in certificates:
                certificates[name] = self.builder.prove_stability(solvers[name])
            found = certificates[name]
            if found is None:
                return self.baseline_search.safety.passes_rollouts(solvers[name])
            return found.status not in ("unstable", "unbounded")

        aliases = self._choose_aliases(solvers, is_stable)
        models = {
            name: self.builder.build_model(
                solver, certificates.get(name), training_ranges * (name == "mf")
            )
            for name, solver in solvers.items()
            if name in ("lf", "mf", *aliases.values()) or not self._blew_up(name)
        }
        return self.builder.build_file(models, aliases)

    @property
    def _selection(self) -> Selection:
        return Selection(self.metrics, self.tolerance, self.problem.equation.metric == "forecast")

    def _blew_up(self, name: str) -> bool:
        return any(self.metrics.get(f"error/{family}/{name}") == inf for family in FAMILIES)

    def _record_errors(self, solvers: dict[str, Solver]) -> None:
        """Record the errors of `solvers` on both families, on the cases within MF's budget."""
        learned = solvers.get("mf") or solvers["rejected"]
        for family in FAMILIES:
            if benchmark := self.problem.benchmarks.get(family):
                self._measure_errors(
                    solvers, family, benchmark.limit_to_budget(learned, TEST_WORK, 8)
                )

    def _find_baselines(self, mf: Solver, hf: Solver) -> dict[str, Solver | None]:
        """Return the baselines that match `mf` in FLOPs ("classical") or error ("matched")."""
        baseline_search = self.baseline_search
        flops = baseline_search.frames.count_flops(mf)
        error = baseline_search.benchmark.compute_error(mf)
        trials = {
            "classical": baseline_search.find_most_accurate(
                flops or int(baseline_search.frames.estimate_work(mf))
            )
        }
        # If MF is far worse on the test set, the baseline need not match its validation error.
        tested = self.problem.benchmarks["test"].limit_to_budget(mf, TEST_WORK, 8).compute_error(mf)
        goal = SLACK * self.tolerance if self.tolerance else max(error, tested / 1.5)
        goal = max(goal, self.problem.reference_error)
        if goal < inf:
            trials["matched"] = matched = baseline_search.find_fastest(goal)
            if matched and not matched.method.local:
                trials["matched_local"] = baseline_search.find_fastest(goal, local=True)
        baselines = {name: trial.solver if trial else None for name, trial in trials.items()}
        if (
            goal < inf
            and not baselines["matched"]
            and baseline_search.benchmark.compute_error(hf) <= goal
        ):
            baselines["matched"] = hf
        if self.tolerance and error > goal and not baselines["matched"]:
            baselines["matched"] = self.problem.teacher  # it was refined until it met the tolerance
        return baselines

    def _measure_errors(
        self, solvers: dict[str, Solver], set_name: str, benchmark: Benchmark
    ) -> None:
        for name, solver in solvers.items():
            solution, truth = benchmark.solve_beside_truth(solver)
            error = metrics.compute_error(benchmark.metric, solution.values, truth.values)
            floor = 0.0 if benchmark.exact else self.problem.reference_error
            self.metrics[f"error/{set_name}/{name}"] = max(error, floor)
            if benchmark.metric == "forecast" and set_name == "test":
                self.metrics[f"horizon/{name}"] = truth.interval * metrics.count_accurate_frames(
                    solution.values, truth.values
                )
        if benchmark.exact and not self.problem.teacher:
            self.metrics[f"error/{set_name}/teacher"] = 0.0

    def _measure_costs(self, solvers: dict[str, Solver]) -> None:
        """Record the FLOPs, seconds per simulation and time step of each of `solvers`.

        Timings are interleaved, and run a batch on one thread or the GPU. Ends stay constant.
        """
        test = self.problem.benchmarks["test"]
        timers = {name: _Timer(solver, test) for name, solver in solvers.items()}
        contenders = [timers[name] for name in ("mf", "matched", "matched_local") if name in timers]
        for timer in (*timers.values(), *contenders, *contenders):
            timer.measure_time()
        for name, solver in solvers.items():
            self.metrics[f"flops/{name}"] = test.frames.count_flops(solver)
            self.metrics[f"seconds/{name}"] = timers[name].best
            if solver.steps and (substepping := solver.steps[0].substepping):
                self.metrics[f"courant/{name}"] = substepping.courant
            elif self.problem.crossing_rate:
                refinement = self.problem.lf.grid.axes[0].dx / solver.grid.axes[0].dx
                courant = self.problem.crossing_rate * refinement * solver.dt
                self.metrics[f"courant/{name}"] = courant
            self.metrics[f"dt/{name}"] = solver.dt
        if baselines := [name for name in ("matched", "matched_local") if name in solvers]:
            fastest = min(baselines, key=lambda name: timers[name].best)
            self.metrics["speedup/rival"] = fastest
            self.metrics["speedup/matched"] = timers[fastest].best / timers["mf"].best

    def _choose_aliases(
        self, solvers: dict[str, Solver], is_stable: Callable[[str], bool]
    ) -> dict[str, str]:
        """Return the models that `best`, and `local` for the best exportable one, stand for."""
        names = list(solvers) if self.problem.obeys_equation else ["mf", "lf"]
        best = self._selection.choose_best(names, is_stable) or "lf"
        local = self._selection.choose_best([n for n in names if solvers[n].steps], is_stable)
        self.metrics["best"] = best
        for key in ("error/test", "error/unseen", "flops", "seconds"):
            if f"{key}/{best}" in self.metrics:
                self.metrics[f"{key}/best"] = self.metrics[f"{key}/{best}"]
        return {"best": best} | ({"local": local} if local else {})

    def _certify_by_rollouts(self, solvers: dict[str, Solver]) -> Certificate:
        """Return a certificate of MF from long rollouts, and record their growth and spectra."""
        mf = solvers["mf"]
        long_run, equation = self.builder.build_long_run(mf), self.problem.equation
        run, truth = self._run_long(mf), long_run.benchmark.truth
        certificate = self.builder.build_rollout_certificate(long_run, run)
        growth = abs(run.compute_ranges()).max(1) / np.maximum(
            abs(truth.compute_ranges()).max(1), 1e-300
        )
        self.metrics["stability/bounded"] = certificate.status == "bounded"
        self.metrics["stability/long_run_growth"] = float(growth.max())
        if equation.metric == "forecast":
            if teacher := self.problem.teacher:
                truth = LongRun(long_run.benchmark, teacher, SPECTRUM_HORIZONS).of_lf
            self.evidence["spectrum/truth"] = expected = evidence.compute_spectrum(equation, truth)
            runs = {"mf": run, "lf": long_run.of_lf}
            if matched := solvers.get("matched"):
                runs["matched"] = LongRun(long_run.benchmark, matched, SPECTRUM_HORIZONS).of_lf
            for name, own in runs.items():
                self.evidence[f"spectrum/{name}"] = power = evidence.compute_spectrum(equation, own)
                self.metrics[f"spectrum/{name}"] = float(
                    abs(power - expected)[1:].sum() / expected[1:].sum()
                )
        return certificate

    def _run_long(self, solver: Solver) -> Trajectories:
        """Return the long rollouts of `solver`, which both its check and its certificate read."""
        if self._long_run is None or self._long_run[0] is not solver:
            self._long_run = solver, self.builder.build_long_run(solver).run_solver(solver)
        return self._long_run[1]


class _Timer:
    """Times a solver on a batch large enough to amortize the call overhead.

    An expensive solver runs only some of its steps, and its time is extrapolated.
    """

    def __init__(self, solver: Solver, test: Benchmark) -> None:
        work = test.frames.estimate_work(solver)
        steps = test.frames.count_steps(solver)
        samples = TIMING_VALUES // solver.grid.size
        if solver.steps:  # any other has Python's overhead in each step, which a batch shares
            samples = min(samples, ceil(TIMING_WORK / work))
        samples = (
            max(samples // 8 * 8, 8)
            if solver.grid.dims == 1 and solver.grid.size < 2**14
            else max(samples, 1)
        )
        self.steps = min(steps, max(ceil(steps * TIMING_WORK / (work * samples)), 8))
        backend = replace(get_run_backend() if solver.runs_on_gpu else DEFAULT_BACKEND, threads=1)
        samples *= backend.batch_factor
        self.runner = solver.build_runner(samples, backend=backend)
        self.share = steps / self.steps / samples
        self.state = self.runner.build_state(
            test.cases[:1].get_initial_states(solver.grid).repeat(samples, 0)
        )
        forcing = test.cases[:1].forcing
        self.forcing = None if forcing is None else forcing.repeat(samples, 0)
        self.best = inf
        if backend.batch_factor > 1:  # a GPU's kernel is compiled at its first launch
            self.runner.advance_state(self.state, range(self.steps), forcing=self.forcing)

    def measure_time(self) -> None:
        """Run the batch repeatedly, and keep the minimum seconds per simulation in `best`."""
        end = time.perf_counter() + TIMING_SECONDS
        while (start := time.perf_counter()) < end:
            self.runner.advance_state(self.state, range(self.steps), forcing=self.forcing)
            self.best = min(self.best, (time.perf_counter() - start) * self.share)
