"""The coefficients of an equation with point sources, for a scalar or for an elastic solid."""

from dataclasses import dataclass

import sympy as sp


@dataclass(frozen=True)
class SurveyForm:
    """u_tt or u_t = div(C strain(u)) / density - loss * u_t + forces; in diffusion, loss * u."""

    is_wave: bool
    density: sp.Expr
    stiffness: tuple[sp.Expr, ...]  # the diagonal of C: per axis, and for a solid then per shear
    couplings: dict[tuple[int, int], sp.Expr]  # C above its diagonal, where it is not 0
    loss: sp.Expr
    forces: tuple[sp.Expr, ...]  # per component
    channels: tuple[int, ...]  # per field: its component, plus their count if it is a velocity
