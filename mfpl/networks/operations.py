"""The operations of a network, which either run on tensors or record a step."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from mfpl.ir import Array, Shift, Value

# Channels on the last axis: a tensor (samples, *positions, channels), or an array of `Value`s.
type Channels = Any
Margins = Sequence[tuple[int, int]]  # per axis, the positions that are lost at each end
Elementwise = Callable[[Any], Any]


def _apply_cubic(x: Any) -> Any:
    """Return a clipped cubic of `x`, which saturates like tanh in five vector instructions."""
    x = x.clip(-1.5, 1.5)
    return x * (1 - 4 / 27 * (x * x))


# All map 0 to 0, so that a uniform state gets no correction.
ACTIVATIONS: dict[str, Elementwise] = {
    "none": lambda x: x,
    "cubic": _apply_cubic,
    "relu": lambda x: x.relu(),
    "softsign": lambda x: x / (1 + abs(x)),
    "tanh": lambda x: x.tanh(),
}


def list_box_shifts(radius: int, dims: int) -> list[Shift]:
    """Return all shifts of at most `radius` nodes along each of `dims` axes, in row-major order."""
    return list(product(range(-radius, radius + 1), repeat=dims))


class Operations(Protocol):
    """The primitives in which a network is written once, for both training and compiling."""

    def gather_taps(self, x: Channels, taps: Sequence[Shift], margins: Margins) -> Channels:
        """Return each channel of `x` at each shift in `taps`, on the grid without `margins`."""

    def apply_matrix(self, x: Channels, matrix: Array, offsets: Array | None = None) -> Channels:
        """Return `matrix @ x + offsets` over the channels, for a constant `matrix`."""

    def apply_weights(
        self,
        x: Channels,
        weight: Tensor,
        bias: Tensor | None,
        taps: Sequence[Shift] = (),
        margins: Margins = (),
    ) -> Channels:
        """Return the convolution of `x` with the learned `weight`, plus `bias`.

        The columns of `weight` run over channels, then `taps`. Without `taps` it is pointwise.
        """

    def map_elements(self, function: Elementwise, x: Channels) -> Channels:
        """Return `function` applied to each element of `x`."""

    def materialize_values(self, x: Channels) -> Channels:
        """Return `x`, marked to be computed once however often it is read."""

    def compute_max_magnitude(self, x: Channels) -> Channels:
        """Return the largest absolute value among the channels of `x`, as one channel."""


class TensorOperations:
    """The `Operations` on torch tensors shaped (samples, *positions, channels)."""

    def gather_taps(self, x: Tensor, taps: Sequence[Shift], margins: Margins) -> Tensor:
        def slice_tap(tap: Shift) -> Tensor:
            spans = zip(tap, margins, x.shape[1:-1], strict=True)
            return x[(slice(None), *(slice(low + k, n - high + k) for k, (low, high), n in spans))]

        return torch.stack([slice_tap(tap) for tap in taps], -1).flatten(-2)

    def apply_matrix(self, x: Tensor, matrix: Array, offsets: Array | None = None) -> Tensor:
        product = x @ x.new_tensor(matrix.T)
        return product if offsets is None else product + x.new_tensor(offsets)

    def apply_weights(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        taps: Sequence[Shift] = (),
        margins: Margins = (),
    ) -> Tensor:
        return torch.nn.functional.linear(
            self.gather_taps(x, taps, margins) if taps else x, weight, bias
        )

    def map_elements(self, function: Elementwise, x: Tensor) -> Channels:
        return function(x)

    def materialize_values(self, x: Tensor) -> Tensor:
        return x

    def compute_max_magnitude(self, x: Tensor) -> Tensor:
        return x.abs().amax(-1, keepdim=True)


class GraphOperations:
    """The `Operations` on arrays of `Value`s, which record a step.

    With `loops`, learned layers are recorded as matrices; otherwise they are unrolled.
    """

    def __init__(self, loops: bool) -> None:
        self.loops = loops

    def gather_taps(self, x: Array, taps: Sequence[Shift], margins: Margins) -> Array:
        return np.array([u.shift_by(tap) for u in x for tap in taps])

    def apply_matrix(self, x: Array, matrix: Array, offsets: Array | None = None) -> Array:
        product = np.array(x[0].graph.apply_matrix(matrix, x))
        return product if offsets is None else product + offsets

    def apply_weights(
        self,
        x: Array,
        weight: Tensor,
        bias: Tensor | None,
        taps: Sequence[Shift] = (),
        margins: Margins = (),
    ) -> Array:
        matrix, graph = weight.numpy(force=True), x[0].graph
        offsets = np.zeros(len(matrix)) if bias is None else bias.numpy(force=True)
        if self.loops:
            return np.array(graph.add_dense_layer(matrix, offsets, x, taps or [graph.here]))
        return self.apply_matrix(self.gather_taps(x, taps, margins) if taps else x, matrix, offsets)

    def map_elements(self, function: Elementwise, x: Array) -> Array:
        return np.array([function(u) for u in x])

    def materialize_values(self, x: Array) -> Array:
        return self.map_elements(Value.materialize_value, x)

    def compute_max_magnitude(self, x: Array) -> Array:
        return np.array([reduce(Value.maximum, abs(x))])
