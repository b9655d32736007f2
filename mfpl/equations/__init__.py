"""Equations: their file, their parser and their symbolic analysis."""

from mfpl.equations.characteristics import (
    SOUND,
    Characteristics,
    derive_characteristics,
    find_zeros,
    list_divisors,
    rationalize_floats,
)
from mfpl.equations.equation import Equation, Metric, Mirrors, Operator
from mfpl.equations.exact import require_exact
from mfpl.equations.expressions import (
    CALLS,
    TIME,
    Condition,
    D,
    Field,
    Medium,
    RandomField,
    Sampled,
    Slope,
    call_numpy,
    evaluate_expression,
)
from mfpl.equations.medium_values import average_media
from mfpl.equations.reader import read_equation
from mfpl.equations.scaling import list_scalings
from mfpl.equations.sections import GeneratedMedium, MediumFile, StateFamily
from mfpl.equations.singular import require_regular
from mfpl.equations.symbol import compute_pde_symbol, eliminate_elliptic
from mfpl.equations.terms import match_field_derivative
