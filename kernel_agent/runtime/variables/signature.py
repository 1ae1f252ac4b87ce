"""Sum up the state of a value in numbers, so that a change shows without a copy being kept.

A signature holds addresses and checksums, and no reference. It is exact for a small value. Of a
large one it covers the sizes, a sample and the nearest objects.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

from .layout import ATOMS, Contents, is_array, layout_of, ndarray, read_table

_MOST_OBJECTS = 1_000
_SAMPLE_OBJECTS = 50
_MOST_PARTS = 10_000
_MOST_BYTES = 8_000_000
_LONGEST_TEXT = 100_000


def read(target: Any, *, tables: bool, sums: bool = True) -> Contents:
    """What an object holds. With `sums` false only the objects matter, and numbers are skipped."""
    layout = layout_of(type(target))
    try:
        if not sums and type(target) is ndarray() and not target.dtype.hasobject:
            return Contents([], is_exact=False)
        if tables or layout.read is not read_table:
            return layout.read(target, layout)
    except Exception:  # It is half built, say, or a thread is filling it.
        pass
    return Contents([], is_exact=False)


def _checksum(contents: Contents) -> int:
    # Addresses alone would miss a number or a text that got the address of the one it replaced.
    atoms = [
        part
        for part in contents.parts
        if type(part) in ATOMS and (type(part) not in (str, bytes) or len(part) < _LONGEST_TEXT)
    ]
    return hash((contents.data, *map(id, contents.parts), *atoms))


class Signature:
    """The state of the objects that can be reached from one value."""

    def __init__(self, value: Any, namespace: dict[str, Any], *, tables: bool = True) -> None:
        """With `tables` false no library is called, as is needed in a frozen copy."""
        self.address = id(value)
        self.states: dict[int, int] = {}
        """A checksum for each object, by its address."""
        self.parents: dict[int, int | None] = {id(value): None}
        self.exposed: set[int] = {id(value)}
        """The objects that the person's own containers and classes lead to."""
        self.inexact: set[int] = set()
        """The objects that could change unseen."""
        self.has_unseen_objects = False
        """Whether it holds objects that were not looked at."""
        self.handles: set[int] = set()
        self.functions: list[CodeType] = []
        """The code of the functions that use the namespace."""
        if type(value) in ATOMS:
            self.states[id(value)] = _checksum(Contents([value]))
        else:
            self._walk(value, namespace, tables)

    def _walk(self, value: Any, namespace: dict[str, Any], tables: bool) -> None:
        queue, parts_left, bytes_left = deque([value]), _MOST_PARTS, _MOST_BYTES
        while queue:
            is_too_large = len(self.parents) > _MOST_OBJECTS and len(self.states) >= _SAMPLE_OBJECTS
            if is_too_large or parts_left < 0 or bytes_left < 0:
                self.inexact.update((self.address, *map(id, islice(queue, _SAMPLE_OBJECTS))))
                self.has_unseen_objects = True
                return
            target = queue.popleft()
            address, layout = id(target), layout_of(type(target))
            contents = read(target, tables=tables)
            self.states[address] = _checksum(contents)
            parts_left -= len(contents.parts)
            self.has_unseen_objects = self.has_unseen_objects or contents.omits_objects
            if not contents.is_exact:
                self.inexact.add(address)
            elif is_array(target):
                bytes_left -= sys.modules["numpy"].ndarray.nbytes.__get__(target)
            if layout.is_handle and not layout.is_kernels and not layout.is_value:
                self.handles.add(address)
            if type(target) is FunctionType and target.__globals__ is namespace:
                self.functions.append(target.__code__)
            exposes = layout.is_plain and address in self.exposed
            for part in contents.parts:
                if type(part) in ATOMS or part is namespace:
                    continue
                if exposes:
                    self.exposed.add(id(part))
                if id(part) not in self.parents:
                    self.parents[id(part)] = address
                    queue.append(part)

    def checksum(self, addresses: Iterable[int] | None = None) -> int:
        """One number for the state of all of its objects, or of some."""
        if addresses is None:
            return hash(frozenset(self.states.items()))
        return hash(frozenset((address, self.states.get(address)) for address in addresses))

    def differences(self, earlier: Signature) -> set[int]:
        """The objects whose state is not what it was."""
        was = earlier.states
        return {
            address for address, state in self.states.items() if was.get(address, state) != state
        }

    def with_ancestors(self, addresses: Iterable[int]) -> set[int]:
        found: set[int] = set()
        for start in addresses:
            address: int | None = start
            while address is not None and address not in found:
                found.add(address)
                address = self.parents.get(address)
        return found


def objects_at(addresses: set[int], value: Any, namespace: dict[str, Any]) -> list[Any]:
    """The objects with these addresses, among those that the value's signature covers."""
    found, seen, queue = [], {id(value), id(namespace)}, [value]
    for target in queue:
        if id(target) in addresses:
            found.append(target)
            if len(found) == len(addresses):
                break
        if len(seen) < _MOST_PARTS:
            for part in read(target, tables=False, sums=False).parts:
                if type(part) not in ATOMS and id(part) not in seen:
                    seen.add(id(part))
                    queue.append(part)
    return found
