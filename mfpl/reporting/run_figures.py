"""The figures of one run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfpl.ir import Array, Grid
from mfpl.reporting.axes import add_legend, create_panels, set_log_scale
from mfpl.reporting.page import COLORS, Plot
from mfpl.reporting.record import Run
from mfpl.reporting.summary import MODELS

Evidence = dict[str, Array]
FAMILIES = {
    "central": "#009E73",
    "upwind": "#E69F00",
    "limited": "#8C564B",
    "waves": "#8C564B",
    "weno": "#CC79A7",
    "spectral": "#7B3FA0",
    "implicit": "#555555",
    "upscaled": "#56B4E9",
}
HUGE = 1e30


def _list_compared_models(evidence: Evidence) -> list[str]:
    return [name for name in ("lf", "mf", "matched") if f"miss/{name}" in evidence]


def _slice_middle(values: Array, dims: int) -> Array:
    """Return the first `dims` axes of `values`, at the middle index of every later axis."""
    return np.asarray(values[(..., *(n // 2 for n in values.shape[dims:]))])


def plot_solutions(evidence: Evidence, grid: Grid, field: str) -> Plot:
    """Plot the first test solution's first field, named `field`, and each model's error in it."""
    images = {f"{field}: the truth": ("lf", evidence["solution/truth"][:, 0])}
    images |= {
        f"{MODELS[k]} minus the truth": (k, evidence[f"miss/{k}"][:, 0])
        for k in _list_compared_models(evidence)
    }
    figure, (axes,) = create_panels(1, len(images), 2.5, gap=0.62)
    for k, (ax, (title, (name, values))) in enumerate(zip(axes, images.items(), strict=True)):
        times = evidence[f"times/{name}"]
        span, label = (
            ((times[0], times[-1]), "t")
            if grid.dims == 1
            else (grid.axes[1].span, grid.axes[1].name)
        )
        values = np.ma.masked_invalid(
            values if grid.dims == 1 else _slice_middle(values[-1], 2).T
        ).clip(-HUGE, HUGE)
        size = float(abs(values).max()) or 1.0
        colours = {"cmap": "RdBu_r", "vmin": -size, "vmax": size} if k else {}
        extent = (*grid.axes[0].span, *span)
        image = ax.imshow(
            values, origin="lower", aspect="auto", extent=extent, interpolation="none", **colours
        )
        figure.colorbar(image, ax=ax, format="%.2g", ticks=image.get_clim())
        ax.set(title=title, xlabel=grid.axes[0].name, ylabel="" if k else label)
    when = {1: "over space and time", 2: "at the last time"}.get(
        grid.dims, "at the last time, sliced through the middle"
    )
    return Plot(
        "solutions", f"The first test solution {when}. Each panel has its own colour scale.", figure
    )


def plot_histories(run: Run, evidence: Evidence, grid: Grid) -> Plot:
    """Plot the final state or the spectrum, the error over time, and any training curves."""
    trained = len(run.record.curves) > 1
    figure, (axes,) = create_panels(1, 3 if trained else 2)
    for name in _list_compared_models(evidence):
        style = {"color": COLORS[name], "label": MODELS[name], "marker": ".", "ms": 3}
        axes[1].plot(
            evidence[f"times/{name}"][1:], evidence[f"error/{name}"][1:].clip(1e-17, HUGE), **style
        )
    axes[1].set(title="Relative L2 error", xlabel="t")
    set_log_scale(axes[1])
    (_plot_spectra if "spectrum/truth" in evidence else _plot_last_time)(axes[0], evidence, grid)
    if trained:
        _plot_training(axes[2], run)
    add_legend(figure, *axes)
    caption = (
        " A loss is the squared defect relative to LF's; the error is a free rollout's."
        if trained
        else ""
    )
    return Plot(
        "histories", f"The learned scheme beside LF and the matched classical one.{caption}", figure
    )


def _plot_last_time(ax: Any, evidence: Evidence, grid: Grid) -> None:
    x = grid.axes[0].get_coordinates()
    truth = _slice_middle(evidence["solution/truth"][-1, 0], 1)
    ax.plot(x, truth, color=COLORS["truth"], label="truth")
    for name in _list_compared_models(evidence):
        miss = _slice_middle(evidence[f"miss/{name}"][-1, 0], 1).clip(-HUGE, HUGE)
        ax.plot(x, truth + miss, {"mf": "--", "matched": ":"}.get(name, "-"), color=COLORS[name])
    ax.set(title="At the last time", xlabel=grid.axes[0].name)


def _plot_spectra(ax: Any, evidence: Evidence, _grid: Grid) -> None:
    for name in (
        name for name in ("truth", "lf", "mf", "matched") if f"spectrum/{name}" in evidence
    ):
        power = evidence[f"spectrum/{name}"].clip(1e-14 * evidence["spectrum/truth"].max())
        ax.plot(
            np.arange(1, len(power)), power[1:], color=COLORS[name], label=MODELS.get(name, name)
        )
    ax.set(title="Long-run energy spectrum", xlabel="mode")
    set_log_scale(ax)


def _plot_training(ax: Any, run: Run) -> None:
    styles = {
        "train/loss": ("#999999", "-"),
        "validation/loss": ("#999999", ":"),
        "validation/error": ("#009E73", "-"),
    }
    for key, (colour, line) in styles.items():
        points = [
            (row["epoch"] + 1, row[key]) for row in run.record.curves if 0 < row.get(key, 0) < HUGE
        ]
        ax.plot(*zip(*points, strict=True), color=colour, ls=line, label=key.replace("/", " "))
    ax.set(title="Training", xlabel="epoch")
    set_log_scale(ax)


def plot_work_precision(run: Run, evidence: Evidence) -> Plot:
    """Plot error against FLOPs for the baseline search, and against seconds for the models."""
    figure, ((search, timed),) = create_panels(1, 2, 3.1)
    for family, colour in FAMILIES.items():
        flops, errors = evidence.get(f"frontier/{family}", np.empty((0, 2))).T
        order = [k for k in np.argsort(flops) if 0 < errors[k] < 10]
        if order:
            search.plot(flops[order], errors[order], ".", color=colour, ms=3, alpha=0.4)
            search.step(
                flops[order],
                np.minimum.accumulate(errors[order]),
                where="post",
                color=colour,
                lw=1,
                label=family,
            )
    for name in ("lf", "mf", "hf", "classical", "matched"):
        style = {
            "color": COLORS[name],
            "marker": "*" if name == "mf" else "o",
            "ms": 13 if name == "mf" else 6,
            "ls": "",
        }
        if (point := evidence.get(f"frontier/{name}")) is not None and np.isfinite(point).all():
            search.plot(*point.T, **style)
        if error := run.metrics.get(f"error/test/{name}"):
            timed.plot(run.metrics[f"seconds/{name}"], error, label=MODELS[name], **style)
    search.set(
        title="Every classical scheme tried",
        xlabel="FLOPs per simulation",
        ylabel="validation error",
    )
    timed.set(title="Measured", xlabel="seconds per simulation", ylabel="test error")
    for ax in (search, timed):
        set_log_scale(ax, "xy")
    add_legend(figure, timed, search)
    return Plot(
        "work_precision",
        "Error against cost. Lower left is better; each line is a family's best.",
        figure,
    )


def plot_parameter_errors(evidence: Evidence, names: Sequence[str]) -> Plot:
    """Plot each test trajectory's error against each of the parameters `names`."""
    figure, (axes,) = create_panels(1, len(names))
    for ax, name in zip(axes, names, strict=True):
        values = evidence[f"parameter/{name}"]
        for model in _list_compared_models(evidence):
            errors = evidence[f"by_parameter/{model}"].clip(1e-17, HUGE)
            ax.plot(values, errors, ".", color=COLORS[model], label=MODELS[model])
        ax.set(xlabel=name, title="Test error")
        set_log_scale(ax, "xy" if values.min() > 0 else "y")
    add_legend(figure, *axes)
    return Plot("parameters", "Each test trajectory's error, against its parameters.", figure)


