"""The loop writer for Triton: each loop over nodes runs in blocks, and ends in a barrier."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mfpl.backends.codegen.dialects import TRITON
from mfpl.backends.codegen.writer import CodeWriter, Plane, Span, get_span_range
from mfpl.ir import Shift, Step


class TritonWriter(CodeWriter):
    """Writes the code of program `part`, of the `parts` that share one simulation of `step`.

    All simulations read the coordinates and arrays from `given`, in place of their work planes.
    """

    def __init__(self, step: Step) -> None:
        super().__init__(TRITON, step.grid.dims)
        self.given_planes = step.grid.dims + len(step.arrays) if step.positional else 0
        self._is_in_block = False

    def format_number(self, value: float) -> str:
        if round(value, 3) == value:  # such a number belongs to the method, and not to a fit
            return f"tl.full((), {float(value)!r}, real)"
        return self.format_element("w", str(self.add_weights([value])))

    def format_access(self, plane: Plane, shift: Shift = (), index: str = "i") -> str:
        if plane.array == "work" and plane.number < self.given_planes:
            plane = plane._replace(array="given")
        return super().format_access(plane, shift, index)

    def declare_variable(self, name: str, value: str) -> str:
        # Triton keeps a variable's shape fixed in a loop.
        return super().declare_variable(name, f"zeros + {value}" if self._is_in_block else value)

    def write_store(self, target: str, value: str) -> None:
        if target.isidentifier():
            super().write_store(target, value)
        else:
            address = target.removeprefix("tl.load")
            self.emit_line(f"tl.store({address}, {value}, mask)")

    def write_maximum(self, name: str, plane: Plane, box: Sequence[Span]) -> None:
        super().write_maximum(name, plane, box)
        self.write_store(name, f"share_maximum({name}, maxima, part, counter, parts)")

    def write_matrix(
        self,
        target: Plane,
        source: Plane,
        taps: Sequence[Shift],
        rows: Sequence[Sequence[float]],
        box: Sequence[Span],
    ) -> None:
        """Emit the product with each output in a register, so that an input is loaded once."""
        width, outputs = len(rows[0]), range(len(rows))
        first = self.add_weights([w for row in rows for w in row])
        with self.loop_over_nodes(box):
            for o in outputs:
                self.declare_variable(f"sum{o}", self.format_element("w", str(first + o * width)))
            with self.loop_over_range("k", (width - 1) // len(taps)):
                for n, tap in enumerate(taps):
                    self.declare_real(
                        "x", self.format_access(source._replace(offset="k * plane"), tap)
                    )
                    for o in outputs:
                        index = f"k * {len(taps)} + {first + o * width + 1 + n}"
                        self.write_store(
                            f"sum{o}", f"sum{o} + {self.format_element('w', index)} * x"
                        )
            for o in outputs:
                self.write_store(
                    self.format_access(target._replace(number=target.number + o)), f"sum{o}"
                )

    @contextmanager
    def loop_over_nodes(self, box: Sequence[Span]) -> Iterator[None]:
        """Run the enclosed lines for blocks `i` of flat indices; the last repeats its last node."""
        ranges = list(map(get_span_range, box))
        sizes = [f"({stop} - ({start}))" for start, stop in ranges]
        count = " * ".join(sizes)
        with self.write_block(f"for block in range(part * BLOCK, {count}, parts * BLOCK):"):
            self.emit_line(f"mask = block + tl.arange(0, BLOCK) < {count}")
            self.emit_line(f"rest = tl.minimum(block + tl.arange(0, BLOCK), {count} - 1)")
            self.emit_line("i = origin")
            for axis in reversed(range(self.dims)):
                stride = f"stride{axis}" if axis < self.dims - 1 else "1"
                index = f"rest % {sizes[axis]}" if axis else "rest"
                self.emit_line(f"i += ({index} + ({ranges[axis][0]})) * {stride}")
                self.emit_line(f"rest //= {sizes[axis]}")
            self._is_in_block = True
            yield
            self._is_in_block = False
        self.emit_line("wait_for_programs(counter, parts)")
