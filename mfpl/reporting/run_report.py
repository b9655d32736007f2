"""The report of one run."""

from pathlib import Path

from mfpl.equations import read_equation
from mfpl.ir import Grid
from mfpl.reporting import run_figures
from mfpl.reporting.explanation import (
    build_modified_equation_table,
    build_stencil_table,
    plot_wave_response,
)
from mfpl.reporting.page import Plot, Section, use_plot_style, write_page
from mfpl.reporting.record import Run
from mfpl.reporting.summary import MODELS, build_results_table
from mfpl.reporting.survey_figures import plot_gathers, plot_survey_costs, plot_survey_medium
from mfpl.reporting.tables import Cell, Table, format_cell
from mfpl.reporting.verdict import build_verdict, get_error
from mfpl.schemes.file import SchemeFile
from mfpl.solvers import Certificate


@use_plot_style()
def write_run_report(run: Run) -> list[Path]:
    """Write report.html in the directory of `run`, and return the paths of its PNG figures."""
    metrics, record = run.metrics, run.record
    title = f"{metrics['equation']}, m = {metrics['m']}"
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    reproduce = Section(
        "Reproduce", [f"Seed {metrics['seed']}; {versions}."], record.launch.command
    )
    if not run.ok:
        return write_page(
            run.folder, title, [f"Status {metrics['status']}: {metrics['message']}"], [reproduce]
        )

    evidence = run.read_evidence()
    if "gather/truth" in evidence:
        return write_page(
            run.folder,
            title,
            build_verdict(run),
            [*_list_survey_sections(run, evidence), reproduce],
        )
    stored = SchemeFile.read(run.folder)
    equation, mf = read_equation(record.settings["equation"]), stored.models["mf"]
    explained: list[Table | Plot] = []
    linear = {name: stored.models[name].solver.linear_step for name in ("lf", "mf", "hf")}
    steps = {name: step for name, step in linear.items() if step}
    if equation.operator and {"lf", "mf"} <= steps.keys():
        explained = [
            build_stencil_table(equation, steps),
            build_modified_equation_table(equation, equation.operator, steps),
            plot_wave_response(equation.operator, steps, evidence["band"]),
        ]
    setup: list[list[Cell]] = [[f"{name}_t", rhs] for name, rhs in stored.rhs.items()]
    setup += [[name, value] for name, value in stored.parameters.items()]
    setup += [
        [MODELS.get(what, what), choice] for what, choice in record.choices.items() if what != "lf"
    ]
    setup += [[f"SHA-256 of {path}", digest] for path, digest in record.checksums.items()]
    costs = [run_figures.plot_work_precision(run, evidence)] if "best" in metrics else []
    costs += [run_figures.plot_parameter_errors(evidence, stored.ranged)] if stored.ranged else []
    sections = [
        Section(
            "Results",
            [build_results_table(run), *costs, Table("setup", "Set-up", ["item", "value"], setup)],
        ),
        Section(
            "Solutions",
            [
                run_figures.plot_solutions(evidence, mf.solver.grid, equation.field_names[0]),
                run_figures.plot_histories(run, evidence, mf.solver.grid),
            ],
        ),
        Section(
            "The medium", _describe_medium(run, evidence, mf.solver.grid, equation.field_names[0])
        ),
        Section("Stability", _describe_stability(mf.certificate) if mf.certificate else []),
        Section("What it learned", explained),
        reproduce,
    ]
    return write_page(run.folder, title, build_verdict(run), sections)


def _list_survey_sections(run: Run, evidence: run_figures.Evidence) -> list[Section]:
    axes = list(run.record.settings["equation"]["domain"])
    setup: list[list[Cell]] = [[MODELS.get(k, k), text] for k, text in run.record.choices.items()]
    costs = plot_survey_costs(evidence, run.metrics["tolerance"])
    table = Table("setup", "Set-up", ["item", "value"], setup)
    return [
        Section("Results", [build_results_table(run), costs, table]),
        Section(
            "A test shot", [plot_survey_medium(evidence, axes), plot_gathers(evidence, axes[0])]
        ),
    ]


def _describe_medium(
    run: Run, evidence: run_figures.Evidence, grid: Grid, field: str
) -> list[Plot | str]:
    if "medium" not in evidence:
        return []
    mf, lf = (format_cell(get_error(run, model, "smooth_start")) for model in ("mf", "lf"))
    limit = (
        "A first state that ignores the medium excites structure below the coarse grid, which no"
        f" weights can hold. From a smooth bump, MF's error is {mf} and LF's {lf}."
    )
    return [
        run_figures.plot_medium(evidence, grid, field),
        run_figures.plot_traces(evidence),
        limit,
    ]


def _describe_stability(certificate: Certificate) -> list[Table | str]:
    if not certificate.grids:
        return [certificate.statement]
    rows: list[list[Cell]] = [
        [
            " x ".join(map(str, g.nodes)),
            f"{g.spectral_radius:.8f}",
            g.transient_growth,
            g.decays_after,
            g.stable,
        ]
        for g in certificate.grids
    ]
    header = ["nodes", "spectral radius", "transient growth", "norm below 1 after steps", "stable"]
    note = (
        "A power with norm below 1 proves that all powers are bounded. "
        "Transient growth is sampled at 1, 2, 4, ... steps."
    )
    return [
        certificate.statement,
        Table("boundaries", "The whole update, with zero boundary values", header, rows, note),
    ]
