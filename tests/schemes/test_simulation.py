"""What a simulation does with ends, coordinates and times that it was not told about."""

import runpy

import numpy as np
import pytest
import torch
import xarray
from helpers import FEW, FISHER, ROOT
from test_export import START, STEPS, run_c, run_fortran, run_numpy
from test_linear import heat_step
from test_trust import run_preloaded, write_foreign_files

import mfpl
from mfpl.schemes.export.source import generate_source

TIDE = {
    "rhs": {"u": "d(u, x, 2)"},
    "domain": {"x": [0, 1]},
    "boundary": "dirichlet",
    "t_end": 0.05,
    "exact": {"u": "x^2 + 2*t + a * exp(-pi^2 * t) * sin(pi*x)"},
    "sample": {"a": [0.5, 1]},
}
RING = FISHER | {"rhs": {"u": "-d(u, x)"}}


def evaluate_wave(x, t):
    return np.sin(4 * (x - t))


@pytest.fixture(scope="module")
def ring(trained):
    return trained(RING, 31, fidelity="precise", data=FEW)


def test_ends_that_differ_between_solutions_are_required(trained, tmp_path):
    result = trained("advection", 80)
    scheme, u0 = result.scheme, evaluate_wave(result.scheme.x, 0)
    with pytest.raises(mfpl.InputError, match="Dirichlet values move"):
        scheme.simulate(u0, 43)
    assert (scheme.simulate(u0, 43, "hold")[[0, -1]] == u0[[0, -1]]).all()
    (tmp_path / "s.py").write_text(generate_source(scheme.stored, "mf", "numpy"))
    with pytest.raises(ValueError, match="boundary"):
        runpy.run_path(tmp_path / "s.py")["simulate"](u0, 43)

    t = np.linspace(0, 1, 60)
    np.save(tmp_path / "u0.npy", u0)
    np.savetxt(
        tmp_path / "ends.csv",
        np.c_[t, evaluate_wave(scheme.x[[0, -1]], t[:, None])],
        delimiter=",",
        header="t,left,right",
    )
    np.savez(tmp_path / "whole.npz", u=evaluate_wave(scheme.x, t[:, None]), x=scheme.x, t=t)
    job = [result.folder, "--initial", "u0.npy", "--until", 1, "-o", "u.nc"]
    status, output = run_preloaded(tmp_path, "simulate", *job)
    assert status == 1 and "--boundary" in output and not (tmp_path / "u.nc").exists()
    for name in ("ends.csv", "whole.npz"):
        assert run_preloaded(tmp_path, "simulate", *job, "--boundary", name)[0] == 0
        assert (
            abs(xarray.load_dataset(tmp_path / "u.nc").u[0, -1] - evaluate_wave(scheme.x, 1)).max()
            < 0.01
        )


@pytest.mark.parametrize("run", [run_c, run_fortran, run_numpy])
def test_ends_that_are_a_formula_are_stored_and_used(run, trained, tmp_path):
    scheme = mfpl.load(trained(TIDE, 15, fidelity="exact", data=FEW).folder)
    u0 = (scheme.x**2 + 2 * START)[None]
    exact = u0 + 2 * STEPS * scheme.dt
    source = generate_source(scheme.stored, "mf", run.__name__.removeprefix("run_"))
    through_torch = scheme.torch()(torch.tensor(u0[None]), STEPS, t0=START)[0]
    for u in (
        scheme.simulate(u0, STEPS, t0=START),
        through_torch,
        run(tmp_path, source, u0.copy(), None),
    ):
        np.testing.assert_allclose(u, exact, atol=1e-10)
    with pytest.raises(mfpl.InputError, match="Dirichlet values move"):  # there, they depend on a
        scheme.simulate(np.ones(20), 1)


def test_coordinates_at_another_spacing_are_refused(ring):
    scheme, u0 = ring.scheme, np.sin(2 * np.pi * ring.scheme.x)
    assert (scheme.simulate(u0, 3, x=scheme.x + 5) == scheme.simulate(u0, 3)).all()
    for x, message in ((scheme.x / 2, "holds only for 0.03125"), (scheme.x[1:], "has shape")):
        with pytest.raises(mfpl.InputError, match=message):
            scheme.simulate(u0, 3, x=x)


@pytest.mark.parametrize("intervals", [32, 64, 48])
def test_a_repeated_periodic_end_is_dropped_at_any_size(intervals, ring, tmp_path):
    x = np.arange(intervals + 1) / 32
    np.savez(tmp_path / "u0.npz", u=np.sin(2 * np.pi * x / x[-1]), x=x, t=0.25)
    assert (
        run_preloaded(
            tmp_path, "simulate", ring.folder, "--initial", "u0.npz", "--until", 0.75, "-o", "u.nc"
        )[0]
        == 0
    )
    data = xarray.load_dataset(tmp_path / "u.nc")
    assert len(data.x) == intervals and data.t[0] == 0.25
    np.testing.assert_allclose(
        data.u[0, -1], np.sin(2 * np.pi * (x[:-1] - float(data.t[-1]) + 0.25) / x[-1]), atol=2e-3
    )


def test_a_run_restarts_from_an_uneven_last_frame_and_replaces_only_its_own_picture(ring, tmp_path):
    scheme, intact = ring.scheme, write_foreign_files(tmp_path, "theirs.png")
    np.save(tmp_path / "u0.npy", u0 := np.sin(2 * np.pi * scheme.x))
    first = [ring.folder, "--initial", "u0.npy", "--until", 997 * scheme.dt, "-o", "a.nc", "--plot"]
    assert run_preloaded(tmp_path, "simulate", *first, "theirs.png")[0] == 1 and intact()
    assert run_preloaded(tmp_path, "simulate", *first, "u.png")[0] == 0
    again = [
        ring.folder,
        "--initial",
        "a.nc",
        "--frame",
        -1,
        "--until",
        1000 * scheme.dt,
        "-o",
        "b.nc",
    ]
    assert run_preloaded(tmp_path, "simulate", *again, "--plot", "u.png")[0] == 0
    assert (xarray.load_dataset(tmp_path / "b.nc").u[0, -1] == scheme.simulate(u0, 1000)).all()


def test_a_version_1_scheme_with_an_own_solver_opens():
    scheme = mfpl.load(ROOT / "tests/fixtures/own_solver_version_1.json", lf=heat_step)
    wave = np.sin(2 * np.pi * scheme.x)
    exact = 0.5 + 0.2 * np.exp(-0.04 * np.pi**2) * wave
    np.testing.assert_allclose(scheme.simulate(0.5 + 0.2 * wave, 10), exact, atol=1e-5)
