"""Decide whether an equation and its settings call for the conservation family."""

from dataclasses import replace

from mfpl.discretization import recognize_law
from mfpl.equations import Equation, read_equation
from mfpl.errors import InputError
from mfpl.method import Method, MethodChoice
from mfpl.settings import Overrides

PROBE_M = 15


def read_as_law(equation: Equation, given: Overrides, cnn: Overrides) -> Equation | None:
    """Return `equation` on cell averages with an L1 error, or None if no limiter applies to it.

    A limiter needs a law that can form shocks. `given` holds the user's settings, and `cnn` the
    network settings from all sources.
    """
    reason = _find_conflict(equation, given, cnn)
    if not reason:
        try:
            law = read_equation({"values": "averages", "metric": "relative_l1"} | equation.source)
        except InputError as error:
            reason = str(error)
        else:
            grid = law.build_grid(PROBE_M)
            if grid.computed == grid.size:
                shore = found.shore if (found := recognize_law(law)) else None
                return replace(law, bed=(shore.depth, shore.bed)) if shore and shore.bed else law
            reason = "its Dirichlet ends need values: averages"
    if equation.media_sources and not (equation.survey or equation.self_adjoint):
        raise InputError(
            f"these equation.media need cnn=limiter, which does not apply here: {reason}"
        )
    if equation.admissible:
        raise InputError(
            f"only cnn=limiter keeps equation.admissible, and it does not apply here: {reason}."
            " To go without the guarantee, set equation.admissible=null"
        )
    return None


def _find_conflict(equation: Equation, given: Overrides, cnn: Overrides) -> str | None:
    """Return why a learned limiter does not apply to `equation` and the settings, or None."""
    upwind = Method("upwind", 1, "euler")
    kinds = {cnn[key] for key in ("name", "form") if key in cnn}
    lf = equation.schemes.get("lf", MethodChoice()).apply_to(upwind, "equation.schemes.lf")
    fidelity = given.get("fidelity", {})
    requests = {
        "another cnn": bool(kinds),
        **{f"cnn.{key}": key in cnn for key in ("module", "history")},
        **{f"fidelity.{key}": key in fidelity for key in ("lf", "solver", "steps", "base")},
        "another training": given.get("training", {}).get("name", "fast") != "fast",
        "equation.schemes": "teacher" in equation.schemes or lf != upwind,
        "a file of point values": given.get("data", {}).get("name") == "file"
        and not equation.averages,
    }
    requires_limiter = "limiter" in kinds and cnn.get("form", "limiter") == "limiter"
    if not requires_limiter and any(requests.values()):
        return f"you ask for {next(filter(requests.get, requests))}"
    is_law = recognize_law(equation)
    return None if is_law else "this is no nonlinear conservation law of first order"
