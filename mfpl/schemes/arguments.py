"""Check what users pass to a scheme: states, coordinates and boundary values."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import isfinite
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mfpl.backends.runner import Boundary
from mfpl.errors import InputError
from mfpl.ir import Array, Axis, Evaluator, Grid, Margin, Step
from mfpl.schemes.file import Dirichlet, SchemeFile

BoundaryValues = Callable[[Array, float], ArrayLike] | ArrayLike | Literal["hold"]
SAME_DX = 1e-4


def require_integer(value: Any, name: str, least: int) -> int:
    """Return `value` as an int; raise `InputError` unless it is an integer >= `least`."""
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return operator.index(value)


def require_real(values: ArrayLike, name: str) -> Array:
    """Return `values` as an array; raise `InputError` unless they are real and unmasked."""
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise InputError(f"{name} has masked values")
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def require_finite(array: Array, name: str) -> Array:
    """Return `array`; raise `InputError` with the index of its first non-finite value, if any."""
    if not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name} is not finite at index {where}")
    return array


def require_admissible(
    u: Array, margins: Sequence[Margin], name: str, forcing: Array | None = None
) -> None:
    """Raise `InputError` unless `u`, shaped (samples, fields, *grid), satisfies all `margins`.

    A non-strict bound may be missed by round-off, as it may in a simulation's result.
    """
    for margin in margins:
        with np.errstate(all="ignore"):
            values = get_evaluator(margin.step, u.shape[2:])(u, forcing=forcing)[:, 0]
        slack = 0 if margin.strict else 1000 * np.finfo(u.dtype).eps * abs(u).max() + 1e-30
        if not (holds := values > -slack).all():
            sample, *node = np.argwhere(~holds)[0].tolist()
            where = f"in sample {sample} at node {', '.join(map(str, node))}"
            raise InputError(f"{name} is not admissible: {margin.text} fails {where}")


def require_admissible_inflows(
    u: Array,
    inflows: Mapping[str, tuple[int, int, int]],
    names: Sequence[str],
    forcing: Array | None,
    margins: Sequence[Margin],
) -> None:
    """Raise `InputError` if an inflow state in `forcing`, with columns `names`, is inadmissible."""
    for end in {(axis, side) for _, axis, side in inflows.values()}:
        assert forcing is not None
        columns = [names.index(name) for name, (_, *own) in inflows.items() if tuple(own) == end]
        state = forcing[:, columns].reshape(len(u), -1, *[1] * (u.ndim - 2))
        require_admissible(np.broadcast_to(state, u.shape), margins, "the inflow", forcing)


def read_initial_inflows(u: Array, stored: SchemeFile) -> dict[str, Array]:
    """Return the default of each inflow parameter: per sample, the mean of its outermost cells."""
    return {
        name: np.take(u[:, field], -side, 1 + axis).reshape(len(u), -1).mean(1)
        for name, (field, axis, side) in stored.inflows.items()
        if stored.initial_inflows
    }


def require_valid_state(u: Array, stored: SchemeFile, forcing: Array | None, name: str) -> None:
    """Raise `InputError` unless `u` is finite, and it and the inflows are admissible."""
    require_admissible(require_finite(u, name), stored.admissible, name, forcing)
    require_admissible_inflows(u, stored.inflows, list(stored.forcing), forcing, stored.admissible)


def require_finite_number(value: Any, name: str) -> float:
    """Return `value` as a float; raise `InputError` unless it is a finite real number."""
    if not (isinstance(value, Real) and isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value!r:.40}")
    return float(value)


@lru_cache(16)
def get_evaluator(step: Step, shape: tuple[int, ...]) -> Evaluator:
    """Return a cached evaluator of `step` on a grid of `shape`."""
    return Evaluator(step.resize_to(shape))


def reshape_to_batch(u0: ArrayLike, fields: int, grid: Grid) -> Array:
    """Return `u0` shaped (samples, fields, *grid), adding any omitted sample or field axis."""
    u = require_real(u0, "u0")
    leading = u.shape[: -grid.dims]
    has_fields = len(leading) in (1, 2) and leading[-1] == fields
    if u.ndim < grid.dims or not u.size or not (has_fields or (fields == 1 and len(leading) < 2)):
        axes = ", ".join(axis.name for axis in grid.axes)
        raise InputError(f"u0 has shape {u.shape}; expected (samples, {fields}, {axes})")
    return u.reshape(-1, fields, *u.shape[-grid.dims :])


def require_mapping(sample: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `sample` as a dict, empty for None; raise `InputError` if it is not a mapping."""
    if not isinstance(sample, Mapping | None):
        raise InputError(f"sample must map names to values, not be {sample!r:.40}")
    return dict(sample or {})


