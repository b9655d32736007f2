"""From an equation with point sources to the arrays of its medium."""

from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
import sympy as sp

from mfpl.equations import Equation, Medium, evaluate_expression
from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.schemes.survey.medium import INACTIVE, SurveyMedium

PROBE_CELLS = 64  # per axis, from which a formula's wavelength is estimated
CELLS_PER_WAVELENGTH = 12  # on which formulas are sampled
DIFFUSION_CELLS = {1: 1024, 2: 128, 3: 24}
MAX_SAMPLED_CELLS = 2**25
VOID_DENSITY = 1e-6  # of the solid's
MIN_PIVOT = 1e-9
MIN_WAVELENGTHS = 1.0  # across the domain


def build_medium(equation: Equation) -> SurveyMedium:
    """Return the coefficients on the cells of `equation.media`, or else on cells fine enough."""
    dims = len(equation.axes)
    medium = _sample_medium(equation, equation.medium_shape or (PROBE_CELLS,) * dims)
    longest = max(high - low for low, high in equation.domain.values())
    if medium.max_frequency and longest < MIN_WAVELENGTHS * medium.wavelength:
        raise InputError(
            f"the shortest wavelength is {medium.wavelength:.3g}, and the domain only {longest:.3g}"
            " long; check max_frequency, and the units of the medium and the domain"
        )
    if not equation.media:
        spacing = longest / DIFFUSION_CELLS[dims]
        if medium.max_frequency:
            spacing = medium.wavelength / CELLS_PER_WAVELENGTH
        spacing = max(spacing, longest / MAX_SAMPLED_CELLS ** (1 / dims))
        medium = _sample_medium(equation, medium.count_cells(spacing))
    if medium.max_frequency:
        reach = medium.max_speed * medium.t_end
    else:
        reach = 2 * medium.max_speed * medium.t_end**0.5
    if reach < 2 * medium.cell_sizes.min():
        raise InputError(
            f"nothing can happen in this medium: in t_end a signal travels {reach:.3g}, and"
            " its cells"
            f" are {medium.cell_sizes.min():.3g} long. Check the units of the medium, the"
            " domain and"
            " t_end; {path: ..., scale: 1000} converts km/s to m/s"
        )
    return medium


def describe_medium(equation: Equation, medium: SurveyMedium) -> dict[str, str]:
    """Return lines, by label, that show the medium as it was read, and how far a signal gets."""
    cells = " x ".join(f"{n} ({x})" for n, x in zip(medium.cells, medium.domain, strict=True))
    sizes = " x ".join(f"{size:.4g}" for size in medium.cell_sizes)
    ranges = "".join(
        f"; {k} from {v.min():.4g} to {v.max():.4g}" for k, v in equation.media.items()
    )
    reach = f"a diffusion front travels up to {2 * medium.max_speed * medium.t_end**0.5:.3g}"
    if medium.max_frequency:
        reach = (
            f"a wave travels up to {medium.max_speed * medium.t_end:.3g}; the shortest"
            " wavelength is"
            f" {medium.wavelength:.3g}"
        )
    return {
        "medium": f"{cells} cells of {sizes}{ranges}",
        "reach": f"in t_end = {medium.t_end:g}, {reach}",
    }


def _sample_medium(equation: Equation, cells: tuple[int, ...]) -> SurveyMedium:
    survey = equation.survey
    assert survey is not None
    form, is_solid = survey.form, len(survey.form.forces) > 1
    spans = zip(equation.domain.values(), cells, strict=True)
    lines = np.ix_(*(low + (np.arange(n) + 0.5) * (high - low) / n for (low, high), n in spans))
    known = dict(zip(equation.axes, lines, strict=True))
    known |= {Medium(name): values for name, values in equation.media.items()}

    def evaluate_on_cells(expression: sp.Expr) -> Array:
        with np.errstate(all="ignore"):
            values = np.array(
                evaluate_expression(expression, known.__getitem__), float, ndmin=len(cells)
            )
        for axis in range(values.ndim):
            first = values.take([0], axis)
            values = first if (values == first).all() else values
        return values

    def require_valid(values: Array, is_valid: Array, what: str) -> Array:
        if not (is_valid := np.broadcast_to(is_valid & np.isfinite(values), cells)).all():
            index = np.unravel_index(is_valid.argmin(), cells)
            found = "".join(f", where {k} = {v[index]:g}" for k, v in equation.media.items())
            raise InputError(
                f"equation.rhs: {what} and finite everywhere, but is not in"
                f" {(~is_valid).sum()} cells;"
                f" the first is {tuple(map(int, index))}{found}"
            )
        return values

    stiffness = [evaluate_on_cells(k) for k in form.stiffness]
    for k in stiffness:
        require_valid(k, (k >= 0) & k.any(), "the coefficient must be positive, or 0 if inactive,")
    couplings = {pair: evaluate_on_cells(c) for pair, c in form.couplings.items()}
    density, active = evaluate_on_cells(form.density), stiffness[0] > 0
    if is_solid:
        require_valid(
            stiffness[0],
            _is_definite_or_zero(stiffness, couplings),
            "the stiffness tensor must be positive definite, which a fluid's is not, or 0 in"
            " a void,",
        )
    if not active.all():  # no value there matters, but a void's borders share its density
        typical = np.median(np.broadcast_to(density, cells)[np.broadcast_to(active, cells)])
        density = np.where(active, density, typical * (VOID_DENSITY if is_solid else 1))
    require_valid(density, density > 0, "the density must be positive")

    def evaluate_where_active(expression: sp.Expr) -> Array:
        values = evaluate_on_cells(expression)
        return values if active.all() else np.where(active, values, 0)

    loss = evaluate_where_active(form.loss)
    gains = {
        name: evaluate_where_active(form.density * f) for name, (_, f) in survey.sources.items()
    }
    return SurveyMedium(
        domain=equation.domain,
        ends=survey.ends,
        acquisition=survey.acquisition,
        cells=cells,
        density=density,
        stiffness=tuple(np.maximum(k, INACTIVE * k.max()) for k in stiffness),
        loss=require_valid(loss, loss >= 0, "the loss must be 0 or more"),
        gains={
            k: require_valid(v, np.array(True), f"the factor of {k} must be real")
            for k, v in gains.items()
        },
        max_frequency=survey.max_frequency,
        t_end=equation.t_end,
        couplings=tuple((m, n, c) for (m, n), c in couplings.items()),
        source_fields=tuple(field for field, _ in survey.sources.values()),
    )


def _is_definite_or_zero(diagonal: list[Array], couplings: dict[tuple[int, int], Array]) -> Array:
    """Return, per cell, whether elimination of the symmetric tensor has only positive pivots."""
    entries = {(m, m): k for m, k in enumerate(diagonal)} | couplings
    is_zero = reduce(np.logical_and, (k == 0 for k in entries.values()))
    is_definite = np.array(True)
    with np.errstate(all="ignore"):
        for m, k in enumerate(diagonal):
            is_definite = is_definite & (entries[m, m] > MIN_PIVOT * k)
            later = [n for n in range(m + 1, len(diagonal)) if (m, n) in entries]
            for i, j in combinations_with_replacement(later, 2):
                entries[i, j] = (
                    entries.get((i, j), 0) - entries[m, i] * entries[m, j] / entries[m, m]
                )
    return np.asarray(is_definite | is_zero)
