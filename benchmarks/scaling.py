"""How `simulate` scales with threads, nodes and steps."""

import tracemalloc

import numpy as np

import mfpl
from benchmarks.harness import limit_threads, print_table, time_interleaved, train
from mfpl.reporting.tables import Cell


def compare_threads(
    name: str, result: mfpl.Result, shape: tuple[int, ...], steps: int, model: str = "mf"
) -> list[Cell]:
    u = np.random.default_rng(0).uniform(-0.1, 0.1, shape)
    schemes, finals = [mfpl.load(result.folder, model) for _ in range(2)], []
    if schemes[0].solver.is_adaptive:
        u[[0, -1]] += 1  # the density and energy of a gas
    for count, scheme in enumerate(schemes, start=1):
        with limit_threads(count):  # a scheme settles its threads when it first sees a shape
            finals.append(scheme.simulate(u, steps, "hold"))
    np.testing.assert_array_equal(*finals)
    one, two = time_interleaved(*(lambda s=s: s.simulate(u, steps, "hold") for s in schemes))
    return [name, " x ".join(map(str, shape)), steps, one, two, one / two]


def measure_cost(scheme: mfpl.Scheme, nodes: int, steps: int) -> list[Cell]:
    u = np.ones(nodes)
    (seconds,) = time_interleaved(lambda: scheme.simulate(u, steps, "hold"))
    tracemalloc.start()
    np.testing.assert_allclose(scheme.simulate(u, steps, "hold")[::97], 1, rtol=1e-8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [nodes, steps, seconds, 1e9 * seconds / nodes / steps, peak / 2**20]


def run_benchmark() -> None:
    heat, water = train("heat", 40), train("lswe", 40)
    plane = train(
        "advection_diffusion_2d",
        23,
        fidelity="precise",
        data={"train": 16, "validation": 4, "test": 4},
    )
    rows = [
        compare_threads("heat", heat, (10**6,), 500),
        compare_threads("heat", heat, (10**4, 1, 42), 1000),
        compare_threads("LSWE", water, (2, 300_007), 300),
        compare_threads("LSWE", water, (1000, 2, 41), 1000),
        compare_threads("2D advection-diffusion", plane, (700, 900), 50),
    ]
    brief = {"data": {"train": 2, "validation": 2, "test": 2}, "training": {"epochs": 1}}
    gas = train("euler_2d", 23, **brief)
    rows += [
        compare_threads(f"2D Euler, {model}", gas, (4, n, n), 1, model)
        for model in ("hf", "mf")
        for n in (140, 300, 800)
    ]
    print_table(
        "Schemes on threads", ["equation", "shape", "steps", "one, s", "two, s", "ratio"], rows
    )
    sizes = [(10**k, 200) for k in range(4, 8)] + [(10**4, 10**k) for k in (4, 5)]
    with limit_threads(1):
        rows = [measure_cost(mfpl.load(heat.folder), *size) for size in sizes]
    header = ["nodes", "steps", "seconds", "ns per update", "peak MB"]
    print_table("Heat's MF scheme on one thread", header, rows)
