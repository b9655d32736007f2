"""A GPU against Deepwave on the same GPU, and against the CPU. Simulations are in float32.

`python -m benchmarks.gpu NAME ...` runs some cases, named as in `benchmarks.surveys`.
"""

import os
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, eye_array

import mfpl
from benchmarks.harness import create_directory, limit_threads, print_table, time_interleaved, train
from benchmarks.survey_cases import bind_deepwave, bind_shots, build_equation
from mfpl.backends.backend import GpuBackend
from mfpl.backends.recurrence import Injection
from mfpl.backends.threads import get_thread_count
from mfpl.reporting.tables import Cell
from mfpl.schemes.survey.correction import list_shifts

SHOT_COUNT = 64
STENCIL_NODES, STENCIL_STEPS = 1000, 200
STATE_COUNT, STATE_NODES, STATE_STEPS = 256, 128, 100
CASES = ("stencil", "phases", "sediments", "elastic", "square", "burgers_2d", "euler", "euler_2d")
CPU_TRAININGS = ("square", "burgers_2d", "euler")


def measure_stencil() -> None:
    """Print the rate of the learned media step, with 37 weights per node."""
    size, rng = STENCIL_NODES**2, np.random.default_rng(0)
    offsets = list_shifts(3.2, np.zeros(2)) @ (STENCIL_NODES, 1)
    weights = [rng.uniform(0, 1 / 37, size - abs(k)) for k in offsets]
    matrices = (diags_array(weights, offsets=offsets), -eye_array(size))
    runner = GpuBackend("float32").build_recurrence(*map(csr_array, matrices))
    state = runner.allocate_state(SHOT_COUNT).normal_()
    sources = Injection(
        *np.zeros((3, 1), np.int32), np.ones(1, np.float32), np.ones((1, 1), np.float32)
    )
    steps = range(0, STENCIL_STEPS, STENCIL_STEPS)
    receivers = csr_array(eye_array(1, size))
    (seconds,) = time_interleaved(
        lambda: runner.record_steps(state, steps, sources, receivers).cpu()
    )
    rate = size * SHOT_COUNT * STENCIL_STEPS / seconds / 1e9
    print_table(
        "The media step",
        ["points", "shots", "1e9 updates per s"],
        [[len(offsets), SHOT_COUNT, rate]],
    )


def train_on_devices(name: str, compares_cpu: bool) -> mfpl.Result:
    """Print the time and errors of a run on the GPU, and perhaps on two cores; return the first."""
    results, rows = [], list[list[Cell]]()
    for accelerator in ("gpu", "cpu")[: 1 + compares_cpu]:
        os.environ["MFPL_CACHE"] = str(create_directory())  # no teacher's data is shared
        start = time.perf_counter()
        with limit_threads(2):
            results.append(train(build_equation(name), trainer={"accelerator": accelerator}))
        metrics = results[-1].metrics
        keys = ("seconds/data", "seconds/choice", "seconds/fit", "error/test/mf", "error/test/best")
        rows.append([accelerator, time.perf_counter() - start, *(metrics[key] for key in keys)])
    print_table(
        f"Training {name}", ["device", "s", "data", "choice", "fit", "MF's error", "best's"], rows
    )
    return results[0]


def compare_shots(name: str, result: mfpl.Result) -> None:
    best, matched = (
        mfpl.load(result.folder, x, dtype="float32", device="cuda") for x in ("best", "matched")
    )
    calls = (
        bind_shots(best, SHOT_COUNT),
        bind_shots(matched, SHOT_COUNT),
        bind_deepwave(matched.medium, matched.model.discretization, SHOT_COUNT, "cuda"),
    )
    times = time_interleaved(*calls, rounds=2)
    labels = (best.model.description, matched.model.description, "Deepwave")
    rows: list[list[Cell]] = [
        [label, t / SHOT_COUNT, t / times[0]] for label, t in zip(labels, times, strict=True)
    ]
    print_table(f"Shots of {name}", ["solver", "s per shot", "over best"], rows)


def compare_states(name: str, result: mfpl.Result) -> None:
    rows: list[list[Cell]] = []
    for model in ("mf", "best"):
        schemes: Any = [
            mfpl.load(result.folder, model, dtype="float32", device=x) for x in ("cuda", "cpu")
        ]
        mesh = np.meshgrid(*[np.linspace(0, 2 * np.pi, STATE_NODES, endpoint=False)] * 2)
        state = np.array(
            [1 + 0.3 * np.sin(mesh[0] + k * mesh[1]) for k in range(len(schemes[0].fields))]
        )
        state[-1] += 2 if len(state) > 1 else -1
        state[1:-1] -= 1
        batch = np.repeat(state[None].astype(np.float32), STATE_COUNT, 0)
        steps = STATE_STEPS // (25 if schemes[0].solver.is_adaptive else 1)
        gpu, cpu = time_interleaved(*(partial(x.simulate, batch, steps) for x in schemes), rounds=3)
        rows.append([model, gpu, cpu, cpu / gpu])
    header = ["model", "s on the GPU", f"s on {get_thread_count()} threads", "ratio"]
    print_table(f"{STATE_COUNT} states of {name}", header, rows)


def run_benchmark(names: tuple[str, ...] = CASES, compares_cpu: bool = True) -> None:
    if not torch.cuda.is_available():
        print("\nThere is no GPU to measure.")
        return
    print(f"\n{torch.cuda.get_device_name()}")
    for name in names:
        if name == "stencil":
            measure_stencil()
            continue
        result = train_on_devices(name, compares_cpu and name in CPU_TRAININGS)
        if hasattr(result.scheme, "simulate_traces"):
            compare_shots(name, result)
        elif name.endswith("_2d"):
            compare_states(name, result)


if __name__ == "__main__":
    run_benchmark(tuple(sys.argv[1:]))
