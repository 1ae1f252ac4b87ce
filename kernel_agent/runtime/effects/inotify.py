"""Linux's queue of file events. An event is queued before its system call returns."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterator

MODIFY, ATTRIB, CLOSE_WRITE, CLOSE_NOWRITE = 0x2, 0x4, 0x8, 0x10
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, IS_FOLDER = 0x4000, 0x40000000
_ONLY_FOLDER, _DONT_FOLLOW = 0x1000000, 0x2000000
_HEADER = struct.Struct("iIII")


class Inotify:
    """Watches folders for the events in a mask.

    If the system has no inotify, or has reached its limit, `add` returns False.
    """

    def __init__(self, mask: int) -> None:
        self._mask = mask | _ONLY_FOLDER | _DONT_FOLLOW
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._descriptor = -1
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, path: str, folder: str) -> bool:
        """Watch `path`, and report its events under the name `folder`. Returns whether it can."""
        if self._descriptor < 0:
            return False
        watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), self._mask)
        if watch >= 0:
            self._folders[watch], self._watches[folder] = folder, watch
        return bool(watch >= 0)

    def remove(self, folder: str) -> None:
        # A folder keeps its watch when it is renamed, and may be known by its new name already.
        watch = self._watches.pop(folder, -1)
        if self._folders.get(watch) == folder:
            del self._folders[watch]
            self._libc.inotify_rm_watch(self._descriptor, watch)

    def drain(self) -> Iterator[tuple[str, str, int]]:
        """The folder, name and mask of each event so far."""
        if self._descriptor < 0:
            return
        for _ in range(64):  # A limit, so that a busy writer cannot keep us here.
            try:
                data = os.read(self._descriptor, 1 << 16)
            except BlockingIOError:
                return
            at = 0
            while at < len(data):
                watch, mask, _cookie, length = _HEADER.unpack_from(data, at)
                at += _HEADER.size + length
                if mask & OVERFLOW:
                    yield "", "", mask
                elif length and watch in self._folders:
                    name = os.fsdecode(data[at - length : at].rstrip(b"\0"))
                    yield self._folders[watch], name, mask

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
