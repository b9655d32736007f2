"""Cut a grid into equal tiles that fit a cache, and lay a tile out in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from mfpl.backends.cpu.machine import CACHE_LINE, FIRST_LEVEL, SECOND_LEVEL, VECTOR, WIDE
from mfpl.ir import Array, Axis, Grid, Step

# Bytes in all buffers of a tile. One for the second-level cache is mostly margin, except in 1D.
TILE = {1: SECOND_LEVEL, 2: 3_200_000, 3: 12_000_000}
CROSSED_TILE = 64_000_000  # under a wavefront, of which only a slab need fit a cache
LINE_SLAB, SLAB = FIRST_LEVEL // 2, SECOND_LEVEL
SINGLE_STEP_TILE = 1_000_000
ROW_SHARE = 8  # a tile's length along its rows over that across them, at equal margins
THINNEST_SLAB = 8  # in stencil radii
DEPTH = 64  # steps in a wavefront
FEW_FLOPS = 16  # per value; a more expensive step is not memory-bound
# Without AVX-512's shifts, a 1D step this cheap is faster on interleaved tiles than as a wavefront.
LOAD_BOUND_FLOPS = 0 if WIDE else 6
LINE_COPY, PLANE_COPY = 14, 7  # FLOPs that moving a value into a tile and out again costs
RUN = np.dtype([("position", np.int64), ("node", np.int64), ("count", np.int64)])


class Span(NamedTuple):
    """A tile along one axis: its nodes with the margins, and which of those are kept."""

    start: int
    size: int
    keep_from: int
    keep_count: int


class Wavefront(NamedTuple):
    """The geometry of a wavefront, in rows, which here are the nodes of the first axis."""

    height: int  # of a slab
    skew: int  # by which it moves back at each step
    lead: int  # where the first one starts, so that the later ones are aligned
    thinnest: int  # the least height of a slab at an end of the axis
    stride: int  # values from row to row


@dataclass(frozen=True)
class Tiling:
    """A division of a grid into equal tiles with margins, and the memory layout of one tile."""

    grid: Grid
    tiles: list[tuple[Span, ...]]
    block: int  # steps that the margins allow
    lanes: int  # tiles that are interleaved: a stencil then loads whole, aligned vectors
    itemsize: int
    steps: Sequence[Step]
    slab: int  # nodes; 0 without a wavefront

    @classmethod
    def from_steps(cls, steps: Sequence[Step], samples: int, itemsize: int, threads: int) -> Tiling:
        """Return the tiling for `samples` states of `itemsize`-byte values on `threads` threads.

        `steps` are a step and, if it has one, its start-up step.
        """
        step, grid = steps[0], steps[0].grid
        per_node = itemsize * _count_planes(step)
        slab = (LINE_SLAB if grid.dims == 1 else SLAB) // per_node
        slab *= grid.size > 2 * slab and all(map(_is_memory_bound, steps))
        # All lanes share the scalars.
        own_numbers = step.substepping or step.has_operation("parameter")
        capacity = CROSSED_TILE if slab else TILE[min(grid.dims, 3)]
        is_load_bound = _count_flops_per_value(step) <= LOAD_BOUND_FLOPS
        if slab and grid.dims == 1 and is_load_bound and not own_numbers:
            slab, capacity = 0, FIRST_LEVEL
        lanes = 1 if slab or grid.dims > 1 or own_numbers else VECTOR // itemsize

        widths = [int((capacity / per_node / lanes) ** (1 / grid.dims))] * grid.dims
        too_few = lanes > 1 and grid.size * samples < lanes * widths[0]
        if slab:  # a wavefront cannot go round a periodic axis, so that is cut too
            pieces = max(ceil(threads / samples), 1 + grid.axes[0].periodic)
            widths[0] = min(widths[0], grid.shape[0] // pieces)
        block, margin = _choose_block(steps, widths[0], LINE_COPY if lanes > 1 else PLANE_COPY)
        if step.positional or step.substepping or too_few:
            widths = list(grid.shape)
        spans = [
            _split_axis(axis, max(width, 8 * margin), margin, max(lanes, 2))
            for axis, width in zip(grid.axes, widths, strict=True)
        ]
        tiles = list(product(*spans))
        lanes = lanes if len(tiles) * samples >= lanes else 1
        slab = 0 if grid.axes[0].periodic and len(spans[0]) == 1 else slab
        return cls(grid, tiles, block, lanes, itemsize, steps, slab)

    @classmethod
    def from_single_step(cls, step: Step, itemsize: int) -> Tiling:
        """Return the tiling for one step at a time. Its tiles are long where margins are wide."""
        grid, margins = step.grid, step.speeds + step.closure
        shares = np.array([*[1] * (grid.dims - 1), ROW_SHARE]) * (margins + 1)
        nodes = SINGLE_STEP_TILE / itemsize / _count_planes(step)
        widths = np.maximum(shares * (nodes / shares.prod()) ** (1 / grid.dims), 8 * (margins + 1))
        spans = map(
            _split_axis,
            grid.axes,
            widths.astype(int).tolist(),
            margins.tolist(),
            [2] * grid.dims,
            strict=True,
        )
        return cls(grid, list(product(*spans)), 1, 1, itemsize, [step], 0)

    def build_wavefront(self) -> Wavefront:
        """Return the wavefront over a tile; if `slab` is 0, one slab covers the whole tile."""
        stride, rows = [*self.strides, self.lanes][0], self.shape[0]
        if not self.slab:
            return Wavefront(rows, 0, 0, 1, stride)
        speed = max(s.speed for s in self.steps)
        thinnest = max(s.min_nodes for s in self.steps)
        if self.grid.dims > 1:
            height = max(self.slab // stride, THINNEST_SLAB * speed)
            return Wavefront(height, speed, 0, thinnest, stride)
        height = self._round_to_cache_lines(self.slab)
        skew = self._round_to_cache_lines(speed)
        return Wavefront(
            height, skew, int(self.grid.axes[0].has_dirichlet_node(0)), thinnest, stride
        )

    @property
    def halo(self) -> int:
        """The number of ghost nodes that the steps need at each end of an axis."""
        return max(step.halo for step in self.steps)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes per axis of a tile, including its margins."""
        return tuple(span.size for span in self.tiles[0])

    @property
    def left(self) -> int:
        """The number of values before a row's first node, which aligns the first computed node."""
        skipped = self.lanes if self.grid.axes[-1].has_dirichlet_node(0) else 0
        return self._round_to_cache_lines(self.halo * self.lanes + skipped) - skipped

    @property
    def padded(self) -> tuple[int, ...]:
        """The shape of a plane; an odd number of cache lines avoids cache conflicts of planes."""
        line = CACHE_LINE // self.itemsize
        row = self._round_to_cache_lines(self.left + (self.shape[-1] + self.halo) * self.lanes)
        return (*((n + 2 * self.halo) | 1 for n in self.shape[:-1]), row | line)

    @property
    def strides(self) -> list[int]:
        """The index distance between adjacent nodes along each axis but the last."""
        return [prod(self.padded[a + 1 :]) for a in range(self.grid.dims - 1)]

    @property
    def origin(self) -> int:
        """The index of a tile's first node within a plane."""
        return self.left + self.halo * sum(self.strides)

    def split_planes(self, values: Array) -> Array:
        """Return `values`, shaped (count, *grid with ghosts), as one row of planes per tile."""
        result = np.zeros((len(self.tiles), len(values), *self.padded))
        first = self.left - self.halo * self.lanes
        for planes, tile in zip(result, self.tiles, strict=True):
            part = values
            for a, (axis, span) in enumerate(zip(self.grid.axes, tile, strict=True), start=1):
                nodes = np.arange(span.start - self.halo, span.start + span.size + self.halo)
                part = part.take(self.halo + (nodes % axis.nodes if axis.periodic else nodes), a)
            part = part.repeat(self.lanes, -1)
            planes[..., first:][tuple(map(slice, part.shape))] = part
        return result.reshape(len(result), -1)

    def list_load_runs(self) -> Array:
        """Return the `RUN` records that copy the grid into each tile, shaped (tiles, runs)."""
        return _pad_runs(
            [self._list_runs(tile, [range(s.size) for s in tile]) for tile in self.tiles]
        )

    def list_store_runs(self) -> Array:
        """Return the `RUN` records that copy tiles back without margins, shaped (tiles, runs)."""
        kept = ([range(s.keep_from, s.keep_from + s.keep_count) for s in t] for t in self.tiles)
        return _pad_runs(list(map(self._list_runs, self.tiles, kept, strict=False)))

    def list_dirichlet_runs(self) -> Array:
        """Return a `RUN` record per Dirichlet node, sorted by position and shaped (tiles, runs)."""
        index, tables = np.argwhere(self.grid.get_dirichlet_mask()), []
        for tile in self.tiles:
            local = (index - [span.start for span in tile]) % self.grid.shape
            inside = np.flatnonzero((local < self.shape).all(1))
            positions = self.origin + local[inside] @ [*self.strides, self.lanes]
            tables.append(
                np.stack([positions, inside, np.ones_like(inside)], 1)[positions.argsort()]
            )
        return _pad_runs(tables)

    def _list_runs(self, tile: tuple[Span, ...], box: list[range]) -> Array:
        """Return (position, node, count) for each row of `box` within `tile`, shaped (runs, 3).

        A row that wraps around the grid gives two runs.
        """
        cols, row = self.grid.shape[-1], box[-1]
        unwrapped = min(len(row), cols - (tile[-1].start + row.start) % cols)
        parts = [part for part in (row[:unwrapped], row[unwrapped:]) if part]
        lines = np.meshgrid(*box[:-1], [part.start for part in parts], indexing="ij")
        local = np.stack([line.ravel() for line in lines], 1)
        nodes = np.ravel_multi_index((local + [s.start for s in tile]).T, self.grid.shape, "wrap")
        counts = np.resize([len(part) for part in parts], len(local))
        return np.stack([self.origin + local @ [*self.strides, self.lanes], nodes, counts], 1)

    def _round_to_cache_lines(self, values: int) -> int:
        """Return the element count `values`, rounded up to whole cache lines."""
        line = CACHE_LINE // self.itemsize
        return ceil(values / line) * line


