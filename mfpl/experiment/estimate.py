"""The time that a run will take, from the size of its data."""

import logging

from mfpl.experiment.config import RunConfig

FLOP_RATE = 2e10  # per second on two cores, roughly
log = logging.getLogger("mfpl")


def log_estimate(config: RunConfig, work: float) -> None:
    """Log the expected time of a default run on two cores, whose data takes `work` FLOPs."""
    settings, family = config.settings, config.family
    if settings.training.name == "fast":
        seconds: float = family.fit_seconds[len(config.equation.axes)]
        seconds *= 2 if config.equation.ranges else 1.5 if settings.tolerance else 1
        total = float(f"{seconds + family.data_time_factor * work / FLOP_RATE:.2g}")
        log.info("%-9s about %.0f s", "estimate", total)
