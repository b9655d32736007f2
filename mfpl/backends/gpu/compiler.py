"""Turn a step into a Triton kernel that runs its time loop."""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from textwrap import indent
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton._C.libtriton import passes
from triton.language.extra import libdevice

from mfpl.backends.codegen.loops import write_step
from mfpl.backends.codegen.writer import list_geometry_names
from mfpl.backends.gpu.synchronization import share_maximum, wait_for_programs
from mfpl.backends.gpu.writer import TritonWriter
from mfpl.ir import Array, Step
from mfpl.storage import compute_fingerprint

# Integers are loaded from `sizes`, because Triton would compile again for other arguments.
SIZE_NAMES = ("parts", "sample_count", "state_size", "work_size", "parameter_count", "end_count")
TIME_LOOP = """
def run_steps(
    states, works, given, w, forcing, ends, end_nodes, sizes, clock, counters, all_maxima,
    first_step, stop_step, last_fresh_step, table_step, table_size, BLOCK: tl.constexpr,
):
{sizes}
    sample = (tl.program_id(0) // parts).to(tl.int64)
    part = tl.program_id(0) % parts
    work, p = works + sample * work_size, forcing + sample * parameter_count
    counter, maxima = counters + sample, all_maxima + sample * parts
    real: tl.constexpr = states.dtype.element_ty
    zeros = tl.zeros([BLOCK], real)
    dt = tl.load(clock + 1).to(real)
    for step in range(first_step, stop_step):
        before = states + (step % 2 * sample_count + sample) * state_size
        after = states + ((step + 1) % 2 * sample_count + sample) * state_size
        t = (tl.load(clock) + step * tl.load(clock + 1)).to(real)
        first = step <= last_fresh_step
        if end_count > 0:
            values = ends + sample * table_size + (step - table_step) * end_count
            for block in range(part * BLOCK, end_count, parts * BLOCK):
                i = tl.minimum(block + tl.arange(0, BLOCK), end_count - 1)
                tl.store(after + tl.load(end_nodes + i), tl.load(values + i))
            wait_for_programs(counter, parts)
{body}
"""
STEP_ARGUMENTS = ("first_step", "stop_step", "last_fresh_step", "table_step", "table_size")


@dataclass(frozen=True)
class Kernel:
    """A step's Triton `function`, its table `w`, and its number of work planes."""

    function: Any
    weights: Array
    work_planes: int


def compile_step(step: Step, dtype: np.dtype[Any]) -> Kernel:
    """Return the kernel of `step`. One compilation serves every grid size, time step and fit."""
    code = write_step(TritonWriter(step), step)
    names = [*SIZE_NAMES, *list_geometry_names(code.dims)]
    wide = ("state_size", "work_size")
    sizes = (
        f"    {name} = tl.load(sizes + {k}){'.to(tl.int32)' * (name not in wide)}"
        for k, name in enumerate(names)
    )
    source = TIME_LOOP.format(sizes="\n".join(sizes), body=indent("\n".join(code.lines), " " * 8))
    return Kernel(_build_function(source), code.get_weights(dtype), code.work_planes)


@contextmanager
def skip_coalescing() -> Iterator[None]:
    """Compile without Triton's search for coalesced layouts, whose time is cubic in a loop's size.

    The default layout already gives consecutive nodes to consecutive threads.
    """
    add_coalesce, passes.ttgpuir.add_coalesce = passes.ttgpuir.add_coalesce, lambda _: None
    try:
        yield
    finally:
        passes.ttgpuir.add_coalesce = add_coalesce


@cache
def _build_function(source: str) -> Any:
    name = f"<mfpl kernel {compute_fingerprint(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # Triton reads it
    namespace: dict[str, Any] = {
        "__name__": __name__,
        "tl": tl,
        "libdevice": libdevice,
        "wait_for_programs": wait_for_programs,
        "share_maximum": share_maximum,
    }
    exec(compile(source, name, "exec"), namespace)
    return triton.jit(namespace["run_steps"], do_not_specialize=STEP_ARGUMENTS)
