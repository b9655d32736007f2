"""Users' own code as part of a scheme. Only torch can run it, and no file holds it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from math import dist, hypot, prod
from types import ModuleType
from typing import Any, Literal

import numpy as np

from mfpl.errors import InputError
from mfpl.ir import Grid, Values, convert_like, pad_with_ghosts
from mfpl.solvers.modules import (
    build_network,
    cast_module,
    compute_signature,
    load_weights,
    run_probe,
)
from mfpl.solvers.solver import Function, Solver, StepFunction, Unstored, UserCode

SIGNATURE_RTOL = {"float64": 1e-6, "float32": 1e-4}


def _call_through_torch(
    function: Callable[[Values], Values], values: Values, xp: ModuleType
) -> Values:
    """Return the torch `function` of `values`, converting from and to NumPy if `xp` is NumPy."""
    import torch

    if xp is torch:
        return function(values)
    with torch.no_grad():
        return function(torch.tensor(values, dtype=torch.float64)).numpy()


def _is_close(found: tuple[float, ...], expected: tuple[float, ...], rtol: float = 1e-6) -> bool:
    return len(found) == len(expected) and dist(found, expected) <= rtol * hypot(*expected) + 1e-12


@dataclass(frozen=True)
class CustomSolver(Solver):
    """A solver that calls a user's torch `function` for each step.

    `signature` summarizes the function's effect on one test state within `ranges`, so that a
    different function is detected after loading.
    """

    description: str
    grid: Grid
    dt: float
    fields: int
    ranges: tuple[tuple[float, float], ...]
    signature: tuple[float, ...] = ()
    function: Unstored[Function] = None
    kind: Literal["own solver"] = "own solver"

    @classmethod
    def from_function(
        cls, function: Function, grid: Grid, dt: float, ranges: Iterable[Any]
    ) -> CustomSolver:
        """Return the solver for `function`; `ranges` holds the (low, high) values of each field."""
        spans = tuple((float(low), float(high)) for low, high in ranges)
        solver = cls("your own solver", grid, dt, len(spans), spans, (), function)
        return replace(solver, signature=solver._compute_signature())

    @property
    def unsupported_reason(self) -> str:
        return "it runs your own solver"

    @property
    def needs(self) -> frozenset[str]:
        return frozenset(["lf"])

    def attach_user_code(self, code: UserCode) -> Solver:
        return replace(self, function=code.lf)

    def count_flops(self, steps: int) -> None:
        return None

    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        if shape == self.grid.shape and not _is_close(self._compute_signature(), self.signature):
            raise InputError("lf is not the solver that this correction was learned for")
        mask = self.grid.resize_to(shape).get_dirichlet_mask()

        def advance_state(
            state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
        ) -> Values:
            new = _call_through_torch(self._call_function, state[:, : self.fields], xp)
            return xp.where(xp.asarray(mask, device=new.device), ends, new)

        return advance_state

    def _call_function(self, fields: Values) -> Values:
        """Return the user's function of a copy of `fields`; validate its shape and dtype."""
        assert self.function is not None
        new = self.function(fields.clone())
        if getattr(new, "shape", None) != fields.shape or new.dtype != fields.dtype:
            got = f"{type(new).__name__} {tuple(np.shape(new))} {getattr(new, 'dtype', '')}"
            expected = f"a float64 tensor of its argument's shape, {tuple(fields.shape)}"
            raise InputError(f"the LF solver must return {expected}, not {got}")
        return new

    def _compute_signature(self) -> tuple[float, ...]:
        """Return one step's change to a sinusoidal test state, averaged over up to 8 chunks."""
        import torch

        shape = self.grid.shape
        wave = np.sin(np.linspace(0, 2 * np.pi, prod(shape), endpoint=False)).reshape(shape)
        state = np.array([[np.interp(wave, (-2, 2), span) for span in self.ranges]])
        change = torch.tensor(_call_through_torch(self._call_function, state, np) - state).flatten()
        return tuple(float(part.mean()) for part in change.chunk(8))


