"""The classical methods that turn an equation into a step."""

from mfpl.discretization.integrators import TABLEAUX
from mfpl.discretization.laws.faces import Wave
from mfpl.discretization.laws.law import Law, recognize_law
from mfpl.discretization.laws.selection import build_wave_scheme
from mfpl.discretization.laws.wave_step import WaveScheme, apply_mc_limiter
from mfpl.discretization.medium_step import MediumStep
from mfpl.discretization.reconstruction import TINY, reconstruct_both_sides
from mfpl.discretization.space import Space, extract_fluxes
from mfpl.discretization.time_stepping import (
    discretize_equation,
    discretize_fraction,
    discretize_rates,
    record_taylor_terms,
)
from mfpl.discretization.upscaling import Matrices, Upscaling
