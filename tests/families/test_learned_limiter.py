"""Trained limiters: their accuracy, their limits and their interfaces."""

import subprocess

import numpy as np
import pytest
import torch
import xarray
from helpers import FEW, run_command
from laws import (
    LINE,
    OWN,
    SMALL,
    SMALL_LIMITER,
    WATER,
    build_scheme,
    compute_density_error,
    resolve_law,
)
from test_export import START, STEPS, run_c, run_fortran, run_numpy

import mfpl
from benchmarks.gas import PLANES, coarsen_cells, compute_cell_averages
from benchmarks.riemann import TUBES, solve_shock_tube
from mfpl.data.sampled_cases import SampledCases
from mfpl.discretization import build_wave_scheme
from mfpl.evaluation import FIRST_ORDER, build_classical_solver
from mfpl.families.conservation.model import LearnedLimiter
from mfpl.schemes.export.source import generate_source
from mfpl.settings import Cnn


@pytest.fixture(scope="module")
def euler(trained):
    return trained("euler", cnn=SMALL_LIMITER, training={"epochs": 5}, **SMALL)


def test_a_briefly_trained_scheme_beats_the_limited_one_at_any_dx(euler):
    assert euler.metrics["stability/admissible"]
    limited = mfpl.load(euler.folder, "hf")
    for (left, right, t), cells in ((case, n) for case in TUBES.values() for n in (100, 400)):
        actual, reference = (
            compute_density_error(s, left, right, t, cells) for s in (euler.scheme, limited)
        )
        assert actual < reference


def test_no_weights_amplify_noise():
    scheme = build_scheme("water", size=10, cells=200)
    noise = 1e-9 * np.random.default_rng(0).normal(size=(2, 200))
    level = np.c_[[1, 1.5]]
    assert (scheme.simulate(level + noise, until=2) - level).std() < 3 * noise.std()


def test_hard_problems_complete(euler):
    assert compute_density_error(euler.scheme, (1, -3.5, 0.4), (1, 3.5, 0.4), 0.1, 200) < 0.01
    sonic = ((1, 0.75, 1), (0.125, 0, 0.1))
    u = euler.scheme.at(dx=1 / 200).simulate(solve_shock_tube(*sonic, 0, 200), until=0.2)
    assert (
        abs(np.diff(u[0, 95:105] - solve_shock_tube(*sonic, 0.2, 200)[0, 95:105])).max() < 0.02
    )  # a false shock is 0.1 high


def test_blast_waves_between_walls(euler):
    """Woodward and Colella's; the density peaks at about 6.5, near x = 0.78."""
    plan = resolve_law("euler", boundary="wall")
    grid = plan.equation.build_grid(799)
    base = build_classical_solver(plan.equation, FIRST_ORDER, grid, 0.038)
    cnn = Cnn(**euler.run.record.settings["cnn"])
    model = LearnedLimiter(build_wave_scheme(plan.equation, grid), base, cnn, 0, 2.0)
    model.weights.data = torch.load(euler.folder / "checkpoints/best.ckpt")["state_dict"][
        "model.weights"
    ]
    u = compute_cell_averages(
        lambda x: (1, 0, np.select([x < 0.1, x < 0.9], [1000, 0.01], 100)), 800, 1
    )
    rho = model.build_solver().build_runner(1).advance_state(u[None], range(1))[0, 0]
    assert (
        6 < rho.max() < 7 and abs(rho.argmax() / 800 - 0.775) < 0.01 and abs(rho.mean() - 1) < 1e-13
    )


def test_units_change_nothing(euler):
    left, right, t = TUBES["Lax"]
    density, speed, length = 1.2e-3, 34000.0, 250.0
    units = np.c_[[density, density * speed, density * speed**2]]
    u = solve_shock_tube(left, right, 0, 128)
    other = euler.scheme.at(dx=length / 128).simulate(units * u, until=t * length / speed)
    own = euler.scheme.at(dx=1 / 128).simulate(u, until=t)
    np.testing.assert_allclose(other / units, own, atol=1e-8)


def test_frames_reach_the_time_that_is_asked_for(euler):
    left, right, t = TUBES["Sod"]
    frames = euler.scheme.at(dx=0.01).simulate(
        solve_shock_tube(left, right, 0, 100), until=t, save_every=10
    )
    assert abs(frames[0, -1] - solve_shock_tube(left, right, t, 100))[0].mean() < 0.004


def test_the_guarantee_covers_a_range_of_gravity(trained):
    water = mfpl.equation("shallow_water") | {"parameters": {"g": [5, 15]}, "t_end": 0.05}
    result = trained(
        water, 15, training={"epochs": 1}, data={"train": 8, "validation": 2, "test": 2}
    )
    assert result.metrics["stability/admissible"]


def test_stiff_friction_in_thin_water_stays_finite():
    river = {
        "rhs": WATER | {"q": f"{WATER['q']} - 0.5 * q * abs(q) / h^2"},
        "boundary": {"x": ["dirichlet", "wall"]},
        "boundary_values": {"h": 1, "q": 0.5},
        "initial": {"h": 1, "q": 0},
    }
    for seed in range(4):
        scheme = build_scheme("water", size=1, seed=seed, cells=16, **river)
        assert scheme.simulate([[1e-3] * 16, [5e-3] * 16], until=0.1)[0].min() > 0


