"""A run's closing table."""

from dataclasses import replace

from mfpl.reporting import published
from mfpl.reporting.record import Run
from mfpl.reporting.tables import Cell, Table
from mfpl.reporting.verdict import get_error

MODELS = {
    "lf": "LF",
    "lax_wendroff": "Lax-Wendroff",
    "mf": "MF",
    "hf": "HF",
    "teacher": "teacher",
    "classical": "classical",
    "matched": "matched",
    "matched_local": "matched, local",
}
FIDELITIES = (
    "LF is the cheap scheme, MF is LF with the learned correction, and HF a higher-order scheme."
)
BASELINES = (
    "The teacher made the training data. Of the textbook schemes that were searched, `classical`"
    " is the most accurate with no more floating-point operations (FLOPs) than MF, and `matched`"
    " the fastest that is as accurate as MF."
)
COLUMN_NOTES = {
    "unseen error": "The unseen error is on a second family of initial states.",
    "Courant": "A Courant number is the number of cells that the fastest wave crosses in one step.",
}
ERROR_MEASURES = {
    "paper": "The error is absolute, at the last time: its mean over samples, then its maximum.",
    "traces": "The error is relative, in L2 over the traces of a shot, averaged over the shots.",
    "relative_l1": "The error is relative, in L1 over the rollout, per sample and field, averaged.",
    "relative_l2": "The error is relative, in L2 over the whole rollout, averaged over samples.",
}


def build_results_table(run: Run) -> Table:
    """Return a table of the error and cost of each model of `run`."""
    metrics = run.metrics

    def build_row(model: str) -> list[Cell]:
        cell = (metrics["equation"] if run.record.paper_setup else "", model, metrics["m"])
        flops = published.get_published_value(published.FLOPS, *cell)
        return [
            MODELS[model],
            get_error(run, model),
            published.get_published_value(published.ERRORS, *cell),
            get_error(run, model, "unseen"),
            metrics.get(f"horizon/{model}"),
            metrics.get(f"spectrum/{model}"),
            metrics.get(f"courant/{model}"),
            None if "courant/lf" in metrics else metrics.get(f"dt/{model}"),
            metrics[f"flops/{model}"],
            flops and int(flops),
            metrics[f"seconds/{model}"],
        ]

    header = [
        "model",
        "test error",
        "paper's",
        "unseen error",
        "horizon",
        "spectrum error",
        "Courant",
        "time step",
        "FLOPs",
        "paper's",
        "seconds",
    ]
    rows = [build_row(model) for model in MODELS if f"flops/{model}" in metrics]
    table = Table("results", "Error and cost", header, rows).drop_empty_columns()
    measure = ERROR_MEASURES[metrics["error/metric"]]
    note = (
        f"{FIDELITIES} {explain_table(table)} {measure} FLOPs and seconds are for one simulation."
    )
    return replace(table, note=note)


def explain_table(table: Table) -> str:
    """Return the sentences that define the baselines and the unusual columns of `table`."""
    return " ".join([BASELINES, *(COLUMN_NOTES[x] for x in table.header if x in COLUMN_NOTES)])
