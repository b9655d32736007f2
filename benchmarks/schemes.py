"""Compiled schemes in float64 and float32, and against the same scheme in eager PyTorch."""

import numpy as np
import torch

import mfpl
from benchmarks.harness import limit_threads, print_table, time_interleaved, train
from mfpl.reporting.tables import Cell

FEW = {"train": 16, "validation": 4, "test": 4}


def measure_scheme(name: str, result: mfpl.Result, u: np.ndarray, steps: int) -> list[Cell]:
    double, single = result.scheme, mfpl.load(result.folder, dtype="float32")
    module, tensor = double.torch(u.shape[2:]), torch.tensor(u)
    expected = double.simulate(u, 3)
    np.testing.assert_allclose(single.simulate(u, 3), expected, atol=1e-4)
    with torch.inference_mode():
        np.testing.assert_allclose(module(tensor, 3), expected, atol=1e-11)
        slow, fast, eager = time_interleaved(
            lambda: double.simulate(u, steps),
            lambda: single.simulate(u, steps),
            lambda: module(tensor, 3),
        )
    return [name, " x ".join(map(str, u.shape)), slow, slow / fast, eager / 3 * steps / slow]


def run_benchmark() -> None:
    burgers = train("burgers", fidelity="precise", data=FEW, training={"epochs": 2})
    plane = train("advection_diffusion_2d", 23, fidelity="precise", data=FEW)
    waves = np.sin(2 * np.pi * np.arange(64) / 64) * np.linspace(0.1, 0.5, 256)[:, None, None]
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (1, 1, 1200, 1000))
    torch.set_num_threads(1)
    with limit_threads(1):
        rows = [
            measure_scheme("burgers", burgers, waves, 50),
            measure_scheme("2D stencil", plane, noise, 60),
        ]
    header = ["scheme", "shape", "float64, s", "float32 is faster by", "eager torch is slower by"]
    print_table("MF schemes on one thread", header, rows)
