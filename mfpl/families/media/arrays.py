"""The arrays of an equation's media: read from files, or generated from a formula."""

from dataclasses import replace

import numpy as np
import sympy as sp

from mfpl.discretization import Upscaling
from mfpl.equations import Equation, GeneratedMedium, MediumFile, call_numpy, evaluate_expression
from mfpl.errors import InputError
from mfpl.ir import Array

MAX_CELLS, FEWEST_CELLS = 2**25, 8
FEWEST_CELLS_CROSSED = 2


def load_media(equation: Equation) -> Equation:
    """Return `equation` with the arrays of its media, read from files or generated."""
    media = {
        name: _read_medium_file(source, name, equation)
        if isinstance(source, MediumFile)
        else _generate_medium(source, equation)
        for name, source in equation.media_sources.items()
    }
    if len({values.shape for values in media.values()}) > 1:
        shapes = ", ".join(f"{name} {values.shape}" for name, values in media.items())
        raise InputError(f"equation.media must all have the same cells, not {shapes}")
    name, values = next(iter(media.items()))
    if min(values.shape) < FEWEST_CELLS:
        raise InputError(
            f"equation.media.{name} has the shape {values.shape}; each axis needs"
            f" {FEWEST_CELLS} cells or more"
        )
    return replace(equation, media=media)


def refine_media(equation: Equation, factor: int) -> Equation:
    """Return the equation with each cell of its media split into `factor` cells per axis."""
    block = np.ones((factor,) * len(equation.axes))
    media = {name: np.kron(values, block) for name, values in equation.media.items()}
    return replace(equation, media=media)


def describe_media(equation: Equation) -> dict[str, str]:
    """Return lines that show each medium as it was read, and how far a signal travels in it."""
    assert equation.self_adjoint is not None
    lengths = np.array([high - low for low, high in equation.domain.values()])
    cell_sizes = lengths / equation.medium_shape
    cells = " x ".join(
        f"{n} ({x})" for n, x in zip(equation.medium_shape, equation.domain, strict=True)
    )
    sizes = " x ".join(f"{size:.4g}" for size in cell_sizes)
    ranges = ", ".join(
        f"{k} from {v.min():.4g} to {v.max():.4g}" for k, v in equation.media.items()
    )
    upscaling = Upscaling(equation, equation.build_grid(equation.medium_shape[0] - 1))
    speeds = upscaling.compute_squared_speeds()
    if equation.self_adjoint.wave:
        signal = "a wave"
        slowest, fastest = np.sqrt(speeds) * equation.t_end
    else:
        signal = "a diffusion front"
        slowest, fastest = 2 * np.sqrt(speeds * equation.t_end)
    reach = f"in t_end = {equation.t_end:g}, {signal} travels {slowest:.3g} to {fastest:.3g}"
    if fastest < FEWEST_CELLS_CROSSED * cell_sizes.min():
        raise InputError(
            f"nothing can happen in this medium: {reach}, and its cells are {sizes}, with {ranges}."
            " Check the units of the medium, the domain and t_end; {path: ..., scale: 1000}"
            " converts km/s to m/s"
        )
    return {"medium": f"{cells} cells of {sizes}; {ranges}", "reach": reach}


def _read_medium_file(source: MediumFile, name: str, equation: Equation) -> Array:
    from mfpl.io.medium import read_medium  # its libraries take a second to import

    return read_medium(source, name, equation.domain, MAX_CELLS)


def _generate_medium(source: GeneratedMedium, equation: Equation) -> Array:
    """Return the formula of `source`, evaluated at the centres of its cells."""
    if len(source.cells) != len(equation.axes) or np.prod(source.cells, dtype=float) > MAX_CELLS:
        raise InputError(
            f"equation.media: cells needs a number per axis, up to the limit of {MAX_CELLS} in all"
        )
    spans = list(zip(equation.domain.values(), source.cells, strict=True))
    lines = [low + (np.arange(n) + 0.5) * (high - low) / n for (low, high), n in spans]
    at: dict[sp.Symbol, Array] = dict(zip(equation.axes, np.ix_(*lines), strict=True))

    def call_function(op: str, *args: Array) -> Array:
        if op != "random_field":
            return np.asarray(call_numpy(op, *args))
        # White noise, smoothed so that its correlation is exp(-distance^2 / (2 length^2)).
        waves = np.ix_(
            *(2 * np.pi * np.fft.fftfreq(n, (high - low) / n) for (low, high), n in spans)
        )
        noise = np.fft.fftn(np.random.default_rng(source.seed).normal(size=source.cells))
        field = np.fft.ifftn(noise * np.exp(-sum(k**2 for k in waves) * args[0] ** 2 / 4)).real
        return np.asarray((field - field.mean()) / field.std())

    with np.errstate(all="ignore"):
        return np.array(
            np.broadcast_to(
                evaluate_expression(source.value, at.__getitem__, call_function), source.cells
            ),
            float,
        )
