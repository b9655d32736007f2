"""Check that a formula solves an equation, at random points and with its boundary conditions."""

from functools import cache, partial
from itertools import product
from math import prod

import numpy as np
import sympy as sp

from mfpl.equations.equation import Equation
from mfpl.equations.expressions import TIME, Sampled, evaluate_expression
from mfpl.equations.sections import StateFamily
from mfpl.equations.terms import Orders
from mfpl.errors import InputError
from mfpl.ir import Array, stencils

POINTS = 64
TOLERANCE = 1e-5  # relative to the solution's own sizes
SPACINGS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)  # of the differences, as fractions of the domain
Points = dict[sp.Symbol, Array]


def require_exact(equation: Equation) -> None:
    """Raise `InputError` unless each family's `exact` formula solves `equation`."""
    for name, family in equation.families.items():
        if family.exact is None:
            continue
        with np.errstate(all="ignore"):
            fault = _Formula(equation, family).find_violation()
        if fault:
            key = "equation.unseen.exact" if name == "unseen" else "equation.exact"
            raise InputError(f"{key} does not solve this equation with these boundaries: {fault}")


class _Formula:
    """A family's exact solution, evaluated at random points, times and parameter values."""

    def __init__(self, equation: Equation, family: StateFamily) -> None:
        assert family.exact is not None
        self.equation, self.family, self.exact = equation, family, family.exact
        self.spans = equation.domain | {"t": (0, equation.t_end)}
        rng, spans = np.random.default_rng(0), self.spans | family.sample
        kinds = dict.fromkeys(family.sample, Sampled)
        self.points = {
            kinds.get(name, sp.Symbol)(name): rng.uniform(a, b, POINTS)
            for name, (a, b) in spans.items()
        }
        self.start = self.points | {TIME: np.zeros(POINTS)}
        seen = np.hstack([_evaluate_formulas(self.exact, at) for at in (self.points, self.start)])
        self.size = np.nanmax(abs(seen), 1, keepdims=True) + 1e-300

    def find_violation(self) -> str | None:
        """Return a description of the first condition that the formula violates, or None."""
        # Elliptic names have no local formula; the teacher's solution checks such an equation.
        residual = 0 if self.equation.elliptic else min(map(self._compute_residual, SPACINGS))
        if residual > TOLERANCE:
            return f"it misses equation.rhs by {residual:.1e} of its rate of change"
        if self._find_mismatches(
            _evaluate_formulas(self.family.initial, self.start),
            _evaluate_formulas(self.exact, self.start),
        ).any():
            return "at t = 0 it differs from equation.initial"
        for a, (axis, span) in enumerate(self.equation.domain.items()):
            for side, ends in enumerate(self.equation.ends[axis]):
                for end, wrong in zip(ends, self._find_violated_ends(a, side), strict=True):
                    if wrong:
                        return f"it is not {end.kind} as stated at {axis} = {span[side]:g}"
        return None

    def _compute_residual(self, spacing: float) -> float:
        """Return the relative PDE residual with finite differences of relative size `spacing`.

        It is the 90th percentile, because a few points may lie at a shock, where no derivative
        exists.
        """
        derivative = cache(partial(self._compute_derivative, self.points, spacing))
        rhs = self.equation.evaluate_rhs(lambda f, orders: derivative((*orders, 0))[f], self.points)
        rate = derivative((*[0] * len(self.equation.axes), 1))
        is_dry = ~_evaluate_formulas(self.exact, self.points).any(0)
        rhs = np.where(is_dry & np.isnan(rhs), 0, rhs)
        scale = np.maximum(np.nanmax(abs(rate), 1, keepdims=True), self.size / self.equation.t_end)
        return float(np.quantile(np.nan_to_num(abs(rate - rhs) / scale, nan=1), 0.9, axis=1).max())

    def _find_violated_ends(self, axis: int, side: int) -> list[bool]:
        """Return, per field, whether the formula violates its condition at `side` of `axis`."""
        name, symbol = list(self.spans)[axis], self.equation.axes[axis]
        here, there = (
            self.points | {symbol: np.full(POINTS, self.spans[name][s])} for s in (side, 1 - side)
        )
        ends, length = self.equation.ends[name][side], np.ptp(self.spans[name])
        orders = tuple(int(a == axis) for a in range(len(self.spans)))
        values = _evaluate_formulas(self.exact, here)
        slopes = self._compute_derivative(here, 1e-4, orders)
        wrong = {
            "periodic": self._find_mismatches(values, _evaluate_formulas(self.exact, there)),
            "dirichlet": self._find_mismatches(
                values, _evaluate_formulas(self.family.boundary_values, here)
            ),
            "neumann": self._find_mismatches(
                slopes * length, np.array([[e.value * length] for e in ends])
            ),
            "robin": self._find_mismatches(
                slopes * length, self._evaluate_gradients(here, values) * length
            ),
            "outflow": np.zeros(len(ends), bool),
        }
        wrong["inflow"] = wrong["dirichlet"]
        if self.equation.order > 1:
            wrong["periodic"] |= self._find_mismatches(
                slopes * length / 100, self._compute_derivative(there, 1e-4, orders) * length / 100
            )
        return [bool(wrong[end.kind][f]) for f, end in enumerate(ends)]

    def _evaluate_gradients(self, at: Points, values: Array) -> Array:
        state = dict(zip(self.equation.fields, values, strict=True))
        return _evaluate_formulas(self.equation.gradients or (sp.S.Zero,), at | state)

    def _find_mismatches(self, a: Array, b: Array) -> Array:
        """Return, per field, whether `a` and `b`, shaped (fields, points), differ too much."""
        return np.any(abs(a - b) > TOLERANCE * self.size, axis=1)

    def _compute_derivative(self, at: Points, spacing: float, orders: Orders) -> Array:
        """Return the formula's finite-difference derivative; `orders` is per axis, then time."""
        symbols = (*self.equation.axes, TIME)
        steps = [spacing * (high - low) for low, high in self.spans.values()]
        terms = list(product(*(stencils.compute_centred_weights(n, 8).items() for n in orders)))
        offsets = np.array([[k for k, _ in term] for term in terms]) * steps
        moved = at | {
            s: at[s] + shift[:, None] for s, shift in zip(symbols, offsets.T, strict=True)
        }
        weights = [prod(w for _, w in term) for term in terms]
        return np.asarray(
            weights @ _evaluate_formulas(self.exact, moved) / np.prod(np.power(steps, orders))
        )


def _evaluate_formulas(formulas: tuple[sp.Expr, ...], at: Points) -> Array:
    shape = np.broadcast_shapes(*(x.shape for x in at.values()))
    return np.array(
        [np.broadcast_to(evaluate_expression(e, at.__getitem__), shape) for e in formulas]
    )
