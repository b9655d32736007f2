"""The back ends against each other: Numba, NumPy, torch, and the Fourier symbol."""

import numpy as np
import pytest
import torch
from helpers import ODD_EQUATIONS, SHIPPED, build_random_model, get_method, load_equation

from mfpl.backends.codegen.dialects import NUMBA
from mfpl.backends.codegen.loops import write_step
from mfpl.backends.codegen.writer import CodeWriter
from mfpl.backends.cpu import compiler, machine, tiling
from mfpl.backends.cpu.runner import CompiledRunner
from mfpl.discretization import discretize_equation
from mfpl.ir import Evaluator, Graph, Grid, Step
from mfpl.ir.matrix import assemble_sparse_matrix
from mfpl.method import Method
from mfpl.stability import spectrum

EULER, RK3 = Method("central", 2, "euler"), Method("central", 2, "rk3")
FLUX = {"form": "flux", "layers": 2, "kernel": 3, "channels": 2, "activation": "cubic"}
NETWORKS = [
    ("advection", Method("upwind", 1, "euler"), {"history": 2}),
    ("heat", EULER, {"history": 3, "kernel": 3, "layers": 3}),
    ("lswe", Method("central", 2, "rk4"), {}),
    ("heat", EULER, {"activation": "tanh", "kernel": 3, "channels": 2}),
    ("burgers", Method("upwind", 1, "euler"), FLUX | {"kernel": 5}),
    ("advection_diffusion_2d", RK3, {"kernel": 3}),
    ("forced", RK3, FLUX | {"activation": "relu"}),
    ("walls", EULER, FLUX | {"activation": "softsign"}),
    ("plate", EULER, FLUX),
    ("cells", EULER, FLUX),
    ("room", EULER, FLUX),
    ("plate", EULER, {"activation": "relu", "kernel": 3, "layers": 3, "channels": 11}),  # as loops
    ("forced", EULER, FLUX | {"layers": 3, "channels": 32}),
]


def draw_inputs(step, samples, steps):
    rng, ends = np.random.default_rng(1), int(step.grid.get_dirichlet_mask().sum())
    table = rng.uniform(-1, 1, (samples, steps, step.fields, ends))
    return rng.uniform(-1.3, 1.3, (samples, step.fields, *step.grid.shape)), table


def on_grid(values, step):
    full = np.zeros((*values.shape[:2], *step.grid.shape))
    full[..., step.grid.get_dirichlet_mask()] = values
    return full


def run_compiled(step, u, table, start=None, threads=None, dtype=float):
    boundary = (lambda first, stop: table[:, first:stop]) if table.size else None
    simulator = CompiledRunner([step, start] if start else [step], len(u), threads, dtype)
    frames = np.empty((len(u), table.shape[1] + 1, *u.shape[1:]), dtype)
    simulator.advance_state(simulator.build_state(u), range(table.shape[1]), boundary, frames, 0.3)
    return frames


@pytest.mark.parametrize("name", [*SHIPPED, *ODD_EQUATIONS])
def test_the_kernel_agrees_with_numpy(name):
    equation = load_equation(name)
    method = Method("central", 4, "rk3") if name in ODD_EQUATIONS else get_method(equation, "lf")
    step = discretize_equation(equation, method, equation.build_grid(13), 1e-4)
    u, table = draw_inputs(step, 9, 3)
    frames = run_compiled(step, u, table)
    for n in range(3):
        u = Evaluator(step)(u, on_grid(table[:, n], step), 0.3 + n * step.dt)
        np.testing.assert_allclose(frames[:, n + 1], u, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("name", "method", "cnn"), NETWORKS)
