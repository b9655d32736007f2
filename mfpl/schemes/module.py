"""A scheme as a torch module."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mfpl.errors import InputError
from mfpl.schemes.arguments import (
    BoundaryBuilder,
    BoundaryValues,
    read_initial_inflows,
    require_finite,
    require_finite_number,
    require_integer,
    require_mapping,
    require_valid_state,
)
from mfpl.schemes.binding import require_in_range
from mfpl.schemes.file import SchemeFile
from mfpl.solvers import Solver


class SchemeModule(nn.Module):
    """A scheme as a module without parameters, which uses the device and dtype of its input."""

    def __init__(
        self, solver: Solver, stored: SchemeFile, shape: tuple[int, ...], values: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.move, self.stored, self.values = solver.build_step_function(shape), stored, values
        self.grid, self.dt = solver.grid.resize_to(shape), solver.dt
        self.shape, self.levels = (solver.fields, *shape), solver.levels
        self.nodes = np.flatnonzero(self.grid.get_dirichlet_mask())

    def forward(
        self,
        u: Tensor,
        steps: int = 1,
        boundary: Tensor | BoundaryValues | None = None,
        t0: float = 0.0,
        sample: Mapping[str, Tensor | float] | None = None,
        **values: Tensor | float,
    ) -> Tensor:
        """Return the state `steps` steps after `u`, which is shaped (samples, fields, *grid).

        `boundary` is as for `simulate`. Gradients reach a tensor (samples, steps, fields, nodes),
        and `values` of the parameters that have ranges: one each, or one per sample.
        """
        if not isinstance(u, Tensor):
            raise InputError(f"u must be a tensor, not {type(u).__name__}; simulate takes arrays")
        steps = require_integer(steps, "steps", 0)
        if u.shape[1:] != self.shape:
            raise InputError(f"u has shape {tuple(u.shape)}; expected (samples, *{self.shape})")
        if len(self.nodes) and not isinstance(boundary, Tensor):
            boundary = self._tabulate_boundary(len(u), steps, boundary, t0)
        values = {**self.values, **require_mapping(sample), **values}
        # A traced or shape-only tensor has no values to check.
        if torch.compiler.is_compiling() or u.is_meta:
            forcing = self._stack_parameters(values, u)
        else:
            array = u.numpy(force=True)
            forcing = self._stack_parameters(
                {**read_initial_inflows(array, self.stored), **values}, u
            )
            parameters = (
                None if forcing is None else require_finite(forcing.numpy(force=True), "sample")
            )
            require_valid_state(array, self.stored, parameters, "u")
            require_finite_number(t0, "t0")
            if isinstance(boundary, Tensor):
                require_finite(boundary.numpy(force=True), "boundary")
        state = torch.cat([u] * self.levels, 1)
        for n in range(steps):
            ends = u
            if isinstance(boundary, Tensor):
                given = boundary[:, n].to(u).expand(*u.shape[:2], -1)
                nodes = torch.asarray(self.nodes, device=u.device)
                ends = u.flatten(2).index_copy(2, nodes, given).view_as(u)
            u = self.move(state, ends, n, t0 + n * self.dt, torch, forcing)
            state = torch.cat([u, state[:, : -self.shape[0]]], 1)
        return u

    def _stack_parameters(self, values: Mapping[str, Any], u: Tensor) -> Tensor | None:
        if values.keys() != self.stored.forcing.keys():
            raise InputError(f"give a value for each of {list(self.stored.forcing)}, and no others")
        columns = {
            name: torch.as_tensor(values[name], dtype=u.dtype, device=u.device).expand(len(u))
            for name in self.stored.forcing
        }
        require_in_range(self.stored, {k: columns[k].numpy(force=True) for k in self.stored.ranged})
        return torch.stack(list(columns.values()), 1) if columns else None

    @torch.compiler.disable
    def _tabulate_boundary(
        self, samples: int, steps: int, given: BoundaryValues | None, t0: float
    ) -> Tensor | None:
        """Return the Dirichlet values shaped (samples or 1, steps, fields, nodes); None if held."""
        ends = BoundaryBuilder(self.grid, samples, self.shape[0], self.dt, t0)
        values = (
            ends.build_from_scheme(self.stored.dirichlet)
            if given is None
            else ends.build_from_argument(given, steps)
        )
        return None if values is None else torch.tensor(values(0, steps))
