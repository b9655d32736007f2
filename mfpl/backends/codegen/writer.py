"""Lines of code over flat arrays, in any dialect.

An array is a row of planes of `plane` values each. A plane holds one grid function with ghost nodes
around it: its first node is at `origin`, the last axis is contiguous, and the others have strides.
`lanes` simulations are interleaved, so that a small grid still fills the vector registers.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from mfpl.backends.codegen.dialects import Dialect
from mfpl.ir import Array, Shift

Span = tuple[str, str] | str  # a range of nodes along an axis, or one node
ENDS = ("has_low", "has_high")
TERMS_PER_SUM = 6  # a longer sum is split into parts that the processor can work on at once


class Plane(NamedTuple):
    """The location of one grid function: plane `number` of the flat array named `array`."""

    array: str
    number: int
    offset: str = ""  # a variable that is added to the index


def format_offset(term: str, count: int, unit: str = "") -> str:
    """Return the expression `term + count * unit`, simplified."""
    if not count:
        return term
    size = f"{abs(count)} * {unit}".removeprefix("1 * ") if unit else str(abs(count))
    return f"{term} {'+' if count > 0 else '-'} {size}"


def list_size_names(dims: int) -> list[str]:
    """Return the names of the variables that hold the node counts of `dims` axes."""
    return [*(f"size{a}" for a in range(dims - 3)), "layers", "rows", "cols"][-dims:]


def list_geometry_names(dims: int) -> list[str]:
    """Return the names of the integer arguments of a step's code on `dims` axes, in order."""
    return [*list_size_names(dims), *(f"stride{a}" for a in range(dims - 1)), "origin", "plane"]


