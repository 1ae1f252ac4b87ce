"""Sort the file events of a workspace by the process that caused them, as far as Linux tells.

fanotify says only whether it was the kernel itself, which includes its C libraries. The events of
all other processes wait until the caller says who was running at the time.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

from . import inotify
from .fanotify import CHANGES, Fanotify

KERNEL, PROGRAMS, BACKGROUND, OTHERS = "kernel", "programs", "background", "others"
"""PROGRAMS is another process while a program of the cell ran, and BACKGROUND is one while a child
from an earlier cell did. With OTHERS, the kernel had no child that could write."""
_LEFT_OUT = (".git", "node_modules", "__pycache__")
"""Large folders in which the host follows no file."""
_MOVED = inotify.MOVED_FROM | inotify.MOVED_TO


class Origins:
    """Follows a workspace for as long as the kernel lives. Paths are relative to it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._events = Fanotify(CHANGES)
        # A queue of their own, so that a flood of reads can't push out a write.
        self._reads = Fanotify(inotify.CLOSE_NOWRITE)
        self._misses_reads = False
        self._own_reads: set[str] = set()
        """An empty path among these stands for an overflow."""
        self._unwatched: set[str] = set()
        self.reset()

    def reset(self) -> None:
        self.paths: dict[str, set[str]] = {o: set() for o in (KERNEL, PROGRAMS, BACKGROUND, OTHERS)}
        self.shared: set[str] = set()
        """Files that the kernel may have handed to a program, such as its standard output."""
        self.is_complete = self._events.works
        self._moved: dict[str, str] = {}
        """Who renamed each folder. Its contents have no events of their own."""
        self._made: dict[str, str] = {}
        """Who made each folder. Its first contents may have come before it was watched."""
        self._waiting: list[tuple[str, int]] = []

    @property
    def sees_all(self) -> bool:
        return self.is_complete and not self._unwatched

    def watch(self, folder: str) -> None:
        if not self._reads.add(self._root + folder, folder) and os.path.isdir(self._root + folder):
            self._misses_reads = True
        if self._events.add(self._root + folder, folder):
            self._unwatched.discard(folder)
        elif self._events.works and os.path.isdir(self._root + folder):
            self._unwatched.add(folder)

    def drain(self) -> None:
        """Empty the system's queue, which holds 16,384 events."""
        was_complete, self.is_complete = self.is_complete, False  # An interrupt would lose events.
        own = self.paths[KERNEL]
        for path, mask, is_own in self._events.drain():
            if mask & inotify.OVERFLOW:
                was_complete = False
            elif is_own and not mask & inotify.IS_FOLDER:
                own.add(path)
            elif is_own or path in self.shared:
                self._add(path, mask, KERNEL)
            elif mask != inotify.CLOSE_WRITE:  # A fork of the kernel closes files without writing.
                self._waiting.append((path, mask))
            if mask & inotify.IS_FOLDER and mask & (inotify.CREATE | inotify.MOVED_TO):
                self._watch_tree(path)
        self.is_complete = was_complete

    def _watch_tree(self, top: str) -> None:
        if os.path.basename(top) not in _LEFT_OUT:
            for folder, folders, _files in os.walk(self._root + top):
                self.watch(f"{folder[len(self._root) :]}/")
                folders[:] = [name for name in folders if name not in _LEFT_OUT]

    def settle(self, origin: str) -> None:
        """Put the events of other processes so far down to `origin`."""
        self.drain()
        for path, mask in self._waiting:
            self._add(path, mask, origin)
        self._waiting = []

    def _add(self, path: str, mask: int, origin: str) -> None:
        self.paths[origin].add(path)
        if mask & inotify.IS_FOLDER and mask & _MOVED:
            self._moved[path] = origin
        elif mask & inotify.IS_FOLDER and mask & inotify.CREATE:
            self._made[path] = origin

    def own_reads(self) -> list[str] | None:
        """The files that the kernel has read since the last call. None if that is not known.

        After a folder has moved, its events have the new name and the host's have the old one.
        """
        self.drain_reads()
        found, self._own_reads = self._own_reads, set()
        if "" in found or self._moved or self._misses_reads or not self._reads.works:
            return None
        return list(found)

    def drain_reads(self, except_for: Collection[str] = ()) -> None:
        for path, mask, is_own in self._reads.drain():
            if (is_own and path not in except_for) or mask & inotify.OVERFLOW:
                self._own_reads.add(path)

    def report(self) -> dict[str, Any]:
        return {
            "origins": {origin: list(paths) for origin, paths in self.paths.items()},
            "moved": self._moved,
            "made": self._made,
            "unwatched": list(self._unwatched) if self.is_complete else [""],
        }
