"""Stored schemes are safe on rough states, at any offset, and beyond their training range."""

from math import inf

import numpy as np
import pytest
import torch
import wandb
import xarray
from helpers import FEW, load_equation, run_preloaded
from scipy.optimize import brentq
from test_export import run_c, run_fortran, run_numpy

import mfpl
from mfpl.data import metrics
from mfpl.evaluation import build_classical_solver
from mfpl.experiment.selection import Selection
from mfpl.method import Method
from mfpl.reporting.verdict import build_verdict
from mfpl.schemes.export.source import generate_source
from mfpl.schemes.file import Model, SchemeFile

RANGE_WARNINGS = pytest.mark.filterwarnings("ignore::mfpl.RangeWarning")


def draw_equation(seed):
    """Return a random advection-diffusion-reaction problem, its offset and its amplitude."""
    rng = np.random.default_rng(seed)
    offset = float(rng.choice([0, 300, -1e4]))
    amplitude = float(10 ** rng.uniform(-2, 2))
    w = f"((u - {offset}) / {amplitude})"
    boundary = ("periodic", "dirichlet", "neumann", "robin", "outflow")[seed % 5]
    rhs = f"{rng.uniform(0.02, 0.1)} * d(u, x, 2) - {rng.uniform(0, 1)} * (u - {offset})"
    if boundary in ("periodic", "outflow"):
        rhs += f" - {rng.uniform(0.3, 1)} * d(u, x)"
    if seed >= 5:
        rhs += f" - {amplitude} * {w}^3"
    shape = "sin(pi * x)" if boundary in ("dirichlet", "outflow") else "cos(2 * pi * x)"
    ends = {
        "robin": {"boundary": "neumann", "boundary_gradient": {"u": f"-3 * x * (u - {offset})"}},
        "outflow": {"boundary": {"x": ["dirichlet", "outflow"]}},
    }.get(boundary, {"boundary": boundary})
    equation = {
        "rhs": {"u": rhs},
        "domain": {"x": [0, 1]},
        "t_end": 0.3,
        "initial": {"u": f"{offset} + {amplitude} * a * {shape}"},
        "sample": {"a": [-1, 1]},
    }
    return equation | ends, offset, amplitude


@RANGE_WARNINGS
@pytest.mark.parametrize("seed", range(8))
def test_best_neither_blows_up_nor_loses_to_lf(seed, trained):
    equation, offset, amplitude = draw_equation(seed)
    settings = {"training": {"epochs": 1}, "cnn": {"kernel": 5, "layers": 1 if seed < 5 else 2}}
    result = trained(equation, 19, data=FEW, **settings)
    for family in ("test", "unseen"):
        assert result.metrics[f"error/{family}/best"] <= result.metrics[f"error/{family}/lf"]
    rng = np.random.default_rng(seed)
    for model in ("best", "mf"):
        scheme = mfpl.load(result.folder, model)
        steps = scheme.x < rng.uniform(0.1, 0.9, (6, 1))
        states = np.vstack([steps, rng.random((2, len(scheme.x)))]) - 0.5
        frames = scheme.simulate(offset + amplitude * states, until=6, save_every=1)
        assert abs(frames - offset).max() < amplitude


def build_cooling_rod(offset, amplitude, length, diffusivity):
    return {
        "rhs": {"u": f"{diffusivity} * d(u, x, 2)"},
        "domain": {"x": [0, length]},
        "boundary": "neumann",
        "boundary_gradient": {"u": f"-3 * x * (u - {offset}) / {length**2}"},
        "t_end": 0.1 * length**2 / diffusivity,
        "initial": {"u": f"{offset} + {amplitude} * (a + b * cos(pi * x / {length}))"},
        "sample": {"a": [0.4, 1], "b": [0, 0.5]},
    }