@dataclass(frozen=True)
class Normalization:
    """The scaling and the weights of a user's network.

    The network's input is (u - middle) / half_range, and its output times `gain` is a rate.
    """

    middle: tuple[float, ...]
    half_range: tuple[float, ...]
    gain: tuple[float, ...]
    weights: dict[str, Any]  # its state dict, as nested lists
    signature: tuple[float, ...]  # its output for a fixed test input
    probe_shape: tuple[int, ...] = ()  # the grid of that input; by default 3 nodes per axis
    flops: int | None = None  # of one call on that grid
    dtype: Literal["float64", "float32"] = "float64"  # the highest precision in which it runs


@dataclass(frozen=True)
class CustomNetworkSolver(Solver):
    """A solver that gives only an increment to another solver, from a user's torch network.

    `normalizations` has one entry for the step and, if there is one, another for its start-up step.
    """

    description: str
    grid: Grid
    dt: float
    fields: int
    closure: int
    normalizations: tuple[Normalization, ...]
    reason: str  # why it could not be written as a step
    network: Unstored[type] = None
    arguments: dict[str, Any] = field(default_factory=dict)  # of the network's class
    architecture: Literal["ResNet", "UNet", "FNO"] | None = None  # a shipped class
    kind: Literal["own network"] = "own network"

    @property
    def levels(self) -> int:
        return len(self.normalizations[0].middle) // self.fields

    @property
    def unsupported_reason(self) -> str:
        return (
            f"{self.architecture or 'your network'} runs only through torch, because {self.reason}"
        )

    @property
    def needs(self) -> frozenset[str]:
        return frozenset([] if self.architecture else ["network"])

    def attach_user_code(self, code: UserCode) -> Solver:
        return replace(self, network=code.network)

    def is_valid(self, parameters: int) -> bool:
        return bool(self.normalizations) and self.levels > 0

    def count_flops(self, steps: int) -> int | None:
        flops = self.normalizations[0].flops
        return flops and steps * flops

    def build_step_function(self, shape: tuple[int, ...]) -> StepFunction:
        changes = [self._build_increment(normalization) for normalization in self.normalizations]

        def advance_state(
            state: Values, ends: Values, n: int, t: Values, xp: ModuleType, forcing: Values
        ) -> Values:
            return _call_through_torch(changes[-1 if n < self.levels - 1 else 0], state, xp)

        return advance_state

    def _build_increment(self, normalization: Normalization) -> Callable[[Values], Values]:
        """Return the torch function from a state to its increment, for `normalization`."""
        import torch

        from mfpl.solvers.architectures import ARCHITECTURES

        kind = ARCHITECTURES[self.architecture] if self.architecture else self.network
        assert kind is not None
        inputs, dtype = len(normalization.middle), getattr(torch, normalization.dtype)
        with torch.random.fork_rng([]):
            module = build_network(kind, inputs, self.fields, self.grid.dims, self.arguments)
        cast_module(module.requires_grad_(False), dtype)
        try:
            load_weights(module, normalization.weights)
            shape = normalization.probe_shape or (3,) * self.grid.dims
            found = compute_signature(run_probe(module, inputs, shape, dtype))
        except RuntimeError, TypeError, ValueError:
            found = ()
        if not _is_close(found, normalization.signature, SIGNATURE_RTOL[normalization.dtype]):
            raise InputError("network is not the class that this scheme was trained with")
        current = dtype, torch.device("cpu")
        halo, across = (module.radius,) * self.grid.dims, (-1, *[1] * self.grid.dims)

        def compute_increment(state: Values) -> Values:
            nonlocal current
            if (
                needed := (state.dtype if dtype == torch.float64 else dtype, state.device)
            ) != current:
                cast_module(module.to(state.device), needed[0])
                current = needed
            middle, half, gain = (
                convert_like(x, state, torch).view(across)
                for x in (normalization.middle, normalization.half_range, normalization.gain)
            )
            channels = [
                pad_with_ghosts(state[:, c], self.grid, halo, c % self.fields, self.closure, torch)
                for c in range(len(middle))
            ]
            scaled = (torch.stack(channels, 1) - middle) / half
            return self.dt * gain * module(scaled.to(current[0]))

        return compute_increment
