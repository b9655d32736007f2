"""Read a medium's array from a file, with its axes in the domain's order."""

import re
from contextlib import ExitStack
from math import prod
from pathlib import Path

import numpy as np
import xarray

from mfpl.equations import MediumFile
from mfpl.errors import InputError
from mfpl.io.formats import SUFFIXES, TEXT, add_path_to_errors, open_file
from mfpl.io.geometry import measure_spacing
from mfpl.io.names import Variables, get_axis_role, normalize_name
from mfpl.io.segy import SEGY, read_segy_medium
from mfpl.ir import Array

type Domain = dict[str, tuple[float, float]]

# What well logs, maps and integer types hold where data is missing.
FILL_VALUES = (-999.25, -999, -9999, -99999, 9999, 99999, 999999, -32768, -32767, 32767, 65535)
SMALLEST_HUGE_FILL = 1e29
METRES = {"km": 1e3, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "ft": 0.3048}
SQUARE_TOLERANCE = 0.05  # of the logarithm of a cell's aspect ratio
ESRI_KEY = re.compile(r"\s*(n(?:cols|rows)|[xy]llc\w+|cellsize|nodata_value)\s+(\S+)\s*", re.I)


def read_medium(source: MediumFile, name: str, domain: Domain, max_cells: int) -> Array:
    """Return the medium `name` as float64 cell values, with one axis for each of `domain`."""
    path = Path(source.path)
    axes = tuple(domain)
    with add_path_to_errors(path), ExitStack() as stack:
        variables = _open_variables(source, axes, stack)
        variable = _select_variable(variables, source.variable or name, axes)
        if variable.size > max_cells:
            raise InputError(f"the medium {name} is beyond the limit of {max_cells} cells")
        factor: float = source.scale or _compute_unit_factor(variable, variables, axes)
        if source.fill is not None:
            values = variable.values
            is_missing = ~(abs(values) < SMALLEST_HUGE_FILL) | np.isin(values, FILL_VALUES)
            variable = variable.copy(data=np.where(is_missing, float(source.fill / factor), values))
        _require_valid_values(variable.values, name)
        variable, lines = _attach_coordinates(variable, variables, axes)
        values = _order_axes(variable, lines, domain, source.axes)
        for a, axis in enumerate(axes):
            if axis in lines and _is_descending(lines[axis], axis, domain[axis], values.shape[a]):
                values = np.flip(values, a)
        return factor * np.array(values, float, order="C")


def _open_variables(source: MediumFile, axes: tuple[str, ...], stack: ExitStack) -> Variables:
    path = Path(source.path)
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError("there is no such file")
    if source.dtype or source.shape:
        return {"array": _read_flat_values(source, path)}
    if suffix in SEGY:
        return {"array": xarray.Variable(axes, read_segy_medium(path, len(axes)))}
    if suffix in (".asc", *TEXT):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if ESRI_KEY.fullmatch(file.readline(200)):
                return _read_esri_grid(path, axes)
    if suffix not in SUFFIXES:
        raise InputError(
            f"unknown kind of file; a medium may be {', '.join(SUFFIXES)}, SEG-Y, an ESRI"
            " grid, or raw"
            " binary with its dtype and shape: {path: ..., dtype: float32, shape: {x: 96, z: 48}}"
        )
    return open_file(path, axes, None, stack, is_medium=True)


