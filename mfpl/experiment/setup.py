"""The data stage: generate or read a run's trajectories."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

from mfpl.evaluation import Problem
from mfpl.experiment.config import RunConfig
from mfpl.experiment.estimate import log_estimate
from mfpl.experiment.generated_data import build_generated_problem
from mfpl.reporting.summary import FIDELITIES

log = logging.getLogger("mfpl")


def load_problem(config: RunConfig) -> Problem:
    """Return the problem of `config`, and log what was chosen for it."""
    log.info(FIDELITIES)
    log_choices(config.family.describe_equation(config.equation))
    problem = build_problem(config, partial(log_estimate, config))
    log_choices(problem.choices)
    return problem


def build_problem(
    config: RunConfig, report_work: Callable[[float], None] = lambda _: None
) -> Problem:
    """Return the training data and the benchmarks of `config`, from a teacher or from files.

    `report_work` gets the FLOPs of the data as soon as they are known.
    """
    if config.settings.data.name == "generated":
        return build_generated_problem(config, report_work)
    from mfpl.experiment.file_data import build_file_problem  # its libraries are slow to import

    return build_file_problem(config, report_work)


def log_choices(choices: Mapping[str, str]) -> None:
    """Log one line for each label in `choices`."""
    for label, choice in choices.items():
        log.info("%-9s %s", label, choice)
