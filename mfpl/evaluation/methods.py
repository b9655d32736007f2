"""Choose and build the classical schemes for an equation: LF, HF and the precise methods."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import sympy as sp

from mfpl.discretization import (
    TABLEAUX,
    MediumStep,
    Upscaling,
    apply_mc_limiter,
    build_wave_scheme,
    discretize_equation,
    discretize_rates,
)
from mfpl.equations import Equation, Operator
from mfpl.errors import InputError
from mfpl.evaluation.frames import Cases, Frames
from mfpl.ir import Array, Grid
from mfpl.method import Method, MethodChoice
from mfpl.settings import Fidelity
from mfpl.solvers import (
    CustomSolver,
    EllipticSolver,
    ExplicitSolver,
    Function,
    ImplicitSolver,
    Solver,
    SpectralSolver,
)
from mfpl.stability import (
    analyze_small_grid,
    choose_longest_dt,
    compute_allowed_growth,
    compute_eigenvalues,
    compute_stability_limit,
    count_whole_steps,
    freeze_operator,
    get_requested_dt,
)

HEADROOM = 1.5  # a chosen time step is stable for states this much larger than those seen
JUMP = 0.45  # of a field's range; a sine wave jumps this much only below seven nodes per period
FIRST_ORDER = Method("waves", 1, "paced")
LIMITED = Method("waves", 2, "paced")
# A corrected central scheme moves short waves faster than LF, so its time step needs a margin.
CENTRAL = Method("central", 2, "rk3", safety=0.5)
FramesFor = Callable[[float], Frames]  # returns the frames, given the longest time step


def build_classical_solver(equation: Equation, method: Method, grid: Grid, dt: float) -> Solver:
    """Return the solver for `method` with time step `dt`, on `grid` refined by `method.refine`."""
    own = grid.refine_by(method.refine)
    fields = len(equation.fields)
    is_medium = equation.media and method.space != "waves"
    if method.space == "upscaled" or method.time == "leapfrog" or is_medium:
        return _build_medium_solver(equation, method, own, dt)
    if method.space == "waves":
        limiter = apply_mc_limiter if method.order > 1 else None
        return ExplicitSolver(str(method), build_wave_scheme(equation, own, limiter).build_step(dt))
    if method.space == "spectral":
        if not grid.periodic:
            raise InputError("a spectral method needs periodic boundaries")
        return SpectralSolver(
            str(method), own, dt, fields, 2 if method.order == 2 else 4, equation.bare
        )
    if equation.elliptic:
        return _build_elliptic_solver(equation, method, own, dt)
    if method.time == "crank_nicolson":
        if not equation.linear or equation.ranges:
            raise InputError("the time rule crank_nicolson needs a linear equation without ranges")
        return ImplicitSolver(str(method), own, dt, fields, discretize_rates(equation, method, own))
    return ExplicitSolver(str(method), discretize_equation(equation, method, own, dt))


def _build_elliptic_solver(equation: Equation, method: Method, grid: Grid, dt: float) -> Solver:
    if method.space != "central" or method.time not in TABLEAUX:
        raise InputError(
            f"equation.elliptic takes central Runge-Kutta or spectral methods, not {method}"
        )
    wide, zero = grid.widen_to(len(equation.unknowns)), sp.S.Zero
    rate, source = (
        discretize_rates(
            replace(equation, fields=equation.unknowns, rhs=rhs, elliptic=()), method, wide
        )
        for rhs in (
            (*equation.rhs, *(zero for _ in equation.elliptic)),
            (*(zero for _ in equation.rhs), *(e.source for e in equation.elliptic)),
        )
    )
    operators = tuple(e.operator for e in equation.elliptic)
    return EllipticSolver(
        str(method), grid, dt, len(equation.fields), rate, source, operators, method.time
    )


def get_upscaled_method(equation: Equation, order: int = 2) -> Method:
    """Return the explicit method of `order` for diffusion or a wave in a medium.

    Its time step has a safety margin, which a correction needs.
    """
    return Method(
        "upscaled", order, "leapfrog" if len(equation.fields) == 2 else "euler", safety=0.7
    )


def _build_medium_solver(equation: Equation, method: Method, grid: Grid, dt: float) -> Solver:
    times = ("leapfrog",) if len(equation.fields) == 2 else ("euler", "crank_nicolson")
    if not (equation.self_adjoint and method.space == "upscaled" and method.time in times):
        suited = f"space=upscaled with time={' or '.join(times)}"
        raise InputError(
            f"{method} does not suit this equation: diffusion and waves in a medium, and only"
            f" those, take {suited}"
        )
    step = MediumStep(
        equation, grid, Upscaling.get_cached(equation, grid).build_matrices(method.order)
    )
    return (
        ExplicitSolver(str(method), step.build_step(dt))
        if method.local
        else ImplicitSolver(str(method), grid, dt, 1, step.build_rate_step())
    )


def build_solver_for_frames(
    equation: Equation, method: Method, frames: Frames, frozen: Operator, key: str
) -> Solver:
    """Return the solver for `method`, with its time step shortened to divide `frames.interval`.

    `frozen` is the linearized operator that limits the step. `key` names the setting in errors.
    """
    longest = choose_longest_dt(equation, method, frames.grid.refine_by(method.refine), frozen, key)
    steps = count_whole_steps(frames.interval, longest)
    exact_in_time = method.space == "spectral" and equation.operator
    if np.isinf(longest) and not (exact_in_time or method.time == "paced"):
        steps = round(2 * method.refine)  # a finer grid must mean a finer step
    solver = build_classical_solver(equation, method, frames.grid, frames.interval / steps)
    require_nodes(solver.grid, solver.min_nodes, key)
    return solver


def require_nodes(grid: Grid, needed: int, what: str) -> None:
    """Raise `InputError`, naming `what`, if an axis of `grid` has fewer than `needed` nodes."""
    axis = min(grid.axes, key=lambda axis: axis.nodes)
    if axis.nodes < needed:
        raise InputError(
            f"the grid is smaller than the stencil: m={axis.m} gives {axis.nodes} nodes, and {what}"
            f" needs {needed}, so m must be at least {needed - axis.nodes + axis.m}"
        )


def build_custom_lf(
    function: Function, choice: MethodChoice, states: Array, frames_for: FramesFor
) -> tuple[Solver, Frames]:
    """Return the user's step `function` as the LF solver, and the frames that its step divides.

    `states`, shaped (count, fields, *grid), give the range in which the function is probed.
    """
    frames = frames_for(choice.dt or np.inf)
    dt = frames.interval / max(round(frames.interval / (choice.dt or np.inf)), 1)
    if not np.isclose(dt, choice.dt or dt, rtol=1e-6, atol=0):
        raise InputError(f"fidelity.lf.dt must divide the time span {frames.span:g}")
    ranges = [(field.min(), field.max()) for field in states.swapaxes(0, 1)]
    return CustomSolver.from_function(function, frames.grid, dt, ranges), frames


def choose_lf(
    equation: Equation,
    choice: MethodChoice,
    grid: Grid,
    states: Array,
    probe: Cases,
    frames_for: FramesFor,
    candidates: Sequence[Method],
) -> tuple[Method, Solver, Frames]:
    """Return the first of `candidates`, changed by `choice`, that keeps `probe` bounded.

    Its time step is stable for `states`, shaped (count, fields, *grid), and divides its frames.
    """
    if choice.refine not in (None, 1):
        raise InputError("fidelity.lf.refine must be 1: the LF scheme runs on the grid that m sets")
    for default in candidates:
        method = choice.apply_to(default, "fidelity.lf")
        if not method.local:
            raise InputError(f"fidelity.lf must be a local, explicit scheme, not {method}")
        chosen = get_requested_dt(equation, method, grid) is None
        frozen = freeze_operator(equation, states, HEADROOM if chosen else 1)
        longest = choose_longest_dt(equation, method, grid, frozen, "fidelity.lf")
        for shorter in (1, 2, 4) if chosen else (1,):
            frames = frames_for(longest / shorter)
            dt = frames.interval / count_whole_steps(frames.interval, longest / shorter)
            solver = build_classical_solver(equation, method, grid, dt)
            require_nodes(grid, solver.min_nodes, "the LF scheme")
            if method.has_stability_proof or not chosen or _stays_bounded(solver, frames, probe):
                return method, solver, frames
    raise InputError(
        f"no LF scheme keeps this equation bounded at m={grid.axes[0].m}. The solution may itself "
        "blow up; otherwise try a larger m, or set fidelity.lf"
    )


def list_lf_methods(equation: Equation, states: Array) -> list[Method]:
    """Return the general candidates for LF, for states shaped (count, fields, *grid)."""
    if "lf" in equation.schemes:
        return [equation.schemes["lf"].apply_to(CENTRAL, "equation.schemes.lf")]
    if equation.elliptic:
        return [CENTRAL]
    if equation.order == 1 and not equation.linear and _has_jump(states):
        return [Method("upwind", 1, "euler")]
    return [CENTRAL, Method("upwind", 1, "rk3")]


def _has_jump(states: Array) -> bool:
    """Return whether a field of `states` changes by over `JUMP` of its range between two nodes."""
    axes = tuple(range(2, states.ndim))
    steps = np.max([abs(np.diff(states, axis=a)).max(axes) for a in axes], 0)
    return bool((steps > JUMP * np.ptp(states, axes)).any())


def _stays_bounded(solver: Solver, frames: Frames, probe: Cases) -> bool:
    values = frames.solve_cases(solver, probe).values
    return bool(abs(values).max() < 1e9 * (abs(values[:, :2]).max() or 1.0))


def get_hf_method(equation: Equation, lf: Method) -> Method:
    """Return the general higher-order counterpart of the method `lf`."""
    if lf.space == "upscaled":
        return get_upscaled_method(equation, 4)
    return Method("weno", 5, "rk3") if has_shocks(equation, lf) else Method("central", 4, "rk4")


def resolve_baseline_methods(
    equation: Equation, fidelity: Fidelity, hf: Method
) -> dict[str, Method]:
    """Return `hf` as the equation and `fidelity` change it, and Lax-Wendroff if it is named."""
    defaults = {"hf": hf, "lax_wendroff": Method("central", 2, "lax_wendroff")}
    methods = {
        name: equation.schemes[name].apply_to(default, f"equation.schemes.{name}")
        for name, default in defaults.items()
        if name in equation.schemes
    }
    return methods | {"hf": fidelity.hf.apply_to(methods.get("hf", hf), "fidelity.hf")}


def has_shocks(equation: Equation, lf: Method) -> bool:
    """Return whether `equation` is nonlinear, and has cell averages or a non-central `lf`."""
    return not (equation.linear or equation.elliptic) and (
        lf.space != "central" or equation.averages
    )


def list_precise_methods(
    equation: Equation, lf: Method, grid: Grid, frozen: Operator
) -> list[Method]:
    """Return the most accurate methods that suit `equation` on `grid`, a local one last."""
    if equation.elliptic:
        return [Method("spectral", 4, "exponential")]
    # Where nothing smooths them, a Fourier series fails at shocks and jumps in coefficients.
    smooth = equation.operator is not None or equation.order > 1 or lf.space == "central"
    spectral = [Method("spectral", 4, "exponential")] if grid.periodic and smooth else []
    if (lf.space in ("upwind", "weno", "limited") and equation.operator is None) or has_shocks(
        equation, lf
    ):
        if not _is_viscosity_resolved(grid.refine_by(8 // grid.dims), frozen):
            return [*spectral, Method("weno", 5, "rk3")]
        return [*spectral, Method("central", 6 if grid.periodic else 4, "classic_rk4")]
    if equation.operator is not None and grid.dims == 1 and not equation.gradients:
        # One stage is cheaper, and Runge-Kutta stages lose order at moving boundary values.
        fine = grid.refine_by(8)
        for order, safety in product((8, 6, 4), (0.8, 0.4)):
            method = Method("central", order, "taylor", safety=safety)
            if dt := safety * compute_stability_limit(equation, method, fine, frozen):
                steps = (
                    discretize_equation(equation, method, fine, share * dt) for share in (1, 0.9)
                )
                analyses = (analyze_small_grid(step, equation.operator) for step in steps)
                growth = (
                    compute_allowed_growth(
                        equation.operator, discretize_equation(equation, method, fine, dt)
                    )
                    + 1e-10
                )
                # A teacher sees smooth states only, so it may have a larger transient growth.
                if grid.periodic or all(
                    a.spectral_radius <= growth and a.transient_growth <= 30 for a in analyses
                ):
                    return [*spectral, method]
    return [*spectral, Method("central", 8 if grid.periodic else 4, "rk4")]


def _is_viscosity_resolved(grid: Grid, frozen: Operator) -> bool:
    """Return whether the cell Reynolds number on `grid` is low enough for central differences."""
    none = np.zeros((1, 1, 1))
    for axis, unit in zip(grid.axes, np.eye(grid.dims, dtype=int), strict=True):
        speed = abs(compute_eigenvalues(frozen.get(tuple(unit), none))).max()
        if speed * axis.dx > 3 * compute_eigenvalues(frozen.get(tuple(2 * unit), none)).real.min():
            return False
    return True
