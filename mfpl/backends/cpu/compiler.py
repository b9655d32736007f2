"""Compile steps with Numba, and keep the machine code on disk."""

import sys
import types
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

from mfpl.backends.codegen.dialects import NUMBA
from mfpl.backends.codegen.loops import write_step
from mfpl.backends.codegen.writer import ENDS, CodeWriter, list_geometry_names
from mfpl.backends.cpu import intrinsics, lowering, sliding
from mfpl.ir import Array, Step
from mfpl.storage import compute_fingerprint, get_cache_directory, write_text

SHELL = "def step({0}):\n    body(({0}))\n".format(", ".join(lowering.ARGUMENTS))


@dataclass(frozen=True)
class Kernel:
    """A compiled step: its function's address, its table `w`, and its number of work planes."""

    address: int
    weights: Array
    work_planes: int


def compile_step(step: Step, lanes: int, dtype: np.dtype[Any]) -> Kernel:
    """Return the kernel of `step` for `lanes` interleaved tiles in the precision `dtype`.

    Weights are arguments, so one compilation serves every grid size, time step and fit.
    """
    code = write_step(CodeWriter(NUMBA, step.grid.dims, lanes, kernel=True), step)
    names = [*list_geometry_names(code.dims), *ENDS]
    geometry = [f"{name} = geometry[{k}]" for k, name in enumerate(names)]
    source = "\n".join([*geometry, *code.lines])
    address = _compile_source(source, dtype.name).address
    return Kernel(address, code.get_weights(dtype), code.work_planes)


def compute_cache_key(*parts: object) -> str:
    """Return a hash of `parts`, the host CPU, library versions and this package's code.

    Numba does not check a cached file against its key, so machines must not share a directory.
    """
    host = (get_host_cpu_name(), get_host_cpu_features().flatten(), sys.version)
    settings = [getattr(numba.config, name) for name in ("CPU_NAME", "CPU_FEATURES")]
    library = (
        numba.__version__,
        *(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))),
    )
    return compute_fingerprint(*parts, host, settings, library)


@cache
def _compile_source(source: str, precision: str) -> Any:
    """Return the Numba `cfunc` whose body is `source`, for the dtype named `precision`."""
    name = f"mfpl_kernel_{compute_cache_key(source, precision)}"
    real = getattr(numba, precision)
    path = get_cache_directory() / "kernels" / name / "step.py"
    with suppress(OSError):  # Numba's cache needs a source file; the text in memory is what runs
        if not path.exists():
            write_text(path, SHELL)
    module = sys.modules[name] = types.ModuleType(name)
    vars(module)["body"] = sliding.SlidingLowering.build_intrinsic(source, real)
    exec(compile(SHELL, path, "exec"), vars(module))
    signature = intrinsics.build_step_signature(real)
    options: Any = {"error_model": "numpy", "_nrt": False}
    return build_with_disk_cache(
        lambda cache: numba.cfunc(signature, cache=cache, **options)(module.step),
        path.parent / "compiled",
    )


def build_with_disk_cache[Compiled](build: Callable[[bool], Compiled], folder: Path) -> Compiled:
    """Return `build(True)`, called with Numba's cache in the directory `folder`.

    If that fails, delete the cache entries and return `build(False)`, which compiles uncached.
    """
    config: Any = numba.config
    before, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        return build(True)
    except Exception:  # damaged entries fail in as many ways as unpickling can
        with suppress(OSError):
            for path in folder.rglob("*.nb[ci]"):
                path.unlink()
        return build(False)
    finally:
        config.CACHE_DIR = before
