"""Put an SQLite database back under the connections that may still have it open.

Replacing its file would leave them with the undone rows, in a file that no longer has a name.
"""

import hashlib
import os
import sqlite3
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kernel_agent.runtime.stamps import stamp

SIDE_FILES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"
_HEADER_BYTES = 100


def is_database(path: Path) -> bool:
    found = stamp(str(path))
    if found is None or not stat.S_ISREG(found.mode) or not os.access(path, os.R_OK | os.W_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def is_busy(path: Path) -> bool:
    """Whether a connection is in the middle of a transaction."""
    try:
        with closing(sqlite3.connect(path, timeout=0.2)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False


def main_name(name: str) -> str:
    """The name of the database that a side file belongs to. Any other name stays as it is."""
    return name.rpartition("-")[0] if name.endswith(SIDE_FILES) else name


@contextmanager
def scratch_database() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "earlier")


def copy_rows(source: Path, target: Path) -> None:
    """Replace a database's content in one transaction.

    The index of a write-ahead log is in shared memory, so only SQLite can update it.
    """

    def give_up_if_busy(status: int, remaining: int, total: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise OSError("a connection is writing to it")

    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as now:
        old.backup(now, progress=give_up_if_busy)


def same_rows(one: Path, other: Path) -> bool:
    """Whether two databases have the same pages, once their logs are applied."""
    return _pages_digest(one) == _pages_digest(other)


def _pages_digest(path: Path) -> bytes:
    with scratch_database() as copy:
        copy_rows(path, copy)
        with copy.open("rb") as file:
            file.seek(_HEADER_BYTES)  # The header counts the changes.
            return hashlib.file_digest(file, "sha256").digest()
