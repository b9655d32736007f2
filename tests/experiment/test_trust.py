"""Under default settings: no lost file, no false verdict, and no scheme that does harm."""

import shutil

import numpy as np
import pytest
import yaml
from helpers import FEW, FISHER, ROOT, load_equation, run_command, run_preloaded
from test_commands import QUIET

import mfpl
from mfpl.data.trajectories import Trajectories
from mfpl.discretization import discretize_equation
from mfpl.evaluation import Benchmark, LongRun
from mfpl.method import Method
from mfpl.reporting.record import Run
from mfpl.reporting.verdict import build_verdict, compare_at_equal_cost, compare_at_equal_error
from mfpl.solvers import ExplicitSolver
from mfpl.stability import certify_step

FIXTURE = ROOT / "tests/fixtures/run_version_1"
HEAT = ["equation=heat", "m=20", *QUIET]


def write_foreign_files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("theirs")
    return lambda: all((folder / name).read_text() == "theirs" for name in names)


@pytest.mark.parametrize(
    "name", ["config.yaml", "checkpoints/best.ckpt", "metrics.json", ".hydra/config.yaml"]
)
def test_a_run_replaces_no_file_of_the_users(name, tmp_path):
    intact = write_foreign_files(tmp_path, name)
    status, output = run_preloaded(tmp_path, "train", *HEAT, "hydra.run.dir=.")
    assert status == 1 and f"did not write {name}" in output and intact()


def test_a_run_shares_its_folders_with_the_users_files(tmp_path):
    intact = write_foreign_files(tmp_path, "checkpoints/model.pt", ".lock", "figures/mine.png")
    assert run_preloaded(tmp_path, "train", *HEAT, "report=true", "hydra.run.dir=.")[0] == 0
    assert run_preloaded(tmp_path, "report", ".")[0] == 0 and intact()


@pytest.mark.parametrize("name", ["report.html", "tables/runs.csv", "figures/costs.png"])
def test_a_report_replaces_no_file_of_the_users(name, tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "run")
    intact = write_foreign_files(tmp_path, name)
    status, output = run_preloaded(tmp_path, "report", ".")
    assert status == 1 and "did not write" in output and intact()


def test_a_report_of_the_first_release_is_replaced(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    assert run_preloaded(tmp_path, "report", ".")[0] == 0
    (tmp_path / ".mfpl-files").unlink()
    assert run_preloaded(tmp_path, "report", ".")[0] == 0


def test_clearing_the_cache_keeps_foreign_files(tmp_path):
    intact = write_foreign_files(tmp_path, "kernels/python3/kernel.json", "trajectories/mine.npz")
    write_foreign_files(
        tmp_path, f"trajectories/{'a' * 24}.npz", f"kernels/mfpl_kernel_{'b' * 24}/step.py"
    )
    assert run_command("cache", "--clear", env={"MFPL_CACHE": str(tmp_path)}).returncode == 0
    assert intact() and sum(1 for _ in tmp_path.rglob("*")) == 5


def test_an_edited_solver_is_another_run(tmp_path):
    (tmp_path / "equation").mkdir()
    (tmp_path / "equation/ring.yaml").write_text(
        yaml.safe_dump(FISHER | {"rhs": {"u": "nu * d(u, x, 2)"}})
    )
    (tmp_path / "solvers.py").write_text(
        "import helper\ndef step(u):\n    return helper.smooth(u)\n"
    )
    job = [
        "-cd",
        ".",
        "equation=ring",
        "m=19",
        "fidelity.solver=solvers:step",
        "fidelity.lf.dt=0.05",
        *QUIET,
        "hydra.run.dir=run",
    ]
    for weight, expected in (("0.2", 0), ("0.195", 1)):
        (tmp_path / "helper.py").write_text(
            f"def smooth(u):\n    return u + {weight} * (u.roll(1, -1) - 2 * u + u.roll(-1, -1))\n"
        )
        status, output = run_preloaded(tmp_path, "train", *job)
        assert status == expected
    assert "other settings, code or data" in output


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("lswe", {"domain": {"x": [0, 1.5]}}, r"equation\.exact .* not periodic"),
        (
            "heat",
            {"exact": {"u": "exp(-1.001 * t) * sin(x)"}},
            r"equation\.exact .* misses equation\.rhs",
        ),
        ("heat", {"unseen": {"exact": {"u": "x^2"}}}, r"equation\.unseen\.exact .* misses"),
        ("heat", {"boundary": "neumann"}, "not neumann"),
        ("heat", {"boundary_values": {"u": 0}}, "not dirichlet"),
        ("heat", {"initial": {"u": "a"}}, r"differs from equation\.initial"),
    ],
)
def test_an_exact_solution_is_always_checked(name, change, message, tmp_path):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit(mfpl.equation(name) | change, folder=tmp_path)


