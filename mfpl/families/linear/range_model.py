"""A linear correction whose weights are polynomials in the parameters that have ranges."""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch
from torch import nn

from mfpl.equations import Equation
from mfpl.ir import Graph
from mfpl.networks import (
    CorrectionModel,
    RangedParameter,
    build_centred_differences,
    list_box_shifts,
)
from mfpl.solvers import ExplicitSolver, Solver, add_steps

DEGREE = {1: 5, 2: 4, 3: 3}  # by the number of parameters
WIDEST = {1: 4, 2: 2, 3: 1}  # by the number of axes


class RangeStencil(CorrectionModel):
    """A linear correction whose stencil weights are polynomials in the ranged parameters.

    `weights` is shaped (fields, monomials, fields, differences).
    """

    def __init__(self, equation: Equation, base: Solver, radius: int) -> None:
        super().__init__(base)
        dims = base.grid.dims
        self.ranged = RangedParameter.list_for_equation(equation, logarithmic=False)
        self.radius = min(radius, WIDEST[dims])
        degree = DEGREE[len(self.ranged)]
        self.basis = build_centred_differences(self.radius, dims, equation.order)
        exponents = product(range(degree + 1), repeat=len(self.ranged))
        self.exponents = [powers for powers in exponents if sum(powers) <= degree]
        shape = (base.fields, len(self.exponents), base.fields, len(self.basis))
        self.weights = nn.Parameter(torch.zeros(shape, dtype=torch.float64))
        self.description = (
            f"a stencil of radius {self.radius}, of degree {degree} in the parameters"
        )

    def compute_monomials(self, scaled: list[Any]) -> list[Any]:
        """Return a monomial per entry of `exponents`, of the parameters `scaled` to [-1, 1]."""
        factors = (zip(scaled, powers, strict=True) for powers in self.exponents)
        return [
            prod((x for x, n in pairs for _ in range(n)), start=0 * scaled[0] + 1)
            for pairs in factors
        ]

    def build_solver(self) -> Solver:
        (base,), graph = self.base.steps, Graph(self.base.grid.dims)
        monomials = self.compute_monomials(
            [parameter.record_leaf(graph) for parameter in self.ranged]
        )
        stencils = np.tensordot(self.weights.numpy(force=True), self.basis, 1)
        taps, changes = list_box_shifts(self.radius, base.grid.dims), []
        for of_field in stencils.reshape(*stencils.shape[:3], -1):
            terms = [
                graph.combine_linearly(of_field[:, f, k], monomials)
                * graph.add_leaf("input", f).shift_by(tap)
                for f, (k, tap) in product(range(base.fields), enumerate(taps))
            ]
            changes.append(sum(terms[1:], terms[0]))
        assignments, outputs = graph.extract_assignments(changes)
        increment = replace(base, assignments=assignments, outputs=outputs)
        return ExplicitSolver(self.description, add_steps(base, increment))
