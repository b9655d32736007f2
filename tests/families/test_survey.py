"""Point sources and receivers: closed forms, reciprocity, gradients, learning and bad input."""

import numpy as np
import pytest
import torch
from helpers import ROOT, load_equation
from scipy.sparse import csr_array, diags_array
from scipy.special import exp1, hankel2

import mfpl
from mfpl.backends.backend import CpuBackend
from mfpl.families.survey.benchmark import TraceBenchmark, draw_shots
from mfpl.families.survey.medium import build_medium
from mfpl.families.survey.trials import run_trial
from mfpl.ir.definiteness import locate_negative_directions
from mfpl.schemes.survey.model import SurveyModel
from mfpl.schemes.survey.shots import sample_ricker
from mfpl.schemes.survey.system import Discretization

UNIFORM = {
    "rhs": {"u": "v", "v": "c^2 * (d(u, x, 2) + d(u, z, 2)) + s"},
    "parameters": {"c": 1500},
    "sources": ["s"],
    "max_frequency": 25,
    "domain": {"x": [0, 700], "z": [0, 500]},
    "boundary": "absorbing",
    "t_end": 0.8,
}
FREE_SURFACE = UNIFORM | {"boundary": {"x": "absorbing", "z": ["dirichlet", "absorbing"]}}
INTERVAL = 0.004
RICKER = sample_ricker(10, INTERVAL * np.arange(200))
SOURCE = np.array([213.7, 91.3])
RECEIVERS = np.array([[451.1, 37.9], [333.3, 402.2], [688.0, 487.5], [20.4, 250.0]])


def compute_green_traces(source, receivers, wavelet=RICKER):
    """Solve u_tt = 1500^2 laplace(u) + wavelet delta in the plane."""
    omega = 2 * np.pi * np.fft.rfftfreq(8192, INTERVAL)[1:]
    distances = np.linalg.norm(receivers - source, axis=1)[:, None]
    green = np.pad(-0.25j / 1500**2 * hankel2(0, omega * distances / 1500), [(0, 0), (1, 0)])
    return np.fft.irfft(green * np.fft.rfft(wavelet, 8192))[:, : len(wavelet)]


def compute_errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def build_rough_survey():
    phase = {"cells": [160, 120], "value": "where(random_field(6) > 0, 1, 0)"}
    small = {"media": {"phase": phase}, "domain": {"x": [0, 400], "z": [0, 300]}, "t_end": 0.36}
    return mfpl.equation("survey") | small


@pytest.fixture(scope="module")
def rough(trained):
    return trained(build_rough_survey(), report=True)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_traces_match_greens_function_and_its_image(dtype, trained):
    direct = compute_green_traces(SOURCE, RECEIVERS)
    image = compute_green_traces(SOURCE * [1, -1], RECEIVERS)
    for equation, expected in ((UNIFORM, direct), (FREE_SURFACE, direct - image)):
        scheme = mfpl.load(trained(equation).folder, "best", dtype=dtype)
        traces = scheme.simulate_traces([[SOURCE]], RICKER, RECEIVERS, INTERVAL)
        assert traces.dtype == dtype and compute_errors(traces[0], expected).max() < 0.02


def test_absorbing_edges_return_under_one_percent(trained):
    wavelet = np.pad(RICKER, (0, 400))
    scheme = mfpl.load(trained(UNIFORM).folder, "teacher")
    traces = scheme.simulate_traces([[SOURCE]], wavelet, RECEIVERS, INTERVAL)[0]
    assert compute_errors(traces, compute_green_traces(SOURCE, RECEIVERS, wavelet)).max() < 0.01


def test_the_second_field_is_the_time_derivative(trained):
    scheme = mfpl.load(trained(UNIFORM).folder, "teacher")
    rate = scheme.simulate_traces([[SOURCE]], RICKER, RECEIVERS, INTERVAL, field="v")[0]
    times = INTERVAL * np.arange(200)
    derivative = (sample_ricker(10, times + 1e-6) - sample_ricker(10, times - 1e-6)) / 2e-6
    assert compute_errors(rate, compute_green_traces(SOURCE, RECEIVERS, derivative)).max() < 0.01


