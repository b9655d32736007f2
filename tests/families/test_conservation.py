"""Conservation laws, against exact solutions; and the guarantee, against hostile weights."""

from functools import partial

import numpy as np
import pytest
from helpers import LAWS
from laws import (
    OWN,
    WATER,
    build_scheme,
    compute_pressure,
    draw_rough_states,
    resolve_law,
)

from benchmarks.gas import coarsen_cells, compute_cell_averages
from benchmarks.riemann import TUBES, solve_shock_tube
from mfpl.backends.cpu import tiling
from mfpl.backends.cpu.runner import CompiledRunner
from mfpl.backends.cpu.sweeps import build_sweep_runner
from mfpl.data.sampled_cases import SampledCases
from mfpl.discretization import build_wave_scheme
from mfpl.evaluation import FIRST_ORDER, LIMITED
from mfpl.families.conservation.certificate import certify_admissible


@pytest.mark.parametrize("name", [*OWN, *LAWS])
def test_no_weights_break_admissibility_or_conservation(name):
    plan = resolve_law(name, boundary="periodic")
    waves = build_wave_scheme(plan.equation, plan.equation.build_grid(15))
    assert certify_admissible(waves.law, waves.grid).status == "admissible"
    for seed, size in enumerate((0.3, 3, 1e3, 1e12)):
        scheme = build_scheme(name, size=size, seed=seed, cells=16, boundary="periodic")
        u = draw_rough_states(scheme, np.random.default_rng(seed))
        frames = scheme.simulate(u, 4, save_every=1)
        space, states = tuple(range(3, frames.ndim)), frames.reshape(-1, *u.shape[1:])
        drift = np.ptp(frames.sum(space), axis=1) / abs(frames).sum(space).max(1)
        assert drift.max() < 1e-13 and abs(frames[:, -1] - u).max() > 0.01
        if len(scheme.fields) == 1:
            assert states.min() > -1e-14 and states.max() < 1 + 1e-14
        else:
            assert states[:, 0].min() > 0 and (
                len(scheme.fields) == 2 or compute_pressure(states).min() > 0
            )


def test_a_scalar_keeps_the_range_that_it_starts_with():
    scheme = build_scheme("oil", size=100)
    u = 0.3 + 0.2 * draw_rough_states(scheme, np.random.default_rng(0))
    frames = scheme.simulate(u, 20, save_every=1)
    assert frames.min() > 0.3 - 1e-14 and frames.max() < 0.5 + 1e-14


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("water", {"admissible": ["h < 2"]}, "could not be shown to keep h < 2"),
        ("water", {"admissible": ["q^2 > 1"]}, "convex set"),
        ("cars", {"rhs": {"u": "-d(u^2, x) + u"}}, "u has a source"),
        ("cars", {"rhs": {"u": "-d(sin(u), x)"}}, "no closed form"),
        ("narrows", {"admissible": ["0.2 <= u <= 1"]}, "varies in space at a bound"),
        ("water", {"boundary": "neumann", "boundary_gradient": {"h": -1}}, "beyond an end"),
    ],
)
def test_what_does_not_hold_is_not_claimed(name, changes, cause):
    equation = resolve_law(name, **changes).equation
    certificate = certify_admissible(
        build_wave_scheme(equation, equation.build_grid(9)).law, equation.build_grid(9)
    )
    assert certificate.status == "unproved" and cause in certificate.statement


def test_the_limited_scheme_is_of_clawpacks_class():
    left, right, t = TUBES["Sod"]
    u = build_scheme("euler", cells=100).simulate(solve_shock_tube(left, right, 0, 100), until=t)
    assert abs(u - solve_shock_tube(left, right, t, 100))[0].mean() < 3.01e-3  # PyClaw 5.14 with MC


def test_a_system_without_a_closed_form_still_converges():
    """Two gases that do not meet: their speeds need two roots."""
    two = {"rhs": WATER | {"g": "-d(p, x)", "p": "-d(p^2 / g + g^2, x)"}, "boundary": "outflow"}
    state = partial(compute_cell_averages, lambda x: (np.where(x < 0.5, 2.0, 1.0), 0, 1), dims=1)
    truth = build_scheme("water", cells=3200, boundary="outflow").simulate(
        state(3200)[:2], until=0.05
    )
    errors = []
    for cells in (50, 200):
        u = np.tile(state(cells)[:2], (2, 1))
        found = build_scheme("water", cells=cells, **two).simulate(u, until=0.05)
        errors.append(abs(found[:2] - coarsen_cells(truth, cells))[0].mean())
    assert errors[1] < errors[0] / 3 < 0.005


