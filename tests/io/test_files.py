"""Users' trajectory files, in the forms that they really take."""

from contextlib import ExitStack

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray
from helpers import load_equation

import mfpl
from mfpl.io.collection import read_collection
from mfpl.io.formats import open_file
from mfpl.settings import Data, Limits

X, T = np.arange(48) * 2 * np.pi / 48, np.arange(21) * 0.05


def solve_burgers(x=X, t=T, a=1.5, nu=0.1):
    """Exact, by the Cole-Hopf transform; shaped (t, x)."""
    phase, decay = x - 0.5 * t[:, None], np.exp(-nu * t[:, None])
    return 0.5 + 2 * nu * decay * np.sin(phase) / (a + decay * np.cos(phase))


U = solve_burgers()
BURGERS = {"rhs": {"u": "-u * d(u, x) + nu * d(u, x, 2)"}, "parameters": {"nu": 0.1}}
LONG = pd.DataFrame({"t": T.repeat(len(X)), "x": np.tile(X, len(T)), "u": U.ravel()})
MATRIX = pd.DataFrame(U, pd.Index(T, name="t\\x"), X)
LABELLED = xarray.Dataset({"u": (("t", "x"), U)}, {"t": T, "x": X})
BARE = {"axes": ["t", "x"], "dt": 0.05, "dx": float(X[1])}


def read(path, equation=BURGERS, **settings):
    return read_collection(path, 100, load_equation(equation), Data(**settings), Limits()).data


def write_hdf5(path, userblock_size=0, **arrays):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.update(arrays)


def write_dedalus(path, t, u):
    with h5py.File(path, "w") as file:
        task = file.create_dataset("tasks/u", data=u)
        task.dims[0].label, task.dims[-1 % u.ndim].label = "t", "x"
        for dim, name, key, values in (
            (0, "wall_time", "", 7 + t**2),
            (0, "sim_time", "", t),
            (1, "x", "_hash_1", X),
        ):
            (scale := file.create_dataset(f"scales/{name}{key}", data=values)).make_scale(name)
            task.dims[dim].attach_scale(scale)


def bare_with(change):
    def write(path):
        np.savetxt(path, U, delimiter=",")
        path.write_text(change(path.read_text()))

    return write


def matlab_73(path):
    u = np.rec.fromarrays([U, 1e-9 * U], names="real,imag")
    write_hdf5(path, 512, usol=u, x=X[:, None], t=T[None])


def write_spreadsheet(path):
    text = (
        LONG.sample(frac=1, random_state=0)
        .rename(columns={"t": "Time (s)", "x": "X", "u": "U"})
        .to_csv(sep=";", decimal=",", index=False)
    )
    path.write_bytes(f"Run 7, final;;\n;;\n{text}\n;;\n".replace("\n", "\r\n").encode("utf-8-sig"))


