"""In plan mode, hold back the writers that raise no audit event."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from ..cell import Cell


def begin(cell: Cell) -> None:
    cell.patch(sys, "dont_write_bytecode", True)
    with suppress(OSError):
        os.chdir(os.getcwd())  # The sandbox may have put a read-only view over this folder.
    if "GIT_OPTIONAL_LOCKS" not in os.environ:  # Or `git status` refreshes the index.
        os.environ["GIT_OPTIONAL_LOCKS"] = "0"
        cell.cleanup.callback(os.environ.pop, "GIT_OPTIONAL_LOCKS", None)
    with suppress(ImportError):
        _hold_sqlite(cell)


def _hold_sqlite(cell: Cell) -> None:
    import sqlite3

    def release(connection: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error):
            connection.execute("PRAGMA query_only = OFF")

    def hold(connection: sqlite3.Connection) -> sqlite3.Connection:
        with suppress(sqlite3.Error):
            cursor = sqlite3.Cursor(connection)  # Without the connection's own row factory.
            has_file = any(row[2] for row in cursor.execute("PRAGMA database_list").fetchall())
            if has_file and not cursor.execute("PRAGMA query_only").fetchone()[0]:
                cursor.execute("PRAGMA query_only = ON")
                cell.cleanup.callback(release, connection)
        return connection

    connect, running = sqlite3.connect, [True]

    def connect_to_read(*arguments: Any, **options: Any) -> Any:
        # `from sqlite3 import connect` keeps this function after the cell.
        connection = connect(*arguments, **options)
        return hold(connection) if running else connection

    cell.cleanup.callback(running.clear)
    cell.patch(sqlite3, "connect", connect_to_read)
    cell.patch(sqlite3.dbapi2, "connect", connect_to_read)
    for value in list(cell.shell.user_ns.values()):
        if issubclass(type(value), sqlite3.Cursor):
            hold(value.connection)
        elif issubclass(type(value), sqlite3.Connection):
            hold(value)
