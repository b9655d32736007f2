"""Apply a step with whole-array operations. `xp` is NumPy, or torch for gradients."""

import operator
from collections.abc import Callable, Sequence
from math import ceil, prod
from types import ModuleType
from typing import Any

import numpy as np

from mfpl.ir.assignment import CLOCKS, PLANES, Assignment
from mfpl.ir.grid import Grid
from mfpl.ir.schedule import Extent
from mfpl.ir.step import SHORTEST, SLOWEST, Step

type Values = Any  # a NumPy array or a torch tensor; this package does not import torch
Entry = tuple[Values, Extent | None]  # with its ghosts; None if it is the same at every node
DENOMINATOR_FLOOR = 1e-99  # a smaller positive constant only keeps a denominator from vanishing
CHUNK_VALUES = 2**20
OPERATORS: dict[str, Callable[..., Values]] = {
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "keep": lambda x: x,
}


def convert_like(values: Values, reference: Values, xp: ModuleType) -> Values:
    """Return `values` as an `xp` array with the dtype and device of `reference`."""
    convert = np.asarray if xp is np else xp.as_tensor
    return convert(values, dtype=reference.dtype, device=reference.device)


def apply_pointwise(a: Assignment, reads: list[Values], state: Values, xp: ModuleType) -> Values:
    """Return an assignment's value from those of its reads, in the precision of `state`."""
    if a.op == "select":
        return xp.where(reads[0] > 0, reads[1], reads[2])
    if a.op == "mean":
        return _average_over_cell(a, reads, state, xp)
    if a.op != "sum":
        return (OPERATORS.get(a.op) or getattr(xp, a.op))(*reads)
    terms = [x if w == 1 else w * x for w, x in zip(a.weights, reads, strict=True)]
    if 0 < a.value < DENOMINATOR_FLOOR:  # the derivative of 1 / x must not overflow there
        terms.append(convert_like(float(xp.finfo(state.dtype).tiny) ** 0.45, state, xp))
    elif a.value or not terms:
        terms.append(convert_like(a.value, state, xp))
    return sum(terms[1:], terms[0])


def _average_over_cell(a: Assignment, reads: list[Values], state: Values, xp: ModuleType) -> Values:
    """Return the midpoint-rule value of the `mean` assignment `a` from its `reads`."""
    line = (np.arange(a.index) + 0.5) / a.index - 0.5
    mesh = np.meshgrid(*(line * width if width else 0.0 for width in a.weights))
    shape = np.broadcast_shapes(*(x.shape for x in reads))
    offsets = np.reshape(mesh, (len(reads), -1, *[1] * len(shape)))
    total = 0.0
    for chunk in np.array_split(offsets, ceil(offsets[0].size * prod(shape) / CHUNK_VALUES), 1):
        inputs = [
            x + convert_like(offset, state, xp) for x, offset in zip(reads, chunk, strict=True)
        ]
        values: list[Values] = []
        for part in a.integrand:
            operands = [values[j] for j, _ in part.reads]
            is_input = part.op == "input"
            values.append(
                inputs[part.index] if is_input else apply_pointwise(part, operands, state, xp)
            )
        total = total + values[-1].sum(0)
    return total / offsets.shape[1]


def pad_with_ghosts(
    u: Values,
    grid: Grid,
    halo: Extent,
    field: int,
    closure: int,
    xp: ModuleType,
    gradients: Sequence[Values] = (),
) -> Values:
    """Return `u`, shaped (..., *grid), with `halo` ghost nodes at both ends of each axis.

    The ghosts follow the boundary conditions of `field`, with polynomials of degree `closure`.
    `gradients` has one array for each end in `Grid.list_computed_ends`.
    """
    slopes = dict(zip(grid.list_computed_ends(field), gradients, strict=True)) if gradients else {}
    for a, (axis, depth) in enumerate(zip(grid.axes, halo, strict=True)):
        if not depth:
            continue
        u = xp.swapaxes(u, a - grid.dims, -1)
        if axis.periodic:
            u = xp.concatenate([u[..., -depth:], u, u[..., :depth]], -1)
        else:
            ghosts: tuple[list[Values], list[Values]] = ([], [])
            for side in (0, 1):
                for k in range(1, depth + 1):
                    weights, offset = axis.get_ghost_rule(side, k, field, closure)
                    given = xp.full_like(u[..., :1], offset)
                    if (a, side) in slopes:
                        weights, of_slope = axis.get_computed_ghost_rule(side, k, closure)
                        given = of_slope * _extract_end(slopes[a, side], grid, halo, a, side, xp)
                    inward = [w * u[..., -1 - j if side else j, None] for j, w in weights.items()]
                    ghosts[side].append(sum(inward, given))
            u = xp.concatenate([*ghosts[0][::-1], u, *ghosts[1]], -1)
        u = xp.swapaxes(u, a - grid.dims, -1)
    return u


