"""A learned limiter: one small network, shared by all waves, adds to the MC limiter's slope.

It reads a wave's strengths at the nearby faces as shares of their total, its Courant number, and
how the wave speeds change there. None of these has a unit. It is odd in the strengths and reads
them in upwind order, so the scheme keeps the law's mirror symmetry, and no mass crosses a wall.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, pairwise

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from mfpl.backends.backend import get_run_backend
from mfpl.backends.runner import Runner
from mfpl.discretization import TINY, Wave, WaveScheme, apply_mc_limiter
from mfpl.evaluation import LIMITED, build_classical_solver
from mfpl.ir import Array, Operand, Value
from mfpl.networks import ACTIVATIONS, FADE_END, FADE_START, Batch, CorrectionModel
from mfpl.settings import Cnn
from mfpl.solvers import ExplicitSolver, Solver

# These bring the inputs and the output to sizes near 1.
SIGN_GAIN, SHARE_GAIN, SPREADING_GAIN, OUTPUT_GAIN = 4.0, 3.0, 10.0, 0.2
# Jumps in Courant number, as fractions of the largest in training, between which the network fades
# in. Smooth flow and the ripples behind a shock lie below them, and get the MC limiter alone.
SMOOTH, DISCONTINUOUS = 0.003, 0.012
# The wave speeds' net fall over the sum of their jumps is 0 at a contact, and near 1 at a shock.
SHOCK_COMPRESSION, SHOCK_GAIN = 0.5, 4.0
NONLINEAR = 8.0  # of the nearby strengths' sum, per unit of the jumps in Courant number


class LearnedLimiter(CorrectionModel):
    """The wave scheme `scheme`, with a network's output added to the MC limiter."""

    def __init__(self, scheme: WaveScheme, base: Solver, cnn: Cnn, seed: int, seen: float) -> None:
        """Initialize the weights from `seed`, so that the limiter starts out equal to MC.

        `seen` is the largest jump in Courant number in training; beyond it, the network fades out.
        """
        super().__init__(base)
        self.scheme, self.activation, self.radius = scheme, cnn.activation, cnn.kernel // 2
        self.seen = max(seen, 1e-12)
        across = base.grid.dims - 1
        sizes = [
            cnn.kernel + 3 + 2 * across,
            *[cnn.channels] * (cnn.layers - 1),
            cnn.kernel + across,
        ]
        self.widths, counts = sizes[1:], [(i + 1) * o for i, o in pairwise(sizes)]
        weights = np.random.default_rng(seed).normal(0, 0.5, sum(counts))
        weights[-counts[-1] :] = 0
        self.weights = nn.Parameter(torch.tensor(weights))
        self.description = f"a learned limiter of {len(weights)} weights, with convex limiting"
        self._runners: dict[tuple[int, DTypeLike], Runner] = {}

    def build_solver(self) -> Solver:
        return self._record_solver(self.weights.tolist())

    def build_fallback(self, lf: Solver) -> Solver:
        return build_classical_solver(self.scheme.equation, LIMITED, lf.grid, lf.dt)

    def compute_rollouts(self, batch: Batch, weights: Array, dtype: DTypeLike = float) -> Array:
        """Return compiled rollouts of `batch` per row of `weights`, shaped (rows, *targets)."""
        state, targets = batch.state.numpy(), batch.targets
        samples = len(weights) * len(state)
        if (runner := self._runners.get((samples, dtype))) is None:
            backend = replace(get_run_backend(), dtype=dtype)
            runner = self._record_solver(None).build_runner(samples, backend=backend)
            self._runners[samples, dtype] = runner
        parameters = weights.repeat(len(state), 0)
        if batch.forcing is not None:
            parameters = np.hstack([np.tile(batch.forcing.numpy(), (len(weights), 1)), parameters])
        frames = np.empty((samples, targets.shape[1] + 1, *state.shape[1:]), dtype)
        steps = range(targets.shape[1])
        states = np.concatenate([state] * len(weights))
        runner.advance_state(states, steps, None, frames, float(batch.time[0]), parameters)
        return frames[:, 1:].reshape(len(weights), *targets.shape)

    def compute_residuals(self, batch: Batch) -> Tensor:
        return (
            torch.tensor(self.compute_rollouts(batch, self.weights.numpy(force=True)[None])[0])
            - batch.targets
        )

    def _record_solver(self, numbers: list[float] | None) -> Solver:
        """Return the solver with the weights `numbers` as constants.

        If `numbers` is None, the weights are run-time parameters that follow the equation's own.
        """
        scheme = replace(self.scheme, limiter=partial(self._limit_wave, numbers))
        return ExplicitSolver(self.description, scheme.build_step(self.base.dt))

    def _limit_wave(self, numbers: list[float] | None, wave: Wave, ratio: Value) -> Value:
        """Return the limited strength of `wave`: MC's plus the network's. `ratio` is dt / dx."""
        graph, own = ratio.graph, wave.strength
        leaves = (graph.add_leaf("parameter", k) for k in count(len(self.scheme.equation.forcing)))
        weights: Iterator[Operand] = leaves if numbers is None else iter(numbers)
        others = [wave.get_upwind_strength(k) for k in range(-self.radius, self.radius + 1) if k]
        size = sum(map(abs, others), abs(own) + TINY).materialize_value()
        sign = (SIGN_GAIN * ((own + wave.get_upwind_strength(-1)) * (1.0 / size))).clip(-1, 1)
        share = (SHARE_GAIN * (sign * (1.0 / size))).materialize_value()
        x = [strength * share for strength in (own, *others)]
        x += [
            2 * (abs(wave.speed) * ratio) - 1,
            (SPREADING_GAIN * (wave.speed_difference * ratio)).clip(-2, 2),
        ]
        x.append((SPREADING_GAIN / 2 * (wave.speed_jump * ratio)).minimum(2))
        terms = [(strength - own).materialize_value() for strength in others]
        # All terms vanish on a uniform slope, so no weights turn a rarefaction into a staircase.
        terms.insert(0, size.minimum(sum(map(abs, terms[1:]), abs(terms[0]))) * sign)
        for b in (b for b in range(len(graph.here)) if b != wave.axis):
            bend = own.apply_stencil(b, {-1: 1, 0: -2, 1: 1})
            slope = own.apply_stencil(b, {-1: -1, 1: 1})
            x += [(bend * share).clip(-3, 3), (SHARE_GAIN * (abs(slope) * (1.0 / size))).minimum(3)]
            terms.append(bend)
        for layer, width in enumerate(self.widths):
            x = [
                (
                    ACTIVATIONS[self.activation](y.materialize_value()) if layer else y
                ).materialize_value()
                for y in x
            ]
            x = [
                sum((y * next(weights) for y in x), graph.wrap_constant(next(weights)))
                for _ in range(width)
            ]
        products = [weight * term for weight, term in zip(x, terms, strict=True)]
        jump = wave.speed_jump * ratio / self.seen
        fade_in = (jump - SMOOTH) / (DISCONTINUOUS - SMOOTH)
        fade_factor = fade_in.minimum((FADE_END - jump) / (FADE_END - FADE_START)).clip(0, 1)
        if not self.scheme.law.scalar:  # a sharpened shock emits oscillations on any grid
            compression = -wave.expansion / (wave.speed_jump + TINY)
            fade_factor = fade_factor * (SHOCK_GAIN * (SHOCK_COMPRESSION - compression)).clip(0, 1)
        half = apply_mc_limiter(wave, ratio) + fade_factor * graph.combine_linearly(
            [OUTPUT_GAIN] * len(x), products
        )
        return _clip_to_envelope(half, wave, ratio, fade_factor * size)


def _clip_to_envelope(half: Value, wave: Wave, ratio: Value, size: Value) -> Value:
    """Return `half` clipped to the bounds in which a linear wave's total variation cannot grow.

    So no weights amplify noise. The bounds widen by up to `size` where the wave speeds jump, which
    a small disturbance never makes them do.
    """
    courant = (abs(wave.speed) * ratio).clip(0.01, 0.99)
    ahead, behind = wave.strength / (1 - courant), wave.get_upwind_strength(-1) / courant
    low = ahead.maximum(behind).minimum(0.0)
    high = ahead.minimum(behind).maximum(0.0)
    slack = size * (NONLINEAR * (wave.speed_jump * ratio)).minimum(1.0)
    return half.maximum(low - slack).minimum(high + slack)
