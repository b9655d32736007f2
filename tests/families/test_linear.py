"""What the default training delivers."""

import numpy as np
import pytest
from helpers import FEW, FISHER, load_equation

import mfpl
from mfpl.reporting import published
from mfpl.reporting.verdict import build_verdict
from mfpl.stability import derive_modified_equation

CELLS = [
    (name, m)
    for name, sizes in published.SIZES.items()
    for m in sizes
    if published.get_published_value(published.ERRORS, name, "mf", m)
]


def assert_stable(result):
    scheme = result.scheme
    assert result.metrics["stability/certified"] and scheme.certificate.certified
    noise = np.random.default_rng(0).normal(size=(len(scheme.fields), len(scheme.x)))
    noise[:, scheme.grid.get_dirichlet_mask()] = 0
    frames = scheme.simulate(noise, 20_000, "hold", save_every=1)
    weights = (
        np.sqrt([[0.25], [9.81]]) if len(noise) == 2 else 1
    )  # lswe's energy is h u^2 + g eta^2
    norms = np.linalg.norm(weights * frames[0], axis=(1, 2))
    assert norms.max() <= 4 * norms[0]


@pytest.mark.parametrize(("name", "m"), CELLS)
def test_the_papers_teacher_is_matched(name, m, trained):
    result = trained(name, m)
    errors = result.metrics
    assert errors["error/test/mf"] <= 1.25 * errors["error/test/teacher"]
    assert errors["error/unseen/mf"] < (
        errors["error/unseen/lf"] if name == "lswe" else 2 * errors["error/unseen/teacher"]
    )
    assert_stable(result)


@pytest.mark.parametrize(("name", "m"), CELLS)
def test_a_precise_teacher_beats_the_paper_thirtyfold(name, m, trained):
    result = trained(name, m, fidelity="precise")
    assert (
        result.metrics["error/test/mf"]
        <= published.get_published_value(published.ERRORS, name, "mf", m) / 30
    )
    # lswe's second family has waves that its one training mode never shows, so LF is the bound.
    bound = trained(name, m).metrics[
        "error/unseen/lf" if name == "lswe" else "error/unseen/teacher"
    ]
    assert result.metrics["error/unseen/mf"] < bound
    assert_stable(result)


@pytest.mark.parametrize("m", [40, 80, 160])
def test_five_learned_points_halve_the_error_of_five_classical_ones(m, trained):
    five_points = {"space": "central", "order": 4, "time": "taylor", "c": 0.3, "q": 1}
    metrics = trained(
        "advection",
        m,
        fidelity={"name": "precise", "hf": five_points},
        cnn={"kernel": 3, "history": 1},
    ).metrics
    assert metrics["error/test/mf"] <= metrics["error/test/hf"] / 2


def test_the_truncation_error_of_ftcs_cancels(trained):
    models = trained("heat", 40, fidelity="exact").scheme.stored.models
    lf, mf = (derive_modified_equation(models[name].solver.step, 4) for name in ("lf", "mf"))
    assert abs(mf[4,]) < 1e-4 * abs(lf[4,])
    assert mf[2,] == pytest.approx(1, abs=1e-10)


def test_a_system_with_two_levels_is_certified_and_conserves(trained):
    result = trained("lswe", 20, cnn={"history": 2})
    assert_stable(result)
    assert result.metrics["error/test/mf"] <= 1.25 * result.metrics["error/test/teacher"]
    u = np.random.default_rng(0).normal(size=(2, 21))
    np.testing.assert_allclose(result.scheme.simulate(u, 100).mean(1), u.mean(1), atol=1e-12)


def test_a_mirror_symmetric_equation_gets_a_symmetric_stencil(trained):
    stencil = trained("heat", 40).scheme.solver.step.extract_stencil()
    assert len(stencil) == 9 and all(stencil[k,] == stencil[-k,] for (k,) in stencil)


def test_the_baseline_is_within_budget_and_the_verdict_admits_a_loss(trained):
    result = trained("advection", 80)
    metrics = result.metrics
    assert metrics["flops/classical"] <= metrics["flops/mf"]
    assert metrics["error/test/classical"] < metrics["error/test/mf"]
    assert "MF loses to the best classical scheme" in " ".join(build_verdict(result.run))


def test_held_out_sets_do_not_touch_training(trained):
    other = mfpl.equation("heat") | {"unseen": {"exact": {"u": "c + x"}}}
    steps = [
        r.scheme.solver.step for r in (trained("heat", 20), trained(other, 20, data={"test": 3}))
    ]
    assert steps[0] == steps[1]


def test_a_linear_2d_equation_is_certified(trained):
    metrics = trained("advection_diffusion_2d", 23, data=FEW, fidelity="precise").metrics
    assert metrics["stability/certified"]
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 10


def test_burgers_learns_conserves_and_falls_back(trained):
    result = trained(
        "burgers",
        fidelity="precise",
        data={"train": 40, "validation": 8, "test": 16},
        training={"epochs": 5},
    )
    metrics, scheme = result.metrics, result.scheme
    assert metrics["error/test/mf"] < metrics["error/test/hf"] / 4
    assert metrics["stability/bounded"] and not metrics["stability/certified"]
    u = 0.1 + np.sin(scheme.x)
    assert scheme.simulate(u, 500).mean() == pytest.approx(u.mean(), abs=1e-12)
    far = 2.4 + 0.1 * np.sin(scheme.x)
    with pytest.warns(mfpl.RangeWarning, match="u runs from 2.3 to 2.5, beyond the training range"):
        faded = scheme.simulate(far, 3)
    np.testing.assert_allclose(faded, mfpl.load(result.folder, "lf").simulate(far, 3), atol=1e-13)


def test_an_equation_of_ones_own_needs_no_tuning(trained):
    metrics = trained(FISHER, 31, data=FEW, training={"epochs": 2}).metrics
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 5
    assert load_equation(FISHER).families["training"].exact is None
    assert metrics["error/test/teacher"] > 1e-12  # the reference has a finer time step too


def heat_step(u):
    return u + 0.4 * (u.roll(1, -1) - 2 * u + u.roll(-1, -1))


def test_ones_own_solver_is_corrected_and_needed_for_loading(trained):
    equation = FISHER | {"rhs": {"u": "d(u, x, 2)"}, "t_end": 0.01, "domain": {"x": [0, 1]}}
    result = trained(equation, 19, lf=heat_step, fidelity={"lf": {"dt": 0.001}}, data=FEW)
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 10
    scheme = mfpl.load(result.folder, lf=heat_step)
    u = scheme.simulate(0.5 + 0.2 * np.sin(2 * np.pi * scheme.x), 10)
    np.testing.assert_allclose(
        u, 0.5 + 0.2 * np.exp(-0.04 * np.pi**2) * np.sin(2 * np.pi * scheme.x), atol=1e-5
    )
    with pytest.raises(mfpl.InputError, match="lf=function"):
        mfpl.load(result.folder)
    with pytest.raises(mfpl.InputError, match="not the solver"):
        mfpl.load(result.folder, lf=lambda u: heat_step(heat_step(u))).simulate(u, 1)
