"""Recognise a conservation law, and find the states that it admits."""

from dataclasses import dataclass
from functools import cache, cached_property

import sympy as sp

from mfpl.discretization.fluxes import Flux
from mfpl.discretization.laws.water import Water, recognize_water
from mfpl.discretization.space import Terms, extract_fluxes
from mfpl.equations import (
    Characteristics,
    Condition,
    D,
    Equation,
    Field,
    Medium,
    Slope,
    derive_characteristics,
    find_zeros,
    list_divisors,
    rationalize_floats,
)


@dataclass(frozen=True)
class Law:
    """A conservation law: u_t + the divergence of `fluxes` = `slopes` + `sources`."""

    fields: tuple[Field, ...]
    axes: tuple[sp.Symbol, ...]
    fluxes: dict[int, Flux]
    slopes: dict[int, tuple[sp.Expr, ...]]  # sources with a slope along an axis, as of a bed
    sources: tuple[sp.Expr, ...]
    stated: tuple[Condition, ...] | None

    @property
    def scalar(self) -> bool:
        """Whether the law has a single field."""
        return len(self.fields) == 1

    @cached_property
    def uniform(self) -> bool:
        """Whether the fluxes are the same everywhere."""
        return not any(
            f.has(Medium, *self.axes) for flux in self.fluxes.values() for f in flux.formulas
        )

    @cached_property
    def waves(self) -> dict[int, Characteristics | None]:
        """The characteristic decomposition per axis, or `None` where no closed form is found."""
        return {a: derive_characteristics(f.formulas, self.fields) for a, f in self.fluxes.items()}

    @cached_property
    def shore(self) -> Water | None:
        """The law as shallow water whose cells may be dry: over a bed, or if `h >= 0` is stated."""
        water = recognize_water(self.fields, self.axes, self.fluxes, self.slopes)
        stated = self.stated or ()
        if water is None or any(c.margin != self.fields[water.depth] for c in stated):
            return None
        return water if self.slopes or any(not c.strict for c in stated) else None

    @cached_property
    def keeps_range(self) -> bool:
        """Whether the fluxes obey a maximum principle, and no other condition is stated."""
        return self.scalar and self.uniform and not self.stated

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """The admissibility conditions: the stated ones, and those that the fluxes imply.

        For a system, the linear conditions come first.
        """
        if self.shore:
            depth = self.fields[self.shore.depth]
            return (Condition(f"{depth} >= 0", depth, False),)
        found = list(self.stated or ())
        if self.scalar:
            return tuple(
                found if self.stated is not None or self.uniform else self._find_flux_zeros()
            )
        for margin in self._list_required_margins():
            if not any(sp.cancel(rationalize_floats(c.margin) / margin).is_Number for c in found):
                found.append(Condition(f"{sp.sstr(margin).replace('**', '^')} > 0", margin, True))
        return tuple(sorted(found, key=lambda c: not self.is_linear(c.margin)))

    @cached_property
    def bounds(self) -> list[float]:
        """The sorted values of a scalar field at which a linear condition's margin is zero."""
        linear = (c.margin for c in self.conditions if self.is_linear(c.margin))
        return sorted(
            root for margin in linear for root in find_zeros(margin, self.fields[0]) or ()
        )

    @cached_property
    def flows(self) -> list[tuple[int, sp.Expr, sp.Expr]]:
        """Each (axis, density, momentum) for which momentum / density is the mean wave speed."""
        found = []
        for axis, flux in self.fluxes.items():
            for density in list_divisors(flux.formulas, self.fields)[: len(self.fields) - 1]:
                flow = sp.expand(
                    density * rationalize_floats(flux.jacobian.trace()) / len(self.fields)
                )
                found += [(axis, density, flow)] if self.is_linear(flow) else []
        return found

    def is_linear(self, formula: sp.Expr) -> bool:
        """Return whether `formula` is affine in the fields, with constant coefficients."""
        return not any(formula.diff(f).free_symbols for f in self.fields)

    def _find_flux_zeros(self) -> list[Condition]:
        """Return conditions that keep a scalar between its flux's two zeros; else an empty list.

        These bounds hold even where the flux varies in space.
        """
        (field,) = self.fields
        found = {tuple(find_zeros(flux.formulas[0], field) or ()) for flux in self.fluxes.values()}
        if len(found) > 1 or len(roots := found.pop()) != 2:
            return []
        return [
            Condition(f"{field} >= {roots[0]:g}", field - roots[0], False),
            Condition(f"{field} <= {roots[1]:g}", roots[1] - field, False),
        ]

    def _list_required_margins(self) -> list[sp.Expr]:
        """Return the expressions that must be positive for the wave speeds to be finite and real.

        They are the fluxes' divisors and a multiple of the squared speed of sound, which for a gas
        is a multiple of the pressure.
        """
        positive = list_divisors([f for x in self.fluxes.values() for f in x.formulas], self.fields)
        squares = [w.sound_squared for w in self.waves.values() if w]
        for square in map(sp.factor, squares[:1] if positive else ()):
            others = set(self.fields) - set(positive)
            if square.has(*others) and square.free_symbols <= set(self.fields):
                margin = sp.expand(square * positive[0])
                return [
                    *positive,
                    margin / max(abs(t.as_coeff_Mul()[0]) for t in sp.Add.make_args(margin)),
                ]
        return list(positive)


def recognize_law(equation: Equation) -> Law | None:
    """Return `equation` as a conservation law, or `None` if it is not one.

    It must be nonlinear and of first order, have no Robin end, and differentiate fields only in
    fluxes.
    """
    if equation.order != 1 or equation.linear or equation.gradients or equation.elliptic:
        return None
    return _build_law(equation.terms, equation.axes, equation.fields, equation.admissible)


@cache
def _build_law(
    terms: Terms,
    axes: tuple[sp.Symbol, ...],
    fields: tuple[Field, ...],
    stated: tuple[Condition, ...] | None,
) -> Law | None:
    fluxes, rest = extract_fluxes(terms, axes, fields)
    if any(term.has(D) for own in rest for term in own):
        return None
    if not any(flux.jacobian.has(Field) for flux in fluxes.values()):
        return None

    def find_slope_axis(term: sp.Expr) -> int | None:
        along = {axes.index(slope.args[2]) for slope in term.atoms(Slope)}
        return (
            min(along) if len(along) == 1 and along <= fluxes.keys() and len(fields) > 1 else None
        )

    def sum_along_axis(axis: int | None) -> tuple[sp.Expr, ...]:
        return tuple(
            sp.Add(*(term for term in own if find_slope_axis(term) == axis)) for own in rest
        )

    slopes = {axis: sum_along_axis(axis) for axis in fluxes if any(sum_along_axis(axis))}
    return Law(fields, axes, fluxes, slopes, sum_along_axis(None), stated)
