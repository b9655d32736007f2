"""A sweep as a study: one row per configuration, and an objective for each job."""

import json
import math
import shutil

import pandas as pd
import pytest
from helpers import ROOT, assert_succeeds
from test_commands import QUIET

from mfpl import InputError
from mfpl.reporting.configurations import build_configuration_table, group_configurations
from mfpl.reporting.objective import get_objective
from mfpl.reporting.record import Launch, Record, Run, find_runs


def build_run(overrides, chosen_steps=1, **metrics):
    settings = {"fidelity": {"steps": chosen_steps}}
    record = Record(identity="", launch=Launch(), overrides=overrides, settings=settings)
    return Run(ROOT, {"status": "ok", **metrics}, record)


def test_the_table_agrees_with_pandas(tmp_path):
    job = ["-m", "equation=heat", "m=20", "seed=0,1,2", "cnn.kernel=3,5", "hydra.sweep.dir=sweep"]
    output = assert_succeeds(tmp_path, "train", *job, *QUIET, "hydra/launcher=basic")
    runs = pd.DataFrame(json.loads(p.read_text()) for p in tmp_path.glob("sweep/*/metrics.json"))
    table = pd.read_csv(tmp_path / "sweep/tables/configurations.csv")
    assert table["cnn.kernel"].tolist() == [3, 5] and table["seed_count"].tolist() == [3, 3]
    for name, values in runs.groupby("cnn/kernel")["error/test/mf"].agg(["mean", "std"]).items():
        assert table[f"error/test/mf/{name}"].tolist() == pytest.approx(values.tolist())
    assert len(pd.read_csv(tmp_path / "sweep/tables/architectures.csv")) == 2
    best = min(find_runs(tmp_path), key=lambda run: run.metrics["error/validation/mf"])
    assert f"is {best.folder.name}" in output


def test_only_what_the_user_set_makes_a_row():
    flux = {"cnn": {"name": "flux", "layers": 3}}
    runs = [
        build_run(flux | {"seed": 0}, chosen_steps=2, error=1.0),
        build_run(flux | {"seed": 1, "wandb": {"mode": "online"}}, chosen_steps=4, error=3.0),
        build_run(flux | {"seed": 2}, status="failed"),
        build_run({"cnn": {"name": "fno", "arguments": {"modes": 4}}}, error=5.0),
    ]
    table = build_configuration_table(group_configurations(runs), "error")
    assert table.header[:5] == ["cnn", "seed_count", "failed_count", "error/mean", "error/std"]
    expected = [["flux", 2, 1, 2, math.sqrt(2)], ["fno", 1, 0, 5, None]]
    assert [row[:5] for row in table.rows] == expected


def test_an_edited_network_is_another_configuration():
    runs = [build_run({"cnn": {"module": "a:B"}, "inputs": digest}) for digest in "xyx"]
    assert [len(each.runs) for each in group_configurations(runs)] == [2, 1]


def test_runs_without_recorded_overrides_are_grouped(tmp_path):
    for name in ("a", "b"):
        shutil.copytree(ROOT / "tests/fixtures/run_version_2", tmp_path / name)
    assert [len(each.runs) for each in group_configurations(find_runs(tmp_path))] == [2]


def test_the_objective_of_a_failure_is_the_worst():
    failed, finished = build_run({}, status="failed"), build_run({}, **{"seconds/mf": 2.0})
    assert get_objective(failed, "error/test/mf") == math.inf
    assert get_objective(failed, "speedup/matched") == -math.inf
    assert get_objective(finished, "seconds/mf") == 2
    with pytest.raises(InputError, match="choose from seconds/mf"):
        get_objective(finished, "second/mf")
