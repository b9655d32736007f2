"""A scheme as C, Fortran or NumPy source: the kernels' own loops, in that language's template."""

import re
import textwrap
from pathlib import Path

import jinja2

from mfpl.backends.codegen import dialects
from mfpl.backends.codegen.loops import write_dirichlet_values, write_margin, write_step
from mfpl.backends.codegen.writer import CodeWriter, list_geometry_names, list_size_names
from mfpl.errors import InputError
from mfpl.schemes.binding import widen_range
from mfpl.schemes.file import Model, SchemeFile

# Per language: its dialect, and its line continuation marker.
LANGUAGES = {
    "c": (dialects.C, ""),
    "fortran": (dialects.FORTRAN, " &"),
    "numpy": (dialects.NUMPY, " \\"),
}
WIDTH = 92


def generate_source(stored: SchemeFile, name: str, language: str) -> str:
    """Return the source code of the model `name` in `language`: "c", "fortran" or "numpy"."""
    model, dirichlet = stored.get_model(name), stored.dirichlet
    if not (steps := model.solver.steps):
        local = (
            "; --model local is the best scheme that can be" if name in ("best", "matched") else ""
        )
        raise InputError(
            f"this scheme cannot be exported: {model.solver.unsupported_reason}{local}"
        )
    (dialect, continuation), step, grid = LANGUAGES[language], steps[0], steps[0].grid
    functions = {
        key: write_step(CodeWriter(dialect, grid.dims), part, bool(dirichlet.formula))
        for key, part in zip(("step", "start"), steps, strict=False)
    }
    if dirichlet.formula:
        functions["move_ends"] = write_dirichlet_values(
            CodeWriter(dialect, grid.dims), dirichlet.formula
        )

    margins = {f"margin{k}": margin for k, margin in enumerate(stored.admissible)}
    for key, margin in margins.items():
        functions[key] = write_margin(CodeWriter(dialect, grid.dims), margin.step)
    other_grid = stored.find_other_grid(name)
    halo = max(part.halo for part in steps)

    def wrap_line(line: str) -> str:
        indent = " " * (len(line) - len(line.lstrip()) + 4)
        whole_terms = re.sub(r" (?![-+] )(?<=\S )(?<!, )", "\0", line)  # break before + and - only
        parts = textwrap.wrap(
            whole_terms,
            WIDTH,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return f"{continuation}\n".join(parts).replace("\0", " ")

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(number=dialect.format_number, wrapped=wrap_line)
    return environment.get_template(f"{language}.jinja").render(
        header=_build_header(stored, model),
        functions=functions,
        margins=margins,
        other_shape=other_grid.shape if other_grid else None,
        step=step,
        axes=grid.axes,
        sizes=list_size_names(grid.dims),
        geometry=list_geometry_names(grid.dims),
        halo=halo,
        arrays=step.build_static_planes(halo)[grid.dims :].ravel().tolist(),
        forcing=list(stored.forcing),
        limits=[
            (k, *widen_range(stored.forcing[name]))
            for k, name in enumerate(stored.forcing)
            if name in stored.ranged
        ],
        fewest=model.solver.min_nodes,
        work_planes=max(grid.dims, *(code.work_planes for code in functions.values())),
        positional=step.positional or bool(dirichlet.formula or margins),
        has_ends=grid.computed < grid.size,
        dirichlet=dirichlet,
    )


def _build_header(stored: SchemeFile, model: Model) -> list[str]:
    """Return the header comment's lines, escaping characters that could end a comment."""
    solver = model.solver
    ranges = (f"{k} from {a:.6g} to {b:.6g}" for k, (a, b) in stored.training_range.items())
    nodes = " x ".join(map(str, solver.grid.shape)) if solver.steps[0].arrays else "any number of"
    paragraphs = [
        f'A scheme for "{stored.equation}", written by mfpl: {solver.description}.',
        *(f"  {name}_t = {rhs}" for name, rhs in stored.rhs.items()),
        *(f"  {name} = {value}" for name, value in stored.parameters.items()),
        *(
            f"d{a.name} = {a.dx!r}, with"
            f" {' and '.join(dict.fromkeys(map(a.describe_end, (0, 1))))} ends."
            for a in solver.grid.axes
        ),
        f"dt = {solver.dt!r}. It holds for these spacings only, on {nodes} nodes.",
        "A step may have any length `dt`: it is made of as many sweeps as the waves need."
        if solver.is_adaptive
        else "",
        "A parameter beyond its range is refused, in C and Fortran with the status 4."
        if stored.ranged
        else "",
        f"`parameters` are, in this order: {', '.join(stored.forcing)}." if stored.forcing else "",
        "A state must be finite" + "".join(f", with {m.text}" for m in stored.admissible) + ".",
        "Values are cell averages." if solver.grid.averages else "",
        f"Training range: {'; '.join(ranges)}.",
        "Beyond it the correction fades to the cheap scheme." if model.training_ranges else "",
        f"Stability: {model.certificate.statement}" if model.certificate else "",
        _describe_default_boundary(stored) if solver.grid.computed < solver.grid.size else "",
    ]
    escaped = (
        re.sub(
            r"[^ -~]|[\\?]|(?<=\*)/|(?<=/)\*",
            lambda m: f"<{ord(m[0]):x}>",
            re.sub(r"\s", " ", text),
        )
        for text in paragraphs
    )
    return [line for text in escaped for line in textwrap.wrap(text, WIDTH, subsequent_indent="  ")]


def _describe_default_boundary(stored: SchemeFile) -> str:
    own = "" if stored.dirichlet.anywhere else ", on the learned number of nodes only"
    return {
        "held": "Without `boundary`, Dirichlet ends keep their initial values.",
        "formula": f"Without `boundary`, Dirichlet ends follow the equation's formula{own}.",
        "given": "The Dirichlet values move, and differ between solutions: `boundary` is required.",
    }[stored.dirichlet.source]
