"""Group runs by what the user set, and summarize each group over its seeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from mfpl.reporting.record import INPUTS, Run
from mfpl.reporting.tables import Cell, Table
from mfpl.settings import WITHOUT_EFFECT

METRICS = (
    "error/validation/mf",
    "error/test/mf",
    "error/unseen/mf",
    "error/test/lf",
    "error/test/best",
    "flops/mf",
    "seconds/mf",
    "seconds/fit",
    "speedup/matched",
)


def group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return `items` in groups of equal `key`, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _flatten_settings(value: Any, key: str = "") -> Iterator[tuple[str, Cell]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten_settings(inner, f"{key}.{name}")
    else:
        yield key[1:], str(value) if isinstance(value, list) else value


def select_user_settings(run: Run, *ignored: str) -> dict[str, Cell]:
    """Return what the user set for `run`, by dotted key, without the seed and the `ignored` keys.

    A preset's name has the key of its group. An older run recorded only its resolved settings,
    among which `fidelity=best` has chosen the network and the step.
    """
    ignored += (*WITHOUT_EFFECT, "report", "seed")
    if not run.record.overrides and run.metrics.get("fidelity/name") == "best":
        ignored += ("cnn", "fidelity.steps", "fidelity.base")
    prefixes = tuple(f"{key}." for key in ignored)
    return {
        key.removesuffix(".name"): value
        for key, value in _flatten_settings(run.record.overrides or run.record.settings)
        if not f"{key}.".startswith(prefixes)
    }


@dataclass(frozen=True)
class Configuration:
    """Runs with the same settings. `swept` holds those that distinguish them from the others."""

    swept: dict[str, Cell]
    runs: list[Run]

    @property
    def label(self) -> str:
        """The swept settings, as on a command line."""
        return " ".join(f"{k}={v}" for k, v in self.swept.items() if v is not None)

    def summarize_metric(self, key: str) -> tuple[float | None, float | None]:
        """Return the mean and the sample's standard deviation of `key` over the finished runs."""
        values = [run.metrics[key] for run in self.runs if run.ok and key in run.metrics]
        if None in values:  # an error after a blow-up, or a cost that is unknown
            return (math.inf if key.startswith("error/") else None), None
        return (fmean(values) if values else None), (stdev(values) if len(values) > 1 else None)


def group_configurations(runs: Sequence[Run], *ignored: str) -> list[Configuration]:
    """Return `runs` in groups that differ only in the seed and the `ignored` keys."""
    groups = group_by(runs, lambda run: frozenset(select_user_settings(run, *ignored).items()))
    rows = [select_user_settings(group[0], *ignored) for group in groups]

    def count_distinct(*keys: str) -> int:
        return len({tuple(map(row.get, keys)) for row in rows})

    # A key of a group is not swept if the group's preset determines it.
    swept = [
        key
        for key in sorted({key for row in rows for key in row} - {INPUTS})
        if count_distinct(key) > 1
        and (
            "." not in key
            or count_distinct(group := key.split(".")[0]) < count_distinct(group, key)
        )
    ]
    swept += [INPUTS] * (count_distinct(*swept) < len(rows))
    pairs = zip(rows, groups, strict=True)
    configurations = (
        Configuration({key: row.get(key) for key in swept}, own) for row, own in pairs
    )
    return sorted(configurations, key=_get_sort_key)


def _get_sort_key(configuration: Configuration) -> list[tuple[str, float]]:
    values = configuration.swept.values()
    return [("", v) if isinstance(v, int | float) else (str(v), 0) for v in values]


def build_configuration_table(configurations: Sequence[Configuration], *metrics: str) -> Table:
    """Return a row per configuration, with the mean and spread of `METRICS` and `metrics`."""
    keys = list(dict.fromkeys((*metrics, *METRICS)))
    rows: list[list[Cell]] = [
        [
            *configuration.swept.values(),
            sum(run.ok for run in configuration.runs),
            sum(not run.ok for run in configuration.runs),
            *(value for key in keys for value in configuration.summarize_metric(key)),
        ]
        for configuration in configurations
    ]
    swept = configurations[0].swept if configurations else {}
    statistics = (f"{key}/{statistic}" for key in keys for statistic in ("mean", "std"))
    header = [*swept, "seed_count", "failed_count", *statistics]
    note = "Means and sample standard deviations over the seeds that finished."
    return Table("configurations", "Each configuration, over its seeds", header, rows, note)
