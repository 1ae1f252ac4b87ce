"""Find the state that a turn reached through modules, which undo does not put back."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .bytecode import uses
from .layout import is_own_module, layout_of
from .names import MISSING
from .signature import Signature

_MOST_FUNCTIONS = 30
_SETTER = re.compile(
    r"(re)?set(?!diff|xor|attr|p$)\w*|use|register\w*|\w+Config|simplefilter|filterwarnings"
)


class Use(NamedTuple):
    """An attribute of a module that a cell's code names."""

    label: str
    """The module, as the code spells it."""
    module: str
    attribute: str


def uses_in(paths: Iterable[tuple[str, ...]], namespace: dict[str, Any]) -> set[Use]:
    """The attributes of modules that these dotted names lead to."""
    found = set()
    for name, *attributes in paths:
        value, label = namespace.get(name), name
        if not attributes and _is_library_function(value):  # From `from module import function`.
            module = str(getattr(value, "__module__", ""))
            found.add(Use(module.lstrip("_"), module, str(getattr(value, "__name__", ""))))
        for attribute in attributes:
            if not issubclass(type(value), ModuleType):
                break
            members = ModuleType.__getattribute__(value, "__dict__")
            value = members.get(attribute)
            if not issubclass(type(value), ModuleType):
                found.add(Use(label, str(members.get("__name__")), attribute))
            label += f".{attribute}"
    return found


def _is_library_function(value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__module__ != "__main__"
    return type(value) is type(len)


def _members(module: str) -> dict[str, Any]:
    found = sys.modules.get(module)
    if not issubclass(type(found), ModuleType):
        return {}
    return ModuleType.__getattribute__(found, "__dict__")  # type: ignore[no-any-return]


def setters(used: Iterable[Use]) -> set[str]:
    """The modules with a function among these whose name says that it changes a setting.

    Such settings are often kept where no checksum reaches.
    """
    return {
        use.label
        for use in used
        if _SETTER.fullmatch(use.attribute)
        and _is_library_function(_members(use.module).get(use.attribute))
    }


def hidden_connections(used: Iterable[Use]) -> set[str]:
    """The modules whose functions stood in for the methods of a connection that they keep.

    The evidence is a compiled function with the name of a method of one of the module's own
    classes, whose objects are opened and closed. `duckdb.execute` is one.
    """
    return {
        use.label
        for use in used
        if type(_members(use.module).get(use.attribute)) is not FunctionType
        and use.attribute in _methods_of_handles(use.module)
    }


@lru_cache(maxsize=64)
def _methods_of_handles(module: str) -> frozenset[str]:
    kinds = [value for value in _members(module).values() if issubclass(type(value), type)]
    package = module.partition(".")[0].lstrip("_")
    return frozenset(
        name
        for kind in kinds
        if {"close", "__exit__"} <= vars(kind).keys()
        and layout_of(kind).native is kind
        and layout_of(kind).package.lstrip("_") == package
        for name in vars(kind)
    )


def checksums(used: Iterable[Use], namespace: dict[str, Any]) -> dict[tuple[str, str], int]:
    """The state behind these uses, and that which any library may use. For a frozen copy.

    Each key has a label for the report, and the name of one piece of state.
    """
    found = {("os.environ", ""): hash(frozenset(os.environ.items()))}
    labelled = list(_global_generators())
    for use in used:
        labelled += _state_behind(use)
    for label, name, value in labelled:
        found[label, name] = Signature(value, namespace, tables=False).checksum()
    return found


def _global_generators() -> Iterator[tuple[str, str, Any]]:
    """Each object whose method `random` a module offers as its own function."""
    seen = set()
    for module in sorted(sys.modules, key=len):
        generator = _bound_to(_members(module).get("random"))
        if generator is not None and id(generator) not in seen:
            seen.add(id(generator))
            yield module, "random", generator


def _bound_to(value: Any) -> Any:
    if type(value).__name__ not in ("method", "builtin_function_or_method"):
        return None
    return None if issubclass(type(value.__self__), (ModuleType, type)) else value.__self__


def _state_behind(use: Use) -> Iterator[tuple[str, str, Any]]:
    members = _members(use.module)
    value = members.get(use.attribute, MISSING)
    if type(value) is FunctionType:
        for name, data in _globals_used(value):
            yield use.label, name, data
    elif (instance := _bound_to(value)) is not None:
        if instance is not _bound_to(members.get("random")):
            yield use.label, use.attribute, instance
    elif value is not MISSING and value is not os.environ:
        yield f"{use.label}.{use.attribute}", "", value


def _globals_used(function: Any) -> Iterator[tuple[str, Any]]:
    """The data in a function's module that it uses, itself or through the module's functions."""
    members, functions = function.__globals__, [function]
    is_own = is_own_module(str(members.get("__name__")))
    for each in functions:
        for name in sorted(uses(each.__code__).loads & members.keys()):
            value = members[name]
            if type(value) is FunctionType:
                is_new = value.__globals__ is members and value not in functions
                if is_new and len(functions) < _MOST_FUNCTIONS:
                    functions.append(value)
            elif is_own or (type(value) in (dict, list, set) and "cache" not in name.lower()):
                yield name, value
