"""Prove by an energy estimate that a step with its own weights at each node is stable.

The proof reads the finished step's whole matrix, ends and loss included, and takes only the masses
M from the equation. It recovers the step's symmetric K, and shows by sparse factorisation that K
lies between zero and the stability bound of the time rule.
"""

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array

from mfpl.ir import Array, Step
from mfpl.ir.definiteness import is_positive_definite
from mfpl.ir.matrix import assemble_sparse_matrix
from mfpl.solvers import Certificate

ROUND_OFF = 1e-11  # relative to the bound


def list_energy_matrices(stiffness: csr_array, bound: Array) -> list[csr_array]:
    """Return matrices that are positive definite if 0 <= `stiffness` < diag(`bound`)."""
    limit = diags_array(bound.ravel())
    return [stiffness + ROUND_OFF * limit, (1 - ROUND_OFF) * limit - stiffness]


def certify_energy(step: Step, mass: Array, loss: Array) -> Certificate:
    """Return a certificate that says whether `step` never increases the energy.

    `mass` and `loss` hold each node's mass and its damping rate, per unit of time.
    """
    dt, size, update = step.dt, step.grid.size, assemble_sparse_matrix(step)
    mass = mass.ravel()
    half = loss.ravel() * dt / 2
    if step.fields == 2:  # a wave's loss may have been learned: read it from the step
        share = (update[size:, size:] - dt / 2 * update[size:, :size]).diagonal()
        half = (1 - share) / (1 + share)
    kept = diags_array((1 - half) / (1 + half))
    gain = diags_array(dt / mass / (1 + half))
    one = eye_array(size)
    if step.fields == 1:
        stiffness, bound, remainder = gain.power(-1) @ (kept - update), 2 * mass / dt, 0.0
        claim = "the norm of u, weighted by the density, never grows"
    else:
        stiffness, bound = -gain.power(-1) @ update[size:, :size], 4 * mass / dt**2
        # In units of u and dt v, the step must be the leapfrog step of that matrix.
        drift = block_array([[one, one / 2], [None, one]])
        kick = block_array([[one, None], [-dt * gain @ stiffness, kept]])
        units = diags_array(np.repeat([1, dt], size))
        remainder = abs(units @ update @ units.power(-1) - drift @ kick @ drift).max()
        claim = "the wave's energy never grows"
    asymmetry = abs(diags_array(1 / bound) @ (stiffness - stiffness.T)).max()
    if max(remainder, asymmetry) > ROUND_OFF or half.min() < -ROUND_OFF:
        return Certificate(
            "unproved", None, "Not certified: the step is not symmetric in the energy norm."
        )
    matrices = list_energy_matrices(csr_array(stiffness + stiffness.T) / 2, bound)
    if not all(map(is_positive_definite, matrices)):
        return Certificate(
            "unstable", None, "Unstable: the step's stiffness matrix lets a mode grow."
        )
    nodes = " x ".join(map(str, step.grid.shape))
    return Certificate(
        "certified",
        None,
        f"Proved for the whole update on its {nodes} nodes, ends and loss included, to"
        f" round-off: without sources, {claim}.",
    )
