"""The corrected step u_next = LF(u) + dt * CNN(u), as a torch module."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mfpl.backends.backend import CpuBackend, get_run_backend
from mfpl.backends.runner import Runner
from mfpl.networks.correction import Correction
from mfpl.networks.model import Batch, CorrectionModel
from mfpl.schemes.file import TrainingRange
from mfpl.solvers import ExplicitSolver, Solver, StepFunction, add_increment
from mfpl.solvers.modules import cast_module


@dataclass(frozen=True)
class RolloutStep:
    """One step of a rollout. `target` is the snapshot at its end, if there is one."""

    state: Tensor
    boundary: Tensor
    new: Tensor
    target: Tensor | None


class MultiFidelity(CorrectionModel):
    """The solver `base` plus a network's correction.

    If the first correction reads several time levels, a second one with one level takes the
    start-up steps.
    """

    def __init__(self, base: Solver, corrections: list[Correction]) -> None:
        super().__init__(base)
        self.corrections, self.description = corrections, corrections[0].network.description
        self.parts = nn.ModuleList(corrections)
        self._inside = ~base.grid.get_dirichlet_mask()
        timed = any(step.has_operation("time") for step in base.steps)
        self._compiles = bool(base.steps) and not (timed or base.linear_step)
        self._move: StepFunction | None = None
        self._runners: dict[int, Runner] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_move": None, "_runners": {}}

    @property
    def levels(self) -> int:
        """The number of time levels that the main correction reads."""
        return self.corrections[0].layout.levels

    def apply_base(
        self,
        state: Tensor,
        boundary: Tensor,
        time: Tensor | float = 0.0,
        forcing: Tensor | None = None,
    ) -> Tensor:
        """Return the fields after one base step from `state`, shaped (samples, fields, *grid).

        The step runs compiled where possible, if no gradient has to pass through it.
        """
        fields = state[:, : self.base.fields]
        if self._compiles and not state.requires_grad:
            if len(state) not in self._runners:
                backend = CpuBackend(threads=1) if state.is_cpu else get_run_backend()
                self._runners = {len(state): self.base.build_runner(len(state), backend=backend)}
            arrays = (fields.numpy(force=True), boundary.numpy(force=True), 0, 0.0)
            parameters = None if forcing is None else forcing.numpy(force=True)
            result = self._runners[len(state)].advance_one_step(*arrays, parameters)
            return torch.from_numpy(result).to(state.device)
        self._move = self._move or self.base.build_step_function(self.base.grid.shape)
        new: Tensor = self._move(fields, boundary, 0, time, torch, forcing)
        return new

    def forward(
        self,
        state: Tensor,
        boundary: Tensor | None = None,
        time: Tensor | float = 0.0,
        correction: Correction | None = None,
        forcing: Tensor | None = None,
    ) -> Tensor:
        """Return the fields after one corrected step, shaped (samples, fields, *grid).

        `boundary` has the same shape, and is read at the Dirichlet nodes only.
        """
        boundary = state[:, : self.base.fields] if boundary is None else boundary
        return self.apply_base(state, boundary, time, forcing) + self.compute_increment(
            state, boundary, correction or self.corrections[0], forcing
        )

    def compute_increment(
        self, state: Tensor, boundary: Tensor, correction: Correction, forcing: Tensor | None = None
    ) -> Tensor:
        """Return what `correction` adds to `state` in one step; zero at Dirichlet nodes."""
        change: Tensor = self.base.dt * correction(state, boundary, forcing)
        return change if self._inside.all() else change * change.new_tensor(self._inside)

    def iterate_rollout(self, batch: Batch, correction: Correction | None) -> Iterator[RolloutStep]:
        """Yield each step of a rollout through `batch`; uncorrected if `correction` is None."""
        state, time, fields = batch.state, batch.time, self.base.fields
        for k, boundary in enumerate(batch.boundaries.unbind(1)):
            arguments = (state, boundary, time)
            new = (
                self(*arguments, correction, batch.forcing)
                if correction
                else self.apply_base(*arguments, batch.forcing)
            )
            snapshot, substep = divmod(k, batch.substeps)
            target = batch.targets[:, snapshot] if substep == batch.substeps - 1 else None
            yield RolloutStep(state, boundary, new, target)
            state, time = torch.cat([new, state[:, :-fields]], 1), time + self.base.dt

    def compute_defects(self, batch: Batch, correction: Correction | None) -> Tensor:
        """Return the rollout with `correction` minus `batch.targets`, in the targets' shape."""
        moves = self.iterate_rollout(batch, correction)
        return torch.stack([move.new - move.target for move in moves if move.target is not None], 1)

    def compute_residuals(self, batch: Batch) -> Tensor:
        return torch.stack([self.compute_defects(batch, part) for part in self.corrections])

    @property
    def training_ranges(self) -> tuple[TrainingRange, ...]:
        return self.corrections[0].network.training_ranges

    def export_scales(self) -> list[dict[str, list[float]]]:
        return [
            {k: v.tolist() for k, v in asdict(part.network.scales).items() if k != "uniform"}
            for part in self.corrections
        ]

    def rescale_weights(self, scales: list[dict[str, list[float]]]) -> None:
        for part, old in zip(self.corrections, scales, strict=False):
            sizes: dict[str, Any] = {name: np.array(values) for name, values in old.items()}
            part.rescale_weights(replace(part.network.scales, **sizes))

    def use_float32(self) -> None:
        """Train the networks in float32. The base step and the solver stay in float64."""
        for part in self.corrections:
            part.dtype = torch.float32
            cast_module(part.network, part.dtype)

    def build_solver(self) -> Solver:
        parts = self.corrections
        if parts[0].dtype and parts[0].network.lowerable:
            parts = [cast_module(deepcopy(part), torch.float64) for part in parts]
        first, networks = parts[0], [part.network for part in parts]
        increment = first.network.build_torch_solver(
            networks, first.layout
        ) or ExplicitSolver.from_steps(
            first.network.description,
            [part.record_increment(self.levels) for part in parts],
        )
        return add_increment(self.base, increment)
