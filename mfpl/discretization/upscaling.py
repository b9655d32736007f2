"""A medium's coefficients on a coarser grid, as the matrices of M u_tt + M C u_t + K u = M F.

Density and loss are averaged over each cell. A face's stiffness is the geometric mean of its two
classical bounds: layers in series and then side by side, and the other way round.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import scipy.sparse
import sympy as sp
from scipy.sparse import csr_array, diags_array

from mfpl.equations import Equation, Medium, evaluate_expression
from mfpl.errors import InputError
from mfpl.ir import Array, Axis, Grid, stencils

SUBCELLS = 4  # per cell and axis, on which a formula is averaged


@dataclass(frozen=True)
class Matrices:
    """The discrete M (`mass`), C (`loss`) and K (`stiffness`) of M u_tt + M C u_t + K u = M F.

    The arrays have the grid's shape, and `stiffness` acts on flattened fields.
    """

    mass: Array
    loss: Array
    stiffness: csr_array
    steady: Array  # the part of F that the ends give

    @cached_property
    def fastest(self) -> float:
        """The largest eigenvalue of K / M, rounded up."""
        from scipy.sparse.linalg import eigsh

        scale = diags_array(self.mass.ravel() ** -0.5)
        start = np.random.default_rng(0).normal(size=self.mass.size)
        return 1.002 * float(
            eigsh(scale @ self.stiffness @ scale, 1, which="LA", v0=start, tol=1e-3)[0][0]
        )


class Upscaling:
    """The averaging of the medium of a self-adjoint `equation` onto `grid`."""

    def __init__(self, equation: Equation, grid: Grid) -> None:
        assert equation.self_adjoint is not None
        self.equation, self.grid, self.form = equation, grid, equation.self_adjoint
        self.fine = equation.medium_shape or tuple(SUBCELLS * n for n in grid.shape)
        self._matrices: dict[int, Matrices] = {}

    @classmethod
    def get_cached(cls, equation: Equation, grid: Grid) -> Upscaling:
        """Return the upscaling for `grid`, which is created once and cached in `equation`."""
        if grid not in equation.upscalings:
            equation.upscalings[grid] = cls(equation, grid)
        upscaling: Upscaling = equation.upscalings[grid]
        return upscaling

    def build_matrices(self, order: int) -> Matrices:
        """Return the matrices for a gradient stencil of the even `order`, cached per order."""
        if order not in self._matrices:
            mass = self.compute_cell_mean(sp.S.One, weighted=False)
            parts = [self._assemble_axis(a, order) for a in range(self.grid.dims)]
            if (loss := self.compute_cell_mean(self.form.loss)).min() < 0:
                raise InputError(
                    "equation.rhs: with cnn=local the loss term must not be a gain anywhere"
                )
            steady = sum(flux for _, flux in parts).reshape(mass.shape) / mass  # type: ignore[union-attr]
            self._matrices[order] = Matrices(mass, loss, sum(matrix for matrix, _ in parts), steady)
        return self._matrices[order]

    def compute_cell_mean(self, expression: sp.Expr, weighted: bool = True) -> Array:
        """Return the cell means of `expression` times the density, shaped as the grid.

        With `weighted`, they are divided by the cell means of the density.
        """
        density = self._evaluate_positive(self.form.density, "density")
        cells = self._average_over_cells(
            self._evaluate_on_medium(expression) * density, range(self.grid.dims)
        )
        return (
            cells / self._average_over_cells(density, range(self.grid.dims)) if weighted else cells
        )

    def compute_squared_speeds(self) -> Array:
        """Return the minimum and maximum of stiffness over density, over the medium's cells."""
        density = self._evaluate_positive(self.form.density, "density")
        ratios = [self._evaluate_positive(k, "coefficient") / density for k in self.form.stiffness]
        return np.array([np.min(ratios), np.max(ratios)])

    def _evaluate_on_medium(self, expression: sp.Expr, face: int | None = None) -> Array:
        """Return `expression` on the medium's cells or, for point values, at the grid's nodes.

        For point values, `face` is an axis along which to evaluate at the faces -1/2 instead.
        """
        if self.grid.averages:
            lines = [
                a.span[0] + (np.arange(n) + 0.5) * a.length / n
                for a, n in zip(self.grid.axes, self.fine, strict=True)
            ]
        else:
            lines = [
                a.get_coordinates() - (a.dx / 2 if k == face else 0)
                for k, a in enumerate(self.grid.axes)
            ]
        at = dict(zip(self.equation.axes, np.ix_(*lines), strict=True))
        with np.errstate(all="ignore"):
            values = evaluate_expression(
                expression,
                lambda s: self.equation.media[s.name] if isinstance(s, Medium) else at[s],
            )
        return np.broadcast_to(values, tuple(map(len, lines)))

    def _evaluate_positive(self, expression: sp.Expr, what: str, face: int | None = None) -> Array:
        """Return `expression` on the medium; raise `InputError` unless positive and finite."""
        values = self._evaluate_on_medium(expression, face)
        if not (np.isfinite(values).all() and values.min() > 0):
            invalid = ~((values > 0) & np.isfinite(values))
            index = np.unravel_index(invalid.argmax(), values.shape)
            media = sorted(medium.name for medium in expression.atoms(Medium))
            found = "".join(f", where {k} = {self.equation.media[k][index]:g}" for k in media)
            raise InputError(
                f"equation.{'media' if media else 'rhs'}: the {what} must be positive and finite"
                f" everywhere, but is not in {invalid.sum()} cells; the first is"
                f" {tuple(map(int, index))}{found}"
            )
        return values

    def _average_over_cells(
        self, values: Array, axes: range | list[int], faces: bool = False
    ) -> Array:
        """Return the medium's `values` averaged over each grid cell along `axes`.

        With `faces`, the average runs between adjacent cell centres. Point values are unchanged.
        """
        for a in axes if self.grid.averages else ():
            window = _build_windows(self.grid.axes[a], self.fine[a], faces)
            line = np.moveaxis(values, a, 0)
            values = np.moveaxis(
                (window @ line.reshape(len(line), -1)).reshape(-1, *line.shape[1:]), 0, a
            )
        return values

    def _assemble_axis(self, a: int, order: int) -> tuple[csr_array, Array]:
        """Return axis `a`'s part of K, and its boundary values' part of the flattened M F."""
        axis, across = self.grid.axes[a], [b for b in range(self.grid.dims) if b != a]
        k = self._evaluate_positive(self.form.stiffness[a], "coefficient", a)
        k = _average_at_faces(k, a, axis.periodic) if self.grid.averages else k
        series_first = self._average_over_cells(
            1 / self._average_over_cells(1 / k, [a], faces=True), across
        )
        series_last = 1 / self._average_over_cells(
            1 / self._average_over_cells(k, across), [a], faces=True
        )
        # A given gradient drives its flux through the medium's own outermost cells.
        outermost = self._average_over_cells(np.take(k, [0, -1], a), across)
        k = np.sqrt(series_first * series_last)
        gradient, offset, flux = _build_gradient(axis, order)
        along = [-1 if b == a else 1 for b in range(self.grid.dims)]
        share = np.ones(gradient.shape[0])
        if not axis.periodic:
            share[[0, -1]] = 0.5  # of the volume around an outer face

        def extend_to_grid(matrix: csr_array) -> csr_array:
            parts = (
                matrix if b == a else scipy.sparse.eye_array(n)
                for b, n in enumerate(self.grid.shape)
            )
            return csr_array(reduce(scipy.sparse.kron, parts))

        whole = extend_to_grid(gradient)
        weight = k * share.reshape(along)
        steady = extend_to_grid(flux) @ outermost.ravel()
        steady -= whole.T @ (weight * offset.reshape(along)).ravel()
        return csr_array(whole.T @ diags_array(weight.ravel()) @ whole), steady


