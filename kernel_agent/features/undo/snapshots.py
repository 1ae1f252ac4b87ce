"""Copies of one workspace's files, by content, and what each cell changed among them.

They are in the user's own cache, which cells cannot write.
"""

import hashlib
import json
import marshal
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from kernel_agent.config import folders
from kernel_agent.features.undo.contents import Contents
from kernel_agent.features.undo.versions import Edit, Version, open_content
from kernel_agent.runtime.stamps import Stamp, stamp

FAILURES = (OSError, sqlite3.Error)
REVERSAL = "reversal: "
"""Starts the id of the edits that an undo or a redo made. No lack of space prunes them."""
_MARSHAL_VERSION = 2
_HOUR = 3600
_MONTH = 30 * 24 * _HOUR
# `copies.loose` is the time at which a copy was first found to be unused.
# A copy that is in `tails` holds only what follows the content of its `start`.
# A row of `batches` holds a cell's many new files, marshalled, until they become rows of `edits`.
_SCHEMA = """
-- The journal's mode comes first: Windows can't delete a journal that another connection has open.
PRAGMA journal_mode = TRUNCATE; PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF;
BEGIN;
CREATE TABLE IF NOT EXISTS copies (digest TEXT PRIMARY KEY, size INT, loose REAL, data BLOB);
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS edits (
    cell TEXT, turn TEXT, time REAL, path BLOB, old TEXT, old_digest TEXT, new TEXT, new_digest TEXT
);
CREATE TABLE IF NOT EXISTS tails (digest TEXT PRIMARY KEY, start TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS notes (cell TEXT, time REAL, kind TEXT, name BLOB, text TEXT);
CREATE TABLE IF NOT EXISTS batches (cell TEXT, turn TEXT, time REAL, files BLOB);
CREATE INDEX IF NOT EXISTS notes_by_cell ON notes (cell);
CREATE INDEX IF NOT EXISTS by_cell ON edits (cell);
CREATE INDEX IF NOT EXISTS uncopied ON edits (path) WHERE new_digest IS NULL;
COMMIT;
"""
_IN_USE = """
WITH RECURSIVE used (digest) AS (
    SELECT digest FROM files UNION SELECT old_digest FROM edits WHERE old_digest IS NOT NULL
    UNION SELECT new_digest FROM edits WHERE new_digest IS NOT NULL
    UNION SELECT start FROM tails JOIN used USING (digest)
) SELECT digest FROM used
"""


class Note(NamedTuple):
    """Something that the undo of a cell must tell about a path or a commit."""

    kind: Literal["left", "shared", "unknown", "uncertain", "commit", "kernel"]
    """A file whose writer is "shared" or "unknown" is left, although the cell has an edit of it.
    A "kernel" note names the time at which the cell's kernel started, as Linux gives it."""
    name: str
    text: str


def home() -> Path:
    return folders.cache_dir() / "undo"


def _folder(workspace: str | Path) -> Path:
    return home() / hashlib.sha256(os.fsencode(os.path.realpath(workspace))).hexdigest()[:24]


def _stamp_text(found: Iterable[int]) -> str:
    return str(list(found))


def _columns(version: Version | None) -> tuple[str | None, str | None]:
    return (None, None) if version is None else (_stamp_text(version.stamp), version.digest)


def _version(text: str | None, digest: str | None) -> Version | None:
    return None if text is None else Version(Stamp(*json.loads(text)), digest)


