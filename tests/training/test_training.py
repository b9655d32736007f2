"""The training modes, Algorithm 1's bookkeeping, and resuming."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import FEW, FISHER, build_random_model, load_equation
from lightning.pytorch.callbacks import LambdaCallback

import mfpl
from mfpl.data.trajectories import Trajectories
from mfpl.families.nonlinear.single_steps import split_into_steps
from mfpl.method import Method
from mfpl.networks import Batch
from mfpl.reporting.verdict import build_verdict
from mfpl.training.callbacks import Curves
from mfpl.training.data_module import WindowData
from mfpl.training.windows import Windows

TANH = {"activation": "tanh", "kernel": 3, "channels": 2}


def test_algorithm_1_visits_all_samples_at_one_time_before_the_next():
    values = np.arange(2)[:, None] * 10 + np.arange(4)  # 10 * sample + time
    grid = load_equation("burgers").build_grid(3)
    windows = Windows(Trajectories(values[..., None, None] * np.ones(4), grid, 0.1), 2, 1, 1, {})
    data = WindowData(windows, windows, 1, None, seed=None)
    data.trainer = SimpleNamespace(world_size=1)
    seen = [
        (*b.state[0, :, 0].tolist(), b.targets[0, 0, 0, 0].item()) for b in data.train_dataloader()
    ]
    assert seen == [(1, 0, 2), (11, 10, 12), (2, 1, 3), (12, 11, 13)]


@pytest.mark.parametrize(("name", "m"), [("heat", 20), ("advection", 40), ("lswe", 10)])
def test_algorithm_1_beats_lf(name, m, trained):
    metrics = trained(
        name, m, training={"name": "paper", "epochs": 2}, data=FEW | {"train": 16}
    ).metrics
    assert metrics["error/test/mf"] < metrics["error/test/lf"]


def test_validation_is_gated_and_the_best_epoch_is_kept(trained):
    training = {"name": "adam", "epochs": 14, "learning_rate": 0.3, "batch_size": 4, "patience": 0}
    result = trained("heat", 20, training=training, data=FEW)
    curves = result.run.record.curves
    losses = [row["train/loss"] for row in curves]
    expected = [loss <= min(losses[: k + 1]) for k, loss in enumerate(losses)]
    assert ["validation/error" in row for row in curves] == expected
    assert not all(expected)
    assert curves[-1]["learning_rate"] < curves[0]["learning_rate"]
    assert result.metrics["error/validation/mf"] == min(
        row.get("validation/error", 1) for row in curves
    )


@pytest.mark.parametrize(
    "training",
    # Adam's first update moves every weight by the learning rate, whatever the gradient.
    [{"tol": 1e-30}, {"batch_size": 10**6, "learning_rate": 3.0}],
)
def test_a_run_without_a_valid_epoch_falls_back_to_lf(training, trained):
    result = trained("lswe", 20, training={"name": "adam", "epochs": 1, **training}, data=FEW)
    assert result.scheme.solver == mfpl.load(result.folder, "lf").solver
    assert not result.metrics["corrected"] and "MF is LF itself" in build_verdict(result.run)[0]


@pytest.mark.parametrize(
    "settings",
    [{"training": {"name": "adam", "epochs": 4}}, {"training": {"epochs": 3}, "cnn": TANH}],
    ids=["adam", "fast"],
)
def test_a_resumed_run_ends_with_the_same_weights(settings, tmp_path, monkeypatch):
    def fit(folder):
        return mfpl.fit("heat", 20, data=FEW, folder=tmp_path / folder, report=False, **settings)

    def stop_training(self, trainer, *_):
        if trainer.current_epoch == 2:
            raise KeyboardInterrupt

    whole = fit("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Curves, "on_train_batch_end", stop_training)
        fit("broken")
    before = torch.load(tmp_path / "broken/checkpoints/last.ckpt", weights_only=True)["curves"]
    resumed = fit("broken")
    assert resumed.run.record.curves[:2] == before  # timings too, so these epochs did not run again
    assert resumed.scheme.model == whole.scheme.model
    last = [
        torch.load(r.folder / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
        for r in (whole, resumed)
    ]
    assert all(
        torch.equal(last[0][key], last[1][key]) and last[0][key].dtype == torch.float64
        for key in last[0]
    )


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("damage", ["truncated", "foreign", "newer"])
def test_a_bad_checkpoint_is_refused(damage, tmp_path):
    settings = {
        "training": {"name": "adam", "epochs": 1, "tol": 0},
        "data": FEW,
        "folder": tmp_path,
    }
    with pytest.raises(ZeroDivisionError):
        mfpl.fit("heat", 20, callbacks=LambdaCallback(on_fit_end=lambda *_: 1 / 0), **settings)
    path = tmp_path / "checkpoints/last.ckpt"
    if damage == "newer":
        torch.save({"mfpl_version": 2}, path)
    else:
        path.write_bytes(
            path.read_bytes()[:999]
            if damage == "truncated"
            else pickle.dumps(Payload(tmp_path / "ran"), 2)
        )
    with pytest.raises(mfpl.InputError, match="version 2" if damage == "newer" else "damaged"):
        mfpl.fit("heat", 20, **settings)
    assert not (tmp_path / "ran").exists()


def test_single_steps_have_the_gradient_of_their_windows():
    flux = {"form": "flux", "layers": 2, "activation": "tanh"}
    model = build_random_model("kdv", Method("central", 2, "rk3"), 40, flux, size=0.01)
    (part,), scale = model.corrections, torch.ones(1, 1)
    values = torch.tensor(np.random.default_rng(1).uniform(-0.5, 0.5, (3, 7, 1, 41)))
    windows = Batch(values[:, 0], values[:, 1:3], values[:, 1:], torch.zeros(3))
    steps = split_into_steps(model, part, windows, scale, 18, torch.Generator())

    def get_direction(batch):
        loss = model.compute_defects(batch, part).square().sum()
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, part.parameters())])
        return gradient / gradient.norm()

    torch.testing.assert_close(get_direction(steps), get_direction(windows), rtol=0, atol=1e-10)


def test_unrolled_training_learns(trained):
    metrics = trained(FISHER, 31, data=FEW, training={"epochs": 1, "unroll": 3}).metrics
    assert metrics["error/test/mf"] < metrics["error/test/lf"] / 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"m": 0}, "m should be greater than or equal to 1"),
        ({"m": "abc"}, "m should be a valid integer.*'abc'"),
        ({"m": 4}, "smaller than the stencil"),
        ({"cnn": {"kernel": 4}}, "cnn.kernel must be odd"),
        ({"cnn": {"kernal": 3}}, "kernal"),
        ({"fidelity": {"lf": {"c": 0.51}}}, "beyond the stability limit"),
        ({"fidelity": {"teacher": {"order": 3}}}, "fidelity.teacher.order is 3"),
        ({"training": {"devices": 2}}, "use training=adam"),
        ({"m": 1_000_000}, "teraflops.*limits.teraflops|GB.*limits.memory_gb"),
        ({"m": 2000}, "limits.teraflops"),
        ({"limits": {"memory_gb": 1e-4}}, "limits.memory_gb"),
    ],
)
def test_bad_settings_name_the_cause(settings, message, tmp_path):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit("heat", folder=tmp_path, **settings)


def test_a_finished_run_is_reused_and_never_replaced(trained):
    first = trained("heat", 20)
    assert mfpl.fit("heat", 20, folder=first.folder, report=False).metrics == first.metrics
    with pytest.raises(mfpl.InputError, match="other settings"):
        mfpl.fit("heat", 20, folder=first.folder, report=False, seed=1)
