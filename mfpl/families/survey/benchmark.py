"""Held-out shots, and the error of their traces."""

from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.shots import RICKER_BAND, sample_ricker
from mfpl.schemes.survey.solver import Shots, append_index

SHOT_COUNT = 8  # the first half validate, and the second half test
SURFACE_SHOTS = (2, 3, 6, 7)  # near a free surface, if there is one
SURFACE_DEPTHS = np.array([0.1, 0.4])  # in wavelengths
RECEIVER_COUNT = 64  # per shot, at random; as many more lie on a line, for the report
CANDIDATE_COUNT = 8192
NEAREST_CELLS = 3  # the least offset in diffusion; for a wave it is one wavelength
DIFFUSION_SAMPLE_COUNT = 61


@dataclass(frozen=True)
class TraceBenchmark:
    """Shots and their true traces, shaped (shots, receivers, samples)."""

    shots: Shots
    truth: Array
    test_weight: float = 0.0  # the goal in validation over the tolerance

    def compute_score(self, traces: Array) -> float:
        """Return the validation error, or more if the test shots rule `traces` out sooner."""
        validation, test = self.compute_errors(traces)
        return max(validation, self.test_weight * test)

    def compute_errors(self, traces: Array) -> tuple[float, float]:
        """Return the relative L2 error of the validation shots, and that of the test shots.

        Each is the larger of two means, one of them over the `SURFACE_SHOTS`.
        """
        squares = [
            (x[:, :RECEIVER_COUNT].astype(float) ** 2).sum((1, 2))
            for x in (traces - self.truth, self.truth)
        ]
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.sqrt(squares[0] / squares[1]), nan=np.inf, posinf=np.inf)
        validation, test = errors.reshape(2, 2, -1).mean(2).max(1).tolist()
        return validation, test


def draw_shots(medium: SurveyMedium, seed: int) -> Shots:
    """Return seeded shots in the region of acquisition, with receivers that their signal reaches.

    A wave's source is the Ricker wavelet that fills the band. In diffusion a constant rate stops
    after two thirds of `t_end`. In a solid, sources and receivers alternate between components.
    """
    rng = np.random.default_rng(seed)
    low, high = np.transpose(medium.acquisition)
    if frequency := medium.max_frequency:
        times = np.arange(0, medium.t_end, 1 / (4 * frequency))
        wavelet = sample_ricker(frequency / RICKER_BAND, times)
        nearest = medium.wavelength
        farthest = max(medium.max_speed * medium.t_end, 2 * nearest)
    else:
        times = np.linspace(0, medium.t_end, DIFFUSION_SAMPLE_COUNT)
        wavelet = 1.0 * (times < 2 / 3 * medium.t_end)
        nearest = NEAREST_CELLS * medium.cell_sizes.max()
        farthest = max(2 * medium.max_speed * medium.t_end**0.5, 2 * nearest)
    nearest = min(nearest, float(np.linalg.norm(high - low)) / 3)

    def draw_active_points(lower: Array, upper: Array, values: Array) -> Array:
        points = rng.uniform(lower, upper, (CANDIDATE_COUNT, medium.dims))
        return np.asarray(points[medium.get_values_at(values, points) != 0])

    gains = list(medium.gains.values())[: medium.field_count]
    reachable = reduce(np.logical_and, gains, medium.active)

    def draw_geometry(region: Array) -> Array | None:
        """Return a source and its receivers in `region`, or None if too little of it is active."""
        lower, upper = region.T
        if not len(sources := draw_active_points(lower, upper, reachable)):
            return None
        point = sources[0]
        box = np.maximum(lower, point - farthest), np.minimum(upper, point + farthest)
        points = draw_active_points(*box, medium.active)
        points = points[np.linalg.norm(points - point, axis=1) >= nearest]
        if not frequency:  # offsets uniform in their logarithm, since a grid errs near a source
            volumes = np.linalg.norm(points - point, axis=1) ** medium.dims
            points = points[np.argsort(volumes * rng.exponential(size=len(points)))]
        line = np.tile(point, (RECEIVER_COUNT, 1))
        line[:, 0] = np.linspace(box[0][0], box[1][0], RECEIVER_COUNT)
        is_enough = len(points) >= RECEIVER_COUNT
        return np.vstack([point, points[:RECEIVER_COUNT], line]) if is_enough else None

    geometries = []
    surfaces, everywhere = list_surface_regions(medium), np.array(medium.acquisition)
    for shot in range(SHOT_COUNT):
        regions = surfaces if shot in SURFACE_SHOTS else []
        for region in (*regions, everywhere):
            if (geometry := draw_geometry(region)) is not None:
                geometries.append(geometry)
                break
        else:
            raise InputError(
                "equation.acquisition holds too few active cells for sources and receivers"
            )
    sources, receivers = np.split(np.array(geometries), [1], axis=1)
    wavelets = np.broadcast_to(wavelet, (SHOT_COUNT, 1, len(times)))
    terms = np.arange(SHOT_COUNT)[:, None] % len(gains)
    fields = np.r_[np.arange(RECEIVER_COUNT), [-1] * RECEIVER_COUNT] % medium.field_count
    return Shots(
        append_index(sources, terms),
        wavelets,
        append_index(receivers, fields),
        float(times[1]),
    )


def list_surface_regions(medium: SurveyMedium) -> list[Array]:
    """Return the parts of the region of acquisition just below each free surface, as (axes, 2).

    Most surveys lie there, and errors are larger: the surface's reflection amplifies high
    frequencies, and the waves that run along it are the slowest.
    """
    regions = []
    for a, side in product(reversed(range(medium.dims)), (0, 1)):
        if medium.max_frequency and medium.ends[a][side] in ("dirichlet", "free"):
            depths = np.sort(
                medium.edges[a][-side] + (-1) ** side * SURFACE_DEPTHS * medium.wavelength
            )
            region = np.array(medium.acquisition, float)
            region[a] = max(region[a, 0], depths[0]), min(region[a, 1], depths[1])
            regions += [region] if region[a, 0] <= region[a, 1] else []
    return regions