def test_a_verdict_weighs_the_second_family_and_a_missing_baseline(trained):
    run = trained("heat", 10, fidelity="precise").run
    assert run.metrics["error/test/mf"] < run.metrics["error/test/classical"]
    assert compare_at_equal_cost(run) == "mixed" and not any(
        line.startswith("It beats") for line in build_verdict(run)
    )
    alone = Run(
        run.folder,
        {k: v for k, v in run.metrics.items() if not k.endswith(("classical", "matched"))},
        run.record,
    )
    assert compare_at_equal_cost(alone) == compare_at_equal_error(alone) == "no baseline"


@pytest.mark.parametrize(("factor", "words"), [(1.05, "v ran from"), (1e9, "v blew up")])
def test_a_ruined_small_field_is_not_bounded(factor, words):
    def build_scaling_solver(factor):
        equation = load_equation({"rhs": {"u": "1e-9 * d(u, x)", "v": f"{factor - 1} * v"}})
        return ExplicitSolver(
            "",
            discretize_equation(
                equation, Method("central", 2, "euler"), equation.build_grid(7), 1.0
            ),
        )

    grid = build_scaling_solver(1).grid
    values = (
        np.c_[[1e6, 1e-6]]
        * np.sin(2 * np.pi * grid.axes[0].get_coordinates())
        * np.ones((1, 4, 1, 1))
    )
    data = Trajectories(values, grid, 1.0)
    long_run = LongRun(Benchmark(data, data, "relative_l2"), build_scaling_solver(1))
    certificate = long_run.build_certificate(
        long_run.run_solver(build_scaling_solver(factor)), ("u", "v")
    )
    assert certificate.status == "unbounded" and words in certificate.statement
    assert "nan" not in certificate.statement and len(certificate.statement) < 260


def test_powers_of_a_growing_equation_are_not_called_bounded():
    equation = load_equation({"rhs": {"u": "0.05 * d(u, x, 2) + 2 * u"}, "boundary": "dirichlet"})
    step = discretize_equation(
        equation, Method("central", 2, "euler"), equation.build_grid(15), 0.01
    )
    certificate = certify_step(step, equation.operator)
    assert certificate.certified and certificate.grids[-1].spectral_radius > 1
    assert "are bounded" not in certificate.statement and "1.0202^n" in certificate.statement


def test_a_teacher_that_is_worse_than_lf_does_not_make_mf_worse(trained):
    metrics = trained("advection", 20).metrics
    assert metrics["error/test/teacher"] > metrics["error/test/lf"] >= metrics["error/test/mf"]


def test_a_model_that_blows_up_late_is_not_kept(tmp_path):
    module, _ = mfpl.prepare("lswe", 40, data=FEW, progress=False)
    validator, good = module.plan.validator, mfpl.equation("lswe")
    fine = discretize_equation(
        load_equation(good), Method("central", 4, "rk4"), validator.lf.grid, validator.lf.dt
    )
    late = discretize_equation(
        load_equation(good), Method("central", 4, "rk2"), validator.lf.grid, validator.lf.dt
    )
    assert validator.compute_error(ExplicitSolver("", late)) < validator.compute_error(validator.lf)
    assert validator.passes_validation(
        ExplicitSolver("", fine)
    ) and not validator.passes_validation(ExplicitSolver("", late))


def test_a_narrow_family_spoils_no_resolved_wave_at_the_ends(trained):
    folder = trained("heat", 10, fidelity="precise").folder
    mf, lf = mfpl.load(folder), mfpl.load(folder, "lf")
    for k, phase in np.ndindex(12, 3):
        wavenumber = (k + 1) / 12 * np.pi / 3 / mf.dx

        def evaluate_wave(x, t, k=wavenumber, phase=phase):
            return np.exp(-(k**2) * t) * np.sin(k * x + phase)

        for steps in (1, 10):
            actual, cheap = (
                abs(
                    s.simulate(evaluate_wave(s.x, 0), steps, evaluate_wave)
                    - evaluate_wave(s.x, steps * s.dt)
                ).max()
                for s in (mf, lf)
            )
            assert actual <= cheap


