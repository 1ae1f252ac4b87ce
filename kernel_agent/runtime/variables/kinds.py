"""Decide, by an object's type alone, how to remember it and what to follow from it."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from . import arrays, object_state
from .object_state import SavedState, Slots, Value

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), range, object})
# Values that only fill caches when used, and the machinery around the person's data.
_INERT = frozenset(
    {"pathlib", "datetime", "decimal", "fractions", "re", "uuid", "typing", "zoneinfo", "abc"}
    | {"numpy", "pandas", "pyarrow", "logging", "threading", "asyncio", "weakref", "dataclasses"}
    | {"IPython", "ipykernel", "zmq", "_kernel_agent"}
)
# Libraries whose objects are plain data. Another's may mirror something that we can't put back.
_PLAIN = frozenset(
    {"builtins", "collections", "types", "argparse", "functools"}
    | {"sklearn", "scipy", "statsmodels", "networkx"}
)
_HANDLES = ("Connection", "connection", "Cursor", "socket", "Engine", "Popen", "mmap")
_LINKS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinFunctionType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    partial: ("func", "args", "keywords"),
    memoryview: ("obj",),
}


class Kind(NamedTuple):
    """How to save the objects of one type, and find the objects that they refer to."""

    remember: Callable[[Any], SavedState] | None = None
    follow: Callable[[Any], Iterable[Any]] | None = None
    """What it leads to, besides what its memento holds."""
    foreign: bool = False
    """Whether its insides are a library's own business."""
    handle: bool = False
    """Whether it stands for something outside, such as a file, which ends when it is dropped."""


def is_own(kind: type) -> bool:
    """Whether a class is the person's, and not a library's."""
    name = str(vars(kind).get("__module__", "builtins"))
    top = name.partition(".")[0]
    if top in getattr(sys, "stdlib_module_names", ()) and top != "__main__":
        return False
    module = sys.modules.get(name)
    file = str(vars(module).get("__file__") or "") if type(module) is ModuleType else ""
    library = "-packages" in file or file.startswith(sys.base_prefix + "/lib")
    return name == "__main__" or (bool(file) and not library)


def _of_function(function: Any) -> list[Any]:
    if function.__globals__.get("__name__") != "__main__":
        return [function.__dict__.get("__wrapped__")]
    return [function.__closure__, function.__defaults__, function.__kwdefaults__, function.__dict__]


class _Class(object_state.Contents):
    """The saved attributes of a class."""

    def read(self) -> list[Any]:
        # Python adds some special names by itself, such as `__slotnames__` on a copy.
        self.now = {k: v for k, v in vars(self.target).items() if not k.startswith("__")}
        return [*self.now, *self.now.values()]

    def parts(self) -> Iterable[Any]:
        methods = [value for value in vars(self.target).values() if type(value) is FunctionType]
        return [*self.held, *methods, *self.target.__bases__]

    def restore(self) -> None:
        self.read()
        half = len(self.held) // 2
        for name in self.now.keys() - self.held[:half]:
            type.__delattr__(self.target, name)
        for name, value in zip(self.held[:half], self.held[half:]):
            type.__setattr__(self.target, name, value)


def _refill(stream: Any, state: tuple[Any, int]) -> None:
    stream.seek(0)
    stream.truncate()
    stream.write(state[0])
    stream.seek(state[1])


def _by_value(kind: type, library: str) -> Callable[[Any], SavedState] | None:
    name = kind.__name__
    if library == "numpy" and name in ("Generator", "RandomState"):
        return arrays.of_generator
    if library == "polars" and name == "DataFrame":
        return arrays.Polars
    if library == "random" and name == "Random":
        return lambda target: Value(target, kind.getstate, kind.setstate)  # type: ignore[attr-defined]
    if kind is bytearray or (library, name) == ("array", "array"):
        return lambda target: Value(
            target, lambda data: data[:], lambda data, old: data.__setitem__(slice(None), old)
        )
    if kind in (io.StringIO, io.BytesIO):
        return lambda target: Value(target, lambda s: (s.getvalue(), s.tell()), _refill)
    if library == "torch" and name in ("Tensor", "Parameter"):
        return lambda target: Value(target, lambda tensor: tensor._version, None)
    return None


def _declared(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _classify(kind: type) -> Kind:
    library = str(kind.__module__).partition(".")[0]
    if kind in ATOMS or issubclass(kind, (ModuleType, Enum, BaseException)):
        return Kind()
    if kind is FunctionType:
        return Kind(follow=_of_function)
    if kind in _LINKS:
        return Kind(follow=lambda target: [getattr(target, name) for name in _LINKS[kind]])
    if kind is CellType:
        return Kind(lambda target: Slots(target, [vars(CellType)["cell_contents"]]))
    if issubclass(kind, type):
        return Kind(lambda target: _Class(target, None))
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return Kind(arrays.Array)
    if issubclass(kind, getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ())):
        return Kind(arrays.Frame)
    if by_value := _by_value(kind, library):
        return Kind(by_value)
    own = is_own(kind)
    if not own and kind.__name__.endswith(_HANDLES):
        return Kind(SavedState, handle=True)
    if not own and _declared(kind, "__next__") is not None:
        return Kind(SavedState, handle=issubclass(kind, io.IOBase))
    return Kind() if library in _INERT and not own else _of_instance(kind, own, library)


def _of_instance(kind: type, own: bool, library: str) -> Kind:
    attributes = _declared(kind, "__dict__")
    has_dict = type(attributes) in (GetSetDescriptorType, MemberDescriptorType)
    fixed: Any = next((base for base in (tuple, frozenset) if issubclass(kind, base)), None)

    def follow(target: Any) -> list[Any]:
        found = list(fixed.__iter__(target)) if fixed else []
        if has_dict:
            found.append(attributes.__get__(target))
        return [*found, kind] if own else found

    remember = object_state.of_container(kind)
    if remember is None and (slots := object_state.slots(kind)):
        remember = partial(Slots, base=slots)
    return Kind(
        remember,
        follow if has_dict or fixed or own else None,
        foreign=not own and library not in _PLAIN,
        handle=_declared(kind, "__del__") is not None or kind.__name__ == "TemporaryDirectory",
    )


kind_of: Callable[[type], Kind] = lru_cache(maxsize=1024)(_classify)
