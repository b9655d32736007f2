"""Assemble solvers, with their certificates and training ranges, into a scheme file."""

from dataclasses import dataclass, replace
from itertools import starmap

from mfpl.data.trajectories import Trajectories
from mfpl.discretization import discretize_fraction
from mfpl.equations import list_scalings
from mfpl.evaluation import HORIZONS, LongRun, Problem, has_shocks
from mfpl.experiment.config import RunConfig
from mfpl.method import Method
from mfpl.networks import CorrectionModel
from mfpl.schemes.file import Model, Scaling, SchemeFile, TrainingRange
from mfpl.schemes.scheme import Scheme
from mfpl.solvers import Certificate, Solver
from mfpl.stability import compute_stability_limit, count_whole_steps

LONG_RUN_WORK = 1e11  # FLOPs
FEWEST_SUBSTEPS = 4


@dataclass(frozen=True)
class SchemeBuilder:
    """Certifies the solvers of one problem, and assembles their scheme file."""

    config: RunConfig
    problem: Problem

    def prove_stability(self, solver: Solver) -> Certificate | None:
        """Return the family's certificate of `solver`, or None if no proof applies."""
        return self.config.family.prove_stability(self.problem, solver)

    def build_rollout_certificate(self, long_run: LongRun, run: Trajectories) -> Certificate:
        """Summarize the long rollouts `run`, for a solver that has no stability proof."""
        found = long_run.build_certificate(run, self.problem.equation.field_names)
        guarantee = self.config.family.describe_guarantee(self.problem)
        return replace(found, statement=f"{found.statement} {guarantee}".strip())

    def build_long_run(self, solver: Solver) -> LongRun:
        """Return the long-rollout test for `solver`, on the test cases within its budget."""
        test = self.problem.benchmarks["test"]
        return LongRun(test.limit_to_budget(solver, LONG_RUN_WORK / HORIZONS), self.problem.lf)

    def build_model(
        self,
        solver: Solver,
        certificate: Certificate | None,
        training_ranges: tuple[TrainingRange, ...],
    ) -> Model:
        """Return `solver` as a `Model`, with the substep that covers a fraction of a step."""
        equation = self.problem.equation
        has_fixed_step = solver.steps and not solver.is_adaptive
        if not has_fixed_step or equation.media or not self.problem.obeys_equation:
            return Model(solver, certificate, training_ranges)
        order = 8 if solver.grid.periodic and solver.grid.dims == 1 else 4
        method = Method("central", order, "classic_rk4")
        if has_shocks(equation, self.problem.lf_method):
            method = Method("upwind", 5, "rk3")
        limit = compute_stability_limit(equation, method, solver.grid, self.problem.frozen)
        count = max(count_whole_steps(solver.dt, 0.2 * (limit or solver.dt)), FEWEST_SUBSTEPS)
        substep = discretize_fraction(equation, method, solver.grid, solver.dt / count)
        return Model(solver, certificate, training_ranges, substep)

    def build_file(self, models: dict[str, Model], aliases: dict[str, str]) -> SchemeFile:
        """Return the scheme file of `models` and `aliases`, with the equation's metadata."""
        equation = self.problem.equation
        ranges = zip(
            equation.field_names, self.problem.train.compute_ranges().tolist(), strict=True
        )
        named = {**equation.source.get("parameters", {}), **equation.source.get("define", {})}
        return SchemeFile(
            equation=equation.name,
            rhs={name: str(text) for name, text in equation.source["rhs"].items()},
            parameters={name: str(value) for name, value in named.items()},
            training_range={name: (low, high) for name, (low, high) in ranges},
            models=models,
            dirichlet=self.problem.dirichlet,
            aliases=aliases,
            admissible=self.config.family.list_margins(self.problem),
            inflows=equation.inflows,
            initial_inflows="boundary_values" not in equation.source,
            forcing=equation.forcing_ranges,
            ranged=tuple(equation.ranges),
            scalings=tuple(starmap(Scaling, list_scalings(equation)))
            if self.problem.obeys_equation
            else (),
            linear=equation.bare if equation.ranges and equation.typical.operator else None,
        )

    def __call__(self, model: CorrectionModel) -> Scheme:
        """Return the scheme, with a certificate, of a `model` that was trained outside a run."""
        solver = model.build_solver()
        if (certificate := self.prove_stability(solver)) is None:
            long_run = self.build_long_run(solver)
            certificate = self.build_rollout_certificate(long_run, long_run.run_solver(solver))
        mf = self.build_model(solver, certificate, model.training_ranges)
        return Scheme(
            self.build_file({"mf": mf, "lf": Model(self.problem.lf)}, {}), "mf", self.config.code
        )
