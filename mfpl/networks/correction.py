"""A network on a grid: its ghost nodes, the equation's coefficients, and one-sided edge rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from mfpl.equations import Operator
from mfpl.ir import (
    Array,
    Evaluator,
    Graph,
    Step,
    compute_edge_terms,
    expand_edge_datum,
    gather_edge_inputs,
    pad_with_ghosts,
)
from mfpl.networks.differences import build_edge_differences
from mfpl.networks.network import Network, Scales
from mfpl.networks.parameters import RangedParameter
from mfpl.solvers import EllipticSolver


def evaluate_coefficients(coefficients: Step | None, layout: Step, halo: int) -> Array:
    """Return `coefficients` on `layout.grid`, shaped (coefficients, *grid with `halo` ghosts)."""
    mesh = layout.grid.build_mesh(halo)
    if coefficients is None:
        return np.empty((0, *mesh[0].shape))
    evaluator = Evaluator(coefficients.resize_to(mesh[0].shape))
    evaluator.given, evaluator.mask = np.array(mesh), None
    return np.asarray(evaluator(np.zeros((1, coefficients.fields, *mesh[0].shape)))[0])


class Correction(nn.Module):
    """A network on a grid, which maps a state to the rate of change that is added to the base.

    `layout` is a step that outputs zero. It gives the grid, the time step and the number of time
    levels that the network reads. It also reads the names that `extension`, a solver, appends.
    """

    def __init__(
        self,
        network: Network,
        layout: Step,
        operator: Operator | None,
        coefficients: Step | None,
        ranged: Sequence[RangedParameter] = (),
        extension: EllipticSolver | None = None,
    ) -> None:
        super().__init__()
        self.network, self.layout, self.coefficients = network, layout, coefficients
        self.ranged, self.extension = ranged, extension
        self.dtype: torch.dtype | None = None  # of the network, if not that of the state
        self.coefficient_values = evaluate_coefficients(coefficients, layout, network.radius)
        self.edges: nn.Parameter | None = None
        axis = layout.grid.axes[0]
        kinds = {end.kind for side in axis.ends for end in side}
        if (
            network.edge_rows
            and layout.grid.dims == 1
            and not axis.cells
            and kinds & {"dirichlet", "outflow", "robin"}
        ):
            self.edge_width, units = 2 * network.radius + 1, network.scales.jump[: layout.fields]
            values = (
                np.eye(layout.fields) if "robin" in kinds else None
            )  # nonzero on a uniform state
            sides = [
                build_edge_differences(layout, operator, side, self.edge_width, 0, units, values)
                for side in (0, 1)
            ]
            self.edge_basis, self.edge_gain = np.array(sides), network.scales.rate[:, None, None]
            shape = (2, layout.fields, network.radius, len(sides[0]))
            self.edges = nn.Parameter(torch.zeros(shape, dtype=torch.float64))

    @property
    def channel_count(self) -> int:
        """The number of channels of the state, and of elliptic names, that the network reads."""
        return self.extension.rate.fields if self.extension else self.layout.channels

    def build_network_input(self, state: Tensor, forcing: Tensor | None = None) -> Tensor:
        """Return `state` with ghost nodes, shaped (samples, *grid with ghosts, inputs).

        The inputs are the state's channels, the equation's coefficients, and the ranged parameters
        in `forcing`, scaled to [-1, 1].
        """
        layout, halo = self.layout, (self.network.radius,) * self.layout.grid.dims
        if self.extension:
            state = self.extension.extend_state(state, torch, forcing)
        planes = [
            pad_with_ghosts(
                state[:, c], layout.grid, halo, c % layout.fields, layout.closure, torch
            )
            for c in range(self.channel_count)
        ]
        planes += [
            state.new_tensor(plane).expand_as(planes[0]) for plane in self.coefficient_values
        ]
        for parameter in self.ranged:
            assert forcing is not None
            values = parameter.normalize_value(forcing[:, parameter.index])
            planes.append(values.reshape(-1, *[1] * layout.grid.dims).expand_as(planes[0]))
        return torch.stack(planes, -1)

    def gather_edge_inputs(self, state: Tensor, boundary: Tensor) -> Tensor:
        """Return the edge rows' inputs minus `layout.edge_datum`, as (samples, side, inputs)."""
        layout = self.layout
        near = gather_edge_inputs(
            state[:, : layout.channels], boundary, layout.grid, self.edge_width, torch
        )
        offsets = expand_edge_datum(np.array(layout.edge_datum), layout.levels, self.edge_width)
        return near - state.new_tensor(offsets)

    def compute_edge_features(self, state: Tensor, boundary: Tensor) -> Tensor:
        """Return the differences that the edge rows weight, shaped (samples, side, features)."""
        near = self.gather_edge_inputs(state, boundary)
        return torch.einsum("bsi,ski->bsk", near, state.new_tensor(self.edge_basis))

    def forward(self, state: Tensor, boundary: Tensor, forcing: Tensor | None = None) -> Tensor:
        """Return the correction to `state` per unit of time, shaped (samples, fields, *grid)."""
        inputs = self.build_network_input(state, forcing).to(self.dtype or state.dtype)
        rate: Tensor = self.network(inputs).movedim(-1, 1).to(state.dtype)
        if self.edges is None:
            return rate
        weights = self.edges * state.new_tensor(self.edge_gain)
        terms: Tensor = compute_edge_terms(
            weights, self.compute_edge_features(state, boundary), state.shape[-1], torch
        )
        return rate + terms

    @torch.no_grad()
    def rescale_weights(self, old: Scales) -> None:
        """Convert weights that were learned with the scales `old` to the network's scales."""
        new = self.network.scales
        if self.edges is not None:
            ratios = old.rate / new.rate * (new.jump / old.jump)[: len(new.rate)]
            self.edges.mul_(float(ratios.mean()))
        self.network.rescale_weights(old)

    @torch.no_grad()
    def record_increment(self, levels: int | None = None) -> Step:
        """Return dt times this correction, as a step on a state of `levels` time levels."""
        layout, graph = self.layout, Graph(self.layout.grid.dims)
        levels = levels or layout.levels
        inputs = [graph.add_leaf("input", c) for c in range(self.channel_count)]
        inputs += self.coefficients.record_into(graph) if self.coefficients else []
        inputs += [parameter.record_leaf(graph) for parameter in self.ranged]
        changes = [layout.dt * rate for rate in self.network.record_rates(inputs)]
        if self.extension:
            changes += [graph.wrap_constant(0.0)] * (self.channel_count - layout.fields)
            layout = replace(layout, grid=self.extension.rate.grid, edge_datum=())
        assignments, outputs = graph.extract_assignments(changes)
        step = replace(layout, assignments=assignments, outputs=outputs, levels=levels)
        if self.edges is None:
            return step
        rows = layout.dt * self.edge_gain * self.edges.cpu().numpy() @ self.edge_basis[:, None]
        for side in (0, 1):
            if layout.grid.axes[0].has_dirichlet_node(side):
                rows[side, :, 0] = 0
        unread = (levels - layout.levels) * layout.fields * self.edge_width
        rows = np.insert(rows, [-layout.fields] * unread, 0, axis=-1)
        edges = tuple(tuple(tuple(map(tuple, field)) for field in side) for side in rows.tolist())
        return replace(step, edges=edges)
