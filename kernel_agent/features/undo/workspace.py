"""Follow a local workspace from cell to cell, on a thread that works while the model answers."""

import asyncio
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from kernel_agent.config import folders
from kernel_agent.config.settings import Settings
from kernel_agent.events import Emit, Notice
from kernel_agent.features.undo import repositories
from kernel_agent.features.undo.attribution import Evidence, Writer, words_of
from kernel_agent.features.undo.baseline import Baseline, delete_backups
from kernel_agent.features.undo.snapshots import FAILURES, Edit, Note, Version, home
from kernel_agent.runtime.effects.watching import Changes, Tree
from kernel_agent.runtime.stamps import is_folder

log = logging.getLogger(__name__)
T = TypeVar("T")
Files = dict[str, list[str]]
"""The keys of an effects record that this module fills in."""

_IDLE_SECONDS = 0.2
"""A long backlog is copied only once no cell has run for this long, so that it slows no step."""
_BOTH_WROTE = "another program wrote it too while the cell ran"
_UNKNOWN_WRITER = "it changed while a cell ran, but it can't be told who wrote it"
_PROBABLY_OURS = "it was taken back, though another program may have written it; redo reverses that"
_BUFFERED = "the turn left it open for writing, and what is not yet flushed will still reach it"
_LOST_REPOSITORY = "the turn deleted or moved this repository, and no copy of its history is kept"


@dataclass
class _RunningCell:
    """A cell, and the changes to files since it began."""

    id: str
    turn: str
    code: str
    repositories: repositories.Repositories
    started: float = field(default_factory=time.time)
    edits: list[Edit] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    known_writers: dict[str, Writer] = field(default_factory=dict)
    """For the changes that the host or a subagent made for the cell."""
    set_aside: set[str] = field(default_factory=set)
    credited_paths: Collection[str] | None = None
    is_crediting: bool = False


