"""`python -m mfpl.train`, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import FISHER, ROOT, SHIPPED, assert_succeeds, read_metrics, run_command

import mfpl
from mfpl.experiment.config import drop_unset_values, resolve_settings

SMALL = ["data.train=8", "data.validation=4", "data.test=8"]
QUIET = [*SMALL, "wandb.mode=disabled", "report=false"]
NO_NETWORK = """
import runpy, sys
def refuse(event, arguments):
    remote = event == "socket.connect" and not isinstance(arguments[1], str)
    if remote or event == "socket.getaddrinfo":
        print("NETWORK", arguments, file=sys.stderr)
        raise OSError("no network")
sys.addaudithook(refuse)
runpy.run_module("mfpl.train", run_name="__main__")
"""


def wandb_records(folder):
    """Each offline run below a folder, as the text of its records."""
    viewer = [Path(sys.executable).with_name("wandb"), "leet", "inspect", "--json"]
    files = sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))
    return [
        subprocess.run([*viewer, f], capture_output=True, text=True, check=True).stdout
        for f in files
    ]


def test_the_default_run(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", NO_NETWORK, "equation=advection", "m=80"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        len(done.stdout.splitlines()) < 41
        and "paper's" in done.stdout
        and "wandb sync" in done.stdout
    )
    (folder,) = tmp_path.glob("outputs/*/*")
    for name in (
        "config.yaml",
        "train.log",
        "scheme.json",
        "report.html",
        "checkpoints/best.ckpt",
        "figures/waves.pdf",
        "tables/results.tex",
    ):
        assert (folder / name).stat().st_size
    metrics = json.loads((folder / "metrics.json").read_text())
    assert (metrics["status"], metrics["equation"], metrics["m"], metrics["seed"]) == (
        "ok",
        "advection",
        80,
        0,
    )
    for model in ("lf", "mf", "hf", "teacher", "classical", "matched", "lax_wendroff"):
        assert all(
            metrics[f"{key}/{model}"] > 0
            for key in ("error/test", "error/unseen", "flops", "seconds")
        )
    (record,) = wandb_records(folder)
    for part in ("train/loss", "error/test/mf", "figures/waves", "scheme.json", "fidelity"):
        assert part in record


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("m=0", "m should be greater than or equal to 1"),
        ("m=abc", "'abc'"),
        ("equation=heet", "heet"),
        ("cnn.kernal=3", "kernal"),
        ("fidelity.lf.c=1.1", "stability limit"),
        ("hydra.run.dir=/dev/null/run", "/dev/null"),
    ],
)
def test_bad_input_gets_one_short_message(override, message, tmp_path):
    done = run_command("train", override, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr and len(done.stderr) < 350 and done.stderr.count("\n") == 1


@pytest.mark.parametrize("name", ["train", "report", "simulate", "export", "cache", "dashboard"])
def test_help_shows_examples_and_imports_nothing_heavy(name):
    done = run_command(name, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and f"python -m mfpl.{name}" in done.stdout.split("examples:")[1]
    assert "numpy" not in done.stderr


@pytest.mark.parametrize("name", SHIPPED)
def test_every_preset_resolves_for_every_equation(name):
    for group in ("cnn", "training", "fidelity"):
        for path in (ROOT / "conf" / group).glob("*.yaml"):
            equation = mfpl.equation(
                {"local": "rough_heat", "limiter": "euler"}.get(path.stem, name)
            )
            given = drop_unset_values({"equation": equation, group: {"name": path.stem}})
            assert getattr(resolve_settings(given).settings, group).name != "auto"


def test_a_users_file_wins_over_a_shipped_one_and_may_name_a_solver(tmp_path):
    (tmp_path / "mine/equation").mkdir(parents=True)
    mine = FISHER | {"name": "my heat", "rhs": {"u": "nu * d(u, x, 2)"}}
    (tmp_path / "mine/equation/heat.yaml").write_text(yaml.safe_dump(mine))
    (tmp_path / "solvers.py").write_text(
        "def step(u):\n    return u + 0.2 * (u.roll(1, -1) - 2 * u + u.roll(-1, -1))\n"
    )
    own = ["fidelity.solver=solvers:step", "fidelity.lf.dt=0.05"]
    job = ["-cd", "mine", "equation=heat", "m=19", *own, *QUIET, "hydra.run.dir=run"]
    assert_succeeds(tmp_path, "train", *job)
    metrics = read_metrics(tmp_path)["run"]
    assert (
        metrics["equation"] == "my heat" and metrics["error/test/mf"] < metrics["error/test/lf"] / 5
    )


def test_a_users_file_with_another_ending_is_not_ignored(tmp_path):
    (tmp_path / "equation").mkdir()
    (tmp_path / "equation/heat.yml").write_text(yaml.safe_dump(FISHER))
    done = run_command("train", "-cd", tmp_path, "equation=heat", cwd=tmp_path)
    assert done.returncode == 1 and "rename it to heat.yaml" in done.stderr


def test_two_processes_train_with_ddp_inside_a_parallel_sweep(tmp_path):
    ddp = [
        "-m",
        "training=adam",
        "training.devices=2",
        "training.strategy=ddp",
        "training.epochs=10",
        "training.batch_size=4",
    ]
    done = run_command(
        "train",
        *ddp,
        "equation=heat",
        "m=20",
        *QUIET,
        cwd=tmp_path,
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0, done.stderr
    (metrics,) = read_metrics(tmp_path).values()
    assert metrics["error/test/mf"] < metrics["error/test/lf"]


def test_wandb_needs_no_home_and_keeps_the_scheme_in_the_run(tmp_path):
    env = {"HOME": "/dev/null/home", "WANDB_MODE": "dryrun", "MPLCONFIGDIR": str(tmp_path)}
    job = ["-m", "equation=heat", "m=20", *SMALL, "report=false", "hydra/launcher=basic"]
    done = run_command("train", *job, f"hydra.sweep.dir={'long' * 40}", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    (copy,), (own,) = (
        tmp_path.glob("*/wandb/offline-run-*/files/scheme.json"),
        tmp_path.glob("*/*/scheme.json"),
    )
    assert not copy.is_symlink() and copy.read_bytes() == own.read_bytes()
    assert json.loads((own.parent / "run.json").read_text())["tracking_id"] in copy.parts[-3]
