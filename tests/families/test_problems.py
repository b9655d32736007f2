"""Robin ends, radial problems and random fields, against closed forms."""

import numpy as np
import pytest
from helpers import load_equation
from scipy.optimize import brentq
from scipy.special import j0, jn_zeros

import mfpl
from mfpl.data.random_fields import add_second_family
from mfpl.data.sampled_cases import SampledCases
from mfpl.discretization import discretize_equation
from mfpl.ir import Evaluator
from mfpl.method import Method
from mfpl.solvers import ExplicitSolver

ROD = {"rhs": {"u": "d(u, x, 2)"}, "domain": {"x": [0, 1]}, "boundary": "neumann", "t_end": 0.5}
COOLED = ROD | {"boundary_gradient": {"u": "-3 * x * u"}}
ROUND = {"domain": {"r": [0, 1]}, "boundary": {"r": ["neumann", "dirichlet"]}, "t_end": 0.1}
K, J = brentq(lambda k: k * np.tan(k) - 3, 0, 1.5), jn_zeros(0, 1)[0]
CASES = {
    "robin": (COOLED, lambda x, t: np.exp(-(K**2) * t) * np.cos(K * x)),
    "timed": (
        ROD | {"boundary_gradient": {"u": "2 * exp(-4 * t) * cos(2 * x)"}},
        lambda x, t: np.exp(-4 * t) * np.sin(2 * x),
    ),
    "radiating": (
        ROD | {"boundary_gradient": {"u": "u^2 * exp(-x - t)"}},
        lambda x, t: np.exp(x + t),
    ),
    "disc": (
        ROUND | {"rhs": {"u": "d(r * d(u, r), r) / r"}},
        lambda r, t: np.exp(-(J**2) * t) * j0(J * r),
    ),
    "ball": (
        ROUND | {"rhs": {"u": "0.5 * d(r^2 * d(u, r), r) / r^2"}},
        lambda r, t: np.exp(-(np.pi**2) * t / 2) * np.sinc(r),
    ),
    "opened": (
        ROUND | {"rhs": {"u": "d(u, r, 2) + d(u, r) / r"}},
        lambda r, t: np.exp(-(J**2) * t) * j0(J * r),
    ),
}


@pytest.mark.parametrize("order", [2, 4])
@pytest.mark.parametrize("name", CASES)
def test_closed_forms_are_met_at_the_order_of_the_scheme(name, order):
    (source, exact), errors = CASES[name], []
    for m in (15, 31):
        equation, steps = load_equation(source), (m + 1) ** 2
        step = discretize_equation(
            equation, Method("central", order, "classic_rk4"), equation.build_grid(m), 0.1 / steps
        )
        x = step.grid.axes[0].get_coordinates()
        u = (
            ExplicitSolver("", step)
            .build_runner(1)
            .advance_state(exact(x, 0)[None, None], range(steps))
        )
        errors.append(abs(u - exact(x, 0.1)).max())
    assert np.log2(errors[0] / errors[1]) > order - 0.3


def test_robin_ends_in_a_plane_keep_a_closed_form():
    plate = {
        "rhs": {"u": "d(u, x, 2) + d(u, y, 2)"},
        "boundary": "neumann",
        "boundary_gradient": {"u": "u"},
    }
    equation = load_equation(plate)
    step = discretize_equation(equation, Method("central", 4, "rk3"), equation.build_grid(15), 2e-4)
    u = np.exp(sum(step.grid.build_mesh()))[None, None]
    runner = ExplicitSolver("", step).build_runner(1)
    np.testing.assert_allclose(runner.advance_state(u, range(250)), u * np.exp(0.1), rtol=1e-5)
    np.testing.assert_allclose(runner.advance_state(u, range(1)), Evaluator(step)(u), rtol=1e-14)


