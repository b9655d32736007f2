"""A network that corrects the fluxes through faces, and so conserves what the equation does."""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor, nn

from mfpl.ir import Array
from mfpl.networks.network import Network, Scales, build_dense_layer, compute_fade_factor
from mfpl.networks.operations import ACTIVATIONS, Channels, Operations
from mfpl.schemes.file import TrainingRange
from mfpl.settings import Cnn

INPUT_GAIN = 2.0


class FaceNetwork(nn.Module):
    """A network that applies one convolution across a cell face, then pointwise layers.

    It reads each channel's mean at the face and its differences nearby, and returns weighted sums
    of the state's differences. The weights are what it learns, so a uniform state gives zero.
    An output that is `free` gets a learned term of its own too, for physics that LF lacks.
    """

    def __init__(
        self, scales: Scales, state_channels: int, free: Sequence[bool], unit: Array, cnn: Cnn
    ) -> None:
        """Build the layers for faces normal to `unit`, the shift by one node along an axis."""
        super().__init__()
        self.activation, self.outputs, radius = cnn.activation, len(free), cnn.kernel // 2
        self.free = np.eye(len(free))[list(free)]
        pairs = list(pairwise(k * unit for k in range(1 - radius, 1 + radius)))
        others = (step for step in np.eye(len(unit), dtype=int) if not step @ unit)
        pairs += [
            (k * unit + j * step, k * unit + (j + 1) * step)
            for step, k, j in product(others, (0, 1), (-1, 0))
        ]
        self.pairs = [(tuple(a.tolist()), tuple(b.tolist())) for a, b in pairs]
        self.taps = list(dict.fromkeys(tap for pair in self.pairs for tap in pair))
        self.margins = [(radius - k, radius) for k in unit.tolist()]
        self.ends = [(0,) * len(unit), tuple(unit.tolist())]
        self.reading, self.offset = self._build_feature_map(scales)
        self.differences = state_channels * len(pairs)
        widths = [cnn.channels] * (cnn.layers - 1)
        sizes = [len(self.reading), *widths, len(free) * self.differences + len(self.free)]
        self.stack = [build_dense_layer(i, o, True) for i, o in pairwise(sizes)]
        self.layers = nn.ModuleList(self.stack)
        with torch.no_grad():
            self.stack[0].weight.mul_(INPUT_GAIN)
            for parameter in self.stack[-1].parameters():
                parameter.zero_()

    def _build_feature_map(self, scales: Scales) -> tuple[Array, Array]:
        """Return the matrix and offset that map each channel at each tap to the features.

        The features are the scaled differences, followed by the scaled means at the face.
        """
        unit = dict(zip(self.taps, np.eye(len(self.taps)), strict=True))
        mean = sum(unit[tap] for tap in self.ends) / 2
        differences = np.array([unit[b] - unit[a] for a, b in self.pairs])
        blocks = [
            np.kron(np.diag(1 / scales.jump)[: len(scales.jump) - scales.uniform], differences),
            np.kron(np.diag(1 / scales.half_range), mean),
        ]
        return np.vstack(blocks), np.pad(-scales.middle / scales.half_range, (len(blocks[0]), 0))

    def compute_face_values(self, padded: Channels, ops: Operations) -> Channels:
        """Return the outputs for `padded` at every face along the axis, the outer two included."""
        taps = ops.gather_taps(padded, self.taps, self.margins)
        x = features = ops.materialize_values(ops.apply_matrix(taps, self.reading, self.offset))
        for k, layer in enumerate(self.stack):
            x = ops.apply_weights(
                ops.map_elements(ACTIVATIONS[self.activation], x) if k else x,
                layer.weight,
                layer.bias,
            )
        weighted = self.outputs * self.differences
        weights = x[..., :weighted].reshape(*x.shape[:-1], self.outputs, -1)
        total = (weights * features[..., None, : self.differences]).sum(-1)
        if len(self.free):
            total = total + ops.apply_matrix(x[..., weighted:], self.free.T)
        return total * compute_fade_factor(features, ops)

    @torch.no_grad()
    def rescale_weights(self, old: Scales, gains: Array) -> None:
        """Convert weights that were learned with the scales `old` to the current scales.

        `gains` holds each output's old scale divided by its new one.
        """
        (reading, offset), first, last = self._build_feature_map(old), self.stack[0], self.stack[-1]
        ratio = abs(reading).max(1) / abs(self.reading).max(1)  # old features over new ones
        first.bias.add_(first.weight @ torch.tensor(offset - ratio * self.offset))
        first.weight.mul_(torch.tensor(ratio))
        rows = torch.tensor(
            np.r_[np.outer(gains, ratio[: self.differences]).ravel(), self.free @ gains]
        )
        last.weight.mul_(rows[:, None])
        last.bias.mul_(rows)


class FluxNetwork(Network):
    """A network that gives a flux per axis and field, and a source per non-conserved field."""

    def __init__(
        self,
        scales: Scales,
        state_channels: int,
        conserved: Sequence[bool],
        free: tuple[bool, bool],  # `FaceNetwork`'s `free`, for fluxes and for sources
        dims: int,
        cnn: Cnn,
    ) -> None:
        super().__init__(scales)
        self.radius, self.description = cnn.kernel // 2, cnn.words
        self.sourced = ~np.array(conserved)
        fields = np.diag(scales.rate)
        sources = fields[self.sourced] / 2
        # Each output's weight in a node's rate, at the face after the node and the one before it.
        sides = [np.vstack([-fields, sources]), np.vstack([fields, sources])]
        self.divergence = np.stack(sides, 1).reshape(-1, len(fields)).T
        outputs = [free[0]] * len(fields) + [free[1]] * len(sources)
        self.faces = [
            FaceNetwork(scales, state_channels, outputs, unit, cnn)
            for unit in np.eye(dims, dtype=int)
        ]
        self.axes = nn.ModuleList(self.faces)

    def compute_rates(self, x: Channels, ops: Operations) -> Channels:
        parts = []
        for face in self.faces:
            here, unit = face.ends
            taps, margins = [here, tuple(-k for k in unit)], [(k, 0) for k in unit]
            parts.append(
                ops.apply_matrix(
                    ops.gather_taps(face.compute_face_values(x, ops), taps, margins),
                    self.divergence,
                )
            )
        return sum(parts[1:], parts[0])

    @property
    def training_ranges(self) -> tuple[TrainingRange, ...]:
        return self.scales.list_training_ranges(jumps=True)

    def build_weight_decay(self) -> dict[nn.Parameter, Tensor]:
        """Return decay factors that penalize most the first layer's weights on differences.

        With few trajectories, the learned coefficients then depend on the face's mean value alone.
        """
        decay = super().build_weight_decay()
        for face in self.faces:
            decay[face.stack[0].get_parameter("weight")][:, : face.differences] = 1
        return decay

    def rescale_weights(self, old: Scales) -> None:
        gains = old.rate / self.scales.rate
        for face in self.faces:
            face.rescale_weights(old, np.r_[gains, gains[self.sourced]])