def plot_medium(evidence: Evidence, grid: Grid, field: str) -> Plot:
    """Plot the medium beside the true solution of `field`, with the receivers marked."""
    figure, (axes,) = create_panels(1, 2, 3.6)
    for ax, key, title in zip(
        axes,
        ("medium", "field"),
        ("The medium", f"{field}: the truth, on the coarse cells"),
        strict=True,
    ):
        values = _slice_middle(evidence[key], 2)
        ax.set(title=title, xlabel=grid.axes[0].name)
        if grid.dims == 1:
            ax.plot(
                np.linspace(*grid.axes[0].span, len(values)), values, color=COLORS["truth"], lw=1
            )
            continue
        colours = (
            {"cmap": "RdBu_r", "vmin": -abs(values).max(), "vmax": abs(values).max()}
            if key == "field"
            else {"cmap": "Greys"}
        )
        figure.colorbar(
            ax.imshow(
                values.T, origin="lower", extent=(*grid.axes[0].span, *grid.axes[1].span), **colours
            ),
            ax=ax,
        )
        ax.plot(*evidence["receivers"].T[:2], "v", color=COLORS["hf"], label="receivers")
        ax.set_ylabel(grid.axes[1].name)
    add_legend(figure, *axes)
    return Plot("medium", "The medium, and the first test solution when it is strongest.", figure)


def plot_traces(evidence: Evidence) -> Plot:
    """Plot the time series at each receiver, and the spectra of the truth and the errors."""
    figure, ((*receivers, band),) = create_panels(1, len(evidence["receivers"]) + 1, 2.6, gap=0.45)
    frequency, truth = evidence["frequency"], evidence["by_frequency/truth"]
    for name in ("truth", *_list_compared_models(evidence)):
        style = {
            "color": COLORS[name],
            "label": MODELS.get(name, name),
            "ls": {"mf": "--", "matched": ":"}.get(name, "-"),
        }
        for ax, trace in zip(receivers, evidence[f"traces/{name}"].T, strict=True):
            ax.plot(evidence["traces/times"], trace, **style)
        band.plot(frequency, (evidence[f"by_frequency/{name}"] / truth.max()).clip(1e-7), **style)
    for ax, position in zip(receivers, evidence["receivers"], strict=True):
        ax.set_title(f"At ({', '.join(f'{x:.4g}' for x in position)})", loc="right")
        ax.set_xlabel("t")
        ax.ticklabel_format(axis="y", scilimits=(-2, 3))
    highest = frequency[truth > 1e-4 * truth.max()].max()
    band.set(
        title="Errors by frequency", xlabel="frequency", xlim=(0, min(1.2 * highest, frequency[-1]))
    )
    set_log_scale(band)
    add_legend(figure, band)
    caption = (
        "Traces at the receivers, and the spectra of the truth and of the errors. The gain ends"
        " where MF's error meets LF's."
    )
    return Plot("traces", caption, figure)
