"""Elliptic names: exact solutions, training, files, gradients and messages."""

import gc

import numpy as np
import pytest
import torch
from helpers import FEW, load_equation

import mfpl
from mfpl.discretization.fourier import FourierStep
from mfpl.equations import read_equation
from mfpl.evaluation import build_classical_solver
from mfpl.method import Method

SPECTRAL, CENTRAL = Method("spectral", 4, "exponential"), Method("central", 4, "classic_rk4")


def build_soliton(x, t, height=2.0):
    distance = (x - (1 + height / 3) * t) % 100 - 50
    return height / np.cosh(np.sqrt(height / (3 + height)) * distance / 2) ** 2


def solve_classically(equation, method, m, initial, t, steps):
    solver = build_classical_solver(equation, method, equation.build_grid(m), t / steps)
    u = initial(*solver.grid.build_mesh())[None, None]
    return solver.build_runner(1).advance_state(u, range(steps))[0, 0], solver.grid.build_mesh()


@pytest.mark.parametrize(("method", "tolerance"), [(SPECTRAL, 1e-5), (CENTRAL, 1e-3)])
def test_a_solitary_wave_keeps_its_exact_speed(method, tolerance):
    u, (x,) = solve_classically(
        load_equation("bbm"), method, 511, lambda x: build_soliton(x, 0), 30, 1000
    )
    assert abs(u - build_soliton(x, 30)).max() < tolerance


@pytest.mark.parametrize(("method", "tolerance"), [(SPECTRAL, 1e-12), (CENTRAL, 1e-5)])
def test_taylor_and_greens_vortex_decays_at_its_exact_rate(method, tolerance):
    source = mfpl.equation("kolmogorov", drag=0)
    equation = load_equation(
        source | {"rhs": {"w": source["rhs"]["w"].removesuffix("- 4 * cos(4 * y)")}}
    )
    w, (x, y) = solve_classically(
        equation, method, 31, lambda x, y: 2 * np.sin(x) * np.sin(y), 2, 40
    )
    assert abs(w - 2 * np.sin(x) * np.sin(y) * np.exp(-2 * 0.01 * 2)).max() < tolerance


def test_advection_has_its_exact_rate():
    source = mfpl.equation("kolmogorov", drag=0, nu=0)
    equation = load_equation(
        source | {"rhs": {"w": source["rhs"]["w"].removesuffix("- 4 * cos(4 * y)")}}
    )
    w, (x, y) = solve_classically(
        equation, SPECTRAL, 31, lambda x, y: np.cos(x) + np.cos(2 * y), 1e-4, 1
    )
    rate = (w - np.cos(x) - np.cos(2 * y)) / 1e-4
    assert abs(rate - 1.5 * np.sin(x) * np.sin(2 * y)).max() < 1e-3


@pytest.fixture(scope="module")
def bbm(trained):
    return trained(
        "bbm",
        data=FEW,
        fidelity="precise",
        cnn={"channels": 6, "kernel": 5},
        training={"epochs": 3},
    )


def test_a_learned_scheme_loads_and_ends_on_time(bbm):
    assert (
        bbm.metrics["corrected"] and bbm.metrics["error/test/mf"] < bbm.metrics["error/test/lf"] / 4
    )
    mf, lf = (
        abs(
            scheme.simulate(build_soliton(scheme.x, 0), until=10.123)
            - build_soliton(scheme.x, 10.123)
        ).max()
        for scheme in (mfpl.load(bbm.folder), mfpl.load(bbm.folder, "lf"))
    )
    assert mf < lf / 3


def test_torch_agrees_and_has_gradients(bbm):
    u = torch.tensor(build_soliton(bbm.scheme.x, 0))[None, None].requires_grad_()
    model = bbm.scheme.torch()
    np.testing.assert_allclose(model(u, 3).detach(), bbm.scheme.simulate(u.detach(), 3), atol=1e-12)
    assert torch.autograd.gradcheck(lambda v: model(v, 2), u, fast_mode=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boundary": "dirichlet"}, "needs periodic"),
        ({"elliptic": {"p": "p - u * d(p, x, 2) = u"}}, "constant coefficients"),
        ({"elliptic": {"p": "p - d(p, x, 2)"}}, "one equation"),
        ({"elliptic": {"p": "u = 1"}}, "must hold p"),
        ({"rhs": {"u": "d(d(u, x, 2), t)"}}, r"write rhs: \{u: p\} and elliptic"),
        ({"rhs": {"u": "i * d(u, x, 2)"}}, "Write a complex one as two"),
        ({"rhs": {"u": "1j * d(u, x, 2)"}}, "Write a complex one as two"),
    ],
)
def test_a_bad_equation_shows_how_to_write_it(change, message):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.equation(mfpl.equation("bbm") | change)


def test_a_spectral_step_leaves_no_arrays_for_the_garbage_collector():
    equation = read_equation(mfpl.equation("kolmogorov"))
    step = FourierStep(equation, equation.build_grid(31), 1e-3, 4)
    state = np.random.default_rng(0).normal(size=(1, 1, 32, 32))
    step.advance_fields(state, 0.0, 1, np, None)
    gc.collect()
    gc.disable()
    try:
        step.advance_fields(state, 0.0, 10, np, None)
        assert gc.collect() == 0
    finally:
        gc.enable()
