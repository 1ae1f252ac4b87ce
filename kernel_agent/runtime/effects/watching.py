"""Know what changes in a workspace, whoever writes it. The host runs this if it shares the disk.

Each folder is watched through inotify or, failing that, listed again each time.
"""

from __future__ import annotations

import os
import stat
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Optional

from ..stamps import Stamp, is_folder, stamp_from
from . import inotify
from .exclusions import ENVIRONMENT, IGNORED, VALUABLE, is_session

WATCHED_ENTRIES = 200_000
LISTED_ENTRIES = 20_000
STAMPED_AT_ONCE = 2_000
"""The scan only lists the files after these, which is ten times as quick as stamping them."""
UNSTAMPED = Stamp(stat.S_IFREG, -1)
"""Stands for the stamp of a file that has only been listed."""
_SCAN_SECONDS = 5
_CLOCK_LAG_NANOSECONDS = 20_000_000
_REMOVING = inotify.DELETE | inotify.MOVED_FROM
_NAMING = inotify.CREATE | inotify.MOVED_TO | _REMOVING


Changes = dict[str, tuple[Optional[Stamp], Optional[Stamp]]]
"""For each relative POSIX path, its stamps before and after. None means that it is absent."""


class Tree:
    """The stamps of a workspace's files, kept up to date so that changes can be listed.

    A folder's name is its relative path with a slash at the end, or empty for the root.
    """

    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self.excluded: set[str] = set()
        """Relative paths to leave out, with all that is under them."""
        self.unwatched: set[str] = set()
        """Folders that are unreadable, or past the limits."""
        self.repositories: set[str] = set()
        """The folders that have a `.git`, or had one when they were last looked at."""
        self._left_out: set[str] = set()
        """Entries that are not followed, but whose loss matters, such as `.git`."""
        self._may_have_lost = False
        self.added_folders: list[str] = []
        """Each folder as its tracking starts."""
        self._last_look = time.time_ns() - _CLOCK_LAG_NANOSECONDS
        self._stamps_left = STAMPED_AT_ONCE
        self._prefix = os.path.join(self.root, "")
        self._is_home = self.root == os.path.realpath(os.path.expanduser("~"))
        self._folders: dict[str, dict[str, Stamp]] = {}
        self._listed: set[str] = set()
        self._without_reads: set[str] = set()
        self._entries_left = {True: WATCHED_ENTRIES, False: LISTED_ENTRIES}
        """How many more entries may be tracked, by whether inotify watches their folder."""
        self._dirty: dict[tuple[str, str], int] = {}
        self.linked: dict[int, int] = {}
        """The inode and mtime of each file that has been seen with more than one name."""
        self._writes = inotify.Inotify(
            _NAMING | inotify.MODIFY | inotify.ATTRIB | inotify.CLOSE_WRITE
        )
        # A queue of their own, so that a flood of reads can't push out a write.
        self._reads = inotify.Inotify(inotify.CLOSE_NOWRITE)
        self._has_missed_reads = False

    def scan(self) -> None:
        """Record the workspace as it is now, nearest folders first."""
        self._track("", None, time.monotonic() + _SCAN_SECONDS)
        # The folders that cells make later get a limit of their own.
        self._entries_left = {True: WATCHED_ENTRIES, False: LISTED_ENTRIES}

    def close(self) -> None:
        self._writes.close()
        self._reads.close()

    @property
    def sees_all(self) -> bool:
        return not self.unwatched and not self._is_home

    def folders(self) -> dict[str, dict[str, Stamp]]:
        """The stamps in each folder, by name."""
        return self._folders

    def stamp_of(self, path: str) -> Stamp | None:
        """An entry's stamp as of the last `changes`. It is read now if the scan left it out."""
        folder, slash, name = path.rpartition("/")
        known = self._folders.get(folder + slash, {})
        if known.get(name) is UNSTAMPED:
            found = self._stamp_entry(folder + slash, name)
            if not isinstance(found, Stamp) or is_folder(found):
                return None
            known[name] = found
        return known.get(name)

    def _ignores(self, folder: str, name: str) -> bool:
        if IGNORED.fullmatch(name) or folder + name in self.excluded:
            return True
        return self._is_home and not folder and name.startswith((".", "Library", "AppData"))

    def _stamp_entry(self, folder: str, name: str) -> Stamp | bool | None:
        """An entry's stamp. None if it is missing, and False if it is never reported."""
        if self._ignores(folder, name):
            if name in VALUABLE:
                self._left_out.add(folder + name)
            return False
        path = self._prefix + folder + name
        try:
            status = os.lstat(path)
        except OSError:
            return None
        if (found := stamp_from(status)) is None:
            return None
        if stat.S_ISREG(found.mode):
            if status.st_nlink > 1:
                self.linked[found.inode] = found.mtime
            is_left_out = name.endswith(".ipynb") and is_session(path, found.size)
        else:
            marks = ENVIRONMENT if is_folder(found) else ()
            is_left_out = any(os.path.lexists(f"{path}/{mark}") for mark in marks)
        if is_left_out:
            self._left_out.add(folder + name)
            return False
        return found

    def _list(self, folder: str, limit: int) -> list[os.DirEntry[str]] | None:
        """A folder's entries. None if it is unreadable or has more than `limit`."""
        try:
            with os.scandir(self._prefix + folder) as entries:
                found = list(islice(entries, max(0, limit) + 1))
        except OSError:
            return None
        return found if len(found) <= limit else None

    def _track(self, top: str, changes: Changes | None, deadline: float = float("inf")) -> None:
        """Start tracking a folder and all below it, and note its entries as new."""
        queue = deque([top])
        while queue:
            folder = queue.popleft()
            if folder in self.unwatched or time.monotonic() > deadline:
                self.unwatched.add(folder)
                continue
            # Watch before listing, so that nothing falls between the two.
            path = self._prefix + folder
            watched = self._writes.add(path, folder)
            entries = self._list(folder, self._entries_left[watched])
            if entries is None:
                self._writes.remove(folder)
                self.unwatched.add(folder)
                continue
            if not watched or not self._reads.add(path, folder):
                self._without_reads.add(folder)
            if not watched:
                self._listed.add(folder)
            known = self._folders[folder] = {}
            self.added_folders.append(folder)
            may_skip_stamps = watched and changes is None
            for entry in entries:
                name = entry.name
                self._stamps_left -= 1
                if name == ".git":
                    self.repositories.add(folder)
                if may_skip_stamps and self._stamps_left < 0 and self._is_plain(folder, entry):
                    known[name] = UNSTAMPED
                elif isinstance(found := self._stamp_entry(folder, name), Stamp):
                    known[name] = found
                    if changes is not None:
                        _note_change(changes, folder + name, None, found)
                    if stat.S_ISDIR(found.mode):
                        queue.append(f"{folder}{name}/")
            self._entries_left[watched] -= len(known)

    def _is_plain(self, folder: str, entry: os.DirEntry[str]) -> bool:
        """Whether an entry is surely a regular file that is not ignored."""
        name = entry.name
        if name[0] == "." or name.endswith(".ipynb") or folder + name in self.excluded:
            return False
        return entry.is_file(follow_symlinks=False)

    def _untrack(self, top: str, changes: Changes) -> None:
        """Stop tracking a folder and all below it, and note its entries as gone."""
        queue = [top]
        while queue:
            folder = queue.pop()
            known = self._folders.pop(folder, {})
            self._entries_left[folder not in self._listed] += len(known)
            self._listed.discard(folder)
            self._writes.remove(folder)
            self._reads.remove(folder)
            for name, found in known.items():
                _note_change(changes, folder + name, found, None)
                if is_folder(found):
                    queue.append(f"{folder}{name}/")

    def is_quiet(self) -> bool:
        """Whether `changes` would surely find nothing. This is always quick."""
        events: dict[tuple[str, str], int] = {}
        for folder, name, mask in self._writes.drain():
            events[folder, name] = events.get((folder, name), 0) | mask
        for key, mask in events.items():
            if key[1] == ".git":
                self.repositories.add(key[0])
            if key[1] in VALUABLE and mask & (inotify.CREATE | inotify.MOVED_TO):
                self._left_out.add("".join(key))
            if mask & _REMOVING and (mask & inotify.IS_FOLDER or "".join(key) in self._left_out):
                self._may_have_lost = True
            if not self._ignores(*key):
                self._dirty[key] = self._dirty.get(key, 0) | mask
        return not self._dirty and not self._listed

    def changes(self) -> Changes:
        """What has changed since the last call."""
        changes: Changes = {}
        now = time.time_ns()
        self.is_quiet()
        dirty, self._dirty = self._dirty, {}
        if dirty.pop(("", ""), 0):  # The queue overflowed.
            self._rescan(changes)
        for folder in self._listed:
            listed = [entry.name for entry in self._list(folder, WATCHED_ENTRIES) or ()]
            for name in (*self._folders[folder], *listed):
                dirty.setdefault((folder, name), 0)
        written = set()
        for (folder, name), mask in sorted(dirty.items()):
            if folder in self._folders:
                self._refresh_entry(folder, name, bool(mask & _NAMING), changes)
            if mask & inotify.MODIFY:  # Two writes within one tick of the clock share a stamp.
                written.add(folder + name)
        self._last_look = now - _CLOCK_LAG_NANOSECONDS
        if self.linked:
            self._refresh_hard_links(changes)
        for path in [path for path, (old, new) in changes.items() if old == new]:
            new = changes[path][1]
            if path not in written or new is None or is_folder(new):
                del changes[path]
        return changes

    def lost(self) -> list[str]:
        """The valuable entries that are not followed, and have vanished since the last call."""
        if not self._may_have_lost and not self._listed:
            return []
        self._may_have_lost = False
        gone = [path for path in list(self._left_out) if not os.path.lexists(self._prefix + path)]
        self._left_out.difference_update(gone)
        return [path for path in gone if path not in self.excluded]

    def note_written(self, inodes: set[int]) -> None:
        """Note that these files were written by a name outside the workspace."""
        if inodes:
            for folder, known in self._folders.items():
                for name, found in known.items():
                    if found.inode in inodes:
                        self._dirty.setdefault((folder, name), 0)

    def _rescan(self, changes: Changes) -> None:
        self._untrack("", changes)
        self._track("", changes)
        for path, (old, new) in list(changes.items()):
            if old is UNSTAMPED and new is not None and new.ctime < self._last_look:
                del changes[path]

    def _refresh_hard_links(self, changes: Changes) -> None:
        """Look at the other names of each changed file, which get no events of their own."""
        changed = [new for _, new in changes.values() if new and new.inode in self.linked]
        if not changed:
            return
        inodes = {found.inode for found in changed}
        for folder, known in self._folders.items():
            for name, found in list(known.items()):
                if found.inode in inodes and folder + name not in changes:
                    self._refresh_entry(folder, name, False, changes)
                    old, new = changes.get(folder + name, (None, None))
                    if old and new and old._replace(ctime=0) == new._replace(ctime=0):
                        known[name] = old  # It has only gained a name.
                        del changes[folder + name]

    def _refresh_entry(self, folder: str, name: str, renamed: bool, changes: Changes) -> None:
        path, known = folder + name, self._folders[folder]
        old, new = known.pop(name, None), self._stamp_entry(folder, name)
        if not isinstance(new, Stamp) and new is not None:
            self._untrack(path + "/", {})
            return
        _note_change(changes, path, old, new)
        if new is not None:
            known[name] = new
        if is_folder(old) and (renamed or not is_folder(new)):
            self._untrack(path + "/", changes)
        if not is_folder(new):
            self.unwatched.discard(path + "/")
        elif path + "/" not in self._folders:
            self._track(path + "/", changes)

    def sees_reads(self, path: str) -> bool:
        """Whether `reads` would have told of a read of this file."""
        return not self._has_missed_reads and path[: path.rfind("/") + 1] not in self._without_reads

    def reads(self) -> set[str]:
        """The files that any process has read since the last call."""
        events = list(self._reads.drain())
        self._has_missed_reads = any(mask & inotify.OVERFLOW for _, _, mask in events)
        return {
            folder + name
            for folder, name, _ in events
            if name in self._folders.get(folder, ()) and not is_folder(self._folders[folder][name])
        }

    def file_effects(
        self, changes: Changes, reads: Iterable[str], audited: dict[str, list[str]]
    ) -> dict[str, list[str]]:
        """The files of an effects record, from these changes and reads and from audit events.

        An audited change is added only where this tree could not have seen it.
        """
        before = {path for path, (old, _) in changes.items() if old and not stat.S_ISDIR(old.mode)}
        after = {path for path, (_, new) in changes.items() if new and not stat.S_ISDIR(new.mode)}
        found = {"files_read": set(reads), "files_written": after, "files_deleted": before - after}
        unwatched = tuple(self.unwatched)
        for key, paths in found.items():
            for path in audited.get(key, ()):
                inside = path.startswith(self._prefix)
                if inside and self.sees_all and key != "files_read":
                    continue
                path = path.removeprefix(self._prefix).replace(os.sep, "/")
                parts = path.split("/")
                if any(map(IGNORED.fullmatch, parts)) or path in self.excluded:
                    continue
                hidden = self._is_home and self._ignores("", parts[0])
                if not inside or key == "files_read" or hidden or path.startswith(unwatched):
                    paths.add(path)
        found["files_read"] = {p for p in found["files_read"] if p in before or p not in changes}
        return {key: sorted(paths) for key, paths in found.items() if paths}


def _note_change(changes: Changes, path: str, old: Stamp | None, new: Stamp | None) -> None:
    changes[path] = (changes[path][0] if path in changes else old, new)
