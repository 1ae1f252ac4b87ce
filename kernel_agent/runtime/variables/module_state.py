"""Find the state that a turn reached through modules, which undo does not put back."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .bytecode import ASSIGNED, uses
from .layout import is_own, is_own_module, layout_of
from .names import MISSING
from .signature import Signature

LOADED = "<loaded>"
"""Names the piece of state that changes when one of the person's modules is loaded again."""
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
        if attributes[-1:] == [ASSIGNED] and _is_outside_variables(value):
            found.add(Use(".".join([name, *attributes[:-1]]), "", ASSIGNED))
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


def _is_outside_variables(value: Any) -> bool:
    """Whether undo takes this value as it is, and does not look at what it holds."""
    kind = type(value)
    return issubclass(kind, ModuleType) or (issubclass(kind, type) and not is_own(value))


def _is_library_function(value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__module__ != "__main__"
    return type(value) is type(len) or type(value).__name__ == "nb_func"  # From nanobind.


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


def assigned(used: Iterable[Use]) -> set[str]:
    """What the code assigns to within a module or a library's class, as the code spells it."""
    return {use.label for use in used if use.attribute == ASSIGNED}


def hidden_connections(used: Iterable[Use]) -> set[str]:
    """The modules whose functions stood in for the methods of a connection that they keep.

    The evidence is a function with the name of a method of the package's own compiled class of
    database connections. `duckdb.sql` is one.
    """
    found = set()
    for use in used:
        package = use.module.partition(".")[0]
        is_function = _is_library_function(_members(package).get(use.attribute))
        if is_function and use.attribute in _methods_of_connections(package):
            found.add(use.label.partition(".")[0])
    return found


@lru_cache(maxsize=64)
def _methods_of_connections(package: str) -> frozenset[str]:
    kinds = [value for value in _members(package).values() if issubclass(type(value), type)]
    return frozenset(
        name
        for kind in kinds
        if {"close", "cursor"} <= vars(kind).keys()
        and layout_of(kind).native is kind
        and layout_of(kind).package.lstrip("_") == package.lstrip("_")
        for name in vars(kind)
    )


def written_since(module: str, moment: float) -> bool:
    """Whether a module's file has been changed or removed since then."""
    try:
        return os.stat(_members(module).get("__file__") or "").st_mtime > moment
    except OSError:
        return True


def checksums(used: Iterable[Use], namespace: dict[str, Any]) -> dict[tuple[str, str], int]:
    """The state behind these uses, and that which any library may use. For a frozen copy.

    Each key has a label for the report, and the name of one piece of state.
    """
    found = {("os.environ", ""): hash(frozenset(os.environ.items()))}
    for name in list(sys.modules):
        if is_own_module(name) and not name.startswith(("__main__", "_kernel_agent")):
            found[name, LOADED] = hash(tuple(map(id, _members(name).values())))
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
