"""The metric by which a search ranks runs."""

import math
from collections.abc import Sequence

from mfpl.errors import InputError
from mfpl.reporting.record import Run
from mfpl.reporting.tables import format_cell

MAXIMIZED = ("speedup/", "horizon/")


def get_objective(run: Run, key: str) -> float:
    """Return the metric `key` of `run`; after a failure or a blow-up, the worst value."""
    value = run.metrics.get(key) if run.ok else None
    if isinstance(value, int | float):
        return float(value)
    numeric = [name for name, x in run.metrics.items() if isinstance(x, float)]
    if run.ok and not (key.startswith(MAXIMIZED) or run.metrics.get(key, 0) is None):
        raise InputError(f"objective is {key!r}; choose from {', '.join(numeric)}")
    return -math.inf if key.startswith(MAXIMIZED) else math.inf


def describe_best_run(runs: Sequence[Run], key: str) -> list[str]:
    """Return a line that names the best of `runs` by the metric `key`, if they are comparable."""
    ranked = [run for run in runs if run.ok and run.metrics.get(key) is not None]
    if len(ranked) < 2 or len({run.metrics["equation"] for run in ranked}) > 1:
        return []
    best = (max if key.startswith(MAXIMIZED) else min)(ranked, key=lambda run: run.metrics[key])
    name = f" ({best.record.launch.name})" if best.record.launch.name else ""
    return [
        f"The best run by {key} is {best.folder.name}{name}, with {format_cell(best.metrics[key])}."
    ]
