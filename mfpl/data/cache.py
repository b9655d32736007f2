"""A size-limited disk cache of arrays, shared by concurrent jobs. A fault causes a recompute."""

import os
import re
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from mfpl.ir import Array
from mfpl.storage import KEY, get_cache_directory, replace_atomically


def load_or_compute(key: str, compute: Callable[[], Array]) -> Array:
    """Return the array cached under `key`, or else call `compute` and cache its result."""
    path = get_cache_directory() / "trajectories" / f"{key}.npz"
    with ExitStack() as stack:
        with suppress(OSError):  # one job computes an entry while the others wait for it
            stack.enter_context(FileLock(path.with_name(f"{key[:2]}.lock")))
        with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as entry:
                values = np.lib.format.read_array(entry, allow_pickle=False)
            path.touch()
            return values
        values = compute()
        with suppress(OSError):
            with replace_atomically(path) as temporary, temporary.open("wb") as file:
                np.savez(file, allow_pickle=False, **{key: values})
            _prune_cache(path.parent)
        return values


def _prune_cache(folder: Path) -> None:
    """Delete the least recently used entries in `folder` until they fit in `MFPL_CACHE_GB`."""
    capacity = float(os.environ.get("MFPL_CACHE_GB") or 2) * 2**30
    entries = [(path.stat(), path) for path in folder.glob("*.npz") if re.fullmatch(KEY, path.stem)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        capacity -= status.st_size
        if capacity < 0:
            path.unlink(missing_ok=True)
