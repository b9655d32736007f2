"""A medium's coefficients on another grid, each strain's on its own."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from mfpl.ir import Array
from mfpl.schemes.survey.axis import apply_along, build_average
from mfpl.schemes.survey.energy import Coefficients
from mfpl.schemes.survey.layout import Centring, Layout
from mfpl.schemes.survey.medium import SurveyMedium

ROLL_OFFS = (0.5, 0.75, 1.0)  # a wider taper overshoots less beside a jump in density
OVERSHOOT_FLOOR = 0.3  # of a coefficient's minimum, below which a filter may not take it
MAX_FILTERED_CONTRAST = 30  # of the stiffness; beyond it, cell averages replace the filter
CORNER_SATURATION = 4.0  # of the mixed difference of log(stiffness)


def build_averages(
    medium: SurveyMedium, layout: Layout, centring: Centring
) -> dict[int, csr_array]:
    """Return, by axis, the means of the medium's cells over the volumes at `centring`."""
    return {a: build_average(medium.edges[a], x) for a, x in enumerate(layout.get_bounds(centring))}


def upscale_density(
    medium: SurveyMedium, layout: Layout, low_passed: bool
) -> tuple[list[Array], float]:
    """Return each field's density, and the roll-off of the narrowest filter that stays positive."""
    floor = OVERSHOOT_FLOOR * np.where(medium.active, medium.density, np.inf).min()
    for roll_off in ROLL_OFFS:
        densities = [
            apply_along(
                medium.density,
                layout.build_filters(medium.edges, centring, roll_off)
                if low_passed
                else build_averages(medium, layout, centring),
            )
            for centring in map(layout.locate_field, layout.fields)
        ]
        if min(density.min() for density in densities) > floor:
            break
    return [np.maximum(density, floor) for density in densities], roll_off


def upscale_stiffness(
    medium: SurveyMedium, layout: Layout, low_passed: bool = False, corner_gain: float = 0.0
) -> Coefficients:
    """Return each strain's stiffness as the geometric mean of its two bounds.

    On a grid that resolves the medium's cells, `corner_gain` restores the energy that the scheme
    loses at the corners of a staircase.
    """
    cell_averages = build_averages(medium, layout, layout.centres)
    stiffness = []
    for strain, k in zip(layout.strains, medium.stiffness, strict=True):
        centring = layout.locate_strain(strain)
        if low_passed and k.max() <= MAX_FILTERED_CONTRAST * k.min():
            matrices = layout.build_filters(medium.edges, centring, ROLL_OFFS[0])
        else:
            matrices = build_averages(medium, layout, centring)
        along = {a: matrices.pop(a) for _, a in strain}
        lower = _smooth_positive(1 / _smooth_positive(1 / k, along), matrices)
        values = np.sqrt(lower / _smooth_positive(1 / _smooth_positive(k, matrices), along))
        if corner_gain:
            values = values * (
                1 + corner_gain * _measure_corners(apply_along(k, cell_averages), centring)
            )
        stiffness.append(values)
    correlations = {
        (m, n): apply_along(c / np.sqrt(medium.stiffness[m] * medium.stiffness[n]), cell_averages)
        for m, n, c in medium.couplings
    }
    return Coefficients(stiffness, correlations)


def _smooth_positive(values: Array, matrices: Mapping[int, csr_array]) -> Array:
    return np.asarray(np.maximum(apply_along(values, matrices), OVERSHOOT_FLOOR * values.min()))


def _measure_corners(cells: Array, centring: Centring) -> Array | float:
    """Return the squared mixed differences of log(`cells`) on the edges that touch `centring`."""
    total: Array | float = 0.0
    for a, b in combinations(range(cells.ndim), 2):
        if min(cells.shape[a], cells.shape[b]) == 1 or not (centring[a] or centring[b]):
            continue
        mixed = np.diff(np.diff(np.log(cells), axis=a), axis=b)
        squares = (CORNER_SATURATION * np.tanh(mixed / CORNER_SATURATION)) ** 2
        squares = np.pad(squares, [(1, 1) if c in (a, b) else (0, 0) for c in range(cells.ndim)])
        if any(centring[c] for c in range(cells.ndim) if c not in (a, b)):
            continue
        for c in (c for c in (a, b) if not centring[c]):
            squares = np.delete(squares, 0, c) + np.delete(squares, -1, c)
        total = total + squares
    return total
