"""Whole commands, each in a new process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import create_directory, print_table
from mfpl.reporting.tables import Cell

FIRST_SIMULATION = "import mfpl; s = mfpl.load('advection'); s.simulate(s.x, 43, 'hold')"
# From a small process: a child's peak memory starts at its parent's size.
MEMORY_MONITOR = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_benchmark() -> None:
    home, rows = create_directory(), list[list[Cell]]()

    def measure_command(name: str, *arguments: str, cache: Path | None = None) -> None:
        env = os.environ | {"MFPL_CACHE": str(cache or create_directory())}
        line = [sys.executable, "-c", MEMORY_MONITOR, sys.executable, *arguments]
        seconds, peak = subprocess.check_output(line, cwd=home, env=env).split()
        rows.append([name, "warm" if cache in used else "cold", float(seconds), int(peak) >> 10])
        used.add(cache or home)

    used, cache, train = set[Path](), create_directory(), ("-m", "mfpl.train")
    for folder in ("advection", "again"):
        arguments = ("equation=advection", "m=80", f"hydra.run.dir={folder}")
        measure_command("train advection m=80", *train, *arguments, cache=cache)
    measure_command("import lightning alone", "-c", "import lightning", cache=cache)
    measure_command("train heat m=160", *train, "equation=heat", "m=160")
    for sweep in ("paper", "precise", "architectures"):
        measure_command(f"-cn {sweep}", *train, "-cn", sweep, f"hydra.sweep.dir={sweep}")

    runs = sorted((home / "paper").glob("*/run.json"))
    for k in range(500):  # the paper's runs, as if over many seeds
        source, copy = runs[k % len(runs)].parent, home / "many" / str(k)
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("figures", "*.html"))
        metrics = json.loads((copy / "metrics.json").read_text())
        (copy / "metrics.json").write_text(json.dumps(metrics | {"seed": k // len(runs)}))
    measure_command("report on 500 runs", "-m", "mfpl.report", "many")

    cache = create_directory()
    for _ in range(2):
        measure_command("import, load and simulate", "-c", FIRST_SIMULATION, cache=cache)
    np.save(home / "u0.npy", np.sin(np.arange(100_000) / 5))
    arguments = (
        "advection",
        "--initial",
        "u0.npy",
        "--until",
        "200",
        "-o",
        "u.nc",
        "--boundary=hold",
    )
    measure_command("simulate 1e5 nodes to NetCDF", "-m", "mfpl.simulate", *arguments, cache=cache)
    measure_command("train --help", *train, "--help")
    print_table("Commands", ["", "cache", "seconds", "largest process, MB"], rows)
