"""Make every choice that precedes training, so that invalid settings fail early."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from pathlib import Path

from mfpl.backends.backend import get_run_backend
from mfpl.data.limits import require_work
from mfpl.errors import BlowUpError, InputError
from mfpl.evaluation import (
    ANY_GRIDS,
    SLACK,
    WHOLE_GRIDS,
    BaselineSearch,
    Problem,
    build_solver_for_frames,
    resolve_baseline_methods,
)
from mfpl.experiment.config import RunConfig
from mfpl.experiment.setup import build_problem, log_choices
from mfpl.settings import Settings
from mfpl.solvers import Solver
from mfpl.training.checkpoints import start_from
from mfpl.training.design_search import Design, DesignSearch
from mfpl.training.plan import TrainingPlan

MIN_INTERVALS = 8
EPOCHS_AFTER_SEARCH = 12


@dataclass(frozen=True)
class Preparation:
    """A problem on its final grid, with the plan that trains its correction."""

    config: RunConfig  # with what `fidelity=best` has chosen
    problem: Problem
    plan: TrainingPlan
    baseline_search: BaselineSearch
    baselines: dict[str, Solver]  # HF, and Lax-Wendroff where the equation names it


@dataclass(frozen=True)
class _GridOption:
    problem: Problem
    baseline_search: BaselineSearch
    design: Design | None


def prepare_training(config: RunConfig, problem: Problem) -> Preparation:
    """Search for the design that `config` leaves open; a tolerance may replace `problem`."""
    _build_fixed_baselines(config, problem)  # fails early
    if tolerance := config.settings.tolerance:
        option = _search_for_tolerance(config, problem, tolerance)
        log_choices(option.problem.choices if option.problem is not problem else {})
    else:
        option = _search_grid(config, problem)
    problem = option.problem
    settings = option.design.settings if option.design else config.settings
    plan = config.family.build_training_plan(problem, settings, config.code.network)
    if option.design and plan.method != "least squares":
        plan.model.load_state_dict(option.design.weights)
        plan = replace(plan, default_epochs=EPOCHS_AFTER_SEARCH)
    if settings.training.start_from:
        start_from(Path(settings.training.start_from), plan.model)
    steps = settings.fidelity.steps
    grouping = f"; one correction per {steps} LF steps" if steps > 1 else ""
    log_choices({"network": f"{plan.model.description}{grouping}; fitted by {plan.method}"})
    if (device := get_run_backend().memory.device) != "cpu":
        parts = "small rollouts" + " and the fit's small matrices" * plan.stays_on_cpu
        log_choices({"device": f"{device}; {parts} stay on the CPU, where they are quicker"})
    baselines = _build_fixed_baselines(config, problem)
    config = replace(config, settings=settings)
    return Preparation(config, problem, plan, option.baseline_search, baselines)


def _search_grid(config: RunConfig, problem: Problem) -> _GridOption:
    """Return `problem` with its baseline search and, if one is to be chosen, the best design."""
    settings, family = config.settings, config.family
    baselines = family.build_baseline_search(
        problem, ANY_GRIDS if settings.tolerance else WHOLE_GRIDS
    )
    is_open = (settings.fidelity.name, settings.training.name) == ("best", "fast")
    if not is_open or settings.training.start_from or problem.lf.needs:
        return _GridOption(problem, baselines, None)
    build_plan = partial(family.build_training_plan, problem, network=config.code.network)
    search = DesignSearch(problem, settings, config.fixed, baselines, build_plan)
    return _GridOption(problem, baselines, family.search_designs(search))


def _search_for_tolerance(config: RunConfig, first: Problem, tolerance: float) -> _GridOption:
    """Return the grid on which a learned scheme meets `tolerance` soonest, or comes closest."""
    options: list[_GridOption] = []
    is_descending = config.family.grid_fractions[0] > config.family.grid_fractions[-1]

    def rank_option(option: _GridOption) -> tuple[float, float]:
        design = option.design
        return (max(design.error, SLACK * tolerance), design.work) if design else (inf, inf)

    for settings in _list_grid_settings(config, first, tolerance):
        candidate = replace(config, settings=settings)
        try:
            problem = build_problem(candidate)
            _build_fixed_baselines(candidate, problem)
        except InputError, BlowUpError:  # too coarse for its own teacher, or for LF
            continue
        log_choices({"grid": f"m = {problem.lf.grid.axes[0].m}"})
        options.append(_search_grid(candidate, problem))
        if (rank_option(options[-1])[0] <= SLACK * tolerance) != is_descending:
            break
    designed = [option for option in options if option.design]
    return min(designed, key=rank_option) if designed else _search_grid(config, first)


def _list_grid_settings(config: RunConfig, first: Problem, tolerance: float) -> Iterator[Settings]:
    """Yield the settings of each candidate grid, sized from the local baseline for `tolerance`."""
    settings, family = config.settings, config.family
    own = first.lf.grid.axes[0].m + 1
    search = family.build_baseline_search(first, ANY_GRIDS)
    local = search.find_fastest(SLACK * tolerance, local=True)
    needed = local.solver.grid.axes[0].m + 1 if local else inf
    finest = own if settings.data.name == "file" else family.max_refinement * own
    sizes = (min(max(share * needed, MIN_INTERVALS), finest) for share in family.grid_fractions)
    for intervals in dict.fromkeys(map(round, sizes)):
        if settings.data.name == "file":
            yield settings.replace_groups(data={"coarsen": own / intervals})
        else:
            yield settings.model_copy(update={"m": intervals - 1})


def _build_fixed_baselines(config: RunConfig, problem: Problem) -> dict[str, Solver]:
    """Return the solvers of HF and, if the equation names it, Lax-Wendroff, by model name."""
    equation, test = problem.equation, problem.benchmarks["test"]
    hf = config.family.get_hf_method(problem)
    solvers = {}
    for name, method in resolve_baseline_methods(equation, config.settings.fidelity, hf).items():
        key = f"fidelity.{name}"
        solvers[name] = build_solver_for_frames(equation, method, test.frames, problem.frozen, key)
        work = test.frames.estimate_work(solvers[name]) * len(test)
        require_work(work, f"{name} ({method})", config.settings.limits)
    return solvers
