"""Conservation laws, and their schemes with classical or random limiters."""

import numpy as np
import torch

import mfpl
from benchmarks.riemann import convert_to_conserved, solve_shock_tube
from mfpl.discretization import build_wave_scheme
from mfpl.evaluation import LIMITED, build_classical_solver
from mfpl.experiment.config import resolve_settings
from mfpl.families.conservation.model import LearnedLimiter
from mfpl.schemes.file import Model, SchemeFile
from mfpl.schemes.scheme import Scheme

LINE = {"domain": {"x": [0, 1]}, "boundary": "periodic", "t_end": 0.1}
WATER = {"h": "-d(q, x)", "q": "-d(q^2 / h + 9.81 * h^2 / 2, x)"}
OWN = {
    "cars": {"rhs": {"u": "-d(u * (1 - u), x)"}},
    "oil": {"rhs": {"s": "-d(s^2 / (s^2 + 0.5 * (1 - s)^2), x)"}},
    "narrows": {"rhs": {"u": "-d(where(0.3 < x < 0.6, 0.4, 1.5) * u * (1 - u), x)"}},
    "stated": {"rhs": {"u": "-d(u^3, x)"}, "admissible": ["0 <= u <= 1"]},
    "water": {"rhs": WATER},
    "isentropic": {"rhs": {"rho": "-d(m, x)", "m": "-d(m^2 / rho + rho^1.4, x)"}},
    "gas": {
        "rhs": {"r": "-d(m, x)", "m": "-d(m^2/r + P, x)", "e": "-d((e + P) * m / r, x)"},
        "define": {"P": "2/3 * (e - m^2 / (2 * r))"},
    },
}
SMALL_LIMITER = {"layers": 2, "channels": 6}
SMALL = {"data": {"train": 48, "validation": 8, "test": 8}}


def resolve_law(name, **changes):
    source = LINE | OWN[name] if name in OWN else mfpl.equation(name)
    return resolve_settings({"equation": source | changes})


def build_scheme(name, method=LIMITED, size=None, seed=0, cells=40, **changes):
    """A classical scheme; or, with `size`, a learned one with random weights that large."""
    plan = resolve_law(name, **changes)
    equation, grid = plan.equation, plan.equation.build_grid(cells - 1)
    solver, waves = (
        build_classical_solver(equation, method, grid, 0.01),
        build_wave_scheme(equation, grid),
    )
    if size:
        model = LearnedLimiter(waves, solver, plan.settings.cnn, seed, 1.0)
        model.weights.data = torch.tensor(
            np.random.default_rng(seed).normal(0, size, len(model.weights))
        )
        solver = model.build_solver()
    fields = dict.fromkeys(equation.field_names, "")
    stored = SchemeFile(
        name, fields, {}, {}, {"mf": Model(solver)}, admissible=waves.build_margins()
    )
    return Scheme(stored)


def draw_rough_states(scheme, rng, samples=16):
    """Over six orders of magnitude, with level stretches, and Mach numbers in the thousands."""
    shape, fields = (samples, *scheme.grid.shape), len(scheme.fields)
    if fields == 1:
        return rng.uniform(-0.5, 1.5, shape).clip(0, 1)[:, None]
    rho, p = 10 ** rng.uniform(-5, 1, (2, *shape))
    velocities = rng.normal(0, 2, (scheme.grid.dims, *shape))
    return convert_to_conserved(rho, *velocities, p)[:fields].swapaxes(0, 1)


def compute_pressure(u):
    return u[:, -1] - (u[:, 1:-1] ** 2).sum(1) / (2 * u[:, 0])


def compute_density_error(scheme, left, right, t, cells):
    u = scheme.at(dx=1 / cells).simulate(solve_shock_tube(left, right, 0, cells), until=t)
    return abs(u - solve_shock_tube(left, right, t, cells))[0].mean()