def test_the_kernel_agrees_with_the_torch_module(name, method, cnn):
    model = build_random_model(name, method, 14, cnn, size=0.3)
    lowered, base = model.build_solver(), model.corrections[0].layout
    u, table = draw_inputs(base, 3, 5)
    frames = run_compiled(lowered.step, u, table, lowered.start)
    state = torch.tensor(np.concatenate([u] * base.levels, 1))
    with torch.no_grad():
        for n in range(5):
            arguments = (state, torch.tensor(on_grid(table[:, n], base)), 0.3 + n * base.dt)
            new = model(*arguments, model.corrections[-(n < base.levels - 1)])
            np.testing.assert_allclose(frames[:, n + 1], new, rtol=0, atol=1e-13)
            assert (new - model.apply_base(*arguments)).abs().max() > 1e-6
            state = torch.cat([new, state[:, : -base.fields]], 1)


@pytest.mark.parametrize(("name", "method", "cnn"), NETWORKS)
def test_no_correction_at_first_and_never_on_a_uniform_state(name, method, cnn):
    fresh, changed = (build_random_model(name, method, 14, cnn, size) for size in (0, 0.3))
    base = fresh.corrections[0].layout
    state = torch.tensor(np.concatenate([draw_inputs(base, 2, 1)[0]] * base.levels, 1))
    assert torch.equal(fresh(state), fresh.apply_base(state, state[:, : base.fields]))
    if name not in ("walls", "cells"):  # whose boundary conditions a uniform state does not meet
        uniform = torch.full_like(state, 0.4)
        assert changed.corrections[0](uniform, uniform[:, : base.fields]).abs().max() < 1e-12


def test_a_flux_correction_conserves_and_yields_to_lf_outside_its_range():
    model = build_random_model("burgers_2d", EULER, 9, FLUX, size=0.3)
    u = torch.tensor(draw_inputs(model.base.step, 2, 1)[0])
    rate = model.corrections[0](u, u)
    assert rate.mean((2, 3)).abs().max() < 1e-14 < 1e-2 < rate.abs().max()
    assert not model.corrections[0](u + 4, u).any()


@pytest.mark.parametrize(("name", "method", "cnn"), [NETWORKS[0], NETWORKS[2], NETWORKS[5]])
def test_a_linear_model_folds_into_one_stencil_per_field(name, method, cnn):
    step = build_random_model(name, method, 30, cnn).build_solver().step
    assert [a.op for a in step.assignments if a.op != "input"] == ["sum"] * step.fields


def test_the_symbol_is_that_of_autograds_jacobian():
    model = build_random_model("lswe", Method("central", 2, "rk4"), 15, {"history": 2}, size=0.3)
    jacobian = torch.autograd.functional.jacobian(model, torch.zeros(1, 4, 16, dtype=torch.float64))
    symbol = spectrum.compute_symbol(
        model.build_solver().step.extract_stencil(), 2 * np.pi * np.arange(16)[:, None] / 16
    )
    np.testing.assert_allclose(
        np.fft.fft(jacobian[0, :, :, 0, :, 0], axis=1).swapaxes(0, 1), symbol[:, :2], atol=1e-13
    )


@pytest.mark.parametrize(
    ("name", "layers", "kernel", "channels"),
    [("lswe", 2, 5, 5), ("lswe", 4, 3, 5), ("lswe", 1, 7, 1), ("advection_diffusion_2d", 2, 3, 5)],
)
def test_any_stencil_can_be_written_into_the_network(name, layers, kernel, channels):
    model = build_random_model(
        name, EULER, 20, {"layers": layers, "kernel": kernel, "channels": channels}
    )
    network, base = model.corrections[0].network, model.base.step
    radius, axes = network.stencil_radius, tuple(range(2, 2 + base.grid.dims))
    expected = np.random.default_rng(2).normal(
        size=(base.fields, base.fields, *[2 * radius + 1] * len(axes))
    )
    expected -= expected.mean(axes, keepdims=True)
    network.write_stencil(expected / base.dt)
    for shift, weights in model.build_solver().step.extract_stencil().items():
        correction = (
            expected[(..., *np.add(shift, radius))] if max(map(abs, shift)) <= radius else 0
        )
        np.testing.assert_allclose(
            weights - base.extract_stencil().get(shift, 0), correction, atol=1e-12
        )


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (NETWORKS[0], (9001,)),
        (NETWORKS[2], (7003,)),
        (NETWORKS[4], (9001,)),
        (("channel", RK3, FLUX), (420, 390)),
        (("advection_diffusion_3d", EULER, {"layers": 1, "kernel": 3}), (70, 9, 66)),
    ],
)
def test_tiles_and_threads_change_nothing(case, shape, monkeypatch):
    name, method, cnn = case
    monkeypatch.setattr(tiling, "TILE", {1: 32_000, 2: 320_000, 3: 320_000})
    monkeypatch.setattr(tiling, "CROSSED_TILE", 320_000)
    model = build_random_model(name, method, 14, cnn).build_solver()
    step, start = model.step.resize_to(shape), model.start and model.start.resize_to(shape)
    cut = CompiledRunner([step, start] if start else [step], 1).tiling
    assert len(cut.tiles) > 1
    u, table = draw_inputs(step, 2, 2 * cut.block + 1)
    tiled = run_compiled(step, u, table, start, threads=2)
    monkeypatch.setattr(
        tiling, "_split_axis", lambda axis, *_: [tiling.Span(0, axis.nodes, 0, axis.nodes)]
    )
    np.testing.assert_allclose(
        tiled, run_compiled(step, u, table, start, threads=1), rtol=0, atol=1e-12
    )


