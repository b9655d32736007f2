"""The report of a folder of runs."""

from collections.abc import Sequence
from pathlib import Path

from mfpl.reporting import comparison, published
from mfpl.reporting import comparison_figures as figures
from mfpl.reporting.configurations import (
    Configuration,
    build_configuration_table,
    group_configurations,
)
from mfpl.reporting.objective import describe_best_run
from mfpl.reporting.page import Plot, Section, use_plot_style, write_page
from mfpl.reporting.record import Run
from mfpl.reporting.tables import Table, format_cell
from mfpl.reporting.verdict import compare_at_equal_cost, compare_at_equal_error
from mfpl.settings import DEFAULT_OBJECTIVE

PAPER_NETWORK = {
    "form": "node",
    "layers": 2,
    "kernel": 5,
    "channels": 5,
    "activation": "none",
    "module": None,
}
LINES = "Solid lines are ours, crosses the published values, and bars our FLOPs."


@use_plot_style()
def write_sweep_report(
    folder: Path, runs: Sequence[Run]
) -> tuple[list[str], list[Table], list[Path]]:
    """Write the report of `runs` in `folder`; return its verdict lines, tables and PNG paths."""
    done = [run for run in runs if run.ok]
    studies = comparison.group_studies(done)
    configurations = group_configurations([run for run in runs if run.ok or run.record.overrides])
    objective = (done[0].record.settings if done else {}).get("objective", DEFAULT_OBJECTIVE)
    sized = [study for study in studies if len(study.by_size) > 1]
    of_paper = [study for study in sized if study.first.record.paper_setup]
    scalar = [study for study in of_paper if study.first.metrics["equation"] != "lswe"]
    water = [study for study in of_paper if study not in scalar]
    drawn: list[Plot] = [
        figures.plot_convergence(chosen, name, caption)
        for chosen, name, caption in (
            (scalar, "figure_1", f"The paper's Figure 1, redrawn. {LINES}"),
            (water, "figure_2", f"The paper's Figure 2, redrawn. {LINES}"),
            ([s for s in sized if s not in of_paper], "convergence", "Error against grid size."),
        )
        if chosen
    ]
    families = [
        figures.plot_state_families(
            list({s.first.metrics["equation"]: s.first for s in chosen}.values()), name, caption
        )
        for chosen, name, caption in (
            (
                scalar,
                "figure_4",
                "The paper's Figure 4, redrawn: the training family u1 and the unseen u2.",
            ),
            (water, "figure_5", "The paper's Figure 5, redrawn, with our second family."),
        )
        if chosen
    ]
    errors = [
        comparison.build_size_table(
            sized, "error/test", published.ERRORS, "errors", "Test error (the paper's Table 7)"
        ),
        comparison.build_size_table(
            sized, "error/unseen", {}, "unseen_errors", "Error on the unseen family"
        ),
        comparison.build_order_table(sized),
    ]
    flops = comparison.build_size_table(
        sized, "flops", published.FLOPS, "flops", "FLOPs of one simulation (the paper's Table 8)"
    )
    sections = [
        _build_section("Configurations", build_configuration_table(configurations, objective)),
        _build_section("Architectures", comparison.build_architecture_table(done)),
        _build_section("Accuracy", *drawn, *errors),
        _build_section("Cost", *([figures.plot_costs(done)] if done else []), flops),
        _build_section("Solution families", *families),
        _build_section("Runs", comparison.build_run_table(runs, folder)),
    ]
    lines = _summarize_sweep(runs, done) + describe_best_run(done, objective)
    paths = write_page(folder, f"{len(runs)} runs in {folder.resolve().name}", lines, sections)
    return lines, [item for s in sections for item in s.items if isinstance(item, Table)], paths


def _build_section(title: str, *items: Table | Plot) -> Section:
    return Section(title, [item for item in items if not isinstance(item, Table) or item.rows])


def _summarize_sweep(runs: Sequence[Run], done: Sequence[Run]) -> list[str]:
    def count_wins(baseline: str) -> int:
        return sum(compare_at_equal_cost(run, baseline) == "wins" for run in done)

    faster = sum(compare_at_equal_error(run) == "wins" for run in done)
    certified = sum(run.metrics["stability/certified"] for run in done)
    lines = [
        f"{len(done)} of {len(runs)} runs finished. The learned scheme (MF) beats the cheap"
        f" one (LF) in {count_wins('lf')},"
        f" and the best classical scheme with no more FLOPs in {count_wins('classical')};"
        f" at equal error it is the faster in {faster}. {certified} are certified stable."
    ]
    return [*lines, *map(_describe_ranking, comparison.rank_networks(done)[: figures.MAX_PANELS])]


def _describe_ranking(ranking: list[Configuration]) -> str:
    def format_test_error(configuration: Configuration) -> str:
        return f"(test error {format_cell(configuration.summarize_metric('error/test/mf')[0])})"

    best = ranking[0].runs[0]
    line = (
        f"{best.metrics['equation']}, m = {best.metrics['m']}: the best network on validation is "
        f"{comparison.describe_network(best)} {format_test_error(ranking[0])}."
    )
    for rank, each in enumerate(ranking, start=1):
        if all(each.runs[0].metrics.get(f"cnn/{key}") == x for key, x in PAPER_NETWORK.items()):
            return f"{line} The paper's ranks {rank} of {len(ranking)} {format_test_error(each)}."
    return line
