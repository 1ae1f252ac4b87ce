"""Find what each cell changes in a local workspace, and store that for undo."""

import json
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_agent.config import folders
from kernel_agent.config.settings import Settings
from kernel_agent.events import Emit
from kernel_agent.features.undo import attribution, repositories
from kernel_agent.features.undo.attribution import Evidence, Writer
from kernel_agent.features.undo.baseline import Baseline, delete_backups
from kernel_agent.features.undo.copying import Copier, Look
from kernel_agent.features.undo.snapshots import Note
from kernel_agent.limits import FILES_RECORDED_AT_ONCE
from kernel_agent.runtime.effects.watching import Changes, Tree
from kernel_agent.runtime.stamps import Stamp
from kernel_agent.runtime.system import descriptor_path
from kernel_agent.session.deferred import Work

Files = dict[str, list[str]]
"""The keys of an effects record that this module fills in."""

_UNKNOWN_WRITER = "it changed while a cell ran, but it can't be told who wrote it"
_NOTES: dict[Writer, tuple[Any, str]] = {
    Writer.PROBABLY_CELL: (
        "uncertain",
        "it was taken back as likely to be the agent's, though its writer was not seen",
    ),
    Writer.BOTH: ("shared", "another program wrote it too while the cell ran"),
    Writer.POSSIBLY_CELL: ("unknown", _UNKNOWN_WRITER),
    Writer.UNKNOWN: ("unknown", _UNKNOWN_WRITER),
}
_BUFFERED = "the turn left it open for writing, so what is mapped or not yet flushed stays"
_LOST = "it was deleted or moved while a cell ran, and no copy of it is kept"
_NEW_REPOSITORY = "this repository appeared while a cell ran, and undo removes no history"
_UNLINKED = "its content is back, but it is no longer a hard link to its other names"


@dataclass
class _RunningCell:
    """A cell, and the changes to files since it began."""

    id: str
    turn: str
    code: str
    repositories: repositories.Repositories
    started: float = field(default_factory=time.time)
    looks: list[Look] = field(default_factory=list)
    changes: Changes = field(default_factory=dict)
    """The net effect of what the looks found."""
    reads: set[str] = field(default_factory=set)
    by_subagents: dict[str, Writer] = field(default_factory=dict)
    set_aside: set[str] = field(default_factory=set)
    lost: list[str] = field(default_factory=list)
    made: list[str] = field(default_factory=list)
    """The folders that have become repositories."""
    commits: list[tuple[str, str]] = field(default_factory=list)