LINEAR = {"layers": 1, "kernel": 3}


def build_diffusion(**ends):
    terms = " + ".join(f"0.01 * d(u, {axis}, 2)" for axis in ends)
    return {"rhs": {"u": terms}, "domain": {axis: [0, 1] for axis in ends}, "boundary": ends}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("name", "cnn", "shape"),
    [
        ("heat", {"history": 3, "kernel": 3, "layers": 2}, (1003,)),
        ("advection", LINEAR, (777,)),
        ("lswe", LINEAR, (900,)),
        (build_diffusion(x=["neumann", "outflow"]), LINEAR, (650,)),
        (build_diffusion(x=["dirichlet", "neumann"], y=["outflow", "dirichlet"]), LINEAR, (61, 19)),
        (build_diffusion(x=["neumann", "dirichlet"], y="periodic"), {"kernel": 3}, (53, 17)),
        ("advection_diffusion_2d", LINEAR, (700, 13)),
        (
            build_diffusion(x="dirichlet", y="periodic", z=["outflow", "dirichlet"]),
            LINEAR,
            (45, 8, 11),
        ),
    ],
)
def test_a_wavefront_changes_nothing(name, cnn, shape, dtype, monkeypatch):
    monkeypatch.setattr(tiling, "LINE_SLAB", 1500)
    monkeypatch.setattr(tiling, "SLAB", 1500)
    monkeypatch.setattr(tiling, "FEW_FLOPS", 200)
    monkeypatch.setattr(tiling, "LOAD_BOUND_FLOPS", 0)
    model = build_random_model(name, EULER, 14, cnn, size=0.01).build_solver()
    steps = [step.resize_to(shape) for step in (model.step, model.start) if step]
    u, table = draw_inputs(steps[0], 2, 90)
    boundary = (lambda first, stop: table[:, first:stop]) if table.size else None

    def three_frames(crossed):
        simulator = CompiledRunner(steps, 2, 2, dtype)
        assert bool(simulator.tiling.slab) == crossed
        frames = np.empty((2, 3, *u.shape[1:]), dtype)
        simulator.advance_state(simulator.build_state(u), range(90), boundary, frames, 0.3)
        return frames

    crossed = three_frames(True)
    monkeypatch.setattr(tiling, "FEW_FLOPS", 0)
    rounding = 1000 * np.finfo(dtype).eps * np.abs(crossed).max()
    np.testing.assert_allclose(crossed, three_frames(False), rtol=0, atol=rounding)