class Workspace:
    """Finds the files that each cell changes, and has copies of them kept for undo."""

    def __init__(
        self, cwd: Path, settings: Callable[[], Settings], mask: Callable[[str], str], emit: Emit
    ) -> None:
        self._settings, self._mask, self._emit = settings, mask, emit
        self._loop = asyncio.get_running_loop()
        self._tree = Tree(str(cwd))
        self.root = self._tree.root
        self._baseline: Baseline | None = None
        self._has_failed = False
        self._thread = ThreadPoolExecutor(1, "kernel-agent-workspace")
        self._job: Future[Any] | None = None
        self._wait_left = 0.0
        self._stop_at = float("inf")
        self._backlog_may_run = False
        self._backlog_timer: asyncio.TimerHandle | None = None
        self._cell: _RunningCell | None = None
        self._kernel_token = ""
        self._enclosing_repository = repositories.enclosing(self.root)
        for folder in (folders.cache_dir(), folders.state_dir(), folders.log_dir()):
            self.exclude(folder)
        for descriptor in (1, 2):  # As in `kernel-agent ask ... > answer.txt`.
            self.exclude(Path(f"/proc/self/fd/{descriptor}"))

    def exclude(self, path: Path) -> None:
        with suppress(ValueError):
            self._tree.excluded.add(Path(os.path.realpath(path)).relative_to(self.root).as_posix())

    # The thread

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        if self._job is None:
            self._job = self._thread.submit(self._tree.scan)
            self._job.add_done_callback(_log_failure)
        self._job = job = self._thread.submit(work)
        return job

    def _start(self, work: Callable[[], object]) -> None:
        self._submit(work).add_done_callback(_log_failure)

    async def _run(self, work: Callable[[], T]) -> T:
        self._stop_backlog()
        return await asyncio.shield(asyncio.wrap_future(self._submit(work)))

    def _with_baseline(self, work: Callable[[Baseline], T], *, create: bool = False) -> T | None:
        """Run `work` on the baseline, if there is one. If the cache fails, warn and give it up.

        A cache that is full or unwritable costs the session its undo, and nothing else.
        """
        try:
            if self._baseline is None and create and not self._has_failed:
                settings = self._settings()
                self._baseline = Baseline(self._tree, settings.undo, settings.safety.all_forbidden)
            return None if self._baseline is None else work(self._baseline)
        except FAILURES as error:
            if self._baseline is not None:
                self._baseline.snapshots.close()
            self._has_failed, self._baseline = True, None
            text = f"Changes to files can't be undone, as no copies fit in {home()}: {error}."
            self._loop.call_soon_threadsafe(self._emit, Notice(text, "warning"))
            return None

    # Copying

    def begin_turn(self) -> None:
        """Start on the baseline, and return at once."""
        self._stop_backlog()
        self._wait_left, self._stop_at = self._settings().undo.max_wait, float("inf")
        if self._settings().undo.enabled:
            self._start(lambda: self._with_baseline(Baseline.begin_turn, create=True))
            self._start(self._catch_up)
            self._schedule_backlog()

    def _new_edits(self, started: float = 0.0) -> list[Edit]:
        """The changes since the last call, whoever made them."""
        changes = self._tree.changes()
        edits = self._with_baseline(lambda baseline: baseline.note_changes(changes, started))
        if edits is not None:
            return edits
        return [
            Edit(path, old and Version(old), new and Version(new))
            for path, (old, new) in changes.items()
        ]

    def _catch_up(self, named: Iterable[str] = ()) -> None:
        """Take in what others have changed, and copy what the next cell must wait for."""

        def copy(baseline: Baseline) -> None:
            baseline.catch_up(baseline.awaited(named), lambda: time.monotonic() > self._stop_at)

        self._new_edits()
        self._with_baseline(copy)

    def _schedule_backlog(self) -> None:
        def copy(baseline: Baseline) -> None:
            if baseline.is_far_behind:
                baseline.catch_up_fully(lambda: not self._backlog_may_run)

        def start() -> None:
            self._backlog_may_run = True
            self._start(lambda: self._with_baseline(copy))

        self._stop_backlog()
        self._backlog_timer = self._loop.call_later(_IDLE_SECONDS, start)

    def _stop_backlog(self) -> None:
        self._backlog_may_run = False
        if self._backlog_timer is not None:
            self._backlog_timer.cancel()

    # A cell

    async def before_cell(
        self, cell: str, turn: str | None, code: str = "", cwd: str | None = None
    ) -> None:
        """Wait for the copies that the cell may need. `cwd` is the kernel's working folder."""
        self._stop_backlog()
        is_idle = self._job is not None and self._job.done() and self._tree.is_quiet()
        named = []
        if not is_idle or (self._baseline is not None and self._baseline.is_behind):
            paths = (os.path.normpath(os.path.join(cwd or self.root, w)) for w in words_of(code))
            named = self._relative(paths)
        if not is_idle or (self._baseline is not None and self._baseline.awaited(named)):
            asked = time.monotonic()
            self._stop_at = asked + self._wait_left
            await self._run(lambda: self._catch_up(named))
            self._wait_left -= time.monotonic() - asked
        self._tree.reads()
        before = repositories.Repositories(self._repositories())
        self._cell = _RunningCell(cell, turn or cell, code, before)

    def _relative(self, paths: Iterable[str]) -> list[str]:
        prefix = os.path.join(self.root, "")
        return [p[len(prefix) :].replace(os.sep, "/") for p in paths if p.startswith(prefix)]

    def _repositories(self) -> list[str]:
        return self._enclosing_repository + repositories.nearest(self.root, self._tree.repositories)

    def kernel_options(self, kernel_token: str) -> dict[str, Any]:
        """The options of the kernel's `effects.writers`, for the cell that is about to run."""
        added, self._tree.added_folders = self._tree.added_folders, []
        if kernel_token != self._kernel_token:
            added = list(self._tree.folders())
        self._kernel_token = kernel_token
        backups = None
        if self._baseline is not None and self._baseline.is_behind:
            backups = json.dumps(self._baseline.backup_options())
        return {"root": self.root, "folders": json.dumps(added), "backups": backups}

    async def _collect(self, cell: _RunningCell) -> None:
        """Add the changes so far to the running cell's."""
        cell.reads.update(self._tree.reads())
        if self._tree.is_quiet():
            return
        edits = await self._run(lambda: self._new_edits(cell.started))
        cell.edits += edits
        if cell.is_crediting:
            paths = cell.credited_paths
            if paths is None:
                cell.known_writers |= {edit.path: Writer.PROBABLY_CELL for edit in edits}
            else:
                parents = {parent.as_posix() for path in paths for parent in Path(path).parents}
                cell.known_writers |= dict.fromkeys({*paths, *parents}, Writer.CELL)

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Keep the changes made within this block out of the running cell's record."""
        if (cell := self._cell) is not None:
            await self._collect(cell)
        try:
            yield
        finally:
            edits = await self._run(self._new_edits)
            if cell is not None:
                cell.set_aside.update(edit.path for edit in edits)
            self._stop_at = time.monotonic() + self._settings().undo.max_wait
            await self._run(self._catch_up)
            self._tree.reads()

    @asynccontextmanager
    async def credited(
        self,
        cell_id: str | None = None,
        turn_id: str | None = None,
        *,
        paths: Collection[str] | None = None,
    ) -> AsyncIterator[Files]:
        """Credit what changes within this block to the running cell, or to the one with this id.

        With an id, the yielded record is filled in when the block ends. `paths` are the relative
        paths that the block wrote, and may be added to until it ends. Without them, undo warns
        that another program may have made any of the changes.
        """
        files: Files = {}
        if cell_id is not None:
            self.begin_turn()
            await self.before_cell(cell_id, turn_id)
            await self._wait_for_all_copies()
        if (cell := self._cell) is None:
            yield files
            return
        await self._collect(cell)
        cell.is_crediting, cell.credited_paths = True, paths
        try:
            yield files
        finally:
            await self._collect(cell)
            cell.is_crediting = False
            if cell_id is not None:
                # No kernel ran, so whatever was not credited is another program's.
                files |= (await self.after_cell({}, json.dumps({"unwatched": []})))[0]

    async def _wait_for_all_copies(self) -> None:
        def copy(baseline: Baseline) -> None:
            baseline.catch_up_fully(lambda: time.monotonic() > deadline)

        deadline = time.monotonic() + self._wait_left
        await self._run(lambda: self._with_baseline(copy))
        self._tree.reads()

    def credit(self, paths: Iterable[str]) -> None:
        """Credit the changes to these absolute paths, made by a subagent, to the running cell."""
        if self._cell is not None:
            for path in self._relative(paths):
                parents = (parent.as_posix() for parent in Path(path).parents)
                self._cell.known_writers |= dict.fromkeys([path, *parents], Writer.CELL)

    async def after_cell(self, audited: Files, report: str | None) -> tuple[Files, dict[str, str]]:
        """The files of the cell's effects record, and its diffs.

        `audited` is from the kernel's `effects.observer`, and `report` from its `effects.writers`.
        """
        if (cell := self._cell) is None:
            return {}, {}
        if report is None:  # The kernel may have missed the list of folders.
            self._kernel_token = ""
        changed = [*audited.get("files_written", ()), *audited.get("files_deleted", ())]
        evidence = Evidence(report, cell.code, set(self._relative(changed)))
        evidence.others -= cell.set_aside
        prefix = os.path.join(self.root, "")
        outside_inodes = _linked_inodes(path for path in changed if not path.startswith(prefix))
        self._tree.note_written(outside_inodes)
        await self._collect(cell)
        self._cell = None
        writers = _writers(cell, evidence, outside_inodes)
        notes = list(self._notes(cell, evidence, writers))
        credited = (Writer.CELL, Writer.PROBABLY_CELL, Writer.BOTH)
        edits = [edit for edit in cell.edits if writers[edit.path] in credited]

        def record(baseline: Baseline) -> dict[str, str]:
            from kernel_agent.features.undo.diffs import diffs

            kept = baseline.with_backups(edits, evidence.backups) if evidence.backups else edits
            appended = {path for path in evidence.appended if writers.get(path) is Writer.CELL}
            kept = baseline.record(cell.id, cell.turn, kept, appended)
            baseline.snapshots.add_notes(cell.id, notes)
            baseline.snapshots.commit()
            own = [edit for edit in kept if writers[edit.path] is not Writer.BOTH]
            return diffs(baseline.snapshots, own, self._mask)

        found = None
        if self._baseline is not None and (cell.edits or notes):
            found = await self._run(lambda: self._with_baseline(record))
        if evidence.backups:
            delete_backups(evidence.backups)
        files = self._tree.file_effects(_net_changes(edits), cell.reads, audited)
        if evidence.read_only_programs:
            files["read_only_programs"] = evidence.read_only_programs
        if self._baseline is not None and self._baseline.is_far_behind:
            self._schedule_backlog()
        elif self._baseline is not None and self._baseline.is_behind:
            self._stop_at = float("inf")
            self._start(self._catch_up)
        return files, found or {}

    def _notes(
        self, cell: _RunningCell, evidence: Evidence, writers: dict[str, Writer]
    ) -> Iterable[Note]:
        """What an undo of this cell must tell, beyond what it finds itself."""
        for path, writer in writers.items():
            if writer is Writer.BOTH:
                yield Note("shared", path, _BOTH_WROTE)
            elif writer is Writer.UNKNOWN:
                yield Note("left", path, _UNKNOWN_WRITER)
            elif writer is Writer.PROBABLY_CELL:
                yield Note("uncertain", path, _PROBABLY_OURS)
        for path in evidence.buffered:
            yield Note("left", path, _BUFFERED)
        for path in self._relative(os.path.join(f, ".git") for f in cell.repositories.lost()):
            if evidence.writer(path, None, None) is not Writer.OTHER:
                yield Note("left", path, _LOST_REPOSITORY)
        for name, reason in cell.repositories.commits(self._repositories(), cell.started):
            yield Note("commit", name, reason)

    async def pause(self) -> None:
        """Stop copying until the next turn or cell."""
        self._stop_at = 0.0
        if self._job is not None:
            await self._run(lambda: None)

    async def close(self) -> None:
        await self.pause()
        self._thread.shutdown()
        self._tree.close()
        if self._baseline is not None:
            self._baseline.snapshots.close()


