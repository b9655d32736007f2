"""The classical discretizations of a medium, as symmetric sparse matrices.

K is a strain energy's, and C is a sum of squares. So both are positive semidefinite in any medium.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mfpl.ir import Array
from mfpl.schemes.survey.axis import apply_along
from mfpl.schemes.survey.differences import list_differences, tune_differences
from mfpl.schemes.survey.energy import build_energy
from mfpl.schemes.survey.homogenization import homogenize_stiffness, solve_cell_problems
from mfpl.schemes.survey.layout import Layout
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.upscaling import build_averages, upscale_density, upscale_stiffness

DISSIPATION = 0.3  # of fourth differences, times the wave speed over the cell's width


@dataclass(frozen=True)
class Discretization:
    """Differences of even `order` on `counts` cells.

    Coefficients are averaged over each cell, or `low_passed`. With `cell_split`, the stiffness is
    homogenized from the medium's cells, split that often. `corner_gain` is `upscale_stiffness`'s.
    If `tuned`, the differences follow the local wavelength; that needs a plain Laplacian.
    """

    counts: tuple[int, ...]
    order: int = 2
    low_passed: bool = False
    corner_gain: float = 0.0
    margin: float = 0.0  # length between the domain and an absorbing layer
    cell_split: int = 0
    tuned: bool = False

    def __str__(self) -> str:
        kind = "homogenized" if self.cell_split else "low-passed" if self.low_passed else "averaged"
        corners = " with corner correction" if self.corner_gain and not self.cell_split else ""
        cells = " x ".join(map(str, self.counts))
        order = f"tuned orders up to {self.order}" if self.tuned else f"order {self.order}"
        return f"{order} on {kind} coefficients{corners}, {cells} cells"


@dataclass(frozen=True, eq=False)
class System:
    """M u_tt + (`loss` M + C) u_t + K u = f, for the unknowns of `layout`."""

    layout: Layout
    mass: Array
    loss: Array
    stiffness: csr_array
    dissipation: csr_array
    roll_off: float  # of the filter that gave the mass


def assemble_system(medium: SurveyMedium, scheme: Discretization) -> System:
    """Return the matrices of `scheme` in `medium`, absorbing layers included."""
    layout = medium.build_layout(scheme.counts, scheme.margin)
    if scheme.cell_split:
        cells = solve_cell_problems(medium, scheme.cell_split, scheme.corner_gain)
        coefficients = homogenize_stiffness(medium, cells, layout)
    else:
        coefficients = upscale_stiffness(medium, layout, scheme.low_passed, scheme.corner_gain)
    densities, roll_off = upscale_density(medium, layout, scheme.low_passed)
    differences = [list_differences(scheme.order, medium.is_laplacian)] * len(layout.strains)
    if scheme.tuned:
        differences = tune_differences(medium, layout, densities[0], scheme.order)
    stiffness = build_energy(layout, coefficients, differences).assemble_stiffness()
    del coefficients
    masses, losses, dissipation = [], [], csr_array(stiffness.shape)
    for field, density in enumerate(densities):
        centring = layout.locate_field(field)
        averages = build_averages(medium, layout, centring)
        masses.append(density * layout.compute_volumes(centring))
        loss = apply_along(medium.density * medium.loss, averages)
        losses.append(loss / apply_along(medium.density, averages))
    for strain, k in zip(layout.strains, medium.stiffness, strict=True):
        for field, axis in strain:
            if medium.max_frequency and "absorbing" in medium.ends[axis]:
                dissipation += _build_dissipation(medium, layout, k, field, axis)
    return System(
        layout,
        layout.join_fields(masses),
        layout.join_fields(losses),
        stiffness,
        dissipation,
        roll_off,
    )


def _build_dissipation(
    medium: SurveyMedium, layout: Layout, k: Array, field: int, axis: int
) -> csr_array:
    """Return the fourth differences of `field` in the layers of `axis`, for stiffness `k`."""
    centring = layout.locate_field(field)
    at_faces, averages = centring[axis], build_averages(medium, layout, centring)
    ramp = layout.axes[axis].get_dissipation(at_faces)
    rows = np.flatnonzero(ramp)
    lengths = [np.diff(bounds) for bounds in layout.get_bounds(centring)]
    lengths[axis], averages[axis] = DISSIPATION * ramp[rows], averages[axis][rows]
    weights = np.sqrt(apply_along(medium.density, averages) * apply_along(k, averages))
    for factors in np.ix_(*lengths):
        weights = weights * factors
    curvature = layout.axes[axis].build_difference({-1: 1, 0: -2, 1: 1}, at_faces, at_faces)[rows]
    matrix = layout.expand_matrix(curvature, field, axis)
    matrix.data *= np.sqrt(weights).ravel().repeat(np.diff(matrix.indptr))
    return csr_array(matrix.T.tocsr() @ matrix)
