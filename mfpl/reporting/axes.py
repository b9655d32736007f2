"""Figure layout by fixed margins and plain tick labels; Matplotlib's automatic ones are slow."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

WIDTH, LEGEND = 10.0, 0.3  # inches


def create_panels(
    rows: int, columns: int, height: float = 2.9, gap: float = 0.3
) -> tuple[Figure, Any]:
    """Return a figure and its axes, shaped (rows, columns).

    `height` is in inches per row, and `gap` is the column spacing as a fraction of a panel's width.
    """
    figure = Figure((WIDTH, total := height * rows + LEGEND))
    top, bottom = 1 - 0.35 / total, (0.5 + LEGEND) / total
    margins = {
        "left": 0.075,
        "right": 0.94,
        "top": top,
        "bottom": bottom,
        "wspace": gap,
        "hspace": 0.42,
    }
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins)
    for ax in axes.flat:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure, axes


def add_legend(figure: Figure, *axes: Any) -> None:
    """Add the labelled lines of `axes` to `figure` as one legend row below the panels."""
    entries = {
        label: line
        for ax in axes
        for line, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, loc="lower center", ncols=max(len(entries), 1), borderaxespad=0.1
    )


def set_log_scale(ax: Any, which: str = "y") -> None:
    """Make the axes `which` ("x", "y" or "xy") of `ax` logarithmic, with plain tick labels."""
    for name in which:
        getattr(ax, f"set_{name}scale")("log")
        axis = getattr(ax, f"{name}axis")
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(numticks=6, subs=(1, 2, 5) if high < 50 * low else (1,)))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(_format_tick))


def _format_tick(value: float, _position: int) -> str:
    return (
        f"{value:g}"
        if 0.01 <= value <= 1000
        else f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-").replace("e+0", "e")
    )
