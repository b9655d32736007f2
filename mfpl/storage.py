"""Write files atomically, and never over files that mfpl did not write."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import platformdirs

from mfpl.errors import InputError

LISTING = ".mfpl-files"
KEY = "[0-9a-f]{24}"  # matches a result of `compute_fingerprint`


def get_cache_directory() -> Path:
    """Return the absolute cache directory: `MFPL_CACHE`, or the platform's user cache."""
    return Path(os.environ.get("MFPL_CACHE") or platformdirs.user_cache_dir("mfpl")).absolute()


def compute_fingerprint(*parts: object) -> str:
    """Return a hash of the plain data `parts` in 24 hex digits, the same in every process."""
    return sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:24]


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with replace_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def claim_files(folder: Path, names: Iterable[str], is_own: bool = False) -> None:
    """Add `names` to the listing of mfpl's files in `folder`, before they are written.

    Raise `InputError` if one exists and is not listed, unless `is_own` says that mfpl wrote it.
    """
    listing = folder / LISTING
    listed = set(listing.read_text(encoding="utf-8").splitlines()) if listing.exists() else set()
    new = [name for name in names if name not in listed]
    for path in (folder / name for name in new if not is_own):
        if os.path.lexists(path):
            raise InputError(
                f"mfpl did not write {path}, and will not replace it; move it, or choose"
                " another folder"
            )
    if new:
        write_text(listing, "\n".join(sorted({*listed, *new})) + "\n")


def list_cache_files() -> dict[Path, list[Path]]:
    """Return the files that mfpl wrote in the cache, by subdirectory."""
    patterns = {
        "kernels": rf"(mfpl_kernel|driver)_{KEY}/(.*\.nb[ci]|step\.py)",
        "trajectories": rf"{KEY}\.npz|[0-9a-f]{{2}}\.lock|\.{KEY}\.npz\.\w+\.part",
    }
    return {
        folder: [
            p for p in folder.rglob("*") if re.fullmatch(pattern, p.relative_to(folder).as_posix())
        ]
        for name, pattern in patterns.items()
        for folder in [get_cache_directory() / name]
    }
