"""mfpl as Lightning and PyTorch users extend it."""

import json
import os
import signal

import lightning
import numpy as np
import pytest
import torch
from helpers import (
    FEW,
    FISHER,
    build_random_model,
    build_stencil_step,
    load_equation,
    run_preloaded,
)
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from test_commands import SMALL, wandb_records
from test_kernels import EULER, FLUX, NETWORKS, draw_inputs
from torch import nn

import mfpl
from mfpl.families.nonlinear.jacobian import compute_jacobian
from mfpl.families.nonlinear.levenberg_marquardt import LevenbergMarquardt
from mfpl.families.nonlinear.noise import add_noise
from mfpl.networks import Batch
from mfpl.schemes.export.source import generate_source
from mfpl.schemes.file import Model, SchemeFile
from mfpl.solvers import ExplicitSolver

SMALL_FLUX = {"layers": 2, "kernel": 5, "channels": 4}
QUICK = {"fidelity": "precise", "data": FEW, "report": False, "progress": False}


class Plain(nn.Module):
    radius = 2

    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.last = nn.Conv1d(inputs, 4, 3), nn.Conv1d(4, outputs, 3)

    def forward(self, x):
        hidden = self.first(x)
        return self.last(torch.tanh(hidden) + 0.5 * hidden)


class Exotic(Plain):
    def forward(self, x):
        return self.last(torch.erf(self.first(x)))


class Changed(Plain):
    def forward(self, x):
        return self.last(torch.erf(2 * self.first(x)))


class Twofold(Plain):
    def forward(self, x):
        return x, x


class Frozen(Plain):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        nn.init.constant_(self.first.weight, 0.25).requires_grad_(False)


class Misshapen(Plain):
    radius = 1


def test_stock_callbacks_monitor_the_metrics(tmp_path):
    keep = ModelCheckpoint(tmp_path / "kept", monitor="validation/error")
    stop = EarlyStopping("train/loss", min_delta=10, patience=2)
    training = {"name": "adam", "epochs": 50}
    result = mfpl.fit(
        "heat", 20, callbacks=[keep, stop], training=training, folder=tmp_path, **QUICK
    )
    assert len(result.run.record.curves) == 3
    assert float(keep.best_model_score) == result.metrics["error/validation/mf"]


def test_callbacks_and_a_logger_come_from_the_command_line(tmp_path):
    job = [
        "equation=heat",
        "m=20",
        "training=adam",
        "callbacks=early_stopping",
        "+callbacks.stop.min_delta=1",
    ]
    logger = [
        "+trainer.logger._target_=lightning.pytorch.loggers.CSVLogger",
        "+trainer.logger.save_dir=csv",
    ]
    status, output = run_preloaded(
        tmp_path, "train", *job, *logger, *SMALL, "report=false", "hydra.run.dir=run"
    )
    assert status == 0, output
    assert len(json.loads((tmp_path / "run/run.json").read_text())["curves"]) == 4
    assert "validation/error" in next(tmp_path.glob("csv/**/metrics.csv")).read_text()
    (record,) = wandb_records(tmp_path / "run")
    assert "validation/error" in record


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trainer": {"max_tme": 3}}, "max_tme"),
        ({"training": {"name": "adam", "accelerator": "graphics"}}, "graphics"),
        ({"training": {"accelerator": "MPS"}}, "no float64"),
        ({"callbacks": {"a": {"_target_": "no.Such"}}}, "no.Such"),
        ({"callbacks": {"a": {"patience": 2}}}, "_target_"),
        ({"cnn": {"module": "test_extending:Absent"}}, "cannot import"),
        ({"network": Misshapen}, r"must map \(1, 1, \d+\) to \(1, 1, \d+\)"),
        ({"network": Twofold}, "one tensor"),
        ({"network": "Plain"}, "must be a class"),
        ({"network": Plain, "cnn": {"kernel": 3}}, "its own shape"),
        ({"lf": 3}, "function of the state alone"),
        ({"callbacks": "stop"}, "choose from early_stopping"),
        ({"training": {"start_from": "nowhere"}}, "not an mfpl run"),
        ({"tolerance": 1e-3}, "leave m"),
        ({"fidelity": {"steps": 0}}, "fidelity.steps should be"),
        ({"data": {"dt": 0.1}}, "data.dt is read only with data=file"),
    ],
)
def test_bad_extensions_name_the_cause(settings, message, tmp_path):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit("heat", 20, folder=tmp_path, **{"data": FEW, "progress": False} | settings)


