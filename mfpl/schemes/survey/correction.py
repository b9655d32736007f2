"""What is learned for a medium: weights for pairs of nearby unknowns, and the field below them."""

from dataclasses import dataclass
from itertools import product
from math import ceil

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from mfpl.ir import Array
from mfpl.schemes.arrays import StoredArray
from mfpl.schemes.survey.layout import Layout
from mfpl.schemes.survey.medium import SurveyMedium

# In cells, by the numbers of axes and of fields.
PAIR_RADIUS = {(1, 1): 3.2, (2, 1): 3.2, (3, 1): 2.5, (2, 2): 3.2, (3, 3): 1.9}
POINT_RADIUS = {(1, 1): 4.5, (2, 1): 3.7, (3, 1): 2.3, (2, 2): 3.2, (3, 3): 1.8}
POINT_RIDGE = 1e-5
POINTS_AT_ONCE = 1024


def list_shifts(radius: float, offset: Array) -> Array:
    """Return the integer shifts s with |s + `offset`| <= `radius`, the nearest first."""
    line = range(-ceil(radius), ceil(radius) + 1)
    shifts = np.array(list(product(line, repeat=len(offset))))
    distances = np.linalg.norm(shifts + offset, axis=1)
    return shifts[np.argsort(distances, stable=True)[: (distances <= radius).sum()]]


def list_pair_shifts(layout: Layout, field: int) -> dict[int, Array]:
    """Return the shifts from an unknown to its partners, by their field; `field` comes first."""
    radius = PAIR_RADIUS[len(layout.axes), len(layout.fields)]
    own = np.array(layout.locate_field(field), int)
    others = sorted(layout.fields, key=lambda other: other != field)
    return {f: list_shifts(radius, (own - layout.locate_field(f)) / 2) for f in others}


def find_partners(layout: Layout) -> tuple[Array, Array]:
    """Return the number of each unknown in the domain, and those of its partners.

    The second is shaped (unknowns, partners), with -1 beyond the domain. Its first column is the
    unknown itself near a Dirichlet end, where a weight acts on the value in place of a difference.
    """
    boxes = [
        [
            axis.get_learned_range(x)
            for axis, x in zip(layout.axes, layout.locate_field(f), strict=True)
        ]
        for f in layout.fields
    ]
    is_dirichlet = np.array([axis.ends for axis in layout.axes]) == "dirichlet"
    unknowns, tables = [], []
    for field, box in enumerate(boxes):
        cells = np.stack(np.meshgrid(*box, indexing="ij"), -1).reshape(-1, len(box))
        shifts = list_pair_shifts(layout, field)
        table = np.hstack(
            [
                _look_up_unknowns(layout, f, cells[:, None] + own, boxes[f])
                for f, own in shifts.items()
            ]
        )
        unknowns.append(table[:, 0].copy())
        distances = abs(cells[..., None] - [(line[0], line[-1]) for line in box])
        table[~(is_dirichlet & (distances < shifts[field].max())).any((1, 2)), 0] = -1
        tables.append(table)
    return np.concatenate(unknowns), np.concatenate(tables)


def build_pair_matrix(layout: Layout, weights: Array) -> csr_array:
    """Return the symmetric stiffness of `weights`, which are shaped as `find_partners` gives."""
    unknowns, partners = find_partners(layout)
    rows, columns = np.nonzero(partners[:, 1:] >= 0)
    entries = (weights[:, 1:][rows, columns], (unknowns[rows], partners[:, 1:][rows, columns]))
    links = csr_array(entries, (layout.size, layout.size))
    links = (links + links.T) / 2
    diagonal = links.sum(1)
    diagonal[unknowns] += weights[:, 0] * (partners[:, 0] >= 0)
    return csr_array(diags_array(diagonal) - links)


@dataclass(frozen=True, eq=False)
class LearnedCorrection:
    """`snapshots` of ringing noise are shaped (unknowns of the scheme, count).

    `details`, shaped (fields, *cells of the medium from `first_cell` on, count), hold what
    interpolating the snapshots misses of the fine solution, in the region of acquisition.
    """

    weights: StoredArray
    snapshots: StoredArray
    details: StoredArray
    first_cell: tuple[int, ...]

    def build_point_matrix(
        self, medium: SurveyMedium, layout: Layout, points: Array, field: int
    ) -> csr_array:
        """Return, for each of `points`, the weights of nearby unknowns that predict its detail."""
        shifts = list_shifts(POINT_RADIUS[medium.dims, medium.field_count], np.zeros(medium.dims))
        blocks = []
        for chunk in np.array_split(points, ceil(len(points) / POINTS_AT_ONCE)):
            columns = np.hstack(
                [_find_nearby_unknowns(layout, f, chunk, shifts) for f in layout.fields]
            )
            design = self.snapshots[columns].astype(float) * (columns >= 0)[..., None]
            gram = design @ design.mT
            ridge = POINT_RIDGE * np.einsum("nkk->n", gram) / columns.shape[1] + 1e-100
            gram += ridge[:, None, None] * np.eye(columns.shape[1])
            weights = np.linalg.solve(
                gram, design @ self._interpolate_details(medium, chunk, field)
            )
            rows = np.indices(columns.shape)[0].ravel()
            entries = (weights.ravel(), (rows, columns.clip(0).ravel()))
            blocks.append(csr_array(entries, (len(chunk), layout.size)))
        return csr_array(vstack(blocks))

    def _interpolate_details(self, medium: SurveyMedium, points: Array, field: int) -> Array:
        """Return `details` at `points` by linear interpolation, shaped (points, count, 1)."""
        details = self.details[field]
        origin = np.array([edges[0] for edges in medium.edges])
        index = (points - origin) / medium.cell_sizes - 0.5 - self.first_cell
        low = np.floor(index).astype(int).clip(0, np.array(details.shape[:-1]) - 2)
        total = np.zeros((len(points), details.shape[-1]))
        for corner in product((0, 1), repeat=medium.dims):
            weights = np.where(corner, index - low, 1 - (index - low)).prod(1)
            total += weights[:, None] * details[tuple((low + corner).T)]
        return total[..., None]


def _find_nearby_unknowns(layout: Layout, field: int, points: Array, shifts: Array) -> Array:
    """Return the unknowns of `field` at `shifts` from the one nearest to each of `points`."""
    pairs = zip(layout.get_bounds(layout.locate_field(field)), points.T, strict=True)
    nearest = np.stack([np.searchsorted(bounds[1:-1], x) for bounds, x in pairs], 1)
    box = list(map(range, layout.indices[field].shape))
    return _look_up_unknowns(layout, field, nearest[:, None] + shifts, box)


def _look_up_unknowns(layout: Layout, field: int, cells: Array, box: list[range]) -> Array:
    """Return the numbers of `field`'s unknowns at `cells`, shaped (..., axes); -1 outside `box`."""
    inside = cells.clip([line[0] for line in box], [line[-1] for line in box])
    numbers = layout.indices[field][tuple(np.moveaxis(inside, -1, 0))]
    return np.where((inside == cells).all(-1), numbers, -1)
