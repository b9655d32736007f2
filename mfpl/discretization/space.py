"""The spatial discretisation of an equation's terms."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce

import sympy as sp

from mfpl.discretization.fluxes import Flux, State
from mfpl.discretization.reconstruction import reconstruct_both_sides
from mfpl.discretization.sources import record_cell_mean, split_narrow_factors
from mfpl.equations import (
    TIME,
    D,
    Equation,
    Field,
    Medium,
    Sampled,
    evaluate_expression,
    match_field_derivative,
)
from mfpl.ir import Grid, Value, stencils
from mfpl.method import Method

Faces = frozenset[int]  # the axes along which a value sits at the face +1/2, not at the node
NODES: Faces = frozenset()
Terms = tuple[tuple[sp.Expr, ...], ...]  # per field


@cache
def extract_fluxes(
    terms: Terms, axes: tuple[sp.Symbol, ...], fields: tuple[Field, ...]
) -> tuple[dict[int, Flux], Terms]:
    """Split each field's `terms` into the fluxes by axis index, and the remaining terms.

    A flux is the F of the terms -d(F, axis) that have no derivative inside F.
    """
    formulas = [[sp.S.Zero] * len(fields) for _ in axes]
    rest: list[list[sp.Expr]] = [[] for _ in fields]
    for f, summands in enumerate(terms):
        for term in summands:
            factor, d = term.as_coeff_Mul()
            if isinstance(d, D) and d.args[2] == 1 and not d.args[0].has(D):
                formulas[axes.index(d.args[1])][f] -= factor * d.args[0]
            else:
                rest[f].append(term)
    fluxes = {a: Flux(flux, fields) for a, flux in enumerate(formulas) if any(flux)}
    return fluxes, tuple(map(tuple, rest))


class Space:
    """The spatial discretisation of `equation` for one `state` at `time`, recorded in a graph.

    Upwind methods treat the `fluxes`; the other terms, `rest`, use centred stencils.
    """

    def __init__(
        self, equation: Equation, method: Method, grid: Grid, state: State, time: Value
    ) -> None:
        self.equation, self.method, self.grid = equation, method, grid
        self.state, self.time, self.graph = state, time, time.graph
        self.order = method.order + method.order % 2  # of the centred stencils
        # At second order, a cell's average and its middle value are the same thing.
        self.averaged = grid.averages and self.order > 2
        self.fluxes: dict[int, Flux] = {}
        self.rest = equation.terms
        if method.space != "central":
            self.fluxes, self.rest = extract_fluxes(equation.terms, equation.axes, equation.fields)

    def record_rates(self) -> list[Value]:
        """Return each field's discretised time derivative."""
        rates = self.record_centred_rates()
        for axis, flux in self.fluxes.items():
            faces = self._record_upwind_faces(flux, axis)
            rates = [
                r - self.record_divergence(face, axis) for r, face in zip(rates, faces, strict=True)
            ]
        return rates

    def record_centred_rates(self) -> list[Value]:
        """Return each field's sum of the terms in `rest`, discretised with centred stencils."""
        return [
            sum(map(self.record_term, terms), self.graph.wrap_constant(0.0)) for terms in self.rest
        ]

    def record_divergence(self, face: Value, axis: int) -> Value:
        """Return the flux `face` at +1/2 minus that at -1/2 along `axis`, divided by dx."""
        return face.apply_stencil(axis, {0: 1, -1: -1}) / self.grid.axes[axis].dx

    def record_upwind_flux(self, axis: int, left: State, right: State) -> list[Value]:
        """Return each field's upwind flux along `axis` between the states `left` and `right`."""
        faces = frozenset([axis])
        return self.fluxes[axis].compute_upwind_flux(
            left, right, lambda e, u: self.record_expression(e, faces, u)
        )

    def record_term(self, term: sp.Expr) -> Value:
        """Return `term` at the nodes, or averaged over the cells on a grid of averages.

        Plain derivatives of a field commute with the average, and need no conversion.
        """
        narrow, rest = split_narrow_factors(term, self.equation, self.grid.shape)
        if narrow:
            means = (
                record_cell_mean(f, self.equation, self.grid, self.record_expression)
                for f in narrow
            )
            return reduce(Value.__mul__, means, self.record_expression(rest))
        if not self.averaged:
            return self.record_expression(term)
        uniform = [
            f
            for f in sp.Mul.make_args(term)
            if f.has(Sampled) and not f.has(Field, *self.equation.axes)
        ]
        if uniform and term.is_Mul:
            return self.record_expression(sp.Mul(*uniform)) * self.record_term(
                term / sp.Mul(*uniform)
            )
        if match_field_derivative(term, self.equation.axes):
            return self.record_expression(term, state=self.state)
        factor, d = term.as_coeff_Mul()
        if not (isinstance(d, D) and d.args[2] == 1):
            return self._average_over_axes(self.record_expression(term), range(self.grid.dims))
        axis = self.equation.axes.index(d.args[1])
        flux = self._average_over_axes(
            self.record_expression(d.args[0], frozenset([axis])), self._list_other_axes(axis)
        )
        return float(factor) * self.record_divergence(flux, axis)

    def record_expression(
        self,
        expression: sp.Expr,
        faces: Faces = NODES,
        state: Sequence[Value] = (),
        known: Mapping[sp.Symbol, Value] | None = None,
    ) -> Value:
        """Return `expression` at the nodes, or at the faces +1/2 along the axes `faces`.

        `state` gives the fields there; by default they are interpolated. `known` overrides symbols.
        """

        def record_leaf(e: sp.Expr) -> Value:
            if known and e in known:
                return known[e]
            if isinstance(e, D):
                return self._record_derivative(e, faces, state)
            if isinstance(e, Field):
                f = self.equation.fields.index(e)
                return (
                    state[f]
                    if state
                    else self._interpolate_field(self.state[f], faces, range(self.grid.dims))
                )
            if e == TIME:
                return self.time
            if isinstance(e, Sampled):
                return self.graph.add_leaf("parameter", self.equation.forcing.index(e.name))
            if isinstance(e, Medium):
                values = self.graph.add_leaf("array", list(self.equation.media).index(e.name))
                for a in faces:
                    values = values.apply_stencil(a, {0: 0.5, 1: 0.5})
                return values
            a = self.equation.axes.index(e)
            middle = self.graph.add_leaf("coordinate", a)
            return middle + self.grid.axes[a].dx / 2 if a in faces else middle

        return self.graph.wrap_constant(
            evaluate_expression(expression, record_leaf, self.graph.add_call)
        )

    def _record_upwind_faces(self, flux: Flux, axis: int) -> list[Value]:
        """Return each field's upwind `flux` at the face +1/2 along `axis`, after reconstruction."""
        if not (flux.constant or self.grid.averages or self.method.order == 1):
            return flux.compute_split_flux(
                self.state, axis, self.method, lambda e, u: self.record_expression(e, NODES, u)
            )
        across = self._list_other_axes(axis) if self.averaged and not flux.constant else []
        sides = zip(
            *(reconstruct_both_sides(u, axis, self.method) for u in self.state), strict=True
        )
        left, right = ([self._interpolate_field(u, NODES, across) for u in side] for side in sides)
        return [
            self._average_over_axes(face, across)
            for face in self.record_upwind_flux(axis, left, right)
        ]

    def _list_other_axes(self, axis: int) -> list[int]:
        return [a for a in range(self.grid.dims) if a != axis]

    def _interpolate_field(self, u: Value, faces: Faces, axes: Iterable[int]) -> Value:
        """Return the point values of `u` at the nodes or `faces`, converted along `axes`."""
        half = self.order // 2
        for a in axes:
            if self.averaged:
                cells, at = (
                    (range(1 - half, half + 1), 0.5) if a in faces else (range(1 - half, half), 0)
                )
                u = u.apply_stencil(a, stencils.compute_reconstruction_weights(cells, at))
            elif a in faces:
                u = u.apply_stencil(a, stencils.compute_centred_weights(0, self.order, 0.5))
        return u

    def _average_over_axes(self, value: Value, axes: Iterable[int]) -> Value:
        """Return the point values `value` converted to cell averages along `axes`."""
        for a in axes:
            value = value.apply_stencil(a, stencils.compute_averaging_weights(self.order))
        return value

    def _record_derivative(self, derivative: D, faces: Faces, state: Sequence[Value]) -> Value:
        """Return `derivative` at the nodes or `faces`, by a centred stencil."""
        f, symbol, n = derivative.args
        a = self.equation.axes.index(symbol)
        # In d(k * d(u, x), x) the inner value sits at the faces; at the nodes it would decouple
        # odd nodes from even ones.
        nested = n % 2 == 1 and any(inner.args[1] == symbol for inner in f.atoms(D))
        inner_faces = faces | {a} if nested and a not in faces else faces - {a}
        offset = ((a in faces) - (a in inner_faces)) / 2
        stencil = stencils.compute_centred_weights(int(n), self.order, offset)
        return self.record_expression(f, inner_faces, state).apply_stencil(
            a, stencil
        ) / self.grid.axes[a].dx ** int(n)
