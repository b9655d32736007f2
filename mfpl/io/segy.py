"""SEG-Y files, through segyio: a medium to read, and shot gathers to write."""

from collections.abc import Sequence
from math import copysign, hypot
from pathlib import Path

import numpy as np
import segyio

from mfpl.errors import InputError
from mfpl.io.acquisition import Geometry
from mfpl.ir import Array
from mfpl.storage import replace_atomically

SEGY = (".sgy", ".segy")
MAX_INTERVAL = 32767  # microseconds; so many samples fit a header too
IEEE_FLOAT = 5
SEGY_TITLE = "Shot gathers computed by mfpl"


def read_segy_medium(path: Path, dims: int) -> Array:
    """Return the traces of `path` with depth last: (x, z), or (inline, crossline, z)."""
    with segyio.open(path, ignore_geometry=dims < 3) as file:
        if dims < 3:
            return np.asarray(file.trace.raw[:]).squeeze()
        cube = np.asarray(segyio.tools.cube(file))
        is_by_inline = file.sorting == segyio.TraceSortingFormat.INLINE_SORTING
        return cube if is_by_inline else cube.swapaxes(0, 1)


def convert_to_microseconds(interval: float, sample_count: int) -> int:
    """Return `interval`, in seconds, as SEG-Y holds it; or raise `InputError` if it cannot."""
    microseconds = round(interval * 1e6)
    is_whole = abs(microseconds - interval * 1e6) <= 1e-6 * microseconds
    if not (is_whole and 0 < microseconds <= MAX_INTERVAL and sample_count <= MAX_INTERVAL):
        raise InputError(
            f"SEG-Y needs an interval of 1 to {MAX_INTERVAL} whole microseconds, and at most"
            " as many"
            f" samples, not {sample_count} of {interval * 1e6:g}; write a .nc file"
        )
    return microseconds


def write_segy(path: Path, geometry: Geometry, interval: float, gathers: Sequence[Array]) -> None:
    """Write `gathers`, one (receivers, samples) array per shot of `geometry`, `interval` s apart.

    The last of several axes is the depth. A shot with several sources is at their mean position.
    """
    field = segyio.TraceField
    receiver_count, sample_count = gathers[0].shape
    microseconds = convert_to_microseconds(interval, sample_count)
    spec = segyio.spec()
    spec.format = IEEE_FLOAT
    spec.samples = np.arange(sample_count) * microseconds / 1000
    spec.tracecount = len(geometry.numbers) * receiver_count
    extent = 1 + float(abs(geometry.sources).max() + abs(geometry.receivers).max())
    scale = 10 ** int(np.clip(np.log10(2e9 / extent), 0, 4))

    def split_position(point: Array) -> list[int]:
        x, y, depth = (*point, 0, 0)[:3] if len(point) != 2 else (point[0], 0, point[1])
        return [round(scale * value) for value in (x, y, depth)]

    with replace_atomically(path) as temporary, segyio.create(temporary, spec) as file:
        file.text[0] = segyio.tools.create_text_header({1: SEGY_TITLE})
        file.bin.update(hdt=microseconds, dto=microseconds, ntrpr=receiver_count)
        for shot, gather in enumerate(gathers):
            source_x, source_y, source_depth = split_position(geometry.sources[shot].mean(0))
            for k, trace in enumerate(gather):
                x, y, depth = split_position(geometry.receivers[shot, k])
                file.trace[shot * receiver_count + k] = trace.astype(np.float32)
                file.header[shot * receiver_count + k] = {
                    field.TRACE_SEQUENCE_FILE: shot * receiver_count + k + 1,
                    field.FieldRecord: int(geometry.numbers[shot]),
                    field.TraceNumber: k + 1,
                    field.offset: round(
                        copysign(hypot(x - source_x, y - source_y), x - source_x) / scale
                    ),
                    field.ElevationScalar: -scale,
                    field.SourceGroupScalar: -scale,
                    field.SourceX: source_x,
                    field.SourceY: source_y,
                    field.SourceDepth: source_depth,
                    field.GroupX: x,
                    field.GroupY: y,
                    field.ReceiverGroupElevation: -depth,
                    field.TRACE_SAMPLE_COUNT: sample_count,
                    field.TRACE_SAMPLE_INTERVAL: microseconds,
                }