@pytest.mark.parametrize("training", ["fast", "adam"])
def test_the_module_trains_in_a_users_trainer(training, tmp_path):
    module, data = mfpl.prepare("heat", 20, training=training, data=FEW, fidelity="exact")
    assert isinstance(module, mfpl.MultiFidelityModule) and isinstance(data, mfpl.WindowData)
    options = {"logger": CSVLogger(tmp_path), "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(max_epochs=60 if training == "adam" else 1, **options)
    trainer.fit(module, datamodule=data)
    module.scheme().save(tmp_path / "s.json")
    u0, errors = np.sin(1.25 * mfpl.load(tmp_path / "s.json").x), []
    for scheme in (mfpl.load(tmp_path / "s.json", name) for name in ("mf", "lf")):
        errors.append(
            abs(scheme.simulate(u0, 1, "hold") - np.exp(-(1.25**2) * scheme.dt) * u0)[5:-5].max()
        )
    assert errors[0] < errors[1] / 2 and trainer.callback_metrics["train/loss"] < 0.25


def test_a_plain_network_of_ones_own_is_compiled_and_exported(trained):
    result = trained(
        FISHER, 31, cnn={"module": "test_extending:Plain"}, training={"epochs": 2}, **QUICK
    )
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 5
    assert "tanh" in generate_source(mfpl.load(result.folder).stored, "mf", "c")
    model = build_random_model("kdv", EULER, 14, {}, size=0.3, own=Plain)
    u = draw_inputs(model.base.step, 2, 1)[0]
    lowered = model.build_solver().build_runner(2).advance_state(u, range(1))
    np.testing.assert_allclose(lowered, model(torch.tensor(u)).detach(), atol=1e-13)


def test_another_network_runs_through_torch_and_is_never_imported(trained):
    result = trained(FISHER, 31, network=Exotic, training={"epochs": 8}, **QUICK)
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 2
    with pytest.raises(mfpl.InputError, match="network=Class"):
        mfpl.load(result.folder)
    with pytest.raises(mfpl.InputError, match="not the class"):
        mfpl.load(result.folder, network=Changed).simulate(np.ones(32), 1)
    scheme = mfpl.load(result.folder, network=Exotic)
    u0 = 0.5 + 0.2 * np.sin(2 * np.pi * scheme.x)
    assert (scheme.simulate(u0, 5) == result.scheme.simulate(u0, 5)).all()
    np.testing.assert_allclose(
        scheme.torch()(torch.tensor(u0)[None, None], 5)[0, 0], scheme.simulate(u0, 5), atol=1e-13
    )
    with pytest.raises(mfpl.InputError, match="cannot write out erf"):
        generate_source(scheme.stored, "mf", "c")


def test_frozen_weights_stay_as_they_are():
    module, _ = mfpl.prepare(FISHER, 31, network=Frozen, **QUICK)
    assert module.plan.method == "Adam"  # the other fitters move every weight


def wrap_in_scheme(solver):
    fields = dict.fromkeys("uv"[: solver.fields], "")
    return mfpl.Scheme(SchemeFile("", fields, {}, {}, {"mf": Model(solver)}))


@pytest.mark.parametrize("case", [NETWORKS[0], NETWORKS[4], NETWORKS[6]])
def test_gradients_pass_through_a_scheme_on_any_device(case):
    scheme = wrap_in_scheme(build_random_model(*case[:2], 14, case[2], size=0.3).build_solver())
    u, table = draw_inputs(scheme.solver.step, 2, 3)
    step, ends = scheme.torch(), torch.tensor(table) if table.size else None
    expected = scheme.simulate(u, 3, table if table.size else None)
    np.testing.assert_allclose(step(torch.tensor(u), 3, ends), expected, atol=1e-13)
    assert torch.autograd.gradcheck(
        lambda v: step(v, 3, ends), torch.tensor(u, requires_grad=True), fast_mode=True
    )
    elsewhere = step.to("meta")(torch.tensor(u).to("meta", torch.float32), 3, ends)
    assert (elsewhere.device.type, elsewhere.dtype) == ("meta", torch.float32)


def test_the_gradient_through_a_heat_scheme_is_its_squared_amplification():
    grid = load_equation(FISHER).build_grid(15)
    step = build_stencil_step(grid, {-1: 0.25, 0: 0.5, 1: 0.25})
    mode = np.sin(4 * np.pi * grid.axes[0].get_coordinates())
    u = torch.tensor(mode[None, None], requires_grad=True)
    wrap_in_scheme(ExplicitSolver("", step)).torch()(u, 5).square().sum().backward()
    amplification = np.cos(np.pi / 8) ** 2
    np.testing.assert_allclose(u.grad[0, 0], 2 * amplification**10 * mode, atol=1e-14)


def test_a_scheme_compiles_as_one_graph():
    scheme = wrap_in_scheme(
        build_random_model(*NETWORKS[4][:2], 14, NETWORKS[4][2], size=0.3).build_solver()
    )
    u = torch.tensor(draw_inputs(scheme.solver.step, 2, 1)[0])
    compiled = torch.compile(scheme.torch(), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(u), scheme.torch()(u), rtol=0, atol=1e-14)


def test_fine_tuning_starts_from_the_other_runs_function(trained):
    first = trained(FISHER, 31, cnn=SMALL_FLUX, training={"epochs": 2}, **QUICK)
    wider = FISHER | {"sample": {"a": [0.1, 0.5], "p": [0, 6.283]}}
    module, _ = mfpl.prepare(wider, 31, training={"start_from": first.folder}, **QUICK)
    u0 = 0.5 + 0.2 * np.sin(2 * np.pi * first.scheme.x)
    np.testing.assert_allclose(
        module.scheme().simulate(u0, 5), first.scheme.simulate(u0, 5), atol=1e-13
    )
    tuned, fresh = (
        trained(
            wider,
            31,
            training={"name": "adam", "epochs": 1, "learning_rate": 1e-5} | start,
            cnn=SMALL_FLUX,
            **QUICK,
        )
        for start in ({"start_from": first.folder}, {})
    )
    assert tuned.metrics["error/test/mf"] < fresh.metrics["error/test/mf"] / 3


def test_the_default_fit_changes_method_before_its_matrices_outgrow_the_memory():
    def get_fitter(gigabytes):
        limits = {"memory_gb": gigabytes}
        return mfpl.prepare(FISHER, 31, cnn={"channels": 32}, limits=limits, **QUICK)[0].plan.method

    assert (get_fitter(8), get_fitter(0.3)) == ("Levenberg-Marquardt", "Adam")


def test_three_dimensions(trained, tmp_path):
    few = {"train": 6, "validation": 2, "test": 2}
    result = trained("advection_diffusion_3d", 15, fidelity="precise", data=few, report=True)
    assert result.metrics["stability/certified"]
    assert result.metrics["error/test/mf"] < result.metrics["error/test/lf"] / 5
    np.save(tmp_path / "u0.npy", np.sin(sum(result.scheme.grid.build_mesh())))
    job = [result.folder, "--initial", "u0.npy", "--until", 0.5, "-o", "u.nc", "--plot", "u.png"]
    assert run_preloaded(tmp_path, "simulate", *job)[0] == 0


def build_student_and_batch():
    teacher, pupil = (build_random_model("burgers", EULER, 31, FLUX, size) for size in (0.1, 0))
    state = torch.tensor(np.random.default_rng(0).uniform(-0.5, 0.5, (16, 1, 32)))
    targets = teacher(state).detach()[:, None]
    return pupil, Batch(state, targets, targets, torch.zeros(16))


@pytest.mark.parametrize(
    ("name", "cnn", "own"),
    [
        ("burgers_2d", FLUX, None),
        ("lswe", FLUX | {"form": "node", "layers": 2, "kernel": 3}, None),
        ("kdv", {}, Plain),
    ],
)
def test_the_jacobian_is_that_of_autograd(name, cnn, own):
    model = build_random_model(name, EULER, 14, cnn, size=0.3, own=own)
    network, dims = model.corrections[0].network, model.base.grid.dims
    shape = (3, *[2 * network.radius + 1] * dims, len(network.scales.middle))
    patches = torch.tensor(np.random.default_rng(0).normal(0, 0.02, shape) + network.scales.middle)
    rates, weights = network(patches).flatten(1), list(network.parameters())
    expected = [
        torch.cat([g.flatten() for g in torch.autograd.grad(2 * r, weights, retain_graph=True)])
        for r in rates.flatten()
    ]
    found = compute_jacobian(network, patches, torch.full_like(rates, 2)).flatten(0, 1)
    assert found.any()
    torch.testing.assert_close(found, torch.stack(expected))


def test_levenberg_marquardt_recovers_a_network_that_made_the_data():
    pupil, batch = build_student_and_batch()
    (part,), losses = pupil.corrections, []
    solve = LevenbergMarquardt(pupil, part, torch.ones(1, 1), 0.0, {})
    for _ in range(15):
        losses.append(float(pupil.compute_defects(batch, part).detach().square().sum()))
        solve(batch, 0.0, torch.Generator().manual_seed(0))
    assert losses == sorted(losses, reverse=True) and losses[-1] < 1e-4 * losses[0]


def test_noise_asks_for_damping_of_short_waves_alone():
    pupil, batch = build_student_and_batch()
    noisy = add_noise(
        pupil, pupil.corrections[0], batch, torch.full((1, 1), 1e-4), torch.Generator()
    )
    put_in, kept = (
        torch.fft.rfft(x).abs().square().sum(0).sqrt().flatten()
        for x in (noisy.state - batch.state, noisy.targets - batch.targets)
    )
    assert (kept / put_in)[[1, -1]].tolist() == pytest.approx([1, 0.8], abs=0.01)


def test_a_fit_leaves_sigterm_to_a_launcher_that_ignores_it(tmp_path):
    class Preempt(lightning.Callback):
        def on_train_epoch_start(self, *_):
            os.kill(os.getpid(), signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, lambda *_: None)  # as submitit does
    try:
        result = mfpl.fit(
            "heat",
            20,
            training={"name": "adam", "epochs": 3},
            callbacks=[Preempt()],
            folder=tmp_path,
            **QUICK,
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(result.run.record.curves) == 3
