"""Exported source, compiled and run, against `simulate`."""

import ctypes
import re
import runpy
import subprocess

import numpy as np
import pytest
from helpers import ROOT, build_random_model, find_program, run_command
from test_kernels import FLUX, NETWORKS, RK3, draw_inputs

from mfpl.schemes.export.source import generate_source
from mfpl.schemes.file import Model, SchemeFile
from mfpl.schemes.scheme import Scheme

HOSTILE = 'a */ b /* "c"\n import os; os._exit(1) \\\n??/ ! & é """'
STEPS, START = 6, 0.3


def run_c(folder, source, u, table, **more):
    (folder / "s.c").write_text(source)
    subprocess.run(
        [
            find_program("gcc"),
            "-std=c99",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-shared",
            "-fPIC",
            "s.c",
            "-o",
            "s.so",
            "-lm",
        ],
        cwd=folder,
        check=True,
    )
    sizes = map(ctypes.c_ssize_t, u.shape[1:])
    arguments = (
        u.ctypes,
        *sizes,
        ctypes.c_long(STEPS),
        None if table is None else table.ctypes,
        ctypes.c_double(START),
        *(np.array(x).ctypes if np.ndim(x) else ctypes.c_double(x) for x in more.values()),
    )
    status = ctypes.CDLL(folder / "s.so").mfpl_simulate(*arguments)
    assert status == 0, f"status {status}"
    return u


def run_fortran(folder, source, u, table, **more):
    given, table = ("", np.empty(0)) if table is None else ("g, ", table)
    given += "".join(re.sub(r"([0-9.]+)", r"\1d0", f"{name}={x}, ") for name, x in more.items())
    np.r_[u.ravel(), table.ravel()].tofile(folder / "in")
    (folder / "s.f90").write_text(f"""{source}
program main
  use mfpl_scheme
  double precision :: u{u.shape[::-1]}, g({table.size})
  integer :: status
  open (1, file="in", access="stream"); read (1) u, g
  call mfpl_simulate(u, {", ".join(map(str, u.shape[1:]))}, {STEPS}, status, {given}t0={START}d0)
  if (status /= 0) error stop
  open (2, file="out", access="stream"); write (2) u
end program
""")
    subprocess.run(
        [find_program("gfortran"), "-std=f2008", "-fcheck=all", "s.f90", "-o", "main"],
        cwd=folder,
        check=True,
    )
    subprocess.run([folder / "main"], cwd=folder, check=True)
    return np.fromfile(folder / "out").reshape(u.shape)


def run_numpy(folder, source, u, table, **more):
    (folder / "s.py").write_text(source)
    return runpy.run_path(folder / "s.py")["simulate"](u, STEPS, table, START, **more)


@pytest.mark.parametrize("run", [run_c, run_fortran, run_numpy])
@pytest.mark.parametrize(("name", "method", "cnn"), [*NETWORKS, ("channel", RK3, FLUX)])
def test_exported_source_agrees_with_simulate(run, name, method, cnn, tmp_path):
    model = build_random_model(
        name, method, 14, cnn, size=0.3, repeats=3 if name == "channel" else 1
    ).build_solver()
    fields = dict.fromkeys("uv"[: model.step.fields], HOSTILE)
    stored = SchemeFile(
        HOSTILE, fields, {HOSTILE: HOSTILE}, {HOSTILE: (0, 1)}, {"mf": Model(model)}
    )
    u, table = draw_inputs(model.step.resize_to((19, 12, 7)[: model.step.grid.dims]), 1, STEPS)
    expected = Scheme(stored).simulate(u, STEPS, table if table.size else None, t0=START)[0]
    source = generate_source(stored, "mf", run.__name__.removeprefix("run_"))
    np.testing.assert_allclose(run(tmp_path, source, u[0], table[0]), expected, rtol=0, atol=1e-13)


def test_the_source_keeps_to_the_standards_of_fortran_and_cpp(tmp_path):
    wide = build_random_model("advection_diffusion_2d", RK3, 40, {"kernel": 15}).build_solver()
    stored = SchemeFile("", {"u": ""}, {}, {}, {"mf": Model(wide)})
    for language, name, compiler in (
        ("fortran", "s.f90", ["gfortran", "-std=f2008"]),
        ("c", "s.cpp", ["g++"]),
    ):
        (tmp_path / name).write_text(generate_source(stored, "mf", language))
        subprocess.run(
            [find_program(compiler[0]), *compiler[1:], "-Werror", "-fsyntax-only", name],
            cwd=tmp_path,
            check=True,
        )


def test_the_header_describes_the_scheme(tmp_path):
    assert (
        run_command(
            "export", ROOT / "tests/fixtures/run_version_1", "--to", "c", "-o", tmp_path / "s.c"
        ).returncode
        == 0
    )
    header = (tmp_path / "s.c").read_text().split("*/")[0]
    for part in (
        "u_t = -v * d(u, x)",
        "dx = 0.1532",
        "dt = 0.04545",
        "Training range: u from",
        "Proved for every",
    ):
        assert part in header
