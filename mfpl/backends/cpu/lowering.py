"""Turn a step's Python lines straight into LLVM's instructions, as one Numba intrinsic.

The lines are plain enough: loops, conditions, and arithmetic on names that are mostly set once.
Numba's own analysis of them would take several times as long as optimising the result.
"""

import ast
import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ARGUMENTS = ("after", "before", "work", "w", "p", "geometry", "first", "t", "dt")
OPERATIONS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Mod: "srem"}
INDEX = ir.IntType(64)


def _favour_vectors(function: ir.Function) -> None:
    """Tell LLVM that the function's arrays are distinct, and to use its widest vectors."""
    for argument in function.args:
        if isinstance(argument.type, ir.PointerType):
            argument.add_attribute("noalias")
    # llvmlite's `add` accepts only the attributes that have no value.
    set.add(function.attributes, '"prefer-vector-width"="512"')
    function.attributes.alignstack = 64  # else spilled vectors straddle cache lines


class _Distinct(ir.MDValue):
    """An LLVM `distinct` metadata node, which llvmlite lacks; with `hints`, a loop identifier."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, module: ir.Module, hints: Sequence[ir.MDValue] = ()) -> None:
        super().__init__(module, [self, *hints] if hints else [], str(len(module.metadata)))

    def descr(self, text: list[str]) -> None:
        text.append("distinct ")
        super().descr(text)


class Lowering:
    """A translator from a step's Python syntax tree to scalar LLVM instructions."""

    def __init__(
        self, context: Any, builder: ir.IRBuilder, real: types.Float, names: dict[str, ir.Value]
    ) -> None:
        self.context, self.builder, self.real, self.names = context, builder, real, names
        self.float = context.get_value_type(real)
        self.variables: dict[str, ir.Value] = {}  # the stack slots of the mutable variables
        self.accesses: _Distinct | None = None  # the access group of the current loop along a row

    @classmethod
    def build_intrinsic(cls, source: str, real: types.Float) -> Any:
        """Return a Numba intrinsic that runs `source` on a tuple of the `ARGUMENTS`."""

        @intrinsic
        def run_body(_context: Any, arguments: Any) -> Any:
            def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
                _favour_vectors(builder.function)
                names = dict(zip(ARGUMENTS, cgutils.unpack_tuple(builder, args[0]), strict=True))
                cls(context, builder, real, names).lower_block(ast.parse(source).body)
                return context.get_dummy_value()

            return types.void(arguments), generate_code

        return run_body

    def lower_block(self, statements: list[ast.stmt]) -> None:
        """Emit the instructions of `statements`: assignments, loops and conditions."""
        builder = self.builder
        for statement in statements:
            match statement:
                case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                    self.variables[name] = cgutils.alloca_once_value(
                        builder, self.lower_expression(value)
                    )
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in self.variables:
                    builder.store(self.lower_expression(value), self.variables[name])
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self.names[name] = self.lower_expression(value)
                case ast.Assign(targets=[ast.Subscript() as element], value=value):
                    self.lower_store(self.convert_to_real(self.lower_expression(value)), element)
                case ast.For(iter=ast.Call(args=[start, stop])):
                    self.lower_loop(
                        statement, self.lower_expression(start), self.lower_expression(stop)
                    )
                case ast.While(test=ast.Compare(left=amount), body=body):
                    self.lower_while(amount, body)
                case ast.If(test=test, body=body):
                    with builder.if_then(
                        builder.icmp_signed("!=", self.lower_expression(test), INDEX(0))
                    ):
                        self.lower_block(body)

    def lower_loop(self, loop: ast.For, start: ir.Value, stop: ir.Value) -> None:
        """Emit `loop` over the indices [start, stop).

        A loop along a row is marked parallel, because LLVM cannot check many planes for aliasing.
        """
        module, name = self.builder.module, ast.unparse(loop.target)
        self.accesses = accesses = _Distinct(module) if name == "i" else None
        with cgutils.for_range(self.builder, stop, start) as iterations:
            self.names[name] = iterations.index
            self.lower_block(loop.body)
            last = self.builder.block
        if accesses:
            hints = [module.add_metadata(["llvm.loop.parallel_accesses", accesses])]
            last.terminator.set_metadata("llvm.loop", _Distinct(module, hints))
        self.accesses = None

    def lower_while(self, amount: ast.expr, body: list[ast.stmt]) -> None:
        """Emit a loop that runs `body` while the expression `amount` is positive."""
        builder = self.builder
        head, turn, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        builder.cbranch(
            builder.fcmp_ordered(">", self.lower_expression(amount), self.float(0)), turn, end
        )
        builder.position_at_end(turn)
        self.lower_block(body)
        builder.branch(head)
        builder.position_at_end(end)

    def lower_load(self, element: ast.Subscript) -> ir.Value:
        """Emit a load of the array element `element`, and return the loaded value."""
        return self.mark_parallel(self.builder.load(self.lower_address(element)))

    def lower_store(self, value: ir.Value, element: ast.Subscript) -> None:
        """Emit a store of `value` to the array element `element`."""
        self.mark_parallel(self.builder.store(value, self.lower_address(element)))

    def mark_parallel(self, access: ir.Instruction) -> ir.Instruction:
        """Add the load or store `access` to the current parallel loop, if any, and return it."""
        if self.accesses:
            access.set_metadata("llvm.access.group", self.accesses)
        return access

    def lower_address(self, element: ast.Subscript) -> ir.Value:
        """Return a pointer to the array element `element`."""
        return self.builder.gep(
            self.lower_expression(element.value),
            [self.lower_expression(element.slice)],
            inbounds=True,
        )

    def convert_to_real(self, value: ir.Value) -> ir.Value:
        """Return `value`, converted to floating point if it is an integer."""
        return self.builder.sitofp(value, self.float) if value.type == INDEX else value

    def lower_expression(self, node: ast.expr) -> ir.Value:
        """Emit the instructions of the expression `node`, and return its value."""
        builder = self.builder
        match node:
            case ast.Name(id=name) if name in self.variables:
                return builder.load(self.variables[name])
            case ast.Name(id=name):
                return self.names[name]
            case ast.Constant(value=number):
                return INDEX(number) if isinstance(number, int) else self.float(number)
            case ast.Subscript():
                return self.lower_load(node)
            case ast.UnaryOp(operand=operand):
                x = self.lower_expression(operand)
                return builder.neg(x) if x.type == INDEX else builder.fneg(x)
            case ast.BinOp():
                return self.lower_chain(node)
        assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        return self.lower_call(
            node.func.id, *(self.convert_to_real(self.lower_expression(arg)) for arg in node.args)
        )

    def lower_chain(self, node: ast.expr) -> ir.Value:
        """Emit the left-nested binary operations `node`, and return the result.

        This iterates, because a long sum would exceed Python's recursion limit.
        """
        links = []
        while isinstance(node, ast.BinOp):
            links.append(node)
            node = node.left
        result = self.lower_expression(node)
        for link in reversed(links):
            name = OPERATIONS[type(link.op)]
            other = self.lower_expression(link.right)
            if result.type == other.type == INDEX:
                result = getattr(self.builder, name)(
                    result, other, flags=() if name == "srem" else ["nsw"]
                )
            else:
                result = getattr(self.builder, f"f{name}")(
                    self.convert_to_real(result), self.convert_to_real(other), flags=["contract"]
                )
        return result

    def lower_call(self, name: str, *args: ir.Value) -> ir.Value:
        """Emit the pointwise function `name` of `args`, and return the result."""
        builder, zero = self.builder, self.float(0)
        if name in ("maximum", "minimum"):  # one instruction; the library's also order NaN
            return builder.select(
                builder.fcmp_ordered(">" if name == "maximum" else "<", *args), *args
            )
        if name == "select":
            return builder.select(builder.fcmp_ordered(">", args[0], zero), *args[1:])
        if name == "sign":
            above, below = (
                builder.uitofp(builder.fcmp_ordered(op, args[0], zero), self.float) for op in "><"
            )
            return builder.fsub(above, below)
        function = math.fabs if name == "abs" else getattr(math, name)
        return self.context.get_function(function, self.real(*[self.real] * len(args)))(
            builder, args
        )
