"""APEBench's Burgers correction task: correct a spectral solver whose coefficients are halved.

python -m benchmarks.apebench [FILE]

FILE is an .npz with `train` and `test`, shaped (samples, times, 1, 160). Without it, such data is
generated. The task is from Koehler et al., "APEBench" (NeurIPS 2024), scenario `diff_burgers`.
"""

import sys

import numpy as np
import torch

import mfpl
from benchmarks.harness import create_directory, print_table, train
from mfpl.data.metrics import compute_error_by_time
from mfpl.ir import Array
from mfpl.solvers import Function

NODES, CONVECTION, DIFFUSION = 160, 1.5, 0.75
EQUATION = {
    "name": "apebench_burgers",
    "rhs": {"u": f"-{CONVECTION} * d(u^2/2, x) + {DIFFUSION} * d(u, x, 2)"},
    "domain": {"x": [0, NODES]},
}
TRAINING = {"epochs": 8}


def spectral_step(strength: float) -> Function:
    """One ETDRK2 step with dx = dt = 1, and the top third of the modes kept out of the product."""
    modes = torch.arange(NODES // 2 + 1, dtype=torch.float64)
    k = 2 * torch.pi * modes / NODES
    linear = -strength * DIFFUSION * k**2
    phi1 = torch.where(k > 0, linear.expm1() / linear, 1.0)
    phi2 = torch.where(k > 0, (linear.expm1() - linear) / linear**2, 0.5)
    kept, derivative = modes < NODES // 3, -0.5j * strength * CONVECTION * k

    def compute_nonlinear_term(h: torch.Tensor) -> torch.Tensor:
        return derivative * torch.fft.rfft(torch.fft.irfft(h * kept) ** 2)

    def step(u: torch.Tensor) -> torch.Tensor:
        h = torch.fft.rfft(u)
        guess = linear.exp() * h + phi1 * (now := compute_nonlinear_term(h))
        return torch.fft.irfft(guess + phi2 * (compute_nonlinear_term(guess) - now))

    return step


def generate_data(samples: int, steps: int, seed: int) -> Array:
    rng, shape = np.random.default_rng(seed), (5, samples, 1, 1)
    angles = 2 * np.pi * np.arange(1, 6).reshape(5, 1, 1, 1) * np.arange(NODES) / NODES
    u = (rng.uniform(-1, 1, shape) * np.sin(angles + rng.uniform(0, 2 * np.pi, shape))).sum(0)
    states, reference = [torch.tensor(u / abs(u).max(-1, keepdims=True))], spectral_step(1.0)
    for _ in range(steps):
        states.append(reference(states[-1]))
    return torch.stack(states, 1).numpy()


def run_benchmark(path: str | None = None) -> None:
    sets = (
        np.load(path)
        if path
        else {"train": generate_data(50, 50, 0), "test": generate_data(30, 100, 1)}
    )
    folder, coarse = create_directory(), spectral_step(0.5)
    for name in ("train", "test"):
        np.save(folder / name, sets[name])
    files = {"path": folder / "train.npy", "test_path": folder / "test.npy"}
    data = files | {"dt": 1.0, "axes": ["sample", "t", "x"]}
    result = train(EQUATION, data=data, lf=coarse, training=TRAINING)
    truth = sets["test"].astype(float)

    def compute_score(scheme: mfpl.Scheme) -> float:
        every = round(1 / scheme.dt)
        rollout = scheme.simulate(truth[:, 0], 100 * every, save_every=every)
        return float(np.exp(np.log(compute_error_by_time(rollout, truth)[:, 1:].mean(0)).mean()))

    plain = mfpl.load(result.folder, "hf")
    rows = [
        ["the coarse solver", compute_score(mfpl.load(result.folder, "lf", lf=coarse)), None],
        [
            "with the learned correction",
            compute_score(result.scheme),
            result.metrics["seconds/fit"],
        ],
        [f"finite differences ({plain.solver.description})", compute_score(plain), None],
    ]
    print_table(
        f"APEBench's Burgers task, on {path or 'generated data'}", ["", "score", "fit, s"], rows
    )


if __name__ == "__main__":
    run_benchmark(*sys.argv[1:])
