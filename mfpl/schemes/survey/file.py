"""A survey's scheme file: JSON that names arrays in the .npz file beside it."""

import json
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.schemes.arrays import get_arrays_path, read_arrays, write_arrays
from mfpl.schemes.file import SURVEY_FORMAT
from mfpl.schemes.survey.correction import find_partners
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel
from mfpl.storage import write_text

SURVEY_VERSION = 1
MAX_GRID_CELLS = 2**26


@dataclass(frozen=True, eq=False)
class SurveyFile:
    equation: str
    fields: tuple[str, ...]
    medium: SurveyMedium
    models: dict[str, SurveyModel]
    aliases: dict[str, str]
    channels: tuple[int, ...]  # per field: its component, plus their count if it is a velocity

    def get_model(self, name: str) -> SurveyModel:
        """Return the model or alias `name`, or raise `InputError`."""
        if self.aliases.get(name, name) not in self.models:
            names = ", ".join([*self.models, *self.aliases])
            raise InputError(f"there is no model {name!r}; choose from {names}")
        return self.models[self.aliases.get(name, name)]

    def write(self, path: Path) -> None:
        """Write the JSON file at `path`, and the arrays to `get_arrays_path(path)`."""
        arrays: dict[str, Array] = {}
        content = TypeAdapter(SurveyFile).dump_python(self, context=arrays)
        write_arrays(get_arrays_path(path), arrays)
        write_text(
            path, json.dumps({"format": SURVEY_FORMAT, "version": SURVEY_VERSION, **content})
        )

    @classmethod
    def from_content(cls, content: dict[str, Any], path: Path) -> SurveyFile:
        """Return the survey in `content`, which was read from the JSON file `path`."""
        if (version := content.get("version")) != SURVEY_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade mfpl to open it")
        arrays = read_arrays(get_arrays_path(path))
        try:
            stored = TypeAdapter(SurveyFile).validate_python(content, context=arrays)
            for model in stored.models.values():
                _require_valid(model, stored.medium)
        except LookupError, TypeError, ValueError:
            raise InputError(f"{path} is damaged, or does not belong with its arrays") from None
        return stored


def _require_valid(model: SurveyModel, medium: SurveyMedium) -> None:
    scheme = model.discretization
    couplings = (values for _, _, values in medium.couplings)
    for values in (
        medium.density,
        medium.loss,
        *medium.stiffness,
        *couplings,
        *medium.gains.values(),
    ):
        np.broadcast_to(values, medium.cells)
    has_grid = min(scheme.counts) > 0 and prod(scheme.counts) <= MAX_GRID_CELLS
    has_grid &= 0 <= scheme.cell_split**medium.dims * prod(medium.cells) <= MAX_GRID_CELLS
    has_step = model.dt > 0 or not medium.max_frequency
    has_formula = scheme.order in (2, 4, 6, 8, 10)
    has_formula &= not scheme.tuned or (medium.is_laplacian and bool(medium.max_frequency))
    if not (has_grid and has_step and has_formula):
        raise ValueError("the grid, the step or the order is out of range")
    layout = medium.build_layout(scheme.counts, scheme.margin)
    if model.correction and model.correction.weights.shape != find_partners(layout)[1].shape:
        raise ValueError("the weights do not fit the grid")
