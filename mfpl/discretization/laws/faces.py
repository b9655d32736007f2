"""The first-order flux, the antidiffusive flux and the waves at the faces +1/2 along one axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce

import sympy as sp

from mfpl.discretization.fluxes import State
from mfpl.discretization.laws.law import Law
from mfpl.discretization.reconstruction import TINY
from mfpl.discretization.space import NODES, Space
from mfpl.equations import SOUND, Slope
from mfpl.ir import Value

SONIC = 0.1  # waves below this fraction of the fastest speed do not fully balance a slope


@dataclass
class Wave:
    """One wave at the faces +1/2 along `axis`, which carries the jump `strength * direction`."""

    axis: int
    speed: Value
    speed_difference: Value  # the speed to the right of the face, less that to the left
    strength: Value
    direction: Sequence[Value | float]
    image: Sequence[Value] = ()  # the Jacobian times the direction, if that is no eigenvector
    speed_jump: Value = field(init=False)  # the sum of |speed_difference| over all waves

    expansion: Value = field(init=False)  # the same sum with their signs

    def get_upwind_strength(self, offset: int) -> Value:
        """Return the strength at the face `offset` cells downwind, or upwind if it is negative."""
        ahead, behind = (self.strength.shift_along(self.axis, k) for k in (offset, -offset))
        return self.speed.select(ahead, behind) if offset else self.strength


class Faces:
    """The fluxes and waves of `law` at the faces +1/2 along `axis`, for the state of `space`."""

    def __init__(self, law: Law, space: Space, axis: int) -> None:
        self.law, self.space, self.axis = law, space, axis
        self.flux, self.structure = law.fluxes[axis], None if law.scalar else law.waves[axis]
        self.left, self.right = space.state, [u.shift_along(axis, 1) for u in space.state]
        self.jumps = [b - a for a, b in zip(self.left, self.right, strict=True)]
        self.mean = [
            ((a + b) / 2).materialize_value() for a, b in zip(self.left, self.right, strict=True)
        ]

    def evaluate_formula(self, formula: sp.Expr, state: State) -> Value:
        """Return the value of `formula` in `state`, with coordinates taken at the face."""
        faces = NODES if self.law.uniform else frozenset([self.axis])
        known: dict[sp.Symbol, Value] = {}
        for symbol, meaning in self.structure.variables.items() if self.structure else ():
            known[symbol] = self.space.record_expression(meaning, faces, state, known)
        return self.space.record_expression(formula, faces, state, known)

    def evaluate_both_sides(self, function: Callable[[State], Value]) -> tuple[Value, Value]:
        """Return `function` of the state to the left of the face, and of the state to the right."""
        left = function(self.left).materialize_value()
        return left, left.shift_along(self.axis, 1) if self.law.uniform else function(self.right)

    def compute_fastest_speed(self, state: State) -> Value:
        """Return a system's largest absolute wave speed in `state`, or a bound on it."""
        if self.structure is None:
            return self.flux.bound_speed(state, self.evaluate_formula)
        reach: dict[sp.Expr, bool] = {}  # per middle speed, whether sound goes out from it
        for speed in self.structure.speeds:
            reach.setdefault(speed.subs(SOUND, 0), speed.has(SOUND))
        sizes = (
            abs(self.evaluate_formula(v, state)) + self.evaluate_formula(SOUND * int(s), state)
            for v, s in reach.items()
        )
        return reduce(Value.maximum, sizes)

    @cached_property
    def fastest(self) -> Value:
        """The largest absolute wave speed at each face."""
        if not self.law.scalar:
            return Value.maximum(*self.evaluate_both_sides(self.compute_fastest_speed))
        states = [self.left[0], self.right[0]]
        if not self.law.uniform and len(self.law.bounds) == 2:  # any state may arise at once
            states = [self.space.graph.wrap_constant(bound) for bound in self.law.bounds]
        return self.flux.find_fastest_speed(states[0], states[1], self.evaluate_formula)

    @cached_property
    def safe(self) -> list[Value]:
        """Each field's first-order flux: Godunov's for a scalar, and Rusanov's for a system."""
        if self.law.scalar:
            return [
                self.flux.compute_godunov_flux(self.left[0], self.right[0], self.evaluate_formula)
            ]
        return [f - v for f, v in zip(self._central, self._viscosity, strict=True)]

    def compute_antidiffusive_flux(
        self, ratio: Value, limited: Callable[[Wave], Value]
    ) -> list[Value]:
        """Return each field's limited Lax-Wendroff flux minus the first-order flux `safe`.

        `ratio` is dt / dx, and `limited(wave)` gives half the wave's limited strength.
        """
        total = [self.space.graph.wrap_constant(0.0)] if self.law.scalar else self._viscosity
        return sum_limited_waves(
            total, self.waves, self.speed_jump, ratio, limited, not self.law.scalar
        )

    @cached_property
    def slope_source(self) -> list[Value]:
        """Each field's source from slopes, such as a bed's, between the cell centres, times dx."""
        sources = self.law.slopes.get(self.axis, (sp.S.Zero,) * len(self.left))
        slopes = {s: sp.Dummy() for s in sorted(sp.Tuple(*sources).atoms(Slope), key=str)}
        known = {symbol: self._compute_slope(s.args[1]) for s, symbol in slopes.items()}
        dx, faces = self.space.grid.axes[self.axis].dx, frozenset([self.axis])
        return [
            dx * self.space.record_expression(s.xreplace(slopes), faces, self.mean, known)
            for s in sources
        ]

    @cached_property
    def waves(self) -> list[Wave]:
        """The waves into which the jump at each face decomposes."""
        if self.law.scalar:
            return [self._build_wave(self.flux.jacobian[0], self.jumps[0], [1.0])]
        if (structure := self.structure) is None:
            return self._build_outer_waves()
        waves = []
        for k, formula in enumerate(structure.speeds):
            row = [self.evaluate_formula(entry, self.mean) for entry in structure.left[k, :]]
            strength, source_strength = (
                _compute_dot(row, vector) for vector in (self.jumps, self.slope_source)
            )
            direction = [self.evaluate_formula(entry, self.mean) for entry in structure.right[:, k]]
            waves.append(wave := self._build_wave(formula, strength, direction))
            if source_strength.terms:  # subtract the part of the jump that balances the source
                slow = SONIC * self.fastest
                held = source_strength * wave.speed / (wave.speed * wave.speed).maximum(slow * slow)
                wave.strength = (strength - held).materialize_value()
                wave.speed_difference *= abs(wave.strength) / (
                    abs(wave.strength) + abs(held) + TINY
                )
        return waves

    @cached_property
    def speed_jump(self) -> Value:
        """The sum over all waves of the absolute speed difference across the face."""
        return reduce(
            Value.__add__, (abs(wave.speed_difference) for wave in self.waves)
        ).materialize_value()

    def _build_wave(
        self, speed: sp.Expr, strength: Value, direction: Sequence[Value | float]
    ) -> Wave:
        left, right = self.evaluate_both_sides(lambda state: self.evaluate_formula(speed, state))
        return Wave(
            self.axis,
            self.evaluate_formula(speed, self.mean).materialize_value(),
            right - left,
            strength.materialize_value(),
            direction,
        )

    def _build_outer_waves(self) -> list[Wave]:
        """Return Harten, Lax and van Leer's two waves per field, for unknown eigenvectors."""

        def bound_outer_speed(sign: int) -> tuple[Value, Value]:
            return self.evaluate_both_sides(
                lambda u: _compute_dot(
                    [1.0, sign], self.flux.bound_speed_range(u, self.evaluate_formula)
                )
            )

        lows = bound_outer_speed(-1)
        highs = bound_outer_speed(1)
        low = Value.minimum(*lows)
        high = Value.maximum(*highs)
        waves = []
        for f, (jump, (left, right)) in enumerate(zip(self.jumps, self._fluxes, strict=True)):
            slow = (high * jump - (right - left)) / (high - low).maximum(TINY)
            unit = [float(g == f) for g in range(len(self.jumps))]
            image = [self.evaluate_formula(entry, self.mean) for entry in self.flux.jacobian[:, f]]
            waves.append(Wave(self.axis, low, lows[1] - lows[0], slow, unit, image))
            waves.append(
                Wave(
                    self.axis,
                    high,
                    highs[1] - highs[0],
                    (jump - slow).materialize_value(),
                    unit,
                    image,
                )
            )
        return waves

    @cached_property
    def _fluxes(self) -> list[tuple[Value, Value]]:
        return [
            self.evaluate_both_sides(partial(self.evaluate_formula, formula))
            for formula in self.flux.formulas
        ]

    @cached_property
    def _central(self) -> list[Value]:
        return [(left + right) / 2 for left, right in self._fluxes]

    @cached_property
    def _viscosity(self) -> list[Value]:
        return [0.5 * (self.fastest * jump) for jump in self.jumps]

    def _compute_slope(self, height: sp.Expr) -> Value:
        """Return the derivative of `height` at the face, from values sampled as the state is.

        Beyond an end they are extended as a field with zero-gradient or outflow ends is, if one
        exists.
        """
        space, axis = self.space, self.space.grid.axes[self.axis]
        positions = [space.graph.add_leaf("coordinate", a) for a in range(space.grid.dims)]
        mean = space.graph.wrap_constant(0.0)
        for offsets, weight in space.grid.iterate_quadrature():
            moved = {x: p + o for x, p, o in zip(self.law.axes, positions, offsets, strict=True)}
            mean += weight * space.record_expression(height, known=moved)
        for f, ends in enumerate(zip(*axis.ends, strict=True)):
            if all(end.kind in ("neumann", "outflow") and not end.value for end in ends):
                mean = space.graph.add_stage(mean, f, 0.0)
                break
        return (
            mean.materialize_value().shift_along(self.axis, 1) - mean.materialize_value()
        ) / axis.dx


def sum_limited_waves(
    total: list[Value],
    waves: Sequence[Wave],
    speed_jump: Value,
    ratio: Value,
    limited: Callable[[Wave], Value],
    upwinds: bool,
) -> list[Value]:
    """Return `total` plus each wave's limited flux, and its viscosity if `upwinds`."""
    for wave in waves:
        wave.speed_jump = speed_jump
        wave.expansion = reduce(Value.__add__, (other.speed_difference for other in waves))
        size = abs(wave.speed)
        half = limited(wave)
        flux = size * half if wave.image else size * (1 - size * ratio) * half
        if wave.image:
            moved = (ratio * wave.speed * half).materialize_value()
            total = [x - moved * part for x, part in zip(total, wave.image, strict=True)]
        if upwinds:  # Harten and Hyman's viscosity opens a sonic rarefaction
            flux -= 0.5 * (size.maximum(wave.speed_difference / 2) * wave.strength)
        total = [
            x + flux.materialize_value() * part
            for x, part in zip(total, wave.direction, strict=True)
        ]
    return total


def _compute_dot(row: Sequence[Value | float], vector: Sequence[Value]) -> Value:
    products = [x * weight for weight, x in zip(row, vector, strict=True)]
    return sum(products[1:], products[0])
