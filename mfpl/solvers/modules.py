"""Build, cast and probe a torch module that serves as a network. torch is imported on use."""

import inspect
from collections.abc import Mapping, Sequence
from math import ceil, log2, prod
from typing import Any

import numpy as np

from mfpl.errors import InputError

SIGNATURE_SIZE = 256  # values, at most


def build_network(
    kind: type, inputs: int, outputs: int, axis_count: int, arguments: Mapping[str, Any]
) -> Any:
    """Return `kind(inputs, outputs, **arguments)`, validated and in evaluation mode.

    A class with a parameter `axis_count` receives that too.
    """
    import torch

    if "axis_count" in inspect.signature(kind).parameters:
        arguments = {**arguments, "axis_count": axis_count}
    try:
        module = kind(inputs, outputs, **arguments)
    except (TypeError, ValueError) as error:
        cause = " ".join(str(error).split("[type=")[0].split())
        raise InputError(f"cnn.arguments do not build {kind.__name__}: {cause}") from None
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{kind.__name__} is not a torch.nn.Module")
    radius = getattr(module, "radius", None)
    if not isinstance(radius, int) or radius < 0:
        raise InputError(
            f"{kind.__name__} needs an attribute `radius`: the ghost nodes that it reads"
        )
    return module.eval()


def cast_module(module: Any, dtype: Any) -> Any:
    """Return `module` in the real torch `dtype`. Unlike `module.to`, this keeps complex values."""
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_complex() or tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype.to_complex() if tensor.is_complex() else dtype)
    return module


def export_weights(module: Any) -> dict[str, Any]:
    """Return the state dict of `module` as nested lists, with a complex value as a pair."""
    import torch

    return {
        name: (torch.view_as_real(x) if x.is_complex() else x).tolist()
        for name, x in module.state_dict().items()
    }


def load_weights(module: Any, weights: Mapping[str, Any]) -> None:
    """Load the result of `export_weights` into `module`."""
    import torch

    state = {name: torch.tensor(np.array(values)) for name, values in weights.items()}
    for name, x in module.state_dict().items():
        if x.is_complex() and name in state:
            state[name] = torch.view_as_complex(state[name])
    module.load_state_dict(state)


def run_probe(module: Any, inputs: int, shape: Sequence[int], dtype: Any) -> Any:
    """Return the output of `module` for one fixed sample of `inputs` channels on a grid `shape`."""
    import torch

    padded = (1, inputs, *(n + 2 * module.radius for n in shape))
    with torch.no_grad():
        return module(torch.arange(prod(padded), dtype=torch.float64).sin().view(padded).to(dtype))


def compute_signature(output: Any) -> tuple[float, ...]:
    """Return evenly spaced values of a probe's `output`, by which a network is recognized."""
    return tuple(output.flatten()[:: ceil(output.numel() / SIGNATURE_SIZE)].tolist())


def count_module_flops(module: Any, inputs: int, shape: Sequence[int], dtype: Any) -> int:
    """Return the FLOPs of one sample by torch's counter, plus 2.5 n log2 n for each real FFT."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    def count_fft(given: Sequence[int], axes: Sequence[int], *_: Any, out_shape: Any) -> int:
        real = max(given, out_shape, key=prod)
        return round(2.5 * prod(real) * log2(prod(real[axis] for axis in axes)))

    transforms = dict.fromkeys((torch.ops.aten._fft_r2c, torch.ops.aten._fft_c2r), count_fft)
    with FlopCounterMode(display=False, custom_mapping=transforms) as counter:
        run_probe(module, inputs, shape, dtype)
    return counter.get_total_flops()
