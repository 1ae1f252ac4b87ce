"""Keep a copy of each of a workspace's files up to date, so that a cell's change can be undone."""

import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from kernel_agent.config.undo import UndoSettings
from kernel_agent.features.undo.contents import MAX_INLINE_BYTES
from kernel_agent.features.undo.snapshots import Snapshots, prune_workspaces
from kernel_agent.features.undo.versions import Edit, Version, open_content
from kernel_agent.runtime.effects.watching import UNSTAMPED, Changes, Tree
from kernel_agent.runtime.policy.paths import PathPolicy
from kernel_agent.runtime.stamps import Stamp, is_folder, stamp

MAX_AWAITED_FILES = 1_000
"""With more files than this to copy, a cell does not wait. The kernel copies what it changes."""
_BYTES_AT_ONCE, _FILES_AT_ONCE = 2_000_000, 40
"""How much of a cell's files is copied before it is reported. The rest waits for the model."""
_BATCH_SECONDS = 0.25


class Baseline:
    """Tracks which files have a current copy, and copies the others within the disk budget."""

    def __init__(self, tree: Tree, settings: UndoSettings, forbidden: Sequence[str]) -> None:
        self.snapshots = Snapshots(tree.root)
        self.turn: str | None = None
        """The turn that pruning spares."""
        self._tree, self._root, self._settings = tree, tree.root, settings
        self._policy = PathPolicy(tree.root, forbidden=forbidden)
        self._copied: dict[str, Version] = {}
        """Each file whose copy is current."""
        self._copied_large: set[str] = set()
        self._pending: dict[str, Stamp] = {}
        self._urgent: set[str] = set()
        """Pending files that the kernel may fail to copy in time: links, and large ones in use."""
        self._live_bytes = 0
        self._is_full = False
        self._has_stale_rows = True
        for folder, known in tree.folders().items():
            for name, found in known.items():
                if found is UNSTAMPED:
                    self._pending[folder + name] = found
                else:
                    self._add_pending(folder + name, found)
        self._stored_bytes = self.snapshots.contents.size()

    @property
    def is_behind(self) -> bool:
        return bool(self._pending)

    @property
    def is_far_behind(self) -> bool:
        return len(self._pending) > MAX_AWAITED_FILES

    def backup_options(self) -> dict[str, Any]:
        """What the kernel needs in order to copy files itself."""
        return {
            "max_file": self._settings.max_file,
            "max_total": self._settings.max_disk // 2,
            "copied": list(self._copied_large),
        }

    def _may_copy(self, path: str) -> bool:
        return self._policy.forbids(os.path.join(self._root, path)) is None

    def _add_pending(self, path: str, found: Stamp | None) -> None:
        if found is not None and not is_folder(found) and found.size <= self._settings.max_file:
            self._pending[path] = found
            if stat.S_ISLNK(found.mode):
                self._urgent.add(path)

    def note_changes(self, changes: Changes) -> dict[str, str | None]:
        """Note that these files have changed. Returns the digests of their earlier copies."""
        digests, gone, max_file = {}, [], self._settings.max_file
        for path, (old, new) in changes.items():
            if old is not None:
                if (copied := self._copied.pop(path, None)) is not None:
                    digests[path] = copied.digest
                    self._live_bytes -= copied.stamp.size
                    self._copied_large.discard(path)
                self._pending.pop(path, None)
            if new is None or stat.S_ISDIR(new.mode) or new.size > max_file:
                gone.append(path)
                continue
            self._pending[path] = new
            if new.size > MAX_INLINE_BYTES or stat.S_ISLNK(new.mode):
                self._urgent.add(path)
        self.snapshots.forget_files(gone)
        return digests

    def with_backups(self, edits: list[Edit], backups: dict[str, Any]) -> list[Edit]:
        """Fill in the earlier versions that only the kernel had copied."""
        name, copies = backups["file"], backups["copies"]
        if (found := stamp(name)) is None or not stat.S_ISREG(found.mode):
            return edits
        completed = []
        with open_content(name, found) as file:
            for edit in edits:
                if edit.old is not None and edit.old.digest is None and edit.path in copies:
                    listed, start = copies.pop(edit.path)
                    old = Stamp(*listed)
                    if edit.old.stamp in (UNSTAMPED, old) and self._may_copy(edit.path):
                        file.seek(start)
                        self._stored_bytes += old.size
                        digest = self.snapshots.contents.add(file, old.size)
                        self.snapshots.add_digest(edit.path, old, digest)
                        edit = edit._replace(old=Version(old, digest))
                completed.append(edit)
        return completed

    def copy_first(self, edits: list[Edit], appended: Collection[str]) -> list[Edit]:
        """Copy the first of these edited files, as far as that is quick, and give their digests.

        `appended` names the files that are known to have changed only at their end.
        """
        bytes_left = _BYTES_AT_ONCE
        for edit in edits[:_FILES_AT_ONCE]:
            if (found := self._pending.get(edit.path)) is None:
                continue
            size, old = found.size, edit.old
            is_append = False
            if old and edit.path in appended and self.snapshots.contents.can_extend(old, found):
                size, is_append = size - old.stamp.size, True
            if size <= bytes_left:
                bytes_left -= size
                self._copy(edit.path, old if is_append else None)
        return [*map(self._with_new_digest, edits[:_FILES_AT_ONCE]), *edits[_FILES_AT_ONCE:]]

    def record(self, cell: str, turn: str, edits: list[Edit]) -> None:
        edits = [self._with_new_digest(edit) for edit in edits]
        self.snapshots.add_edits(cell, turn, [*edits, *self._databases_behind(edits)])
        self.snapshots.commit()

    def _databases_behind(self, edits: list[Edit]) -> list[Edit]:
        """An edit that changes nothing, for each SQLite file of which only the log was written.

        SQLite later moves the log's rows into the file, and undo then needs the file as it was.
        """
        logs = [e for e in edits if e.path.endswith("-wal") and e.new and e.new.stamp.size]
        names = {log.path.removesuffix("-wal"): log.time for log in logs}
        return [
            Edit(name, copied, copied, started)
            for name, started in names.items()
            if (copied := self._copied.get(name)) and all(edit.path != name for edit in edits)
        ]

    def _with_new_digest(self, edit: Edit) -> Edit:
        copied = self._copied.get(edit.path)
        if copied is not None and edit.new is not None and copied.stamp == edit.new.stamp:
            return edit._replace(new=copied)
        return edit

    def awaited(self, named: Iterable[str]) -> list[str]:
        """The files that a cell must wait for. `named` are paths that appear in its code."""
        if not self.is_far_behind:
            return self._smallest_first(self._pending)
        return self._smallest_first({*named, *self._urgent} & self._pending.keys())

    def _smallest_first(self, paths: Iterable[str]) -> list[str]:
        # Code and notes matter most, and cost least.
        return sorted(paths, key=lambda path: self._pending[path].size)

    def catch_up(self, paths: Iterable[str], must_stop: Callable[[], bool]) -> None:
        """Copy these pending files."""
        due = time.monotonic() + _BATCH_SECONDS
        try:
            for path in paths:
                if must_stop():
                    break
                self._copy(path)
                if time.monotonic() > due:
                    self.snapshots.commit()
                    due = time.monotonic() + _BATCH_SECONDS
            if self._has_stale_rows and not self._pending:
                self._has_stale_rows = False
                self.snapshots.forget_files(self.snapshots.files().keys() - self._copied.keys())
        finally:
            self.snapshots.commit()

    def catch_up_fully(self, must_stop: Callable[[], bool]) -> None:
        # The first pass learns the sizes that the scan left out, and puts off the large files.
        for _ in range(2):
            if not must_stop():
                self.catch_up(self._small_or_known(), must_stop)

    def _small_or_known(self) -> Iterable[str]:
        for path in self._smallest_first(self._pending):
            if self._pending[path] is UNSTAMPED:
                found = self._tree.stamp_of(path)
                if found is not None and found.size > MAX_INLINE_BYTES:
                    self._pending[path] = found
                    continue
            yield path

    def _copy(self, path: str, start: Version | None = None) -> None:
        """Copy a pending file. `start` is a copied version with which it is known to begin."""
        found: Stamp | None = self._pending.pop(path)
        self._urgent.discard(path)
        if found is UNSTAMPED:
            found = self._tree.stamp_of(path)
        if found is None or found.size > self._settings.max_file or not self._may_copy(path):
            return
        if self._live_bytes + found.size > self._settings.max_disk // 2:
            return
        earlier = self.snapshots.latest(path)
        if earlier is not None and earlier.stamp == found:
            digest = earlier.digest
        elif self._make_space(found.size - (start.stamp.size if start else 0)):
            is_sure = start is not None
            digest = self.snapshots.copy(self._root, path, found, start or earlier, is_sure=is_sure)
        else:
            return
        if digest is not None:
            self._copied[path] = Version(found, digest)
            self._live_bytes += found.size
            if found.size > MAX_INLINE_BYTES:
                self._copied_large.add(path)

    def _make_space(self, size: int) -> bool:
        budget = self._settings.max_disk
        if self._stored_bytes + size > budget and not self._is_full:
            self._stored_bytes = (
                self.snapshots.contents.size()
            )  # The running total counts repeats twice.
            if self._stored_bytes + size > budget:
                self.snapshots.prune(budget * 3 // 4 - size, self.turn)
                self._stored_bytes = self.snapshots.contents.size()
                self._is_full = self._stored_bytes + size > budget
        if self._stored_bytes + size > budget:
            return False
        self._stored_bytes += size
        return True

    def begin_turn(self) -> None:
        self._is_full = False
        os.utime(self.snapshots.folder / "index.db")  # In use, so not for others to prune.
        if self.snapshots.is_due() or self._stored_bytes > self._settings.max_disk:
            self.snapshots.prune(self._settings.max_disk, None)
            self._stored_bytes = self.snapshots.contents.size()
            prune_workspaces(self._settings.max_disk)


def delete_backups(backups: dict[str, Any]) -> None:
    """Delete the kernel's temporary file. The kernel names it, so the name is checked."""
    if os.path.basename(backups["file"]).startswith("kernel-agent-backups-"):
        with suppress(OSError):
            os.unlink(backups["file"])