class CodeWriter:
    """A buffer of source `lines` in one dialect, with `weights`, the contents of the table `w`.

    A `kernel` keeps all its numbers in `w`, so that its code is reusable. It may run on a slab of
    the grid: the flags `ENDS` then say whether that includes the first axis's low and high end.
    """

    def __init__(self, dialect: Dialect, dims: int, lanes: int = 1, kernel: bool = False) -> None:
        self.dialect, self.dims, self.lanes, self.kernel = dialect, dims, lanes, kernel
        self.sizes = list_size_names(dims)
        self.lines: list[str] = []
        self.weights: list[float] = []
        self.reals: set[str] = set()
        self.integers: set[str] = set()
        self.work_planes = 0
        self._depth = 0

    def allocate_planes(self, count: int) -> list[Plane]:
        """Reserve `count` consecutive planes of the array `work`, and return them."""
        self.work_planes += count
        return [Plane("work", k) for k in range(self.work_planes - count, self.work_planes)]

    def format_number(self, value: float) -> str:
        """Return the expression of `value`: a literal, or in a kernel a variable read from `w`."""
        if not self.kernel:
            return self.dialect.format_number(value)
        self.lines.insert(0, f"w{len(self.weights)} = w[{len(self.weights)}]")
        self.weights.append(value)
        return f"w{len(self.weights) - 1}"

    def add_weights(self, values: Sequence[float]) -> int:
        """Append `values` to the table `w`, and return the index of the first."""
        self.weights += values
        return len(self.weights) - len(values)

    def get_weights(self, dtype: np.dtype[Any]) -> Array:
        """Return the table `w` in `dtype`. A floor under a denominator does not round to 0."""
        weights = np.array([*self.weights, 0.0])
        return np.asarray(np.sign(weights) * np.maximum(abs(weights), np.finfo(dtype).tiny), dtype)

    def format_element(self, array: str, index: str) -> str:
        """Return the expression of the element `index` of `array`."""
        return self.dialect.element.format(array=array, index=index)

    def format_access(self, plane: Plane, shift: Shift = (), index: str = "i") -> str:
        """Return the expression of the element of `plane` at `shift` nodes from `index`."""
        for axis, nodes in enumerate(shift[:-1]):
            index = format_offset(index, nodes, f"stride{axis}")
        index = f"{index} + {plane.offset}" if plane.offset else index
        index = format_offset(
            format_offset(index, plane.number, "plane"), shift[-1] * self.lanes if shift else 0
        )
        return self.format_element(plane.array, index)

    def format_neighbour(self, plane: Plane, axis: int, offset: int) -> str:
        """Return the expression of the element of `plane` at `offset` nodes along `axis`."""
        return self.format_access(
            plane, tuple(offset if a == axis else 0 for a in range(self.dims))
        )

    def format_period(self, axis: int) -> str:
        """Return the expression of the index distance of one period along `axis`."""
        size = self.sizes[axis]
        return self._scale_by_lanes(size) if axis == self.dims - 1 else f"{size} * stride{axis}"

    def format_sum(self, terms: Sequence[tuple[float, str]], constant: float = 0.0) -> str:
        """Return the expression of `constant` plus `terms`, which are (weight, expression) pairs.

        For a long sum, partial sums are emitted first.
        """
        parts = [self.format_number(constant)] if constant or not terms else []
        parts += [x if w == 1 else f"{self.format_number(w)} * {x}" for w, x in terms]
        while len(parts) > 1.5 * TERMS_PER_SUM:
            groups = (parts[k : k + TERMS_PER_SUM] for k in range(0, len(parts), TERMS_PER_SUM))
            parts = [
                self.declare_real(f"part{len(self.reals)}", _join_terms(group)) for group in groups
            ]
        return _join_terms(parts)

    def declare_real(self, name: str, value: str) -> str:
        """Emit the real constant `name` with the expression `value`, and return `name`."""
        self.reals.add(name)
        self.emit_line(self.dialect.declare.format(name, value))
        return name

    def declare_integer(self, name: str, value: str) -> str:
        """Emit the integer constant `name` with the expression `value`, and return `name`."""
        self.integers.add(name)
        self.emit_line(self.dialect.declare_integer.format(name, value))
        return name

    def declare_variable(self, name: str, value: str) -> str:
        """Emit the mutable real variable `name`, initialized to `value`, and return `name`."""
        self.reals.add(name)
        self.emit_line(self.dialect.declare_variable.format(name, value))
        return name

    def write_store(self, target: str, value: str) -> None:
        """Emit the assignment of the expression `value` to `target`."""
        self.emit_line(self.dialect.assign.format(target, value))

    def write_maximum(self, name: str, plane: Plane, box: Sequence[Span]) -> None:
        """Emit code that raises the variable `name` to the largest value of `plane` in `box`."""
        with self.loop_over_nodes(box):
            self.write_store(
                name, self.dialect.format_call("largest", self.format_access(plane), name)
            )

    def write_matrix(
        self,
        target: Plane,
        source: Plane,
        taps: Sequence[Shift],
        rows: Sequence[Sequence[float]],
        box: Sequence[Span],
    ) -> None:
        """Emit a convolution from the planes from `source` on, to those from `target` on.

        Each of `rows` is an output's constant, then its weights by input and tap. These are loops
        over outputs `o` and inputs `k`, so the code does not grow with the number of weights.
        """
        width = len(rows[0])
        first = self.add_weights([w for row in rows for w in row])
        source = source._replace(offset="k * plane")
        total = self.format_access(target._replace(offset="o * plane"))
        with self.loop_over_rows(box), self.loop_over_range("o", len(rows)):
            with self.loop_along_row(box):
                self.write_store(
                    total, self.format_element("w", format_offset(f"o * {width}", first))
                )
            with self.loop_over_range("k", (width - 1) // len(taps)):
                terms = [(1.0, total)]
                for n, tap in enumerate(taps):
                    index = format_offset(f"o * {width} + k * {len(taps)}", first + 1 + n)
                    weight = self.declare_real(f"tap{n}", self.format_element("w", index))
                    terms.append((1.0, f"{weight} * {self.format_access(source, tap)}"))
                with self.loop_along_row(box):
                    self.write_store(total, self.format_sum(terms))

    @contextmanager
    def write_if(self, condition: str) -> Iterator[None]:
        """Run the enclosed lines only if the expression `condition` is true."""
        with self.write_block(self.dialect.condition.format(condition), self.dialect.end_condition):
            yield

    def has_end(self, axis: int, side: int) -> str:
        """Return an expression that is 1 if the slab includes the end `side` of `axis`, else 0."""
        return ENDS[side] if self.kernel and axis == 0 else "1"

    def write_if_end(self, axis: int, side: int) -> AbstractContextManager[None]:
        """Return a context whose lines run only if the slab includes the end `side` of `axis`."""
        return nullcontext() if (flag := self.has_end(axis, side)) == "1" else self.write_if(flag)

    @contextmanager
    def loop_while_positive(self, name: str) -> Iterator[None]:
        """Repeat the enclosed lines while the variable `name` is positive."""
        with self.write_block(self.dialect.while_positive.format(name), self.dialect.end_loop):
            yield

    @contextmanager
    def loop_over_range(self, name: str, stop: int) -> Iterator[None]:
        """Run the enclosed lines in turn for each value of `name` from 0 up to `stop`."""
        self.integers.add(name)
        head = self.dialect.loop.format(var=name, start=0, stop=stop)
        with self.write_block(head, self.dialect.end_loop):
            yield

    @contextmanager
    def loop_over_rows(self, box: Sequence[Span]) -> Iterator[None]:
        """Run the enclosed lines for each row of a box of nodes."""
        with ExitStack() as loops:
            for axis, span in enumerate(box[:-1]):
                loops.enter_context(
                    self._write_independent_loop(f"r{axis}", axis, *get_span_range(span))
                )
            yield

    @contextmanager
    def loop_along_row(self, box: Sequence[Span]) -> Iterator[None]:
        """Inside `loop_over_rows`, run the enclosed lines for each flat index `i` in the row."""
        base = " + ".join(["origin", *(f"r{a} * stride{a}" for a in range(self.dims - 1))])
        start, stop = (
            base if end == "0" else f"{base} + {self._scale_by_lanes(end)}".replace("+ -", "- ")
            for end in get_span_range(box[-1])
        )
        loop = "" if isinstance(box[-1], str) else self.dialect.sweep
        with self._write_independent_loop("i", self.dims - 1, start, stop, loop):
            yield

    @contextmanager
    def loop_over_nodes(self, box: Sequence[Span]) -> Iterator[None]:
        """Run the enclosed lines for the flat index `i` of each node in `box`."""
        with self.loop_over_rows(box), self.loop_along_row(box):
            yield

    @contextmanager
    def _write_independent_loop(
        self, name: str, axis: int, start: str, stop: str, loop: str = ""
    ) -> Iterator[None]:
        """Enclose lines in a loop over `name` whose iterations may run in any order or at once."""
        self.integers.add(name)
        if self.dialect.all_at_once:
            self.emit_line(self.dialect.all_at_once.format(name, start, stop, self.dims - 1 - axis))
            yield
            return
        head = (loop or self.dialect.loop).format(var=name, start=start, stop=stop)
        with self.write_block(head, self.dialect.end_loop):
            yield

    @contextmanager
    def write_block(self, head: str, foot: str = "") -> Iterator[None]:
        """Indent the enclosed lines between the line `head` and the optional line `foot`."""
        self.emit_line(head)
        self._depth += 1
        yield
        self._depth -= 1
        if foot:
            self.emit_line(foot)

    def _scale_by_lanes(self, nodes: str) -> str:
        return nodes if self.lanes == 1 else f"{self.lanes} * ({nodes})"

    def emit_line(self, line: str) -> None:
        """Append `line` at the present indentation."""
        self.lines.append("    " * self._depth + line)


def get_span_range(span: Span) -> tuple[str, str]:
    """Return the start and stop expressions of `span`, which may be a single node."""
    return (span, format_offset(span, 1)) if isinstance(span, str) else span


def _join_terms(terms: Sequence[str]) -> str:
    return " + ".join(terms).replace("+ -", "- ")
