"""Check that data obeys an equation, in the weak form, which shocks and noise also satisfy.

Each term is evaluated on the data and blurred in space and time, and so is the time derivative.
Least squares then gives the factor that each term would need.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import correlate1d, gaussian_filter1d

from mfpl.data.trajectories import Trajectories
from mfpl.discretization import Space
from mfpl.discretization.fourier import FourierStep
from mfpl.equations import Equation, read_equation
from mfpl.errors import InputError
from mfpl.io.geometry import round_within
from mfpl.ir import Array, End, Evaluator, Graph, Grid, Step
from mfpl.method import Method

BLURS = (1 / 100, 1 / 30)  # of the domain; a mismatch must show at both
# A residual is the fraction of the time derivative that the terms do not explain.
MAX_RESIDUAL = 0.35
NOTICEABLE, IMPROVEMENT, WRONG_FACTOR = 0.003, 3.0, 0.005


@dataclass(frozen=True)
class Balance:
    """A least-squares fit of one field's time derivative by the terms of its equation.

    `stated` and `fitted` are the relative residuals with factors of 1 and with the fitted
    `factors`.
    """

    stated: float
    fitted: float
    factors: Array
    shares: Array  # each term's size, relative to the time derivative
    tolerances: Array  # how far the check's own truncation error and the noise may move each factor

    @property
    def is_correctable(self) -> bool:
        """Return whether rescaling some terms would clearly reduce a noticeable residual."""
        return self.stated > max(NOTICEABLE, IMPROVEMENT * self.fitted) and bool(self.wrong)

    @property
    def wrong(self) -> list[int]:
        """Return the indices of the terms whose factors differ significantly from 1."""
        error = abs(self.factors - 1)
        clear = error > np.maximum(WRONG_FACTOR, self.tolerances)
        return np.flatnonzero(clear & (error * self.shares > self.stated / 5)).tolist()


def check_consistency(
    equation: Equation, data: Trajectories, allow_mismatch: bool
) -> tuple[bool, str]:
    """Return whether `data` is taken to obey `equation`, and a description of the finding.

    A mismatch raises `InputError`, unless `allow_mismatch` is set; then the flag is always False.
    """
    if not allow_mismatch:
        _check_neumann_ends(equation, data)
    balances = _compute_balances(equation, data)
    for f, per_blur in enumerate(balances):
        if not _is_violated(per_blur):
            continue
        balance = min(per_blur, key=lambda b: b.fitted)
        problem = (
            f"the data does not obey the equation for {equation.field_names[f]}: "
            f"{balance.stated:.1%} of its change is unexplained"
        )
        if allow_mismatch:
            return False, f"{problem}, which the network is allowed to learn"
        raise InputError(
            f"{problem}. {_suggest_corrections(equation, f, balance, data)} "
            "To learn the difference on purpose, set data.allow_mismatch=true"
        )
    worst = max(min(b.stated for b in per_blur) for per_blur in balances)
    return not allow_mismatch, f"the equation explains all but {worst:.2%} of the data's change"


def _check_neumann_ends(equation: Equation, data: Trajectories) -> None:
    """Raise `InputError` unless the gradient of `data` tends to its stated value at Neumann ends.

    Means over spans of time remove noise.
    """
    for a, axis in enumerate(data.grid.axes):
        slopes = np.diff(np.moveaxis(data.values, (3 + a, 2), (0, 1)), axis=0) / axis.dx
        reach = 1.0 if axis.cells else 0.5  # from the first slope to the boundary
        for ends, inward in zip(axis.ends, (slopes, slopes[::-1]), strict=True):
            for f, stated in (
                (f, end.value) for f, end in enumerate(ends) if end.kind == "neumann"
            ):
                spans = np.array_split(inward[:2, f] - stated, min(4, data.frames), axis=2)
                first, second = np.stack([span.mean(2) for span in spans], 1)
                at_end, inside, typical = (
                    np.sqrt(np.mean(x**2))
                    for x in (first + reach * (first - second), second, slopes[:, f])
                )
                if at_end > max(0.7 * inside, 0.25 * typical, 1e-9):
                    raise InputError(
                        f"at a Neumann end of {axis.name}, the slope of {equation.field_names[f]}"
                        f" is about {at_end:.2g} away from {stated:g}; check equation.boundary and"
                        " equation.boundary_gradient, or set data.allow_mismatch=true"
                    )


def _is_violated(per_blur: list[Balance]) -> bool:
    return all(b.stated > MAX_RESIDUAL or b.is_correctable for b in per_blur)


def _compute_balances(equation: Equation, data: Trajectories) -> list[list[Balance]]:
    """Return the `Balance` of `data`, indexed by field and then by width in `BLURS`."""
    # The ends get zero weight, so any ghost values will do.
    open_ends = ((End("outflow"),) * len(equation.fields),) * 2
    grid = Grid(tuple(a if a.periodic else replace(a, ends=open_ends) for a in data.grid.axes))
    result = []
    for f in range(len(equation.fields)):
        fine, rough = (_tabulate_terms(equation, f, data, grid, order) for order in (6, 4))
        result.append(
            [
                _fit_balance(_smooth_table(fine, data, blur), _smooth_table(rough, data, blur))
                for blur in BLURS
            ]
        )
    return result


def _tabulate_terms(
    equation: Equation, f: int, data: Trajectories, grid: Grid, order: int
) -> Array:
    """Return field `f`'s rate of change, then the mean of each of its terms, per time interval.

    The result is shaped (1 + terms, samples, intervals, *grid); `order` is the differences'
    accuracy.
    """
    samples, times = data.values.shape[:2]
    states = data.values.reshape(-1, *data.values.shape[2:])
    if equation.elliptic:
        step, here = FourierStep(equation, grid, 1.0, 2), (0,) * grid.dims
        count = len(equation.unknowns)
        states = np.stack([step.evaluate_derivative(states, k, here) for k in range(count)], 1)
        rhs = equation.relations
        equation, grid = (
            replace(equation, fields=equation.unknowns, rhs=rhs, elliptic=()),
            grid.widen_to(count),
        )
    graph = Graph(grid.dims)
    fields = [graph.add_leaf("input", k) for k in range(len(equation.fields))]
    space = Space(equation, Method("central", order, "euler"), grid, fields, graph.add_leaf("time"))
    steps = (
        Step(grid, 1.0, *graph.extract_assignments([space.record_term(term)] * len(fields)))
        for term in equation.terms[f]
    )
    with np.errstate(all="ignore"):
        values = [
            Evaluator(step)(states, None, np.tile(data.times, samples))[:, 0] for step in steps
        ]
    rates = np.nan_to_num(np.reshape(values, (-1, samples, times, *grid.shape)))
    means = (rates[:, :, 1:] + rates[:, :, :-1]) / 2
    if (
        order > 4 and times > 3
    ):  # the trapezoidal rule, and for the finer table its first correction
        bend = np.diff(means, 2, axis=2)
        means -= np.concatenate([bend[:, :, :1], bend, bend[:, :, -1:]], 2) / 12
    return np.concatenate([np.diff(data.values[None, :, :, f], axis=2) / data.interval, means])


def _smooth_table(table: Array, data: Trajectories, blur: float) -> Array:
    """Return `table` blurred over the fraction `blur` of space and time, with flattened rows."""
    window = np.hanning(int(max(3, min(5, table.shape[2]), 8 * blur * table.shape[2])))
    table = correlate1d(table, window, axis=2, mode="constant")
    for a, axis in enumerate(data.grid.axes, start=3):
        if not axis.periodic:  # the test functions vanish towards a boundary
            taper = np.pad(np.hanning(axis.nodes - 4) ** 2, 2)
            table = np.moveaxis(np.moveaxis(table, a, -1) * taper, -1, a)
        table = gaussian_filter1d(table, max(blur * axis.nodes, 40 * blur), axis=a, mode="wrap")
    return table.reshape(len(table), -1)


def _fit_balance(table: Array, rough: Array | None = None) -> Balance:
    """Fit row 0 of `table` by its other rows; the lower-order table `rough` sets tolerances."""
    change, terms = table[0], table[1:].T
    sizes = np.linalg.norm(terms, axis=0) + 1e-300
    # Near a steady state the change is small, and the terms set the scale.
    scale = max(
        float(np.linalg.norm(change)),
        min(0.1 * sizes.max(initial=0), float(np.sort([0, 0, *sizes])[-2])),
        1e-300,
    )
    excess = change - terms.sum(1)
    factors = 1 + np.linalg.lstsq(terms / sizes, excess, rcond=1e-6)[0] / sizes
    stated, fitted = (float(np.linalg.norm(r)) / scale for r in (excess, change - terms @ factors))
    tolerances = fitted * scale / sizes + (
        0 if rough is None else 2 * abs(factors - _fit_balance(rough).factors)
    )
    return Balance(stated, fitted, factors, sizes / scale, np.minimum(tolerances, 0.1))


def _suggest_corrections(equation: Equation, f: int, balance: Balance, data: Trajectories) -> str:
    """Return a sentence with the settings that would make `data` fit the equation of field `f`."""
    options, factors = [], balance.factors
    if data.grid.dims == 1 and data.frames > 8 and _fits_swapped(equation, data):
        options.append(f"the axes t and {data.grid.axes[0].name} swapped (data.axes)")
    if balance.is_correctable and balance.fitted < MAX_RESIDUAL / 2:
        options.append(
            " and ".join(_describe_change(equation, f, k, balance) for k in balance.wrong)
        )
        if len(factors) == len(balance.wrong) and np.ptp(factors) < 0.005 * factors[0]:
            dt = data.interval * factors.mean()
            options.append(f"data.dt={round_within(dt, abs(dt) / 500):g}")
    if not options:
        return "No other coefficients fit either: check the terms, data.axes, data.dx and data.dt."
    return f"It would fit with {', or with '.join(options)}."


def _fits_swapped(equation: Equation, data: Trajectories) -> bool:
    """Return whether 1D `data` fits with t and x swapped, keeping either dx or the length."""
    (axis,), nodes = data.grid.axes, data.frames + 1
    for dx in (axis.dx, axis.length / (nodes - (not axis.periodic))):
        grid = replace(data.grid, axes=(replace(axis, nodes=nodes, dx=dx),))
        swapped = replace(data, values=data.values.swapaxes(1, 3), grid=grid)
        if not any(map(_is_violated, _compute_balances(equation, swapped))):
            return True
    return False


def _describe_change(equation: Equation, f: int, k: int, balance: Balance) -> str:
    """Describe the correction to term `k` of field `f`, by the parameter that scales it if any."""
    size, rest = equation.terms[f][k].as_coeff_Mul()
    factor = balance.factors[k]
    # As few digits as the data can tell apart, and as many as the check itself needs.
    tolerance = max(
        min(balance.tolerances[k], 0.02 * abs(factor)) / 2, WRONG_FACTOR * abs(factor) / 2
    )
    for name, value in equation.parameters.items():
        source = deepcopy(equation.source)
        source["parameters"][name] = 2 * value
        doubled = {
            r: s for s, r in (term.as_coeff_Mul() for term in read_equation(source).terms[f])
        }
        if np.isclose(float(doubled.get(rest, 0)), 2 * float(size), rtol=1e-9, atol=0):
            suggested = round_within(value * factor, abs(value) * tolerance)
            return f"equation.parameters.{name}={suggested:g} in place of {value:g}"
    term = str(equation.terms[f][k].evalf(4)).replace("D(", "d(").replace("**", "^")
    return f"the term {term} multiplied by {round_within(factor, tolerance):g}"
