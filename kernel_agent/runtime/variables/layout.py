"""Read what one object holds, at a bounded cost and without running any of the person's code.

Objects are read through Python's own protocols: containers, attributes, buffers and the garbage
collector's references. NumPy arrays and pandas frames are the exceptions, since the collector
cannot see into the first, and the second rearranges itself when it is only read.
"""

from __future__ import annotations

import gc
import os
import pickle
import sys
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from itertools import islice
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), range})
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_WRAPPERS = (
    *(MethodType, BuiltinFunctionType, CellType, MemberDescriptorType, GetSetDescriptorType),
    *(property, staticmethod, classmethod),
)
"""Types written in C that keep no state but the objects that they refer to."""
_KERNEL_PACKAGES = ("IPython", "ipykernel", "zmq", "_kernel_agent")
_CHANGING_METHODS = ("__setitem__", "__iadd__", "__ior__", "clear", "append")
_HEAP_TYPE = 1 << 9
_NPY_ARRAY_WRITEABLE = 0x400
_MOST_ITEMS = 2_000
_MOST_BYTES = 1_000_000
_SAMPLE_ITEMS = 16
_SAMPLE_ELEMENTS = 256


class Contents:
    """What one object holds."""

    __slots__ = ("data", "is_exact", "omits_objects", "parts")

    def __init__(
        self, parts: list[Any], data: Any = None, is_exact: bool = True, omits_objects: bool = False
    ) -> None:
        self.parts = parts
        """The objects that it refers to."""
        self.data = data
        """A hashable summary of the rest of its state."""
        self.is_exact = is_exact
        """False if it could change without a change to these."""
        self.omits_objects = omits_objects
        """Whether `parts` is only a sample."""


class Layout:
    """How the objects of one type are built."""

    def __init__(self, kind: type) -> None:
        self.package = str(_declared(kind, "__module__") or "builtins").partition(".")[0]
        if not kind.__flags__ & _HEAP_TYPE:
            self.package = kind.__module__.partition(".")[0]
        self.is_own = is_own(kind)
        self.container: Any = next((b for b in _CONTAINERS if issubclass(kind, b)), None)
        self.native = next(base for base in kind.__mro__ if _is_native(base))
        """The nearest base class that is not written in Python."""
        self.is_kernels = self.package in _KERNEL_PACKAGES
        self.is_value = _is_value(kind, self)
        """Whether its objects never change, so that a copy is as good as the original."""
        self.is_constant = self.is_value or issubclass(kind, (ModuleType, type))
        """Whether it is of no interest which variables share one of its objects."""
        self.is_handle = not self.is_own and (
            _declared(kind, "__next__") is not None
            or (_declared(kind, "close") is not None and _declared(kind, "__exit__") is not None)
        )
        """Whether any use may change it, as with an iterator, a file or a connection."""
        self.is_plain = (
            self.is_own
            or kind in (FunctionType, MethodType, CellType)
            or self.package in ("builtins", "collections", "types")
        )
        """Whether what it holds is the person's data, and not a library's internals."""
        attributes = _declared(kind, "__dict__")
        is_real = type(attributes) in (GetSetDescriptorType, MemberDescriptorType)
        self.dict: Any = attributes if is_real else None
        self.slots: list[Any] = [
            member
            for base in kind.__mro__
            if "__slots__" in vars(base)
            for member in vars(base).values()
            if type(member) is MemberDescriptorType
        ]
        self.cached = frozenset(
            name
            for base in kind.__mro__
            if not self.is_own
            for name, member in vars(base).items()
            if type(member) is cached_property
        )
        self.read = _reader(kind, self)

    def is_cache(self, name: Any) -> bool:
        """Whether a library fills this attribute when the object is only read."""
        if self.is_own or type(name) is not str:
            return False
        return name in self.cached or (name.startswith("_") and "cache" in name)


_layouts: dict[int, tuple[type, Layout]] = {}


def layout_of(kind: type) -> Layout:
    if id(kind) not in _layouts:
        _layouts[id(kind)] = kind, Layout(kind)
    return _layouts[id(kind)][1]


def forget_own_classes() -> None:
    """Let go of the person's classes, which may be changed or deleted."""
    for key in [key for key, (_, layout) in _layouts.items() if layout.is_own]:
        del _layouts[key]


def is_own(kind: type) -> bool:
    """Whether a class is the person's, and not a library's."""
    return is_own_module(str(vars(kind).get("__module__", "builtins")))


