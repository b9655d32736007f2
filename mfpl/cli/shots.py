"""The work of `python -m mfpl.survey`: shots in batches, each kept until the output is whole."""

import argparse
import re
import shutil
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline
from tqdm import tqdm

from mfpl.backends.threads import get_thread_count
from mfpl.cli.command import parse_assignments
from mfpl.errors import InputError
from mfpl.io.acquisition import Geometry, read_geometry, read_wavelets
from mfpl.io.netcdf import write_traces
from mfpl.io.segy import SEGY, SEGY_TITLE, convert_to_microseconds, write_segy
from mfpl.ir import Array
from mfpl.schemes.file import read_scheme_content
from mfpl.schemes.scheme import load
from mfpl.schemes.survey.scheme import MAX_SAMPLES, SurveyScheme
from mfpl.schemes.survey.shots import sample_ricker
from mfpl.storage import compute_fingerprint, replace_atomically

SIGNATURE = "drawn by mfpl.survey"  # in a picture's metadata
SHOTS_PER_THREAD = 32
DIFFUSION_SAMPLES = 240


def run_survey(given: argparse.Namespace) -> None:
    """Compute and write the shots that the parsed command line `given` asks for."""
    _require_safe_outputs(given)
    scheme = load(given.run, given.model, dtype=given.dtype, device=given.device)
    if not isinstance(scheme, SurveyScheme):
        raise InputError(f"{given.run} has no point sources; run it with python -m mfpl.simulate")
    axes = list(scheme.medium.domain)
    geometry = read_geometry(given.geometry, axes, given.decimal)[_parse_slice(given.shots)]
    if not len(geometry.numbers):
        raise InputError(f"--shots {given.shots} selects none of the shots in {given.geometry}")
    times = _build_times(scheme, given.until, given.interval)
    interval = float(times[1])
    is_segy = given.output.suffix.lower() in SEGY
    if is_segy:
        convert_to_microseconds(interval, len(times))
    sample_wavelets = _read_wavelet_function(given, geometry, times, scheme.max_frequency)
    size = max(SHOTS_PER_THREAD * get_thread_count(), scheme.backend.batch_factor)
    batches = [geometry[first : first + size] for first in range(0, len(geometry.numbers), size)]

    def list_arguments(batch: Geometry) -> tuple[Array, Array, Array, float]:
        return batch.sources, sample_wavelets(batch), batch.receivers, interval

    for batch in batches:  # a bad position or wavelet must not wait for earlier shots
        scheme.build_shots(*list_arguments(batch), given.source, given.field)
    directory = given.output.with_name(f".{given.output.name}.shots")
    identity = (
        read_scheme_content(given.run)[1],
        given.model,
        given.dtype,
        given.source,
        given.field,
    )
    gathers: list[Array] = []
    with tqdm(total=len(geometry.numbers), unit="shot", leave=False, disable=None) as bar:
        for batch in batches:
            arguments = list_arguments(batch)
            digests = [sha256(np.array(x).tobytes()).hexdigest() for x in arguments]
            path = directory / f"{compute_fingerprint(identity, digests)}.npy"
            if not path.exists():
                traces = scheme.simulate_traces(*arguments, given.source, given.field)
                with replace_atomically(path) as temporary, temporary.open("wb") as file:
                    np.save(file, traces)
            gathers += list(np.load(path, mmap_mode="r", allow_pickle=False))
            bar.update(len(batch.numbers))
    field = given.field or scheme.fields[0]
    if is_segy:
        write_segy(given.output, geometry, interval, gathers)
    else:
        write_traces(given.output, field, axes, geometry, interval, gathers)
    if given.plot:
        from mfpl.reporting.survey_figures import save_gather

        save_gather(
            given.plot, gathers[0], times, f"{field}, shot {geometry.numbers[0]}", SIGNATURE
        )
    print(
        f"{given.output}: {len(gathers)} shot(s) of {len(gathers[0])} traces, each of {len(times)}"
        f" samples {interval:g} apart"
    )
    shutil.rmtree(directory)