def _count_planes(step: Step) -> int:
    """Return an estimate of the number of planes that `step` keeps in use."""
    passes = [group for part in step.parts for group in part.plan.passes]
    dense = sum(len(rows) for group in passes for rows in group.matrices)
    return 2 * step.channels + step.fields * (len(passes) - 1) + 2 * dense


def _count_flops_per_value(step: Step) -> float:
    return max(step.flops / step.grid.size / step.channels, 1)


def _is_memory_bound(step: Step) -> bool:
    """Return whether `step` has few FLOPs per value, one pass, and no dependence on position.

    With one pass, a slab needs only the previous state from its neighbours.
    """
    one_pass = len(step.parts) == len(step.plan.passes) == 1 and not step.positional
    return one_pass and _count_flops_per_value(step) <= FEW_FLOPS


def _choose_block(steps: Sequence[Step], width: int, copying: int) -> tuple[int, int]:
    """Return the number of steps between copies of a tile, and the margin in nodes they need.

    `width` is the tile's width in nodes, and `copying` the cost in FLOPs of copying a value. A
    longer block copies less often, but wastes more work on wider margins.
    """
    step, speed = steps[0], max(1, *(s.speed for s in steps))
    block = ceil((copying * width / (speed * _count_flops_per_value(step))) ** 0.5)
    return block, block * speed + max(step.edge_width, step.closure + 1)


def _pad_runs(runs: list[Array]) -> Array:
    """Return each tile's `runs` as `RUN` records shaped (tiles, runs), padded with empty runs."""
    table = np.zeros((len(runs), max(map(len, runs)), 3), np.int64)
    for row, own in zip(table, runs, strict=True):
        row[: len(own)] = own
    return table.view(RUN)[..., 0]


def _split_axis(axis: Axis, width: int, margin: int, multiple: int) -> list[Span]:
    """Return equal spans of about `width` nodes, with `margin` at each side, that cover `axis`.

    A span count of at least `multiple` is rounded up to a multiple of it.
    """
    if axis.nodes <= 1.5 * width:
        return [Span(0, axis.nodes, 0, axis.nodes)]
    count = ceil(axis.nodes / (width - 2 * margin))
    count += -count % multiple if count >= multiple else 0
    size, spans = ceil(axis.nodes / count) + 2 * margin, []
    for low, high in pairwise(axis.nodes * k // count for k in range(count + 1)):
        start = low - margin if axis.periodic else min(max(low - margin, 0), axis.nodes - size)
        spans.append(Span(start % axis.nodes, size, low - start, high - low))
    return spans
