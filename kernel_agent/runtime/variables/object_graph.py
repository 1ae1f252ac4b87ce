"""Remember all that can be reached from some names, and find the other names that share it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from types import FunctionType
from typing import Any

from . import arrays
from .bytecode import uses
from .kinds import ATOMS, is_own, kind_of
from .object_state import SavedState

_OBJECTS = 30_000
"""How many objects are followed from one name."""
_LONGEST = 2_000_000
"""A longer container is watched by its length alone."""
_FIRST_OBJECTS, _FIRST_LONGEST = 2_000, 50_000
"""The same limits, for as long as the cell seems only to read."""
_FOREIGN_DEPTH = 5
_GLANCE = 300
"""How many objects are looked at in a variable that the cell did not use."""
_SMALL_COPIES = 64_000_000


class _Length(SavedState):
    """Only the length of a container that is too long to save."""

    certain, obstacle = True, "deep"

    def __init__(self, target: Any) -> None:
        self.target, self.length = target, len(target)

    def changed(self) -> bool:
        return len(self.target) != self.length


class ObjectGraph:
    """The saved state of the objects that can be reached from some variables."""

    def __init__(self, namespace: dict[str, Any], room: int) -> None:
        self.namespace = namespace
        self.room = room
        """Bytes left for copies."""
        self.mementos: list[tuple[str, SavedState]] = []
        """Each with the name that led to it first."""
        self.partial: set[str] = set()
        """Names that hold more than was followed."""
        self.writes = self.mutates = False
        """Whether a function that was met can write into an array, or change any object."""
        self._seen: dict[int, Any] = {id(namespace): None}
        self._bulky: dict[str, list[SavedState]] = {}
        self._rest: dict[str, deque[tuple[Any, int]]] = {}
        self._lengths: dict[int, tuple[str, SavedState]] = {}
        self._needs: dict[str, set[str]] = {}
        self._small_room = min(room, _SMALL_COPIES)

    def take(self, name: str, value: Any) -> set[str]:
        """Start tracking a variable. Returns the globals that the functions within it use."""
        if name in self._needs:
            return self._needs[name]
        self._needs[name] = set()
        self._rest[name] = deque([(value, 0)])
        self._follow(name, _FIRST_OBJECTS, _FIRST_LONGEST)
        return self._needs[name]

    def go_on(self) -> None:
        """Follow big values further, since the next statement may change something."""
        for name in list(self._rest):
            self.partial.discard(name)
            self._follow(name, _OBJECTS, _LONGEST)
        self._rest.clear()

    def _follow(self, name: str, most: int, longest: int) -> None:
        queue, put_off = self._rest.pop(name), []
        while queue and (most := most - 1) >= 0:
            target, depth = queue.popleft()
            kind = type(target)
            if id(target) in self._seen or depth > _FOREIGN_DEPTH:
                continue
            if kind in (list, dict, set, tuple, bytearray) and len(target) > longest:
                self._lengths.setdefault(id(target), (name, _Length(target)))
                put_off.append((target, depth))
                continue
            self._seen[id(target)] = target
            if id(target) in self._lengths and not self._lengths[id(target)][1].changed():
                del self._lengths[id(target)]
            if issubclass(kind, type) and not is_own(target):
                continue
            if kind is FunctionType and target.__globals__ is self.namespace:
                used = uses(target.__code__)
                self._needs[name] |= used.loads
                self.writes |= used.writes
                self.mutates |= used.mutates
            depth += bool(depth) or kind_of(kind).foreign
            try:
                parts = self._remember(name, target, depth)
            except Exception:  # A closed stream, say, or a container that a thread is filling.
                continue
            if not ATOMS.issuperset(map(type, parts)):
                inner = ((part, depth) for part in parts if type(part) not in ATOMS)
                queue.extend(islice(inner, max(1, _FIRST_OBJECTS + _OBJECTS + 1 - len(queue))))
        if queue or put_off:
            self._rest[name] = deque([*put_off, *queue])
            self.partial.add(name)

    def _remember(self, name: str, target: Any, depth: int) -> list[Any]:
        kind = kind_of(type(target))
        parts = list(kind.follow(target)) if kind.follow else []
        if kind.remember is None:
            return parts
        memento = kind.remember(target)
        if depth:
            memento.restorable, memento.obstacle = False, "state"
        elif isinstance(memento, (arrays.Array, arrays.Frame, arrays.Polars)):
            if arrays.is_small(memento):
                self._small_room -= memento.deepen(self._small_room)
            self._bulky.setdefault(name, []).append(memento)
        self.mementos.append((name, memento))
        return [*parts, *memento.parts()] if parts else list(memento.parts())

    def deepen(self) -> None:
        """Copy the big arrays that were met so far, since the next statement may write."""
        for name, mementos in self._bulky.items():
            for memento in mementos:
                self.room -= memento.deepen(self.room)
                if not memento.restorable:
                    self.partial.add(name)
        self._bulky.clear()

    def let_go(self, target: Any) -> None:
        self._seen[id(target)] = None
        self.mementos = [entry for entry in self.mementos if entry[1].target is not target]
        for mementos in self._bulky.values():
            mementos[:] = [memento for memento in mementos if memento.target is not target]

    def changed(self) -> list[tuple[str, SavedState]]:
        watched = chain(self.mementos, self._lengths.values())
        return [(name, memento) for name, memento in watched if _differs(memento)]


def _differs(memento: SavedState) -> bool:
    try:
        return memento.changed()
    except Exception:  # It is no longer what it was, as with a stream that has been closed.
        return True


def glance(value: Any, namespace: dict[str, Any], limit: int = _GLANCE) -> Iterator[Any]:
    """The nearest objects within a value, at a cost that its size does not affect."""
    seen, queue = {id(value), id(namespace)}, deque([value])
    while queue:
        target = queue.popleft()
        yield target
        if len(seen) < limit:
            with suppress(Exception):
                for part in islice(_inside(target), limit):
                    if type(part) not in ATOMS and id(part) not in seen and len(seen) < limit:
                        seen.add(id(part))
                        queue.append(part)


def _inside(target: Any) -> Iterable[Any]:
    kind = type(target)
    for base in (list, tuple, deque):
        if issubclass(kind, base):
            return base.__iter__(target)
    if issubclass(kind, dict):
        return dict.values(target)
    found = kind_of(kind)
    slotted = found.remember and not found.foreign and "__slots__" in vars(kind)
    held = found.remember(target).parts() if found.remember and slotted else ()
    return chain(held, found.follow(target) if found.follow else ())


def sharing(
    whole: Any, changed: list[Any], values: dict[str, Any], namespace: dict[str, Any]
) -> set[str]:
    """The names that hold `whole`, a changed part of it, or a view of a changed array."""
    targets = {id(whole), *map(id, changed)}
    written = [target for target in changed if arrays.is_array(target)]

    def is_hit(part: Any) -> bool:
        if id(part) in targets:
            return True
        if not written:
            return False
        views = arrays.buffers(part) if arrays.is_frame(part) else [part]
        overlap = sys.modules["numpy"].may_share_memory
        return any(overlap(v, w) for v in views if arrays.is_array(v) for w in written[:50])

    return {
        name
        for name, value in values.items()
        if type(value) not in ATOMS and any(map(is_hit, glance(value, namespace)))
    }
