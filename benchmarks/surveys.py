"""Shots of surveys on one core: mfpl against Devito, Deepwave and a sparse implicit solver.

`python -m benchmarks.surveys NAME ...` runs some cases. A path among the names is the Marmousi
model as text: 152 rows of 550 speeds in km/s, 20 m apart.
"""

import resource
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import devito
import numpy as np
import torch
from scipy.sparse import diags_array
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits

import mfpl
from benchmarks.devito_surveys import build_devito_timer
from benchmarks.harness import limit_threads, print_table, train
from benchmarks.survey_cases import MAX_DEEPWAVE_ORDER, bind_deepwave, bind_shots, build_equation
from mfpl.backends.backend import Backend
from mfpl.families.survey import baselines, study
from mfpl.families.survey.benchmark import TraceBenchmark
from mfpl.families.survey.trials import estimate_flops, run_trial
from mfpl.families.survey.truth import Truth
from mfpl.reporting.tables import Cell
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel
from mfpl.schemes.survey.scheme import SurveyScheme
from mfpl.schemes.survey.system import Discretization

CASES = ("phases", "layers", "cracks", "square", "ultrasound", "sediments", "aquifer", "elastic")
TOLERANCES = {"cracks": 0.22, "cube": 0.03}
SHOT_COUNT = 16
IMPLICIT_STEPS = 60
ROUNDS = 4
MAX_COST = 5  # of another solver's scheme, in FLOPs over those of `matched`


class Contender(NamedTuple):
    solver: str
    description: str
    error: float | None
    measure_seconds: Callable[[], float]  # per shot


def iterate_accurate_models(
    matched: SurveyModel,
    medium: SurveyMedium,
    benchmark: TraceBenchmark,
    truth: Truth,
    goal: float,
    backend: Backend,
) -> Iterator[tuple[SurveyModel, float]]:
    """Yield each standard formula on its coarsest grid that meets `goal`, with its test error."""
    counts = medium.count_cells(medium.wavelength / baselines.COARSEST)
    formulas = baselines.list_formulas(medium, counts, truth)
    if medium.is_laplacian:
        formulas = [Discretization(counts, order, True) for order in (4, 6, 8, 12, 16)]
    limit = min(
        MAX_COST * estimate_flops(medium, matched.discretization),
        estimate_flops(medium, truth.trials[-1].model.discretization),
    )
    for scheme in formulas:
        while estimate_flops(medium, scheme) < limit:
            trial = run_trial(medium, SurveyModel(scheme), benchmark.shots, backend)
            if (error := benchmark.compute_score(trial.traces)) <= goal:
                yield trial.model, benchmark.compute_errors(trial.traces)[1]
                break
            spacing = (medium.cell_sizes * medium.cells / scheme.counts).max()
            spacing *= np.clip((goal / error) ** 0.25, 0.65, 0.92)
            scheme = replace(scheme, counts=baselines.refine_counts(medium, spacing))


def bind_implicit_steps(matched: SurveyScheme) -> Callable[[], None]:
    """Return a call that solves one well by implicit steps on `matched`'s grid, once factorized."""
    system = matched.model.assemble_system(matched.medium)
    mass = system.mass * IMPLICIT_STEPS / matched.medium.t_end
    factors = splu((system.stiffness + diags_array(mass)).tocsc(), permc_spec="MMD_AT_PLUS_A")

    def run_steps() -> None:
        head = np.zeros(len(mass))
        for _ in range(IMPLICIT_STEPS):
            head = factors.solve(mass * head + 1)

    return run_steps


def build_timer(call: Callable[[], object], shot_count: int = 1) -> Callable[[], float]:
    return lambda: timeit.timeit(call, number=1) / shot_count


def list_contenders(
    best: SurveyScheme, matched: SurveyScheme, metrics: dict, search_arguments: tuple
) -> Iterator[Contender]:
    for name, scheme in (("best", best), ("matched", matched)):
        timer = build_timer(bind_shots(scheme, SHOT_COUNT), SHOT_COUNT)
        yield Contender(name, scheme.model.description, metrics[f"error/test/{name}"], timer)
    if not (medium := best.medium).max_frequency:
        yield Contender("implicit steps", "", None, build_timer(bind_implicit_steps(matched)))
        return
    models = list(iterate_accurate_models(matched.model, *search_arguments))
    if not matched.model.discretization.tuned:
        models.append((matched.model, metrics["error/test/matched"]))
    for model, error in {pair[0].description: pair for pair in models}.values():
        if not medium.is_solid:
            yield Contender("Devito", model.description, error, build_devito_timer(medium, model))
        if model.discretization.order <= MAX_DEEPWAVE_ORDER:
            timer = build_timer(bind_deepwave(medium, model.discretization, 1))
            yield Contender("Deepwave", model.description, error, timer)


def compare_solvers(name: str) -> list[list[Cell]]:
    start = time.perf_counter()
    with patch.object(study, "search_baselines", wraps=study.search_baselines) as search:
        result = train(build_equation(name), tolerance=TOLERANCES.get(name))
    run_seconds, metrics = time.perf_counter() - start, result.metrics
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    best, matched = (mfpl.load(result.folder, x, dtype="float32") for x in ("best", "matched"))
    contenders = list(list_contenders(best, matched, metrics, search.call_args.args))
    with limit_threads(1), threadpool_limits(1):
        times = np.min([[c.measure_seconds() for c in contenders] for _ in range(ROUNDS)], 0)
    print(f"\nThe run took {run_seconds:.0f} s, and this process has needed {megabytes} MB.")
    print(f"The reference's own error is about {metrics['error/reference']:.2g}.")
    own, rows = times[0], {}
    for seconds, (solver, description, error, _) in sorted(
        zip(times.tolist(), contenders, strict=True), key=lambda pair: pair[0]
    ):
        label = f"{solver}: {description}"
        payback = ceil(run_seconds / (seconds - own)) if seconds > 1.2 * own else None
        rows.setdefault(solver, [label, error, seconds, seconds / own, payback])
    return list(rows.values())


def run_benchmark(names: tuple[str, ...] = (*CASES, "cube")) -> None:
    devito.configuration["log-level"] = "ERROR"
    devito.configuration["profiling"] = "advanced"
    torch.set_num_threads(1)
    header = ["solver", "error", "s per shot", "over best", "payback"]
    for name in names:
        print_table(f"Survey {Path(name).name}", header, compare_solvers(name))


if __name__ == "__main__":
    run_benchmark(tuple(sys.argv[1:]))