def test_a_robin_scheme_follows_the_series_solution_of_a_step_in_any_units(trained):
    roots = np.array(
        [brentq(lambda k: k * np.tan(k) - 3, n * np.pi, (n + 0.499) * np.pi) for n in range(20)]
    )
    weights = np.sin(0.475 * roots) / roots / (0.5 + np.sin(2 * roots) / (4 * roots))
    expected = weights * np.exp(-0.1 * roots**2) @ np.cos(roots)
    gains = []
    for offset, amplitude, length, diffusivity in ((0, 1, 1, 1), (273, 40, 0.02, 1e-6)):
        rod = build_cooling_rod(offset, amplitude, length, diffusivity)
        result = trained(rod, 19, fidelity="precise", cnn={"kernel": 3}, data=FEW)
        u0 = offset + amplitude * (result.scheme.x < 0.475 * length)
        frames = result.scheme.simulate(u0, until=rod["t_end"], save_every=1)
        frames = (frames[0, :, 0] - offset) / amplitude
        assert frames.min() > -0.05 and frames.max() < 1.05
        assert frames[-1, -1] == pytest.approx(expected, abs=2e-3)
        gains.append(result.metrics["error/test/lf"] / result.metrics["error/test/mf"])
    assert gains[0] > 5 and gains[1] == pytest.approx(gains[0], rel=0.05)


@pytest.mark.parametrize("metric", ["relative_l1", "relative_l2"])
def test_errors_depend_on_no_fields_offset_or_unit(metric):
    truth, noise = np.random.default_rng(0).normal(size=(2, 3, 5, 2, 400))
    solution = truth + 0.01 * noise
    scale, offset = np.c_[[1e6, 1e-3]], np.c_[[-2e7, 300]]
    error = metrics.compute_error(metric, scale * solution + offset, scale * truth + offset)
    assert error == pytest.approx(metrics.compute_error(metric, solution, truth))
    assert error == pytest.approx(0.01, rel=0.03)


@pytest.mark.parametrize(
    ("mf", "matched", "tolerance", "unstable", "expected"),
    [
        ((1e-3, 1e-3), (1e-3, 1e-3), None, (), "mf"),
        ((1e-3, 5e-2), (1e-3, 1e-3), None, (), "matched"),
        ((1e-3, 1e-3), (1e-3, 1e-3), None, ("mf",), "matched"),
        ((1e-3, inf), (1e-3, 0.2), None, (), "hf"),
        ((0.3, 0.3), (0.2, 0.2), None, ("hf",), "lf"),
        ((0.3, 0.3), (0.2, 0.2), 0.5, (), "mf"),
        ((1e-3, 5e-2), (1e-3, 1e-3), 1e-2, (), "matched"),
    ],
)
def test_best_is_the_fastest_model_that_passes(mf, matched, tolerance, unstable, expected):
    errors = {"lf": (0.1, 0.1), "hf": (0.01, 0.01), "mf": mf, "matched": matched}
    table = {"seconds/mf": 1, "seconds/matched": 2}
    for name, (test, unseen) in errors.items():
        table |= {f"error/test/{name}": test, f"error/unseen/{name}": unseen}
    selection = Selection(table, tolerance, chaotic=False)
    assert selection.choose_best(errors, lambda name: name not in unstable) == expected


def test_no_baseline_runs_beyond_the_limit_of_a_dispersive_term(trained):
    schroedinger = {
        "rhs": {"p": "-d(q, x, 2) - (p^2 + q^2) * q", "q": "d(p, x, 2) + (p^2 + q^2) * p"},
        "domain": {"x": [-16, 16]},
        "boundary": "periodic",
        "t_end": 1,
        "initial": {"p": "sqrt(2) * a / cosh(a * x)", "q": 0},
        "sample": {"a": [0.6, 0.9]},
    }
    small = {"layers": 2, "channels": 4, "kernel": 5}
    result = trained(schroedinger, 63, data=FEW, training={"epochs": 1}, cnn=small)
    for model in ("best", "matched", "classical"):
        scheme = mfpl.load(result.folder, model)
        profile = 2**0.5 * 0.7 / np.cosh(0.7 * scheme.x)
        p, q = scheme.simulate([profile, 0 * profile], until=20)
        assert abs(np.hypot(p, q) - profile).max() < 0.1


