"""Where a survey's unknowns and strains lie on the staggered grid, and how they are numbered.

A scalar lies at cell centres. Each component of a solid's displacement lies at the faces across it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from math import prod

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from mfpl.ir import Array, Values
from mfpl.schemes.survey.axis import SurveyAxis

Centring = tuple[bool, ...]  # per axis, whether values lie at faces
Strain = tuple[tuple[int, int], ...]  # a sum of derivatives, each of a field along an axis


def list_strains(dims: int, field_count: int) -> list[Strain]:
    """Return a scalar's gradient; or a solid's normal strains, and then its shear strains."""
    if field_count == 1:
        return [((0, a),) for a in range(dims)]
    shears = [((a, b), (b, a)) for a, b in combinations(range(dims), 2)]
    return [*(((a, a),) for a in range(dims)), *shears]


@dataclass(frozen=True, eq=False)
class Layout:
    """The unknowns on `axes`. Fields alternate along the first axis, so matrices are banded."""

    axes: list[SurveyAxis]

    @property
    def fields(self) -> range:
        return range(len(self.axes) if self.axes[0].is_solid else 1)

    @property
    def strains(self) -> list[Strain]:
        return list_strains(len(self.axes), len(self.fields))

    @property
    def centres(self) -> Centring:
        return (False,) * len(self.axes)

    @property
    def size(self) -> int:
        return sum(prod(self.get_shape(self.locate_field(f))) for f in self.fields)

    def locate_field(self, field: int) -> Centring:
        """Return where `field` lies."""
        return tuple(axis.is_solid and a == field for a, axis in enumerate(self.axes))

    def locate_strain(self, strain: Strain) -> Centring:
        """Return where `strain` lies."""
        field, along = strain[0]
        return tuple(
            at_faces != (a == along) for a, at_faces in enumerate(self.locate_field(field))
        )

    def get_shape(self, centring: Centring) -> tuple[int, ...]:
        """Return the shape of values at `centring`."""
        return tuple(len(bounds) - 1 for bounds in self.get_bounds(centring))

    def get_bounds(self, centring: Centring) -> list[Array]:
        """Return, per axis, the bounds of the volumes around the values at `centring`."""
        return [axis.get_bounds(x) for axis, x in zip(self.axes, centring, strict=True)]

    def compute_volumes(self, centring: Centring) -> Array:
        """Return the volume around each value at `centring`."""
        return np.asarray(prod(np.ix_(*map(np.diff, self.get_bounds(centring)))))

    def build_filters(
        self, source: Sequence[Array], centring: Centring, roll_off: float, signed: bool = False
    ) -> dict[int, csr_array]:
        """Return, by axis, the low-pass filters from the cells between `source` to `centring`."""
        return {
            a: axis.build_filter(source[a], roll_off, centring[a], signed)
            for a, axis in enumerate(self.axes)
        }

    @cached_property
    def indices(self) -> list[Array]:
        """Per field, in its shape, the numbers of its unknowns."""
        shapes = [self.get_shape(self.locate_field(f)) for f in self.fields]
        starts = np.cumsum([0, *(prod(shape[1:]) for shape in shapes)])
        return [
            np.add.outer(
                starts[-1] * np.arange(shape[0]), np.arange(*starts[f : f + 2]), dtype=np.int32
            ).reshape(shape)
            for f, shape in enumerate(shapes)
        ]

    def get_field(self, values: Values, field: int) -> Values:
        """Return the rows of `values` that belong to `field`, in its shape."""
        if len(self.fields) == 1:  # this spares a copy
            return values.reshape(*self.get_shape(self.centres), *values.shape[1:])
        return values[self.indices[field]]

    def join_fields(self, parts: Sequence[Array]) -> Array:
        """Return the array with a row per unknown whose fields are `parts`."""
        values = np.empty((self.size, *parts[0].shape[len(self.axes) :]), parts[0].dtype)
        for indices, part in zip(self.indices, parts, strict=True):
            values[indices] = part
        return values

    def expand_matrix(self, matrix: csr_array, field: int, axis: int) -> csr_array:
        """Return the matrix over all unknowns that applies `matrix` to `field` along `axis`."""
        shape = self.indices[field].shape
        before, after = (eye_array(prod(part)) for part in (shape[:axis], shape[axis + 1 :]))
        return self.renumber_columns(kron(before, kron(matrix, after, "csr"), "csr"), field)

    def renumber_columns(self, matrix: csr_array, field: int) -> csr_array:
        """Return `matrix`, which has a column per value of `field`, with one per unknown."""
        arrays = (
            matrix.data,
            self.indices[field].ravel()[matrix.indices],
            matrix.indptr.astype(np.int32),
        )
        return csr_array(arrays, (matrix.shape[0], self.size))

    def build_interpolation(
        self, points: Array, centring: Centring, is_linear: bool = False, signed: bool = True
    ) -> csr_array:
        """Return the matrix that reads values at `centring` at `points`, shaped (count, axes)."""
        lines = zip(self.axes, points.T, centring, strict=True)
        return reduce(
            _multiply_rows,
            (
                axis.build_interpolation(x, of_faces, is_linear, signed)
                for axis, x, of_faces in lines
            ),
        )

    def build_point_matrix(self, points: Array, field: int, is_linear: bool = False) -> csr_array:
        """Return the matrix over all unknowns that interpolates `field` at `points`."""
        matrix = self.build_interpolation(points, self.locate_field(field), is_linear)
        return self.renumber_columns(matrix, field)


def _multiply_rows(left: csr_array, right: csr_array) -> csr_array:
    """Return the matrix whose rows are the Kronecker products of those of `left` and `right`."""
    entries = left.tocoo()
    block = right[entries.row].tocoo()
    columns = entries.col[block.row].astype(np.int64) * right.shape[1] + block.col
    values = (entries.data[block.row] * block.data, (entries.row[block.row], columns))
    return csr_array(values, (left.shape[0], left.shape[1] * right.shape[1]))