class Snapshots:
    """One workspace's store of file copies and edits, indexed in SQLite."""

    def __init__(self, workspace: str | Path) -> None:
        self.folder = _folder(workspace)
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        try:
            self._connect()
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError):  # Busy or full, and not damaged.
                raise
            for file in self.folder.iterdir():
                if file.is_file():  # The folders hold what earlier undos took away.
                    file.unlink()
            self._connect()
        self.contents = Contents(self.folder, self._db)

    def _connect(self) -> None:
        file = self.folder / "index.db"
        file.touch(mode=0o600)
        self._db = sqlite3.connect(file, timeout=20, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self.unpack_batches()

    @staticmethod
    def exist(workspace: str | Path) -> bool:
        return (_folder(workspace) / "index.db").exists()

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def files(self) -> dict[str, tuple[str, str]]:
        """For each path, its latest stamp as text, and its digest."""
        rows = self._db.execute("SELECT path, stamp, digest FROM files")
        return {os.fsdecode(path): (text, digest) for path, text, digest in rows}

    def latest(self, path: str) -> Version | None:
        """The version of a file that was copied last."""
        query = "SELECT stamp, digest FROM files WHERE path = ?"
        row = self._db.execute(query, (os.fsencode(path),)).fetchone()
        return None if row is None else _version(*row)

    def forget_files(self, paths: Iterable[str]) -> None:
        rows = ((os.fsencode(path),) for path in paths)
        self._db.executemany("DELETE FROM files WHERE path = ?", rows)

    def copy(
        self, root: str, path: str, found: Stamp, start: Version | None, *, is_sure: bool
    ) -> str | None:
        """Store a copy of a file, and return its digest.

        Returns None if the file is unreadable, or no longer matches the stamp.
        """
        full = f"{root}/{path}"
        try:
            source = open_content(full, found)
        except OSError:
            return None
        with source:
            digest = self.contents.add_file(source, found, start, is_sure=is_sure)
        # A new hard link changes the ctime, and sends no event.
        if (now := stamp(full)) is None or now._replace(ctime=found.ctime) != found:
            return None
        row = (digest, os.fsencode(path), _stamp_text(found))
        self._db.execute("REPLACE INTO files (digest, path, stamp) VALUES (?, ?, ?)", row)
        self.add_digest(path, found, digest)
        return digest

    def add_digest(self, path: str, found: Stamp, digest: str) -> None:
        """Complete the edits that left a file with this stamp, now that it has been copied."""
        self._db.execute(
            "UPDATE edits SET new_digest = ? WHERE path = ? AND new = ? AND new_digest IS NULL",
            (digest, os.fsencode(path), _stamp_text(found)),
        )

    def add_edits(self, cell: str, turn: str | None, edits: Iterable[Edit]) -> None:
        rows = (
            (cell, turn or cell, e.time, os.fsencode(e.path), *_columns(e.old), *_columns(e.new))
            for e in edits
        )
        self._db.executemany("INSERT INTO edits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def add_batch(self, cell: str, turn: str, started: float, new: Mapping[str, Stamp]) -> None:
        """Store a cell's new files in one row, which is much quicker than a row for each."""
        plain = list(new), list(chain.from_iterable(new.values()))
        row = cell, turn, started, marshal.dumps(plain, _MARSHAL_VERSION)
        self._db.execute("INSERT INTO batches VALUES (?, ?, ?, ?)", row)

    def unpack_batches(self) -> None:
        """Turn the batches into edits, even those of a process that was killed."""
        insert = """INSERT INTO edits SELECT ?, ?, ?, path, NULL, NULL, stamp, digest
            FROM (SELECT ? AS path, ? AS stamp) LEFT JOIN files USING (path, stamp)"""
        for cell, turn, started, files in self._db.execute("SELECT * FROM batches").fetchall():
            with self._db:  # Another process may be doing the same.
                if self._db.execute("DELETE FROM batches WHERE cell = ?", (cell,)).rowcount:
                    paths, fields = marshal.loads(files)
                    width = len(Stamp._fields)
                    stamps = (fields[at : at + width] for at in range(0, len(fields), width))
                    rows = (
                        (cell, turn, started, os.fsencode(path), _stamp_text(found))
                        for path, found in zip(paths, stamps, strict=True)
                    )
                    self._db.executemany(insert, rows)

    def set_edits(self, key: str, edits: Sequence[Edit]) -> None:
        """Store the edits of an undo or a redo, in place of its earlier ones to the same paths."""
        (self.folder / "kept").mkdir(mode=0o700, exist_ok=True)
        os.utime(self.folder / "kept")  # This keeps the workspace from being pruned.
        latest = {edit.path: edit for edit in (*self.edits([key]), *edits)}
        self._db.execute("DELETE FROM edits WHERE cell = ?", (key,))
        self.add_edits(key, key, latest.values())
        self.commit()

    def add_notes(self, cell: str, notes: Iterable[Note]) -> None:
        rows = ((cell, time.time(), note.kind, os.fsencode(note.name), note.text) for note in notes)
        self._db.executemany("INSERT INTO notes VALUES (?, ?, ?, ?, ?)", rows)

    def notes(self, cell_ids: Sequence[str]) -> list[Note]:
        query = "SELECT kind, name, text FROM notes WHERE cell = ?"
        return [
            Note(kind, os.fsdecode(name), text)
            for cell in cell_ids
            for kind, name, text in self._db.execute(query, (cell,))
        ]

    def edits(self, cell_ids: Sequence[str]) -> list[Edit]:
        return [edit for cell in cell_ids for edit in self._edits_where("cell = ?", cell)]

    def edits_of_undos(self, since: float) -> list[Edit]:
        return self._edits_where("cell GLOB ? AND time > ?", f"{REVERSAL}undo *", since)

    def _edits_where(self, condition: str, *values: object) -> list[Edit]:
        query = f"SELECT path, old, old_digest, new, new_digest, time FROM edits WHERE {condition}"
        return [
            Edit(os.fsdecode(row[0]), _version(*row[1:3]), _version(*row[3:5]), row[5])
            for row in self._db.execute(query, values)
        ]

    def is_due(self) -> bool:
        """Whether the daily pruning is due. Asking marks it as done for today."""
        today = int(time.time() / (24 * _HOUR))
        (last,) = self._db.execute("PRAGMA user_version").fetchone()
        if last != today:
            self._db.execute(f"PRAGMA user_version = {today}")
        return bool(last != today)

    def prune(self, budget: int, keep: str | None) -> None:
        """Drop what is a month old, then the oldest turns but `keep`, until `budget` is met."""
        db, now = self._db, time.time()
        db.execute("DELETE FROM edits WHERE time < ?", (now - _MONTH,))
        db.execute("DELETE FROM notes WHERE time < ?", (now - _MONTH,))
        # Another session's running cell may need a copy that has only just gone out of use.
        self._delete_unused(now - _HOUR)
        query = "SELECT turn FROM edits WHERE turn IS NOT ? GROUP BY turn ORDER BY max(time) DESC"
        turns = [turn for (turn,) in db.execute(query, (keep,)) if not turn.startswith(REVERSAL)]
        while self.contents.size() > budget:
            self._delete_unused(float("inf"))
            if not turns or self.contents.size() <= budget:
                break
            db.execute("DELETE FROM edits WHERE turn = ?", (turns.pop(),))
        self.commit()
        for stale in (*self.folder.glob("*.part"), *self.folder.glob("removed/*")):
            with suppress(OSError):
                if stale.stat().st_mtime < now - (_MONTH if stale.is_dir() else _HOUR):
                    if stale.is_dir():
                        shutil.rmtree(stale)
                    else:
                        stale.unlink()
        for kept in self.folder.glob("kept/*"):
            with suppress(OSError):
                if kept.stat().st_ctime < now - _MONTH:  # A moved file has its old mtime.
                    kept.unlink()

    def _delete_unused(self, before: float) -> None:
        """Delete the copies that nothing has referred to since the time `before`."""
        db, unused = self._db, f"digest NOT IN ({_IN_USE})"
        db.execute(f"UPDATE copies SET loose = ? WHERE loose IS NULL AND {unused}", (time.time(),))
        gone = db.execute(f"SELECT digest FROM copies WHERE loose < ? AND {unused}", (before,))
        for (digest,) in gone.fetchall():
            self.contents.delete(digest)


def prune_workspaces(budget: int) -> None:
    """Drop whole workspaces, least recently used first, sparing any that may be in use."""
    found, now = [], time.time()
    for folder in home().iterdir():
        with suppress(OSError):
            if (folder / "kept").exists() and (folder / "kept").stat().st_mtime > now - _MONTH:
                continue  # It may hold the only copy of something that an undo removed.
        with suppress(OSError):
            size = sum(entry.stat().st_size for entry in os.scandir(folder))
            found.append(((folder / "index.db").stat().st_mtime, size, folder))
    total = sum(size for _, size, _ in found)
    for used, size, folder in sorted(found):
        if used < now - (_HOUR if total > budget else _MONTH):
            shutil.rmtree(folder, ignore_errors=True)
            total -= size


def earlier_contents(workspace: Path, cell_ids: Sequence[str]) -> dict[str, bytes | None]:
    """Each file that these cells changed, as it was before the first of them did.

    None means that it did not exist. A file of which there is no copy is left out.
    """
    found: dict[str, bytes | None] = {}
    if not os.path.exists(_folder(workspace) / "index.db"):  # Also if it can't be reached.
        return found
    with suppress(*FAILURES), closing(Snapshots(workspace)) as snapshots:
        for path, edit in {e.path: e for e in reversed(snapshots.edits(cell_ids))}.items():
            version = edit.old or edit.new
            if version is None or not stat.S_ISREG(version.stamp.mode):
                continue
            content = None if edit.old is None else snapshots.contents.read(edit.old.digest)
            if edit.old is None or content is not None:
                found[path] = content
    return found
