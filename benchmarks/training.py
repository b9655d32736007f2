"""`training=fast` against Algorithm 1."""

from math import inf

from benchmarks.harness import print_table, train

ROUND_OFF = 1e-12  # errors below it count as equal


def compare_modes(equation: str, m: int) -> None:
    train(equation, m)  # compiles the kernels
    results = [train(equation, m, training=name) for name in ("paper", "fast")]
    best = max(results[0].metrics["error/validation/mf"], ROUND_OFF)
    rows = []
    for result in results:
        curves, metrics = result.run.record.curves, result.metrics
        reached = [row["seconds"] for row in curves if row.get("validation/error", inf) <= best]
        keys = ("error/test/lf", "error/test/mf", "error/validation/mf", "stability/certified")
        rows.append([metrics["training/name"], *map(metrics.get, keys), min(reached, default=None)])
    slow, quick = (row[-1] for row in rows)
    header = ["training", "LF", "test", "validation", "certified", "seconds", "ratio"]
    title = f"Time to the best validation error of training=paper: {equation}, m={m}"
    print_table(title, header, [[*rows[0], None], [*rows[1], quick and slow / quick]])


def run_benchmark() -> None:
    for case in (("heat", 40), ("advection", 80), ("lswe", 20)):
        compare_modes(*case)
