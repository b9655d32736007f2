"""One scheme for a range of parameters, against closed forms."""

import numpy as np
import pytest
import torch
import xarray
from helpers import run_command
from test_export import STEPS, run_c, run_fortran, run_numpy

import mfpl
from mfpl.backends.cpu.compiler import _compile_source
from mfpl.schemes.export.source import generate_source

DRIFT = {
    "rhs": {"u": "-v * d(u, x) + nu * d(u, x, 2)"},
    "parameters": {"v": [0.2, 2], "nu": [0.002, 0.02]},
    "domain": {"x": [0, 1]},
    "boundary": "periodic",
    "t_end": 0.3,
    "initial": {"u": "random_field(0.1)"},
}
BURGERS = mfpl.equation("burgers") | {"parameters": {"nu": [0.03, 0.3]}, "t_end": 1}
BRIEFLY = {
    "training": {"epochs": 3},
    "cnn": {"channels": 8},
    "fidelity": "precise",
    "data": {"train": 32, "validation": 8, "test": 8},
}


@pytest.fixture(scope="module")
def drift(trained):
    return trained(DRIFT, 47, data={"validation": 16, "test": 16}, report=True)


@pytest.fixture(scope="module")
def burgers(trained):
    return trained(BURGERS, 31, **BRIEFLY)


def evaluate_wave(x, t, v, nu, k=4 * np.pi):
    return np.exp(-nu * k**2 * t) * np.sin(k * (x - v * t))


def cole_hopf(x, t, nu, dx):
    """Cell averages of -2 nu (log phi)_x."""
    low, high = (np.log(1 + 0.8 * np.exp(-nu * t) * np.cos(x + s * dx / 2)) for s in (-1, 1))
    return -2 * nu * (high - low) / dx


def test_a_linear_scheme_is_certified_and_accurate_at_random_values(drift):
    assert drift.metrics["stability/certified"]
    lf, compiled = mfpl.load(drift.folder, "lf"), []
    for v, nu in np.random.default_rng(1).uniform((0.2, 0.002), (2, 0.02), (50, 2)):
        scheme, u = drift.scheme.at(v=v, nu=nu), evaluate_wave(lf.x, 0, v, nu)
        assert scheme.certificate.certified
        exact = evaluate_wave(lf.x, 100 * lf.dt, v, nu)
        actual, reference = (
            abs(s.simulate(u, 100) - exact).max() for s in (scheme, lf.at(v=v, nu=nu))
        )
        assert actual < reference / 100
        compiled.append(_compile_source.cache_info().misses)
    assert compiled[-1] == compiled[0]


def test_the_report_plots_each_parameter(drift):
    assert (drift.folder / "figures/parameters.png").exists()
    assert {"parameter/v", "parameter/nu", "by_parameter/mf"} <= drift.run.read_evidence().keys()


def test_a_batch_has_a_value_per_sample(drift):
    u, speeds = evaluate_wave(drift.scheme.x, 0, 0, 0), [0.3, 1.7]
    together = drift.scheme.at(nu=0.01).at(v=speeds).simulate(u, 30)
    apart = [drift.scheme.at(v=v, nu=0.01).simulate(u, 30) for v in speeds]
    np.testing.assert_allclose(together[:, 0], apart, atol=1e-13)


def test_another_dx_keeps_the_dimensionless_numbers(drift, burgers):
    scheme = drift.scheme.at(dx=1 / 96, v=1.5, nu=0.004)
    x = np.arange(96) / 96
    u = scheme.simulate(evaluate_wave(x, 0, 1.5, 0.004), 200, x=x)
    assert (
        scheme.certificate.certified
        and abs(u - evaluate_wave(x, 200 * scheme.dt, 1.5, 0.004)).max() < 1e-5
    )
    half = burgers.scheme.at(dx=burgers.scheme.dx / 2)
    assert half.ranges["nu"] == pytest.approx((0.015, 0.15)) and half.dt == burgers.scheme.dt / 2
    with pytest.raises(mfpl.InputError, match=r"at this dx, .* nu from 0.015 to 0.15, not 0.2"):
        half.at(nu=0.2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.at(nu=1), "nu from 0.002 to 0.02, not 1"),
        (lambda s: s.at(nu=[0.01, np.nan]), "not nan"),
        (lambda s: s.at(mu=1), "not trained for a range of mu; it takes dx, v, nu"),
        (lambda s: s.at(dx=-1), "positive"),
        (lambda s: s.at(nu="a"), "real numbers"),
        (lambda s: s.at(v=1).simulate(s.x, 1), "nu needs a value"),
        (lambda s: s.simulate(s.x, 1, sample={"v": 1, "nu": 1}), "nu from"),
        (lambda s: s.at(v=1, nu=0.01).simulate(s.x, 1, until=1), "either steps or until"),
        (lambda s: s.torch()(torch.zeros(1, 1, 48), v=3.0, nu=0.01), "v from 0.2 to 2"),
    ],
)
def test_values_that_do_not_hold_are_refused(drift, call, cause):
    with pytest.raises(mfpl.InputError, match=cause):
        call(drift.scheme)


