"""Write trajectories as self-describing NetCDF, frame by frame."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
from numpy.typing import ArrayLike

from mfpl.errors import BlowUpError
from mfpl.io.acquisition import Geometry
from mfpl.ir import Array, Grid
from mfpl.storage import replace_atomically

VERSION = 1
CHUNK_VALUES = 2**16


class _Stream(io.FileIO):
    """A file that defers write errors, because HDF5 crashes when a write fails."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def raise_failure(self) -> None:
        """Raise the deferred `OSError`, if there is one."""
        if self.failure:
            raise self.failure

    def __exit__(self, *_: object) -> None:
        self.close()
        self.raise_failure()


@contextmanager
def open_netcdf_writer(
    path: Path,
    equation: str,
    fields: Sequence[str],
    grid: Grid,
    samples: int,
    parameters: Mapping[str, ArrayLike] | None = None,
) -> Iterator[Callable[[Array, Array], None]]:
    """Create the NetCDF file `path`, and yield a function `append(times, values)`.

    `values` is shaped (samples, times, fields, *grid). After a blow-up or an interrupt the frames
    so far are kept, and the attribute `status` says what happened.
    """
    stopped: BaseException | None = None
    axes = [axis.name for axis in grid.axes]
    with (
        replace_atomically(path) as temporary,
        _Stream(temporary, "w+") as stream,
        h5netcdf.File(stream, "w") as file,
    ):
        file.dimensions = {"sample": samples, "t": None, **dict(zip(axes, grid.shape, strict=True))}
        file.attrs.update(format="mfpl-trajectories", version=VERSION, equation=equation)
        file.attrs["values"] = "cell averages" if grid.averages else "point values"
        for axis in grid.axes:
            variable = file.create_variable(axis.name, (axis.name,), data=axis.get_coordinates())
            variable.attrs["boundary"] = f"{axis.describe_end(0)} {axis.describe_end(1)}"
        file.create_variable("t", ("t",), float)
        for name, given in (parameters or {}).items():
            file.create_variable(
                name, ("sample",), data=np.broadcast_to(given, samples).astype(float)
            )
        space = [min(n, CHUNK_VALUES) for n in grid.shape]
        chunks = (1, int(np.clip(CHUNK_VALUES // grid.size, 1, 64)), *space)
        for name in fields:
            file.create_variable(name, ("sample", "t", *axes), float, chunks=chunks)

        def append_frames(times: Array, values: Array) -> None:
            done = file.dimensions["t"].size
            file.resize_dimension("t", done + len(times))
            file["t"][done:] = times
            for f, name in enumerate(fields):
                file[name][:, done:] = values[:, :, f]
            stream.raise_failure()

        try:
            yield append_frames
        except (BlowUpError, KeyboardInterrupt) as error:
            stopped = error
        file.attrs["status"] = "complete" if stopped is None else str(stopped) or "interrupted"
    if stopped:
        raise stopped


def write_traces(
    path: Path,
    field: str,
    axes: Sequence[str],
    geometry: Geometry,
    interval: float,
    gathers: Sequence[Array],
) -> None:
    """Write `gathers`, one (receivers, samples) array per shot, with times and positions."""
    receiver_count, sample_count = gathers[0].shape
    with (
        replace_atomically(path) as temporary,
        _Stream(temporary, "w+") as stream,
        h5netcdf.File(stream, "w") as file,
    ):
        file.dimensions = {
            "shot": len(gathers),
            "source": geometry.sources.shape[1],
            "receiver": receiver_count,
            "t": sample_count,
        }
        file.attrs.update(format="mfpl-traces", version=VERSION)
        file.create_variable("shot", ("shot",), data=geometry.numbers)
        file.create_variable("t", ("t",), data=interval * np.arange(sample_count))
        for kind, points in (("source", geometry.sources), ("receiver", geometry.receivers)):
            for a, axis in enumerate(axes):
                file.create_variable(f"{kind}_{axis}", ("shot", kind), data=points[..., a])
        traces = file.create_variable(field, ("shot", "receiver", "t"), gathers[0].dtype)
        for shot, gather in enumerate(gathers):
            traces[shot] = gather
