"""The figures of a survey: its medium, a shot gather, and error against cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mfpl.ir import Array
from mfpl.reporting.axes import add_legend, create_panels, set_log_scale
from mfpl.reporting.page import COLORS, Plot, use_plot_style
from mfpl.storage import replace_atomically

CLIP_PERCENTILE = 99


def plot_survey_medium(evidence: dict[str, Array], axes: Sequence[str]) -> Plot:
    """Return the medium with the test shot's source and its line of receivers."""
    figure, ((ax,),) = create_panels(1, 1, 4.0)
    values, domain = evidence["medium"], evidence["domain"]
    ax.set_xlabel(axes[0])
    if values.ndim == 1:
        ax.plot(
            np.linspace(domain[0, 0], domain[0, 1], len(values)),
            values,
            color=COLORS["truth"],
            lw=1,
        )
        ax.axvline(evidence["source"][0], color=COLORS["lf"], label="source")
    else:
        values = values[:, values.shape[1] // 2] if values.ndim == 3 else values
        image = ax.imshow(values.T, extent=(*domain[0], *domain[-1][::-1]), cmap="Greys")
        figure.colorbar(image, ax=ax)
        ax.plot(*evidence["receivers"].T[[0, -1]], "v", ms=3, color=COLORS["mf"], label="receivers")
        ax.plot(*evidence["source"][[0, -1]], "*", ms=12, color=COLORS["lf"], label="source")
        ax.set_ylabel(axes[-1])
    add_legend(figure, ax)
    return Plot("medium", "The medium, and the test shot that is shown below.", figure)


def plot_gathers(evidence: dict[str, Array], axis: str) -> Plot:
    """Return the true gather of one test shot, MF's, and the errors of MF and LF."""
    truth = evidence["gather/truth"]
    panels = {
        "The truth": truth,
        "MF": evidence["gather/mf"],
        "MF minus the truth": evidence["gather/mf"] - truth,
        "LF minus the truth": evidence["gather/lf"] - truth,
    }
    figure, (axes,) = create_panels(1, len(panels), 3.8, gap=0.12)
    span = evidence["receivers"][[0, -1], 0]
    for ax, (title, gather) in zip(axes, panels.items(), strict=True):
        _show_gather(ax, gather, truth, span, evidence["gather/times"])
        ax.set(title=title, xlabel=axis)
        ax.label_outer()
    return Plot("gathers", "One test shot on a line of receivers, all on one colour scale.", figure)


def plot_survey_costs(evidence: dict[str, Array], tolerance: float) -> Plot:
    """Return the validation error against the FLOPs of every scheme that was tried."""
    figure, ((ax,),) = create_panels(1, 1, 3.6)
    prefix = "frontier/formula/"
    for key in (key for key in evidence if key.startswith(prefix)):
        rows = evidence[key][np.argsort(evidence[key][:, 0])]
        ax.plot(*rows[rows[:, 1] > 0].T, ".-", lw=1, label=key.removeprefix(prefix))
    ax.plot(*evidence["frontier/mf"].T, "*", ms=14, color=COLORS["mf"], label="MF")
    ax.axhline(tolerance, color=COLORS["teacher"], ls=":", label="tolerance")
    ax.set(xlabel="FLOPs per shot", ylabel="validation error")
    set_log_scale(ax, "xy")
    ax.legend(fontsize=8)
    return Plot("work_precision", "Error against cost. Lower left is better.", figure)


@use_plot_style()
def save_gather(path: Path, gather: Array, times: Array, title: str, signature: str) -> None:
    """Write a picture of `gather`, shaped (receivers, samples), with `signature` as its creator."""
    figure = Figure((7, 5), layout="constrained")
    ax = figure.subplots()
    figure.colorbar(_show_gather(ax, gather, gather, (0.5, len(gather) + 0.5), times))
    ax.set(title=title, xlabel="receiver")
    with replace_atomically(path) as temporary:
        figure.savefig(temporary, format=path.suffix.lower()[1:], metadata={"Creator": signature})


def _show_gather(ax: Any, gather: Array, reference: Array, span: Any, times: Array) -> Any:
    limit = float(np.percentile(abs(reference), CLIP_PERCENTILE)) or 1.0
    ax.set_ylabel("t")
    extent = (span[0], span[1] + 1e-12 * abs(span[1]), times[-1], times[0])
    return ax.imshow(gather.T, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit, extent=extent)
