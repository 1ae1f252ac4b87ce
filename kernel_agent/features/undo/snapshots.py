"""Copies of one workspace's files, by content, and what each cell changed among them.

They are in the user's own cache, which cells cannot write.
"""

import hashlib
import io
import json
import os
import shutil
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kernel_agent.config import folders
from kernel_agent.runtime.stamps import Stamp, stamp

FAILURES = (OSError, sqlite3.Error)
_MAX_INLINE_BYTES = 256_000
"""A smaller copy goes into the database, which is much quicker than a file of its own."""
_HOUR = 3600
_MONTH = 30 * 24 * _HOUR
# `copies.loose` is the time at which a copy was first found to be unused.
_SCHEMA = """
PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE;
BEGIN;
CREATE TABLE IF NOT EXISTS copies (digest TEXT PRIMARY KEY, size INT, loose REAL, data BLOB);
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS edits (
    cell TEXT, turn TEXT, time REAL, path BLOB, old TEXT, old_digest TEXT, new TEXT, new_digest TEXT
);
CREATE INDEX IF NOT EXISTS by_cell ON edits (cell);
CREATE INDEX IF NOT EXISTS uncopied ON edits (path) WHERE new_digest IS NULL;
COMMIT;
"""
_IN_USE = """
SELECT digest FROM files UNION SELECT old_digest FROM edits WHERE old_digest IS NOT NULL
UNION SELECT new_digest FROM edits WHERE new_digest IS NOT NULL
"""


@dataclass(frozen=True)
class Version:
    """A file, link or folder as it was at one moment."""

    stamp: Stamp
    digest: str | None = None
    """Of a file's content or a link's target. None for a folder, or if no copy was taken."""


@dataclass(frozen=True)
class Edit:
    """One cell's change to one path. A version of None means that the path did not exist."""

    path: str
    old: Version | None
    new: Version | None
    time: float = 0.0
    """When the cell started."""


def home() -> Path:
    return folders.cache_dir() / "undo"


def _folder(workspace: str | Path) -> Path:
    return home() / hashlib.sha256(os.fsencode(os.path.realpath(workspace))).hexdigest()[:24]


def _stamp_text(found: Stamp) -> str:
    return str(list(found))


def _columns(version: Version | None) -> tuple[str | None, str | None]:
    return (None, None) if version is None else (_stamp_text(version.stamp), version.digest)


def _version(text: str | None, digest: str | None) -> Version | None:
    return None if text is None else Version(Stamp(*json.loads(text)), digest)


