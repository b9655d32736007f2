"""The same stencil through `simulate` and through Devito and pystencils, on one core."""

import re
from collections.abc import Callable

import devito
import numpy as np
import pystencils

import mfpl
from benchmarks.harness import limit_threads, print_table, time_interleaved, train
from mfpl.reporting.tables import Cell

UPDATES = 3e8  # in one timed call
PLATE = {
    "rhs": {"u": "d(u, x, 2) + d(u, y, 2)"},
    "domain": {"x": [0, 1], "y": [0, 1]},
    "boundary": "dirichlet",
    "t_end": 0.01,
    "exact": {"u": "a * exp(-2 * k^2 * t) * sin(k*x) * sin(k*y)"},
    "sample": {"a": [1, 2], "k": [2, 4]},
    "schemes": {"lf": {"space": "central", "order": 2, "time": "euler", "c": 0.2}},
}


ROOM = PLATE | {
    "rhs": {"u": "d(u, x, 2) + d(u, y, 2) + d(u, z, 2)"},
    "domain": {"x": [0, 1], "y": [0, 1], "z": [0, 1]},
    "exact": {"u": "a * exp(-3 * k^2 * t) * sin(k*x) * sin(k*y) * sin(k*z)"},
    "schemes": {"lf": {"space": "central", "order": 2, "time": "euler", "c": 0.15}},
}


def with_pystencils(stencil: dict, initial: np.ndarray) -> Callable[[int], np.ndarray]:
    """Its kernel is one step, so Python runs the time loop, as its users do."""
    first, second = initial.copy(), initial.copy()
    old, new = pystencils.fields("old, new", old=first, new=second)
    groups: dict[float, list] = {}
    for shift, weight in stencil.items():
        groups.setdefault(weight, []).append(old[shift])
    update = pystencils.Assignment(new.center, sum(w * sum(terms) for w, terms in groups.items()))
    kernel = pystencils.create_kernel(update).compile()

    def run_benchmark(steps: int) -> np.ndarray:
        a, b = first, second
        for _ in range(steps):
            kernel(old=a, new=b)
            a, b = b, a
        return a

    return run_benchmark


def compare_stencil(name: str, scheme: mfpl.Scheme, shape: tuple[int, ...]) -> list[Cell]:
    """Devito gets the weights as literals, and the best of its settings. It fills no ghosts."""
    stencil = {shift: float(w[0, 0]) for shift, w in scheme.solver.step.extract_stencil().items()}
    radius, size = int(np.max(list(stencil))), int(np.prod(shape))
    grid = devito.Grid(shape, dtype=np.float64)
    u = devito.TimeFunction(name="u", grid=grid, space_order=2 * radius)
    t, space = grid.stepping_dim, grid.dimensions
    groups: dict[float, list[object]] = {}
    for shift, weight in stencil.items():
        groups.setdefault(weight, []).append(u[(t, *np.add(space, shift))])
    update = devito.Eq(u.forward, sum(w * sum(terms) for w, terms in groups.items()))
    update = devito.Eq(update.lhs, update.rhs, subdomain=grid.interior)
    operators = [
        devito.Operator(update, opt=("advanced", options)) for options in ({}, {"blockinner": True})
    ]

    initial = np.random.default_rng(0).uniform(1, 2, shape)
    actual = scheme.simulate(initial, 8, "hold")
    inside = (slice(9 * radius, -9 * radius),) * len(shape)  # the ends have not reached these
    for operator in operators:
        u.data[:] = initial
        operator.apply(time_M=7)
        np.testing.assert_allclose(np.asarray(u.data)[0][inside], actual[inside], rtol=1e-12)

    generated = with_pystencils(stencil, initial)
    np.testing.assert_allclose(generated(8)[inside], actual[inside], rtol=1e-12)

    steps = max(int(UPDATES / size), 300)
    fewer = min(steps, 20_000)
    tuned = [(operator, tune_block_sizes(operator, steps)) for operator in operators]
    ours_time, of_pystencils, *reference = time_interleaved(
        lambda: scheme.simulate(initial, steps, "hold"),
        lambda: generated(fewer),
        *(
            lambda op=op, blocks=blocks: op.apply(time_M=steps - 1, **blocks)
            for op, blocks in tuned
        ),
    )
    times = (ours_time, min(reference), of_pystencils * steps / fewer)
    rates = [round(size * steps / seconds / 1e6) for seconds in times]
    return [name, " x ".join(map(str, shape)), *rates, min(times[1:]) / ours_time]


def tune_block_sizes(operator: devito.Operator, steps: int) -> dict[str, int]:
    """Return the block sizes that Devito's autotuner picks, so that no timed call tunes."""
    arguments = operator.arguments(time_M=steps - 1, autotune=("aggressive", "preemptive"))
    return {key: value for key, value in arguments.items() if re.fullmatch(r"\w+_blk\d_size", key)}


def run_benchmark() -> None:
    devito.configuration["log-level"] = "ERROR"
    heat = train("heat", 160)
    plate = train(PLATE, 15, fidelity="exact", cnn={"layers": 1, "kernel": 3})
    few = {"train": 4, "validation": 2, "test": 2}
    size_limit = train(ROOM, 7, fidelity="exact", cnn={"layers": 1, "kernel": 3}, data=few)
    ftcs, ftcs_2d, ftcs_3d = (
        mfpl.load(result.folder, "lf") for result in (heat, plate, size_limit)
    )
    with limit_threads(1):
        rows = [
            *(compare_stencil("heat, 3 points", ftcs, (n,)) for n in (162, 3001, 10**4, 10**6)),
            *(
                compare_stencil("heat, 5 points", ftcs_2d, s)
                for s in ((90, 70), (512, 512), (1500, 1100))
            ),
            *(
                compare_stencil("heat, 7 points", ftcs_3d, s)
                for s in ((40, 36, 44), (160, 150, 140))
            ),
            *(compare_stencil("MF, 9 points", heat.scheme, (n,)) for n in (162, 10**4, 10**6)),
        ]
    header = ["stencil", "nodes", "mfpl", "Devito", "pystencils", "ratio"]
    print_table(f"Million node updates a second; Devito {devito.__version__}", header, rows)
