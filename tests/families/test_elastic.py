"""Elastic waves: closed forms, Rayleigh's speed, anisotropy, homogenization and learning."""

from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import hankel2
from test_survey import compute_errors

import mfpl
from mfpl.experiment.config import resolve_settings
from mfpl.families.survey.medium import build_medium
from mfpl.schemes.survey.homogenization import homogenize_stiffness, solve_cell_problems
from mfpl.schemes.survey.shots import sample_ricker
from mfpl.schemes.survey.system import Discretization, assemble_system

INTERVAL = 0.1
RICKER = sample_ricker(0.4, INTERVAL * np.arange(100))


def describe_solid(axes, stiffness, **changes):
    """`stiffness` holds the texts of Voigt's matrix, with the shears in the order xy, xz, yz."""
    pairs = [(a, a) for a in axes] + list(combinations(axes, 2))
    strains = [f"d(u{a}, {a})" if a == b else f"(d(u{a}, {b}) + d(u{b}, {a}))" for a, b in pairs]
    define = {
        f"s{a}{b}": " + ".join(f"({c}) * {e}" for c, e in zip(row, strains, strict=True) if c)
        for (a, b), row in zip(pairs, stiffness, strict=True)
    }
    rhs = {f"u{a}": f"v{a}" for a in axes}
    for a in axes:
        rhs[f"v{a}"] = (
            f"({' + '.join(f'd(s{min(a, b)}{max(a, b)}, {b})' for b in axes)} + f{a}) / 2"
        )
    sizes = {
        "max_frequency": 1,
        "t_end": 9,
        "domain": dict.fromkeys(axes, (0, 4)),
        "boundary": "absorbing",
    }
    return {"define": define, "rhs": rhs, "sources": [f"f{a}" for a in axes]} | sizes | changes


PLANE = describe_solid("xz", [[6, 2, 0], [2, 6, 0], [0, 0, 2]])  # speeds of sqrt(3) and 1


def load_medium(source):
    return build_medium(resolve_settings({"equation": source}).equation)


def compute_green_traces(offsets, force, component):
    omega = 2 * np.pi * np.fft.rfftfreq(4096, INTERVAL)[1:]
    r = np.linalg.norm(offsets, axis=1)[:, None]
    product, delta = offsets[:, [force]] * offsets[:, [component]] / r**2, force == component

    def differentiate_twice(k):
        return (
            k * hankel2(1, k * r) / r * (2 * product - delta) - k**2 * hankel2(0, k * r) * product
        )

    total = (
        delta * omega**2 * hankel2(0, omega * r)
        + differentiate_twice(omega)
        - differentiate_twice(omega / 3**0.5)
    )
    green = np.pad(total / (8j * omega**2), [(0, 0), (1, 0)])
    return np.fft.irfft(green * np.fft.rfft(RICKER, 4096))[:, : len(RICKER)]


@pytest.mark.parametrize(("force", "component"), [(0, 0), (0, 1), (1, 1)])
def test_a_point_force_matches_its_closed_form(force, component, trained):
    scheme = mfpl.load(trained(PLANE).folder, "best")
    source, receivers = np.array([0.73, 1.11]), np.array([[3.6, 2.9], [2.22, 3.41], [2.9, 0.1]])
    names = {"source": scheme.sources[force], "field": scheme.fields[component]}
    traces = scheme.simulate_traces([[source]], RICKER, receivers, INTERVAL, **names)[0]
    assert (
        compute_errors(traces, compute_green_traces(receivers - source, force, component)).max()
        < 0.02
    )


def test_a_rayleigh_wave_has_its_speed(trained):
    surface = {
        "domain": {"x": [0, 20], "z": [0, 2]},
        "boundary": {"x": "absorbing", "z": ["free", "absorbing"]},
    }
    scheme = mfpl.load(
        trained(PLANE | surface | {"t_end": 14, "acquisition": {"z": [0, 0]}}).folder, "best"
    )
    wavelet = sample_ricker(0.4, 0.01 * np.arange(3000))
    near, far = scheme.simulate_traces([[[0, 0]]], wavelet, [[12, 0], [20, 0]], 0.01, "fz", "uz")[0]
    delay = 0.01 * (np.correlate(far, near, "full").argmax() - len(near) + 1)
    assert 8 / delay == pytest.approx((2 - 2 / 3**0.5) ** 0.5, rel=0.01)


