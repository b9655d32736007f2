"""One scheme for a survey, as it is stored: a discretization, and what was learned on top of it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import eigsh

from mfpl.ir import Array
from mfpl.ir.definiteness import is_positive_definite
from mfpl.schemes.survey.correction import LearnedCorrection, build_pair_matrix
from mfpl.schemes.survey.homogenization import build_corrector_matrix, solve_cell_problems
from mfpl.schemes.survey.layout import Layout
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.system import Discretization, System, assemble_system
from mfpl.solvers import Certificate

STABILITY_MARGIN = 0.995
BOUND_ITERATIONS = 20
MAX_PHASE_STEP = 0.95  # radians per step at `max_frequency`, within which dispersion can be undone


@dataclass(frozen=True, eq=False)
class SurveyModel:
    """`dt` is the leapfrog step of a wave. Diffusion has none, and it is 0."""

    discretization: Discretization
    dt: float = 0.0
    correction: LearnedCorrection | None = None
    certificate: Certificate | None = None

    @property
    def description(self) -> str:
        return f"{'learned weights on ' if self.correction else ''}{self.discretization}"

    def assemble_system(self, medium: SurveyMedium) -> System:
        """Return this model's matrices in `medium`."""
        system = assemble_system(medium, self.discretization)
        if self.correction is None:
            return system
        learned = build_pair_matrix(system.layout, self.correction.weights)
        return replace(system, stiffness=csr_array(system.stiffness + learned))

    def build_point_matrix(
        self, medium: SurveyMedium, layout: Layout, points: Array, field: int
    ) -> csr_array:
        """Return the matrix that reads `field` at `points`. Its transpose injects sources."""
        scheme = self.discretization
        # A sinc would ring at the kinks that a fine grid resolves.
        is_linear = scheme.order == 2 and not medium.has_uniform_stiffness
        split = scheme.cell_split or bool(self.correction)
        finest = np.multiply(medium.cells, split) if split else np.array(scheme.counts)
        if (is_linear or split) and not (medium.is_solid or (finest % medium.cells).any()):
            points = medium.refract_points(points, finest.tolist())
        matrix = layout.build_point_matrix(points, field, is_linear)
        if scheme.cell_split:
            cells = solve_cell_problems(medium, scheme.cell_split, scheme.corner_gain)
            matrix += build_corrector_matrix(cells, layout, points, field)
        if self.correction:
            matrix += self.correction.build_point_matrix(medium, layout, points, field)
        return matrix


def choose_time_step(medium: SurveyMedium, system: System, is_learned: bool = False) -> float:
    """Return nearly the longest step for which M - dt C / 2 - dt^2 K / 4 is positive definite.

    For a classical system the Collatz-Wielandt bound proves that. For a learned one it is an
    estimate, which `certify_system` must confirm.
    """
    if medium.max_frequency is None:
        return 0.0
    stiffness, dissipation = abs(system.stiffness), abs(system.dissipation)
    dt = 2 / float(np.sqrt((stiffness.sum(1) / system.mass).max()))
    if is_learned:
        matrix = dt**2 / 4 * system.stiffness + dt / 2 * system.dissipation
        scale = diags_array(system.mass**-0.5)
        start = np.random.default_rng(0).normal(size=len(system.mass))
        largest = eigsh(scale @ matrix @ scale, 1, which="LA", v0=start, tol=1e-4)[0][0]
    else:
        vector = np.ones(len(system.mass))
        for _ in range(BOUND_ITERATIONS):
            image = (
                dt**2 / 4 * (stiffness @ vector) + dt / 2 * (dissipation @ vector)
            ) / system.mass
            largest = (image / vector).max()
            vector = image / largest + 1e-100
    dt *= STABILITY_MARGIN / max(largest, largest**0.5)
    return float(min(dt, MAX_PHASE_STEP / (2 * np.pi * medium.max_frequency)))


def list_energy_matrices(system: System, dt: float) -> list[csr_array]:
    """Return the matrices of the potential and kinetic energy, which must be positive definite."""
    mass = diags_array(system.mass)
    kinetic = mass - dt / 2 * system.dissipation - dt**2 / 4 * system.stiffness
    return [system.stiffness + 1e-11 * mass / dt**2, kinetic]


def certify_system(system: System, dt: float, is_learned: bool) -> Certificate:
    """Return the energy certificate of `system` with the step `dt` from `choose_time_step`."""
    how = "by the form of its matrices, and a bound on their largest eigenvalue"
    if is_learned:
        if not all(map(is_positive_definite, list_energy_matrices(system, dt))):
            return Certificate("unstable", None, "Unstable: the learned matrix lets a mode grow.")
        how = "by sparse factorization"
    return Certificate(
        "certified",
        None,
        f"Proved {how}, for all {len(system.mass)} unknowns with ends and absorbing layers, to"
        " round-off: without sources, the energy never grows.",
    )
