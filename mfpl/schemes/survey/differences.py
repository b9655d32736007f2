"""The second derivative as a sum of squared differences, whose factors are all non-negative."""

from functools import reduce
from math import comb, factorial
from typing import NamedTuple

import numpy as np

from mfpl.ir import Array, stencils
from mfpl.schemes.survey.layout import Layout
from mfpl.schemes.survey.medium import SurveyMedium

Stencil = dict[int, float]
TUNING_FREQUENCY = 0.65  # of `max_frequency`
LAYER_RELIEF = 0.6  # the share by which tuning lowers that frequency where a layer dissipates fully


class Difference(NamedTuple):
    """A term of -u_xx: `factor` times the square of `stencil`, which lies at faces if `is_odd`."""

    stencil: Stencil
    is_odd: bool
    factor: Array | float


def get_staggered_stencil(order: int) -> Stencil:
    """Return the first difference of `order` between cells and faces."""
    return stencils.compute_centred_weights(1, order, -0.5)


def list_differences(order: int, is_compact: bool = False) -> list[Difference]:
    """Return the terms of `order`. `is_compact` suits a plain Laplacian, and halves the width."""
    if not is_compact:
        return [Difference(get_staggered_stencil(order), True, 1.0)]
    return [
        Difference(
            {j - (m + 1) // 2: (-1.0) ** j * comb(m, j) for j in range(m + 1)},
            m % 2 == 1,
            2 * factorial(m - 1) ** 2 / factorial(2 * m),
        )
        for m in range(1, order // 2 + 1)
    ]


def tune_differences(
    medium: SurveyMedium, layout: Layout, density: Array, order: int
) -> list[list[Difference]]:
    """Return, per axis of a Laplacian, terms up to `order` whose factors follow the wavelength.

    Each node keeps the fewest terms that are as accurate as all are for the shortest wave. Its last
    one also makes the wave speed exact at `TUNING_FREQUENCY`.
    """
    assert medium.max_frequency is not None
    terms, axes, tuned = list_differences(order, True), layout.axes, []
    largest = 2 * np.pi * TUNING_FREQUENCY * max(axis.spacing for axis in axes) / medium.wavelength
    accepted = _list_speed_errors(terms, np.array(largest))[-1]
    dissipation = reduce(np.maximum, np.ix_(*(axis.get_dissipation(False) for axis in axes)))
    omega = 2 * np.pi * TUNING_FREQUENCY * medium.max_frequency
    for a, widths in enumerate(np.ix_(*(axis.widths for axis in axes))):
        phases = np.minimum(omega * widths * np.sqrt(density / medium.stiffness[a]), largest)
        phases = phases * (1 - LAYER_RELIEF * dissipation)
        padded = phases.take(np.arange(-1, axes[a].size + 1), a, mode="clip")
        at_faces = np.maximum(np.delete(padded, 0, a), np.delete(padded, -1, a))
        own = []
        for m, term in enumerate(terms, start=1):
            x = at_faces if term.is_odd else phases
            *_, before, after = _list_speed_errors(terms[:m], x)
            is_last = (after <= accepted) | (m == len(terms))
            factor = term.factor + is_last * after * x**2 / (2 * np.sin(x / 2)) ** (2 * m)
            own.append(term._replace(factor=factor * (before > accepted)))
        tuned.append(own)
    return tuned


def _list_speed_errors(terms: list[Difference], phases: Array) -> list[Array]:
    """Return the relative deficit in squared wave speed with 0, 1, ... of `terms`.

    `phases` are a wave's radians per cell.
    """
    errors = [np.ones_like(phases)]
    for m, term in enumerate(terms, start=1):
        errors.append(errors[-1] - term.factor * (2 * np.sin(phases / 2)) ** (2 * m) / phases**2)
    return errors
