"""Explicit Runge-Kutta methods, each one table in Shu-Osher form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.polynomial import Polynomial


@dataclass(frozen=True)
class Tableau:
    """An explicit Runge-Kutta method of order `order`, in Shu-Osher form.

    Row i, (alphas, beta), gives u[i + 1] = sum(alphas[j] * u[j]) + beta * dt * f(u[i]).
    """

    order: int
    rows: tuple[tuple[tuple[float, ...], float], ...]

    @cached_property
    def growth(self) -> list[float]:
        """The coefficients of the polynomial in z by which a step multiplies u, if dt u' = z u."""
        z = Polynomial([0, 1])
        return list(self.advance_fields([z**0], 1.0, lambda u, _: [z * u[0]])[0].coef)

    def advance_fields(
        self,
        fields: Sequence[Any],
        dt: Any,
        rate: Callable[[Sequence[Any], float], Sequence[Any]],
        stage: Callable[[Any, int, float], Any] = lambda value, _field, _fraction: value,
    ) -> Sequence[Any]:
        """Return `fields` after one step of length `dt`.

        `rate(fields, fraction)` gives the time derivatives at that fraction of the step.
        `stage(value, field, fraction)` is applied to each field of each intermediate stage.
        """
        stages, fractions = [fields], [0.0]
        for i, (alphas, beta) in enumerate(self.rows):
            rates = rate(stages[-1], fractions[-1])
            fractions.append(sum(a * c for a, c in zip(alphas, fractions, strict=True)) + beta)
            new = [
                sum((a * u[f] for a, u in zip(alphas, stages, strict=True)), beta * dt * rates[f])
                for f in range(len(fields))
            ]
            last = i == len(self.rows) - 1
            stages.append(new if last else [stage(u, f, fractions[-1]) for f, u in enumerate(new)])
        return stages[-1]


def _convert_low_storage(order: int, a: Sequence[float], b: Sequence[float]) -> Tableau:
    """Return the tableau of Williamson's form: k = a[i] k + dt f(u), then u = u + b[i] k."""
    rows: list[tuple[tuple[float, ...], float]] = [((1.0,), b[0])]
    for i in range(1, len(b)):
        carried = a[i] * b[i] / b[i - 1]
        rows.append(((*[0.0] * (i - 1), -carried, 1 + carried), b[i]))
    return Tableau(order, tuple(rows))


TABLEAUX: dict[str, Tableau] = {
    "euler": Tableau(1, (((1,), 1),)),
    "rk2": Tableau(2, (((1,), 1), ((1 / 2, 1 / 2), 1 / 2))),
    "classic_rk4": Tableau(
        4,
        (
            ((1,), 1 / 2),
            ((1, 0), 1 / 2),
            ((1, 0, 0), 1),
            ((-1 / 3, 1 / 3, 2 / 3, 1 - 2 / 3), 1 / 6),
        ),
    ),
    # Shu and Osher's strong-stability-preserving method. The weights sum to exactly 1.
    "rk3": Tableau(3, (((1,), 1), ((3 / 4, 1 / 4), 1 / 4), ((1 - 2 / 3, 0, 2 / 3), 2 / 3))),
    # Carpenter and Kennedy's five-stage method.
    "rk4": _convert_low_storage(
        4,
        (
            0,
            -567301805773 / 1357537059087,
            -2404267990393 / 2016746695238,
            -3550918686646 / 2091501179385,
            -1275806237668 / 842570457699,
        ),
        (
            1432997174477 / 9575080441755,
            5161836677717 / 13612068292357,
            1720146321549 / 2090206949498,
            3134564353537 / 4481467310338,
            2277821191437 / 14882151754819,
        ),
    ),
}