def stack_parameters(
    given: Mapping[str, ArrayLike] | None, names: Sequence[str], samples: int
) -> Array | None:
    """Return the values `given` as an array shaped (samples, names), or None without `names`.

    If `samples` is 1, the values set the number of rows: one state may serve any number of samples.
    """
    if set(given or ()) != set(names):
        expected = (
            f"a value for each of {', '.join(names)}"
            if names
            else "nothing: this equation has no forcing parameters"
        )
        raise InputError(f"sample (--sample) must give {expected}")
    if not given:
        return None
    columns = [
        require_finite(
            np.atleast_1d(require_real(given[name], f"sample[{name!r}]")), f"sample[{name!r}]"
        )
        for name in names
    ]
    if (
        any(c.ndim > 1 or not c.size for c in columns)
        or len({samples, *map(len, columns)} - {1}) > 1
    ):
        shapes = ", ".join(f"{name} {c.shape}" for name, c in zip(names, columns, strict=True))
        raise InputError(
            f"give one value, or one for each of the {samples} trajectories; not {shapes}"
        )
    return np.stack(np.broadcast_arrays(*columns, np.empty(samples))[:-1], 1).astype(float)


def move_to_coordinates(grid: Grid, x: ArrayLike | Sequence[ArrayLike], positional: bool) -> Grid:
    """Return `grid` translated to the coordinates `x`, which must have its spacing and shape.

    If the scheme is `positional`, any translation raises `InputError`.
    """
    lines: Any = [x] if grid.dims == 1 else x
    if not isinstance(lines, list | tuple | np.ndarray) or len(lines) != grid.dims:
        raise InputError(f"x must hold one array of coordinates for each of the {grid.dims} axes")
    axes = []
    for axis, given in zip(grid.axes, lines, strict=True):
        line = require_finite(require_real(given, "x"), "x")
        if line.shape != (axis.nodes,):
            raise InputError(
                f"x has shape {line.shape}, and the state {axis.nodes} nodes along {axis.name}"
            )
        dx = (float(line[-1]) - float(line[0])) / max(axis.nodes - 1, 1)
        if not np.isclose(dx, axis.dx, SAME_DX, 0):
            raise InputError(
                f"the state's d{axis.name} is {dx:.6g}, and the scheme holds only for {axis.dx:.6g}"
            )
        if abs(line - line[0] - dx * np.arange(axis.nodes)).max() > 0.01 * dx + 4 * np.spacing(
            abs(line).max()
        ):
            raise InputError(f"the state's {axis.name} is unevenly spaced")
        moved = abs(line[0] - axis.start) > 0.01 * dx
        if moved and positional:
            cause = f"the equation's coefficients depend on {axis.name}"
            raise InputError(f"{cause}, which must start at {axis.start:.6g}")
        axes.append(replace(axis, start=float(line[0])) if moved else axis)
    return Grid(tuple(axes))