def test_a_narrow_family_spoils_no_resolved_wave_in_2d(trained):
    skewed = FISHER | {
        "rhs": {"u": "0.1 * (d(u, x, 2) + d(d(u, x), y) + d(u, y, 2))"},
        "domain": {"x": [0, "2*pi"], "y": [0, "2*pi"]},
        "initial": {"u": "a * sin(x + 2*y + p)"},
    }
    folder = trained(skewed, 15, fidelity="precise", cnn={"layers": 1}, data=FEW).folder
    mf, lf = mfpl.load(folder), mfpl.load(folder, "lf")
    x, y = mf.grid.build_mesh()
    for k, j in (
        (0, 1),
        (1, -2),
        (1, -1),
        (1, 0),
        (1, 1),
        (1, 2),
        (2, -2),
        (2, -1),
        (2, 0),
        (2, 2),
    ):
        wave = np.sin(k * x + j * y)
        exact = np.exp(-0.1 * (k * k + k * j + j * j) * 24 * mf.dt) * wave
        actual, cheap = (abs(s.simulate(wave, 24) - exact).max() for s in (mf, lf))
        assert actual < cheap


GAINS = {"periodic": 10, "dirichlet": 2}  # over LF, against the exact solution


@pytest.mark.parametrize("boundary", GAINS)
def test_units_change_nothing(boundary, trained):
    def fit_acoustics(density, speed):
        wave = "sin(2*pi*(x - c*t) + q)", "a * cos(4*pi*(x + c*t))"
        equation = {
            "rhs": {"p": "-rho * c^2 * d(u, x)", "u": "-d(p, x) / rho"},
            "parameters": {"rho": density, "c": speed},
            "domain": {"x": [0, 1]},
            "boundary": boundary,
            "t_end": "0.5 / c",
            "exact": {"p": "rho * c * ({} + {})".format(*wave), "u": "{} - {}".format(*wave)},
            "sample": {"a": [0.5, 1], "q": [0, 6]},
        }
        return trained(equation, 23, fidelity="exact", cnn={"layers": 1}, data=FEW).metrics

    air, steel = fit_acoustics(1.2, 340), fit_acoustics(7850, 5900)
    assert steel["stability/status"] == air["stability/status"]
    assert steel["error/test/mf"] == pytest.approx(air["error/test/mf"], rel=0.05)
    assert air["error/test/mf"] < air["error/test/lf"] / GAINS[boundary]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(40)),
            "expands beyond",
        ),
        ("a: &a [*a]", "expands beyond"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested deeper"),
    ],
    ids=["swelling", "circular", "brackets"],
)
def test_extravagant_yaml_is_refused(text, message, tmp_path):
    (tmp_path / "equation").mkdir()
    (tmp_path / "equation/big.yaml").write_text(text)
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.equation(tmp_path / "equation/big.yaml")
    status, output = run_preloaded(tmp_path, "train", "-cd", ".", "equation=big")
    assert status == 1 and message in output


def test_a_minus_from_a_paper_is_a_minus(tmp_path):
    minus = "\N{MINUS SIGN}"
    pasted = load_equation(
        {"rhs": {"u": f"{minus}v * d(u, x)"}, "parameters": {"v": f"1e{minus}2"}}
    )
    assert pasted.operator == {(1,): np.array([[-0.01]])}
    assert (
        run_preloaded(tmp_path, "train", *HEAT, f"equation.t_end=5e{minus}2", "hydra.run.dir=run")[
            0
        ]
        == 0
    )
    assert Run.read(tmp_path / "run").record.settings["equation"]["t_end"] == 0.05


def test_a_mistyped_setting_costs_an_unfinished_run_nothing(tmp_path):
    mfpl.fit("heat", 20, folder=tmp_path, data=FEW, report=False, progress=False)
    (tmp_path / "metrics.json").write_text('{"status": "interrupted"}')
    with pytest.raises(mfpl.InputError, match="odd"):
        mfpl.fit("heat", 20, folder=tmp_path, cnn={"kernel": 4})
    assert (tmp_path / "checkpoints/last.ckpt").exists()
