"""Run a conservation law on a large grid one sweep at a time, in tiles and on all threads.

Each sweep's length depends on the fastest wave anywhere, so a tile cannot take several. To
spare a pass over the grid, a sweep also returns the new state's speeds, as a further field.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from mfpl.backends.cpu.runner import CompiledRunner
from mfpl.backends.runner import PythonRunner, Runner
from mfpl.ir import CLOCKS, Array, Evaluator, Graph, Step

MIN_NODES = 220**2  # below which a whole grid stays in the cache


def needs_tiled_sweeps(step: Step) -> bool:
    """Return whether `step` has sweeps on a large grid, with speeds that do not depend on time."""
    if not step.substepping or step.substepping.speed.has_operation("time"):
        return False
    return step.grid.dims > 1 and step.grid.size >= MIN_NODES


def build_sweep_runner(step: Step, samples: int, threads: int | None, dtype: DTypeLike) -> Runner:
    """Return a runner whose loop over the sweeps of `step` is the evaluator's."""
    speed, *sweeps = step.parts[1:]
    start, *parts = (
        _CompiledSweep(_append_speed(sweep, speed), samples, threads, dtype)
        for sweep in (None, *sweeps)
    )
    evaluator = Evaluator(step, [_read_fastest_speed, *parts])

    def advance_once(u: Array, _ends: Array, _n: int, t: float, forcing: Array | None) -> Array:
        zero = np.zeros(len(u))
        u = start(np.concatenate([u, u[:, :1]], 1), None, zero, np, forcing, zero)
        return np.asarray(evaluator(u, None, t, np, forcing, dt=runner.dt)[:, :-1])

    runner = PythonRunner(advance_once, step.grid, step.dt, step.levels, dtype)
    return runner


def _append_speed(sweep: Step | None, speed: Step) -> Step:
    """Return `sweep`, or else the identity, with the `speed` of its result as a further field."""
    graph, grid = Graph(speed.grid.dims), speed.grid
    new = [graph.add_leaf("input", f) for f in range(speed.fields)]
    if sweep:
        new = sweep.record_into(graph, fold=False)
    read = [
        graph.add_stage(u, f, 1.0) if speed.speed and not grid.list_computed_ends(f) else u
        for f, u in enumerate(value.materialize_value() for value in new)
    ]
    fastest = speed.record_into(graph, fold=False, inputs=read)[0]
    assignments, outputs = graph.extract_assignments([*new, fastest])
    arrays = max(speed.arrays, (sweep or speed).arrays, key=len)
    return replace(speed, assignments=assignments, outputs=outputs, arrays=arrays)


def _read_fastest_speed(state: Array, *_: object) -> Array:
    return np.asarray(np.fmax.reduce(state[:, -1:].reshape(len(state), 1, -1), 2))


class _CompiledSweep:
    """Called as an `Evaluator` is. The clocks differ by sample, so they become parameters."""

    def __init__(self, sweep: Step, samples: int, threads: int | None, dtype: DTypeLike) -> None:
        assignments = (
            replace(a, op="parameter", index=CLOCKS.index(a.op))
            if a.op in CLOCKS
            else replace(a, index=a.index + len(CLOCKS) * (a.op == "parameter"))
            for a in sweep.assignments
        )
        step = replace(sweep, assignments=tuple(assignments))
        self.runner = CompiledRunner([step], samples, threads, dtype, is_single_step=True)

    def __call__(
        self,
        state: Array,
        _boundary: None,
        time: Array,
        _xp: object,
        forcing: Array | None,
        ratio: Array,
    ) -> Array:
        parameters = np.column_stack([time, ratio] if forcing is None else [time, ratio, forcing])
        return self.runner.advance_state(state, range(1), forcing=parameters)
