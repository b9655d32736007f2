"""The stability certificate. It reads a finished step, and knows nothing of how that was fitted."""

from dataclasses import replace
from itertools import product

import numpy as np
import scipy.linalg

from mfpl.equations import Equation, Operator
from mfpl.ir import Array, Step
from mfpl.solvers import BoundedGrid, Certificate
from mfpl.stability import spectrum
from mfpl.stability.positivity import is_positive_everywhere
from mfpl.stability.spectrum import Stencil

TOLERANCE = 1e-12  # growth per step that counts as round-off
EIGENVALUE_TOLERANCE = 1e-10
DEFECTIVE = 1e-7  # round-off moves a defective eigenvalue by up to this
SIMPLE_ROOT_GAP = 1e-3
MAX_TRANSIENT = 4.0  # the most that the norm of any state may grow
MAX_UNKNOWNS = 400  # the largest size of an update matrix
SMALL_GRID = {1: 32, 2: 12, 3: 6}  # nodes per axis
ANGLES = {1: 1025, 2: 49, 3: 13}  # the sample counts per half axis, before the proof
DOUBLINGS = 20


def certify_step(step: Step, operator: Operator) -> Certificate:
    """Return the stability certificate of the linear `step` for the equation `operator`.

    The interior is proved for all wavenumbers; boundaries are checked on up to three grid sizes.
    """
    growth = spectrum.compute_allowed_growth(operator, step)
    stencil = step.extract_stencil()
    theta = spectrum.sample_angles(step.grid.dims, ANGLES[step.grid.dims])
    largest = float(spectrum.compute_amplification(stencil, theta).max())
    if largest > growth + DEFECTIVE:
        return Certificate(
            "unstable", largest, f"Unstable: a wave grows by {largest:.9g} per step."
        )
    proved, statement = prove_interior(stencil, spectrum.compute_energy_weights(operator), growth)
    if not proved or step.grid.periodic:
        return Certificate("certified" if proved else "unproved", largest, statement)

    grids = tuple(
        analyze_bounded_grid(step.resize_to(shape), operator)
        for shape in _list_checked_shapes(step)
    )
    if bad := next((grid for grid in grids if not grid.stable), None):
        statement = (
            f"Unstable at the boundary: on {_format_sizes([bad])} nodes the whole update has"
            " spectral "
            f"radius {bad.spectral_radius:.6g} and transient growth {bad.transient_growth:.3g}."
        )
        return Certificate("unstable", largest, statement, grids)
    decaying = all(grid.decays_after for grid in grids)
    bound = "all states stay bounded"
    if growth > 1:
        bound = f"after n steps, all states stay within a multiple of {growth:.6g}^n"
    statement += (
        f" With the boundaries, on {_format_sizes(list(grids))} nodes: "
        + (f"proved that {bound}; " if decaying else "")
        + "checked that no state's norm, however rough, grows more than"
        f" {max(g.transient_growth for g in grids):.3g} times on the way."
    )
    return Certificate("certified", largest, statement, grids)


def certify_over_ranges(step: Step, equation: Equation) -> Certificate | None:
    """Return the worst certificate at the corners of the parameters' ranges and at points inside.

    The result is None unless `step` is linear at each of them.
    """
    if equation.typical.operator is None:
        return None
    spans = list(equation.forcing_ranges.values())
    low, high = np.transpose(spans)
    inside = np.random.default_rng(0).uniform(low, high, (8, len(spans))).tolist()
    certificates = []
    for values in (*product(*spans), *inside):
        bound = step.bind_parameters(values)
        parameters = dict(zip(equation.forcing, values, strict=True))
        operator = equation.bind_parameters(parameters).operator
        if not (bound.linear and operator):
            return None
        certificates.append(certify_step(bound, operator))
    worst = max(certificates, key=lambda c: (not c.certified, c.status == "unstable"))
    return replace(
        worst,
        statement=f"{worst.statement} This is the worst case at {len(certificates)} values of the"
        " parameters; `at` proves it for the one that you give.",
    )


