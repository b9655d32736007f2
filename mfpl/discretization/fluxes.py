"""Upwind fluxes at the face +1/2."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np
import sympy as sp

from mfpl.discretization.reconstruction import reconstruct_biased, reconstruct_both_sides
from mfpl.equations import find_zeros
from mfpl.ir import Value
from mfpl.method import Method

State = Sequence[Value]
At = Callable[[sp.Expr, State], Value]  # an expression's value in a state


class Flux:
    """The flux of each field along one axis."""

    def __init__(self, formulas: Sequence[sp.Expr], fields: Sequence[sp.Symbol]) -> None:
        self.formulas, self.fields = formulas, fields
        self.jacobian = sp.Matrix(formulas).jacobian(fields)
        self.constant = not self.jacobian.free_symbols

    def bound_speed(self, state: State, at: At) -> Value:
        """Return a bound on the absolute wave speeds in `state`; exact for one or two fields."""
        if len(self.fields) == 1:
            return abs(at(self.jacobian[0], state))
        mean, spread = self.bound_speed_range(state, at)
        return abs(mean) + spread

    def bound_speed_range(self, state: State, at: At) -> tuple[Value, Value]:
        """Return the mean wave speed in `state`, and a bound on each speed's distance from it.

        The bound follows from the speeds' variance, by the Laguerre-Samuelson inequality.
        """
        count = len(self.fields)
        mean = self.jacobian.trace() / count
        variance = ((self.jacobian - mean * sp.eye(count)) ** 2).trace() * (count - 1) / count
        return at(mean, state), at(variance, state).maximum(0.0).sqrt()

    @cached_property
    def turning_points(self) -> list[float] | None:
        """The states at which a scalar flux's derivative is zero, or `None` if unknown."""
        return find_zeros(self.jacobian[0], self.fields[0])

    @cached_property
    def inflections(self) -> list[float] | None:
        """The states at which a scalar flux's second derivative is zero, or `None` if unknown."""
        return find_zeros(self.jacobian[0].diff(self.fields[0]), self.fields[0])

    def compute_godunov_flux(self, left: Value, right: Value, at: At) -> Value:
        """Return Godunov's flux of a scalar law between the states `left` and `right`.

        That is the flux's minimum over the interval if `left < right`, and otherwise its maximum.
        """
        values = [
            at(self.formulas[0], [u])
            for u in _list_extreme_states(left, right, self.turning_points)
        ]
        return (right - left).select(reduce(Value.minimum, values), reduce(Value.maximum, values))

    def find_fastest_speed(self, left: Value, right: Value, at: At) -> Value:
        """Return a scalar law's largest absolute wave speed between `left` and `right`."""
        states = _list_extreme_states(left, right, self.inflections)
        return reduce(Value.maximum, (self.bound_speed([u], at) for u in states))

    def compute_upwind_flux(self, left: State, right: State, at: At) -> list[Value]:
        """Return each field's numerical flux between the states `left` and `right`.

        It is Godunov's flux for a linear system or a scalar law, and otherwise Rusanov's.
        """
        if (
            len(self.fields) == 1
            and (bend := self.jacobian[0].diff(self.fields[0])).is_Number
            and bend
        ):
            sonic = at(-self.jacobian[0].subs(self.fields[0], 0) / bend, left)
            outer, inner = (Value.maximum, Value.minimum)[:: 1 if bend > 0 else -1]
            sides = (outer(left[0], sonic), inner(right[0], sonic))
            return [outer(*(at(self.formulas[0], [u]) for u in sides))]
        if len(self.fields) == 1 and self.jacobian.has(*self.fields):
            return [self.compute_godunov_flux(left[0], right[0], at)]
        jumps = [r - u for u, r in zip(left, right, strict=True)]
        if self.constant:
            speeds, vectors = np.linalg.eig(np.array(self.jacobian, dtype=float))
            absolute = (vectors * abs(speeds) @ np.linalg.pinv(vectors)).real
            viscosity = [left[0].graph.combine_linearly(row, jumps) for row in absolute]
        else:
            speed = self.bound_speed(left, at).maximum(self.bound_speed(right, at))
            viscosity = [speed * jump for jump in jumps]
        parts = zip(self.formulas, viscosity, strict=True)
        return [0.5 * (at(f, left) + at(f, right) - v) for f, v in parts]

    def compute_split_flux(self, state: State, axis: int, method: Method, at: At) -> list[Value]:
        """Return each field's flux at the face +1/2 along `axis`, by flux splitting of `state`.

        For point values, high order needs the flux itself reconstructed (Shu and Osher).
        """
        own = self.bound_speed(state, at)
        speed = own.maximum(own.shift_along(axis, 1))
        if (
            method.space == "weno"
        ):  # at the exact speed one part is flat, and the weights lose order
            speed = 1.1 * speed

        def reconstruct_face(f: Value, u: Value) -> Value:
            if method.space == "upwind":
                (f_left, f_right), (left, right) = (
                    reconstruct_both_sides(x, axis, method) for x in (f, u)
                )
                return 0.5 * (f_left + f_right - speed * (right - left))
            forward = reconstruct_biased(
                lambda k: f.shift_along(axis, k) + speed * u.shift_along(axis, k), method
            )
            backward = reconstruct_biased(
                lambda k: f.shift_along(axis, 1 - k) - speed * u.shift_along(axis, 1 - k), method
            )
            return 0.5 * (forward + backward)

        return [
            reconstruct_face(at(f, state), u) for f, u in zip(self.formulas, state, strict=True)
        ]


def _list_extreme_states(left: Value, right: Value, points: list[float] | None) -> list[Value]:
    """Return the states from `left` to `right` where a function may have its extrema.

    `points` are its turning points; if they are `None`, five evenly spaced states are returned.
    """
    if points is None:
        return [left + share * (right - left) for share in (0, 0.25, 0.5, 0.75, 1)]
    low = left.minimum(right)
    high = left.maximum(right)
    return [left, right, *(low.maximum(point).minimum(high) for point in points)]
