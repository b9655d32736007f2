"""The interface of all networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from mfpl.ir import Array, Step, Value
from mfpl.networks.operations import Channels, GraphOperations, Operations, TensorOperations
from mfpl.schemes.file import TrainingRange
from mfpl.solvers import Solver

FADE_START, FADE_END = 1.1, 1.5  # in units of the training range
WRITTEN_OUT = 1000  # most weights to unroll; larger networks use loops, which compile faster
OTHER_WEIGHTS = 1e-3  # default weight decay, relative to that of the most penalized weights


@dataclass(frozen=True)
class Scales:
    """The training data's magnitudes per input channel, and the output `rate` per field.

    `rate` is proportional to the base's defect per unit of time.
    """

    middle: Array
    half_range: Array
    jump: Array  # the largest difference between neighbours
    rate: Array
    uniform: int = 0  # the number of trailing channels that are parameters, constant in space

    def list_training_ranges(self, jumps: bool) -> tuple[TrainingRange, ...]:
        """Return each field's training range; with `jumps`, it also bounds the differences."""
        reach = FADE_START * self.half_range
        steepest = FADE_START * self.jump if jumps else np.inf + self.jump
        limits = np.stack([self.middle - reach, self.middle + reach, steepest], 1)
        return tuple(TrainingRange(*row) for row in limits[: len(self.rate)].tolist())


class LinearNetwork(Protocol):
    """A network that can be set to any stencil of `stencil_radius` whose weights sum to zero."""

    @property
    def stencil_radius(self) -> int:
        """The radius, in nodes, of the widest stencil that `write_stencil` accepts."""

    def write_stencil(self, stencil: Array) -> None:
        """Set the weights to apply `stencil`, which is shaped (fields, channels, *taps)."""


class Network(nn.Module):
    """A map from (samples, *grid with `radius` ghosts, channels) to rates (samples, *grid, fields).

    A subclass overrides `compute_rates`, which serves for both training and compiling.
    """

    radius: int
    description: str
    edge_rows = True  # whether the outermost nodes of a 1D grid get one-sided rows too
    lowerable = True
    is_stochastic = False

    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.scales = scales

    def compute_rates(self, x: Channels, ops: Operations) -> Channels:
        """Return the rates for the padded inputs `x`, computed with `ops`; by default zero."""
        return ops.apply_matrix(x, np.zeros((len(self.scales.rate), x.shape[-1])))

    def forward(self, padded: Tensor) -> Tensor:
        """Return the rates for `padded`, shaped (samples, *grid, fields)."""
        rates: Tensor = self.compute_rates(padded, TensorOperations())
        return rates

    def record_rates(self, inputs: Sequence[Value]) -> list[Value]:
        """Record the network in the graph of `inputs`, and return one rate per field."""
        loops = self.linear is None and sum(p.numel() for p in self.parameters()) > WRITTEN_OUT
        return list(self.compute_rates(np.array(inputs), GraphOperations(loops)))

    def build_torch_solver(self, networks: Sequence[Network], layout: Step) -> Solver | None:
        """Return a solver that runs `networks` in torch, or None if this one is `lowerable`.

        `networks` holds this network and its start-up network, if it has one.
        """
        return None

    @property
    def linear(self) -> LinearNetwork | None:
        """This network as a `LinearNetwork`, or None if it cannot be set to a stencil."""
        return None

    @property
    def training_ranges(self) -> tuple[TrainingRange, ...]:
        """Each field's range beyond which the correction fades; empty if it never does."""
        return ()

    def build_weight_decay(self) -> dict[nn.Parameter, Tensor]:
        """Return the relative decay factor of each weight, by parameter, for use on scarce data."""
        return {p: torch.full_like(p, OTHER_WEIGHTS) for p in self.parameters()}

    def rescale_weights(self, old: Scales) -> None:
        """Adapt to weights that were learned with the scales `old`, keeping their function."""
        self.scales = old


def compute_fade_factor(features: Channels, ops: Operations) -> Channels:
    """Return a factor that is 1 while all scaled `features` are in the training range.

    It falls linearly to 0 as their largest magnitude goes from `FADE_START` to `FADE_END`.
    """
    return ops.map_elements(
        lambda x: ((FADE_END - x) / (FADE_END - FADE_START)).clip(0, 1),
        ops.compute_max_magnitude(features),
    )


def build_dense_layer(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    """Return a float64 linear layer from `inputs` to `outputs` channels."""
    return nn.Linear(inputs, outputs, bias=bias, dtype=torch.float64)
