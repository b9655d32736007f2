"""Evenly spaced snapshots of several solutions."""

from dataclasses import dataclass, replace

import numpy as np

from mfpl.backends.runner import Boundary
from mfpl.data.resample import interpolate_spline, resample_values
from mfpl.ir import Array, Grid


@dataclass(frozen=True)
class Trajectories:
    """Snapshots of several solutions on `grid`, `interval` apart from the time `start` on."""

    values: Array  # (samples, times, fields, *grid)
    grid: Grid
    interval: float
    start: float = 0.0
    forcing: Array | None = None  # (samples, forcing parameters)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, samples: slice) -> Trajectories:
        forcing = None if self.forcing is None else self.forcing[samples]
        return replace(self, values=self.values[samples], forcing=forcing)

    @property
    def frames(self) -> int:
        """The number of snapshots after the first."""
        return int(self.values.shape[1]) - 1

    @property
    def times(self) -> Array:
        """The time of each snapshot, shaped (frames + 1,)."""
        return self.start + self.interval * np.arange(self.frames + 1)

    def slice_frames(self, first: int, last: int) -> Trajectories:
        """Return the snapshots from index `first` to `last`, both included."""
        return replace(self, values=self.values[:, first : last + 1], start=self.times[first])

    def resample_time(self, interval: float, frames: int) -> Trajectories:
        """Return the initial snapshot and `frames` later ones, `interval` apart.

        They are interpolated unless `interval` is a multiple of `self.interval`.
        """
        stride = round(interval / self.interval)
        if np.isclose(stride * self.interval, interval, 1e-6, 0):
            values = self.values[:, : frames * stride + 1 : stride]
        else:
            values = interpolate_spline(
                self.times - self.start, self.values, interval * np.arange(frames + 1), 1
            )
        return replace(self, values=values, interval=interval)

    def get_initial_states(self, grid: Grid) -> Array:
        """Return the first snapshots resampled to `grid`, shaped (samples, fields, *grid)."""
        return resample_values(self.values[:, 0], self.grid, grid)

    def build_boundary(self, grid: Grid, dt: float) -> Boundary | None:
        """Return a function for the Dirichlet values, or None if `grid` has no such nodes.

        It maps `first` and `stop` to the values after each of those steps of length `dt`, by a
        cubic spline through the snapshots.
        """
        if grid.computed == grid.size:
            return None
        from scipy.interpolate import make_interp_spline

        own = self.grid if grid.dims == 1 else grid  # a line has the same ends on any grid
        ends = resample_values(self.values, self.grid, own)[..., own.get_dirichlet_mask()]
        curve = make_interp_spline(self.times - self.start, ends, min(3, self.frames), axis=1)
        return lambda first, stop: curve(dt * np.arange(first + 1, stop + 1))

    def compute_ranges(self) -> Array:
        """Return each field's smallest and largest value, shaped (fields, 2)."""
        others = (0, 1, *range(3, self.values.ndim))
        return np.stack([self.values.min(others), self.values.max(others)], 1)
