"""The strain energy on a staggered grid, as sparse matrices.

With the scaled strains s = sqrt(stiffness * volume) * strain, twice the energy is s^T P s. P is the
identity, plus the strains' correlations after interpolation to the cell centres. The correlations
are positive semidefinite and the interpolation's norm is at most 1, so P is too, in any medium.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array, kron, vstack

from mfpl.ir import Array
from mfpl.schemes.survey.differences import Difference, Stencil
from mfpl.schemes.survey.layout import Centring, Layout, Strain

MIDPOINT_RULES = {2: {0: 0.5, 1: 0.5}, 4: {-1: -1 / 16, 0: 9 / 16, 1: 9 / 16, 2: -1 / 16}}


class Coefficients(NamedTuple):
    """Each strain's stiffness, where it lies; and per cell C_mn / sqrt(C_mm C_nn), by (m, n)."""

    stiffness: list[Array]
    correlations: dict[tuple[int, int], Array]


@dataclass(frozen=True)
class StrainEnergy:
    """`scaled` maps the unknowns to s, which is `scales` times the strains. P may be omitted."""

    scaled: csr_array
    scales: list[Array]
    coupling: csr_array | None

    def apply_coupling(self, values: Array) -> Array:
        """Return P times `values`, which may be sparse."""
        return values if self.coupling is None else self.coupling @ values

    def assemble_stiffness(self) -> csr_array:
        """Return the energy's Hessian K."""
        return csr_array(self.scaled.T.tocsr() @ self.apply_coupling(self.scaled))


def build_energy(
    layout: Layout, coefficients: Coefficients, differences: list[list[Difference]]
) -> StrainEnergy:
    """Return the energy in which each strain has its own list of `differences`."""
    rows, scales = [], []
    for strain, k, terms in zip(layout.strains, coefficients.stiffness, differences, strict=True):
        for stencil, is_odd, factor in terms:
            centring = layout.locate_strain(strain) if is_odd else layout.centres
            scale = np.sqrt(factor * k * layout.compute_volumes(centring))
            for a, axis in enumerate(layout.axes):
                for side, end in enumerate(axis.ends):
                    if end == "free" and centring[a]:  # no shear stress acts there
                        np.moveaxis(scale, a, 0)[-side] = 0
            matrix = build_strain_matrix(layout, strain, centring, stencil)
            matrix.data *= scale.ravel().repeat(np.diff(matrix.indptr))
            rows.append(matrix)
            scales.append(scale)
    scaled = csr_array(vstack(rows, "csr"))
    order = min(len(differences[0][0].stencil), 4)
    return StrainEnergy(scaled, scales, _build_coupling(layout, coefficients, order))


def build_strain_matrix(
    layout: Layout, strain: Strain, centring: Centring, stencil: Stencil
) -> csr_array:
    """Return the matrix from the unknowns to `strain` at `centring`, by `stencil`."""
    terms = []
    for field, a in strain:
        lengths = np.diff(layout.get_bounds(centring)[a])
        lengths[[0, -1]] *= 2 if centring[a] else 1  # an end's difference reaches its ghost
        difference = layout.axes[a].build_difference(
            stencil, layout.locate_field(field)[a], centring[a]
        )
        terms.append(layout.expand_matrix(diags_array(1 / lengths) @ difference, field, a))
    return sum(terms[1:], terms[0])


def _build_coupling(layout: Layout, coefficients: Coefficients, order: int) -> csr_array | None:
    if not coefficients.correlations:
        return None
    rule, shape = MIDPOINT_RULES[order], layout.get_shape(layout.centres)

    def build_average(strain: Strain) -> csr_array:
        lines = [
            diags_array(list(rule.values()), offsets=list(rule), shape=(n, n + 1))
            if at_faces
            else eye_array(n)
            for n, at_faces in zip(shape, layout.locate_strain(strain), strict=True)
        ]
        return csr_array(reduce(lambda left, right: kron(left, right, "csr"), lines))

    averages = list(map(build_average, layout.strains))
    blocks = np.full((len(averages),) * 2, None)
    for m, average in enumerate(averages):
        blocks[m, m] = eye_array(average.shape[1], format="csr")
    for (m, n), values in coefficients.correlations.items():
        blocks[m, n] = (
            averages[m].T @ diags_array(np.broadcast_to(values, shape).ravel()) @ averages[n]
        )
        blocks[n, m] = blocks[m, n].T
    return csr_array(block_array(blocks, format="csr"))
