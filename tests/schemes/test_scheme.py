"""Loading and running a scheme, from Python and from the command."""

import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray
from helpers import ROOT, build_stencil_step, load_equation, run_command

import mfpl
from mfpl.reporting.record import Run
from mfpl.schemes.file import Model, SchemeFile
from mfpl.solvers import ExplicitSolver

FIXTURE = ROOT / "tests" / "fixtures" / "run_version_1"


@pytest.fixture(scope="module")
def scheme():
    return mfpl.load(FIXTURE)  # advection at m=40, with two time levels


def evaluate_wave(x, t=0.0):
    return np.sin(3 * (x - t))


@pytest.fixture
def doubling(tmp_path):
    step = build_stencil_step(load_equation("burgers").build_grid(15), {0: 2.0, 1: 1e-300})
    SchemeFile(
        "doubling", {"u": "u"}, {}, {"u": (0, 1)}, {"mf": Model(ExplicitSolver("", step))}
    ).write(tmp_path / "scheme.json")
    return tmp_path


def test_format_version_1_opens_whole(scheme, tmp_path):
    assert (scheme.fields, len(scheme.x), scheme.certificate.certified) == (("u",), 42, True)
    np.testing.assert_allclose(
        scheme.simulate(evaluate_wave(scheme.x), 22, evaluate_wave),
        evaluate_wave(scheme.x, 1.0),
        atol=1e-3,
    )
    assert mfpl.load(FIXTURE, "lf").dt == scheme.dt > mfpl.load(FIXTURE / "scheme.json", "hf").dt
    assert Run.read(FIXTURE).record.settings["m"] == 40
    assert run_command("report", shutil.copytree(FIXTURE, tmp_path / "run")).returncode == 0
    scheme.stored.write(tmp_path / "again.json")
    assert SchemeFile.read(tmp_path / "again.json") == scheme.stored


def test_a_single_step_takes_boundary_values_by_sample(scheme):
    u = scheme.simulate(np.zeros((2, 42)), 1, [[[1, 1]], [[9, 9]]])
    assert u[:, 0].tolist() == [1, 9]


def test_format_version_2_opens_whole(tmp_path):
    folder = FIXTURE.with_name("run_version_2")  # advection at m=40, with fidelity=best
    for name, accuracy in (("mf", 1e-4), ("matched", 1e-4), ("best", 1e-4), ("lf", 0.5)):
        scheme = mfpl.load(folder, name)
        u = scheme.simulate(evaluate_wave(scheme.x), round(1 / scheme.dt), evaluate_wave)
        np.testing.assert_allclose(u, evaluate_wave(scheme.x, 1.0), atol=accuracy)
    assert mfpl.load(folder).certificate.certified
    assert run_command("report", shutil.copytree(folder, tmp_path / "run")).returncode == 0


@pytest.mark.parametrize("shape", [(42,), (1, 42), (5, 42), (9, 1, 42), (300,)])
def test_shapes_are_kept_and_the_input_is_not_changed(scheme, shape):
    u0 = np.random.default_rng(0).normal(size=shape)
    copy, u = u0.copy(), scheme.simulate(u0, 6)
    assert u.shape == shape and (u0 == copy).all() and (u[..., [0, -1]] == u0[..., [0, -1]]).all()
    frames = scheme.simulate(u0, 6, save_every=2)
    assert frames.shape == (u0.size // shape[-1], 4, 1, shape[-1])
    assert (frames[:, 0].ravel() == u0.ravel()).all() and (frames[:, -1].ravel() == u.ravel()).all()
    assert not np.shares_memory(scheme.simulate(u0, 0), u0)


def test_boundary_arrays_equal_the_function(scheme):
    table = evaluate_wave(scheme.x[[0, -1]], scheme.dt * np.arange(11)[:, None])
    expected = scheme.simulate(evaluate_wave(scheme.x), 10, evaluate_wave)
    for given in (table[1:], table, table[1:, None], table[None, 1:], table[None, 1:, None]):
        assert (scheme.simulate(evaluate_wave(scheme.x), 10, given) == expected).all()


def test_streaming_equals_one_call(scheme):
    numbers, frames = zip(
        *scheme.stream(evaluate_wave(scheme.x), 203, evaluate_wave, save_every=2), strict=True
    )
    assert np.concatenate(numbers).tolist() == [*range(0, 203, 2), 203]
    assert (
        np.concatenate(frames, 1)
        == scheme.simulate(evaluate_wave(scheme.x), 203, evaluate_wave, 1)[
            :, np.concatenate(numbers)
        ]
    ).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(5), 1), "stencil needs"),
        ((np.ones((2, 2, 42)), 1), "has shape"),
        ((np.r_[np.nan, np.ones(41)], 1), "u0 is not finite"),
        ((np.ones(42) * 1j, 1), "real numbers"),
        ((np.ones(42), -1), "steps must be"),
        ((np.ones(42), 2.5), "steps must be"),
        ((np.ones(42), 5, np.ones((3, 2))), "boundary has shape"),
        ((np.ones(42), 5, lambda x, t: np.ones(3)), "boundary returned"),
        ((np.ones(42), 5, lambda x, t: np.inf), "boundary is not finite"),
    ],
)
def test_bad_arguments_are_refused(scheme, arguments, message):
    with pytest.raises(mfpl.InputError, match=message):
        scheme.simulate(*arguments)


