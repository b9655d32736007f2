"""The search for classical schemes, `fidelity=best`, and `tolerance`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import FEW, FISHER, MEDIA, SHIPPED

import mfpl
from mfpl.evaluation import WHOLE_GRIDS, build_classical_solver
from mfpl.experiment.config import resolve_settings
from mfpl.experiment.setup import build_problem
from mfpl.method import Method
from mfpl.reporting.verdict import build_verdict
from mfpl.schemes.export.source import generate_source
from mfpl.stability import compute_stability_limit, count_whole_steps

# What an expert would try: a method, and its number of steps or its share of the longest step.
SPECTRAL = Method("spectral", 4, "exponential")
HAND_PICKED = {
    "advection": [
        (Method("central", 8, "taylor"), 1.0),
        (Method("central", 4, "taylor", 2), 1.0),
        (Method("upwind", 1, "euler"), 1.0),
    ],
    "heat": [
        (Method("central", 2, "euler"), 1 / 3),
        (Method("central", 6, "taylor"), 0.7),
        (Method("central", 4, "crank_nicolson"), 8),
    ],
    "lswe": [
        (Method("central", 8, "taylor"), 0.95),
        (Method("central", 6, "classic_rk4"), 0.8),
        (SPECTRAL, 1),
    ],
    "burgers": [
        *(
            (Method("central", 4, "rk3", refine), steps)
            for refine, steps in ((3, 56), (4, 75), (4, 94))
        ),
        (Method("limited", 2, "hancock", 3), 0.9),
        (Method("weno", 5, "rk3", 2), 1.0),
    ],
    "kdv": [(SPECTRAL, 60), (Method("central", 6, "classic_rk4"), 0.95)],
    "ks": [(SPECTRAL, 250), (replace(SPECTRAL, order=2), 2000)],
    "advection_diffusion_2d": [
        (Method("central", 6, "classic_rk4"), 0.9),
        (Method("central", 4, "taylor"), 0.9),
    ],
    "shallow_water_2d": [(Method("central", 6, "classic_rk4"), 0.7), (SPECTRAL, 1)],
    "burgers_2d": [(Method("central", 4, "rk3", 2), 1.0), (Method("upwind", 5, "rk3"), 1.0)],
    "advection_diffusion_3d": [(Method("central", 4, "rk3"), 0.6), (SPECTRAL, 1)],
    "rough_wave": [
        (Method("upscaled", 2, "leapfrog", 4), 0.95),
        (Method("upscaled", 4, "leapfrog", 2), 0.9),
    ],
    "rough_heat": [
        (Method("upscaled", 2, "crank_nicolson", 4), 20),
        (Method("upscaled", 2, "euler", 2), 0.9),
    ],
}


@pytest.mark.parametrize("name", [*SHIPPED, *MEDIA])
def test_no_hand_picked_scheme_beats_the_search(name):
    few = {"train": 1, "validation": 6 if "_" not in name else 2, "test": 1}
    size = {"m": 15} if "_" in name else {}
    teacher = {"refine": 4} if name == "burgers_2d" else {}  # so few samples would afford 32
    fidelity = {"name": "precise", "teacher": teacher}
    config = resolve_settings(
        {"equation": mfpl.equation(name), "fidelity": fidelity, "data": few, **size}
    )
    problem = build_problem(config)
    baseline_search = config.family.build_baseline_search(problem, WHOLE_GRIDS)
    frames = baseline_search.frames
    for method, steps in HAND_PICKED[name]:
        if isinstance(steps, float):
            limit = compute_stability_limit(
                problem.equation, method, frames.grid.refine_by(method.refine), problem.frozen
            )
            steps = count_whole_steps(frames.span, steps * limit)
        solver = build_classical_solver(problem.equation, method, frames.grid, frames.span / steps)
        error = baseline_search.benchmark.compute_error(solver)
        assert error < 0.2, method
        assert baseline_search.find_fastest(error).work <= 1.2 * solver.estimate_work(steps), method


def test_best_takes_long_certified_steps_and_needs_half_the_flops(trained):
    result = trained("advection", 40, fidelity="best")
    metrics, lf = result.metrics, mfpl.load(result.folder, "lf")
    assert metrics["stability/certified"] and result.scheme.dt > lf.dx > lf.dt
    assert metrics["error/test/matched"] <= 1.2 * metrics["error/test/mf"]
    assert metrics["flops/matched"] > 2 * metrics["flops/mf"]
    assert metrics["error/unseen/mf"] < metrics["error/unseen/lf"]
    for name in ("mf", "matched"):
        scheme = mfpl.load(result.folder, name)
        final = scheme.simulate(np.sin(2 * scheme.x), boundary=solve_advection, until=1)
        np.testing.assert_allclose(final, solve_advection(scheme.x, 1), atol=1e-3)


def solve_advection(x, t):
    return np.sin(2 * (x - mfpl.equation("advection")["parameters"]["v"] * t))


@pytest.mark.parametrize("step_count", [30, 60])
def test_the_search_beats_lax_wendroff_written_in_numpy(step_count):
    equation = {
        "rhs": {"u": "-d(u, x)"},
        "domain": {"x": [0, 1]},
        "boundary": "periodic",
        "t_end": 0.9,
        "exact": {"u": "sin(2*pi*(x - t))"},
        "metric": "paper",
    }
    config = resolve_settings({"equation": equation, "m": 31, "data": FEW})
    search = config.family.build_baseline_search(build_problem(config), WHOLE_GRIDS)
    x = np.arange(32) / 32
    u = np.sin(2 * np.pi * x)
    courant = 0.9 * 32 / step_count
    for _ in range(step_count):
        left, right = np.roll(u, 1), np.roll(u, -1)
        u = u - courant / 2 * (right - left) + courant**2 / 2 * (right - 2 * u + left)
    error = abs(u - np.sin(2 * np.pi * (x - 0.9))).max()
    assert search.find_most_accurate(5 * 32 * step_count).error <= 1.001 * error


def test_one_correction_serves_several_lf_steps(trained):
    result = trained(FISHER, 31, data=FEW, training={"epochs": 2})
    metrics, lf = result.metrics, mfpl.load(result.folder, "lf")
    assert metrics["fidelity/name"] == "best" and metrics["fidelity/steps"] > 1
    assert result.scheme.dt == pytest.approx(metrics["fidelity/steps"] * lf.dt)
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 5


@pytest.mark.parametrize(("name", "tolerance"), [("heat", 1e-5), ("lswe", 1e-3)])
def test_best_meets_a_tolerance(name, tolerance, trained):
    result = trained(name, tolerance=tolerance, data=FEW)
    metrics = result.metrics
    assert (
        metrics["error/test/best"] <= tolerance
        and "meets the tolerance" in build_verdict(result.run)[0]
    )
    for model in ("mf", "matched"):
        if max(metrics[f"error/{family}/{model}"] for family in ("test", "unseen")) <= tolerance:
            assert metrics["seconds/best"] <= metrics[f"seconds/{model}"]
    assert mfpl.load(result.folder, "best").model == mfpl.load(result.folder, metrics["best"]).model


def test_a_spectral_winner_loads_and_comes_with_a_local_scheme(trained):
    folder = trained("advection_diffusion_2d", 23, data=FEW, fidelity="precise").folder
    scheme = mfpl.load(folder, "matched")
    x, y = scheme.grid.build_mesh()
    exact = np.exp(-0.02 * scheme.dt) * np.sin(x + y - 1.5 * scheme.dt)
    np.testing.assert_allclose(scheme.simulate(np.sin(x + y), 1), exact, atol=1e-13)
    np.testing.assert_allclose(
        scheme.torch()(torch.tensor(np.sin(x + y))[None, None])[0, 0], exact, atol=1e-13
    )
    with pytest.raises(mfpl.InputError, match="whole grid; --model local"):
        generate_source(scheme.stored, "matched", "c")
    assert "mfpl_simulate" in generate_source(scheme.stored, "local", "c")
