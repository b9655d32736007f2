"""The arrays that a run's report draws."""

from dataclasses import replace

import numpy as np

from mfpl.data import metrics
from mfpl.data.resample import resample_values
from mfpl.data.sampled_cases import SampledCases
from mfpl.data.trajectories import Trajectories
from mfpl.discretization.fourier import FourierStep
from mfpl.equations import Equation
from mfpl.evaluation import BaselineSearch, Frames, Problem
from mfpl.ir import Array
from mfpl.solvers import Solver

SAMPLES, FRAMES = 16, 100


def collect_solutions(problem: Problem, solvers: dict[str, Solver]) -> dict[str, Array]:
    """Return the first test solution, each solver's error in it, and mean errors over time."""
    test = problem.benchmarks["test"][: SAMPLES // problem.lf.grid.dims**2]
    if test.truth.frames == 1 and isinstance(test.cases, SampledCases) and test.exact:
        test = replace(
            test, truth=Frames.from_trajectories(problem.train).evaluate_exact(test.cases)
        )
    arrays = {"band": _estimate_band(problem.train)}
    for name, solver in solvers.items():
        solution, truth = test.solve_beside_truth(solver)
        shown = np.unique(np.linspace(0, truth.frames, FRAMES).round().astype(int))
        pictured = shown if truth.grid.dims == 1 else shown[-1:]
        with np.errstate(all="ignore"):
            miss = resample_values(
                (solution.values[0] - truth.values[0])[pictured], truth.grid, test.truth.grid
            )
        arrays[f"times/{name}"], arrays[f"miss/{name}"] = truth.times[shown], miss
        arrays[f"error/{name}"] = metrics.compute_error_by_time(solution.values, truth.values).mean(
            0
        )[shown]
        if name == "lf":
            arrays["solution/truth"] = truth.values[0, pictured]
    return arrays


def collect_parameter_errors(problem: Problem, solvers: dict[str, Solver]) -> dict[str, Array]:
    """Return each test trajectory's parameter values, and its error for each of `solvers`."""
    equation, test = problem.equation, problem.benchmarks["test"]
    forcing = test.cases.forcing
    assert forcing is not None
    arrays = {f"parameter/{k}": forcing[:, equation.forcing.index(k)] for k in equation.ranges}
    for name, solver in solvers.items():
        pairs = zip(
            *(data.values[:, None] for data in test.solve_beside_truth(solver)), strict=True
        )
        arrays[f"by_parameter/{name}"] = np.array(
            [metrics.compute_error(test.metric, *pair) for pair in pairs]
        )
    return arrays


def collect_search_trials(search: BaselineSearch, others: dict[str, Solver]) -> dict[str, Array]:
    """Return (FLOPs, validation error) rows per scheme family in `search`, and for `others`."""
    families: dict[str, list[tuple[float, float]]] = {}
    for trial in search.trials:
        family = "implicit" if trial.method.time == "crank_nicolson" else trial.method.space
        families.setdefault(family, []).append((trial.flops, trial.error))
    for name, solver in others.items():
        if flops := search.frames.count_flops(solver):
            families[name] = [(flops, search.benchmark.compute_error(solver))]
    return {f"frontier/{name}": np.array(points, float) for name, points in families.items()}


def _estimate_band(data: Trajectories) -> Array:
    """Estimate the lowest and highest wavenumber times dx in `data` from its differences."""
    values = np.moveaxis(data.values[:, :: max(data.frames // 4, 1), 0], 2, -1)
    sizes = [np.sqrt((np.diff(values, n) ** 2).mean(-1)) + 1e-300 for n in range(1, 5)]
    ratios = np.array([(sizes[1] / sizes[0]).min(), (sizes[3] / sizes[2]).max()])
    return np.asarray(2 * np.arcsin(np.clip(ratios / 2, 0, 1)))


def compute_spectrum(equation: Equation, run: Trajectories) -> Array:
    """Return the power spectrum of `run`; for a vorticity and its stream function, the energy's."""
    if len(equation.fields) > 1 or len(equation.elliptic) != 1:
        return metrics.compute_power_spectrum(run.values)
    step, here = FourierStep(equation, run.grid, 1.0, 2), (0,) * run.grid.dims
    with np.errstate(all="ignore"):
        potentials = np.array([step.evaluate_derivative(u, 1, here) for u in run.values])
    return metrics.compute_power_spectrum(run.values, potentials[:, :, None])
