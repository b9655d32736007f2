"""The surveys that are benchmarked, their shots, and Deepwave's time for them."""

import warnings
from collections.abc import Callable
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mfpl
from mfpl.families.survey.benchmark import draw_shots
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.scheme import SurveyScheme
from mfpl.schemes.survey.system import Discretization

MAX_DEEPWAVE_ORDER = 8

LAYER_CELLS = 20  # Deepwave's default
WIDE = {"domain": {"x": [0, 2048], "z": [0, 768]}, "t_end": 1.0}
PHASES = "where(random_field(6) > 0, 1, 0)"
CRACKS = {  # short lines, about one cell thick
    "media": {
        "line": {"cells": [1024, 384], "value": "where(abs(random_field(24)) < 0.05, 1, 0)"},
        "part": {"cells": [1024, 384], "value": "where(random_field(24) > 0.3, 1, 0)", "seed": 1},
    },
    "define": {"k": "1.6e10 * (1 - 0.99 * line * part)", "rho": "2000"},
}
CUBE = {
    "media": {"phase": {"cells": [128] * 3, "value": PHASES}},
    "define": {"k": "8.0e9 * (1 + 3 * phase)", "rho": "2000 * (1 + 0.3 * phase)"},
    "rhs": {"u": "v", "v": "(d(k * d(u, x), x) + d(k * d(u, y), y) + d(k * d(u, z), z) + s) / rho"},
    "sources": ["s"],
    "max_frequency": 30,
    "domain": dict.fromkeys("xyz", (0, 256)),
    "boundary": {"x": "neumann", "y": "neumann", "z": ["dirichlet", "neumann"]},
    "t_end": 0.27,
}
SMOOTH = {
    "rhs": {"u": "v", "v": "c^2 * (d(u, x, 2) + d(u, z, 2) + s)"},
    "sources": ["s"],
    "max_frequency": 12.5,
    "boundary": {"x": "absorbing", "z": ["dirichlet", "absorbing"]},
    "t_end": 4,
}


def build_wide_survey(phase: str) -> dict[str, Any]:
    """Return the shipped `survey` on 1024 x 384 cells, with the formula `phase`."""
    media = {"phase": {"cells": [1024, 384], "value": phase}}
    return mfpl.equation("survey") | WIDE | {"media": media}


def build_equation(name: str) -> dict[str, Any]:
    if name == "phases":
        return build_wide_survey(PHASES)
    if name == "layers":
        return build_wide_survey("where(sin((z + 0.3 * x) / 4) > 0, 1, 0)")
    if name == "cracks":
        return mfpl.equation("survey") | WIDE | CRACKS
    if name == "square":
        media = {"phase": {"cells": [1000, 1000], "value": PHASES}}
        return mfpl.equation("survey") | {
            "media": media,
            "domain": dict.fromkeys("xz", (0, 2000)),
            "t_end": 1.0,
        }
    if name == "cube":
        return CUBE
    if name == "sediments":
        speed = "1500 + 0.3 * z + where(sin((z + 0.1 * x) / 60) > 0, 500, 0)"
        media = {"c": {"cells": [1600, 400], "value": speed}}
        return SMOOTH | {"media": media, "domain": {"x": [0, 16000], "z": [0, 4000]}}
    if Path(name).is_file():
        media = {"c": {"path": Path(name), "axes": ["z", "x"], "scale": 1000}}
        return SMOOTH | {"media": media, "domain": {"x": [0, 11000], "z": [0, 3040]}}
    return mfpl.equation(name)


def bind_shots(scheme: SurveyScheme, shot_count: int) -> Callable[[], object]:
    """Return a call of `scheme` for `shot_count` shots, which share 128 receivers."""
    shots = draw_shots(scheme.medium, 1)
    sources = np.resize(shots.sources, (shot_count, *shots.sources.shape[1:]))
    arguments = (sources[..., :-1], shots.wavelets[0], shots.receivers[0, :, :-1], shots.interval)
    return partial(scheme.simulate_traces, *arguments)


def bind_deepwave(
    medium: SurveyMedium, scheme: Discretization, shot_count: int, device: str = "cpu"
) -> Callable[[], object]:
    """Return a call of Deepwave on `scheme`'s grid and at its order, with Deepwave's own step."""
    import deepwave

    warnings.filterwarnings("ignore", message=".*pml_width")
    spacing = (medium.cell_sizes * medium.cells / scheme.counts).tolist()
    count = ceil(medium.t_end * 4 * medium.max_frequency)
    noise = torch.randn(shot_count, 1, count, generator=torch.Generator().manual_seed(0))
    ones = torch.ones(scheme.counts, device=device)
    speed = medium.max_speed * ones
    propagate, models, kind = deepwave.acoustic, (speed, ones), "_volume_rate"
    if medium.is_solid:
        propagate, models, kind = deepwave.elastic, (speed**2 / 3, speed**2 / 3, ones), "_x"
    elif medium.has_uniform_stiffness:
        propagate, models, kind = deepwave.scalar, (speed,), ""
    arguments = {
        f"source_amplitudes{kind}": noise.to(device),
        f"source_locations{kind}": torch.tensor([[scheme.counts]] * shot_count, device=device) // 2,
        "accuracy": min(scheme.order, MAX_DEEPWAVE_ORDER),
        "pml_width": [LAYER_CELLS * (end == "absorbing") for ends in medium.ends for end in ends],
        "pml_freq": medium.max_frequency / 2.5,
    }
    return lambda: propagate(*models, spacing, medium.t_end / count, **arguments)[0].sum().item()
