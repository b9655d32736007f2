"""Shallow water with dry cells and beds, against exact solutions and for arbitrary weights."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import FEW
from laws import WATER, build_scheme, resolve_law

import mfpl
from mfpl.data.sampled_cases import SampledCases
from mfpl.evaluation import FIRST_ORDER, LIMITED

G = 9.81
PLANE = {
    "h": "-d(p, x) - d(q, y)",
    "p": "-d(p^2 / h + 9.81 * h^2 / 2, x) - d(p * q / h, y) - 9.81 * h * d(bed, x)",
    "q": "-d(p * q / h, x) - d(q^2 / h + 9.81 * h^2 / 2, y) - 9.81 * h * d(bed, y)",
}
LINE = WATER | {"q": f"{WATER['q']} - 9.81 * h * d(bed, x)"}


def describe_lake(bed, dims=1, **changes):
    domain = dict.fromkeys("xy"[:dims], (0, 1))
    lake = {"rhs": PLANE if dims == 2 else LINE, "define": {"bed": bed}, "domain": domain}
    return lake | {"boundary": "wall", "admissible": ["h >= 0"]} | changes


@pytest.mark.parametrize(("method", "size"), [(FIRST_ORDER, None), (LIMITED, 1)])
@pytest.mark.parametrize(
    ("dims", "bed"), [(1, "0.6 * sin(9 * x) + x"), (2, "sin(9 * x) * cos(7 * y) + x")]
)
def test_a_lake_with_islands_stays_at_rest(dims, bed, method, size):
    fields = PLANE if dims == 2 else LINE
    lake = describe_lake(bed, dims, initial=dict.fromkeys(fields, 0) | {"h": "max(0.5 - bed, 0)"})
    scheme = build_scheme("water", method, size, cells=30, **lake)
    u = SampledCases.draw_set(
        resolve_law("water", **lake).equation, "test", 1, 0
    ).get_initial_states(scheme.grid)
    assert 0.2 < (u[0, 0] == 0).mean() < 0.8
    assert abs(scheme.simulate(u, until=2) - u).max() < 1e-13


def test_ritters_dam_break_converges():
    errors = []
    for cells in (100, 400):
        scheme = build_scheme("water", cells=cells, admissible=["h >= 0"], boundary="wall")
        h, _ = scheme.simulate([scheme.x < 0.4, 0 * scheme.x], until=0.08)
        exact = ((2 - (scheme.x - 0.4) / (0.08 * G**0.5)) / 3).clip(0, 1) ** 2
        errors.append(abs(h - exact).mean())
        assert h.min() >= 0 and h.mean() == pytest.approx(0.4, abs=1e-14)
    assert errors[1] < errors[0] / 3.3 < 2e-3


@pytest.mark.parametrize(("dims", "grids"), [(1, (100, 400)), (2, (32, 128))])
def test_thackers_bowl_converges(dims, grids):
    bed = " + ".join(f"({x} - 0.5)^2" for x in "xy"[:dims])
    omega, errors = (2 * G) ** 0.5, []
    for cells in grids:
        scheme = build_scheme("water", cells=cells, **describe_lake(bed, dims))
        mesh = np.array(scheme.grid.build_mesh())

        def solve_exactly(t, mesh=mesh):
            """A paraboloid of water whose centre moves on a circle."""
            phases = (omega * t - np.pi / 2 * np.arange(dims)).reshape(-1, *[1] * dims)
            h = np.maximum(0.09 - ((mesh - 0.5 - 0.1 * np.cos(phases)) ** 2).sum(0), 0)
            return np.array([h, *(-0.1 * omega * np.sin(phases) * h)])

        start, exact = solve_exactly(0), solve_exactly(1.7)
        u = scheme.simulate(start, until=1.7)
        errors.append(abs(u[0] - exact[0]).sum() / exact[0].sum())
        assert u[0].min() >= 0 and u[0].sum() == pytest.approx(start[0].sum(), rel=1e-13)
    assert errors[1] < errors[0] / 4 < 0.03


def test_smooth_flow_over_a_bed_with_friction_is_of_second_order():
    rhs = LINE | {"q": f"{LINE['q']} - 2 * q * abs(q) / h^2 + sin(2*pi*x + 5*t)"}
    lake = describe_lake("0.3 * sin(2*pi*x)", rhs=rhs, boundary="periodic")
    results = []
    for cells in (50, 100, 200, 400):
        scheme = build_scheme("water", cells=cells, **lake)
        u = scheme.simulate([1 - 0.3 * np.sin(2 * np.pi * scheme.x), 1 + 0 * scheme.x], until=0.1)
        results.append(u)
    changes = [abs(a - (b[:, ::2] + b[:, 1::2]) / 2).mean() for a, b in pairwise(results)]
    assert changes[0] > 3.3 * changes[1] > 3.3**2 * changes[2]


@pytest.mark.parametrize("dims", [1, 2])
@pytest.mark.parametrize("friction", ["", " - 0.01 * q * abs(q) / h^(7/3)"])
def test_no_weights_bed_or_dry_patch_give_a_negative_depth_or_a_blow_up(dims, friction):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        a, k, phase = rng.uniform(0.1, 2), rng.uniform(3, 90), rng.uniform(0, 6)
        bed = f"{a} * sin({k} * (x + {'y^2' if dims == 2 else 0}) + {phase}) + where(x > 0.6, 1, 0)"
        lake = describe_lake(bed, dims)
        lake["rhs"] = lake["rhs"] | {"q": lake["rhs"]["q"] + friction}
        scheme = build_scheme("water", size=3, seed=seed, cells=40 // dims**2, **lake)
        shape = (16, 1, *scheme.grid.shape)
        h = 10 ** rng.uniform(-6, 0.5, shape) * (rng.random(shape) < 0.6)
        u = np.concatenate([h, h * rng.normal(0, 4, (16, dims, *shape[2:]))], 1)
        frames = scheme.simulate(u, until=1, save_every=1)
        depths = frames[:, :, 0].reshape(16, frames.shape[1], -1)
        assert depths.min() >= 0
        np.testing.assert_allclose(depths.sum(2), depths[:, :1].sum(2) + 0 * depths.sum(2), 1e-12)
        assert (abs(frames[:, :, 1:]) <= 40 * frames[:, :, :1]).all()


def test_a_bed_from_a_file_trains_and_loads(trained, tmp_path):
    bed = np.random.default_rng(0).normal(0, 0.03, 32) + np.linspace(-0.5, 0.3, 32)
    np.savetxt(tmp_path / "bed.csv", bed)
    lake = {
        "media": {"bed": tmp_path / "bed.csv"},
        "rhs": LINE,
        "domain": {"x": [0, 1]},
        "boundary": "wall",
        "t_end": 0.3,
        "initial": {"h": "max(where(x < 0.25, a, 0) - bed, 0)", "q": 0},
        "sample": {"a": [0.05, 0.2]},
    }
    result = trained(lake, 31, data=FEW, training={"epochs": 1})
    metrics, scheme = result.metrics, mfpl.load(result.folder)
    assert metrics["stability/admissible"] and metrics["error/test/mf"] < metrics["error/test/lf"]
    rest = np.array([np.maximum(-bed, 0), 0 * bed])
    assert abs(scheme.simulate(rest, until=3) - rest).max() < 1e-13
    with pytest.raises(mfpl.InputError, match="h >= 0 fails"):
        scheme.simulate(rest - 0.01, 1)


def test_a_coefficient_from_a_file_is_the_formulas(tmp_path):
    np.savetxt(tmp_path / "limit.csv", 1 + 0.5 * np.cos(2 * np.pi * (np.arange(100) + 0.5) / 100))
    road = {"rhs": {"u": "-d(limit * u * (1 - u), x)"}, "boundary": "outflow"}
    from_file, from_formula = (
        build_scheme("cars", cells=100, **road, **source).simulate(
            np.linspace(0.1, 0.7, 100), until=0.3
        )
        for source in (
            {"media": {"limit": str(tmp_path / "limit.csv")}},
            {"define": {"limit": "1 + 0.5 * cos(2*pi*x)"}},
        )
    )
    assert abs(from_file - from_formula).mean() < 1e-3
