"""A linear step as matrices: one per wavenumber, or one for the whole bounded grid."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import scipy.linalg

from mfpl.equations import Operator, compute_pde_symbol
from mfpl.ir import Array, Evaluator, Shift, Step

Stencil = dict[Shift, Array]


def sample_angles(dims: int, count: int) -> Array:
    """Return a grid of wavenumbers times dx, shaped (n, dims), with `count` values in [0, pi].

    The first axis omits the negative angles, which give the conjugate symbols.
    """
    whole = np.linspace(-np.pi, np.pi, 2 * count - 1)
    return np.array(list(product(whole[count - 1 :], *[whole] * (dims - 1))))


def compute_phase_factors(shifts: Sequence[Shift], theta: Array) -> Array:
    """Return exp(i theta . shift) for each of `theta` and `shifts`, shaped (angles, shifts)."""
    return np.exp(1j * theta @ np.array(shifts).T)


def compute_eigenvalues(matrices: Array) -> Array:
    """Return the eigenvalues, shaped (..., n), of `matrices`, shaped (..., n, n)."""
    return matrices[..., 0] if matrices.shape[-1] == 1 else np.linalg.eigvals(matrices)


def build_companion(newest: Array) -> Array:
    """Return the square companion matrices of `newest`, shaped (..., fields, channels).

    The added rows shift the older time levels.
    """
    fields, channels = newest.shape[-2:]
    older = np.eye(channels - fields, channels)
    return np.concatenate([newest, np.broadcast_to(older, (*newest.shape[:-2], *older.shape))], -2)


def compute_symbol(stencil: Stencil, theta: Array) -> Array:
    """Return the amplification matrices of `stencil` at `theta`, shaped (n, channels, channels)."""
    return build_companion(
        np.tensordot(
            compute_phase_factors(list(stencil), theta), np.array(list(stencil.values())), 1
        )
    )


def compute_amplification(stencil: Stencil, theta: Array) -> Array:
    """Return the spectral radius of the symbol of `stencil` at each of `theta`, shaped (n,)."""
    return abs(compute_eigenvalues(compute_symbol(stencil, theta))).max(-1)


def compute_allowed_growth(operator: Operator, step: Step) -> float:
    """Return the largest growth factor, at least 1, of `operator` in one `step` on its grid."""
    wavenumbers = sample_angles(step.grid.dims, 129 // step.grid.dims**2) / [
        a.dx for a in step.grid.axes
    ]
    growth = compute_eigenvalues(compute_pde_symbol(operator, wavenumbers)).real.max() * step.dt
    return float(np.exp(growth)) if growth > 1e-10 else 1.0


def compute_field_units(operator: Operator) -> Array:
    """Return a scale per field, at least 1, that balances the fields' coupling in `operator`."""
    rows, logs = [], []
    for matrix in operator.values():
        for i, j in np.argwhere(np.triu(matrix * matrix.T, 1)):
            rows.append(np.eye(len(matrix))[i] - np.eye(len(matrix))[j])
            logs.append(np.log(abs(matrix[i, j] / matrix[j, i])) / 2)
    if not rows:
        return np.ones(len(next(iter(operator.values()))))
    sizes = np.linalg.lstsq(np.array(rows), np.array(logs))[0]
    return np.asarray(np.exp(sizes - sizes.min()))


def compute_energy_weights(operator: Operator) -> Array:
    """Return W, shaped (fields, fields), such that |W u| is the energy norm of `operator`.

    W symmetrizes the coefficients of the odd derivatives; failing that, it only scales the fields.
    """
    units = compute_field_units(operator)
    identity = np.eye(len(units))
    odd = [a * units / units[:, None] for orders, a in operator.items() if sum(orders) % 2]
    if not odd:
        return identity / units
    odd = [a / (abs(a).max() or 1) for a in odd]
    inverse = np.linalg.pinv(np.linalg.eig(sum(np.sqrt(k + 1) * a for k, a in enumerate(odd)))[1])
    guess = (inverse.conj().T @ inverse).real
    conditions = np.vstack([np.kron(identity, a.T) - np.kron(a.T, identity) for a in odd])
    free = scipy.linalg.null_space(conditions, 1e-13)
    energy = (free @ free.T @ guess.ravel()).reshape(guess.shape)
    values, vectors = np.linalg.eigh(energy + energy.T)
    if values[0] <= 1e-12 * abs(values[-1]):
        return identity / units
    return np.asarray(vectors * np.sqrt(values / values[-1]) @ vectors.T / units)


def find_characteristic_variables(operator: Operator) -> tuple[Array, bool]:
    """Return energy weights, rotated to decouple the fields if possible, and whether they do."""
    energy = compute_energy_weights(operator)
    matrices = np.array([energy @ a @ np.linalg.inv(energy) for a in operator.values()])
    sizes = abs(matrices).max((1, 2), keepdims=True) + 1e-300
    mixed = np.tensordot(np.sqrt(np.arange(len(matrices)) + 2), matrices / sizes, 1)
    turn = np.linalg.eigh(mixed + mixed.T)[1].T
    coupling = turn @ (matrices / sizes) @ turn.T * (1 - np.eye(len(turn)))
    return (turn @ energy, True) if abs(coupling).max() < 1e-12 else (energy, False)


def build_update_matrix(step: Step) -> Array:
    """Return the dense matrix of `step` on all non-Dirichlet values, with zero boundary values."""
    free = np.flatnonzero(np.stack([~step.grid.get_dirichlet_mask()] * step.channels))
    states = np.zeros((len(free) + 1, step.channels * step.grid.size))
    states[range(len(free)), free] = 1
    states = states.reshape(-1, step.channels, *step.grid.shape)
    new = np.concatenate([Evaluator(step)(states), states[:, : -step.fields]], 1)
    return (new[:-1] - new[-1]).reshape(len(free), -1)[:, free].T
