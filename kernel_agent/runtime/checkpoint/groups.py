"""Save and restore the kernel's variables, as the host asks.

Variables that share an object are pickled in one group, so that they still share it when loaded.
"""

from __future__ import annotations

import base64
import hashlib
import importlib
import os
import re
import sys
import time
import types
import warnings
from contextlib import suppress
from typing import Any

from .. import cell
from ..rt.namespace import rt
from . import pickling

Group = dict[str, Any]
"""`names` (for each value, its names), `ends`, `size`, and the `digest` of its bytes."""

_HISTORY_NAME = re.compile(r"_+|_i+|_i?\d+|_exit_code|__\w+__")
_DOTTED_IMPORT = re.compile(r"\bimport +((?:[\w.]+ *, *)*\w+\.[\w., ]+)")
_DATA_PACKAGES = ("numpy", "pandas", "polars", "pyarrow")

_blobs: dict[str, bytes] = {}
"""The pickles of the current save, by digest, until the host has fetched them."""
_received: dict[int, bytes] = {}
"""The pieces of the group that the host is sending, by offset."""
_unchanged: dict[int, Group] = {}
"""Stored groups of one large value, by its id. They need no pickling until a cell uses it."""
_awaiting_storage: dict[int, Group] = {}
"""The same, until the host has stored them."""
_oversized: dict[str, int] = {}
"""The id of each value that proved too large only once it was being pickled."""
_submodules: set[str] = set()


def _variables() -> dict[str, Any]:
    """The user's variables, without IPython's own."""
    shell = cell.get_shell()
    hidden = shell.user_ns_hidden
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if isinstance(name, str)
        and not _HISTORY_NAME.fullmatch(name)
        and (name not in hidden or hidden[name] is not value)
    }


def save(
    touched: list[str] | None, max_value: int, max_all: int, seconds: float, quick: int
) -> dict[str, Any] | None:
    """Pickle the variables, for `piece` to hand over, and return the manifest's fields.

    `touched` has the names that cells have used since the last save, if that is known.
    If `quick` is not 0, returns None when the save needs more than `quick` bytes or `seconds`.
    """
    variables, deadline = _variables(), time.monotonic() + seconds
    if touched is None or any(_may_change_other_variables(name, variables) for name in touched):
        _unchanged.clear()
        _oversized.clear()
    for name in touched or ():
        _oversized.pop(name, None)
    modules: dict[str, str] = {}
    names: dict[int, list[str]] = {}
    for name, value in variables.items():
        module = value.__name__ if issubclass(type(value), types.ModuleType) else ""
        if module and sys.modules.get(module) is value and value is not rt:
            modules[name] = module
        else:
            names.setdefault(id(value), []).append(name)
    for key, group in list(_unchanged.items()):
        if group["names"] != [names.get(key)] or set(names[key]) & set(touched or ()):
            del _unchanged[key]
    _blobs.clear()
    _awaiting_storage.clear()
    packer = _Packer(names, max_value, deadline, quick)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            groups = packer.groups(max_all)
    except _NotQuickError:
        _blobs.clear()
        return None
    for statement in _DOTTED_IMPORT.findall("\n".join(cell.get_shell().user_ns.get("In") or ())):
        _submodules.update(set(re.findall(r"[\w.]+", statement)) & set(sys.modules))
    return {
        "python": sys.implementation.cache_tag,
        "cwd": os.getcwd(),
        "path": [entry for entry in sys.path if isinstance(entry, str)],
        "modules": modules,
        "submodules": sorted(name for name in _submodules if "." in name),
        "groups": groups,
        "lost": packer.lost,
        "enclosed": _small_pickles(groups),
        "ran": dict(cell.ran()),
    }


def _small_pickles(groups: list[Group]) -> dict[str, str]:
    """The pickles that go along with the manifest, as they are not worth a call each."""
    digests = [group["digest"] for group in groups if group["size"] <= 4000][:500]
    return {digest: piece(digest, 0, 4000) for digest in digests}


def _may_change_other_variables(name: str, variables: dict[str, Any]) -> bool:
    """Whether code that uses this name may change a variable that it doesn't name."""
    opens_namespace = name in ("exec", "eval", "globals", "vars", "get_ipython", "Out")
    if opens_namespace or _HISTORY_NAME.fullmatch(name):
        return True
    value = variables.get(name)
    if pickling.package_of(value) == "numpy":
        return getattr(value, "base", None) is not None  # A view.
    is_defined_here = callable(value) and getattr(value, "__module__", None) == "__main__"
    return is_defined_here or pickling.package_of(value) == "__main__"


class _NotQuickError(Exception):
    """A quick save has passed its limits."""


