"""Cells or nodes, ends and coefficients in files; and the advice when they do not fit."""

import json

import h5py
import numpy as np
import pytest
from test_files import T, U, X, read, write_hdf5

import mfpl

ROD = {"rhs": {"u": "0.1 * d(u, x, 2)"}, "boundary": {"x": ["dirichlet", "neumann"]}}
CENTRES, LATER = (np.arange(64) + 0.5) / 64, np.arange(51) * 0.01


def solve_rod(x, t=LATER):
    waves = ((np.pi / 2, 1), (2.5 * np.pi, 0.5))
    return 3 + sum(a * np.exp(-0.1 * k**2 * t[:, None]) * np.sin(k * x) for k, a in waves)


def py_pde(path):
    grid = json.dumps({"bounds": [[0.0, 1.0]], "shape": [64], "class": "CartesianGrid"})
    write_hdf5(path / "a.h5", data=solve_rod(CENTRES), times=LATER)
    with h5py.File(path / "a.h5", "a") as file:
        file.attrs["field_attributes"] = json.dumps({"grid": grid})


def write_pyclaw(path):
    for k, (t, q) in enumerate(zip(LATER, solve_rod(CENTRES), strict=True)):
        with h5py.File(path / f"a{k:04}.hdf", "w") as file:
            file["patch1/q"] = q[None]
            extent = {"x.lower": 0.0, "x.upper": 1.0, "x.num_cells": 64}
            file["patch1"].attrs.update(extent, t=t, num_eqn=1, dimensions=[b"x"])


@pytest.mark.parametrize(
    ("write", "equation"),
    [
        (py_pde, ROD),
        (write_pyclaw, ROD),
        (lambda path: np.savez(path / "a", u=solve_rod(CENTRES), x=CENTRES, t=LATER), ROD),
        (
            lambda path: np.savez(path / "a", u=solve_rod(CENTRES), t=LATER),
            ROD | {"domain": {"x": [0, 1]}},
        ),
    ],
    ids=["py-pde", "PyClaw", "coordinates", "values"],
)
def test_cells_are_told_from_nodes_and_averaged(write, equation, tmp_path):
    write(tmp_path)
    data = read(tmp_path / "a*", equation, coarsen=4)
    (axis,) = data.grid.axes
    assert axis.cells and axis.span == pytest.approx((0, 1)) and axis.ends[0][0].value == 3
    np.testing.assert_allclose(data.values[0, :, 0], solve_rod(CENTRES).reshape(51, 16, 4).mean(-1))


def test_a_scheme_from_cells_beats_lf_on_the_closed_form(trained, tmp_path):
    py_pde(tmp_path)
    folder = trained(ROD, data={"path": tmp_path / "a.h5", "coarsen": 4}).folder
    errors = []
    for scheme in (mfpl.load(folder, name) for name in ("mf", "lf")):
        steps = round(0.4 / scheme.dt)
        first, last = (
            solve_rod(CENTRES, np.array([0, steps * scheme.dt])).reshape(2, 16, 4).mean(-1)
        )
        errors.append(abs(scheme.simulate(first, steps) - last).max())
    assert errors[0] < errors[1] / 10


def test_a_wave_without_its_time_derivative_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", u=U, x=X, t=T)
    with pytest.raises(mfpl.InputError, match="v must be saved too"):
        read(tmp_path / "a.npz", {"rhs": {"u": "v", "v": "d(u, x, 2)"}})


DRIFT = {"rhs": {"u": "-v * d(u, x) + 0.05 * d(u, x, 2)"}, "parameters": {"v": 0.5}}
OPEN = DRIFT | {"boundary": "outflow"}


def solve_drift(v=0.5, x=X, t=T):
    return sum(
        np.exp(-0.05 * k * k * t[:, None]) * np.sin(k * (x - v * t[:, None])) for k in (1, 3)
    )


@pytest.mark.parametrize(
    ("arrays", "equation", "advice", "choice"),
    [
        ({"u": solve_drift(0.53)}, DRIFT, "equation.parameters.v=0.53", None),
        ({"u": solve_drift(0.4567)}, DRIFT, "equation.parameters.v=0.457", None),
        ({"u": solve_drift(), "t": 1000 * T}, DRIFT, "data.dt=0.05", None),
        (
            {"u": np.c_[solve_drift(), solve_drift()[:, 0] + 0.002], "x": np.r_[X, 2 * np.pi]},
            DRIFT,
            "data.duplicate_end=true",
            None,
        ),
        ({"u": solve_drift(), "t": None}, DRIFT, "data.dt", 0.05),
        ({"u": solve_drift(), "x": None}, DRIFT, "data.dx", X[1]),
        ({"a": solve_drift(), "b": 0 * U}, DRIFT, "data.variables", "a"),
        ({"u": solve_drift() + 1j}, DRIFT, "data.part", "real"),
        ({"u": solve_drift(), "time": T + 1}, DRIFT, "data.coordinates", {"t": "t"}),
        ({"u": solve_drift(t=X / 4), "t": X / 4}, DRIFT, "data.axes", "t,x"),
        ({"u": solve_drift(x=X + X[1] / 2), "x": X + X[1] / 2}, OPEN, "data.centring", "cells"),
    ],
)
def test_the_advice_in_a_message_works(arrays, equation, advice, choice, tmp_path):
    np.savez(
        tmp_path / "a.npz",
        **{k: v for k, v in ({"x": X, "t": T} | arrays).items() if v is not None},
    )
    with pytest.raises(mfpl.InputError, match=rf"{advice}(?!\d)"):
        read(tmp_path / "a.npz", equation)
    key, _, value = advice.partition("=")
    name, value = key.rpartition(".")[2], json.loads(value) if value else choice
    if key.startswith("equation"):
        assert len(read(tmp_path / "a.npz", mfpl.equation(equation, **{name: value}))) == 1
    else:
        assert len(read(tmp_path / "a.npz", equation, **{name: value})) == 1
