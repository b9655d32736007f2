"""Waves in a rough medium on one core: mfpl, Devito and POD-Galerkin, each as accurate as MF."""

import time
from collections.abc import Callable
from math import ceil

import devito
import numpy as np
from threadpoolctl import threadpool_limits

import mfpl
from benchmarks.harness import limit_threads, print_table, time_interleaved, train
from mfpl.data import metrics
from mfpl.data.resample import resample_values
from mfpl.data.sampled_cases import SampledCases
from mfpl.discretization import Upscaling
from mfpl.evaluation import Frames, Problem
from mfpl.experiment.config import resolve_settings
from mfpl.experiment.setup import load_problem
from mfpl.ir import Array, Grid
from mfpl.reporting.tables import Cell

SOURCES, RECEIVERS, SNAPSHOTS = 8, 16, 2000
RANKS = (25, 50, 75, 100, 150, 200, 300, 400, 600, 800)
WIDE = {
    "media": {"k": {"cells": [384, 384], "value": "where(random_field(0.0075) > 0, 4, 1)"}},
    "parameters": {"frequency": 4.0, "width": 0.035, "margin": 0.15},
}


class Waves:
    """The test problem, in the terms that other solvers need."""

    def __init__(self, equation: dict[str, object]) -> None:
        self.problem: Problem = load_problem(resolve_settings({"equation": equation}))
        self.equation, self.test = self.problem.equation, self.problem.benchmarks["test"][:SOURCES]
        self.frames, self.given = self.test.frames, equation["parameters"]

    def average_sources(self, grid: Grid) -> Array:
        """Their means over each cell."""
        fine = grid.refine_by(2)
        (x, y), width = fine.build_mesh(), self.given["width"]
        squares = [(x - x0) ** 2 + (y - y0) ** 2 for x0, y0 in self.test.cases.forcing]
        return resample_values(np.exp(-np.array(squares) / (2 * width**2)), fine, grid)

    def sample_wavelet(self, dt: float, steps: int) -> Array:
        phase = (np.pi * (self.given["frequency"] * dt * np.arange(steps) - 1.2)) ** 2
        return (1 - 2 * phase) * np.exp(-phase)

    def compute_error(self, frames: Array, every: int = 1) -> float:
        """Of every such frame, shaped (sources, frames, *grid)."""
        truth = self.test.truth.values[: len(frames), ::every, :1]
        return metrics.compute_error("relative_l2", frames[:, : truth.shape[1], None], truth)


def with_devito(waves: Waves, refine: float, order: int) -> tuple[float, Callable[[], float]]:
    """Staggered differences on mfpl's upscaled coefficients: the error, and a timer of a source."""
    actual, frames = waves.frames.grid.refine_by(refine), waves.frames
    upscaling, (n, _), dx = (
        Upscaling.get_cached(waves.equation, actual),
        actual.shape,
        actual.axes[0].dx,
    )
    matrices = upscaling.build_matrices(2)
    every = ceil(frames.interval * upscaling.build_matrices(order).fastest ** 0.5 / 1.98)
    dt, steps = frames.interval / every, every * frames.count
    grid = devito.Grid(actual.shape, extent=((n - 1) * dx,) * 2, dtype=np.float64)
    u = devito.TimeFunction(name="u", grid=grid, time_order=2, space_order=2 * order)
    kx, ky, kept, gain, position = (
        devito.Function(name=name, grid=grid, space_order=order)
        for name in ("kx", "ky", "kept", "gain", "place")
    )
    for k, apart in ((kx, n), (ky, 1)):  # at the face after each cell; zero at the walls
        faces = np.append(-matrices.stiffness.diagonal(apart), np.zeros(apart))
        k.data[:] = faces.reshape(n, n)
    half = matrices.loss * dt / 2
    kept.data[:], gain.data[:] = (1 - half) / (1 + half), dt**2 / (1 + half)
    wavelet = devito.Function(
        name="w", shape=(steps,), dimensions=(grid.time_dim,), dtype=np.float64
    )
    wavelet.data[:] = waves.sample_wavelet(dt, steps)
    weights, (x, y) = {2: [1.0], 4: [9 / 8, -1 / 24]}[order], grid.dimensions

    def differentiate_across(f: object, axis: devito.Dimension, face: int) -> object:
        def at(k: int) -> object:
            return f.subs(axis, axis + k * axis.spacing)

        return sum(w * (at(face + 1 + j) - at(face - j)) for j, w in enumerate(weights))

    fluxes, before = [k * differentiate_across(u, a, 0) for k, a in ((kx, x), (ky, y))], []
    if order == 4:  # mirror the walls, and compute each flux once
        t, stored = (
            grid.stepping_dim,
            [devito.Function(name=f"f{a}", grid=grid, space_order=4) for a in (x, y)],
        )
        for ghost, inside in ((-1, 0), (n, n - 1)):
            before += [
                devito.Eq(u[t, ghost, y], u[t, inside, y]),
                devito.Eq(u[t, x, ghost], u[t, x, inside]),
            ]
        before, fluxes = [*before, *map(devito.Eq, stored, fluxes, strict=True)], stored
    force = differentiate_across(fluxes[0], x, -1) + differentiate_across(fluxes[1], y, -1)
    update = u + kept * (u - u.backward) + gain * (force + position * wavelet)
    operator, solution = devito.Operator([*before, devito.Eq(u.forward, update)]), []
    for position.data[:] in waves.average_sources(actual):
        u.data[:], states = 0, [np.zeros(actual.shape)]
        for done in range(0, steps, every):
            operator.apply(time_m=done, time_M=done + every - 1)
            states.append(np.array(u.data[(done + every) % 3]))
        solution.append(resample_values(np.array(states), actual, frames.grid))

    def measure_seconds() -> float:
        """By Devito's own clock, which leaves out its Python."""
        u.data[:] = 0
        return sum(part.time for part in operator.apply(time_m=0, time_M=steps - 1).values())

    return waves.compute_error(np.array(solution)), measure_seconds


