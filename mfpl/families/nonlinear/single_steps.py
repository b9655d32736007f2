"""Turn windows of several steps into single steps whose loss has the same gradient."""

import torch
from torch import Tensor

from mfpl.networks import Batch, Correction, MultiFidelity


def split_into_steps(
    model: MultiFidelity,
    correction: Correction,
    batch: Batch,
    scale: Tensor,
    count: int,
    generator: torch.Generator,
) -> Batch:
    """Return a batch of up to `count` single steps, drawn from the rollouts of `batch`.

    Each step's target is its output minus its share of the window's defects. The shares are the
    defects, propagated back through the later steps by the chain rule. `scale` is the typical
    defect per field.
    """
    with torch.enable_grad():
        moves = list(model.iterate_rollout(batch, correction))
        defects = torch.stack([m.new - m.target for m in moves if m.target is not None])
        adjoints = torch.autograd.grad((defects / scale).square().sum(), [m.new for m in moves])
    shares = torch.cat(adjoints) * scale**2
    # They get the size that an even error per step would have, also where the rollout is unstable.
    per_step = _compute_rms(defects / scale) / batch.mean_steps
    shares = shares * per_step / (_compute_rms(shares / scale) + 1e-300)
    targets = torch.cat([m.new for m in moves]) - shares
    states = torch.cat([m.state for m in moves])
    boundaries = torch.cat([m.boundary for m in moves])
    times = torch.cat([batch.time + k * model.base.dt for k in range(len(moves))])
    kept = torch.randperm(len(states), generator=generator)[:count]
    steps = (states, targets[:, None], boundaries[:, None], times)
    state, target, boundary, time = (tensor.detach()[kept] for tensor in steps)
    forcing = None if batch.forcing is None else batch.forcing.repeat(len(moves), 1)[kept]
    return Batch(state, target, boundary, time, forcing)


def _compute_rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
