"""Finite-difference weights of any order, for unit spacing."""

from functools import cache
from math import factorial, prod


@cache
def compute_weights(derivative: int, offsets: range, at: float = 0) -> dict[int, float]:
    """Return the weights, by offset, of the derivative of order `derivative` at `at`.

    They differentiate the polynomial through the nodes `offsets`. Zero weights are omitted.
    """
    result, (point, unit) = {}, float(at).as_integer_ratio()
    for k in offsets:
        # Lagrange's polynomial around `at`, in integers: lengths are counted in 1 / unit.
        series, others = [1, *[0] * derivative], [j for j in offsets if j != k]
        for j in others:
            series = [
                (point - unit * j) * a + b for a, b in zip(series, [0, *series], strict=False)
            ]
        if series[-1]:
            top = factorial(derivative) * series[-1] * unit**derivative
            result[k] = top / prod(unit * (k - j) for j in others)
    return result


def compute_centred_weights(derivative: int, order: int, at: float = 0) -> dict[int, float]:
    """Return the weights, by offset, of the narrowest centred stencil for `derivative`.

    `order` is the even order of accuracy. `at` is 0 for a node, or +-1/2 for a face.
    """
    if not at:
        half = (derivative + 1) // 2 - 1 + order // 2 if derivative else 0
        return compute_weights(derivative, range(-half, half + 1))
    half = derivative // 2 + order // 2
    return compute_weights(derivative, range(-half + (at > 0), half + (at > 0)), at)


@cache
def compute_reconstruction_weights(offsets: range, at: float = 0.5) -> dict[int, float]:
    """Return the weights, by offset, of the value at `at` from cell averages at `offsets`."""
    faces = compute_weights(
        1, range(offsets.start - 1, offsets.stop), at - 0.5
    )  # of the running integral
    return {k: sum(w for face, w in faces.items() if face >= k) for k in offsets}


@cache
def compute_averaging_weights(order: int) -> dict[int, float]:
    """Return the weights, by offset, that give a cell average from point values to `order`."""
    offsets = range(1 - order // 2, order // 2)
    series = {n: compute_weights(n, offsets) for n in range(0, order, 2)}
    return {
        k: sum(w.get(k, 0) / 2**n / factorial(n + 1) for n, w in series.items()) for k in offsets
    }
