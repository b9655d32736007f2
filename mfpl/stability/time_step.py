"""How long a time step may be: von Neumann analysis of the equation frozen at typical states."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import ceil

import numpy as np
import sympy as sp

from mfpl.discretization import (
    TABLEAUX,
    Space,
    Upscaling,
    reconstruct_both_sides,
    record_taylor_terms,
)
from mfpl.equations import (
    TIME,
    D,
    Equation,
    Medium,
    Operator,
    Sampled,
    compute_pde_symbol,
    eliminate_elliptic,
    list_divisors,
)
from mfpl.errors import InputError
from mfpl.ir import Array, Axis, Graph, Grid, Value, stencils
from mfpl.method import Method
from mfpl.stability import spectrum

ANGLES = 65  # in all, to the power 1 / axes
NEGLIGIBLE_GROWTH = 1e-6  # growth per step; five-point Lax-Wendroff has a little at any time step
FROZEN_STATES = 64
THINNEST = 1e-4  # of a divisor's largest value
DIRECTIONS = 1000  # per radian
Spectra = dict[tuple[str, int, Grid], tuple[Array, float, float]]


def freeze_operator(equation: Equation, states: Array, headroom: float = 1.0) -> Operator:
    """Return `equation` linearised around values in `states`, shaped (..., fields, *grid).

    Each coefficient of the result is shaped (frozen states, fields, fields). `headroom` scales the
    values' distance from the middle of their range.
    """
    if equation.operator is not None:
        return {orders: matrix[None] for orders, matrix in equation.operator.items()}
    symbols, values = _list_state_values(equation, states)
    rng = np.random.default_rng(0)
    picks = [
        *values.argmin(1),
        *values.argmax(1),
        *rng.integers(values.shape[1], size=FROZEN_STATES),
    ]
    middle = (values.min(1) + values.max(1))[:, None] / 2
    stretched = middle + headroom * (values[:, picks] - middle)
    positive = values.min(1, keepdims=True) >= 0  # as a density or a depth must stay
    stretched = np.where(positive, np.maximum(stretched, values[:, picks] / headroom), stretched)
    at: dict[sp.Symbol, Array] = dict(zip(symbols, stretched[..., None], strict=True))
    for symbol, (low, high) in zip(
        (*equation.axes, TIME), (*equation.domain.values(), (0, equation.t_end)), strict=True
    ):
        if any(rhs.has(symbol) for rhs in equation.rhs):
            at[symbol] = rng.permutation(np.linspace(low, high, 33))
    for k, (name, span) in enumerate(equation.forcing_ranges.items()):
        if name in equation.inflows:
            continue
        corners = np.array(span)[np.arange(8) >> k % 3 & 1]
        at[Sampled(name)] = np.r_[corners, rng.permutation(np.linspace(*span, 25))]
    at |= {Medium(name): np.linspace(k.min(), k.max(), 33) for name, k in equation.media.items()}
    operator = equation.linearize_at(at)
    operator = {n: matrix.reshape(-1, *matrix.shape[-2:]) for n, matrix in operator.items()}
    finite = np.all([np.isfinite(matrix).all((1, 2)) for matrix in operator.values()], axis=0)
    if not finite.any():
        raise InputError("equation.rhs is not finite at the initial states")
    return {orders: matrix[finite] for orders, matrix in operator.items()}


def _list_state_values(equation: Equation, states: Array) -> tuple[list[sp.Symbol], Array]:
    """Return the symbols that a linearization reads, and a row of values in `states` for each."""
    fields, shape = len(equation.fields), states.shape[-len(equation.axes) :]
    states = states.reshape(-1, fields, *shape)
    rows = dict(zip(equation.fields, states.swapaxes(0, 1), strict=True))
    if derivatives := equation.elliptic_derivatives if equation.elliptic else {}:
        from mfpl.discretization.fourier import FourierStep

        spans = zip(equation.domain.items(), shape, strict=True)
        grid = Grid(
            tuple(Axis.from_span(x, span, equation.ends[x], n - 1, False) for (x, span), n in spans)
        )
        step = FourierStep(equation, grid, 1.0, 2)
        rows |= {
            symbol: step.evaluate_derivative(states, *key) for symbol, key in derivatives.items()
        }
    values = np.array([row.ravel() for row in rows.values()])
    for divisor in list_divisors(equation.rhs, equation.fields):  # a film's Jacobian is round-off
        row = abs(values[equation.fields.index(divisor)])
        values = values[:, row >= THINNEST * row.max()]
    return list(rows), values


def require_well_posed(equation: Equation, operator: Operator) -> None:
    """Raise `InputError` if the growth rate of `operator` keeps rising with the wavenumber."""
    length = min(high - low for low, high in equation.domain.values())
    directions = np.array(list(product((0, 1, -1), repeat=len(equation.axes))))[1:]

    def compute_growth(waves: float) -> tuple[Array, Array]:
        rates = spectrum.compute_eigenvalues(
            eliminate_elliptic(equation, compute_pde_symbol(operator, waves / length * directions))
        )
        return rates.real.max(-1), abs(rates).max(-1)

    long, _ = compute_growth(1e4)
    short, size = compute_growth(1e5)
    if ((short > 2 * abs(long)) & (short > 1e-7 * size)).any():
        raise InputError(
            "equation.rhs is ill-posed: the shorter a wave, the faster it grows. "
            "Check the sign of the highest derivative"
        )


def compute_stability_limit(
    equation: Equation,
    method: Method,
    grid: Grid,
    operator: Operator,
    tolerance: float = 1e-10,
    spectra: Spectra | None = None,
) -> float:
    """Return the longest stable time step of `method` on `grid`, or 0 if there is none.

    `operator` comes from `freeze_operator`, and `tolerance` is the growth allowed per step.
    `spectra` caches the eigenvalues for later calls with the same equation and operator.
    """
    theta = spectrum.sample_angles(grid.dims, ceil(ANGLES ** (1 / grid.dims)) // 2 * 2 + 1)
    if method.time in ("crank_nicolson", "paced"):
        return np.inf
    if method.space == "upscaled":
        fastest = Upscaling.get_cached(equation, grid).build_matrices(method.order).fastest
        return 2 / fastest**0.5 if method.time == "leapfrog" else 2 / fastest
    if method.space == "spectral":
        return _compute_exponential_limit(
            equation, method, theta / [a.dx for a in grid.axes], operator
        )
    if method.space == "limited":  # stable as far as the first-order scheme
        method = Method("upwind", 1, "euler")
    spectra, factor = {} if spectra is None else spectra, 1.0
    key: tuple[str, int, Grid] = (method.space, method.order, grid)
    if grid.dims == len(operator) == 1:  # then one grid's spectrum is a multiple of another's
        key = next((known for known in spectra if known[:2] == key[:2]), key)
        factor = (key[2].axes[0].dx / grid.axes[0].dx) ** sum(*operator)
    if key not in spectra:
        spectra[key] = _compute_spectrum(equation, method, grid, operator, theta)
    rates, growth, scale = spectra[key]
    rates, growth, scale = factor * rates, factor * growth, scale / factor

    def are_stages_stable(dt: float) -> bool:
        factors = np.polynomial.polynomial.polyval(dt * rates, TABLEAUX[method.time].growth)
        return bool(abs(factors).max() <= 1 + tolerance)

    def is_series_stable(dt: float) -> bool:
        factors = np.polynomial.polynomial.polyval(dt, series)
        return bool(
            abs(spectrum.compute_eigenvalues(factors)).max() <= np.exp(growth * dt) + tolerance
        )

    if method.one_stage:
        graph = Graph(grid.dims)
        fields = [graph.add_leaf("input", f) for f in range(len(equation.fields))]
        terms = record_taylor_terms(equation, method, grid, fields)
        series = np.array([_compute_symbol(term, len(fields), theta) for term in terms])
    stable = is_series_stable if method.one_stage else are_stages_stable
    return _bisect_limit(stable, scale / 100, 8 * scale) if stable(scale / 100) else 0.0


def _compute_spectrum(
    equation: Equation, method: Method, grid: Grid, operator: Operator, theta: Array
) -> tuple[Array, float, float]:
    """Return the eigenvalues that bound dt, the fastest growth rate and the shortest time scale."""
    rates = _compute_rates(equation, method, grid, operator, theta)
    if equation.gradients and method.order > 2:
        rates = rates * _compute_robin_stiffness(grid.axes[0], method.order + method.order % 2)
    scale = 1 / max(float(abs(rates).max()), 1e-9 / equation.t_end)
    bounding = np.minimum(rates.real, 0) + 1j * abs(rates.imag)  # growth is no instability
    return _select_outermost(bounding), max(rates.real.max(), 0), scale


def _select_outermost(rates: Array) -> Array:
    """Return the largest of `rates` in each direction of the complex plane.

    These suffice, because a ray from the origin leaves a stability region only once.
    """
    rates = rates.ravel()[np.argsort(-abs(rates), axis=None)]
    return rates[np.unique(np.round(np.angle(rates) * DIRECTIONS), return_index=True)[1]]


def _compute_robin_stiffness(axis: Axis, order: int) -> float:
    """Return the factor, at least 1, by which a Robin end raises the spectral radius of u_xx."""
    stencil, count = stencils.compute_centred_weights(2, order), 4 * order
    matrix = np.zeros((count, count))
    for row, (offset, weight) in product(range(count), stencil.items()):
        node = row + offset
        sources = axis.get_computed_ghost_rule(0, -node, order)[0] if node < 0 else {node: 1.0}
        for column in (column for column in sources if column < count):
            matrix[row, column] += weight * sources[column]
    return max(float(abs(np.linalg.eigvals(matrix)).max()) / sum(map(abs, stencil.values())), 1.0)


def _compute_exponential_limit(
    equation: Equation, method: Method, waves: Array, operator: Operator
) -> float:
    """Return the time-step limit of an exponential integrator at the wavenumbers `waves`.

    The constant part of `operator` is integrated exactly, so only the explicit rest sets a limit.
    """
    varying = {n: matrix for n, matrix in operator.items() if np.ptp(matrix, axis=0).any()}
    if len(equation.fields) > 1 and equation.operator is None:
        varying |= {
            n: m * (1 - np.eye(m.shape[-1])) for n, m in operator.items() if n not in varying
        }
    if equation.elliptic:
        own = np.diag(np.arange(len(equation.unknowns)) < len(equation.fields))
        varying = {n: m * ~(own & (np.ptp(m, axis=0) == 0)) for n, m in operator.items()}
    if not varying:
        return np.inf
    symbol = eliminate_elliptic(equation, compute_pde_symbol(varying, waves))
    fastest = abs(spectrum.compute_eigenvalues(symbol)).max()
    return 0.7 * method.order / fastest if fastest else np.inf


def _bisect_limit(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Return the largest value in [low, high] for which `holds` is true, by geometric bisection."""
    for _ in range(16):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _compute_rates(
    equation: Equation, method: Method, grid: Grid, operator: Operator, theta: Array
) -> Array:
    """Return the eigenvalues of the spatial discretisation at the angles `theta`.

    WENO is analysed as its linear limit.
    """
    graph = Graph(grid.dims)
    u = graph.add_leaf("input")
    space = Space(equation, method, grid, [u], u)
    total: Array = np.zeros(())
    for orders, matrix in operator.items():
        if method.space != "central" and sum(orders) == 1:
            face = reconstruct_both_sides(u, orders.index(1), replace(method, space="upwind"))[0]
            upwind = _compute_symbol([space.record_divergence(face, orders.index(1))], 1, theta)[
                :, 0, 0
            ]
            speed = abs(spectrum.compute_eigenvalues(matrix)).max(-1)[:, None, None] * np.eye(
                matrix.shape[-1]
            )
            total, factor = total - np.multiply.outer(upwind.real, speed), 1j * upwind.imag
        else:
            derivative = equation.fields[0]
            for axis, n in zip(equation.axes, orders, strict=True):
                derivative = D(derivative, axis, n) if n else derivative
            factor = _compute_symbol([space.record_expression(derivative, state=[u])], 1, theta)[
                :, 0, 0
            ]
        total = total + np.multiply.outer(factor, matrix)
    return spectrum.compute_eigenvalues(eliminate_elliptic(equation, total))