def test_a_state_that_is_not_admissible_is_refused(euler):
    u = solve_shock_tube(*TUBES["Sod"][:2], 0, 64)
    u[1, 40] = 1
    with pytest.raises(mfpl.InputError, match=r"p > 0 fails in sample 0 at node 40"):
        euler.scheme.simulate(u, until=0.1)


def test_the_command_follows_the_files_spacing_and_ends_on_time(euler, tmp_path):
    left, right, _ = TUBES["Sod"]
    fields = dict(zip(euler.scheme.fields, solve_shock_tube(left, right, 0, 300), strict=True))
    np.savez(tmp_path / "u0.npz", x=(np.arange(300) + 0.5) / 300, **fields)
    done = run_command(
        "simulate", euler.folder, "--initial", "u0.npz", "--until", 0.17, "-o", "u.nc", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    with xarray.open_dataset(tmp_path / "u.nc") as result:
        assert result.t[-1] == pytest.approx(0.17, abs=1e-14)
        assert abs(result.rho[0, -1] - solve_shock_tube(left, right, 0.17, 300)[0]).mean() < 1e-3


@pytest.mark.parametrize("name", ["euler_2d", "narrows"])
def test_exports_and_torch_agree_with_the_kernel(name, tmp_path):
    scheme = build_scheme(name, size=0.1, cells=12)
    u = (
        compute_cell_averages(PLANES["Toro's explosion"][0], 12, 2)
        if name == "euler_2d"
        else np.linspace(0, 1, 12)[None]
    )
    expected = scheme.simulate(u, STEPS, t0=START)
    np.testing.assert_allclose(
        scheme.torch()(torch.tensor(u[None]), STEPS)[0], expected, atol=1e-11
    )
    for language, run in (("c", run_c), ("fortran", run_fortran), ("numpy", run_numpy)):
        source = generate_source(scheme.stored, "mf", language)
        np.testing.assert_allclose(
            run(tmp_path, source, u.copy(), None, dt=scheme.dt), expected, atol=1e-11
        )


def test_a_limiter_for_ripples_leaves_strong_waves_to_the_classical_one(trained):
    ripples = {
        "initial": {"h": "1 + a * exp(-90 * (x - 0.5)^2)", "q": 0},
        "sample": {"a": [0.01, 0.05]},
    }
    result = trained(
        LINE | OWN["water"] | ripples | {"boundary": "wall"}, 47, training={"epochs": 3}, **SMALL
    )
    limited, u = mfpl.load(result.folder, "hf"), np.c_[[1.0, 2.0]] * np.ones(400)
    truth = coarsen_cells(limited.at(dx=limited.dx / 8).simulate(u.repeat(8, 1), until=1), 400)
    actual, reference = (
        abs(s.simulate(u, until=1) - truth).mean() for s in (result.scheme, limited)
    )
    assert actual < 2 * reference


def test_a_law_is_seen_by_itself(trained):
    step = {"initial": {"h": "where(x < 0.5, a, 1)", "q": 0}, "sample": {"a": [2, 3]}}
    result = trained(
        LINE | OWN["water"] | step | {"boundary": "outflow"}, 31, training={"epochs": 2}, **SMALL
    )
    metrics = result.metrics
    assert result.scheme.grid.averages and result.scheme.grid.shape == (32,)
    assert metrics["stability/admissible"] and metrics["error/metric"] == "relative_l1"
    assert metrics["error/test/mf"] < metrics["error/test/hf"] < metrics["error/test/lf"]


def test_a_limiter_learns_from_a_file_of_cells(euler, trained, tmp_path):
    fine = mfpl.load(euler.folder, "hf").at(dx=1 / 512)
    u = SampledCases.draw_set(resolve_law("euler").equation, "train", 12, 1).get_initial_states(
        fine.grid.resize_to((512,))
    )
    frames = fine.simulate(u, 16, save_every=2)
    arrays = dict(zip(fine.fields, np.moveaxis(frames, 2, 0), strict=True))
    np.savez(
        tmp_path / "u.npz", x=(np.arange(512) + 0.5) / 512, t=2 * fine.dt * np.arange(9), **arrays
    )
    data = {"path": str(tmp_path / "u.npz"), "coarsen": 8}
    metrics = trained(
        mfpl.equation("euler") | {"values": "averages"},
        data=data,
        training={"epochs": 1},
        cnn=SMALL_LIMITER,
    ).metrics
    assert metrics["stability/admissible"] and metrics["error/test/mf"] < metrics["error/test/hf"]


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"cnn": {"history": 2}}, "you ask for cnn.history"),
        ({}, {"cnn": {"name": "limiter", "form": "flux"}}, "you ask for another cnn"),
        ({"boundary": "dirichlet", "boundary_values": {"h": "1 + t", "q": 0}}, {}, "for all times"),
        (
            {"boundary": "dirichlet", "boundary_values": {"h": -1, "q": 0}},
            {},
            "boundary_values is not admissible",
        ),
    ],
)
def test_what_rules_the_guarantee_out_is_named(changes, settings, message, tmp_path):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit(mfpl.equation("shallow_water") | changes, 31, folder=tmp_path, **settings)


