"""Gather evidence of who wrote each file of the workspace during a cell. The host weighs it.

fanotify tells the kernel's own writes, those of C libraries included, from all others. Among the
others, tracing tells the kernel's subprocesses from unrelated programs.
"""

from __future__ import annotations

import io
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from .. import audit
from ..cell import Cell
from ..policy import shell
from ..stamps import stamp
from . import inotify
from .fanotify import Fanotify

if TYPE_CHECKING:
    from .backups import Backups
    from .tracing import Operation, Tracer

_ENDS_AN_OPERATION = inotify.CLOSE_WRITE | inotify.MOVED_FROM | inotify.MOVED_TO | inotify.DELETE
_OPERATIONS_PER_DRAIN = 4_000
"""The system's queue holds 16,384 events."""
_MAX_STAMPS = 500
_LARGE_FILE_BYTES = 256_000
_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_ONLY_READS = re.compile(
    r"(cat|cd|df|du|echo|grep|head|ls|pwd|sleep|stat|tail|wc|which"
    r"|git( -C \S+| --no-pager)* (status|diff|log|show|blame|grep|ls-files|rev-parse))( .*)?",
    re.DOTALL,
)


def _has_children() -> bool:
    if sys.platform != "linux":
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _children_usage() -> object:
    """A value that changes whenever a child has ended and been waited for."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN)


def _open_for_writing() -> Iterator[str]:
    """The files that the kernel has open for writing, where the system tells."""
    with suppress(OSError):
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                link = f"/proc/self/fd/{name}"
                path = os.readlink(link)
                if os.path.isabs(path) and os.lstat(link).st_mode & 0o200:
                    yield path


class _Evidence:
    """What is known of one cell. Paths are relative to the workspace."""

    def __init__(self) -> None:
        self.paths: dict[str, set[str]] = {"ours": set(), "others": set(), "unsure": set()}
        """By writer. "unsure" is another process, at a time when an untraced subprocess ran."""
        self.moved: dict[str, str] = {}
        """Who renamed each folder. Its contents have no events of their own."""
        self.made: dict[str, str] = {}
        """Who made each folder. Its first contents may have come before it was watched."""
        self.traced: set[str] = set()
        self.inherited: set[str] = set()
        """Files that a subprocess may have been given open, as its standard output can be."""
        self.appended: set[str] = set()
        self.rewritten: set[str] = set()
        """These two hold absolute paths as the writer gave them, since few are ever needed."""
        self.names: set[str] = set()
        """The variables that the cell's statements name."""
        self.programs: dict[str, bool] = {}
        """Whether each program surely did no more than read."""
        self.is_complete = True
        self.started_process = False
        self.started_untraced = False
        self.untraced_is_running = False


