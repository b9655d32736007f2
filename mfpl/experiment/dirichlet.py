"""Infer where a saved scheme's Dirichlet values come from."""

import numpy as np
import sympy as sp

from mfpl.data.sampled_cases import SampledCases
from mfpl.data.trajectories import Trajectories
from mfpl.equations import TIME, Equation, Sampled, evaluate_expression
from mfpl.ir import Graph, Grid, Step, Value
from mfpl.schemes.file import Dirichlet

PROBES, TIMES = 8, 7


def infer_from_equation(equation: Equation, grid: Grid) -> Dirichlet:
    """Return whether the Dirichlet values on `grid` are held, follow a formula or must be given."""
    draws = SampledCases.draw_set(equation, "probe", PROBES, seed=0)
    boundary = draws.build_boundary(grid, equation.t_end / (TIMES + 0.3))
    if boundary is None:
        return Dirichlet()
    values, formulas = boundary(-1, TIMES), draws.family.boundary_values
    noise = 1e-9 * max(abs(values).max(), abs(draws.get_initial_states(grid)).max())
    stated = "boundary_values" in equation.source
    if np.ptp(values, axis=1).max() <= noise and not stated:
        return Dirichlet()
    if np.ptp(values, axis=0).max() > noise:
        starts_there = (
            abs(draws.get_initial_states(grid)[..., grid.get_dirichlet_mask()] - values[:, 0]).max()
            <= noise
        )
        return Dirichlet(
            "held" if starts_there and np.ptp(values, axis=1).max() <= noise else "given"
        )

    graph = Graph(grid.dims)
    drawn = dict(zip(draws.family.sample, draws.parameters[0], strict=True))

    def record_leaf(symbol: sp.Symbol) -> Value | float:
        if symbol.name in drawn:  # it makes no difference at these nodes
            return float(drawn[symbol.name])
        return (
            graph.add_leaf("time")
            if symbol == TIME
            else graph.add_leaf("coordinate", equation.axes.index(symbol))
        )

    outputs = [
        graph.wrap_constant(evaluate_expression(formula, record_leaf, graph.add_call))
        for formula in formulas
    ]
    anywhere = not any(formula.has(Sampled) for formula in formulas)
    return Dirichlet("formula", Step(grid, 1.0, *graph.extract_assignments(outputs)), anywhere)


def infer_from_data(data: Trajectories) -> Dirichlet:
    """Return the source "given" if the Dirichlet values in `data` vary in time, else "held"."""
    ends = data.values[..., data.grid.get_dirichlet_mask()]
    moves = ends.size and np.ptp(ends, axis=1).max() > 1e-4 * np.ptp(data.values)
    return Dirichlet("given" if moves else "held")
