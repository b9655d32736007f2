"""Resample values to another grid over the same domain, at any ratio of the resolutions."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mfpl.errors import InputError
from mfpl.ir import Array, Axis, Grid

Restriction = Literal["subsample", "average", "filter"]
SPLINE_DEGREE, DENSE_POINTS = 5, 256


def resample_values(
    values: Array, old: Grid, new: Grid, restriction: Restriction | None = None
) -> Array:
    """Return `values`, shaped (..., *old grid), on the grid `new`.

    Without a `restriction`, cell averages are averaged and point values interpolated.
    """
    restriction = restriction or ("average" if old.averages else "subsample")
    for a, (source, target) in enumerate(zip(old.axes, new.axes, strict=True)):
        if source.nodes != target.nodes:
            line, nodes = np.moveaxis(values, a - old.dims, -1), source.nodes
            if (source.m + 1) % (target.m + 1) and old.dims > 1 and line.size > 8 * nodes**2:
                line = line @ _resample_axis(
                    np.eye(nodes), source, target, restriction
                )  # faster as one matrix product
            else:
                line = _resample_axis(line, source, target, restriction)
            values = np.moveaxis(line, -1, a - old.dims)
    return values


def build_coarse_grid(fine: Grid, factor: float, restriction: Restriction) -> Grid:
    """Return the grid that is `factor` times coarser than `fine`, for data under `restriction`.

    Averages lie at the centres of their cells; otherwise the first node keeps its position.
    """
    if not fine.periodic and restriction != (own := "average" if fine.averages else "subsample"):
        raise InputError(f"data.restriction={restriction} needs periodic boundaries; use {own}")
    axes = []
    for old, new in zip(fine.axes, fine.refine_by(1 / factor).axes, strict=True):
        shift = (new.dx - old.dx) / 2 if restriction == "average" else 0.0
        axes.append(replace(new, start=old.start + shift))
    return Grid(tuple(axes))


def interpolate_spline(x: Array, values: Array, at: Array, axis: int) -> Array:
    """Return `values`, given at the points `x` along `axis`, spline-interpolated to `at`."""
    from scipy.interpolate import make_interp_spline

    if values.size > 4 * len(x) ** 2 and len(at) <= DENSE_POINTS:  # quicker as one matrix
        matrix = interpolate_spline(x, np.eye(len(x)), at, 0)
        return np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
    degree = min(SPLINE_DEGREE, len(x) - 1)
    return np.asarray(make_interp_spline(x, values, degree, axis=axis, check_finite=False)(at))


def _resample_axis(values: Array, old: Axis, new: Axis, restriction: Restriction) -> Array:
    """Return `values` with the last axis resampled from `old` to `new`."""
    if restriction == "filter":
        return _resample_fourier(values, new.nodes)
    factor, remainder = divmod(old.m + 1, new.m + 1)
    if restriction == "subsample":
        return (
            _interpolate_intervals(values, old.m + 1, new.m + 1, old.periodic)
            if remainder
            else values[..., ::factor]
        )
    if not remainder:
        return np.asarray(sum(values[..., k::factor] for k in range(factor)) / factor)
    # Interpolating the running integral keeps the mean exactly.
    mean = values.mean(-1, keepdims=True)
    integral = np.insert(np.cumsum(values - mean, -1), 0, 0, -1)
    if old.periodic:
        faces = _interpolate_intervals(integral[..., :-1], old.nodes, new.nodes, True)
        faces = np.concatenate([faces, faces[..., :1]], -1)
    else:
        faces = _interpolate_intervals(integral, old.nodes, new.nodes, False)
    return mean + np.diff(faces) * new.nodes / old.nodes


def _interpolate_intervals(values: Array, old: int, new: int, periodic: bool) -> Array:
    """Return `values` interpolated along the last axis from `old` equal intervals to `new`."""
    if periodic and new > old:
        return _resample_fourier(values, new)
    halo = 6 * SPLINE_DEGREE if periodic else 0  # wide enough to hide the spline's end effects
    nodes = np.arange(-halo, values.shape[-1] + halo)
    expected = np.arange(new if periodic else new + 1) * old / new
    return interpolate_spline(nodes, values[..., nodes % values.shape[-1]], expected, -1)


def _resample_fourier(values: Array, nodes: int) -> Array:
    """Return periodic `values` on `nodes` points, by truncating or padding their spectrum."""
    old = values.shape[-1]
    modes = np.fft.rfft(values, norm="forward")[..., : (nodes + 1) // 2]
    if nodes > old and old % 2 == 0:
        modes[..., -1] /= 2  # the Nyquist mode splits into two conjugate modes
    return np.fft.irfft(modes, nodes, norm="forward")
