"""Values at the face +1/2 from the cells around it, biased towards the cell 0."""

from collections.abc import Callable

from mfpl.ir import Value
from mfpl.ir.stencils import compute_reconstruction_weights
from mfpl.method import Method

Cells = Callable[[int], Value]  # by offset
TINY = 1e-300


def reconstruct_both_sides(u: Value, axis: int, method: Method) -> tuple[Value, Value]:
    """Return the left and the right reconstruction of `u` at the face +1/2 along `axis`."""
    left = reconstruct_biased(lambda k: u.shift_along(axis, k), method)
    return left, reconstruct_biased(lambda k: u.shift_along(axis, 1 - k), method)


def reconstruct_biased(cell: Cells, method: Method) -> Value:
    """Return the value at the face +1/2 by `method`, from the values `cell(offset)`."""
    if method.space == "weno":
        return _reconstruct_weno(cell)
    return _reconstruct_linear(cell, range(-(method.order // 2), method.order // 2 + 1))


def _reconstruct_linear(cell: Cells, offsets: range) -> Value:
    stencil = compute_reconstruction_weights(offsets)
    cells = [cell(k) for k in stencil]
    return cells[0].graph.combine_linearly(list(stencil.values()), cells)


def _reconstruct_weno(cell: Cells) -> Value:
    """Return the fifth-order WENO value at the face +1/2, from the values `cell(offset)`.

    It uses the Z weights of Borges et al., which need no dimensional constant.
    """
    a, b, c, d, e = map(cell, range(-2, 3))
    curvatures = (a - 2 * b + c, b - 2 * c + d, c - 2 * d + e)
    slopes = (a - 4 * b + 3 * c, b - d, 3 * c - 4 * d + e)
    roughness = [13 / 3 * (k * k) + s * s for k, s in zip(curvatures, slopes, strict=True)]
    unit = 1.0 / (roughness[0] + roughness[1] + roughness[2] + TINY)
    relative = [r * unit for r in roughness]
    r0, r1, r2, spread = (r * r for r in (*relative, relative[0] - relative[2]))
    # Over one denominator. All weights vanish only where the cell values are equal.
    shares = [
        (r0 + spread) * (r1 * r2),
        6 * ((r1 + spread) * (r0 * r2)),
        3 * ((r2 + spread) * (r0 * r1)),
    ]
    parts = [
        share * (_reconstruct_linear(cell, range(k - 2, k + 1)) - c)
        for k, share in enumerate(shares)
    ]
    return c + (parts[0] + parts[1] + parts[2]) / (shares[0] + shares[1] + shares[2] + TINY)


def compute_limited_slope(u: Value, axis: int) -> Value:
    """Return the half-cell change of `u` along `axis`, by the monotonised central limiter."""
    return limit_monotonised(u - u.shift_along(axis, -1), u.shift_along(axis, 1) - u)


def limit_monotonised(behind: Value, ahead: Value) -> Value:
    """Return half the mean of the differences `behind` and `ahead`, limited to the smaller one.

    The result is zero where their signs differ.
    """
    lowest = behind.maximum(ahead).minimum(0.0)
    highest = behind.minimum(ahead).maximum(0.0)
    return ((behind + ahead) / 4).maximum(lowest).minimum(highest)
