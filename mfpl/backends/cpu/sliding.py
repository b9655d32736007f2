"""Run a stencil along a row with its neighbours in registers.

LLVM would load each neighbour anew, and most such loads straddle two cache lines. Here each vector
of a row is loaded once, slides through a window of registers, and is shifted there.
"""

import ast
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from mfpl.backends.cpu import machine
from mfpl.backends.cpu.lowering import INDEX, Lowering

SHORT_BODY, UNROLLED = 14, 4  # loops of up to SHORT_BODY lines are unrolled UNROLLED times
INSTRUCTIONS = {"abs": "fabs", "sqrt": "sqrt"}
VECTOR_CALLS = {"maximum", "minimum", "select", "sign", *INSTRUCTIONS}


class _Row(NamedTuple):
    """A set of array elements whose indices differ only by a constant offset."""

    array: str
    base: str
    phase: int  # that offset modulo a vector, where shifts cost more than loads


class SlidingLowering(Lowering):
    """A lowering that vectorizes stencil loops, and keeps the neighbours in registers."""

    window: dict[tuple[_Row, int], ir.Value] | None = None  # by vectors from the present one
    mask: ir.Value | None = None  # of the values that lie within the row

    @property
    def width(self) -> int:
        """The number of values in one vector register."""
        return machine.VECTOR * 8 // self.real.bitwidth

    def lower_loop(self, loop: ast.For, start: ir.Value, stop: ir.Value) -> None:
        reads = self._collect_reads(loop)
        if not any(len(offsets) > 1 for offsets in reads.values()):
            return super().lower_loop(loop, start, stop)
        builder, width, scalar = self.builder, self.width, self.float
        self.float = ir.VectorType(scalar, width)
        spans = {row: range(min(k) // width, -(-max(k) // width) + 1) for row, k in reads.items()}
        self.names["i"] = start
        carried = {
            (row, k): cgutils.alloca_once_value(builder, self._load_vector(row, k))
            for row, span in spans.items()
            for k in span[:-1]
        }

        def lower_iteration(first: ir.Value, vectors: int) -> None:
            window = {position: builder.load(kept) for position, kept in carried.items()}
            for n in range(vectors):
                self.names["i"] = builder.add(first, INDEX(n * width), flags=["nsw"])
                self.window = window | {
                    (row, span[-1]): self._load_vector(row, span[-1]) for row, span in spans.items()
                }
                self.lower_block(loop.body)
                window = {(row, k): self.window[row, k + 1] for row, k in carried}
            for position, kept in carried.items():
                builder.store(window[position], kept)

        vectors = UNROLLED if len(loop.body) <= SHORT_BODY else 1
        stride = INDEX(vectors * width)
        whole = builder.sub(stop, builder.srem(builder.sub(stop, start), stride))
        with cgutils.for_range_slice(builder, start, whole, stride) as (i, _):
            lower_iteration(i, vectors)
        with cgutils.for_range_slice(builder, whole, stop, INDEX(width)) as (i, _):
            positions = ir.VectorType(INDEX, width)(list(range(width)))
            self.mask = builder.icmp_signed(
                "<", positions, self._broadcast_scalar(builder.sub(stop, i))
            )
            lower_iteration(i, 1)
        self.float, self.window, self.mask = scalar, None, None

    def lower_load(self, element: ast.Subscript) -> ir.Value:
        if self.window is None:
            return super().lower_load(element)
        row, offset = self._locate_element(element)
        k, shift = divmod(offset, self.width)
        value = self.window[row, k]
        if shift:
            positions = _build_shuffle_mask(range(shift, shift + self.width))
            value = self.builder.shuffle_vector(value, self.window[row, k + 1], positions)
        return self.builder.bitcast(value, self.float)

    def lower_store(self, value: ir.Value, element: ast.Subscript) -> None:
        if self.window is None:
            return super().lower_store(value, element)
        builder, size = self.builder, self.real.bitwidth // 8
        address = builder.bitcast(self.lower_address(element), self.float.as_pointer())
        if self.mask:
            value = builder.select(self.mask, value, builder.load(address, align=size))
        builder.store(value, address, align=size)

    def convert_to_real(self, value: ir.Value) -> ir.Value:
        if self.window is None or value.type == self.float:
            return super().convert_to_real(value)
        scalar = self.float.element
        return self._broadcast_scalar(
            self.builder.sitofp(value, scalar) if value.type == INDEX else value
        )

    def lower_call(self, name: str, *args: ir.Value) -> ir.Value:
        if self.window is None or name not in INSTRUCTIONS:
            return super().lower_call(name, *args)
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(self.float, [self.float]),
            f"llvm.{INSTRUCTIONS[name]}.v{self.width}f{self.real.bitwidth}",
        )
        return self.builder.call(function, args)

    def _collect_reads(self, loop: ast.For) -> dict[_Row, set[int]]:
        """Return the offsets that `loop` reads in each row; empty if it cannot be vectorized."""
        nodes = [node for statement in loop.body for node in ast.walk(statement)]
        calls = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        if not ast.unparse(loop.iter).startswith("sweep") or calls - VECTOR_CALLS:
            return {}
        reads: dict[_Row, set[int]] = {}
        for node in nodes:
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
                row, offset = self._locate_element(node)
                reads.setdefault(row, set()).add(offset)
        return reads

    def _locate_element(self, element: ast.Subscript) -> tuple[_Row, int]:
        """Return the row of `element` and its constant offset within that row."""
        index, offset = element.slice, 0
        match index:  # `CodeWriter.format_access` writes the constant offset last
            case ast.BinOp(rest, ast.Add() | ast.Sub() as sign, ast.Constant(int() as number)):
                index, offset = rest, number if isinstance(sign, ast.Add) else -number
        phase = 0 if machine.WIDE else offset % self.width
        return _Row(ast.unparse(element.value), ast.unparse(index), phase), offset - phase

    def _load_vector(self, row: _Row, k: int) -> ir.Value:
        """Emit a load of `row` at `k` vectors from the current index; return it as integers."""
        text = f"{row.array}[{row.base} + {row.phase + k * self.width}]"
        address = self.lower_address(ast.parse(text, mode="eval").body)  # type: ignore[arg-type]
        # As integers, which x86 shifts in one instruction that preserves its operands.
        bits = ir.VectorType(ir.IntType(self.real.bitwidth), self.width)
        return self.builder.load(
            self.builder.bitcast(address, bits.as_pointer()), align=self.real.bitwidth // 8
        )

    def _broadcast_scalar(self, value: ir.Value) -> ir.Value:
        blank = ir.VectorType(value.type, self.width)(ir.Undefined)
        first = self.builder.insert_element(blank, value, INDEX(0))
        return self.builder.shuffle_vector(first, blank, _build_shuffle_mask((0,) * self.width))


@cache
def _build_shuffle_mask(positions: Sequence[int]) -> ir.Constant:
    """Return `positions` as a shuffle mask; cached, as llvmlite is slow to build and print it."""
    return ir.VectorType(ir.IntType(32), len(positions))(list(positions))
