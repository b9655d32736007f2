"""Train the gallery's equations, print who wins, and redraw the pictures."""

import re
import time
from pathlib import Path

import yaml
from matplotlib.figure import Figure

from benchmarks.harness import print_table, train
from mfpl.ir import Array
from mfpl.reporting.page import COLORS
from mfpl.schemes.scheme import Scheme

DOCS = Path(__file__).parent.parent / "docs"
COMPARED = {"lf": "LF", "mf": "MF", "matched": "baseline"}


def read_equations() -> list[dict]:
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / "gallery.md").read_text(), re.DOTALL)
    return [equation for equation in map(yaml.safe_load, blocks) if "sources" not in equation]


def plot_result(evidence: dict[str, Array], scheme: Scheme, path: Path) -> None:
    """In 1D over space and time; in 2D at the last time."""
    truth, axes = evidence["solution/truth"][:, 0], scheme.grid.axes
    figure = Figure((10, 2.5), layout="constrained")
    panels = figure.subplots(1, 4, sharey=True)
    times = evidence["times/mf"]
    span = (times[0], times[-1]) if len(axes) == 1 else axes[1].span
    size = abs(evidence["miss/lf"][:, 0]).max()
    images = {
        f"{scheme.fields[0]}: the truth": (truth, {}),
        **{
            f"{label} minus the truth": (
                evidence[f"miss/{name}"][:, 0],
                {"cmap": "RdBu_r", "vmin": -size, "vmax": size},
            )
            for name, label in COMPARED.items()
        },
    }
    for ax, (title, (values, colours)) in zip(panels, images.items(), strict=True):
        shown = values if len(axes) == 1 else values[-1].T
        image = ax.imshow(
            shown, origin="lower", aspect="auto", extent=(*axes[0].span, *span), **colours
        )
        ax.set(title=title, xlabel=axes[0].name)
        ax.locator_params(nbins=3)
        if ax in (panels[0], panels[-1]):
            figure.colorbar(image, ax=ax, format="%.2g")
    panels[0].set_ylabel("t" if len(axes) == 1 else axes[1].name)
    figure.savefig(path, dpi=90)


def draw_profiles(evidence: dict[str, Array], scheme: Scheme, path: Path) -> None:
    """A conservation law has few frames: the first and the last."""
    truth, figure = evidence["solution/truth"][:, 0], Figure((7.5, 2.5), layout="constrained")
    ax = figure.subplots()
    ax.plot(scheme.x, truth[0], ":", color="grey", label="at first")
    ax.plot(scheme.x, truth[-1], color="black", label="the truth")
    for name, label in COMPARED.items():
        found = truth[-1] + evidence[f"miss/{name}"][-1, 0]
        ax.plot(scheme.x, found, "x" if name == "matched" else ".", color=COLORS[name], label=label)
    ax.set(xlabel="x", ylabel=scheme.fields[0])
    figure.legend(loc="outside right", frameon=False)
    figure.savefig(path, dpi=90)


def run_benchmark() -> None:
    rows = []
    for equation in read_equations():
        started, result = time.perf_counter(), train(equation)
        drawn = draw_profiles if result.scheme.solver.is_adaptive else plot_result
        drawn(
            result.run.read_evidence(), result.scheme, DOCS / "gallery" / f"{equation['name']}.png"
        )
        keys = ("error/test/lf", "error/test/mf", "speedup/matched")
        baseline = result.run.record.choices.get(result.metrics.get("speedup/rival"))
        rows.append(
            [
                equation["name"],
                *map(result.metrics.get, keys),
                baseline,
                time.perf_counter() - started,
            ]
        )
    print_table(
        "The gallery",
        ["equation", "LF's error", "MF's error", "speed-up", "baseline", "seconds"],
        rows,
    )
