"""The steps that take a scheme to a given time."""

from math import ceil, floor, inf

import numpy as np

from mfpl.backends.runner import WORK_PER_CALL
from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.schemes.arguments import get_evaluator
from mfpl.solvers import Solver

TURNS_PER_FRAME, MOST_FRAMES = 16, 200
STEP_TOLERANCE = 1e-6  # a smaller fraction of a step is round-off


def plan_steps(
    solver: Solver, span: float, u: Array, forcing: Array | None, every: int
) -> tuple[int, float]:
    """Return the number and length of the whole steps within `span`.

    With adaptive substepping the steps fill `span` exactly, and `every` divides their number.
    """
    if not 0 <= span < inf:
        raise InputError(
            f"until must be finite, and not before the state's time; it is {span:g} later"
        )
    if not (solver.is_adaptive and span):
        return floor(span / solver.dt + STEP_TOLERANCE), solver.dt
    (step,), shape = solver.steps, u.shape[2:]
    assert step.substepping is not None
    with np.errstate(all="ignore"):
        fastest = np.nan_to_num(
            get_evaluator(step.substepping.speed, shape)(u, forcing=forcing).max(), posinf=0
        )
    sweep_count = span * fastest / (step.substepping.courant * step.grid.axes[0].dx)
    work = sweep_count * step.flops / step.substepping.sweep_count * np.prod(shape) / step.grid.size
    frames = min(sweep_count / TURNS_PER_FRAME, MOST_FRAMES) if every else 0
    steps = max(ceil(min(work / WORK_PER_CALL, sweep_count / TURNS_PER_FRAME)), round(frames), 1)
    steps += -steps % (every or 1)
    return steps, span / steps
