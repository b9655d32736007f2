"""A scheme with its measured errors, and its cost."""

import timeit
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np
from scipy.sparse import csr_array

from mfpl.backends.backend import Backend
from mfpl.ir import Array
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel, certify_system, choose_time_step
from mfpl.schemes.survey.solver import Shots, TraceSolver
from mfpl.schemes.survey.system import Discretization
from mfpl.schemes.survey.waves import WavePropagator

FULL_TIMING_WORK = 6e10  # FLOPs of a batch, beyond which only some steps are timed
TIMING_WORK = 1e10
BYTES_PER_UNKNOWN, BYTES_PER_ENTRY = 80, 42  # at the peak of assembling and running a scheme
BYTES_PER_FACTORED_CELL = {1: 500, 2: 2000, 3: 30_000}


@dataclass(frozen=True)
class Trial:
    """`flops` are those of one shot, and `traces` those of the benchmark."""

    model: SurveyModel
    flops: int
    traces: Array


def run_trial(
    medium: SurveyMedium,
    model: SurveyModel,
    shots: Shots,
    backend: Backend,
) -> Trial:
    """Return `model` with its time step and certificate, and its traces unless it is unstable."""
    system = model.assemble_system(medium)
    is_learned = model.correction is not None
    dt = choose_time_step(medium, system, is_learned)
    model = replace(model, dt=dt, certificate=certify_system(system, dt, is_learned))
    solver = TraceSolver(medium, model, backend, system)
    del system
    traces = solver.compute_traces(shots)
    return Trial(model, solver.propagator.count_flops(medium.t_end), traces)


def count_cells(medium: SurveyMedium, scheme: Discretization) -> int:
    """Return the number of cells of `scheme`, layers included."""
    return prod(axis.size for axis in medium.build_layout(scheme.counts, scheme.margin).axes)


def count_row_entries(medium: SurveyMedium, scheme: Discretization) -> int:
    """Return about the number of matrix entries for each unknown of `scheme`."""
    order, dims = scheme.order, medium.dims
    along_axes = dims * (order if medium.is_laplacian else 2 * order - 2) + 1
    across = (medium.field_count - 1) * order**2
    is_general = scheme.cell_split or any(n >= dims for _, n, _ in medium.couplings)
    return (
        along_axes
        + across
        + bool(is_general) * medium.field_count * (dims - 1) * (2 * order - 1) ** 2 * dims // 2
    )


def estimate_flops(medium: SurveyMedium, scheme: Discretization) -> float:
    """Return about the FLOPs of one shot of `scheme`, without assembling it."""
    cell_count = count_cells(medium, scheme)
    entries = count_row_entries(medium, scheme)
    if medium.max_frequency is None:
        return float(
            3000 * (entries - 1) / medium.dims * cell_count ** (1 + 0.1 * (medium.dims - 1) ** 2)
        )
    rate = np.linalg.norm([1 / axis.spacing for axis in medium.build_layout(scheme.counts).axes])
    steps = medium.t_end * medium.max_speed * rate * (1 + 0.04 * scheme.order)
    return float(2 * (entries + 1) * medium.field_count * cell_count * steps)


def estimate_bytes(medium: SurveyMedium, scheme: Discretization) -> float:
    """Return about the peak memory of a trial of `scheme`."""
    per_unknown = BYTES_PER_UNKNOWN + BYTES_PER_ENTRY * count_row_entries(medium, scheme)
    per_cell = (
        medium.field_count * per_unknown
        if medium.max_frequency
        else BYTES_PER_FACTORED_CELL[medium.dims]
    )
    return count_cells(medium, scheme) * per_cell


def measure_seconds(
    medium: SurveyMedium, model: SurveyModel, shots: Shots, backend: Backend
) -> float:
    """Return the time of one shot's share of a full batch, on one thread or the GPU."""
    solver = TraceSolver(medium, model, backend)
    propagator = solver.propagator
    size = propagator.batch_size
    flops = propagator.count_flops(medium.t_end)
    if (
        isinstance(propagator, WavePropagator)
        and flops * size > FULL_TIMING_WORK * backend.batch_factor
    ):
        runner = propagator.runner
        nowhere = csr_array((0, runner.node_count))
        sources = propagator.build_injection(nowhere, np.zeros(0, int), np.zeros((1, 1)))[0]
        count = max(ceil(TIMING_WORK * backend.batch_factor / runner.flops / size), 16)
        state = runner.allocate_state(size)

        def run_steps() -> None:
            runner.record_steps(state, range(0, count, count), sources, nowhere)
            float(state[0, 0, 0])  # this waits for a GPU

        seconds = min(timeit.repeat(run_steps, number=1, repeat=2))
        return seconds * flops / (count * runner.flops) / size
    batch = replace(
        shots,
        sources=np.resize(shots.sources, (size, *shots.sources.shape[1:])),
        wavelets=shots.wavelets[:1].repeat(size, 0),
        receivers=shots.receivers[:1].repeat(size, 0),
    )
    return min(timeit.repeat(lambda: solver.compute_traces(batch, 1), number=1, repeat=2)) / size
