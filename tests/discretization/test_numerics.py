"""Classical schemes against exact solutions, declared orders and the paper."""

from math import factorial

import numpy as np
import pytest
from helpers import SHIPPED, get_method, load_equation

import mfpl
from mfpl.data.metrics import compute_error
from mfpl.data.sampled_cases import SampledCases
from mfpl.discretization import TABLEAUX, discretize_equation
from mfpl.evaluation import Frames, build_classical_solver
from mfpl.ir import Evaluator, stencils
from mfpl.method import Method
from mfpl.reporting import published
from mfpl.stability import (
    compute_stability_limit,
    count_whole_steps,
    freeze_operator,
    get_requested_dt,
)


def final_error(equation, method, m, samples=100, dt=None):
    frames, draws = (
        Frames(equation.build_grid(m), equation.t_end, 1),
        SampledCases.draw_set(equation, "test", samples, 0),
    )
    dt = dt or get_requested_dt(equation, method, frames.grid)
    model = build_classical_solver(
        equation, method, frames.grid, equation.t_end / count_whole_steps(equation.t_end, dt)
    )
    return compute_error(
        "paper", frames.solve_cases(model, draws).values, frames.evaluate_exact(draws).values
    )


@pytest.mark.parametrize("derivative", range(5))
@pytest.mark.parametrize("order", [2, 4, 8])
@pytest.mark.parametrize("at", [0, 0.5, -0.5])
def test_stencils_are_exact_on_polynomials(derivative, order, at):
    weights = stencils.compute_centred_weights(derivative, order, at)
    for power in range(derivative + order):
        moment = sum(w * (k - at) ** power for k, w in weights.items())
        assert moment == pytest.approx(factorial(power) * (power == derivative), abs=1e-7)


@pytest.mark.parametrize("name", TABLEAUX)
def test_integrators_have_their_declared_order(name):
    def compute_error(steps):  # u' = -2 t u^2, whose solution is 1 / (1 + t^2)
        u, dt = [1.0], 1 / steps
        for n in range(steps):
            u = TABLEAUX[name].advance_fields(
                u, dt, lambda v, c, n=n: [-2 * (n + c) * dt * v[0] ** 2]
            )
        return abs(u[0] - 0.5)

    assert np.log2(compute_error(80) / compute_error(160)) == pytest.approx(
        TABLEAUX[name].order, rel=0.05
    )


CLASSICAL_ROWS = [row for row in published.ERRORS if row[1] != "mf"]


@pytest.mark.parametrize(("name", "role"), CLASSICAL_ROWS)
def test_errors_match_table_7(name, role):
    equation = load_equation(name)
    for m, reference in zip(published.SIZES[name], published.ERRORS[name, role], strict=True):
        assert 1 / 1.6 < final_error(equation, get_method(equation, role), m) / reference < 1.6


@pytest.mark.parametrize(("name", "role"), CLASSICAL_ROWS)
def test_the_papers_schemes_have_their_order(name, role):
    equation = load_equation(name)
    method, m = get_method(equation, role), {"heat": 63, "advection": 511, "lswe": 63}[name]
    m = 4095 if method.order == 1 else m
    coarse, fine = (final_error(equation, method, size, 8) for size in (m, 2 * m + 1))
    assert np.log2(coarse / fine) == pytest.approx(method.order, rel=0.05)


WAVE = {"domain": {"x": [0, "2*pi"]}, "boundary": "periodic", "t_end": 0.5}
EXACT = {
    # The Cole-Hopf transform of 2 + exp(-t / 2) cos(x).
    "burgers": WAVE
    | {
        "rhs": {"u": "-u * d(u, x) + 0.5 * d(u, x, 2)"},
        "exact": {"u": "exp(-t/2) * sin(x) / (2 + exp(-t/2) * cos(x))"},
    },
    "averages": WAVE
    | {"rhs": {"u": "-d(u, x)"}, "exact": {"u": "sin(x - t)"}, "values": "averages"},
    "third and fourth": WAVE
    | {
        "rhs": {"u": "-0.1 * d(u, x, 3) - 0.01 * d(u, x, 4)"},
        "exact": {"u": "exp(-0.01*t) * sin(x + 0.1*t)"},
    },
    "coefficient and source": WAVE
    | {
        "rhs": {"u": "d((2 + cos(x)) * d(u, x), x) + exp(-t) * (sin(x) + sin(2*x))"},
        "exact": {"u": "exp(-t) * sin(x)"},
    },
    "neumann": WAVE
    | {
        "rhs": {"u": "d(u, x, 2)"},
        "exact": {"u": "exp(-t) * cos(x) + 3*x"},
        "boundary": "neumann",
        "boundary_gradient": {"u": 3},
    },
    "outflow": WAVE
    | {
        "rhs": {"u": "-d(u, x)"},
        "exact": {"u": "sin(x - t)"},
        "boundary": {"x": ["dirichlet", "outflow"]},
    },
    "2d": WAVE
    | {
        "rhs": {"u": "-d(u, x) + 0.1 * (d(u, x, 2) + d(u, y, 2))"},
        "exact": {"u": "exp(-0.2*t) * sin(x - t) * cos(y)"},
        "domain": {"x": [0, "2*pi"], "y": [0, 3]},
        "boundary": {"x": "periodic", "y": "dirichlet"},
    },
}