def _log_failure(job: Future[Any]) -> None:
    if error := job.exception():
        log.error("Following the workspace failed", exc_info=error)


def _linked_inodes(paths: Iterable[str]) -> set[int]:
    """The inodes of those of these files that have another name."""
    inodes = set()
    for path in paths:
        with suppress(OSError):
            if (status := os.lstat(path)).st_nlink > 1:
                inodes.add(status.st_ino)
    return inodes


def _net_changes(edits: Iterable[Edit]) -> Changes:
    changes: Changes = {}
    for edit in edits:
        old = changes[edit.path][0] if edit.path in changes else edit.old and edit.old.stamp
        changes[edit.path] = (old, edit.new and edit.new.stamp)
    return changes


def _writers(cell: _RunningCell, evidence: Evidence, outside_inodes: set[int]) -> dict[str, Writer]:
    """Who changed each path. `outside_inodes` are the files that the cell wrote elsewhere."""
    changes = _net_changes(cell.edits)
    writers = {
        path: cell.known_writers.get(path) or evidence.writer(path, old, new)
        for path, (old, new) in changes.items()
    }
    # A write through one name of a file changes its other names too.
    by_inode = dict.fromkeys(outside_inodes, Writer.CELL)
    in_place = {
        path: new.inode
        for path, (old, new) in changes.items()
        if old and new and old.inode == new.inode and not is_folder(new)
    }
    by_inode |= {
        inode: writers[p] for p, inode in in_place.items() if writers[p] is not Writer.OTHER
    }
    for path, inode in in_place.items():
        if writers[path] is Writer.OTHER and inode in by_inode:
            writers[path] = Writer.BOTH if path in evidence.others else by_inode[inode]
    return writers


@asynccontextmanager
async def following(
    cwd: Path,
    settings: Settings,
    mask: Callable[[str], str],
    notebook: Path,
    emit: Emit,
    cell_id: str,
    turn_id: str,
) -> AsyncIterator[Files]:
    """With no session: credit what changes within this block to a cell, as `credited` does."""
    workspace = Workspace(cwd, lambda: settings, mask, emit)
    workspace.exclude(notebook)
    try:
        async with workspace.credited(cell_id, turn_id) as files:
            yield files
    finally:
        await workspace.close()
