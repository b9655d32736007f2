"""The product of one slice of a sparse matrix with all lanes, as a Numba intrinsic.

The product is bound by loads. Diagonals with consecutive offsets form a run, and share the rows
that they read.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mfpl.backends.recurrence import Diagonals
from mfpl.ir import Array

SLICE_ROWS = 8
MAX_RUN = 9  # diagonals
REGISTER_BYTES = 256  # of the sums that are accumulated at once
DENORMAL_GUARD = 1e-30  # added to each sum, because some processors are slow on denormal numbers
INDEX = ir.IntType(64)


class DiagonalRuns(NamedTuple):
    """`Diagonals`, with the number of diagonals that the run from each one on holds."""

    starts: Array
    offsets: Array
    values: Array
    lengths: Array

    @classmethod
    def from_diagonals(cls, diagonals: Diagonals) -> DiagonalRuns:
        starts, offsets, _ = diagonals
        ends = np.union1d(starts, np.flatnonzero(np.diff(offsets) != 1) + 1)
        lengths = ends[1:].repeat(np.diff(ends)) - np.arange(len(offsets))
        return cls(*diagonals, np.minimum(lengths, MAX_RUN).astype(np.int32))


class _SliceWriter:
    """Emits the sums of `rows` of the slice number `index`, each of which is one `vector`."""

    def __init__(self, builder: ir.IRBuilder, vector: ir.Type, index: ir.Value, rows: range):
        self.builder, self.vector, self.index = builder, vector, index
        self.totals = {
            row: cgutils.alloca_once_value(builder, vector(DENORMAL_GUARD)) for row in rows
        }

    def add_product(self, matrix: DiagonalRuns, x: ir.Value) -> None:
        """Add the product with `x` of `matrix`, whose fields are pointers."""
        builder = self.builder
        start, stop = (self._load_element(matrix.starts, self.index, INDEX(k)) for k in (0, 1))
        cursor = cgutils.alloca_once_value(builder, start)
        head, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        first = builder.load(cursor)
        builder.cbranch(builder.icmp_signed("<", first, stop), body, end)
        builder.position_at_end(body)
        offset = builder.sext(self._load_element(matrix.offsets, first), INDEX)
        rows = builder.gep(self._locate_slice(x), [offset])
        weights = builder.gep(matrix.values, [builder.mul(first, INDEX(SLICE_ROWS))])
        blocks = [builder.append_basic_block() for _ in range(MAX_RUN)]
        choice = builder.switch(self._load_element(matrix.lengths, first), blocks[0])
        for length, block in enumerate(blocks, start=1):
            choice.add_case(length, block)
            builder.position_at_end(block)
            self._add_run(weights, rows, length)
            builder.store(builder.add(first, INDEX(length)), cursor)
            builder.branch(head)
        builder.position_at_end(end)

    def store_totals(self, target: ir.Value) -> None:
        for row, total in self.totals.items():
            address = self.builder.gep(self._locate_slice(target), [INDEX(row)])
            self.builder.store(self.builder.load(total), address, align=1)

    def _add_run(self, weights: ir.Value, rows: ir.Value, length: int) -> None:
        builder, vector = self.builder, self.vector
        everywhere = ir.VectorType(ir.IntType(32), vector.count)(None)
        for source in range(min(self.totals), max(self.totals) + length):
            values = self._load_element(rows, INDEX(source))
            for row, total in self.totals.items():
                if 0 <= (diagonal := source - row) < length:
                    weight = self._load_element(weights, INDEX(diagonal * SLICE_ROWS + row))
                    weight = builder.insert_element(vector(ir.Undefined), weight, INDEX(0))
                    weight = builder.shuffle_vector(weight, weight, everywhere)
                    term = builder.fmul(weight, values, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )

    def _load_element(self, data: ir.Value, *offsets: ir.Value) -> ir.Value:
        for offset in offsets:
            data = self.builder.gep(data, [offset])
        return self.builder.load(data, align=1)

    def _locate_slice(self, data: ir.Value) -> ir.Value:
        rows = self.builder.bitcast(data, self.vector.as_pointer())
        return self.builder.gep(rows, [self.builder.mul(self.index, INDEX(SLICE_ROWS))])


@intrinsic(prefer_literal=True)
def _multiply_slice(_context: Any, target: Any, index: Any, products: Any, size: Any) -> Any:
    """Set slice `index` of `target`, whose rows have `size` bytes, to the sum of `products`.

    Each is a tuple of the fields of `DiagonalRuns` and x. Numba itself would not vectorize this.
    """
    if not isinstance(size, types.IntegerLiteral):
        return None
    lanes = size.literal_value * 8 // target.dtype.bitwidth
    height = REGISTER_BYTES // size.literal_value

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def get_data(kind: Any, array: Any) -> Any:
            return context.make_array(kind)(context, builder, array).data

        vector = ir.VectorType(context.get_value_type(target.dtype), lanes)
        for first in range(0, SLICE_ROWS, height):
            writer = _SliceWriter(builder, vector, args[1], range(first, first + height))
            for kinds, arrays in zip(products, cgutils.unpack_tuple(builder, args[2]), strict=True):
                *matrix, x = map(
                    get_data, kinds, cgutils.unpack_tuple(builder, arrays), strict=True
                )
                writer.add_product(DiagonalRuns(*matrix), x)
            writer.store_totals(get_data(target, args[0]))
        return context.get_dummy_value()

    return types.void(target, types.int64, products, size), generate_code


multiply_slice: Any = _multiply_slice
