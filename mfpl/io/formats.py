"""Open a file with its format's usual library, as labelled arrays by name."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray

from mfpl.errors import InputError
from mfpl.io.hdf5 import read_hdf5
from mfpl.io.names import Variables, name_unlabelled_axes
from mfpl.io.text import read_text

TEXT = (".csv", ".tsv", ".txt", ".dat")
NETCDF = (".nc", ".nc4", ".cdf")
SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", *NETCDF, *TEXT)


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Re-raise any error in the block, except `MemoryError`, as an `InputError` naming `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        if "pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled objects, which could run code; save plain arrays"
            ) from None
        raise InputError(
            f"{path} is truncated, or is not a {path.suffix} file ({error})"
        ) from error


def open_file(
    path: Path,
    axes: tuple[str, ...],
    decimal: str | None,
    stack: ExitStack,
    is_medium: bool = False,
) -> Variables:
    """Return the numeric arrays in the file at `path` by name; `axes` are the equation's.

    Large formats are read lazily, and stay open until `stack` closes. `decimal` and `is_medium`
    apply to text files.
    """
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError("there is no such file")
    if suffix not in SUFFIXES:
        raise InputError(f"unknown kind of file; mfpl reads {', '.join(SUFFIXES)}")
    if suffix in TEXT:
        return read_text(path, axes, decimal, is_medium)
    if suffix == ".npy":
        return _collect_arrays({"array": np.load(path, mmap_mode="r", allow_pickle=False)})
    if suffix == ".npz":
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return _collect_arrays(archive)
    if suffix == ".mat" and not h5py.is_hdf5(path):
        from scipy.io import loadmat

        return _collect_arrays(loadmat(path, simplify_cells=True))
    if suffix in NETCDF and not h5py.is_hdf5(path):
        dataset = xarray.open_dataset(
            path, engine="scipy", decode_times=False, decode_timedelta=False
        )
        return {
            str(name): variable for name, variable in stack.enter_context(dataset).variables.items()
        }
    return read_hdf5(stack.enter_context(h5py.File(path, "r")), axes, matlab=suffix == ".mat")


def _collect_arrays(content: Mapping[str, Any], prefix: str = "") -> Variables:
    """Return the numeric arrays in `content` by name; a MATLAB struct counts as a group."""
    variables: Variables = {}
    for name, value in content.items():
        if isinstance(value, dict):
            variables |= _collect_arrays(value, f"{prefix}{name}/")
        elif (
            isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in "fiucb"
        ):
            variables[prefix + name] = xarray.Variable(name_unlabelled_axes(np.ndim(value)), value)
    return variables
