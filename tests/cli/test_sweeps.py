"""Sweeps: launchers, failures, kills, the shared cache and W&B."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import assert_succeeds, read_metrics, run_command
from test_commands import QUIET, SMALL, wandb_records

from mfpl.dashboard import build_workspace
from mfpl.data.cache import load_or_compute

IN_TURN = "hydra/launcher=basic"
GRID = ["-m", "equation=heat", "m=20,30", "seed=0,1", *QUIET]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    done = run_command("train", *GRID, f"hydra.sweep.dir={folder}")
    assert (done.returncode, done.stderr) == (0, "")
    return read_metrics(folder)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_sweep_is_completed_by_running_it_again(stop, unbroken, tmp_path):
    arguments = [*GRID, f"hydra.sweep.dir={tmp_path}"]
    process = subprocess.Popen(
        [sys.executable, "-m", "mfpl.train", *arguments], start_new_session=True
    )
    while not any(metrics["status"] == "ok" for metrics in read_metrics(tmp_path).values()):
        assert process.poll() is None
        time.sleep(0.01)
    os.killpg(process.pid, stop)
    assert process.wait() != 0
    finished = [
        tmp_path / name / "scheme.json"
        for name, m in read_metrics(tmp_path).items()
        if m["status"] == "ok"
    ]
    stamps = [path.stat().st_mtime_ns for path in finished]
    assert len(finished) < 4

    assert_succeeds(tmp_path, "train", *arguments, IN_TURN)
    assert read_metrics(tmp_path) == unbroken and len(unbroken) == 4
    assert [path.stat().st_mtime_ns for path in finished] == stamps


def test_a_job_alone_or_through_submitit_equals_the_same_job_in_a_parallel_sweep(
    unbroken, tmp_path
):
    job = ["equation=heat", "m=30", "seed=1", *QUIET]
    assert_succeeds(tmp_path, "train", *job, "hydra.run.dir=alone")
    assert_succeeds(
        tmp_path, "train", "-m", *job, "hydra/launcher=submitit_local", "hydra.sweep.dir=queue"
    )
    first, second = read_metrics(tmp_path).values()
    assert first == second and first in unbroken.values()


def test_failures_are_listed_and_each_job_is_a_wandb_run_of_one_group(tmp_path):
    folder = tmp_path / "my-sweep"
    done = run_command(
        "train",
        "-m",
        "equation=heat",
        "m=0,20,3,30",
        *SMALL,
        "report=false",
        f"hydra.sweep.dir={folder}",
    )
    assert done.returncode == 1
    assert "m should be greater" in done.stderr and "smaller than the stencil" in done.stderr
    assert {m["m"]: m["status"] for m in read_metrics(folder).values()} == {
        0: "failed",
        3: "failed",
        20: "ok",
        30: "ok",
    }
    assert "smaller than the stencil" in (folder / "report.html").read_text()
    records = wandb_records(folder)
    assert all("my-sweep" in record for record in records)
    for part in ("heat m=20", "heat m=30", "tables/errors"):
        assert sum(part in record for record in records) == 1


@pytest.mark.parametrize(
    ("name", "narrowed"),
    [("paper", "sweep.size=coarse,coarsest"), ("precise", "sweep.size=coarsest")],
)
def test_the_shipped_sweeps_compose(name, narrowed, tmp_path):
    assert_succeeds(tmp_path, "train", "-cn", name, narrowed, "equation=heat", *QUIET, IN_TURN)
    found = {
        (metrics["m"], metrics["fidelity/name"]) for metrics in read_metrics(tmp_path).values()
    }
    assert found == ({(40, "paper"), (20, "paper")} if name == "paper" else {(20, "precise")})


def test_the_architecture_sweep_ranks_networks(tmp_path):
    narrowed = ["equation=heat", "cnn.activation=none", "cnn.layers=2"]
    assert_succeeds(tmp_path, "train", "-cn", "architectures", *narrowed, *QUIET, IN_TURN)
    (table,) = tmp_path.rglob("architectures.csv")
    ranked = pd.read_csv(table)
    errors = sorted(metrics["error/validation/mf"] for metrics in read_metrics(tmp_path).values())
    assert ranked["rank"].tolist() == [1, 2] and ranked[
        "validation error"
    ].tolist() == pytest.approx(errors)


def test_the_cache_computes_once_survives_damage_and_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("MFPL_CACHE", str(tmp_path))
    monkeypatch.setenv("MFPL_CACHE_GB", str(250_000 / 2**30))
    calls = []

    def get_value(key):
        return load_or_compute(
            key.ljust(24, "0"), lambda: calls.append(key) or time.sleep(0.02) or np.arange(1e4)
        ).sum()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(get_value, ["aa"] * 4)) == {49_995_000} and calls == ["aa"]
    path = tmp_path / "trajectories" / f"aa{0:022}.npz"
    whole = path.read_bytes()
    for damaged in (whole[:500], b"foreign", whole[:5000] + b"\xff" * 8 + whole[5008:]):
        path.write_bytes(damaged)
        assert get_value("aa") == 49_995_000
    for key in "bcde":
        get_value(key)
    assert sorted(p.stem[0] for p in tmp_path.rglob("*.npz")) == ["c", "d", "e"]
    assert run_command("cache", "--clear").returncode == 0 and not list(tmp_path.rglob("*.npz"))


def test_the_dashboard_uses_keys_that_runs_have(unbroken):
    sections = build_workspace("team", "mfpl").sections
    plotted = [
        metric.name
        for section in sections[:2]
        for panel in section.panels
        for metric in (panel.x, panel.y)
    ]
    plotted += [column.metric.name for column in sections[2].panels[0].columns]
    assert {key for key in plotted if not key.startswith("seconds/")} <= next(
        iter(unbroken.values())
    ).keys()
