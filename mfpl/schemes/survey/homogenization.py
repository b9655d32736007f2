"""Tensor homogenization of a medium that is not periodic (Capdeville et al., 2010).

Each unit strain gives a static problem on a fine grid. The effective tensor maps the low-passed
strains of those solutions to their low-passed stresses.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.fft import dst, idst
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from mfpl.ir import Array
from mfpl.schemes.survey.axis import apply_along
from mfpl.schemes.survey.differences import get_staggered_stencil, list_differences
from mfpl.schemes.survey.energy import Coefficients, build_energy, build_strain_matrix
from mfpl.schemes.survey.layout import Centring, Layout
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.upscaling import ROLL_OFFS, upscale_stiffness

TOLERANCE = 1e-3  # of the residual; the energy's error is its square
MAX_ITERATIONS = 400
EIGENVALUE_FLOOR = 0.1  # of the medium's least stiffness


class CellSolutions(NamedTuple):
    """The static solutions on `layout`. Each array's last axis counts the unit strains."""

    layout: Layout
    correctors: Array  # the displacements beyond the uniform strain's, with a row per unknown
    strains: list[Array]
    stresses: list[Array]
    energies: Array


@lru_cache(1)
def solve_cell_problems(medium: SurveyMedium, split: int, corner_gain: float) -> CellSolutions:
    """Return the solutions on the medium's cells, each `split` per axis, with fixed ends."""
    clamped = replace(medium, ends=(("dirichlet", "dirichlet"),) * medium.dims)
    layout = clamped.build_layout([split * n for n in medium.cells])
    coefficients = upscale_stiffness(medium, layout, False, corner_gain)
    energy = build_energy(layout, coefficients, [list_differences(2)] * len(layout.strains))
    cuts = np.cumsum([scale.size for scale in energy.scales])
    scaled = np.zeros((cuts[-1], len(cuts)))
    for m, scale in enumerate(energy.scales):
        scaled[cuts[m] - scale.size : cuts[m], m] = scale.ravel()
    stiffness = energy.assemble_stiffness()
    inverse = LinearOperator(stiffness.shape, lambda x: _solve_poisson(layout, x), dtype=float)
    forces = -(energy.scaled.T @ energy.apply_coupling(scaled))
    correctors = np.stack(
        [cg(stiffness, f, rtol=TOLERANCE, maxiter=MAX_ITERATIONS, M=inverse)[0] for f in forces.T],
        1,
    )
    scaled += energy.scaled @ correctors
    coupled = energy.apply_coupling(scaled)
    strains, stresses = [], []
    for m, (strain, scale) in enumerate(zip(layout.strains, energy.scales, strict=True)):
        own, force = (
            x[cuts[m] - scale.size : cuts[m]].reshape(*scale.shape, -1) for x in (scaled, coupled)
        )
        volumes = layout.compute_volumes(layout.locate_strain(strain))
        strains.append((own / scale[..., None]).astype(np.float32))
        stresses.append((force * (scale / volumes)[..., None]).astype(np.float32))
    return CellSolutions(
        layout, correctors, strains, stresses, np.einsum("km,km->m", scaled, coupled)
    )


def homogenize_stiffness(
    medium: SurveyMedium, cells: CellSolutions, layout: Layout
) -> Coefficients:
    """Return the effective tensor on `layout`."""
    floor = EIGENVALUE_FLOOR * min(k.min() for k in medium.stiffness)
    centrings = list(map(layout.locate_strain, layout.strains))
    tensors = {}
    for centring in {layout.centres, *centrings}:
        strains, stresses = (
            _filter_strains(cells, x, layout, centring) for x in (cells.strains, cells.stresses)
        )
        tensor = np.linalg.solve(strains.mT, stresses.mT)
        values, vectors = np.linalg.eigh((tensor + tensor.mT) / 2)
        tensors[centring] = vectors * values.clip(floor)[..., None, :] @ vectors.mT
    c = tensors[layout.centres]
    return Coefficients(
        [tensors[centring][..., m, m] for m, centring in enumerate(centrings)],
        {
            (m, n): c[..., m, n] / np.sqrt(c[..., m, m] * c[..., n, n])
            for m, n in combinations(range(len(centrings)), 2)
        },
    )


def build_corrector_matrix(
    cells: CellSolutions, layout: Layout, points: Array, field: int
) -> csr_array:
    """Return the matrix that predicts the detail of `field` at `points` from the strains."""
    centring, fine = layout.locate_field(field), cells.layout
    filters = layout.build_filters(fine.get_bounds(centring), centring, ROLL_OFFS[0])
    smooth = apply_along(fine.get_field(cells.correctors, field), filters)
    rough = fine.build_point_matrix(points, field, True) @ cells.correctors
    rough -= layout.build_interpolation(points, centring) @ smooth.reshape(-1, rough.shape[1])
    strains = _filter_strains(cells, cells.strains, layout, layout.centres)
    local = layout.build_interpolation(points, layout.centres, True, False) @ strains.reshape(
        -1, rough.shape[1] ** 2
    )
    levers = np.linalg.solve(local.reshape(-1, *strains.shape[-2:]).mT, rough[..., None])[..., 0]
    matrix = csr_array((len(points), layout.size))
    for lever, strain in zip(levers.T, layout.strains, strict=True):
        centring = layout.locate_strain(strain)
        read = diags_array(lever) @ layout.build_interpolation(points, centring, signed=False)
        matrix += read @ build_strain_matrix(layout, strain, centring, get_staggered_stencil(4))
    return matrix


def _filter_strains(
    cells: CellSolutions, values: list[Array], layout: Layout, centring: Centring
) -> Array:
    """Return `values`, one array per strain, at `centring`: (*grid, strains, unit strains)."""
    sources = (cells.layout.get_bounds(layout.locate_strain(strain)) for strain in layout.strains)
    return np.stack(
        [
            apply_along(
                own,
                {
                    a: x.astype(np.float32)
                    for a, x in layout.build_filters(source, centring, ROLL_OFFS[0]).items()
                },
            )
            for own, source in zip(values, sources, strict=True)
        ],
        -2,
        dtype=float,
    )


def _solve_poisson(layout: Layout, forces: Array) -> Array:
    """Return each field's response to `forces` under the Laplacian with fixed ends."""
    parts = []
    for field in layout.fields:
        centring = layout.locate_field(field)
        inside = tuple(slice(1, -1) if at_faces else slice(None) for at_faces in centring)
        spectrum = layout.get_field(forces, field)[inside]
        for a, at_faces in enumerate(centring):
            spectrum = dst(spectrum, 2 - at_faces, axis=a)
        lines = (
            (np.sin(np.pi / 2 * np.arange(1, n + 1) / axis.size) / axis.spacing) ** 2
            for n, axis in zip(spectrum.shape, layout.axes, strict=True)
        )
        spectrum /= sum(np.ix_(*lines))
        for a, at_faces in enumerate(centring):
            spectrum = idst(spectrum, 2 - at_faces, axis=a)
        parts.append(np.pad(spectrum, [(int(at_faces),) * 2 for at_faces in centring]))
    return layout.join_fields(parts)
