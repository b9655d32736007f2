"""The survey family's answers to `ProblemFamily`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.evaluation import Problem
from mfpl.families.base import ProblemFamily, StudyResult
from mfpl.settings import Data, Fidelity, Overrides, Settings

if TYPE_CHECKING:
    from mfpl.training.plan import TrainingPlan

DEFAULT_TOLERANCE = 0.02


class SurveyFamily(ProblemFamily):
    """Its data are traces and its fit is one linear solve, so it has stages of its own."""

    def get_defaults(self, equation: Equation, settings: Overrides) -> Overrides:
        return {"tolerance": DEFAULT_TOLERANCE}

    def validate_settings(self, equation: Equation, settings: Settings) -> None:
        changed = {
            "fidelity": settings.fidelity != Fidelity(name="best"),
            "cnn": settings.cnn.form != "local" or settings.cnn.module,
            "training": settings.training.name != "fast" or settings.training.start_from,
            "data": settings.data != Data(),
        }
        if any(changed.values()):
            raise InputError(
                "an equation with sources takes tolerance, seed, limits and trainer=gpu;"
                f" leave {next(filter(changed.get, changed))} open"
            )

    def build_training_plan(
        self, problem: Problem, settings: Settings, network: type | None
    ) -> TrainingPlan:
        raise InputError("a survey is fitted at once, without Lightning; use mfpl.fit")

    def get_study(self) -> Callable[[Equation, Settings], StudyResult]:
        from mfpl.families.survey.study import run_study

        return run_study
