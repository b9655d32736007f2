"""The `ProblemFamily` for networks with activations."""

from typing import TYPE_CHECKING, ClassVar

from mfpl.equations import Equation
from mfpl.evaluation import Problem
from mfpl.families.base import ProblemFamily
from mfpl.settings import Overrides, Settings

if TYPE_CHECKING:
    from mfpl.training.design_search import Design, DesignSearch
    from mfpl.training.plan import TrainingPlan

OVER_RANGES = {"cnn": {"channels": 20}, "training": {"epochs": 40}, "data": {"train": 300}}


class NonlinearFamily(ProblemFamily):
    """Problems whose correction is a nonlinear convolutional network, on nodes or fluxes."""

    fit_seconds: ClassVar = {1: 48, 2: 120, 3: 400}
    grid_fractions = (0.3, 0.45)
    max_refinement = 2

    def get_defaults(self, equation: Equation, settings: Overrides) -> Overrides:
        names = (settings["cnn"]["name"], settings["training"]["name"])
        needs_more = equation.ranges and len(equation.axes) == 1 and names == ("flux", "fast")
        return OVER_RANGES if needs_more else {}

    def build_training_plan(
        self, problem: Problem, settings: Settings, network: type | None
    ) -> TrainingPlan:
        from mfpl.families.nonlinear.plan import build_nonlinear_plan

        return build_nonlinear_plan(problem, settings, network)

    def search_designs(self, search: DesignSearch) -> Design | None:
        return search.search_step_lengths()
