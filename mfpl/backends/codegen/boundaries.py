"""The code at the ends of the grid: ghost nodes, Dirichlet values and one-sided rows."""

from collections.abc import Iterator, Sequence

from mfpl.backends.codegen.writer import CodeWriter, Plane, Span, format_offset
from mfpl.ir import Extent, Grid, Step


def get_full_box(code: CodeWriter, extent: Extent = ()) -> list[Span]:
    """Return the span per axis that covers all nodes, and `extent` more beyond each end."""
    reach = zip(code.sizes, extent or (0,) * code.dims, strict=True)
    return [(str(-e), format_offset(size, e)) for size, e in reach]


def get_computed_box(code: CodeWriter, grid: Grid, extent: Extent) -> list[Span]:
    """Return the span per axis that covers the non-Dirichlet nodes, widened by `extent`."""
    box: list[Span] = []
    for a, (axis, size, e) in enumerate(zip(grid.axes, code.sizes, extent, strict=True)):
        start = format_offset(code.has_end(a, 0), -e) if axis.has_dirichlet_node(0) else str(-e)
        stop = f"{size} - {code.has_end(a, 1)}" if axis.has_dirichlet_node(1) else size
        box.append((start, format_offset(stop, e)))
    return box


def list_dirichlet_faces(code: CodeWriter, grid: Grid) -> Iterator[list[Span]]:
    """Yield the box of nodes of each end of `grid` that has Dirichlet nodes."""
    for a, (axis, size) in enumerate(zip(grid.axes, code.sizes, strict=True)):
        for side, node in enumerate(("0", format_offset(size, -1))):
            if axis.has_dirichlet_node(side):
                yield [node if b == a else span for b, span in enumerate(get_full_box(code))]


def write_between(
    code: CodeWriter, grid: Grid, target: Plane, ends: tuple[Plane, Plane], fraction: str
) -> None:
    """Emit code that interpolates the Dirichlet values of `target` between two planes.

    `ends` are the old and the new plane; the expression `fraction` is the weight of the new one.
    """
    old, new = map(code.format_access, ends)
    for face in list_dirichlet_faces(code, grid):
        with code.loop_over_nodes(face):
            code.write_store(code.format_access(target), f"{old} + {fraction} * ({new} - {old})")


def write_ghosts(
    code: CodeWriter, step: Step, plane: Plane, field: int, needed: Extent, gradients: Sequence[str]
) -> None:
    """Emit code that fills `needed` ghost nodes per axis of `plane`, which holds `field`.

    The axes are filled in turn, so that the corners are correct. `gradients` has one expression for
    each end in `Grid.list_computed_ends`.
    """
    slopes = dict(zip(step.grid.list_computed_ends(field), gradients, strict=False))
    for a, (axis, size) in enumerate(zip(step.grid.axes, code.sizes, strict=True)):
        box = get_full_box(code, tuple(e if b < a else 0 for b, e in enumerate(needed)))
        for side, outward in enumerate((-1, 1)):
            depth = needed[a] - axis.has_dirichlet_node(side)
            if depth <= 0:
                continue
            if axis.periodic:
                box[a] = (size, format_offset(size, depth)) if side else (str(-depth), "0")
                with code.write_if_end(a, side), code.loop_over_nodes(box):
                    source = code.format_access(
                        plane, index=format_offset("i", -outward, code.format_period(a))
                    )
                    code.write_store(code.format_access(plane), source)
                continue
            box[a] = format_offset(size, -1) if side else "0"
            slope = slopes.get((a, side))
            rules = [
                axis.get_computed_ghost_rule(side, k, step.closure)
                if slope
                else axis.get_ghost_rule(side, k, field, step.closure)
                for k in range(1, depth + 1)
            ]
            with code.write_if_end(a, side), code.loop_over_nodes(box):
                near = {
                    j: code.declare_real(f"g{j}", code.format_neighbour(plane, a, -outward * j))
                    for j in sorted({j for weights, _ in rules for j in weights})
                }
                for k, (weights, offset) in enumerate(rules, start=1):
                    # These weights never change, and as literals they compile faster.
                    terms = [
                        (1, f"{code.dialect.format_number(w)} * {near[j]}")
                        for j, w in weights.items()
                    ]
                    total = (
                        code.format_sum([*terms, (offset, slope)])
                        if slope
                        else code.format_sum(terms, offset)
                    )
                    code.write_store(code.format_neighbour(plane, a, outward * k), total)


def write_edges(code: CodeWriter, step: Step, old: Sequence[Plane], new: Sequence[Plane]) -> None:
    """Emit code that applies the one-sided rows `step.edges` to `old`, and adds them to `new`."""
    for side, fields in enumerate(step.edges):
        inward, given = -1 if side else 1, step.grid.axes[0].has_dirichlet_node(side)
        first = 1 if given else 0
        offsets = step.edge_offsets[side]
        sources = [(plane, j) for plane in old for j in range(step.edge_width)]
        sources += [(plane, 0) for plane in (new if given else old)[: step.fields]]
        used = {k for rows in fields for row in rows[first:] for k, w in enumerate(row) if w}
        if not used:
            continue
        with code.write_if_end(0, side), code.loop_over_nodes(["cols - 1" if side else "0"]):
            for k in sorted(used):
                value = code.format_neighbour(sources[k][0], 0, inward * sources[k][1])
                code.declare_real(f"e{k}", code.format_sum([(1, value)], -float(offsets[k])))
            for plane, rows in zip(new, fields, strict=False):
                for row in range(first, len(rows)):
                    target = code.format_neighbour(plane, 0, inward * row)
                    terms = [(w, f"e{k}") for k, w in enumerate(rows[row]) if w]
                    code.write_store(target, code.format_sum([(1, target), *terms]))
