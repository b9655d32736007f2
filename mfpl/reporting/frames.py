"""Draw a simulation from its NetCDF file: a picture, or an animation."""

from pathlib import Path

import h5netcdf
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from mfpl.reporting.page import use_plot_style
from mfpl.storage import replace_atomically

FRAMES, NODES = 100, 1000  # drawn, at most


@use_plot_style()
def plot_simulation(source: Path, target: Path, fields: tuple[str, ...], signature: str) -> None:
    """Plot the `fields` of the first sample in the NetCDF file `source` to the file `target`.

    A .gif is an animation; other formats show space and time in 1D, and the last time otherwise. A
    third axis is sliced through its middle. `signature` goes into the file's metadata.
    """
    with h5netcdf.File(source, "r") as file:
        names = file[fields[0]].dimensions[1:4]
        middle = [n // 2 for n in file[fields[0]].shape[4:]]
        limits = (FRAMES, *[NODES // (len(names) - 1) ** 2] * (len(names) - 1))
        thin = [
            slice(None, None, -(-file[n].shape[0] // most))
            for n, most in zip(names, limits, strict=True)
        ]
        t, x, *y = (file[name][index] for name, index in zip(names, thin, strict=True))
        values = [np.clip(file[field][(0, *thin, *middle)], -1e30, 1e30) for field in fields]
    moving = target.suffix.lower() == ".gif"
    figure = Figure((5 * len(fields), 3.8), layout="constrained")
    updates = []
    for ax, field, u in zip(
        figure.subplots(1, len(fields), squeeze=False)[0], fields, values, strict=True
    ):
        ax.set(title=field, xlabel=names[1])
        if moving and not y:
            ax.set_ylim(u.min() - 1e-12, u.max() + 1e-12)
            (line,) = ax.plot(x, u[0])
            updates.append(lambda k, u=u, line=line: line.set_ydata(u[k]))
            continue
        image = ax.pcolormesh(
            x, y[0] if y else t, u[-1].T if y else u, vmin=u.min(), vmax=u.max(), rasterized=True
        )
        updates.append(lambda k, u=u, image=image: image.set_array(u[k].T))
        ax.set_ylabel(names[2] if y else "t")
        figure.colorbar(image)

    def render_frame(k: int) -> Image.Image:
        figure.suptitle(f"t = {t[k]:.4g}")
        for update in updates:
            update(k)
        canvas.draw()
        figure.set_layout_engine("none")
        return Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB")

    canvas = FigureCanvasAgg(figure)
    kind = target.suffix.lower()[1:]
    with replace_atomically(target) as temporary:
        if moving:
            figure.set_dpi(80)
            first, *others = map(render_frame, range(len(t)))
            first.save(
                temporary,
                kind,
                save_all=True,
                append_images=others,
                duration=67,
                loop=0,
                comment=signature,
            )
        else:
            figure.suptitle(f"t = {t[-1]:.4g}" if y else "")
            figure.savefig(temporary, format=kind, metadata={"Creator": signature})
