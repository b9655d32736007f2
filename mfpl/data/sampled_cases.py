"""Seeded members of a family of solutions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from mfpl.backends.runner import Boundary
from mfpl.data.random_fields import evaluate_random_field
from mfpl.equations import (
    TIME,
    Equation,
    Medium,
    Sampled,
    StateFamily,
    average_media,
    call_numpy,
    evaluate_expression,
)
from mfpl.errors import InputError
from mfpl.ir import Array, Grid

# Each set has a random stream of its own, so no set's size or use changes another.
SETS = ("train", "validation", "test", "unseen", "probe")


@dataclass(frozen=True)
class SampledCases:
    """Random draws from a `StateFamily`, which give initial and boundary values on any grid."""

    equation: Equation
    family: StateFamily
    parameters: Array  # (samples, the family's sampled parameters)
    seeds: Array  # of each sample's random fields

    @classmethod
    def draw_set(cls, equation: Equation, name: str, count: int, seed: int) -> SampledCases:
        """Return `count` cases of the set `name`, one of `SETS`, drawn reproducibly from `seed`."""
        family = equation.families["unseen" if name == "unseen" else "training"]
        low, high = np.reshape(list(family.sample.values()), (-1, 2)).T
        rng = np.random.default_rng([seed, SETS.index(name)])
        values = rng.uniform(low, high, (count, len(low)))
        for k, key in enumerate(family.sample):
            if key in equation.ranges and 0 < low[k] < high[k]:  # sample log-uniformly
                values[:, k] = low[k] * (high[k] / low[k]) ** (
                    (values[:, k] - low[k]) / (high[k] - low[k])
                )
        seeds = np.random.default_rng([seed, SETS.index(name), 1]).integers(2**62, size=count)
        return cls(equation, family, values, seeds)

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, samples: slice) -> SampledCases:
        return replace(self, parameters=self.parameters[samples], seeds=self.seeds[samples])

    @property
    def forcing(self) -> Array | None:
        """The values of `equation.forcing`, shaped (samples, parameters); None if it is empty."""
        equation = self.equation
        columns = dict(zip(self.family.sample, self.parameters.T, strict=True))
        for name, (field, axis, side) in equation.inflows.items():
            # The value is the same all over its face.
            point = [
                np.array(span[side if a == axis else 0])
                for a, span in enumerate(equation.domain.values())
            ]
            columns[name] = self._evaluate_formulas(
                self.family.boundary_values, point, np.zeros(())
            )[:, field]
        return np.stack([columns[k] for k in equation.forcing], 1) if equation.forcing else None

    def get_initial_states(self, grid: Grid) -> Array:
        """Return the initial states on `grid`, shaped (samples, fields, *grid)."""
        return self._evaluate_on_grid(self.family.initial, grid, np.zeros(1), "initial")[:, 0]

    def evaluate_exact(self, grid: Grid, times: Array) -> Array:
        """Return the exact solutions at `times`, shaped (samples, times, fields, *grid)."""
        assert self.family.exact is not None
        return self._evaluate_on_grid(self.family.exact, grid, times, "exact")

    def build_boundary(self, grid: Grid, dt: float) -> Boundary | None:
        """Return a function for the Dirichlet values, or None if `grid` has no such nodes.

        It maps `first` and `stop` to the values after each of those steps of length `dt`, shaped
        (samples, steps, fields, Dirichlet nodes).
        """
        points = grid.get_dirichlet_points().T
        if not points.size:
            return None

        def evaluate_boundary(first: int, stop: int) -> Array:
            times = dt * np.arange(first + 1, stop + 1)
            # Time comes last while computing: NumPy is slow over a short last axis.
            table = self._evaluate_formulas(
                self.family.boundary_values, list(points[..., None]), times
            )
            return table.transpose(0, 3, 1, 2)

        return evaluate_boundary

    def _evaluate_on_grid(
        self, formulas: tuple[sp.Expr, ...], grid: Grid, times: Array, key: str
    ) -> Array:
        """Return `formulas` as point values or cell averages, as (samples, times, fields, *grid).

        `key` names the equation's entry in the error for non-finite values.
        """
        varies = any(formula.free_symbols for formula in formulas)
        rule = grid.iterate_quadrature() if varies else [((0.0,) * grid.dims, 1.0)]
        times = times.reshape(-1, *[1] * grid.dims)
        depth, bed = self.equation.bed or (0, sp.S.Zero)
        media = (
            average_media(self.equation.media, grid.shape)
            if sp.Tuple(*formulas, bed).has(Medium)
            else {}
        )

        def evaluate_at(offsets: tuple[float, ...], own: tuple[sp.Expr, ...]) -> Array:
            lines = (a.get_coordinates() + x for a, x in zip(grid.axes, offsets, strict=True))
            return self._evaluate_formulas(own, list(np.ix_(*lines)), times, media)

        total: Array = np.zeros(())
        if not bed:
            for offsets, weight in rule:
                total = total + weight * evaluate_at(offsets, formulas)
        else:
            total = _average_over_bed(evaluate_at, formulas, grid, depth, bed)
        if not np.isfinite(total).all():
            raise InputError(f"equation.{key} is not finite everywhere in the domain")
        return np.ascontiguousarray(total.swapaxes(1, 2))

    def _evaluate_formulas(
        self,
        formulas: tuple[sp.Expr, ...],
        coordinates: list[Array],
        times: Array,
        media: dict[str, Array] | None = None,
    ) -> Array:
        """Return `formulas`, shaped (samples, fields, *broadcast of `coordinates` and `times`)."""
        shape = np.broadcast_shapes(times.shape, *(x.shape for x in coordinates))
        known = {TIME: times, **dict(zip(self.equation.axes, coordinates, strict=True))}
        known |= {Medium(name): values for name, values in (media or {}).items()}
        for name, column in zip(self.family.sample, self.parameters.T, strict=True):
            known[Sampled(name)] = column.reshape(-1, *[1] * len(shape))
        values = np.empty((len(self), len(formulas), *shape))
        fields = dict[tuple[Any, Any], Array]()

        def call_function(op: str, *args: Any) -> Any:
            if op != "random_field":
                return call_numpy(op, *args)
            if (key := (args[0], args[1])) not in fields:
                seeds = [(seed, int(args[1])) for seed in self.seeds.tolist()]
                field = evaluate_random_field(self.equation, args[0], seeds, args[2:])
                fields[key] = np.expand_dims(field, tuple(range(1, len(shape) + 2 - field.ndim)))
            return fields[key]

        with np.errstate(all="ignore"):
            for f, formula in enumerate(formulas):
                values[:, f] = evaluate_expression(formula, known.__getitem__, call_function)
        return values


def _average_over_bed(
    evaluate_at: Callable[[tuple[float, ...], tuple[sp.Expr, ...]], Array],
    formulas: tuple[sp.Expr, ...],
    grid: Grid,
    depth: int,
    bed: sp.Expr,
) -> Array:
    """Return the cell averages of `formulas`, with the field `depth` above the scheme's bed.

    That is the bed at the cell's centre. The surface is the mean over the cell, but no higher than
    the mean over its wet part; so a lake at rest is level, up to its shores.
    """
    total, wet_surface, wet_share = list[Array](np.zeros(3))
    for offsets, weight in grid.iterate_quadrature():
        values = evaluate_at(offsets, (*formulas, bed))
        wet = weight * (values[:, depth] > 0)
        total, wet_share = total + weight * values, wet_share + wet
        wet_surface = wet_surface + wet * (values[:, depth] + values[:, -1])
    surface = np.minimum(total[:, depth] + total[:, -1], wet_surface / np.maximum(wet_share, 1e-9))
    height = np.maximum(surface - evaluate_at((0.0,) * grid.dims, (bed,))[:, 0], 0) * (
        wet_share > 0
    )
    total[:, depth] = np.where(total[:, depth] < 0, total[:, depth], height)  # refused later
    return total[:, :-1]
