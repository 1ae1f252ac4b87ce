"""Tell whether a file has changed: cheaply by its stamp, or reliably by its hash.

The host uses these too.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
from typing import NamedTuple


class Stamp(NamedTuple):
    """What the file system says of a file. A folder has its mode alone.

    Undo stores stamps as lists, so the fields keep their order.
    """

    mode: int
    size: int = 0
    mtime: int = 0
    ctime: int = 0
    inode: int = 0


def stamp(path: str | os.PathLike[str], *, follow_links: bool = False) -> Stamp | None:
    """The stamp of a file, link or folder. None if it is missing, or is a pipe or a device."""
    try:
        return stamp_from(os.stat(path, follow_symlinks=follow_links))
    except (OSError, ValueError):
        return None


def stamp_from(found: os.stat_result) -> Stamp | None:
    mode = found.st_mode
    if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        changed = found.st_ctime_ns
        if sys.platform == "win32":  # There, that is when the file was made.
            changed = max(changed, found.st_mtime_ns)
        # Twice as quick as `Stamp(...)`, which shows over thousands of files.
        return tuple.__new__(Stamp, (mode, found.st_size, found.st_mtime_ns, changed, found.st_ino))
    return Stamp(mode) if stat.S_ISDIR(mode) else None


def is_folder(found: Stamp | None) -> bool:
    return found is not None and stat.S_ISDIR(found.mode)


def size_and_time(path: str | os.PathLike[str]) -> str | None:
    """The part of a file's stamp that a copy of it shares, as `SIZE:MTIME`. Notebooks store it."""
    found = stamp(path, follow_links=True)
    return None if found is None or is_folder(found) else f"{found.size}:{found.mtime}"


def start_time(pid: int | str) -> str | None:
    """When a process began, as Linux counts it. Unlike its id, this is the same in a sandbox."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[19].decode()
    except (OSError, IndexError):
        return None


def digest(path: str | os.PathLike[str]) -> str | None:
    """The file's SHA-256, or None if it can't be read."""
    found = hashlib.sha256()
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a named pipe would wait for ever.
            return None
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            while piece := os.read(descriptor, 1 << 16):
                found.update(piece)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    return found.hexdigest()
