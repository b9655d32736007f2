"""The paper's network: a stack of convolutions that gives the correction at each node."""

from itertools import pairwise, product
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.networks.network import (
    LinearNetwork,
    Network,
    Scales,
    build_dense_layer,
    compute_fade_factor,
)
from mfpl.networks.operations import ACTIVATIONS, Channels, Operations, list_box_shifts
from mfpl.schemes.file import TrainingRange
from mfpl.settings import Cnn

WIDEST = {1: 16, 2: 5, 3: 2}  # by number of axes: the largest radius that is fast to fit and prove


class NodeNetwork(Network):
    """A stack of convolutions without biases that gives the rate at each node.

    The first layer reads differences from the centre node, so a uniform state gives zero.
    """

    def __init__(self, scales: Scales, dims: int, cnn: Cnn) -> None:
        super().__init__(scales)
        self.dims, self.activation, self.description = dims, cnn.activation, cnn.words
        self.reach, self.radius = cnn.kernel // 2, cnn.layers * (cnn.kernel // 2)
        self.taps = list_box_shifts(self.reach, dims)
        widths = [len(scales.jump), *[cnn.channels] * (cnn.layers - 1), len(scales.rate)]
        self.layers = nn.ModuleList(
            build_dense_layer(i * len(self.taps), o, False) for i, o in pairwise(widths)
        )
        nn.init.zeros_(self.weights[-1])

    @property
    def weights(self) -> list[Tensor]:
        """Each layer's weight matrix, shaped (outputs, inputs * taps)."""
        return [layer.weight for layer in self.layers]  # type: ignore[misc]

    @property
    def linear(self) -> LinearNetwork | None:
        return self if self.activation == "none" or len(self.layers) == 1 else None

    @property
    def training_ranges(self) -> tuple[TrainingRange, ...]:
        return () if self.linear else self.scales.list_training_ranges(jumps=False)

    def compute_rates(self, x: Channels, ops: Operations) -> Channels:
        scales, (first, *others) = self.scales, self.weights
        margins, middle = [(self.reach, self.reach)] * self.dims, len(self.taps) // 2
        by_tap = first.unflatten(1, (-1, len(self.taps))) / first.new_tensor(scales.jump[:, None])
        differences = by_tap - by_tap.sum(-1, keepdim=True) * first.new_tensor(
            np.eye(len(self.taps))[middle]
        )
        y = ops.apply_weights(x, differences.flatten(1), None, self.taps, margins)
        for weight in others:
            y = ops.apply_weights(
                ops.map_elements(ACTIVATIONS[self.activation], y), weight, None, self.taps, margins
            )
        if not self.linear:
            here = ops.gather_taps(x, [self.taps[middle]], [(self.radius, self.radius)] * self.dims)
            y = y * compute_fade_factor(
                ops.apply_matrix(
                    here, np.diag(1 / scales.half_range), -scales.middle / scales.half_range
                ),
                ops,
            )
        return ops.apply_matrix(y, np.diag(scales.rate))

    @torch.no_grad()
    def rescale_weights(self, old: Scales) -> None:
        self.weights[0].mul_(
            torch.tensor(self.scales.jump / old.jump).repeat_interleave(len(self.taps))
        )
        self.weights[-1].mul_(torch.tensor(old.rate / self.scales.rate)[:, None])

    @property
    def stencil_radius(self) -> int:
        width = len(self.weights[0])
        fields = len(self.scales.rate)
        if width < fields:
            raise InputError(f"cnn.channels must be at least the number of fields, {fields}")
        radii = range(1, min(self.radius, max(WIDEST[self.dims], self.reach)) + 1)
        return max(r for r in radii if ceil(r / self.reach) ** self.dims * fields <= width)

    @torch.no_grad()
    def write_stencil(self, stencil: Array) -> None:
        """Make the linear network equal a stencil, shaped (fields, channels, *taps).

        Each hidden channel holds one kernel-sized piece of one field's stencil. The later layers
        only move the pieces into place and add them up.
        """
        radius, half, taps = stencil.shape[-1] // 2, self.reach, self.taps
        line = [min(c, radius - half) for c in range(half - radius, radius + half, 2 * half)]
        centres = list(product(line, repeat=self.dims))
        position = {tap: k for k, tap in enumerate(list_box_shifts(radius, self.dims))}
        spread = np.zeros((len(position), len(centres), len(taps)))
        for (p, centre), (k, tap) in product(enumerate(centres), enumerate(taps)):
            spread[position[tuple(np.add(centre, tap))], p, k] += 1
            spread[position[centre], p, k] -= 1
        fields, channels = stencil.shape[:2]
        scaled = stencil.reshape(fields, channels, -1) * self.scales.jump[:, None]
        pieces = (
            scaled
            / self.scales.rate[:, None, None]
            @ np.linalg.pinv(spread.reshape(len(position), -1)).T
        )
        pieces = pieces.reshape(fields, channels, len(centres), -1).swapaxes(1, 2)

        first, *others = self.weights
        for weight in self.weights:
            weight.zero_()
        first[: fields * len(centres)] = torch.tensor(pieces.reshape(fields * len(centres), -1))
        for channel, (field, centre) in enumerate(product(range(fields), centres)):
            remaining = np.array(centre)
            for weight in others:
                move = remaining.clip(-half, half)
                remaining -= move
                row = field if weight is others[-1] else channel
                weight[row, channel * len(taps) + taps.index(tuple(move))] = 1
