"""See which names one cell reads, binds, changes and deletes."""

from __future__ import annotations

import re
from types import CodeType
from typing import Any

from .arrays import is_array
from .bytecode import uses
from .describing import Outline, difference, outline
from .object_graph import ObjectGraph, sharing
from .object_state import SavedState

_IPYTHON = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")
MISSING = object()


class Variables:
    """Tracks what one cell does to the variables, as its statements run."""

    def __init__(self, shell: Any, room: int) -> None:
        self.namespace: dict[str, Any] = shell.user_ns
        self._hidden: dict[str, Any] = shell.user_ns_hidden
        self.start = dict(self.namespace)
        self.reach = ObjectGraph(self.namespace, room)
        self.read: set[str] = set()
        self.bound: set[str] = set()
        self.deleted: set[str] = set()
        self.changed: set[str] = set()
        self.edits: dict[str, list[SavedState]] = {}
        """What was changed in place, as it was before, under the name that led to it."""
        self.holders: dict[str, set[str]] = {}
        """For each of those names, all the names that hold a part of it."""
        self.unsure: set[str] = set()
        """Names that could not be watched in full, while code ran that may have changed them."""
        self.seen_to_change: set[str] = set()
        self._outlines: dict[str, Outline | None] = {}
        self._first_seen: dict[int, Outline | None] = {}
        """By identity, since an object may have changed before its second name is met."""
        self._storing: frozenset[str] = frozenset()
        self._resized: dict[str, int] = {}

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
                first = self._first_seen.setdefault(id(value), outline(value))
                self._outlines.setdefault(name, first)
            elif not re.fullmatch(r"_+|_\d+", name):  # An earlier result may be one of theirs.
                continue
            names |= self.reach.take(name, value) - done
        if used.mutates or self.reach.mutates:
            self.reach.go_on()
            if used.writes or self.reach.writes:
                self.reach.deepen()
            self.unsure |= self.reach.partial & done
        for name in used.resized:
            if is_array(value := self.start.get(name)) and value is self.namespace.get(name):
                # NumPy refuses to resize an array while anything else refers to it.
                self.reach.let_go(self.start.pop(name))
                self._resized[name] = id(value)
                self.unsure.add(name)

    def finish(self, failed: bool) -> None:
        now, start = dict(self.namespace), self.start
        start.update((n, now[n]) for n, was in self._resized.items() if id(now.get(n)) == was)
        stored = (self.bound if failed else self.bound | self._storing) & now.keys()
        stored.update(name for name, value in now.items() if start.get(name, MISSING) is not value)
        self.bound = {name for name in stored if self._is_theirs(name, now[name])}
        self.deleted = {n for n in start.keys() - now.keys() if self._is_theirs(n, start[n])}
        self.changed = self.unsure - self.bound - self.deleted
        for name, memento in self.reach.changed():
            self.edits.setdefault(name, []).append(memento)
        if not self.edits:
            return
        same = (name for name, value in now.items() if start.get(name, MISSING) is value)
        kept = {name: now[name] for name in same if self._is_theirs(name, now[name])}
        for name, mementos in self.edits.items():
            targets = [memento.target for memento in mementos]
            holders = self.holders[name] = sharing(start[name], targets, kept, self.namespace)
            self.changed |= holders
            if any(memento.certain for memento in mementos):
                self.seen_to_change |= holders

    def summary(self) -> list[str]:
        """A phrase for each variable whose change a reader would want to know of."""
        phrases: dict[tuple[int, str], list[str]] = {}
        for name in sorted(self.bound | (self.seen_to_change & self.read)):
            value, was = self.namespace.get(name), self.start.get(name)
            old = self._outlines[name] if name in self._outlines else outline(was)
            new = outline(value)
            phrase = difference(old, new)
            if not phrase and new is not None and name in self.seen_to_change:
                phrase = "changed in place"
            elif not phrase and new is not None and new.columns is not None and value is not was:
                phrase = "replaced, same shape"
            if phrase:
                phrases.setdefault((id(value), phrase), []).append(name)
        return [f"{' = '.join(names)}: {phrase}" for (_, phrase), names in phrases.items()]