FORMS = {
    "a.npz": lambda p: np.savez(p, u=U, x=X, t=T, nu=0.1, other=np.ones((3, 5))),
    "by_t.npz": lambda p: np.savez(p, data=U.T, X=X, time=T),
    "end_twice.npz": lambda p: np.savez(p, u=np.c_[U, U[:, 0]], x=np.r_[X, 2 * np.pi], t=T),
    "mesh.npz": lambda p: np.savez(p, u=U, **dict(zip("xt", np.meshgrid(X, T), strict=True))),
    "descending.npz": lambda p: np.savez(p, u=U[:, ::-1], x=X[::-1], t=T),
    "v5.mat": lambda p: scipy.io.savemat(
        p, {"usol": U.T + 1e-9j, "x": X[None], "tt": T[:, None], "note": "hi"}
    ),
    "v73.mat": matlab_73,
    "pdebench.hdf5": lambda p: write_hdf5(
        p,
        tensor=U[None],
        **{"x-coordinate": X.astype("f4"), "t-coordinate": np.r_[T, 1.05].astype("f4")},
    ),
    "groups.H5": lambda p: write_hdf5(p, **{"out/u": U, "grid/x": X, "grid/t": T}),
    "v4.nc": lambda p: xarray.DataArray(U.T, {"x": X, "time": T}, name="speed").to_netcdf(
        p, engine="h5netcdf"
    ),
    "v3.nc": lambda p: xarray.DataArray(U, {"t": T, "x": X}, name="u").to_netcdf(p, engine="scipy"),
    "long.csv": lambda p: LONG.to_csv(p, index=False),
    "indexed.csv": lambda p: LONG.to_csv(p),
    "long.tsv": lambda p: LONG[["u", "x", "t"]].to_csv(p, sep="\t", index=False),
    "spreadsheet.csv": write_spreadsheet,
    "matrix.csv": lambda p: MATRIX.to_csv(p),
    "matrix_by_t.csv": lambda p: MATRIX.T.rename_axis("x/t").to_csv(p, sep=";", decimal=","),
    "headed.csv": lambda p: MATRIX.rename(columns=lambda x: f"x={x!r}").rename_axis("t").to_csv(p),
    "bare.npy": lambda p: np.save(p, U),
    "bare.txt": lambda p: np.savetxt(p, U, header="my data"),
    "no_newline.csv": lambda p: p.write_text(LONG.to_csv(index=False).strip()),
    "trailing.csv": lambda p: p.write_text(LONG.to_csv(index=False).replace("\n", ",\n")),
    "struct.mat": lambda p: scipy.io.savemat(p, {"out": {"u": U, "grid": {"x": X, "t": T}}}),
    "group.nc": lambda p: LABELLED.to_netcdf(p, engine="h5netcdf", group="a/b"),
    "dates.nc": lambda p: LABELLED.assign_coords(
        t=np.datetime64("2001-02-03", "ms") + 50 * np.arange(21)
    ).to_netcdf(p, engine="h5netcdf"),
    "link.h5": lambda p: write_hdf5(
        p, **{"raw/17": U, "u": h5py.SoftLink("/raw/17"), "x": X, "t": T}
    ),
    "dedalus.h5": lambda p: write_dedalus(p, T, U),
    "by_sample.h5": lambda p: write_hdf5(
        p, **{"0000/data": U[..., None], "0000/grid/x": X, "0000/grid/t": T}
    ),
    "comsol.txt": lambda p: np.savetxt(
        p,
        np.c_[X, U.T],
        header="Dimension: 1\nX  " + "  ".join(f"c (mol/m^3) @ t={t:g}" for t in T),
        comments="% ",
    ),
    "bare_corner.csv": lambda p: MATRIX.rename_axis(None).to_csv(p),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_data(name, tmp_path):
    FORMS[name](tmp_path / name)
    data = read(tmp_path / name, **(BARE if name.startswith("bare") else {}))
    assert (data.values[0, :, 0] == U).all()
    assert (data.interval, data.grid.axes[0].dx) == pytest.approx((0.05, X[1]), rel=1e-6)


def write_truncated(name):
    def write(path):
        FORMS[name](path)
        path.write_bytes(path.read_bytes()[:-700])

    return write


SQUARE = solve_burgers(t=np.arange(48) * 0.05)
REFUSED = {
    "square.npz": (lambda p: np.savez(p, u=SQUARE, x=X, t=np.arange(48) * 0.05), "set data.axes"),
    "bare.npy": (FORMS["bare.npy"], "set data.axes"),
    "no_t.npz": (lambda p: np.savez(p, u=U, x=X), "set data.dt"),
    "no_x.npz": (lambda p: np.savez(p, u=U, t=T), "set data.dx"),
    "two.npz": (lambda p: np.savez(p, a=U, b=U, x=X, t=T), "set data.variables"),
    "complex.npz": (lambda p: np.savez(p, u=U * 1j + 1, x=X, t=T), "set data.part"),
    "uneven.npz": (
        lambda p: np.savez(p, u=U, x=X + 0.05 * (X > 3), t=T),
        "x is unevenly spaced.*index 22",
    ),
    "nan.npz": (
        lambda p: np.savez(p, u=np.where(U[3, 7] == U, np.nan, U), x=X, t=T),
        "t index 3, x index 7",
    ),
    "pickle.npy": (lambda p: np.save(p, np.array([{}])), "pickled"),
    "pickle.npz": (lambda p: np.savez(p, u=np.array([{}])), "pickled"),
    "hole.csv": (lambda p: LONG.drop(5).to_csv(p, index=False), "some are missing"),
    "twice.csv": (
        lambda p: pd.concat([LONG, LONG[:1]]).to_csv(p, index=False),
        "line 1010 repeats",
    ),
    "blank.csv": (
        lambda p: LONG.assign(u=LONG.u.where(LONG.index != 8)).to_csv(p, index=False),
        "line 10, column 3",
    ),
    "thousands.tsv": (
        lambda p: p.write_text("t\tx\tu\n0\t0\t1,234\n0\t1\t2,500\n"),
        "set data.decimal",
    ),
    "unlabelled.csv": (
        lambda p: np.savetxt(p, np.c_[T, U], delimiter=","),
        "looks like coordinates",
    ),
    "utf16.csv": (lambda p: LONG.to_csv(p, encoding="utf-16"), "UTF-8"),
    "first_cell.csv": (bare_with(lambda text: "#REF!" + text[24:]), "line 1, column 1"),
    "first_row.csv": (
        lambda p: p.write_text("x,u\n0,oops\n" + "".join(f"{k},1.5\n" for k in range(1, 9))),
        "line 2, column 2",
    ),
    "last_column.csv": (bare_with(lambda text: text.replace("\n", ",\n")), "column 49 is empty"),
    "named_column.csv": (
        lambda p: (
            MATRIX.rename(columns=lambda x: f"x={x}")
            .rename_axis("t")
            .assign(**{"x=6.3": None})
            .to_csv(p)
        ),
        "line 2, column 50",
    ),
    "cut_number.csv": (bare_with(lambda text: text[:-6]), "truncated inside its last number"),
    "cut_long.csv": (
        lambda p: p.write_text(LONG.to_csv(index=False, float_format="%.9f")[:-3]),
        "truncated inside",
    ),
    "unwritten.nc": (
        lambda p: LABELLED.where(LABELLED.t < 1, 9.969209968386869e36).to_netcdf(
            p, engine="h5netcdf"
        ),
        "never written at t index 20",
    ),
    "empty.csv": (lambda p: p.touch(), "no table"),
    "not_periodic.npz": (lambda p: np.savez(p, u=U + X, x=X, t=T), "not periodic"),
    **{
        f"cut_{name}": (write_truncated(name), "truncated")
        for name in ("a.npz", "bare.npy", "v5.mat", "groups.H5", "v4.nc", "v3.nc")
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_ambiguous_and_broken_files_name_the_cause(name, tmp_path):
    write, message = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(mfpl.InputError, match=f"{name}.*({message})"):
        read(tmp_path / name)


def test_several_files_fields_and_axes(tmp_path):
    y, t = np.arange(10) * 2 * np.pi / 10, T[:, None, None]
    equation = {"rhs": {"p": "-d(p, x)", "q": "-d(q, y)"}, "domain": {"x": [0, 1], "y": [0, 1]}}
    p, q = np.broadcast_arrays(np.sin(X[:, None] - t), np.cos(y - t))
    np.savez(tmp_path / "1.npz", p=p, q=q, t=T, x=X, y=y)
    np.savez(tmp_path / "2.npz", state=2 * np.stack([p, q]).T, t=T, x=X, y=y)
    expected = np.stack([p, q], 1)
    assert (read(tmp_path / "*.npz", equation).values == [expected, 2 * expected]).all()


def test_packed_values_are_unpacked(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 1e-5, "add_offset": 0.5, "_FillValue": -32767}
    LABELLED.to_netcdf(tmp_path / "a.h5", engine="h5netcdf", encoding={"u": packing})
    np.testing.assert_allclose(read(tmp_path / "a.h5").values[0, :, 0], U, atol=1e-5)


def test_consecutive_files_are_one_trajectory_and_others_are_not(tmp_path):
    for number, part in ((8, slice(7)), (9, slice(7, 14)), (10, slice(13, 21))):
        write_dedalus(tmp_path / f"run_s{number}.h5", T[part], U[part])
        write_dedalus(tmp_path / f"other{number}.h5", T[part], solve_burgers(a=number - 6)[part])
    assert (read(tmp_path / "run_s*.h5").values == U[None, :, None]).all()
    assert len(read(tmp_path / "other*.h5")) == 3


def test_vector_components_are_fields(tmp_path):
    x, t = X[::3], T[:, None, None]
    p = np.sin(x[:, None] + 2 * x - 5**0.5 * t)[None].repeat(2, 0)
    velocity = p[..., None] * [1, 2] / 5**0.5
    write_hdf5(
        tmp_path / "well.hdf5",
        **{
            "t0_fields/p": p,
            "t1_fields/v": velocity,
            "dimensions/x": x,
            "dimensions/y": x,
            "dimensions/time": T,
        },
    )
    for a, b, named in (("v_x", "v_y", {}), ("a", "b", {"variables": ["p", "v"]})):
        sound = {"rhs": {"p": f"-d({a}, x) - d({b}, y)", a: "-d(p, x)", b: "-d(p, y)"}}
        assert (
            read(tmp_path / "well.hdf5", sound, **named).values
            == np.stack([p, *np.moveaxis(velocity, -1, 0)], 2)
        ).all()


def test_unsigned_bytes_and_several_missing_values_are_decoded_as_by_xarray(tmp_path):
    with h5netcdf.File(tmp_path / "u.nc", "w") as file:
        file.dimensions = {"x": 4}
        unsigned = file.create_variable("u", ("x",), data=np.array([1, -56, 3, 4], "i1"))
        unsigned.attrs.update(_Unsigned="true", scale_factor=0.01)
        marked = file.create_variable("v", ("x",), data=np.array([1.0, -1, -2, 4]))
        marked.attrs["missing_value"] = [-1.0, -2.0]
    with ExitStack() as stack:
        variables = open_file(tmp_path / "u.nc", ("x",), None, stack)
        np.testing.assert_allclose(variables["u"].values, [0.01, 2, 0.03, 0.04], rtol=1e-6)
        np.testing.assert_array_equal(variables["v"].values, [1, np.nan, np.nan, 4])
