"""Load earlier state into the objects that the kernel still has, so that references stay right.

A thread, a library or an iterator may refer to an object that a variable holds. If the variable got
a copy, they would go on using the later state. So such an object is emptied and filled again, as
pickle fills a new one, and its later state is kept until the result has been checked.
"""

from __future__ import annotations

import copyreg
import gc
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from . import reducers
from .layout import ATOMS, is_own, layout_of, ndarray, owner

CONTAINERS = (list, dict, set, bytearray, deque, OrderedDict, defaultdict, Counter)
_FIXED = (tuple, frozenset, MethodType, FunctionType)
"""Whoever refers to one of these refers to its parts too, since they cannot be exchanged."""


def identity(value: Any) -> tuple[Any, ...]:
    """What must be equal for an object to take the state of one that had its address."""
    kind = type(value)
    if kind is ndarray():
        memory = value.__array_interface__["data"]
        return id(kind), memory, value.shape, value.strides, repr(value.dtype)
    if kind is FunctionType:
        return id(kind), id(value.__code__)
    if kind is deque:
        return id(kind), value.maxlen
    return id(kind), id(value.default_factory) if kind is defaultdict else None


# In the kernel, before loading


class LiveObjects:
    """Finds the objects within some variables that something else refers to."""

    def __init__(
        self, namespace: dict[str, Any], kept: list[str], others: list[str], known: Counter[int]
    ) -> None:
        """The names in `kept` have their earlier objects. The `others` are about to lose theirs.

        `known` counts the references that may go out of date, which are IPython's own.
        """
        self._objects: dict[int, Any] = {}
        self._inside = Counter(id(namespace[name]) for name in (*kept, *others))
        self._skipped = {id(namespace)}
        exposed = self._walk([namespace[name] for name in kept], exposed_only=True)
        self._walk([namespace[name] for name in (*kept, *others)], exposed_only=False)
        # One reference is that in `_objects`, and one is the argument.
        outside = {a: sys.getrefcount(self._objects[a]) - 2 - self._inside[a] for a in exposed}
        self.held = self._with_fixed_parts(a for a in exposed if outside[a] > known[a])
        """The addresses of the objects that a copy must not replace."""
        wanted = (a for a in exposed if outside[a] > 0 or weakref.getweakrefcount(self._objects[a]))
        addresses = self._with_fixed_parts([*wanted, *(id(namespace[name]) for name in kept)])
        self.reusable = {address: self._objects[address] for address in addresses}
        """The objects that should be filled again where that is possible."""
        for value in list(self.reusable.values()):
            if type(value) is ndarray():
                self.reusable[id(owner(value))] = owner(value)
        self.held = {a for a in self.held if type(self._objects[a]) not in _FIXED}
        self._objects.clear()

    def _parts(self, target: Any) -> list[Any]:
        kind = type(target)
        if kind in (dict, list, tuple):
            return gc.get_referents(target)
        if issubclass(kind, (ModuleType, FrameType)) or layout_of(kind).is_kernels:
            return []
        if issubclass(kind, type) and not is_own(target):
            return []
        if kind is FunctionType:
            self._skipped.update((id(target.__globals__), id(vars(sys.modules["builtins"]))))
        if kind is ndarray():
            items = target.flat if target.dtype == object and target.base is None else ()
            return [target.base, *items]
        return gc.get_referents(target)

    def _walk(self, queue: list[Any], *, exposed_only: bool) -> set[int]:
        """Count the references among all objects, or list those that are the person's own data."""
        queue = list({id(value): value for value in queue if type(value) not in ATOMS}.values())
        seen = set(map(id, queue))
        for target in queue:
            self._objects[id(target)] = target
            kind = type(target)
            if exposed_only and not (layout_of(kind).is_plain or kind is ndarray()):
                continue
            for part in self._parts(target):
                if type(part) in ATOMS or id(part) in self._skipped:
                    continue
                if not exposed_only:
                    self._inside[id(part)] += 1
                if id(part) not in seen:
                    seen.add(id(part))
                    queue.append(part)
        return seen

    def _with_fixed_parts(self, addresses: Iterable[int]) -> set[int]:
        queue = [address for address in addresses if address in self._objects]
        found = set(queue)
        for address in queue:
            if type(self._objects[address]) in _FIXED:
                parts = set(map(id, self._parts(self._objects[address]))) - found
                parts = {part for part in parts if part in self._objects}
                found |= parts
                queue += parts
        return {a for a in found if _has_state(self._objects[a])}


