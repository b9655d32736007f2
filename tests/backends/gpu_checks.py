"""The GPU back end against the CPU's. test_gpu.py runs these on a GPU, or in the interpreter."""

import os

import numpy as np
import pytest
from helpers import ODD_EQUATIONS, ROOT, build_random_model, load_equation
from laws import build_scheme, draw_rough_states
from scipy.sparse import csr_array, diags_array, random_array
from test_kernels import EULER, NETWORKS, draw_inputs

import mfpl
from mfpl.backends.backend import CpuBackend, GpuBackend
from mfpl.backends.gpu import device
from mfpl.backends.recurrence import Injection
from mfpl.discretization import discretize_equation
from mfpl.method import Method
from mfpl.schemes.scheme import Scheme
from mfpl.schemes.survey.shots import sample_ricker

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
TOLERANCES = {"float64": 1e-12, "float32": 1e-4}


@pytest.fixture(autouse=True)
def interpret_libdevice(monkeypatch):
    """The interpreter lacks CUDA's mathematical library."""
    if not IS_INTERPRETED:
        return
    import triton.language as tl
    from triton.language.extra import libdevice

    def wrap_function(function):
        def call_function(*tensors):
            result = tl.abs(sum(tensors[1:], tensors[0]))
            result.handle.data = function(*(x.handle.data for x in tensors))
            return result

        return call_function

    for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "pow"):
        monkeypatch.setattr(libdevice, name, wrap_function(getattr(np, name)))


def assert_backends_agree(steps, samples=2, dtype="float64"):
    u, table = draw_inputs(steps[0], samples, 4)
    boundary = (lambda first, stop: table[:, first:stop]) if table.size else None
    results = []
    for backend in (CpuBackend(dtype), GpuBackend(dtype)):
        runner = backend.build_runner(steps, samples)
        frames = np.empty((samples, 3, *u.shape[1:]), dtype)
        final = runner.advance_state(runner.build_state(u), range(4), boundary, frames, 0.3)
        results.append(np.r_[final.ravel(), frames.ravel()])
    np.testing.assert_allclose(*results, rtol=0, atol=TOLERANCES[dtype] * abs(results[0]).max())


@pytest.mark.parametrize("name", ODD_EQUATIONS)
def test_every_kind_of_boundary(name):
    equation = load_equation(name)
    grid = equation.build_grid(7)
    assert_backends_agree([discretize_equation(equation, Method("central", 4, "rk2"), grid, 1e-4)])


@pytest.mark.parametrize(("name", "method", "cnn"), [NETWORKS[k] for k in (0, 3, 4, 11)])
def test_networks(name, method, cnn):
    assert_backends_agree(build_random_model(name, method, 12, cnn, size=0.3).build_solver().steps)


def test_inner_steps_in_float32_and_in_batches(monkeypatch):
    monkeypatch.setattr(device, "get_batch_bytes", lambda _: 1)
    equation = load_equation("forced")
    step = discretize_equation(equation, EULER, equation.build_grid(200), 1e-5)
    assert_backends_agree([step.repeat_step(3)], 3, "float32")


@pytest.mark.parametrize(
    ("name", "cells"), [("euler", 30), ("euler_2d", 8 if IS_INTERPRETED else 200)]
)
def test_conservation_laws(name, cells):
    scheme = build_scheme(name, size=0.3, cells=cells)
    u = draw_rough_states(scheme, np.random.default_rng(0), 2)
    actual = Scheme(scheme.stored, device="cuda").simulate(u, until=1e-3)
    np.testing.assert_allclose(actual, scheme.simulate(u, until=1e-3), rtol=1e-7, atol=1e-8)


def test_a_medium_with_a_formula_source():
    cpu, gpu = (
        mfpl.load(ROOT / "tests/fixtures/medium_version_3", device=x) for x in ("cpu", "cuda")
    )
    u = np.random.default_rng(0).normal(size=(2, len(cpu.fields), *cpu.grid.shape))
    sample = {name: np.linspace(*span, 2) for name, span in cpu.stored.forcing.items()}
    np.testing.assert_allclose(
        gpu.simulate(u, 3, sample=sample), cpu.simulate(u, 3, sample=sample), atol=1e-11
    )


@pytest.mark.parametrize(("dtype", "shot_count"), [("float64", 3), ("float32", 9)])
def test_the_recurrence(dtype, shot_count):
    rng, size = np.random.default_rng(0), 150 if IS_INTERPRETED else 90_000
    current, previous = (
        csr_array(
            diags_array([rng.uniform(-0.3, 0.3, size - abs(k)) for k in offsets], offsets=offsets)
        )
        for offsets in ([-70, -1, 0, 1, 140], [0, 2])
    )
    nodes, lanes, channels = (
        rng.integers(n, size=300, dtype=np.int32) for n in (size, shot_count, 2)
    )
    sources = Injection(
        np.sort(nodes), lanes, channels, *(rng.normal(size=n).astype(dtype) for n in (300, (5, 2)))
    )
    receivers = random_array((4, size), density=0.4, format="csr", rng=rng)
    expected, actual = (
        backend.memory.download(
            runner.record_steps(
                runner.allocate_state(shot_count), range(0, 8, 2), sources, receivers
            )
        )[..., :shot_count]
        for backend in (CpuBackend(dtype), GpuBackend(dtype))
        for runner in [backend.build_recurrence(current, previous)]
    )
    np.testing.assert_allclose(actual, expected, atol=TOLERANCES[dtype] * abs(expected).max())


@pytest.mark.skipif(IS_INTERPRETED, reason="too slow in the interpreter")
def test_a_survey():
    path = ROOT / "tests/fixtures/survey_version_1/scheme.json"
    arguments = [[[40, 30]]] * 70, sample_ricker(10, 0.004 * np.arange(90)), [[190, 140]], 0.004
    expected, actual = (
        mfpl.load(path, device=x).simulate_traces(*arguments) for x in ("cpu", "cuda")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-10 * abs(expected).max())


@pytest.mark.skipif(IS_INTERPRETED, reason="too slow in the interpreter")
@pytest.mark.parametrize("name", ["advection", "burgers", "rough_wave", "survey"])
def test_training_gives_the_errors_of_the_cpu(name, trained):
    cpu, gpu = trained(name).metrics, trained(name, trainer={"accelerator": "gpu"}).metrics
    assert gpu["device"] == "cuda"
    assert gpu["error/test/mf"] == pytest.approx(cpu["error/test/mf"], rel=0.5)
