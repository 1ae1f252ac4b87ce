"""Find the variables that share an object, at a bounded cost, and those of which it is unsure."""

from __future__ import annotations

import sys
from collections import Counter
from itertools import islice
from typing import Any

from .layout import ATOMS, is_array, layout_of
from .signature import Signature, objects_at, read

_SEARCHED_PER_VARIABLE = 300
_SEARCHED_IN_ALL = 30_000
_FIRST_ITEMS = 16


def _shared(objects: list[Any]) -> set[int]:
    """The addresses of the objects that have a second referrer, or are views of other memory."""
    # One reference is its parent's, one is the list's, and one is the argument.
    return {
        id(objects[index])
        for index in range(len(objects))
        if sys.getrefcount(objects[index]) > 3
        or (is_array(objects[index]) and objects[index].base is not None)
    }


def is_shared(objects: list[Any]) -> bool:
    return bool(_shared(objects))


def shared_parts(signature: Signature, namespace: dict[str, Any], name: str) -> set[int]:
    """The addresses of the person's objects in a variable that something else refers to."""
    objects = objects_at(signature.exposed, namespace[name], namespace)
    objects = [part for part in objects if _can_change(part)]
    return _shared(objects)


def _can_change(value: Any) -> bool:
    kind = type(value)
    return kind not in ATOMS and not layout_of(kind).is_constant


def held_elsewhere(values: dict[str, Any], known: Counter[int]) -> set[str]:
    """The variables whose value, or one of its first items, has a referrer that is not `known`."""
    names = Counter(map(id, values.values()))
    # Each name counts in the namespace and in `values`, and the argument counts once.
    expected = {address: 2 * count + known[address] + 1 for address, count in names.items()}
    return {
        name
        for name in values
        if _can_change(values[name])
        and not callable(values[name])
        and (
            sys.getrefcount(values[name]) > expected[id(values[name])]
            or is_shared(_first_items(values[name]))
        )
    }


def _first_items(value: Any) -> list[Any]:
    base = layout_of(type(value)).container
    if base is None:
        return []
    items = dict.values(value) if base is dict else base.__iter__(value)
    return list(filter(_can_change, list(islice(items, _FIRST_ITEMS))))


class Search:
    """Looks in each variable for one of some objects, or for a view of a written array."""

    def __init__(
        self,
        addresses: set[int],
        written: list[Any],
        values: dict[str, Any],
        namespace: dict[str, Any],
    ) -> None:
        self.found: dict[str, Any] = {}
        """The variables that hold one, each with the object that it holds."""
        self.unsure: set[str] = set()
        """The variables that were too large to search to the end."""
        self._addresses, self._written = addresses, written
        self._most = max(8, min(_SEARCHED_PER_VARIABLE, _SEARCHED_IN_ALL // max(len(values), 1)))
        for name, value in values.items():
            if type(value) not in ATOMS:
                self._search(name, value, {id(value), id(namespace)})

    def _search(self, name: str, value: Any, seen: set[int]) -> None:
        queue, is_complete = [value], True
        for target in queue:
            if id(target) in self._addresses or self._is_view(target):
                self.found[name] = target
                return
            if len(seen) > self._most:
                is_complete = False
                continue
            contents = read(target, tables=False, sums=False)
            is_complete = is_complete and not contents.omits_objects
            for part in contents.parts:
                if type(part) not in ATOMS and id(part) not in seen:
                    seen.add(id(part))
                    queue.append(part)
        if not is_complete:
            self.unsure.add(name)

    def _is_view(self, target: Any) -> bool:
        if not self._written or not is_array(target):
            return False
        numpy = sys.modules["numpy"]
        view = numpy.ndarray.view  # A subclass could intercept the call.
        plain = view(target, numpy.ndarray)
        return any(numpy.may_share_memory(plain, view(a, numpy.ndarray)) for a in self._written)