def _require_safe_outputs(given: argparse.Namespace) -> None:
    if given.output.suffix.lower() not in (*SEGY, ".nc"):
        raise InputError(f"the output must be a .sgy or .nc file, not {given.output.name}")
    if given.plot and given.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot must be a .png, .pdf or .svg file, not {given.plot.name}")
    if given.output.exists() and not _is_own_output(given.output):
        raise InputError(f"mfpl.survey did not write {given.output}, and will not replace it")
    if given.plot and given.plot.exists() and SIGNATURE.encode() not in given.plot.read_bytes():
        raise InputError(f"mfpl.survey did not draw {given.plot}, and will not replace it")


def _is_own_output(path: Path) -> bool:
    """Return whether `path` holds this command's traces, and not, for example, a medium."""
    with path.open("rb") as file:
        start = file.read(2**16)
    return b"mfpl-traces" in start or SEGY_TITLE.encode("cp037") in start


def _parse_slice(text: str) -> slice:
    if not (match := re.fullmatch(r"(\d{0,9}):(\d{0,9})", text)):
        raise InputError(f"write --shots as START:STOP, such as 0:50, not {text!r}")
    return slice(*(int(end) if end else None for end in match.groups()))


def _build_times(scheme: SurveyScheme, until: float | None, interval: float | None) -> Array:
    """Return the sample times. A wave's default interval is round, about an eighth of a period."""
    until = scheme.medium.t_end if until is None else until
    if interval is None and scheme.max_frequency:
        exponent, fraction = divmod(np.log10(1 / (6 * scheme.max_frequency)), 1)
        interval = max(k for k in (1, 2, 4, 5) if k <= 10**fraction) * 10**exponent
    interval = until / DIFFUSION_SAMPLES if interval is None else interval
    if not (0 < interval <= until and until / interval < MAX_SAMPLES):
        raise InputError(
            f"--until must be 1 to {MAX_SAMPLES - 1} times a positive --interval, not {until:g} and"
            f" {interval:g}"
        )
    return interval * np.arange(int(until / interval + 1e-6) + 1)


def _read_wavelet_function(
    given: argparse.Namespace, geometry: Geometry, times: Array, max_frequency: float | None
) -> Callable[[Geometry], Array]:
    """Return a function for a batch's wavelets at `times`, with its delays and amplitudes."""
    curves: list[Callable[[Array], Array]]
    if given.wavelet.lower().startswith("ricker:"):
        peak = parse_assignments([given.wavelet.replace(":", "=")], "--wavelet").popitem()[1]
        if not (isinstance(peak, float) and 0 < peak <= 1 / (5 * times[1])):
            raise InputError(
                f"a Ricker wavelet's peak frequency must be positive, and at most a fifth of the"
                f" sampling rate {1 / times[1]:g}, not {peak}"
            )
        curves = [partial(sample_ricker, peak)]
    else:
        known, table = read_wavelets(Path(given.wavelet), given.decimal)
        if len(table) not in (1, count := geometry.sources.shape[1]):
            raise InputError(
                f"{given.wavelet} has {len(table)} wavelets; give 1, or one for each of a shot's"
                f" {count} sources"
            )
        curves = [_build_curve(known, row, times[1], bool(max_frequency)) for row in table]

    def sample_wavelets(batch: Geometry) -> Array:
        delayed = (times - batch.delays[..., None]).swapaxes(0, 1)
        values = np.stack([curve(t) for curve, t in zip(cycle(curves), delayed)], 1)
        return np.asarray(values * batch.amplitudes[..., None])

    return sample_wavelets


def _build_curve(
    times: Array, values: Array, interval: float, is_wave: bool
) -> Callable[[Array], Array]:
    """Return a wavelet's spline; or a piecewise linear rate's mean over each `interval`."""
    if not is_wave:  # the mean keeps the volume, however short a pulse is
        times = times + np.arange(len(times)) * 1e-12 * times[-1]  # a repeated time is a jump
        volume = make_interp_spline(times, values, 1).antiderivative()

        def average_rate(t: Array) -> Array:
            """A sample at either end of the run stands for half an interval."""
            edges = np.concatenate([t[:, :1], t[:, 1:] - interval / 2, t[:, -1:]], 1)
            return np.asarray(np.diff(volume(edges.clip(*times[[0, -1]]))) / np.diff(edges))

        return average_rate
    if (np.diff(times) == 0).any():
        raise InputError("a wavelet's times must not repeat")
    spline = make_interp_spline(times, values, min(5, len(times) - 1))
    return lambda t: np.nan_to_num(spline(t, extrapolate=False))
