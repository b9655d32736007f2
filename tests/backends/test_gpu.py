"""The GPU back end. All but the last test need no GPU."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import FEW, ROOT, build_random_model
from laws import build_scheme
from simulated_device import DEVICE, SimulatedDevice, is_on_device, mark_tensor
from test_kernels import NETWORKS

import mfpl
from mfpl.backends import backend, threads
from mfpl.backends.backend import CpuBackend, GpuBackend, use_backend
from mfpl.backends.gpu import device
from mfpl.backends.memory import HOST, Memory
from mfpl.experiment.config import resolve_settings
from mfpl.families.survey.fit import fit_weights
from mfpl.families.survey.medium import build_medium
from mfpl.families.survey.ringing import Snapshots
from mfpl.schemes.survey.shots import sample_ricker
from mfpl.schemes.survey.system import Discretization, assemble_system

needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton exists only on Linux")


SMALL_MEDIUM = mfpl.equation("rough_wave") | {
    "media": {"k": {"cells": [32, 32], "value": "2 + sin(40 * x)"}}
}
SMALL_SOLID = mfpl.equation("elastic") | {"domain": {"x": [0, 120], "z": [0, 80]}}


def run_checks(**environment):
    command = [sys.executable, "-m", "pytest", "-x", str(Path(__file__).with_name("gpu_checks.py"))]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]


@needs_triton
def test_the_kernels_agree_with_the_cpu_in_the_interpreter():
    run_checks(TRITON_INTERPRET="1")


@needs_triton
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_kernels_compile_for_an_h100(dtype, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    binaries = []

    def compile_kernel(kernel, count, *arguments, **options):
        binaries.append(kernel.warmup(*arguments, grid=(count,), **options).asm["cubin"])

    h100 = SimpleNamespace(
        get_current_device=lambda: "h100",
        get_current_stream=lambda _: None,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(driver, "_active", h100)
    monkeypatch.setattr(device, "get_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(device, "launch_kernel", compile_kernel)
    solvers = [
        build_random_model(name, method, 14, cnn).build_solver()
        for name, method, cnn in (NETWORKS[2], NETWORKS[3], NETWORKS[11])
    ]
    solvers += [
        build_scheme("euler", size=0.3).solver,
        mfpl.load(ROOT / "tests/fixtures/medium_version_3").solver,
    ]
    for solver in solvers:
        runner = solver.build_runner(1, backend=GpuBackend(dtype))
        runner.advance_state(np.ones((1, solver.fields, *solver.grid.shape)), range(1))
    survey = mfpl.load(
        ROOT / "tests/fixtures/survey_version_1/scheme.json", dtype=dtype, device="cuda"
    )
    survey.simulate_traces(
        [[[40, 30]]], sample_ricker(10, 0.004 * np.arange(90)), [[190, 140]], 0.004
    )
    assert len(binaries) == len(solvers) + 1 and all(binaries)


def test_the_simulated_device_catches_a_mix():
    with SimulatedDevice(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.ones(2, device=DEVICE).sin() + torch.ones(2)


class SimulatedBackend(CpuBackend):
    memory = Memory(torch, DEVICE)


@pytest.mark.parametrize(
    ("name", "m", "settings"),
    [
        ("advection", 20, {"training": "adam"}),
        ("advection", 20, {}),
        (
            "burgers",
            31,
            {
                "cnn": {"channels": 3},
                "fidelity": {"name": "precise", "steps": 2},
                "training": {"unroll": 2},
            },
        ),
        ("burgers", 31, {"cnn": "fno", "training": "adam", "fidelity": "precise"}),
        ("bbm", 63, {"cnn": {"channels": 3}, "fidelity": "precise"}),
        ("shallow_water", 31, {}),
        (SMALL_MEDIUM, 7, {}),
    ],
)
def test_a_training_step_mixes_no_devices(name, m, settings, monkeypatch):
    monkeypatch.setattr(threads, "get_thread_count", lambda: 1)
    monkeypatch.setattr(backend, "MIN_GPU_WORK", np.inf)
    module, _ = mfpl.prepare(name, m, data=FEW, progress=False, **settings)
    with use_backend(SimulatedBackend()):
        plan = module.plan
        batch, before = plan.train.get_batch(np.arange(4)), [p.clone() for p in module.parameters()]
        with SimulatedDevice():
            optimizer = plan.build_optimizer()
            if not plan.stays_on_cpu:
                batch = batch.to(DEVICE)
                for tensor in (*module.parameters(), *module.buffers()):
                    mark_tensor(tensor)
            if plan.method == "Adam":
                loss = module.compute_loss(batch)
                assert is_on_device(loss) and torch.autograd.grad(
                    loss, list(module.parameters()), allow_unused=True
                )
            else:
                optimizer.solve_batch(batch, 0.5, 0)
            module.model.build_solver()
    changes = (not torch.equal(a, b) for a, b in zip(before, module.parameters(), strict=True))
    assert plan.method == "Adam" or any(changes)


def test_a_surveys_fit_mixes_no_devices():
    medium = build_medium(resolve_settings({"equation": SMALL_SOLID}).equation)
    system = assemble_system(medium, Discretization((8, 8), 4, low_passed=True))
    states = np.random.default_rng(0).normal(size=(system.layout.size, 120))
    data = Snapshots(states, -1.01 * system.stiffness @ states)
    with SimulatedDevice():
        actual = fit_weights(medium, system, data, Memory(torch, DEVICE))
    expected = fit_weights(medium, system, data, HOST)
    np.testing.assert_allclose(actual, expected, atol=1e-3 * abs(expected).max())


def test_asking_for_a_missing_gpu_gives_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(mfpl.InputError, match="finds no CUDA device"):
        mfpl.load(ROOT / "tests/fixtures/run_version_2", device="cuda")
    command = [sys.executable, "-m", "mfpl.train", "trainer=gpu"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=tmp_path, env=hidden, capture_output=True, text=True)
    assert (
        result.returncode and result.stderr.count("\n") == 1 and "no CUDA device" in result.stderr
    )


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_kernels_agree_with_the_cpu_on_a_gpu():
    run_checks()
