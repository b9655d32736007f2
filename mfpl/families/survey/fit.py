"""Fit a weight for each pair of nearby unknowns to the teacher's filtered forces.

Each unknown's equation holds only its own pairs, so the normal equations are a sum of one small
Gram matrix each. Conjugate gradients solve them at a cost in proportion to the cells.

In a solid, an unknown's weights for another component must sum to zero, so that a translation takes
no force. A penalty brings them close to that, and a projection makes it exact.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from mfpl.backends.memory import Memory
from mfpl.families.survey.ringing import RUN_COUNT, Snapshots, find_acquisition_cells
from mfpl.ir import Array, Values
from mfpl.ir.definiteness import locate_negative_directions
from mfpl.schemes.survey.axis import apply_along
from mfpl.schemes.survey.correction import (
    LearnedCorrection,
    build_pair_matrix,
    find_partners,
    list_pair_shifts,
)
from mfpl.schemes.survey.layout import Layout
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import choose_time_step, list_energy_matrices
from mfpl.schemes.survey.system import Discretization, System
from mfpl.training.block_system import BlockSystem, solve_conjugate_gradients, solve_stable_weights

POINTS_PER_WAVELENGTH = (2.6, 3.2, 3.7, 4.2, 4.9, 6.5)  # of the grids that are tried, in this order
MIN_COARSENING = 1.5  # of the medium's cells
RIDGE = 1e-4  # of the mean diagonal
ITERATIONS = 400
SUM_PENALTY = 0.2  # of a Gram matrix's trace
UNKNOWNS_AT_ONCE = 2048


def list_learned_grids(medium: SurveyMedium, max_bytes: float) -> list[Discretization]:
    """Return LF on each grid whose Gram matrices fit in `max_bytes`, the coarsest first."""
    partner_count = sum(map(len, list_pair_shifts(medium.build_layout(medium.cells), 0).values()))
    cell_bytes = 4 * medium.field_count * partner_count**2
    spacings = (medium.wavelength / points for points in POINTS_PER_WAVELENGTH)
    grids = dict.fromkeys(
        medium.count_cells(h) for h in spacings if h >= MIN_COARSENING * medium.cell_sizes.min()
    )
    return [
        Discretization(n, 4, low_passed=True) for n in grids if np.prod(n) * cell_bytes < max_bytes
    ]


def fit_weights(
    medium: SurveyMedium, system: System, data: Snapshots, memory: Memory
) -> Array | None:
    """Return weights, as `build_pair_matrix` takes them, that keep `system` stable; or None."""
    layout = system.layout
    unknowns, partners = find_partners(layout)
    pairs = np.minimum(unknowns[:, None], partners).astype(int) * layout.size + np.maximum(
        unknowns[:, None], partners
    )
    distinct, index = np.unique(np.where(partners >= 0, pairs, -1), return_inverse=True)
    cuts = np.cumsum([len(shifts) for shifts in list_pair_shifts(layout, 0).values()]).tolist()
    crossed = [slice(*cut) for cut in pairwise(cuts)]  # the columns of each other component
    unit = float(system.stiffness.diagonal()[unknowns].mean())
    defects = (-data.forces - system.stiffness @ data.states) / unit
    gram, right = _build_normal_equations(memory, data.states, defects, unknowns, partners, crossed)
    normal = BlockSystem(gram, index, len(distinct), memory)
    right = normal.sum_blocks(right)

    diagonal = 2 * float(memory.xp.einsum("nkk->n", gram).mean()) / cuts[-1]

    def expand_weights(weights: Array) -> Array:
        return np.asarray(unit * _cancel_sums(weights, index, partners >= 0, crossed)[index])

    def locate_growth(weights: Array, attempt: int) -> Array:
        stiffness = system.stiffness + build_pair_matrix(layout, expand_weights(weights))
        learned = replace(system, stiffness=stiffness)
        matrices = list_energy_matrices(learned, choose_time_step(medium, learned, True))
        is_growing = locate_negative_directions(matrices)[unknowns]
        # If the first fit fails, the data are noisy, and need a larger ridge everywhere.
        return np.asarray(is_growing | (attempt == 0 and is_growing.any()))

    ridge = np.full(len(distinct), RIDGE * diagonal)
    weights = solve_stable_weights(
        normal, right, ridge, 0 * ridge, locate_growth, ITERATIONS, diagonal
    )
    return None if weights is None else expand_weights(weights)


def build_correction(
    medium: SurveyMedium, layout: Layout, weights: Array, data: Snapshots, on_cells: Array
) -> LearnedCorrection:
    """Return `weights` with what predicts the field at points. `on_cells` is the fine field."""
    region = find_acquisition_cells(medium)
    centres = [medium.edges[a][cells] + medium.cell_sizes[a] / 2 for a, cells in enumerate(region)]
    states = data.states[:, : on_cells.shape[-1]].astype(np.float32)
    details = on_cells.copy()
    for field in layout.fields:
        lines = enumerate(zip(layout.axes, centres, layout.locate_field(field), strict=True))
        matrices = {
            a: axis.build_interpolation(x, of_faces).astype(np.float32)
            for a, (axis, x, of_faces) in lines
        }
        for first in range(0, states.shape[1], RUN_COUNT):
            part = slice(first, first + RUN_COUNT)
            details[field, ..., part] -= apply_along(
                layout.get_field(states[:, part], field), matrices
            )
    return LearnedCorrection(weights, states, details, tuple(cells.start for cells in region))


def _build_normal_equations(
    memory: Memory,
    states: Values,
    defects: Values,
    unknowns: Values,
    partners: Values,
    crossed: list[slice],
) -> tuple[Values, Values]:
    """Return each unknown's Gram matrix and right-hand side, scaled so that all count alike."""
    xp = memory.xp
    states, defects, unknowns, partners = map(memory.upload, (states, defects, unknowns, partners))
    gram = xp.empty((*partners.shape, partners.shape[1]), dtype=xp.float32, device=memory.device)
    right = xp.empty(partners.shape, dtype=xp.float64, device=memory.device)
    exists = partners >= 0
    for first in range(0, len(unknowns), UNKNOWNS_AT_ONCE):
        rows = slice(first, first + UNKNOWNS_AT_ONCE)
        own, present = states[unknowns[rows]], exists[rows, :, None]
        others = states[partners[rows]] * present
        features = own[:, None] - others
        features[:, 0] = own
        for part in crossed:
            mean = others[:, part].sum(1) / present[:, part].sum(1)
            features[:, part] = mean[:, None] - others[:, part]
        features *= present
        gram[rows] = features @ features.mT
        right[rows] = (features @ defects[unknowns[rows]][..., None])[..., 0]
    energy = xp.einsum("nkk->n", gram)
    energy += 0.1 * energy.mean()
    gram /= energy[:, None, None]
    for part in crossed:
        ones = exists[:, part]
        gram[:, part, part] += SUM_PENALTY / ones.shape[1] * (ones[:, None] & ones[..., None])
    return gram, right / energy[:, None]


def _cancel_sums(weights: Array, index: Array, exists: Array, crossed: list[slice]) -> Array:
    """Return the nearest `weights` whose sum in each row of `index` is 0 over each of `crossed`."""
    if not crossed:
        return weights
    rows = np.concatenate(
        [k * len(index) + exists[:, x].nonzero()[0] for k, x in enumerate(crossed)]
    )
    columns = np.concatenate([index[:, x][exists[:, x]] for x in crossed])
    shape = (len(crossed) * len(index), len(weights))
    sums = csr_array((np.ones(len(rows)), (rows, columns)), shape)
    right = sums @ weights
    graph = sums @ sums.T
    return np.asarray(
        weights - sums.T @ solve_conjugate_gradients(graph.dot, right, 0 * right, 5000, 1e-9)
    )
