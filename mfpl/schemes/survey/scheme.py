"""A survey's scheme as users call it: positions and wavelets in, traces out."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mfpl.backends.backend import build_backend
from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.schemes.arguments import (
    require_dtype,
    require_finite,
    require_finite_number,
    require_real,
)
from mfpl.schemes.survey.file import SurveyFile
from mfpl.schemes.survey.solver import Shots, TraceSolver, append_index
from mfpl.schemes.survey.waves import TAIL_PERIODS

MAX_BEYOND_BAND = 0.03  # of a wavelet's norm
MAX_SAMPLES = 2**15
MAX_TRACE_VALUES = 2**31
POSITION_TOLERANCE = 1e-6  # of an axis's length


class SurveyScheme:
    """One model of a survey. It holds for the medium that it was made for, and no other."""

    def __init__(
        self,
        stored: SurveyFile,
        model: str = "mf",
        dtype: DTypeLike = "float64",
        device: str = "cpu",
    ) -> None:
        self.stored, self.medium = stored, stored.medium
        self.model = stored.get_model(model)
        self.dtype = require_dtype(dtype)
        self.device, self.backend = device, build_backend(device, self.dtype)
        self.certificate = self.model.certificate
        self.fields = stored.fields
        self.sources = tuple(self.medium.gains)
        self.max_frequency = self.medium.max_frequency
        self.dt = self.model.dt

    def __repr__(self) -> str:
        return f"<SurveyScheme for {self.stored.equation}: {self.model.description}>"

    @cached_property
    def solver(self) -> TraceSolver:
        """The assembled matrices, built on first use."""
        return TraceSolver(self.medium, self.model, self.backend)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the scheme file, and its arrays beside it."""
        self.stored.write(Path(path))

    def simulate_traces(
        self,
        source_positions: ArrayLike,
        wavelets: Any,
        receiver_positions: ArrayLike,
        sample_interval: float,
        source: str | None = None,
        field: str | None = None,
    ) -> Any:
        """Return the field at the receivers, shaped (shots, receivers, samples), from rest.

        `source_positions` is shaped (shots, sources, axes), and `receiver_positions` (shots,
        receivers, axes) or (receivers, axes). `wavelets` broadcasts to (shots, sources, samples),
        with sample j at t = j * `sample_interval`. If it is a torch tensor, so is the result, and
        gradients reach it. `source` and `field` are names; by default the first of each.
        """
        is_tensor = hasattr(wavelets, "requires_grad")
        values = wavelets.numpy(force=True) if is_tensor else wavelets
        shots = self.build_shots(
            source_positions, values, receiver_positions, sample_interval, source, field
        )
        if is_tensor:
            from mfpl.schemes.survey.gradient import trace_with_gradient

            return trace_with_gradient(self.solver, shots, wavelets)
        return self.solver.compute_traces(shots)

    def build_shots(
        self,
        sources: ArrayLike,
        wavelets: ArrayLike,
        receivers: ArrayLike,
        interval: float,
        source: str | None = None,
        field: str | None = None,
    ) -> Shots:
        """Return the arguments of `simulate_traces`, checked and broadcast to all shots."""
        sources = self._check_positions(sources, "source_positions", "(shots, sources", (3,))
        receivers = self._check_positions(
            receivers, "receiver_positions", "([shots,] receivers", (2, 3)
        )
        wavelets = require_finite(require_real(wavelets, "wavelets"), "wavelets").astype(float)
        if not require_finite_number(interval, "sample_interval") > 0:
            raise InputError(f"sample_interval must be positive, not {interval}")
        count = wavelets.shape[-1] if wavelets.ndim else 0
        if not 2 <= count <= MAX_SAMPLES:
            raise InputError(f"wavelets must have from 2 to {MAX_SAMPLES} samples, not {count}")
        try:
            all_wavelets = np.broadcast_to(wavelets, (*sources.shape[:2], count))
            receivers = np.broadcast_to(receivers, (len(sources), *receivers.shape[-2:]))
        except ValueError:
            raise InputError(
                f"source_positions has shape {sources.shape}, so wavelets {wavelets.shape} must"
                f" broadcast to {(*sources.shape[:2], count)}, and receiver_positions"
                f" {receivers.shape} must be for all shots or for each of the {len(sources)}"
            ) from None
        if receivers[..., 0].size * count > MAX_TRACE_VALUES:
            raise InputError(
                f"the traces are beyond the limit of {MAX_TRACE_VALUES} values; pass fewer shots"
            )
        if self.max_frequency:
            _require_within_band(wavelets.reshape(-1, count), interval, self.max_frequency)
        channel = self.stored.channels[_find_name(field, self.fields)]
        is_rate, component = divmod(channel, self.medium.field_count)
        sources = append_index(sources, _find_name(source, self.sources))
        return Shots(
            sources,
            all_wavelets,
            append_index(receivers, component),
            float(interval),
            bool(is_rate),
        )

    def _check_positions(
        self, given: ArrayLike, name: str, layout: str, ranks: tuple[int, ...]
    ) -> Array:
        medium = self.medium
        points = require_finite(require_real(given, name), name).astype(float)
        if points.ndim not in ranks or points.shape[-1] != medium.dims or not points.size:
            raise InputError(f"{name} has shape {points.shape}; expected {layout}, {medium.dims})")
        flat = points.reshape(-1, medium.dims)
        for x, (axis, span), allowed in zip(
            flat.T, medium.domain.items(), medium.acquisition, strict=True
        ):
            slack = POSITION_TOLERANCE * (span[1] - span[0])
            if (outside := (x < allowed[0] - slack) | (x > allowed[1] + slack)).any():
                region = "domain" if allowed == span else "acquisition"
                raise InputError(
                    f"{name} has {axis} = {x[outside][0]:g}, outside equation.{region}.{axis},"
                    f" which runs from {allowed[0]:g} to {allowed[1]:g}"
                )
        if not (active := medium.get_values_at(medium.active, flat)).all():
            raise InputError(f"{name} has {flat[~active][0].tolist()}, in an inactive cell")
        return points


def _find_name(name: str | None, known: tuple[str, ...]) -> int:
    """Return the index of `name` in `known`, or 0 for None."""
    if name and name not in known:
        raise InputError(f"the equation has no {name!r}; choose from {', '.join(known)}")
    return known.index(name) if name else 0


def _require_within_band(wavelets: Array, interval: float, max_frequency: float) -> None:
    """Raise `InputError` if much of any row of `wavelets` lies above `max_frequency`."""
    count = wavelets.shape[1]
    # The last samples are faded, because the end of a wavelet that goes on is no jump.
    ramp = np.arange(count, 0, -1) * interval * max_frequency / TAIL_PERIODS
    power = abs(np.fft.rfft(wavelets * np.sin(np.pi / 2 * ramp.clip(0, 1)) ** 2, 2 * count)) ** 2
    beyond = power[:, np.fft.rfftfreq(2 * count, interval) > max_frequency].sum(1)
    share = np.sqrt(beyond / (count * (wavelets**2).sum(1) + 1e-300)).max()
    if share > MAX_BEYOND_BAND:
        raise InputError(
            f"{share:.0%} of a wavelet lies above max_frequency = {max_frequency:g}, and at most"
            f" {MAX_BEYOND_BAND:.0%} may; low-pass it, or fit again with a larger max_frequency"
        )
