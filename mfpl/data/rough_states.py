"""Steps and noise within the range of some trajectories, as initial states for any grid."""

from dataclasses import dataclass, replace

import numpy as np

from mfpl.data.trajectories import Trajectories
from mfpl.ir import Array, Grid

NOISE_AMPLITUDES = (0.1, 0.5)  # as fractions of the range


@dataclass(frozen=True)
class RoughStates:
    """Convex combinations of two uniform states, which are admissible if those two are."""

    values: Array  # (samples, fields, *grid)
    forcing: Array | None

    @classmethod
    def from_trajectories(cls, data: Trajectories) -> RoughStates:
        """Return a step, a box and noise between the extreme states of the first trajectory."""
        shape = data.grid.shape
        states = np.moveaxis(data.values[0], 1, -1).reshape(-1, data.values.shape[2])
        low = states[states[:, 0].argmin()]
        high = states[states[:, 0].argmax()]
        positions = np.array(np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij"))
        noise = np.random.default_rng(0).uniform(-0.5, 0.5, shape)
        fractions = [
            positions.mean(0) < 0.52,
            (abs(positions - 0.7) < 0.15).all(0),
            *(0.5 + amplitude * noise for amplitude in NOISE_AMPLITUDES),
        ]
        values = low + np.multiply.outer(fractions, high - low)
        forcing = None if data.forcing is None else data.forcing[:1].repeat(len(values), 0)
        return cls(np.moveaxis(values, -1, 1), forcing)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, samples: slice) -> RoughStates:
        forcing = None if self.forcing is None else self.forcing[samples]
        return replace(self, values=self.values[samples], forcing=forcing)

    def get_initial_states(self, grid: Grid) -> Array:
        """Return the states on `grid` by nearest neighbours, shaped (samples, fields, *grid)."""
        sizes = zip(self.values.shape[2:], grid.shape, strict=True)
        indices = np.ix_(*(np.arange(new) * old // new for old, new in sizes))
        return self.values[:, :, *indices]

    def build_boundary(self, grid: Grid, dt: float) -> None:
        """Return None, so that Dirichlet nodes keep their initial values."""
