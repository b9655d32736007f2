"""The shipped equations, surveys aside, against the fastest classical scheme as accurate as MF."""

import time

import mfpl
from benchmarks.harness import print_table, train
from mfpl.reporting.tables import Cell
from mfpl.settings import get_shipped_directory

SIZES = {"advection": 40, "heat": 10, "lswe": 10}
HEADER = ["equation", "LF", "MF", "matched", "FLOPs", "time", "stability", "whole run, s", "rival"]


def measure_equation(name: str) -> list[Cell]:
    start = time.perf_counter()
    result = train(name, SIZES.get(name), fidelity="best")
    metrics, seconds = result.metrics, time.perf_counter() - start
    fastest = metrics.get("speedup/rival", "matched")
    errors = [metrics.get(f"error/test/{model}") for model in ("lf", "mf", fastest)]
    baseline, flops = result.scheme.stored.models.get(fastest), metrics.get(f"flops/{fastest}")
    gains = [flops and flops / metrics["flops/mf"], metrics.get("speedup/matched")]
    status = metrics["stability/status"]
    return [name, *errors, *gains, status, seconds, baseline and baseline.solver.description]


def run_benchmark() -> None:
    names = sorted(
        path.stem for path in (get_shipped_directory("conf") / "equation").glob("*.yaml")
    )
    print_table(
        "Test errors, and matched's cost over MF's",
        HEADER,
        [measure_equation(name) for name in names if not mfpl.equation(name).get("sources")],
    )
