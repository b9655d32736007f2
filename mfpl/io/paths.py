"""Expand a path setting into a list of files."""

import glob
import re
from os.path import expanduser
from pathlib import Path


def expand_paths(given: object) -> list[Path]:
    """Return the distinct paths in `given`: a file, a glob pattern, or a list of them.

    An entry that matches nothing is kept, so that the caller can report it.
    """
    names = given if isinstance(given, list | tuple) else [given] if given else []
    paths = []
    for name in (expanduser(str(name)) for name in names):
        paths += (
            [name]
            if Path(name).exists()
            else sorted(glob.glob(name), key=_build_natural_key) or [name]
        )
    return list(dict.fromkeys(map(Path, paths)))


def _build_natural_key(name: str) -> str:
    """Return a sort key for `name` that orders digits by value, so that s2 precedes s10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
