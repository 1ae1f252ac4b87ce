"""Pickle the kernel's variables in groups, within the limits.

Variables that share an object are pickled in one group, so that they still share it when loaded.
"""

from __future__ import annotations

import ast
import json
import os
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ..cell import get_shell, sendable
from ..rt.namespace import rt
from . import loading, pickling

_HISTORY_NAME = re.compile(r"_+|_i+|_i?\d+|_exit_code|__\w+__")
_MAX_REPEATED_BYTES = 1_000_000
"""After this much was pickled only to find that it is shared, shared objects are skipped."""


def variables() -> dict[str, Any]:
    """The user's variables, without IPython's own."""
    shell = get_shell()
    hidden = shell.user_ns_hidden
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if isinstance(name, str)
        and not _HISTORY_NAME.fullmatch(name)
        and (name not in hidden or hidden[name] is not value)
    }


class Packer:
    """Pickles the variables, and notes those that it leaves out. A value's key is its id."""

    def __init__(self, max_value: int, max_all: int) -> None:
        self.max_value, self.max_all = max_value, max_all
        self.modules: dict[str, str] = {}
        self.names: dict[int, list[str]] = {}
        self.values: dict[int, Any] = {}
        self.lost: dict[str, str] = {}
        for name, value in variables().items():
            module = value.__name__ if issubclass(type(value), types.ModuleType) else ""
            if module and sys.modules.get(module) is value and value is not rt:
                self.modules[name] = module
            else:
                self.names.setdefault(id(value), []).append(name)
                self.values[id(value)] = value

    def leave_out(self, key: int, reason: str) -> None:
        kind = type(self.values.pop(key)).__name__
        self.lost.update(dict.fromkeys(self.names[key], sendable(f"{kind}: {reason}")))

    def stream(self, deadline: float, on_value: Callable[[int], object]) -> Iterator[Any]:
        """Yield a line of JSON with the manifest's fields, and then the parts of each group.

        `on_value` gets each value's key before any of that value's code can run, and at last 0.
        """
        self._deadline, self._on_value = deadline, on_value
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            groups, submodules = self._groups(), _submodules()
        on_value(0)
        fields = {
            "python": sys.implementation.cache_tag,
            "cwd": sendable(os.getcwd()),
            "path": [sendable(entry) for entry in sys.path if isinstance(entry, str)],
            "modules": self.modules,
            "submodules": submodules,
            "lost": self.lost,
            "groups": [
                {
                    "names": [self.names[key] for key in keys],
                    "ends": pickled.ends,
                    "sizes": [len(part) for part in pickled.parts],
                }
                for keys, pickled in groups
            ],
        }
        yield json.dumps(fields).encode() + b"\n"
        for _, pickled in groups:
            yield from pickled.parts

    def _groups(self) -> list[tuple[list[int], pickling.Pickled]]:
        packed, bytes_left = [], self.max_all
        for keys, pickled in self._find_related():
            # Classes and functions first, so that a bad instance can't take them with it.
            keys.sort(key=lambda key: not isinstance(self.values[key], (type, types.FunctionType)))
            if pickled is None or pickled.size > bytes_left:
                pickled, _ = self._pack(keys, bytes_left)
            if pickled is not None:
                packed.append((keys, pickled))
                bytes_left -= pickled.size
        return packed

    def _least_size(self, key: int) -> int:
        self._on_value(key)
        return pickling.least_size(self.values[key])

    def _find_related(self) -> list[tuple[list[int], pickling.Pickled | None]]:
        """Pack each value alone, the small ones first, to learn which of them share an object.

        Returns each set of related values, with its pickle if it has only one.
        """
        related: dict[int, list[int]] = {}
        leader: dict[int, int] = {}  # For each value, the key of its entry in `related`.
        alone: dict[int, pickling.Pickled] = {}
        owners: dict[int, int] = {}  # For each object, a value that holds it.
        held = []  # So that Python can't give an object's id to another.
        bytes_left, repeated = self.max_all, 0
        order = sorted(self.values, key=self._least_size)
        for key in order:
            skip = owners if repeated > _MAX_REPEATED_BYTES else None
            pickled, find_objects = self._pack([key], min(self.max_value, bytes_left), skip)
            if pickled is None:
                continue
            objects = find_objects() if len(order) > 1 else {}
            held.append(objects)
            related[key], leader[key] = [key], key
            sharing = {leader[owners[part]] for part in objects if part in owners}
            owners.update(dict.fromkeys(objects, key))
            if not sharing:
                alone[key] = pickled
                bytes_left -= pickled.size
                continue
            repeated += pickled.size
            largest = max(sharing, key=lambda other: (len(related[other]), other))
            for other in [*(sharing - {largest}), key]:
                leader.update(dict.fromkeys(related[other], largest))
                related[largest] += related.pop(other)
            for other in sharing:
                alone.pop(other, None)
        # A group takes the place of its largest value, so that small values are saved first.
        place = {key: index for index, key in enumerate(order)}
        found = [(sorted(keys, key=place.__getitem__), alone.get(k)) for k, keys in related.items()]
        return sorted(found, key=lambda group: place[group[0][-1]])

    def _pack(
        self, keys: list[int], limit: int, skip: dict[int, int] | None = None
    ) -> tuple[pickling.Pickled | None, Callable[[], dict[int, Any]]]:
        """Pickle values together, as `pickling.dump` does. What fails is left out."""
        while keys:
            started: list[int] = []
            try:
                return pickling.dump(self._each(keys, started), limit, self._deadline, skip)
            except BaseException as error:  # A panic in a Rust library is no Exception.
                if isinstance(error, KeyboardInterrupt):
                    raise
                is_ours = isinstance(error, pickling.LeftOutError)
                # Values are in order of size, so those before the one that failed may still fit.
                first = max(len(started) - 1, 0)
                for key in keys[first:]:
                    self.leave_out(key, str(error) if is_ours else pickling.describe(error))
                del keys[first:]
        return None, dict

    def _each(self, keys: list[int], started: list[int]) -> Iterator[Any]:
        for key in keys:
            self._on_value(key)
            started.append(key)
            yield self.values[key]


def _submodules() -> list[str]:
    """The modules that cells loaded by `import a.b`, which binds only `a`."""
    found = set(loading.restored_submodules)
    for source in get_shell().user_ns.get("In") or ():
        with suppress(SyntaxError, ValueError, TypeError, RecursionError):
            if "import" in source:
                imports = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import))
                found.update(alias.name for node in imports for alias in node.names)
    return sorted(name for name in found if "." in name and name in sys.modules)