def open_content(path: str, found: Stamp) -> IO[bytes]:
    """A file's bytes, or a link's target. Never what a link points to."""
    if stat.S_ISLNK(found.mode):
        return io.BytesIO(os.fsencode(os.readlink(path)))
    flags = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
    return open(os.open(path, os.O_RDONLY | flags), "rb", buffering=0)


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
            shutil.rmtree(self.folder)
            self.folder.mkdir(mode=0o700)
            self._connect()

    def _connect(self) -> None:
        file = self.folder / "index.db"
        file.touch(mode=0o600)
        self._db = sqlite3.connect(file, timeout=20, check_same_thread=False)
        self._db.executescript(_SCHEMA)

    @staticmethod
    def exist(workspace: str | Path) -> bool:
        return (_folder(workspace) / "index.db").exists()

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def size(self) -> int:
        return int(self._db.execute("SELECT total(size) FROM copies").fetchone()[0])

    def files(self) -> dict[str, tuple[str, str]]:
        """For each path, its latest stamp as text, and its digest."""
        rows = self._db.execute("SELECT path, stamp, digest FROM files")
        return {os.fsdecode(path): (text, digest) for path, text, digest in rows}

    @staticmethod
    def matches(row: tuple[str, str], found: Stamp) -> bool:
        return row[0] == _stamp_text(found)

    def forget_files(self, paths: Iterable[str]) -> None:
        rows = ((os.fsencode(path),) for path in paths)
        self._db.executemany("DELETE FROM files WHERE path = ?", rows)

    def copy(self, root: str, path: str, found: Stamp) -> str | None:
        """Store a copy of a file, and return its digest.

        Returns None if the file is unreadable, or no longer matches the stamp.
        """
        full = f"{root}/{path}"
        try:
            source = open_content(full, found)
        except OSError:
            return None
        with source:
            data = source.read() if found.size <= _MAX_INLINE_BYTES else None
            digest = (
                self._copy_to_file(source) if data is None else hashlib.sha256(data).hexdigest()
            )
        self._db.execute(
            "INSERT INTO copies VALUES (?, ?, NULL, ?) ON CONFLICT (digest) DO NOTHING",
            (digest, found.size, data),
        )
        if stamp(full) != found:
            return None
        row = (digest, os.fsencode(path), _stamp_text(found))
        self._db.execute("REPLACE INTO files (digest, path, stamp) VALUES (?, ?, ?)", row)
        self._db.execute(
            "UPDATE edits SET new_digest = ? WHERE path = ? AND new = ? AND new_digest IS NULL", row
        )
        return digest

    def _copy_to_file(self, source: IO[bytes]) -> str:
        self.commit()  # Other sessions need not wait for this.
        digest = hashlib.sha256()
        descriptor, partial = tempfile.mkstemp(dir=self.folder, suffix=".part")
        try:
            with open(descriptor, "wb") as target:
                while piece := source.read(1 << 20):
                    digest.update(piece)
                    target.write(piece)
            os.replace(partial, self.folder / digest.hexdigest())
        finally:
            Path(partial).unlink(missing_ok=True)
        return digest.hexdigest()

    def open(self, digest: str | None) -> IO[bytes] | None:
        """Open the copy with this digest. None if it is missing or damaged."""
        row = self._db.execute("SELECT data FROM copies WHERE digest = ?", (digest,)).fetchone()
        if digest is None or row is None:
            return None
        try:
            copy = (self.folder / digest).open("rb") if row[0] is None else io.BytesIO(row[0])
        except OSError:
            return None
        if hashlib.file_digest(copy, "sha256").hexdigest() != digest:
            copy.close()
            return None
        copy.seek(0)
        return copy

    def read(self, digest: str | None) -> bytes | None:
        if (copy := self.open(digest)) is None:
            return None
        with copy:
            return copy.read()

    def add_edits(self, cell: str, turn: str | None, edits: Iterable[Edit]) -> None:
        rows = (
            (cell, turn or cell, e.time, os.fsencode(e.path), *_columns(e.old), *_columns(e.new))
            for e in edits
        )
        self._db.executemany("INSERT INTO edits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def edits(self, cell_ids: Sequence[str]) -> list[Edit]:
        query = "SELECT path, old, old_digest, new, new_digest, time FROM edits WHERE cell = ?"
        return [
            Edit(os.fsdecode(row[0]), _version(*row[1:3]), _version(*row[3:5]), row[5])
            for cell in cell_ids
            for row in self._db.execute(query, (cell,))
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
        # Another session's running cell may need a copy that has only just gone out of use.
        self._delete_unused(now - _HOUR)
        query = "SELECT turn FROM edits WHERE turn IS NOT ? GROUP BY turn ORDER BY max(time) DESC"
        turns = [turn for (turn,) in db.execute(query, (keep,))]
        while self.size() > budget:
            self._delete_unused(float("inf"))
            if not turns or self.size() <= budget:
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

    def _delete_unused(self, before: float) -> None:
        """Delete the copies that nothing has referred to since the time `before`."""
        db, unused = self._db, f"digest NOT IN ({_IN_USE})"
        db.execute(f"UPDATE copies SET loose = ? WHERE loose IS NULL AND {unused}", (time.time(),))
        gone = db.execute(f"SELECT digest FROM copies WHERE loose < ? AND {unused}", (before,))
        for (digest,) in gone.fetchall():
            db.execute("DELETE FROM copies WHERE digest = ?", (digest,))
            (self.folder / digest).unlink(missing_ok=True)


def prune_workspaces(budget: int) -> None:
    """Drop whole workspaces, least recently used first, sparing any that may be in use."""
    found, now = [], time.time()
    for folder in home().iterdir():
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
    if not Snapshots.exist(workspace):
        return found
    with suppress(*FAILURES), closing(Snapshots(workspace)) as snapshots:
        for path, edit in {e.path: e for e in reversed(snapshots.edits(cell_ids))}.items():
            version = edit.old or edit.new
            if version is None or not stat.S_ISREG(version.stamp.mode):
                continue
            content = None if edit.old is None else snapshots.read(edit.old.digest)
            if edit.old is None or content is not None:
                found[path] = content
    return found
