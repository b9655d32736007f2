"""Smooth Gaussian fields, each a Fourier series and so the same function on every grid."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np
import sympy as sp

from mfpl.equations import CALLS, TIME, Equation, RandomField, StateFamily
from mfpl.errors import InputError
from mfpl.ir import Array

MAX_MODES = 2**18
CUT = 9.0  # wavenumber times length, at which the amplitude is down to 2e-9
WARP_LENGTH, WARP = 1 / 8, 0.25  # as a share of the domain; and the typical stretching
SHORTER = 0.7


def evaluate_random_field(
    equation: Equation, length: float, seeds: Sequence[Sequence[int]], positions: Sequence[Array]
) -> Array:
    """Return one Gaussian random field per seed at `positions`, shaped (seeds, *positions).

    `positions` holds one coordinate array per axis. Each field has unit variance and the
    correlation exp(-distance^2 / (2 length^2)).
    """
    periods = [
        (high - low) * (1 if ends[0][0].kind == "periodic" else 2)
        for (low, high), ends in zip(equation.domain.values(), equation.ends.values(), strict=True)
    ]
    counts = [ceil(CUT / length * period / (2 * np.pi)) for period in periods]
    if prod(shape := [2 * n + 1 for n in counts]) > MAX_MODES:
        raise InputError(f"random_field({length:g}) is beyond the limit of {MAX_MODES} modes")
    noise = np.array([np.random.default_rng(seed).normal(size=(*shape, 2)) for seed in seeds])
    field: Array = noise.view(complex).reshape(len(seeds), -1)
    for n, period, x in zip(counts, periods, positions, strict=True):  # one axis's modes at a time
        waves = 2 * np.pi / period * np.arange(-n, n + 1)
        sizes = np.exp(-((waves * length) ** 2) / 4)
        modes = sizes / np.linalg.norm(sizes) * np.exp(1j * x[..., None] * waves)
        field = field.reshape(*field.shape[:-1], len(waves), -1)
        field = np.einsum("s...kr,...k->s...r", field, modes, optimize=True)
    return np.asarray(field[..., 0].real)


def add_second_family(equation: Equation, mean_state: Array) -> Equation:
    """Return `equation` with an "unseen" family of initial states, if it has none yet.

    The new states are the training states, warped at random. That keeps their values, and so their
    bounds, and adds waves that training never shows. Random fields get a shorter correlation length
    instead. A uniform state gets ripples towards `mean_state`, the solutions' mean value of each
    field.
    """
    family = equation.families["training"]
    if "unseen" in equation.families:
        return equation

    length = WARP_LENGTH * max(high - low for low, high in equation.domain.values())

    def build_ripple(a: int) -> sp.Expr:
        field = RandomField(length, a, *equation.axes)
        for x, (low, high), ends in zip(
            equation.axes, equation.domain.values(), equation.ends.values(), strict=True
        ):
            if ends[0][0].kind != "periodic":  # the ends stay as they are
                field *= CALLS["sin"](np.pi * (x - low) / (high - low)) ** 4
        return WARP * field

    start = sp.Tuple(*family.initial).xreplace({TIME: sp.S.Zero})
    if fields := start.atoms(RandomField):
        start = start.xreplace({f: RandomField(SHORTER * f.args[0], *f.args[1:]) for f in fields})
    elif start.has(*equation.axes):
        start = start.xreplace(
            {x: x + length * build_ripple(a) for a, x in enumerate(equation.axes)}
        )
    else:
        fraction = CALLS["tanh"](2 * build_ripple(0)) ** 2
        pairs = zip(start, mean_state.tolist(), strict=True)
        start = sp.Tuple(*(u + fraction * (mean - u) for u, mean in pairs))
    unseen = StateFamily(tuple(start), None, family.boundary_values, family.sample)
    return replace(equation, families=equation.families | {"unseen": unseen})