@pytest.mark.parametrize("training", ["paper", "adam"])
def test_every_training_mode_falls_back_to_lf(training, trained):
    result = trained(
        "heat", 20, data=FEW, training={"name": training, "epochs": 1, "learning_rate": 30}
    )
    assert not result.metrics["corrected"]
    assert result.metrics["error/test/mf"] == result.metrics["error/test/lf"]


def test_a_correction_that_fails_on_held_out_times_is_rejected(trained, tmp_path):
    """The diffusivity is 20% above the equation's until the test period starts."""
    x = np.arange(32) * 2 * np.pi / 32
    t = np.linspace(0, 1, 21)
    u = np.exp(-(t + 0.2 * np.minimum(t, 0.8)))[:, None] * np.sin(x)
    np.savez(tmp_path / "u.npz", u=u, x=x, t=t)
    data = {"path": str(tmp_path / "u.npz"), "allow_mismatch": True}
    result = trained({"rhs": {"u": "d(u, x, 2)"}}, data=data, fidelity="precise")
    errors = {
        name: result.metrics[f"error/test/{name}"] for name in ("lf", "mf", "best", "rejected")
    }
    assert errors["rejected"] > errors["lf"] == errors["mf"] == errors["best"]
    assert "less accurate than LF on the test set" in build_verdict(result.run)[0]
    assert "error/test/matched" not in result.metrics and "beats" not in str(result)


@pytest.fixture(scope="module")
def burgers(trained):
    return trained(
        "burgers", data={"train": 24, "validation": 4, "test": 4}, training={"epochs": 2}
    )


@RANGE_WARNINGS
@pytest.mark.parametrize("amplitude", [1.5, 2])
def test_beyond_its_training_range_mf_is_no_worse_than_lf(burgers, amplitude):
    def simulate(model):
        scheme = mfpl.load(burgers.folder, model)
        u0 = amplitude * np.sinc(scheme.dx / (2 * np.pi)) * np.sin(scheme.x)
        return scheme.simulate(u0, until=2).reshape(64, -1).mean(1)

    truth = simulate("teacher")
    assert np.std(simulate("mf") - truth) <= 1.001 * np.std(simulate("lf") - truth)


def test_a_state_of_the_runs_grid_is_refused_by_a_finer_model(burgers):
    fine = mfpl.load(burgers.folder, "teacher")
    u0 = np.sin(burgers.scheme.x)
    with pytest.raises(mfpl.InputError, match=rf"\(64,\) .* \({len(fine.x)},\)"):
        fine.simulate(u0, 1)
    assert fine.simulate(u0, 1, x=fine.x[:64]).shape == (64,)


@pytest.mark.parametrize("model", ["mf", "matched", "local"])
def test_until_is_met_between_long_steps(model, trained, tmp_path):
    folder = trained("lswe", 20, fidelity="best", data=FEW).folder
    scheme = mfpl.load(folder, model)
    speed = (9.81 * 0.25) ** 0.5

    def evaluate_wave(t):
        return np.c_[[speed / 0.25, 1]] * np.cos(2 * np.pi * (speed * t - scheme.x))

    next_step = int(1.437 / scheme.dt) + 1
    at_next_step = abs(
        scheme.simulate(evaluate_wave(0), next_step) - evaluate_wave(next_step * scheme.dt)
    ).max()
    error = abs(scheme.simulate(evaluate_wave(0), until=1.437) - evaluate_wave(1.437)).max()
    assert error < 1.5 * at_next_step + 1e-9 < 0.02
    np.savez(tmp_path / "u0.npz", u=evaluate_wave(0)[0], eta=evaluate_wave(0)[1], x=scheme.x)
    job = ["--initial", "u0.npz", "--until", 1.437, "--model", model, "-o", "u.nc"]
    assert run_preloaded(tmp_path, "simulate", folder, *job)[0] == 0
    with xarray.open_dataset(tmp_path / "u.nc") as result:
        assert result.t[-1] == pytest.approx(1.437)
        np.testing.assert_allclose(result.eta[0, -1], evaluate_wave(1.437)[1], atol=error)