class Workspace:
    """Follows a folder from cell to cell."""

    def __init__(
        self, cwd: Path, settings: Callable[[], Settings], mask: Callable[[str], str], emit: Emit
    ) -> None:
        self._mask = mask
        self._tree = Tree(str(cwd))
        self.root = self._tree.root
        self._copier = Copier(self._tree, settings, emit)
        self._cell: _RunningCell | None = None
        self._kernel_token = ""
        self._enclosing_repository = repositories.enclosing(self.root)
        for folder in (folders.cache_dir(), folders.state_dir(), folders.log_dir()):
            self.exclude(folder)
        for descriptor in (1, 2):  # As in `kernel-agent ask ... > answer.txt`.
            if (path := descriptor_path(descriptor)) and os.path.isabs(path):
                self.exclude(Path(path))

    def exclude(self, path: Path) -> None:
        with suppress(ValueError):
            self._tree.excluded.add(Path(os.path.realpath(path)).relative_to(self.root).as_posix())

    @property
    def sees_all(self) -> bool:
        return self._tree.sees_all

    def prepare(self) -> None:
        self._copier.prepare()

    def begin_turn(self) -> None:
        self._copier.begin_turn()

    async def pause(self) -> None:
        await self._copier.pause()

    async def close(self) -> None:
        await self._copier.close()
        self._tree.close()

    async def before_cell(
        self, cell: str, turn: str | None, code: str = "", cwd: str | None = None
    ) -> None:
        """Wait for the copies that the cell may need. `cwd` is the kernel's working folder."""

        def named() -> list[str]:
            paths = (os.path.join(cwd or self.root, word) for word in attribution.words_of(code))
            return self._relative(map(os.path.normpath, paths))

        await self._copier.wait_for(named)
        self._tree.reads()
        self._tree.lost()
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
        backups, baseline = None, self._copier.baseline
        if baseline is not None and baseline.is_behind:
            backups = json.dumps(baseline.backup_options())
        return {"root": self.root, "folders": json.dumps(added), "backups": backups}

    async def _collect(self, cell: _RunningCell) -> None:
        """Add the changes so far to the running cell's."""
        cell.reads.update(self._tree.reads())
        if not self._tree.is_quiet():
            cell.looks.append(look := await self._copier.look())
            again = look.changes.keys() & cell.changes.keys()
            joined = {path: (cell.changes[path][0], look.changes[path][1]) for path in again}
            cell.changes |= look.changes | joined
        cell.lost += self._tree.lost()
        cell.made += cell.repositories.made(self._repositories())
        cell.commits += cell.repositories.new_commits(self._repositories(), cell.started)

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Keep the changes made within this block out of the running cell's record."""
        if (cell := self._cell) is not None:
            await self._collect(cell)
        try:
            yield
        finally:
            changes, _ = await self._copier.look()
            if cell is not None:
                cell.set_aside.update(changes)
                cell.repositories.made(self._repositories())
                cell.repositories.new_commits(self._repositories(), cell.started)
            await self._copier.wait_for(list)
            self._tree.reads()
            self._tree.lost()

    def credit(self, paths: Iterable[str], writer: Writer) -> None:
        """Credit the changes to these absolute paths, made by a subagent, to the running cell."""
        if self._cell is not None:
            for path in self._relative(paths):
                self._cell.by_subagents |= dict.fromkeys(attribution.parents(path), Writer.CELL)
                self._cell.by_subagents[path] = writer

    async def after_cell(
        self,
        audited: Files,
        report: str | None,
        deferred: list[Work],
        *,
        called_tools: bool,
        worked_alone: bool,
    ) -> tuple[Files, dict[str, str]]:
        """The files of the cell's effects record, and its diffs.

        `audited` is from the kernel's `effects.observer`, and `report` from its `effects.writers`.
        Work that the result does not need is added to `deferred`.
        `called_tools` says that a program outside the kernel worked for the cell.
        `worked_alone` says that neither the host nor a server could have read a file for it.
        """
        if (cell := self._cell) is None:
            return {}, {}
        if report is None:  # The kernel may have missed the list of folders.
            self._kernel_token = ""

        def may_be_input(path: str) -> bool:
            return path in cell.reads or not self._tree.sees_reads(path)

        evidence = Evidence(report, self.root, cell.code, may_be_input)
        evidence.explain(cell.set_aside, called_tools=called_tools)
        prefix = os.path.join(self.root, "")
        written = audited.get("files_written", ())
        linked = _linked_inodes(path for path in written if not path.startswith(prefix))
        self._tree.note_written(linked)
        await self._collect(cell)
        self._cell = None
        writers = evidence.writers(cell.changes, cell.by_subagents, linked)
        if worked_alone and evidence.reads is not None:
            # What an editor, a backup or an indexer read is no input of the cell.
            cell.reads.intersection_update(evidence.reads)
        files, diffs = await self._store(cell, writers, evidence, audited, deferred)
        if evidence.read_only_programs:
            files["read_only_programs"] = evidence.read_only_programs
        return files, diffs

    @asynccontextmanager
    async def external_cell(
        self, cell_id: str, turn_id: str, calls: Callable[[], str]
    ) -> AsyncIterator[Files]:
        """Store what another agent changes within this block, and then fill in the record."""
        self.begin_turn()
        await self._copier.wait_for_all()
        await self.before_cell(cell_id, turn_id)
        assert self._cell is not None
        cell = self._cell
        files: Files = {}
        try:
            yield files
        finally:
            await self._collect(cell)
            self._cell = None
            writers = attribution.by_calls(cell.changes, calls())
            evidence = Evidence(None, self.root, "", lambda path: True)
            files |= (await self._store(cell, writers, evidence, {}))[0]

    async def _store(
        self,
        cell: _RunningCell,
        writers: dict[str, Writer],
        evidence: Evidence,
        audited: Files,
        deferred: list[Work] | None = None,
    ) -> tuple[Files, dict[str, str]]:
        others = {path: writer for path, writer in writers.items() if writer is not Writer.CELL}
        batch = _batch(cell, others) if deferred is not None else {}
        edits = [
            look.edit(path, cell.started)
            for look in cell.looks
            for path in look.changes
            if path not in batch and others.get(path) is not Writer.OTHER
        ]
        notes = list(self._notes(cell, others, evidence))
        if evidence.kernel and edits:
            notes.append(Note("kernel", evidence.kernel, ""))

        def record(baseline: Baseline) -> dict[str, str]:
            from kernel_agent.features.undo.diffs import diffs

            baseline.turn = cell.turn
            kept = baseline.with_backups(edits, evidence.backups) if evidence.backups else edits
            appended = {path for path in evidence.appended if writers.get(path) is Writer.CELL}
            changed_first = sorted(kept, key=lambda edit: (edit.old is None, edit.path))
            shown = baseline.copy_first(changed_first, appended)
            baseline.snapshots.add_notes(cell.id, notes)
            if batch:
                baseline.snapshots.add_batch(cell.id, cell.turn, cell.started, batch)
            baseline.record(cell.id, cell.turn, kept)
            own = [e for e in shown if writers[e.path] in (Writer.CELL, Writer.PROBABLY_CELL)]
            return diffs(baseline.snapshots, own, self._mask)

        async def unpack() -> None:
            await self._copier.use_baseline(lambda baseline: baseline.snapshots.unpack_batches())
            self._copier.resume()

        found = await self._copier.use_baseline(record) if cell.changes or notes else None
        if evidence.backups:
            delete_backups(evidence.backups)
        listed = cell.changes.copy()
        for path, writer in others.items():
            if writer in (Writer.OTHER, Writer.UNKNOWN):
                del listed[path]
        files = self._tree.file_effects(listed, cell.reads, audited)
        in_doubt = {
            p for p, writer in others.items() if writer in (Writer.POSSIBLY_CELL, Writer.BOTH)
        }
        changed = (*files.get("files_written", ()), *files.get("files_deleted", ()))
        if unknown := in_doubt.intersection(changed):
            files["writer_unknown"] = sorted(unknown)
        if deferred is not None and batch:
            deferred.append(unpack)
        else:
            self._copier.resume()
        return files, found or {}

    def _notes(
        self, cell: _RunningCell, writers: Mapping[str, Writer], evidence: Evidence
    ) -> Iterator[Note]:
        """What an undo of this cell must tell, beyond what it finds itself."""
        for path, writer in writers.items():
            if writer in _NOTES:
                kind, text = _NOTES[writer]
                yield Note(kind, path, text)
        for path in evidence.buffered:
            yield Note("left", path, _BUFFERED)
        made = self._relative(os.path.join(folder, ".git") for folder in cell.made)
        for paths, text in ((cell.lost, _LOST), (made, _NEW_REPOSITORY)):
            for path in paths:
                if evidence.writer(path, None, None) is not Writer.OTHER:
                    yield Note("left", path, text)
        for path, (old, new) in cell.changes.items() if self._tree.linked else ():
            had_links = old and self._tree.linked.get(old.inode) == old.mtime
            if old and had_links and (new is None or new.inode != old.inode):
                yield Note("uncertain", path, _UNLINKED)
        for name, reason in cell.commits:
            yield Note("commit", name, reason)


