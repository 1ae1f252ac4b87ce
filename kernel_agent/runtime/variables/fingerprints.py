"""Digest a value in a frozen copy, so that it can be compared with its state in another copy."""

from __future__ import annotations

import hashlib
import itertools
import sys
from types import FunctionType
from typing import Any

from .layout import ATOMS, is_writeable, layout_of, ndarray
from .pickling import BUILT_IN, NO_IDENTITY, ClassState, Pickler, Writer, is_mapped
from .signature import Signature

_RECOMPUTE_FLAGS = ("_invalid", "_stale")
"""These say that a cached result must be worked out again, and a library sets them as it loads."""


class Fingerprinter(Pickler):
    """Digests a value so that equal values with the same inner sharing get the same digest."""

    def __init__(self, value: Any, owned: dict[int, tuple[Any, ...]], namespace: dict[str, Any]):
        self._hash = hashlib.sha256()
        super().__init__(Writer(self._hash.update), owned)
        # Pickle's memo would tell equal strings apart, so `persistent_id` numbers the objects.
        self.fast = True
        self._namespace = namespace
        self._numbers: dict[int, int] = {}
        self._reduced: Any = None
        self.members: list[Any] = []
        """The objects that have an identity, in an order that is the same for equal values."""
        self.values: dict[int, Any] = {}
        """The other objects, which seem never to change, by address."""
        self.uncopyable: list[str] = []
        """The types of the objects that cannot be pickled."""
        self._module_states: dict[int, int] = {}
        self.dump(value)
        # Libraries set this flag on their inner arrays as they load, so only a variable's counts.
        if type(value) is ndarray() and not is_writeable(value):
            self._hash.update(b"read-only")
        self.module_state = hash(frozenset(self._module_states.items()))
        self.digest = self._hash.digest()

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in NO_IDENTITY or value is ClassState:
            return None
        if kind is FunctionType and str(value.__module__).startswith(f"{__package__}."):
            return value.__qualname__
        if (number := self._numbers.get(id(value))) is not None:
            return number
        if (reference := self.reference(value)) is not None:
            if not reference[0].endswith("attribute"):
                return str(id(value))
            state = Signature(value, self._namespace, tables=False).checksum()
            self._module_states[id(value)] = state
            return str(id(value)), state
        if kind is not frozenset and not layout_of(kind).is_value:
            self._numbers[id(value)] = len(self.members)
            self.members.append(value)
        else:
            self.values[id(value)] = value
        if kind in (set, frozenset):
            return kind.__name__, *sorted(value, key=_order)
        if kind in BUILT_IN:
            return None
        try:
            if kind is ndarray() and not value.dtype.hasobject and not is_mapped(value):
                return _digest_array(value)
            self._reduced = self.reduce(value)
            if issubclass(kind, getattr(sys.modules.get("pyarrow"), "Array", ())):
                # Loading drops a mask in which nothing is missing, so both sides are loaded ones.
                self._reduced = self.reduce(self._reduced[0](*self._reduced[1]))
        except RecursionError:
            raise
        except Exception:
            self.uncopyable.append(kind.__name__)
            return kind.__name__, str(id(value))
        if issubclass(kind, (set, frozenset)) and self._reduced[1] == (list(value),):
            self._reduced = (kind, (frozenset(value),), *self._reduced[2:])
        if type(self._reduced) is tuple and len(self._reduced) > 2:
            state = _comparable_state(value, self._reduced[2])
            self._reduced = (*self._reduced[:2], state, *self._reduced[3:])
        return None

    def reducer_override(self, value: Any) -> Any:
        # `persistent_id` has just been called for this object.
        return NotImplemented if value is ClassState else self._reduced


def _comparable_state(value: Any, state: Any) -> Any:
    """An object's attributes in a fixed order, without caches or a source of serial numbers.

    A library may set attributes in any order as it loads, and start its numbering again.
    """
    layout = layout_of(type(value))
    if type(state) is not dict or layout.dict is None or any(type(k) is not str for k in state):
        return state
    attributes = layout.dict.__get__(value)
    if not state.keys() & attributes.keys():
        return state  # These are its items, whose order matters.
    return {
        name: state[name]
        for name in sorted(state)
        if not (name.startswith("_") and type(attributes.get(name)) is itertools.count)
        and not (layout.is_cache(name) and type(state[name]) is dict)
        and not (name in _RECOMPUTE_FLAGS and isinstance(state[name], int) and not layout.is_own)
    }


def _digest_array(array: Any) -> tuple[Any, ...]:
    is_by_column = array.flags.f_contiguous and not array.flags.c_contiguous
    flat = sys.modules["numpy"].ascontiguousarray(array.T if is_by_column else array).reshape(-1)
    digest = hashlib.sha256(flat.view("u1") if flat.nbytes else b"").digest()
    return repr(array.dtype), array.shape, is_by_column, digest


def _order(item: Any, depth: int = 3) -> str:
    """A key that sorts the items of a set by their values, and not by their addresses."""
    kind = type(item)
    layout = layout_of(kind)
    if kind in ATOMS or (layout.is_value and not layout.is_own):
        return f"{kind.__name__} {item!r}"
    if issubclass(kind, type):
        return str(id(item))
    if layout.is_value:
        return str(item._name_)
    keys = [_order(part, depth - 1) for part in layout.read(item, layout).parts] if depth else []
    return f"{kind.__name__} {sorted(keys) if kind in (set, frozenset) else keys}"
