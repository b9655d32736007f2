"""Classical solutions and what they measure: teachers, benchmarks, safety checks and baselines."""

from mfpl.evaluation.baseline_methods import list_general_methods, list_upscaled_methods
from mfpl.evaluation.baseline_search import ANY_GRIDS, ROUND_OFF, SLACK, WHOLE_GRIDS, BaselineSearch
from mfpl.evaluation.frames import Benchmark, Cases, Frames
from mfpl.evaluation.long_run import HORIZONS, LongRun
from mfpl.evaluation.methods import (
    CENTRAL,
    FIRST_ORDER,
    LIMITED,
    build_classical_solver,
    build_custom_lf,
    build_solver_for_frames,
    choose_lf,
    get_hf_method,
    get_upscaled_method,
    has_shocks,
    list_lf_methods,
    require_nodes,
    resolve_baseline_methods,
)
from mfpl.evaluation.problem import Problem
from mfpl.evaluation.teachers import Teacher, TeacherSearch
from mfpl.evaluation.validator import Validator
