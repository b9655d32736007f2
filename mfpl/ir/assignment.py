"""The operations that a step is made of, and what each costs."""

from dataclasses import dataclass
from typing import Literal, get_args

Shift = tuple[int, ...]
Read = tuple[int, Shift]  # an earlier assignment, and where it is read relative to this node

Unary = Literal["abs", "sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign"]
Binary = Literal["mul", "div", "pow", "maximum", "minimum"]
Leaf = Literal["input", "advanced", "coordinate", "array", "time", "ratio", "parameter"]
Op = Literal[Unary, Binary, Leaf, "select", "sum", "dense", "keep", "stage", "mean"]

FUNCTIONS: tuple[Unary, ...] = get_args(Unary)
# Pointwise operations and their numbers of arguments. The functions are named as in NumPy.
ARITY: dict[Op, int] = {
    **dict.fromkeys(FUNCTIONS, 1),
    **dict.fromkeys(get_args(Binary), 2),
    "select": 3,
}
# Costs relative to an addition, from vector throughput. All other pointwise operations cost 1.
COST: dict[Op, int] = {"div": 4, "sqrt": 8, "pow": 40}
COST |= {op: 20 for op in FUNCTIONS if op not in ("abs", "sign", "sqrt")}
PLANES: tuple[Op, ...] = ("input", "advanced", "coordinate", "array")  # stored before a step runs
CLOCKS: tuple[Op, ...] = ("time", "ratio")  # these change from step to step
STATES: tuple[Op, ...] = ("input", "stage")  # these have ghost nodes
ROUND_OFF = 1e-15


@dataclass(frozen=True)
class Assignment:
    """One grid function, computed from earlier ones.

    | op | meaning |
    |---|---|
    | input | channel `index` of the state |
    | advanced | field `index` after the step's inner steps |
    | coordinate, time | the coordinate along axis `index`; the time at the start of the step |
    | ratio | in a sweep, its time step over the first axis's dx |
    | array, parameter | the step's array number `index`; this simulation's parameter `index` |
    | sum | `value` plus the weighted reads |
    | dense | the same, as one row of a matrix: the rows that share their reads run as one loop |
    | keep | a copy of its read, as input number `index` of a matrix |
    | stage | field `index` at the fraction `value` of the step, with its boundary conditions |
    | | (further reads are its gradients at the Robin ends) |
    | mean | the mean of `integrand` over a cell, at `index` midpoints per axis |
    | | (its inputs are the reads; those that are coordinates have the cell's width as weight) |
    | select | the second read where the first is positive, else the third |
    | any other of `ARITY` | that function of the reads |
    """

    op: Op
    reads: tuple[Read, ...] = ()
    weights: tuple[float, ...] = ()
    value: float = 0.0
    index: int = 0
    integrand: tuple[Assignment, ...] = ()  # pointwise; the last one is the result

    def group_by_weight(self) -> list[tuple[float, list[tuple[bool, Read]]]]:
        """Return a sum's terms grouped by magnitude, as (weight, [(is added, read), ...])."""
        groups: dict[str, tuple[float, list[tuple[bool, Read]]]] = {}
        for weight, read in zip(self.weights, self.reads, strict=True):
            first, members = groups.setdefault(f"{abs(weight):.12e}", (weight, []))
            if abs(abs(weight) - abs(first)) > ROUND_OFF * abs(first):
                first, members = groups.setdefault(repr(abs(weight)), (weight, []))
            members.append((weight * first > 0, read))
        return list(groups.values())

    @property
    def flops(self) -> int:
        """The cost of this assignment at one node, in FLOPs weighted by `COST`."""
        if self.op == "mean":
            points = self.index ** sum(map(bool, self.weights))
            return int(points * (1 + sum(part.flops for part in self.integrand)))
        if self.op == "dense":
            return 2 * len(self.reads)
        if self.op != "sum":
            return COST.get(self.op, 1) if self.op in ARITY else 0
        products = sum(weight != 1 for weight, _ in self.group_by_weight())
        return products + max(len(self.reads) - (self.value == 0), 0)
