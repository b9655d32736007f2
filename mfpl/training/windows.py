"""Windows of consecutive snapshots: pairs, or longer for more time levels and for unrolling."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from mfpl.data.trajectories import Trajectories
from mfpl.equations import Mirrors
from mfpl.ir import Array
from mfpl.networks import Batch


@dataclass(frozen=True)
class Windows:
    """The windows of `levels` input snapshots and `unroll` target snapshots in `data`.

    They are indexed time-major: all samples at the first time, then all at the second.
    """

    data: Trajectories
    levels: int = 1
    unroll: int = 1
    substeps: int = 1  # time steps from one snapshot to the next
    mirrors: Mirrors = field(default_factory=dict)
    stride: int = 1  # snapshot intervals per time step, if a step is the longer of the two

    @property
    def node_count(self) -> int:
        """The number of nodes in one snapshot of a window, including its mirror images."""
        return int(self.data.grid.size * 2 ** len(self.mirrors))

    def __len__(self) -> int:
        return len(self.data) * max(
            self.data.frames + 1 - self.stride * (self.levels + self.unroll - 1), 0
        )

    def get_batch(self, numbers: Array) -> Batch:
        """Return the windows at the indices `numbers`, each followed by its mirror images."""
        first, sample = (x[:, None] for x in np.divmod(numbers, len(self.data)))
        now, steps = first + self.stride * (self.levels - 1), self.unroll * self.substeps
        frames = self.data.values[
            sample, first + self.stride * np.arange(self.levels + self.unroll)
        ]
        if self._ends is not None:  # the steps between snapshots follow as further frames
            between = np.zeros((len(frames), steps, *frames.shape[2:]))
            ends = self._ends[
                sample, now * self.substeps + self.stride * np.arange(1, steps + 1) - 1
            ]
            between[..., self.data.grid.get_dirichlet_mask()] = ends
            frames = np.concatenate([frames, between], 1)
        time = self.data.times[now[:, 0]]
        for axis, signs in self.mirrors.items():
            image = np.flip(frames, 3 + axis) * np.reshape(signs, (-1, *[1] * self.data.grid.dims))
            frames = np.stack([frames, image], 1).reshape(-1, *frames.shape[1:])
            time = time.repeat(2)
        cuts = [self.levels, self.levels + self.unroll]
        past, targets, boundaries = torch.from_numpy(frames).tensor_split(cuts, 1)
        if self._ends is None:
            boundaries = targets[:, :1].expand(-1, steps, *targets.shape[2:])
        each = sample[:, 0].repeat(2 ** len(self.mirrors))
        forcing = None if self.data.forcing is None else torch.tensor(self.data.forcing[each])
        return Batch(past.flip(1).flatten(1, 2), targets, boundaries, torch.tensor(time), forcing)

    @cached_property
    def _ends(self) -> Array | None:
        """The Dirichlet values after each substep, as (samples, steps, fields, nodes), or None."""
        boundary = self.data.build_boundary(self.data.grid, self.data.interval / self.substeps)
        return boundary(0, self.data.frames * self.substeps) if boundary else None

    def select_extremes(self) -> Array:
        """Return the snapshots with an extreme value or jump, shaped (count, fields, *grid).

        Copies with the signs of each mirror image are included.
        """
        snapshots = self.data.values.reshape(-1, *self.data.values.shape[2:])
        space = tuple(range(2, snapshots.ndim))
        sizes = [snapshots.max(space), -snapshots.min(space)]
        sizes += [abs(np.diff(snapshots, axis=axis)).max(space) for axis in space]
        extremes = snapshots[np.concatenate([size.argmax(0) for size in sizes])]
        for signs in self.mirrors.values():
            extremes = np.concatenate(
                [extremes, extremes * np.reshape(signs, (-1, *[1] * len(space)))]
            )
        return extremes

    def shuffle_indices(self) -> Array:
        """Return all window indices in a random order that is the same on each call."""
        return np.random.default_rng(0).permutation(len(self))
