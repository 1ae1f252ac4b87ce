"""See what a library's function was given and what it returned, without replacing the function.

A probe swaps the function's code for a few lines that call a copy of the original. The function
keeps its identity, so it is seen under any name, pickles as before, and leaves nothing of ours in
a variable. The new code runs under the library's file name, so the library's warnings still point
at its caller, and it removes itself from tracebacks.

The extra frame and its references would mislead a function that counts either, as pandas' `query`
and `__setitem__` do. Probe a function that those call instead.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from . import audit
from .cell import settings

FRAME_LIBRARIES = ("pandas", "polars")
_PASSED_OVER = ("pandas.", "polars.", "numpy.")
"""NumPy is among them since `np.sum(column)` calls the column's own method."""
_TEMPLATE = """
def enclosing({free}):
    def probed(*args, **kwargs):
        probe = "probe"
        [{free}]
        try:
            result = probe.original(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__.tb_next
            raise
        return probe.returned(args, kwargs, result)
    return probed
"""


class Call:
    """A call that has returned. A listener may replace its `result`."""

    __slots__ = ("args", "caller", "kwargs", "name", "result")

    def __init__(
        self,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
        caller: FrameType | None = None,
    ) -> None:
        self.name, self.args, self.kwargs, self.result = name, args, kwargs, result
        self.caller = caller

    def argument(self, place: int, name: str, default: Any = None) -> Any:
        """An argument by its position, in which `self` counts, or else by its name."""
        return self.args[place] if place < len(self.args) else self.kwargs.get(name, default)

    @property
    def first_argument(self) -> Any:
        """The first argument under whatever name it was given, such as a reader's file."""
        return next(iter((*self.args, *self.kwargs.values())), None)

    @property
    def is_from_library(self) -> bool:
        return self.caller is not None and _is_library(self.caller)

    def library_frames(self) -> tuple[list[FrameType], FrameType | None]:
        """The frames of pandas or polars that led to the call, and the frame that called those."""
        frames: list[FrameType] = []
        frame: Any = self.caller
        while frame and _is_library(frame):
            if frame.f_code.co_name != "probed":
                frames.append(frame)
            frame = frame.f_back
        return frames, frame


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_PASSED_OVER)


@functools.cache
def _template(free_variables: int) -> CodeType:
    """A function accepts only code with as many free variables as its closure has."""
    namespace: dict[str, Any] = {}
    exec(_TEMPLATE.format(free=", ".join(f"_{n}" for n in range(free_variables))), namespace)
    code: CodeType = namespace["enclosing"](*range(free_variables)).__code__
    return code


class _Probe:
    """Passes each call of a function to the listeners of the watches that are on."""

    def __init__(self, function: FunctionType) -> None:
        self.listeners: list[tuple[Watch, Callable[[Call], None]]] = []
        self._function = function
        self._plain_code = code = function.__code__
        self.original = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        self.original.__kwdefaults__ = function.__kwdefaults__
        self.original.__qualname__ = function.__qualname__
        template = _template(len(code.co_freevars))
        self._code = template.replace(
            co_consts=tuple(self if each == "probe" else each for each in template.co_consts),
            co_filename=code.co_filename,
            co_firstlineno=code.co_firstlineno,
        )
        # pandas reads its own methods' signatures, and so does `help`.
        self._attributes: dict[str, Any] = {}
        if not hasattr(function, "__wrapped__"):
            self._attributes["__wrapped__"] = self.original
            if not hasattr(function, "__signature__"):
                self._attributes["__signature__"] = inspect.signature(function)

    def attach(self) -> None:
        if self._function.__code__ is self._plain_code:
            vars(self._function).update(self._attributes)
            self._function.__code__ = self._code

    def detach_if_unused(self) -> None:
        for watch, _ in self.listeners:
            if watch.is_on:
                return
        with audit.suspended():
            if self._function.__code__ is self._code:
                self._function.__code__ = self._plain_code
                for name in self._attributes:
                    vars(self._function).pop(name, None)
        for watch, _ in self.listeners:
            watch.detached.add(self)

    def returned(self, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        caller = sys._getframe(1).f_back
        call = Call(self._function.__name__, args, kwargs, result, caller)
        for watch, listener in self.listeners:
            if watch.is_on:
                listener(call)
        self.detach_if_unused()
        return call.result


_probe_of = functools.cache(_Probe)
"""A function can have only one probe attached, so the watches share it."""


class Watch:
    """One watcher's listeners, which hear of calls between `start` and `stop`.

    To attach and detach every probe for every cell would slow each one. So in our own kernel a
    probe stays after `stop`, until a call that nobody listens to removes it.
    """

    def __init__(self) -> None:
        self.is_on = False
        self._probes: set[_Probe] = set()
        self.detached: set[_Probe] = set()

    def add(self, function: FunctionType, listener: Callable[[Call], None]) -> None:
        probe = _probe_of(function)
        probe.listeners.append((self, listener))
        self._probes.add(probe)
        self.detached.add(probe)

    def start(self) -> Callable[[], None]:
        """Returns `stop`."""
        self.is_on = True
        while self.detached:
            self.detached.pop().attach()
        return self.stop

    def stop(self) -> None:
        self.is_on = False
        if not settings.get("owned", True):  # The person's own cells get the library as it is.
            for probe in self._probes:
                probe.detach_if_unused()


def find(path: str) -> FunctionType | None:
    """The function at a path such as `pandas.DataFrame.sum`, if this version has one there."""
    library, *names = path.split(".")
    found: Any = sys.modules.get(library)
    for name in names:
        found = inspect.getattr_static(found, name, None)
    if isinstance(found, staticmethod):
        found = found.__func__
    return found if isinstance(found, FunctionType) else None


class _AfterImport:
    """An importer that tells its listeners when pandas or polars has been imported."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[str], None]] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in FRAME_LIBRARIES else None
        if spec is None or spec.origin is None:
            return None
        loader: Any = spec.loader

        def execute_and_tell(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            with audit.suspended():
                for listener in self.listeners:
                    listener(name)

        loader.exec_module = execute_and_tell
        return spec


_importer = _AfterImport()


def on_library(listener: Callable[[str], None]) -> Callable[[], None]:
    """Call `listener` with each frame library's name, now or once it is imported.

    Returns a function that stops this.
    """
    for name in filter(sys.modules.get, FRAME_LIBRARIES):
        listener(name)
    _importer.listeners.append(listener)
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)

    def stop() -> None:
        _importer.listeners.remove(listener)
        if not _importer.listeners:
            with suppress(ValueError):
                sys.meta_path.remove(_importer)

    return stop