@pytest.mark.parametrize(
    ("name", "space", "order"),
    [
        ("burgers", "central", 2),
        ("burgers", "central", 6),
        ("burgers", "upwind", 1),
        ("averages", "upwind", 3),
        ("averages", "weno", 5),
        ("third and fourth", "central", 4),
        ("coefficient and source", "central", 4),
        ("neumann", "central", 4),
        ("outflow", "upwind", 1),
        ("2d", "central", 2),
    ],
)
def test_general_equations_converge_at_their_order(name, space, order):
    equation, m = load_equation(EXACT[name]), 127 if order == 1 else 47
    coarse, fine = (
        final_error(equation, Method(space, order, "rk4"), size, 1, 2.5e-4)
        for size in (m, 2 * m + 1)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, rel=0.06)


# Burgers' equation with the source that makes a smooth wave its solution.
WAVE_1D, WAVE_2D = "(2 + sin(x - t))", "(2 + sin(x + y - t))"
NONLINEAR = {
    1: WAVE
    | {"rhs": {"u": f"-d(u^2/2, x) + ({WAVE_1D} - 1) * cos(x - t)"}, "exact": {"u": WAVE_1D}},
    2: WAVE
    | {
        "rhs": {"u": f"-d(u^2/2, x) - d(u^2/4, y) + (1.5 * {WAVE_2D} - 1) * cos(x + y - t)"},
        "exact": {"u": WAVE_2D},
        "domain": {"x": [0, "2*pi"], "y": [0, "2*pi"]},
    },
}


@pytest.mark.parametrize("values", ["points", "averages"])
@pytest.mark.parametrize("dims", [1, 2])
@pytest.mark.parametrize(
    "method",
    [Method("central", order, "classic_rk4") for order in (2, 4, 6)]
    + [Method("upwind", order, "classic_rk4") for order in (1, 3, 5)]
    + [Method("weno", 5, "classic_rk4"), Method("limited", 2, "hancock")],
    ids=str,
)
def test_every_method_has_its_order_on_a_nonlinear_problem(method, dims, values):
    # A limiter clips each extremum, so those must cross several cells for the error to settle.
    end, cells_per_step = (0.5, 1) if method.space == "limited" else (0.02, 12)
    equation = load_equation(NONLINEAR[dims] | {"values": values, "t_end": end})
    draws = SampledCases.draw_set(equation, "test", 1, 0)

    def compute_error(m):
        grid = equation.build_grid(m)
        steps = (m + 1) // cells_per_step
        step, u = (
            Evaluator(discretize_equation(equation, method, grid, end / steps)),
            draws.get_initial_states(grid),
        )
        for n in range(steps):
            u = step(u, None, end / steps * n)
        return abs(u - draws.evaluate_exact(grid, np.array([end]))[:, 0]).mean()

    m = 95 if method.space == "weno" else 47  # on coarser grids its weights converge faster still
    assert (
        method.order - 0.2
        < np.log2(compute_error(m) / compute_error(2 * m + 1))
        < method.order + 0.6
    )


@pytest.mark.parametrize(
    ("source", "method", "m", "order"),
    [
        (NONLINEAR[2], Method("spectral", 2, "exponential"), 15, 2),
        (NONLINEAR[1] | {"values": "averages"}, Method("spectral", 4, "exponential"), 15, 4),
        (EXACT["burgers"], Method("spectral", 4, "exponential"), 63, 4),
        (EXACT["coefficient and source"], Method("central", 8, "crank_nicolson"), 47, 2),
        (EXACT["2d"], Method("central", 6, "crank_nicolson"), 31, 2),
    ],
)
def test_global_methods_have_their_order_in_time(source, method, m, order):
    coarse, fine = (final_error(load_equation(source), method, m, 1, 0.5 / n) for n in (8, 16))
    assert np.log2(coarse / fine) == pytest.approx(order, rel=0.08)


