"""Tell subscribers what Python is about to do: open a file, run a program, connect and so on.

This is the runtime's only audit hook. It decodes each of Python's audit events once, so that all
subscribers see the same operations with the same paths. They are the permission guard, a replay's
effect blocker, the record of a cell's effects, and `rt.transaction`.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

from . import new_files
from .audit_events import EVENTS, Decoder, Skip

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_MAX_ERRORS = 5


class Refused(Exception):
    """A subscriber raises this to refuse an operation. The cell gets a plain PermissionError."""


class Subscriber:
    """Hears of operations just before they happen. Override the methods that are of interest.

    Paths are absolute, but not normalised, since `link/..` need not be the folder of `link`.
    What a subscriber does within these methods is not audited.
    """

    ignored_threads: Collection[int | None] = ()

    def __init__(self) -> None:
        self.errors: list[Exception] = []
        """The first few exceptions from decoding or handling an event."""

    def on_error(self, error: Exception) -> None:
        """An event could not be handled. If this returns, the operation goes ahead."""
        raise error

    def on_open(self, path: str, flags: int) -> None:
        """A file is opened, with flags as for `os.open`."""

    def accepts_new_files(self, folder: str) -> set[str] | None:
        """Whether `on_created` may replace `on_open` for the files that are made in a folder.

        Returns the names, in lower case, that are exceptions, or None to refuse.
        """
        return None

    def on_created(self, paths: list[str]) -> None:
        """These files were made, or that was tried. This comes before any later event."""

    def on_modify(self, path: str) -> None:
        """A file's size or mode is set."""

    def on_attributes(self, path: str) -> None:
        """A file's owner, times or extended attributes are set."""

    def on_mkdir(self, path: str) -> None:
        """A folder is made. It may exist already."""

    def on_remove(self, path: str) -> None:
        """A file, a link or an empty folder is removed."""

    def on_rmtree(self, path: str) -> None:
        """A folder is removed with its contents. `on_remove` follows for each entry."""

    def on_rename(self, source: str, target: str) -> None:
        """A file or folder is moved, which replaces any at `target`."""

    def on_link(self, source: str, target: str) -> None:
        """A hard link is made at `target`."""

    def on_symlink(self, path: str) -> None:
        """A symbolic link is made at `path`."""

    def on_database(self, path: str) -> None:
        """An SQLite file is opened, which creates it if it is missing."""

    def on_chdir(self, path: str) -> None:
        """The working folder changes."""

    def on_command(self, words: list[str], cwd: str) -> None:
        """A program is started. A line of shell comes as `sh -c LINE` or `cmd /c LINE`."""

    def on_kill(self, pid: int) -> None:
        """A signal is sent to a process or a process group."""

    def on_lookup(self, host: str, port: Any) -> None:
        """A host name is resolved."""

    def on_connect(self, connection: Any, address: Any) -> None:
        """A socket connects."""

    def on_datagram(self, connection: Any, address: Any) -> None:
        """A socket sends to an address without connecting."""

    def on_request(self, method: str, host: str) -> None:
        """`http.client` sends a PUT, PATCH or DELETE request."""

    def on_exec(self, code: CodeType, caller: FrameType) -> None:
        """Compiled code is run by `exec` or `eval`."""


class Guard(Subscriber):
    """A subscriber that may refuse operations. If it fails, the operation is stopped too."""

    def on_error(self, error: Exception) -> None:
        # Libraries expect an OSError from any file operation, and so does IPython while it
        # prints the traceback. `errors` reaches the host even if the cell catches this.
        raise PermissionError(
            f"Stopped, because the check of this operation failed: {type(error).__name__}: {error}"
        ) from None

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Check an operation that has no audit event, and fail as the check of an event would."""
        with suspended():
            try:
                yield
            except Exception as error:
                if len(self.errors) < _MAX_ERRORS:
                    self.errors.append(error)
                self.on_error(error)


# Dispatch


class _ThreadState(threading.local):
    suspended = False


_Route = tuple[Decoder, str, list[int]]
_thread = _ThreadState()
_lock = threading.RLock()
_subscribers: list[Subscriber] = []
_routes: dict[str, _Route] = {}
"""The events that someone wants now. A hook can't be removed, so between cells this is empty."""
_current: tuple[dict[str, _Route], tuple[Subscriber, ...]] = {}, ()
"""The same routes, with the subscribers that their places refer to."""
_is_installed = False


def subscribe(subscriber: Subscriber) -> None:
    """Start telling a subscriber of operations. Guards come first, so others miss refused ones."""
    global _is_installed
    with _lock:
        if not _is_installed:
            sys.addaudithook(_hook)
            if sys.platform == "win32":
                sys.addaudithook(_copy_as_opens)
            _is_installed = True
        _subscribers.insert(0 if isinstance(subscriber, Guard) else len(_subscribers), subscriber)
        _update_routes()