def _has_state(value: Any) -> bool:
    kind = type(value)
    return kind not in (tuple, frozenset, MethodType) and not layout_of(kind).is_constant


# In the frozen copy


class Reduced:
    """Stands for whatever a result of `__reduce__` builds."""

    def __init__(self, reduced: Any) -> None:
        self.reduced = reduced


def refill_container(value: Any) -> tuple[Any, ...]:
    """How to fill the kernel's container at this address with what this one holds."""
    contents = list(value.items()) if isinstance(value, dict) else list(value)
    return reuse, (id(value),), bytes(value) if type(value) is bytearray else contents, *_FILL


def refill(value: Any, reduced: Any) -> Any:
    """Turn the way to build a copy of an object into the way to refill it, if there is one."""
    kind, address = type(value), id(value)
    if kind is ndarray():
        return reuse, (address,), Reduced(reduced), *_FILL
    if kind in reducers.LOCKS:
        return reuse, (address,)
    if kind is CellType and len(reduced) > 2:
        return reuse, (address,), *reduced[2:]
    if isinstance(reduced, str):
        return reduced
    if kind is FunctionType:
        return reuse, (address, value.__closure__), *reduced[2:]
    is_blank = (
        reduced[0] in (reducers.new_instance, vars(copyreg)["__newobj__"])
        and len(reduced[1]) == 1
        and reduced[1][0] is kind
    )
    if is_blank and layout_of(kind).native in reducers.OPEN_BASES:
        return emptied, (address,), *reduced[2:]
    return reduced


# In the kernel, while loading


class Journal:
    """The objects that one load may fill, and the steps that give them their state back."""

    current: Journal | None = None

    def __init__(self, reusable: dict[int, Any]) -> None:
        self.reusable = reusable
        self.steps: list[Callable[[], Any]] = []

    def __enter__(self) -> Journal:
        Journal.current = self
        return self

    def __exit__(self, *_: object) -> None:
        Journal.current = None

    def roll_back(self) -> None:
        while self.steps:
            self.steps.pop()()


def reuse(address: int, *_: Any) -> Any:
    """The kernel's object at this address. Further arguments are parts that were loaded first."""
    assert Journal.current is not None
    value = Journal.current.reusable[address]
    if (step := _way_back(value)) is not None:
        Journal.current.steps.append(step)
    return value


def reuse_view(address: int, base: Any) -> Any:
    """The kernel's view of an array that has just been filled."""
    assert Journal.current is not None
    return Journal.current.reusable[address]


def emptied(address: int) -> Any:
    value = reuse(address)
    reducers.fill_instance(value, ({}, {}, []))
    return value


def _way_back(value: Any) -> Callable[[], Any] | None:
    kind = type(value)
    if kind in reducers.LOCKS:
        return None
    if kind is ndarray() or kind is bytearray:
        copy = value.copy()
        return lambda: _fill(value, copy)
    if kind is FunctionType:
        fields = reducers.function_fields(value)
        return lambda: reducers.fill_function(value, fields)
    if kind is CellType:
        contents = value.cell_contents
        return lambda: setattr(value, "cell_contents", contents)
    if kind in CONTAINERS:
        items = list(value.items() if isinstance(value, dict) else value)
        return lambda: _fill(value, items)
    state = reducers.instance_state(value)
    return lambda: reducers.fill_instance(value, state)


def _fill(value: Any, contents: Any) -> None:
    if type(value) is ndarray():
        value[...] = contents
    elif type(value) in (list, bytearray):
        value[:] = contents
    else:
        value.clear()
        if isinstance(value, dict):
            for key, item in contents:
                value[key] = item
        else:
            (value.extend if type(value) is deque else value.update)(contents)


_FILL = (None, None, _fill)
