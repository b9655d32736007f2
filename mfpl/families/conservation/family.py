"""The `ProblemFamily` and teacher search for conservation laws."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar

from mfpl.data.metrics import compute_error
from mfpl.discretization import build_wave_scheme, recognize_law
from mfpl.equations import Equation, Sampled
from mfpl.errors import InputError
from mfpl.evaluation import (
    FIRST_ORDER,
    LIMITED,
    BaselineSearch,
    Cases,
    Frames,
    Problem,
    Teacher,
    TeacherSearch,
    build_solver_for_frames,
)
from mfpl.families.base import ProblemFamily, require_own_fit
from mfpl.families.conservation.certificate import certify_admissible
from mfpl.families.conservation.states import list_wet_conditions, measure_typical_speed
from mfpl.ir import Array, Margin
from mfpl.method import Method, MethodChoice
from mfpl.settings import Fidelity, Overrides, Settings
from mfpl.solvers import Certificate, Solver

if TYPE_CHECKING:
    from mfpl.training.plan import TrainingPlan

TRAJECTORIES_IN_1D = {"train": 160, "validation": 24, "test": 32}
TRAJECTORIES = {"train": 32, "validation": 4, "test": 8}
TEACHER_GRIDS = (16, 12, 8, 6, 4)
TEACHER_WORK = 1e12  # FLOPs


class ShockTeacherSearch(TeacherSearch):
    """A search for the finest teacher within `TEACHER_WORK`.

    Shocks converge only at first order in L1.
    """

    convergence_order = 1

    @property
    def precise_methods(self) -> list[Method]:
        return [LIMITED]

    def choose_teacher(self, fidelity: Fidelity) -> Teacher:
        if fidelity.name == "exact":
            return super().choose_teacher(fidelity)
        key = "fidelity.teacher"
        for refine in TEACHER_GRIDS:
            method = fidelity.teacher.apply_to(replace(LIMITED, refine=refine), key)
            solver = build_solver_for_frames(self.equation, method, self.frames, self.frozen, key)
            if self.frames.estimate_work(solver) * self.samples < TEACHER_WORK:
                break
        half = replace(method, refine=max(int(method.refine) // 2, 1))
        fine, coarse = (
            self.frames.solve_cases(self.build_solver(m), self.probe[:2]).values
            for m in (method, half)
        )
        change = compute_error("relative_l1", coarse, fine)
        return Teacher(solver, method, f"{method}; a grid half as fine differs by {change:.0e}")


class ConservationFamily(ProblemFamily):
    """Nonlinear first-order conservation laws, corrected by a learned limiter."""

    fit_seconds: ClassVar = {1: 30, 2: 200, 3: 1200}
    data_time_factor = 2
    grid_fractions = (0.3, 0.45)
    max_refinement = 2
    frame_count = 4  # each frame cuts one sweep short
    teacher_search = ShockTeacherSearch

    def get_defaults(self, equation: Equation, settings: Overrides) -> Overrides:
        return {"data": TRAJECTORIES_IN_1D if len(equation.axes) == 1 else TRAJECTORIES}

    def validate_settings(self, equation: Equation, settings: Settings) -> None:
        if recognize_law(equation) is None or settings.fidelity.lf != MethodChoice():
            origin = ", as in training.start_from," if settings.training.start_from else ""
            raise InputError(
                f"cnn=limiter{origin} needs a nonlinear conservation law of first order, and its"
                " own LF"
            )
        require_own_fit(settings)

    def prepare_equation(self, equation: Equation, frames: Frames, cases: Cases) -> Equation:
        return measure_typical_speed(equation, frames, cases)

    def list_lf_methods(self, equation: Equation, states: Array) -> list[Method]:
        return [FIRST_ORDER]

    def get_hf_method(self, problem: Problem) -> Method:
        return LIMITED

    def build_baseline_search(self, problem: Problem, grids: Sequence[float]) -> BaselineSearch:
        law = recognize_law(problem.equation)
        if problem.equation.media or (law and law.shore):  # the others take no array, or no shore
            return BaselineSearch(problem, [FIRST_ORDER, LIMITED], grids)
        methods = [FIRST_ORDER, LIMITED, Method("weno", 5, "rk3"), Method("upwind", 5, "rk3")]
        smooth = Method("central", 4, "classic_rk4")  # in case no shock forms in time
        return BaselineSearch(problem, [*methods, smooth], grids)

    def build_training_plan(
        self, problem: Problem, settings: Settings, network: type | None
    ) -> TrainingPlan:
        from mfpl.families.conservation.fit import build_limiter_plan

        return build_limiter_plan(problem, settings)

    def prove_stability(self, problem: Problem, solver: Solver) -> Certificate | None:
        certificate = _certify_problem(problem) if solver.is_adaptive else None
        return certificate if certificate and certificate.status == "admissible" else None

    def describe_guarantee(self, problem: Problem) -> str:
        return _certify_problem(problem).statement

    def list_margins(self, problem: Problem) -> tuple[Margin, ...]:
        scheme = build_wave_scheme(problem.equation, problem.lf.grid)
        return scheme.build_margins(*list_wet_conditions(scheme.law, problem.train.values[:, 0]))


@lru_cache(1)
def _certify_problem(problem: Problem) -> Certificate:
    scheme = build_wave_scheme(problem.equation, problem.lf.grid)
    ranges = problem.equation.forcing_ranges
    positive = (Sampled(name) for name, (low, _) in ranges.items() if low > 0)
    return certify_admissible(scheme.law, scheme.grid, positive)
