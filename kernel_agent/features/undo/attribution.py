"""Decide who made each change to a file that came while a cell ran.

The evidence is the kernel's, from `runtime/effects/writers.py`. Where it falls short, a change is
taken back only if the cell gives a reason to think that it made it. Undo then says so either way.
"""

import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from kernel_agent.runtime.effects.watching import UNSTAMPED
from kernel_agent.runtime.stamps import Stamp, is_folder


class Writer(Enum):
    CELL = auto()
    PROBABLY_CELL = auto()
    """Credited and taken back, with a warning."""
    BOTH = auto()
    """Credited, but left and named."""
    UNKNOWN = auto()
    """Not credited, and left and named."""
    OTHER = auto()


def words_of(code: str) -> set[str]:
    """The words and quoted texts of a cell, any of which may be a path."""
    quoted = re.findall(r"""(?=["']([^"'\n]{1,300})["'])""", code)
    return {*re.findall(r"[\w./-]+", code), *quoted}


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _differs(one: Stamp | None, listed: list[int] | None) -> bool:
    """Compare a stamp with one of the kernel's. A new hard link changes the ctime alone."""
    if one is None or listed is None:
        return one is not listed
    return one is not UNSTAMPED and one._replace(ctime=0) != Stamp(*listed)._replace(ctime=0)


class Evidence:
    """What the kernel saw of one cell. It is empty if the kernel died."""

    def __init__(self, report: str | None, code: str, audited: set[str]) -> None:
        found: dict[str, Any] = json.loads(report) if report else {}
        self.appended: set[str] = set(found.get("appended", ()))
        self.buffered: list[str] = found.get("buffered", [])
        self.read_only_programs: list[str] = found.get("read_only_programs", [])
        self.backups: dict[str, Any] | None = found.get("backups")
        self.others: set[str] = set(found.get("others", ()))
        self._ours: set[str] = set(found.get("ours", ()))
        self._unsure: set[str] = set(found.get("unsure", ()))
        self._hinted = audited.union(found.get("hints", ()))
        self._moved: dict[str, str] = found.get("moved", {})
        self._made: dict[str, str] = found.get("made", {})
        self._unwatched = tuple(found.get("unwatched", [""]))
        self._first_stamps = found.get("first_stamps", {})
        self._last_stamps = found.get("last_stamps", {})
        self._ended = found.get("ended", float("inf"))
        self._started_untraced = found.get("started_untraced", False)
        self._has_unknown_children = found.get("has_unknown_children", False)
        self._code = code
        self._names: set[str] | None = None
        self._others_in_moved = {
            path.removeprefix(parent)
            for path in self.others
            for parent in _parents(path)
            if parent in self._moved
        }

    def writer(self, path: str, old: Stamp | None, new: Stamp | None) -> Writer:
        is_others = path in self.others
        is_watched = not path.startswith(self._unwatched)
        is_ours = path in self._ours or (path in self._hinted and not (is_others and is_watched))
        is_unsure = path in self._unsure
        if self._moved and not is_ours:
            for parent in filter(self._moved.__contains__, _parents(path)):
                is_others = is_others or path.removeprefix(parent) in self._others_in_moved
                is_others = is_others or self._moved[parent] == "others"
                is_unsure = is_unsure or self._moved[parent] == "unsure"
                # A file that another program made in the folder is that program's alone.
                is_ours = self._moved[parent] == "ours" and not (is_others and old is None)
        if is_ours:
            if is_folder(new) or is_folder(old):
                return Writer.CELL
            if is_others or self._changed_outside_cell(path, old, new):
                return Writer.BOTH
            return Writer.PROBABLY_CELL if is_unsure else Writer.CELL
        if is_unsure:
            if is_others or self._changed_outside_cell(path, old, new):
                return Writer.UNKNOWN
            return self._guess(path, ran_program=True)
        if not is_others:
            maker = next((self._made[p] for p in _parents(path) if p in self._made), None)
            if maker is not None:
                return self._guess(path, ran_program=maker != "others")
            if not is_watched:
                return self._guess(path, ran_program=self._started_untraced)
        elif self._has_unknown_children:
            return Writer.UNKNOWN
        return Writer.OTHER

    def _changed_outside_cell(self, path: str, old: Stamp | None, new: Stamp | None) -> bool:
        """Whether it changed between the host's look and the kernel's, before or after the cell."""
        if path in self._first_stamps and _differs(old, self._first_stamps[path]):
            return True
        if path in self._last_stamps:
            return _differs(new, self._last_stamps[path])
        return new is not None and new.ctime > self._ended

    def _guess(self, path: str, *, ran_program: bool) -> Writer:
        if self._names is None:
            self._names = {word.rstrip("/").rpartition("/")[2] for word in words_of(self._code)}
        is_named = path.rpartition("/")[2] in self._names
        # A notebook that changes unasked has most likely been saved by its editor.
        if is_named or (ran_program and not path.endswith(".ipynb")):
            return Writer.PROBABLY_CELL
        return Writer.UNKNOWN