def _compute_symbol(values: Sequence[Value], fields: int, theta: Array) -> Array:
    """Return the Fourier symbol of `values` at `theta`, shaped (angles, values, fields).

    The values must be linear in the first `fields` assignments of their graph.
    """
    symbol = np.zeros((len(theta), len(values), fields), complex)
    for row, value in enumerate(values):
        if value.terms:
            sources, shifts = zip(*value.terms, strict=True)
            weights = np.eye(fields)[list(sources)] * np.c_[list(value.terms.values())]
            symbol[:, row] = spectrum.compute_phase_factors(shifts, theta) @ weights
    return symbol


def get_requested_dt(equation: Equation, method: Method, grid: Grid) -> float | None:
    """Return the time step that `method` specifies, as `dt` or as c * dx^q; else `None`."""
    if method.dt is not None or method.c is None:
        return method.dt
    power = equation.order if method.q is None else method.q
    return float(method.c * min(axis.dx for axis in grid.axes) ** power)


def choose_longest_dt(
    equation: Equation, method: Method, grid: Grid, operator: Operator, key: str
) -> float:
    """Return the time step that `method` specifies, else `method.safety` times the limit.

    Raise `InputError`, naming the setting `key`, if that step or every step is unstable.
    """
    dt = get_requested_dt(equation, method, grid)
    limit = compute_stability_limit(
        equation, method, grid, operator, 1e-10 if dt is None else NEGLIGIBLE_GROWTH
    )
    if not limit:
        raise InputError(f"{key} ({method}) is unstable for this equation at every time step")
    if dt is not None and dt > limit * 1.001:
        raise InputError(
            f"{key}: the time step {dt:.4g} is beyond the stability limit {limit:.4g} of {method}"
            f" at dx={grid.axes[0].dx:.4g}; lower {key}.{'c' if method.dt is None else 'dt'}"
        )
    return dt or method.safety * limit


def count_whole_steps(interval: float, dt: float) -> int:
    """Return the smallest number of equal steps, none longer than `dt`, that fill `interval`."""
    return max(ceil(interval / dt * (1 - 1e-9)), 1)