def _extract_end(
    u: Values, grid: Grid, halo: Extent, axis: int, side: int, xp: ModuleType
) -> Values:
    """Return the values of `u` at the end `side` of `axis`, shaped as one layer of ghosts.

    The corner values are arbitrary, because no stencil reads them.
    """
    for a, depth in enumerate(halo[:axis]):
        u = xp.swapaxes(u, a - grid.dims, -1)
        u = xp.concatenate([u[..., :depth], u, u[..., :depth]], -1)
        u = xp.swapaxes(u, a - grid.dims, -1)
    return xp.swapaxes(u, axis - grid.dims, -1)[..., -side, None]


def gather_edge_inputs(
    state: Values, boundary: Values, grid: Grid, width: int, xp: ModuleType
) -> Values:
    """Return the one-sided rows' inputs, shaped (samples, side, channels * width + fields).

    That is each channel's `width` outermost nodes, end first, then each field's next Dirichlet
    value (at another kind of end, its present value).
    """
    fields = boundary.shape[1]
    sides = []
    for side in (0, 1):
        near = state[..., [-1 - j if side else j for j in range(width)]]
        ahead = (
            boundary[..., -side] if grid.axes[0].has_dirichlet_node(side) else near[:, :fields, 0]
        )
        sides.append(xp.concatenate([near.reshape(len(state), -1), ahead], -1))
    return xp.stack(sides, 1)


def compute_edge_terms(weights: Values, inputs: Values, nodes: int, xp: ModuleType) -> Values:
    """Return the one-sided rows' contribution, shaped (samples, fields, nodes).

    `weights` is shaped (side, fields, rows, inputs), and `inputs` (samples, side, inputs).
    """
    low, high = xp.einsum("sfri,bsi->sbfr", weights, inputs)
    shape = (*low.shape[:2], nodes - low.shape[2])
    rest = xp.zeros(shape, dtype=low.dtype, device=low.device)
    return xp.concatenate([low, rest], -1) + xp.concatenate([rest, xp.flip(high, (-1,))], -1)


