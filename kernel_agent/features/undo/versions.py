"""A path at one moment, a change to it, and how two such versions compare."""

import hashlib
import io
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from kernel_agent.runtime.stamps import Stamp, is_folder, stamp

Identity = tuple[int, int, int]


class Version(NamedTuple):
    """A file, link or folder as it was at one moment."""

    stamp: Stamp
    digest: str | None = None
    """Of a file's content or a link's target. None for a folder, or if no copy was taken."""


class Edit(NamedTuple):
    """One cell's change to one path. A version of None means that the path did not exist."""

    path: str
    old: Version | None
    new: Version | None
    time: float = 0.0
    """When the cell started."""


def identity(found: Stamp) -> Identity:
    """What a rename or a chmod leaves as it is."""
    return found.inode, found.size, found.mtime


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if stat.S_IFMT(one.stamp.mode) != stat.S_IFMT(other.stamp.mode):
        return False
    if one.digest and other.digest:
        return one.digest == other.digest
    return identity(one.stamp) == identity(other.stamp)


def is_same(one: Version | None, other: Version | None) -> bool:
    return same_content(one, other) and (one and one.stamp.mode) == (other and other.stamp.mode)


def has_content(version: Version | None) -> bool:
    return version is not None and not is_folder(version.stamp)


def open_content(path: str, found: Stamp) -> IO[bytes]:
    """A file's bytes, or a link's target. Never what a link points to."""
    if stat.S_ISLNK(found.mode):
        return io.BytesIO(os.fsencode(os.readlink(path)))
    flags = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
    return open(os.open(path, os.O_RDONLY | flags), "rb", buffering=0)


def version_at(root: Path, name: str, *like: Version | None) -> Version | None:
    """What is at a path, with its hash if that could equal the hash of one of `like`."""
    path = root / name
    if os.path.realpath(path.parent) != str(path.parent):
        return None  # What lies behind a link is another file.
    found = stamp(path)
    if found is None or is_folder(found):
        return found and Version(found)
    if any(side and side.digest and side.stamp.size == found.size for side in like):
        with suppress(OSError), open_content(str(path), found) as content:
            return Version(found, hashlib.file_digest(content, "sha256").hexdigest())  # type: ignore[call-overload]
    return Version(found)
