"""Work out which of a file's arrays hold the fields, and what each of their axes is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
import xarray

from mfpl.errors import InputError
from mfpl.io.names import Variables, get_axis_role, normalize_name
from mfpl.ir import Array
from mfpl.settings import Reading

NEGLIGIBLE = 1e-5  # an imaginary part, relative to the real one
UNWRITTEN = 9.9e36  # NetCDF's default fill value is just above
Roles = dict[str, str]  # by dimension; one of length 1 may have none


@dataclass(frozen=True)
class Layout:
    """A file in one labelled form. Dimensions are sample, t, field and the equation's axes."""

    arrays: dict[str, xarray.Variable]  # concatenated in order along the field axis
    coordinates: dict[str, Array]  # ascending
    cells: bool  # whether the file says that its values are at the middles of cells
    axes: tuple[str, ...]
    part: str | None
    numbers: dict[str, Array]  # per parameter that it gives: one value, or one for each sample

    def get_size(self, role: str) -> int:
        """Return the length of the dimension `role`, or 1 if the file lacks it."""
        return int(next(iter(self.arrays.values())).sizes.get(role, 1))

    def __str__(self) -> str:
        order = ", ".join(
            f"{role} ({n})" for role, n in next(iter(self.arrays.values())).sizes.items()
        )
        return f"{', '.join(self.arrays)}, with axes {order}"

    def read(self, samples: slice = slice(None), times: slice = slice(None)) -> Array:
        """Return the selected values in float64, shaped (samples, times, fields, *grid)."""
        parts, chosen = [], {"sample": samples, "t": times}
        for name, variable in self.arrays.items():
            some = variable.isel(chosen, missing_dims="ignore").compute()
            if len(bad := np.argwhere(~(abs(some.values) < UNWRITTEN))):
                starts = (chosen.get(str(dim), slice(0)).start or 0 for dim in some.dims)
                position = ", ".join(
                    f"{d} index {k + s}" for d, k, s in zip(some.dims, bad[0], starts, strict=True)
                )
                raise InputError(f"{name} is NaN, infinite or was never written at {position}")
            parts.append(
                _convert_to_real(
                    some.set_dims(("sample", "t", "field", *self.axes)).values, name, self.part
                )
            )
        return np.concatenate(parts, 2, dtype=np.float64)


def infer_layout(
    variables: Variables,
    fields: Sequence[str],
    axes: tuple[str, ...],
    settings: Reading,
    parameters: Sequence[str] = (),
) -> Layout:
    """Return the `Layout` of a file's `variables`; raise `InputError` if it is ambiguous.

    `fields`, `axes` and `parameters` are the equation's names to look for.
    """
    lines = _find_coordinates(variables, axes, settings)
    lengths = {role: len(values) for role, (_, values) in lines.items()}
    others = {k: v for k, v in variables.items() if k not in {name for name, _ in lines.values()}}

    def list_roles(name: str, components: int) -> list[Roles]:
        sizes = lengths | ({"field": components} if components > 1 else {})
        return list(_enumerate_roles(others[name], axes, sizes, settings))

    names = _match_field_arrays(others, fields, axes, settings)
    if names is None:
        candidates = [name for name in others if list_roles(name, len(fields))]
        if len(candidates) != 1:
            raise InputError(_describe_missing_fields(others, candidates, fields))
        names = {candidates[0]: len(fields)}
    arrays = {}
    for name, components in names.items():
        if len(options := list_roles(name, components)) != 1:
            problem = (
                "can be read in several ways" if options else f"do not fit the lengths {lengths}"
            )
            roles = ", ".join(["sample", "t", *(["field"] if components > 1 else []), *axes])
            raise InputError(
                f"the axes of {name} {others[name].shape} {problem}; set data.axes to their"
                f" order, out of {roles}"
            )
        array = xarray.DataArray(others[name]).isel(
            {dim: 0 for dim in others[name].dims if dim not in options[0]}
        )
        reverse = {
            role: slice(None, None, -1)
            for role, (_, x) in lines.items()
            if x[0] > x[-1] and role != "t"
        }
        arrays[name] = array.rename(options[0]).variable.isel(reverse, missing_dims="ignore")
    if (
        len(
            {
                tuple(a.sizes.get(role, 1) for role in ("sample", "t", *axes))
                for a in arrays.values()
            }
        )
        > 1
    ):
        raise InputError(f"the variables {', '.join(names)} differ in their axes")
    sizes = next(iter(arrays.values())).sizes
    coordinates = {
        role: (x if role == "t" or x[0] < x[-1] else x[::-1])[: sizes.get(role, 1)]
        for role, (_, x) in lines.items()
    }
    cells = any(
        "bounds" in variables[name].attrs for role, (name, _) in lines.items() if role != "t"
    )
    numbers = {
        normalize_name(name): np.ravel(variable.values)
        for name, variable in others.items()
        if normalize_name(name) in map(str.lower, parameters)
        and variable.size in (1, sizes.get("sample", 1))
    }
    return Layout(arrays, coordinates, cells, axes, settings.part, numbers)


