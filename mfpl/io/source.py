"""Trajectories in one file, or in several whose times follow each other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from mfpl.errors import InputError
from mfpl.io.formats import add_path_to_errors, open_file
from mfpl.io.geometry import UNEVEN, measure_spacing
from mfpl.io.layout import Layout, infer_layout
from mfpl.ir import Array
from mfpl.settings import Reading

CHUNK_VALUES = 2**22
SMALL_FILE = 2**22  # bytes; it is read at once, so that thousands need not stay open


@dataclass
class Source:
    """Trajectories stored in one file, or in several files that are consecutive in time."""

    parts: list[tuple[Path, Layout, int]]  # the int is 1 if frame 0 repeats the previous file

    @property
    def layout(self) -> Layout:
        """Return the layout of the first file."""
        return self.parts[0][1]

    @property
    def stamps(self) -> Array:
        """Return the snapshot times of all files, or an empty array if they have none."""
        return np.concatenate(
            [part.coordinates.get("t", np.empty(0))[first:] for _, part, first in self.parts]
        )

    def get_time_axis(self, dt: float | None) -> tuple[float, float, int]:
        """Return the start time, time step and snapshot count; `dt` overrides the file's step."""
        stamps = self.stamps
        count = sum(part.get_size("t") - first for _, part, first in self.parts)
        if count < 2:
            raise InputError(
                "it holds one snapshot; give a trajectory, or a pattern for all its files"
            )
        if (
            count > 3
            and len(stamps)
            and stamps[-1] - stamps[-2] < (1 - 2 * UNEVEN) * (stamps[1] - stamps[0])
        ):
            stamps, count = (
                stamps[:-1],
                count - 1,
            )  # a solver's last step often only reaches the end time
        if not len(stamps):
            if dt is None:
                raise InputError("it has no times; set data.dt to the time between snapshots")
            return 0.0, dt, count
        own = measure_spacing(stamps, "t")
        return float(stamps[0]) * (dt or own) / own, dt or own, count

    def read_chunks(self, samples: slice, count: int) -> Iterator[Array]:
        """Yield the first `count` snapshots in chunks shaped (samples, times, fields, *grid)."""
        size = prod(map(self.layout.get_size, self.layout.axes)) * len(
            range(self.layout.get_size("sample"))[samples]
        )
        for path, part, first in self.parts:
            stop = min(part.get_size("t"), first + count)
            for start in range(first, stop, step := max(CHUNK_VALUES // size, 16)):
                with add_path_to_errors(path):
                    piece = part.read(samples, slice(start, min(start + step, stop)))
                yield piece
            count -= stop - first

    def read_preview(self, count: int) -> Array:
        """Return at most `count` first snapshots of up to four trajectories, shaped as a chunk."""
        size = prod(map(self.layout.get_size, self.layout.axes)) * min(
            self.layout.get_size("sample"), 4
        )
        return np.concatenate(
            list(self.read_chunks(slice(4), min(max(CHUNK_VALUES // size, 16), count))), 1
        )

    def read_parameters(self, ranges: Mapping[str, tuple[float, float]]) -> Array:
        """Return the values of the parameters in `ranges`, shaped (samples, parameters)."""
        table = np.empty((self.layout.get_size("sample"), len(ranges)))
        for column, (name, (low, high)) in zip(table.T, ranges.items(), strict=True):
            if (values := self.layout.numbers.get(name.lower())) is None or np.iscomplexobj(values):
                raise InputError(f"{name} has a range, so the file needs that array")
            if not (inside := abs(values - (low + high) / 2) <= 0.500001 * (high - low)).all():
                raise InputError(
                    f"{name} = {values[~inside][0]:g} lies outside the range {low:g} to {high:g}"
                )
            column[:] = values
        return table

    def append_if_continuous(self, path: Path, other: Layout) -> bool:
        """Append the file `path` if its times and values continue these; return whether they do."""
        own_times, other_times, last = self.stamps, other.coordinates.get("t"), self.parts[-1][1]
        if (
            other_times is None
            or not len(own_times)
            or any(other.get_size(r) != last.get_size(r) for r in ("sample", *last.axes))
        ):
            return False
        step, gap = np.diff(np.r_[own_times, other_times][:2])[0], other_times[0] - own_times[-1]
        if len(own_times) > 1 and len(other_times) > 1:
            before = last.read(slice(1), slice(max(last.get_size("t") - 2, 0), None))
            after = other.read(slice(1), slice(1))
            if abs(after - before[:, -1]).max() > 3 * abs(np.diff(before, axis=1)).max(initial=0):
                return False
        if (
            step <= 0
            or not -UNEVEN * step < gap < 1.5 * step
            or (gap < UNEVEN * step and len(other_times) == 1)
        ):
            return False
        self.parts.append((path, other, 1 if gap < UNEVEN * step else 0))
        return True


def _open_layout(
    path: Path,
    fields: Sequence[str],
    axes: tuple[str, ...],
    settings: Reading,
    stack: ExitStack,
    parameters: Sequence[str],
) -> Layout:
    """Return the layout of `path`. A small file is loaded; a large one stays open on `stack`."""
    with add_path_to_errors(path), ExitStack() as own:
        layout = infer_layout(
            open_file(path, axes, settings.decimal, own), fields, axes, settings, parameters
        )
        if path.stat().st_size > SMALL_FILE:
            stack.enter_context(own.pop_all())
        else:
            for array in layout.arrays.values():
                array.load()
        return layout


def iterate_sources(
    paths: Sequence[Path],
    fields: Sequence[str],
    axes: tuple[str, ...],
    settings: Reading,
    parameters: Sequence[str] = (),
) -> Iterator[Source]:
    """Yield a `Source` per run of consecutive `paths`; each is open until the next is requested."""
    source, held = None, ExitStack()
    try:
        for path in paths:
            layout = _open_layout(path, fields, axes, settings, own := ExitStack(), parameters)
            with own:
                if source is None or not source.append_if_continuous(path, layout):
                    if source is not None:
                        yield source
                    held.close()
                    source = Source([(path, layout, 0)])
                held.enter_context(own.pop_all())
        if source is not None:
            yield source
    finally:
        held.close()
