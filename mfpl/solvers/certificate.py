"""What is known of a scheme's stability."""

from dataclasses import dataclass
from typing import Literal

# The last two are what long rollouts showed, where no proof applies.
Status = Literal["certified", "admissible", "unstable", "unproved", "bounded", "unbounded"]


@dataclass(frozen=True)
class BoundedGrid:
    """The stability of the update matrix M on one bounded grid, with zero boundary values."""

    nodes: tuple[int, ...]
    spectral_radius: float
    transient_growth: float  # the largest norm of M^k over k = 1, 2, 4, ...
    decays_after: int | None  # a k with |M^k| < 1, which proves that all powers are bounded
    stable: bool


@dataclass(frozen=True)
class Certificate:
    """The result of a stability analysis, with a `statement` of it for users.

    `max_amplification` is the largest growth factor per step of a sampled Fourier mode, if known.
    """

    status: Status
    max_amplification: float | None
    statement: str
    grids: tuple[BoundedGrid, ...] = ()

    @property
    def certified(self) -> bool:
        """Whether `status` is "certified", which means that linear stability was proved."""
        return self.status == "certified"
