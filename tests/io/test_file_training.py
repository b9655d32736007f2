"""Checking, coarsening and learning from trajectory files."""

import json

import numpy as np
import pytest
from helpers import FEW, load_equation
from test_files import (
    BURGERS,
    FORMS,
    T,
    U,
    X,
    read,
    solve_burgers,
)

import mfpl
from mfpl.data.resample import build_coarse_grid, resample_values
from mfpl.reporting.verdict import build_verdict


def test_data_that_disobeys_is_stopped_with_what_would_fit(tmp_path):
    np.savez(tmp_path / "a.npz", u=U, x=X, t=T)
    wrong = mfpl.equation(BURGERS, nu=0.01)
    with pytest.raises(mfpl.InputError, match=r"equation.parameters.nu=0.1 in place of 0.01"):
        read(tmp_path / "a.npz", wrong)
    assert len(read(tmp_path / "a.npz", wrong, allow_mismatch=True)) == 1
    t = 4 * X  # two periods: with one, the swapped wave would have the same speed, and fit
    np.savez(tmp_path / "b.npz", u=solve_burgers(t=t, nu=0.01), x=X, t=t)
    with pytest.raises(mfpl.InputError, match="would fit with the axes t and x swapped"):
        read(tmp_path / "b.npz", wrong, axes=["x", "t"])
    FORMS["end_twice.npz"](tmp_path / "c.npz")
    with pytest.raises(mfpl.InputError, match="repeat the first"):
        read(tmp_path / "c.npz", duplicate_end=False)


def test_shocks_and_noise_pass_the_check(tmp_path):
    x, t = np.arange(256) / 256, np.linspace(0, 1, 101)[:, None]
    sawtooth = 0.3 + ((x - 0.3 * t) % 1 - 0.5) / (1 + t)  # an exact solution with a moving shock
    np.savez(tmp_path / "shock.npz", u=np.roll(sawtooth, 99, 1), x=x, t=t)
    assert len(read(tmp_path / "shock.npz", mfpl.equation(BURGERS, nu=0))) == 1
    clean = solve_burgers(2 * np.pi * x, 5 * t[:, 0])
    np.savez(
        tmp_path / "noisy.npz",
        u=clean + np.random.default_rng(0).normal(0, 0.05 * clean.std(), clean.shape),
        x=2 * np.pi * x,
        t=5 * t,
    )
    assert len(read(tmp_path / "noisy.npz")) == 1


@pytest.mark.parametrize("factor", [2, 2.7])
@pytest.mark.parametrize("restriction", ["subsample", "average", "filter"])
def test_coarsening_is_exact_on_a_long_wave(restriction, factor):
    fine = load_equation("burgers").build_grid(63)
    coarse = build_coarse_grid(fine, factor, restriction)

    def evaluate_wave(grid):
        (axis,) = grid.axes
        return 1 + np.sin(axis.get_coordinates()) * (
            np.sinc(axis.dx / 2 / np.pi) if restriction == "average" else 1
        )

    assert coarse.size == round(64 / factor)
    np.testing.assert_allclose(
        resample_values(evaluate_wave(fine), fine, coarse, restriction),
        evaluate_wave(coarse),
        atol=1e-8,
    )


def test_one_trajectory_with_moving_ends_and_sparse_snapshots(tmp_path):
    x, t = np.linspace(0, 2, 98), np.arange(81)[:, None] * 0.01
    u = sum(np.exp(-k * x) * np.sin(2 * k**2 * t - k * x) for k in (1.5, 2.5))
    np.savez(tmp_path / "heat.npz", u=u, x=x, t=t)
    result = mfpl.fit(
        "heat", data={"path": tmp_path / "heat.npz", "coarsen": 4}, folder=tmp_path / "run"
    )
    assert result.scheme.dt < 0.01 / 2 and result.metrics["stability/certified"]
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 3
    assert "weaker evidence" in " ".join(build_verdict(result.run))
    assert (
        len(
            json.loads((tmp_path / "run/run.json").read_text())["checksums"][
                str(tmp_path / "heat.npz")
            ]
        )
        == 64
    )


def test_test_data_with_another_spacing(tmp_path):
    np.savez(tmp_path / "a.npz", u=[solve_burgers(a=a) for a in (1.4, 1.7, 2, 1.6)], x=X, t=T)
    np.savez(tmp_path / "b.npz", u=solve_burgers(t=1.5 * T[:12]), x=X, t=1.5 * T[:12])
    data = {"path": tmp_path / "a.npz", "test_path": tmp_path / "b.npz", "coarsen": 2}
    result = mfpl.fit(
        BURGERS,
        data=data,
        fidelity="precise",
        training={"epochs": 2},
        folder=tmp_path / "run",
        report=False,
    )
    assert result.scheme.dt == pytest.approx(0.025)
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 3
    with pytest.raises(mfpl.InputError, match="not held out"):
        mfpl.fit(BURGERS, data=data | {"test_path": data["path"]}, folder=tmp_path / "leak")


def test_saved_trajectories_are_read_back(trained):
    folder = trained("lswe", 20, data=FEW | {"save": True}).folder
    metrics = trained("lswe", data={"path": str(folder / "trajectories/*.nc")}).metrics
    assert metrics["m"] == 20 and metrics["error/test/mf"] < metrics["error/test/lf"] / 100


@pytest.mark.parametrize("noise", [0, 0.002])
def test_neumann_ends_are_checked(noise, tmp_path):
    x, heat = np.linspace(0, np.pi, 65), {"rhs": {"u": "d(u, x, 2)"}, "boundary": "neumann"}
    noise = np.random.default_rng(0).normal(0, noise, (len(T), len(x)))
    for name, wave in (("flat", np.cos), ("sloped", np.sin)):
        np.savez(tmp_path / name, u=np.exp(-T[:, None]) * wave(x) + noise, x=x, t=T)
    assert read(tmp_path / "flat.npz", heat).grid.shape == (65,)
    with pytest.raises(mfpl.InputError, match="Neumann end"):
        read(tmp_path / "sloped.npz", heat)


def test_a_missing_flux_is_learned_on_purpose(trained, tmp_path):
    waves = [solve_burgers(a=a, t=np.arange(41) * 0.02) for a in (1.5, 2.5, 1.8, 2.1, 2.0)]
    np.savez(tmp_path / "a.npz", u=waves, x=X, t=np.arange(41) * 0.02)
    too_slow = BURGERS | {"rhs": {"u": "-0.5 * u * d(u, x) + nu * d(u, x, 2)"}}
    data = {"path": tmp_path / "a.npz", "allow_mismatch": True}
    metrics = trained(too_slow, data=data, training={"epochs": 1}).metrics
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 30
