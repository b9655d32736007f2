"""Build the step that discretises an equation with a method on a grid."""

from collections.abc import Sequence
from itertools import starmap
from math import factorial

import numpy as np

from mfpl.discretization.integrators import TABLEAUX
from mfpl.discretization.reconstruction import compute_limited_slope
from mfpl.discretization.space import NODES, Space
from mfpl.equations import Equation, Operator
from mfpl.errors import InputError
from mfpl.ir import Graph, Grid, Operand, Step, Value, stencils
from mfpl.method import Method


def discretize_equation(equation: Equation, method: Method, grid: Grid, dt: float) -> Step:
    """Return the step of length `dt` that solves `equation` on `grid` with `method`."""
    graph = Graph(grid.dims)
    fields = [graph.add_leaf("input", f) for f in range(len(equation.fields))]

    def build_stage_space(state: Sequence[Value], fraction: float) -> Space:
        return build_space(equation, method, grid, state, fraction, dt)

    if method.one_stage:
        terms = record_taylor_terms(equation, method, grid, build_stage_space(fields, 0).state)
        powers = [dt**k for k in range(len(terms))]
        new: Sequence[Value] = [
            graph.combine_linearly(powers, own) for own in zip(*terms, strict=True)
        ]
    elif method.time == "hancock":
        new = _record_hancock(build_stage_space(fields, 0), dt)
    else:
        new = TABLEAUX[method.time].advance_fields(
            fields, dt, lambda u, c: build_stage_space(u, c).record_rates(), graph.add_stage
        )
    return Step(
        grid, dt, *graph.extract_assignments(new), closure=_get_closure_degree(method)
    ).fold_if_cheaper()


def discretize_fraction(equation: Equation, method: Method, grid: Grid, dt: float) -> Step:
    """Return a Runge-Kutta step whose length is `dt` times its run-time `ratio`."""
    graph = Graph(grid.dims)
    fields = [graph.add_leaf("input", f) for f in range(len(equation.fields))]
    length = graph.add_leaf("ratio") * dt

    def compute_rates(state: Sequence[Value], fraction: float) -> list[Value]:
        return build_space(equation, method, grid, state, fraction, length).record_rates()

    new = TABLEAUX[method.time].advance_fields(fields, length, compute_rates, graph.add_stage)
    return Step(grid, dt, *graph.extract_assignments(new), closure=_get_closure_degree(method))


def discretize_rates(equation: Equation, method: Method, grid: Grid) -> Step:
    """Return the step whose outputs are the discretised right-hand sides of `equation`."""
    graph = Graph(grid.dims)
    fields = [graph.add_leaf("input", f) for f in range(len(equation.fields))]
    rates = build_space(equation, method, grid, fields, 0, 0).record_rates()
    return Step(grid, 1.0, *graph.extract_assignments(rates), closure=_get_closure_degree(method))


def build_space(
    equation: Equation,
    method: Method,
    grid: Grid,
    state: Sequence[Value],
    fraction: float,
    dt: Operand,
) -> Space:
    """Return the `Space` of `state` at `fraction` of a step of length `dt`.

    The state's Robin gradients and inflow values are attached to it.
    """
    graph = state[0].graph
    plain = Space(equation, method, grid, state, graph.add_leaf("time") + fraction * dt)

    def attach_gradients(f: int, u: Value) -> Value:
        gradients = [
            plain.record_expression(equation.get_end_formula(f, a, side), NODES, state)
            for a, side in grid.list_computed_ends(f)
        ]
        return graph.add_stage(u, f, fraction, gradients) if gradients else u

    return Space(
        equation, method, grid, list(starmap(attach_gradients, enumerate(state))), plain.time
    )


def _get_closure_degree(method: Method) -> int:
    """Return the degree of the polynomial that extrapolates ghost nodes for `method`."""
    return 1 if method.order <= 2 or method.space == "weno" else method.order


def _record_hancock(now: Space, dt: float) -> list[Value]:
    """Return the fields after a MUSCL-Hancock step of length `dt` from the state of `now`.

    Face values from limited slopes are advanced by half a step, and then give the fluxes.
    """
    slopes = {axis: [compute_limited_slope(u, axis) for u in now.state] for axis in now.fluxes}

    def reconstruct_faces(state: Sequence[Value], axis: int, side: int) -> list[Value]:
        return [u + side * slope for u, slope in zip(state, slopes[axis], strict=True)]

    rates = now.record_centred_rates()
    for axis, flux in now.fluxes.items():
        for f, formula in enumerate(flux.formulas):
            high, low = (
                now.record_expression(formula, NODES, reconstruct_faces(now.state, axis, s))
                for s in (1, -1)
            )
            rates[f] -= (high - low) / now.grid.axes[axis].dx
    middle = [u + dt / 2 * rate for u, rate in zip(now.state, rates, strict=True)]
    half = Space(now.equation, now.method, now.grid, middle, now.time + dt / 2)
    rates = half.record_centred_rates()
    for axis in now.fluxes:
        right = [u.shift_along(axis, 1) for u in reconstruct_faces(middle, axis, -1)]
        for f, face in enumerate(
            half.record_upwind_flux(axis, reconstruct_faces(middle, axis, 1), right)
        ):
            rates[f] -= half.record_divergence(face, axis)
    return [u + dt * rate for u, rate in zip(now.state, rates, strict=True)]


def record_taylor_terms(
    equation: Equation, method: Method, grid: Grid, fields: Sequence[Value]
) -> list[list[Value]]:
    """Return the terms L^k u / k! of exp(dt L) u, indexed by k and then by field.

    `fields` is u. All derivatives are taken on the same centred nodes.

    Lax-Wendroff stops at k = 2; `taylor` keeps every term that the nodes can represent.
    """
    operator, graph = equation.operator, fields[0].graph
    if operator is None or method.space != "central":
        needs = "central stencils and a linear equation with constant coefficients"
        raise InputError(f"the time rule {method.time} needs {needs}")
    half = (equation.order + 1) // 2 - 1 + method.order // 2
    power: Operator = {(0,) * grid.dims: np.eye(len(fields))}
    terms = [list(fields)]
    assert equation.datum is not None
    fields = [u - datum for u, datum in zip(fields, equation.datum.tolist(), strict=True)]
    for k in range(1, 3 if method.time == "lax_wendroff" else 2 * half + 1):
        previous, power = power, {}
        for left, a in previous.items():
            for right, b in operator.items():
                orders = tuple(i + j for i, j in zip(left, right, strict=True))
                if max(orders) <= 2 * half:
                    power[orders] = power.get(orders, 0) + a @ b
        if not power:
            break
        derivatives = []
        for orders in power:
            for u in fields:
                for axis, n in enumerate(orders):
                    stencil = stencils.compute_weights(n, range(-half, half + 1))
                    u = u.apply_stencil(axis, stencil) / grid.axes[axis].dx ** n
                derivatives.append(u)
        terms.append(
            graph.apply_matrix(np.hstack(list(power.values())) / factorial(k), derivatives)
        )
    return terms
