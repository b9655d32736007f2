"""Tables in text: a matrix, with or without coordinates around it, or one row per point."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray

from mfpl.errors import InputError
from mfpl.io.names import Variables, get_axis_role, name_unlabelled_axes, normalize_name
from mfpl.ir import Array
from mfpl.validation import DASHES

NUMBER = r"(?i)[-+]?((\d[\d.,]*|[.,]\d+)([ed][-+]?\d+)?|nan|inf)"
BROKEN_NUMBER = r"[-+]?\.?\d\S*|N/A|\w+(/0)?[!?]"  # the last are a spreadsheet's errors
TIMED_HEADING = r"(\S+)(?: \([^)]*\))? @ t=([^\s,;]+)"  # as COMSOL writes them


def read_text(
    path: Path, axes: tuple[str, ...], decimal: str | None, is_medium: bool = False
) -> Variables:
    """Return the arrays and coordinates in the text table at `path`, by name.

    `axes` are the equation's, and `decimal` is the decimal mark, or None to infer it.
    """
    text = read_utf8(path)
    if is_medium:  # its shape is checked against the domain, so a lost last column would show
        text = re.sub(r"[,;]+(?=[ \r]*$)", "", text, flags=re.MULTILINE)
    table, names = _find_table(split_cells(text, decimal), axes)
    if not text[-1].isspace():
        _require_whole_ending(table)
    roles = [get_axis_role(name, axes) for name in names]
    timed = any("@" in name for name in names)
    if (
        axes[0] in roles
        and sum(map(bool, names)) > 1
        and ("t" in roles or timed or table.shape[1] <= 10)
    ):
        return _parse_long_form(table, names, roles, decimal)
    corner = table.iat[0, 0]
    labels = [
        role for word in re.findall(r"[^\W\d]+", corner) if (role := get_axis_role(word, axes))
    ]
    if min(table.shape) > 1 and (labels or corner.lower() in ("", "nan")):
        values = parse_numbers(table.iloc[1:], decimal)
        across = parse_numbers(table.iloc[:1, 1:], decimal)[0]
        if labels or all(len(set(np.sign(np.diff(x)))) == 1 for x in (across, values[:, 0])):
            return _split_margins(values, across, labels, axes)
    values = parse_numbers(table, decimal)
    if roles and roles[0] in ("t", *axes):  # a labelled column, then one per node or time
        found = [
            match[1] for name in names[1:] if (match := re.fullmatch(r".*=\s*(\S+?)\)?", name))
        ]
        whole = len(found) == len(names) - 1 > 0
        return _split_margins(
            values,
            parse_numbers(pd.DataFrame([found]), decimal)[0] if whole else None,
            [roles[0]],
            axes,
        )
    if min(values.shape) > 2 and (
        _is_evenly_spaced(values[1:, 0]) or _is_evenly_spaced(values[0, 1:])
    ):
        raise InputError(
            "its first row or column looks like coordinates. Say which they are: write t\\x or "
            "x\\t (rows\\columns) in the corner, or give the first column the heading t or x"
        )
    return {"array": xarray.Variable(name_unlabelled_axes(2), values)}


def read_utf8(path: Path) -> str:
    """Return the text of `path`, with typographic minus signs as plain ones."""
    try:
        return path.read_text(encoding="utf-8-sig").translate(DASHES)
    except UnicodeError:
        raise InputError("it is not UTF-8 text; save it as UTF-8") from None


def split_cells(text: str, decimal: str | None) -> pd.DataFrame:
    """Return the non-empty rows of `text` as string cells, indexed by line number."""
    lines = {n: line.lstrip("#% ") for n, line in enumerate(text.splitlines(), start=1)}
    lines = {
        n: re.sub(TIMED_HEADING, r"\1@\2", line) if "@" in line else line
        for n, line in lines.items()
    }
    lines = {n: line for n, line in lines.items() if line.strip(" \t;,|")}
    if not lines:
        raise InputError("there is no table of numbers in it")
    typical = list(lines.values())[len(lines) // 2]
    separator = next((s for s in ("\t;|" if decimal == "," else "\t;|,") if s in typical), None)
    width = max(len(line.split(separator)) for line in lines.values())
    options = {
        "names": range(width),
        "dtype": str,
        "keep_default_na": False,
        "skipinitialspace": True,
    }
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(lines.values())), sep=separator or r"\s+", **options
        )
        cells.index = pd.Index(list(lines))
    except ValueError:
        raise InputError("a quoted cell is not closed on its line") from None
    return cells.fillna("").map(str.strip)


def _find_table(cells: pd.DataFrame, axes: tuple[str, ...]) -> tuple[pd.DataFrame, list[str]]:
    """Return `cells` from the first full-width, mostly numeric row on, and the column headings."""
    filled = (cells != "").sum(axis=1)
    wide = filled.index[filled >= max(filled.median() - 1, 1)]
    first = next(
        (n for n in wide if cells.loc[n].str.fullmatch(NUMBER).sum() >= 0.6 * filled[n]), None
    )
    if first is None:
        raise InputError("there is no table of numbers in it")
    above, table = cells.loc[: first - 1], cells.loc[first:]
    numeric = above.iloc[-1].str.fullmatch(f"{NUMBER}|{BROKEN_NUMBER}").sum() if len(above) else 0
    if numeric >= max(filled.median() - 1, 1):  # that is no title, but a row with a bad cell
        above, table = above.iloc[:-1], cells.loc[above.index[-1] :]
    headers = [
        row for row in above.to_numpy().tolist() if any(get_axis_role(cell, axes) for cell in row)
    ]
    used = table.ne("").any() | (pd.Series(headers[-1]).ne("") if headers else False)
    # In a bare matrix, nothing else would show that a node is missing.
    bare = not headers and re.fullmatch(NUMBER, table.loc[:, used].iat[0, 0])
    if bare and used.sum() > 1 and not used.all() and not above.loc[:, ~used].ne("").any(axis=None):
        raise InputError(f"column {used.idxmin() + 1} is empty; fill it, or remove its separator")
    return table.loc[:, used], [
        name for name, kept in zip(headers[-1], used, strict=True) if kept
    ] if headers else []


def _require_whole_ending(table: pd.DataFrame) -> None:
    """Raise `InputError` if the last number is far shorter than the others, so likely truncated."""
    column = table.iloc[:, -1] if len(table) > 5 else table.iloc[-1]
    *others, last = column.str.lstrip("+-").str.len()
    others = others[1:]  # the first may be a coordinate
    if len(others) > 3 and last < min(others) - (0 if min(others) == max(others) else 3):
        where = f"line {table.index[-1]}, {column.iloc[-1]!r}"
        raise InputError(
            f"it is truncated inside its last number ({where}); if that is whole, end the line"
        )


def parse_numbers(table: pd.DataFrame, decimal: str | None) -> Array:
    text = pd.Series(table.to_numpy().ravel(), dtype=str)

    def describe_position(k: int) -> str:
        row, column = divmod(k, table.shape[1])
        return f"line {table.index[row]}, column {table.columns[column] + 1}"

    commas = text[text.str.contains(",", regex=False)]
    if decimal is None and len(commas):
        if commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            raise InputError(
                f"{commas.iloc[0]!r} at {describe_position(commas.index[0])} has two"
                " readings; set data.decimal"
            )
        if not text.str.contains(".", regex=False).any():
            decimal = ","
    digits = text.str.replace(",", ".", regex=False) if decimal == "," else text
    digits = digits.str.replace("D", "e", regex=False)  # Fortran's exponent
    if len(bad := np.flatnonzero(~np.isfinite(pd.to_numeric(digits, errors="coerce")))):
        raise InputError(f"{describe_position(bad[0])} holds {text[bad[0]]!r}, not a finite number")
    return np.asarray(digits.to_numpy().astype(float).reshape(table.shape))


def _parse_long_form(
    table: pd.DataFrame, names: list[str], roles: list[str | None], decimal: str | None
) -> Variables:
    """Return the arrays of a table with one row per point.

    It has key columns, and one column per field or, as `u@0.5`, per field and time.
    """
    keys = {role: k for k, role in enumerate(roles) if role and role != "field"}
    if twice := next((role for role in keys if roles.count(role) > 1), None):
        raise InputError(f"two columns are headed {twice}")

    def parse_column(k: int) -> Array:
        return (
            table.iloc[:, k].to_numpy()
            if roles[k] == "sample"
            else parse_numbers(table.iloc[:, [k]], decimal)[:, 0]
        )

    levels = {
        role: pd.factorize(_merge_close_values(parse_column(k)), sort=role != "sample")
        for role, k in keys.items()
    }
    codes = [code for code, _ in levels.values()]
    shape = [len(level) for _, level in levels.values()]
    if (repeated := pd.MultiIndex.from_arrays(codes).duplicated()).any():
        raise InputError(f"line {table.index[repeated][0]} repeats an earlier ({', '.join(keys)})")
    if len(table) != np.prod(shape, dtype=float):
        grid = " x ".join(f"{n} {role}" for role, n in zip(keys, shape, strict=True))
        raise InputError(f"its {len(table)} rows do not fill the grid of {grid}: some are missing")
    variables: Variables = {
        role: xarray.Variable([role], level)
        for role, (_, level) in levels.items()
        if role != "sample"
    }
    order = np.lexsort(codes[::-1])
    frames = dict[str, dict[str, Array]]()
    for k, name in enumerate(names):
        values = table.iloc[:50, k]
        if name and not roles[k] and (values.str.fullmatch(NUMBER) | values.eq("")).any():
            field, _, time = name.partition("@")
            frames.setdefault(field, {})[time] = parse_column(k)[order].reshape(shape)
    for field, by_time in frames.items():
        if "" in by_time:
            variables[field] = xarray.Variable(list(keys), by_time[""])
        elif normalize_name(field) != "t":
            variables[field] = xarray.Variable(["t", *keys], list(by_time.values()))
            variables["t"] = xarray.Variable(
                ["t"], parse_numbers(pd.DataFrame([list(by_time)]), decimal)[0]
            )
    return variables


def _merge_close_values(key: Array) -> Array:
    """Return `key` with values that differ by round-off made equal, as a mesh's rows need."""
    if key.dtype.kind != "f":
        return key
    levels = np.unique(key)
    firsts = levels[np.r_[True, np.diff(levels) > 1e-12 * abs(levels).max()]]
    return np.asarray(firsts[np.searchsorted(firsts, key, "right") - 1])


def _split_margins(
    values: Array, across: Array | None, roles: list[str], axes: tuple[str, ...]
) -> Variables:
    """Return the array and coordinates of a table whose first column of `values` is coordinates.

    `across` holds those of the top row, if any; `roles[0]`, if given, names the axis down the rows.
    """
    pair = axes if len(axes) == 2 and "t" not in roles else ("t", axes[0])
    dims = ["rows", "columns"]
    if roles and roles[0] in pair:
        dims = list(pair if roles[0] == pair[0] else pair[::-1])
    lines = zip(dims, (values[:, 0], across), strict=True)
    margins = {str(dim): xarray.Variable([dim], line) for dim, line in lines if line is not None}
    return {"array": xarray.Variable(dims, values[:, 1:]), **margins}


def _is_evenly_spaced(values: Array) -> bool:
    steps = np.diff(values)
    return bool(steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0))
