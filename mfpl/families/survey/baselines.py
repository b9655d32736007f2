"""The search for the cheapest classical scheme that meets an error."""

from dataclasses import replace
from functools import partial
from math import ceil, inf, prod

from mfpl.backends.backend import Backend
from mfpl.families.survey.benchmark import TraceBenchmark
from mfpl.families.survey.trials import Trial, estimate_flops, run_trial
from mfpl.families.survey.truth import Truth
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel
from mfpl.schemes.survey.system import Discretization
from mfpl.schemes.survey.upscaling import MAX_FILTERED_CONTRAST

COARSEST = 2.6  # cells per wavelength
FINE_RATIO = 1.12  # of one spacing to the next, near the goal
COARSE_RATIO = 1.45
NEAR_GOAL = 2.0
DOMINANCE = 1.4  # a formula with this many times a cheaper scheme's error is dropped
MIN_HOMOGENIZED = 2.0  # cells of the medium, below which nothing is left to homogenize
MAX_CELL_PROBLEM = 2e6  # unknowns
ALIGNED_BELOW = 3.0  # cells of the medium; from there on, a grid's cells are whole multiples


def search_baselines(
    medium: SurveyMedium,
    benchmark: TraceBenchmark,
    truth: Truth,
    goal: float,
    backend: Backend,
) -> list[Trial]:
    """Return the teachers and the trials of each formula on ever finer grids, the cheapest first.

    The search ends where no untried scheme is cheaper than one with the score `goal`.
    """
    trials = list(truth.trials)
    errors = [benchmark.compute_score(trial.traces) for trial in trials]
    costs = [estimate_flops(medium, trial.model.discretization) for trial in trials]
    longest = max(high - low for low, high in medium.domain.values())
    coarsest = medium.wavelength / COARSEST if medium.max_frequency else longest / 16
    queue = list_formulas(medium, medium.count_cells(coarsest), truth)
    while queue:
        scheme = min(queue, key=partial(estimate_flops, medium))
        queue.remove(scheme)
        cost = estimate_flops(medium, scheme)
        if cost >= min(c for c, error in zip(costs, errors, strict=True) if error <= goal):
            break
        trials.append(run_trial(medium, SurveyModel(scheme), benchmark.shots, backend))
        error = benchmark.compute_score(trials[-1].traces)
        least = min((e for c, e in zip(costs, errors, strict=True) if c <= cost), default=inf)
        errors.append(error)
        costs.append(cost)
        spacing = (medium.cell_sizes * medium.cells / scheme.counts).max()
        is_resolved = not medium.max_frequency or spacing < medium.wavelength / 8
        is_dominated = is_resolved and error > DOMINANCE * least
        if not (
            is_dominated
            or (scheme.cell_split and spacing < MIN_HOMOGENIZED * medium.cell_sizes.max())
        ):
            ratio = FINE_RATIO if error < NEAR_GOAL * goal else COARSE_RATIO
            ratio = FINE_RATIO if medium.has_uniform_stiffness and not is_resolved else ratio
            queue.append(replace(scheme, counts=refine_counts(medium, spacing / ratio)))
    return trials


def list_formulas(
    medium: SurveyMedium, counts: tuple[int, ...], truth: Truth
) -> list[Discretization]:
    """Return each formula on `counts` cells."""
    if not medium.max_frequency:
        return [Discretization(counts)]
    if medium.is_laplacian:
        return [Discretization(counts, order, True, tuned=True) for order in (4, 6, 8, 10)]
    if medium.has_uniform_stiffness:
        return [Discretization(counts, order, True) for order in (4, 6, 8)]
    formulas = [Discretization(counts, *x) for x in ((2, False), (4, False), (4, True), (8, True))]
    if medium.dims > 1 and all(
        k.max() <= MAX_FILTERED_CONTRAST * k.min() for k in medium.stiffness
    ):
        unknowns = medium.field_count * prod(medium.cells) * 2**medium.dims
        split = 2 if unknowns <= MAX_CELL_PROBLEM else 1
        gain = truth.calibration.find_gain(split) if truth.calibration else 0.0
        formulas.append(Discretization(counts, 4, True, gain, cell_split=split))
    return formulas


def refine_counts(medium: SurveyMedium, spacing: float) -> tuple[int, ...]:
    """Return cells of at most about `spacing`, which follow the medium's where that matters."""
    ratio = spacing / medium.cell_sizes.max()
    if medium.has_uniform_stiffness or ratio > ALIGNED_BELOW:
        return tuple(n + 1 for n in medium.count_cells(spacing))
    ratio = int(2 * ratio) / 2 if ratio >= 1 else 1 / ceil(1 / ratio)
    return tuple(ceil(n / ratio) for n in medium.cells)