def test_a_flux_that_is_not_convex_gets_its_entropy_solution():
    """Buckley and Leverett's front stands where the chord from the origin touches the flux."""
    scheme = build_scheme(
        "oil", cells=400, boundary={"x": ["dirichlet", "outflow"]}, boundary_values={"s": 1}
    )
    s, height = scheme.simulate(np.zeros(400), until=0.5), 3**-0.5
    front = 0.5 * height / (height**2 + 0.5 * (1 - height) ** 2)
    assert abs(scheme.x[(s > height / 2).sum()] - front) < 0.006
    assert abs(s[int(400 * front) - 8] - height) < 0.02 and abs(s.mean() - 0.5) < 1e-12


def test_sources_converge_at_second_order():
    source = {
        "rhs": {"u": "-d(u^2 / 2, x) + a"},
        "define": {"a": "0.2 * cos(2*pi*x + t) * (1 + 2*pi * (1 + 0.2 * sin(2*pi*x + t)))"},
    }
    errors = []
    for cells in (50, 200):
        scheme = build_scheme("cars", cells=cells, **source)
        exact = [1 + 0.2 * np.sinc(1 / cells) * np.sin(2 * np.pi * scheme.x + t) for t in (0, 0.5)]
        errors.append(abs(scheme.simulate(exact[0], until=0.5) - exact[1]).mean())
    assert errors[1] < errors[0] / 11 < 0.001


@pytest.mark.parametrize("size", [None, 1])
def test_no_mass_crosses_a_wall(size):
    scheme = build_scheme("euler", size=size, boundary="wall")
    u = compute_cell_averages(lambda x: (1 + x, np.sin(9 * x), np.where(x < 0.3, 4, 1)), 40, 1)
    np.testing.assert_allclose(scheme.simulate(u, until=1).sum(1)[::2], u.sum(1)[::2], rtol=1e-13)


@pytest.mark.parametrize(
    "bed", ["0.4 * exp(-80 * (x - 0.5)^2)", "where(0.3 < x < 0.61, 0.4, 0)", "x / 2"]
)
@pytest.mark.parametrize(("method", "size"), [(FIRST_ORDER, None), (LIMITED, None), (LIMITED, 1)])
def test_still_water_stays_still(bed, method, size):
    lake = {
        "rhs": WATER | {"q": f"{WATER['q']} - 9.81 * h * d({bed}, x)"},
        "boundary": "wall" if "/" in bed else "periodic",
        "initial": {"h": f"1 - ({bed})", "q": 0},
    }
    scheme = build_scheme("water", method, size, **lake)
    u = SampledCases.draw_set(
        resolve_law("water", **lake).equation, "test", 1, 0
    ).get_initial_states(scheme.grid)
    assert abs(scheme.simulate(u, until=2) - u).max() < 1e-12


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("euler_2d", {}),
        (
            "cars",
            {
                "rhs": {"u": "-d(u * (1 - u), x) - d((2 + sin(2*pi*y)) * u^2, y) + t * x"},
                "domain": {"x": [0, 1], "y": [0, 1]},
                "boundary": {"x": "outflow", "y": "periodic"},
            },
        ),
    ],
)
def test_tiled_sweeps_equal_those_of_the_whole_grid(name, changes, monkeypatch):
    monkeypatch.setattr(tiling, "SINGLE_STEP_TILE", 1)
    solver = build_scheme(name, cells=140, **changes).solver
    state = np.random.default_rng(0).uniform(0.3, 0.6, (2, solver.fields, *solver.grid.shape))
    state[:, -1] += 2 * (solver.fields > 1)
    tiled = build_sweep_runner(solver.step, 2, 2, np.float64)
    actual, expected = (
        runner.advance_state(state, range(2), time=0.3)
        for runner in (tiled, CompiledRunner(solver.steps, 2))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-11)
