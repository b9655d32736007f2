"""A run as a straight line of stages: data, search, fit, evaluation, record and report."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import OmegaConf
from threadpoolctl import threadpool_limits

from mfpl.evaluation import Problem
from mfpl.experiment.config import RunConfig
from mfpl.experiment.identity import is_paper_setup
from mfpl.experiment.setup import load_problem
from mfpl.families.base import StudyResult
from mfpl.reporting.record import EVIDENCE, Metrics, Run, build_labels
from mfpl.reporting.tracking import track_run
from mfpl.schemes.arrays import write_arrays
from mfpl.schemes.file import FILE_NAME
from mfpl.settings import Settings
from mfpl.storage import claim_files, write_text

if TYPE_CHECKING:
    from mfpl.experiment.preparation import Preparation
    from mfpl.training.fit import FitResult


NO_VALID_EPOCH = "No correction was stable and better than LF in every field in validation"


def run_stages(config: RunConfig, run: Run, callbacks: Sequence[Any]) -> None:
    """Write the files of `run`, and fill in its metrics and record. `callbacks` are Lightning's."""
    if run_study := config.family.get_study():
        _record_settings(run, config.settings)
        with track_run(config.settings.wandb, run) as tracker:
            _save_study(run, run_study(config.equation, config.settings))
            tracker.log_results(run.metrics, _write_report(run), run.folder / FILE_NAME)
        return
    with _measure_seconds(run, "data"):
        problem = load_problem(config)

    # torch and Lightning take seconds to import: bad input has failed by now.
    from mfpl.experiment.preparation import prepare_training
    from mfpl.training.fit import train_model

    with threadpool_limits(config.settings.training.threads):  # now torch's pools too
        with _measure_seconds(run, "choice"):
            preparation = prepare_training(config, problem)
        _record_preparation(run, preparation)
        with track_run(config.settings.wandb, run) as tracker:
            result = train_model(
                preparation.plan, run.folder / "checkpoints", tracker.run, callbacks
            )
            _evaluate_and_save(run, preparation, result)
            tracker.log_results(run.metrics, _write_report(run), run.folder / FILE_NAME)


@contextmanager
def _measure_seconds(run: Run, stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    run.metrics[f"seconds/{stage}"] = time.perf_counter() - started


def _record_settings(run: Run, settings: Settings) -> None:
    run.record.settings = settings.model_dump()
    write_text(run.folder / "config.yaml", OmegaConf.to_yaml(run.record.settings))


def _save_study(run: Run, result: StudyResult) -> None:
    result.write_scheme(run.folder / FILE_NAME)
    write_arrays(run.folder / EVIDENCE, result.evidence)
    run.record.choices = result.choices
    run.record.write(run.folder)
    run.metrics.update(result.metrics)
    run.metrics.update(_compute_payback(run.metrics), status="ok", message="")


def _record_preparation(run: Run, preparation: Preparation) -> None:
    settings, problem, record = preparation.config.settings, preparation.problem, run.record
    _record_settings(run, settings)
    record.paper_setup = is_paper_setup(settings)
    record.checksums = problem.checksums
    record.split_in_time = problem.split_in_time
    run.metrics.update(build_labels(record.settings), m=problem.lf.grid.axes[0].m)
    if settings.data.save:
        _save_trajectories(problem, run.folder)


def _evaluate_and_save(run: Run, preparation: Preparation, result: FitResult) -> None:
    """Fall back if held-out states reject the correction; then measure and store every model."""
    from mfpl.experiment.measurement import Evaluation
    from mfpl.experiment.scheme_builder import SchemeBuilder

    config, problem, plan = preparation.config, preparation.problem, preparation.plan
    builder = SchemeBuilder(config, problem)
    evaluation = Evaluation(builder, preparation.baseline_search, config.settings.tolerance)
    mf = plan.model.build_solver()
    error = result.validation_error
    rejection = NO_VALID_EPOCH if error is None else evaluation.find_rejection_reason(mf)
    if rejection:
        mf = plan.model.build_fallback(problem.lf)
        error = plan.validator.compute_error(mf)
    ranges = () if rejection else plan.model.training_ranges
    stored = evaluation.evaluate_models(mf, ranges, preparation.baselines)
    stored.write(run.folder / FILE_NAME)
    write_arrays(run.folder / EVIDENCE, evaluation.evidence)
    descriptions = {name: model.solver.description for name, model in stored.models.items()}
    run.record.choices = problem.choices | descriptions
    run.record.curves = result.curves
    run.record.write(run.folder)
    run.metrics.update(evaluation.metrics, corrected=not rejection, rejection=rejection)
    run.metrics.update({"error/validation/mf": error, "seconds/fit": result.curves[-1]["seconds"]})
    run.metrics.update(_compute_payback(run.metrics), status="ok", message="")


def _write_report(run: Run) -> list[Path]:
    if not run.record.settings["report"]:
        return []
    from mfpl.reporting.run_report import write_run_report

    return write_run_report(run)


def _compute_payback(results: Metrics) -> Metrics:
    """Return the number of simulations that repay the training time, as a metric; {} if none do."""
    saved = (results.get("speedup/matched", 0) - 1) * results["seconds/mf"]
    spent = sum(results[f"seconds/{part}"] for part in ("data", "choice", "fit"))
    return {"speedup/payback": round(spent / saved) + 1} if saved > 0 else {}


def _save_trajectories(problem: Problem, folder: Path) -> None:
    from mfpl.io.netcdf import open_netcdf_writer

    names = (problem.equation.name, problem.equation.field_names)
    files = {
        "trajectories/train.nc": problem.train,
        "trajectories/validation.nc": problem.validation,
    }
    claim_files(folder, files)
    for name, data in files.items():
        columns = () if data.forcing is None else data.forcing.T
        parameters = dict(zip(problem.equation.forcing, columns, strict=True))
        with open_netcdf_writer(folder / name, *names, data.grid, len(data), parameters) as append:
            append(data.times, data.values)
