"""Copy a file just before a cell changes it, while the host is still behind with its own copies."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

from ..stamps import Stamp, is_folder, stamp


class Backups:
    """One cell's copies, joined in one temporary file that the host reads and deletes."""

    def __init__(self, root: str, options: dict[str, Any]) -> None:
        self._root = root
        self._max_file, self._max_total = options["max_file"], options["max_total"]
        self._seen: set[str] = set(options["copied"])
        self._file: IO[bytes] | None = None
        self._name = ""
        self._copies: dict[str, tuple[Stamp, int]] = {}
        """The stamp of each file, and where its copy starts."""

    def keep(self, path: str, *, with_contents: bool = False) -> set[str]:
        """Copy the file at this relative path, unless the cell has been at it before.

        Returns the paths that were read for that.
        """
        found, read = stamp(self._root + path), set()
        if with_contents and is_folder(found):
            with suppress(OSError):
                for name in os.listdir(self._root + path):
                    read |= self.keep(f"{path}/{name}", with_contents=True)
        if path in self._seen:
            return read
        self._seen.add(path)
        if found is not None and stat.S_ISREG(found.mode) and found.size <= self._max_file:
            with suppress(OSError):  # Undo then says that there is no copy.
                self._copy(path, found)
            read.add(path)
        return read

    def pass_over(self, paths: Iterable[str]) -> None:
        """Take no copy at these paths from now on, since what will be there is the cell's."""
        self._seen.update(paths)

    def _copy(self, path: str, found: Stamp) -> None:
        if self._file is None:
            descriptor, self._name = tempfile.mkstemp(prefix="kernel-agent-backups-")
            # Unbuffered, so that a fork of the kernel has nothing to flush into it.
            self._file = open(descriptor, "wb", buffering=0)  # noqa: SIM115
        start = self._file.tell()
        if start + found.size <= self._max_total:
            with open(self._root + path, "rb", buffering=0) as source:
                shutil.copyfileobj(source, self._file)
            if self._file.tell() == start + found.size and stamp(self._root + path) == found:
                self._copies[path] = (found, start)

    def finish(self) -> dict[str, Any] | None:
        if self._file is None:
            return None
        self._file.close()
        return {"file": self._name, "copies": self._copies}
