"""Decide whether two written files hold the same, where their bytes differ."""

import gzip
import re
import sqlite3
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

from kernel_agent.export.comparison.images import same_pixels
from kernel_agent.export.comparison.outputs import Comparison, Mismatch

_LARGEST = 200_000_000
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".tif", ".tiff", ".bmp")
_MARKUP = (".svg", ".html", ".htm")
_PDF_DATES = re.compile(rb"/(Creation|Mod)Date \([^)]*\)|/ID \[[^\]]*\]")
_OFFICE_DATES = "docProps/core.xml"


def mismatch(before: Path, now: Path, comparison: Comparison, prefix: str) -> Mismatch | None:
    """How two files differ, ignoring the dates that their formats embed.

    `prefix` is what a path in the scratch copy has in front of the original's.
    """
    differs = Mismatch("its contents")
    try:
        if max(before.stat().st_size, now.stat().st_size) > _LARGEST:
            return differs
        old, new = before.read_bytes(), now.read_bytes()
        suffix = before.suffix.lower()
        if old.startswith(b"\x1f\x8b"):
            old, new = gzip.decompress(old), gzip.decompress(new)
        if suffix in _PICTURES:
            same, differs = same_pixels(old, new), Mismatch("its contents", whole=(old, new))
        elif old.startswith(b"%PDF"):
            same = _PDF_DATES.sub(b"", old) == _PDF_DATES.sub(b"", new)
        elif old.startswith(b"PK\x03\x04"):
            same = _members(before) == _members(now)
        elif old.startswith(b"SQLite format 3"):
            return comparison.text("a row", _dump(before), _dump(now))
        elif old == new:
            same = True
        else:
            compare = comparison.markup if suffix in _MARKUP else comparison.text
            return compare("a line", old.decode(), new.decode().replace(prefix, ""))
    except (OSError, ValueError, EOFError, zlib.error, zipfile.BadZipFile, sqlite3.Error):
        return differs
    return None if same else differs


def _members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name != _OFFICE_DATES}


def _dump(path: Path) -> str:
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        return "\n".join(database.iterdump())
