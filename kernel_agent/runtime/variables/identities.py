"""Which object each name of a namespace has, without keeping any of the objects alive.

This is taken twice for each cell, so it does nothing in Python for a name that has not changed.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from typing import Any

_BLOCK = 128
"""A run of addresses that differs is halved until it is this short."""
_names: tuple[str, ...] = ()
_places: dict[str, int] = {}
"""Where each of `_names` is. A namespace mostly grows at its end, so one index serves for long."""


def _index(names: tuple[str, ...]) -> dict[str, int]:
    global _names, _places
    # Equal names at other addresses only cost a new index. Comparing addresses reads no name.
    if not _addresses(names).startswith(_addresses(_names)):
        _names, _places = (), {}
    _places.update(zip(names[len(_names) :], range(len(_names), len(names))))
    _names = names
    return _places


def _addresses(values: tuple[Any, ...]) -> bytes:
    """The `id` of each item, which is the pointer that the tuple holds."""
    start, size = id(values) + tuple.__basicsize__, len(values) * tuple.__itemsize__
    return ctypes.string_at(start, size)


class Identities(Mapping[str, int]):
    """The `id` of each name's value, at one moment."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        # No Python runs between these two, so no other thread can change the namespace.
        self._names, values = map(tuple, (namespace, namespace.values()))
        self._places = _index(self._names)
        self._addresses = memoryview(_addresses(values)).cast("P")

    def __getitem__(self, name: str) -> int:
        if (place := self._places[name]) >= len(self._names):
            raise KeyError(name)
        return self._addresses[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def since(self, earlier: Identities) -> tuple[set[str], set[str]]:
        """The names that are new or have another object, and those that are gone."""
        if self._places is not earlier._places:
            now, before = (dict(zip(each._names, each._addresses)) for each in (self, earlier))
            return {name for name, _ in now.items() - before.items()}, before.keys() - now.keys()
        count = len(earlier)
        changed = set(self._names[count:])
        blocks = [(0, count)]
        while blocks:
            start, end = blocks.pop()
            old, new = earlier._addresses[start:end], self._addresses[start:end]
            if old.tobytes() == new.tobytes():
                continue
            if end - start > _BLOCK:
                middle = (start + end) // 2
                blocks += (start, middle), (middle, end)
            else:
                changed.update(n for n, a, b in zip(self._names[start:end], old, new) if a != b)
        return changed, set()
