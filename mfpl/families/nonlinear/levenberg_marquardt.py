"""Levenberg-Marquardt on mini-batches, for networks with activations."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from mfpl.backends.threads import map_in_threads
from mfpl.families.nonlinear.jacobian import compute_jacobian
from mfpl.networks import OTHER_WEIGHTS, Batch, Correction, MultiFidelity

FEWEST_ROWS = 1024  # of the Jacobian; many small steps gain more than a few exact ones
PARTS = 2  # of the rows, each for a thread; fixed, so that results repeat on any machine
TRIES = 6
MAX_WEIGHTS = 2500  # beyond this an iteration takes seconds


def _count_rows(weights: int) -> int:
    """Return the number of Jacobian rows to sample for a network of `weights` weights."""
    return max(FEWEST_ROWS, 3 * weights // 2)


def estimate_memory(weights: int) -> int:
    """Return the number of floats that a fit of `weights` weights holds in memory.

    They are five square matrices and three copies of the Jacobian.
    """
    return weights * (5 * weights + 3 * _count_rows(weights))


@dataclass
class LevenbergMarquardt:
    """A Levenberg-Marquardt fit of `correction` to single time steps.

    `state` belongs to the optimizer, so that checkpoints store it.
    """

    model: MultiFidelity
    correction: Correction
    scale: Tensor  # of the defect, per field
    decay: float  # of the weights, relative to the loss
    state: dict[str, Tensor]

    @torch.no_grad()
    def __call__(self, batch: Batch, memory: float, generator: torch.Generator) -> None:
        """Update the weights by one iteration on `batch`, sampling nodes with `generator`.

        The curvature is a running sum, of which the fraction `memory` is carried over.
        """
        model, boundary = self.model, batch.boundaries[:, 0]
        expected = batch.targets[:, 0] - model.apply_base(
            batch.state, boundary, batch.time, batch.forcing
        )

        def compute_defects() -> Tensor:
            return (
                model.compute_increment(batch.state, boundary, self.correction, batch.forcing)
                - expected
            )

        if not (present := compute_defects()).isfinite().all():
            return
        scale = self.scale * self._estimate_defect_scale(batch, present / self.scale)
        loss = (present / scale).square().sum()
        curvature, gradient = self._linearize_loss(batch, present, scale, generator)
        parameters = list(self.correction.parameters())
        start = parameters_to_vector(parameters)
        # Scale the penalty by the least loss so far, so that the loss it causes cannot raise it.
        least = self.state["least"] = loss.minimum(self.state.get("least", loss))
        penalty = self.decay * least * self._build_prior()
        curvature += penalty.diag()
        curvature += memory * self.state.get("curvature", torch.zeros(()))
        gradient += penalty * start
        damping = self.state.get("damping", curvature.new_tensor(1e-3))
        for _ in range(TRIES):
            damped = curvature.clone()
            damped.diagonal().add_(damping * curvature.diag().mean())
            factor, failed = torch.linalg.cholesky_ex(damped)
            if not failed:
                weights = start - torch.cholesky_solve(gradient[:, None], factor)[:, 0]
                _assign_parameters(parameters, weights)
                if (compute_defects() / scale).square().sum() + penalty @ (
                    weights**2 - start**2
                ) < loss:
                    damping = damping / 1.5
                    break
            damping = damping * 4
        else:
            _assign_parameters(parameters, start)
        self.state.update(curvature=curvature, damping=damping.clamp(1e-12, 1e2))

    def _estimate_defect_scale(self, batch: Batch, defects: Tensor) -> Tensor:
        """Return the relative size of `defects` that is typical at each sample's parameters.

        Dividing by it weights all parts of a parameter range equally.
        """
        ones = defects.new_ones(len(defects), *[1] * (defects.ndim - 1))
        if batch.forcing is None or not (ranged := self.correction.ranged):
            return ones
        columns = torch.stack(
            [ones.flatten(), *(p.normalize_value(batch.forcing[:, p.index]) for p in ranged)], 1
        )
        sizes = (defects.flatten(1).square().mean(1) + 1e-200).log() / 2
        typical = columns @ (torch.linalg.pinv(columns) @ sizes)
        return (typical - typical.mean()).exp().view_as(ones)

    def _build_prior(self) -> Tensor:
        """Return the relative decay factor of each of the correction's weights, as one vector."""
        own = self.correction.network.build_weight_decay()
        every = self.correction.parameters()
        return parameters_to_vector(own.get(p, torch.full_like(p, OTHER_WEIGHTS)) for p in every)

    def _linearize_loss(
        self, batch: Batch, defects: Tensor, scale: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the Gauss-Newton matrix and gradient, from nodes sampled by size of `defects`."""
        base, defects = self.correction.layout, defects / scale
        chance = defects.square().sum(1).sqrt().cpu()
        chance = (chance + chance.mean() + 1e-300) * torch.tensor(~base.grid.get_dirichlet_mask())
        count = _count_rows(sum(p.numel() for p in self.correction.parameters())) // base.fields
        chance = (count * chance / chance.sum()).clamp(max=1)
        chosen = torch.rand(chance.shape, generator=generator, dtype=chance.dtype) < chance
        where = chosen.to(defects.device).nonzero(as_tuple=True)
        weight = (chance[chosen] ** -0.5).to(defects.device)[:, None]
        factors = base.dt * weight / scale.flatten(1)[where[0]]
        residuals = defects.movedim(1, -1)[where] * weight
        patches = self._extract_patches(batch)[where].movedim(1, -1)
        edges = self._build_edge_jacobian(batch, where, factors)

        def process_part(k: int) -> tuple[Tensor, Tensor]:
            rows = compute_jacobian(self.correction.network, patches[k::PARTS], factors[k::PARTS])
            rows = (rows if edges is None else torch.cat([edges[k::PARTS], rows], 2)).flatten(0, 1)
            return _compute_gram(rows), (rows.T @ residuals[k::PARTS].flatten())

        curvatures, gradients = zip(*map_in_threads(process_part, PARTS), strict=True)
        return torch.stack(curvatures).sum(0), torch.stack(gradients).sum(0)

    def _extract_patches(self, batch: Batch) -> Tensor:
        """Return each node's network inputs, shaped (samples, *grid, channels, *taps)."""
        patches = self.correction.build_network_input(batch.state, batch.forcing)
        for axis in range(1, patches.ndim - 1):
            patches = patches.unfold(axis, 2 * self.correction.network.radius + 1, 1)
        return patches

    def _build_edge_jacobian(
        self, batch: Batch, where: tuple[Tensor, ...], factors: Tensor
    ) -> Tensor | None:
        """Return the Jacobian by the edge weights at the nodes `where`, or None without edge rows.

        It is multiplied by `factors`, and shaped (nodes, fields, edge weights).
        """
        correction, state = self.correction, batch.state
        if (edges := correction.edges) is None:
            return None
        samples, nodes = where
        depth = torch.stack([nodes, state.shape[-1] - 1 - nodes], 1)
        row = (depth[..., None] == torch.arange(edges.shape[2], device=nodes.device)).to(edges)
        features = correction.compute_edge_features(state, batch.boundaries[:, 0])[samples]
        gains = torch.diag_embed(factors * edges.new_tensor(correction.edge_gain.ravel()))
        return torch.einsum("ngf,nsr,nsk->ngsfrk", gains, row, features).flatten(2)


def _compute_gram(rows: Tensor) -> Tensor:
    """Return `rows.T @ rows`; on the CPU with NumPy, which computes only one triangle."""
    return torch.from_numpy((a := rows.numpy()).T @ a) if rows.is_cpu else rows.T @ rows


def _assign_parameters(parameters: list[torch.nn.Parameter], vector: Tensor) -> None:
    for parameter, part in zip(
        parameters, vector.split([p.numel() for p in parameters]), strict=True
    ):
        parameter.copy_(part.view_as(parameter))