def test_the_spectral_method_solves_a_linear_system_in_one_step():
    assert (
        final_error(load_equation("lswe"), Method("spectral", 4, "exponential"), 10, 4, 1.0) < 1e-13
    )


@pytest.mark.parametrize(
    "method", [Method("upwind", 1, "euler"), Method("weno", 5, "rk3")], ids=str
)
def test_upwind_schemes_do_not_depend_on_units(method):
    def after_a_step(unit):  # of length, in shallow water
        rhs = {"h": "-d(q, x)", "q": f"-d(q^2/h + {unit} * h^2/2, x)"}
        equation, units = (
            load_equation({"rhs": rhs, "domain": {"x": [0, unit]}}),
            np.c_[[unit, unit**2]],
        )
        state = np.random.default_rng(0).uniform(1, 2, (1, 2, 16)) * units
        return (
            Evaluator(discretize_equation(equation, method, equation.build_grid(15), 0.01))(state)
            / units
        )

    np.testing.assert_allclose(after_a_step(1e-4), after_a_step(1), rtol=1e-12)


def test_godunov_moves_a_shock_at_its_speed_without_overshoot():
    equation = load_equation(
        WAVE | {"rhs": {"u": "-d(u^2/2, x)"}, "initial": {"u": "(1 + sign(3 - x)) / 2"}}
    )
    frames = Frames(equation.build_grid(399), 2.0, 1)
    model = build_classical_solver(equation, Method("upwind", 1, "euler"), frames.grid, 0.01)
    u = frames.solve_cases(model, SampledCases.draw_set(equation, "test", 1, 0)).values[0, 1, 0]
    assert frames.grid.axes[0].get_coordinates()[np.diff(u).argmin()] == pytest.approx(4, abs=0.03)
    assert 0 <= u.min() <= u.max() <= 1


@pytest.mark.parametrize("name", [name for name in SHIPPED if name not in ("heat", "advection")])
@pytest.mark.parametrize(
    "method",
    [
        Method("central", 4, "rk3"),
        Method("upwind", 1, "euler"),
        Method("weno", 5, "euler"),
        Method("limited", 2, "hancock"),
    ],
    ids=str,
)
def test_periodic_schemes_conserve_the_mean(name, method):
    equation = load_equation(name)
    step = discretize_equation(equation, method, equation.build_grid(15), 1e-3)
    u = np.random.default_rng(0).normal(size=(2, step.fields, *step.grid.shape))
    change = (Evaluator(step)(u) - u).reshape(2, step.fields, -1)
    assert abs(change.mean(-1)).max() < 1e-15 < 1e-5 < abs(change).max()


@pytest.mark.parametrize(
    ("name", "method", "power", "limit"),
    [
        ("heat", Method("central", 2, "euler"), 2, 0.5),
        ("advection", Method("upwind", 1, "euler"), 1, 1),
        ("advection", Method("central", 2, "lax_wendroff"), 1, 1),
        ("advection", Method("central", 2, "rk3"), 1, 3**0.5),
        ("advection", Method("central", 2, "euler"), 1, 0),
    ],
)
def test_stability_limits_are_the_textbook_ones(name, method, power, limit):
    equation = load_equation(name)
    grid = equation.build_grid(40)
    found = compute_stability_limit(equation, method, grid, freeze_operator(equation, None))
    assert found / grid.axes[0].dx ** power == pytest.approx(limit, rel=1e-3)


def test_sets_are_separate_seeded_draws():
    equation = load_equation("advection")
    sets = [
        SampledCases.draw_set(equation, name, 50, seed).parameters
        for name in ("train", "validation", "test", "unseen")
        for seed in (0, 1)
    ]
    assert len(np.unique(sets)) == np.size(sets)
    assert (SampledCases.draw_set(equation, "train", 50, 0).parameters == sets[0]).all()


def test_a_wall_keeps_the_water_in():
    rhs = {"h": "-d(q, x)", "q": "-d(q^2/h + 5 * h^2, x)"}
    equation = load_equation({"rhs": rhs, "boundary": {"x": ["wall", "wall"]}})
    step = discretize_equation(
        equation, Method("upwind", 1, "euler"), equation.build_grid(15), 1e-3
    )
    u = np.random.default_rng(0).uniform(1, 2, (2, 2, 16))
    change = Evaluator(step)(u) - u
    assert abs(change[:, 0].sum(-1)).max() < 1e-14 < 1e-3 < abs(change[:, 0]).max()
    with pytest.raises(mfpl.InputError, match="each field's kind"):
        load_equation({"rhs": {"p": "-d(u, x)", "u": "-d(p, x)"}, "boundary": "wall"})
