"""Named arrays in one .npz file."""

import zipfile
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, SerializationInfo

from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.storage import replace_atomically


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    """Write NumPy `arrays`, by name, as one .npz file."""
    with replace_atomically(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    """Return the arrays of an .npz file by name. It never unpickles."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        raise InputError(f"{path} is missing or damaged") from None


def get_arrays_path(path: Path) -> Path:
    """Return the file beside the scheme file `path` that holds its arrays."""
    return path.with_name(f"{path.stem}.arrays.npz")


def _store_array(values: Array, info: SerializationInfo) -> str:
    arrays: Any = info.context
    key = sha256(np.ascontiguousarray(values).data).hexdigest()[:24] + str(values.shape)
    arrays[key] = values
    return key


# In JSON it is a key. Pydantic's context maps keys to arrays, in both directions.
StoredArray = Annotated[
    Array,
    PlainValidator(lambda key, info: info.context[key]),
    PlainSerializer(_store_array, str),
]