def is_subscribed(subscriber: Subscriber) -> bool:
    return subscriber in _subscribers


def unsubscribe(subscriber: Subscriber) -> None:
    with _lock:
        if subscriber in _subscribers:
            _subscribers.remove(subscriber)
            _update_routes()


@contextmanager
def suspended() -> Iterator[None]:
    """Leave this thread's operations unaudited, because they are the runtime's own."""
    before = _thread.suspended
    try:
        _thread.suspended = True
        yield
    finally:
        _thread.suspended = before


@contextmanager
def resumed() -> Iterator[None]:
    """Audit this thread's operations again, within `suspended`."""
    before = _thread.suspended
    try:
        _thread.suspended = False
        yield
    finally:
        _thread.suspended = before


def unsubscribe_all() -> None:
    """Stop auditing in a frozen copy of the kernel, where `_lock` may be held for good."""
    global _routes
    _routes = {}


def guards() -> list[Guard]:
    return [subscriber for subscriber in _subscribers if isinstance(subscriber, Guard)]


def restart_in_fork(subscribers: list[Guard]) -> None:
    """Audit again in a fork of a frozen copy, with these subscribers alone."""
    global _lock
    _lock = threading.RLock()
    new_files.take()  # They are the kernel's.
    _subscribers[:] = subscribers
    _update_routes()


def _update_routes() -> None:
    global _routes, _current
    new_files.forget_folders()
    if new_files.waiting:
        with suspended():
            _tell_of_new_files()
    routes = _routes_for(tuple(map(type, _subscribers)))
    _current = routes, tuple(_subscribers)  # Replaced whole, since other threads may be reading it.
    _routes = routes


@cache
def _routes_for(kinds: tuple[type, ...]) -> dict[str, _Route]:
    """For each event, the places of the subscribers that override its method.

    Every cell has the same kinds of subscribers, so this is worked out once.
    """
    routes: dict[str, _Route] = {}
    for event, (method, decode) in EVENTS.items():
        default = getattr(Subscriber, method)
        if places := [n for n, kind in enumerate(kinds) if getattr(kind, method) is not default]:
            routes[event] = decode, method, places
    return routes


def _copy_as_opens(event: str, arguments: tuple[Any, ...]) -> None:
    """From Python 3.12, `shutil.copy2` on Windows opens no file, and raises this event instead."""
    if event == "_winapi.CopyFile2":
        _hook("open", (arguments[0], None, os.O_RDONLY))
        _hook("open", (arguments[1], None, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))


def _accept(folder: str) -> set[str] | None:
    """The names that are exceptions, if all who listen for `open` accept a folder's new files."""
    routes, subscribers = _current
    exceptions: set[str] = set()
    for place in routes["open"][2] if "open" in routes else ():
        subscriber = subscribers[place]
        if threading.get_ident() in subscriber.ignored_threads:
            return None
        if (names := subscriber.accepts_new_files(folder)) is None:
            return None
        exceptions |= names
    return exceptions


def _tell_of_new_files() -> None:
    paths = new_files.take()
    for subscriber in _current[1] if paths else ():
        try:
            subscriber.on_created(paths)
        except Exception as error:  # It is too late to stop anything.
            if len(subscriber.errors) < _MAX_ERRORS:
                subscriber.errors.append(error)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _routes or _thread.suspended:
        return
    if event == "open" and new_files.add(*arguments):
        return
    routes, subscribers = _current
    if event not in routes:
        return
    decode, method, places = routes[event]
    decoded: tuple[Any, ...] | None = None
    try:
        _thread.suspended = True
        if new_files.waiting:
            _tell_of_new_files()
        if event not in ("open", "os.mkdir"):  # Any other may move a folder.
            new_files.forget_folders()
        for place in places:
            subscriber = subscribers[place]
            if subscriber.ignored_threads and threading.get_ident() in subscriber.ignored_threads:
                continue
            try:
                # Decoding is in here so that, if it fails, each subscriber hears of the failure.
                if decoded is None:
                    decoded = decode(*arguments)
                getattr(subscriber, method)(*decoded)
            except Skip:
                return
            except Refused as refusal:
                raise PermissionError(*refusal.args) from None
            except Exception as error:
                # No Python function is called before this, since the error may be a full stack.
                if len(subscriber.errors) < _MAX_ERRORS:
                    subscriber.errors.append(error)
                subscriber.on_error(error)
        if event == "open" and arguments[2] & os.O_CREAT:
            new_files.offer(arguments[0], arguments[2], _accept)
    finally:
        _thread.suspended = False
