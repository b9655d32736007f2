"""Keep a fit to a narrow family from doing worse than LF on any wave of six or more nodes.

Each wave's error in one step is affine in the weights, so a bound on its size is a convex
condition, and a violated one gives a valid cut.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy.linalg

from mfpl.equations import Operator, compute_pde_symbol
from mfpl.ir import Array, Step
from mfpl.stability import spectrum

SHORTEST = np.pi / 3  # wavenumber times dx
SAMPLES = {1: 32, 2: 7, 3: 3}  # per half axis
SHARE, CUT = 0.85, 0.9  # the allowed fraction of LF's error; the fraction of that in a cut
# In directions where LF happens to be exact, allow this fraction of its error on nearby waves.
EXACT_DIRECTION_FLOOR = 0.03


@dataclass(frozen=True)
class ErrorBounds:
    """The constraints |design @ weights + offset| <= size, one for each wave."""

    design: Array  # (waves, components, weights), complex
    offset: Array
    size: Array

    def find_cuts(self, weights: Array) -> tuple[Array, Array]:
        """Return the rows and limits of linear inequalities that exclude violating `weights`."""
        errors = self.design @ weights + self.offset
        sizes = np.linalg.norm(errors, axis=1)
        over = sizes > self.size
        direction = errors[over].conj() / sizes[over, None]
        rows = np.einsum("nf,nfw->nw", direction, self.design[over]).real
        return rows, CUT * self.size[over] - (direction * self.offset[over]).sum(1).real


@dataclass(frozen=True)
class ResolvedWaves:
    """Exact solutions `vector * factor^n * exp(i theta j)` after n steps, at the node j."""

    theta: Array
    vector: Array  # (waves, fields), of norm 1 in `variables`
    factor: Array
    allowed: Array  # the error in one step, in `variables`

    @classmethod
    def from_operator(
        cls, operator: Operator, lf: Step, dt: float, variables: Array
    ) -> ResolvedWaves:
        """Return the resolved waves of `operator`, with errors allowed by those of `lf` over `dt`.

        The matrix `variables` maps the fields to the variables in which errors are measured.
        """
        grid = lf.grid
        line = np.linspace(-SHORTEST, SHORTEST, 2 * SAMPLES[grid.dims] + 1)
        theta = np.array(
            [t for t in product(line.tolist(), repeat=grid.dims) if t > (0,) * grid.dims]
        )
        if grid.periodic and grid.dims > 1:  # and the longest of the grid's own waves
            modes = [
                2 * np.pi / n * np.arange(-min(n // 6, 3), min(n // 6, 3) + 1) for n in grid.shape
            ]
            theta = np.array([*theta, *(t for t in product(*modes) if t > (0,) * grid.dims)])
        inverse = np.linalg.inv(variables)
        exact = scipy.linalg.expm(
            dt
            * variables
            @ compute_pde_symbol(operator, theta / [a.dx for a in grid.axes])
            @ inverse
        )
        factors, vectors = np.linalg.eig(exact)
        once = variables @ spectrum.compute_symbol(lf.extract_stencil(), theta) @ inverse
        errors = np.linalg.norm(
            (np.linalg.matrix_power(once, round(dt / lf.dt)) - exact) @ vectors, axis=1
        )
        length = np.linalg.norm(theta, axis=1)
        nearby = np.where(length <= length[:, None], errors.max(1), 0).max(1, keepdims=True)
        allowed = SHARE * np.maximum(errors, EXACT_DIRECTION_FLOOR * nearby) + 1e-13
        return cls(
            theta.repeat(lf.fields, 0),
            vectors.swapaxes(1, 2).reshape(-1, lf.fields),
            factors.ravel(),
            allowed.ravel(),
        )

    def stack_levels(self, levels: int) -> Array:
        """Return `vector` at `levels` time levels, newest first, as (waves, levels * fields)."""
        return np.hstack([self.vector / self.factor[:, None] ** k for k in range(levels)])
