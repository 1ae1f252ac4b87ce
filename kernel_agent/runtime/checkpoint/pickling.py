"""Turn variables into bytes and back. cloudpickle, sent by the host, does functions and classes."""

from __future__ import annotations

import datetime
import enum
import io
import os
import pickle
import pickletools
import sys
import time
import types
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any

from ..cell import get_shell
from ..forking import without_threads
from ..rt.namespace import rt
from .moved import current_name

# Under a name of our own, so that it hides no version that the user has installed.
_CLOUDPICKLE = "_kernel_agent_cloudpickle"
_PART_BYTES = 1_000_000
_SAMPLE_ROWS = 200
_LARGE_TYPES = {"DataFrame", "Series", "ndarray", "Tensor", "Table", "ChunkedArray"}
_NO_IDENTITY = {str, bytes, tuple, frozenset, int, float, types.CodeType, types.ModuleType}
_PICKLED_BY_NAME = (type, types.FunctionType, types.BuiltinFunctionType)
_MEMOISED = type(cache(len))
_source = ""


class LeftOutError(Exception):
    """A value is left out of the checkpoint. The message is the reason, as a phrase."""


class TooLargeError(LeftOutError):
    """A value takes too many bytes, or too long, to pickle."""


def provide(source: str) -> None:
    """Keep cloudpickle's source, which the host sends."""
    global _source
    _source = source


def provided() -> str:
    return _source


def _cloudpickle() -> Any:
    if _CLOUDPICKLE not in sys.modules:
        module = types.ModuleType(_CLOUDPICKLE)
        exec(compile(_source, f"<{_CLOUDPICKLE}>", "exec", dont_inherit=True), vars(module))
        sys.modules[_CLOUDPICKLE] = module
    return sys.modules[_CLOUDPICKLE]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}, {str(error)[:80]}"


def package_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def least_size(value: Any) -> int:
    """About how many bytes a large value takes, found without walking it. 0 if unknown."""
    kind, package = type(value), package_of(value)
    with suppress(Exception):
        if kind in (str, bytes, bytearray, list, tuple, dict, set):
            return len(value)
        if package == "pandas" and kind.__name__ in ("DataFrame", "Series"):
            if value.size < 50 * _SAMPLE_ROWS:
                return int(value.size)  # Asking pandas takes longer than pickling so little.
            size = _total(value.memory_usage())
            if len(value) > 50 * _SAMPLE_ROWS:
                # Only the pointers to Python objects are counted so far.
                step = len(value) // _SAMPLE_ROWS
                sample = value.iloc[::step]
                objects = _total(sample.memory_usage(deep=True)) - _total(sample.memory_usage())
                size += objects * step // 3  # A string's pickle lacks its header.
            return size
        if package == "polars" and hasattr(kind, "estimated_size"):
            return int(value.estimated_size())
        if package in ("numpy", "torch", "pyarrow") and hasattr(kind, "nbytes"):
            return int(value.nbytes)
    return 0


def _total(sizes: Any) -> int:
    return int(sizes.sum() if hasattr(sizes, "sum") else sizes)


class Pickled:
    """Collects a pickler's output, and stops the pickler at a size limit or a deadline."""

    def __init__(self, limit: int, deadline: float) -> None:
        self.limit, self.deadline = limit, deadline
        self.size = 0
        self.ends: list[int] = []
        """The offset at which each value ends."""
        self.parts: list[Any] = []
        """The bytes, in the parts that are stored as files and shared between checkpoints."""

    def expect(self, size: int) -> None:
        if self.size + size > self.limit:
            raise TooLargeError("too large")
        if time.monotonic() > self.deadline:
            raise TooLargeError("too slow to save")

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self.expect(len(view))
        self.size += len(view)
        last = self.parts[-1] if self.parts else None
        if len(view) > _PART_BYTES // 4:
            # An array's data is not copied. It starts a part, so its parts stay the same when
            # what comes before it changes.
            self.parts += [view[at : at + _PART_BYTES] for at in range(0, len(view), _PART_BYTES)]
        elif isinstance(last, bytearray) and len(last) + len(view) <= _PART_BYTES:
            last += view
        else:
            self.parts.append(bytearray(view))


class _Namespace:
    """Stands for the kernel's namespace, whichever kernel that is."""

    def __reduce__(self) -> Any:
        return _namespace, ()


# Stored pickles call the next three functions by name, so they must not be renamed.
def _namespace() -> Any:
    return get_shell().user_ns


def _rt() -> Any:
    return rt


