"""Distribute work over this process's cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache

import numba


def get_thread_count() -> int:
    """Return `NUMBA_NUM_THREADS`: all cores by default, or a sweep worker's share of them."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def map_in_threads[T](task: Callable[[int], T], count: int) -> list[T]:
    """Return `task(k)` for each `k` in `range(count)`, in order, using threads if available."""
    if min(count, get_thread_count()) < 2:
        return list(map(task, range(count)))
    others = [_get_pool(os.getpid()).submit(copy_context().run, task, k) for k in range(1, count)]
    return [task(0), *(future.result() for future in others)]


@cache
def _get_pool(_process: int) -> ThreadPoolExecutor:
    """Return the thread pool of process id `_process`; a forked child inherits no threads."""
    return ThreadPoolExecutor()
