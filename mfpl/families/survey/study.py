"""A survey's run, in a straight line: medium, truth, fit, baselines, choice and measurement."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil, inf
from typing import Any

import numpy as np

from mfpl.backends.backend import Backend, get_run_backend
from mfpl.backends.threads import map_in_threads
from mfpl.equations import Equation
from mfpl.families.base import StudyResult
from mfpl.families.survey.baselines import search_baselines
from mfpl.families.survey.benchmark import RECEIVER_COUNT, TraceBenchmark, draw_shots
from mfpl.families.survey.fit import build_correction, fit_weights, list_learned_grids
from mfpl.families.survey.medium import build_medium, describe_medium
from mfpl.families.survey.ringing import record_ringing
from mfpl.families.survey.trials import Trial, measure_seconds, run_trial
from mfpl.families.survey.truth import Truth, can_learn, refine_teacher
from mfpl.ir import Array
from mfpl.schemes.survey.file import SurveyFile
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel
from mfpl.schemes.survey.system import assemble_system
from mfpl.settings import Settings

VALIDATION_SHARE = 0.85  # of the tolerance, so that other shots meet it too
FLOAT32_TOLERANCE = 2e-3  # from which float32's round-off, about 1e-4 in the traces, is negligible
PIXELS = 256
logger = logging.getLogger("mfpl")


def run_study(equation: Equation, settings: Settings) -> StudyResult:
    """Return the schemes for the survey of `equation`, of which `best` meets the tolerance."""
    tolerance = settings.tolerance
    assert tolerance is not None
    clock = [time.perf_counter()]
    medium = build_medium(equation)
    choices = describe_medium(equation, medium)
    for label, text in choices.items():
        logger.info("%-9s %s", label, text)
    dtype = np.float32 if tolerance >= FLOAT32_TOLERANCE and medium.max_frequency else np.float64
    backend = replace(get_run_backend(), dtype=dtype)
    if (device := backend.memory.device) != "cpu":
        parts = "assembly and certificates" if medium.max_frequency else "diffusion's sparse solves"
        logger.info("%-9s %s; %s stay on the CPU", "device", device, parts)
    shots = draw_shots(medium, settings.seed)
    truth = refine_teacher(medium, shots, settings, backend)
    # The scheme's and the truth's errors are taken as independent.
    goal = max(max((VALIDATION_SHARE * tolerance) ** 2 - truth.error**2, 0) ** 0.5, truth.error)
    benchmark = TraceBenchmark(shots, truth.trials[-1].traces, min(goal / tolerance, 1))
    clock.append(time.perf_counter())
    tasks: list[Callable[[], Any]] = [
        partial(_learn_correction, medium, benchmark, truth, goal, settings, backend),
        partial(search_baselines, medium, benchmark, truth, goal, backend),
    ]
    (mf, rejection), classical = map_in_threads(lambda k: tasks[k](), len(tasks))
    clock.append(time.perf_counter())

    def get_validation_error(trial: Trial) -> float:
        return benchmark.compute_errors(trial.traces)[0]

    meeting = (trial for trial in classical if benchmark.compute_score(trial.traces) <= goal)
    matched = min(meeting, key=lambda trial: trial.flops)
    lf = run_trial(medium, SurveyModel(mf.model.discretization), shots, backend) if mf else matched
    trials = {"lf": lf, "mf": mf or lf, "matched": matched, "teacher": truth.trials[-1]}
    if cheap := [trial for trial in (lf, *classical) if trial.flops <= trials["mf"].flops]:
        trials["classical"] = min(cheap, key=get_validation_error)
    metrics = _measure_trials(medium, trials, benchmark, truth.error, backend)
    errors = {name: max(benchmark.compute_errors(x.traces)) for name, x in trials.items()}
    best = _choose_best(errors, metrics, tolerance)
    clock.append(time.perf_counter())
    certificate = trials["mf"].model.certificate
    assert certificate is not None
    metrics |= {
        f"{key}/best": metrics[f"{key}/{best}"] for key in ("error/test", "flops", "seconds")
    }
    metrics |= dict(
        zip(("seconds/data", "seconds/fit", "seconds/choice"), np.diff(clock).tolist(), strict=True)
    )
    metrics |= {
        "m": trials["mf"].model.discretization.counts[0] - 1,
        "best": best,
        "corrected": mf is not None,
        "rejection": rejection,
        "error/validation/mf": get_validation_error(trials["mf"]),
        "stability/status": certificate.status,
        "stability/certified": certificate.certified,
        "stability/statement": certificate.statement,
    }
    models = {name: trial.model for name, trial in trials.items()}
    assert equation.survey is not None
    channels = equation.survey.form.channels
    stored = SurveyFile(
        equation.name, equation.field_names, medium, models, {"best": best}, channels
    )
    choices |= {name: model.description for name, model in models.items()}
    return StudyResult(
        stored.write,
        metrics,
        choices,
        _collect_evidence(equation, medium, benchmark, trials, classical),
    )


def _learn_correction(
    medium: SurveyMedium,
    benchmark: TraceBenchmark,
    truth: Truth,
    goal: float,
    settings: Settings,
    backend: Backend,
) -> tuple[Trial | None, str | None]:
    """Return the coarsest learned scheme that meets `goal`, or the closest; or why none is."""
    if not medium.max_frequency:
        return None, "In diffusion a grid must resolve the sources, which leaves nothing to learn"
    if not can_learn(medium):
        return None, "With uniform stiffness, the low-passed medium leaves nothing to learn"
    if not list_learned_grids(medium, inf):
        return None, "The waves resolve the medium's cells, which leaves nothing to learn"
    if not (schemes := list_learned_grids(medium, settings.limits.memory_gb * 2**30 / 4)):
        return None, "The fit would not stay within limits.memory_gb"
    systems = [assemble_system(medium, scheme) for scheme in schemes]
    snapshots, on_cells = record_ringing(
        medium, truth.trials[-1].model, systems, settings.seed, backend
    )
    best, least = None, inf
    for scheme, system, data in zip(schemes, systems, snapshots, strict=True):
        if (weights := fit_weights(medium, system, data, backend.memory)) is None:
            continue
        model = SurveyModel(
            scheme, correction=build_correction(medium, system.layout, weights, data, on_cells)
        )
        trial = run_trial(medium, model, benchmark.shots, backend)
        if not (trial.model.certificate and trial.model.certificate.certified):
            continue
        error = benchmark.compute_score(trial.traces)
        logger.info("%-9s %s: error %.2g", "tried", model.description, error)
        if error < least:
            best, least = trial, error
        if error <= goal:
            break
    if best is None:
        return None, "No correction was stable"
    lf = run_trial(medium, SurveyModel(best.model.discretization), benchmark.shots, backend)
    if not least < benchmark.compute_score(lf.traces):
        return None, "The learned correction was less accurate than LF in validation"
    return best, None


def _measure_trials(
    medium: SurveyMedium,
    trials: dict[str, Trial],
    benchmark: TraceBenchmark,
    floor: float,
    backend: Backend,
) -> dict[str, Any]:
    """Return the metrics of each of `trials`. No error is below `floor`, the truth's own."""
    metrics: dict[str, Any] = {"error/metric": "traces", "error/reference": floor}
    distinct = {id(trial): trial.model for trial in trials.values()}
    seconds = {
        key: measure_seconds(medium, model, benchmark.shots, backend)
        for key, model in distinct.items()
    }
    for name, trial in trials.items():
        metrics[f"error/test/{name}"] = max(benchmark.compute_errors(trial.traces)[1], floor)
        metrics[f"flops/{name}"] = trial.flops
        metrics[f"seconds/{name}"] = seconds[id(trial)]
        metrics[f"dt/{name}"] = trial.model.dt or None
    metrics["speedup/matched"] = metrics["seconds/matched"] / metrics["seconds/mf"]
    return metrics