@pytest.mark.parametrize(
    ("source", "settings", "certified"),
    [
        (COOLED | {"exact": {"u": f"a * exp({-(K**2)} * t) * cos({K} * x)"}}, {}, True),
        (CASES["timed"][0] | {"initial": {"u": "sin(2 * x) + a * cos(pi * x)"}}, {}, True),
        (
            CASES["disc"][0] | {"initial": {"u": "a * (1 - r^2)"}},
            {"training": {"epochs": 2}},
            False,
        ),
    ],
)
def test_a_correction_gains_tenfold(trained, source, settings, certified):
    few = {"train": 16, "validation": 4, "test": 4}
    metrics = trained(
        source | {"sample": {"a": [0.5, 1.5]}}, 15, fidelity="precise", data=few, **settings
    ).metrics
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 10
    assert metrics["stability/certified"] == certified


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rhs": {"u": "d(u, x, 2) - u / x"}}, r"coefficient 1/x is singular near x = 0"),
        ({"rhs": {"u": "d(u, x, 2) + d(u, x) / (x - 0.43)"}}, r"singular near x = 0\.4"),
        ({"boundary_gradient": {"u": "u"}, "values": "averages"}, "needs values: points"),
        ({"boundary_gradient": {"u": "d(u, x)"}}, "boundary_gradient.u"),
        ({"rhs": {"u": "d(u, x, 2) + random_field(1)"}}, "belongs in initial states"),
        ({"initial": {"u": "random_field(1e-7)"}}, "limit of .* modes"),
        ({"initial": {"u": "random_field(x)"}}, "positive number as its length"),
        ({"parameters": {"k": [1, 2]}}, "k has a range, but is not in rhs"),
        ({"parameters": {"k": [2, 1]}}, "from low to high"),
        ({"parameters": {name: [1, 2] for name in "abce"}}, "limit of 3"),
        ({"admissible": ["u > 0"]}, "no nonlinear conservation law"),
        ({"parameters": {"k": [1, 2, 3]}}, r"a range \[low, high\]"),
        ({"admissible": ["u > a"], "sample": {"a": [0, 1]}}, "cannot hold a"),
        ({"admissible": ["u"]}, "write a condition as"),
        ({"admissible": ["x > 0"]}, "must compare fields"),
        ({"rhs": {"u": "-d(u^2, x)"}, "admissible": ["u > 2"]}, "not admissible: u > 2 fails"),
    ],
)
def test_a_wrong_key_names_its_cause(changes, cause, tmp_path):
    with pytest.raises(mfpl.InputError, match=cause):
        mfpl.fit(ROD | {"initial": {"u": 1}} | changes, 15, folder=tmp_path, progress=False)


@pytest.mark.parametrize("boundary", ["periodic", "neumann"])
def test_a_random_field_has_its_variance_and_length_on_every_grid(boundary):
    pair = {"rhs": {"u": "d(u, x, 2)", "v": "d(v, y, 2)"}, "domain": {"x": [0, 1], "y": [0, 2]}}
    fields = {"u": "random_field(0.125)", "v": "random_field(0.125)"}
    equation = load_equation(ROD | pair | {"boundary": boundary, "initial": fields})
    draws = SampledCases.draw_set(equation, "train", 200, 0)
    coarse, fine = (draws.get_initial_states(equation.build_grid(m)) for m in (7, 15))
    np.testing.assert_allclose(coarse, fine[..., ::2, ::2], atol=1e-12)
    u, v = coarse.swapaxes(0, 1)
    moments = [np.mean(x) for x in (u, u * u, u * v, u[1:] * u[:-1], u[:, 1:] * u[:, :-1])]
    np.testing.assert_allclose(moments, [0, 1, 0, 0, np.exp(-0.5)], atol=0.05)


def test_the_broader_family_keeps_ranges_and_ends():
    sine = {"boundary": "dirichlet", "initial": {"u": "a * sin(pi * x)"}, "sample": {"a": [1, 1]}}
    equation = add_second_family(load_equation(ROD | sine), np.zeros(1))
    own, warped = (
        SampledCases.draw_set(equation, k, 8, 0).get_initial_states(equation.build_grid(200))
        for k in ("test", "unseen")
    )
    assert abs(warped[..., [0, -1]]).max() < 1e-14 and warped.max() <= 1
    assert abs(warped - own).max() > 0.02
