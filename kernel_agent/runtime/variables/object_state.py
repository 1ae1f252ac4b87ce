"""Remember one object's own state, to see whether it changes and to put it back in place.

Only the methods of the base types are called, so a subclass's overrides and properties never run.
"""

from __future__ import annotations

import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from types import MemberDescriptorType
from typing import Any

_EMPTY = object()


class SavedState:
    """One object's state at one moment.

    This base class is for an object whose state can't be seen, so any use may have changed it.
    """

    certain = False
    """Whether `changed` is an observation."""
    restorable = False
    obstacle = "state"
    """A key for the reason, if it is not restorable."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def parts(self) -> Iterable[Any]:
        """The objects that it holds."""
        return ()

    def changed(self) -> bool:
        return True

    def deepen(self, room: int) -> int:
        """A write may come, so take a whole copy if it fits. Returns the bytes taken."""
        return 0

    def size(self) -> int:
        """The bytes that keeping this costs."""
        return 0

    def restore(self) -> None:
        raise NotImplementedError


class Contents(SavedState):
    """The objects that a container holds, compared by identity."""

    certain = restorable = True

    def __init__(self, target: Any, base: Any) -> None:
        self.target, self.base = target, base
        self.held = self.read()

    def read(self) -> list[Any]:
        return list(self.base.__iter__(self.target))

    def parts(self) -> Iterable[Any]:
        return self.held

    def changed(self) -> bool:
        now = self.read()
        return len(now) != len(self.held) or any(map(operator.is_not, now, self.held))

    def size(self) -> int:
        sample = self.held[:: len(self.held) // 50 + 1]
        texts = sum(len(item) for item in sample if type(item) in (str, bytes))
        return len(self.held) * (40 + texts // max(1, len(sample)))

    def restore(self) -> None:
        self.base.clear(self.target)
        (set.update if self.base is set else self.base.extend)(self.target, self.held)


class Items(Contents):
    """The keys and values that a mapping holds."""

    def read(self) -> list[Any]:
        return [*self.base.keys(self.target), *self.base.values(self.target)]

    def restore(self) -> None:
        self.base.clear(self.target)
        half = len(self.held) // 2
        for key, value in zip(self.held[:half], self.held[half:]):
            self.base.__setitem__(self.target, key, value)


class Slots(Contents):
    """The values in an object's slots. Its `base` is the list of their descriptors."""

    def read(self) -> list[Any]:
        held = []
        for slot in self.base:
            try:
                held.append(slot.__get__(self.target))
            except (AttributeError, ValueError):
                held.append(_EMPTY)
        return held

    def restore(self) -> None:
        for slot, value in zip(self.base, self.held):
            if value is not _EMPTY:
                slot.__set__(self.target, value)
            else:
                with suppress(AttributeError):
                    slot.__delete__(self.target)


class Value(SavedState):
    """State that the object hands out as plain data."""

    certain = True

    def __init__(
        self, target: Any, read: Callable[[Any], Any], write: Callable[[Any, Any], Any] | None
    ) -> None:
        self.target, self.read, self.write = target, read, write
        self.restorable = write is not None
        self.state = read(target)

    def changed(self) -> bool:
        return bool(self.read(self.target) != self.state)

    def size(self) -> int:
        return sys.getsizeof(self.state)

    def restore(self) -> None:
        assert self.write is not None
        self.write(self.target, self.state)


def of_container(kind: type) -> Callable[[Any], SavedState] | None:
    for mapping in (OrderedDict, dict):
        if issubclass(kind, mapping):
            return lambda target, base=mapping: Items(target, base)  # type: ignore[misc]
    for sequence in (list, set, deque):
        if issubclass(kind, sequence):
            return lambda target, base=sequence: Contents(target, base)  # type: ignore[misc]
    return None


def slots(kind: type) -> list[Any]:
    declared = (vars(base).values() for base in kind.__mro__ if "__slots__" in vars(base))
    return [slot for slot in chain.from_iterable(declared) if type(slot) is MemberDescriptorType]
