"""The classical formulas that the baseline search tries for a general equation."""

from collections.abc import Iterator
from itertools import product

from mfpl.discretization import extract_fluxes, recognize_law
from mfpl.equations import Equation
from mfpl.evaluation.methods import FIRST_ORDER, LIMITED, get_upscaled_method
from mfpl.ir import Grid
from mfpl.method import Method


def list_upscaled_methods(equation: Equation) -> list[Method]:
    """Return the methods for diffusion or a wave whose coefficients vary in space."""
    methods = [Method("upscaled", order, get_upscaled_method(equation).time) for order in (2, 4)]
    if len(equation.fields) == 1 and len(equation.axes) < 3:
        methods.append(Method("upscaled", 2, "crank_nicolson"))
    return methods


def list_general_methods(equation: Equation, grid: Grid) -> Iterator[Method]:
    """Yield each formula that suits `equation` on grids like `grid`, without a refinement."""
    periodic = grid.periodic
    dims = len(equation.axes)
    fluxes = (
        not equation.elliptic and extract_fluxes(equation.terms, equation.axes, equation.fields)[0]
    )
    if equation.self_adjoint and equation.operator is None:
        yield from list_upscaled_methods(equation)
    if equation.averages and recognize_law(equation):
        yield from (FIRST_ORDER, LIMITED)
    orders = range(2, {1: 9, 2: 7, 3: 5}[dims], 2)
    if equation.operator is not None and not equation.gradients:
        yield from (
            Method("central", order, "taylor") for order in range(2, {1: 17, 2: 9, 3: 5}[dims], 2)
        )
    # For one field in 1D, up to diffusion, a Taylor step is the most accurate scheme on its nodes,
    # unless an end has a gradient that varies.
    if (
        equation.operator is None
        or dims * len(equation.fields) > 1
        or equation.order > 2
        or equation.gradients
    ):
        times = ("rk3", "classic_rk4", *(("euler", "rk2") if equation.order % 2 == 0 else ()))
        yield from (Method("central", order, time) for order, time in product(orders, times))
    if fluxes:
        yield Method("upwind", 1, "euler")
    if fluxes and equation.operator is None:
        yield from (Method("upwind", 3, "rk3"), Method("upwind", 5, "rk3"))
        yield from (Method("limited", 2, "hancock"), Method("weno", 5, "rk3"))
    if periodic:
        yield from (
            Method("spectral", order, "exponential")
            for order in ((4,) if equation.operator else (2, 4))
        )
    if (
        equation.linear
        and equation.order > 1
        and not (equation.ranges or (periodic and equation.operator))
    ):
        yield from (
            Method("central", order, "crank_nicolson") for order in ((2, 4) if dims < 3 else ())
        )
