"""Any PyTorch module as the network, the shipped ones, and Lightning's usual components."""

import numpy as np
import pytest
import torch
from helpers import FEW, FISHER, assert_succeeds
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch import nn

import mfpl
from mfpl.solvers.architectures import ResNet, SpectralConvolution
from mfpl.solvers.modules import cast_module, count_module_flops

QUICK = {"fidelity": "precise", "data": FEW, "report": False, "progress": False}
ADAM = {"name": "adam", "epochs": 3}


class Regularized(nn.Module):
    radius = 1

    def __init__(self, inputs, outputs, width=4):
        super().__init__()
        first, last = nn.Conv1d(inputs, width, 3), nn.Conv1d(width, outputs, 1)
        self.layers = nn.Sequential(first, nn.BatchNorm1d(width), nn.Dropout(0.02), last)

    def forward(self, x):
        return self.layers(x)


class Fourier(nn.Module):
    """It names the dtype cfloat, as most published Fourier networks do."""

    radius = 0

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(0.1 * torch.randn(inputs, 4, 8, dtype=torch.cfloat))
        self.last = nn.Conv1d(4, outputs, 1)

    def forward(self, x):
        mixed = torch.zeros(len(x), 4, x.shape[-1] // 2 + 1, dtype=torch.cfloat)
        mixed[..., :8] = torch.einsum("sik,iok->sok", torch.fft.rfft(x)[..., :8], self.weight)
        return self.last(torch.fft.irfft(mixed, x.shape[-1]))


def assert_scheme_matches_module(module, scheme):
    x = sum(scheme.grid.build_mesh())
    u = torch.tensor(0.5 + 0.2 * np.sin(2 * np.pi * x))[None, None]
    with torch.no_grad():
        expected, base = module.model.eval()(u), module.model.apply_base(u, u)
    error = scheme.simulate(u.numpy(), 1) - expected.numpy()
    assert abs(error).max() < 1e-5 * (expected - base).abs().max()


def test_dropout_and_batch_statistics_follow_the_mode(tmp_path):
    modes = {"train": set(), "validation": set()}

    def record_mode(stage):
        return lambda _, module, *__: modes[stage].update(
            x.training for x in module.model.modules()
        )

    probe = LambdaCallback(
        on_train_batch_start=record_mode("train"),
        on_validation_batch_start=record_mode("validation"),
    )
    settings = {"network": Regularized, "cnn": {"arguments": {"width": 6}}, "training": ADAM}
    result = mfpl.fit(FISHER, 31, callbacks=[probe], folder=tmp_path, **settings, **QUICK)
    assert modes == {"train": {True}, "validation": {False}} and result.metrics["corrected"]
    scheme = mfpl.load(tmp_path, network=Regularized)
    variances = scheme.solver.increment.normalizations[0].weights["layers.1.running_var"]
    assert len(variances) == 6 and 1 not in variances
    u0 = 0.5 + 0.2 * np.sin(2 * np.pi * scheme.x)
    assert (scheme.simulate(u0, 5) == result.scheme.simulate(u0, 5)).all()


def test_a_fourier_network_with_complex_weights_trains_and_reloads(trained):
    result = trained(FISHER, 31, network=Fourier, training=ADAM, **QUICK)
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 1.2
    module, _ = mfpl.prepare(FISHER, 31, network=Fourier, training=ADAM, **QUICK)
    assert_scheme_matches_module(module, module.scheme())


@pytest.mark.parametrize("axes", ["x", "xy"])
@pytest.mark.parametrize("name", ["resnet", "unet", "fno"])
def test_a_shipped_network_loads_without_its_class(name, axes, tmp_path):
    equation = FISHER | {"domain": {axis: [0, 1] for axis in axes}}
    module, data = mfpl.prepare(equation, 10, cnn=name, training="adam", **QUICK)
    module.compute_loss(data.train.get_batch(np.arange(2))).backward()
    assert all(parameter.grad.abs().any() for parameter in module.parameters())
    module.scheme().save(tmp_path / "scheme.json")
    assert_scheme_matches_module(module, mfpl.load(tmp_path / "scheme.json"))


def test_a_spectral_convolution_keeps_the_low_modes_alone():
    layer = cast_module(SpectralConvolution(2, 1, 3), torch.float64)
    nn.init.ones_(layer.weight)
    x, y = torch.tensor(np.indices((9, 12)) * 2 * np.pi / np.reshape([9, 12], (2, 1, 1)))
    low, high = torch.sin(2 * x - y) + torch.cos(x + 2 * y), torch.sin(3 * x) + torch.cos(3 * y)
    torch.testing.assert_close(layer((low + high)[None, None])[0, 0], low)


def test_flops_are_two_per_weight_and_node():
    flops = count_module_flops(ResNet(1, 1, 1, 4, 1), 1, (10,), torch.float32)
    assert flops == 2 * (14 * 4 * 3 + (12 + 10) * 4 * 4 * 3 + 10 * 4)


@pytest.mark.parametrize("precision", [32, "bf16-mixed"])
def test_training_in_lower_precision_gives_a_float64_scheme(precision, tmp_path):
    dtypes = set()

    def record_dtypes(_, module):
        dtypes.update(x.dtype for x in module.model.corrections[0].network.parameters())

    probe = [LambdaCallback(on_train_epoch_end=record_dtypes)]
    settings = {"training": ADAM, "trainer": {"precision": precision}, "callbacks": probe}
    result = mfpl.fit(FISHER, 31, folder=tmp_path, **settings, **QUICK)
    assert dtypes == {torch.float32} and result.scheme.simulate(np.full(32, 0.5), 1).dtype == float
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 2


def test_optimizer_scheduler_and_loss_are_settings(tmp_path):
    settings = {"optimizer": {"name": "adamw", "lr": 0.02}, "scheduler": "cosine", "loss": "mae"}
    found = []
    probe = LambdaCallback(on_train_start=lambda t, m: found.extend([t.optimizers[0], m.loss]))
    result = mfpl.fit(
        FISHER, 31, training=ADAM, callbacks=[probe], folder=tmp_path, **settings, **QUICK
    )
    assert list(map(type, found)) == [torch.optim.AdamW, nn.L1Loss]
    rates = [row["learning_rate"] for row in result.run.record.curves]
    assert rates == pytest.approx(0.01 * (1 + np.cos(np.pi * np.arange(1, 4) / 3)))


def test_an_interrupted_run_with_dropout_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def interrupt_training(trainer, _):
        if trainer.current_epoch == 2:
            raise KeyboardInterrupt

    def fit(name, *callbacks):
        keep = ModelCheckpoint(monitor="validation/error", save_last=True)
        cnn, training = {"module": "test_modules:Regularized"}, ADAM | {"unroll": 2}
        settings = {"optimizer": "adamw", "scheduler": "cosine", "wandb": {"mode": "offline"}}
        settings |= {"cnn": cnn, "training": training, "callbacks": [keep, *callbacks]}
        return mfpl.fit(FISHER, 31, folder=name, **settings, **QUICK).run.record.curves

    with pytest.raises(KeyboardInterrupt):
        fit("resumed", LambdaCallback(on_train_epoch_start=interrupt_training))
    epochs = []
    probe = LambdaCallback(on_train_epoch_start=lambda t, _: epochs.append(t.current_epoch))
    assert fit("resumed", probe)[-1]["train/loss"] == fit("whole")[-1]["train/loss"]
    assert epochs == [2] and (tmp_path / "whole/checkpoints/callbacks/last.ckpt").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"resumed", "whole"}