def _choose_best(errors: dict[str, float], metrics: dict[str, Any], tolerance: float) -> str:
    """Return the fastest model whose `errors` meet `tolerance`, or else the most accurate."""
    return min(
        ("matched", "mf", "teacher"),
        key=lambda name: (
            max(errors[name], metrics["error/reference"], tolerance),
            metrics[f"seconds/{name}"],
        ),
    )


def _collect_evidence(
    equation: Equation,
    medium: SurveyMedium,
    benchmark: TraceBenchmark,
    trials: dict[str, Trial],
    classical: list[Trial],
) -> dict[str, Array]:
    """Return the report's arrays: the medium, the last test shot's line, and every scheme tried."""
    shots = benchmark.shots
    values = np.broadcast_to(next(iter(equation.media.values()), medium.density), medium.cells)
    evidence = {
        "medium": values[tuple(slice(None, None, ceil(n / PIXELS)) for n in values.shape)],
        "domain": np.array(list(medium.domain.values())),
        "source": shots.sources[-1, 0, :-1],
        "receivers": shots.receivers[-1, RECEIVER_COUNT:, :-1],
        "gather/times": shots.interval * np.arange(shots.wavelets.shape[2]),
        "gather/truth": benchmark.truth[-1, RECEIVER_COUNT:],
    }
    points = defaultdict(list)
    for name, trial in trials.items():
        evidence[f"gather/{name}"] = trial.traces[-1, RECEIVER_COUNT:]
        points[name].append((trial.flops, benchmark.compute_errors(trial.traces)[0]))
    for trial in classical:
        formula = (
            trial.model.description.split(",")[0].replace(" on ", ", ").replace(" coefficients", "")
        )
        points[f"formula/{formula}"].append(
            (trial.flops, benchmark.compute_errors(trial.traces)[0])
        )
    return evidence | {f"frontier/{name}": np.array(rows, float) for name, rows in points.items()}
