"""Take apart, and build again, the objects that pickle cannot take apart by itself."""

from __future__ import annotations

import gc
import marshal
import sys
import threading
from collections import OrderedDict, defaultdict
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType
from typing import Any

from .layout import layout_of, ndarray, owner

InstanceState = tuple[dict[str, Any], dict[int, Any], list[Any]]
"""An object's attributes, its slots by their numbers, and its items."""
OPEN_BASES = (object, list, dict, defaultdict, OrderedDict)
"""If a Python class is built on one of these, all the state of its objects can be read and set."""
LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


def reduce_instance(value: Any) -> tuple[Any, ...]:
    """Take an object apart as it is, whatever its own pickle would leave out."""
    return new_instance, (type(value),), instance_state(value), None, None, fill_instance


def instance_state(value: Any) -> InstanceState:
    layout = layout_of(type(value))
    attributes = dict(layout.dict.__get__(value)) if layout.dict is not None else {}
    slots = {}
    for index, slot in enumerate(_slots(type(value))):
        with suppress(AttributeError):
            slots[index] = slot.__get__(value)
    base: Any = layout.native
    if issubclass(base, dict):
        return attributes, slots, list(base.items(value))
    return attributes, slots, list.copy(value) if base is list else []


def _slots(kind: type) -> list[Any]:
    layout = layout_of(kind)
    if layout.native is defaultdict:
        return [*layout.slots, vars(defaultdict)["default_factory"]]
    return layout.slots


def new_instance(kind: type) -> Any:
    base: Any = layout_of(kind).native
    return base.__new__(kind)


def fill_instance(value: Any, state: InstanceState) -> None:
    """Give an object this state and no other."""
    layout, (attributes, slots, items) = layout_of(type(value)), state
    if layout.dict is not None:
        layout.dict.__get__(value).clear()
        layout.dict.__get__(value).update(attributes)
    for index, slot in enumerate(_slots(type(value))):
        if index in slots:
            slot.__set__(value, slots[index])
        else:
            with suppress(AttributeError):
                slot.__delete__(value)
    base: Any = layout.native
    if base is list:
        list.__setitem__(value, slice(None), items)
    elif issubclass(base, dict):
        base.clear(value)
        for key, item in items:
            base.__setitem__(value, key, item)


_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__dict__"),
    *("__defaults__", "__kwdefaults__"),
    # From Python 3.14, reading the annotations would evaluate them.
    "__annotate__" if sys.version_info >= (3, 14) else "__annotations__",
)


def _reduce_function(function: Any) -> Any:
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    if found is function and function.__module__ != "__main__":
        return function.__qualname__
    arguments = (function.__code__, function.__globals__, None, None, function.__closure__)
    return FunctionType, arguments, function_fields(function), None, None, fill_function


def function_fields(function: Any) -> tuple[Any, ...]:
    return tuple(getattr(function, name) for name in _FUNCTION_FIELDS)


def fill_function(function: Any, fields: tuple[Any, ...]) -> None:
    for name, value in zip(_FUNCTION_FIELDS, fields):
        setattr(function, name, value)


def _reduce_cell(cell: Any) -> tuple[Any, ...]:
    try:
        return CellType, (), (cell.cell_contents,), None, None, _fill_cell
    except ValueError:  # It is empty.
        return CellType, ()


def _fill_cell(cell: Any, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents


def view(base: Any, offset: int, shape: Any, strides: Any, dtype: Any, writeable: bool) -> Any:
    memory = base.ravel("K")
    view = ndarray()(
        shape, dtype, memory if dtype.hasobject else memory.view("u1"), offset, strides
    )
    view.flags.writeable = writeable
    return view


def reduce_array_subclass(value: Any) -> tuple[Any, ...]:
    """Its data and its attributes. NumPy's own pickle drops those, or fills in defaults."""
    plain = ndarray().view(value, ndarray())
    if type(owner(value)) is not ndarray():
        plain = plain.copy("K")
    return _as_subclass, (plain, type(value)), instance_state(value), None, None, fill_instance


def _as_subclass(plain: Any, kind: type) -> Any:
    return plain.view(kind)


def _reduce_lock(lock: Any) -> tuple[Any, ...]:
    if not repr(lock).startswith("<unlocked"):
        raise TypeError("A thread is relying on it.")
    return LOCKS[type(lock)], ()


def _reduce_dict_view(items: Any) -> tuple[Any, ...]:
    return _dict_view, (*gc.get_referents(items), type(items).__name__.removeprefix("dict_"))


def _dict_view(mapping: Any, method: str) -> Any:
    return getattr(dict, method)(mapping)


BY_TYPE: dict[type, Any] = {
    **dict.fromkeys(LOCKS, _reduce_lock),
    **dict.fromkeys(map(type, ({}.keys(), {}.values(), {}.items())), _reduce_dict_view),
    FunctionType: _reduce_function,
    CellType: _reduce_cell,
    # Version 2 is the last whose output does not depend on reference counts.
    CodeType: lambda code: (marshal.loads, (marshal.dumps(code, 2),)),
    MethodType: lambda method: (MethodType, (method.__func__, method.__self__)),
    MappingProxyType: lambda proxy: (MappingProxyType, (dict(proxy),)),
}
