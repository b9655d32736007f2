"""The teacher of a medium: the plain scheme on the medium's own cells, split where affordable."""

from dataclasses import replace

import numpy as np

from mfpl.evaluation import Benchmark, Teacher, TeacherSearch
from mfpl.families.media.arrays import refine_media
from mfpl.method import Method
from mfpl.settings import Fidelity
from mfpl.solvers import Solver

TEACHER_WORK = 6e11  # FLOPs
MAX_SPLIT = 3  # of a cell, per axis


class MediumTeacherSearch(TeacherSearch):
    """A search that splits the medium's cells as far as `TEACHER_WORK` allows.

    `choose_teacher` replaces `equation` by one whose media are `split` times finer.
    """

    split = 1

    def choose_teacher(self, fidelity: Fidelity) -> Teacher:
        if not self.equation.media:
            return super().choose_teacher(fidelity)
        work = self.frames.estimate_work(self.build_solver(self._get_method())) * self.samples
        power = len(self.equation.axes) + (1 if len(self.equation.fields) == 2 else 2)
        self.split = int(np.clip((TEACHER_WORK / work) ** (1 / power), 1, MAX_SPLIT))
        self.equation = refine_media(self.equation, self.split)
        method = self._get_method()
        solver = self.build_solver(method)
        cells = " x ".join(map(str, self.equation.medium_shape))
        description = f"{method}, on {cells} cells; {self.frames.count_steps(solver)} steps"
        return Teacher(solver, method, description, is_converged=True)

    def estimate_reference_error(
        self, teacher: Teacher, reference: Solver, test: Benchmark
    ) -> float:
        """Return the estimated error of `test`'s truth, assuming convergence at order 1.5.

        The second grid of the extrapolation also resolves the medium's own cells exactly.
        """
        if not self.equation.media:
            return super().estimate_reference_error(teacher, reference, test)
        own_cells = (slice(None, None, self.split),) * len(self.equation.axes)
        media = {name: values[own_cells] for name, values in self.equation.media.items()}
        equation = refine_media(replace(self.equation, media=media), 1 if self.split > 1 else 2)
        ratio = equation.medium_shape[0] / self.equation.medium_shape[0]
        method = replace(teacher.reference, refine=ratio * teacher.reference.refine)
        return self.extrapolate_error(equation, method, test, ratio, 1.5)

    def _get_method(self) -> Method:
        """Return LF's method at second order, refined to the cells of the current media."""
        refine = self.equation.medium_shape[0] / self.frames.grid.shape[0]
        return replace(self.lf_method, order=2, refine=refine, safety=0.9)
