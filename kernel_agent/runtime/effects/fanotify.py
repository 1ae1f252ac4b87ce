"""Linux's other queue of file events, which says whether the reading process caused each one.

An ordinary user has it from Linux 5.13, though Docker's default profile refuses it. An event is
queued before its system call returns.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterator

from .inotify import (  # The two queues use the same bits.
    ATTRIB,
    CLOSE_WRITE,
    CREATE,
    DELETE,
    IS_FOLDER,
    MODIFY,
    MOVED_FROM,
    MOVED_TO,
    OVERFLOW,
)

_CLOEXEC, _NONBLOCK, _REPORT_FOLDER_AND_NAME = 0x1, 0x2, 0xC00
_ADD, _DONT_FOLLOW, _ONLY_FOLDER = 0x1, 0x4, 0x8
_ON_CHILDREN = 0x8000000
CHANGES = MODIFY | ATTRIB | CLOSE_WRITE | MOVED_FROM | MOVED_TO | CREATE | DELETE | IS_FOLDER
_AT_CWD, _AT_HANDLE_FID = -100, 0x200
_MAX_HANDLE_BYTES = 128
_EVENT = struct.Struct("I4xQ4xi12xI")
"""An event's length, mask and process, and the length of its folder's handle."""
_HANDLE_OFFSET = _EVENT.size + 4


class Fanotify:
    """Watches folders for the events in a mask. If the system can't, `add` returns False."""

    def __init__(self, mask: int) -> None:
        self._mask = mask | _ON_CHILDREN
        self._folders: dict[bytes, str] = {}
        self._descriptor = -1
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            if hasattr(self._libc, "fanotify_init") and hasattr(self._libc, "name_to_handle_at"):
                flags = _CLOEXEC | _NONBLOCK | _REPORT_FOLDER_AND_NAME
                self._descriptor = self._libc.fanotify_init(flags, 0)

    @property
    def works(self) -> bool:
        return self._descriptor >= 0

    def add(self, path: str, folder: str) -> bool:
        """Watch `path`, and report its events under the name `folder`. Returns whether it can."""
        name = os.fsencode(path)
        if not self.works or (handle := self._handle(name)) is None:
            return False
        self._folders[handle] = folder
        mask = ctypes.c_uint64(self._mask)
        flags = _ADD | _DONT_FOLLOW | _ONLY_FOLDER
        return bool(self._libc.fanotify_mark(self._descriptor, flags, mask, _AT_CWD, name) == 0)

    def _handle(self, name: bytes) -> bytes | None:
        """The bytes by which events name a folder."""
        for flags in (0, _AT_HANDLE_FID):  # Overlay file systems need the second.
            found = ctypes.create_string_buffer(8 + _MAX_HANDLE_BYTES)
            struct.pack_into("I", found, 0, _MAX_HANDLE_BYTES)
            mount = ctypes.byref(ctypes.c_int())
            if self._libc.name_to_handle_at(_AT_CWD, name, found, mount, flags) == 0:
                return found.raw[8 : 8 + struct.unpack_from("I", found)[0]]
        return None

    def drain(self) -> Iterator[tuple[str, int, bool]]:
        """The path and mask of each event so far, and whether this process caused it."""
        if not self.works:
            return
        own, encoding = os.getpid(), sys.getfilesystemencoding()
        for _ in range(64):
            try:
                data = os.read(self._descriptor, 1 << 16)
            except BlockingIOError:
                return
            # An overflow's event has no handle, so it is shorter than the others.
            end, padded = 0, data + bytes(_EVENT.size)
            while end < len(data):
                start = end
                length, mask, pid, handle_bytes = _EVENT.unpack_from(padded, start)
                end += length
                if mask & OVERFLOW:
                    yield "", OVERFLOW, False
                    continue
                name_at = start + _HANDLE_OFFSET + handle_bytes
                folder = self._folders.get(data[start + _HANDLE_OFFSET : name_at])
                if folder is not None:
                    name = data[name_at : data.index(0, name_at)].decode(
                        encoding, "surrogateescape"
                    )
                    yield folder[:-1] if name == "." else folder + name, mask, pid == own
        yield "", OVERFLOW, False  # A busy writer must not keep us here.
