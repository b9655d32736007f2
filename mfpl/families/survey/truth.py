"""The teacher: a classical scheme, refined until its error is well under the tolerance."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, inf

import numpy as np

from mfpl.backends.backend import Backend
from mfpl.errors import InputError
from mfpl.families.survey.benchmark import SHOT_COUNT, TraceBenchmark
from mfpl.families.survey.corners import CornerCalibration
from mfpl.families.survey.trials import Trial, estimate_bytes, estimate_flops, run_trial
from mfpl.schemes.survey.medium import SurveyMedium
from mfpl.schemes.survey.model import SurveyModel
from mfpl.schemes.survey.solver import Shots
from mfpl.schemes.survey.system import Discretization
from mfpl.settings import Limits, Settings

TARGET_SHARE = 0.25  # of the tolerance
ASSUMED_ORDER = 1.5
BUDGET_SHARE = 0.2  # of `limits.teraflops`, beyond which the teacher is not refined a second time
MEMORY_SHARE = 0.6
# A whole run on two cores takes about this long, plus the last teacher's FLOPs at this rate.
BASE_SECONDS, FLOP_RATE = 12, 1.7e10
RESOLVED_CELLS = 24  # per wavelength, from which second order disperses little enough
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # of the medium's cells, per axis
POINTS_PER_WAVELENGTH = (4.5, 6.5, 9.5, 14, 20, 30, 45)
FILTER_MARGIN = 1.3  # wavelengths of undamped cells beyond the domain, which the filter reads
logger = logging.getLogger("mfpl")


@dataclass(frozen=True)
class Truth:
    """The last of `trials` is the teacher, and `error` its estimated one."""

    trials: list[Trial]
    error: float
    calibration: CornerCalibration | None


def can_learn(medium: SurveyMedium) -> bool:
    """Return whether `medium` carries waves through a stiffness that varies."""
    return bool(medium.max_frequency) and not medium.has_uniform_stiffness


def refine_teacher(
    medium: SurveyMedium, shots: Shots, settings: Settings, backend: Backend
) -> Truth:
    """Solve `shots` on ever finer grids, and estimate the last one's error from the one before."""
    assert settings.tolerance is not None
    schemes = _list_teachers(medium)
    _require_within_limits(medium, schemes[1], settings.limits)
    needs_calibration = schemes[0].order == 2
    calibration = CornerCalibration(medium) if needs_calibration else None
    trials: list[Trial] = []
    error = inf
    for scheme in schemes:
        is_within_limits = (
            SHOT_COUNT * estimate_flops(medium, scheme)
            < settings.limits.teraflops * 1e12 * BUDGET_SHARE
            and estimate_bytes(medium, scheme) < settings.limits.memory_gb * 2**30 * MEMORY_SHARE
        )
        if len(trials) >= 2 and (error < TARGET_SHARE * settings.tolerance or not is_within_limits):
            break
        if trials:
            work = SHOT_COUNT * estimate_flops(medium, scheme)
            seconds = float(f"{BASE_SECONDS + work / FLOP_RATE:.2g}")
            logger.info("%-9s about %.0f s, if the next teacher is the last", "estimate", seconds)
        if calibration:
            gain = calibration.find_gain(scheme.counts[0] // medium.cells[0])
            scheme = replace(scheme, corner_gain=gain)
        trials.append(run_trial(medium, SurveyModel(scheme), shots, backend))
        if len(trials) > 1:
            change = np.mean(
                TraceBenchmark(shots, trials[-1].traces).compute_errors(trials[-2].traces)
            )
            ratio = scheme.counts[0] / trials[-2].model.discretization.counts[0]
            error = float(change / max(ratio**ASSUMED_ORDER - 1, 0.1))
        logger.info("%-9s %s%s", "teacher", scheme, f": error about {error:.2g}" * (error < inf))
    if error == inf:
        raise InputError("no signal reaches the receivers within t_end; check its unit")
    return Truth(trials, error, calibration)


def _list_teachers(medium: SurveyMedium) -> list[Discretization]:
    splits: Sequence[int] = SPLITS
    order, margin = 2, 0.0
    if medium.max_frequency:
        if medium.has_uniform_stiffness:
            spacings = (medium.wavelength / points for points in POINTS_PER_WAVELENGTH)
            order = 4 if medium.is_solid else 8
            return [Discretization(medium.count_cells(h), order, low_passed=True) for h in spacings]
        cells = medium.wavelength / medium.cell_sizes.max()
        has_voids = not medium.active.all()  # a wider stencil would reach into them
        order = 2 if cells >= RESOLVED_CELLS or has_voids else 4
        margin = FILTER_MARGIN * medium.wavelength
        first = ceil((12 if has_voids else 6) / cells)
        splits = [first * split for split in SPLITS]
    counts = (tuple(split * n for n in medium.cells) for split in splits)
    return [Discretization(own, order, margin=margin) for own in counts]


def _require_within_limits(medium: SurveyMedium, scheme: Discretization, limits: Limits) -> None:
    teraflops = SHOT_COUNT * estimate_flops(medium, scheme) / 1e12
    gigabytes = estimate_bytes(medium, scheme) / 2**30
    if teraflops > limits.teraflops or gigabytes > limits.memory_gb:
        raise InputError(
            f"the teacher ({scheme}) needs about {teraflops:.3g} teraflops and {gigabytes:.3g} GB,"
            f" beyond limits.teraflops={limits.teraflops:g} or"
            f" limits.memory_gb={limits.memory_gb:g}."
            " Check the medium's units; lower max_frequency or t_end; or raise those limits"
        )
