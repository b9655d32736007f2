"""Traces as a differentiable torch function of the wavelets."""

from typing import Any

import torch
from torch import Tensor

from mfpl.schemes.survey.solver import Shots, TraceSolver


class _Traces(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, wavelets: Tensor, solver: TraceSolver, shots: Shots) -> Tensor:
        context.solver, context.shots = solver, shots
        return torch.from_numpy(solver.compute_traces(shots)).to(wavelets.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        found = context.solver.compute_gradient(context.shots, gradient.numpy(force=True))
        return torch.from_numpy(found).to(gradient.device), None, None


def trace_with_gradient(solver: TraceSolver, shots: Shots, wavelets: Tensor) -> Tensor:
    """Return the traces of `shots`, differentiable in `wavelets`, whose values `shots` holds."""
    traces: Tensor = _Traces.apply(wavelets.expand(shots.wavelets.shape), solver, shots)
    return traces
