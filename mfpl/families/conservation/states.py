"""Admissibility conditions and typical wave speeds, from a conservation law's states."""

from dataclasses import replace

import numpy as np

from mfpl.discretization import Law, apply_mc_limiter, build_wave_scheme
from mfpl.equations import Condition, Equation, list_divisors
from mfpl.evaluation import Cases, Frames
from mfpl.ir import Array, Evaluator
from mfpl.schemes.arguments import require_admissible, require_admissible_inflows
from mfpl.solvers import ExplicitSolver

PROBES = 8
THIN_FILM = 0.01  # of the largest depth


def list_wet_conditions(law: Law, states: Array) -> list[Condition]:
    """Return conditions that exclude dry cells and thin films over a bed, except at a shore.

    `states`, shaped (count, fields, *grid), set the scale of a thin film.
    """
    conditions: list[Condition] = []
    if law.shore:
        return conditions
    for field in list_divisors(
        [f for flux in law.fluxes.values() for f in flux.formulas], law.fields
    ):
        film = THIN_FILM * float(states[:, law.fields.index(field)].max()) if law.slopes else 0
        if film or not all(c.strict for c in law.conditions if c.margin == field):
            text = f"{field} > {film:.2g} (only plain shallow water with h >= 0 may run dry)"
            conditions.append(Condition(text, field - film, True))
    return conditions


def measure_typical_speed(equation: Equation, frames: Frames, probe: Cases) -> Equation:
    """Return `equation` with `typical_speed`, the mean fastest wave speed in `probe`'s solutions.

    Raise `InputError` if an initial state or a boundary value is not admissible.
    """
    scheme = build_wave_scheme(equation, frames.grid, apply_mc_limiter)
    states = probe.get_initial_states(frames.grid)
    margins = scheme.build_margins(*list_wet_conditions(scheme.law, states))
    require_admissible(states, margins, "an initial state", probe.forcing)
    probe, inflow = probe[:PROBES], np.empty_like(states[:PROBES])
    for axis in frames.grid.axes:
        for ends in (e for e in axis.ends if all(end.kind == "dirichlet" for end in e)):
            np.moveaxis(inflow, 1, -1)[:] = [end.value for end in ends]
            require_admissible(inflow, margins, "equation.boundary_values", probe.forcing)
    require_admissible_inflows(
        states[:PROBES], equation.inflows, equation.forcing, probe.forcing, margins
    )
    solutions = frames.solve_cases(
        ExplicitSolver("", scheme.build_step(frames.interval)), probe
    ).values
    speed = Evaluator(scheme.build_speed_step())
    fastest = [
        speed(u, forcing=probe.forcing).reshape(len(u), -1).max(1)
        for u in solutions.swapaxes(0, 1)[1:]
    ]
    return replace(equation, typical_speed=float(np.nan_to_num(np.mean(fastest), nan=1.0)))
