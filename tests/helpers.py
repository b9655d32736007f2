import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import mfpl
from mfpl.discretization import discretize_equation
from mfpl.equations import read_equation
from mfpl.families.media.arrays import load_media
from mfpl.ir import Graph, Step
from mfpl.method import Method
from mfpl.networks import Batch, ModelSpec
from mfpl.settings import Cnn
from mfpl.solvers import ExplicitSolver

ROOT = Path(__file__).parent.parent
MEDIA = ["rough_heat", "rough_wave"]
LAWS = ["euler", "euler_2d", "shallow_water"]
ELLIPTIC = ["bbm", "kolmogorov"]
SURVEYS = ["aquifer", "elastic", "survey", "ultrasound"]
SHIPPED = sorted(
    {path.stem for path in (ROOT / "conf" / "equation").glob("*.yaml")}
    - {*MEDIA, *LAWS, *SURVEYS, *ELLIPTIC, "beach"}
)
FEW = {"train": 12, "validation": 4, "test": 8}
FISHER = {
    "name": "fisher",
    "rhs": {"u": "nu * d(u, x, 2) + r * u * (1 - u)"},
    "parameters": {"nu": 0.01, "r": 2.0},
    "domain": {"x": [0, 1]},
    "boundary": "periodic",
    "t_end": 1.0,
    "initial": {"u": "0.5 + a * sin(2*pi*x + p)"},
    "sample": {"a": [0.1, 0.4], "p": [0, 6.283]},
}
SQUARE = {"x": [0, 1], "y": [0, 2]}
# Between them: every kind of boundary, in 1D to 3D, with sources, coefficients and systems.
ODD_EQUATIONS = {
    "forced": {
        "rhs": {"u": "0.01 * d((2 + sin(x)) * d(u, x), x) - x * d(u, x) + cos(t + x) * abs(u)^1.5"},
        "boundary": {"x": ["dirichlet", "outflow"]},
    },
    "walls": {
        "rhs": {
            "u": "0.01 * d(u, x, 2) - d(u*v, x)",
            "v": "0.01 * d(v, x, 2) + sign(u) * max(u, v)",
        },
        "boundary": "neumann",
        "boundary_gradient": {"u": "1 + x"},
    },
    "channel": {
        "rhs": {"u": "0.01 * d(d(u, x), y) + 0.02 * (d(u, x, 2) + d(u, y, 2)) - d(u^2, x)"},
        "domain": SQUARE,
        "boundary": {"x": "periodic", "y": "dirichlet"},
    },
    "cells": {
        "rhs": {"u": "-d(u*v, x) + where(x < 0.4, 0.01, 0.02) * d(u, x, 2)", "v": "-d(u, x)"},
        "boundary": {"x": [{"u": "neumann", "v": "dirichlet"}, "outflow"]},
        "boundary_values": {"u": 0, "v": 0.5},
        "values": "averages",
    },
    "room": {
        "rhs": {"u": "0.01 * (d(u, x, 2) + (1 + z) * d(u, y, 2) + d(u, z, 2)) - d(u^2, z)"},
        "boundary": {"x": ["dirichlet", "neumann"], "y": "periodic", "z": ["outflow", "dirichlet"]},
    },
    "plate": {
        "rhs": {"u": "0.01 * (d(u, x, 2) + (1 + x*y) * d(u, y, 2))"},
        "domain": SQUARE,
        "boundary": {"x": ["dirichlet", "neumann"], "y": ["outflow", "dirichlet"]},
    },
}
PRELOADED = ("cli.launch", "experiment.preparation", "training.fit", "reporting.run_report")


def load_equation(source):
    source = ODD_EQUATIONS.get(source, source) if isinstance(source, str) else source
    equation = read_equation(mfpl.equation(source))
    return load_media(equation) if equation.media_sources else equation


def get_method(equation, role):
    """The method that an equation's file names, or central differences."""
    default = Method("central", 2, "rk3")
    return equation.schemes[role].apply_to(default, role) if role in equation.schemes else default


def find_program(*names):
    """The first of these programs that is installed. CI installs them, and allows no skip."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    pytest.skip(f"{names[0]} is not installed")


def build_stencil_step(grid, *levels):
    """A scalar 1D step from {offset: weight} for each time level."""
    graph = Graph(1)
    new = sum(
        graph.add_leaf("input", k).apply_stencil(0, weights) for k, weights in enumerate(levels)
    )
    return Step(grid, 0.01, *graph.extract_assignments([new]), levels=len(levels))


def build_random_model(name, method, m, cnn, size=0.05, repeats=1, own=None):
    """A multi-fidelity model with seeded random weights, or none if `size` is 0."""
    equation = load_equation(name)
    lf = discretize_equation(equation, method, equation.build_grid(m), 1e-4)
    rng = np.random.default_rng(0)
    data = rng.uniform(-1, 1, (4, lf.fields, *lf.grid.shape))
    state = torch.tensor(data).repeat(1, cnn.get("history", 1), *[1] * lf.grid.dims)
    targets = torch.tensor(data[:, None] * 0.999)
    paper = {"form": "node", "layers": 2, "kernel": 5, "channels": 5, "activation": "none"}
    base = ExplicitSolver("", lf.repeat_step(repeats))
    spec = ModelSpec(equation, base, Cnn(name="test", **paper | cnn), own)
    model, _ = spec.build_model(data, Batch(state, targets, targets, torch.zeros(4)), 0)
    with torch.no_grad():
        for parameter in model.parameters() if size else ():
            parameter += torch.tensor(rng.normal(0, size, parameter.shape))
    return model


def run_command(module, *arguments, **options):
    line = [sys.executable, "-m", f"mfpl.{module}", *map(str, arguments)]
    env = os.environ | options.pop("env", {})
    return subprocess.run(
        line, capture_output=True, text=True, timeout=280, env=env, check=False, **options
    )


def start_process(target, *arguments):
    """Run a function in a new process that has the training stack imported already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["helpers", "wandb", *(f"mfpl.{name}" for name in PRELOADED)])
    process = context.Process(target=target, args=arguments)
    process.start()
    return process


def run_as_main(folder, module, *arguments):
    """What `python -m MODULE ARGUMENTS` does in `folder`, with its output in output.txt there."""
    os.chdir(folder)
    output = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1), os.dup2(output, 2)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def run_preloaded(folder, module, *arguments):
    """Of a command that is spared the imports; and its output."""
    (process := start_process(run_as_main, folder, f"mfpl.{module}", *map(str, arguments))).join()
    return process.exitcode, (folder / "output.txt").read_text()


def assert_succeeds(folder, module, *arguments):
    status, output = run_preloaded(folder, module, *arguments)
    assert status == 0, output
    return output


def read_metrics(folder):
    """The metrics of every run below a folder, timings aside."""
    return {
        path.parent.name: {
            k: v
            for k, v in json.loads(path.read_text()).items()
            if not k.startswith(("seconds/", "speedup/")) and "best" not in k
        }
        for path in Path(folder).rglob("metrics.json")
    }
