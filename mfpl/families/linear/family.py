"""The `ProblemFamily` for linear corrections."""

from typing import TYPE_CHECKING

from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.evaluation import Problem
from mfpl.families.base import ProblemFamily, require_own_fit
from mfpl.settings import Settings

if TYPE_CHECKING:
    from mfpl.training.design_search import Design, DesignSearch
    from mfpl.training.plan import TrainingPlan

RADII = {1: (1, 2, 3, 4, 6), 2: (1, 2, 3), 3: (1, 2)}  # of stencils, by the number of axes


class LinearFamily(ProblemFamily):
    """Problems whose correction is a linear stencil, fitted by least squares by default."""

    def validate_settings(self, equation: Equation, settings: Settings) -> None:
        if not equation.ranges:
            return
        if not (equation.typical.operator and settings.cnn.history == 1):
            raise InputError(
                "ranges of parameters need cnn=flux, unless all coefficients are constant"
            )
        require_own_fit(settings)

    def needs_every_step(self, equation: Equation) -> bool:
        return bool(equation.ranges)

    def build_training_plan(
        self, problem: Problem, settings: Settings, network: type | None
    ) -> TrainingPlan:
        from mfpl.families.linear.plan import build_range_plan, build_stencil_plan

        build_plan = build_range_plan if problem.equation.ranges else build_stencil_plan
        return build_plan(problem, settings)

    def search_designs(self, search: DesignSearch) -> Design | None:
        """Return the best design, trying longer steps at each radius until a candidate fails."""
        if search.problem.equation.ranges:
            return super().search_designs(search)
        if not search.problem.equation.operator:
            return search.search_step_lengths()
        shapes = [{"layers": 1, "kernel": 2 * r + 1} for r in RADII[search.problem.lf.grid.dims]]
        multiples = search.list_step_multiples(1.3, search.settings.data.name == "generated")
        start = 0
        for shape in [{}] if search.fixed & {"layers", "kernel"} else shapes:
            for k in range(start, len(multiples)):
                design = search.fit_candidate(multiples[k], shape)
                if design is None and k > 0:
                    break
                if design and search.get_best_design() is design:
                    start = max(k - 1, 0)  # a wider stencil will not need a shorter step
        return search.get_best_design()
