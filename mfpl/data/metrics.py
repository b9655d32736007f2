"""Error measures on arrays shaped (samples, times, fields, *grid).

Errors that are reduced over time exclude the initial frame.
"""

import numpy as np

from mfpl.equations import Metric
from mfpl.ir import Array

FORECAST_TOLERANCE = 0.25
SMALLEST_VARIATION = 0.01  # of a field's mean variation over the samples
CONSTANT_FIELD = 1e-12  # a variation below this fraction of the field's magnitude is round-off


def compute_error(metric: Metric, solution: Array, truth: Array) -> float:
    """Return the error of `solution`, or infinity if it blew up.

    Both arrays are shaped (samples, times, fields, *grid). A relative error divides each field's
    error by that field's variation about its mean, so it depends on neither offsets nor units.

    `paper`: at the last time, the absolute error's mean over samples, then its maximum.
    `relative_l1`: the relative L1 error over the rollout; the mean over samples and fields.
    Otherwise: the same in L2; the root mean square over fields, then the mean over samples.
    """
    power = 1 if metric == "relative_l1" else 2
    with np.errstate(all="ignore"):
        if metric == "paper":
            value = abs(solution[:, -1] - truth[:, -1]).mean(0).max()
        else:
            moments = _compute_relative_moments(solution, truth, power)[:, 1:]
            value = np.mean(moments.mean(1) ** (1 / power))
    return float(value) if np.isfinite(value) else np.inf


def compute_field_errors(solution: Array, truth: Array) -> Array:
    """Return each field's RMS error of `solution`, in its own units; infinity if it blew up."""
    with np.errstate(all="ignore"):
        squares = np.mean((solution - truth)[:, 1:] ** 2, (0, 1, *range(3, truth.ndim)))
    return np.nan_to_num(np.sqrt(squares), nan=np.inf, posinf=np.inf)


def compute_error_by_time(solution: Array, truth: Array) -> Array:
    """Return the relative L2 error of `solution` against `truth`, shaped (samples, times)."""
    with np.errstate(all="ignore"):
        errors = np.sqrt(_compute_relative_moments(solution, truth, 2))
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def count_accurate_frames(solution: Array, truth: Array) -> float:
    """Return the mean number of frames before the relative error reaches `FORECAST_TOLERANCE`."""
    return float(
        np.cumprod(compute_error_by_time(solution, truth)[:, 1:] < FORECAST_TOLERANCE, 1)
        .sum(1)
        .mean()
    )


def compute_power_spectrum(values: Array, conjugates: Array | None = None) -> Array:
    """Return the mean power of `values` in each shell of mode numbers, over the later frames.

    The mean covers the second half of the times, and all samples and fields. With `conjugates`, it
    is the spectrum of their product with `values`.
    """
    shape, axes = values.shape[3:], range(3, values.ndim)
    radii = np.linalg.norm(
        np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"), axis=0
    )
    with np.errstate(all="ignore"):
        first, second = (
            np.fft.fftn(x[:, x.shape[1] // 2 :], axes=axes, norm="forward")
            for x in (values, values if conjugates is None else conjugates)
        )
        power = abs(first * second).mean((0, 1, 2)) / 2
    return np.bincount(radii.round().astype(int).ravel(), power.ravel())[: min(shape) // 2 + 1]


def _compute_relative_moments(solution: Array, truth: Array, power: int) -> Array:
    """Return the mean of |error / variation|^power over fields and nodes, as (samples, times)."""
    space = tuple(range(3, truth.ndim))
    later = truth[:, 1:]
    mean = later.mean((1, *space), keepdims=True)
    variation = (abs(later - mean) ** power).mean((1, *space)) ** (1 / power)
    variation = np.maximum(variation, SMALLEST_VARIATION * variation.mean(0))
    magnitude = abs(mean).reshape(variation.shape) + 1e-150
    varies = variation.mean(0) > CONSTANT_FIELD * magnitude.mean(0)
    # A constant field has no scale, so it counts only where all fields are constant.
    scale = np.where(varies, variation, np.inf) if varies.any() else magnitude
    moments = (abs(solution - truth) ** power).mean(space) / scale[:, None] ** power
    return np.asarray(moments.sum(-1) / max(int(varies.sum()), 1))
