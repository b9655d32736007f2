"""Crank-Nicolson for a linear equation, with SciPy's sparse LU factors."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import ModuleType
from typing import ClassVar, Literal

import numpy as np

from mfpl.backends.cpu.runner import CompiledRunner
from mfpl.errors import InputError
from mfpl.ir import Evaluator, Grid, Step, Values, convert_like, is_valid_step
from mfpl.solvers.solver import Solver, StepFunction

DENSE_UNKNOWNS = 4096  # torch has no sparse solve on the CPU


@dataclass(frozen=True)
class ImplicitSolver(Solver):
    """The Crank-Nicolson solver for u_t = A u + b(t), whose right-hand side is the step `rate`."""

    description: str
    grid: Grid
    dt: float
    fields: int
    rate: Step
    kind: Literal["implicit"] = "implicit"
    runs_on_gpu: ClassVar[bool] = False

    @property
    def min_nodes(self) -> int:
        return self.rate.min_nodes

    @property
    def positional(self) -> bool:
        return self.rate.positional

    def shorten_classical_step(self, fraction: float) -> Solver:
        return replace(self, dt=fraction * self.dt)

    def count_flops(self, steps: int) -> int:
        """Return the FLOPs of `steps` steps, without the factorization, which simulations share."""
        factors = self._own.factors
        return steps * (2 * (factors.L.nnz + factors.U.nnz) + 3 * self.fields * self.grid.size)

    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        return (
            self._own
            if shape == self.grid.shape
            else _Trapezoid(self.rate.resize_to(shape), self.dt)
        )

    def is_valid(self, parameters: int) -> bool:
        return (self.rate.grid, self.rate.channels) == (self.grid, self.fields) and is_valid_step(
            self.rate, parameters
        )

    @cached_property
    def _own(self) -> _Trapezoid:
        return _Trapezoid(self.rate, self.dt)


class _Trapezoid:
    """The Crank-Nicolson step function: solve (1 - dt A / 2) v = u + dt b / 2, return 2 v - u."""

    def __init__(self, rate: Step, dt: float) -> None:
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import splu

        from mfpl.ir.matrix import assemble_sparse_matrix

        self.rate = Evaluator(rate)
        self.dt = dt
        self.mask = rate.grid.get_dirichlet_mask()
        self.zero = np.zeros((1, rate.fields, *rate.grid.shape))
        self.steady = (
            None
            if rate.has_operation("time") or rate.has_operation("parameter")
            else self.rate(self.zero)
        )
        self._compiled = cache(lambda samples: CompiledRunner([rate], samples, threads=1))
        self.matrix = (eye_array(self.zero.size) - dt / 2 * assemble_sparse_matrix(rate)).tocsc()
        self.factors = splu(self.matrix, "MMD_AT_PLUS_A")

    def __call__(
        self, state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
    ) -> Values:
        source, zero = self.steady, xp.zeros_like(state)
        if source is None and xp is np:
            source = self._compiled(len(state)).advance_one_step(
                zero, zero, 0, t + self.dt / 2, forcing
            )
        elif source is None:
            source = self.rate(zero, None, t + self.dt / 2, xp, forcing)
        right = state + convert_like(self.dt / 2 * source, state, xp)
        if self.mask.any():
            right = xp.where(xp.asarray(self.mask, device=state.device), (state + ends) / 2, right)
        right = right.reshape(len(state), -1).T
        if xp is np:
            middle = self.factors.solve(right)
        elif self.zero.size <= DENSE_UNKNOWNS:
            middle = xp.linalg.solve(convert_like(self.matrix.toarray(), state, xp), right)
        else:
            raise InputError(f"an implicit scheme runs in torch up to {DENSE_UNKNOWNS} unknowns")
        return 2 * middle.T.reshape(state.shape) - state
