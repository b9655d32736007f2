"""One time step of a scheme."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from mfpl.errors import InputError
from mfpl.ir.assignment import ARITY, Assignment, Op, Shift
from mfpl.ir.graph import Graph, Value
from mfpl.ir.grid import Array, Grid
from mfpl.ir.node_array import NodeArray
from mfpl.ir.schedule import Schedule, build_schedule

EdgeWeights = tuple[tuple[tuple[tuple[float, ...], ...], ...], ...]

LAST_COURANT = 0.99
SLOWEST = 1e-30  # the lower bound on the wave speed, for a state at rest
SHORTEST = 4e-7  # least fraction of the remaining time per sweep, so that float32 still advances


def expand_edge_datum(datum: Array, levels: int, width: int) -> Array:
    """Repeat `datum`, shaped (side, fields), to match the result of `gather_edge_inputs`.

    The result is shaped (side, levels * fields * width + fields).
    """
    return np.hstack([np.tile(datum.repeat(width, 1), levels), datum])


@dataclass(frozen=True)
class AdaptiveSubstepping:
    """Sweeps, one per axis, that run in turn until the step's time `dt` has elapsed.

    The largest value of `speed` limits the length of each. The first runs at the Courant number
    `courant`; each later one advances to the time of the one before, up to `LAST_COURANT`.
    """

    speed: Step
    sweeps: tuple[Step, ...]
    courant: float
    sweep_count: float  # the number of times that each sweep runs in a typical step

    @property
    def courants(self) -> list[float]:
        """The largest Courant number allowed for each sweep."""
        return [self.courant, *[LAST_COURANT] * (len(self.sweeps) - 1)]


@dataclass(frozen=True)
class Step:
    """A map from a state to the next.

    The state has `levels * fields` channels, the newest time level first. `outputs` names the
    assignment that gives each new field; the older levels move down by one.

    `edges[side][field][row]` are one-sided weights, added to the nodes at the ends of a bounded
    1D grid. They apply to the result of `gather_edge_inputs`.
    `closure` is the degree of the ghost nodes' polynomial.
    `inner` is a shorter step that runs `repeats` times first, for the `advanced` leaves.
    With `substepping`, its sweeps are the whole step, and `dt` may be changed at will.
    `arrays` hold a value per node each; a step with arrays is bound to its grid. Beyond an end they
    are 0, or mirrored if `closure` is 0.
    """

    grid: Grid
    dt: float
    assignments: tuple[Assignment, ...]
    outputs: tuple[int, ...]
    levels: int = 1
    closure: int = 1
    edges: EdgeWeights = ()
    inner: Step | None = None
    repeats: int = 0
    arrays: tuple[NodeArray, ...] = ()
    substepping: AdaptiveSubstepping | None = None
    edge_datum: tuple[tuple[float, ...], ...] = ()  # per side and field; `edges` read u minus it

    @classmethod
    def from_graph(cls, graph: Graph, outputs: Sequence[Value], grid: Grid, dt: float) -> Step:
        """Return the step of length `dt` on `grid` whose new fields are `outputs` of `graph`."""
        arrays = tuple(map(NodeArray, graph.arrays))
        return cls(grid, dt, *graph.extract_assignments(outputs), arrays=arrays)

    @classmethod
    def from_substepping(cls, substepping: AdaptiveSubstepping, dt: float) -> Step:
        """Return the step that advances by `dt` with the sweeps of `substepping`."""
        first = substepping.sweeps[0]
        arrays = max((part.arrays for part in (substepping.speed, *substepping.sweeps)), key=len)
        return replace(first._build_pass_through(), dt=dt, substepping=substepping, arrays=arrays)

    def build_static_planes(self, halo: int) -> Array:
        """Return the coordinates, then the arrays, shaped (count, *grid with `halo` ghosts)."""
        values = np.array([array.values for array in self.arrays])
        values = values.reshape(len(self.arrays), *self.grid.shape)
        for a, axis in enumerate(self.grid.axes, start=1):
            widths = [(halo, halo) if b == a else (0, 0) for b in range(values.ndim)]
            mode: Any = "wrap" if axis.periodic else "constant" if self.closure else "symmetric"
            values = np.pad(values, widths, mode if values.size else "constant")
        return np.concatenate([self.grid.build_mesh(halo), values])

    @property
    def fields(self) -> int:
        """The number of fields in one time level."""
        return len(self.outputs)

    @property
    def channels(self) -> int:
        """The number of channels in the state: `levels * fields`."""
        return self.levels * self.fields

    @property
    def edge_width(self) -> int:
        """The number of nodes that `edges` read at each end; 0 without `edges`."""
        return (len(self.edges[0][0][0]) - self.fields) // self.channels if self.edges else 0

    @property
    def edge_offsets(self) -> Array:
        """The values subtracted from the result of `gather_edge_inputs`, shaped (side, inputs)."""
        datum = np.array(self.edge_datum or np.zeros((2, self.fields)))
        return expand_edge_datum(datum, self.levels, self.edge_width)

    @property
    def parts(self) -> tuple[Step, ...]:
        """This step, followed by its inner step or by its speed step and sweeps."""
        if self.substepping:
            return (self, self.substepping.speed, *self.substepping.sweeps)
        return (self, self.inner) if self.inner else (self,)

    @property
    def linear(self) -> bool:
        """Whether the step is linear with constant coefficients, apart from uniform sources."""
        varying = (a for i, a in enumerate(self.assignments) if i not in self.plan.scalars)
        return all(a.op in ("input", "sum", "stage") for a in varying)

    @property
    def finite(self) -> bool:
        """Whether all weights and constants of the step and its parts are finite."""
        numbers = (w for p in self.parts for a in p.assignments for w in (a.value, *a.weights))
        return all(map(isfinite, numbers)) and bool(np.isfinite(self.edges).all())

    @cached_property
    def positional(self) -> bool:
        """Whether the step reads the nodes' coordinates, or arrays."""
        return self.has_operation("coordinate") or bool(self.arrays)

    def has_operation(self, op: Op) -> bool:
        """Return whether this step or one of its parts has an assignment of the kind `op`."""
        return any(a.op == op for part in self.parts for a in part.assignments)

    @cached_property
    def plan(self) -> Schedule:
        """The schedule that orders the assignments into passes over the grid."""
        return build_schedule(self.assignments, self.outputs, self.grid.dims)

    @property
    def halo(self) -> int:
        """The number of ghost nodes that the step and its parts need at each end of an axis."""
        return max(part.plan.halo for part in self.parts)

    @property
    def speeds(self) -> Array:
        """Per axis, the nodes that information can travel in one step, ignoring adaptive sweeps."""
        inner = self.repeats * self.inner.speeds if self.inner else np.zeros(self.grid.dims, int)
        return np.asarray(sum((group.reach for group in self.plan.passes), inner))

    @property
    def speed(self) -> int:
        """The largest of `speeds`."""
        return int(self.speeds.max())

    @property
    def min_nodes(self) -> int:
        """The smallest number of nodes per axis on which the step is defined."""
        if self.grid.periodic:
            return self.halo + 1
        return max(self.halo + 1, self.closure + 1, self.edge_width, 3)

    @cached_property
    def flops(self) -> int:
        """The FLOPs of one step on the whole grid, excluding `setup_flops`."""
        plan, costs = self.plan, [assignment.flops for assignment in self.assignments]
        static = sum(costs[i] for group in plan.setup for i in group.members)
        scalars = sum(costs[i] for i in plan.scalars)
        own = self.grid.computed * (sum(costs) - scalars - static) + scalars
        inner = self.repeats * self.inner.flops if self.inner else 0
        if substepping := self.substepping:
            inner = round(
                substepping.sweep_count
                * sum(s.flops + substepping.speed.flops for s in substepping.sweeps)
            )
        return own + inner + 2 * int(np.count_nonzero(self.edges))

    @property
    def setup_flops(self) -> int:
        """The FLOPs of the time-independent assignments, which run once per simulation."""
        setup = ((part, group) for part in self.parts for group in part.plan.setup)
        per_node = sum(part.assignments[i].flops for part, group in setup for i in group.members)
        return self.grid.size * per_node

    def resize_to(self, shape: tuple[int, ...]) -> Step:
        """Return this step on `shape` nodes; raise `InputError` if `arrays` prevent resizing."""
        if shape == self.grid.shape:
            return self
        if self.arrays:
            own, given = (" x ".join(map(str, s)) for s in (self.grid.shape, shape))
            raise InputError(
                f"this scheme has weights for its own {own} nodes, and cannot run on {given}"
            )
        return self.map_parts(lambda part: replace(part, grid=part.grid.resize_to(shape)))

    def map_parts(self, change: Callable[[Step], Step]) -> Step:
        """Return a copy with `change` applied to each of `parts`, this step included."""
        substepping = self.substepping and replace(
            self.substepping,
            speed=change(self.substepping.speed),
            sweeps=tuple(map(change, self.substepping.sweeps)),
        )
        return replace(
            change(self), inner=self.inner and change(self.inner), substepping=substepping
        )

    def repeat_step(self, count: int) -> Step:
        """Return one step that runs this one `count` times.

        The Dirichlet values in between are interpolated linearly in time.
        """
        if count == 1:
            return self
        return replace(self._build_pass_through(), dt=count * self.dt, inner=self, repeats=count)

    def _build_pass_through(self) -> Step:
        """Return a step on the same grid whose outputs are its `advanced` leaves."""
        graph = Graph(self.grid.dims)
        outputs = [graph.add_leaf("advanced", f) for f in range(self.fields)]
        return Step(self.grid, self.dt, *graph.extract_assignments(outputs), closure=self.closure)

    def record_into(
        self,
        graph: Graph,
        keep_stages: bool = True,
        fold: bool = True,
        parameters: Sequence[Value] = (),
        inputs: Sequence[Value] = (),
    ) -> list[Value]:
        """Record this step in `graph`, and return its outputs there.

        Without `keep_stages`, each stage is replaced by the value that it reads. With `fold`, sums
        merge into the sums that read them. `parameters` and `inputs` replace those leaves.
        """
        values: list[Value] = []
        for k, a in enumerate(self.assignments):
            reads = [values[i].shift_by(shift) for i, shift in a.reads]
            if a.op == "sum" and (fold or k in self.outputs):
                values.append(graph.combine_linearly(a.weights, reads) + a.value)
            elif a.op == "stage":
                values.append(
                    graph.add_stage(reads[0], a.index, a.value, reads[1:])
                    if keep_stages
                    else reads[0]
                )
            elif a.op == "input" and inputs:
                values.append(inputs[a.index])
            elif a.op == "parameter" and parameters:
                values.append(parameters[a.index])
            elif a.op in ARITY and parameters and fold:
                values.append(graph.fold_call(a.op, reads))
            else:
                values.append(
                    graph.add_assignment(replace(a, reads=tuple(x.get_read() for x in reads)))
                )
        return [values[i] for i in self.outputs]

    def substitute_parameters(
        self, parameters: Callable[[Graph], Sequence[Value]], fold: bool
    ) -> Step:
        """Return this step with its parameters replaced by the values `parameters(graph)`.

        With `fold`, constants merge into the stencil weights.
        """

        def substitute_part(part: Step) -> Step:
            graph = Graph(part.grid.dims)
            assignments, outputs = graph.extract_assignments(
                part.record_into(graph, True, fold, parameters(graph))
            )
            return replace(part, assignments=assignments, outputs=outputs)

        return self.map_parts(substitute_part).fold_if_cheaper()

    def bind_parameters(self, values: Sequence[float]) -> Step:
        """Return this step with the constants `values` as parameters, folded into its stencils."""
        return self.substitute_parameters(
            lambda graph: [graph.wrap_constant(x) for x in values], fold=True
        )

    @cached_property
    def folded(self) -> Step:
        """This linear step as one stencil per field, which is valid away from the boundaries."""
        graph = Graph(self.grid.dims)
        assignments, outputs = graph.extract_assignments(self.record_into(graph, keep_stages=False))
        return replace(self, assignments=assignments, outputs=outputs)

    def fold_if_cheaper(self) -> Step:
        """Return `folded` if it is the same map and costs no more FLOPs, else this step."""
        narrow = self.grid.dims == 1 or self.closure == 1  # wide 2D stencils only grow by folding
        foldable = self.linear and self.grid.periodic and narrow
        return min(self.folded, self, key=lambda step: step.flops) if foldable else self

    def extract_stencil(self) -> dict[Shift, Array]:
        """Return a linear step's weights by shift, each shaped (fields, channels)."""
        step = self.folded
        weights: dict[Shift, Array] = {}
        for field, output in enumerate(step.outputs):
            total = step.assignments[output]
            for weight, (source, shift) in zip(total.weights, total.reads, strict=True):
                matrix = weights.setdefault(shift, np.zeros((step.fields, step.channels)))
                matrix[field, step.assignments[source].index] += weight
        return weights


@dataclass(frozen=True)
class Margin:
    """An admissibility condition on states, described by `text`.

    It holds where the output of the pointwise `step` is positive, or zero unless `strict`.
    """

    text: str
    strict: bool
    step: Step
