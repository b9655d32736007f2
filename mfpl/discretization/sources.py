"""Cell means of source terms that are too narrow for a grid's own points."""

from collections.abc import Callable
from functools import cache
from math import ceil, prod

import numpy as np
import sympy as sp

from mfpl.equations import CALLS, TIME, Equation, Field, Medium, Sampled, evaluate_expression
from mfpl.errors import InputError
from mfpl.ir import Grid, Value

TOLERANCE = 3e-3  # of a source's integral
FEWEST_POINTS = 8  # per axis
MAX_POINTS = 2**24  # over the whole domain, for one factor of a source
MAX_CELL_POINTS = 10**6
ROUGH_POINTS = 2**14
PROBES = 4

type Ranges = tuple[tuple[sp.Symbol, tuple[float, float]], ...]


def split_narrow_factors(
    term: sp.Expr, equation: Equation, resolved_points: tuple[int, ...]
) -> tuple[list[sp.Expr], sp.Expr]:
    """Return the factors that `resolved_points` per axis cannot integrate, and the other factors.

    The first are functions of disjoint sets of axes, so the product of their means is their mean.
    """
    if term.has(Field):
        return [], term
    groups: dict[frozenset[sp.Symbol], sp.Expr] = {}
    for factor in _split_factors(term):
        axes = frozenset(factor.free_symbols & set(equation.axes))
        if axes and not factor.has(Medium):
            for other in [key for key in groups if key & axes]:
                factor *= groups.pop(other)
                axes |= other
            groups[axes] = factor
    available = dict(zip(equation.axes, resolved_points, strict=True))
    if all(
        _count_points(groups[key], equation) <= min(available[x] for x in key) for key in groups
    ):
        return [], term
    others = (f for f in _split_factors(term) if f.has(Medium) or not f.has(*equation.axes))
    return list(groups.values()), sp.Mul(*others)


def record_cell_mean(
    factor: sp.Expr, equation: Equation, grid: Grid, get_leaf: Callable[[sp.Symbol], Value]
) -> Value:
    """Return the mean of `factor` over each cell. `get_leaf` gives a symbol's value at a node."""
    symbols = sorted(factor.free_symbols, key=str)
    axes = {x: axis for x, axis in zip(equation.axes, grid.axes, strict=True) if x in symbols}
    points = ceil(_count_points(factor, equation) / min(axis.m + 1 for axis in axes.values()))
    if points ** len(axes) > MAX_CELL_POINTS:
        raise InputError(_describe_too_narrow(factor))

    def record_integrand(*inputs: Value) -> Value:
        values = dict(zip(symbols, inputs, strict=True))
        return inputs[0].graph.wrap_constant(
            evaluate_expression(factor, values.__getitem__, inputs[0].graph.add_call)
        )

    arguments = list(map(get_leaf, symbols))
    widths = [axes[symbol].dx if symbol in axes else 0.0 for symbol in symbols]
    return arguments[0].graph.average_over_cell(record_integrand, arguments, widths, max(points, 2))


def _split_factors(term: sp.Expr) -> list[sp.Expr]:
    """Return the factors of a product, with exp(a + b) written as exp(a) exp(b)."""
    factors: list[sp.Expr] = []
    for factor in sp.Mul.make_args(term):
        if isinstance(factor, CALLS["exp"]):
            summands = sp.Add.make_args(sp.expand_mul(factor.args[0], deep=False))
            factors += map(CALLS["exp"], summands)
        else:
            factors.append(factor)
    return factors


def _count_points(factor: sp.Expr, equation: Equation) -> int:
    """Return the points per axis that the midpoint rule needs for `factor` over the domain."""
    spans = {Sampled(name): span for name, span in equation.forcing_ranges.items()}
    spans[TIME] = (0.0, equation.t_end)
    domain = zip(equation.axes, equation.domain.values(), strict=True)
    return _find_converged_points(
        factor,
        tuple(item for item in domain if factor.has(item[0])),
        tuple(item for item in spans.items() if factor.has(item[0])),
    )


@cache
def _find_converged_points(factor: sp.Expr, domain: Ranges, parameters: Ranges) -> int:
    """Return the points per axis from which the midpoint rule's integral no longer changes.

    Each count is tried with several parameter values, the ranges' ends included.
    """
    rng = np.random.default_rng(0)
    fractions = rng.random((PROBES, len(parameters)))
    fractions[:2] = [[0.0], [1.0]]

    def integrate_factor(points: int, probe: int) -> tuple[float, float]:
        line = (np.arange(points) + 0.5) / points
        mesh = np.ix_(*(low + (high - low) * line for _, (low, high) in domain))
        at = dict(zip((x for x, _ in domain), mesh, strict=True))
        for (symbol, (low, high)), fraction in zip(parameters, fractions[probe], strict=True):
            at[symbol] = low + (high - low) * fraction
        with np.errstate(all="ignore"):
            values = np.nan_to_num(evaluate_expression(factor, at.__getitem__), posinf=0, neginf=0)
        # The window suppresses the rule's error at the domain's ends, which is not under-sampling.
        values = values * prod(np.ix_(*[np.sin(np.pi * line) ** 4] * len(domain)))
        return float(values.mean()), float(abs(values).mean())

    points = FEWEST_POINTS
    while (3 * points) ** len(domain) <= MAX_POINTS:
        table = np.array(
            [
                [integrate_factor(n, k) for n in (points, points + 1, 3 * points + 1)]
                for k in range(PROBES)
            ]
        )
        integrals, magnitudes = table.transpose(2, 0, 1)
        # A jump converges at first order, so beyond `ROUGH_POINTS` a looser tolerance applies.
        tolerance = TOLERANCE * (5 if points ** len(domain) > ROUGH_POINTS else 1)
        if magnitudes.any() and (np.ptp(integrals, 1) <= tolerance * magnitudes[:, -1]).all():
            return points
        points = ceil(1.4 * points)
    raise InputError(_describe_too_narrow(factor))


def _describe_too_narrow(factor: sp.Expr) -> str:
    """Return the error message for a source `factor` that cannot be integrated."""
    text = str(factor.evalf(4)).replace("**", "^")
    return (
        f"equation.rhs: the source {text} is zero, or too narrow to integrate within the limit of"
        f" {MAX_POINTS} points; widen it, or write it as a product of one factor per axis"
    )