def _match_field_arrays(
    variables: Variables, fields: Sequence[str], axes: tuple[str, ...], settings: Reading
) -> dict[str, int] | None:
    """Return the field count of each array that holds `fields`, in order; None if names differ."""
    if (given := settings.variables) is not None:
        names = [given.get(f, f) for f in fields] if isinstance(given, dict) else given
        found = [_find_variable(variables, name) for name in names]
        if None in found:
            raise InputError(
                f"data.variables: there is no {names[found.index(None)]!r} among"
                f" {', '.join(variables)}"
            )
        if len(names) == 1:
            return {str(found[0]): len(fields)}
        lowest = min(variables[str(name)].ndim for name in found)
        counts = {
            str(name): len(axes) if variables[str(name)].ndim > lowest else 1 for name in found
        }
        if sum(counts.values()) != len(fields):
            raise InputError(f"data.variables must name one array for each of {', '.join(fields)}")
        return counts
    counts, rest = {}, list(fields)
    while rest:
        stem = rest[0].removesuffix(axes[0])
        vector = rest[: len(axes)] == [stem + axis for axis in axes] and _find_variable(
            variables, stem.rstrip("_")
        )
        if not (name := _find_variable(variables, rest[0]) or vector):
            return None
        counts[name] = len(axes) if name == vector else 1
        rest = rest[counts[name] :]
    return counts


def _find_variable(variables: Variables, name: str) -> str | None:
    """Return the one key of `variables` that matches `name`, exactly or normalized, or None."""
    matches = (
        [name] if name in variables else [k for k in variables if normalize_name(k) == name.lower()]
    )
    return matches[0] if len(matches) == 1 else None


def _describe_missing_fields(
    variables: Variables, candidates: list[str], fields: Sequence[str]
) -> str:
    found = ", ".join(
        f"{k} {v.shape}" for k, v in variables.items() if not candidates or k in candidates
    )
    if candidates:
        return (
            f"several variables could hold {', '.join(fields)} ({found}); set data.variables to"
            " the right one"
        )
    present = [f for f in fields if _find_variable(variables, f)]
    missing = ", ".join(f for f in fields if f not in present)
    if present or (len(fields) > 1 and len(variables) == 1):
        return (
            f"it holds {found}, but the equation needs all of {', '.join(fields)}: {missing}"
            " must be saved too."
            " A wave's time derivative is a field of its own"
        )
    if not found:
        return f"it holds coordinates, but no array or column for the field {missing}"
    return f"no variable has the axes to hold {missing} (found: {found})"


