"""A scheme as users call it: NumPy in, NumPy out."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mfpl.backends.backend import build_backend
from mfpl.backends.runner import Boundary, PythonRunner, Runner
from mfpl.errors import InputError
from mfpl.ir import Array
from mfpl.schemes import arguments
from mfpl.schemes.arguments import BoundaryBuilder, BoundaryValues, require_dtype
from mfpl.schemes.binding import bind_scheme, require_in_range, warn_of_new_sources
from mfpl.schemes.file import SURVEY_FORMAT, SchemeFile, read_scheme_content
from mfpl.schemes.range_warning import warn_beyond_range
from mfpl.schemes.receivers import Receivers
from mfpl.schemes.simulation import Simulation
from mfpl.schemes.timing import STEP_TOLERANCE, plan_steps
from mfpl.solvers import Function, UserCode

if TYPE_CHECKING:
    from mfpl.schemes.module import SchemeModule
    from mfpl.schemes.survey.scheme import SurveyScheme

Coordinates = ArrayLike | Sequence[ArrayLike]
Forcing = Mapping[str, ArrayLike]
STREAMED_VALUES = 2**22
RECORDED_VALUES = 2**20  # in the frames from which receivers are read
USER_CODE = {"lf": "your own solver, as lf=function", "network": "your network, as network=Class"}


def load(
    run: str | PathLike[str],
    model: str = "mf",
    lf: Function | None = None,
    *,
    network: type | None = None,
    dtype: DTypeLike = "float64",
    device: str = "cpu",
) -> Scheme | SurveyScheme:
    """Return the scheme in `run`, a run directory or a scheme file.

    `model` is "mf", "best", "matched", "classical", "lf" or "hf". No file holds code, so a scheme
    that runs your own solver or network needs it again, as `lf` or `network`. `device` names
    the back end: "cpu" and "cuda" compile the scheme, and "reference" runs it in plain NumPy.
    An equation with `sources` gives a `SurveyScheme`.
    """
    path, content = read_scheme_content(Path(run))
    if content["format"] != SURVEY_FORMAT:
        stored = SchemeFile.from_content(content, path)
        return Scheme(stored, model, UserCode(lf, network), dtype, device)
    if lf or network:
        raise InputError("a survey's scheme takes neither lf nor network")
    from mfpl.schemes.survey.file import SurveyFile
    from mfpl.schemes.survey.scheme import SurveyScheme

    return SurveyScheme(SurveyFile.from_content(content, path), model, dtype, device)


class _Length(NamedTuple):
    """The length of a simulation, as either a step count or an end time."""

    steps: int | None
    until: float | None
    every: int  # steps per frame, or 0; an adaptive scheme's step count is a multiple of it


class Scheme:
    """A loaded scheme. It runs on any number of nodes at its spacing; `at` rescales it."""

    def __init__(
        self,
        stored: SchemeFile,
        model: str = "mf",
        code: UserCode | None = None,
        dtype: DTypeLike = "float64",
        device: str = "cpu",
    ) -> None:
        self.stored = stored
        self.model = stored.get_model(model)
        code = code or UserCode()
        for name, what in USER_CODE.items():
            if name in self.model.solver.needs and getattr(code, name) is None:
                raise InputError(f"this scheme runs in Python only: pass mfpl.load {what}")
        if code.lf is not None and "lf" not in self.model.solver.needs:
            raise InputError(f"the model {model!r} has its own LF step, so it takes no lf argument")
        self.solver = self.model.solver.attach_user_code(code)
        self.dtype = require_dtype(dtype)
        self.device, self.backend = device, build_backend(device, self.dtype)
        self.fields = tuple(stored.rhs)
        self.grid, self.dt = self.solver.grid, self.solver.dt
        self.certificate = self.model.certificate
        self.training_range = stored.training_range
        self.ranges = {name: stored.forcing[name] for name in stored.ranged}
        self._runner = lru_cache(8)(self._build_runner)
        # For `at`: the original file, the values given so far, and those not bound into the steps.
        self._origin, self._name, self._code = stored, model, code
        self._overrides: dict[str, Any] = {}
        self._runtime_values: dict[str, Any] = {}

    @property
    def x(self) -> Array:
        """Return the coordinates of the scheme's grid along its first axis."""
        return self.grid.axes[0].get_coordinates()

    @property
    def dx(self) -> float:
        """Return the grid spacing along the first axis."""
        return self.grid.axes[0].dx

    def __repr__(self) -> str:
        return (
            f"<Scheme for {self.stored.equation}: {self.solver.description}; "
            f"dx={self.dx:.6g}, dt={self.dt:.6g}>"
        )

    def at(self, **values: Any) -> Scheme:
        """Return the scheme for another `dx`, and for `values` of the parameters that have ranges.

        A value is a number, one for each sample, or for `torch` a tensor. All axes stretch alike.
        """
        origin, overrides = self._origin, self._overrides | values
        if unknown := [name for name in values if name != "dx" and name not in origin.ranged]:
            known = ", ".join(["dx", *origin.ranged])
            raise InputError(
                f"the scheme was not trained for a range of {unknown[0]}; it takes {known}"
            )
        stored = origin
        dx = overrides.get("dx")
        explicit = origin.get_model(self._name).solver.steps
        given = {name: value for name, value in overrides.items() if name != "dx"}
        if dx is not None and not isinstance(dx, Real):
            raise InputError(f"dx must be one number, not {dx!r:.40}")
        if dx is not None and not explicit:
            raise InputError(
                f"this scheme cannot move to another dx: {self.solver.unsupported_reason}"
            )
        numbers = {k: float(v) for k, v in given.items() if explicit and isinstance(v, Real)}
        if explicit:
            stored = bind_scheme(origin, self._name, None if dx is None else float(dx), numbers)
        scheme = Scheme(stored, self._name, self._code, self.dtype, self.device)
        scheme._origin, scheme._overrides = origin, overrides
        scheme._runtime_values = {
            name: value for name, value in given.items() if name not in numbers
        }
        plain = (item for item in scheme._runtime_values.items() if not hasattr(item[1], "grad"))
        require_in_range(
            stored, {name: arguments.require_real(value, name) for name, value in plain}
        )
        return scheme

    def simulate(
        self,
        u0: ArrayLike,
        steps: int | None = None,
        boundary: BoundaryValues | None = None,
        save_every: int | None = None,
        t0: float = 0.0,
        *,
        until: float | None = None,
        x: Coordinates | None = None,
        sample: Forcing | None = None,
        receivers: ArrayLike | None = None,
    ) -> Array:
        """Return the state `steps` steps after `u0`, in the shape of `u0`.

        `u0` is shaped (samples, fields, *grid); the sample axis is optional, and with one field
        so is the field axis. `boundary` gives Dirichlet values: a function g(x, t), an array
        (samples, steps, fields, nodes) of the values after each step, or "hold". With `save_every`,
        the result is every such state from the initial one on, shaped (samples, frames, fields,
        *grid). `x` are the state's coordinates, which are checked against the scheme's spacing.

        `until` is the time to stop at, in place of `steps`; the last frame is then the state at
        that time. `sample` gives the forcing's parameters, per trajectory.
        With `receivers`, shaped (count, axes), only the values there are kept: the result is
        (samples, frames, fields, count).
        """
        length = _Length(
            steps,
            until,
            arguments.require_integer(save_every, "save_every", 1)
            if save_every is not None
            else int(receivers is not None),
        )
        simulation, state = self._build_simulation(u0, length, boundary, t0, x, sample)
        if receivers is not None:
            return self._record_receivers(simulation, state, save_every or 1, receivers)
        steps = simulation.steps
        frames = None
        final = state
        done = 0
        if save_every is not None:
            done = steps - steps % save_every
            frames = self._allocate_frames(state, steps // save_every)
            final = simulation.advance_checked(state, range(done), frames)
        if frames is None or (until is not None and (done < steps or simulation.fraction)):
            final = simulation.advance_fraction(
                simulation.advance_checked(final, range(done, steps))
            )
            frames = None if frames is None else np.concatenate([frames, final[:, None]], 1)
        warn_beyond_range(
            self.fields, self.model.training_ranges, *((state, final) if frames is None else frames)
        )
        if frames is not None:
            return frames
        final = final if steps else final.copy()
        if final.size == np.size(u0):
            return final.reshape(np.shape(u0))
        return final  # one state has served several samples

    def stream(
        self,
        u0: ArrayLike,
        steps: int | None = None,
        boundary: BoundaryValues | None = None,
        save_every: int = 1,
        t0: float = 0.0,
        *,
        until: float | None = None,
        x: Coordinates | None = None,
        sample: Forcing | None = None,
    ) -> Iterator[tuple[Array, Array]]:
        """Run like `simulate`, but yield chunks of (step numbers, frames), the last step included.

        The last step number has a fractional part if `until` lies between two steps.
        Memory does not grow with the steps, and a blow-up comes after the frames before it.
        """
        simulation, state = self._build_simulation(
            u0, _Length(steps, until, 1), boundary, t0, x, sample
        )
        steps = simulation.steps
        every, done, warned = arguments.require_integer(save_every, "save_every", 1), 0, False
        yield np.zeros(1, int), state[:, None, : len(self.fields)].copy()
        while done < steps:
            every = min(every, steps - done)
            most = min(STREAMED_VALUES // state.size, steps // every // 50)
            count = max(min((steps - done) // every, most), 1)
            piece = range(done, done + count * every)
            frames = self._allocate_frames(state, count)
            final = simulation.advance_unchecked(state, piece, frames)
            whole = np.isfinite(frames).all(axis=(0, *range(2, frames.ndim)))
            kept = np.flatnonzero(np.cumprod(whole))[1:]
            yield done + every * kept, frames[:, kept]
            if not whole.all():
                raise simulation.locate_blow_up(state, piece)
            warned = warned or warn_beyond_range(self.fields, self.model.training_ranges, *frames)
            state, done = final, piece.stop
        if simulation.fraction:
            last = simulation.advance_fraction(state)
            yield np.array([steps + simulation.fraction]), last[:, None]

    def steps_until(
        self, u0: ArrayLike, span: float, sample: Forcing | None = None
    ) -> tuple[int, float]:
        """Return the number and length of the whole steps that `stream` takes in time `span`."""
        u, forcing = self._build_batch(u0, sample)
        return plan_steps(self.solver, span, u.astype(self.dtype), forcing, 1)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the scheme file, which `mfpl.load` and the commands read."""
        self.stored.write(Path(path))

    def torch(self, shape: tuple[int, ...] | None = None) -> SchemeModule:
        """Return the scheme as a differentiable `nn.Module`, on its own grid or on `shape`."""
        from mfpl.schemes.module import SchemeModule

        shape = tuple(shape or self.grid.shape)
        self._require_nodes(shape)
        return SchemeModule(self.solver, self.stored, shape, self._runtime_values)

    def _record_receivers(
        self, simulation: Simulation, state: Array, every: int, points: ArrayLike
    ) -> Array:
        """Return the values at `points` each `every` steps, as (samples, frames, fields, count)."""
        receivers = Receivers(points, simulation.grid, len(self.fields))
        total = simulation.steps // every
        chunk = max(RECORDED_VALUES // state.size, 16)
        traces = np.empty((len(state), total + 1, len(self.fields), receivers.count), self.dtype)
        warned = False
        for done in range(0, max(total, 1), chunk):
            frames = self._allocate_frames(state, count := min(chunk, total - done))
            final = simulation.advance_checked(
                state, range(done * every, (done + count) * every), frames
            )
            warned = warned or warn_beyond_range(self.fields, self.model.training_ranges, *frames)
            traces[:, done : done + count + 1], state = receivers(frames), final
        return traces

    def _allocate_frames(self, state: Array, count: int) -> Array:
        return np.empty((len(state), count + 1, len(self.fields), *state.shape[2:]), self.dtype)

    def _build_simulation(
        self,
        u0: ArrayLike,
        length: _Length,
        boundary: BoundaryValues | None,
        t0: float,
        x: Coordinates | None,
        sample: Forcing | None,
    ) -> tuple[Simulation, Array]:
        """Validate the arguments of `simulate`; return the simulation and its initial state."""
        u, forcing = self._build_batch(u0, sample)
        if x is None:
            self._reject_other_grid(u.shape[2:])
        t0 = arguments.require_finite_number(t0, "t0")
        runner = self._runner(len(u), u.shape[2:])
        state = runner.build_state(u)
        if (length.steps is None) == (length.until is None):
            raise InputError("give either steps or until")
        if self.stored.admissible or self.stored.inflows or not length.steps:
            arguments.require_valid_state(state, self.stored, forcing, "u0")
        fraction = 0.0
        if length.until is None:
            steps = arguments.require_integer(length.steps, "steps", 0)
        else:
            is_closure = isinstance(runner, PythonRunner)  # its function reads the original's dt
            runner = self._build_runner(len(u), u.shape[2:]) if is_closure else copy(runner)
            span = float(length.until) - t0
            steps, runner.dt = plan_steps(self.solver, span, state, forcing, length.every)
            fraction = span / runner.dt - steps
            fraction = fraction if fraction > STEP_TOLERANCE else 0.0
        if fraction and not (isinstance(boundary, str | None) or callable(boundary)):
            raise InputError(
                f"until={length.until:g} lies between two steps of {self.dt:.6g}, so boundary must"
                " be a function g(x, t), not an array"
            )
        grid = (
            runner.grid
            if x is None
            else arguments.move_to_coordinates(runner.grid, x, self.solver.positional)
        )

        def build_boundary(start: float, dt: float) -> Boundary | None:
            ends = BoundaryBuilder(grid, len(u), len(self.fields), dt, start)
            if boundary is None:
                return ends.build_from_scheme(self.stored.dirichlet)
            return ends.build_from_argument(boundary, steps)

        simulation = Simulation(
            solver=self.solver,
            substep=self.model.substep,
            runner=runner,
            steps=steps,
            fraction=fraction,
            build_boundary=build_boundary,
            t0=t0,
            forcing=forcing,
            grid=grid,
            boundary=build_boundary(t0, self.dt),
        )
        return simulation, state

    def _reject_other_grid(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` if `shape` is that of the run's grid, but this model has another."""
        other = None if "dx" in self._overrides else self._origin.find_other_grid(self._name)
        if other and other.shape == shape:
            raise InputError(
                f"u0 has the shape {shape} of the run's own grid, with dx = {other.axes[0].dx:.6g},"
                f" but the model {self._name!r} has the shape {self.grid.shape}, with dx ="
                f" {self.dx:.6g}. Evaluate the state at scheme.x; for a domain of another length,"
                " pass its coordinates as x"
            )

    def _build_batch(self, u0: ArrayLike, sample: Forcing | None) -> tuple[Array, Array | None]:
        """Return `u0` as (samples, fields, *grid), and parameters as (samples, names) or None."""
        u = arguments.reshape_to_batch(u0, len(self.fields), self.grid)
        self._require_nodes(u.shape[2:])
        given = self._runtime_values | arguments.require_mapping(sample)
        given = arguments.read_initial_inflows(u, self.stored) | given
        if missing := [name for name in self.stored.ranged if name not in given]:
            raise InputError(f"{missing[0]} needs a value: scheme.at({missing[0]}=...), or --set")
        forcing = arguments.stack_parameters(given, list(self.stored.forcing), len(u))
        if forcing is None:
            return u, None
        values = dict(zip(self.stored.forcing, forcing.T, strict=True))
        require_in_range(self.stored, values)
        if self.model is self.stored.models.get("mf"):
            warn_of_new_sources(self.stored, values)
        return np.broadcast_to(u, (len(forcing), *u.shape[1:])), forcing

    def _build_runner(self, samples: int, shape: tuple[int, ...]) -> Runner:
        return self.solver.build_runner(samples, shape, self.backend)

    def _require_nodes(self, shape: tuple[int, ...]) -> None:
        if min(shape) < (fewest := self.solver.min_nodes):
            raise InputError(f"u0 has {min(shape)} nodes on an axis; the stencil needs {fewest}")