class BoundaryBuilder:
    """Converts each way of giving Dirichlet values into the `Boundary` that runners take."""

    def __init__(self, grid: Grid, samples: int, fields: int, dt: float, t0: float) -> None:
        self.grid, self.samples, self.fields, self.dt, self.t0 = grid, samples, fields, dt, t0
        self.nodes = grid.size - grid.computed

    def build_from_scheme(self, dirichlet: Dirichlet) -> Boundary | None:
        """Return the scheme's default boundary, or None if the ends keep their initial values."""
        formula = dirichlet.formula
        if dirichlet.source == "held" or not self.nodes:
            return None
        if formula is None or not (dirichlet.anywhere or has_same_domain(formula.grid, self.grid)):
            raise InputError(
                "this equation's Dirichlet values move, and differ from one solution to the next:"
                ' give them (boundary=, --boundary FILE), or keep them as they start with "hold"'
            )
        # The formula is pointwise, so it can be computed on a row of any points.
        row = Grid(tuple(_remove_dirichlet_nodes(axis) for axis in self.grid.axes)).resize_to(
            (self.nodes, *[1] * (self.grid.dims - 1))
        )
        evaluate = Evaluator(replace(formula, grid=row))
        evaluate.given = self.grid.get_dirichlet_points().T.reshape(-1, *row.shape)

        def evaluate_steps(first: int, stop: int) -> Array:
            times = self.t0 + self.dt * np.arange(first + 1, stop + 1)
            with np.errstate(all="ignore"):
                table = evaluate(np.zeros((len(times), self.fields, *row.shape)), None, times)
            return require_finite(
                table.reshape(1, len(times), self.fields, -1), "the equation's boundary"
            )

        return evaluate_steps

    def build_from_argument(self, values: BoundaryValues, steps: int) -> Boundary | None:
        """Return the boundary for a function or an array of `steps` steps, or None for "hold"."""
        if isinstance(values, str):
            if values != "hold":
                raise InputError(f'boundary is {values!r}; give values, a function, or "hold"')
            return None
        if not self.nodes:
            raise InputError(
                "this scheme has no Dirichlet nodes: the values at its ends are built in"
            )
        return self._wrap_function(values) if callable(values) else self._wrap_array(values, steps)

    def _wrap_function(self, function: Callable[[Array, float], ArrayLike]) -> Boundary:
        points = self.grid.get_dirichlet_points()
        x = points[:, 0] if self.grid.dims == 1 else points
        shape = (self.samples, self.fields, self.nodes)

        def evaluate_steps(first: int, stop: int) -> Array:
            table = np.empty((self.samples, stop - first, *shape[1:]))
            for n in range(first, stop):
                now = require_real(function(x, self.t0 + (n + 1) * self.dt), "boundary")
                per_sample = now.ndim == 2 and self.fields == 1
                try:
                    table[:, n - first] = now[:, None] if per_sample else now
                except ValueError:
                    expected = f"(samples, fields, nodes) = {shape}"
                    raise InputError(f"boundary returned {now.shape}, not {expected}") from None
            return require_finite(table, "boundary")

        return evaluate_steps

    def _wrap_array(self, values: ArrayLike, steps: int) -> Boundary:
        table = array = require_finite(require_real(values, "boundary"), "boundary")
        by_sample = array.ndim == 3 and (
            array.shape[1] != 1 or array.shape[:2] == (self.samples, steps)
        )
        if self.fields == 1 and (array.ndim == 2 or by_sample):
            table = array[..., None, :]
        table = table[None] if table.ndim == 3 else table
        if table.ndim == 4 and table.shape[1] == steps + 1:
            table = table[:, 1:]  # it starts with the initial values
        expected = (self.samples, steps, self.fields, self.nodes)
        if table.shape not in (expected, (1, *expected[1:])):
            raise InputError(
                f"boundary has shape {array.shape}; expected (samples, steps, fields, nodes)"
                f" = {expected}"
            )
        return lambda first, stop: table[:, first:stop]


def has_same_domain(a: Grid, b: Grid) -> bool:
    """Return whether each axis of `a` and `b` has the same span, to within 1% of dx."""
    pairs = zip(a.axes, b.axes, strict=True)
    return all(np.allclose(x.span, y.span, rtol=0, atol=0.01 * y.dx) for x, y in pairs)


def _remove_dirichlet_nodes(axis: Axis) -> Axis:
    """Return `axis` as cells, so that every node is computed."""
    return replace(axis, cells=True)


def require_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `dtype` if it is float64 or float32, or raise `InputError`."""
    if dtype not in ("float64", "float32", np.float64, np.float32, float):
        raise InputError(f"dtype is {dtype!r}; choose from float64, float32")
    return np.dtype(dtype)