def _average_at_faces(k: Array, axis: int, periodic: bool) -> Array:
    """Return the harmonic mean of `k` at the faces between the medium's cells along `axis`."""
    widths = [(1, 0 if periodic else 1) if a == axis else (0, 0) for a in range(k.ndim)]
    line = np.moveaxis(np.pad(1 / k, widths, "wrap" if periodic else "edge"), axis, 0)
    return np.moveaxis(2 / (line[1:] + line[:-1]), 0, axis)


def _build_windows(axis: Axis, fine: int, faces: bool) -> csr_array:
    """Return the matrix that averages the medium's `fine` cells onto the cells of `axis`.

    With `faces`, it averages the medium's faces onto the faces of `axis`.
    """
    count = axis.nodes + 1 if faces and not axis.periodic else axis.nodes
    edges = (np.arange(count + 1) - (0.5 if faces else 0)) * fine / axis.nodes
    edges = edges if axis.periodic else edges.clip(0, fine)
    edges, columns_in_all = edges + (0.5 if faces else 0), fine + count - axis.nodes
    cuts = np.union1d(edges, np.arange(np.ceil(edges[0]), edges[-1]))
    middles = (cuts[1:] + cuts[:-1]) / 2
    rows = np.searchsorted(edges, middles) - 1
    columns = np.floor(middles).astype(int) % columns_in_all
    return csr_array(
        (np.diff(cuts) / np.diff(edges)[rows], (rows, columns)), (count, columns_in_all)
    )


def _build_gradient(axis: Axis, order: int) -> tuple[csr_array, Array, csr_array]:
    """Return the matrix and offset of the gradient at the faces of `axis`, and a flux matrix.

    The flux matrix, shaped (nodes, 2), maps each end's stiffness to its Neumann inflow.
    """
    faces = axis.nodes if axis.periodic else axis.nodes + 1
    matrix = np.zeros((faces, axis.nodes))
    offset = np.zeros(faces)
    flux = np.zeros((axis.nodes, 2))
    for face in range(faces):
        for shift, weight in stencils.compute_centred_weights(1, order, -0.5).items():
            node, weight = face + shift, weight / axis.dx
            if axis.periodic or 0 <= node < axis.nodes:
                matrix[face, node % axis.nodes] += weight
                continue
            side, depth = (0, -node) if node < 0 else (1, node - axis.nodes + 1)
            end = axis.ends[side][0]
            matrix[face, -depth if side else depth - 1] += (
                -weight if end.kind == "dirichlet" else weight
            )
            offset[face] += 2 * weight * end.value if end.kind == "dirichlet" else 0
    for side, (end, *_) in enumerate(axis.ends):
        flux[-side, -side] = (2 * side - 1) * end.value / axis.dx if end.kind == "neumann" else 0
    return csr_array(matrix), offset, csr_array(flux)
