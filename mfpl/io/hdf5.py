"""Read HDF5 and NetCDF-4 files, using their metadata and the layouts of known programs."""

import json
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from mfpl.errors import InputError
from mfpl.io.names import CELLS, Variables, get_axis_role, name_unlabelled_axes
from mfpl.ir import Array

ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "_Unsigned", "units", "bounds")
MAX_DEPTH = 16


class _Stack(BackendArray):
    """A lazily read array that stacks datasets of one shape along a new first axis."""

    def __init__(self, file: h5py.File, names: Sequence[str], matlab: bool) -> None:
        self.file, self.names, first = file, names, file[names[0]]
        self.order = -1 if matlab else 1  # MATLAB's files hold their arrays in reverse axis order
        self.shape = (len(names), *first.shape[:: self.order])
        self.dtype = np.dtype(complex) if first.dtype.names else first.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._read_slice
        )

    def _read_slice(self, key: tuple[Any, ...]) -> Array:
        if isinstance(key[0], slice):
            return np.array(
                [self._read_slice((k, *key[1:])) for k in range(len(self.names))[key[0]]]
            )
        values = np.asarray(self.file[self.names[key[0]]][key[1:][:: self.order]])
        values = values["real"] + 1j * values["imag"] if values.dtype.names else values
        return values if self.order == 1 else values.T


def read_hdf5(file: h5py.File, axes: tuple[str, ...], matlab: bool) -> Variables:
    """Return the numeric datasets of `file` as lazy, labelled arrays by name.

    `axes` are the equation's; with `matlab`, the datasets are stored in reverse axis order.
    """
    samples = sorted(file, key=int) if len(file) and all(map(str.isdigit, file)) else []
    root = file[samples[0]] if samples and isinstance(file[samples[0]], h5py.Group) else file
    variables, scales = {}, {}
    for name, dataset in _list_datasets(root):
        labels = name_unlabelled_axes(dataset.ndim)
        for k, dim in enumerate(() if dataset.is_scale else dataset.dims):
            named = {key or scale.name: scale for key, scale in dim.items()}
            own = [key for key in named if get_axis_role(key, axes)] or list(named)
            labels[k] = dim.label or (named[own[0]].name.rpartition("/")[2] if own else labels[k])
            if own and (role := get_axis_role(labels[k], axes) or get_axis_role(own[0], axes)):
                labels[k] = role
                scales[role] = named[own[0]].name.removeprefix(root.name).lstrip("/")
        labels = labels if len(set(labels)) == len(labels) else name_unlabelled_axes(dataset.ndim)
        stacked = root != file and not get_axis_role(name, axes)
        names = [f"{sample}/{name}" for sample in samples] if stacked else [f"{root.name}/{name}"]
        variable = _decode_variable(
            ["sample" if stacked else "_", *labels], _Stack(file, names, matlab), dataset.attrs
        )
        variables[name] = variable if stacked else variable[0]
    for role, name in scales.items():  # an attached scale outranks what only has a likely name
        scale = variables.get(name)
        variables = {
            k: v for k, v in variables.items() if get_axis_role(k, axes) != role and k != name
        }
        variables |= {} if scale is None else {role: scale}
    return _apply_known_layout(root, variables, axes)


