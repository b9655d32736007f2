"""Format a table as terminal text, CSV or LaTeX, with its text escaped for each format."""

import csv
import io
import math
from dataclasses import dataclass

Cell = str | float | int | bool | None
LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def format_cell(cell: Cell) -> str:
    """Return `cell` as display text: "-" for None, and three significant digits for floats."""
    if cell is None:
        return "-"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, str):
        return " ".join(cell.split())
    if not math.isfinite(cell):
        return "blew up"
    if cell == 0 or (isinstance(cell, int) and abs(cell) < 10**7):
        return str(int(cell))
    return f"{cell:.3g}" if 0.01 <= abs(cell) < 1000 else f"{cell:.2e}"


@dataclass(frozen=True)
class Table:
    """A titled table of a report, with an optional explanatory note."""

    name: str  # of its files
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""

    @property
    def _lines(self) -> list[list[Cell]]:
        return [list(self.header), *self.rows]

    def drop_empty_columns(self) -> Table:
        """Return the table without the columns in which every cell is None."""
        kept = [k for k in range(len(self.header)) if any(row[k] is not None for row in self.rows)]
        rows = [[row[k] for k in kept] for row in self.rows]
        return Table(self.name, self.title, [self.header[k] for k in kept], rows, self.note)

    def format_text(self) -> str:
        """Return the table as aligned plain text."""
        lines = [[format_cell(cell) for cell in row] for row in self._lines]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(
                [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:], strict=True)]
            )
            for line in lines
        )

    def format_csv(self) -> str:
        """Return the table as CSV, with text escaped that a spreadsheet would run as a formula."""

        def escape_formula(
            cell: Cell,
        ) -> Cell:  # a spreadsheet would run text that starts like a formula
            formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
            return f"'{cell}" if formula else cell

        csv.writer(text := io.StringIO()).writerows(map(escape_formula, row) for row in self._lines)
        return text.getvalue()

    def format_latex(self) -> str:
        """Return the table as a LaTeX `tabular` environment."""
        header, *rows = (
            " & ".join(format_cell(cell).translate(LATEX) for cell in row) + r" \\"
            for row in self._lines
        )
        columns = "l" + "r" * (len(self.header) - 1)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", ""])