class _Packer:
    """Pickles the variables into groups within the limits, and notes those that it leaves out."""

    def __init__(self, names: dict[int, list[str]], max_value: int, deadline: float, quick: int):
        self.names, self.max_value, self.deadline, self.quick = names, max_value, deadline, quick
        self.values = {key: cell.get_shell().user_ns[aliases[0]] for key, aliases in names.items()}
        self.lost: dict[str, str] = {}
        self.spent = 0

    def groups(self, max_all: int) -> list[Group]:
        packed, bytes_left = [], max_all
        for keys, alone in self._find_related(max_all):
            # Classes and functions first, so that a bad instance can't take them with it.
            keys.sort(key=lambda key: not isinstance(self.values[key], (type, types.FunctionType)))
            group: Group | None = alone
            if len(keys) > 1 or alone["size"] > bytes_left:
                group, _ = self._pack(keys, bytes_left)
            if group is None:
                continue
            if _is_reusable(group, self.values[keys[0]]):
                _awaiting_storage[keys[0]] = group
            packed.append(group)
            bytes_left -= group["size"]
        return packed

    def _find_related(self, bytes_left: int) -> list[tuple[list[int], Group]]:
        """Pack each value alone, the small ones first, to learn which of them share an object."""
        related: dict[int, tuple[list[int], Group]] = {}
        # Each object is held, so that Python can't give its id to another.
        owners: dict[int, tuple[int, Any]] = {}
        for key in sorted(self.values, key=lambda key: pickling.least_size(self.values[key])):
            known = _unchanged.get(key)
            group, objects = (
                (known, {}) if known else self._pack([key], min(self.max_value, bytes_left))
            )
            if group is None:
                continue
            sharing = {owners[part][0] for part in objects.keys() & owners.keys()}
            joined = []
            if sharing:
                joined = [other for other, (keys, _) in related.items() if sharing & set(keys)]
            members = [member for other in joined for member in related.pop(other)[0]]
            related[key] = [*members, key], group
            owners.update((part, (key, value)) for part, value in objects.items())
            if not joined:
                bytes_left -= group["size"]
            elif group["size"] > 10_000:
                _blobs.pop(group["digest"], None)  # It is packed again with the related values.
        return list(related.values())

    def _pack(self, keys: list[int], limit: int) -> tuple[Group | None, dict[int, Any]]:
        """Pickle values together. Returns the group, and the mutable objects in it by id.

        If that fails, the group is None and the reason goes into `lost`.
        """
        values = [self.values[key] for key in keys]
        most = min(limit, self.quick - self.spent) if self.quick else limit
        first = self.names[keys[0]][0]
        try:
            if _oversized.get(first) == keys[0]:
                raise pickling.TooLargeError("too large")
            data, ends, objects = pickling.dump(values, most, self.deadline)
        except (Exception, SystemExit) as error:
            if isinstance(error, pickling.TooLargeError) and first not in _oversized:
                if self.quick and all(pickling.least_size(value) <= limit for value in values):
                    raise _NotQuickError from None
                if len(keys) == 1 and limit == self.max_value and time.monotonic() < self.deadline:
                    _oversized[first] = keys[0]
            for key in keys:
                self.lost.update(dict.fromkeys(self.names[key], _reason(self.values[key], error)))
            return None, {}
        digest = hashlib.sha256(data).hexdigest()
        _blobs[digest] = data
        self.spent += len(data)
        names = [self.names[key] for key in keys]
        return {"names": names, "ends": ends, "size": len(data), "digest": digest}, objects


def _is_reusable(group: Group, value: Any) -> bool:
    """Whether a stored group stays valid until a cell uses its name, and is worth tracking.

    That holds for large plain data. A library may change its own objects at any time.
    """
    is_data = pickling.package_of(value) in _DATA_PACKAGES or type(value) in (
        list,
        dict,
        set,
        str,
        bytes,
    )
    return is_data and len(group["names"]) == 1 and group["size"] > 100_000


def _reason(value: Any, error: BaseException) -> str:
    if isinstance(error, pickling.LeftOutError):
        return f"{type(value).__name__}: {error}"
    return f"{type(value).__name__}: {type(error).__name__}, {str(error)[:80]}"


def piece(digest: str, offset: int, size: int) -> str:
    return base64.b64encode(_blobs[digest][offset : offset + size]).decode()


def release(stored: list[str]) -> None:
    """Free the pickles, and note which groups the host has stored."""
    _unchanged.clear()
    _unchanged.update(
        (key, group) for key, group in _awaiting_storage.items() if group["digest"] in stored
    )
    _blobs.clear()


def prepare(python: str, path: list[str], modules: dict[str, str], submodules: list[str]) -> Any:
    """Import the modules again. Returns those that failed, or None in another Python."""
    if python != sys.implementation.cache_tag:
        return None
    # The folders of another environment's packages would mix two environments.
    added = (entry for entry in path if not re.search(r"-packages|python3", entry))
    sys.path += [entry for entry in added if entry not in sys.path]
    lost = {}
    for name, module in modules.items():
        try:
            cell.get_shell().user_ns[name] = importlib.import_module(module)
        except (Exception, SystemExit) as error:
            lost[name] = f"{type(error).__name__}, {str(error)[:80]}"
    _submodules.update(submodules)
    for module in submodules:
        with suppress(Exception):
            importlib.import_module(module)
    return lost


def receive(offset: int, data: str) -> None:
    _received[offset] = base64.b64decode(data)


def restore(group: Group, last: str) -> dict[str, str]:
    """Load a group, whose bytes are what was received and then `last`. Returns the names lost."""
    data = b"".join([*(_received[at] for at in sorted(_received)), base64.b64decode(last)])
    _received.clear()
    if hashlib.sha256(data).hexdigest() != group["digest"]:
        return {name: "its copy is damaged" for aliases in group["names"] for name in aliases}
    lost: dict[str, str] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for aliases, (value, error) in zip(group["names"], pickling.load(data, group["ends"])):
            if error is not None:
                lost.update(dict.fromkeys(aliases, f"{type(error).__name__}, {str(error)[:80]}"))
                continue
            cell.get_shell().user_ns.update(dict.fromkeys(aliases, value))
            if _is_reusable(group, value):
                _unchanged[id(value)] = group
    return lost
