"""One Burgers scheme for a range of viscosities, beside a scheme for each value alone."""

import time

import numpy as np

import mfpl
from benchmarks.harness import print_table, train
from mfpl.data.metrics import compute_error
from mfpl.data.sampled_cases import SampledCases
from mfpl.equations import read_equation
from mfpl.evaluation import Frames, build_classical_solver
from mfpl.method import Method

VALUES = (0.0065, 0.0095, 0.015, 0.023, 0.04)
FINE, STATES = 1024, 40


def measure_error(scheme: mfpl.Scheme, nu: float, cells: int) -> float:
    """Against sixth-order differences on a fine grid, from states that no run has drawn."""
    equation = read_equation(mfpl.equation("burgers", nu=nu))
    grid, draws = (
        equation.build_grid(cells - 1),
        SampledCases.draw_set(equation, "test", STATES, seed=99),
    )
    steps = round(equation.t_end / scheme.dt)
    every = max(steps // 14, 1)
    frames = Frames(grid, every * scheme.dt, steps // every)
    dt = frames.interval / np.ceil(frames.interval / min(2e-3, 0.3 * (2 * np.pi / FINE) ** 2 / nu))
    reference = build_classical_solver(
        equation, Method("central", 6, "classic_rk4", FINE // cells), grid, dt
    )
    found = scheme.simulate(draws.get_initial_states(grid), steps, save_every=every)
    return compute_error("relative_l2", found, frames.solve_cases(reference, draws).values)


def run_benchmark() -> None:
    started = time.perf_counter()
    result = train(mfpl.equation("burgers") | {"parameters": {"nu": [0.005, 0.05]}})
    seconds, scheme, rows = time.perf_counter() - started, result.scheme, []
    for nu in VALUES:
        alone = train(mfpl.equation("burgers", nu=nu)).scheme
        errors = [measure_error(s, nu, 64) for s in (scheme.at(nu=nu), alone)]
        gain = None
        if nu <= 0.025:
            halves = (mfpl.load(result.folder, k).at(nu=nu, dx=scheme.dx / 2) for k in ("lf", "mf"))
            gain = np.divide(*(measure_error(half, nu, 128) for half in halves))
        rows.append([nu, *errors, errors[0] / errors[1], gain])
    header = ["nu", "one scheme", "its own scheme", "ratio", "gain over LF at half the dx"]
    print_table(f"Errors; the scheme for the range took {seconds:.0f} s", header, rows)
