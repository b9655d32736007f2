"""The syntax of loops, array elements and functions in each target language."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    """The syntax of one target language, as format strings."""

    loop: str  # over {var} from {start} up to, but not including, {stop}
    end_loop: str = ""
    sweep: str = ""  # a loop along a whole row, where that has its own syntax
    condition: str = "if {}:"
    end_condition: str = ""
    while_positive: str = "while {} > 0:"  # closed by `end_loop`
    element: str = "{array}[{index}]"
    assign: str = "{} = {}"
    declare: str = "{} = {}"
    declare_integer: str = "{} = {}"
    declare_variable: str = "{} = {}"  # a mutable real variable
    odd: str = "{} % 2"
    exponent: str = "e"
    all_at_once: str = ""  # in array languages, binds a loop's variable to all its values
    functions: dict[str, str] = field(default_factory=dict)
    function: str = "{op}({args})"

    def format_call(self, op: str, *args: str) -> str:
        """Return the expression that applies the operation `op` to the expressions `args`."""
        spelling = {"mul": "{} * {}", "div": "{} / {}", "pow": "{} ** {}"} | self.functions
        op = "maximum" if op == "largest" and op not in spelling else op
        if op in spelling:
            return spelling[op].format(*args)
        return self.function.format(op=op, args=", ".join(args))

    def format_number(self, value: float) -> str:
        """Return `value` as a double-precision literal."""
        digits, _, power = repr(float(value)).partition("e")
        if not power and self.exponent == "e":
            return digits
        return f"{digits}{self.exponent}{int(power or 0)}"


NUMBA = Dialect(
    loop="for {var} in range({start}, {stop}):",
    sweep="for {var} in sweep({start}, {stop}):",
    declare_variable="{}: float = {}",
    functions={"pow": "pow({}, {})"},
)
TRITON = Dialect(
    loop=NUMBA.loop,
    element="tl.load({array} + ({index}))",
    function="libdevice.{op}({args})",
    functions={
        "abs": "tl.abs({})",
        "pow": "libdevice.pow({}, {})",
        "maximum": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
        "minimum": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
        "largest": "tl.max(tl.where({0} > {1}, {0}, {1}))",
        "sign": "({0} > 0).to(real) - ({0} < 0).to(real)",
        "select": "tl.where({} > 0, {}, {})",
    },
)
NUMPY = Dialect(
    loop=NUMBA.loop,
    all_at_once="{} = span({}, {}, {})",
    function="np.{op}({args})",
    functions={
        "select": "np.where({} > 0, {}, {})",
        "largest": "np.fmax.reduce({}, axis=None, initial={})",
    },
)
C = Dialect(
    loop="for (ptrdiff_t {var} = {start}; {var} < {stop}; {var}++) {{",
    end_loop="}",
    condition="if ({}) {{",
    end_condition="}",
    while_positive="while ({} > 0) {{",
    assign="{} = {};",
    declare_variable="double {} = {};",
    declare="const double {} = {};",
    declare_integer="const ptrdiff_t {} = {};",
    functions={
        "abs": "fabs({})",
        "pow": "pow({}, {})",
        "maximum": "{0} > {1} ? {0} : {1}",
        "minimum": "{0} < {1} ? {0} : {1}",
        "sign": "({0} > 0) - ({0} < 0)",
        "select": "{} > 0 ? {} : {}",
    },
)
FORTRAN = Dialect(
    loop="do {var} = {start}, {stop} - 1",
    end_loop="end do",
    condition="if ({}) then",
    end_condition="end if",
    while_positive="do while ({} > 0)",
    element="{array}({index})",
    odd="mod({}, 2_int64)",
    exponent="d",
    functions={
        "maximum": "max({}, {})",
        "minimum": "min({}, {})",
        "sign": "merge(1d0, 0d0, {0} > 0) - merge(1d0, 0d0, {0} < 0)",
        "select": "merge({1}, {2}, {0} > 0)",
    },
)
