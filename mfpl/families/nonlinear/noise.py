"""Keep a network from amplifying the short waves that smooth data never shows it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mfpl.networks import Batch, Correction, MultiFidelity

MAX_NOISE = 0.004  # of the data's spread; more would blur what the network has to learn
DAMPING = 0.2  # required of the shortest wave, per step
SHARPNESS = 8  # a wave of angle theta must decay by DAMPING * sin(theta / 2)^SHARPNESS


@torch.no_grad()
def add_noise(
    model: MultiFidelity,
    correction: Correction,
    batch: Batch,
    size: Tensor,
    generator: torch.Generator,
) -> Batch:
    """Return `batch` with white noise on its states, and the model's response on its targets.

    `batch` holds single steps. `size` is the noise's standard deviation per field, capped by
    `MAX_NOISE`. Each wavenumber of the response is first scaled down to its allowed growth, so the
    noise adds no loss for a stable model and penalizes an unstable one.
    """
    fields, grid = model.base.fields, model.base.grid
    axes = tuple(range(-grid.dims, 0))
    spread = batch.targets.std((0, 1, *axes)).view_as(size)
    size = size.minimum(MAX_NOISE * spread + 1e-100)
    free = size.new_tensor(~grid.get_dirichlet_mask())
    noise = torch.randn(batch.targets.shape, generator=generator, dtype=size.dtype)
    noise = noise.to(size) * size * free
    levels = batch.state.shape[1] // fields
    noisy = replace(batch, state=batch.state + torch.cat([noise[:, 0]] * levels, 1))

    def compute_spectrum(values: Tensor) -> Tensor:
        return torch.fft.fftn(values / size, dim=axes)

    def compute_amplitude(spectrum: Tensor) -> Tensor:
        """Return the norm of `spectrum` per wavenumber, over all samples and fields."""
        return torch.view_as_real(spectrum).square().sum((0, 1, 2, -1)).sqrt()

    def compute_response(change: Callable[[Batch], Tensor]) -> Tensor:
        return compute_spectrum((change(noisy) - change(batch))[:, None])

    ends = batch.boundaries[:, 0]
    of_lf = compute_response(lambda b: model.apply_base(b.state, ends, b.time, b.forcing))
    response = of_lf + compute_response(
        lambda b: model.compute_increment(b.state, ends, correction, b.forcing)
    )
    lines = (np.sin(np.pi * np.arange(n) / n) ** SHARPNESS for n in grid.shape)
    decay = size.new_tensor(1 - DAMPING * np.mean(np.meshgrid(*lines, indexing="ij"), 0))
    excess = compute_amplitude(response) / (
        compute_amplitude(of_lf).maximum(compute_amplitude(compute_spectrum(noise))) * decay
    )
    allowed = torch.fft.ifftn(response / excess.clamp(min=1), dim=axes).real * size * free
    return replace(noisy, targets=batch.targets + allowed)
