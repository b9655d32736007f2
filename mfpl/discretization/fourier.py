"""The Fourier spectral method, for u_t = L u + N(u) on a periodic grid."""

from functools import cache, cached_property, lru_cache
from math import log2
from types import ModuleType

import numpy as np
import scipy.linalg
import sympy as sp

from mfpl.equations import (
    TIME,
    D,
    Equation,
    Field,
    Sampled,
    compute_pde_symbol,
    evaluate_expression,
    match_field_derivative,
)
from mfpl.ir import Array, Grid, Values, convert_like
from mfpl.ir.transforms import RealTransform, invert_operator

FILTER = 36  # the strength and the order of exp(-FILTER * (k / k_max)^FILTER)
CONTOUR = np.exp(2j * np.pi * (np.arange(16) + 0.5) / 16)


class FourierStep:
    """Spectral time steps of length `dt`, with an exponential integrator of `order` 2 or 4.

    A linear equation with constant coefficients is solved exactly. Otherwise L consists of each
    field's constant-coefficient terms in that field itself.
    """

    def __init__(self, equation: Equation, grid: Grid, dt: float, order: int) -> None:
        self.equation, self.grid, self.dt, self.order = equation, grid, dt, order
        self.transform, self.is_exact = RealTransform(grid), equation.operator is not None
        theta, self.waves = self.transform.angles, self.transform.waves
        self.cell_mean = np.sinc(theta / (2 * np.pi)).prod(-1) if grid.averages else None
        self.split_derivative = cache(self._split_derivative)
        self.sources = {
            e.name: (invert_operator(e.operator, self.waves), e.source) for e in equation.elliptic
        }
        self.steady: dict[sp.Expr, Array] = {}  # the modes of terms in the coordinates alone
        self._get_propagator = lru_cache(4)(self._compute_propagator)
        if self.is_exact:
            return
        linear = np.zeros((len(equation.fields), *theta.shape[:-1]), complex)
        self.rest: list[list[sp.Expr]] = [[] for _ in equation.fields]
        for f, terms in enumerate(equation.terms):
            for term in terms:
                plain = match_field_derivative(term, equation.axes)
                if plain and plain[0] == equation.fields[f]:
                    linear[f] += self.split_derivative(term)[0]
                else:
                    self.rest[f].append(term)
        smoothing = np.exp(-FILTER * ((theta / np.pi) ** FILTER).sum(-1))
        self.weights = _compute_weights(dt * linear, order) * smoothing * dt
        self.decay = np.exp([dt * linear, dt * linear / 2])

    def count_flops(self, steps: int) -> int:
        """Return the FLOPs of `steps` steps. A real FFT of n values counts 2.5 n log2 n."""
        fields, size = len(self.equation.fields), self.grid.size
        transform = 2.5 * log2(size)
        if self.is_exact:
            return round(size * (2 * fields * transform + 4 * fields**2))
        terms = sum(sp.count_ops(term) for own in self.rest for term in own)
        stage = self._transforms_per_stage * transform + terms + 12 * fields
        return round(size * (2 * fields * transform + steps * self.order * stage))

    def advance_fields(
        self, u: Values, t: Values, count: int, xp: ModuleType, forcing: Values
    ) -> Values:
        """Return the fields `count` steps after `u`, (samples, fields, *grid), at time `t`."""
        transform = self.transform
        if self.is_exact:
            datum = convert_like(self.equation.datum, u, xp).reshape(-1, *[1] * self.grid.dims)
            now = transform.to_modes(u - datum, xp)
            matrix = xp.asarray(self._get_propagator(count), device=u.device)
            new = sum(matrix[:, f] * now[:, f, None] for f in range(now.shape[1]))
            return _cast_to_state(transform.to_values(new, xp), u, xp) + datum
        now, time = transform.to_modes(u, xp), convert_like(t, u, xp)
        (whole, half), weights = (
            xp.asarray(x, device=u.device) for x in (self.decay, self.weights)
        )

        def compute_rate(modes: Values, fraction: float) -> Values:
            return _Stage(self, modes, time + fraction * self.dt, xp, forcing).compute_rates()

        for _ in range(count):
            first = compute_rate(now, 0)
            if self.order == 2:
                guess = whole * now + weights[0] * first
                now = guess + weights[1] * (compute_rate(guess, 1) - first)
            else:
                halfway = half * now
                a = halfway + weights[0] * first
                second = compute_rate(a, 0.5)
                third = compute_rate(halfway + weights[0] * second, 0.5)
                last = compute_rate(half * a + weights[0] * (2 * third - first), 1)
                now = (
                    whole * now
                    + weights[1] * first
                    + weights[2] * (second + third)
                    + weights[3] * last
                )
            time = time + self.dt
        return _cast_to_state(transform.to_values(now, xp), u, xp)

    def evaluate_derivative(self, u: Array, unknown: int, orders: tuple[int, ...]) -> Array:
        """Return a derivative of `equation.unknowns[unknown]` for the states `u`, at time 0."""
        middles = np.mean(np.reshape(list(self.equation.forcing_ranges.values()), (-1, 2)), 1)
        stage = _Stage(self, self.transform.to_modes(u, np), np.zeros(()), np, middles[None])
        modes = stage.compute_modes(self.equation.unknowns[unknown])
        return np.asarray(
            self.transform.to_values(modes * ((1j * self.waves) ** orders).prod(-1), np)
        )

    @cached_property
    def _transforms_per_stage(self) -> int:
        modes, parameters = (
            np.ones((1, *self.decay.shape[1:]), complex),
            np.ones((1, len(self.equation.forcing))),
        )
        with np.errstate(all="ignore"):
            for _ in range(2):  # the first fills `steady`
                (stage := _Stage(self, modes, np.zeros(()), np, parameters)).compute_rates()
        return stage.transform_count

    def _compute_propagator(self, count: int) -> Array:
        """Return exp(`count` dt L), shaped (fields, fields, *modes)."""
        assert self.equation.operator is not None
        rates = count * self.dt * compute_pde_symbol(self.equation.operator, self.waves)
        matrix = np.exp(rates) if rates.shape[-1] == 1 else scipy.linalg.expm(rates)
        return np.ascontiguousarray(np.moveaxis(matrix, (-2, -1), (0, 1)))

    def _split_derivative(self, term: sp.Expr) -> tuple[Array, sp.Expr]:
        """Return the symbol of `term`'s coefficient and outer derivatives, and their operand."""
        factor, inner = term.as_coeff_Mul()
        scale = np.array(float(factor))
        while isinstance(inner, D):
            waves = self.waves[..., self.equation.axes.index(inner.args[1])]
            scale, inner = scale * (1j * waves) ** int(inner.args[2]), inner.args[0]
        return scale, inner


