"""Bring the content of older scheme files to the present format."""

from base64 import b64decode
from typing import Any

import numpy as np

from mfpl.ir import Array, NodeArray

Json = dict[str, Any]
RENAMED_IN_VERSION_3 = (  # a key that identifies the mapping, the old key and the new one
    ("assignments", "pace", "substepping"),
    ("sweeps", "turns", "sweep_count"),
    ("solver", "trusted", "training_ranges"),
    ("closure", "wirings", "normalizations"),
)


def migrate_version_1(content: Json) -> Json:
    """Return version 1 `content` in version 2's format; its Dirichlet ends default to held."""
    return content | {
        "models": {k: _migrate_model(v, content) for k, v in content["models"].items()}
    }


def migrate_version_2(content: Any, arrays: dict[str, Array]) -> Any:
    """Return `content` with version 3's keys, and move its base64 arrays into `arrays`."""
    if isinstance(content, list):
        return [migrate_version_2(item, arrays) for item in content]
    if not isinstance(content, dict):
        return content
    if content.keys() >= {"assignments", "arrays"}:
        decoded = [NodeArray(np.frombuffer(b64decode(text), "<f8")) for text in content["arrays"]]
        arrays.update({array.key: array.values for array in decoded})
        content = content | {"arrays": [array.key for array in decoded]}
    renamed = {old: new for sibling, old, new in RENAMED_IN_VERSION_3 if sibling in content}
    return {renamed.get(k, k): migrate_version_2(v, arrays) for k, v in content.items()}


def infer_version_1_status(certified: bool, statement: str) -> str:
    """Return a certificate's status from its `statement`, since version 1 stored no status."""
    phrases = {"Unstable": "unstable", "did NOT stay": "unbounded", "stayed bounded": "bounded"}
    found = (status for phrase, status in phrases.items() if phrase in statement)
    return "certified" if certified else next(found, "unproved")


def _migrate_model(model: Json, content: Json) -> Json:
    step = _migrate_step(model["step"])
    start = _migrate_step(model["start"]) if model.get("start") else None
    solver = {"kind": "explicit", "description": model["description"], "step": step, "start": start}
    if model.get("external"):  # the step gave only what is added to the user's solver
        own = {
            "kind": "own solver",
            "description": "your own solver",
            "grid": step["grid"],
            "dt": step["dt"],
            "fields": len(step["outputs"]),
            "ranges": list(content["training_range"].values()),
            "signature": content["solver_signature"],
        }
        solver = {
            "kind": "sum",
            "description": model["description"],
            "base": own,
            "increment": solver,
        }
    if certificate := model.get("certificate"):
        certificate["status"] = infer_version_1_status(
            certificate["certified"], certificate["statement"]
        )
    return {"solver": solver, "certificate": certificate}


def _migrate_step(step: Json) -> Json:
    """Return a version 1 `step` with one end per field, and `averages` moved to each axis."""

    def migrate_side(end: Json) -> list[Json]:
        gradients = end["gradients"] or [0.0] * len(step["outputs"])
        return [{"kind": end["kind"], "value": gradient} for gradient in gradients]

    grid = step["grid"]
    axes = [
        a | {"ends": list(map(migrate_side, a["ends"])), "cells": grid["averages"]}
        for a in grid["axes"]
    ]
    return step | {"grid": {"axes": axes}}
