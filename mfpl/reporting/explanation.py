"""What a linear scheme learned: its stencil, its modified equation, and how it treats each wave."""

import numpy as np

from mfpl.equations import Equation, Operator, compute_pde_symbol
from mfpl.ir import Array, Step
from mfpl.reporting.axes import add_legend, create_panels, set_log_scale
from mfpl.reporting.page import COLORS, Plot
from mfpl.reporting.summary import MODELS
from mfpl.reporting.tables import Cell, Table
from mfpl.stability import derive_modified_equation, spectrum

EXTRA_DEGREES = 4


def build_stencil_table(equation: Equation, steps: dict[str, Step]) -> Table:
    """Return a table of the stencil weights of the linear `steps` "lf" and "mf"."""
    fields = equation.field_names
    stencils = {name: steps[name].extract_stencil() for name in ("lf", "mf")}
    shifts = sorted(stencils["lf"].keys() | stencils["mf"].keys())
    offsets = sorted({shift[0] for shift in shifts})
    rows: list[list[Cell]] = []
    for name, stencil in stencils.items():
        for f, c in np.ndindex(len(fields), steps[name].channels):
            level, source = divmod(c, len(fields))
            for across in sorted({shift[1:] for shift in shifts}):
                weights = [
                    stencil[s][f, c] if (s := (k, *across)) in stencil else 0 for k in offsets
                ]
                label = f"{fields[f]} from {fields[source]}" + (
                    f", {level} step back" if level else ""
                )
                if any(weights):
                    where = "".join(
                        f", {axis.name} {k:+d}"
                        for axis, k in zip(steps[name].grid.axes[1:], across, strict=True)
                    )
                    rows.append([MODELS[name], label + where, *(float(w) or None for w in weights)])
    header = ["model", "new value", *(f"{k:+d}" for k in offsets)]
    return Table(
        "stencil", "The stencil", header, rows, "Weights of one whole step, by node offset."
    )


def build_modified_equation_table(
    equation: Equation, operator: Operator, steps: dict[str, Step]
) -> Table:
    """Return a table of the terms that each of the linear `steps` adds to `operator`."""
    degree, fields = equation.order + EXTRA_DEGREES // len(equation.axes), equation.field_names
    series = {name: derive_modified_equation(step, degree) for name, step in steps.items()}
    grid, dt = steps["lf"].grid, steps["lf"].dt
    rows: list[list[Cell]] = []
    for orders in sorted(series["lf"], key=sum):
        expected = operator.get(orders, np.zeros((len(fields),) * 2))
        noise = 1e-11 * grid.axes[0].dx ** sum(orders) / dt
        for f, g in np.ndindex(expected.shape):
            excess = [float(terms[orders][f, g] - expected[f, g]) for terms in series.values()]
            excess = [value if abs(value) > noise else 0.0 for value in excess]
            if expected[f, g] or any(excess):
                derivative = "".join(
                    axis.name * n for axis, n in zip(grid.axes, orders, strict=True)
                )
                term = f"{fields[g]}_{derivative}".rstrip("_") + f" in {fields[f]}_t"
                rows.append([term, float(expected[f, g]), *excess])
    header = ["term", "the equation", *(f"{MODELS[name]} adds" for name in steps)]
    note = "Each scheme solves the equation plus these terms: its truncation error, negated."
    return Table("modified_equation", "The modified equation", header, rows, note)


def plot_wave_response(operator: Operator, steps: dict[str, Step], band: Array) -> Plot:
    """Plot the dissipation, dispersion and error of `steps` against wavenumber times dx.

    `band` is the (low, high) range that the training data covered.
    """
    grid, dt = steps["mf"].grid, steps["mf"].dt
    angle = np.linspace(0, np.pi, 200)[1:]
    theta = np.pad(angle[:, None], [(0, 0), (0, grid.dims - 1)])
    rates = np.linalg.eigvals(compute_pde_symbol(operator, theta / grid.axes[0].dx))
    rate = rates[range(len(angle)), rates.imag.argmin(1)]
    exact = np.exp(rate * dt)
    factors = {"truth": exact}
    for name, step in steps.items():
        roots = np.linalg.eigvals(
            spectrum.compute_symbol(
                step.extract_stencil(), theta * step.grid.axes[0].dx / grid.axes[0].dx
            )
        )
        nearest = abs(roots - np.exp(rate * step.dt)[:, None]).argmin(1)
        factors[name] = roots[range(len(angle)), nearest].astype(complex) ** (dt / step.dt)

    figure, ((size, phase, error),) = create_panels(1, 3)
    for name, factor in factors.items():
        style = {
            "color": COLORS[name],
            "label": MODELS.get(name, "exact"),
            "ls": "--" if name == "truth" else "-",
            "lw": 3.5 if name == "mf" else 1.3,  # MF often lies under HF
        }
        size.plot(angle, abs(factor), **style)
        phase.plot(angle, abs(np.angle(factor)).round(9), **style)
        if name != "truth":
            error.plot(angle, abs(factor - exact) + 1e-16, **style)
    set_log_scale(error)
    titles = ("Dissipation: amplitude kept", "Dispersion: phase moved", "Error")
    for ax, title in zip((size, phase, error), titles, strict=True):
        ax.axvspan(band[0] - 0.01, band[1] + 0.01, color="#dfe8f1", zorder=0)
        ax.set(title=title, xlabel="wavenumber times dx", xlim=(0, np.pi))
    add_legend(figure, size)
    return Plot(
        "waves",
        "What one step of MF does to each wave. The training data covered the shaded band.",
        figure,
    )
