"""The inputs of a run's training and evaluation."""

from dataclasses import dataclass, field
from functools import cached_property

from mfpl.data.trajectories import Trajectories
from mfpl.equations import Equation, Operator
from mfpl.evaluation.frames import Benchmark
from mfpl.method import Method
from mfpl.schemes.file import Dirichlet
from mfpl.solvers import Solver
from mfpl.stability import compute_eigenvalues


@dataclass(frozen=True, eq=False)
class Problem:
    """An equation with its LF solver, teacher, training data and benchmarks."""

    equation: Equation
    frozen: Operator  # the equation linearized at typical states, for choosing time steps
    lf: Solver
    lf_method: Method
    teacher: Solver | None  # None for exact solutions and files
    train: Trajectories
    validation: Trajectories
    benchmarks: dict[str, Benchmark]  # "validation", "test" and perhaps "unseen"
    dirichlet: Dirichlet
    choices: dict[str, str]  # descriptions of the chosen settings, for display
    obeys_equation: bool = True
    split_in_time: bool = False  # a single trajectory gave all three sets
    checksums: dict[str, str] = field(default_factory=dict)  # SHA-256, by file
    reference_error: float = 0.0  # the estimated error of the test set's truth

    @cached_property
    def crossing_rate(self) -> float:
        """The number of LF cells that the fastest wave crosses per unit of time, over all axes."""
        axes = self.lf.grid.axes
        return sum(
            float(abs(compute_eigenvalues(matrix)).max()) / axes[orders.index(1)].dx
            for orders, matrix in self.frozen.items()
            if sum(orders) == 1
        )
