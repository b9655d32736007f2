"""The scheme that makes the training data, and the finer one that errors are measured against."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import ClassVar

import numpy as np

from mfpl.data.limits import require_memory, require_work
from mfpl.data.metrics import compute_error
from mfpl.data.sampled_cases import SampledCases
from mfpl.equations import Equation, Operator
from mfpl.errors import InputError
from mfpl.evaluation.frames import Benchmark, Frames
from mfpl.evaluation.methods import (
    build_classical_solver,
    build_solver_for_frames,
    list_precise_methods,
)
from mfpl.method import MAX_REFINE, Method, MethodChoice
from mfpl.settings import Fidelity, Limits
from mfpl.solvers import Solver
from mfpl.stability import get_requested_dt

# A precise teacher is refined until its error is this share of LF's, or its work this many FLOPs.
SHARE = {"linear": 1e-11, "nonlinear": 1e-3}
WORK = {"linear": 3e10, "nonlinear": 4e11}
WORST_SHARE = 0.2


@dataclass(frozen=True)
class Teacher:
    """The source of the training data, and the method from which the reference is refined."""

    solver: Solver | None  # None for the exact solution
    reference: Method  # the teacher's own method, or a precise one at its refinement
    description: str
    is_converged: bool = False  # refining it changes only round-off


@dataclass
class TeacherSearch:
    """A search that refines a method until it has converged on `probe`. Families subclass it."""

    convergence_order: ClassVar = 2  # assumed in estimating the error of the reference
    equation: Equation
    frames: Frames
    frozen: Operator
    lf: Solver
    lf_method: Method
    probe: SampledCases
    samples: int  # the number of cases that the teacher will solve
    limits: Limits
    tolerance: float | None = None  # the teacher's error must stay well below this

    def choose_teacher(self, fidelity: Fidelity) -> Teacher:
        """Return the teacher that `fidelity` asks for, or raise `InputError` if none converges."""
        equation, evidence, change = self.equation, "", 1.0
        if fidelity.name == "exact":
            if equation.families["training"].exact is None:
                raise InputError("fidelity=exact needs equation.exact; use fidelity=precise")
            return Teacher(
                None,
                self._refine_until_converged(self.precise_methods[-1], None)[0],
                "the exact solution",
            )
        if fidelity.name == "paper":
            if "teacher" not in equation.schemes:
                raise InputError(
                    "fidelity=paper needs equation.schemes.teacher; use fidelity=precise"
                )
            named = equation.schemes["teacher"].apply_to(
                Method("central", 4, "rk4"), "equation.schemes.teacher"
            )
            method = fidelity.teacher.apply_to(named, "fidelity.teacher")
            reference = (
                None
                if all(f.exact for f in equation.families.values())
                else self.precise_methods[-1]
            )
        else:
            method, change = self._choose_cheapest(fidelity.teacher)
            evidence = f"; refining again changes it by {change:.0e}"
            reference = method if fidelity.teacher == MethodChoice() else self.precise_methods[-1]
        solver = self.build_solver(method)
        words = f"{method}; {self.frames.count_steps(solver)} steps{evidence}"
        return Teacher(
            solver, replace(reference or method, refine=method.refine), words, change < 1e-13
        )

    def build_reference(self, teacher: Teacher, samples: int) -> Solver:
        """Return the solver for the reference solutions of `samples` cases.

        It is twice as fine as `teacher`, or 1.5 times if that is too expensive, as for stiff
        equations. A teacher that has converged to round-off is its own reference.
        """
        if teacher.solver and teacher.is_converged:
            return teacher.solver
        refine = max(teacher.reference.refine, 2)
        for finer in (2 * refine, (3 * refine + 1) // 2):
            method = replace(teacher.reference, refine=finer)
            solver = self._build_refined(self.equation, method, "the reference")
            if self.frames.estimate_work(solver) * samples < WORK["nonlinear"]:
                break
        require_work(
            self.frames.estimate_work(solver) * samples, "the reference solution", self.limits
        )
        return solver

    def estimate_reference_error(
        self, teacher: Teacher, reference: Solver, test: Benchmark
    ) -> float:
        """Return the estimated error of `test`'s truth, which the solver `reference` made."""
        if teacher.is_converged or self.equation.metric == "forecast":
            return 0.0
        refine = (reference.grid.axes[0].m + 1) / (self.frames.grid.axes[0].m + 1)
        method = replace(teacher.reference, refine=max(teacher.reference.refine, 1))
        ratio = method.refine / refine
        return self.extrapolate_error(self.equation, method, test, ratio, self.convergence_order)

    def extrapolate_error(
        self, equation: Equation, method: Method, test: Benchmark, ratio: float, order: float
    ) -> float:
        """Return the error of `test`'s truth by Richardson extrapolation at the given `order`.

        The truth is compared with `method`, whose grid is `ratio` times as fine as the truth's.
        """
        other = self._build_refined(equation, method, "the reference")
        difference = test[: 2 if ratio > 1 else 8].compute_error(other)
        return float(difference / abs(ratio**-order - 1)) if difference < np.inf else 0.0

    @cached_property
    def precise_methods(self) -> list[Method]:
        """The most accurate methods that suit the equation; the last one is local."""
        return list_precise_methods(self.equation, self.lf_method, self.frames.grid, self.frozen)

    def _choose_cheapest(self, choice: MethodChoice) -> tuple[Method, float]:
        """Return the refined teacher method for `choice`, and its change on further refinement.

        A spectral method is preferred if it converges and is clearly cheaper than the local one.
        """
        *others, local = self.precise_methods
        if choice.model_dump(exclude_none=True).keys() - {"refine"}:
            return self._refine_until_converged(
                choice.apply_to(local, "fidelity.teacher"), choice.refine
            )

        def estimate_work(method: Method) -> float:
            finer = replace(method, refine=2 if method.space == "spectral" else 4)
            return self.frames.estimate_work(self._build_refined(self.equation, finer, "a teacher"))

        for method in (
            method for method in others if estimate_work(method) < estimate_work(local) / 2
        ):
            try:
                return self._refine_until_converged(method, choice.refine)
            except InputError:  # a Fourier series does not converge at a jump
                continue
        return self._refine_until_converged(local, choice.refine)

    def build_solver(self, method: Method) -> Solver:
        """Return the solver for `method`, or raise `InputError` if it would exceed `limits`."""
        frames = self.frames
        solver = self._build_refined(self.equation, method, "fidelity.teacher")
        require_memory(40 * solver.fields * solver.grid.size, self.limits)
        require_work(
            frames.estimate_work(solver) * self.samples, f"the teacher ({method})", self.limits
        )
        return solver

    def _build_refined(self, equation: Equation, method: Method, key: str) -> Solver:
        """Return the solver for `method`, whose time step shrinks at least as fast as its dx.

        A spectral method's stability limit need not depend on dx, as with a reaction term. A test
        of convergence would then miss the error of its time step.
        """
        frames, frozen = self.frames, self.frozen
        solver = build_solver_for_frames(equation, method, frames, frozen, key)
        has_time_error = method.space == "spectral" and equation.operator is None
        if has_time_error and get_requested_dt(equation, method, frames.grid) is None:
            coarse = build_solver_for_frames(
                equation, replace(method, refine=1), frames, frozen, key
            )
            steps = ceil(round(frames.interval / coarse.dt) * method.refine)
            dt = min(solver.dt, frames.interval / steps)
            return build_classical_solver(equation, method, frames.grid, dt)
        return solver

    def _refine_until_converged(self, method: Method, fixed: int | None) -> tuple[Method, float]:
        """Double the refinement of `method` until its solution of `probe` has converged.

        Return the refined method, and the relative L2 change that a further doubling makes. If
        `fixed` is given, only that refinement is checked.
        """
        equation, frames, probe = self.equation, self.frames, self.probe
        kind = "nonlinear" if equation.typical.operator is None else "linear"
        exact = probe.family.exact
        solves = self.samples * (1 if exact else 3)  # a reference has to be finer still
        if equation.metric == "forecast" and not self.tolerance:  # chaos amplifies any difference
            frames = replace(frames, count=max(frames.count // 10, 1))
        coarse = frames.solve_cases(self.lf, probe).values
        refine = fixed or (1 if frames.grid.dims == 3 or method.space == "spectral" else 2)
        now = frames.solve_cases(self.build_solver(replace(method, refine=refine)), probe).values
        while True:
            solver = self.build_solver(replace(method, refine=min(2 * refine, MAX_REFINE)))
            finer = frames.solve_cases(solver, probe).values
            change, of_lf = (compute_error("relative_l2", x, finer) for x in (now, coarse))
            target = min(SHARE[kind] * of_lf, (self.tolerance or np.inf) / 20)
            # Round-off follows the values, and the error refers to their variation.
            round_off = 1e-12 * max(compute_error("relative_l2", 0 * finer, finer) / 10, 1)
            converged = change <= max(target, round_off) < np.inf
            too_expensive = frames.estimate_work(solver) * solves > WORK[kind] * (
                5 if equation.ranges else 1
            )
            is_acceptable = too_expensive and change < min(
                WORST_SHARE * of_lf, (self.tolerance or np.inf) / 2
            )
            if fixed or converged or is_acceptable or 4 * refine > MAX_REFINE:
                break
            refine, now = 2 * refine, finer
        method = replace(method, refine=refine)
        if not change <= max(WORST_SHARE * of_lf, round_off) < np.inf:
            raise InputError(
                f"the teacher ({method}) does not converge: refining it again changes it by "
                f"{change:.1e}, and LF's error is {of_lf:.1e}. Check that the initial and "
                "boundary values fit the equation, or set fidelity.teacher"
            )
        if exact:  # a formula can hold at every point and still put a shock in the wrong place
            distance = compute_error("relative_l2", finer, frames.evaluate_exact(probe).values)
            if distance > max(100 * change, 0.01 * of_lf, 1e-8):
                raise InputError(
                    "equation.exact does not solve this equation with these boundaries: a "
                    f"scheme that has converged to {change:.0e} differs from it by {distance:.1e}"
                )
        return method, change