def test_the_kernel_for_the_other_vector_width_agrees_with_numpy(monkeypatch, tmp_path):
    monkeypatch.setenv("MFPL_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "_compile_source", compiler._compile_source.__wrapped__)
    monkeypatch.setattr(machine, "WIDE", not machine.WIDE)
    monkeypatch.setattr(machine, "VECTOR", 64 if machine.WIDE else 32)
    step = build_random_model("plate", EULER, 45, {"kernel": 3}, size=0.3).build_solver().step
    u, table = draw_inputs(step, 1, 1)
    expected = Evaluator(step)(u, on_grid(table[:, 0], step), 0.3)
    np.testing.assert_allclose(run_compiled(step, u, table)[:, 1], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("name", "repeats"), [("forced", 3), ("plate", 2)])
def test_inner_steps_are_lf_with_its_ends_on_a_line(name, repeats):
    model = build_random_model(name, RK3, 14, FLUX, size=0.3, repeats=repeats)
    step = model.build_solver().step
    u, table = draw_inputs(step, 5, 1)
    ends, expected = on_grid(table[:, 0], step), u
    for k in range(repeats):
        between = u + (k + 1) / repeats * (ends - u)
        expected = Evaluator(step.inner)(expected, between, 0.3 + k * step.inner.dt)
    expected += (
        model.compute_increment(torch.tensor(u), torch.tensor(ends), model.corrections[0])
        .detach()
        .numpy()
    )
    for result in (run_compiled(step, u, table)[:, 1], Evaluator(step)(u, ends, 0.3)):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("name", "method", "cnn"), [NETWORKS[0], NETWORKS[4], NETWORKS[7]])
def test_float32_is_float64_rounded(name, method, cnn):
    model = build_random_model(name, method, 14, cnn).build_solver()
    u, table = draw_inputs(model.step, 17, 4)
    single, double = (
        run_compiled(model.step, u, table, model.start, dtype=t) for t in ("f4", "f8")
    )
    assert single.dtype == np.float32 and 1e-9 < abs(single - double).max() < 1e-5


def test_a_grid_may_have_four_axes():
    ring = load_equation("burgers").build_grid(4).axes[0]
    grid, graph = Grid((ring,) * 4).resize_to((3, 4, 5, 6)), Graph(4)
    step = Step(
        grid, 1.0, *graph.extract_assignments([graph.add_leaf("input").shift_by((1, -1, 0, 2))])
    )
    u, table = draw_inputs(step, 2, 1)
    assert (run_compiled(step, u, table)[:, 1] == np.roll(u, (-1, 1, -2), (2, 3, 5))).all()


def test_the_code_of_a_wide_network_does_not_grow_with_its_weights():
    def get_lines(channels):
        cnn = {"activation": "relu", "kernel": 3, "layers": 4, "channels": channels}
        step = build_random_model("burgers_2d", EULER, 12, cnn).build_solver().step
        return sum(map(len, write_step(CodeWriter(NUMBA, 2, kernel=True), step).lines))

    assert get_lines(32) < 2.2 * get_lines(16)  # with four times the weights


def test_flops_are_those_counted_by_hand():
    def per_node(rhs):
        equation = load_equation({"rhs": {"u": rhs}})
        step = discretize_equation(equation, EULER, equation.build_grid(9), 1e-3)
        return step.flops / 10, step.setup_flops / 10

    assert per_node("d(u, x, 2)") == (4, 0)  # a (left + right) + b middle
    assert per_node("d(u, x, 2) + 1 / u") == (4 + 4 + 2, 0)  # a division, weighted and added
    assert per_node("d(u, x, 2) + sin(x)") == (4 + 2, 20)  # the sine is computed once


@pytest.mark.parametrize("name", ["plate", "lswe"])
def test_the_sparse_matrix_is_the_step(name):
    equation = load_equation(name)
    step = discretize_equation(
        equation, Method("central", 4, "euler"), equation.build_grid(22), 1e-3
    )
    u = draw_inputs(step, 1, 1)[0]
    np.testing.assert_allclose(
        assemble_sparse_matrix(step) @ u.ravel(), Evaluator(step)(u, 0 * u).ravel(), atol=1e-13
    )


def test_machines_do_not_share_compiled_code(monkeypatch):
    here = compiler.compute_cache_key("source")
    monkeypatch.setattr(compiler, "get_host_cpu_name", lambda: "another")
    assert compiler.compute_cache_key("source") != here
