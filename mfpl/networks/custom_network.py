"""A user's torch module as the network, lowered to a step if its operations are supported."""

import operator
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from mfpl.errors import InputError
from mfpl.ir import Step
from mfpl.networks.network import Network, Scales
from mfpl.networks.operations import ACTIVATIONS, Channels, Elementwise, Operations
from mfpl.solvers import CustomNetworkSolver, Normalization, Solver, modules
from mfpl.solvers.architectures import ARCHITECTURES

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
FIRST_GAIN = 0.03  # a module's own initial output is not zero, so it is scaled down at first


def _apply_sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * (0.5 * x).tanh()


def _apply_silu(x: Any) -> Any:
    return x * _apply_sigmoid(x)


# The supported elementwise operations, by module class, function or method name.
ELEMENTWISE: dict[object, Elementwise] = {
    **dict.fromkeys((nn.Identity, nn.Dropout), ACTIVATIONS["none"]),
    **dict.fromkeys((nn.ReLU, torch.relu, functional.relu, "relu"), ACTIVATIONS["relu"]),
    **dict.fromkeys((nn.Tanh, torch.tanh, "tanh"), ACTIVATIONS["tanh"]),
    **dict.fromkeys((nn.Softsign, functional.softsign), ACTIVATIONS["softsign"]),
    **dict.fromkeys((nn.Sigmoid, torch.sigmoid, "sigmoid"), _apply_sigmoid),
    **dict.fromkeys((nn.SiLU, functional.silu), _apply_silu),
}
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)


