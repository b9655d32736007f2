"""Parameters with ranges, scaled to [-1, 1] so that a network's inputs are dimensionless."""

from dataclasses import dataclass
from math import log
from typing import Any

from mfpl.equations import Equation
from mfpl.ir import Graph, Value


@dataclass(frozen=True)
class RangedParameter:
    """An equation parameter that varies from `low` to `high` between simulations."""

    index: int  # among a simulation's parameters
    low: float
    high: float
    logarithmic: bool

    @classmethod
    def list_for_equation(cls, equation: Equation, logarithmic: bool) -> list[RangedParameter]:
        """Return the ranged parameters of `equation`; `logarithmic` applies to positive ranges."""
        names = (name for name in equation.forcing if name in equation.ranges)
        spans = ((equation.forcing.index(name), *equation.ranges[name]) for name in names)
        return [cls(k, low, high, logarithmic and low > 0) for k, low, high in spans]

    def normalize_value(self, value: Any) -> Any:
        """Return `value` mapped from [`low`, `high`] to [-1, 1].

        `value` is a `Value` or a tensor; on a linear scale, it may also be an array or a number.
        """
        if self.logarithmic:
            return 2 / log(self.high / self.low) * (value * (1 / self.low)).log() - 1
        return 2 / (self.high - self.low) * (value - self.low) - 1

    def record_leaf(self, graph: Graph) -> Value:
        """Add this parameter to `graph`, and return its normalized value."""
        scaled: Value = self.normalize_value(graph.add_leaf("parameter", self.index))
        return scaled.materialize_value()
