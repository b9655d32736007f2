"""The arrays and the extra benchmark that the report shows for a medium."""

from dataclasses import replace

import numpy as np
import sympy as sp

from mfpl.data.sampled_cases import SampledCases
from mfpl.equations import CALLS
from mfpl.evaluation import Benchmark, Problem
from mfpl.ir import Array
from mfpl.solvers import Solver

RECEIVERS, PIXELS = 3, 256


def collect_medium(problem: Problem, solvers: dict[str, Solver]) -> dict[str, Array]:
    """Return the report's arrays for a medium, by key.

    They are the medium, one snapshot of the truth, traces at receivers, and the error by frequency
    of each of `solvers`.
    """
    test, grid = problem.benchmarks["test"][:4], problem.lf.grid
    values = next(iter(problem.equation.media.values()))
    truth = test.truth.values[:, :, 0]
    along = np.linspace(0.25, 0.75, RECEIVERS)[:, None] * np.ones(grid.dims)
    along[:, 1:] = 0.5
    receivers = (..., *(along * grid.shape).astype(int).T)
    taper = np.hanning(2 * truth.shape[1])[truth.shape[1] :].reshape(-1, *[1] * grid.dims)

    def compute_spectrum(u: Array) -> Array:
        modes = np.fft.rfft(u * taper, 2 * truth.shape[1], axis=1)
        return np.asarray(np.sqrt((abs(modes) ** 2).mean((0, *range(2, u.ndim)))))

    arrays = {
        "medium": values[tuple(slice(None, None, -(-n // PIXELS)) for n in values.shape)],
        "field": truth[0, abs(truth[0]).reshape(len(truth[0]), -1).sum(1).argmax()],
        "receivers": np.stack(
            [a.get_coordinates()[k] for a, k in zip(grid.axes, receivers[1:], strict=True)], 1
        ),
        "traces/times": test.truth.times,
        "traces/truth": truth[0][receivers],
        "frequency": np.fft.rfftfreq(2 * truth.shape[1], test.truth.interval),
        "by_frequency/truth": compute_spectrum(truth),
    }
    for name, solver in solvers.items():
        solution = (
            test.frames.solve_cases(solver, test.cases)
            .resample_time(test.truth.interval, test.truth.frames)
            .values[:, :, 0]
        )
        arrays[f"traces/{name}"] = solution[0][receivers]
        arrays[f"by_frequency/{name}"] = compute_spectrum(solution - truth)
    return arrays


def build_smooth_start(problem: Problem) -> Benchmark:
    """Return a benchmark whose initial state is a Gaussian bump at the domain's centre.

    The bump ignores the medium, and so excites modes that the coarse grid cannot represent.
    """
    test, equation, grid = problem.benchmarks["test"], problem.equation, problem.lf.grid
    assert isinstance(test.cases, SampledCases) and problem.teacher is not None
    offsets = (
        (x - sum(a.span) / 2) / (2.5 * a.dx) for x, a in zip(equation.axes, grid.axes, strict=True)
    )
    height = 1e6 * float(
        abs(test.truth.values[:, :, 0]).max() + 1e-100
    )  # so large that the sources are negligible
    initial = (
        height * CALLS["exp"](-sum(d**2 for d in offsets) / 2),
        *[sp.S.Zero] * (len(equation.fields) - 1),
    )
    cases = replace(test.cases[:1], family=replace(test.cases.family, initial=initial))
    return replace(test, cases=cases, truth=test.frames.solve_cases(problem.teacher, cases))
