"""Convex limiting: the share of a correction at each face that keeps both its cells admissible.

A cell's state is affine in the shares at its two faces, so the shares that keep it in a convex set
form a convex set too. That holds (0, 0), the first-order step. It is enough to see how far one can
go from there towards (1, 0), (0, 1) and (1, 1); a concave margin lies above its chord.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mfpl.discretization.fluxes import State
from mfpl.ir import Value

NO_ROOM = 1e-100  # the least capacity; a smaller one would give slow subnormal products


@dataclass(frozen=True)
class Limit:
    """A constraint that `margin(state)` may fall by at most `capacity` from its first-order value.

    `margin` must be concave wherever the preceding limits hold.
    """

    margin: Callable[[State], Value]
    capacity: Value


def apply_convex_limiting(
    low: State, moved: State, limits: Sequence[Limit], axis: int, arriving: State = ()
) -> list[Value]:
    """Return the first-order state `low` plus as much of a correction as `limits` allow.

    `moved` is the correction: per field, its flux at the face +1/2 along `axis`, times dt / dx.
    `arriving` is what the cell beyond that face receives, if a source there makes it differ.
    """
    out, inward = [-x for x in moved], [x.shift_along(axis, -1) for x in arriving or moved]
    both = [a + b for a, b in zip(out, inward, strict=True)]
    if not limits:
        return [u + change for u, change in zip(low, both, strict=True)]
    together = _compute_allowed_fraction(low, both, limits)
    above, below = (
        _compute_allowed_fraction(low, change, limits).minimum(together) for change in (out, inward)
    )
    share_out = above.minimum(below.shift_along(axis, 1))
    share_in = above.shift_along(axis, -1).minimum(below)
    return [u - share_out * x + share_in * y for u, x, y in zip(low, moved, inward, strict=True)]


def _compute_allowed_fraction(low: State, change: State, limits: Sequence[Limit]) -> Value:
    """Return a fraction in [0, 1] of `change` that can be added to `low` within `limits`."""
    reach = low[0].graph.wrap_constant(1.0)
    for limit in limits:
        ahead = [u + reach * x for u, x in zip(low, change, strict=True)]
        fall = limit.margin(low) - limit.margin(ahead)
        capacity = limit.capacity.maximum(NO_ROOM)
        reach = reach * (capacity / fall.maximum(capacity))
    return reach
