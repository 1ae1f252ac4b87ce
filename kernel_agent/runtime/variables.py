"""See which names one cell reads, binds, changes and deletes."""

from __future__ import annotations

import re
from types import CodeType
from typing import Any

from .bytecode import uses
from .describing import Outline, difference, outline
from .mementos import Memento
from .reach import Reach, sharing

_IPYTHON = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")
MISSING = object()


class Variables:
    def __init__(self, shell: Any, room: int) -> None:
        self.namespace: dict[str, Any] = shell.user_ns
        self._hidden: dict[str, Any] = shell.user_ns_hidden
        self.start = dict(self.namespace)
        self.reach = Reach(self.namespace, room)
        self.read: set[str] = set()
        self.bound: set[str] = set()
        self.deleted: set[str] = set()
        self.changed: set[str] = set()
        self.edits: list[tuple[str, Memento]] = []
        """What was changed in place, as it was before."""
        self._seen_to_change: set[str] = set()
        self._outlines: dict[str, Outline | None] = {}
        self._storing: frozenset[str] = frozenset()

    def _is_theirs(self, name: Any, value: Any) -> bool:
        if type(name) is not str or self._hidden.get(name, MISSING) is value:
            return False
        return not (name.startswith("_") and _IPYTHON.fullmatch(name))

    def before_code(self, code: CodeType, *, is_statement: bool) -> None:
        """Code is about to run: one of the cell's statements, or what a magic or `eval` made."""
        used = uses(code)
        if is_statement:
            self.bound |= self._storing
            self._storing = used.stores
        names, done = set(used.loads), set()
        if not names.isdisjoint(("globals", "locals")) and not names & self.start.keys():
            names |= {name for name, value in self.start.items() if self._is_theirs(name, value)}
        while names:
            done.add(name := names.pop())
            value = self.start.get(name, MISSING)
            if value is MISSING or self.namespace.get(name, MISSING) is not value:
                continue
            if self._is_theirs(name, value):
                if name not in self.bound:
                    self.read.add(name)
                self._outlines.setdefault(name, outline(value))
            elif not re.fullmatch(r"_+|_\d+", name):  # An earlier result may be one of theirs.
                continue
            names |= self.reach.take(name, value) - done
        if used.writes or self.reach.writes:
            self.reach.deepen()

    def finish(self, failed: bool) -> None:
        now, start = dict(self.namespace), self.start
        stored = (self.bound if failed else self.bound | self._storing) & now.keys()
        stored.update(name for name, value in now.items() if start.get(name, MISSING) is not value)
        self.bound = {name for name in stored if self._is_theirs(name, now[name])}
        self.deleted = {n for n in start.keys() - now.keys() if self._is_theirs(n, start[n])}
        self.edits = self.reach.changed()
        if not self.edits:
            return
        kept = {
            n: v for n, v in now.items() if start.get(n, MISSING) is v and self._is_theirs(n, v)
        }
        for certain in (True, False):
            if edits := [edit for edit in self.edits if edit[1].certain is certain]:
                self.changed |= {name for name, _ in edits} & kept.keys()
                self.changed |= sharing((memento for _, memento in edits), kept, self.namespace)
            if certain:
                self._seen_to_change = set(self.changed)

    def summary(self) -> list[str]:
        """A phrase for each variable whose change a reader would want to know of."""
        phrases = []
        for name in sorted(self.bound | (self._seen_to_change & self.read)):
            value, was = self.namespace.get(name), self.start.get(name)
            old = self._outlines[name] if name in self._outlines else outline(was)
            new = outline(value)
            phrase = difference(old, new)
            if not phrase and new is not None and name in self._seen_to_change:
                phrase = "changed in place"
            if phrase:
                phrases.append(f"{name}: {phrase}")
        return phrases
