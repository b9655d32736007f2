"""Least squares in which each node's equation holds only a few of the unknowns."""

from collections.abc import Callable

import numpy as np

from mfpl.backends.memory import Memory
from mfpl.ir import Array, Values, convert_like

ITERATIONS_PER_CHECK = 20  # of convergence, for which the host waits for a GPU
RIDGE_GROWTH = 10.0
MAX_ROUNDS, MAX_GLOBAL_ROUNDS = 10, 3  # of raising the ridge: at all, and at most of the nodes


class BlockSystem:
    """The sum of the nodes' Gram matrices: `gram[n]` acts on the unknowns `index[n]` of `size`."""

    def __init__(self, gram: Values, index: Array, size: int, memory: Memory) -> None:
        self.gram, self.index, self.size = gram, memory.upload(index), size
        self.memory, self.xp = memory, memory.xp

    def sum_blocks(self, local: Values) -> Values:
        """Return, for each unknown, the sum of its entries in `local`, shaped like `index`."""
        return self.xp.bincount(self.index.reshape(-1), local.reshape(-1), self.size)

    def apply_matrix(self, vector: Values) -> Values:
        """Return the product of the whole matrix with `vector`."""
        local = convert_like(vector, self.gram, self.xp)[self.index]
        return self.sum_blocks((self.gram @ local[..., None])[..., 0])


def solve_stable_weights(
    system: BlockSystem,
    right: Values,
    ridge: Array,
    start: Array,
    locate_growth: Callable[[Array, int], Array],
    iterations: int,
    diagonal: Values,
) -> Array | None:
    """Return the solution with the penalty `ridge`, which is raised in place until it is stable.

    `locate_growth(weights, round)` gives a mask of the nodes where modes grow. The result is None
    if some still do. `diagonal` approximates that of `system`, and preconditions it.
    """
    memory, global_rounds = system.memory, 0
    weights, index = memory.upload(start), memory.download(system.index)

    def apply_matrix(vector: Values) -> Values:
        return system.apply_matrix(vector) + penalty * vector

    for attempt in range(MAX_ROUNDS):
        penalty, count = memory.upload(ridge), iterations // (2 if attempt else 1)
        weights = solve_conjugate_gradients(
            apply_matrix, right, weights, count, 1e-8, diagonal + penalty
        )
        found = memory.download(weights)
        is_growing = locate_growth(found, attempt)
        if not is_growing.any():
            return found
        ridge[np.unique(index[is_growing])] *= RIDGE_GROWTH
        global_rounds += bool(is_growing.mean() > 0.5)
        if global_rounds == MAX_GLOBAL_ROUNDS:
            break
    return None


def solve_conjugate_gradients(
    apply_matrix: Callable[[Values], Values],
    right: Values,
    start: Values,
    iterations: int,
    rtol: float,
    diagonal: Values = 1.0,
) -> Values:
    """Return x with `apply_matrix(x) = right`, in NumPy or torch, preconditioned by `diagonal`."""
    x, residual = start, right - apply_matrix(start)
    direction, previous, goal = 0 * start, 1.0, rtol**2 * (right @ right)
    for k in range(iterations):
        if k % ITERATIONS_PER_CHECK == 0 and residual @ residual <= goal:
            break
        scaled = residual / diagonal
        present = residual @ scaled + 1e-300
        direction = scaled + present / previous * direction
        image = apply_matrix(direction)
        length = present / (direction @ image + 1e-300)
        x, residual, previous = x + length * direction, residual - length * image, present
    return x
