"""Ridge least squares under linear inequalities that are added as they are found violated."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.optimize import nnls

from mfpl.ir import Array

ROUNDS = 40  # of cuts
RIDGE = 0.3  # times the residual of the plain fit
SMALLEST_RESIDUAL = 1e-11  # relative to the data


class ReducedProblem:
    """The mean square of `design @ weights - targets`, reduced by QR as it is ill-conditioned.

    `ridge` is the largest penalty that barely increases the residual.
    """

    def __init__(self, design: Array, targets: Array, data_size: float) -> None:
        count = design.shape[1]
        table = np.hstack([design, targets]) / np.sqrt(len(design))
        r = np.asarray(np.linalg.qr(np.pad(table, [(0, table.shape[1]), (0, 0)]), mode="r"))
        self.design, self.targets = r[:count, :count], r[:count, count:]
        residual = float(np.linalg.norm(r[count:, count:]))
        self.ridge = RIDGE * max(residual, SMALLEST_RESIDUAL * data_size, 1e-100)


class ConstrainedProblem:
    """A `ReducedProblem` plus |ridges * weights|^2, subject to `rows @ weights <= bounds`.

    The weights are those of each target in turn. An infinite ridge holds its weight at 0.
    """

    def __init__(self, problem: ReducedProblem, ridges: Array | float) -> None:
        inverses, best = [], []
        targets = problem.targets.T
        for target, ridge in zip(targets, np.broadcast_to(ridges, targets.shape), strict=True):
            free = np.isfinite(ridge)
            q, r = np.linalg.qr(np.vstack([problem.design[:, free], np.diag(ridge[free])]))
            inverse = np.zeros((len(free), len(r)))
            inverse[free] = scipy.linalg.solve_triangular(r, np.eye(len(r)))
            inverses.append(inverse)
            best.append(inverse @ (target @ q[: len(target)]))
        self.whiten = scipy.linalg.block_diag(*inverses)
        self.unconstrained = np.concatenate(best)
        self.rows = np.empty((0, self.whiten.shape[1]))
        self.capacity = np.empty(0)

    def solve_with_cuts(self, cuts: Callable[[Array], tuple[Array, Array]]) -> Array | None:
        """Return the best weights that violate no constraint, or None if none are found.

        `cuts` maps weights to the rows and bounds of the constraints that they violate.
        """
        weights: Array | None = self.unconstrained
        for _ in range(ROUNDS):
            if weights is None:
                break
            rows, bounds = cuts(weights)
            if not len(bounds):
                return weights
            weights = self._add_constraints(rows, bounds)
        return None

    def _add_constraints(self, rows: Array, bounds: Array) -> Array | None:
        """Add `rows @ weights <= bounds`, and return the best weights, or None if infeasible.

        In whitened weights this is Lawson and Hanson's least-distance problem. Its active-set
        solution meets the constraints to round-off, which an interior-point one does not.
        """
        whitened = rows @ self.whiten
        norms = np.linalg.norm(whitened, axis=1) + 1e-100
        self.rows = np.vstack([self.rows, whitened / norms[:, None]])
        self.capacity = np.append(self.capacity, (bounds - rows @ self.unconstrained) / norms)
        scale = -self.capacity.min()
        if scale <= 0:
            return self.unconstrained
        system = -np.vstack([self.rows.T, self.capacity / scale])
        target = np.eye(len(system))[-1]
        try:
            multipliers, distance = nnls(system, target, maxiter=50 * len(self.capacity))
        except RuntimeError:
            return None
        if distance < 1e-9:
            return None
        active = multipliers > 0
        move = np.linalg.lstsq(self.rows[active], self.capacity[active], rcond=1e-15)[0]
        return self.unconstrained + self.whiten @ move
