"""The one-step scheme for a conservation law: limited waves, one axis after the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np
import sympy as sp

from mfpl.discretization.fluxes import State
from mfpl.discretization.laws import convex
from mfpl.discretization.laws.faces import Faces, Wave
from mfpl.discretization.laws.law import Law, recognize_law
from mfpl.discretization.reconstruction import limit_monotonised
from mfpl.discretization.space import NODES, Space
from mfpl.discretization.time_stepping import build_space
from mfpl.equations import Condition, Equation, Field, Medium, average_media
from mfpl.errors import InputError
from mfpl.ir import (
    LAST_COURANT,
    SLOWEST,
    AdaptiveSubstepping,
    Array,
    Evaluator,
    Graph,
    Grid,
    Margin,
    NodeArray,
    Step,
    Value,
)
from mfpl.method import Method

COURANT = 0.9
KEPT = {True: 0.05, False: 1e-9}  # the fraction of the first-order margin to keep, by strictness
CANCELLED = 1e-10  # the fraction of a term's magnitude that a margin reserves for round-off
# Maps a wave and dt / dx to half the wave's limited strength.
Limiter = Callable[[Wave, Value], Value]


def apply_mc_limiter(wave: Wave, _ratio: Value) -> Value:
    """Return half the strength of `wave`, limited by the monotonised central limiter."""
    return limit_monotonised(wave.get_upwind_strength(-1), wave.strength)


@dataclass(frozen=True)
class WaveScheme:
    """The wave propagation scheme for `equation` on `grid`; of first order without a `limiter`."""

    equation: Equation
    grid: Grid
    limiter: Limiter | None = None

    @cached_property
    def law(self) -> Law:
        """The equation as a conservation law; raises `InputError` if the scheme does not apply."""
        law = recognize_law(self.equation)
        if law is None or self.grid.computed < self.grid.size:
            raise InputError(
                "limited waves need a nonlinear conservation law of first order; and, with"
                " Dirichlet ends, values: averages"
            )
        return law

    def build_step(self, dt: float) -> Step:
        """Return the step that advances by `dt` with adaptive substepping."""
        sweep_count = dt * self.equation.typical_speed / (COURANT * self.grid.axes[0].dx) + 0.5
        sweeps = tuple(map(self._build_sweep, self.law.fluxes))
        return Step.from_substepping(
            AdaptiveSubstepping(self.build_speed_step(), sweeps, COURANT, max(sweep_count, 1.0)), dt
        )

    def build_speed_step(self) -> Step:
        """Return the step whose outputs are the speed that limits a sweep's length at each node.

        That is the fastest wave speed, rescaled to the first axis's dx, or the sources' rate times
        2 dx if that is larger.
        """
        space, law, speeds = self._build_state_space(), self.law, []
        ends = [end for axis in self.grid.axes for side in axis.ends for end in side]
        plain_ends = not any(end.value or end.kind == "inflow" for end in ends)
        if law.uniform and plain_ends and not law.scalar:
            speeds.append(self.compute_cell_speed(space))
        else:
            for axis in law.fluxes:
                speed = self.compute_face_speed(space, axis)
                speeds.append(
                    speed.maximum(speed.shift_along(axis, -1)) * self.get_aspect_ratio(axis)
                )
        speeds += [2 * self.grid.axes[0].dx * abs(rate) for rate in self.list_source_rates(space)]
        return self._finish_step([reduce(Value.maximum, speeds)] * len(law.fields))

    def find_largest_speed_jump(self, states: Array, forcing: Array | None) -> float:
        """Return the largest jump of the waves' Courant numbers across a face of `states`.

        `states` is shaped (samples, fields, *grid), and `forcing` (samples, parameters).
        """
        space = self._build_state_space()
        speed_jumps = (
            self.compute_speed_jump(space, a) * self.get_aspect_ratio(a) for a in self.law.fluxes
        )
        steps = (
            self._finish_step([reduce(Value.maximum, speed_jumps)] * len(space.state)),
            self.build_speed_step(),
        )
        speed_jump, speed = (
            Evaluator(s)(states, forcing=forcing).reshape(len(states), -1).max(1) for s in steps
        )
        return COURANT * float(np.max(speed_jump / np.maximum(speed, SLOWEST)))

    def build_margins(self, *extra_conditions: Condition) -> tuple[Margin, ...]:
        """Return a `Margin` for each condition of the law and each of `extra_conditions`."""

        def build_margin(condition: Condition) -> Margin:
            space = self._build_state_space()
            state = [space.graph.add_leaf("input", f) for f in range(len(space.state))]
            value = space.record_expression(condition.margin, NODES, state)
            return Margin(
                condition.text, condition.strict, self._finish_step([value] * len(space.state))
            )

        return tuple(map(build_margin, (*self.law.conditions, *extra_conditions)))

    def compute_cell_speed(self, space: Space) -> Value:
        """Return each cell's fastest wave speed over all axes, rescaled to the first axis's dx."""
        speeds = (
            Faces(self.law, space, a).compute_fastest_speed(space.state) * self.get_aspect_ratio(a)
            for a in self.law.fluxes
        )
        return reduce(Value.maximum, speeds)

    def compute_face_speed(self, space: Space, axis: int) -> Value:
        """Return the fastest wave speed at the faces +1/2 along `axis`."""
        return Faces(self.law, space, axis).fastest

    def compute_speed_jump(self, space: Space, axis: int) -> Value:
        """Return the summed jumps of the wave speeds at the faces +1/2 along `axis`."""
        return Faces(self.law, space, axis).speed_jump

    def list_source_rates(self, space: Space) -> list[Value]:
        """Return the derivative of each field's source by that field, where it is not 0."""
        rates = (
            source.diff(f) for f, source in zip(self.law.fields, self.law.sources, strict=True)
        )
        state = self.regularize_state(space.state)
        return [space.record_expression(rate, NODES, state) for rate in rates if rate]

    def regularize_state(self, state: State) -> list[Value]:
        """Return `state` as the sources read it."""
        return list(state)

    def restore_state(self, state: State) -> list[Value]:
        """Return `state` as the scheme stores it."""
        return list(state)

    def advance_along(self, space: Space, axis: int, ratio: Value) -> list[Value]:
        """Return the state of `space` after the fluxes along `axis`. `ratio` is dt / dx."""
        faces = Faces(self.law, space, axis)

        def limit_wave(wave: Wave) -> Value:
            return self.limiter(wave, ratio) if self.limiter else space.graph.wrap_constant(0.0)

        new = [
            (
                u
                + ratio
                * (
                    flux.shift_along(axis, -1)
                    - flux
                    + (slope_source.shift_along(axis, -1) + slope_source) / 2
                )
            ).materialize_value()
            for u, flux, slope_source in zip(
                space.state,
                _materialize_values(faces.safe),
                _materialize_values(faces.slope_source),
                strict=True,
            )
        ]
        if self.limiter or axis in self.law.slopes:  # only the upwind flux balances a slope
            moved = [ratio * flux for flux in faces.compute_antidiffusive_flux(ratio, limit_wave)]
            new = convex.apply_convex_limiting(
                new, moved, self._list_limits(space, new, axis), axis
            )
        return new

    def _build_sweep(self, axis: int) -> Step:
        """Return one sweep. Half of the sources comes before the first, and half after the last."""
        space, law = self._build_state_space(), self.law
        ratio = space.graph.add_leaf("ratio")
        half = ratio * (self.grid.axes[0].dx / 2)
        if axis == min(law.fluxes) and any(law.sources):
            sourced = self._integrate_sources(space, space.state, space.time, half)
            if not law.scalar:  # a source must not speed a wave up beyond this sweep's limit
                speed = self.compute_cell_speed(
                    Space(self.equation, space.method, self.grid, sourced, space.time)
                )
                pairs = zip(sourced, space.state, strict=True)
                sourced = [(LAST_COURANT - ratio * speed).select(u, before) for u, before in pairs]
            staged = [
                space.graph.add_stage(u, f, 0.0) if not self.grid.list_computed_ends(f) else u
                for f, u in enumerate(sourced)
            ]
            space = build_space(self.equation, space.method, self.grid, staged, 0, 0)
        new = self.advance_along(space, axis, ratio * self.get_aspect_ratio(axis))
        if axis == max(law.fluxes) and any(law.sources):
            new = self._integrate_sources(space, new, space.time + half, half)
        return self._finish_step(new)

    def _list_limits(self, space: Space, low: State, axis: int) -> list[convex.Limit]:
        """Return the limits on the correction to the first-order state `low` along `axis`."""
        if self.law.keeps_range:
            near = [space.state[0].shift_along(axis, k) for k in (-1, 0, 1)]
            return [
                convex.Limit(lambda u: u[0], low[0] - reduce(Value.minimum, near)),
                convex.Limit(lambda u: -u[0], reduce(Value.maximum, near) - low[0]),
            ]
        limits = []
        for condition in self.law.conditions:
            margin = partial(space.record_expression, condition.margin, NODES)
            capacity = (1 - KEPT[condition.strict]) * margin(low)
            if not self.law.is_linear(condition.margin):
                term = min(sp.Add.make_args(sp.expand(condition.margin)), key=sp.count_ops)
                capacity -= CANCELLED * abs(space.record_expression(term, NODES, low))
            limits.append(convex.Limit(margin, capacity))
        if self.limiter not in (None, apply_mc_limiter):
            limits += [self._build_speed_limit(space, low, axis, *flow) for flow in self.law.flows]
        return limits

    def _build_speed_limit(
        self, space: Space, low: State, axis: int, along: int, density: sp.Expr, flow: sp.Expr
    ) -> convex.Limit:
        """Return the limit that keeps |`flow`| / `density` below the fastest wave speed nearby.

        Without it, learned weights could empty a cell, and drive the time step to zero.
        """
        own = Faces(self.law, space, along).compute_fastest_speed(space.state).materialize_value()
        fastest = reduce(Value.maximum, (own.shift_along(axis, k) for k in (-1, 0, 1)))

        def build_margin(u: State) -> Value:
            return fastest * space.record_expression(density, NODES, u) - abs(
                space.record_expression(flow, NODES, u)
            )

        return convex.Limit(build_margin, build_margin(low))

    def _integrate_sources(
        self, space: Space, state: State, start: Value, dt: Value
    ) -> list[Value]:
        """Return `state` after the sources have acted for `dt` from the time `start`.

        A field's source reads the others at the midpoint. In the field itself the trapezoidal rule
        is linearized, because friction is stiff in a nearly empty cell.
        """
        middle = Space(self.equation, space.method, self.grid, state, start + dt / 2)

        def advance_field(f: int, others: State, span: Value) -> Value:
            if not (source := self.law.sources[f]):
                return state[f]
            at = self.regularize_state([*others[:f], state[f], *others[f + 1 :]])
            terms = (
                middle.record_expression(e, NODES, at)
                if e.has(Field, Medium)
                else middle.record_term(e)
                for e in sp.Add.make_args(source)
            )
            decay = -span * middle.record_expression(source.diff(self.law.fields[f]), NODES, at)
            change = span * reduce(Value.__add__, terms)
            return state[f] + (
                change / (1 + decay / 2).maximum(decay).maximum(0.5) if decay.terms else change
            )

        halfway = [advance_field(f, state, dt / 2) for f in range(len(state))]
        return self.restore_state([advance_field(f, halfway, dt) for f in range(len(state))])

    def get_aspect_ratio(self, axis: int) -> float:
        """Return the first axis's dx divided by that of `axis`."""
        return self.grid.axes[0].dx / self.grid.axes[axis].dx

    def _build_state_space(self) -> Space:
        """Return a `Space` for the input state of a new graph."""
        graph = Graph(self.grid.dims)
        state = [graph.add_leaf("input", f) for f in range(len(self.law.fields))]
        return build_space(self.equation, Method("central", 2, "euler"), self.grid, state, 0, 0)

    def _finish_step(self, outputs: State) -> Step:
        """Return the step that computes `outputs`, with constant extrapolation to ghost nodes."""
        step = Step(self.grid, 1.0, *outputs[0].graph.extract_assignments(outputs), closure=0)
        return replace(step, arrays=self._media) if step.has_operation("array") else step

    @cached_property
    def _media(self) -> tuple[NodeArray, ...]:
        return tuple(map(NodeArray, average_media(self.equation.media, self.grid.shape).values()))


def _materialize_values(values: State) -> list[Value]:
    return [value.materialize_value() for value in values]
