"""Gather evidence of who wrote each file of the workspace during a cell. The host weighs it.

There are three sources, and all only listen: the system's file events where it gives their
origin, Python's audit events, and the command lines of the cell's programs.
"""

from __future__ import annotations

import io
import json
import os
import pathlib
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from .. import audit
from ..cell import Cell
from ..stamps import Stamp, stamp, start_time
from ..system import children_usage, has_children
from .origins import BACKGROUND, KERNEL, OTHERS, PROGRAMS, Origins

if TYPE_CHECKING:
    from .backups import Backups
    from .commands import Commands

_OPERATIONS_PER_DRAIN = 1_000
_MAX_STAMPS = 500
_START_TIME = start_time("self")
_LARGE_FILE_BYTES = 256_000
_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_PATH_TYPES = (str, pathlib.PosixPath, pathlib.WindowsPath)


class _Writers(audit.Subscriber):
    """The evidence of one cell. Paths are relative to the workspace unless it says otherwise."""

    def __init__(self, origins: Origins, options: dict[str, Any], source: str) -> None:
        super().__init__()
        self._source = source
        self._root = os.path.join(options["root"], "")
        self._origins = origins
        self._pid, self._began = os.getpid(), time.time_ns()
        self._lock = threading.RLock()
        self._until_drain = _OPERATIONS_PER_DRAIN
        self._real_folders: dict[str, str] = {}
        self._names: set[str] = set()
        """The variables that the cell's statements name."""
        self._appended: set[str] = set()
        self._rewritten: set[str] = set()
        """These two have the absolute paths that Python changed, as it was given them."""
        self._renamed: set[str] = set()
        self._moved_folders: tuple[str, ...] = ()
        """Both names of each folder that Python renamed. Stamps within them prove nothing."""
        self._databases: set[str] = set()
        self._backups: Backups | None = None
        if options["backups"]:
            from .backups import Backups

            self._backups = Backups(self._root, json.loads(options["backups"]))
        self._commands: Commands | None = None
        self._targets: set[str] = set()
        self._program_is_running = self._statement_ran_command = self._ran_unseen = False
        self._programs_ended = 0
        self._had_children, self._usage = has_children(), children_usage()

        origins.reset()
        for folder in json.loads(options["folders"]):
            origins.watch(folder)
        origins.settle(OTHERS)
        origins.own_reads()
        # These changes may have come after the host last looked.
        self._first_stamps = self._stamps(origins.paths[OTHERS])
        self._last_stamps: dict[str, Stamp | None] = {}
        origins.reset()
        self._in_use = set() if origins.sees_all else self._open_for_writing()
        """Without file events, the files that Python's running statement may write."""
        self._held = set(self._in_use)

    def on_error(self, error: Exception) -> None:
        """The operation goes ahead, and `errors` shows that the evidence is incomplete."""

    def _relative(self, path: str, *, follow: bool) -> str | None:
        """The path within the workspace, or None if it is outside."""
        folder, name = os.path.split(path.rstrip(os.sep))
        if name in (os.curdir, os.pardir) or (follow and os.path.islink(path)):
            real = os.path.realpath(path)
        else:
            if folder not in self._real_folders:
                self._real_folders[folder] = os.path.join(os.path.realpath(folder), "")
            real = self._real_folders[folder] + name
        if not real.startswith(self._root):
            return None
        return real[len(self._root) :].replace(os.sep, "/")

    def _both_names(self, paths: Iterable[str]) -> set[str]:
        """The paths in the workspace, and what those that are links point to."""
        return {
            name
            for path in paths
            for follow in (False, True)
            if (name := self._relative(path, follow=follow))
        }

    def _stamps(self, paths: Iterable[str]) -> dict[str, Stamp | None]:
        return {path: stamp(self._root + path) for path in islice(paths, _MAX_STAMPS)}

    def _open_for_writing(self) -> set[str]:
        """The workspace's files that the kernel has open for writing, where the system tells."""
        found = set()
        with suppress(OSError):
            for name in os.listdir("/proc/self/fd"):
                with suppress(OSError):
                    path = os.readlink(link := f"/proc/self/fd/{name}")
                    if path.startswith(self._root) and os.lstat(link).st_mode & 0o200:
                        found.add(path[len(self._root) :])
        return found

    # Python's own operations

    @property
    def _needs_stamps(self) -> bool:
        return not self._origins.sees_all and len(self._held) < _MAX_STAMPS

    def _count_operations(self, count: int) -> None:
        self._until_drain -= count
        if self._until_drain <= 0 and os.getpid() == self._pid:
            self._until_drain = _OPERATIONS_PER_DRAIN
            with self._lock:
                self._origins.drain()

    def _before_change(self, path: str, *, follow: bool, with_contents: bool = False) -> None:
        if os.getpid() != self._pid:  # A fork must not take events from the kernel's queue.
            return
        self._count_operations(1)
        needs_stamp = self._needs_stamps
        if (needs_stamp or self._backups) and (name := self._relative(path, follow=follow)):
            with self._lock:
                self._back_up(name, with_contents=with_contents)
                if needs_stamp:
                    is_known = name in self._held or name in self._targets
                    if not is_known and not name.startswith(self._moved_folders):
                        self._first_stamps[name] = stamp(self._root + name)
                    self._held.add(name)
                    self._in_use.add(name)
        if self._last_stamps and (name := self._relative(path, follow=follow)):
            self._last_stamps.pop(name, None)

    def _back_up(self, name: str, *, with_contents: bool) -> None:
        if self._backups is not None:  # Reading a file to copy it does not make it an input.
            self._origins.drain_reads()
            self._origins.drain_reads(self._backups.keep(name, with_contents=with_contents))

    def on_open(self, path: str, flags: int) -> None:
        if flags & audit.WRITE_FLAGS:
            is_append = flags & os.O_APPEND and not flags & os.O_TRUNC
            (self._appended if is_append else self._rewritten).add(path)
            self._before_change(path, follow=True)

    def accepts_new_files(self, folder: str) -> set[str] | None:
        return None if self._needs_stamps or self._last_stamps else set()

    def on_created(self, paths: list[str]) -> None:
        self._rewritten.update(paths)
        self._count_operations(len(paths))
        if self._backups is not None:
            self._backups.pass_over(path.removeprefix(self._root) for path in paths)

    def on_modify(self, path: str) -> None:
        self.on_open(path, os.O_RDWR)

    on_attributes = on_modify

    def on_database(self, path: str) -> None:
        self._databases.add(path)
        self.on_modify(path)

    def on_remove(self, path: str) -> None:
        self._rewritten.add(path)
        self._before_change(path, follow=False)

    def on_symlink(self, path: str) -> None:
        self.on_remove(path)
        self._real_folders.clear()

    def on_link(self, source: str, target: str) -> None:
        self.on_remove(target)

    def on_rename(self, source: str, target: str) -> None:
        self._renamed.update((source, target))
        self._before_change(source, follow=False, with_contents=True)
        self._rewritten.add(source)
        if not self._origins.sees_all and os.path.isdir(source):
            moved = tuple(f"{name}/" for name in self._both_names((source, target)))
            with self._lock:
                if len(self._held) < _MAX_STAMPS:
                    self._moved_folders += moved
                for name in [name for name in self._last_stamps if name.startswith(moved)]:
                    del self._last_stamps[name]
        self.on_symlink(target)

    def on_mkdir(self, path: str) -> None:
        self._rewritten.add(path)
        self._until_drain = 0  # So that the new folder is watched before its first file is made.

    # Statements and programs

    def on_exec(self, code: CodeType, caller: FrameType) -> None:
        if caller.f_code.co_name == "run_code" and os.getpid() == self._pid:
            self._names.update(code.co_names)
            with self._lock:
                self._end_statement()

    def _end_statement(self) -> None:
        self._settle()
        if self._program_is_running and sys.platform == "linux" and not has_children():
            self._program_is_running = bool(self._commands and self._commands.has_background_job)
        self._statement_ran_command = False
        if self._in_use and sys.platform == "linux":
            # If a file differs later from how Python left it, someone else has written it too.
            still_open = self._open_for_writing()
            self._last_stamps |= self._stamps(self._in_use - still_open)
            self._in_use = still_open

    def _settle(self) -> None:
        """Say who else could have caused the events since the last call."""
        usage, self._usage = self._usage, children_usage()
        # `multiprocessing` and C libraries start processes without an audit event.
        has_new_children = usage != self._usage or (not self._had_children and has_children())
        is_unseen = has_new_children and not self._statement_ran_command
        self._ran_unseen = self._ran_unseen or is_unseen
        if self._program_is_running or is_unseen:
            self._origins.settle(PROGRAMS)
            self._programs_ended = time.time_ns()
        else:
            self._origins.settle(BACKGROUND if self._had_children else OTHERS)

    def on_command(self, words: list[str], cwd: str) -> None:
        if os.getpid() != self._pid:
            return
        from .commands import Commands, targets, with_cell_script

        words = with_cell_script(words, self._source)
        with self._lock:
            self._settle()
            self._statement_ran_command = True
            self._origins.shared |= self._open_for_writing()
            self._commands = self._commands or Commands()
            if self._commands.add(words):
                self._program_is_running = True
                self._real_folders.clear()
                names = self._both_names(targets(words, cwd))
                self._targets |= names
                for name in names:
                    self._back_up(name, with_contents=True)

    # The report

    def finish(self, namespace: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            self._end_statement()
            self._real_folders.clear()
            if self._origins.sees_all:
                self._last_stamps = self._stamps(self._origins.paths[KERNEL])
            ended = time.time_ns()
            self._settle()  # A write just before those stamps must not pass for the cell's.
            backups, self._backups = self._backups, None
        found = self._origins.report()
        changed = self._appended | self._rewritten
        if not found["unwatched"]:  # The events tell of all but the first files in new folders.
            changed.difference_update(map(self._root.__add__, self._origins.paths[KERNEL]))
        audited = self._held | self._both_names(changed)
        values = [namespace.get(name) for name in self._names]
        had_programs = self._commands is not None or self._ran_unseen or self._had_children
        return found | {
            "reads": None if had_programs else self._origins.own_reads(),
            "audited": list(audited),
            "renamed": list(self._both_names(self._renamed)) if found["unwatched"] else [],
            "targets": list(self._targets),
            "only_targets": bool(
                self._commands and self._commands.are_targets_complete and not self._ran_unseen
            ),
            "commands": self._commands.text if self._commands else "",
            "values": [str(value)[-300:] for value in values if type(value) in _PATH_TYPES],
            "first_stamps": self._first_stamps,
            "last_stamps": self._last_stamps,
            "kernel": _START_TIME,
            "began": self._began,
            "ended": ended,
            "programs_ended": self._programs_ended,
            "appended": self._only_appended(),
            "buffered": sorted(set(self._buffered_files(values))),
            "read_only_programs": self._commands.read_only_programs() if self._commands else [],
            "backups": backups and backups.finish(),
        }

    def _only_appended(self) -> list[str]:
        """The large files that Python opened for appending and in no other way."""
        large = {}
        for path in self._appended:
            if (now := stamp(path, follow_links=True)) and now.size > _LARGE_FILE_BYTES:
                large[now.inode] = path
        if not large or self._programs_ended:
            return []
        for path in self._rewritten:
            if now := stamp(path, follow_links=True):
                large.pop(now.inode, None)
        return [name for path in large.values() if (name := self._relative(path, follow=True))]

    def _buffered_files(self, values: Iterable[Any]) -> Iterator[str]:
        """The files that the cell used and left open, whose buffers may hold unwritten data."""
        # Some other object, such as a CSV writer or a memory map, may hold the file.
        opened = (self._appended | self._rewritten) - self._databases
        if opened and (still_open := self._open_for_writing()):
            yield from self._both_names(opened) & still_open
        for file in values:
            if type(file) in _BUFFERED_FILES:
                with suppress(OSError, ValueError, AttributeError):
                    if not file.closed and file.writable() and isinstance(file.name, str):
                        link = f"/proc/self/fd/{file.fileno()}"
                        given = os.readlink(link) if os.path.islink(link) else file.name
                        if path := self._relative(os.path.abspath(given), follow=True):
                            yield path


_origins_by_root: dict[str, Origins] = {}
"""Sessions that share a kernel may have different workspaces."""
_writers: _Writers | None = None


def before(cell: Cell, options: dict[str, Any]) -> None:
    """`folders` and `backups` are JSON, since a message can't hold a name that is not UTF-8."""
    global _writers
    root = os.path.join(options["root"], "")
    if root not in _origins_by_root:
        _origins_by_root[root] = Origins(root)
    _writers = _Writers(_origins_by_root[root], options, cell.source)
    audit.subscribe(_writers)


def after(cell: Cell, options: dict[str, Any]) -> str:
    global _writers
    assert _writers is not None
    writers, _writers = _writers, None
    audit.unsubscribe(writers)
    cell.add_failures(__name__, writers.errors, "undo may leave some of them")
    writers.errors.clear()  # Their tracebacks keep the cell's values alive.
    return json.dumps(writers.finish(cell.shell.user_ns))
