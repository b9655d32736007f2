"""Calibrate the correction for the energy that a fine grid loses at the corners of a medium.

Without it, the effective stiffness of two phases converges at an order near 1.5, and a wave's
phase error grows with the distance. Static problems on a small patch give the limit.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.optimize import brentq

from mfpl.ir import Array
from mfpl.schemes.survey.homogenization import solve_cell_problems
from mfpl.schemes.survey.layout import list_strains
from mfpl.schemes.survey.medium import SurveyMedium

PATCH_CELLS = (32, 96)  # per axis, at least and at most
PATCH_SHARE = 0.02  # of the medium's cells; the wider a medium, the more its speed's error matters
SPLITS = (2, 4, 8)  # of a cell, per axis, from which the limit is extrapolated
MAX_CORNER_GAIN = 1.0
MIN_STIFFNESS = 1e-3  # of the largest


class CornerCalibration:
    """Holds the two-dimensional patch of `medium` that has the most corners."""

    def __init__(self, medium: SurveyMedium) -> None:
        self.patch = _select_patch(medium)
        self.limit = 0.0
        if self.patch:
            coarse, middle, fine = (_compute_log_energy(self.patch, s, 0.0) for s in SPLITS)
            ratio = np.clip((middle - coarse) / (fine - middle + 1e-300), 1.5, 4)
            self.limit = fine + (fine - middle) / (ratio - 1)

    def find_gain(self, split: int) -> float:
        """Return the `corner_gain` at which cells split `split` times have the limit's energy."""
        if not self.patch:
            return 0.0
        patch = self.patch

        def compute_excess(gain: float) -> float:
            return _compute_log_energy(patch, split, gain) - self.limit

        if not compute_excess(0.0) < 0 < compute_excess(MAX_CORNER_GAIN):
            return 0.0
        return float(brentq(compute_excess, 0, MAX_CORNER_GAIN, rtol=1e-3))


def _select_patch(medium: SurveyMedium) -> SurveyMedium | None:
    if medium.dims == 1:
        return None

    def get_plane(values: Array) -> Array:
        values = np.broadcast_to(values, medium.cells)
        return values[:, values.shape[1] // 2] if medium.dims == 3 else values

    strains = enumerate(list_strains(medium.dims, medium.field_count))
    kept = [m for m, strain in strains if all(a in (0, medium.dims - 1) for _, a in strain)]
    k = get_plane(medium.stiffness[kept[-1]])
    corners = np.tanh(np.diff(np.diff(np.log(k), axis=0), axis=1)) ** 2
    size = np.minimum(int(np.clip((PATCH_SHARE * k.size) ** 0.5, *PATCH_CELLS)), k.shape)
    density = uniform_filter(corners, size - 1, mode="constant")
    if not density.max() > 1e-9:
        return None
    first = (np.array(np.unravel_index(density.argmax(), density.shape)) - size // 2).clip(
        0, k.shape - size
    )
    box = tuple(slice(low, low + n) for low, n in zip(first, size, strict=True))
    stiffness = (get_plane(medium.stiffness[m])[box] for m in kept)
    lengths = size * medium.cell_sizes[[0, -1]]
    return replace(
        medium,
        domain={"x": (0.0, float(lengths[0])), "z": (0.0, float(lengths[1]))},
        cells=tuple(size.tolist()),
        density=np.ones((1, 1)),
        stiffness=tuple(np.maximum(k, MIN_STIFFNESS * k.max()) for k in stiffness),
        couplings=tuple(
            (kept.index(m), kept.index(n), get_plane(c)[box])
            for m, n, c in medium.couplings
            if m in kept and n in kept
        ),
    )


def _compute_log_energy(patch: SurveyMedium, split: int, gain: float) -> float:
    """Return the sum over the unit strains of the logarithm of the patch's energy."""
    return float(np.log(solve_cell_problems(patch, split, gain).energies).sum())
