"""The training data: the teacher rings freely after a burst of noise, and is filtered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np
from scipy.sparse import csr_array

from mfpl.backends.backend import Backend
from mfpl.backends.recurrence import Injection
from mfpl.backends.threads import get_thread_count
from mfpl.families.survey.benchmark import list_surface_regions
from mfpl.ir import Array, Values
from mfpl.schemes.survey.axis import apply_along, build_average
from mfpl.schemes.survey.correction import list_pair_shifts
from mfpl.schemes.survey.layout import Layout
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel
from mfpl.schemes.survey.shots import RICKER_BAND, sample_ricker
from mfpl.schemes.survey.system import System
from mfpl.schemes.survey.waves import WavePropagator

RUN_COUNT = 8  # side by side, in vector lanes
PEAK_FACTOR = 1.2  # on the wavelet's peak frequency, where a free surface amplifies higher ones
FIRST_SNAPSHOT = 3.0  # periods of the wavelet, which has ended by then
SNAPSHOT_SPAN = 2.4
MIN_SPACING = 0.18
MIN_SNAPSHOTS = 8  # per run
SNAPSHOTS_PER_PARTNER = 1.7  # over all runs
DETAIL_SNAPSHOTS = {1: 8, 2: 16, 3: 14}  # per run, at most, by the number of fields
SOURCES_PER_WAVELENGTH = 5


@dataclass(frozen=True)
class Snapshots:
    """On one coarse system: `states` and their `forces`, -K u, each shaped (unknowns, count)."""

    states: Array
    forces: Array


def record_ringing(
    medium: SurveyMedium,
    teacher: SurveyModel,
    systems: Sequence[System],
    seed: int,
    backend: Backend,
) -> tuple[list[Snapshots], Array]:
    """Return snapshots for each of the coarse `systems`, and the first ones on the medium's cells.

    The state is lowpass(density u) / lowpass(density). Each fine state is filtered at once, and not
    kept. The second result covers `find_acquisition_cells`, shaped (fields, *cells, count).
    """
    assert medium.max_frequency is not None
    memory, dtype = backend.memory, backend.dtype
    fine = teacher.assemble_system(medium)
    layout, density = fine.layout, (fine.mass / _compute_volumes(fine.layout)).astype(dtype)
    propagator = WavePropagator(
        replace(fine, loss=0 * fine.loss), teacher.dt, medium.max_frequency, backend
    )
    del fine
    peak = medium.max_frequency / RICKER_BAND * (PEAK_FACTOR if list_surface_regions(medium) else 1)
    period = 1 / (peak * teacher.dt)  # in steps
    sources = _draw_noise(medium, propagator, layout, density, period, seed)
    region = find_acquisition_cells(medium)
    filters, averages = [], []
    for centring in map(layout.locate_field, layout.fields):
        bounds = layout.get_bounds(centring)
        own = (x.layout.build_filters(bounds, centring, x.roll_off, True) for x in systems)
        filters.append(
            [{a: memory.upload(x.toarray().astype(dtype)) for a, x in each.items()} for each in own]
        )
        means = (
            build_average(bounds[a], medium.edges[a][cells.start : cells.stop + 1])
            for a, cells in enumerate(region)
        )
        averages.append({a: memory.upload_matrix(x.astype(dtype)) for a, x in enumerate(means)})

    def filter_momentum(momentum: Values) -> list[Array]:
        parts = [
            [
                memory.download(apply_along(layout.get_field(momentum, f), x, memory.xp))
                for x in filters[f]
            ]
            for f in layout.fields
        ]
        return [
            system.layout.join_fields([part[i] for part in parts])
            for i, system in enumerate(systems)
        ]

    partner_count = sum(map(len, list_pair_shifts(layout, 0).values()))
    count = max(ceil(SNAPSHOTS_PER_PARTNER * partner_count / RUN_COUNT), MIN_SNAPSHOTS)
    detailed = min(count, DETAIL_SNAPSHOTS[medium.field_count] + medium.dims // 3)
    shape = (medium.field_count, *(cells.stop - cells.start for cells in region))
    on_cells = np.empty((*shape, detailed, RUN_COUNT), np.float16)
    state, weights = propagator.runner.allocate_state(RUN_COUNT), memory.upload(density[:, None])
    momenta, changes, done = [], [], 0
    for k in range(count):
        stop = round((FIRST_SNAPSHOT + k * max(SNAPSHOT_SPAN / count, MIN_SPACING)) * period)
        propagator.runner.record_steps(
            state,
            range(done, stop, stop - done),
            sources,
            csr_array((0, layout.size)),
            get_thread_count(),
        )
        done = stop
        new, now, old = (state[(stop - lag) % 3, :, :RUN_COUNT] for lag in range(3))
        unit = 1 / float(now[::7].std())  # so that every snapshot counts alike
        for f in layout.fields if k < detailed else ():
            on_cells[f, ..., k, :] = unit * memory.download(
                apply_along(layout.get_field(now, f), averages[f], memory.xp)
            )
        momenta.append(filter_momentum(unit * weights * now))
        changes.append(filter_momentum(unit * weights * (new - now - now + old)))
    snapshots = []
    for i, system in enumerate(systems):
        volumes = _compute_volumes(system.layout)[:, None]
        states, forces = (
            volumes * np.hstack([each[i] for each in parts]) for parts in (momenta, changes)
        )
        snapshots.append(Snapshots(states / system.mass[:, None], forces / teacher.dt**2))
    return snapshots, on_cells.reshape(*shape, -1)


def find_acquisition_cells(medium: SurveyMedium) -> list[slice]:
    """Return, per axis, the medium's cells that surround the region of acquisition."""
    spans = zip(medium.edges, medium.acquisition, medium.cells, strict=True)
    return [
        slice(max(int(np.searchsorted(e, low)) - 2, 0), min(int(np.searchsorted(e, high)) + 2, n))
        for e, (low, high), n in spans
    ]


def _compute_volumes(layout: Layout) -> Array:
    return layout.join_fields(
        [layout.compute_volumes(layout.locate_field(f)) for f in layout.fields]
    )


def _draw_noise(
    medium: SurveyMedium,
    propagator: WavePropagator,
    layout: Layout,
    density: Array,
    period: float,
    seed: int,
) -> Injection:
    """Return point forces of random size all over the undamped cells, with one Ricker wavelet."""
    rng, axes = np.random.default_rng([seed, 1]), layout.axes
    undamped = [np.flatnonzero(axis.get_dissipation(False) == 0) for axis in axes]
    volume = prod(len(cells) * axis.spacing for cells, axis in zip(undamped, axes, strict=True))
    count = RUN_COUNT * ceil(volume * (SOURCES_PER_WAVELENGTH / medium.wavelength) ** medium.dims)
    nodes, sizes = [], []
    for indices in layout.indices:
        index = tuple(rng.choice(cells, count) for cells in undamped)
        points = np.stack(
            [axis.edges[i] + axis.spacing / 2 for axis, i in zip(axes, index, strict=True)], 1
        )
        nodes.append(indices[index])
        sizes.append(
            rng.normal(size=count)
            * density[nodes[-1]]
            * medium.get_values_at(medium.active, points)
        )
    rows = np.arange(count * len(nodes))
    matrix = csr_array(
        (np.concatenate(sizes), (rows, np.concatenate(nodes))), (len(rows), layout.size)
    )
    wavelet = sample_ricker(1 / period, np.arange(FIRST_SNAPSHOT * period))
    return propagator.build_injection(matrix, rows % RUN_COUNT, wavelet[:, None])[0]