def _read_flat_values(source: MediumFile, path: Path) -> xarray.Variable:
    """Return raw binary values, or numbers in text with any line length, in the stated shape."""
    if source.shape is None or (source.dtype is None and path.suffix.lower() not in TEXT):
        raise InputError(
            "raw binary needs both dtype and shape, as in dtype: float32, shape: {x: 96}"
        )
    if source.dtype is None:
        values = np.array(path.read_text(encoding="utf-8-sig").replace(",", " ").split(), float)
    elif source.dtype.lstrip("<>") in ("float32", "float64", "int16", "int32", "uint8", "uint16"):
        dtype = np.dtype(source.dtype.lstrip("<>"))
        dtype = dtype.newbyteorder(">" if source.dtype.startswith(">") else "<")
        values = np.memmap(path, dtype, mode="r")
    else:
        raise InputError(
            "dtype must be float32, float64, int16, int32, uint8 or uint16, with > in front for"
            f" big-endian values, not {source.dtype!r}"
        )
    if values.size != prod(source.shape.values()):
        raise InputError(
            f"it holds {values.size} values, and the shape {source.shape} needs"
            f" {prod(source.shape.values())}"
        )
    return xarray.Variable(list(source.shape), values.reshape(*source.shape.values()))


def _read_esri_grid(path: Path, axes: tuple[str, ...]) -> Variables:
    """Return an ESRI ASCII grid: its columns run along the first axis, its rows down the second."""
    lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
    header = {m[1].lower(): float(m[2]) for line in lines[:6] if (m := ESRI_KEY.fullmatch(line))}
    if len(axes) != 2 or not header.keys() >= {"ncols", "nrows", "cellsize"}:
        raise InputError("an ESRI grid needs two axes, and the keys ncols, nrows and cellsize")
    shape = (int(header["nrows"]), int(header["ncols"]))
    values = np.array(" ".join(lines[len(header) :]).split(), float)
    if values.size != prod(shape):
        raise InputError(f"it holds {values.size} values, and its header says {prod(shape)}")
    values[values == header.get("nodata_value")] = np.nan
    variables: Variables = {"array": xarray.Variable(axes[::-1], values.reshape(shape)[::-1])}
    for axis, key, count in zip(axes, "xy", shape[::-1], strict=True):
        first = header.get(
            f"{key}llcenter", header.get(f"{key}llcorner", 0) + header["cellsize"] / 2
        )
        variables[axis] = xarray.Variable([axis], first + header["cellsize"] * np.arange(count))
    return variables


def _select_variable(variables: Variables, name: str, axes: tuple[str, ...]) -> xarray.Variable:
    """Return the array called `name`, or the only one that has as many axes as the domain."""
    found = {
        key: variable.squeeze()
        for key, variable in variables.items()
        if variable.squeeze().ndim == len(axes) and not get_axis_role(key, axes)
        if key not in ("rows", "columns")
    }
    found = {
        key: array for key, array in found.items() if normalize_name(key) == name.lower()
    } or found
    if len(found) != 1:
        held = ", ".join(f"{key} {variable.shape}" for key, variable in variables.items())
        raise InputError(
            f"the medium {name} must be one array of {len(axes)} axes, or be named by `variable`;"
            f" found {held}. A table with a row per cell needs the headings {', '.join(axes)} and"
            f" {name}"
        )
    return next(iter(found.values()))


def _require_valid_values(values: Array, name: str) -> None:
    if np.iscomplexobj(values):
        raise InputError(f"the medium {name} must be real, not complex")
    if count := np.count_nonzero(~np.isfinite(values)):
        raise InputError(
            f"the medium {name} must be finite everywhere, but {count} cells are NaN, infinite or"
            " marked as missing data; {path: ..., fill: VALUE} replaces them"
        )
    for value in (float(values.min()), float(values.max())):
        if value in FILL_VALUES or abs(value) >= SMALLEST_HUGE_FILL:
            raise InputError(
                f"the medium {name} holds {value:g}, a mark of missing data, in"
                f" {np.count_nonzero(values == value)} cells; replace it with real values"
            )