def _find_coordinates(
    variables: Variables, axes: tuple[str, ...], settings: Reading
) -> dict[str, tuple[str, Array]]:
    """Return (variable name, values) for t and each of `axes` that has coordinates."""
    given = settings.coordinates or {}
    if given.keys() - {"t", *axes}:
        raise InputError(
            f"data.coordinates maps t and {', '.join(axes)} to variables, as in {{t: time}}"
        )
    if {"array", "rows", "columns"} == variables.keys() and settings.axes:  # a table's margins
        given = dict(zip(settings.axes, ("rows", "columns"), strict=False))
    if missing := set(given.values()) - variables.keys():
        raise InputError(
            f"data.coordinates: there is no {min(missing)!r} among {', '.join(variables)}"
        )
    coordinates = {}
    for role in ("t", *axes):
        names = (
            [given[role]]
            if role in given
            else [k for k in variables if get_axis_role(k, axes) == role]
        )
        lines = [
            (k, line)
            for k in names
            if (line := _extract_coordinate(variables[k])) is not None
            and (role == "t" or len(line) > 1)
        ]
        if any(not np.array_equal(line, lines[0][1]) for _, line in lines):
            raise InputError(
                f"{' and '.join(k for k, _ in lines)} could each be {role}; set data.coordinates"
            )
        if lines:
            coordinates[role] = lines[0]
    return coordinates


def _extract_coordinate(variable: xarray.Variable) -> Array | None:
    """Return `variable` as 1D coordinates, with dates in seconds; None if it varies on two axes."""
    values = variable.values.real.squeeze()
    unit, since, _ = str(variable.attrs.get("units")).partition(" since ")
    values = values * pd.Timedelta(1, unit).total_seconds() if since else values
    varying = [a for a in range(values.ndim) if (np.diff(values, axis=a) != 0).any()]
    if len(varying) > 1 or not values.size:
        return None
    return np.atleast_1d(
        values[tuple(slice(None) if a in varying else 0 for a in range(values.ndim))]
    )


def _enumerate_roles(
    variable: xarray.Variable, axes: tuple[str, ...], sizes: dict[str, int], settings: Reading
) -> Iterator[Roles]:
    """Yield each assignment of roles to dimensions that `sizes`, the names and `settings` allow."""
    shape = {str(dim): n for dim, n in variable.sizes.items()}
    long = [dim for dim, n in shape.items() if n > 1]
    named = {dim: get_axis_role(dim, axes) for dim in shape}
    if settings.axes is not None:
        given = [get_axis_role(name, axes) for name in settings.axes]
        if None in given:
            raise InputError(f"data.axes may name sample, t, field and {', '.join(axes)}")
        if len(given) not in (len(shape), len(long)):
            return
        named = dict(zip(shape if len(given) == len(shape) else long, given, strict=True))
    roles = [*axes, *(role for role in ("t", "field") if sizes.get(role, 1) > 1)]
    spare = [role for role in ("t", "sample") if role not in sizes]
    spare.sort(key=lambda role: role not in [named.get(dim) for dim in long])
    roles += spare[: max(len(long) - len(roles), 0)]
    for order in permutations(roles) if len(roles) == len(long) else ():
        reading = dict(zip(long, order, strict=True))
        excess = {role: sizes.get(role, shape[dim]) - shape[dim] for dim, role in reading.items()}
        # PDEBench stores one time more than snapshots; but not if another axis has that many.
        if excess.get("t") == 1 and not any(
            shape[d] == sizes["t"] and r == "sample" for d, r in reading.items()
        ):
            excess["t"] = 0
        if not any(excess.values()) and all(
            named.get(dim) in (None, role) for dim, role in reading.items()
        ):
            yield reading


def _convert_to_real(values: Array, name: str, part: str | None) -> Array:
    if not np.iscomplexobj(values):
        return values
    if part is None and (size := abs(values.imag).max()) > NEGLIGIBLE * abs(values.real).max():
        raise InputError(
            f"{name} is complex, with imaginary parts up to {size:.3g}; set data.part to"
            " real, imag or abs"
        )
    return np.asarray(getattr(np, part or "real")(values))
