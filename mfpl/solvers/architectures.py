"""The usual baselines of learned PDE solvers, written as a user's own networks are.

Each maps (samples, inputs, *grid with `radius` ghost nodes) to (samples, outputs, *grid).
"""

from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, validate_call
from torch import Tensor, nn
from torch.nn import functional

CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
Channels = Annotated[int, Field(ge=1, le=256)]


def _crop_margin(x: Tensor, margin: int) -> Tensor:
    return functional.pad(x, [-margin] * 2 * (x.ndim - 2))


class ResNet(nn.Module):
    """Residual `blocks` of two convolutions with kernel 3 (He et al., 2016)."""

    @validate_call
    def __init__(
        self,
        inputs: int,
        outputs: int,
        axis_count: int,
        channels: Channels,
        blocks: Annotated[int, Field(ge=1, le=32)],
    ) -> None:
        super().__init__()
        convolution = CONVOLUTIONS[axis_count]
        self.radius = 2 * blocks + 1
        self.lift, self.project = (
            convolution(inputs, channels, 3),
            convolution(channels, outputs, 1),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.GELU(),
                convolution(channels, channels, 3),
                nn.GELU(),
                convolution(channels, channels, 3),
            )
            for _ in range(blocks)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.lift(x)
        for block in self.blocks:
            x = _crop_margin(x, 2) + block(x)
        rates: Tensor = self.project(x)
        return rates


class UNet(nn.Module):
    """An encoder that halves the grid `levels` times, and a decoder (Ronneberger et al., 2015)."""

    radius = 8  # beyond these ghost nodes, the convolutions pad with zeros

    @validate_call
    def __init__(
        self,
        inputs: int,
        outputs: int,
        axis_count: int,
        channels: Channels,
        levels: Annotated[int, Field(ge=1, le=4)],
    ) -> None:
        super().__init__()
        convolution = CONVOLUTIONS[axis_count]

        def build_layer(source: int, target: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(convolution(source, target, 3, stride, 1), nn.GELU())

        widths = list(pairwise(channels * 2**level for level in range(levels + 1)))
        self.lift = nn.Sequential(build_layer(inputs, channels), build_layer(channels, channels))
        self.encoder = nn.ModuleList(build_layer(fine, coarse, 2) for fine, coarse in widths)
        self.decoder = nn.ModuleList(
            build_layer(fine + coarse, fine) for fine, coarse in widths[::-1]
        )
        self.project = convolution(channels, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.lift(x), []
        for layer in self.encoder:
            skips.append(x)
            x = layer(x)
        for layer, skip in zip(self.decoder, skips[::-1], strict=True):
            x = layer(torch.cat([skip, functional.interpolate(x, skip.shape[2:])], 1))
        return _crop_margin(self.project(x), self.radius)


class SpectralConvolution(nn.Module):
    """A complex matrix over the channels for each wavenumber below `modes`, along every axis."""

    def __init__(self, axis_count: int, channels: int, modes: int) -> None:
        super().__init__()
        shape = (channels, channels, *[2 * modes - 1] * (axis_count - 1), modes)
        self.weight = nn.Parameter(torch.randn(shape, dtype=torch.cfloat) / channels)

    def forward(self, x: Tensor) -> Tensor:
        axes = tuple(range(2, x.ndim))
        counts = [min(self.weight.shape[-1], (n + 1) // 2) for n in x.shape[2:]]
        wavenumbers = np.ix_(*(np.arange(1 - count, count) for count in counts[:-1]))
        kept: Any = (..., *wavenumbers, slice(counts[-1]))
        spectrum = torch.fft.rfftn(x, dim=axes)
        mixed = torch.zeros_like(spectrum)
        mixed[kept] = torch.einsum("si...,io...->so...", spectrum[kept], self.weight[kept])
        values: Tensor = torch.fft.irfftn(mixed, x.shape[2:], axes)
        return values


class FNO(nn.Module):
    """A Fourier neural operator of `blocks` layers (Li et al., 2021). It reads the whole grid."""

    radius = 0

    @validate_call
    def __init__(
        self,
        inputs: int,
        outputs: int,
        axis_count: int,
        channels: Channels,
        blocks: Annotated[int, Field(ge=1, le=16)],
        modes: Annotated[int, Field(ge=1, le=256)],
    ) -> None:
        super().__init__()
        convolution = CONVOLUTIONS[axis_count]
        self.lift, self.project = (
            convolution(inputs, channels, 1),
            convolution(channels, outputs, 1),
        )
        self.spectral = nn.ModuleList(
            SpectralConvolution(axis_count, channels, modes) for _ in range(blocks)
        )
        self.pointwise = nn.ModuleList(convolution(channels, channels, 1) for _ in range(blocks))

    def forward(self, x: Tensor) -> Tensor:
        x = self.lift(x)
        for spectral, pointwise in zip(self.spectral, self.pointwise, strict=True):
            x = functional.gelu(spectral(x) + pointwise(x))
        rates: Tensor = self.project(x)
        return rates


ARCHITECTURES: dict[str, type] = {kind.__name__: kind for kind in (ResNet, UNet, FNO)}