def test_an_anisotropic_solid_converges_to_christoffels_equation():
    factor = np.random.default_rng(0).normal(size=(6, 6)).round(1)
    voigt = (factor @ factor.T + 2 * np.eye(6)).round(2)
    medium = load_medium(describe_solid("xyz", voigt.tolist(), boundary="free"))
    wave, amplitude, errors = np.array([0.9, -0.6, 0.7]), np.array([1.0, 2.0, -1.5]), []
    strain = np.vstack(
        [
            np.diag(wave),
            *(
                np.eye(3)[a] * wave[b] + np.eye(3)[b] * wave[a]
                for a, b in combinations(range(3), 2)
            ),
        ]
    )
    for count in (8, 16):
        system = assemble_system(medium, Discretization((count,) * 3))
        layout, h = system.layout, 4 / count
        phases = [
            np.cos(
                sum(
                    k * h * (index + 0.5 * (a != f))
                    for a, (k, index) in enumerate(
                        zip(wave, np.indices(layout.indices[f].shape), strict=True)
                    )
                )
            )
            for f in range(3)
        ]
        u, expected = (
            layout.join_fields([c * x for c, x in zip(factors, phases, strict=True)])
            for factors in (amplitude, strain.T @ voigt @ strain @ amplitude / 2)
        )
        miss = system.stiffness @ u / system.mass - expected
        errors.append(
            max(abs(layout.get_field(miss, f)[3:-3, 3:-3, 3:-3]).max() for f in range(3))
            / abs(expected).max()
        )
    assert errors[1] < errors[0] / 3 < 0.03


def test_homogenized_layers_have_backus_tensor():
    layers = {"k": {"cells": [16, 256], "value": "where(sin(32 * pi * z) > 0, 4, 1)"}}
    stiffness = [["3*k", "k", 0], ["k", "3*k", 0], [0, 0, "k"]]
    medium = load_medium(
        describe_solid("xz", stiffness, media=layers, boundary="free", max_frequency=2)
    )
    found = homogenize_stiffness(
        medium, solve_cell_problems(medium, 1, 0.0), medium.build_layout((8, 8))
    )
    harmonic = 1.6
    expected = [8 / 3 * 2.5 + harmonic / 3, 3 * harmonic, harmonic]
    assert [2 * k[4, 4] / medium.density.item() for k in found.stiffness] == pytest.approx(
        expected, rel=0.01
    )


@pytest.fixture(scope="module")
def rough(trained):
    phase = {"cells": [96, 64], "value": "where(random_field(3) > 0, 1, 0)"}
    small = {"media": {"phase": phase}, "domain": {"x": [0, 120], "z": [0, 80]}, "t_end": 160}
    return trained(mfpl.equation("elastic") | small, tolerance=0.04)


def test_a_rough_solid_is_learned_and_certified(rough):
    metrics = rough.metrics
    assert metrics["corrected"] and metrics["stability/certified"]
    assert metrics["error/test/mf"] < 0.04 < metrics["error/test/classical"] / 2


def test_reciprocity_holds_between_components(rough):
    here, there, wavelet = [31.7, 0], [100.1, 66.6], sample_ricker(0.02, 2 * np.arange(100))
    forth = rough.scheme.simulate_traces([[here]], wavelet, [there], 2, "fz", "ux")
    back = rough.scheme.simulate_traces([[there]], wavelet, [here], 2, "fx", "uz")
    assert compute_errors(forth, back) < 1e-10


def test_noise_stays_bounded_for_20000_steps(rough):
    propagator = rough.scheme.solver.propagator
    state, nowhere = (
        propagator.runner.allocate_state(1),
        csr_array((0, propagator.runner.node_count)),
    )
    state[:] = np.random.default_rng(0).normal(size=state.shape[1:])
    silence = propagator.build_injection(nowhere, np.zeros(0, int), np.zeros((1, 1)))[0]
    propagator.runner.record_steps(state, range(0, 20000, 100), silence, nowhere)
    assert abs(state).max() < 5


def test_a_small_solid_in_three_dimensions_converges(trained):
    voigt = np.diag([4.0, 4, 4, 2, 2, 2]) + np.pad(np.full((3, 3), 2), (0, 3))
    block = describe_solid(
        "xyz", voigt.tolist(), boundary="free", domain=dict.fromkeys("xyz", (0, 1.2)), t_end=8
    )
    metrics = trained(block, tolerance=0.05).metrics
    assert metrics["error/reference"] < 0.0125 and metrics["error/test/best"] < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            describe_solid("xz", [[6, 1, 0], [2, 6, 0], [0, 0, 2]]),
            r"term .*d\(.*without its partners",
        ),
        (describe_solid("xz", [[2, 3, 0], [3, 2, 0], [0, 0, 2]]), "positive definite"),
        ({"rhs": PLANE["rhs"] | {"vx": PLANE["rhs"]["vx"] + " - ux"}}, r"rhs\.vx has the term -ux"),
        ({"rhs": PLANE["rhs"] | {"vz": PLANE["rhs"]["vz"] + " + fx"}}, "its own source"),
        ({"boundary": "neumann"}, "one of free, dirichlet, absorbing"),
    ],
)
def test_a_bad_solid_names_the_term(change, message):
    with pytest.raises(mfpl.InputError, match=message):
        load_medium(PLANE | change)