def _list_datasets(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """Yield the path and dataset of each numeric dataset below `group`, following links."""
    if prefix.count("/") > MAX_DEPTH:
        raise InputError(
            f"its groups are nested deeper than the limit of {MAX_DEPTH}, or link in a circle"
        )
    for name, item in group.items():
        if isinstance(item, h5py.Group) and not name.startswith("#"):
            yield from _list_datasets(item, f"{prefix}{name}/")
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            placeholder = "not a netCDF variable" in str(item.attrs.get("NAME"))
            if (
                item.dtype.kind in "fiuc" or item.dtype.names == ("real", "imag")
            ) and not placeholder:
                yield prefix + name, item


def _decode_variable(
    dims: list[str], stack: _Stack, attributes: h5py.AttributeManager
) -> xarray.Variable:
    """Return `stack` as a variable that applies CF packing and fill values as it is read."""
    kept = {key: np.ravel(attributes[key])[0] for key in ATTRIBUTES if key in attributes}
    kept = {
        key: value.decode() if isinstance(value, bytes) else value for key, value in kept.items()
    }
    if "missing_value" in attributes:  # the only one that may hold several values
        kept["missing_value"] = np.ravel(attributes["missing_value"])
    raw = xarray.Dataset(
        {"values": xarray.Variable(dims, indexing.LazilyIndexedArray(stack), kept)}
    )
    with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
        decoded = xarray.decode_cf(
            raw, decode_times=False, decode_timedelta=False, decode_coords=False
        )
    return decoded.variables["values"]


def _apply_known_layout(root: h5py.Group, variables: Variables, axes: tuple[str, ...]) -> Variables:
    """Return `variables` labelled by the conventions of the program that wrote `root`, if known."""

    def label_dimensions(name: str, *roles: str) -> None:
        own = variables[name].dims
        if len(own) == len(roles):
            variables[name] = (
                xarray.DataArray(variables[name])
                .rename(dict(zip(own, roles, strict=True)))
                .variable
            )

    def add_cell_centres(axis: str, low: float, high: float, cells: int) -> None:
        variables[axis] = xarray.Variable(
            [axis], low + (np.arange(cells) + 0.5) * (high - low) / cells, CELLS
        )

    if "field_attributes" in root.attrs:  # py-pde
        field = {k: json.loads(v) for k, v in json.loads(root.attrs["field_attributes"]).items()}
        grid = field["grid"] if "grid" in field else json.loads(field["fields"][0]["grid"])
        if grid["class"] not in ("CartesianGrid", "UnitGrid") or len(grid["shape"]) != len(axes):
            raise InputError(
                f"its {grid['class']} of shape {grid['shape']} is no grid over {', '.join(axes)}"
            )
        for a, (axis, cells) in enumerate(zip(axes, grid["shape"], strict=True)):
            low, high = grid["bounds"][a] if "bounds" in grid else (0, cells)
            add_cell_centres(axis, low, high, cells)
        label_dimensions("data", "t", *axes)
        label_dimensions("data", "t", "field", *axes)
    elif patches := [
        root[name[:-2]]
        for name in variables
        if name.endswith("/q") and "num_eqn" in root[name[:-2]].attrs
    ]:
        if len(patches) > 1:  # PyClaw
            raise InputError("it holds several patches; mfpl reads one uniform grid")
        attributes = {key: np.ravel(value)[0] for key, value in patches[0].attrs.items()}
        variables = {
            "array": variables[f"{patches[0].name[1:]}/q"],
            "t": xarray.Variable((), attributes["t"]),
        }
        for axis, own in zip(axes, "xyz", strict=False):
            add_cell_centres(
                axis,
                attributes[f"{own}.lower"],
                attributes[f"{own}.upper"],
                attributes[f"{own}.num_cells"],
            )
        label_dimensions(
            "array", *(("field", *axes) if "dimensions" in attributes else (*axes, "field"))
        )
    elif "dimensions" in root and {"t0_fields", "t1_fields"} & root.keys():  # The Well
        space = [
            get_axis_role(str(name), axes) or str(name)
            for name in root["dimensions"].attrs.get("spatial_dims", axes)
        ]
        variables = {
            k: v for k, v in variables.items() if k.startswith(("t0_", "t1_", "dimensions/"))
        }
        for name in variables:
            label_dimensions(
                name, "sample", "t", *space, *(["field"] if name.startswith("t1_") else [])
            )
    elif "data" in variables and "grid/t" in variables:  # PDEBench, with a group per sample
        label_dimensions("data", "sample", "t", *axes, "field")
    elif root.attrs.get("values") == "cell averages":  # mfpl
        for axis in variables.keys() & set(axes):
            variables[axis].attrs |= CELLS
    return variables
