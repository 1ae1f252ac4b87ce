"""A plugin's durable storage: JSON values by key, in SQLite."""

import json
import sqlite3
from collections.abc import Iterator, MutableMapping
from contextlib import closing
from pathlib import Path
from typing import Any


class Storage(MutableMapping[str, Any]):
    """A mapping of JSON values that any thread or process may use.

    Each write is on disk when it returns. A value that is read is a copy, so store it again after
    changing it.
    """

    def __init__(self, file: Path) -> None:
        self._file = file

    def _run(self, statement: str, *values: str) -> list[tuple[str]]:
        if not self._file.exists() and statement.startswith("SELECT"):
            return []
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._file, timeout=10)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS items (key TEXT PRIMARY KEY, value TEXT)")
            return database.execute(statement, values).fetchall()

    def __getitem__(self, key: str) -> Any:
        rows = self._run("SELECT value FROM items WHERE key = ?", key)
        if not rows:
            raise KeyError(key)
        return json.loads(rows[0][0])

    def __setitem__(self, key: str, value: Any) -> None:
        self._run("REPLACE INTO items VALUES (?, ?)", key, json.dumps(value))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._run("DELETE FROM items WHERE key = ?", key)

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self._run("SELECT key FROM items ORDER BY key"))

    def __len__(self) -> int:
        return len(self._run("SELECT key FROM items"))
