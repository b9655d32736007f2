"""Assemble report.html, and write its tables and figures as files of their own beside it."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure

from mfpl.reporting.files import claim_report
from mfpl.reporting.tables import Table, format_cell
from mfpl.storage import replace_atomically, write_text

COLORS = {
    "truth": "#222222",
    "lf": "#D55E00",
    "lax_wendroff": "#E69F00",
    "mf": "#0072B2",
    "hf": "#009E73",
    "teacher": "#999999",
    "classical": "#CC79A7",
    "matched": "#7B3FA0",
    "matched_local": "#B08FD0",
}
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # users' names stay text
    "savefig.dpi": 130,
}


@dataclass(frozen=True)
class Plot:
    """A captioned figure of a report; `name` is the stem of its files."""

    name: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Section:
    """A report section: tables, plots and paragraphs, and an optional block of code."""

    title: str
    items: Sequence[Table | Plot | str]
    code: str = ""


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the reports' Matplotlib style within the block or the decorated function."""
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        yield


@cache
def _load_template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["shown"] = format_cell
    return environment.get_template("report.html.jinja")


def write_page(
    folder: Path, title: str, verdict: Sequence[str], sections: Sequence[Section]
) -> list[Path]:
    """Write report.html with its tables and figures in `folder`, and return the PNG paths."""
    items, images = [item for section in sections for item in section.items], {}
    names = [
        f"tables/{x.name}.{kind}" for x in items if isinstance(x, Table) for kind in ("csv", "tex")
    ]
    names += [
        f"figures/{x.name}.{kind}" for x in items if isinstance(x, Plot) for kind in ("pdf", "png")
    ]
    claim_report(folder, names)
    for item in items:
        if isinstance(item, Table):
            write_text(folder / "tables" / f"{item.name}.csv", item.format_csv())
            write_text(folder / "tables" / f"{item.name}.tex", item.format_latex())
        elif isinstance(item, Plot):
            for kind in ("pdf", "png"):
                with replace_atomically(
                    path := folder / "figures" / f"{item.name}.{kind}"
                ) as temporary:
                    item.figure.savefig(temporary, format=kind)
            images[item.name] = path
    encoded = {name: base64.b64encode(path.read_bytes()).decode() for name, path in images.items()}
    shown_sections = [section for section in sections if section.items or section.code]
    page = _load_template().render(
        title=title, verdict=verdict, sections=shown_sections, images=encoded
    )
    write_text(folder / "report.html", page)
    return list(images.values())
