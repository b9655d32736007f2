"""Kills, signals and a full disk: no false success, and nothing lost."""

import json
import os
import resource
import signal
import time

import numpy as np
import pytest
from helpers import FEW, read_metrics, run_as_main, run_command, start_process
from test_commands import QUIET, SMALL

import mfpl
from mfpl.training.checkpoints import Checkpoints

ADAM = {"data": FEW, "training": {"name": "adam", "epochs": 4}, "report": False}


def train(folder):
    mfpl.fit("heat", 20, folder=folder, **ADAM)


def wait_for(path, process):
    while not path.exists():
        assert process.is_alive() or path.exists()
        time.sleep(0.002)


def test_a_run_killed_at_any_moment_resumes_to_the_same_scheme(tmp_path):
    train(tmp_path / "whole")
    process = start_process(train, tmp_path / "timed")
    wait_for(tmp_path / "timed", process)
    start = time.perf_counter()
    process.join()
    duration, unfinished = time.perf_counter() - start, 0

    for k, share in enumerate(np.random.default_rng(0).uniform(0, 1, 10)):
        process = start_process(train, folder := tmp_path / str(k))
        wait_for(folder, process)
        time.sleep(share * duration)
        process.kill()
        process.join()
        for path in folder.glob("*.json"):
            json.loads(path.read_text())
        for path in folder.glob("checkpoints/*.ckpt"):
            Checkpoints().load_checkpoint(path)
        if read_metrics(folder).get(folder.name, {}).get("status") != "ok":
            assert process.exitcode == -signal.SIGKILL
            unfinished += 1
        train(folder)
        assert mfpl.load(folder).model == mfpl.load(tmp_path / "whole").model
    assert unfinished


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_training_is_an_interruption(stop, tmp_path):
    endless = ["equation=heat", "m=20", "training=adam", "training.epochs=100000"]
    process = start_process(
        run_as_main, tmp_path, "mfpl.train", *endless, *QUIET, "hydra.run.dir=run"
    )
    wait_for(tmp_path / "run/checkpoints/last.ckpt", process)
    os.kill(process.pid, stop)
    process.join()
    assert process.exitcode == 130 and read_metrics(tmp_path)["run"]["status"] == "interrupted"
    assert "Traceback" not in (tmp_path / "output.txt").read_text()


def with_little_room(size_limit, *arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
    run_as_main(*arguments)


@pytest.mark.parametrize("size_limit", [6_000, 60_000])  # ends at a checkpoint, or in the report
def test_a_full_disk_fails_the_run_until_there_is_room(size_limit, tmp_path):
    arguments = (tmp_path, "mfpl.train", "equation=heat", "m=20", *SMALL, "wandb.mode=disabled")
    arguments += ("hydra.run.dir=run",)
    (process := start_process(with_little_room, size_limit, *arguments)).join()
    assert process.exitcode == 1 and read_metrics(tmp_path)["run"]["status"] == "failed"
    assert (tmp_path / "output.txt").read_text().endswith("File too large\n")
    assert not list(tmp_path.rglob("*.part")) and not (tmp_path / "run/report.html").exists()
    (process := start_process(run_as_main, *arguments)).join()
    assert process.exitcode == 0 and read_metrics(tmp_path)["run"]["status"] == "ok"


def test_a_full_disk_leaves_an_earlier_simulation_whole(trained, tmp_path):
    np.save(tmp_path / "u.npy", np.sin(np.arange(4000) / 9))
    arguments = (
        str(trained("heat", 20).folder),
        "--initial",
        "u.npy",
        "-o",
        "u.nc",
        "--boundary",
        "hold",
        "--until",
    )
    assert run_command("simulate", *arguments, 0.1, cwd=tmp_path).returncode == 0
    before = (tmp_path / "u.nc").read_bytes()
    (
        process := start_process(
            with_little_room, 10**6, tmp_path, "mfpl.simulate", *arguments, "9"
        )
    ).join()
    assert process.exitcode == 1 and (tmp_path / "u.nc").read_bytes() == before
    assert (tmp_path / "output.txt").read_text().count("\n") == 1
