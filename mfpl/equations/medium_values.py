"""The values of a medium on other cells than its own."""

from collections.abc import Mapping

import numpy as np

from mfpl.ir import Array


def average_media(media: Mapping[str, Array], shape: tuple[int, ...]) -> dict[str, Array]:
    """Return each medium's means over `shape` cells, from a monotone spline of its integral."""
    return {name: _average_cells(values, shape) for name, values in media.items()}


def _average_cells(values: Array, shape: tuple[int, ...]) -> Array:
    from scipy.interpolate import PchipInterpolator  # it is slow to import

    # The spline keeps a positive coefficient positive. A bed is lifted clear of zero for it.
    offset = 0.0 if values.min() > 0 else values.min() - np.ptp(values)
    for axis, count in enumerate(shape):
        if (own := values.shape[axis]) != count:
            integral = np.cumulative_sum(values - offset, axis=axis, include_initial=True)
            spline = PchipInterpolator(np.arange(own + 1), integral, axis)
            values = (
                np.diff(spline(np.linspace(0, own, count + 1)), axis=axis) * count / own + offset
            )
    return values
