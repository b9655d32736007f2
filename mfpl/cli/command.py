"""Argument parsing and error handling shared by all commands."""

import argparse
import gc
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mfpl.errors import BlowUpError, InputError
from mfpl.validation import DASHES


def parse_assignments(settings: Sequence[str], flag: str) -> dict[str, float | list[float]]:
    """Return the values by name of `settings` such as NAME=0.3 or NAME=0.3,0.6 for `flag`."""
    found: dict[str, float | list[float]] = {}
    for setting in settings:
        name, _, text = setting.translate(DASHES).partition("=")
        try:
            values = [float(value) for value in text.split(",")]
        except ValueError:
            raise InputError(f"write {flag} as NAME=0.3 or NAME=0.3,0.6, not {setting!r}") from None
        found[name.strip()] = values if len(values) > 1 else values[0]
    return found


def build_parser(name: str, text: str | None) -> argparse.ArgumentParser:
    """Return an argument parser for `python -m mfpl.<name>`, with the description `text`."""
    formatter = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(
        f"python -m mfpl.{name}", description=text, formatter_class=formatter
    )


@contextmanager
def exit_on_errors() -> Iterator[None]:
    """Turn expected failures and signals into one line and a non-zero exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.raiseExceptions = False  # a reader such as `head` may exit before the run ends
    gc.set_threshold(100_000)  # imports and compilation make many objects and little garbage
    try:
        yield
    except (InputError, BlowUpError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory. {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