def test_a_shipped_network_fine_tunes_and_simulates_by_command(trained, tmp_path):
    first = trained(FISHER, 31, cnn="resnet", training=ADAM, **QUICK)
    assert first.metrics["corrected"] and first.metrics["flops/mf"] > 50 * first.metrics["flops/lf"]
    module, _ = mfpl.prepare(FISHER, 31, training={"start_from": first.folder}, **QUICK)
    assert_scheme_matches_module(module, first.scheme)
    np.save(tmp_path / "u0.npy", np.full(32, 0.5))
    job = [first.folder, "--initial", "u0.npy", "--until", 0.1, "-o", "u.nc"]
    assert_succeeds(tmp_path, "simulate", *job)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cnn": {"name": "fno", "arguments": {"modes": 0}}}, "modes Input should be greater"),
        ({"cnn": {"name": "unet", "channels": 4}}, "set cnn.arguments"),
        ({"cnn": {"arguments": {"width": 4}}}, "takes no cnn.arguments"),
        ({"network": Regularized, "cnn": {"arguments": {"depth": 2}}}, "depth"),
        ({"optimizer": "adamw", "training": "fast"}, "use training=adam"),
        ({"optimizer": "lion"}, "choose from adam"),
        ({"optimizer": {"momentum": 0.9}}, "optimizer: .*momentum"),
        ({"scheduler": {"_target_": "no.Such"}}, "scheduler: .*no.Such"),
        ({"loss": {"_target_": "builtins.list"}}, "must give a Module"),
        ({"trainer": {"precision": "16-true"}}, "must be 64, 32"),
    ],
)
def test_bad_components_name_the_cause(settings, message, tmp_path):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit(FISHER, 31, folder=tmp_path, **QUICK | {"training": ADAM} | settings)
