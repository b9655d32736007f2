"""Recognize elastic waves, written with each displacement's velocity and the stresses:

u_t = v,  v_t = div(C : grad u) / density - loss * v + sources
"""

from collections import defaultdict
from itertools import combinations, permutations

import sympy as sp

from mfpl.equations.expressions import TIME, D, Field, Sampled
from mfpl.equations.self_adjoint import distribute_products, partition_factors
from mfpl.equations.survey_form import SurveyForm
from mfpl.errors import InputError

# (i, a, j, b): the factor of d(u_j, b) in the stress that u_i's equation differentiates along a.
Tensor = dict[tuple[int, int, int, int], sp.Expr]
FORM = (
    "write each velocity's rhs as (d(sxx, x) + d(sxz, z) + fx) / rho - loss * vx, with"
    " the stresses under define"
)


def recognize_elastic(
    fields: tuple[Field, ...], rhs: tuple[sp.Expr, ...], axes: tuple[sp.Symbol, ...]
) -> SurveyForm:
    """Return an elastic solid's coefficients, or raise `InputError` with the offending term."""
    rates = dict(zip(fields, rhs, strict=True))
    displacements = [f for f in fields if rates[f] in fields]
    if len(displacements) != len(axes) or {*displacements, *map(rates.get, displacements)} != set(
        fields
    ):
        raise InputError(
            "equation.rhs: an elastic solid needs a displacement and its velocity for each"
            f" of the {len(axes)} axes, as in ux: vx"
        )
    failures = []
    for order in permutations(displacements):  # only the structure tells a component's axis
        try:
            return _read_solid(list(order), rates, axes)
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _read_solid(
    displacements: list[Field], rates: dict[Field, sp.Expr], axes: tuple[sp.Symbol, ...]
) -> SurveyForm:
    """Return the form of `rates` if `displacements` are the components along `axes`."""
    tensor: Tensor = defaultdict(lambda: sp.S.Zero)
    velocities = [rates[u] for u in displacements]
    losses, forces = [sp.S.Zero] * len(axes), [sp.S.Zero] * len(axes)
    inverse_density = None
    for i, velocity in enumerate(velocities):
        for term in distribute_products(rates[velocity]):
            weight, unknown = partition_factors(term, Field)
            if unknown == 1:
                forces[i] += term
            elif unknown == velocity:
                losses[i] -= weight
            else:
                number, shape = weight.as_coeff_Mul()
                inverse_density = inverse_density or shape
                parts = _match_stress(unknown, displacements, axes)
                if parts is None or shape != inverse_density or term.has(TIME, Sampled):
                    raise InputError(
                        f"equation.rhs.{velocity} has the term {_format_term(term)}; {FORM}"
                    )
                for index, k in parts:
                    tensor[i, *index] += number * k
    if inverse_density is None or not all(_are_equal(loss, losses[0]) for loss in losses):
        raise InputError(f"equation.rhs: the velocities need stresses, and equal losses; {FORM}")
    for (i, a, j, b), k in list(tensor.items()):
        if not (_are_equal(k, tensor[a, i, j, b]) and _are_equal(k, tensor[j, b, i, a])):
            term = D(k * D(displacements[j], axes[b], 1), axes[a], 1)
            raise InputError(
                f"equation.rhs.{velocities[i]} has the term {_format_term(term)}, without"
                f" its partners in a symmetric stress and stiffness; {FORM}"
            )
    strains = [(a, a) for a in range(len(axes))] + list(combinations(range(len(axes)), 2))
    pairs = combinations(enumerate(strains), 2)
    return SurveyForm(
        is_wave=True,
        density=1 / inverse_density,
        stiffness=tuple(tensor[*strain, *strain] for strain in strains),
        couplings={
            (m, n): k for (m, first), (n, second) in pairs if (k := tensor[*first, *second]) != 0
        },
        loss=losses[0],
        forces=tuple(forces),
        channels=tuple([*displacements, *velocities].index(f) for f in rates),
    )


def _match_stress(
    term: sp.Expr, displacements: list[Field], axes: tuple[sp.Symbol, ...]
) -> list[tuple[tuple[int, int, int], sp.Expr]] | None:
    """Return ((a, j, b), k) for each d(k * d(u_j, b), a) in `term`; None if it has more."""
    if not isinstance(term, D) or term.args[2] > 2:
        return None
    stress, axis, order = term.args
    parts = []
    for summand in distribute_products(D(stress, axis, 1) if order == 2 else stress):
        k, gradient = partition_factors(summand, Field)
        if not (
            isinstance(gradient, D) and gradient.args[0] in displacements and gradient.args[2] == 1
        ):
            return None
        u, along, _ = gradient.args
        parts.append(((axes.index(axis), displacements.index(u), axes.index(along)), k))
    return parts


def _are_equal(first: sp.Expr, second: sp.Expr) -> bool:
    """Return whether two expanded coefficients agree, to the round-off of their numbers."""
    left, right = (sp.expand(x).as_coefficients_dict() for x in (first, second))
    return all(abs(left[key] - right[key]) <= 1e-12 * abs(left[key]) for key in {*left, *right})


def _format_term(term: sp.Expr) -> str:
    return str(term).replace("D(", "d(").replace(", 1)", ")").replace("**", "^")[:120]
