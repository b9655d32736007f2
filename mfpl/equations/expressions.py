"""Read expressions as mathematics. The text is parsed into a tree and never executed."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from itertools import count, islice, pairwise
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import numpy as np
import sympy as sp

from mfpl.errors import InputError
from mfpl.ir import FUNCTIONS
from mfpl.validation import DASHES

MAX_LENGTH = 2000
MAX_NESTING = 24
MAX_POWER = 32
MAX_DERIVATIVE = 4
LARGEST = 1e150
TIME = sp.Symbol("t")
MEDIUM_DERIVATIVE = (
    "a medium has no derivative of its own, except as a bed; write d(k * d(u, x), x)"
)
MIXED_DERIVATIVE = (
    "rhs has no derivatives in t. For u_t - u_xxt = f, write rhs: {u: p} and"
    ' elliptic: {p: "p - d(p, x, 2) = f"}'
)
IMAGINARY_UNIT = (
    "fields are real. Write a complex one as two: i u_t = -u_xx, with u = a + i b, becomes"
    ' rhs: {a: "-d(b, x, 2)", b: "d(a, x, 2)"}'
)


class Call(sp.Function):
    """A named function, kept as written: SymPy's own rewrite their arguments at great cost."""

    op: str

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Return the derivative with respect to argument `argindex`, which counts from 1."""
        if self.op == "select":
            branches = (sp.Integer(argindex == k) for k in (2, 3))
            return Select(self.args[0], *branches) if argindex > 1 else sp.S.Zero
        if len(self.args) == 2:
            towards = self.args[argindex - 1] - self.args[2 - argindex]
            return (1 + CALLS["sign"](towards if self.op == "maximum" else -towards)) / 2
        return parse_expression(DERIVATIVES[self.op], {"z": self.args[0]}, self.op)


class Select(Call):
    """`Select(test, a, b)` is `a` where `test` is positive, and `b` elsewhere."""

    op, nargs = "select", 3


def _define_function(op: str, nargs: int) -> type:
    return type(op, (Call,), {"op": op, "nargs": nargs, "__qualname__": f"BY_OP.{op}"})


CALLS: dict[str, Any] = {op: _define_function(op, 1) for op in FUNCTIONS}
CALLS |= {op[:3]: _define_function(op, 2) for op in ("maximum", "minimum")}
BY_OP = SimpleNamespace(**{call.op: call for call in CALLS.values()})  # where pickle finds them
DERIVATIVES = {
    "abs": "sign(z)",
    "sqrt": "0.5 / sqrt(z)",
    "exp": "exp(z)",
    "log": "1 / z",
    "sin": "cos(z)",
    "cos": "-sin(z)",
    "tan": "1 + tan(z)^2",
    "sinh": "cosh(z)",
    "cosh": "sinh(z)",
    "tanh": "1 - tanh(z)^2",
    "sign": "0",
}
RESERVED = {*CALLS, "d", "pi", "t", "random_field"}
MAX_OPERATIONS = 5000  # in an expression, with its definitions written out
BINARY = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
# Per comparison: the sign that it asks of left - right, and whether it is strict.
ORDER = {ast.Gt: (1, True), ast.GtE: (1, False), ast.Lt: (-1, True), ast.LtE: (-1, False)}


class Field(sp.Symbol):
    """An unknown of the equation."""


class Medium(sp.Symbol):
    """A coefficient that is given as an array."""


class Sampled(sp.Symbol):
    """A number that is drawn anew for each trajectory."""


class PointSource(sp.Symbol):
    """A sum of terms w(t) delta(x - position), which are given at run time."""


class RandomField(Call):
    """A random function of space, with the arguments (length scale, seed, *axes)."""

    op = "random_field"

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        raise InputError("random_field has no derivative; it belongs in initial states and media")


class Slope(Call):
    """`Slope(f', f, x)` evaluates to f'. It keeps f, whose differences can balance a flux's."""

    op, nargs = "slope", 3

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.Integer(argindex == 1)


@dataclass(frozen=True)
class Condition:
    """An inequality on the fields: `margin` > 0 if `strict`, and `margin` >= 0 otherwise."""

    text: str
    margin: sp.Expr
    strict: bool


class D(sp.Function):
    """`D(f, x, n)`: a derivative left unexpanded, so that conservation form survives."""

    @classmethod
    def eval(cls, f: sp.Expr, axis: sp.Symbol, order: sp.Integer) -> sp.Expr | None:
        """Return the simplified derivative of `f`, or None to leave it unevaluated."""
        if not f.has(Field):
            if f.has(Medium) and (order > 1 or f.has(TIME, Slope)):
                raise InputError(MEDIUM_DERIVATIVE)
            if f.has(Medium):  # only a conservation law takes it, and reads the differences of f
                return Slope(0, f, axis)
            derivative = sp.diff(f, axis, order)
            steady = order == 1 and f.has(axis) and not f.has(TIME)
            return Slope(derivative, f, axis) if steady else derivative
        if f.is_Add:
            return sp.Add(*(cls(term, axis, order) for term in f.args))
        factor, rest = f.as_coeff_Mul()
        if factor != 1:
            return factor * cls(rest, axis, order)
        if isinstance(f, cls) and f.args[1] == axis:
            return cls(f.args[0], axis, f.args[2] + order)
        return None


def get_derivative_order(expression: sp.Expr) -> int:
    """Return the highest total order of nested derivatives in `expression`."""
    inner = max(map(get_derivative_order, expression.args), default=0)
    return inner + (int(expression.args[2]) if isinstance(expression, D) else 0)


def parse_expression(
    text: object, names: Mapping[str, Any], key: str, axes: tuple[sp.Symbol, ...] = ()
) -> sp.Expr:
    """Parse `text`, which may use `names` and derivatives along `axes`, into a SymPy expression.

    `key` is the setting that errors name; it also seeds any `random_field`.
    """
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        raise InputError(f"{key}: expected a number or an expression, not {text!r}")
    try:
        return _Parser({"pi": math.pi, **names}, axes, crc32(key.encode())).parse_expression(
            str(text).translate(DASHES)
        )
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def parse_number(text: object, names: Mapping[str, float], key: str) -> float:
    """Return the value of the constant expression `text`, which may use `names`."""
    return float(parse_expression(text, names, key))


def parse_conditions(text: str, names: Mapping[str, Any], key: str) -> list[Condition]:
    """Return one `Condition` for each comparison in `text`, a chain such as 0 <= q <= 1."""
    parts = re.split(
        r"\s*([<>]=?)\s*", text.replace("\u2264", "<=").replace("\u2265", ">=").strip()
    )
    if len(parts) < 3 or "where" in text:
        raise InputError(f"{key}: write a condition as rho > 0 or 0 <= q <= 1, not {text!r:.80}")
    found = []
    for left, sign, right in zip(parts[:-1:2], parts[1::2], parts[2::2], strict=True):
        margin = (parse_expression(left, names, key) - parse_expression(right, names, key)) * (
            1 if ">" in sign else -1
        )
        if not margin.has(Field) or margin.has(D):
            raise InputError(f"{key}: {text!r} must compare fields, without derivatives")
        found.append(Condition(f"{left} {sign} {right}", margin, "=" not in sign))
    return found


class _Parser:
    """Converts expression text to SymPy by walking its Python syntax tree."""

    def __init__(
        self, names: Mapping[str, Any], axes: tuple[sp.Symbol, ...], seed: int = 0
    ) -> None:
        self.names, self.axes, self.seeds = names, axes, count(seed)

    def parse_expression(self, text: str) -> sp.Expr:
        """Return `text` as a SymPy expression; raise `InputError` if it is invalid or too large."""
        if len(text) > MAX_LENGTH:
            raise InputError(f"the expression is longer than the limit of {MAX_LENGTH} characters")
        if stray := re.search(r"[^\w\s.,()+\-*/^<>=]", text):
            raise InputError(f"{stray[0]!r} has no meaning in an expression")
        if re.fullmatch(r"\s*-?\d+,\d+\s*", text):
            raise InputError(f"write {text.replace(',', '.')} with a decimal point, not {text}")
        depths = np.cumsum([(c == "(") - (c == ")") for c in text])
        if depths.max(initial=0) > MAX_NESTING:
            raise InputError(f"the expression is nested deeper than the limit of {MAX_NESTING}")
        # With a prefix, `lambda` and Python's other keywords are ordinary names.
        source = re.sub(r"(?<![\w.])(?=[^\W\d])", "_", " ".join(text.split())).replace("^", "**")
        try:
            with warnings.catch_warnings(action="error"):  # Python only warns of `1else`
                tree = ast.parse(source, mode="eval")
        except SyntaxError, RecursionError, MemoryError:
            hint = "check its brackets, and write products with *"
            raise InputError(f"cannot read {text[:80]!r} as mathematics; {hint}") from None
        expression = self.visit_node(tree.body, 0)
        if next(islice(sp.preorder_traversal(expression), MAX_OPERATIONS, None), None) is not None:
            raise InputError(f"written out, it is beyond the limit of {MAX_OPERATIONS} operations")
        return expression

    def visit_node(self, node: ast.expr, depth: int) -> sp.Expr:
        """Return the expression for the syntax tree `node`, which is nested `depth` levels deep."""
        if depth > 2 * MAX_NESTING:
            raise InputError(f"the expression is nested deeper than the limit of {MAX_NESTING}")
        match node:
            case ast.Constant(value=int() | float() as value):
                return _validate_value(value)
            case ast.Name(id=name) if self.names.get(name[1:], RandomField) is not RandomField:
                return _validate_value(self.names[name[1:]])
            case ast.Constant(value=complex()) | ast.Name(id="_i" | "_I" | "_j"):
                raise InputError(IMAGINARY_UNIT)
            case ast.Name(id=name):
                known = ", ".join(self.names)
                raise InputError(f"unknown symbol {name[1:]!r}; the known ones are {known}")
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return (-1 if isinstance(sign, ast.USub) else 1) * self.visit_node(
                    operand, depth + 1
                )
            case ast.BinOp(op=op) if type(op) in BINARY:
                chain: list[ast.BinOp] = []  # a long sum or product is flat, not deep
                while isinstance(node, ast.BinOp) and type(node.op) in BINARY:
                    chain.insert(0, node)
                    node = node.left
                result = self.visit_node(node, depth + 1)
                for link in chain:
                    result = _apply_binary(
                        type(link.op), result, self.visit_node(link.right, depth + 1)
                    )
                return result
            case ast.Call(func=ast.Name(id="_where"), args=args, keywords=[]):
                return self.visit_where(args, depth + 1)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self.apply_function(
                    name[1:], [self.visit_node(arg, depth + 1) for arg in args]
                )
        raise InputError("only numbers, names, + - * / ^ and function calls are allowed")

    def visit_where(self, args: list[ast.expr], depth: int) -> sp.Expr:
        """Return the expression for the `args` of `where(a < b, f, g)`, using `Select`."""
        test = args[0] if len(args) == 3 else None
        if not isinstance(test, ast.Compare) or not all(type(op) in ORDER for op in test.ops):
            raise InputError("write a choice as where(a < b, f, g), with <, <=, > or >=")
        result, otherwise = (self.visit_node(arg, depth) for arg in args[1:])
        sides = [self.visit_node(side, depth) for side in (test.left, *test.comparators)]
        for op, (left, right) in zip(test.ops, pairwise(sides), strict=True):
            sign, strict = ORDER[type(op)]
            excess = sign * (left - right) if strict else sign * (right - left)
            branches = (result, otherwise) if strict else (otherwise, result)
            result = (
                branches[0 if excess > 0 else 1] if excess.is_Number else Select(excess, *branches)
            )
        return result

    def apply_function(self, name: str, args: list[sp.Expr]) -> sp.Expr:
        """Return the function `name` applied to `args`, evaluated if all of them are numbers."""
        if name == "d" and self.axes:
            f, axis, order = [*args, *[sp.Integer(1)] * 3][:3]
            if axis == TIME:
                raise InputError(MIXED_DERIVATIVE)
            if len(args) > 3 or axis not in self.axes or not order.is_Integer or order < 1:
                along = " or ".join(map(str, self.axes))
                raise InputError(f"write a derivative as d(f, {along}) or d(f, {along}, order)")
            if get_derivative_order(f) + order > MAX_DERIVATIVE:
                raise InputError(f"derivatives go up to the limit of order {MAX_DERIVATIVE}")
            if not f.has(Field) and sp.count_ops(f) * 4**order > 2000:
                raise InputError("this derivative of a coefficient is too long; write it out")
            return D(f, axis, order)
        if self.names.get(name) is RandomField:
            if len(args) != 1 or not args[0].is_Number or args[0] <= 0:
                raise InputError("write random_field(length), with a positive number as its length")
            axes = (x for x in self.names.values() if type(x) is sp.Symbol and x != TIME)
            return RandomField(args[0], next(self.seeds), *dict.fromkeys(axes))
        if name not in CALLS:
            known = ", ".join([*(["d"] if self.axes else []), *CALLS, "where"])
            raise InputError(f"unknown function {name!r}; the known ones are {known}")
        function = CALLS[name]
        if len(args) not in function.nargs:
            raise InputError(f"{name} takes {min(function.nargs)} argument(s), not {len(args)}")
        if all(arg.is_Number for arg in args):
            with np.errstate(all="ignore"):
                return _validate_value(float(getattr(np, function.op)(*map(float, args))))
        return function(*args)


def _validate_value(value: Any) -> sp.Expr:
    """Return `value` as an expression; raise `InputError` if a number or power is too large."""
    if isinstance(value, sp.Basic):
        for power in value.atoms(sp.Pow):
            if power.exp.is_Number and abs(power.exp) > MAX_POWER:
                raise InputError(f"a power is beyond the limit of {MAX_POWER}")
        if all(abs(n) < LARGEST for n in value.atoms(sp.Number)):
            return value
    elif abs(value) < LARGEST:
        return (
            sp.Integer(int(value)) if value == int(value) and abs(value) < 1e6 else sp.Float(value)
        )
    raise InputError(f"a value is not a real number below {LARGEST:g}")


def _apply_binary(op: type[ast.operator], left: sp.Expr, right: sp.Expr) -> sp.Expr:
    if op is ast.Div and right.is_zero:
        raise InputError("division by zero")
    if op is ast.Pow and right.is_Number and abs(right) > MAX_POWER:
        raise InputError(f"the power {float(right):g} is beyond the limit of {MAX_POWER}")
    if left.is_Number and right.is_Number:
        with np.errstate(all="ignore"):
            return _validate_value(float(BINARY[op](np.float64(left), np.float64(right))))
    if op is ast.Pow and not right.is_Integer:
        if right.is_Number:
            return sp.Pow(left, right, evaluate=False)
        return CALLS["exp"](right * _Parser({}, ()).apply_function("log", [left]))
    return _validate_value(BINARY[op](left, right))


def call_numpy(op: str, *args: Any) -> Any:
    """Return the NumPy function named `op` applied to `args`; "select" maps to `np.where`."""
    return np.where(args[0] > 0, *args[1:]) if op == "select" else getattr(np, op)(*args)


def evaluate_expression(
    expression: sp.Expr, leaf: Callable[[sp.Expr], Any], call: Callable[..., Any] = call_numpy
) -> Any:
    """Return the value of `expression`.

    `leaf(e)` supplies its symbols and derivatives, and `call(op, *args)` applies its functions.
    """
    # Not a recursive closure: its reference cycle would keep the arrays of `leaf` in memory.
    e, evaluate_node = expression, partial(evaluate_expression, leaf=leaf, call=call)
    if e.is_Number:
        return float(e)
    if e.is_Symbol or isinstance(e, D):
        return leaf(e)
    if isinstance(e, Slope):
        return evaluate_node(e.args[0])
    if e.is_Add:
        return reduce(operator.add, map(evaluate_node, e.args))
    if e.is_Mul:  # the number comes last, where it can fold into a stencil
        return reduce(operator.mul, map(evaluate_node, reversed(e.args)))
    if e.is_Pow and e.exp.is_Integer:
        power = reduce(operator.mul, [evaluate_node(e.base)] * abs(int(e.exp)))
        return power if e.exp > 0 else 1.0 / power
    return call("pow" if e.is_Pow else e.op, *map(evaluate_node, e.args))