def prove_interior(stencil: Stencil, energy: Array, growth: float = 1.0) -> tuple[bool, str]:
    """Return whether all Fourier modes of `stencil` are proved stable, and a statement of that.

    `growth` is the factor allowed per step. `energy`, shaped (fields, fields), defines the norm.
    """
    fields = len(energy)
    dims = len(next(iter(stencil)))
    used = np.flatnonzero(sum(abs(matrix).sum(0) for matrix in stencil.values()))
    levels = int(used.max(initial=0)) // fields + 1
    stencil = {shift: matrix[:, : levels * fields] for shift, matrix in stencil.items()}
    degree = int(np.ptp([*stencil, (0,) * dims], axis=0).max())
    bound = growth + TOLERANCE
    grows = "grows" if growth == 1 else f"grows faster than the equation allows ({growth:.6g})"

    def compute_energy_loss(theta: Array) -> Array:
        g = energy @ spectrum.compute_symbol(stencil, theta) @ np.linalg.inv(energy)
        return bound**2 * np.eye(fields) - g.conj().swapaxes(1, 2) @ g

    def compute_characteristic(theta: Array) -> Array:
        return np.insert(-spectrum.compute_symbol(stencil, theta)[:, 0], 0, 1, axis=1)

    def differentiate_characteristic(theta: Array) -> Array:
        return compute_characteristic(theta)[:, :-1] * np.arange(levels, 0, -1)

    if levels == 1:
        proved = is_positive_everywhere(compute_energy_loss, degree, dims)
        claim = f"no wave {grows} in the energy norm" if fields > 1 else f"no wave {grows}"
    elif fields == 1:
        # A repeated root is a root of the derivative too, so those must stay well inside.
        proved = is_positive_everywhere(
            lambda theta: _build_schur_cohn(compute_characteristic(theta), bound), degree, dims
        ) and is_positive_everywhere(
            lambda theta: _build_schur_cohn(
                differentiate_characteristic(theta), growth - SIMPLE_ROOT_GAP
            ),
            degree,
            dims,
        )
        claim = f"no wave {grows}, not even linearly in time"
    else:
        return False, "Not certified: there is no proof for a system that reads several levels."
    if proved:
        return True, f"Proved for every wavenumber, to {TOLERANCE:g} per step: {claim}."
    hint = " Waves written as a first-order system have such a norm." if fields > 1 else ""
    return False, f"Not certified: it could not be proved that {claim}.{hint}"


def _build_schur_cohn(polynomials: Array, radius: float) -> Array:
    """Return the Schur-Cohn matrix of each row of `polynomials`, given highest power first.

    A matrix is positive definite exactly if all roots of its polynomial lie within `radius`.
    """
    n = polynomials.shape[1] - 1
    scaled = polynomials / radius ** np.arange(n + 1)
    lag = np.subtract.outer(np.arange(n), np.arange(n))
    high, low = scaled[:, lag] * (lag >= 0), scaled[:, ::-1].conj()[:, lag] * (lag >= 0)
    return high @ high.conj().swapaxes(1, 2) - low @ low.conj().swapaxes(1, 2)


def _list_checked_shapes(step: Step) -> list[tuple[int, ...]]:
    """Return the grid shapes on which the boundaries of `step` are checked.

    They are its own shape, capped by `MAX_UNKNOWNS`, one node fewer per axis, and half as many.
    """
    largest = int((MAX_UNKNOWNS / step.channels) ** (1 / step.grid.dims))
    own = [min(n, largest) for n in step.grid.shape]
    shapes = ([n // 2 for n in own], [n - 1 for n in own], own)
    return list(dict.fromkeys(tuple(max(n, step.min_nodes) for n in s) for s in shapes))


def analyze_small_grid(step: Step, operator: Operator) -> BoundedGrid:
    """Return `analyze_bounded_grid` of `step` on a small grid, as a quick boundary test."""
    small = max(SMALL_GRID[step.grid.dims], step.min_nodes)
    return analyze_bounded_grid(
        step.resize_to(tuple(min(n, small) for n in step.grid.shape)), operator
    )


def analyze_bounded_grid(step: Step, operator: Operator) -> BoundedGrid:
    """Return the spectral radius and transient growth of the update matrix of `step`.

    Stability is relative to the energy norm and the allowed growth of the equation `operator`.
    """
    growth = spectrum.compute_allowed_growth(operator, step)
    energy = scipy.linalg.block_diag(*[spectrum.compute_energy_weights(operator)] * step.levels)
    update = spectrum.build_update_matrix(step) / growth
    if step.fields > 1:
        weights = np.kron(energy, np.eye(len(update) // step.channels))
        update = weights @ update @ np.linalg.inv(weights)
    radius = float(abs(np.linalg.eigvals(update)).max())
    transient, decays_after, power = 1.0, None, update
    for doubling in range(DOUBLINGS + 1):
        norm = float(np.sqrt(np.linalg.eigvalsh(power.T @ power)[-1]))
        transient = max(transient, norm)
        if norm < 1 - EIGENVALUE_TOLERANCE:
            decays_after = 2**doubling
        if decays_after or transient > 1e6:
            break
        power = power @ power
    stable = radius <= 1 + EIGENVALUE_TOLERANCE and transient <= MAX_TRANSIENT
    return BoundedGrid(step.grid.shape, radius * growth, transient, decays_after, stable)


def _format_sizes(grids: list[BoundedGrid]) -> str:
    return ", ".join("x".join(map(str, grid.nodes)) for grid in grids)
