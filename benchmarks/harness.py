"""Timing, printing, and the runs that several benchmarks share."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numba

import mfpl
from mfpl.reporting.tables import Cell, Table

SCRATCH = tempfile.TemporaryDirectory(prefix="mfpl-bench-")
ROUNDS, SECONDS = 5, 1.0  # at least, for one comparison


def create_directory() -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def train(equation: Any, m: int | None = None, **settings: Any) -> mfpl.Result:
    return mfpl.fit(
        equation, m, folder=create_directory(), report=False, progress=False, **settings
    )


def time_interleaved(*contenders: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Each one's best time. They take turns, so that a slow spell of the machine hits them all."""
    times: list[list[float]] = [[] for _ in contenders]
    while len(times[0]) < rounds or sum(map(sum, times)) < SECONDS:
        for contender, own in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            own.append(time.perf_counter() - start)
    return [min(own) for own in times]


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """As NUMBA_NUM_THREADS does for a whole process."""
    with patch.object(numba.config, "NUMBA_NUM_THREADS", count):
        yield


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    table = Table("", title, list(header), [list(row) for row in rows])
    print(f"\n{title}\n{table.format_text()}", flush=True)
