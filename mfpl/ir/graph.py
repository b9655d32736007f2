"""Assignments over shifted grid functions, recorded by doing arithmetic on `Value`s."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import copysign

import numpy as np

from mfpl.ir.assignment import ROUND_OFF, STATES, Assignment, Leaf, Op, Read, Shift
from mfpl.ir.grid import Array

type Operand = Value | float


class Graph:
    """A growing list of assignments on `dims` axes, in which equal assignments are shared."""

    def __init__(self, dims: int) -> None:
        self.here: Shift = (0,) * dims
        self.assignments: list[Assignment] = []
        self.arrays: list[Array] = []
        self._known: dict[Assignment, int] = {}

    def add_assignment(self, assignment: Assignment) -> Value:
        """Append `assignment` unless an equal one exists, and return its value."""
        if assignment not in self._known:
            self._known[assignment] = len(self.assignments)
            self.assignments.append(assignment)
        return Value(self, {(self._known[assignment], self.here): 1.0})

    def add_leaf(self, op: Leaf, index: int = 0) -> Value:
        """Return the value of the leaf `op` number `index`, such as a channel or a parameter."""
        return self.add_assignment(Assignment(op, index=index))

    def add_array(self, values: Array) -> Value:
        """Return a value that reads `values`, shaped as the grid; a constant if all are equal."""
        if not np.ptp(values):
            return self.wrap_constant(values.flat[0])
        self.arrays.append(values)
        return self.add_leaf("array", len(self.arrays) - 1)

    def add_stage(
        self, value: Value, field: int, fraction: float, gradients: Sequence[Value] = ()
    ) -> Value:
        """Return `value` with the boundary conditions of `field` at `fraction` of the step.

        `gradients` has one value for each end in `Grid.list_computed_ends`.
        """
        reads = tuple(x.store_sum() for x in (value, *gradients))
        return self.add_assignment(Assignment("stage", reads, value=fraction, index=field))

    def average_over_cell(
        self,
        function: Callable[..., Value],
        arguments: Sequence[Value],
        widths: Sequence[float],
        points: int,
    ) -> Value:
        """Return the mean of the pointwise `function(*arguments)` by the midpoint rule.

        Each argument with a non-zero width takes `points` values across that width.
        """
        inner = Graph(len(self.here))
        inputs = (inner.add_leaf("input", k) for k in range(len(arguments)))
        integrand, _ = inner.extract_assignments([function(*inputs)])
        reads = tuple(argument.get_read() for argument in arguments)
        return self.add_assignment(Assignment("mean", reads, tuple(widths), 0.0, points, integrand))

    def add_call(self, op: Op, *operands: Operand) -> Value:
        """Record the pointwise operation `op` on `operands`, and return its result."""
        return self.add_assignment(
            Assignment(op, tuple(self.wrap_constant(x).get_read() for x in operands))
        )

    def fold_call(self, op: Op, operands: Sequence[Value]) -> Value:
        """Return `op` applied to `operands`, as `add_call` does, but with constant folding.

        Constant operands give a constant; scaling by a constant gives an unevaluated sum.
        """
        if op == "mul":
            return operands[0] * operands[1]
        if op == "div" and not operands[1].terms:
            return operands[0] / operands[1].constant
        if any(x.terms for x in operands):
            return self.add_call(op, *operands)
        numbers = [x.constant for x in operands]
        if op == "select":
            return self.wrap_constant(numbers[1 if numbers[0] > 0 else 2])
        return self.wrap_constant(getattr(np, op)(*numbers))

    def wrap_constant(self, operand: Operand) -> Value:
        """Return `operand` as a `Value`, converting it if it is a number."""
        return operand if isinstance(operand, Value) else Value(self, {}, float(operand))

    def combine_linearly(self, weights: Sequence[float], values: Sequence[Operand]) -> Value:
        """Return the sum of `values` times `weights`, without terms that cancel to round-off."""
        terms: dict[Read, float] = {}
        constant = 0.0
        for weight, value in zip(map(float, weights), map(self.wrap_constant, values), strict=True):
            constant += weight * value.constant
            for read, inner in value.terms.items():
                total = terms.get(read, 0.0) + weight * inner
                terms[read] = total if abs(total) > ROUND_OFF * abs(weight * inner) else 0.0
        return Value(self, {read: w for read, w in terms.items() if w}, constant)

    def apply_matrix(self, matrix: Array, values: Sequence[Value]) -> list[Value]:
        """Return the linear combination of `values` for each row of `matrix`."""
        columns = {read: k for k, read in enumerate({r: 0 for v in values for r in v.terms})}
        inner = np.zeros((len(values), len(columns)))
        for row, value in zip(inner, values, strict=True):
            row[[columns[read] for read in value.terms]] = list(value.terms.values())
        product = matrix @ inner
        product[abs(product) <= ROUND_OFF * (abs(matrix) @ abs(inner))] = 0
        constants = matrix @ [value.constant for value in values]
        return [
            Value(self, {read: w for read, w in zip(columns, row, strict=True) if w}, constant)
            for row, constant in zip(product.tolist(), constants.tolist(), strict=True)
        ]

    def add_dense_layer(
        self, matrix: Array, offsets: Array, values: Sequence[Value], taps: Sequence[Shift]
    ) -> list[Value]:
        """Record a convolution of `values` that compiles to a loop, and return its outputs.

        `matrix` is shaped (outputs, values * taps), with `taps` varying fastest along a row.
        `offsets` holds the bias of each output.
        """
        first = len(self.assignments)
        kept = [
            self.add_assignment(
                Assignment("keep", (value.get_read(),), index=first + k)
            ).get_read()[0]
            for k, value in enumerate(values)
        ]
        reads = tuple((i, tap) for i in kept for tap in taps)
        rows = enumerate(zip(matrix.tolist(), offsets.tolist(), strict=True))
        return [
            self.add_assignment(Assignment("dense", reads, tuple(w), b, k)) for k, (w, b) in rows
        ]

    def extract_assignments(
        self, outputs: Sequence[Value]
    ) -> tuple[tuple[Assignment, ...], tuple[int, ...]]:
        """Return the assignments that `outputs` need, and the outputs' indices among them."""
        results = [value.store_sum()[0] for value in outputs]
        used = set(results)
        for i in reversed(range(len(self.assignments))):
            if i in used:
                used.update(source for source, _ in self.assignments[i].reads)
        new_index = {old: new for new, old in enumerate(sorted(used))}
        kept = (self.assignments[old] for old in new_index)
        return (
            tuple(replace(a, reads=tuple((new_index[i], s) for i, s in a.reads)) for a in kept),
            tuple(new_index[i] for i in results),
        )