def test_until_is_met_with_moving_dirichlet_values(trained):
    scheme = trained("advection", 40, fidelity="best").scheme

    def evaluate_wave(x, t):
        return np.sin(3 * (x - t))

    frames = scheme.simulate(
        evaluate_wave(scheme.x, 0), until=0.7013, boundary=evaluate_wave, save_every=2
    )
    np.testing.assert_allclose(frames[0, -1, 0], evaluate_wave(scheme.x, 0.7013), atol=3e-4)


@pytest.mark.parametrize(
    ("source", "integral"),
    [
        ("exp(-((x - x0)^2 + (y - y0)^2) / 2e-6)", 2e-6 * np.pi),
        ("exp(-(x - 0.31)^2 / 1e-6 - (y - y0)^2 / 0.004)", np.pi * 4e-9**0.5),
        ("where((x - x0)^2 + (y - y0)^2 < 4e-4, 1, 0)", 4e-4 * np.pi),
    ],
)
@pytest.mark.parametrize("has_medium", [True, False])
def test_a_narrow_source_keeps_its_integral(source, integral, has_medium, tmp_path):
    medium = {"media": {"k": {"cells": [32, 32], "value": "1 + x"}}}
    equation = load_equation(
        {
            "rhs": {"u": f"d(k * d(u, x), x) + d(k * d(u, y), y) + {source}"},
            "domain": {"x": [0, 1], "y": [0, 1]},
            "boundary": "periodic",
            "t_end": 1,
            "initial": {"u": 0},
            "sample": {"x0": [0.3, 0.7], "y0": [0.3, 0.7]},
        }
        | (medium if has_medium else {"parameters": {"k": 1}})
    )
    method = Method("upscaled" if has_medium else "central", 2, "euler")
    solver = build_classical_solver(equation, method, equation.build_grid(7), 1e-3)
    stored = SchemeFile(
        "", {"u": ""}, {}, {}, {"mf": Model(solver)}, forcing=equation.forcing_ranges
    )
    scheme = mfpl.Scheme(stored)
    positions = np.random.default_rng(0).uniform(0.3, 0.7, (len(equation.forcing), 5))
    sample = dict(zip(equation.forcing, positions, strict=True))
    u = scheme.simulate(np.zeros((8, 8)), 6, sample=sample)
    np.testing.assert_allclose(u.mean((1, 2, 3)), 6e-3 * integral, rtol=0.02)
    tensor = scheme.torch()(torch.zeros(u.shape, dtype=torch.float64), 6, sample=sample)
    np.testing.assert_allclose(tensor, u, atol=1e-15)
    for language, run in (("c", run_c), ("fortran", run_fortran), ("numpy", run_numpy)):
        code = generate_source(stored, "mf", language)
        parameters = positions[:, 0].tolist()
        exported = run(tmp_path, code, np.zeros((1, 8, 8)), None, parameters=parameters)
        np.testing.assert_allclose(exported, u[0], atol=1e-15)


def test_a_fit_leaves_the_callers_wandb_run_alone(tmp_path):
    with wandb.init(mode="offline", dir=tmp_path, settings=wandb.Settings(silent=True)) as run:
        options = {"data": FEW, "report": False, "progress": False, "wandb": {"mode": "offline"}}
        mfpl.fit("heat", 20, folder=tmp_path / "run", **options)
        assert wandb.run is run and "error/test/mf" not in dict(run.summary)
        run.log({"still": "open"})


@pytest.mark.parametrize(
    "trainer", [{"precision": 64}, {"gradient_clip_val": 1}, {"accumulate_grad_batches": 2}]
)
def test_lightnings_own_options_apply_to_adam(trainer, trained):
    result = trained("heat", 20, data=FEW, training={"name": "adam", "epochs": 3}, trainer=trainer)
    losses = [row["train/loss"] for row in result.run.record.curves]
    assert losses[-1] < losses[0]