class _Writers(audit.Subscriber):
    """Follows the workspace for as long as the kernel lives, and hears of one cell at a time."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self.root = os.path.join(root, "")
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._events = Fanotify()
        self._unwatched: set[str] = set()
        self._expected: Counter[str] = Counter()
        """How many traced operations on each path have yet to end in an event."""
        self._evidence = _Evidence()
        self._until_drain = _OPERATIONS_PER_DRAIN
        self._backups: Backups | None = None
        self._cell: Cell | None = None
        self._tracer: Tracer | None = None
        self._can_trace: bool | None = None
        self._is_forking = False
        if sys.platform != "win32":
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def on_error(self, error: Exception) -> None:
        self._evidence.is_complete = False

    def _relative(self, path: str, *, follow: bool) -> str | None:
        """The path within the workspace, or None if it is outside."""
        if path.startswith(("/dev/", "/proc/")) and not path.startswith(self.root):
            return None
        real = os.path.realpath(path) if follow else audit.entry_path(path)
        return real[len(self.root) :].replace(os.sep, "/") if real.startswith(self.root) else None

    # The cell

    def begin(self, cell: Cell, options: dict[str, Any]) -> None:
        with self._lock:
            for folder in json.loads(options["folders"]):
                self._watch(folder)
            self._evidence = _Evidence()
            # These changes may have come after the host last looked.
            latest = self._drain()[-_MAX_STAMPS:]
            self._first_stamps = {path: stamp(self.root + path) for path in latest}
            self._evidence = _Evidence()
            self._had_traced = self._tracer is not None and self._tracer.has_processes
            if not self._had_traced:
                self._expected.clear()
            self._had_children, self._usage = _has_children(), _children_usage()
            self._cell = cell
            if options["backups"]:
                from .backups import Backups

                self._backups = Backups(self.root, json.loads(options["backups"]))
        if self._can_trace is not False:
            self._patch_process_starters(cell)

    def finish(self, cell: Cell) -> dict[str, Any]:
        with self._lock:
            self._cell = None
            backups, self._backups = self._backups, None
            self._drain()
            found, ours = self._evidence, self._evidence.paths["ours"]
            last_stamps = {path: stamp(self.root + path) for path in islice(ours, _MAX_STAMPS)}
            ended = time.time_ns()
            self._drain()  # A write just before those stamps must not pass for ours.
            self._evidence = _Evidence()
        is_complete = found.is_complete and self._events.works
        hints: set[str] = set()
        if not is_complete or self._unwatched:
            hints = found.traced | self._within(_open_for_writing())
        may_have_children = (
            self._had_children or _has_children() or self._usage != _children_usage()
        )
        is_explained = self._had_traced or (found.started_process and not self._had_children)
        return {
            **{writer: list(paths) for writer, paths in found.paths.items()},
            "moved": found.moved,
            "made": found.made,
            "hints": list(hints),
            "unwatched": list(self._unwatched) if is_complete else [""],
            "first_stamps": self._first_stamps,
            "last_stamps": last_stamps,
            "ended": ended,
            "started_untraced": found.started_untraced,
            "has_unknown_children": may_have_children and not is_explained,
            "appended": self._only_appended(found),
            "buffered": list(self._buffered_files(cell, found)),
            "read_only_programs": sorted(name for name, reads in found.programs.items() if reads),
            "backups": backups and backups.finish(),
        }

    def _within(self, paths: Iterator[str]) -> set[str]:
        return {path[len(self.root) :] for path in paths if path.startswith(self.root)}

    def _only_appended(self, found: _Evidence) -> list[str]:
        """The large files that were opened for appending and in no other way."""
        large = {}
        for path in found.appended:
            if (now := stamp(path, follow_links=True)) and now.size > _LARGE_FILE_BYTES:
                large[now.inode] = path
        if large:
            for path in found.rewritten:
                if now := stamp(path, follow_links=True):
                    large.pop(now.inode, None)
        return [name for path in large.values() if (name := self._relative(path, follow=True))]

    def _buffered_files(self, cell: Cell, found: _Evidence) -> Iterator[str]:
        """The files that the cell used and left open, whose buffers may hold unwritten data."""
        for name in found.names:
            file = cell.shell.user_ns.get(name)
            if type(file) in _BUFFERED_FILES:
                with suppress(OSError, ValueError, AttributeError):
                    if not file.closed and file.writable() and isinstance(file.name, str):
                        link = f"/proc/self/fd/{file.fileno()}"
                        given = os.readlink(link) if os.path.islink(link) else file.name
                        if path := self._relative(os.path.abspath(given), follow=True):
                            yield path

    # Events

    def _watch(self, folder: str) -> None:
        if self._events.add(self.root + folder, folder):
            self._unwatched.discard(folder)
        elif self._events.works and os.path.isdir(self.root + folder):
            self._unwatched.add(folder)

    def _drain(self) -> list[str]:
        """Put each event so far down to its writer. Returns their paths."""
        found, paths = self._evidence, []
        self._until_drain = _OPERATIONS_PER_DRAIN
        # An interrupt in the loop would lose events.
        is_complete, found.is_complete = found.is_complete, False
        for path, mask, is_own in self._events.drain():
            if mask & inotify.OVERFLOW:
                is_complete = False
                continue
            writer = "ours" if is_own else self._other_writer(path, mask)
            if writer is None:
                continue
            paths.append(path)
            found.paths[writer].add(path)
            if mask & inotify.IS_FOLDER:
                self._on_folder_event(path, mask, writer)
        found.is_complete = is_complete
        return paths

    def _other_writer(self, path: str, mask: int) -> str | None:
        """Who caused an event that the kernel itself did not. None if it shows no write."""
        found = self._evidence
        if self._expected.get(path):
            if mask & _ENDS_AN_OPERATION:
                self._expected[path] -= 1
            return "ours"
        if path in found.inherited or (path in found.traced and not mask & _ENDS_AN_OPERATION):
            return "ours"
        if mask == inotify.CLOSE_WRITE and path in found.paths["ours"] and path not in found.traced:
            return None  # A fork of the kernel, or a reader of a database, has closed it.
        return "unsure" if found.untraced_is_running else "others"

    def _on_folder_event(self, path: str, mask: int, writer: str) -> None:
        if mask & (inotify.MOVED_FROM | inotify.MOVED_TO):
            self._evidence.moved[path] = writer
        elif mask & inotify.CREATE:
            self._evidence.made[path] = writer
        if mask & (inotify.CREATE | inotify.MOVED_TO):
            for folder, _folders, _files in os.walk(self.root + path):
                self._watch(f"{folder[len(self.root) :]}/")

    # Python's own operations

    def _before_change(self, path: str, *, follow: bool, with_contents: bool = False) -> None:
        if os.getpid() != self._pid:  # A fork must not take events from the kernel's queue.
            return
        self._until_drain -= 1
        if self._until_drain > 0 and self._backups is None:
            return
        with self._lock:
            if self._until_drain <= 0:
                self._drain()
            if self._backups is not None and (name := self._relative(path, follow=follow)):
                self._backups.keep(name, with_contents=with_contents)

    def on_open(self, path: str, flags: int) -> None:
        if flags & audit.WRITE_FLAGS:
            self._note_open(path, flags)
            self._before_change(path, follow=True)

    def _note_open(self, path: str, flags: int) -> None:
        if flags & os.O_APPEND and not flags & os.O_TRUNC:
            self._evidence.appended.add(path)
        else:
            self._evidence.rewritten.add(path)

    def on_modify(self, path: str) -> None:
        self.on_open(path, os.O_RDWR)

    on_database = on_attributes = on_modify

    def on_remove(self, path: str) -> None:
        self._evidence.rewritten.add(path)
        self._before_change(path, follow=False)

    def on_rename(self, source: str, target: str) -> None:
        self._before_change(source, follow=False, with_contents=True)
        self.on_remove(target)

    def on_mkdir(self, path: str) -> None:
        self._until_drain = 0  # So that the new folder is watched before its first file is made.

    def on_exec(self, code: CodeType, caller: FrameType) -> None:
        if caller.f_code.co_name != "run_code" or os.getpid() != self._pid:
            return
        found = self._evidence
        found.names.update(code.co_names)
        if found.untraced_is_running or self._until_drain <= 0:
            with self._lock:
                is_running = found.untraced_is_running and _has_children()
                self._drain()
                found.untraced_is_running = is_running

    # Subprocesses

    def on_command(self, words: list[str], cwd: str) -> None:
        if os.getpid() != self._pid:
            return
        script = shell.script_of(words)
        programs = self._evidence.programs
        for command in [words] if script is None else [c.words for c in shell.commands(script)]:
            if command:
                name = os.path.basename(command[0])
                only_reads = bool(_ONLY_READS.fullmatch(" ".join([name, *command[1:]])))
                programs[name] = programs.get(name, True) and only_reads
        if script is not None and re.search(r"[>`]|[$<]\(", script):
            # A redirection or a nested command may write anywhere.
            programs.update(dict.fromkeys(shell.program_names(script), False))
        # Only these two callers go on to a function that `_patch_process_starters` has wrapped.
        caller = sys._getframe(2).f_code
        self._before_process(is_wrapped=caller.co_name in ("_execute_child", "traced_system"))

    def _before_process(self, *, is_wrapped: bool) -> None:
        with self._lock:
            self._drain()
            self._evidence.started_process = True
            self._evidence.inherited |= self._within(_open_for_writing())
            if not is_wrapped or self._started_tracer() is None:
                self._hear(None)

    def _started_tracer(self) -> Tracer | None:
        with self._lock, audit.suspended():
            if self._can_trace is None:
                from . import tracing

                self._can_trace = tracing.is_possible()
                if self._can_trace:
                    self._tracer = tracing.Tracer(self._hear)
            return self._tracer

    def _patch_process_starters(self, cell: Cell) -> None:
        if sys.platform != "linux":
            return
        import _posixsubprocess

        def wrapped(start: Callable[..., int]) -> Callable[..., int]:
            def traced_fork_exec(*arguments: Any) -> int:
                if os.getpid() != self._pid or (tracer := self._started_tracer()) is None:
                    return start(*arguments)
                self._evidence.started_process = True
                return tracer.traced(start, returns_pid=True)(*arguments)

            return traced_fork_exec

        system = os.system

        def traced_system(command: Any) -> int:
            if os.getpid() != self._pid or (tracer := self._started_tracer()) is None:
                return system(command)
            sys.audit("os.system", os.fsencode(command))  # Guards expect it on the caller's thread.
            return tracer.traced(system, returns_pid=False)(command)

        cell.patch(os, "system", traced_system)
        cell.patch(subprocess, "_USE_POSIX_SPAWN", False)
        for owner, name in ((_posixsubprocess, "fork_exec"), (subprocess, "_fork_exec")):
            if hasattr(owner, name):
                cell.patch(owner, name, wrapped(getattr(owner, name)))

    def _before_fork(self) -> None:
        is_frozen_copy = sys._getframe(1).f_globals.get("__package__") == audit.__package__
        is_cells = self._cell is not None and not audit.is_suspended() and not is_frozen_copy
        self._is_forking = is_cells and os.getpid() == self._pid
        if self._is_forking:
            with audit.suspended():
                self._before_process(is_wrapped=True)

    def _after_fork(self) -> None:
        if self._is_forking and self._tracer is not None and not audit.is_suspended():
            with audit.suspended():
                self._tracer.trace_this_thread()

    def _hear(self, operation: Operation | None) -> None:
        """Note what a subprocess is about to do, or with None that one runs untraced."""
        with self._lock:
            self._drain()  # What came before is not this operation's doing.
            found = self._evidence
            if operation is None:
                found.started_untraced = found.untraced_is_running = True
                return
            verb, paths, flags = operation
            exists = os.path.lexists(paths[0])
            if (verb == "make" and exists) or (verb in ("remove", "rename") and not exists):
                return  # It will fail.
            follow = verb in ("open", "modify") and not flags & os.O_NOFOLLOW
            names = [self._relative(path, follow=follow) for path in paths]
            self._note_open(paths[-1], flags)
            if verb == "rename" and names[0] and names[1]:
                # A file that is still open will be closed under its new name.
                self._expected[names[1]] += self._expected.pop(names[0], 0)
            for name in filter(None, names):
                found.traced.add(name)
                if verb in ("open", "remove", "rename"):
                    self._expected[name] += 1
                if self._backups is not None:
                    self._backups.keep(name, with_contents=verb == "rename")


_by_root: dict[str, _Writers] = {}
"""Sessions that share a kernel may have different workspaces."""


def before(cell: Cell, options: dict[str, Any]) -> None:
    """`folders` and `backups` are JSON, since a message can't hold a name that is not UTF-8."""
    root = options["root"]
    if root not in _by_root:
        _by_root[root] = _Writers(root)
    _by_root[root].begin(cell, options)
    audit.subscribe(_by_root[root])


def after(cell: Cell, options: dict[str, Any]) -> str:
    writers = _by_root[options["root"]]
    audit.unsubscribe(writers)
    cell.add_failures(__name__, writers.errors, "undo may leave some of them")
    writers.errors.clear()
    return json.dumps(writers.finish(cell))