def test_where_no_weights_pass_the_mc_scheme_stands_in(trained):
    few = {"train": 4, "validation": 2, "test": 2}
    metrics = trained("shallow_water", 19, data=few, training={"epochs": 1, "tol_save": 0}).metrics
    assert not metrics["corrected"]
    assert metrics["error/test/mf"] == metrics["error/test/hf"] < metrics["error/test/lf"]


@pytest.fixture(scope="module")
def water(trained):
    return trained("shallow_water", 63, training={"epochs": 3}, **SMALL)


@pytest.mark.parametrize(
    "depth",
    [lambda x: 1 + 0.01 * np.exp(-200 * (x - 0.5) ** 2), lambda x: np.where(x < 0.5, 1.5, 0.2)],
    ids=["smooth", "dam"],
)
def test_the_learned_limiter_converges_as_mc_does(water, depth):
    limited = mfpl.load(water.folder, "hf")
    x = (np.arange(9600) + 0.5) / 9600
    u0 = np.array([depth(x), 0 * x])
    truth = limited.at(dx=1 / 9600).simulate(u0, until=0.05)
    for cells in (150, 600, 2400):
        states = (
            scheme.at(dx=1 / cells).simulate(coarsen_cells(u0, cells), until=0.05)
            for scheme in (water.scheme, limited)
        )
        learned, classic = (abs(u - coarsen_cells(truth, cells))[0].mean() for u in states)
        assert learned < 1.2 * classic


def test_gradients_pass_through_the_learned_limiter_beside_level_states(water):
    x = water.scheme.x
    step = water.scheme.torch()
    u = torch.tensor(np.array([[np.where(x < 0.5, 2.0, 1.0), 0 * x]]), requires_grad=True)
    step(u).square().sum().backward()
    direction = torch.tensor(np.array([[np.where(x < 0.5, 1.0, -0.3), 0 * x + 0.2]]))
    ahead, behind = (step(u.detach() + h * direction).square().sum() for h in (1e-7, -1e-7))
    assert float((u.grad * direction).sum()) == pytest.approx(
        float(ahead - behind) / 2e-7, rel=1e-4
    )


@pytest.mark.parametrize(("depth", "dt"), [(-1, 0.01), (np.nan, 0.01), (1, -0.01), (1, np.nan)])
def test_every_interface_rejects_a_bad_state_or_step(depth, dt, tmp_path):
    scheme = build_scheme("water", cells=12)
    u = np.ones((2, 12))
    u[0, 5] = depth
    with pytest.raises(mfpl.InputError):
        scheme.simulate(u, until=dt)
    if dt > 0:
        with pytest.raises(mfpl.InputError):
            scheme.torch()(torch.tensor(u[None]))
    with pytest.raises(ValueError, match=r"admissible|finite"):
        run_numpy(tmp_path, generate_source(scheme.stored, "mf", "numpy"), u, None, dt=dt)
    with pytest.raises(AssertionError, match="status 5"):
        run_c(tmp_path, generate_source(scheme.stored, "mf", "c"), u, None, dt=dt)
    if not np.isnan(dt):  # which has no Fortran literal
        with pytest.raises(subprocess.CalledProcessError, match="main"):
            run_fortran(tmp_path, generate_source(scheme.stored, "mf", "fortran"), u, None, dt=dt)


def test_an_inflow_that_differs_between_trajectories_keeps_the_guarantee(trained):
    ends = {"boundary": {"x": ["dirichlet", "outflow"]}, "t_end": 0.3}
    step = {"initial": {"u": "where(x < 0.2, a, 0.1)"}, "sample": {"a": [0.5, 1]}}
    law = LINE | {"rhs": {"u": "-d(u^2 / 2, x)"}} | ends | step
    result = trained(law, 39, training={"epochs": 1}, data=FEW)
    assert result.metrics["stability/admissible"]
    u0 = np.where(result.scheme.x < 0.2, 0.8, 0.1)
    for inflow, sample in ((0.8, None), (1.0, {"u_x_low": 1.0})):
        u = result.scheme.simulate(u0, until=0.5, sample=sample)
        assert u.mean() - u0.mean() == pytest.approx(0.5 * (inflow**2 - 0.1**2) / 2, abs=1e-3)
        assert u.min() > 0.1 - 1e-12 and u.max() < inflow + 1e-12


def test_a_vacuum_is_refused_with_its_cause(tmp_path):
    gas = {"admissible": ["rho >= 0"], "initial": {"rho": "where(x < 0.5, 1, 0)", "m": 0}}
    with pytest.raises(mfpl.InputError, match="only plain shallow water"):
        mfpl.fit(LINE | OWN["isentropic"] | gas, 31, folder=tmp_path, progress=False)
