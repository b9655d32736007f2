"""The interface of a problem family, with the behaviour that suits a general equation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.evaluation import (
    BaselineSearch,
    Benchmark,
    Cases,
    Frames,
    Problem,
    TeacherSearch,
    get_hf_method,
    list_general_methods,
    list_lf_methods,
)
from mfpl.ir import Array, Margin
from mfpl.method import Method
from mfpl.settings import Overrides, Settings
from mfpl.solvers import Certificate, Solver
from mfpl.stability import certify_over_ranges, certify_step

if TYPE_CHECKING:  # these import torch, which a run needs only after its input has been checked
    from mfpl.training.design_search import Design, DesignSearch
    from mfpl.training.plan import TrainingPlan


@dataclass(frozen=True)
class StudyResult:
    """What a run stores, from a family that has stages of its own."""

    write_scheme: Callable[[Path], None]
    metrics: dict[str, Any]
    choices: dict[str, str]  # in words, by label or model
    evidence: dict[str, Array]


class ProblemFamily(ABC):
    """Everything in a run that depends on the kind of problem. `select_family` chooses one."""

    fit_seconds: ClassVar = {1: 10, 2: 30, 3: 45}  # of a default run on little data, by axis count
    data_time_factor = 5  # validation and the baseline search grow with the data, and take longer
    # Under a tolerance: the grids to try, as fractions of the best local baseline's, and a bound
    # on their refinement. A descending series ends at a failure, an ascending one at a success.
    grid_fractions: tuple[float, ...] = (1.0, 0.75, 0.55, 0.4)
    max_refinement = 4
    frame_count: int | None = None  # of a generated trajectory; None for about one per LF step
    compared_fields: int | None = None  # the number of leading fields in errors; None for all
    groups_steps = True  # whether one correction may serve several LF steps
    teacher_search: type[TeacherSearch] = TeacherSearch

    @abstractmethod
    def build_training_plan(
        self, problem: Problem, settings: Settings, network: type | None
    ) -> TrainingPlan:
        """Return an untrained model with its data and optimizer. `network` is the user's class."""

    def get_study(self) -> Callable[[Equation, Settings], StudyResult] | None:
        """Return the function that replaces the stages on trajectories, if there is one."""
        return None

    def get_defaults(self, equation: Equation, settings: Overrides) -> Overrides:
        """Return the nested settings that replace the presets', given the `settings` so far."""
        return {}

    def validate_settings(self, equation: Equation, settings: Settings) -> None:
        """Raise `InputError` if this family cannot train `equation` with `settings`."""
        return

    def describe_equation(self, equation: Equation) -> dict[str, str]:
        """Return lines, by label, that a run prints before it makes any data."""
        return {}

    def prepare_equation(self, equation: Equation, frames: Frames, cases: Cases) -> Equation:
        """Return `equation` with what this family measures on `cases`, solved at `frames`."""
        return equation

    def needs_every_step(self, equation: Equation) -> bool:
        """Return whether the fit needs a snapshot after each LF step."""
        return False

    def allows_second_family(self, equation: Equation) -> bool:
        """Return whether errors are also measured on a second family of initial states."""
        return True

    def list_lf_methods(self, equation: Equation, states: Array) -> list[Method]:
        """Return candidates for LF in order of preference, for states (count, fields, *grid)."""
        return list_lf_methods(equation, states)

    def get_hf_method(self, problem: Problem) -> Method:
        """Return the default higher-order method on LF's grid."""
        return get_hf_method(problem.equation, problem.lf_method)

    def build_baseline_search(self, problem: Problem, grids: Sequence[float]) -> BaselineSearch:
        """Return the search over classical schemes, on the refinements `grids` of LF's grid."""
        methods = list_general_methods(problem.equation, problem.lf.grid)
        return BaselineSearch(problem, methods, grids)

    def search_designs(self, search: DesignSearch) -> Design | None:
        """Return the best of this family's designs, or None to train the settings as they are."""
        return search.fit_candidate(1, {}) if search.settings.tolerance else None

    def prove_stability(self, problem: Problem, solver: Solver) -> Certificate | None:
        """Return the certificate of `solver`, or None if no proof applies to it."""
        if problem.equation.ranges and solver.steps:
            return certify_over_ranges(solver.steps[0], problem.equation)
        step = solver.linear_step
        operator = problem.equation.operator
        return certify_step(step, operator) if step and operator else None

    def describe_guarantee(self, problem: Problem) -> str:
        """Return what is added to a certificate that rests on rollouts, if anything."""
        return ""

    def list_margins(self, problem: Problem) -> tuple[Margin, ...]:
        """Return the conditions that a stored scheme checks on each initial state."""
        return ()

    def collect_evidence(self, problem: Problem, solvers: dict[str, Solver]) -> dict[str, Array]:
        """Return this family's arrays for the report, by key."""
        return {}

    def build_extra_benchmarks(self, problem: Problem) -> dict[str, Benchmark]:
        """Return further benchmarks for LF and MF, by their name in `error/<name>/<model>`."""
        return {}


def require_own_fit(settings: Settings) -> None:
    """Raise `InputError` for `settings` that only a convolutional network supports."""
    custom_code = settings.cnn.module or settings.fidelity.solver
    if settings.training.name != "fast" or custom_code or settings.fidelity.steps > 1:
        raise InputError(
            f"cnn={settings.cnn.name} here takes training=fast, and neither fidelity.steps nor your"
            " own network or solver"
        )
