"""Run a solver, and resample its solution to a given grid and output times."""

from dataclasses import dataclass, replace
from hashlib import sha256
from math import ceil, floor, isclose

import numpy as np

from mfpl.backends.backend import get_run_backend
from mfpl.data import metrics
from mfpl.data.cache import load_or_compute
from mfpl.data.resample import interpolate_spline, resample_values
from mfpl.data.rough_states import RoughStates
from mfpl.data.sampled_cases import SampledCases
from mfpl.data.trajectories import Trajectories
from mfpl.equations import Metric
from mfpl.ir import Array, Grid
from mfpl.solvers import Solver
from mfpl.storage import compute_fingerprint

Cases = SampledCases | Trajectories | RoughStates  # each gives initial and boundary values
MIN_CACHED_WORK = 1e9  # FLOPs
CHUNK_VALUES = 2**23
SLACK = 1e-6  # relative tolerance when counting whole steps


@dataclass(frozen=True)
class Frames:
    """The grid and times of a solution: `count` snapshots, `interval` apart, after `start`."""

    grid: Grid
    interval: float
    count: int
    start: float = 0.0

    @classmethod
    def from_trajectories(cls, data: Trajectories) -> Frames:
        """Return the grid and times of `data`."""
        return cls(data.grid, data.interval, data.frames, data.start)

    @property
    def span(self) -> float:
        """The time from the initial snapshot to the last one."""
        return self.interval * self.count

    def count_steps(self, solver: Solver) -> int:
        """Return the number of steps that `solver` needs to reach the last frame.

        If a step is longer than `interval`, return the number that fit in `span`, at least 1.
        """
        exact = self.span / solver.dt
        if solver.dt > self.interval:
            return max(floor(exact * (1 + SLACK)), 1)
        return ceil(exact * (1 - SLACK))

    def count_flops(self, solver: Solver) -> int | None:
        """Return the FLOPs of one simulation with `solver`, or None if it runs user code."""
        return solver.count_flops(self.count_steps(solver))

    def estimate_work(self, solver: Solver) -> float:
        """Return the run time of one simulation with `solver`, in FLOPs of a compiled step."""
        return solver.estimate_work(self.count_steps(solver))

    def solve_cases(self, solver: Solver, cases: Cases) -> Trajectories:
        """Return the solutions of `cases` by `solver` at these frames, cached if expensive.

        If the solver's step is longer than `interval`, there is one snapshot per step instead.
        """
        if solver.dt > self.interval * (1 + SLACK):
            return replace(self, interval=solver.dt, count=self.count_steps(solver)).solve_cases(
                solver, cases
            )
        if (
            isinstance(cases, SampledCases)
            and not solver.needs
            and self.estimate_work(solver) * len(cases) > MIN_CACHED_WORK
        ):
            drawn = sha256(cases.parameters.tobytes() + cases.seeds.tobytes()).hexdigest()
            key = compute_fingerprint(
                solver, self, cases.family, cases.equation.forcing, cases.parameters.shape, drawn
            )
            values = load_or_compute(key, lambda: self._compute_values(solver, cases))
        else:
            values = self._compute_values(solver, cases)
        return Trajectories(values, self.grid, self.interval, self.start, cases.forcing)

    def evaluate_exact(self, draws: SampledCases) -> Trajectories:
        """Return the exact solutions of `draws` at these frames, starting at time 0."""
        times = self.interval * np.arange(self.count + 1)
        return Trajectories(
            draws.evaluate_exact(self.grid, times), self.grid, self.interval, 0.0, draws.forcing
        )

    def _compute_values(self, solver: Solver, cases: Cases) -> Array:
        """Return the solutions of `cases`, shaped (samples, count + 1, fields, *grid)."""
        every, own = round(self.interval / solver.dt), solver.grid
        meets_frames = isclose(every * solver.dt, self.interval, rel_tol=SLACK)
        saved, every = (self.count, every) if meets_frames else (self.count_steps(solver), 1)
        values = np.empty((len(cases), self.count + 1, solver.fields, *self.grid.shape))
        group = max(CHUNK_VALUES // ((saved + 1) * solver.fields * own.size) // 2 * 2, 2)
        for first in range(0, len(cases), group):
            with np.errstate(all="ignore"):
                solution = self._compute_states(solver, cases[first : first + group], saved, every)
                if not meets_frames:
                    expected = self.interval * np.arange(self.count + 1)
                    solution = interpolate_spline(
                        solver.dt * np.arange(saved + 1), solution, expected, 1
                    )
            values[first : first + group] = solution
        return values

    def _compute_states(self, solver: Solver, cases: Cases, count: int, every: int) -> Array:
        """Return the initial state and `count` later ones, `every` steps apart, on this grid.

        They are resampled in chunks, to bound the memory in use.
        """
        backend = get_run_backend(self.estimate_work(solver) * len(cases))
        own, runner = solver.grid, solver.build_runner(len(cases), backend=backend)
        state = runner.build_state(cases.get_initial_states(own))
        ends = cases.build_boundary(own, solver.dt)
        pieces = []
        chunk = max(CHUNK_VALUES // state.size, 1)
        for done in range(0, count, chunk):
            frames = np.empty((len(cases), min(chunk, count - done) + 1, solver.fields, *own.shape))
            steps = range(done * every, (done + frames.shape[1] - 1) * every)
            state = runner.advance_state(state, steps, ends, frames, self.start, cases.forcing)
            pieces.append(
                np.ascontiguousarray(resample_values(frames[:, 1 if done else 0 :], own, self.grid))
            )
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, 1)


@dataclass(frozen=True)
class Benchmark:
    """Initial and boundary values, their reference solutions `truth`, and an error metric."""

    cases: Cases
    truth: Trajectories
    metric: Metric
    exact: bool = False  # whether the truth is an exact solution, known on every grid
    fields: int | None = None  # the number of leading fields to compare; None for all

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, samples: slice) -> Benchmark:
        return replace(self, cases=self.cases[samples], truth=self.truth[samples])

    @property
    def frames(self) -> Frames:
        """The grid and times of `truth`."""
        return Frames.from_trajectories(self.truth)

    def solve_beside_truth(self, solver: Solver) -> tuple[Trajectories, Trajectories]:
        """Return the compared fields of `solver`'s solution and the truth, on the same frames."""
        solution, truth = (
            replace(data, values=data.values[:, :, : self.fields])
            for data in self._solve_all_fields(solver)
        )
        return solution, truth

    def _solve_all_fields(self, solver: Solver) -> tuple[Trajectories, Trajectories]:
        frames = self.frames
        nested = all(
            (a.m + 1) % (b.m + 1) == 0
            for a, b in zip(solver.grid.axes, frames.grid.axes, strict=True)
        )
        if self.exact and not nested:
            frames = replace(frames, grid=solver.grid)
        solution = frames.solve_cases(solver, self.cases)
        if Frames.from_trajectories(solution) == self.frames:
            return solution, self.truth
        if self.exact and isinstance(self.cases, SampledCases):
            return solution, Frames.from_trajectories(solution).evaluate_exact(self.cases)
        return solution, self.truth.resample_time(solution.interval, solution.frames)

    def compute_error(self, solver: Solver) -> float:
        """Return the error of `solver` in `metric`, or infinity if it blows up."""
        solution, truth = self.solve_beside_truth(solver)
        return metrics.compute_error(self.metric, solution.values, truth.values)

    def limit_to_budget(self, solver: Solver, work: float, fewest: int = 2) -> Benchmark:
        """Return the first cases that `solver` can run in `work` FLOPs, but at least `fewest`."""
        return self[: max(int(work / self.frames.estimate_work(solver)), fewest)]