def is_own_module(name: str) -> bool:
    if name == "__main__":
        return True
    module = sys.modules.get(name)
    file = str(vars(module).get("__file__") or "") if type(module) is ModuleType else ""
    is_library = "-packages" in file or file.startswith(os.path.dirname(os.__file__))
    return file.endswith(".py") and not is_library


def _declared(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _is_native(kind: type) -> bool:
    if not kind.__flags__ & _HEAP_TYPE or type(vars(kind).get("__new__")) is BuiltinFunctionType:
        return True
    members = vars(kind).values()
    return any(type(m) is WrapperDescriptorType and m.__objclass__ is kind for m in members)


def _is_value(kind: type, layout: Layout) -> bool:
    if issubclass(kind, Enum):
        return True
    if layout.is_own or layout.container or kind in (MethodType, BuiltinFunctionType):
        return False
    if any(_declared(kind, name) is not None for name in _CHANGING_METHODS):
        return False
    if _declared(kind, "__arrow_c_stream__") or _declared(kind, "__arrow_c_array__"):
        return layout.native is not object
    # By Python's convention, what hashes by its value never changes.
    hashes = _declared(kind, "__hash__") not in (None, vars(object)["__hash__"])
    return hashes and _declared(kind, "__eq__") is not vars(object)["__eq__"]


def ndarray() -> Any:
    """NumPy's array class, or None if NumPy is not imported."""
    return getattr(sys.modules.get("numpy"), "ndarray", None)


def is_writeable(array: Any) -> bool:
    """Read an array's flag. `flags.writeable` gives a warning after `broadcast_arrays`."""
    return bool(array.flags.num & _NPY_ARRAY_WRITEABLE)


def is_array(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))


def is_frame(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ()))


def owner(array: Any) -> Any:
    """The array whose memory this one is a view of, or else the array itself."""
    while is_array(array.base):
        array = array.base
    return array


def class_attributes(kind: type) -> dict[str, Any]:
    """The attributes of a class, without those that Python itself manages."""
    return {
        name: value
        for name, value in vars(kind).items()
        if type(value) is FunctionType or not (name[:1] == name[-1:] == "_" or name == "_abc_impl")
    }


def _reader(kind: type, layout: Layout) -> Callable[[Any, Layout], Contents]:
    if layout.is_kernels or issubclass(kind, ModuleType):
        return lambda target, layout: Contents([])
    if issubclass(kind, type):
        return _read_class
    if kind is FunctionType:
        return _read_function
    if layout.is_value:
        return _read_value
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return _read_array
    if issubclass(kind, getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ())):
        return _read_frame
    if layout.package == "pandas":
        return _read_part_of_frame
    if layout.package == "polars" and _declared(kind, "n_chunks") is not None:
        return read_table
    return _read_object


def _read_class(target: Any, layout: Layout) -> Contents:
    if not is_own(target):
        return Contents([])
    attributes = class_attributes(target)
    return Contents([*attributes, *attributes.values(), *target.__bases__])


def _read_function(target: Any, layout: Layout) -> Contents:
    if target.__globals__.get("__name__") != "__main__":
        wrapped = target.__dict__.get("__wrapped__")
        return Contents([wrapped], is_exact=wrapped is not None or not target.__closure__)
    defaults = [target.__defaults__, target.__kwdefaults__]
    attributes = [*target.__dict__, *target.__dict__.values()]
    return Contents([target.__code__, target.__closure__, *attributes, *defaults])


def _read_value(target: Any, layout: Layout) -> Contents:
    # A new value may get the address of the one that it replaces.
    if type(target) is layout.native and layout.package != "weakref":
        with suppress(Exception):
            return Contents([], hash(target))
    # A class that is written in Python may hash by value and change all the same.
    is_fixed = issubclass(type(target), Enum) or layout.package in ("pandas", "pyarrow", "pathlib")
    return Contents([], is_exact=is_fixed)


def _read_object(target: Any, layout: Layout) -> Contents:
    if layout.container:
        found = _read_container(target, layout.container)
    elif layout.native is object:
        found = Contents([])
    else:
        found = _read_native(target, layout)
    found.parts += _attributes(target, layout)
    if layout.is_own:
        found.parts.append(type(target))
    return found


def _attributes(target: Any, layout: Layout) -> list[Any]:
    found: list[Any] = []
    if layout.dict is not None:
        for name, value in list(dict.items(layout.dict.__get__(target))):
            if not layout.is_cache(name):
                found += (name, value)
    for slot in layout.slots:
        if not layout.is_cache(slot.__name__):
            try:
                found.append(slot.__get__(target))
            except AttributeError:
                found.append(...)
    return found


