"""Figures that compare many runs, the paper's among them."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from mfpl.data.sampled_cases import SampledCases
from mfpl.equations import read_equation
from mfpl.reporting import published
from mfpl.reporting.axes import add_legend, create_panels, set_log_scale
from mfpl.reporting.comparison import Study
from mfpl.reporting.configurations import Configuration, group_by, group_configurations
from mfpl.reporting.page import COLORS, Plot
from mfpl.reporting.record import Run
from mfpl.reporting.summary import MODELS

MAX_PANELS = 6
MARKERS = "s^Dv"  # of the learned schemes, where each can have its own
SETS = {"test": "u1", "unseen": "u2"}


def plot_convergence(studies: Sequence[Study], name: str, caption: str) -> Plot:
    """Plot error against m for each of `studies`, with FLOPs as bars behind."""
    studies = studies[:MAX_PANELS]
    sets = [s for s in SETS if any(study.compute_median(f"error/{s}/mf") for study in studies)]
    figure, axes = create_panels(len(studies), len(sets), height=3.3, gap=0.42)
    for study, row in zip(studies, axes, strict=True):
        for dataset, ax in zip(sets, row, strict=True):
            _plot_errors_and_flops(study, dataset, ax)
    add_legend(figure, axes[0, 0])
    return Plot(name, caption, figure)


def _plot_errors_and_flops(study: Study, dataset: str, ax: Any) -> None:
    bars = ax.twinx()
    models = [m for m in study.models if m not in ("teacher", "matched", "matched_local")]
    for k, model in enumerate(models):
        colour, errors = COLORS[model], study.compute_median(f"error/{dataset}/{model}")
        size = {"ms": 9, "lw": 4} if model == "mf" else {"ms": 4}  # MF often lies under HF
        ax.plot(
            list(errors), list(errors.values()), "o-", color=colour, label=MODELS[model], **size
        )
        ax.vlines(list(errors), *study.compute_range(f"error/{dataset}/{model}"), color=colour)
        paper = [
            study.get_published_value(published.ERRORS, model, m) or np.nan for m in study.by_size
        ]
        if dataset == "test":
            ax.plot(list(study.by_size), paper, "x:", color=colour, lw=1)
        flops = study.compute_median(f"flops/{model}")
        positions = np.array(list(flops)) * 1.09 ** (k - (len(models) - 1) / 2)
        bars.bar(
            positions,
            np.nan_to_num(list(flops.values()), posinf=0),
            positions * 0.08,
            color=colour,
            alpha=0.2,
        )
    set_log_scale(ax, "xy")
    set_log_scale(bars)
    ax.set_xticks(list(study.by_size), list(map(str, study.by_size)))
    ax.set(xlabel="m", ylabel="error", zorder=1, facecolor="none")
    ax.set_title(textwrap.fill(f"{study.label}, {SETS[dataset]}", 50), fontsize=9)
    bars.set_ylabel("FLOPs (bars)")


def plot_costs(runs: Sequence[Run]) -> Plot:
    """Plot the test error of `runs` against FLOPs and seconds, with a row per equation."""
    groups = group_by(runs, lambda run: run.metrics["equation"])[:MAX_PANELS]
    figure, axes = create_panels(len(groups), 2, height=2.8)
    for group, row in zip(groups, axes, strict=True):
        for ax, key, label in zip(row, ("flops", "seconds"), ("FLOPs", "seconds"), strict=True):
            configurations = group_configurations(group)
            for model in (model for model in MODELS if model not in ("teacher", "mf")):
                _plot_means(ax, configurations, key, model, fmt="o", ms=4, label=MODELS[model])
            if len(configurations) <= len(MARKERS) and len(groups) == 1:
                for each, marker in zip(configurations, MARKERS, strict=False):
                    name = textwrap.shorten(f"MF {each.label}", 40)
                    _plot_means(ax, [each], key, "mf", fmt=marker, ms=7, label=name)
            else:
                _plot_means(ax, configurations, key, "mf", fmt="o", ms=4, label="MF")
            set_log_scale(ax, "xy")
            ax.set(
                title=group[0].metrics["equation"],
                xlabel=f"{label} per simulation",
                ylabel="test error",
            )
    add_legend(figure, axes[0, 0])
    caption = (
        "Error against cost; lower left is better. Each point is a configuration's mean, and each"
        " bar one standard deviation over its seeds."
    )
    return Plot("costs", caption, figure)


def _plot_means(
    ax: Any, configurations: Sequence[Configuration], cost: str, model: str, **style: Any
) -> None:
    """Plot the test error of `model` against the metric `cost`, with their spread over seeds."""
    keys = (f"{cost}/{model}", f"error/test/{model}")
    rows = np.array([[each.summarize_metric(k) for k in keys] for each in configurations], float)
    means = rows[..., 0]
    if len(rows := rows[(np.isfinite(means) & (means > 0)).all(1)]):
        (x, x_spread), (y, y_spread) = np.nan_to_num(rows).transpose(1, 2, 0)
        ax.errorbar(x, y, y_spread, x_spread, color=COLORS[model], capsize=2, lw=1, **style)


def plot_state_families(runs: Sequence[Run], name: str, caption: str) -> Plot:
    """Plot one exact solution of each family per run: at t = 0, and dotted at a later time."""
    figure, (axes,) = create_panels(1, len(runs))
    for run, ax in zip(runs, axes, strict=True):
        equation = read_equation(run.record.settings["equation"])
        grid, later = equation.build_grid(255), equation.t_end * (1 if equation.order > 1 else 0.15)
        for (dataset, label), colour in zip(SETS.items(), ("#0072B2", "#D55E00"), strict=True):
            values = SampledCases.draw_set(equation, dataset, 1, 0).evaluate_exact(
                grid, np.array([0, later])
            )[0, :, -1]
            ax.plot(grid.axes[0].get_coordinates(), values[0], color=colour, label=label)
            ax.plot(
                grid.axes[0].get_coordinates(),
                values[1],
                ":",
                color=colour,
                label=f"{label}, later",
            )
        ax.set(title=equation.name, xlabel="x", ylabel=equation.field_names[-1])
    add_legend(figure, axes[0])
    return Plot(name, caption, figure)
