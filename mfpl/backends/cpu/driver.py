"""The compiled time loop, shared by every scheme.

A piece is one tile of one sample's grid, and a job is `lanes` pieces, interleaved. They are copied,
with a margin, into buffers that stay in the processor's cache, and stepped there as if each were a
whole grid. Errors from the artificial boundaries stay inside the margin, which is discarded.

A cheap stencil would still be memory-bound. It crosses its tile as a wavefront: a slab takes many
steps while it is in an inner cache, each one shifted back so that it reads only what is ready.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

from mfpl.backends.cpu.compiler import build_with_disk_cache, compute_cache_key
from mfpl.backends.cpu.intrinsics import call_step, copy
from mfpl.backends.cpu.machine import CACHE_LINE
from mfpl.backends.cpu.tiling import DEPTH, RUN, Wavefront
from mfpl.ir import Array
from mfpl.storage import get_cache_directory


class Program(NamedTuple):
    """The compiled code, by address, and the sizes of what it works on."""

    step: int
    step_weights: int
    start: int  # takes the first `start_steps` steps
    start_weights: int
    start_steps: int
    fields: int
    channels: int
    samples: int
    nodes: int
    lanes: int
    plane: int


class Tiles(NamedTuple):
    """Per tile, the runs of values that move between a plane and the grid."""

    loads: Array
    stores: Array
    ends: Array  # its Dirichlet nodes; `node` counts among those
    given: Array  # the contents of its first work planes: coordinates and arrays


class Task(NamedTuple):
    """The arguments that advance the flat state `source` by steps [first, stop) into `target`."""

    source: Array
    target: Array
    frames: Array  # gets every `every`th state; frame 0 is that before step `frame_origin`
    boundary: Array  # (samples or 1, steps or 0, fields, Dirichlet nodes)
    forcing: Array  # (samples, parameters)
    first: int
    stop: int
    every: int
    frame_origin: int
    t0: float
    dt: float


class Scratch(NamedTuple):
    """The working memory of one thread."""

    memory: Array
    geometry: Array  # of the present slab: its sizes, ..., origin, plane, has_low, has_high
    next_ends: Array  # per step of a wavefront, the first Dirichlet node that it has not passed


@register_jitable
def _snap_cut(row: int, thinnest: int, rows: int) -> int:
    """Return the slab boundary `row`, moved to 0 or `rows` if closer than `thinnest` to it."""
    return 0 if row < thinnest else rows if row > rows - thinnest else row


def _run_time_loop(
    p: Program, wave: Wavefront, tiles: Tiles, task: Task, jobs: tuple[int, int], own: Scratch
) -> None:
    """Run the steps of `task` for the jobs in [jobs[0], jobs[1]), in the working memory `own`."""
    memory, geometry, next_ends = own
    rows, origin = geometry[0], geometry[-4]
    size, tile_count, boundary = memory.itemsize, len(tiles.loads), task.boundary
    address, state = np.int64(memory.ctypes.data), p.channels * p.plane
    aligned = (-address % CACHE_LINE + CACHE_LINE) // size  # a window may start before a row
    work = aligned + 2 * state
    dt = memory.dtype.type(task.dt)
    slab = np.int64(geometry.ctypes.data)
    frame_count = len(task.frames) // (p.samples * p.fields * p.nodes)
    given_size = tiles.given.shape[1]

    for job in range(jobs[0], jobs[1]):
        first_piece, old, new = job * p.lanes, aligned, aligned + state
        used = min(p.lanes, p.samples * tile_count - first_piece)
        if job == jobs[0] or tile_count > 1:
            copy(memory, tiles.given, (work, 1, job % tile_count * given_size, 1, given_size))
        for lane in range(p.lanes):  # spare lanes repeat the others
            sample, tile = divmod(first_piece + lane % used, tile_count)
            for c in range(p.channels):
                at, start = old + c * p.plane + lane, (sample * p.channels + c) * p.nodes
                for k in range(tiles.loads.shape[1]):
                    run = tiles.loads[tile, k]
                    copy(
                        memory,
                        task.source,
                        (at + run.position, p.lanes, start + run.node, 1, run.count),
                    )
        if tiles.ends.shape[1]:
            copy(memory, memory, (new, 1, old, 1, state))

        forcing = (
            np.int64(task.forcing.ctypes.data)
            + first_piece // tile_count * task.forcing.shape[1] * size
        )
        until_frame = task.every - (task.first - task.frame_origin) % task.every
        done = task.first
        while done < task.stop:
            count = min(DEPTH, task.stop - done, until_frame)
            for front in range(wave.lead, rows + (count - 1) * wave.skew, wave.height):
                for k in range(count):
                    back = front - k * wave.skew
                    low = _snap_cut(back, wave.thinnest, rows)
                    high = _snap_cut(back + wave.height, wave.thinnest, rows)
                    if low == high:
                        continue
                    n = done + k
                    source, target = (new, old) if k & 1 else (old, new)
                    for lane in range(used if boundary.shape[1] else 0):
                        sample, tile = divmod(first_piece + lane, tile_count)
                        values = boundary[min(sample, len(boundary) - 1), n - task.first]
                        j = next_ends[k] if low else 0
                        while j < tiles.ends.shape[1]:
                            run = tiles.ends[tile, j]
                            if run.count == 0 or run.position >= origin + high * wave.stride:
                                break
                            at = target + run.position + lane
                            for f in range(p.fields):
                                memory[at + f * p.plane] = values[f, run.node]
                            j += 1
                        next_ends[k] = j
                    geometry[0], geometry[-4] = high - low, origin + low * wave.stride
                    geometry[-2], geometry[-1] = low == 0, high == rows
                    code, weights = (
                        (p.start, p.start_weights)
                        if n < p.start_steps
                        else (p.step, p.step_weights)
                    )
                    planes = (
                        address + size * target,
                        address + size * source,
                        address + size * work,
                    )
                    fresh = np.int64(n == task.first or n <= p.start_steps)
                    time = memory.dtype.type(task.t0 + n * task.dt)
                    call_step(code, (*planes, weights, forcing, slab), fresh, time, dt)
            old, new = (new, old) if count & 1 else (old, new)

            done, until_frame = done + count, until_frame - count
            if until_frame and done < task.stop:
                continue
            frame = (done - task.frame_origin) // task.every
            for lane in range(used):
                sample, tile = divmod(first_piece + lane, tile_count)
                for c in range(p.channels):
                    for k in range(tiles.stores.shape[1]):
                        run = tiles.stores[tile, k]
                        at = old + c * p.plane + run.position + lane
                        if done == task.stop:
                            to = (sample * p.channels + c) * p.nodes + run.node
                            copy(task.target, memory, (to, 1, at, p.lanes, run.count))
                        if until_frame == 0 and c < p.fields and frame_count:
                            to = (
                                (sample * frame_count + frame) * p.fields + c
                            ) * p.nodes + run.node
                            copy(task.frames, memory, (to, 1, at, p.lanes, run.count))
            until_frame = until_frame or task.every


@cache
def compile_time_loop(precision: str) -> Any:
    """Return the compiled entry point of `_run_time_loop` for the dtype named `precision`."""
    real, integer = getattr(types, precision), types.int64
    values, runs = real[::1], numba.from_dtype(RUN)[:, ::1]
    source = types.Array(real, 1, "C", readonly=True)
    boundary = types.Array(types.float64, 4, "A", readonly=True)
    task = [source, values, values, boundary, real[:, ::1], *[integer] * 4, *[types.float64] * 2]
    signature = types.void(
        types.NamedUniTuple(integer, len(Program._fields), Program),
        types.NamedUniTuple(integer, len(Wavefront._fields), Wavefront),
        types.NamedTuple([runs, runs, runs, real[:, ::1]], Tiles),
        types.NamedTuple(task, Task),
        types.UniTuple(integer, 2),
        types.NamedTuple([values, integer[::1], integer[::1]], Scratch),
    )
    # It allocates nothing, and compiles faster without reference counts and a second wrapper.
    options: Any = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    compiled: Any = build_with_disk_cache(
        lambda cache: numba.njit(signature, cache=cache, **options)(_run_time_loop),
        get_cache_directory() / "kernels" / f"driver_{compute_cache_key(precision)}",
    )
    # Named tuples do not convert, so this skips the dispatch; `CompiledRunner` passes exact types.
    return compiled.overloads[signature.args].entry_point
