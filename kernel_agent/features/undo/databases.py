"""Put an SQLite database back under the connections that may still have it open.

Replacing its file would leave them with the undone rows, in a file that no longer has a name.
Writing over it would set back the counter by which they tell that their caches are stale. Only
the session's own kernel can be told to read it again, so for all others SQLite does the writing.
"""

import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kernel_agent.features.undo.open_files import IN_TRANSACTION, OpenFiles, is_sqlite, main_file
from kernel_agent.features.undo.plan import CHANGED_SINCE, DIFFERS, NO_COPY, LeaveError, Restored
from kernel_agent.features.undo.snapshots import Snapshots
from kernel_agent.features.undo.versions import Edit, Version, is_same, same_content, version_at
from kernel_agent.runtime.stamps import stamp

_SIDE_FILES = ("-wal", "-shm", "-journal")
_WAS_NO_DATABASE = "it is a database that is open or has changed since, and it was none before"
_CHECKPOINTED = "the changes were in its write-ahead log, and have since been moved into it"
_HEADER_BYTES = 100
_USER_FIELDS = slice(60, 72)
"""The header's `user_version` and `application_id`. Most of the rest counts the changes."""


class Databases:
    """Restores the databases that are no plain files, and stores its edits under the id `key`."""

    def __init__(self, root: Path, snapshots: Snapshots, done: Restored, key: str) -> None:
        self._root, self._snapshots, self._done, self._key = root, snapshots, done, key

    def restore(self, edits: dict[str, Edit], open_files: OpenFiles) -> None:
        """Take out of `edits` all that this has dealt with."""
        self._leave_checkpointed(edits)
        for name in sorted({_main_name(name) for name in edits}):
            path, own, log = self._root / name, edits.get(name), edits.get(f"{name}-wal")
            if (own and not own.old) or path.resolve() != path or not is_sqlite(path):
                continue
            has_log = os.path.lexists(f"{path}-wal")
            if not has_log and _is_busy(path):
                self._done.left[name] = IN_TRANSACTION
            elif has_log or (log and log.old) or self._needs_sqlite(name, own, open_files):
                with self._done.attempt(name):
                    self._restore_rows(name, own, log)
            else:
                edits.pop(f"{name}-wal", None)
                edits.pop(f"{name}-shm", None)
                continue
            for suffix in ("", *_SIDE_FILES):
                edits.pop(name + suffix, None)

    def _leave_checkpointed(self, edits: dict[str, Edit]) -> None:
        """Name each database, of any kind, that has since taken in the log that was written."""
        logs = [edit for edit in edits.values() if edit.path.endswith("wal")]
        done = {edit.path for edit in self._snapshots.edits([self._key])} if logs else set()
        for log in logs:
            name = main_file(log.path)
            if not name or name in edits or not log.new or not log.new.stamp.size:
                continue
            now = stamp(self._root / name)
            if now and now.mtime > log.new.stamp.mtime and name not in done:
                self._done.left[name] = _CHECKPOINTED
                for side_file in [path for path in edits if main_file(path) == name]:
                    del edits[side_file]

    def _needs_sqlite(self, name: str, own: Edit | None, open_files: OpenFiles) -> bool:
        """Whether another program has it open, or its rows may be as expected in other bytes."""
        if own is None:
            return False
        now = version_at(self._root, name, own.old, own.new)
        if same_content(now, own.old):
            return False
        return open_files.is_held_beyond_kernel(name) or not same_content(now, own.new)

    def _restore_rows(self, name: str, own: Edit | None, log: Edit | None) -> None:
        path, names = self._root / name, (name, f"{name}-wal")
        if not own and not (log and log.new and log.new.stamp.size):
            return  # It was only read.
        with self._rebuilt(path, own, log, earlier=True) as earlier:
            # A checkpoint moves the log's rows into the database, and may leave the log as it is.
            is_later = not own and log and log.new and path.stat().st_mtime_ns > log.new.stamp.mtime
            edits = [edit for edit in (own, log) if edit]
            if is_later or not all(
                is_same(version_at(self._root, e.path, e.new), e.new) for e in edits
            ):
                if _same_rows(path, earlier):
                    return  # An earlier attempt has restored it.
                if own is None or not self._has_later_rows(path, own, log):
                    raise LeaveError(CHANGED_SINCE)
            if _is_busy(path):
                raise LeaveError(IN_TRANSACTION)
            kept = {each: self._kept_copy(each) for each in names}
            self._store([Edit(each, kept[each], None, time.time()) for each in names])
            _copy_rows(earlier, path)
            is_restored = _same_rows(path, earlier)
        # Both files' hashes are needed to tell, at a redo, that nobody has written since.
        self._store([Edit(each, kept[each], self._kept_copy(each), time.time()) for each in names])
        if not is_restored:
            raise OSError(DIFFERS)
        self._done.restored.append(name)

    def _has_later_rows(self, path: Path, own: Edit, log: Edit | None) -> bool:
        """Whether the rows are as the edits left them. Undoing a later turn changes the bytes."""
        no_log = Edit("", None, None)
        try:
            with self._rebuilt(path, own, log or no_log, earlier=False) as later:
                return _same_rows(path, later)
        except LeaveError:
            return False

    @contextmanager
    def _rebuilt(
        self, path: Path, own: Edit | None, log: Edit | None, *, earlier: bool
    ) -> Iterator[Path]:
        """A temporary copy of the database as it was before or after the edits."""
        with _scratch_database() as copy:
            for suffix, edit in (("", own), ("-wal", log)):
                if edit is None:
                    with suppress(FileNotFoundError):
                        shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
                elif version := edit.old if earlier else edit.new:
                    if not self._snapshots.contents.has(version.digest):
                        raise LeaveError(NO_COPY)
                    self._snapshots.contents.write(Path(f"{copy}{suffix}"), version)
            if copy.exists() and copy.stat().st_size and not is_sqlite(copy):
                raise LeaveError(_WAS_NO_DATABASE)
            yield copy

    def _store(self, edits: list[Edit]) -> None:
        self._snapshots.set_edits(self._key, edits)

    def _kept_copy(self, name: str) -> Version | None:
        if (found := stamp(self._root / name)) is None:
            return None
        return Version(
            found, self._snapshots.contents.keep(self._root / name, Version(found), may_move=False)
        )


def _is_busy(path: Path) -> bool:
    """Whether a connection is in the middle of a transaction."""
    try:
        with closing(sqlite3.connect(path, timeout=0.2)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False


def _main_name(name: str) -> str:
    """The name of the database that a side file belongs to. Any other name stays as it is."""
    return name.rpartition("-")[0] if name.endswith(_SIDE_FILES) else name


@contextmanager
def _scratch_database() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "earlier")


def _copy_rows(source: Path, target: Path) -> None:
    """Replace a database's content in one transaction.

    The index of a write-ahead log is in shared memory, so only SQLite can update it.
    """

    def give_up_if_busy(status: int, remaining: int, total: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise OSError("a connection is writing to it")

    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as now:
        old.backup(now, progress=give_up_if_busy)


def _same_rows(one: Path, other: Path) -> bool:
    """Whether two databases have the same pages, once their logs are applied."""
    return _pages_digest(one) == _pages_digest(other)


def _pages_digest(path: Path) -> bytes:
    with _scratch_database() as copy:
        _copy_rows(path, copy)
        with copy.open("rb") as file:
            header = file.read(_HEADER_BYTES)
            return header[_USER_FIELDS] + hashlib.file_digest(file, "sha256").digest()
