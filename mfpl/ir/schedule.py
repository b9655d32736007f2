"""Order a step's assignments into passes over the grid, and find how far each must reach."""

from collections.abc import Sequence
from dataclasses import dataclass

from mfpl.ir.assignment import CLOCKS, PLANES, Assignment, Read

Extent = tuple[int, ...]  # nodes beyond the grid's ends, per axis


@dataclass(frozen=True)
class Pass:
    """One traversal of the grid: first the `matrices` (groups of dense rows), then `members`."""

    matrices: tuple[tuple[int, ...], ...]
    members: tuple[int, ...]
    extent: Extent
    reach: Extent  # the largest shift of its reads


@dataclass(frozen=True)
class Schedule:
    """The order in which a step's assignments are computed, as assignment indices."""

    scalars: tuple[int, ...]  # the same at every node
    setup: tuple[Pass, ...]  # for what is the same at every time
    passes: tuple[Pass, ...]
    needed: dict[int, Extent]  # how far out each assignment is read
    halo: int


def build_schedule(
    assignments: Sequence[Assignment], outputs: Sequence[int], dims: int
) -> Schedule:
    """Return the schedule that computes `outputs` from `assignments` on `dims` axes.

    Each assignment is computed as late as possible, so that few need an array of their own.
    """
    scalars, static = _find_invariants(assignments, outputs)
    lead = dict.fromkeys(outputs, 0)  # passes before the last
    for i in reversed(range(len(assignments))):
        for j, shift in assignments[i].reads:
            waits = any(shift) or assignments[j].op in ("stage", "keep")
            lead[j] = max(lead.get(j, 0), lead[i] + waits)

    needed = dict.fromkeys(range(len(assignments)), (0,) * dims)
    computed = {i for i, a in enumerate(assignments) if a.op not in PLANES} - scalars

    def build_passes(chosen: set[int]) -> tuple[Pass, ...]:
        """Return the passes for the assignment indices `chosen`, and widen `needed` for them."""
        passes: list[Pass] = []
        for depth in sorted({lead[i] for i in chosen}):
            members = sorted(i for i in chosen if lead[i] == depth)
            extent = get_widest_extent(
                (0,) * dims, *(needed[i] for i in members if assignments[i].op != "stage")
            )
            reads = {
                read for i in members for read in assignments[i].reads if read[0] not in scalars
            }
            for j, shift in reads:
                needed[j] = get_widest_extent(
                    needed[j], tuple(e + abs(s) for e, s in zip(extent, shift, strict=True))
                )
            matrices: dict[tuple[Read, ...], list[int]] = {}
            for i in (i for i in members if assignments[i].op == "dense"):
                matrices.setdefault(assignments[i].reads, []).append(i)
            others = tuple(i for i in members if assignments[i].op != "dense")
            reach = get_widest_extent((0,) * dims, *(tuple(map(abs, s)) for _, s in reads))
            passes.insert(0, Pass(tuple(map(tuple, matrices.values())), others, extent, reach))
        return tuple(passes)

    passes = build_passes(
        computed - static
    )  # first, because they say how far the static ones reach
    setup = build_passes(computed & static)
    return Schedule(tuple(sorted(scalars)), setup, passes, needed, max(map(max, needed.values())))


def _find_invariants(
    assignments: Sequence[Assignment], outputs: Sequence[int]
) -> tuple[set[int], set[int]]:
    """Return the indices of spatially uniform assignments, and of other time-independent ones."""
    uniform: set[int] = set()
    timeless: set[int] = set()
    for i, a in enumerate(assignments):
        if a.op in ("input", "advanced", "stage", "dense") or i in outputs:
            continue
        if a.op not in ("coordinate", "array", "keep") and all(j in uniform for j, _ in a.reads):
            uniform.add(i)
        if a.op not in CLOCKS and all(j in timeless for j, _ in a.reads):
            timeless.add(i)
    return uniform, timeless - uniform


def get_widest_extent(*extents: Extent) -> Extent:
    """Return the maximum of `extents` along each axis."""
    return tuple(max(sizes) for sizes in zip(*extents, strict=True))
