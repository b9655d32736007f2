"""The few operations that the time loop needs and Numba's Python subset lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def build_step_signature(real: types.Float) -> Any:
    """Return the Numba signature of a compiled step in the precision `real`.

    The arguments are after, before, work, weights, parameters, geometry, first, t and dt.
    """
    pointers = [*[types.CPointer(real)] * 5, types.CPointer(types.int64)]
    return types.void(*pointers, types.int64, real, real)


@intrinsic
def _copy_strided(_context: Any, to: Any, source: Any, positions: Any) -> Any:
    """Set to[i + k di] = source[j + k dj] for k < count; `positions` is (i, di, j, dj, count).

    As a Python function this would triple the time that the driver takes to compile.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = zip(signature.args[:2], args, strict=False)
        to, source = (context.make_array(kind)(context, builder, x).data for kind, x in arrays)
        i, di, j, dj, count = cgutils.unpack_tuple(builder, args[2])
        to = builder.gep(to, [i])
        source = builder.gep(source, [j])
        with cgutils.for_range(builder, count) as loop:
            value = builder.load(builder.gep(source, [builder.mul(loop.index, dj)]))
            builder.store(value, builder.gep(to, [builder.mul(loop.index, di)]))
        return context.get_dummy_value()

    return types.void(to, source, types.UniTuple(types.int64, 5)), generate_code


@intrinsic
def _call_step(_context: Any, address: Any, pointers: Any, first: Any, t: Any, dt: Any) -> Any:
    """Call the compiled step at `address`. Its arrays are given by their addresses too."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kinds = [context.get_value_type(kind) for kind in build_step_signature(t).args]
        function = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), kinds).as_pointer())
        arrays = map(builder.inttoptr, cgutils.unpack_tuple(builder, args[1]), kinds, strict=False)
        builder.call(function, [*arrays, *args[2:]])
        return context.get_dummy_value()

    return types.void(types.int64, types.UniTuple(types.int64, 6), types.int64, t, t), generate_code


# Callers leave out the context.
call_step: Any = _call_step
copy: Any = _copy_strided
