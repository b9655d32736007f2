"""Write one time step as loops.

The code reads `before`, writes `after` and keeps intermediate values in `work`. The caller puts the
next Dirichlet values into `after`, the coordinates and arrays into the first planes of `work`, the
parameters into `p`, and sets `first` whenever `work` is fresh. Only an adaptive step reads `dt`.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from mfpl.backends.codegen import boundaries
from mfpl.backends.codegen.writer import CodeWriter, Plane, Span
from mfpl.ir import CLOCKS, SHORTEST, SLOWEST, Assignment, Read, Step


def write_step[Code: CodeWriter](code: Code, step: Step, coordinates: bool = False) -> Code:
    """Emit the loops of `step` into `code`, and return `code`.

    With `coordinates`, their work planes are reserved even if the step does not read them.
    """
    before, after = ([Plane(name, c) for c in range(step.channels)] for name in ("before", "after"))
    code.allocate_planes(step.grid.dims + len(step.arrays) if step.positional or coordinates else 0)
    if step.substepping:
        _write_substeps(code, step, before, after)
        return code
    advanced = _write_inner(code, step, before, after)
    writer = _Writer(code, step, before, after, advanced)
    writer.write_scalars()
    writer.write_setup()
    writer.write_passes()
    if step.levels > 1:
        _write_copy(code, after[step.fields :], before)
    return code


def write_dirichlet_values(code: CodeWriter, formula: Step) -> CodeWriter:
    """Emit stores of the pointwise `formula` to the Dirichlet nodes of `after`; return `code`."""
    after = [Plane("after", f) for f in range(formula.fields)]
    writer = _Writer(code, formula, [], after)
    everything = [i for i, a in enumerate(formula.assignments) if a.op != "coordinate"]
    writer.write_scalars()
    for face in boundaries.list_dirichlet_faces(code, formula.grid):
        writer.write_assignments(
            [i for i in everything if i not in formula.plan.scalars], face, keep=False
        )
    return code


def write_margin(code: CodeWriter, margin: Step) -> CodeWriter:
    """Emit code that evaluates the pointwise step `margin` on `before`, and return `code`.

    Its first output is stored in the first plane of `after`.
    """
    code.allocate_planes(code.dims)
    before = [Plane("before", f) for f in range(margin.fields)]
    writer = _Writer(code, margin, before, [Plane("after", 0)])
    writer.write_scalars()
    writer.write_setup()
    writer.write_passes()
    return code


def _write_inner(
    code: CodeWriter, step: Step, before: list[Plane], after: list[Plane]
) -> list[Plane]:
    """Emit the inner steps, which alternate between two sets of planes; return the final set."""
    if step.inner is None:
        return []
    fields, inner = step.fields, step.inner
    even = code.allocate_planes(fields)
    odd = code.allocate_planes(fields)
    source, target = ([p._replace(offset=name) for p in even] for name in ("source", "target"))
    writer = _Writer(code, inner, source, target, prefix="u", time="inner_t")
    writer.write_scalars(timed=False)
    writer.write_setup()
    _write_copy(code, even, before)
    with code.loop_over_range("n", step.repeats):
        code.declare_integer("source", f"{fields} * plane * ({code.dialect.odd.format('n')})")
        code.declare_integer("target", f"{fields} * plane - source")
        if inner.has_operation("time"):
            code.declare_real("inner_t", f"t + n * {code.format_number(inner.dt)}")
        for f, plane in enumerate(target if step.grid.computed < step.grid.size else ()):
            fraction = f"(n + 1) * {code.format_number(1 / step.repeats)}"
            boundaries.write_between(code, step.grid, plane, (before[f], after[f]), fraction)
        writer.write_scalars(timeless=False)
        writer.write_passes()
    return odd if step.repeats % 2 else even


def _write_substeps(code: CodeWriter, step: Step, before: list[Plane], after: list[Plane]) -> None:
    """Emit the loop of adaptive sweeps, which alternate between `after` and work planes.

    `left` holds each sweep's remaining time divided by dx.
    """
    assert step.substepping is not None
    sweeps, dx, call = step.substepping.sweeps, step.grid.axes[0].dx, code.dialect.format_call
    states = (after, code.allocate_planes(step.fields))
    (speeds,) = code.allocate_planes(1)
    writers, free, most = [], code.work_planes, code.work_planes
    for k, own in enumerate(sweeps):
        for name, part, new in (
            ("a", step.substepping.speed, [speeds]),
            ("s", own, states[1 - k % 2]),
        ):
            # The parts reuse the same work planes, unless they keep coefficients there.
            code.work_planes = most if step.positional else free
            writers.append(_Writer(code, part, states[k % 2], new, (), f"{name}{k}v", f"now{k}"))
            writers[-1].write_scalars(timed=False)
            writers[-1].write_setup()
            most = code.work_planes = max(most, code.work_planes)
    _write_copy(code, after, before)
    left = [
        code.declare_variable(f"left{k}", f"dt / {code.format_number(dx)}")
        for k in range(len(sweeps))
    ]
    ratio, fastest = (code.declare_variable(name, "dt") for name in ("ratio", "fastest"))
    with code.loop_while_positive(left[-1]):
        goal = code.format_number(0.0)
        for k, courant in enumerate(step.substepping.courants):
            speed, sweep = writers[2 * k : 2 * k + 2]
            if step.has_operation("time"):
                code.declare_real(f"now{k}", f"t + dt - {code.format_number(dx)} * {left[k]}")
            speed.write_scalars(timeless=False)
            speed.write_passes()
            code.write_store(fastest, code.format_number(SLOWEST))
            code.write_maximum(fastest, speeds, boundaries.get_full_box(code))
            stable = code.declare_real(
                f"stable{k}", f"{left[k]} - {code.format_number(courant)} / {fastest}"
            )
            gaining = code.declare_real(
                f"gaining{k}", f"{code.format_number(1 - SHORTEST)} * {left[k]}"
            )
            reach = code.declare_real(f"reach{k}", call("minimum", stable, gaining))
            goal = code.declare_real(f"goal{k}", call("maximum", reach, goal))
            code.write_store(ratio, f"{left[k]} - {goal}")
            code.write_store(left[k], goal)
            sweep.write_scalars(timeless=False)
            sweep.write_passes()
        if len(sweeps) % 2:
            _write_copy(code, *states)


def _write_copy(code: CodeWriter, targets: Sequence[Plane], sources: Sequence[Plane]) -> None:
    with code.loop_over_nodes(boundaries.get_full_box(code)):
        for target, source in zip(targets, sources, strict=False):
            code.write_store(code.format_access(target), code.format_access(source))


class _Writer:
    """The code emitter for one step's assignments, from the planes `old` to the planes `new`.

    `prefix` distinguishes their variable names from another step's; `time` names the time variable.
    """

    def __init__(
        self,
        code: CodeWriter,
        step: Step,
        old: Sequence[Plane],
        new: Sequence[Plane],
        advanced: Sequence[Plane] = (),
        prefix: str = "v",
        time: str = "t",
    ) -> None:
        self.code, self.step, self.plan = code, step, step.plan
        self.old, self.new, self.prefix, self.time = old, new, prefix, time
        self.here = (0,) * code.dims
        given = [Plane("work", k) for k in range(code.dims + len(step.arrays))]
        leaves = {
            "input": old,
            "advanced": advanced,
            "coordinate": given,
            "array": given[code.dims :],
        }
        self.planes = {
            i: leaves[a.op][a.index] for i, a in enumerate(step.assignments) if a.op in leaves
        }
        self._assign_planes()
        self._loaded: dict[Read, str] = {}

    def _assign_planes(self) -> None:
        """Allocate a plane for each value that is read outside the loop that computes it."""
        assignments = self.step.assignments

        def allocate_missing(
            values: Sequence[int],
        ) -> None:  # contiguous, as a matrix's loop requires
            missing = [i for i in values if i not in self.planes and i not in self.plan.scalars]
            self.planes |= zip(missing, self.code.allocate_planes(len(missing)), strict=True)

        for rows in (rows for group in self.plan.passes for rows in group.matrices):
            allocate_missing(list(dict.fromkeys(j for j, _ in assignments[rows[0]].reads)))
            allocate_missing(rows)
        for group in (*self.plan.setup, *self.plan.passes):
            read = {j for i in group.members for j, _ in assignments[i].reads}
            allocate_missing(sorted(read - set(group.members)))
        allocate_missing(
            sorted({j for a in assignments if a.op == "stage" for j, _ in a.reads[1:]})
        )

    def write_scalars(self, timeless: bool = True, timed: bool = True) -> None:
        """Emit the spatially uniform assignments.

        `timeless` includes those that are constant in time, and `timed` the others.
        """
        late: set[int] = set()
        for i in self.plan.scalars:
            a = self.step.assignments[i]
            if a.op in CLOCKS or any(j in late for j, _ in a.reads):
                late.add(i)
            if (timed if i in late else timeless) and not self._is_constant(i):
                self.code.declare_real(f"{self.prefix}{i}", self._format_assignment(i))

    def write_setup(self) -> None:
        """Emit the time-independent passes, which run only when `first` is set."""
        for group in self.plan.setup:
            with self.code.write_if("first"):
                self.write_assignments(
                    group.members,
                    boundaries.get_computed_box(self.code, self.step.grid, group.extent),
                )

    def write_passes(self) -> None:
        """Emit the passes of one time step, with their ghost nodes and one-sided rows."""
        code, step = self.code, self.step
        for i, a in enumerate(step.assignments):
            if a.op == "input":
                self._write_ghost_nodes(i)
        for group in self.plan.passes:
            box = boundaries.get_computed_box(code, step.grid, group.extent)
            for rows in group.matrices:
                self._write_matrix(rows, box)
            if group.members:
                self.write_assignments(group.members, box)
            for i, a in ((i, step.assignments[i]) for i in group.members):
                if a.op == "stage":
                    if step.grid.computed < step.grid.size:
                        ends = (self.old[a.index], self.new[a.index])
                        fraction = code.format_number(a.value)
                        boundaries.write_between(code, step.grid, self.planes[i], ends, fraction)
                    self._write_ghost_nodes(i)
        boundaries.write_edges(code, step, self.old, self.new)

    def write_assignments(self, members: Sequence[int], box: list[Span], keep: bool = True) -> None:
        """Emit one loop over `box` that computes the assignments with the indices `members`.

        Outputs are always stored; with `keep`, so are the other values that have a plane.
        """
        code, self._loaded = self.code, {}
        with code.loop_over_nodes(box):
            for i in members:
                name = code.declare_real(f"{self.prefix}{i}", self._format_assignment(i))
                self._loaded[i, self.here] = name
                if keep and i in self.planes:
                    code.write_store(code.format_access(self.planes[i]), name)
            for plane, i in zip(self.new, self.step.outputs, strict=False):
                if i in members:
                    code.write_store(code.format_access(plane), f"{self.prefix}{i}")

    def _write_ghost_nodes(self, i: int) -> None:
        """Emit code that fills the ghost nodes of assignment `i`, an input or a stage."""
        a, code = self.step.assignments[i], self.code
        gradients = [
            code.format_access(self.planes[j])
            if j in self.planes
            else self._format_read((j, shift))
            for j, shift in a.reads[1:]
        ]
        field, needed = a.index % self.step.fields, self.plan.needed[i]
        boundaries.write_ghosts(code, self.step, self.planes[i], field, needed, gradients)

    def _write_matrix(self, rows: Sequence[int], box: list[Span]) -> None:
        """Emit the dense assignments `rows` over `box`."""
        assignments = [self.step.assignments[i] for i in rows]
        reads = assignments[0].reads
        taps = [shift for j, shift in reads if j == reads[0][0]]
        numbers = [(a.value, *a.weights) for a in assignments]
        self.code.write_matrix(self.planes[rows[0]], self.planes[reads[0][0]], taps, numbers, box)

    def _is_constant(self, i: int) -> bool:
        return self.step.assignments[i].op == "sum" and not self.step.assignments[i].reads

    def _format_assignment(self, i: int) -> str:
        """Return the expression of assignment `i`, after emitting the statements that it needs."""
        a = self.step.assignments[i]
        if a.op == "time":
            return self.time
        if a.op == "ratio":
            return "ratio"
        if a.op == "parameter":
            return self.code.format_element("p", str(a.index))
        if a.op in ("stage", "keep"):
            return self._format_read(a.reads[0])
        if a.op == "mean":
            return self._write_mean(a, f"{self.prefix}{i}")
        return self._format_pointwise(a, self._format_read)

    def _format_pointwise(self, a: Assignment, format_read: Callable[[Read], str]) -> str:
        if a.op != "sum":
            return self.code.dialect.format_call(a.op, *map(format_read, a.reads))
        terms = []
        for weight, members in a.group_by_weight():
            signed = (f"{'+' if added else '-'} {format_read(read)}" for added, read in members)
            inner = " ".join(signed).removeprefix("+ ")
            terms.append((weight, f"({inner})" if len(members) > 1 else inner))
        return self.code.format_sum(terms, a.value)

    def _write_mean(self, a: Assignment, name: str) -> str:
        """Write the loops of a midpoint rule, and return the expression of its result."""
        code = self.code
        inputs = list(map(self._format_read, a.reads))
        total = code.declare_variable(f"{name}_total", code.format_number(0.0))
        with ExitStack() as loops:
            for k in (k for k, width in enumerate(a.weights) if width):
                loops.enter_context(code.loop_over_range(f"q{k}", a.index))
                spacing = a.weights[k] / a.index
                terms = [(1, inputs[k]), (spacing, f"q{k}")]
                inputs[k] = code.format_sum(terms, (spacing - a.weights[k]) / 2)
            for j, part in enumerate(a.integrand):
                code.declare_real(
                    f"{name}_{j}",
                    inputs[part.index]
                    if part.op == "input"
                    else self._format_pointwise(part, lambda read: f"{name}_{read[0]}"),
                )
            code.write_store(total, f"{total} + {name}_{len(a.integrand) - 1}")
        return code.format_sum([(a.index ** -sum(map(bool, a.weights)), total)])

    def _format_read(self, read: Read) -> str:
        """Return the variable or literal that holds `read`, emitting its load on first use."""
        i, shift = read
        if self._is_constant(i):
            number = self.code.format_number(self.step.assignments[i].value)
            return f"({number})" if number.startswith("-") else number
        if i in self.plan.scalars:
            return f"{self.prefix}{i}"
        if read not in self._loaded:
            where = "".join(f"_{'mp'[s > 0] if s else ''}{abs(s)}" for s in shift)
            value = self.code.format_access(self.planes[i], shift)
            self._loaded[read] = self.code.declare_real(f"{self.prefix}{i}{where}", value)
        return self._loaded[read]
