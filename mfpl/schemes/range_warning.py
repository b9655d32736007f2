"""Warn of states beyond those on which a correction was trained."""

import warnings
from collections.abc import Sequence

import numpy as np

from mfpl.errors import RangeWarning
from mfpl.ir import Array
from mfpl.schemes.file import TrainingRange


def warn_beyond_range(
    fields: Sequence[str], limits: Sequence[TrainingRange], *states: Array
) -> bool:
    """Issue a `RangeWarning` if `states` exceed a field's `limits`, and return whether they do.

    Each of `states` is shaped (count, channels, *grid).
    """
    for f, (name, training_ranges) in enumerate(zip(fields, limits, strict=False)):
        for u in (state[:, f] for state in states):
            jump = max(abs(np.diff(u, axis=a)).max() for a in range(1, u.ndim))
            if u.min() < training_ranges.low or u.max() > training_ranges.high:
                found = f"runs from {u.min():.3g} to {u.max():.3g}"
                known = f"{training_ranges.low:.3g} to {training_ranges.high:.3g}"
            elif jump > training_ranges.jump:
                found = f"jumps by {jump:.3g} between nodes"
                known = f"up to {training_ranges.jump:.3g}"
            else:
                continue
            text = f"{name} {found}, beyond the training range ({known})"
            warnings.warn(f"{text}; there the correction fades to LF", RangeWarning, 3)
            return True
    return False
