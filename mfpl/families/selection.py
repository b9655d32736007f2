"""Select the problem family and the default network for an equation."""

from mfpl.equations import Equation
from mfpl.errors import InputError
from mfpl.families.base import ProblemFamily
from mfpl.families.conservation.family import ConservationFamily
from mfpl.families.conservation.recognition import read_as_law
from mfpl.families.linear.family import LinearFamily
from mfpl.families.media.arrays import load_media
from mfpl.families.media.family import MediaFamily
from mfpl.families.nonlinear.family import NonlinearFamily
from mfpl.families.survey.family import SurveyFamily
from mfpl.settings import Cnn, Overrides

FAMILIES: dict[str, ProblemFamily] = {  # by `cnn.form`
    "node": NonlinearFamily(),
    "flux": NonlinearFamily(),
    "local": MediaFamily(),
    "limiter": ConservationFamily(),
}


def select_family(equation: Equation, cnn: Cnn) -> ProblemFamily:
    """Return the family that trains the correction `cnn` for `equation`."""
    if equation.survey:
        return SurveyFamily()
    if cnn.form not in FAMILIES:
        raise InputError(f"cnn.form should be one of {', '.join(FAMILIES)}, not {cnn.form!r}")
    if equation.media and cnn.form not in ("local", "limiter"):
        raise InputError(f"equation.media need cnn=local, not cnn={cnn.name}")
    return LinearFamily() if cnn.form == "node" and cnn.linear else FAMILIES[cnn.form]


def select_network(equation: Equation, given: Overrides, cnn: Overrides) -> tuple[Equation, str]:
    """Return the equation as its family reads it, and the name of the default `cnn` preset.

    `given` holds the user's settings. `cnn` adds those that the equation and `start_from` give.
    """
    if law := read_as_law(equation, given, cnn):
        return load_media(law) if law.media_sources else law, "limiter"
    if equation.media_sources:
        return load_media(equation), "local"
    if equation.survey:
        return equation, "local"
    is_generated = given.get("data", {}).get("name") != "file"
    is_fast = given.get("training", {}).get("name", "fast") == "fast"
    if equation.operator or (equation.typical.operator and is_generated and is_fast):
        return equation, "paper"
    # Explicit network, scheme or training settings imply a convolutional network.
    describes_network = given.get("cnn", {}).keys() - {"kernel"}
    describes_scheme = given.get("fidelity", {}).keys() - {"name"} or "lf" in equation.schemes
    is_default = is_generated and is_fast and not (describes_network or describes_scheme)
    return equation, "local" if is_default and equation.self_adjoint else "flux"
