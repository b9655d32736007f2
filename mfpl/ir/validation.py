"""Kernels check no bounds, so every index in a step that comes from a file is checked here."""

from math import inf

from mfpl.ir.assignment import ARITY, Assignment, Op
from mfpl.ir.grid import Grid
from mfpl.ir.step import Step

MAX_SHIFT = 256
MAX_REPEATS = 10**6
READS: dict[Op, int] = ARITY | {"stage": 1, "keep": 1}


def is_valid_grid(grid: Grid, fields: int) -> bool:
    """Return whether `grid` has valid sizes and spacings, and `fields` conditions per end."""
    sides = (side for axis in grid.axes for side in axis.ends)
    spaced = all(0 < axis.dx < inf and axis.nodes > 0 for axis in grid.axes)
    return grid.dims > 0 and fields > 0 and spaced and all(len(side) == fields for side in sides)


def is_valid_step(step: Step, parameters: int = 0, sweep: bool = False) -> bool:
    """Return whether `step` is safe to run with `parameters` run-time parameters.

    `sweep` marks a part of an adaptive step, which may read the `ratio` leaf.
    """
    if step.has_operation("ratio") and not (sweep or step.substepping):
        return False
    if any(
        a.op == "parameter" and a.index >= parameters
        for part in step.parts
        for a in part.assignments
    ):
        return False
    if any(array.values.size != step.grid.size for array in step.arrays):
        return False
    if not (is_valid_grid(step.grid, step.fields) and 0 < step.dt < inf):
        return False
    if not (1 <= step.levels <= MAX_SHIFT and 0 <= step.closure <= MAX_SHIFT):
        return False
    sums = {i for i, a in enumerate(step.assignments) if a.op == "sum"}
    if not all(_is_valid_assignment(step, i, a) for i, a in enumerate(step.assignments)):
        return False
    read = {j for a in step.assignments for j, _ in a.reads} | set(step.outputs)
    if not (sums >= set(step.outputs) and len(read) == len(step.assignments)):
        return False
    return (
        _has_valid_edges(step)
        and _has_valid_matrices(step)
        and _has_valid_parts(step, parameters)
        and step.finite
    )


def _is_valid_assignment(step: Step, i: int, a: Assignment) -> bool:
    """Return whether `a`, the assignment `i` of `step`, has valid reads and a valid index."""
    reads = {len(a.weights) if a.op in ("sum", "dense", "mean") else READS.get(a.op, 0)}
    if a.op == "mean" and not _is_valid_integrand(a):
        return False
    if a.op == "stage" and 0 <= a.index < step.fields:
        reads.add(1 + len(step.grid.list_computed_ends(a.index)))
    if len(a.reads) not in reads:
        return False
    for j, shift in a.reads:
        if not (0 <= j < i and len(shift) == step.grid.dims and max(map(abs, shift)) <= MAX_SHIFT):
            return False
    indices = {
        "input": step.channels,
        "advanced": step.fields if step.inner or step.substepping else 0,
        "coordinate": step.grid.dims,
        "array": len(step.arrays),
        "stage": step.fields,
    }
    return 0 <= a.index < indices.get(a.op, inf)


def _is_valid_integrand(mean: Assignment) -> bool:
    for i, a in enumerate(mean.integrand):
        expected = {**ARITY, "sum": len(a.weights), "input": 0}.get(a.op)
        is_known = a.op != "input" or 0 <= a.index < len(mean.reads)
        if not (is_known and len(a.reads) == expected and all(0 <= j < i for j, _ in a.reads)):
            return False
    points = mean.index ** sum(map(bool, mean.weights))
    return bool(mean.integrand) and mean.index > 0 and points <= MAX_REPEATS


def _has_valid_edges(step: Step) -> bool:
    if not step.edges:
        return True
    shapes = {
        (len(side), len(rows), len(row)) for side in step.edges for rows in side for row in rows
    }
    filled = all(side and all(side) for side in step.edges)
    if not (filled and len(step.edges) == 2 and step.grid.dims == len(shapes) == 1):
        return False
    ((fields, rows, inputs),) = shapes
    fits = inputs == step.channels * step.edge_width + fields
    has_datum = list(map(len, step.edge_datum)) in ([], [fields, fields])
    return has_datum and fields == step.fields and rows <= step.edge_width and fits


def _has_valid_matrices(step: Step) -> bool:
    """Return whether each matrix reads every tap of its inputs, and shares no input."""
    taken: set[int] = set()
    for reads in {a.reads for a in step.assignments if a.op == "dense"}:
        sources = dict.fromkeys(j for j, _ in reads)
        taps = dict.fromkeys(tap for _, tap in reads)
        if not reads or reads != tuple((j, tap) for j in sources for tap in taps):
            return False
        if any(step.assignments[j].op != "keep" or j in taken for j in sources):
            return False
        taken.update(sources)
    return True


def _has_valid_parts(step: Step, parameters: int) -> bool:
    if not (0 < step.repeats <= MAX_REPEATS if step.inner else step.repeats == 0):
        return False
    if substepping := step.substepping:
        timed = (
            0 < substepping.courant <= 1
            and 0 < substepping.sweep_count < inf
            and not substepping.speed.has_operation("ratio")
        )
        if step.inner or step.levels > 1 or not (timed and substepping.sweeps):
            return False
    return all(
        (part.grid, part.fields, part.levels) == (step.grid, step.fields, 1)
        and not (part.inner or part.substepping)
        and part.arrays in ((), step.arrays)
        and is_valid_step(part, parameters, sweep=bool(substepping))
        for part in step.parts[1:]
    )
