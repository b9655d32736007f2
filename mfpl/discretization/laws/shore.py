"""Shallow water with dry cells: a well-balanced scheme that keeps the depth non-negative.

The first-order flux is HLL's, between hydrostatically reconstructed depths (Audusse et al., 2004),
with the force on thin layers of Chen and Noelle (2017). Where both cells of a face are wet, waves
in the surface height and the discharge correct it to second order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

from mfpl.discretization.fluxes import State
from mfpl.discretization.laws import convex
from mfpl.discretization.laws.faces import Wave, sum_limited_waves
from mfpl.discretization.laws.water import Water
from mfpl.discretization.laws.wave_step import KEPT, WaveScheme
from mfpl.discretization.reconstruction import TINY
from mfpl.discretization.space import Space
from mfpl.ir import Value

DRY_DEPTH = 1e-10  # below which a cell has no velocity
DRY_SHARE = 1e-4  # or below this share of the bed's steps around it
MAX_FROUDE = 4.0  # beyond it, no correction makes a cell faster than its neighbours


class WaterCells:
    """The depth, velocities and bed of the state of `space`."""

    def __init__(self, water: Water, space: Space) -> None:
        self.water, self.graph = water, space.graph
        self.gravity = space.record_expression(water.gravity)
        self.steps = _record_bed_steps(water, space)
        around = (
            abs(step) + abs(step).shift_along(a, -1)
            for a, step in enumerate(self.steps)
            if step.terms
        )
        self.dry_depth = sum(
            (DRY_SHARE * x for x in around), self.graph.wrap_constant(DRY_DEPTH)
        ).materialize_value()
        self.depth = space.state[water.depth].maximum(0.0)
        inverse = (self.depth - self.dry_depth).select(1.0 / self.depth.maximum(DRY_DEPTH), 0.0)
        self.velocities = [space.state[k] * inverse for k in water.discharges]
        self.celerity = (self.gravity * self.depth).sqrt()

    def get_speed(self, axis: int) -> Value:
        """Return the fastest wave's speed along `axis`."""
        return abs(self.velocities[axis]) + self.celerity


