"""Diffusion and waves in a medium that the grid does not resolve."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import xarray
from helpers import load_equation, run_preloaded
from scipy.sparse import csr_array, diags_array

import mfpl
from mfpl.discretization import MediumStep, Upscaling
from mfpl.families.media import certificate as energy
from mfpl.ir import Axis, End, Grid
from mfpl.schemes.export.source import generate_source
from mfpl.schemes.receivers import Receivers

SOURCES = {"x0": [0.3, 0.6], "y0": [0.5, 0.4]}
VARYING_SPEED = {
    "rhs": {"u": "v", "v": "(1 + 0.4 * sin(2*pi*x))^2 * d(u, x, 2)"},
    "domain": {"x": [0, 1]},
    "boundary": "periodic",
    "t_end": 1.0,
    "initial": {"u": "sin(2*pi*x + p) + a * cos(4*pi*x)", "v": 0},
    "sample": {"a": [-1, 1], "p": [0, "2*pi"]},
}


def shrink_medium(name):
    """The shipped phases, with half the cells and grains twice as large."""
    equation = mfpl.equation(name)
    value = equation["media"]["k"]["value"].replace("0.015", "0.03")
    return equation | {"media": {"k": {"cells": [96, 96], "value": value}}}


@pytest.fixture(scope="module")
def wave(trained):
    return trained(shrink_medium("rough_wave"), 15, data={"train": 24, "validation": 4, "test": 4})


@pytest.fixture(scope="module")
def heat(trained):
    return trained(shrink_medium("rough_heat"), 11, data={"test": 4})


@pytest.fixture(scope="module")
def varying_speed(trained):
    return trained(VARYING_SPEED, 31, data={"train": 24, "validation": 4, "test": 4})


@pytest.mark.parametrize("name", ["wave", "heat", "varying_speed"])
def test_a_certified_scheme_beats_lf_and_stays_bounded_from_noise(name, request):
    result = request.getfixturevalue(name)
    metrics, scheme = result.metrics, result.scheme
    assert scheme.certificate.certified
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 3
    noise = np.random.default_rng(0).normal(size=(1, scheme.solver.fields, *scheme.grid.shape))
    noise[:, 1:] = 0  # a mean velocity would carry the wave away, as it does in the equation
    source = None if name == "varying_speed" else {"x0": 0.5, "y0": 0.5}
    frames = scheme.simulate(noise, 20_000, save_every=1000, sample=source)
    assert abs(frames[:, :, 0]).max() < 3 * abs(noise).max()


def test_the_learned_wave_keeps_constants_and_beats_a_finer_classical_scheme(wave):
    state = np.zeros((2, *wave.scheme.grid.shape))
    state[0] = 3.0
    with pytest.warns(mfpl.RangeWarning, match="x0 from 0.2 to 0.8"):
        after = wave.scheme.simulate(state, 50, sample={"x0": 50, "y0": 50})
    np.testing.assert_allclose(after, state, atol=1e-11)
    assert wave.metrics["flops/matched"] > 5 * wave.metrics["flops/mf"]


def test_the_learned_wave_matches_a_spectral_solution(varying_speed):
    x = np.arange(64) / 64
    laplacian = np.fft.ifft(
        -((2 * np.pi * np.fft.fftfreq(64, 1 / 64)) ** 2) * np.fft.fft(np.eye(64))
    )
    operator = (1 + 0.4 * np.sin(2 * np.pi * x[:, None])) ** 2 * laplacian.real
    u0 = np.sin(2 * np.pi * x + 1) + 0.5 * np.cos(4 * np.pi * x)
    expected = (
        scipy.linalg.expm(np.block([[0 * operator, np.eye(64)], [operator, 0 * operator]]))[
            :64, :64
        ]
        @ u0
    )
    mf, lf = (
        abs(
            mfpl.load(varying_speed.folder, name).simulate([u0[::2], 0 * u0[::2]], until=1)[0]
            - expected[::2]
        ).max()
        for name in ("mf", "lf")
    )
    assert mf < lf / 3 and mf < 0.01


def test_learned_diffusion_through_layers_decays_at_the_harmonic_mean(trained):
    layers = {
        "rhs": {"u": "d(k * d(u, x), x)"},
        "media": {"k": {"cells": [256], "value": "where(sin(128*pi*x) > 0, 9, 1)"}},
        "domain": {"x": [0, 1]},
        "boundary": "periodic",
        "t_end": 0.01,
        "initial": {"u": "sin(2*pi*x + p) + a * cos(4*pi*x)"},
        "sample": {"a": [-1, 1], "p": [0, 6]},
    }
    folder = trained(layers, 15, data={"train": 8, "validation": 2, "test": 2}).folder
    u0 = np.sin(2 * np.pi * mfpl.load(folder).x)
    expected = np.exp(-1.8 * (2 * np.pi) ** 2 * 0.01) * u0
    np.testing.assert_allclose(mfpl.load(folder).simulate(u0, until=0.01), expected, atol=2e-3)


def test_layers_in_series_upscale_to_their_harmonic_mean():
    layers = {"k": {"cells": [64], "value": "where(sin(32*pi*x) > 0, 9, 1)"}}
    rod = {"rhs": {"u": "d(k * d(u, x), x)"}, "boundary": "periodic", "media": layers}
    equation = load_equation({"domain": {"x": [0, 1]}} | rod)
    matrices = Upscaling.get_cached(equation, equation.build_grid(7)).build_matrices(2)
    np.testing.assert_allclose(matrices.stiffness.diagonal() / matrices.mass, 2 * 1.8 * 8**2)


@pytest.mark.parametrize(("shift", "certified"), [(0.0, True), (-1.0, False), (1e6, False)])
def test_the_proof_refuses_what_grows(shift, certified):
    equation = load_equation(VARYING_SPEED)
    grid = equation.build_grid(31)
    matrices = Upscaling.get_cached(equation, grid).build_matrices(2)
    stiffness = csr_array(matrices.stiffness + diags_array(np.full(grid.size, shift)))
    step = MediumStep(equation, grid, replace(matrices, stiffness=stiffness)).build_step(0.01)
    assert energy.certify_energy(step, matrices.mass, matrices.loss).certified == certified


def test_receivers_record_the_field_for_many_sources(wave):
    scheme, rest = wave.scheme, np.zeros((2, 2, *wave.scheme.grid.shape))
    frames = scheme.simulate(rest, 40, save_every=4, sample=SOURCES)
    x, y = (axis.get_coordinates() for axis in scheme.grid.axes)
    traces = scheme.simulate(rest, 40, save_every=4, sample=SOURCES, receivers=[[x[3], y[9]]])
    assert abs(frames[0] - frames[1]).max() > 0
    np.testing.assert_allclose(traces[..., 0], frames[..., 3, 9], atol=1e-15)


def test_another_grid_or_a_missing_source_is_refused(wave):
    with pytest.raises(mfpl.InputError, match="16"):
        wave.scheme.simulate(np.zeros((2, 20, 20)), 1, sample={"x0": 0.5, "y0": 0.5})
    with pytest.raises(mfpl.InputError, match="x0"):
        wave.scheme.simulate(np.zeros((2, 16, 16)), 1)


def test_the_export_and_the_command_agree_with_simulate(heat, tmp_path):
    scheme, rest = heat.scheme, np.zeros((1, 1, *heat.scheme.grid.shape))
    expected = scheme.simulate(rest, 30, sample={"x0": 0.3, "y0": 0.5})
    exec(generate_source(scheme.stored, "mf", "numpy"), exported := {})
    actual = exported["simulate"](rest[0], 30, parameters=[0.3, 0.5])
    np.testing.assert_allclose(actual, expected[0], atol=1e-13)

    np.save(tmp_path / "rest.npy", rest[0, 0])
    arguments = ["--initial", "rest.npy", "--until", str(30 * scheme.dt), "-o", "u.nc"]
    arguments += ["--sample", "x0=0.3", "--sample", "y0=0.5"]
    assert run_preloaded(tmp_path, "simulate", heat.folder, *arguments)[0] == 0
    last = xarray.load_dataset(tmp_path / "u.nc")["u"].isel(t=-1)
    np.testing.assert_allclose(last.squeeze(), expected[0, 0], atol=1e-13)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full((32, 32), np.nan), "finite"),
        (np.ones(32), "2 axes"),
        (np.eye(32), "positive"),
        (np.where(np.eye(32), -999.25, 1), "missing data"),
        (np.ones((3, 3)), "8 cells or more"),
        (np.ones((32, 16)), "not square"),
    ],
)
def test_a_bad_medium_names_the_cause(values, message, tmp_path):
    np.save(tmp_path / "k.npy", values)
    equation = mfpl.equation("rough_heat") | {"media": {"k": str(tmp_path / "k.npy")}}
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit(equation, 7, folder=tmp_path / "run", progress=False)


X, Z = (np.arange(16) + 0.5) / 8, (np.arange(8) + 0.5) / 8
VELOCITY = 1 + X[:, None] + Z**2


def read_medium_from(path, **options):
    slab = {
        "rhs": {"u": "d(c * d(u, x), x) + d(c * d(u, z), z)"},
        "domain": {"x": [0, 2], "z": [0, 1]},
    }
    return load_equation(slab | {"media": {"c": {"path": str(path), **options}}}).media["c"]


def write_with_margins(path, corner, rows, columns, values):
    pd.DataFrame(values, rows, columns).to_csv(path, index_label=corner)
    return path


def test_a_mediums_labels_and_coordinates_set_its_orientation(tmp_path):
    np.savez(tmp_path / "c.npz", c=VELOCITY.T[::-1], x=X, z=Z[::-1])
    np.savez(tmp_path / "mesh.npz", c=VELOCITY.T, **dict(zip("xz", np.meshgrid(X, Z), strict=True)))
    files = [
        tmp_path / "c.npz",
        tmp_path / "mesh.npz",
        write_with_margins(tmp_path / "a.csv", "x\\z", X, Z, VELOCITY),
        write_with_margins(tmp_path / "b.csv", "z\\x", Z, X, VELOCITY.T),
        write_with_margins(tmp_path / "c.csv", "", X[::-1], Z, VELOCITY[::-1]),
    ]
    for path in files:
        np.testing.assert_allclose(read_medium_from(path), VELOCITY)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"c": VELOCITY.T}, "may be transposed"),
        ({"c": np.ones((32, 10))}, "not square"),
        *(({"c": np.where(np.eye(16, 8), mark, 2)}, "missing data") for mark in (99999, 1e30)),
        ({"c": np.where(np.eye(16, 8), -32768, 2).astype("i2")}, "missing data"),
        ({"c": VELOCITY, "x": 1000 * X}, r"equation\.domain\.x from 0 to 2"),
        ({"c": VELOCITY, "z": Z**2}, "unevenly spaced"),
        ({"c": VELOCITY, "z": X}, "16 values of z"),
    ],
)
def test_a_medium_that_does_not_suit_the_domain_is_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "c.npz", **arrays)
    with pytest.raises(mfpl.InputError, match=message):
        read_medium_from(tmp_path / "c.npz")


def test_a_gradient_at_an_end_brings_in_the_heat_that_the_medium_there_conducts():
    layers = {"k": {"cells": [64], "value": "where(sin(32*pi*x) > 0, 9, 1)"}}
    rod = {"rhs": {"u": "d(k * d(u, x), x)"}, "boundary": "neumann", "media": layers}
    equation = load_equation(rod | {"domain": {"x": [0, 1]}, "boundary_gradient": {"u": 2}})
    matrices = Upscaling.get_cached(equation, equation.build_grid(7)).build_matrices(2)
    assert matrices.steady.mean() == pytest.approx(2 * (1 - 9))


def test_receivers_beside_an_end_obey_its_condition():
    ends = {
        "x": ((End("dirichlet", 3.0),), (End("neumann", -2.0),)),
        "y": ((End("periodic"),),) * 2,
    }
    grid = Grid(tuple(Axis.from_span(name, (0, 1), ends[name], 7, True) for name in "xy"))
    state = np.random.default_rng(0).normal(size=(1, 1, 1, 8, 8))
    found = Receivers([[0, 0.3], [1, 3 / 16], [3 / 16, 0]], grid, 1)(state).ravel()
    u = state[0, 0, 0]
    np.testing.assert_allclose(found, [3, u[-1, 1] - 2 / 16, (u[1, 0] + u[1, -1]) / 2])


def test_a_medium_is_read_as_its_labels_header_and_units_say(tmp_path):
    metres = {"x": ("x", X, {"units": "m"}), "depth": ("depth", Z, {"units": "m"})}
    speed = (("depth", "x"), VELOCITY.T / 1000, {"units": "km/s"})
    xarray.Dataset({"vp": speed}, metres).to_netcdf(tmp_path / "c.nc", engine="h5netcdf")
    header = "NCOLS 16\nNROWS 8\nXLLCORNER 0\nYLLCORNER 0\nCELLSIZE 0.125\nNODATA_VALUE -1"
    np.savetxt(tmp_path / "c.asc", VELOCITY.T[::-1], header=header, comments="")
    np.savetxt(tmp_path / "commas.csv", VELOCITY**2, delimiter=",", newline=",\n")
    np.savetxt(tmp_path / "wrapped.txt", VELOCITY.reshape(-1, 4))
    np.save(tmp_path / "transposed.npy", VELOCITY.T / 10)
    VELOCITY.T.astype(">f4").tofile(tmp_path / "c.bin")
    media = [
        read_medium_from(tmp_path / "c.nc"),
        read_medium_from(tmp_path / "c.asc"),
        read_medium_from(tmp_path / "commas.csv") ** 0.5,
        read_medium_from(tmp_path / "wrapped.txt", shape={"x": 16, "z": 8}),
        read_medium_from(tmp_path / "transposed.npy", axes=["z", "x"], scale=10),
        read_medium_from(tmp_path / "c.bin", dtype=">float32", shape={"z": 8, "x": 16}),
    ]
    for values in media:
        np.testing.assert_allclose(values, VELOCITY, rtol=1e-6)


def test_a_medium_in_which_nothing_can_happen_is_refused(tmp_path):
    slow = shrink_medium("rough_wave") | {"domain": {"x": [0, 1000], "y": [0, 1000]}}
    with pytest.raises(mfpl.InputError, match=r"nothing can happen .* travels 1\.6 to 3\.2"):
        mfpl.fit(slow, folder=tmp_path, progress=False)


def test_no_error_below_that_of_the_reference_is_reported(wave):
    errors = [value for key, value in wave.metrics.items() if key.startswith("error/test/")]
    assert min(errors) == wave.metrics["error/reference"] > 1e-4
