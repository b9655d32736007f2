"""Tables that compare many runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

import numpy as np

from mfpl.reporting import published
from mfpl.reporting.configurations import Configuration, group_by, group_configurations
from mfpl.reporting.record import INPUTS, Run
from mfpl.reporting.summary import MODELS
from mfpl.reporting.tables import Cell, Table
from mfpl.reporting.verdict import get_error

STABILITY = {
    "certified": "certified",
    "unstable": "NOT stable",
    "unproved": "not certified",
    "bounded": "bounded in long runs",
    "unbounded": "NOT bounded",
}
NETWORK = ("form", "layers", "kernel", "channels", "activation", "history")


@dataclass(frozen=True)
class Study:
    """Runs that differ only in grid size and seed."""

    label: str
    by_size: dict[int, list[Run]]

    @property
    def first(self) -> Run:
        """Return the first run at the smallest grid size."""
        return next(iter(self.by_size.values()))[0]

    @property
    def models(self) -> list[str]:
        """Return the names of the models that were measured at any grid size."""
        return [
            m
            for m in MODELS
            if any(f"flops/{m}" in runs[0].metrics for runs in self.by_size.values())
        ]

    def compute_median(self, key: str) -> dict[int, float]:
        """Return the median over seeds of the metric `key`, by grid size m."""
        values = {
            m: [r.metrics[key] for r in runs if key in r.metrics]
            for m, runs in self.by_size.items()
        }
        return {
            m: median_high(np.inf if x is None else x for x in v) for m, v in values.items() if v
        }

    def compute_range(self, key: str) -> tuple[list[float], list[float]]:
        """Return the least and the largest `key` over seeds, for each size of `compute_median`."""
        values = [
            [r.metrics.get(key) or np.nan for r in self.by_size[m]]
            for m in self.compute_median(key)
        ]
        return [np.min(v) for v in values], [np.max(v) for v in values]

    def get_published_value(self, table: published.Table, model: str, m: int) -> float | None:
        """Return the paper's value for `model` at size `m`, or None outside the paper's set-up."""
        return (
            published.get_published_value(table, self.first.metrics["equation"], model, m)
            if self.first.record.paper_setup
            else None
        )

    def fit_order(self, key: str) -> float | None:
        """Return the slope of the log of error `key` against log dx; None with under two sizes."""
        errors = {m: e for m, e in self.compute_median(key).items() if 0 < e < np.inf}
        if len(errors) < 2:
            return None
        return float(np.polyfit(-np.log1p(list(errors)), np.log(list(errors.values())), 1)[0])


def group_studies(runs: Sequence[Run]) -> list[Study]:
    """Group `runs` into studies, each labelled with the settings that distinguish it."""
    result = []
    for same_equation in group_by(runs, lambda run: run.metrics["equation"]):
        for configuration in group_configurations(same_equation, "m", "data.coarsen"):
            label = f"{same_equation[0].metrics['equation']} {configuration.label}".strip()
            sizes = group_by(
                sorted(configuration.runs, key=lambda run: run.metrics["m"]),
                lambda run: run.metrics["m"],
            )
            result.append(Study(label, {runs[0].metrics["m"]: runs for runs in sizes}))
    return result


def build_size_table(
    all_studies: Sequence[Study], key: str, paper: published.Table, name: str, title: str
) -> Table:
    """Return a table of the metric `key` by model and grid size, beside the `paper` values."""
    sizes = sorted({m for study in all_studies for m in study.by_size})
    rows: list[list[Cell]] = []
    for study in all_studies:
        for model in study.models:
            if measured := study.compute_median(f"{key}/{model}"):
                cells = [
                    (measured.get(m), study.get_published_value(paper, model, m)) for m in sizes
                ]
                rows.append(
                    [study.label, MODELS[model], *(cell for pair in cells for cell in pair)]
                )
    header = ["equation", "model", *(label for m in sizes for label in (f"m={m}", "paper's"))]
    return Table(name, title, header, rows).drop_empty_columns()


def build_order_table(all_studies: Sequence[Study]) -> Table:
    """Return a table of each model's fitted convergence order, beside the paper's."""
    rows: list[list[Cell]] = []
    for study in (study for study in all_studies if len(study.by_size) > 1):
        equation = study.first.metrics["equation"] if study.first.record.paper_setup else ""
        for model in (
            model
            for model in study.models
            if model not in ("teacher", "classical", "matched", "matched_local")
        ):
            u1, u2 = published.ORDERS.get((equation, model), (None, None))
            measured = [study.fit_order(f"error/{name}/{model}") for name in ("test", "unseen")]
            rows.append([study.label, MODELS[model], measured[0], u1, measured[1], u2])
    header = ["equation", "model", "test (u1)", "paper's", "unseen (u2)", "paper's"]
    note = "The slope of log error against log dx."
    return Table(
        "orders", "Fitted orders (the paper's Table 9)", header, rows, note
    ).drop_empty_columns()


def describe_network(run: Run) -> str:
    """Return a one-line description of the network architecture of `run`."""
    if run.metrics.get("cnn/module"):
        cnn = run.record.settings["cnn"]
        arguments = (f"{name} {value}" for name, value in cnn.get("arguments", {}).items())
        return ", ".join([cnn["module"].split(":")[-1], *arguments])
    text = "{}, {} layers, kernel {}, {} channels, {}, history {}"
    return text.format(*(run.metrics[f"cnn/{key}"] for key in NETWORK))


def describe_stability(run: Run) -> str:
    """Return the stability status of `run` as a short phrase."""
    return STABILITY[run.metrics["stability/status"]]


def rank_networks(runs: Sequence[Run]) -> list[list[Configuration]]:
    """Return configurations that differ only in their network, by mean validation error."""
    others = group_configurations(runs, "cnn", INPUTS)
    rankings = (group_configurations(other.runs) for other in others)
    return [
        sorted(ranking, key=lambda each: each.summarize_metric("error/validation/mf")[0] or 0)
        for ranking in rankings
        if len(ranking) > 1
    ]


def build_architecture_table(runs: Sequence[Run]) -> Table:
    """Return a table of the networks of `runs`, ranked by mean validation error."""
    errors = (f"error/{name}/mf" for name in ("validation", "test", "unseen"))
    keys = (*errors, "seconds/fit", "flops/mf")
    rows: list[list[Cell]] = [
        [
            each.runs[0].metrics["equation"],
            each.runs[0].metrics["m"],
            rank,
            " or ".join(dict.fromkeys(map(describe_network, each.runs))),
            *(each.summarize_metric(key)[0] for key in keys),
            " or ".join(dict.fromkeys(map(describe_stability, each.runs))),
        ]
        for ranking in rank_networks(runs)
        for rank, each in enumerate(ranking, start=1)
    ]
    header = [
        "equation",
        "m",
        "rank",
        "network",
        "validation error",
        "test error",
        "unseen error",
        "fit seconds",
        "FLOPs",
        "stability",
    ]
    note = (
        "Means over seeds. Validation measures against the teacher, and the test against the truth."
    )
    return Table("architectures", "Networks, ranked by validation error", header, rows, note)


def build_run_table(runs: Sequence[Run], folder: Path) -> Table:
    """Return a table with a row per run, failed ones first, and paths relative to `folder`."""
    swept = {run.folder: c.label for c in group_configurations(runs) for run in c.runs}
    labels = ("status", "equation", "m", "seed", "fidelity/name", "training/name")
    rows: list[list[Cell]] = [
        [
            str(run.folder.relative_to(folder)),
            swept[run.folder],
            *map(run.metrics.get, labels),
            *(get_error(run, model) for model in ("lf", "mf", "classical")),
            run.metrics.get("speedup/matched"),
            run.metrics.get("seconds/fit"),
            describe_stability(run) if run.ok else run.metrics["message"],
        ]
        for run in sorted(runs, key=lambda run: run.ok)
    ]
    header = [
        "run",
        "settings",
        *(label.removesuffix("/name") for label in labels),
        "LF",
        "MF",
        "classical",
        "speed-up",
        "fit seconds",
        "remark",
    ]
    return Table("runs", "Every run, with its test errors", header, rows)
