"""Where arrays live, so that one piece of array code serves the CPU and a GPU."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mfpl.ir import Array, Values


class Memory(NamedTuple):
    """The arrays of the library `xp`, NumPy or torch, on `device`."""

    xp: ModuleType
    device: Any

    def upload(self, values: Array) -> Values:
        """Return the NumPy array `values` in this memory."""
        if self.xp is np:
            return values
        return self.xp.asarray(np.require(values, requirements=["C", "W"]), device=self.device)

    def upload_matrix(self, matrix: Any) -> Values:
        """Return the small SciPy `matrix` in this memory, where on a GPU it is dense."""
        return matrix if self.xp is np else self.upload(matrix.toarray())

    def download(self, values: Values) -> Array:
        """Return `values`, which lie in this memory, as a NumPy array."""
        return np.asarray(self.xp.asarray(values, device="cpu"))


HOST = Memory(np, "cpu")
