"""The waves of a system in closed form: the eigenvalues and eigenvectors of its flux's Jacobian."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import sympy as sp

from mfpl.equations.expressions import CALLS, Call

MAX_FIELDS, MAX_OPERATIONS = 5, 400  # beyond these, the algebra would take too long
SOUND = sp.Dummy("sound")  # half the distance between the two speeds that need a root


@dataclass(frozen=True)
class Characteristics:
    """The eigenvalues and eigenvectors of a flux's Jacobian, as symbolic expressions.

    `state`, `speeds`, `left` and `right` are rational in the fields and `variables`, and divide
    only by the `positive` symbols.
    """

    variables: dict[sp.Symbol, sp.Expr]  # each in the fields and the earlier ones
    state: dict[sp.Symbol, sp.Expr]  # the fields in the variables
    positive: frozenset[sp.Symbol]
    speeds: tuple[sp.Expr, ...]
    left: sp.ImmutableMatrix  # its rows give the waves' strengths in a jump
    right: sp.ImmutableMatrix  # its columns are the waves
    sound_squared: sp.Expr  # in the fields


def rationalize_floats(expression: sp.Expr) -> sp.Expr:
    """Return `expression` with its floats replaced by fractions, so that polynomials factor."""

    def find_fraction(x: float) -> sp.Rational:
        near = Fraction(x).limit_denominator(10**6)
        return sp.Rational(near if abs(near - x) <= 1e-14 * abs(x) else repr(x))

    return expression.xreplace({x: find_fraction(float(x)) for x in expression.atoms(sp.Float)})


def list_divisors(formulas: Sequence[sp.Expr], fields: Sequence[sp.Symbol]) -> list[sp.Symbol]:
    """Return the `fields` that must be positive: `formulas` divide by them or take their roots."""
    powers = (p for formula in formulas for p in formula.atoms(sp.Pow))
    bases = {p.base for p in powers if not (p.exp.is_Integer and p.exp > 0)}
    return [field for field in fields if field in bases]


def derive_characteristics(
    flux: Sequence[sp.Expr], fields: Sequence[sp.Symbol]
) -> Characteristics | None:
    """Return the symbolic eigendecomposition of the Jacobian of `flux` with respect to `fields`.

    Return None if the system is too large, the speeds are not rational apart from one square root,
    or the eigenvectors are incomplete or may be singular.
    """
    jacobian = sp.Matrix([rationalize_floats(f) for f in flux]).jacobian(fields)
    if len(fields) > MAX_FIELDS or sp.count_ops(jacobian) > MAX_OPERATIONS:
        return None
    opaque = (e for e in jacobian.atoms(Call, sp.Pow) if not (e.is_Pow and e.exp.is_Integer))
    variables = {sp.Dummy("part"): e for e in sorted(opaque, key=str)}
    jacobian = jacobian.xreplace({e: symbol for symbol, e in variables.items()})

    # Per unit of density the entries are short, and a shear wave separates from a contact.
    positive = list_divisors(flux, fields)
    own = [sp.Dummy(f.name) if positive and f not in positive else f for f in fields]
    state = sp.Matrix([f if w == f else positive[0] * w for f, w in zip(fields, own, strict=True)])
    variables = {w: f / positive[0] for f, w in zip(fields, own, strict=True) if w != f} | variables
    change = state.jacobian(own)
    matrix = change.inv() @ jacobian.xreplace(dict(zip(fields, state, strict=True))) @ change
    matrix = matrix.applyfunc(sp.cancel)

    if (roots := _find_eigenvalues(matrix)) is None:
        return None
    speeds, square = roots
    in_fields = square.xreplace(variables)
    if square:
        # Eliminate one variable in favour of `SOUND`, so that all entries are rational again.
        relation = sp.numer(sp.together(square - SOUND**2))
        linear = [x for x in (*own, *variables) if sp.degree(relation, x) == 1]
        if not linear:
            return None
        solved = {linear[-1]: sp.cancel(-relation.subs(linear[-1], 0) / relation.diff(linear[-1]))}
        matrix, change, state = (m.xreplace(solved) for m in (matrix, change, state))
        variables[SOUND] = CALLS["sqrt"](sp.expand(square))

    waves = [
        (speed, change @ vector)
        for speed in speeds
        for vector in _compute_null_space(matrix - speed * sp.eye(len(fields)))
    ]
    if len(waves) != len(fields):
        return None
    right = sp.Matrix.hstack(*(vector for _, vector in waves)).applyfunc(sp.cancel)
    left = right.to_DM().to_field().inv().to_Matrix()
    safe = frozenset([*positive, SOUND])
    below = (sp.denom(sp.cancel(entry)) for entry in (*left, *right))
    if any(d.is_Add or not d.free_symbols <= safe for d in below):
        return None
    return Characteristics(
        variables,
        dict(zip(fields, state, strict=True)),
        safe,
        tuple(sp.expand(speed) for speed, _ in waves),
        sp.ImmutableMatrix(left).expand(),
        sp.ImmutableMatrix(right).expand(),
        in_fields,
    )


def _find_eigenvalues(matrix: sp.Matrix) -> tuple[list[sp.Expr], sp.Expr] | None:
    """Return the distinct eigenvalues of `matrix`, and the square of `SOUND` in them.

    Return None if they need more than one square root.
    """
    z, speeds, square = sp.Dummy(), [], sp.S.Zero
    polynomial = matrix.charpoly(z)
    z = polynomial.gen
    for factor, _ in sp.factor_list(sp.numer(sp.together(polynomial.as_expr())))[1]:
        match sp.Poly(factor, z).all_coeffs():
            case [a, b]:
                speeds.append(sp.cancel(-b / a))
            case [a, b, c] if not square:
                mean = sp.cancel(-b / (2 * a))
                speeds, square = [mean - SOUND, mean + SOUND, *speeds], sp.cancel(mean**2 - c / a)
            case [_, _, *_]:
                return None
    return speeds, square


def _compute_null_space(matrix: sp.Matrix) -> list[sp.Matrix]:
    """Return a basis of the null space of `matrix` as columns, from its reduced echelon form."""
    basis = matrix.applyfunc(sp.cancel).to_DM().to_field().nullspace().rref()[0].to_Matrix()
    return [basis[k, :].T for k in range(basis.rows)]


def find_zeros(formula: sp.Expr, field: sp.Symbol) -> list[float] | None:
    """Return the sorted real roots of `formula` in `field`, or None if they are not constants."""
    above = sp.numer(sp.together(rationalize_floats(formula)))
    if not above.is_polynomial(field):
        return None
    calls = {call: sp.Dummy() for call in above.atoms(Call)}
    factors = [f for f, _ in sp.factor_list(above.xreplace(calls))[1] if f.has(field)]
    if any(f.free_symbols != {field} for f in factors):
        return None
    return sorted(float(root) for f in factors for root in sp.Poly(f, field).real_roots())