def test_a_blow_up_names_its_step_and_keeps_the_frames(doubling):
    with pytest.raises(mfpl.BlowUpError, match="step 1024 "):
        mfpl.load(doubling).simulate(np.ones(16), 5000)
    np.save(doubling / "u0.npy", np.ones(16))
    done = run_command(
        "simulate",
        doubling,
        "--initial",
        doubling / "u0.npy",
        "--until",
        50,
        "--save-every",
        10,
        "-o",
        doubling / "u.nc",
    )
    assert done.returncode == 1 and "step 1024" in done.stderr
    with xarray.open_dataset(doubling / "u.nc") as data:
        assert data.u[0, -1, 0] == 2.0**1020 and "blew up" in data.status


def test_bad_scheme_files_are_refused(tmp_path):
    text, path = (FIXTURE / "scheme.json").read_text(), tmp_path / "scheme.json"
    cases = {
        text[:2000]: "truncated",
        '{"a": 1}': "not an mfpl scheme",
        "[" * 10**5: "not an mfpl scheme",
        text.replace('"version": 1', '"version": 99'): "version 99",
        text.replace('"op": "sum"', '"op": "print(1)"'): "damaged",
        text.replace('"index": 0', '"index": 99'): "damaged",
    }
    for content, message in cases.items():
        path.write_text(content)
        with pytest.raises(mfpl.InputError, match=message):
            mfpl.load(path)


def test_a_file_with_any_entry_changed_is_refused_or_runs(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(40):
        node = (content := json.loads((FIXTURE / "scheme.json").read_text()))["models"]["lf"][
            "step"
        ]
        while (
            isinstance(
                node[key := rng.choice(list(node) if isinstance(node, dict) else range(len(node)))],
                dict | list,
            )
            and node[key]
        ):
            node = node[key]
        node[key] = rng.choice([-1, 0, 2, "x", None, []])
        (tmp_path / "scheme.json").write_text(json.dumps(content))
        try:
            outcomes.add(mfpl.load(tmp_path, "lf").simulate(np.ones(42), 2).shape)
        except mfpl.InputError:
            outcomes.add("refused")
    assert outcomes == {(42,), "refused"}


FIRST_SIMULATION = f"""
import sys, numpy, mfpl, mfpl.simulate, mfpl.io.initial, mfpl.io.netcdf
print(mfpl.load({str(FIXTURE)!r}, "lf").simulate(numpy.arange(42.0), 1)[1])
assert not {{"torch", "lightning", "hydra", "wandb", "sympy"}} & set(sys.modules)
"""


def test_running_needs_no_training_stack_and_no_working_cache(tmp_path, scheme):
    def run_with_cache(cache):
        done = subprocess.run(
            [sys.executable, "-c", FIRST_SIMULATION],
            env={"MFPL_CACHE": str(cache)},
            capture_output=True,
            text=True,
            check=True,
        )
        assert float(done.stdout) == pytest.approx(1 - scheme.dt / scheme.dx) and not done.stderr

    run_with_cache(tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.suffix in (".nbc", ".nbi", ".py")]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:50])
    run_with_cache(tmp_path)
    run_with_cache(files[0] / "not a folder")