class _Stage:
    """One evaluation of N(u) from `modes`, those of u, which computes each part once."""

    def __init__(
        self, step: FourierStep, modes: Values, time: Values, xp: ModuleType, forcing: Values
    ) -> None:
        self.step, self.time, self.xp, self.forcing = step, time, xp, forcing
        self.modes = (
            modes if step.cell_mean is None else modes / self._upload_array(step.cell_mean, modes)
        )
        self.transform_count = 0
        self._names: dict[sp.Expr, Values] = {
            u: self.modes[:, f] for f, u in enumerate(step.equation.fields)
        }
        self._leaves: dict[sp.Expr, Values] = {}

    def compute_rates(self) -> Values:
        """Return the modes of N(u)."""
        step, xp, shape = self.step, self.xp, self.modes[:, 0].shape
        parts = [list(map(self.compute_modes, own)) or [0 * self.modes[:, 0]] for own in step.rest]
        totals = [self._broadcast_values(sum(own[1:], own[0]), shape) for own in parts]
        rates = totals[0][:, None] if len(totals) == 1 else xp.stack(totals, 1)
        return (
            rates if step.cell_mean is None else rates * self._upload_array(step.cell_mean, rates)
        )

    def compute_modes(self, term: sp.Expr) -> Values:
        """Return the modes of `term`."""
        step = self.step
        if term in step.steady:
            return self._upload_array(step.steady[term], self.modes)
        scale, inner = step.split_derivative(term)
        if isinstance(inner, Field):
            if inner not in self._names:
                inverse, source = step.sources[inner]
                terms = map(self.compute_modes, sp.Add.make_args(source))
                self._names[inner] = self._upload_array(inverse, self.modes) * sum(terms)
            return self._upload_array(scale, self.modes) * self._names[inner]
        values = self._wrap_number(evaluate_expression(inner, self._get_leaf, self._call_function))
        is_steady = self.xp is np and _is_steady(inner)
        shape = (1 if is_steady else len(self.modes), *step.grid.shape)
        self.transform_count += 1
        modes = self._upload_array(scale, self.modes) * step.transform.to_modes(
            self._broadcast_values(values, shape), self.xp
        )
        if is_steady:
            step.steady[term] = modes
        return modes

    def _get_leaf(self, e: sp.Expr) -> Values:
        if e not in self._leaves:
            self._leaves[e] = self._evaluate_leaf(e)
        return self._leaves[e]

    def _evaluate_leaf(self, e: sp.Expr) -> Values:
        equation, grid = self.step.equation, self.step.grid
        if isinstance(e, Field | D):
            self.transform_count += 1
            return self.step.transform.to_values(self.compute_modes(e), self.xp)
        if e in equation.axes:
            return convert_like(grid.build_mesh()[equation.axes.index(e)], self.time, self.xp)
        given = self.time if e == TIME else self.forcing[:, equation.forcing.index(e.name)]
        return given.reshape(-1, *[1] * grid.dims)

    def _call_function(self, op: str, *args: Values) -> Values:
        xp, args = self.xp, tuple(map(self._wrap_number, args))
        return xp.where(args[0] > 0, *args[1:]) if op == "select" else getattr(xp, op)(*args)

    def _wrap_number(self, x: Values) -> Values:
        return convert_like(x, self.time, self.xp) if isinstance(x, float) else x

    def _broadcast_values(self, values: Values, shape: tuple[int, ...]) -> Values:
        """Return `values` in `shape`; a needless `broadcast_to` costs as much as a transform."""
        return values if values.shape == shape else self.xp.broadcast_to(values, shape)

    def _upload_array(self, values: Array, reference: Values) -> Values:
        return self.xp.asarray(values, device=reference.device)


@cache
def _is_steady(expression: sp.Expr) -> bool:
    return not expression.has(Field, TIME, Sampled)


def _cast_to_state(values: Values, state: Values, xp: ModuleType) -> Values:
    return values.astype(state.dtype, copy=False) if xp is np else values.to(state.dtype)


def _compute_weights(rates: Array, order: int) -> Array:
    """Return the exponential integrator's stacked weights of `order`, for `rates` = dt * L.

    Means over a circle around each rate avoid cancellation (Kassam and Trefethen).
    """
    z = rates[..., None] + CONTOUR
    grown = np.exp(z)
    if order == 2:
        return np.mean([(grown - 1) / z, (grown - 1 - z) / z**2], -1)
    outer = [
        -4 - z + grown * (4 - 3 * z + z**2),
        2 * (2 + z + grown * (z - 2)),
        -4 - 3 * z - z**2 + grown * (4 - z),
    ]
    return np.mean([(np.exp(z / 2) - 1) / z, *(outer / z**3)], -1)
