"""Each node's derivatives by a network's weights, from one backward pass per field.

A layer y = W x + b that is applied at several positions gives a node the derivatives
sum(dy x^T) and sum(dy) over those positions, where dy is the derivative by y.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from mfpl.ir import Shift
from mfpl.networks import Margins, Network, TensorOperations


class _Tape(TensorOperations):
    """`TensorOperations` that record each learned layer's input, weights and output."""

    def __init__(self) -> None:
        self.layers: list[tuple[Tensor, Tensor, Tensor | None]] = []  # x, W and b
        self.outputs: list[Tensor] = []

    def apply_weights(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        taps: Sequence[Shift] = (),
        margins: Margins = (),
    ) -> Tensor:
        x = self.gather_taps(x, taps, margins) if taps else x
        self.layers.append((x.detach(), weight, bias))
        self.outputs.append(super().apply_weights(x, weight, bias))
        return self.outputs[-1]

    def compute_derivatives(self, values: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each layer's W and b, with the derivative of each node's `values` by it."""
        by_outputs = torch.autograd.grad(values.sum(), self.outputs, retain_graph=True)
        for (x, weight, bias), dy in zip(self.layers, by_outputs, strict=True):
            dy = dy.flatten(1, -2)
            yield weight, dy.mT @ x.flatten(1, -2)
            if bias is not None:
                yield bias, dy.sum(1)


@torch.enable_grad()
def compute_jacobian(network: Network, patches: Tensor, factors: Tensor) -> Tensor:
    """Return the Jacobian of `network`'s rates times `factors`, shaped (nodes, fields, weights).

    `patches`, shaped (nodes, *taps, channels), hold what the network reads for each node.
    """
    tape = _Tape()
    parameters = list(network.parameters())
    rates = network.compute_rates(patches, tape).flatten(1) * factors
    rows = rates.new_zeros(*rates.shape, sum(p.numel() for p in parameters))
    for field, values in enumerate(rates.unbind(1)):
        parts = rows[:, field].split([p.numel() for p in parameters], 1)
        columns: dict[Tensor, Tensor] = dict(zip(parameters, parts, strict=True))
        for tensor, slope in tape.compute_derivatives(values):
            for parameter, share in _chain_to_parameters(tensor, slope, parameters):
                columns[parameter].add_(share.flatten(1))
    return rows


def _chain_to_parameters(
    tensor: Tensor, slope: Tensor, parameters: Sequence[Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """Return (parameter, derivative) pairs, given the derivative `slope` by a layer's `tensor`.

    `tensor` may be one of `parameters`, or be computed from them.
    """
    if tensor.is_leaf:
        return [(tensor, slope)]
    shares = torch.autograd.grad(
        tensor, parameters, slope, retain_graph=True, allow_unused=True, is_grads_batched=True
    )
    return [(p, share) for p, share in zip(parameters, shares, strict=True) if share is not None]