def with_pod(waves: Waves, goal: float) -> tuple[int, float, Callable[[int | None], Array]]:
    """The fewest modes that reach the goal, their error, and a solver for so many outputs."""
    teacher, frames, count = waves.problem.teacher, waves.frames, len(waves.problem.train)
    fine, draws = teacher.grid, SampledCases.draw_set(waves.equation, "train", count, 0)
    apart = frames.count_steps(teacher) * count // SNAPSHOTS
    sparse = Frames(fine, apart * teacher.dt, frames.count_steps(teacher) // apart)
    matrix = np.concatenate(
        [sparse.solve_cases(teacher, draws[k : k + 1]).values[0, 1:, 0] for k in range(count)]
    ).reshape(-1, fine.size)
    energies, mixes = np.linalg.eigh(matrix @ matrix.T)  # the method of snapshots
    modes = (mixes / np.sqrt(abs(energies)))[:, : -RANKS[-1] - 1 : -1].T @ matrix
    matrices = Upscaling.get_cached(waves.equation, fine).build_matrices(2)
    stiffnesses = modes @ (matrices.stiffness @ modes.T)
    losses = modes * matrices.loss.ravel() @ modes.T
    sources = modes @ waves.average_sources(fine).reshape(SOURCES, -1).T
    coarse = resample_values(modes.reshape(-1, *fine.shape), fine, frames.grid).reshape(
        len(modes), -1
    )
    for rank in RANKS:
        stiffness, loss, one = stiffnesses[:rank, :rank], losses[:rank, :rank], np.eye(rank)
        # The teacher's leapfrog steps, multiplied out into one matrix per frame.
        every = max(ceil(frames.interval / teacher.dt), 1)
        dt = frames.interval / every
        gain = np.linalg.inv(one + dt / 2 * loss)
        step = np.block(
            [[gain @ (2 * one - dt**2 * stiffness), gain @ (dt / 2 * loss - one)], [one, 0 * one]]
        )
        pushes = [np.vstack([dt**2 * gain, 0 * one]) @ sources[:rank]]
        for _ in range(every - 1):
            pushes.append(step @ pushes[-1])
        wavelet = waves.sample_wavelet(dt, every * frames.count).reshape(-1, every)[:, ::-1]
        forced = np.tensordot(wavelet, np.array(pushes), 1)
        leap = np.linalg.matrix_power(step, every)
        output = coarse[:rank].T

        def solve_reduced(
            outputs: int | None, leap: Array = leap, forced: Array = forced, output: Array = output
        ) -> Array:
            states = [0 * forced[0]]
            for slope_source in forced:
                states.append(leap @ states[-1] + slope_source)
            return output[:outputs] @ np.array(states)[:, : output.shape[1]]

        fields = np.moveaxis(solve_reduced(None), -1, 0).reshape(SOURCES, -1, *frames.grid.shape)
        if (error := waves.compute_error(fields)) <= goal:
            break
    return rank, error, solve_reduced


def compare_solvers(name: str, equation: dict[str, object]) -> list[list[Cell]]:
    start = time.perf_counter()
    result = train(equation)
    training, scheme, waves = time.perf_counter() - start, result.scheme, Waves(equation)
    rest, steps = (
        np.zeros((SOURCES, 2, *scheme.grid.shape)),
        waves.frames.count_steps(scheme.solver),
    )
    sample = dict(zip(("x0", "y0"), waves.test.cases.forcing.T, strict=True))
    line = np.column_stack([np.linspace(0.2, 0.8, RECEIVERS), np.full(RECEIVERS, 0.25)])
    every, goal = steps // waves.frames.count, waves.test.compute_error(scheme.solver)
    with limit_threads(1), threadpool_limits(1):
        baselines = []
        for order in (2, 4):
            tried = ((r, *with_devito(waves, r, order)) for r in np.arange(2, 8.1, 0.5))
            if found := next((baseline for baseline in tried if baseline[1] <= goal), None):
                baselines.append((min(found[2]() for _ in range(9)), order, *found[:2]))
        seconds, order, refine, error = min(baselines)
        rank, pod_error, pod = with_pod(waves, goal)
        times = time_interleaved(
            lambda: scheme.simulate(rest, steps, save_every=every, sample=sample),
            lambda: scheme.simulate(rest, steps, save_every=every, sample=sample, receivers=line),
            lambda: pod(None),
            lambda: pod(RECEIVERS),
        )
    fields, traces, pod_fields, pod_traces = (each / SOURCES for each in times)
    label, payback = (
        f"Devito, order {order}, {refine:g}x finer",
        ceil(training / (seconds - fields)),
    )
    return [
        [name, "mfpl", goal, fields, 1, 1, None],
        [name, label, error, seconds, seconds / fields, seconds / traces, payback],
        [
            name,
            f"POD, {rank} modes",
            pod_error,
            pod_fields,
            pod_fields / fields,
            pod_traces / traces,
            None,
        ],
    ]


def run_benchmark() -> None:
    devito.configuration["log-level"] = "ERROR"
    header = ["domain", "solver", "error", "s per source", "fields", "receivers", "payback"]
    small = mfpl.equation("rough_wave")
    for name, equation in (("small", small), ("wide", small | WIDE)):
        print_table(
            "Time over mfpl's, and the sources that repay it",
            header,
            compare_solvers(name, equation),
        )
