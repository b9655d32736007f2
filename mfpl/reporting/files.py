"""Which files of a report are mfpl's to replace."""

import base64
from collections.abc import Sequence
from pathlib import Path

from mfpl.storage import LISTING, claim_files


def claim_report(folder: Path, copies: Sequence[str] = ()) -> None:
    """Claim report.html and the files `copies` in `folder` for writing, as `claim_files` does.

    A report of the first release has no file listing, so its files are identified from its page.
    """
    page = folder / "report.html"
    listed = (folder / LISTING).exists() and page.name in (folder / LISTING).read_text(
        encoding="utf-8"
    )
    text = page.read_bytes() if page.is_file() and not listed else b""
    if b'<div id="verdict">' in text:
        tables = [
            p for p in folder.glob("tables/*.csv") if f'<table id="{p.stem}">'.encode() in text
        ]
        figures = [
            p for p in folder.glob("figures/*.png") if base64.b64encode(p.read_bytes()) in text
        ]
        shown = [
            *tables,
            *figures,
            *(p.with_suffix(".tex") for p in tables),
            *(p.with_suffix(".pdf") for p in figures),
        ]
        claim_files(
            folder, [page.name, *(p.relative_to(folder).as_posix() for p in shown)], is_own=True
        )
    claim_files(folder, [page.name, *copies])