def _compute_unit_factor(
    variable: xarray.Variable, variables: Variables, axes: tuple[str, ...]
) -> float:
    """Return the factor that brings a speed's length unit to that of the file's coordinates."""
    units = str(variable.attrs.get("units", "")).strip().lower()
    speed = re.fullmatch(rf"({'|'.join(METRES)}) ?(/ ?s(ec)?|[ .]s\^?-1)", units)
    if speed is None:
        return 1.0
    lengths = {
        v.attrs.get("units") for key, v in variables.items() if get_axis_role(key, axes) in axes
    }
    if len(lengths) == 1 and (length := lengths.pop()) in METRES:
        return METRES[speed[1]] / METRES[length]
    if speed[1] != "m":
        raise InputError(
            f"its values are in {units}, and it gives no unit for its coordinates; set the medium's"
            f" scale to {METRES[speed[1]]:g} for a domain in m, or to 1 for one in {speed[1]}"
        )
    return 1.0


def _attach_coordinates(
    variable: xarray.Variable, variables: Variables, axes: tuple[str, ...]
) -> tuple[xarray.Variable, dict[str, Array]]:
    """Return the variable and each axis's coordinates. Those from `meshgrid` name its axes too."""
    # A table with nothing in its corner has the first axis down its rows.
    margins = dict(zip(("rows", "columns"), axes, strict=False))
    dims = [margins.get(str(dim), dim) for dim in variable.dims]
    lines = {}
    for key, other in variables.items():
        if (axis := get_axis_role(key, axes) or margins.get(key)) not in axes:
            continue
        if (mesh := other.squeeze().values).ndim == 1:
            lines[axis] = mesh
        elif mesh.shape == variable.shape:
            along = int(np.argmax([np.ptp(mesh, a).max() for a in range(mesh.ndim)]))
            dims[along] = axis
            lines[axis] = mesh.swapaxes(along, -1)[(0,) * (mesh.ndim - 1)]
    return xarray.Variable(dims, variable.values), lines


def _order_axes(
    variable: xarray.Variable, lines: dict[str, Array], domain: Domain, stated: list[str] | None
) -> Array:
    """Return the values in the domain's axis order: as stated, as labelled, or by their lengths."""
    axes = tuple(domain)
    values = variable.values
    labels = stated or list(map(str, variable.dims))
    roles = [role if (role := get_axis_role(label, axes)) in axes else None for label in labels]
    missing = [axis for axis in axes if axis not in roles]
    if len(missing) <= 1 and len(roles) == len(axes):
        return values.transpose([roles.index(None if a in missing else a) for a in axes])
    advice = f"give the file's order of {', '.join(axes)}, as in {{path: ..., axes: {list(axes)}}}"
    if stated or not all(re.match(r"axis \d|phony_dim|dim_\d", label) for label in labels):
        raise InputError(f"its axes {labels} are not the domain's; {advice}")
    if len(lines) == len(axes) and len(set(values.shape)) == len(axes):
        is_ordered = values.shape == tuple(len(lines[axis]) for axis in axes)
        return values if is_ordered else values.T
    cell_sizes = np.array([high - low for low, high in domain.values()]) / values.shape
    if np.ptp(np.log(cell_sizes)) > SQUARE_TOLERANCE:
        sizes = " x ".join(f"{size:.4g}" for size in cell_sizes)
        raise InputError(
            f"its unlabelled shape {values.shape} would give cells of {sizes}, which are not"
            f" square. It may be transposed, or have its rows wrapped over several lines: {advice},"
            " or its shape"
        )
    return values


def _is_descending(line: Array, axis: str, span: tuple[float, float], cells: int) -> bool:
    """Return whether `line` descends; it must cover `span` evenly, to within a cell."""
    if len(line) != cells:
        raise InputError(f"it has {len(line)} values of {axis}, and {cells} cells along it")
    descending = bool(line[0] > line[-1])
    line = line[::-1] if descending else line
    if abs(line[[0, -1]] - span).max() > 1.01 * measure_spacing(line, axis):
        raise InputError(
            f"its {axis} runs from {line[0]:g} to {line[-1]:g}, and equation.domain.{axis} from"
            f" {span[0]:g} to {span[1]:g}"
        )
    return descending
