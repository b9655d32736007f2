"""The shipped `beach` beside GeoClaw's solver with wetting and drying, on one core."""

import contextlib
import logging
from functools import partial

import numpy as np

import mfpl
from benchmarks.harness import SCRATCH, limit_threads, print_table, time_interleaved, train
from mfpl.data.metrics import compute_error
from mfpl.data.resample import resample_values
from mfpl.data.sampled_cases import SampledCases
from mfpl.equations import evaluate_expression
from mfpl.experiment.config import resolve_settings
from mfpl.reporting.tables import Cell

CASE_COUNT = 8
REFINEMENTS = (1, 2, 3, 4)
DRY_TOLERANCE = 1e-5


def run_clawpack(states: np.ndarray, bed: np.ndarray, span: tuple, t: float) -> np.ndarray:
    """The classic solver with the augmented Riemann solver and the MC limiter."""
    with contextlib.chdir(SCRATCH.name):  # it opens a log file there
        from clawpack import pyclaw, riemann
    logging.disable(logging.INFO)
    results = []
    for u0 in states:
        solver = pyclaw.ClawSolver1D(riemann.sw_aug_1D)
        solver.fwave, solver.num_waves, solver.num_eqn = True, 2, 2
        solver.limiters, solver.all_bcs = pyclaw.limiters.tvd.MC, pyclaw.BC.wall
        solver.aux_bc_lower = solver.aux_bc_upper = [pyclaw.BC.wall]
        solver.max_steps = 10**6
        domain = pyclaw.Domain([span[0]], [span[1]], bed.shape)
        solution = pyclaw.Solution(pyclaw.State(domain, 2, 1), domain)
        solution.problem_data.update(grav=9.81, dry_tolerance=DRY_TOLERANCE, sea_level=0.0)
        solution.q[:], solution.aux[0] = u0, bed
        solver.setup(solution)
        solver.dt = solver.dt_initial
        solver.evolve_to_time(solution, t)
        results.append(np.array(solution.q))
    return np.array(results)


def run_benchmark(folder: str | None = None) -> None:
    folder = folder or train("beach").folder
    equation = resolve_settings({"equation": mfpl.equation("beach")}).equation
    cases, t = SampledCases.draw_set(equation, "test", CASE_COUNT, 1), equation.t_end
    schemes = {name: mfpl.load(folder, name) for name in ("best", "hf", "teacher")}
    coarse = mfpl.load(folder, "lf").grid
    runs = {
        name: (
            scheme.grid,
            partial(scheme.simulate, cases.get_initial_states(scheme.grid), until=t),
        )
        for name, scheme in schemes.items()
    }
    for grid in map(coarse.refine_by, REFINEMENTS):
        bed = evaluate_expression(equation.bed[1], lambda _, grid=grid: grid.build_mesh()[0])
        solve = partial(run_clawpack, cases.get_initial_states(grid), bed, grid.axes[0].span, t)
        runs[f"Clawpack, {grid.size} cells"] = grid, solve
    start = cases.get_initial_states(coarse)
    results = {
        name: np.stack([start, resample_values(solve(), grid, coarse)], 1)
        for name, (grid, solve) in runs.items()
    }
    del runs["teacher"]
    with limit_threads(1):
        times = time_interleaved(*(solve for _, solve in runs.values()), rounds=2)
    rows: list[list[Cell]] = [
        [
            name,
            compute_error("relative_l1", results[name], results["teacher"]),
            seconds / CASE_COUNT,
            seconds / times[0],
        ]
        for name, seconds in zip(runs, times, strict=True)
    ]
    print_table("A wave on a beach", ["solver", "error at the end", "s", "over best"], rows)
