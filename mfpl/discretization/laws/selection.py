"""Choose the wave scheme for a conservation law."""

from mfpl.discretization.laws.shore import ShoreScheme
from mfpl.discretization.laws.wave_step import Limiter, WaveScheme
from mfpl.equations import Equation
from mfpl.ir import Grid


def build_wave_scheme(equation: Equation, grid: Grid, limiter: Limiter | None = None) -> WaveScheme:
    """Return the scheme for `equation` on `grid`; of first order without a `limiter`."""
    scheme = WaveScheme(equation, grid, limiter)
    return ShoreScheme(equation, grid, limiter) if scheme.law.shore else scheme
