"""Devito's time for one shot of a classical survey scheme.

This is a lower bound: its absorbing layer costs no more than the interior and is taken to be
perfect, and its clock leaves out sources, receivers and Python.
"""

from collections.abc import Callable
from itertools import permutations

import devito
import numpy as np

from benchmarks.survey_cases import LAYER_CELLS
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel

TIMED_STEPS = 300


def build_devito_timer(medium: SurveyMedium, model: SurveyModel) -> Callable[[], float]:
    """Return a timer of one shot with `model`'s formula, grid and step, autotuned."""
    scheme, order = model.discretization, model.discretization.order
    shape = [
        count + LAYER_CELLS * ends.count("absorbing")
        for count, ends in zip(scheme.counts, medium.ends, strict=True)
    ]
    grid = devito.Grid(tuple(shape), extent=tuple(n - 1.0 for n in shape))
    u = devito.TimeFunction(name="u", grid=grid, time_order=2, space_order=2 * order)

    def build_coefficient(name: str, value: float) -> devito.Function:
        coefficient = devito.Function(name=name, grid=grid, space_order=order)
        coefficient.data[:] = value
        return coefficient

    force = 0
    for x in grid.dimensions:
        if medium.has_uniform_stiffness:
            force += devito.Derivative(u, (x, 2), fd_order=order)
        else:
            slope = devito.Derivative(u, x, fd_order=order, x0={x: x + x.spacing / 2})
            flux = build_coefficient(f"k{x}", 1) * slope
            force += devito.Derivative(flux, x, fd_order=order, x0={x: x - x.spacing / 2})
    if scheme.cell_split:
        coupling = build_coefficient("coupling", 0.1)
        for x, y in permutations(grid.dimensions, 2):
            flux = coupling * devito.Derivative(u, y, fd_order=order)
            force += devito.Derivative(flux, x, fd_order=order)
    change = (
        build_coefficient("kept", 1) * (u - u.backward) + build_coefficient("gain", 0.05) * force
    )
    operator = devito.Operator(devito.Eq(u.forward, u + change), subs=grid.spacing_map)

    def measure_seconds() -> float:
        u.data[:] = np.random.default_rng(0).normal(size=shape)
        summary = operator.apply(time_M=TIMED_STEPS - 1, autotune="aggressive")
        return sum(part.time for part in summary.values()) * medium.t_end / model.dt / TIMED_STEPS

    return measure_seconds
