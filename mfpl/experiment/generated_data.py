"""A problem whose data comes from a teacher."""

from collections.abc import Callable
from itertools import count
from math import ceil, log2

import numpy as np

from mfpl.data.limits import require_memory, require_work
from mfpl.data.random_fields import add_second_family
from mfpl.data.sampled_cases import SampledCases
from mfpl.data.trajectories import Trajectories
from mfpl.equations import require_exact, require_regular
from mfpl.errors import BlowUpError, InputError
from mfpl.evaluation import CENTRAL, Benchmark, Frames, Problem, build_custom_lf, choose_lf
from mfpl.experiment import dirichlet
from mfpl.experiment.config import RunConfig
from mfpl.stability import count_whole_steps, freeze_operator, require_well_posed

PROBES = {1: 8, 2: 8, 3: 2}  # by the number of axes
BROADER = {1: 16, 2: 4, 3: 2}  # states of a second family that the equation does not give
FEWEST_STEPS = 24  # of an LF scheme whose time step is left open
MANY_FRAMES = 400
STORED_VALUES = 2e7  # in the training set; beyond it, snapshots lie several steps apart


def build_generated_problem(config: RunConfig, report_work: Callable[[float], None]) -> Problem:
    """Choose LF and a teacher, and solve the seeded training, validation and test cases."""
    equation, settings, family = config.equation, config.settings, config.family
    function = config.code.lf
    data, fidelity, limits = settings.data, settings.fidelity, settings.limits
    if "training" not in equation.families:
        raise InputError("equation.initial is missing; without it, use data=file data.path=...")
    if function is not None and fidelity.lf.dt is None:
        raise InputError("fidelity.lf.dt must give the time step of your own solver")
    grid = equation.build_grid(settings.m)
    fields = len(equation.fields)
    require_regular(equation, grid)
    unseen = data.test if "unseen" in equation.families else min(data.test, BROADER[grid.dims])
    has_second_family = family.allows_second_family(equation)
    samples = data.train + data.validation + data.test + unseen * has_second_family
    require_memory(2 * samples * fields * grid.size, limits)
    # The choices below use draws of their own, so that every seed gets the same schemes.
    probe = SampledCases.draw_set(equation, "probe", PROBES[grid.dims], seed=0)
    many = SampledCases.draw_set(equation, "probe", max(min(256, 2**20 // grid.size), 1), seed=0)
    frame_count = family.frame_count or 1
    fixed_frames = Frames(grid, equation.t_end / frame_count, frame_count)
    equation = family.prepare_equation(equation, fixed_frames, many)
    states = many.get_initial_states(grid)
    require_well_posed(equation, freeze_operator(equation, states))
    require_exact(equation)

    def plan_frames(dt: float) -> Frames:
        if family.frame_count:
            return fixed_frames
        steps = count_whole_steps(equation.t_end, dt)
        if "lf" not in equation.schemes and not fidelity.lf.sets_step:
            steps = max(steps, FEWEST_STEPS)
        require_work(10 * steps * samples * fields * grid.size, "the LF scheme", limits)
        stride = count_whole_steps(steps * data.train * fields * grid.size, STORED_VALUES)
        if (
            fidelity.name == "best" and not equation.linear and steps > MANY_FRAMES
        ):  # a stiff equation
            stride = max(stride, 2 ** ceil(log2(steps / MANY_FRAMES)))
        each_step = function or family.needs_every_step(equation)
        stride = 1 if each_step or settings.cnn.history > 1 else stride
        frames = count_whole_steps(steps, stride)
        if not fidelity.lf.sets_step:
            frames = _round_up_frames(
                frames,
                fidelity.steps // stride or 1,
                fidelity.name == "best" and family.groups_steps,
            )
        require_memory(frames * samples * fields * grid.size, limits)
        return Frames(grid, equation.t_end / frames, frames)

    if function:
        method, (lf, frames) = CENTRAL, build_custom_lf(function, fidelity.lf, states, plan_frames)
        if not np.isfinite(frames.solve_cases(lf, probe).values).all():
            raise BlowUpError("your own solver blows up before t_end: is fidelity.lf.dt its step?")
    else:
        method, lf, frames = choose_lf(
            equation,
            fidelity.lf,
            grid,
            states,
            probe,
            plan_frames,
            family.list_lf_methods(equation, states),
        )
    rollouts = frames.solve_cases(lf, probe).values
    mean_state = np.nan_to_num(rollouts.mean((0, 1, *range(3, rollouts.ndim))))
    equation = add_second_family(equation, mean_state) if has_second_family else equation
    if not (fidelity.lf.sets_step or equation.linear):
        states = np.concatenate([states, *rollouts])
    finite = np.isfinite(states).all(tuple(range(1, states.ndim)))
    frozen = freeze_operator(equation, states[finite], 1.2)
    teachers = family.teacher_search(
        equation, frames, frozen, lf, method, probe, samples, limits, settings.tolerance
    )
    teacher = teachers.choose_teacher(fidelity)
    equation = teachers.equation
    has_exact = all(states.exact for states in equation.families.values())
    exact = equation.families["training"].exact
    reference = (
        None if has_exact else teachers.build_reference(teacher, unseen if exact else data.test)
    )
    choices = {
        "LF": f"{lf.description}; {frames.count_steps(lf)} steps of {lf.dt:.4g}",
        "teacher": teacher.description,
        "reference": reference.description if reference and not exact else "the exact solution",
    }

    solved = (
        (teacher.solver, data.train + data.validation),
        (reference, unseen if exact else data.test),
    )
    work = sum(frames.estimate_work(solver) * count for solver, count in solved if solver)
    report_work(work)

    def solve_with_teacher(draws: SampledCases) -> Trajectories:
        return _require_finite(
            frames.solve_cases(teacher.solver, draws)
            if teacher.solver
            else frames.evaluate_exact(draws),
            "teacher",
        )

    counts = {"train": data.train, "validation": data.validation, "test": data.test}
    counts |= {"unseen": unseen} if "unseen" in equation.families else {}
    draws = {
        name: SampledCases.draw_set(equation, name, size, settings.seed)
        for name, size in counts.items()
    }
    train = solve_with_teacher(draws.pop("train"))
    validation = solve_with_teacher(draws["validation"])
    if not np.ptp(train.values, 1).any() and not np.ptp(train.values, -1).any():
        raise InputError("nothing moves in these solutions: check equation.initial and the sources")

    def build_benchmark(name: str) -> Benchmark:
        if draws[name].family.exact:
            # The paper's error reads the last time only, so baselines may use any time step.
            at = Frames(grid, equation.t_end, 1) if equation.metric == "paper" else frames
            return Benchmark(
                draws[name],
                at.evaluate_exact(draws[name]),
                equation.metric,
                True,
                family.compared_fields,
            )
        assert reference is not None
        truth = validation if name == "validation" else frames.solve_cases(reference, draws[name])
        return Benchmark(
            draws[name],
            _require_finite(truth, "reference"),
            equation.metric,
            False,
            family.compared_fields,
        )

    benchmarks = {name: build_benchmark(name) for name in draws}
    reference_error = 0.0
    if reference and not exact:
        reference_error = teachers.estimate_reference_error(teacher, reference, benchmarks["test"])
    if reference_error > 0:
        choices["reference"] += f"; its own error is about {reference_error:.1e}"
    return Problem(
        reference_error=reference_error,
        equation=equation,
        frozen=frozen,
        lf=lf,
        lf_method=method,
        teacher=teacher.solver,
        train=train,
        validation=validation,
        benchmarks=benchmarks,
        dirichlet=dirichlet.infer_from_equation(equation, grid),
        choices=choices,
    )


def _round_up_frames(frames: int, steps: int, freely: bool) -> int:
    """Return `frames` rounded up to a multiple of `steps`.

    If `steps` is 1 and `freely` is set, use a multiple of up to 24, so that many step counts divide
    it.
    """
    group = (
        steps
        if steps > 1 or not freely
        else max(k for k in (1, 2, 4, 8, 12, 24) if 4 * k <= max(frames, 4) * 1.1)
    )
    return next(n for n in count(frames) if n % group == 0)


def _require_finite(data: Trajectories, who: str) -> Trajectories:
    """Return `data`; raise `BlowUpError`, naming the solver `who`, if it is not finite."""
    if not np.isfinite(data.values).all():
        raise BlowUpError(f"the {who} blew up; lower fidelity.teacher.c or raise its refine")
    return data
