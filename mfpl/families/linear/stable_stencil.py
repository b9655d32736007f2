"""Cutting planes that keep the interior stencil of a linear correction from amplifying any wave.

With one time level, "the amplification matrix has energy norm at most 1" is a convex condition, and
each violated angle gives a valid cut. With more levels, the cuts linearise the roots' moduli.
"""

from itertools import product

import numpy as np
from scipy.ndimage import maximum_filter

from mfpl.families.linear.least_squares import ConstrainedProblem
from mfpl.families.linear.physics import Physics
from mfpl.families.linear.resolved_waves import ErrorBounds, ResolvedWaves
from mfpl.ir import Array, Step
from mfpl.networks import list_box_shifts
from mfpl.stability import DEFECTIVE, TOLERANCE, spectrum

SLACK = 1e-14
ANGLES, PEAKS = {1: 257, 2: 17, 3: 7}, {1: 12, 2: 60, 3: 60}
ZOOMS = 5
# Cuts ask for more decay than is needed, so that the rounds end: a margin at all wavenumbers, and
# an excess, as (size, power of `_compute_shortness`), for short waves. Coupled fields make the
# condition a matrix cone, which cuts approach slowly, so they need more of both.
EXCESS, COUPLED_EXCESS = (0.01, 8), (0.1, 3)
COUPLED_MARGIN = 1e-4


