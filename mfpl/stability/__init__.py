"""Analysis of a step without running it: time-step limits, certificates, modified equations."""

from mfpl.stability.certify import (
    DEFECTIVE,
    TOLERANCE,
    analyze_small_grid,
    certify_over_ranges,
    certify_step,
    prove_interior,
)
from mfpl.stability.modified_equation import derive_modified_equation
from mfpl.stability.spectrum import compute_allowed_growth, compute_eigenvalues
from mfpl.stability.time_step import (
    Spectra,
    choose_longest_dt,
    compute_stability_limit,
    count_whole_steps,
    freeze_operator,
    get_requested_dt,
    require_well_posed,
)