class CustomNetwork(Network):
    """An instance of the user's module class `kind`, with scaled inputs and outputs."""

    edge_rows = False

    def __init__(
        self, scales: Scales, kind: type, arguments: dict[str, Any], shape: tuple[int, ...]
    ) -> None:
        super().__init__(scales)
        self.kind, self.arguments, self.shape = kind, arguments, shape
        self.module = self._build_module()
        self.radius = self.module.radius
        self.architecture: Any = kind.__name__ if kind in ARCHITECTURES.values() else None
        self.description = self.architecture or f"your network {kind.__name__}"
        self.description += "".join(f", {name} {value}" for name, value in arguments.items())
        self.gain = nn.Parameter(torch.full((len(scales.rate),), FIRST_GAIN, dtype=torch.float64))
        self.precision = self._find_precision()
        self.flops = modules.count_module_flops(
            self.module, len(scales.middle), shape, getattr(torch, self.precision)
        )
        if self._unsupported_reason and not self.architecture:
            self.description += f", in torch because {self._unsupported_reason}"

    def _build_module(self) -> Any:
        sizes = (len(self.scales.middle), len(self.scales.rate), len(self.shape))
        return modules.build_network(self.kind, *sizes, self.arguments)

    def _find_precision(self) -> Literal["float64", "float32"]:
        """Cast the module to the highest precision in which it runs, and validate its output."""
        name, inputs = self.kind.__name__, len(self.scales.middle)
        given = (1, inputs, *(n + 2 * self.radius for n in self.shape))
        if self.radius > min(self.shape):
            raise InputError(
                f"{name} has radius {self.radius}, beyond the grid's {self.shape} nodes"
            )
        precision: Literal["float64", "float32"]
        for precision in ("float64", "float32"):
            dtype = getattr(torch, precision)
            try:
                modules.cast_module(self.module, dtype)
                output = modules.run_probe(self.module, inputs, self.shape, dtype)
                break
            except (RuntimeError, ValueError, IndexError) as error:
                failure = f"cnn.module: {name} fails on the shape {given}: {error}"
        else:
            raise InputError(failure)
        if not isinstance(output, Tensor):
            raise InputError(f"cnn.module: {name} must return one tensor")
        if (found := tuple(output.shape)) != (expected := (1, len(self.scales.rate), *self.shape)):
            rule = f"with radius {self.radius}, it must map {given} to {expected}"
            raise InputError(f"cnn.module: {name} gives the shape {found}; {rule}")
        return precision

    def forward(self, padded: Tensor) -> Tensor:
        scales, constant = self.scales, padded.new_tensor
        x = ((padded - constant(scales.middle)) / constant(scales.half_range)).movedim(-1, 1)
        x = x.float() if self.precision == "float32" else x
        rates: Tensor = self.module(x).movedim(1, -1) * (self.gain * constant(scales.rate))
        return rates

    @property
    def is_stochastic(self) -> bool:  # type: ignore[override]
        """Whether the module has dropout, which only gradient descent trains."""
        return any(isinstance(part, nn.Dropout) for part in self.module.modules())

    def compute_rates(self, x: Channels, ops: Operations) -> Channels:
        """Return the rates for the inputs `x`, by evaluating the traced graph with `ops`."""
        scales, values = self.scales, dict[fx.Node, Channels]()
        for node in self._graph.nodes:
            args = fx.node.map_arg(node.args, values.__getitem__)
            target = self._resolve_target(node)
            if node.op == "placeholder":
                values[node] = ops.apply_matrix(
                    x, np.diag(1 / scales.half_range), -scales.middle / scales.half_range
                )
            elif node.op == "output":
                x = args[0]
            elif isinstance(target, CONVOLUTIONS):
                reach = [
                    (k // 2) * d for k, d in zip(target.kernel_size, target.dilation, strict=True)
                ]
                taps = list(
                    product(
                        *(range(-r, r + 1, d) for r, d in zip(reach, target.dilation, strict=True))
                    )
                )
                values[node] = ops.apply_weights(
                    args[0], target.weight.flatten(1), target.bias, taps, [(r, r) for r in reach]
                )
            elif target in ARITHMETIC:
                values[node] = target(*args)
            else:
                values[node] = ops.map_elements(ELEMENTWISE[target], args[0])
        return ops.apply_weights(x, (self.gain * self.gain.new_tensor(scales.rate)).diag(), None)

    @cached_property
    def _graph(self) -> fx.Graph:
        """The module's torch.fx graph, cached because tracing patches torch for all threads."""
        return fx.Tracer().trace(self.module)

    def _resolve_target(self, node: fx.Node) -> Any:
        """Return what `node` calls: a convolution, a module class, a function or a method name."""
        if node.op != "call_module":
            return node.target
        module = self.module.get_submodule(node.target)
        return module if isinstance(module, CONVOLUTIONS) else type(module)

    @property
    def lowerable(self) -> bool:  # type: ignore[override]
        """Whether the module can be recorded as a step, and so compiled."""
        return self._unsupported_reason is None

    @cached_property
    def _unsupported_reason(self) -> str | None:
        """The reason why the module cannot be recorded as a step, or None if it can."""
        if self.precision == "float32":
            return "it fails in float64"
        try:
            nodes = self._graph.nodes
        except Exception as error:  # tracing fails in as many ways as users' code can
            return f"torch.fx cannot trace it ({repr(error)[:200]})"
        for node, target in (
            (n, self._resolve_target(n)) for n in nodes if n.op not in ("placeholder", "output")
        ):
            if isinstance(target, CONVOLUTIONS):
                centred = all(k % 2 for k in target.kernel_size) and set(target.stride) == {1}
                if not (
                    centred
                    and target.groups == 1
                    and (target.padding == "valid" or not any(target.padding))
                ):
                    return f"{node.target} has padding, strides, groups or an even kernel"
            elif node.op == "get_attr" or (target not in ARITHMETIC and target not in ELEMENTWISE):
                return f"mfpl cannot write out {getattr(target, '__name__', target)}"
        return None

    def build_torch_solver(self, networks: Sequence[Network], layout: Step) -> Solver | None:
        if self._unsupported_reason is None:
            return None
        normalizations = tuple(
            network.export_state() for network in networks if isinstance(network, CustomNetwork)
        )
        sizes = (layout.grid, layout.dt, layout.fields, layout.closure)
        return CustomNetworkSolver(
            self.description,
            *sizes,
            normalizations,
            self._unsupported_reason,
            self.kind,
            self.arguments,
            self.architecture,
        )

    def export_state(self) -> Normalization:
        """Return the input scales, output gains, weights and signature as plain data."""
        scales, weights = self.scales, modules.export_weights(self.module)
        dtype = getattr(torch, self.precision)
        with torch.random.fork_rng([]):  # a copy in evaluation mode, as a loaded scheme has
            copy = modules.cast_module(self._build_module(), dtype)
        modules.load_weights(copy, weights)
        gain = self.gain.numpy(force=True) * scales.rate
        middle, half_range, gains = (
            tuple(x.tolist()) for x in (scales.middle, scales.half_range, gain)
        )
        signature = modules.compute_signature(
            modules.run_probe(copy, len(middle), self.shape, dtype)
        )
        return Normalization(
            middle, half_range, gains, weights, signature, self.shape, self.flops, self.precision
        )