@pytest.mark.parametrize("dims", [1, 3])
def test_one_and_three_dimensions_match_their_greens_functions(dims, trained):
    axes = "xyz"[:dims]
    equation = UNIFORM | {
        "rhs": {"u": "v", "v": f"c^2 * ({' + '.join(f'd(u, {x}, 2)' for x in axes)}) + s"},
        "domain": {axis: [0, 170] for axis in axes},
        "boundary": "absorbing" if dims == 1 else ["neumann", "absorbing"],
        "t_end": 0.32,
    }
    scheme = mfpl.load(trained(equation, tolerance=0.05).folder, "best")
    source, receiver = np.full(dims, 21.3), np.array([150.2, 31.0, 77.7])[:dims]
    times = INTERVAL * np.arange(100)
    if dims == 1:
        delayed = times - (receiver - source) / 1500 - 0.15
        expected = delayed * np.exp(-((10 * np.pi * delayed) ** 2)) / 3000
    else:
        images = source * (1 - 2 * np.indices((2, 2, 2)).reshape(3, -1).T)
        r = np.linalg.norm(images - receiver, axis=1)[:, None]
        expected = (sample_ricker(10, times - r / 1500) / (4 * np.pi * r * 1500**2)).sum(0)
    traces = scheme.simulate_traces([[source]], RICKER[:100], [receiver], INTERVAL)
    assert compute_errors(traces[0, 0], expected) < 0.05


@pytest.fixture(scope="module")
def confined(trained):
    equation = {
        "rhs": {"h": "(200 * (d(h, x, 2) + d(h, y, 2)) + s) / 0.001"},
        "sources": ["s"],
        "domain": {"x": [0, 1000], "y": [0, 1000]},
        "boundary": "absorbing",
        "t_end": 10,
    }
    return mfpl.load(trained(equation).folder, "best")


def test_drawdown_matches_theis(confined):
    well, distances = np.array([481.3, 502.9]), np.array([[45.0], [130.0], [400.0]])
    times = 0.05 * np.arange(201)
    receivers = well + distances * [0.6, 0.8]
    traces = confined.simulate_traces([[well]], np.full(201, 500.0), receivers, 0.05)[0]
    expected = 500 / (4 * np.pi * 200) * exp1(distances**2 * 0.001 / (4 * 200 * times[1:]))
    assert compute_errors(traces[:, 1:], expected).max() < 0.02


def test_nothing_crosses_inactive_cells(trained, tmp_path):
    values = np.full((32, 32), 50.0)
    values[20] = -9999
    np.save(tmp_path / "T.npy", values)
    media = {"T": {"path": tmp_path / "T.npy", "fill": 0}}
    scheme = trained(mfpl.equation("aquifer") | {"media": media}, tolerance=0.05).scheme
    near, beyond = scheme.simulate_traces(
        [[[1200, 900]]], np.ones(31), [[1500, 900], [1800, 900]], 1
    )[0]
    assert abs(beyond).max() < 1e-6 * near.max()
    with pytest.raises(mfpl.InputError, match="inactive cell"):
        scheme.simulate_traces([[[1640, 900]]], np.ones(31), [[1500, 900]], 1)


def test_the_learned_scheme_matches_a_fine_solve_in_numpy(trained):
    """The layers are 10 m thick and flat, so second order converges, and needs no corner term."""
    layers = {"phase": {"cells": [120, 90], "value": "where(sin(pi * z / 10) > 0, 1, 0)"}}
    box = {"domain": {"x": [0, 300], "z": [0, 225]}, "boundary": "neumann", "t_end": 0.36}
    result = trained(mfpl.equation("survey") | box | {"media": layers})
    h, dt = 1.25, 2e-4
    phase = np.sin(np.pi * (np.arange(180) + 0.5) * h / 10) > 0
    k, rho = 8e9 * (1 + 3 * phase), 2000 * (1 + 0.3 * phase)
    old, u, expected = np.zeros((240, 180)), np.zeros((240, 180)), []
    for value in sample_ricker(10, dt * np.arange(1800)):
        expected.append(u[[200, 150], [37, 160]])
        force = np.diff(k * np.diff(u, axis=0), axis=0, prepend=0, append=0)
        force += np.diff(2 / (1 / k[1:] + 1 / k[:-1]) * np.diff(u), prepend=0, append=0)
        force[50, 61] += value
        old, u = u, 2 * u - old + (dt / h) ** 2 * force / rho
    points = h * (np.array([[50, 61], [200, 37], [150, 160]]) + 0.5)
    mf, lf = (
        compute_errors(
            scheme.simulate_traces([points[:1]], RICKER[:90], points[1:], INTERVAL)[0],
            np.transpose(expected)[:, ::20],
        ).max()
        for scheme in (result.scheme, mfpl.load(result.folder, "lf"))
    )
    assert result.metrics["corrected"] and mf < 0.02 < lf / 3


