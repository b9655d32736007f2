"""A survey's tables: the geometry of its shots, and its wavelets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mfpl.errors import InputError
from mfpl.io.formats import add_path_to_errors
from mfpl.io.names import normalize_name
from mfpl.io.text import NUMBER, parse_numbers, read_utf8, split_cells
from mfpl.ir import Array

MAX_TABLE_BYTES = 2**28
MAX_POINTS = 2**26  # of all shots together


@dataclass(frozen=True)
class Geometry:
    """Arrays with a row per shot. A source fires its wavelet `delays` later, times `amplitudes`."""

    numbers: Array  # the shots' own
    sources: Array  # (shots, sources, axes)
    receivers: Array  # (shots, receivers, axes)
    delays: Array  # (shots, sources)
    amplitudes: Array

    def __getitem__(self, rows: slice) -> Geometry:
        return Geometry(**{name: values[rows] for name, values in vars(self).items()})


def read_geometry(path: Path, axes: Sequence[str], decimal: str | None) -> Geometry:
    """Return the shots of a table with the columns `kind`, `shot` and `axes`, in order of number.

    A row without a shot belongs to every shot. The columns `delay` and `amplitude` are optional.
    """
    with add_path_to_errors(path):
        cells = _read_cells(path, decimal)
        headings = cells.map(normalize_name)
        names = ["kind", "shot", *map(str.lower, axes)]
        is_header = headings.apply(lambda row: set(names) <= set(row), axis=1)
        if not is_header.any():
            raise InputError(f"it needs a row with the headings {', '.join(names)}")
        header = list(headings.loc[is_header.idxmax()])
        table = cells.loc[is_header.idxmax() + 1 :]

        def read_column(name: str, default: str = "") -> Array:
            if header.count(name) > 1:
                raise InputError(f"two columns are headed {name}")
            if name not in header:
                return np.full(len(table), float(default))
            return parse_numbers(table[[header.index(name)]].replace("", default), decimal)[:, 0]

        kinds = table[header.index("kind")].str.lower()
        if len(unknown := kinds[~kinds.isin(["source", "receiver"])]):
            raise InputError(
                f"line {unknown.index[0]}: kind must be source or receiver, not {unknown.iloc[0]!r}"
            )
        shots = read_column("shot", "0")
        is_shared = (table[header.index("shot")] == "").to_numpy()
        if (shots % 1 != 0).any() or (abs(shots) >= 2**31).any() or is_shared.all():
            raise InputError("the column shot must give whole numbers below 2^31")
        numbers = np.unique(shots[~is_shared])
        points = np.stack([read_column(name) for name in names[2:]], 1)
        sources, receivers = (
            _group_rows(kind, (kinds == kind).to_numpy(), is_shared, shots, numbers)
            for kind in ("source", "receiver")
        )
        delays = read_column("delay", "0")[sources]
        if delays.min() < 0:
            raise InputError(f"a delay must be 0 or more, not {delays.min():g}")
        amplitudes = read_column("amplitude", "1")[sources]
        return Geometry(numbers.astype(int), points[sources], points[receivers], delays, amplitudes)


def read_wavelets(path: Path, decimal: str | None) -> tuple[Array, Array]:
    """Return the times in a table's first column, and the other columns as (wavelets, times)."""
    with add_path_to_errors(path):
        cells = _read_cells(path, decimal)
        is_number = cells.apply(lambda column: column.str.fullmatch(NUMBER)).loc[:, 1:]
        is_numeric = is_number.any(axis=1) & (is_number | cells.loc[:, 1:].eq("")).all(axis=1)
        table = cells.loc[is_numeric.idxmax() :]
        table = table.loc[:, table.ne("").any()]
        if not is_numeric.any() or min(table.shape) < 2:
            raise InputError("it needs a column of times and one of values, in two rows or more")
        times, *values = parse_numbers(table, decimal).T
        if times[0] < 0 or (np.diff(times) < 0).any() or times[-1] == times[0]:
            raise InputError("its first column must hold times that rise, from 0 or later")
        return times, np.array(values)


def _read_cells(path: Path, decimal: str | None) -> pd.DataFrame:
    if not path.is_file():
        raise InputError("there is no such file")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"it is beyond the limit of {MAX_TABLE_BYTES >> 20} MB for a table")
    return split_cells(read_utf8(path), decimal)


def _group_rows(kind: str, is_kind: Array, is_shared: Array, shots: Array, numbers: Array) -> Array:
    """Return the table's rows of one `kind`, shaped (shots, count): shared ones, then own ones."""
    shared = np.flatnonzero(is_kind & is_shared)
    own = np.flatnonzero(is_kind & ~is_shared)
    counts = np.bincount(np.searchsorted(numbers, shots[own]), minlength=len(numbers)) + len(shared)
    if not 0 < counts.min() == counts.max():
        raise InputError(
            f"every shot needs the same number of {kind}s, 1 or more: shot"
            f" {numbers[counts.argmin()]:g} has {counts.min()}, and the most are {counts.max()}"
        )
    if counts.sum() > MAX_POINTS:
        raise InputError(f"its shots have more {kind}s than the limit of {MAX_POINTS}")
    by_shot = own[np.argsort(shots[own], kind="stable")].reshape(len(numbers), -1)
    return np.hstack([np.broadcast_to(shared, (len(numbers), len(shared))), by_shot])
