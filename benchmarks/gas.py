"""Standard problems of gas dynamics, none of which the shipped schemes are trained on."""

from collections.abc import Callable

import numpy as np

from benchmarks.riemann import convert_to_conserved


def compute_cell_averages(state: Callable, cells: int, dims: int, points: int = 8) -> np.ndarray:
    """Of a state that is given as density, velocities and pressure on the unit line or square."""
    line = (np.arange(cells * points) + 0.5) / (cells * points)
    return coarsen_cells(
        convert_to_conserved(*state(*np.meshgrid(*[line] * dims, indexing="ij"))), cells
    )


def coarsen_cells(u: np.ndarray, cells: int) -> np.ndarray:
    blocks = u.reshape(len(u), *[cells, u.shape[-1] // cells] * (u.ndim - 1))
    return blocks.mean(tuple(range(2, blocks.ndim, 2)))


def shu_osher(x):
    """Its domain, -5 to 5, is scaled to 1, and so is its time, 1.8."""
    ahead = (1 + 0.2 * np.sin(5 * (10 * x - 5)), 0 * x, 1 + 0 * x)
    return np.where(x < 0.1, np.c_[[3.857143, 2.629369, 10.33333]], ahead)


def _build_quadrants(*states):
    """Counterclockwise from the upper right, as Lax and Liu (1998) list them."""

    def evaluate_state(x, y):
        number = np.where(y > 0.5, np.where(x > 0.5, 0, 1), np.where(x > 0.5, 3, 2))
        return np.array(states).T[:, number]

    return evaluate_state


def _evaluate_explosion(x, y):
    inside = (x - 0.5) ** 2 + (y - 0.5) ** 2 < 0.2**2
    return np.where(inside, 1, 0.125), 0, 0, np.where(inside, 1, 0.1)


PLANES = {  # with the final time
    "Lax and Liu's case 4": (
        _build_quadrants(
            (1.1, 0, 0, 1.1),
            (0.5065, 0.8939, 0, 0.35),
            (1.1, 0.8939, 0.8939, 1.1),
            (0.5065, 0, 0.8939, 0.35),
        ),
        0.25,
    ),
    "Lax and Liu's case 12": (
        _build_quadrants((0.5313, 0, 0, 0.4), (1, 0.7276, 0, 1), (0.8, 0, 0, 1), (1, 0, 0.7276, 1)),
        0.25,
    ),
    "Toro's explosion": (_evaluate_explosion, 0.125),
}