class Evaluator:
    """Maps states (samples, channels, *grid) to the new fields (samples, fields, *grid).

    `boundary` has the new fields' shape, and is read at the Dirichlet nodes only. `forcing`
    holds the parameters, shaped (samples, count). `parts` replace the evaluators of the step's.
    """

    def __init__(self, step: Step, parts: Sequence[Callable[..., Values]] = ()) -> None:
        self.step, self.plan = step, step.plan
        self.inner = parts or [Evaluator(part) for part in step.parts[1:]]
        self.mask = step.grid.get_dirichlet_mask() if step.grid.computed < step.grid.size else None
        self.given = step.build_static_planes(self.plan.halo) if step.positional else np.empty(0)
        self.edges = np.array(step.edges)
        self.edge_offsets = step.edge_offsets
        self.matrices = {
            rows: np.array(
                [(*step.assignments[i].weights, step.assignments[i].value) for i in rows]
            )
            for group in self.plan.passes
            for rows in group.matrices
        }

    def __call__(
        self,
        state: Values,
        boundary: Values = None,
        time: Values = 0.0,
        xp: ModuleType = np,
        forcing: Values = None,
        ratio: Values = None,
        dt: float | None = None,  # overrides the `dt` of a step with adaptive substepping
    ) -> Values:
        """Return the fields one step after `state`, which is the state at `time`.

        `ratio` is the value of a sweep's `ratio` leaf, per sample.
        """
        step, plan, dims = self.step, self.plan, self.step.grid.dims
        if step.substepping:
            return self._run_substeps(state, time, dt or step.dt, xp, forcing)
        boundary = state[:, : step.fields] if boundary is None else boundary
        mask = None if self.mask is None else xp.asarray(self.mask, device=state.device)
        here, time = (0,) * dims, time + convert_like(0.0, state, xp)
        advanced = self._run_inner_steps(state[:, : step.fields], boundary, time, xp, forcing)
        values: dict[int, Entry] = {}

        def read(i: int, shift: Sequence[int], extent: Extent) -> Values:
            array, has = values[i]
            if has is None:
                return array
            spans = zip(has, shift, extent, step.grid.shape, strict=True)
            return array[(..., *[slice(h + s - e, h + s + e + n) for h, s, e, n in spans])]

        def compute_assignment(i: int, extent: Extent) -> Entry:
            a = step.assignments[i]
            if a.op in ("coordinate", "array"):
                return convert_like(
                    self.given[a.index if a.op == "coordinate" else dims + a.index], state, xp
                ), extent
            if a.op == "parameter":
                return forcing[:, a.index].reshape(-1, *[1] * dims), None
            if a.op in CLOCKS:
                return (time if a.op == "time" else ratio).reshape(-1, *[1] * dims), None
            if a.op == "advanced":
                return advanced[:, a.index], here
            if a.op in ("input", "stage"):
                field, needed = a.index % step.fields, plan.needed[i]
                u, *gradients = [state[:, a.index]]
                if a.op == "stage":
                    ends = u + a.value * (boundary[:, field] - u)
                    u, *gradients = (xp.broadcast_to(read(*r, here), u.shape) for r in a.reads)
                    u = u if mask is None else xp.where(mask, ends, u)
                return pad_with_ghosts(
                    u, step.grid, needed, field, step.closure, xp, gradients
                ), needed
            reads = [read(*r, extent) for r in a.reads]
            result = apply_pointwise(a, reads, state, xp)
            return result, None if all(values[j][1] is None for j, _ in a.reads) else extent

        leaves = [i for i, a in enumerate(step.assignments) if a.op in PLANES]
        for i in (*leaves, *plan.scalars):
            values[i] = compute_assignment(i, (plan.halo,) * dims)
        for group in (*plan.setup, *plan.passes):
            for rows in group.matrices:
                sizes = [n + 2 * e for n, e in zip(step.grid.shape, group.extent, strict=True)]
                reads = [read(*r, group.extent) for r in step.assignments[rows[0]].reads]
                columns = xp.stack([xp.broadcast_to(x, (len(state), *sizes)) for x in reads], -1)
                matrix = convert_like(self.matrices[rows], state, xp)
                product = columns @ matrix[:, :-1].T + matrix[:, -1]
                values |= {i: (product[..., k], group.extent) for k, i in enumerate(rows)}
            for i in group.members:
                values[i] = compute_assignment(i, group.extent)
        shape = state[:, 0].shape
        new = xp.stack([xp.broadcast_to(read(i, here, here), shape) for i in step.outputs], 1)
        if step.edges:
            near = gather_edge_inputs(state, boundary, step.grid, step.edge_width, xp)
            near = near - convert_like(self.edge_offsets, state, xp)
            new = new + compute_edge_terms(convert_like(self.edges, state, xp), near, shape[-1], xp)
        return new if mask is None else xp.where(mask, boundary, new)

    def _run_inner_steps(
        self, fields: Values, boundary: Values, time: Values, xp: ModuleType, forcing: Values
    ) -> Values:
        """Return `fields` after the inner steps, interpolating Dirichlet values to `boundary`."""
        u, count = fields, self.step.repeats
        for k in range(count):
            ends = fields + (k + 1) / count * (boundary - fields)
            u = self.inner[0](u, ends, time + k * self.step.parts[1].dt, xp, forcing)
        return u

    def _run_substeps(
        self, u: Values, time: Values, dt: float, xp: ModuleType, forcing: Values
    ) -> Values:
        """Return `u` advanced from `time` by `dt` with adaptive sweeps, timed per sample.

        `left` holds each sweep's remaining time divided by dx.
        """
        assert self.step.substepping is not None
        speed, *sweeps = self.inner
        dx = self.step.grid.axes[0].dx
        left = [convert_like(np.full(len(u), dt / dx), u, xp)] * len(sweeps)
        while (left[-1] > 0).any():
            goal = 0 * left[0]
            for k, courant in enumerate(self.step.substepping.courants):
                now = time + dt - dx * left[k]
                speeds = speed(u, None, now, xp, forcing)[:, 0].reshape(len(u), -1)
                fastest = xp.amax(xp.where(speeds > SLOWEST, speeds, SLOWEST), 1)
                stride = xp.maximum(courant / fastest, SHORTEST * left[k])
                goal = xp.maximum(left[k] - stride, goal)
                u, left[k] = sweeps[k](u, None, now, xp, forcing, left[k] - goal), goal
        return u