def test_a_scheme_with_a_length_of_its_own_stays_at_its_dx(trained):
    fixed = trained(mfpl.equation(DRIFT, v=1, nu=0.01), 23, fidelity="precise")
    with pytest.raises(mfpl.InputError, match="its own dx only"):
        fixed.scheme.at(dx=0.01)


def test_a_network_serves_values_that_it_never_saw(burgers):
    x, dx, lf = burgers.scheme.x, burgers.scheme.dx, mfpl.load(burgers.folder, "lf")
    for nu in (0.1, 0.25):
        u, exact = (cole_hopf(x, n * lf.dt, nu, dx) for n in (0, 40))
        actual, reference = (
            abs(s.at(nu=nu).simulate(u, 40) - exact).max() for s in (burgers.scheme, lf)
        )
        assert actual < reference / 3


def test_gradients_reach_the_parameters(burgers):
    step, u = burgers.scheme.torch(), torch.tensor(np.sin(burgers.scheme.x) / 2)[None, None]
    nu = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda nu: step(u, 3, nu=nu).square().sum(), nu)
    bound = burgers.scheme.at(nu=0.1).simulate(u.numpy(), 3)
    np.testing.assert_allclose(burgers.scheme.at(nu=nu).torch()(u, 3).detach(), bound, atol=1e-13)


@pytest.mark.parametrize("run", [run_c, run_fortran, run_numpy])
def test_exported_code_takes_the_value_at_run_time(burgers, run, tmp_path):
    u = np.sin(burgers.scheme.x)[None] / 2
    source = generate_source(burgers.scheme.stored, "mf", run.__name__.removeprefix("run_"))
    expected = burgers.scheme.at(nu=0.07).simulate(u, STEPS)
    np.testing.assert_allclose(
        run(tmp_path, source, u.copy(), None, parameters=[0.07]), expected, atol=1e-13
    )
    with pytest.raises(Exception, match=r"4 == 0|non-zero exit|beyond the range"):
        run(tmp_path, source, u.copy(), None, parameters=[0.7])


def test_a_study_by_command_trains_the_next_scheme(drift, trained, tmp_path):
    """Its result has a value per trajectory, and so is data for a range."""
    rng, x = np.random.default_rng(0), drift.scheme.x
    modes = np.exp(2j * np.pi * np.outer([1, 2, 3], x))
    np.savez(tmp_path / "u0.npz", x=x, u=(rng.normal(size=(15, 6)).view(complex) @ modes).real)
    values = "nu=" + ",".join(map(str, rng.uniform(0.002, 0.02, 15)))
    line = [
        "--initial",
        "u0.npz",
        "--axes",
        "sample,x",
        "--until",
        0.2,
        "--set",
        "v=1",
        "--set",
        values,
    ]
    done = run_command("simulate", drift.folder, *line, "-o", "u.nc", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with xarray.open_dataset(tmp_path / "u.nc") as result:
        assert result.nu.shape == (15,) and (result.v == 1).all()

    settings = BRIEFLY | {"data": {"path": str(tmp_path / "u.nc"), "coarsen": 2}}
    metrics = trained(mfpl.equation(DRIFT, v=1), **settings).metrics
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 3
    narrower = DRIFT | {"parameters": {"v": 1, "nu": [0.002, 0.003]}}
    with pytest.raises(mfpl.InputError, match="lies outside the range"):
        trained(narrower, **settings)