def _memoised(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


@cache
def _pickler() -> Any:
    class Pickler(_cloudpickle().Pickler):  # type: ignore[misc]
        """Adds to cloudpickle what a kernel's variables need."""

        buffer: Pickled

        def reducer_override(self, value: Any) -> Any:
            kind = type(value)
            if issubclass(kind, io.IOBase) and kind not in (io.StringIO, io.BytesIO):
                raise LeftOutError("a file")  # cloudpickle would pass off its text as the file.
            if value is os.environ:
                raise LeftOutError("the environment")
            if value is rt:
                return _rt, ()
            if value is get_shell():
                return get_shell, ()
            # The first would be saved as a mere name, and the second may hold a lock.
            if kind is _MEMOISED and getattr(value, "__module__", "") == "__main__":
                return _memoised, (value.__wrapped__, value.cache_parameters())
            if kind is cached_property:
                return cached_property, (value.func,), {"attrname": value.attrname}
            if kind.__name__ in _LARGE_TYPES:
                self.buffer.expect(least_size(value))  # Before anything makes a copy of it.
                if (joined := without_threads(value)) is not value:
                    return joined.__reduce_ex__(5)
            reduced = super().reducer_override(value)
            is_ours = kind is types.FunctionType and value.__globals__ is _namespace()
            if is_ours and reduced is not NotImplemented:
                # It must see the variables as they will be, and not a copy of them as they are.
                make, (code, _, *rest), state, *others = reduced
                state[1]["__globals__"] = {}
                return (make, (code, _Namespace(), *rest), state, *others)
            return reduced

    return Pickler


@cache
def _skipping_pickler() -> Any:
    class Pickler(_pickler()):  # type: ignore[misc]
        """Does not go into known objects, and notes those it meets. It is slower on all others."""

        known: Container[int]
        met: dict[int, Any]

        def persistent_id(self, value: Any) -> int | None:
            if id(value) not in self.known:
                return None
            self.met[id(value)] = value
            return 0

    return Pickler


def dump(
    values: Iterable[Any], limit: int, deadline: float, skip: Container[int] | None = None
) -> tuple[Pickled, Callable[[], dict[int, Any]]]:
    """Pickle the values one after another, with a shared memo.

    Also returns a function that finds their mutable objects, by id. If any of those is in `skip`,
    its contents were left out, and the pickle cannot be loaded.
    """
    buffer = Pickled(limit, deadline)
    pickler = (_pickler() if skip is None else _skipping_pickler())(buffer, protocol=5)
    pickler.buffer, pickler.known, pickler.met = buffer, skip, {}
    for value in values:
        buffer.expect(least_size(value))
        pickler.dump(value)
        buffer.ends.append(buffer.size)

    def objects() -> dict[int, Any]:
        memo = {key: part for key, (_, part) in pickler.memo.copy().items()}
        found = {**pickler.met, **{key: part for key, part in memo.items() if _has_identity(part)}}
        for key, part in memo.items():
            if issubclass(type(part), type) and key not in found:
                for attribute in _class_attributes(part):
                    found.pop(attribute, None)
        return found

    return buffer, objects


def _class_attributes(kind: type) -> Iterator[int]:
    """The ids of a library class's lists and dicts, which its instances may put in their pickles.

    Every pandas frame has one such list. If that counted as sharing, all frames would be saved,
    and lost, together.
    """
    for base in kind.__mro__:
        yield from (id(value) for value in vars(base).values() if type(value) in (list, dict, set))


def _has_identity(value: Any) -> bool:
    """Whether code could tell a copy of the value from the original."""
    kind = type(value)
    if kind in _NO_IDENTITY:
        return False
    if issubclass(kind, _PICKLED_BY_NAME):
        return bool(value.__module__ == "__main__")
    if issubclass(kind, (enum.Enum, datetime.tzinfo, datetime.timedelta)):
        return False
    if callable(value) and _is_library_function(value):
        return False
    return "dtype" not in kind.__name__.lower()


def _is_library_function(value: Any) -> bool:
    """Whether a module has this under its own name, as it has a function made by Cython."""
    with suppress(Exception):
        module = value.__module__
        return module != "__main__" and vars(sys.modules[module])[value.__name__] is value
    return False


class _Memo(dict[int, Any]):
    """An unpickler's memo that refuses the objects which a failed load left half made.

    Such an entry is marked by holding the memo itself.
    """

    def __getitem__(self, index: int) -> Any:
        value = super().__getitem__(index)
        if value is self:
            raise LeftOutError("shares an object with another that was lost")
        return value


class _Unpickler(pickle.Unpickler):
    """Loads pickles, including those that name our modules by their earlier paths."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(current_name(module), name)


class _GroupUnpickler(pickle._Unpickler):
    """The same, for several values with one memo.

    It is the slower unpickler, written in Python, because only that one's memo can be replaced.
    """

    def __init__(self, file: io.BytesIO, memo: _Memo) -> None:
        super().__init__(file)
        self.memo = memo

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(current_name(module), name)


def load(data: bytes, ends: list[int]) -> Iterator[tuple[Any, BaseException | None]]:
    """Unpickle a `dump`. Yields each value or its error, and goes on after an error."""
    _cloudpickle()
    file, memo = io.BytesIO(data), _Memo()
    unpickler = _GroupUnpickler(file, memo) if len(ends) > 1 else _Unpickler(file)
    for start, end in zip([0, *ends], ends):
        file.seek(start)
        known = len(memo)
        try:
            value = unpickler.load()
        except (Exception, SystemExit) as error:
            if end < len(data):
                # Later values refer to the memo by index, so fill in this value's entries.
                count = sum(
                    op.name == "MEMOIZE" for op, _, _ in pickletools.genops(data[start:end])
                )
                for index in range(known, known + count):
                    if index not in memo or _has_identity(memo[index]):
                        memo[index] = memo
            yield None, error
        else:
            yield value, None