def _read_container(target: Any, base: Any) -> Contents:
    length = base.__len__(target)
    count = length if length <= _MOST_ITEMS else _SAMPLE_ITEMS
    # An ordered dict keeps an order of its own.
    ordered = sys.modules["collections"].OrderedDict
    keys = ordered.__iter__ if issubclass(type(target), ordered) else base.__iter__
    parts = list(islice(keys(target), count))
    if base is dict:
        parts += islice(dict.values(target), count)
    return Contents(parts, length, count == length, count < length)


def _read_native(target: Any, layout: Layout) -> Contents:
    """An object written in C, which may keep more in memory that only it knows of."""
    kind = type(target)
    parts = [] if layout.dict is not None else gc.get_referents(target)[:_MOST_ITEMS]
    if kind in _WRAPPERS:
        return Contents(gc.get_referents(target))
    if layout.package in ("functools", "types"):
        return Contents([part for part in gc.get_referents(target) if type(part) is not dict])
    if not layout.is_own:
        with suppress(Exception), memoryview(target) as view, view.cast("B") as data:
            step = len(data) // _SAMPLE_ELEMENTS if len(data) > _MOST_BYTES else 1
            return Contents([], (len(data), zlib.crc32(data[::step].tobytes())), step == 1)
    return Contents(parts, _fields(target, layout.native), is_exact=False)


def _fields(target: Any, native: type) -> int | None:
    """A checksum of the object's C structure, which has a generator's state, for example."""
    import ctypes

    if native.__itemsize__:
        return None
    fields = bytearray(ctypes.string_at(id(target), native.__basicsize__))
    for offset in (native.__weakrefoffset__, native.__dictoffset__):
        if offset > 0:
            fields[offset : offset + 8] = bytes(8)
    return zlib.crc32(fields[object.__basicsize__ :])


def _read_array(target: Any, layout: Layout) -> Contents:
    numpy = sys.modules["numpy"]
    array = numpy.ndarray.view(target, numpy.ndarray)
    parts = _attributes(target, layout)
    holds_objects = array.dtype.hasobject
    is_exact = array.size <= _MOST_ITEMS if holds_objects else array.nbytes <= _MOST_BYTES
    shape = (array.shape, array.dtype.str, is_writeable(array))
    if not is_exact:
        count = _SAMPLE_ITEMS if holds_objects else _SAMPLE_ELEMENTS
        array = array.flat[:: array.size // count | 1]
    if array.dtype == object:
        return Contents([*parts, *array.flat], shape, is_exact, not is_exact)
    if array.dtype.kind == "T":  # The strings are stored elsewhere.
        return Contents(parts, (shape, tuple(array.flat)), is_exact)
    return Contents(parts, (shape, zlib.crc32(array.tobytes("A"))), is_exact)


def _read_frame(target: Any, layout: Layout) -> Contents:
    attributes = layout.dict.__get__(target)
    manager = attributes["_mgr"]
    values = [block.values for block in manager.blocks]
    labels = [attributes.get("_name"), attributes.get("_attrs")]
    return Contents([*values, *manager.axes, *labels])


def _read_part_of_frame(target: Any, layout: Layout) -> Contents:
    """An index or a column. Any other object of pandas is not looked into."""
    attributes = layout.dict.__get__(target) if layout.dict is not None else {}
    names = ("_data", "_mask", "_pa_array", "_range", "_name", "_names", "_dtype", "_codes")
    parts = [attributes[name] for name in names if name in attributes]
    if _declared(type(target), "_ndarray") is not None:
        parts += (target._ndarray, target._dtype)
    return Contents(parts, is_exact=bool(parts))


def read_table(target: Any, layout: Layout) -> Contents:
    """A Polars frame or series, whose data is outside Python: the pickle of some of its rows."""
    length = len(target)
    step = length // _SAMPLE_ELEMENTS if length > _MOST_ITEMS else 1
    # A slice with a step would be run as a query, which takes twice as long.
    rows = target[list(range(0, length, step))] if step > 1 else target.clone()
    if "Object" in str(rows.dtypes if hasattr(type(rows), "dtypes") else rows.dtype):
        return Contents([], length, is_exact=False, omits_objects=True)
    return Contents([], (length, zlib.crc32(pickle.dumps(rows))), step == 1)
