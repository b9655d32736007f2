"""The properties of an equation that constrain a linear fit."""

from dataclasses import dataclass, field

from mfpl.equations import Mirrors, Operator
from mfpl.ir import Array, Step


@dataclass(frozen=True)
class Physics:
    """The operator, LF step, symmetries and end conditions that constrain a linear fit.

    `operator` and `lf` are None where LF cannot be analysed; the fit is then unconstrained.
    """

    operator: Operator | None
    lf: Step | None
    consistency: int  # the correction holds only derivatives of a higher order
    mirrors: Mirrors
    guards_waves: bool  # whether no resolved wave may come out worse than under LF
    robin: dict[int, Array] = field(default_factory=dict)  # per end in 1D, B in u_x = B u
