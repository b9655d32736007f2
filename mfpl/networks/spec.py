"""Build the multi-fidelity model for an equation, scaled to its training data."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch

from mfpl.equations import Equation, evaluate_expression
from mfpl.errors import BlowUpError
from mfpl.ir import Array, Graph, Grid, Step
from mfpl.networks.correction import Correction, evaluate_coefficients
from mfpl.networks.custom_network import CustomNetwork
from mfpl.networks.flux_network import FluxNetwork
from mfpl.networks.model import Batch
from mfpl.networks.multi_fidelity import MultiFidelity
from mfpl.networks.network import Network, Scales
from mfpl.networks.node_network import NodeNetwork
from mfpl.networks.parameters import RangedParameter
from mfpl.settings import Cnn
from mfpl.solvers import EllipticSolver, Solver

ELLIPTIC_HEADROOM = 1.5  # the snapshots hold the fields' extremes, but not those of these names
GAIN = {"node": 3.0, "flux": 10.0}  # typical differences are this much smaller than the largest


@dataclass(frozen=True)
class ModelSpec:
    """The equation, base solver and network settings from which a model is built."""

    equation: Equation
    base: Solver  # what the correction is added to
    cnn: Cnn
    own: type | None = None  # the user's network, in place of `cnn`'s
    obeys_equation: bool = True

    def build_model(self, snapshots: Array, batch: Batch, seed: int) -> tuple[MultiFidelity, Array]:
        """Return a model with a zero correction, and the base's RMS defect per field on `batch`.

        `snapshots`, shaped (count, fields, *grid), define the training range.
        """
        base, graph = self.base, Graph(self.base.grid.dims)
        nothing = graph.extract_assignments([graph.wrap_constant(0.0)] * base.fields)
        layout = Step(
            base.grid, base.dt, *nothing, closure=base.steps[0].closure if base.steps else 1
        )
        reads_coefficients = self.cnn.form == "flux" and self.own is None
        coefficients = (
            _record_coefficients(self.equation, base.grid) if reads_coefficients else None
        )
        of_fields = _measure_channels(snapshots)
        datum = tuple(self._find_edge_datum(of_fields[0], side) for side in (0, 1))
        layout = replace(layout, edge_datum=datum)
        of_coefficients = _measure_channels(evaluate_coefficients(coefficients, layout, 1)[None])
        ranged = RangedParameter.list_for_equation(self.equation, logarithmic=True)
        others = np.hstack([of_coefficients, np.repeat([[0], [1], [1]], len(ranged), 1)])
        if extension := self._extension:
            forcing = None if batch.forcing is None else batch.forcing[:1].repeat(len(snapshots), 1)
            extended = extension.extend_state(torch.tensor(snapshots), torch, forcing).numpy()
            others = np.hstack([_measure_channels(extended[:, base.fields :]), others])
            others[1:, : len(extension.operators)] *= ELLIPTIC_HEADROOM

        def assemble_model(rate: Array) -> MultiFidelity:
            corrections = []
            for levels in dict.fromkeys((self.cnn.history, 1)):
                middle, half_range, jump = np.hstack([*[of_fields] * levels, others])
                network = self._build_network(
                    Scales(middle, half_range, jump, rate, len(ranged)), levels
                )
                corrections.append(
                    Correction(
                        network,
                        replace(layout, levels=levels),
                        self.equation.operator,
                        coefficients,
                        ranged,
                        extension,
                    )
                )
            return MultiFidelity(base, corrections)

        with torch.random.fork_rng([]), torch.no_grad():
            defects = assemble_model(np.ones(base.fields)).compute_defects(batch, None).numpy()
            defect = np.sqrt(np.mean(defects**2, axis=(0, 1, *range(3, defects.ndim))))
            if not np.isfinite(defect).all():
                raise BlowUpError(
                    "the LF scheme blows up between two snapshots; lower fidelity.lf.dt"
                )
            defect = np.maximum(defect, 1e-14 * of_fields[1])
            torch.manual_seed(seed)
            return assemble_model(defect / (batch.mean_steps * base.dt)), defect

    @property
    def _extension(self) -> EllipticSolver | None:
        """The base, if the network reads its elliptic names; they must not depend on the time."""
        base = self.base
        is_read = self.cnn.form == "flux" and self.own is None and self.cnn.history == 1
        is_steady = isinstance(base, EllipticSolver) and not base.source.has_operation("time")
        return cast(EllipticSolver, base) if is_read and is_steady else None

    def _find_edge_datum(self, middle: Array, side: int) -> tuple[float, ...]:
        """Return the uniform state that the one-sided rows at this end leave unchanged."""
        if self.base.grid.dims > 1:
            return tuple(middle.tolist())
        states = (self.equation.find_uniform_state(middle, end) for end in (side, None))
        return tuple(next((state for state in states if state is not None), middle).tolist())

    def _build_network(self, scales: Scales, levels: int) -> Network:
        base, cnn = self.base, self.cnn
        if self.own is not None:
            scales = replace(scales, rate=GAIN["flux"] * scales.rate)
            return CustomNetwork(scales, self.own, cnn.arguments, base.grid.shape)
        scales = replace(scales, rate=GAIN[cnn.form] * scales.rate)
        if cnn.form == "node":
            return NodeNetwork(scales, base.grid.dims, cnn)
        # A flux of the value alone cancels in a uniform state; a source of it does not.
        free = (bool(base.needs) or not self.obeys_equation, not self.obeys_equation)
        channels, conserved = levels * base.fields, self.equation.conserved
        if (extension := self._extension) and extension.has_potential:
            # A potential amplifies the long waves of a learned source, or of its own differences.
            conserved = self.equation.has_plain_sources
        elif extension:
            channels = extension.rate.fields
        return FluxNetwork(scales, channels, conserved, free, base.grid.dims, cnn)


def _measure_channels(values: Array) -> Array:
    """Return each channel's midpoint, half range and largest jump, shaped (3, channels).

    `values` is shaped (count, channels, *grid).
    """
    others = (0, *range(2, values.ndim))
    low = values.min(others)
    high = values.max(others)
    jumps = [abs(np.diff(values, axis=axis)).max(others) for axis in others[1:]]
    tiny = 1e-9 * np.maximum(abs(low), abs(high)) + 1e-100
    return np.array([(low + high) / 2, (high - low) / 2 + tiny, np.max(jumps, axis=0) + tiny])


def _record_coefficients(equation: Equation, grid: Grid) -> Step | None:
    """Return a step that outputs the spatially varying coefficients, or None if there are none."""
    if not equation.coefficients:
        return None
    graph = Graph(grid.dims)
    values = [
        evaluate_expression(
            c, lambda x: graph.add_leaf("coordinate", equation.axes.index(x)), graph.add_call
        )
        for c in equation.coefficients
    ]
    return Step(grid, 1.0, *graph.extract_assignments(values))