class ShoreFaces:
    """The fluxes at the faces +1/2 along `axis`, each a list over the fields.

    A flux has two forms, for the cell that it leaves and the one that it enters. Each is less that
    cell's own pressure, which cancels between its faces.
    """

    def __init__(self, cells: WaterCells, axis: int) -> None:
        self.cells, self.axis, self.step = cells, axis, cells.steps[axis]
        self.depths, self.celerities = map(self._get_sides, (cells.depth, cells.celerity))
        self.velocities = list(map(self._get_sides, cells.velocities))
        self.reconstructed = self.depths
        if self.step.terms:
            rises = (self.step.maximum(0.0), (-self.step).maximum(0.0))
            self.reconstructed = [
                (h - rise).maximum(0.0) for h, rise in zip(self.depths, rises, strict=True)
            ]

    @cached_property
    def safe(self) -> tuple[list[Value], list[Value]]:
        """The first-order flux."""
        (left, right), (u, v), (c, d) = (
            self.reconstructed,
            self.velocities[self.axis],
            self.celerities,
        )
        slow, fast = (u - c).minimum(v - d).minimum(0.0), (u + c).maximum(v + d).maximum(0.0)
        inverse = 1.0 / (fast - slow + TINY)
        outward, inward = fast * inverse * (u - slow) * left, slow * inverse * (fast - v) * right
        gravity = self.cells.gravity
        pressure_jump = 0.5 * (gravity * ((right - left) * (right + left)))
        forces = [-(slow * inverse) * pressure_jump, -(fast * inverse) * pressure_jump]
        if self.step.terms:
            drops = (-self.step - self.depths[1], self.step - self.depths[0])
            forces = [
                f - gravity * (h * drop.maximum(0.0))
                for f, h, drop in zip(forces, self.depths, drops, strict=True)
            ]
            # A step that no water passes is a wall, which slows the flow towards it.
            impacts = (c * u.maximum(0.0), d * (-v).maximum(0.0))
            sides = zip(forces, self.reconstructed, self.depths, impacts, strict=True)
            forces = [f + passing.select(0.0, h * impact) for f, passing, h, impact in sides]
        flux = self.order_fields(
            outward + inward, [outward * a + inward * b for a, b in self.velocities]
        )
        return self._add_forces(flux, forces)

    def compute_antidiffusive_flux(
        self, ratio: Value, limited: Callable[[Wave], Value]
    ) -> tuple[list[Value], list[Value]]:
        """Return the limited Lax-Wendroff flux minus `safe`. `ratio` is dt / dx."""
        cells, axis, step = self.cells, self.axis, self.step
        (left, right), (c, d) = self.depths, self.celerities
        wetness = Value.minimum(*self._get_sides(cells.depth - cells.dry_depth))
        wet = wetness.minimum(Value.minimum(*self.reconstructed)).select(1.0, 0.0)
        share = c / (c + d + TINY)  # of Roe's average
        means = [(b + share * (a - b)).materialize_value() for a, b in self.velocities]
        weight = (cells.gravity * (0.5 * (left + right))).materialize_value()
        u, celerity = means[axis], weight.maximum(TINY).sqrt()
        flows = [(left * a, right * b) for a, b in self.velocities]
        rise, *jumps = (wet * x for x in (right - left + step, *(b - a for a, b in flows)))
        skew = (jumps[axis] - u * rise) / celerity
        opening = self.velocities[axis][1] - self.velocities[axis][0]
        # At rest over a bed the wave speeds jump, but no wave is there.
        spreading = (d - c) * (abs(rise) / (abs(rise) + abs(step) + TINY)) if step.terms else d - c
        waves = [
            Wave(
                axis,
                (u + sign * celerity).materialize_value(),
                wet * (opening + sign * spreading),
                (0.5 * (rise + sign * skew)).materialize_value(),
                self.order_fields(
                    1.0, [x + sign * celerity if b == axis else x for b, x in enumerate(means)]
                ),
            )
            for sign in (-1, 1)
        ]
        for b in (b for b in range(len(means)) if b != axis):
            direction = self.order_fields(0.0, [float(k == b) for k in range(len(means))])
            waves.append(
                Wave(
                    axis,
                    u,
                    wet * opening,
                    (jumps[b] - means[b] * rise).materialize_value(),
                    direction,
                )
            )
        self.speed_jump = reduce(
            Value.__add__, (abs(w.speed_difference) for w in waves)
        ).materialize_value()
        (outflow, inflow), drift = flows[axis], 0.5 * (ratio * (u * (u * step)))
        central = self.order_fields(
            0.5 * (outflow + inflow) - drift,
            [
                0.5 * (outflow * a + inflow * b) - drift * (mean * (1 + (k == axis)))
                for k, ((a, b), mean) in enumerate(zip(self.velocities, means, strict=True))
            ],
        )
        flux = sum_limited_waves(central, waves, self.speed_jump, ratio, limited, upwinds=True)
        force = 0.5 * (weight * rise) - 0.25 * (ratio * (cells.gravity * (jumps[axis] * step)))
        leaving, entering = (
            [(wet * (a - b)).materialize_value() for a, b in zip(high, low, strict=True)]
            for high, low in zip(self._add_forces(flux, [force, -force]), self.safe, strict=True)
        )
        return leaving, entering

    def _get_sides(self, values: Value) -> list[Value]:
        values = values.materialize_value()
        return [values, values.shift_along(self.axis, 1)]

    def order_fields[T](self, depth: T, discharges: list[T]) -> list[T]:
        water = self.cells.water
        by_index = dict(zip((water.depth, *water.discharges), (depth, *discharges), strict=True))
        return [by_index[k] for k in sorted(by_index)]

    def _add_forces(
        self, flux: list[Value], forces: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        normal = self.cells.water.discharges[self.axis]
        flux = [x.materialize_value() for x in flux]
        leaving, entering = (
            [(x + f if k == normal else x).materialize_value() for k, x in enumerate(flux)]
            for f in forces
        )
        return leaving, entering


@dataclass(frozen=True)
class ShoreScheme(WaveScheme):
    """The wave scheme for a law that has a `shore`."""

    @property
    def water(self) -> Water:
        assert self.law.shore is not None
        return self.law.shore

    def compute_cell_speed(self, space: Space) -> Value:
        cells = WaterCells(self.water, space)
        return reduce(
            Value.maximum, (cells.get_speed(a) * self.get_aspect_ratio(a) for a in self.law.fluxes)
        )

    def compute_face_speed(self, space: Space, axis: int) -> Value:
        speed = WaterCells(self.water, space).get_speed(axis).materialize_value()
        return speed.maximum(speed.shift_along(axis, 1))

    def compute_speed_jump(self, space: Space, axis: int) -> Value:
        faces = ShoreFaces(WaterCells(self.water, space), axis)
        faces.compute_antidiffusive_flux(space.graph.wrap_constant(0.0), lambda wave: wave.strength)
        return faces.speed_jump

    def advance_along(self, space: Space, axis: int, ratio: Value) -> list[Value]:
        water, cells = self.water, WaterCells(self.water, space)
        faces = ShoreFaces(cells, axis)
        # A dry cell's discharge is dropped.
        state = faces.order_fields(cells.depth, [cells.depth * u for u in cells.velocities])
        new = [
            (u + ratio * (entering.shift_along(axis, -1) - leaving)).materialize_value()
            for u, leaving, entering in zip(state, *faces.safe, strict=True)
        ]
        if limiter := self.limiter:
            flow, celerity = (
                reduce(
                    Value.maximum, (x.materialize_value().shift_along(axis, k) for k in (-1, 0, 1))
                )
                for x in (reduce(Value.maximum, map(abs, cells.velocities)), cells.celerity)
            )
            fastest = (flow + celerity).minimum(MAX_FROUDE * celerity).maximum(flow)

            def compute_margin(u: State) -> Value:
                flow = reduce(Value.maximum, (abs(u[k]) for k in water.discharges))
                return fastest * u[water.depth] - flow

            sides = faces.compute_antidiffusive_flux(ratio, lambda wave: limiter(wave, ratio))
            leaving, entering = ([ratio * x for x in side] for side in sides)
            limits = [
                convex.Limit(lambda u: u[water.depth], (1 - KEPT[True]) * new[water.depth]),
                convex.Limit(compute_margin, compute_margin(new)),
            ]
            new = convex.apply_convex_limiting(new, leaving, limits, axis, entering)
        return self.restore_state(new, cells.dry_depth)

    def regularize_state(self, state: State) -> list[Value]:
        return [u.maximum(DRY_DEPTH) if k == self.water.depth else u for k, u in enumerate(state)]

    def restore_state(self, state: State, dry_depth: Value | float = DRY_DEPTH) -> list[Value]:
        depth = state[self.water.depth].maximum(0.0)
        return [
            depth if k == self.water.depth else (depth - dry_depth).select(u, 0.0)
            for k, u in enumerate(state)
        ]

    def list_source_rates(self, space: Space) -> list[Value]:
        """Friction has no bound at a shore, and is integrated implicitly; so only growth counts."""
        return [rate.maximum(0.0) for rate in super().list_source_rates(space)]


def _record_bed_steps(water: Water, space: Space) -> list[Value]:
    """Return the bed's rise at the faces +1/2 along each axis.

    The bed is extended as the depth is, but is level beyond an end where the depth is given.
    """
    graph, grid = space.graph, space.grid
    if not water.bed:
        return [graph.wrap_constant(0.0)] * grid.dims
    unused = [graph.wrap_constant(0.0)] * len(grid.list_computed_ends(water.depth))
    bed, one, zero = (
        graph.add_stage(space.record_expression(x), water.depth, 0.0, unused)
        for x in (water.bed, water.bed**0, 0 * water.bed)
    )
    steps = []
    for a, axis in enumerate(grid.axes):
        step = bed.shift_along(a, 1) - bed
        if any(side[water.depth].kind in ("dirichlet", "inflow") for side in axis.ends):
            inside = (one - zero).materialize_value()
            step = inside.minimum(inside.shift_along(a, 1)).select(step, 0.0)
        steps.append(step.materialize_value())
    return steps
