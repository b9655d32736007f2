"""`python -m mfpl.survey`, and media in SEG-Y."""

import numpy as np
import pytest
import segyio
import xarray
from helpers import load_equation, run_preloaded
from test_survey import (
    INTERVAL,
    RECEIVERS,
    RICKER,
    SOURCE,
    UNIFORM,
    compute_errors,
    compute_green_traces,
)

from mfpl import InputError
from mfpl.io.acquisition import read_geometry, read_wavelets

ROWS = [f"receiver,,{x},{z}" for x, z in RECEIVERS]
GEOMETRY = "\n".join(["kind,shot,x,z", "source,7,213.7,91.3", "source,9,100,100", *ROWS, ""])


@pytest.fixture
def job(trained, tmp_path):
    (tmp_path / "shots.csv").write_text(GEOMETRY)
    return [trained(UNIFORM).folder, "--geometry", "shots.csv", "--interval", INTERVAL]


def test_segy_holds_greens_function_and_the_geometry(job, tmp_path):
    job += ["--wavelet", "ricker:10", "-o", "shots.sgy", "--plot", "shot.png"]
    for _ in range(2):
        assert run_preloaded(tmp_path, "survey", *job)[0] == 0
    with segyio.open(tmp_path / "shots.sgy", ignore_geometry=True) as file:
        assert (file.tracecount, segyio.tools.dt(file)) == (8, 4000)
        header, field = file.header[1], segyio.TraceField
        assert header[field.FieldRecord] == 7
        assert header[field.GroupX] / -header[field.SourceGroupScalar] == pytest.approx(333.3)
        traces = file.trace.raw[:4][:, :200]
    assert compute_errors(traces, compute_green_traces(SOURCE, RECEIVERS)).max() < 0.02
    assert (tmp_path / "shot.png").exists() and not list(tmp_path.glob(".shots*"))


def test_an_array_fires_a_measured_wavelet_with_its_delays(job, tmp_path):
    rows = ["kind;shot;x;z;delay;amplitude", "source;0;213,7;91,3;;", "source;0;250;80;0,02;-2"]
    rows += [row.replace(",", ";").replace(".", ",") for row in ROWS]
    (tmp_path / "shots.csv").write_text("\n".join(rows))
    np.savetxt(tmp_path / "wavelet.txt", np.c_[INTERVAL * np.arange(200), RICKER], header="t w")
    status, output = run_preloaded(
        tmp_path, "survey", *job, "--wavelet", "wavelet.txt", "-o", "u.nc"
    )
    assert status == 0, output
    expected = compute_green_traces(SOURCE, RECEIVERS)
    expected -= 2 * compute_green_traces([250, 80], RECEIVERS, np.roll(RICKER, 5))
    traces = xarray.load_dataset(tmp_path / "u.nc").u.values[0, :, :200]
    assert compute_errors(traces, expected).max() < 0.03


def test_finished_shots_survive_a_failure(job, tmp_path, monkeypatch):
    from mfpl.cli import shots
    from mfpl.survey import _parse_arguments

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["", *map(str, job), "--wavelet", "ricker:10", "-o", "u.nc"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shots, "write_traces", lambda *_: 1 / 0)
        shots.run_survey(_parse_arguments())
    monkeypatch.delattr(shots.SurveyScheme, "simulate_traces")
    shots.run_survey(_parse_arguments())
    assert xarray.load_dataset("u.nc").shot.values.tolist() == [7, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--wavelet", "ricker:20", "-o", "u.nc"], "above max_frequency"),
        (["--wavelet", "ricker:10", "-o", "model.sgy"], "will not replace"),
        (["--wavelet", "ricker:10", "-o", "u.nc", "--shots", "5:9"], "selects none"),
        (["--wavelet", "absent.csv", "-o", "u.nc"], "no such file"),
    ],
)
def test_a_bad_job_names_the_cause_and_loses_nothing(arguments, message, job, tmp_path):
    (tmp_path / "model.sgy").write_text("a medium")
    status, output = run_preloaded(tmp_path, "survey", *job, *arguments)
    assert status == 1 and message in output and "Traceback" not in output
    assert (tmp_path / "model.sgy").read_text() == "a medium"


@pytest.mark.parametrize(
    "text",
    [
        "Line 4, 2026\n\n" + GEOMETRY.upper().replace(",", "\t"),
        "\ufeff" + GEOMETRY.replace("\n", "\r\n\r\n").replace("x,z", "X (m),Z (m)"),
        GEOMETRY.replace(",", ";").replace(".", ","),
    ],
)
def test_a_geometry_reads_as_people_save_it(text, tmp_path):
    (tmp_path / "shots.csv").write_text(text, encoding="utf-8")
    geometry = read_geometry(tmp_path / "shots.csv", ["x", "z"], None)
    assert geometry.sources[0, 0].tolist() == SOURCE.tolist()
    assert geometry.receivers.tolist() == [RECEIVERS.tolist()] * 2


def test_a_schedule_has_a_title_and_jumps(tmp_path):
    (tmp_path / "rates.csv").write_text("Well 3\nday,rate\n0,500\n10,500\n10,0\n")
    times, rates = read_wavelets(tmp_path / "rates.csv", None)
    assert times.tolist() == [0, 10, 10] and rates.tolist() == [[500, 500, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [("t,w\nn/a,5\n1,3\n2,0\n", "line 2, column 1"), ("t\n0\n1\n", "column of times and one")],
)
def test_a_bad_wavelet_table_names_the_cause(text, message, tmp_path):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_wavelets(tmp_path / "w.csv", None)


def test_a_medium_in_segy_has_a_trace_for_each_x(tmp_path):
    speed = np.random.default_rng(0).uniform(1.5, 4, (14, 10)).astype(np.float32)
    segyio.tools.from_array2D(str(tmp_path / "vp.sgy"), speed, format=5)
    media = {"c": {"path": tmp_path / "vp.sgy", "scale": 1000}}
    equation = load_equation(UNIFORM | {"parameters": None, "media": media})
    np.testing.assert_array_equal(equation.media["c"], 1000 * speed.astype(float))
