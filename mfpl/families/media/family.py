"""The `ProblemFamily` for heterogeneous media."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mfpl.discretization import Upscaling
from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.evaluation import (
    BaselineSearch,
    Benchmark,
    Problem,
    get_upscaled_method,
    list_upscaled_methods,
)
from mfpl.families.base import ProblemFamily, require_own_fit
from mfpl.families.media.arrays import describe_media
from mfpl.families.media.certificate import certify_energy
from mfpl.families.media.evidence import build_smooth_start, collect_medium
from mfpl.families.media.teacher import MediumTeacherSearch
from mfpl.ir import Array
from mfpl.method import MAX_REFINE, Method, MethodChoice
from mfpl.settings import Overrides, Settings
from mfpl.solvers import Certificate, Solver

if TYPE_CHECKING:
    from mfpl.training.plan import TrainingPlan

COARSENING = 8  # of a medium's cells, by default
MIN_COARSE_CELLS = 6
HEAT_SOURCES = 100  # heat reaches only the nodes near its source
WAVE_SOURCES = 40
SEARCH_NODES = 2048


class MediaFamily(ProblemFamily):
    """Diffusion and waves in a heterogeneous medium, corrected by linear weights per node."""

    compared_fields = 1  # a leapfrog step's v is only auxiliary
    groups_steps = False
    teacher_search = MediumTeacherSearch

    def get_defaults(self, equation: Equation, settings: Overrides) -> Overrides:
        if not (shape := equation.medium_shape):
            return {}
        coarsening = min(COARSENING, min(shape) / MIN_COARSE_CELLS)
        sources = HEAT_SOURCES if len(equation.fields) == 1 else WAVE_SOURCES
        data = {"train": sources, "validation": 4, "test": 8}
        return {"m": round(shape[0] / coarsening) - 1, "data": data}

    def validate_settings(self, equation: Equation, settings: Settings) -> None:
        if not equation.self_adjoint:
            raise InputError(
                "cnn=local needs diffusion or a wave, on a periodic grid or with values: averages"
            )
        require_own_fit(settings)
        if not (settings.cnn.linear and settings.cnn.activation == "none"):
            raise InputError("cnn=local is linear: of its settings only cnn.kernel applies")
        if settings.data.name == "file":
            raise InputError("media and cnn=local need generated data, not data=file")
        if not equation.media:
            return
        if settings.m >= (limit := equation.medium_shape[0] - 1):
            raise InputError(f"m must be below {limit}: the medium's own cells are the truth")
        if settings.fidelity.name == "exact" or settings.fidelity.teacher != MethodChoice():
            raise InputError(
                "the medium's own cells are the teacher: leave fidelity's teacher open"
            )
        if (settings.training.epochs or 1) > 1:
            raise InputError(
                "training.epochs: a medium's scheme is fitted at once, by least squares"
            )

    def describe_equation(self, equation: Equation) -> dict[str, str]:
        return describe_media(equation) if equation.media else {}

    def needs_every_step(self, equation: Equation) -> bool:
        return True

    def allows_second_family(self, equation: Equation) -> bool:
        return not equation.media

    def list_lf_methods(self, equation: Equation, states: Array) -> list[Method]:
        return [get_upscaled_method(equation)]

    def build_baseline_search(self, problem: Problem, grids: Sequence[float]) -> BaselineSearch:
        """Return a search on `grids` and half-integer refinements, up to the medium's own cells.

        The intermediate grids may upscale the medium better.
        """
        if not problem.equation.media:
            return super().build_baseline_search(problem, grids)
        finest = problem.equation.medium_shape[0] / problem.lf.grid.shape[0]
        refinements = sorted({*grids, *(k / 2 for k in range(2, 2 * MAX_REFINE))})
        grids = [*(refine for refine in refinements if refine < finest), finest]
        methods = list_upscaled_methods(problem.equation)
        return BaselineSearch(problem, methods, grids, SEARCH_NODES, every_grid=True)

    def build_training_plan(
        self, problem: Problem, settings: Settings, network: type | None
    ) -> TrainingPlan:
        from mfpl.families.media.fit import build_medium_plan

        return build_medium_plan(problem, settings)

    def prove_stability(self, problem: Problem, solver: Solver) -> Certificate | None:
        if not (solver.steps and solver.steps[0].arrays):
            return super().prove_stability(problem, solver)
        if solver.grid != problem.lf.grid:  # a factorization there would take longer than the run
            return None
        matrices = Upscaling.get_cached(problem.equation, solver.grid).build_matrices(2)
        return certify_energy(solver.steps[0], matrices.mass, matrices.loss)

    def collect_evidence(self, problem: Problem, solvers: dict[str, Solver]) -> dict[str, Array]:
        return collect_medium(problem, solvers) if problem.equation.media else {}

    def build_extra_benchmarks(self, problem: Problem) -> dict[str, Benchmark]:
        return {"smooth_start": build_smooth_start(problem)} if problem.equation.media else {}