def test_a_rough_medium_is_learned_and_reported(rough):
    metrics = rough.metrics
    assert metrics["stability/certified"] and metrics["error/reference"] < 0.005
    assert metrics["error/test/mf"] <= 0.02 < metrics["error/test/classical"] / 2
    assert metrics["flops/matched"] > 3 * metrics["flops/mf"]
    assert (rough.folder / "figures/gathers.png").exists()


@pytest.mark.parametrize("model", ["mf", "matched", "teacher"])
def test_a_stored_survey_of_version_1_gives_its_traces(model):
    directory = ROOT / "tests/fixtures/survey_version_1"
    scheme = mfpl.load(directory / "scheme.json", model)
    traces = scheme.simulate_traces([[[40, 30]]], RICKER[:90], [[190, 140]], INTERVAL)[0, 0]
    assert compute_errors(traces, np.load(directory / "traces.npz")[model]) < 1e-9


def test_swapping_source_and_receiver_changes_nothing(rough):
    points = np.array([[[31.7, 12.2]], [[350.1, 266.6]]])
    there, back = rough.scheme.simulate_traces(points, RICKER, points[::-1], INTERVAL)
    assert compute_errors(there, back) < 1e-10


def test_waves_leave_the_learned_scheme_for_good(rough):
    wavelet = np.pad(RICKER, (0, 3000))
    traces = rough.scheme.simulate_traces(
        [[[200, 100]]], wavelet, [[100, 50], [390, 290]], INTERVAL
    )
    assert abs(traces[..., -500:]).max() < 1e-3 * abs(traces).max()


def test_shots_are_independent_of_their_batch_and_sources_add(rough):
    rng = np.random.default_rng(0)
    sources, receivers = (rng.uniform(0, [400, 300], (37, n, 2)) for n in (2, 3))
    wavelets = rng.normal(size=(37, 2, 1)) * RICKER
    together = rough.scheme.simulate_traces(sources, wavelets, receivers, INTERVAL)
    alone = rough.scheme.simulate_traces(
        sources[35, :, None], wavelets[35, :, None], receivers[35], INTERVAL
    )
    assert compute_errors(alone.sum(0), together[35]).max() < 1e-10


