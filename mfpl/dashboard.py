"""Create a W&B workspace that compares runs: error against m and cost, and the architectures.

examples:
  python -m mfpl.dashboard --entity my-team
  python -m mfpl.dashboard --entity my-team --project waves

It needs `wandb login`, the package's `dashboard` extra, and runs that are synced or were online.
"""

from typing import Any

from mfpl.cli.command import build_parser, exit_on_errors
from mfpl.errors import InputError


def build_workspace(entity: str, project: str) -> Any:
    """Return an unsaved W&B workspace that compares the runs of `entity`'s `project`."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError:
        raise InputError('the dashboard needs its extra: pip install ".[dashboard]"') from None
    summary = panels.SummaryMetric

    def build_scatter_plot(key: str, model: str) -> Any:
        x = summary(key)
        y = summary(f"error/test/{model}")
        return panels.ScatterPlot(
            title=f"{model} error against {key}", x=x, y=y, log_x=True, log_y=True
        )

    columns = [
        *(
            panels.ParallelCoordinatesPlotColumn(summary(f"cnn/{key}"))
            for key in ("layers", "kernel", "activation")
        ),
        *(
            panels.ParallelCoordinatesPlotColumn(summary(key), log=True)
            for key in ("flops/mf", "error/validation/mf", "error/test/mf")
        ),
    ]
    sections: dict[str, list[Any]] = {
        "Error against m": [build_scatter_plot("m", model) for model in ("lf", "mf", "hf")],
        "Error against cost": [
            build_scatter_plot(f"{cost}/{model}", model)
            for cost in ("flops", "seconds")
            for model in ("mf", "matched")
        ],
        "Architectures": [panels.ParallelCoordinatesPlot(title="Networks", columns=columns)],
    }
    return spaces.Workspace(
        entity=entity,
        project=project,
        name="mfpl comparison",
        sections=[
            spaces.Section(name=name, panels=plots, is_open=True)
            for name, plots in sections.items()
        ],
    )


@exit_on_errors()
def main() -> None:
    """Save the W&B workspace that the command line specifies, and print its URL."""
    arguments = build_parser("dashboard", __doc__)
    arguments.add_argument("--entity", required=True, help="your W&B user or team")
    arguments.add_argument("--project", default="mfpl")
    given = arguments.parse_args()

    import wandb

    if not wandb.login(prompt=False):
        raise InputError("you are not logged in to W&B; run `wandb login` first")
    try:
        print(build_workspace(given.entity, given.project).save().url)
    except wandb.Error as error:
        raise InputError(f"W&B refused the dashboard: {error}") from None


if __name__ == "__main__":
    main()
