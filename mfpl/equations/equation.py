"""An equation is data: fields, right-hand sides, a domain and families of initial states."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
import sympy as sp

from mfpl.equations.expressions import (
    LARGEST,
    TIME,
    Condition,
    D,
    Field,
    Medium,
    Sampled,
    Slope,
    evaluate_expression,
    get_derivative_order,
)
from mfpl.equations.sections import Elliptic, GeneratedMedium, MediumFile, StateFamily, Survey
from mfpl.equations.self_adjoint import SelfAdjoint, recognize_self_adjoint
from mfpl.equations.terms import (
    Orders,
    convert_to_conservation_form,
    extract_varying_factor,
    list_summands,
)
from mfpl.errors import InputError
from mfpl.ir import Array, Axis, Ends, Grid
from mfpl.method import MethodChoice

MAX_OPERATIONS = 150  # in what is differentiated; each derivative multiplies them
Metric = Literal["relative_l2", "relative_l1", "paper", "forecast"]
Mirrors = dict[int, tuple[int, ...]]  # per axis, the fields' signs when that axis is reversed
Operator = dict[Orders, Array]  # a linear right-hand side: a (fields, fields) matrix for each


@dataclass(frozen=True)
class Equation:
    """A system u_t = rhs with its domain, boundary conditions and families of initial states."""

    name: str
    fields: tuple[Field, ...]
    rhs: tuple[sp.Expr, ...]
    domain: dict[str, tuple[float, float]]
    ends: dict[str, Ends]
    t_end: float
    families: dict[str, StateFamily]  # "training", and optionally "unseen"
    averages: bool = False
    metric: Metric = "relative_l2"
    admissible: tuple[Condition, ...] | None = None
    schemes: dict[str, MethodChoice] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of further parameters
    gradients: tuple[sp.Expr, ...] = ()  # of each field, if there are Robin ends
    inflows: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # field, axis, side
    media_sources: dict[str, MediumFile | GeneratedMedium] = field(default_factory=dict)
    media: dict[str, Array] = field(default_factory=dict, repr=False)  # once they have been read
    survey: Survey | None = None
    elliptic: tuple[Elliptic, ...] = ()
    bed: tuple[int, sp.Expr] | None = None  # of shallow water: the depth's index, and the height
    typical_speed: float = 1.0  # of a law's fastest wave, once states are known: it gives the cost
    source: dict[str, Any] = field(default_factory=dict)  # the mapping that it was read from

    @property
    def field_names(self) -> tuple[str, ...]:
        """Return the names of the fields, in order."""
        return tuple(f.name for f in self.fields)

    @property
    def unknowns(self) -> tuple[Field, ...]:
        """Return the fields, followed by the elliptic names."""
        return (*self.fields, *(e.name for e in self.elliptic))

    @property
    def relations(self) -> tuple[sp.Expr, ...]:
        """Return `rhs`, followed by the residuals of the elliptic equations."""
        return (*self.rhs, *(e.residual for e in self.elliptic))

    @property
    def axes(self) -> tuple[sp.Symbol, ...]:
        """Return the symbols of the spatial axes, in order."""
        return tuple(map(sp.Symbol, self.domain))

    @property
    def order(self) -> int:
        """Return the highest order of spatial derivative in `rhs`."""
        return max(map(get_derivative_order, self.relations))

    @property
    def positional(self) -> bool:
        """Return whether `rhs` depends on position, through a coordinate or a medium."""
        return any(rhs.has(Medium, *self.axes) for rhs in self._jet[1])

    @cached_property
    def forcing(self) -> tuple[str, ...]:
        """Return the names of a scheme's run-time parameters: sampled, ranged and inflow values."""
        names = {s.name for e in (*self.relations, *self.gradients) for s in e.atoms(Sampled)}
        return (*sorted(names), *self.inflows)

    @property
    def forcing_ranges(self) -> dict[str, tuple[float, float]]:
        """Return the (low, high) range of each name in `forcing`."""
        known = dict.fromkeys(self.inflows, (-LARGEST, LARGEST)) | self.ranges
        return {k: known.get(k) or self.families["training"].sample[k] for k in self.forcing}

    def bind_parameters(self, values: Mapping[str, float]) -> Equation:
        """Return the equation with the ranged parameters in `values` fixed to those numbers."""
        if not values:
            return self
        numbers = {Sampled(name): sp.Float(value) for name, value in values.items()}
        return replace(
            self,
            rhs=tuple(e.xreplace(numbers) for e in self.rhs),
            gradients=tuple(e.xreplace(numbers) for e in self.gradients),
            elliptic=tuple(
                replace(e, source=e.source.xreplace(numbers), residual=e.residual.xreplace(numbers))
                for e in self.elliptic
            ),
            parameters={**self.parameters, **values},
            ranges={name: span for name, span in self.ranges.items() if name not in values},
            source=self.source | {"parameters": {**self.source["parameters"], **values}},
        )

    @cached_property
    def typical(self) -> Equation:
        """Return the equation with each ranged parameter fixed at 60% of the way up its range."""
        return self.bind_parameters(
            {name: 0.4 * low + 0.6 * high for name, (low, high) in self.ranges.items()}
        )

    @property
    def bare(self) -> dict[str, Any]:
        """Return the part of the equation file's mapping that suffices to rebuild `rhs`."""
        kept = {
            k: self.source[k]
            for k in ("rhs", "define", "elliptic", "parameters")
            if k in self.source
        }
        domain = {name: list(span) for name, span in self.domain.items()}
        return kept | {
            "domain": domain,
            "sample": {name: [0, 1] for name in self.source.get("sample", {})},
        }

    def get_end_formula(self, field: int, axis: int, side: int) -> sp.Expr:
        """Return a field's value at an inflow end, or its gradient at a Robin end."""
        names = (name for name, end in self.inflows.items() if end == (field, axis, side))
        return (
            Sampled(name)
            if (name := next(names, None))
            else self.get_gradient_at(field, axis, side)
        )

    def get_gradient_at(self, field: int, axis: int, side: int) -> sp.Expr:
        """Return a field's boundary gradient formula at `side` (0 low, 1 high) of `axis`."""
        position = list(self.domain.values())[axis][side]
        return self.gradients[field].xreplace({self.axes[axis]: sp.Float(position)})

    @property
    def medium_shape(self) -> tuple[int, ...]:
        """Return the number of medium cells per axis, or () if no medium has been read."""
        return next((values.shape for values in self.media.values()), ())

    @cached_property
    def self_adjoint(self) -> SelfAdjoint | None:
        """Return the equation's form as diffusion or a wave in a medium, or None.

        The form needs periodic nodes or cells without outflow ends, and no ranged parameters.
        """
        kinds = {end.kind for ends in self.ends.values() for side in ends for end in side[:1]}
        suited = {"periodic", "dirichlet", "neumann"} if self.averages else {"periodic"}
        return (
            recognize_self_adjoint(self.fields, self.rhs, self.axes)
            if kinds <= suited and not self.ranges
            else None
        )

    @cached_property
    def upscalings(self) -> dict[Grid, Any]:
        """Return the mutable cache of upscalings by grid; each costs passes over the medium."""
        return {}

    def build_grid(self, m: int) -> Grid:
        """Return the grid with `m + 1` intervals on the first axis.

        Later axes have as many, or follow the proportions of the medium's shape if there is one.
        """
        shape = self.medium_shape or (1,) * len(self.domain)
        sizes = (max(round((m + 1) * n / shape[0]), 1) - 1 for n in shape)
        spans = zip(self.domain.items(), sizes, strict=True)
        return Grid(
            tuple(Axis.from_span(x, span, self.ends[x], n, self.averages) for (x, span), n in spans)
        )

    @cached_property
    def terms(self) -> tuple[tuple[sp.Expr, ...], ...]:
        """Return the summands of each field's `rhs`, with a(u) u_x put into conservation form."""
        return tuple(
            tuple(map(convert_to_conservation_form, list_summands(rhs))) for rhs in self.rhs
        )

    @cached_property
    def conserved(self) -> tuple[bool, ...]:
        """Return, per field, whether its right-hand side is a divergence."""
        return tuple(all(isinstance(extract_varying_factor(t), D) for t in ts) for ts in self.terms)

    @cached_property
    def has_plain_sources(self) -> tuple[bool, ...]:
        """Return, per field, whether each term is a divergence, a forcing or a multiple of a field.

        The truncation error in space is then a divergence.
        """
        factors = (map(extract_varying_factor, terms) for terms in self.terms)
        return tuple(
            all(isinstance(f, D | Field) or not f.has(Field) for f in fs) for fs in factors
        )

    @cached_property
    def coefficients(self) -> tuple[sp.Expr, ...]:
        """Return the subexpressions of `rhs` that vary in space only and contain no field."""

        def list_coefficients(e: sp.Expr) -> list[sp.Expr]:
            if not e.has(Field, TIME, Sampled):
                return [e.as_coeff_Mul()[1]] if e.free_symbols else []
            return [
                p
                for arg in (e.args[:1] if isinstance(e, D) else e.args)
                for p in list_coefficients(arg)
            ]

        return tuple(dict.fromkeys(p for rhs in self.rhs for p in list_coefficients(rhs)))

    @cached_property
    def _jet(self) -> tuple[dict[sp.Symbol, tuple[int, Orders]], list[sp.Expr]]:
        """Return (field index, orders) by derivative symbol, and `relations` in those symbols."""
        none = (0,) * len(self.axes)
        known: dict[sp.Symbol, tuple[int, Orders]] = {
            f: (i, none) for i, f in enumerate(self.unknowns)
        }

        def differentiate_totally(e: sp.Expr, axis: sp.Symbol) -> sp.Expr:
            if sp.count_ops(e) > MAX_OPERATIONS:
                limit = f"the limit of {MAX_OPERATIONS} operations"
                raise InputError(f"equation.rhs: written out, a derivative grows beyond {limit}")
            result = sp.diff(e, axis)
            for symbol in e.free_symbols & known.keys():
                i, orders = known[symbol]
                higher = tuple(n + (a == axis) for n, a in zip(orders, self.axes, strict=True))
                known[next_symbol := Field(f"{i}:{higher}")] = (i, higher)
                result += sp.diff(e, symbol) * next_symbol
            return result

        def expand_derivatives(e: sp.Expr) -> sp.Expr:
            if not isinstance(e, D):
                return e.func(*map(expand_derivatives, e.args)) if e.has(D) else e
            result = expand_derivatives(e.args[0])
            for _ in range(e.args[2]):
                result = differentiate_totally(result, e.args[1])
            return result

        return known, [expand_derivatives(rhs) for rhs in self.relations]

    @property
    def elliptic_derivatives(self) -> dict[sp.Symbol, tuple[int, Orders]]:
        """Return the derivatives of elliptic names that the linearization reads, by symbol."""
        used = set().union(*(entry.free_symbols for entry in self._jacobian.values()))
        return {s: k for s, k in self._jet[0].items() if k[0] >= len(self.fields) and s in used}

    @cached_property
    def _jacobian(self) -> dict[tuple[int, int, Orders], sp.Expr]:
        """Return the derivatives of `rhs`, keyed by (row, field index, derivative orders)."""
        known, expanded = self._jet
        return {
            (row, *known[symbol]): sp.diff(rhs, symbol)
            for row, rhs in enumerate(expanded)
            for symbol in sorted(rhs.free_symbols & known.keys(), key=str)
        }

    def linearize_at(self, values: dict[sp.Symbol, Any]) -> Operator:
        """Return the operator linearized around the uniform states `values`; absent symbols are 0.

        Each matrix is shaped (*broadcast shape of `values`, unknowns, unknowns).
        """
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        operator: Operator = {}
        for (row, column, orders), entry in self._jacobian.items():
            matrix = operator.setdefault(orders, np.zeros((*shape, *[len(self.unknowns)] * 2)))
            with np.errstate(all="ignore"):
                matrix[..., row, column] = evaluate_expression(
                    entry, lambda s: values.get(s, np.float64(0))
                )
        return operator

    @cached_property
    def operator(self) -> Operator | None:
        """Return L if `rhs` is L (u - datum) with constant coefficients, and None otherwise."""
        constant = all(entry.is_Number for entry in self._jacobian.values())
        return (
            self.linearize_at({}) if constant and self.linear and self.datum is not None else None
        )

    @cached_property
    def datum(self) -> Array | None:
        """Return a uniform steady state, shaped (fields,), or None.

        One is found only if `rhs` is affine in uniform states.
        """
        return self.find_uniform_state(np.zeros(len(self.fields)))

    def find_uniform_state(self, guess: Array, robin_side: int | None = None) -> Array | None:
        """Return the uniform steady state nearest to `guess`, shaped (fields,), or None.

        With `robin_side`, the state must also have a zero gradient at that end of a 1D domain.
        """
        known, expanded = self._jet
        derivatives = dict.fromkeys(known.keys() - set(self.fields), sp.S.Zero)
        residuals = [rhs.xreplace(derivatives) for rhs in expanded]
        if robin_side is not None:
            residuals += [
                self.get_gradient_at(f, 0, robin_side) for f in range(len(self.gradients))
            ]
        jacobian = sp.Matrix(residuals).jacobian(self.fields)
        at_guess = sp.Matrix(residuals).xreplace(dict(zip(self.fields, guess, strict=True)))
        if not all(entry.is_Number for entry in (*jacobian, *at_guess)):
            return None
        matrix = np.array(jacobian, float)
        residual = np.array(at_guess, float).ravel()
        change = np.linalg.lstsq(matrix, -residual)[0]
        is_steady = np.allclose(matrix @ change, -residual, 1e-9, 1e-12 * abs(residual).max())
        return guess + change if is_steady else None

    @cached_property
    def linear(self) -> bool:
        """Return whether the equation is linear in the fields, with time-independent coefficients.

        Coefficients may vary in space, and sources in time too. Elliptic names count as nonlinear.
        """
        if self.elliptic:
            return False
        at_ends = (gradient.diff(f) for gradient in self.gradients for f in self.fields)
        return not any(entry.has(Field, TIME) for entry in (*self._jacobian.values(), *at_ends))

    def evaluate_rhs(
        self, derivative: Callable[[int, Orders], Array], at: dict[sp.Symbol, Array]
    ) -> Array:
        """Return the right-hand sides, shaped (fields, *points), at the coordinates and time `at`.

        `derivative(field, orders)` supplies the values of each field's derivatives.
        """
        known, expanded = self._jet

        def evaluate_leaf(symbol: sp.Symbol) -> Array:
            return derivative(*known[symbol]) if symbol in known else at[symbol]

        return np.array(
            np.broadcast_arrays(
                *(evaluate_expression(e, evaluate_leaf) for e in expanded), *at.values()
            )[: len(expanded)]
        )

    def find_mirror_signs(self, axis: int) -> tuple[int, ...] | None:
        """Return field signs under which reversing `axis` maps solutions to solutions, or None."""
        low, high = list(self.ends.values())[axis]
        if (
            low != high
            or self.elliptic
            or any(end.value or end.kind == "robin" for end in low)
            or any(e.has(self.axes[axis], Medium) for e in self._jet[1])
            or set(self.forcing) - self.ranges.keys()
        ):
            return None
        return next(iter(self.list_parities(axis)), None)

    def list_parities(self, axis: int) -> list[tuple[int, ...]]:
        """Return all tuples of field signs under which reversing `axis` leaves `rhs` unchanged."""
        known, expanded = self._jet
        expanded = [e.xreplace(dict.fromkeys(e.atoms(Slope), sp.S.Zero)) for e in expanded]
        points = dict(zip(known, np.random.default_rng(0).uniform(0.5, 1, len(known)), strict=True))

        def evaluate_mirrored(signs: tuple[int, ...], direction: int) -> Array:
            at = {s: points[s] * signs[i] * direction ** n[axis] for s, (i, n) in known.items()}
            with np.errstate(all="ignore"):
                return (
                    np.array([evaluate_expression(e, lambda s: at.get(s, 0.3)) for e in expanded])
                    * signs
                )

        original = evaluate_mirrored((1,) * len(self.fields), 1)
        candidates = product((1, -1), repeat=len(self.fields))
        return [s for s in candidates if np.allclose(evaluate_mirrored(s, -1), original, 1e-12, 0)]

    def move_to_grid(self, grid: Grid, t_end: float) -> Equation:
        """Return the equation with the domain, ends and centring of `grid`, ending at `t_end`."""
        domain = {a.name: a.span for a in grid.axes}
        ends = {a.name: a.ends for a in grid.axes}
        return replace(self, domain=domain, ends=ends, t_end=t_end, averages=grid.averages)
