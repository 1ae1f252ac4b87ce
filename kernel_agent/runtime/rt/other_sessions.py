"""`rt.sessions`: the project's other sessions, which the host reads."""

from __future__ import annotations

from typing import NamedTuple

from .. import bridge
from .results import Rows, Text


class Entry(NamedTuple):
    """One session in the results of `rt.sessions`."""

    name: str
    title: str
    modified: str
    turns: int
    excerpt: str

    def __str__(self) -> str:
        line = f"{self.name} ({self.modified}, {self.turns} turns): {self.title}"
        return f"{line}\n    {self.excerpt}" if self.excerpt else line


class Sessions:
    """List this project's other sessions, newest first. Also has .search(words) and .read(name).

    Each entry has name, title, modified, turns and, from a search, excerpt.
    rt.sessions.search(words, limit=20) finds those that hold all the words.
    rt.sessions.read(name, start=0, length=15000, code=True) gives part of one as text. A negative
    `start` counts from the end, and code=False leaves only what was said.
    """

    __name__ = "sessions"

    def __call__(self, limit: int = 20) -> Rows:
        return self.search("", limit)

    list = __call__

    def __repr__(self) -> str:
        return "<rt.sessions: call it to list them, or use .search(words) or .read(name)>"

    def search(self, words: str, limit: int = 20) -> Rows:
        return Rows(Entry(**row) for row in bridge.call("sessions", words=words, limit=limit))

    def read(
        self, name: str | Entry, start: int = 0, length: int = 15_000, code: bool = True
    ) -> Text:
        name = name.name if isinstance(name, Entry) else str(name)
        return Text(bridge.call("sessions.read", name=name, start=start, length=length, code=code))


sessions = Sessions()
