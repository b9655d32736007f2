"""Shots as a propagator takes them, and the standard wavelet."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mfpl.ir import Array

RICKER_BAND = 2.5  # `max_frequency` over the peak frequency
RICKER_DELAY = 1.5  # periods


class ShotBatch(NamedTuple):
    """Shots that run side by side. The matrices have a column for each cell."""

    sources: csr_array  # a row for each source of each shot
    wavelets: Array  # (shots, sources, samples)
    receivers: csr_array  # a row for each distinct receiver
    receiver_rows: Array  # (shots, receivers)


def sample_ricker(peak_frequency: float, times: Array) -> Array:
    """Return the Ricker wavelet of height 1 at `times`. It peaks after `RICKER_DELAY` periods."""
    phase = (np.pi * (peak_frequency * times - RICKER_DELAY)) ** 2
    return np.asarray((1 - 2 * phase) * np.exp(-phase))
