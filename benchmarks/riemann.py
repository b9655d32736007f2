"""Exact shock tubes, as cell averages. A state is (density, velocity, pressure)."""

import numpy as np
from scipy.optimize import brentq

GAMMA = 1.4
TUBES = {  # left, right, and the final time; the jump is in the middle of [0, 1]
    "Sod": ((1, 0, 1), (0.125, 0, 0.1), 0.2),
    "Lax": ((0.445, 0.698, 3.528), (0.5, 0, 0.571), 0.14),
}


def convert_to_conserved(rho, *velocities_and_pressure):
    rho, *velocities, p = np.broadcast_arrays(rho, *velocities_and_pressure)
    energy = p / (GAMMA - 1) + rho * sum(v**2 for v in velocities) / 2
    return np.array([rho, *(rho * v for v in velocities), energy], float)


def solve_shock_tube(left, right, t, cells, points=200):
    """Shaped (3, cells)."""
    x = (np.arange(cells * points) + 0.5) / (cells * points) - 0.5
    speed, g = x / max(t, 1e-300), GAMMA

    def compute_velocity_change(p, rho, _, p0):  # by the wave that brings a state to the pressure p
        if p > p0:
            return (p - p0) * np.sqrt(2 / (rho * ((g + 1) * p + (g - 1) * p0)))
        return 2 * np.sqrt(g * p0 / rho) / (g - 1) * ((p / p0) ** ((g - 1) / (2 * g)) - 1)

    star = brentq(
        lambda p: (
            compute_velocity_change(p, *left)
            + compute_velocity_change(p, *right)
            + right[1]
            - left[1]
        ),
        0,
        1e7,
    )
    contact = left[1] - compute_velocity_change(star, *left)

    def solve_side(rho, u, p, sign):  # written for the left, and mirrored for the right
        s, u, c = sign * speed, sign * u, np.sqrt(g * p / rho)
        if star > p:
            behind = s > u - c * np.sqrt(((g + 1) * star / p + g - 1) / (2 * g))
            dense = rho * ((g + 1) * star + (g - 1) * p) / ((g - 1) * star + (g + 1) * p)
            return np.where(behind, [[dense], [contact], [star]], [[rho], [sign * u], [p]])
        tail = (star / p) ** ((g - 1) / (2 * g))
        share = np.clip((2 + (g - 1) * (u - s) / c) / (g + 1), tail, 1)
        velocity = sign * (u + 2 * c * (1 - share) / (g - 1))
        return np.array([rho * share ** (2 / (g - 1)), velocity, p * share ** (2 * g / (g - 1))])

    state = np.where(speed < contact, solve_side(*left, 1), solve_side(*right, -1))
    return convert_to_conserved(*state).reshape(3, cells, points).mean(-1)
