"""Training plans that fit a linear stencil by least squares."""

from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from mfpl.data.trajectories import Trajectories
from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.evaluation import Benchmark, Problem, Validator, build_classical_solver, require_nodes
from mfpl.families.linear.fit import LinearFit
from mfpl.families.linear.physics import Physics
from mfpl.families.linear.range_fit import RangeFit
from mfpl.families.linear.range_model import RangeStencil
from mfpl.ir import Array
from mfpl.method import Method
from mfpl.networks import Batch, MultiFidelity
from mfpl.settings import Settings
from mfpl.training.network_plan import build_base, build_network_plan
from mfpl.training.plan import BatchSolver, TrainingPlan, build_direct_plan

MAX_WINDOWS = 1500  # in the one batch of a fit
MAX_NODES = 100_000
UNROLLED_EPOCHS = 8  # repetitions of the fit, where snapshots lie several steps apart


class StencilSolver(BatchSolver):
    """An optimizer that runs a `LinearFit` for each of the model's linear corrections."""

    def __init__(self, model: MultiFidelity, physics: Physics, data: Trajectories) -> None:
        super().__init__(model)
        benchmark = Benchmark(data, data, "relative_l2")
        self.fits = [
            LinearFit(model, part, linear, physics, benchmark)
            for part in model.corrections
            if (linear := part.network.linear)
        ]

    def solve_batch(self, batch: Batch, progress: float, seed: int) -> None:
        for fit in self.fits:
            fit(batch)


def build_stencil_plan(problem: Problem, settings: Settings) -> TrainingPlan:
    """Return the plan for a linear network: least squares, unless `training` names Adam."""
    equation, lf = problem.equation, problem.lf
    if settings.training.name != "fast":
        return build_network_plan(problem, settings, build_base(problem, settings))
    base = build_base(problem, settings)
    if base is not lf and equation.operator:  # one narrow stencil replaces the LF steps
        dt = settings.fidelity.steps * lf.dt
        base = build_classical_solver(equation, Method("central", 2, "taylor"), lf.grid, dt)
    plan = build_network_plan(problem, settings, base)
    operator = equation.operator if lf.linear_step else None
    physics = Physics(
        operator=operator,
        lf=lf.linear_step,
        consistency=equation.order if operator and problem.obeys_equation else 0,
        mirrors=plan.train.mirrors,
        guards_waves=settings.fidelity.name != "paper" and problem.obeys_equation,
        robin=_find_robin_matrices(equation),
    )
    assert isinstance(plan.model, MultiFidelity)
    return replace(
        plan,
        validator=Validator.from_problem(problem, 0),
        method="least squares",
        build_optimizer=partial(StencilSolver, plan.model, physics, problem.train),
        default_epochs=1 if plan.train.substeps == 1 else UNROLLED_EPOCHS,
        default_batch_size=max(
            min(MAX_WINDOWS, MAX_NODES // plan.train.node_count), 32 // lf.grid.dims**2
        ),
        batches=1,
        stays_on_cpu=True,
    )


def build_range_plan(problem: Problem, settings: Settings) -> TrainingPlan:
    """Return the plan for one stencil whose weights are polynomials in the ranged parameters."""
    if round(problem.train.interval / problem.lf.dt) > 1:
        raise InputError(
            "a linear scheme for a range needs a snapshot at each LF step; use cnn=flux"
        )
    model = RangeStencil(problem.equation, problem.lf, settings.cnn.radius)
    require_nodes(problem.lf.grid, 2 * model.radius + 1, "the correction")
    optimizer = partial(RangeFit, model, problem.equation)
    window_count = MAX_WINDOWS // problem.lf.grid.dims**2
    return build_direct_plan(problem, settings, model, optimizer, window_count)


def _find_robin_matrices(equation: Equation) -> dict[int, Array]:
    """Return the matrix B in u_x = B u + c at each Robin end of a 1D `equation`, by side."""
    found = {}
    for side in (0, 1) if equation.gradients and len(equation.axes) == 1 else ():
        gradients = sp.Matrix(
            [equation.get_gradient_at(f, 0, side) for f in range(len(equation.fields))]
        )
        matrix = gradients.jacobian(equation.fields)
        ambient = equation.find_uniform_state(np.zeros(len(equation.fields)), side)
        if any(matrix) and ambient is not None:
            found[side] = np.array(matrix, float)
    return found
