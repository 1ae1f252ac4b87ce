"""Put an SQLite database back under the connections that may still have it open.

Replacing its file would leave them with the undone rows, in a file that no longer has a name.
"""

import os
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from kernel_agent.runtime.stamps import stamp

SIDE_FILES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"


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


def overwrite(path: Path, content: IO[bytes]) -> None:
    """Restore a database that uses a rollback journal, by writing over its file.

    Open connections see from the counter in its header that it has changed.
    """
    flags = os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags), "wb") as target:
        shutil.copyfileobj(content, target)
        target.truncate()


@contextmanager
def rebuilding(path: Path) -> Iterator[Path]:
    """Restore a database that uses a write-ahead log, through SQLite's backup API.

    The caller puts the earlier database, and its log, at the path that this yields. The log's
    index is in shared memory, so only SQLite can update it.
    """
    with tempfile.TemporaryDirectory() as folder:
        yield (earlier := Path(folder, "earlier"))

        def give_up_if_busy(status: int, remaining: int, total: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise OSError("a connection is writing to it")

        try:
            with closing(sqlite3.connect(earlier)) as old, closing(sqlite3.connect(path)) as now:
                old.backup(now, progress=give_up_if_busy)
        except sqlite3.Error as error:
            raise OSError(str(error)) from None