def test_the_command_writes_netcdf_that_it_reads_back(scheme, tmp_path):
    x = scheme.x[0] + scheme.dx * np.arange(60)
    np.savetxt(
        tmp_path / "u0.csv", np.c_[x, evaluate_wave(x)], delimiter=",", header="x,u", comments=""
    )

    def simulate(source, until, target, *more):
        return run_command(
            "simulate",
            FIXTURE,
            "--initial",
            tmp_path / source,
            "--until",
            until,
            "-o",
            tmp_path / target,
            *more,
        )

    assert simulate("u0.csv", 1, "a.nc", "--plot", tmp_path / "a.png").returncode == 0
    assert (
        simulate("a.nc", 1.2, "b.nc", "--frame", -1, "--plot", tmp_path / "b.gif").returncode == 0
    )
    with xarray.open_dataset(tmp_path / "a.nc") as a, xarray.open_dataset(tmp_path / "b.nc") as b:
        np.testing.assert_allclose(
            a.u, scheme.simulate(evaluate_wave(x), 22, save_every=1)[:, :, 0], atol=1e-14
        )
        assert (b.u[:, 0] == a.u[:, -1]).all() and b.t[0] == a.t[-1] == pytest.approx(1)
    assert (tmp_path / "a.png").stat().st_size and (tmp_path / "b.gif").stat().st_size

    np.savez(tmp_path / "fine.npz", x=x / 2, u=evaluate_wave(x))
    refused = simulate("fine.npz", 1, "c.nc")
    assert (
        refused.returncode == 1
        and "holds only for" in refused.stderr
        and not (tmp_path / "c.nc").exists()
    )


def test_masked_values_are_refused(trained):
    scheme = trained("heat", 20).scheme
    with pytest.raises(mfpl.InputError, match="masked"):
        scheme.simulate(np.ma.masked_greater(scheme.x, 3), 1)


@pytest.mark.parametrize(
    ("name", "values"), [("law", {}), ("range", {"v": 1, "nu": 0.01}), ("robin", {})]
)
def test_sweeps_ranges_and_robin_ends_of_version_2_give_what_they_gave(name, values):
    folder = ROOT / "tests/fixtures/schemes_version_2"
    scheme = mfpl.load(folder / f"{name}.json").at(**values)
    u = np.array([1 + 0.1 * np.cos(2 * np.pi * scheme.x)] * len(scheme.fields))
    np.testing.assert_allclose(
        scheme.simulate(u, 3), np.load(folder / "expected.npz")[name], rtol=1e-10
    )


@pytest.mark.parametrize("version", [2, 3])
def test_a_medium_of_each_version_gives_what_it_gave_and_survives_saving(version, tmp_path):
    folder = ROOT / f"tests/fixtures/medium_version_{version}"
    mfpl.load(folder).save(tmp_path / "copy.json")
    for path in (folder, tmp_path / "copy.json"):
        scheme = mfpl.load(path)
        final = scheme.simulate(np.sin(2 * np.pi * scheme.x), 5)
        np.testing.assert_allclose(final, np.load(folder / "expected.npy"), rtol=1e-12)
    (tmp_path / "copy.arrays.npz").unlink()
    with pytest.raises(mfpl.InputError, match=r"copy\.arrays\.npz is missing"):
        mfpl.load(tmp_path / "copy.json")


@pytest.mark.parametrize("name", ["law", "robin"])
def test_the_reference_back_end_agrees_with_the_compiled_one(name):
    path = ROOT / f"tests/fixtures/schemes_version_2/{name}.json"
    compiled, reference = (mfpl.load(path, device=device) for device in ("cpu", "reference"))
    u = np.array([1 + 0.1 * np.cos(2 * np.pi * compiled.x)] * len(compiled.fields))
    until = 2.3 * compiled.dt
    np.testing.assert_allclose(
        reference.simulate(u, until=until), compiled.simulate(u, until=until)
    )
    with pytest.raises(mfpl.InputError, match="choose from cpu, cuda, reference"):
        mfpl.load(path, device="tpu")
