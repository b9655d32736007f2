"""Everything that can make a trajectory: compiled steps, global methods, and users' own code."""

from mfpl.solvers.certificate import BoundedGrid, Certificate
from mfpl.solvers.corrected import SumSolver, add_increment
from mfpl.solvers.custom import (
    CustomNetworkSolver,
    CustomSolver,
    Normalization,
)
from mfpl.solvers.elliptic import EllipticSolver
from mfpl.solvers.explicit import ExplicitSolver, add_steps
from mfpl.solvers.implicit import ImplicitSolver
from mfpl.solvers.solver import Function, Solver, StepFunction, UserCode
from mfpl.solvers.spectral import SpectralSolver
