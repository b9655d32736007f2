"""Gas dynamics beside PyClaw, on one core: errors on the same grid, and times at equal error."""

import contextlib
import logging
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np

import mfpl
from benchmarks.gas import PLANES, coarsen_cells, compute_cell_averages, shu_osher
from benchmarks.harness import SCRATCH, limit_threads, print_table, time_interleaved, train
from benchmarks.riemann import GAMMA, TUBES, solve_shock_tube

Solve = Callable[[np.ndarray, float], np.ndarray]  # from a state and a time, on the unit domain
SIZES = {1: (160, 250, 400, 640, 1000, 1600, 3200, 6400), 2: (96, 120, 160, 192, 240, 320)}
FINEST = 960  # cells per axis of the truth in 2D; all the sizes divide it


def run_clawpack(u0: np.ndarray, t: float) -> np.ndarray:
    """The classic solver: Roe's waves with the MC limiter; in 2D split, which is its faster way."""
    with contextlib.chdir(SCRATCH.name):  # it opens a log file there
        from clawpack import pyclaw, riemann
    logging.disable(logging.INFO)
    if u0.ndim == 2:
        solver = pyclaw.ClawSolver1D(riemann.euler_with_efix_1D)
    else:
        solver = pyclaw.ClawSolver2D(riemann.euler_4wave_2D)
        solver.dimensional_split, solver.transverse_waves = True, 0
    solver.limiters, solver.all_bcs = pyclaw.limiters.tvd.MC, pyclaw.BC.extrap
    solver.max_steps = 10**6
    domain = pyclaw.Domain([0.0] * (u0.ndim - 1), [1.0] * (u0.ndim - 1), u0.shape[1:])
    solution = pyclaw.Solution(len(u0), domain)
    solution.problem_data.update(gamma=GAMMA, gamma1=GAMMA - 1, efix=True)
    solution.q[:] = u0
    solver.setup(solution)
    solver.dt = solver.dt_initial
    solver.evolve_to_time(solution, t)
    return np.array(solution.q)


def run_mfpl(folder, model: str) -> Solve:
    scheme = mfpl.load(folder, model)
    # A rival is stored on its own finer grid, and any of these schemes runs at any dx.
    at = cache(lambda cells: scheme.at(dx=1 / cells))
    return lambda u0, t: at(u0.shape[1]).simulate(u0, until=t)


def compute_error(solve: Solve, start: Callable, truth: Callable, t: float, cells: int) -> float:
    """Of the density, in L1."""
    return float(abs(solve(start(cells), t) - truth(cells))[0].mean())


def compare_solvers(
    name: str, solvers: dict[str, Solve], start, truth, t: float, cells: int
) -> list:
    """Each solver's time at MF's error, interpolated between the grids on either side of it."""
    errors = {key: compute_error(solve, start, truth, t, cells) for key, solve in solvers.items()}
    sizes = [cells, *(n for n in SIZES[start(8).ndim - 1] if n > cells)]
    runs, shares = {}, {}
    for key, solve in solvers.items():
        found = [errors[key]]
        while found[-1] > errors["mf"] and len(found) < len(sizes):
            found.append(compute_error(solve, start, truth, t, sizes[len(found)]))
        pair = [max(len(found) - 2, 0), len(found) - 1]
        runs[key] = [partial(solve, start(sizes[k]), t) for k in pair]
        fall = np.log(found[pair[0]] / found[pair[1]])
        shares[key] = np.log(found[pair[0]] / errors["mf"]) / fall if fall else 0
    pairs = np.reshape(time_interleaved(*(run for pair in runs.values() for run in pair)), (-1, 2))
    seconds = {
        k: low * (high / low) ** shares[k] for k, (low, high) in zip(runs, pairs, strict=True)
    }
    ratios = (seconds[key] / seconds["mf"] for key in ("clawpack", "limited"))
    return [name, cells, *errors.values(), *ratios]


def solvers_of(name: str) -> dict[str, Solve]:
    started, result = time.perf_counter(), train(name)
    seconds, best = time.perf_counter() - started, result.metrics["best"]
    print(f"{name}: trained in {seconds:.0f} s; best is {best}")
    return {
        "mf": run_mfpl(result.folder, "mf"),
        "limited": run_mfpl(result.folder, "hf"),
        "clawpack": run_clawpack,
    }


def run_benchmark() -> None:
    line, plane, rows = solvers_of("euler"), solvers_of("euler_2d"), []
    fine = line["limited"](compute_cell_averages(shu_osher, 32000, 1), 0.18)
    truths = {
        name: plane["limited"](compute_cell_averages(state, FINEST, 2, 2), t)
        for name, (state, t) in PLANES.items()
    }
    with limit_threads(1):
        for name, (left, right, t) in TUBES.items():
            start, truth = (
                partial(solve_shock_tube, left, right, 0),
                partial(solve_shock_tube, left, right, t),
            )
            rows += [compare_solvers(name, line, start, truth, t, cells) for cells in (100, 400)]
        start = partial(compute_cell_averages, shu_osher, dims=1)
        rows.append(
            compare_solvers("Shu and Osher", line, start, partial(coarsen_cells, fine), 0.18, 400)
        )
        for name, (state, t) in PLANES.items():
            start, truth = (
                partial(compute_cell_averages, state, dims=2),
                partial(coarsen_cells, truths[name]),
            )
            rows += [compare_solvers(name, plane, start, truth, t, 96)]
    header = ["problem", "cells", "MF", "limited", "PyClaw", "PyClaw's time", "limited's time"]
    print_table("L1 errors of the density; and times at MF's error, over MF's", header, rows)
