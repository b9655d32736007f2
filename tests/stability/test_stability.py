"""The certificate and the modified equation, on schemes whose behaviour is known."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import build_stencil_step, load_equation

from mfpl.discretization import discretize_equation
from mfpl.method import Method
from mfpl.stability import certify_step, derive_modified_equation, spectrum

FTCS, UPWIND = Method("central", 2, "euler"), Method("upwind", 1, "euler")
RING, OPERATOR = load_equation("lswe").build_grid(31), load_equation("advection").operator


def build_textbook_step(name, method, c, power=1):
    equation = load_equation(name)
    grid = equation.build_grid(30)
    return discretize_equation(
        equation, method, grid, c * grid.axes[0].dx ** power
    ), equation.operator


@pytest.mark.parametrize(
    ("case", "stable"),
    [
        (("heat", FTCS, 0.5, 2), True),
        (("heat", FTCS, 0.51, 2), False),
        (("heat", FTCS, 0.5 + 1e-10, 2), False),
        (("advection", UPWIND, 1.0), True),
        (("advection", UPWIND, 1.01), False),
        (("advection", FTCS, 0.3), False),
        (("advection", Method("central", 2, "lax_wendroff"), 0.9), True),
        (("lswe", Method("central", 2, "rk4"), 0.5), True),
        (("lswe", Method("central", 2, "rk3"), 1.2), False),
        (("advection_diffusion_2d", Method("central", 2, "rk3"), 0.5), True),
        (("advection_diffusion_2d", FTCS, 0.5), False),
    ],
)
def test_textbook_schemes(case, stable):
    assert certify_step(*build_textbook_step(*case)).certified == stable


def test_the_largest_amplification_of_ftcs_is_known():
    assert certify_step(
        *build_textbook_step("heat", FTCS, 0.51, 2)
    ).max_amplification == pytest.approx(1.04)


@pytest.mark.parametrize(("height", "stable"), [(1e-8, False), (-1e-8, True)])
def test_a_mode_that_grows_only_between_sampled_angles(height, stable):
    peak = np.cos(np.pi * 500.5 / 1024)  # g = 1 + height - (cos(theta) - peak)^2
    step = build_stencil_step(
        RING, {-2: -0.25, -1: peak, 0: 0.5 + height - peak**2, 1: peak, 2: -0.25}
    )
    certificate = certify_step(step, OPERATOR)
    assert certificate.max_amplification < 1
    assert certificate.certified == stable


def test_an_unstable_boundary_row():
    step, operator = build_textbook_step("heat", FTCS, 0.4, 2)
    nothing, row = (0.0,) * 4, (-1.0, 1.0, 0.0, 0.0)
    certificate = certify_step(
        replace(step, edges=(((nothing, row),), ((nothing, nothing),))), operator
    )
    assert certificate.max_amplification <= 1 + 1e-12
    assert not certificate.certified
    assert "boundary" in certificate.statement


@pytest.mark.parametrize(
    ("levels", "stable"),
    [
        (({-1: 0.9, 1: -0.9}, {0: 1}), True),  # leapfrog
        (({-1: 1.0, 1: -1.0}, {0: 1}), False),  # a double root on the circle
        (({-1: 1.1, 1: -1.1}, {0: 1}), False),
        (({0: 2}, {0: -1}), False),  # linear growth, though both roots are 1
        (({-1: 2 / 3, 1: 2 / 3}, {0: -1 / 3}), True),  # Du Fort-Frankel
    ],
)
def test_the_root_condition(levels, stable):
    assert certify_step(build_stencil_step(RING, *levels), OPERATOR).certified == stable


def test_a_system_with_unit_eigenvalues_but_growing_powers():
    equation = load_equation({"rhs": {"u": "d(v, x)", "v": "0"}})
    step = discretize_equation(equation, FTCS, equation.build_grid(15), 0.01)
    certificate = certify_step(step, equation.operator)
    assert certificate.max_amplification == pytest.approx(1)
    assert not certificate.certified


def test_random_stencils_are_judged_as_dense_sampling_judges_them():
    rng, theta = np.random.default_rng(0), spectrum.sample_angles(1, 20_001)
    for _ in range(20):
        weights = dict(enumerate(rng.normal(size=7), start=-3))
        size = spectrum.compute_amplification(
            build_stencil_step(RING, weights).extract_stencil(), theta
        ).max()
        for factor in (1 - 1e-6, 1 + 1e-8):
            step = build_stencil_step(RING, {k: w * factor / size for k, w in weights.items()})
            assert certify_step(step, OPERATOR).certified == (factor < 1)


def test_modified_equations_have_the_textbook_terms():
    step, _ = build_textbook_step("advection", UPWIND, 0.3)
    terms, dx = derive_modified_equation(step, 3), step.grid.axes[0].dx
    expected = [0, -1, dx / 2 * (1 - 0.3), -(dx**2) / 6 * (2 * 0.3**2 - 3 * 0.3 + 1)]
    assert [terms[n,].item() for n in range(4)] == pytest.approx(expected, abs=1e-12)
    step, _ = build_textbook_step("heat", FTCS, 0.49, 2)
    terms = derive_modified_equation(step, 4)
    assert [terms[n,].item() for n in range(5)] == pytest.approx(
        [0, 0, 1, 0, dx**2 / 12 - step.dt / 2], abs=1e-12
    )
