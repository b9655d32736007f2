"""Recognize the names that users' files give to axes."""

import re

import xarray

Variables = dict[str, xarray.Variable]
TIME = ("t", "tt", "time", "times", "tspan", "ts", "sim_time")
SAMPLE = ("sample", "samples", "trajectory", "run", "case", "batch", "id", "member")
FIELD = ("field", "fields", "channel", "channels", "variable", "component")
SPACE = ("space", "grid", "position", "nodes")
CELLS = {"bounds": "faces"}  # as in CF, a coordinate that has bounds gives the middles of cells


def name_unlabelled_axes(count: int) -> list[str]:
    """Return `count` placeholder dimension names: "axis 0", "axis 1" and so on."""
    return [f"axis {k}" for k in range(count)]


def normalize_name(name: str) -> str:
    """Return `name` in lower case without group, unit or suffix: "grid/X-coord [m]" gives "x"."""
    name = re.sub(r"\s*[\[(].*", "", name).rpartition("/")[2].strip().lower()
    return re.sub(r"[-_ ](coordinates?|coords?|grid|values?|vec|star)$", "", name)


def get_axis_role(name: str, axes: tuple[str, ...]) -> str | None:
    """Return what the label `name` denotes: "t", "sample", "field", one of `axes`, or None."""
    known = {"t": TIME, "sample": SAMPLE, "field": FIELD}
    known |= {axis: (axis.lower(), 2 * axis.lower(), f"{axis.lower()}s") for axis in axes}
    if "z" in axes:
        known["z"] += ("depth",)
    if len(axes) == 1:
        known[axes[0]] += ("x", *SPACE)
    return next((role for role, names in known.items() if normalize_name(name) in names), None)
