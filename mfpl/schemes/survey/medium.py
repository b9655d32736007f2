"""A survey's medium: its coefficients on equal cells, its ends, and the band that it carries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import ceil

import numpy as np
from scipy.ndimage import uniform_filter

from mfpl.ir import Array
from mfpl.schemes.arrays import StoredArray
from mfpl.schemes.survey.axis import MIN_MARGIN, EndKind, SurveyAxis
from mfpl.schemes.survey.layout import Layout

LAYER_WAVELENGTHS = 8  # the widest cell of a layer, in wavelengths of the fastest wave at fmax
RARE_SHARE = 0.05  # of the cells
INACTIVE = 1e-12  # the stiffness of an inactive cell, relative to the largest


@dataclass(frozen=True, eq=False)
class SurveyMedium:
    """density (u_tt + loss u_t) = div(C strain(u)) + gain s, or the same with u_t + loss u.

    The strains are those of `list_strains`.

    Each array has the shape `cells`, or length 1 along an axis where it is uniform.
    """

    domain: dict[str, tuple[float, float]]
    ends: tuple[tuple[EndKind, EndKind], ...]
    acquisition: tuple[tuple[float, float], ...]  # where sources and receivers may lie
    cells: tuple[int, ...]
    density: StoredArray
    stiffness: tuple[StoredArray, ...]  # per strain: the diagonal of C
    loss: StoredArray
    gains: dict[str, StoredArray]  # by the source's name
    max_frequency: float | None  # None for diffusion
    t_end: float
    couplings: tuple[tuple[int, int, StoredArray], ...] = ()  # C above its diagonal, where not 0
    source_fields: tuple[int, ...] = ()  # for a solid: the component on which each source acts

    @property
    def is_solid(self) -> bool:
        return len(self.stiffness) > self.dims

    @property
    def field_count(self) -> int:
        return self.dims if self.is_solid else 1

    @property
    def dims(self) -> int:
        return len(self.cells)

    @cached_property
    def edges(self) -> list[Array]:
        """Per axis, the coordinates of the cells' faces."""
        spans = zip(self.domain.values(), self.cells, strict=True)
        return [np.linspace(low, high, count + 1) for (low, high), count in spans]

    @property
    def cell_sizes(self) -> Array:
        return np.array([edges[1] - edges[0] for edges in self.edges])

    @property
    def has_uniform_stiffness(self) -> bool:
        return all(k.size == 1 for k in self.stiffness)

    @property
    def is_laplacian(self) -> bool:
        return self.has_uniform_stiffness and not self.is_solid

    @cached_property
    def active(self) -> Array:
        """False in the cells that nothing enters."""
        return np.asarray(self.stiffness[0] > 10 * INACTIVE * self.stiffness[0].max())

    @cached_property
    def max_speed(self) -> float:
        """Of a wave; for diffusion, the square root of the largest diffusivity."""
        return max(float((k / self.density).max()) for k in self.stiffness) ** 0.5

    @cached_property
    def wavelength(self) -> float:
        """The shortest at `max_frequency`, in the medium averaged over half of that length.

        Rare soft cells, such as cracks, at most halve it: they scatter waves, but carry none.
        """
        assert self.max_frequency is not None
        k = self.stiffness
        shears = [
            (np.sqrt(k[m] * k[n]) - abs(c)) / 2 for m, n, c in self.couplings if n < self.dims
        ]
        compliance = self.active / reduce(np.minimum, [*k, *shears])
        arrays = np.broadcast_arrays(compliance, self.active * self.density, self.active + 0.0)
        speed = float((arrays[0] * arrays[1]).max()) ** -0.5
        for _ in range(4):
            window = np.maximum(speed / self.max_frequency / 2 / self.cell_sizes, 1).astype(int)
            inverse, density, share = (uniform_filter(x, window) for x in arrays)
            speed = float((inverse * density / np.maximum(share, 0.25) ** 2).max()) ** -0.5
        if not self.has_uniform_stiffness:
            common = np.quantile(arrays[0] * arrays[1], 1 - RARE_SHARE, method="higher")
            speed = max(speed, float(common) ** -0.5 / 2) if common else speed
        return speed / self.max_frequency

    def build_layout(self, counts: Sequence[int], margin: float = 0.0) -> Layout:
        """Return a grid of `counts` cells, with at least the length `margin` before each layer."""
        widest = self.max_speed * (
            LAYER_WAVELENGTHS / self.max_frequency if self.max_frequency else self.t_end**0.5
        )
        axes = []
        for span, ends, n in zip(self.domain.values(), self.ends, counts, strict=True):
            cells = max(ceil(margin * n / (span[1] - span[0])), MIN_MARGIN)
            axes.append(SurveyAxis(span, ends, n, cells, widest, self.is_solid))
        return Layout(axes)

    def count_cells(self, spacing: float) -> tuple[int, ...]:
        """Return, per axis, the number of cells that are about `spacing` long."""
        return tuple(max(round((high - low) / spacing), 8) for low, high in self.domain.values())

    def refract_points(self, points: Array, counts: Sequence[int]) -> Array:
        """Return where linear interpolation between `counts` cells gives the values at `points`.

        A scalar has a kink at each jump in stiffness, across which its flux is continuous.
        """
        moved = points.copy()
        for a, (k, edges, count) in enumerate(zip(self.stiffness, self.edges, counts, strict=True)):
            width = (edges[-1] - edges[0]) / count
            index = ((points[:, a] - edges[0]) // width).clip(0, count - 1)
            own, beside = points.copy(), points.copy()
            own[:, a] = edges[0] + (index + 0.5) * width
            offset = points[:, a] - own[:, a]
            beside[:, a] = own[:, a] + np.sign(offset) * width
            ratio = self.get_values_at(k, own) / self.get_values_at(k, beside)
            moved[:, a] = own[:, a] + offset * 2 / (1 + ratio)
        return moved

    def get_values_at(self, values: Array, points: Array) -> Array:
        """Return the entries of the cell array `values` at `points`, shaped (count, axes)."""
        index = (np.searchsorted(e[1:-1], x) for e, x in zip(self.edges, points.T, strict=True))
        return np.asarray(np.broadcast_to(values, self.cells)[tuple(index)])