@pytest.mark.parametrize(("name", "field"), [("rough", "u"), ("rough", "v"), ("confined", "h")])
def test_the_gradient_in_the_wavelets_is_the_adjoint(name, field, request):
    scheme = getattr(fixture := request.getfixturevalue(name), "scheme", fixture)
    arguments = [[[100, 50], [300, 200]]], [[200, 250], [30, 140], [380, 20]]
    wavelet = torch.tensor(RICKER, requires_grad=True)
    weights = np.random.default_rng(0).normal(size=(1, 3, 200))
    traces = scheme.simulate_traces(arguments[0], wavelet, arguments[1], INTERVAL, field=field)
    (traces * torch.tensor(weights)).sum().backward()
    other = np.roll(RICKER, 31)
    response = scheme.simulate_traces(arguments[0], other, arguments[1], INTERVAL, field=field)
    assert wavelet.grad.numpy() @ other == pytest.approx(
        (response * weights).sum(), rel=1e-4, abs=0
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source_positions": [[[401, 5]]]}, r"x = 401, outside equation\.domain\.x"),
        ({"source_positions": [[100, 5]]}, r"expected \(shots, sources, 2\)"),
        ({"receiver_positions": [[np.nan, 5]]}, "not finite"),
        ({"receiver_positions": np.ones((3, 4, 2))}, "for each of the 1"),
        ({"wavelets": np.ones((3, 200))}, "must broadcast"),
        ({"wavelets": sample_ricker(15, INTERVAL * np.arange(200))}, "above max_frequency = 25"),
        ({"sample_interval": 0}, "positive"),
        ({"source": "f"}, "choose from s"),
    ],
)
def test_bad_arguments_name_the_cause(change, message, rough):
    arguments = {
        "source_positions": [[[100, 50]]],
        "wavelets": RICKER,
        "receiver_positions": [[300, 50]],
        "sample_interval": INTERVAL,
    }
    with pytest.raises(mfpl.InputError, match=message):
        rough.scheme.simulate_traces(**arguments | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_frequency": None}, "max_frequency is missing"),
        ({"sources": None, "parameters": {"c": 1, "s": 0}}, r"need equation\.sources"),
        ({"sources": ["s", "f"]}, "has f, which rhs does not add"),
        ({"rhs": {"u": "v", "v": "d(u, x, 2) + d(u, z, 2) + s + sin(t)"}}, "no formula"),
        ({"boundary": "periodic"}, "one of dirichlet, neumann, absorbing"),
        ({"initial": {"u": "x", "v": 0}}, "starts from rest"),
        ({"acquisition": {"z": [0, 600]}}, "must lie within"),
        ({"parameters": {"c": 1.5}}, "teraflops|nothing can happen"),
        ({"parameters": {"c": 1.5e6}}, "shortest wavelength"),
        ({"max_frequency": 2000}, "teraflops"),
    ],
)
def test_a_bad_survey_names_the_cause(change, message, tmp_path):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit(UNIFORM | change, folder=tmp_path, progress=False)


def test_tuned_orders_are_cheaper_and_more_accurate_than_taylors():
    """The truth is a grid twice as fine, in a medium whose speed doubles with depth."""
    equation = FREE_SURFACE | {"define": {"c": "1500 + 3 * z"}, "parameters": {}}
    medium = build_medium(load_equation(equation))
    shots = draw_shots(medium, 0)
    truth, taylor, tuned = (
        run_trial(medium, SurveyModel(scheme), shots, CpuBackend())
        for scheme in (
            Discretization((84, 60), 8, True),
            Discretization((35, 25), 6, True),
            Discretization((35, 25), 6, True, tuned=True),
        )
    )
    benchmark = TraceBenchmark(shots, truth.traces)
    assert tuned.flops < 0.9 * taylor.flops
    assert max(benchmark.compute_errors(tuned.traces)) < max(
        benchmark.compute_errors(taylor.traces)
    )


def test_negative_directions_are_located():
    diagonal = np.full(400, 2.5)
    diagonal[[70, 300]] = 0.5
    matrix = csr_array(diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(400, 400)))
    rows = np.flatnonzero(locate_negative_directions([matrix]))
    assert {70, 300} <= set(rows) and abs(rows[:, None] - [70, 300]).min(1).max() < 10
    assert not locate_negative_directions([matrix + diags_array(np.full(400, 2.0))]).any()


def test_points_beside_a_jump_follow_the_continuous_flux():
    """A steady flux of 1 gives u = z in the upper layer, and a quarter of that slope below."""
    layers = {"phase": {"cells": [96, 64], "value": "where(z > 8, 1, 0)"}}
    medium = build_medium(load_equation(mfpl.equation("survey") | {"media": layers}))
    depths, centres = np.array([5.0, 7.9, 8.1, 11.0, 14.0]), np.array([4.0, 12.0, 20.0])
    moved = medium.refract_points(np.c_[np.full(5, 33.3), depths], medium.cells)
    actual = np.interp(moved[:, 1], centres, np.minimum(centres, 6 + centres / 4))
    np.testing.assert_allclose(actual, np.minimum(depths, 6 + depths / 4))


def test_the_tolerance_holds_for_shots_along_a_free_surface(trained):
    scheme = mfpl.load(trained(FREE_SURFACE).folder, "best")
    source, receivers = np.array([60.3, 12.0]), np.c_[np.linspace(200, 680, 9), np.full(9, 15.0)]
    actual = scheme.simulate_traces([[source]], RICKER, receivers, INTERVAL)[0]
    expected = compute_green_traces(source, receivers)
    expected -= compute_green_traces(source * [1, -1], receivers)
    assert compute_errors(actual.ravel(), expected.ravel()) < 0.02
