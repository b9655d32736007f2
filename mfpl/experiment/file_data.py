"""A problem whose data comes from the user's files."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from mfpl.data.limits import require_work
from mfpl.data.trajectories import Trajectories
from mfpl.equations import Equation, Metric, require_regular
from mfpl.errors import InputError
from mfpl.evaluation import CENTRAL, Benchmark, Frames, Problem, build_custom_lf, choose_lf
from mfpl.experiment import dirichlet
from mfpl.experiment.config import RunConfig
from mfpl.io.collection import SAME, Collection, read_collection
from mfpl.settings import Settings
from mfpl.stability import count_whole_steps, freeze_operator, require_well_posed

TRAINING_END, TEST_START = 0.7, 0.8  # fractions of a single trajectory's time
MIN_FRAMES = 8  # to split in time
LF_ROLLOUTS = 100  # of the data that cost as much as a teacher's solutions of it would
HELD_OUT = 0.2  # fraction of the trajectories, for validation and again for the test


def build_file_problem(config: RunConfig, report_work: Callable[[float], None]) -> Problem:
    """Read and split the user's trajectories, and choose an LF whose steps meet their times."""
    equation, settings, family = config.equation, config.settings, config.family
    data, function = settings.data, config.code.lf
    if set(equation.forcing) - equation.ranges.keys():
        raise InputError("sampled names in equation.rhs need generated data, not data=file")
    expected = data.train + data.validation + (0 if data.test_path else data.test)
    own = read_collection(data.path, expected, equation, data, settings.limits)
    choices = dict(own.notes)
    checksums = dict(own.checksums)
    test = None
    if data.test_path:
        other = _read_test_files(own, equation, settings)
        test = _require_same_grid(other.data, own.data, equation)
        choices["test data"] = other.notes["data"]
        checksums |= other.checksums
    split_in_time = test is None and len(own.data) == 1
    train, validation, test, choices["split"] = _split_data(own.data, test, settings)

    # One time step must divide both snapshot spacings.
    ratio = Fraction(test.interval / train.interval).limit_denominator(32)
    if not np.isclose(float(ratio) * train.interval, test.interval, rtol=SAME, atol=0):
        raise InputError(
            f"no time step divides both snapshot spacings, {train.interval:g} and {test.interval:g}"
        )
    test = replace(test, interval=float(ratio) * train.interval)
    unit, grid = train.interval / ratio.denominator, train.grid
    # A time-step law suits the family's range of values, which need not be the file's.
    if not settings.fidelity.lf.c and equation.operator is None:
        schemes = {
            role: method.model_copy(update={"c": None, "q": None})
            for role, method in equation.schemes.items()
        }
        equation = replace(equation, schemes=schemes)
    metric: Metric = "relative_l2" if equation.metric == "paper" else equation.metric
    equation = replace(equation.move_to_grid(grid, train.interval * train.frames), metric=metric)
    states = train.values[:, :: max(train.frames // 16, 1)]
    frozen = freeze_operator(equation, states, 1.2)
    require_well_posed(equation, frozen)

    require_regular(equation, grid)
    equation = family.prepare_equation(equation, Frames.from_trajectories(train), train)

    def plan_frames(dt: float) -> Frames:
        count = train.frames * ratio.denominator
        require_work(
            1e3 * count_whole_steps(unit, dt) * count * train.values[:, 0].size,
            "training",
            settings.limits,
        )
        return Frames(grid, unit, count, train.start)

    if function:
        method = CENTRAL
        lf, frames = build_custom_lf(
            function, settings.fidelity.lf, states.reshape(-1, *states.shape[2:]), plan_frames
        )
    else:
        method, lf, frames = choose_lf(
            equation,
            settings.fidelity.lf,
            grid,
            states,
            train[:4],
            plan_frames,
            family.list_lf_methods(equation, states),
        )
    report_work(LF_ROLLOUTS * frames.estimate_work(lf) * len(own.data))
    choices["LF"] = (
        f"{lf.description}; {frames.count_steps(lf) // train.frames} step(s) of {lf.dt:.4g}"
        " per snapshot"
    )
    return Problem(
        equation=equation,
        frozen=frozen,
        lf=lf,
        lf_method=method,
        teacher=None,
        train=train,
        validation=validation,
        benchmarks={
            "validation": Benchmark(validation, validation, metric),
            "test": Benchmark(test, test, metric),
        },
        dirichlet=dirichlet.infer_from_data(own.data),
        choices=choices,
        obeys_equation=own.obeys_equation,
        split_in_time=split_in_time,
        checksums=checksums,
    )


def _read_test_files(own: Collection, equation: Equation, settings: Settings) -> Collection:
    data = settings.data
    if data.test_dt is None and own.time_unit and not np.isclose(own.time_unit, 1, SAME, 0):
        raise InputError(
            "data.dt replaces the times in data.path, so data.test_dt must say those of"
            " data.test_path"
        )
    dt = data.test_dt or (None if own.time_unit else data.dt)
    other = read_collection(
        data.test_path, data.test, equation, data.model_copy(update={"dt": dt}), settings.limits
    )
    if set(other.checksums.values()) & set(own.checksums.values()):
        raise InputError(
            "data.test_path holds a file that data.path holds too, so it is not held out"
        )
    return other


def _require_same_grid(test: Trajectories, train: Trajectories, equation: Equation) -> Trajectories:
    """Return `test` on the grid of `train`; raise `InputError` if their grids differ."""
    pairs = list(zip(test.grid.axes, train.grid.axes, strict=True))
    if not all(
        a.nodes == b.nodes
        and np.isclose(a.dx, b.dx, SAME, 0)
        and (not equation.positional or abs(a.start - b.start) < 0.01 * a.dx)
        for a, b in pairs
    ):
        found, expected = (
            [f"{a.nodes} nodes of {a.dx:.6g} from {a.start:.6g}" for a in d.grid.axes]
            for d in (test, train)
        )
        raise InputError(
            f"data.test_path has {' x '.join(found)}, and data.path {' x '.join(expected)}"
        )
    return replace(test, grid=train.grid)


def _split_data(
    data: Trajectories, test: Trajectories | None, settings: Settings
) -> tuple[Trajectories, Trajectories, Trajectories, str]:
    """Return the training, validation and test sets of `data`, and a description of the split.

    The last trajectories are held out while more than one remains; a single one is split in time.
    """
    words = "tested on data.test_path"
    if test is None and len(data) > 1:
        count = min(max(round(HELD_OUT * len(data)), 1), settings.data.test)
        data, test = data[:-count], data[-count:]
        words = f"tested on {count} whole trajectories"
    if test is not None and len(data) > 1:
        count = min(max(round(HELD_OUT * len(data)), 1), settings.data.validation)
        train = data[:-count][: settings.data.train]
        return (
            train,
            data[-count:],
            test,
            f"trained on {len(train)}, validated on {count}, {words}",
        )

    if data.frames < MIN_FRAMES:
        raise InputError(
            f"one trajectory needs more than {MIN_FRAMES} snapshots to be split in time"
        )
    first, end = 0, data.frames
    if test is None:
        end = int(TEST_START * data.frames)
        first, test = 2 * end - data.frames, data.slice_frames(end, data.frames)
        words = f"tested from t = {test.start:.4g} on"
    train = data.slice_frames(0, min(round(end * TRAINING_END / TEST_START), end - 1))
    validation = data.slice_frames(first, end)
    trained = f"trained to t = {train.times[-1]:.4g}"
    validated = f"validated from {validation.start:.4g} to {validation.times[-1]:.4g}"
    return train, validation, test, f"{trained}, {validated}, {words}"