class Amplification:
    """The stability conditions on the step `base` plus a weighted sum of the stencils `basis`.

    They are expressed in `variables`, whose Euclidean norm is the energy norm.
    """

    def __init__(self, base: Step, physics: Physics, basis: Array) -> None:
        operator, lf = physics.operator, physics.lf
        assert operator is not None and lf is not None
        self.basis, self.dims, self.fields = basis, base.grid.dims, base.fields
        self.power = (
            physics.consistency // 2 + 1
        )  # half the order of the lowest difference that damps
        self.growth = spectrum.compute_allowed_growth(operator, base)
        self.variables, self.decoupled = spectrum.find_characteristic_variables(operator)
        inverse = np.linalg.inv(self.variables)
        per_level = np.kron(np.eye(base.levels), inverse)
        self.base = {
            at: self.variables @ weights @ per_level
            for at, weights in base.extract_stencil().items()
        }
        # Where not even LF keeps the energy norm, eigenvalues are all there is to bound.
        matrices = (
            self.variables
            @ spectrum.compute_symbol(
                lf.extract_stencil(), spectrum.sample_angles(self.dims, 17 // self.dims)
            )
            @ inverse
        )
        self.provable = np.linalg.norm(matrices, 2, (1, 2)).max() <= self.growth + TOLERANCE
        self.waves = (
            ResolvedWaves.from_operator(operator, lf, base.dt, self.variables)
            if physics.guards_waves
            else None
        )
        self.bounds = (
            self._build_bounds(self.waves, base.levels) if self.waves and len(basis) else None
        )
        self.slack = SLACK if self.provable else DEFECTIVE / 2
        self.bound_norm = self.provable and not self.decoupled

    def solve_stable(self, problem: ConstrainedProblem, margin: float) -> Array | None:
        """Return `problem`'s best weights that damp the shortest wave by `margin`, or None."""
        return problem.solve_with_cuts(lambda weights: self.find_cuts(weights, margin))

    def find_cuts(self, weights: Array, margin: float) -> tuple[Array, Array]:
        """Return the rows and limits of linear inequalities that exclude violating `weights`.

        A violation is a mode that decays by less than `margin` requires, or a resolved wave whose
        error exceeds its bound.
        """
        margin = max(margin, self.bound_norm * COUPLED_MARGIN)
        excess, power = COUPLED_EXCESS if self.bound_norm else EXCESS
        theta = self._find_peaks(weights, margin)
        sizes, rows = self._compute_modes(theta, weights)
        decay = margin * _compute_shortness(theta) ** self.power
        violated = sizes + decay > self.growth + self.slack
        harmed = self.bounds.find_cuts(weights) if self.bounds else (rows[:0, 0], sizes[:0, 0])
        expected = self.growth - 2 * decay - excess * _compute_shortness(theta) ** power
        limits = (rows @ weights + expected - sizes)[violated]
        return np.vstack([rows[violated], harmed[0]]), np.r_[limits, harmed[1]]

    def _build_bounds(self, waves: ResolvedWaves, levels: int) -> ErrorBounds:
        none = np.zeros(self.fields * self.fields * levels * len(self.basis))
        matrices, basis = self._compute_symbols(waves.theta, none)
        channels = waves.stack_levels(levels)
        offset = (matrices[:, : self.fields] @ channels[..., None])[..., 0] - waves.factor[
            :, None
        ] * waves.vector
        design = np.einsum("fg,nc,nb->nfgcb", np.eye(self.fields), channels, basis)
        return ErrorBounds(design.reshape(*offset.shape, -1), offset, waves.allowed)

    def _compute_symbols(self, theta: Array, weights: Array) -> tuple[Array, Array]:
        """Return the amplification matrices for `weights` and the basis's symbols, at `theta`."""
        taps = list_box_shifts(self.basis.shape[1] // 2, self.dims)
        basis = (
            spectrum.compute_phase_factors(taps, theta) @ self.basis.reshape(len(self.basis), -1).T
        )
        matrices = spectrum.compute_symbol(self.base, theta)
        matrices[:, : self.fields] += np.tensordot(
            basis, weights.reshape(self.fields, -1, len(self.basis)), (1, 2)
        )
        return matrices, basis

    def _find_peaks(self, weights: Array, margin: float) -> Array:
        """Return the angles of the highest amplification peaks, and of some other violations.

        The peaks are located to a far finer resolution than that of the initial sampling.
        """
        dims, count = self.dims, ANGLES[self.dims]

        def compute_height(at: Array) -> Array:
            g = self._compute_symbols(at, weights)[0]
            sizes = (
                np.linalg.svdvals(g) if self.bound_norm else abs(spectrum.compute_eigenvalues(g))
            )
            return (sizes + margin * _compute_shortness(at) ** self.power).max(1)

        theta = spectrum.sample_angles(dims, count)
        theta = theta * (
            0.2 + 0.8 * abs(theta) / np.pi
        )  # crowded where the amplification touches 1
        sampled = compute_height(theta).reshape(count, -1)
        highest = np.argsort(-sampled, axis=None)
        is_peak = (sampled == maximum_filter(sampled, 3)).ravel()
        best = theta[highest[is_peak[highest]][: PEAKS[dims]]]
        parts = max(4 // dims, 1)
        offsets = np.array(list(product(np.linspace(-1, 1, 2 * parts + 1), repeat=dims)))
        for width in 2 * np.pi / count / max(parts, 2) ** np.arange(ZOOMS):
            around = best[:, None] + width * offsets
            heights = compute_height(around.reshape(-1, dims)).reshape(len(best), -1)
            best = around[range(len(best)), heights.argmax(1)]
        violated = highest[: np.count_nonzero(sampled > self.growth + self.slack)]
        return np.vstack([best, theta[violated[:: len(violated) // PEAKS[dims] + 1]]])

    def _compute_modes(self, theta: Array, weights: Array) -> tuple[Array, Array]:
        """Return the amplification per angle in `theta` and mode, and its gradient in `weights`."""
        matrices, basis = self._compute_symbols(theta, weights)
        roots, vectors = np.linalg.eig(matrices)
        sizes = abs(roots)
        right = vectors.swapaxes(1, 2)
        left = right.conj() if self.bound_norm else np.linalg.pinv(vectors)
        left = left * np.exp(-1j * np.angle(roots))[..., None]
        if self.bound_norm:  # any pair of unit vectors gives a valid cut
            u, singular, vh = np.linalg.svd(matrices)
            sizes = np.hstack([sizes, singular])
            left = np.hstack([left, u.conj().swapaxes(1, 2)])
            right = np.hstack([right, vh.conj()])
        rows = np.einsum("nkf,nkc,nb->nkfcb", left[..., : self.fields], right, basis).real
        return sizes, rows.reshape(*sizes.shape, -1)


def _compute_shortness(theta: Array) -> Array:
    """Return the mean of sin(`theta` / 2)^2 over the axes, shaped (angles, 1).

    It is 0 for a constant and 1 for the shortest wave.
    """
    return (np.sin(theta / 2) ** 2).mean(1, keepdims=True)
