"""The description of a classical scheme."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from mfpl.errors import InputError
from mfpl.validation import Real, Strict, Word

MAX_ORDER = 16
MAX_REFINE = 64
Space = Literal["central", "upwind", "weno", "limited", "waves", "spectral", "upscaled"]
RungeKutta = Literal["euler", "rk2", "rk3", "rk4", "classic_rk4"]
Time = Literal[
    RungeKutta,
    "lax_wendroff",
    "taylor",
    "hancock",
    "paced",
    "exponential",
    "crank_nicolson",
    "leapfrog",
]

# Per kind of space: its orders, the first of which is the default; and its own time rule, if any.
ORDERS: dict[Space, range] = {
    "central": range(2, MAX_ORDER + 1, 2),
    "upwind": range(1, MAX_ORDER, 2),
    "weno": range(5, 6),
    "limited": range(2, 3),
    "waves": range(2, 0, -1),
    "upscaled": range(2, 9, 2),
    "spectral": range(4, 0, -2),  # of its exponential integrator
}
OWN_TIME: dict[Space, Time] = {"limited": "hancock", "waves": "paced", "spectral": "exponential"}
TIME_NAMES = {
    "euler": "forward Euler",
    "classic_rk4": "classic RK4",
    "lax_wendroff": "Lax-Wendroff",
    "taylor": "Taylor series",
    "leapfrog": "leapfrog",
    "crank_nicolson": "Crank-Nicolson",
}


@dataclass(frozen=True)
class Method:
    """A classical method: its spatial discretization, time integrator and step size rule."""

    space: Space
    order: int
    time: Time
    refine: float = 1  # runs on a grid this many times finer
    c: float | None = None  # the time step is at most c * dx^q
    q: float | None = None  # by default the equation's order
    dt: float | None = None  # or at most this
    safety: float = 0.8  # or, without those, this fraction of the stability limit

    @property
    def local(self) -> bool:
        """Return whether a step reads only nearby nodes."""
        return self.time not in ("exponential", "crank_nicolson")

    @property
    def has_stability_proof(self) -> bool:
        """Return whether the step limit holds for any state, so that no rollout need confirm it."""
        return self.space in ("upscaled", "waves")

    @property
    def one_stage(self) -> bool:
        """Return whether the time integrator is a one-stage Taylor expansion."""
        return self.time in ("lax_wendroff", "taylor")

    def __str__(self) -> str:
        time = TIME_NAMES.get(self.time, self.time.upper())
        formula = {
            "weno": f"WENO5, {time}",
            "limited": "MUSCL-Hancock with the MC limiter",
            "waves": "waves with the MC limiter" if self.order > 1 else "first-order upwind waves",
            "spectral": f"Fourier spectral, exponential integrator of order {self.order}",
        }.get(self.space, f"{self.space} order {self.order}, {time}")
        if self.refine == 1:
            return formula
        return f"{formula}, grid {self.refine:.3g}x {'finer' if self.refine > 1 else 'as fine'}"


Positive = Annotated[Real, Field(gt=0, allow_inf_nan=False)]


class MethodChoice(Strict):
    """The user's settings for a `Method`; those left as None are chosen for the equation."""

    space: Annotated[Space, Word] | None = None
    order: int | None = None
    time: Annotated[Time, Word] | None = None
    refine: Annotated[int, Field(ge=1, le=MAX_REFINE)] | None = None
    c: Positive | None = None
    q: Annotated[Real, Field(ge=0, le=8)] | None = None
    dt: Positive | None = None
    safety: Annotated[Positive, Field(le=1)] | None = None

    @property
    def sets_step(self) -> bool:
        """Return whether the user has set the time step, through `c` or `dt`."""
        return self.c is not None or self.dt is not None

    def apply_to(self, base: Method, key: str) -> Method:
        """Return `base` with the fields set here overridden; errors name the setting `key`."""
        space = self.space or base.space
        order = base.order if space == base.space else ORDERS[space][0]
        time = OWN_TIME.get(space, "rk3" if base.time in OWN_TIME.values() else base.time)
        formula = Method(space, order if self.order is None else self.order, self.time or time)
        if formula.order not in ORDERS[space]:
            allowed = ", ".join(map(str, ORDERS[space]))
            raise InputError(f"{key}.order is {formula.order}; {space} methods have {allowed}")
        if formula.time != time and {formula.time, time} & set(OWN_TIME.values()):
            raise InputError(f"{key}.time={formula.time} does not go with {key}.space={space}")
        # The base's time step suited its own formula only.
        same = formula == Method(base.space, base.order, base.time)
        start = base if same else replace(formula, refine=base.refine)
        return replace(start, **self.model_dump(exclude_none=True))
