"""Which object each name of a namespace has, without keeping any of the objects alive.

This is taken twice for each cell, so it does nothing in Python for a name that has not changed.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from typing import Any

_BLOCK = 512
"""How many addresses are compared at once."""
_names: tuple[str, ...] = ()
_places: dict[str, int] = {}
"""Where each of `_names` is. A namespace mostly grows at its end, so one index serves for long."""


def _index(names: tuple[str, ...]) -> dict[str, int]:
    global _names, _places
    if names[: len(_names)] != _names:
        _names, _places = (), {}
    _places.update(zip(names[len(_names) :], range(len(_names), len(names))))
    _names = names
    return _places


def _addresses(values: tuple[Any, ...]) -> memoryview:
    """The `id` of each item, which is the pointer that the tuple holds."""
    start, size = id(values) + tuple.__basicsize__, len(values) * tuple.__itemsize__
    return memoryview(ctypes.string_at(start, size)).cast("P")


class Identities(Mapping[str, int]):
    """The `id` of each name's value, at one moment."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        # No Python runs between these two, so no other thread can change the namespace.
        self._names, values = map(tuple, (namespace, namespace.values()))
        self._places = _index(self._names)
        self._addresses = _addresses(values)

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
        for start in range(0, count, _BLOCK):
            block = slice(start, min(start + _BLOCK, count))
            old, new = earlier._addresses[block], self._addresses[block]
            if old.tobytes() != new.tobytes():
                changed.update(name for name, a, b in zip(self._names[block], old, new) if a != b)
        return changed, set()