@dataclass(frozen=True, eq=False)
class Value:
    """A grid function, as `constant` plus a weighted sum of reads.

    The sum is not recorded until it is needed, so linear operations fold into one stencil.
    """

    graph: Graph
    terms: dict[Read, float]
    constant: float = 0.0

    def store_sum(self) -> Read:
        """Record this sum as an assignment, and return the unshifted read of it."""
        reads = tuple(sorted(self.terms))
        weights = tuple(self._symmetrize_weight(read) for read in reads)
        return self.graph.add_assignment(
            Assignment("sum", reads, weights, self.constant)
        ).get_read()

    def _symmetrize_weight(self, read: Read) -> float:
        """Return the weight of `read`, made symmetric where only round-off prevents that.

        It then has the magnitude of the weight at the mirrored shift, and the two terms share one
        multiplication.
        """
        (source, shift), weight = read, self.terms[read]
        image = (source, tuple(map(abs, shift)))
        if image == read or image not in self.terms:
            return weight
        largest = max(abs(w) for (i, _), w in self.terms.items() if i == source)
        alike = abs(abs(weight) - abs(self.terms[image])) <= 4 * ROUND_OFF * largest
        return copysign(self.terms[image], weight) if alike else weight

    def get_read(self) -> Read:
        """Return a read equal to this value, recording the sum unless it is one plain read."""
        if list(self.terms.values()) == [1.0] and not self.constant:
            return next(iter(self.terms))
        return self.store_sum()

    def materialize_value(self) -> Value:
        """Return the same value, stored so that it is computed once however often it is read."""
        return Value(self.graph, {self.get_read(): 1.0}) if self.terms else self

    def shift_by(self, shift: Shift) -> Value:
        """Return this value at the node that is `shift` nodes away, with one offset per axis."""
        if not any(shift):
            return self
        computed = {i for i, _ in self.terms if self.graph.assignments[i].op not in STATES}
        if len(computed) > 1:  # keep one array for the neighbours, not one per term
            return Value(self.graph, {(self.store_sum()[0], shift): 1.0})
        terms = {
            (i, tuple(a + b for a, b in zip(at, shift, strict=True))): weight
            for (i, at), weight in self.terms.items()
        }
        return Value(self.graph, terms, self.constant)

    def shift_along(self, axis: int, offset: int) -> Value:
        """Return this value at the node that is `offset` nodes away along `axis`."""
        return self.shift_by(tuple(offset * (a == axis) for a in range(len(self.graph.here))))

    def apply_stencil(self, axis: int, weights: dict[int, float]) -> Value:
        """Return the stencil sum of this value along `axis`; `weights` is keyed by offset."""
        return self.graph.combine_linearly(
            list(weights.values()), [self.shift_along(axis, k) for k in weights]
        )

    def clip(self, low: float, high: float) -> Value:
        """Return this value limited to the interval [`low`, `high`]."""
        return self.graph.add_call("minimum", self.graph.add_call("maximum", self, low), high)

    def relu(self) -> Value:
        """Return the pointwise maximum of this value and 0."""
        return self.maximum(0.0)

    def tanh(self) -> Value:
        """Return the pointwise hyperbolic tangent of this value."""
        return self.graph.add_call("tanh", self)

    def log(self) -> Value:
        """Return the pointwise natural logarithm of this value."""
        return self.graph.add_call("log", self)

    def sqrt(self) -> Value:
        """Return the pointwise square root of this value."""
        return self.graph.add_call("sqrt", self)

    def select(self, if_positive: Operand, otherwise: Operand) -> Value:
        """Return `if_positive` where this value is positive, and `otherwise` elsewhere."""
        return self.graph.add_call("select", self, if_positive, otherwise)

    def maximum(self, other: Operand) -> Value:
        """Return the pointwise maximum of this value and `other`."""
        return self.graph.add_call("maximum", self, other)

    def minimum(self, other: Operand) -> Value:
        """Return the pointwise minimum of this value and `other`."""
        return self.graph.add_call("minimum", self, other)

    def __abs__(self) -> Value:
        return self.graph.add_call("abs", self)

    def __add__(self, other: Operand) -> Value:
        return self.graph.combine_linearly((1, 1), (self, other))

    def __sub__(self, other: Operand) -> Value:
        return self.graph.combine_linearly((1, -1), (self, other))

    def __rsub__(self, other: Operand) -> Value:
        return self.graph.combine_linearly((-1, 1), (self, other))

    def __neg__(self) -> Value:
        return self * -1.0

    def __mul__(self, other: Operand) -> Value:
        other = self.graph.wrap_constant(other)
        if self.terms and other.terms:
            return self.graph.add_call("mul", self, other)
        number, value = (other, self) if self.terms else (self, other)
        return self.graph.combine_linearly((number.constant,), (value,))

    def __truediv__(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return self.graph.add_call("div", self, other)
        return self * (1 / other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.graph.add_call("div", other, self)

    __radd__ = __add__
    __rmul__ = __mul__