def _batch(cell: _RunningCell, others: Collection[str]) -> dict[str, Stamp]:
    """The new files, past the first few, that are plainly the cell's. They are stored together."""
    if len(cell.looks) != 1:  # A path may have several edits, which must keep their order.
        return {}
    new = {
        path: now
        for path, (old, now) in cell.changes.items()
        # The edit of a database's log brings with it one of the database itself.
        if now and not old and path not in others and not path.endswith("-wal")
    }
    for path in sorted(new)[:FILES_RECORDED_AT_ONCE]:
        del new[path]
    return new


def _linked_inodes(paths: Iterable[str]) -> set[int]:
    """The inodes of those of these files that have another name."""
    inodes = set()
    for path in paths:
        with suppress(OSError):
            if (status := os.lstat(path)).st_nlink > 1:
                inodes.add(status.st_ino)
    return inodes


@asynccontextmanager
async def following(
    cwd: Path,
    settings: Settings,
    mask: Callable[[str], str],
    notebook: Path,
    emit: Emit,
    cell_id: str,
    turn_id: str,
    calls: Callable[[], str] = str,
) -> AsyncIterator[Files]:
    """With no session: store what another agent changes within this block, as a cell's edits.

    `calls` gives the text of the tool calls that it reported, and is asked when the block ends.
    """
    workspace = Workspace(cwd, lambda: settings, mask, emit)
    workspace.exclude(notebook)
    try:
        async with workspace.external_cell(cell_id, turn_id, calls) as files:
            yield files
    finally:
        await workspace.close()
