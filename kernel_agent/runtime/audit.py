"""Tell subscribers what Python is about to do: open a file, run a program, connect and so on.

This is the runtime's only audit hook. It decodes each of Python's audit events once, so that all
subscribers see the same operations with the same paths. They are the permission guard, a replay's
effect blocker, the record of a cell's effects, and `rt.transaction`.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from . import command_lines
from .system import descriptor_path

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_RT_SHELL_PREFIX = 'eval "$(</dev/stdin)"; '
"""`rt.shell` puts this before each script, to restore the shell's variables."""
_MISSING_FOLDER = "/no such folder/."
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


# Decoding


class _Skip(Exception):
    """There is nothing to tell: the event names no file, or the call itself will reject it."""


def _text(given: Any) -> str:
    """A path or a program's argument, as text."""
    try:
        text = given if type(given) is str else os.fsdecode(given)
        if not text.isascii():
            os.fsencode(text)
    except Exception:  # The call converts it in the same way, and raises the usual error.
        raise _Skip from None
    if "\0" in text:
        raise _Skip
    return text


def _path(given: Any, dir_fd: Any = None) -> str:
    """The absolute form of a path that may be relative to the working folder or to `dir_fd`."""
    if isinstance(given, int):  # A descriptor, whose file was seen when it was opened.
        raise _Skip
    name = _text(given)
    if sys.platform == "win32" and name.lower() == os.devnull:
        raise _Skip
    if os.path.isabs(name):
        return name
    if not name:
        raise _Skip
    if dir_fd is not None and not (isinstance(dir_fd, int) and dir_fd < 0):
        return os.path.join(_folder_of(dir_fd), name)
    try:
        if sys.platform == "win32":  # There, a relative path may name a drive.
            return os.path.join(os.getcwd(), name)
        return f"{os.getcwd().rstrip('/')}/{name}"
    except FileNotFoundError:
        # A deleted folder is empty and stays so, but `..` still leads out of it.
        if os.path.normpath(name).split(os.sep)[0] == os.pardir:
            raise FileNotFoundError(f"{name} is relative to a folder that was deleted") from None
        raise _Skip from None


def _folder_of(dir_fd: Any) -> str:
    if not isinstance(dir_fd, int) or (folder := descriptor_path(dir_fd)) is None:
        raise _Skip
    return folder


def database_path(given: Any) -> str | None:
    """The absolute path of the file that `sqlite3.connect` would open, if it would open one."""
    try:
        name = _text(given)
        if name.startswith("file:"):
            uri = urlsplit(name)
            if parse_qs(uri.query).get("mode") == ["memory"]:
                return None
            name = unquote(uri.path, errors="surrogateescape").partition("\0")[0]
            if sys.platform == "win32" and name[2:3] == ":":  # As in `file:///C:/data/a.db`.
                name = name.removeprefix("/")
        return None if name == ":memory:" else _path(name)
    except _Skip:
        return None


def entry_path(path: str) -> str:
    """Resolve the links in an absolute path's folders. If the path is itself a link, it stays."""
    folder, name = os.path.split(path.rstrip(os.sep) or path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _database(given: Any) -> tuple[str]:
    if (path := database_path(given)) is None:
        raise _Skip
    return (path,)


def _command(program: Any, arguments: Any, cwd: Any = None) -> tuple[list[str], str]:
    if isinstance(arguments, (str, bytes)):  # Windows joins the arguments before the event.
        arguments = command_lines.split(_text(arguments))
    words = [_text(word).removeprefix(_RT_SHELL_PREFIX) for word in arguments] or [""]
    # The first argument is only a label. What runs is `program`.
    if program is not None and not isinstance(program, int):
        program = _text(program)
        if os.path.basename(program) != os.path.basename(words[0]):
            words[0] = program
    folder = "." if cwd is None else _text(cwd)
    try:
        return words, _path(folder)
    except _Skip:  # A program can start in a deleted folder.
        return words, _MISSING_FOLDER


def _shell_line(line: Any) -> tuple[list[str], str]:
    if sys.platform == "win32":
        return _command(None, f"cmd /c {_text(line)}")
    return _command(None, ["sh", "-c", line])


def _kill(pid: int, signal: int) -> tuple[int]:
    if not signal or not pid:  # Signal 0 only probes, and process 0 is the kernel's own group.
        raise _Skip
    return (pid,)


def _lookup(host: Any, port: Any, *_: Any) -> tuple[str, Any]:
    return _text(host), port


def _address(connection: Any, address: Any) -> tuple[Any, Any]:
    if address is None:
        raise _Skip
    return connection, address


def _request(connection: Any, data: Any) -> tuple[str, str]:
    # Client libraries log in and query by POST, so a POST here says nothing about a change.
    if not isinstance(data, bytes) or not data.startswith((b"PUT /", b"PATCH /", b"DELETE /")):
        raise _Skip
    return data.partition(b" ")[0].decode(), connection.host


def _exec(code: Any) -> tuple[CodeType, FrameType]:
    hook = sys._getframe(1)
    if not isinstance(code, CodeType) or hook.f_back is None:
        raise _Skip
    return code, hook.f_back


def _two_paths(source: Any, target: Any, source_fd: Any, target_fd: Any) -> tuple[str, str]:
    return _path(source, source_fd), _path(target, target_fd)


def _first_path(path: Any, *_: Any) -> tuple[str]:
    return (_path(path),)


def _path_in_folder(path: Any, *rest: Any) -> tuple[str]:
    """For an event whose last argument is a `dir_fd`. Before Python 3.11, `rmtree` has none."""
    return (_path(path, rest[-1] if rest else None),)


_Decoder = Callable[..., "tuple[Any, ...]"]
_EVENTS: dict[str, tuple[str, _Decoder]] = {
    "open": ("on_open", lambda path, mode, flags: (_path(path), flags)),
    "os.truncate": ("on_modify", _first_path),
    "os.chmod": ("on_modify", _path_in_folder),
    "os.chown": ("on_attributes", _path_in_folder),
    "os.utime": ("on_attributes", _path_in_folder),
    "os.chflags": ("on_attributes", _first_path),
    "os.setxattr": ("on_attributes", _first_path),
    "os.removexattr": ("on_attributes", _first_path),
    "os.mkdir": ("on_mkdir", _path_in_folder),
    "os.remove": ("on_remove", _path_in_folder),
    "os.rmdir": ("on_remove", _path_in_folder),
    "shutil.rmtree": ("on_rmtree", _path_in_folder),
    "os.rename": ("on_rename", _two_paths),
    "os.link": ("on_link", _two_paths),
    "os.symlink": ("on_symlink", lambda source, path, dir_fd: (_path(path, dir_fd),)),
    "sqlite3.connect": ("on_database", _database),
    "os.chdir": ("on_chdir", _first_path),
    "subprocess.Popen": ("on_command", lambda path, words, cwd, env: _command(path, words, cwd)),
    "os.system": ("on_command", _shell_line),
    "os.exec": ("on_command", lambda path, words, env: _command(path, words)),
    "os.posix_spawn": ("on_command", lambda path, words, env: _command(path, words)),
    "os.spawn": ("on_command", lambda mode, path, words, env: _command(path, words)),
    "os.startfile": ("on_command", lambda path, operation: _command(None, [path])),
    "os.kill": ("on_kill", _kill),
    "os.killpg": ("on_kill", _kill),
    "socket.getaddrinfo": ("on_lookup", _lookup),
    "socket.connect": ("on_connect", _address),
    "socket.sendto": ("on_datagram", _address),
    "socket.sendmsg": ("on_datagram", _address),
    "http.client.send": ("on_request", _request),
    "exec": ("on_exec", _exec),
}
"""For each audit event: the subscribers' method, and what makes its arguments from the event's."""


# Dispatch


class _ThreadState(threading.local):
    suspended = False
    looked_at: tuple[str, os.stat_result | None] | None = None
    """What `entry_status` last found during the present event."""


_Route = tuple[_Decoder, str, list[int]]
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


def entry_status(path: str) -> os.stat_result | None:
    """`os.lstat`, or None if that fails. The subscribers to an event share one look at the disk."""
    if (known := _thread.looked_at) is not None and known[0] == path:
        return known[1]
    try:
        status = os.lstat(path)
    except OSError:
        status = None
    _thread.looked_at = path, status
    return status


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
    _subscribers[:] = subscribers
    _update_routes()


def _update_routes() -> None:
    global _routes, _current
    routes = _routes_for(tuple(map(type, _subscribers)))
    _current = routes, tuple(_subscribers)  # Replaced whole, since other threads may be reading it.
    _routes = routes


@cache
def _routes_for(kinds: tuple[type, ...]) -> dict[str, _Route]:
    """For each event, the places of the subscribers that override its method.

    Every cell has the same kinds of subscribers, so this is worked out once.
    """
    routes: dict[str, _Route] = {}
    for event, (method, decode) in _EVENTS.items():
        default = getattr(Subscriber, method)
        if places := [n for n, kind in enumerate(kinds) if getattr(kind, method) is not default]:
            routes[event] = decode, method, places
    return routes


def _copy_as_opens(event: str, arguments: tuple[Any, ...]) -> None:
    """From Python 3.12, `shutil.copy2` on Windows opens no file, and raises this event instead."""
    if event == "_winapi.CopyFile2":
        _hook("open", (arguments[0], None, os.O_RDONLY))
        _hook("open", (arguments[1], None, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _routes or _thread.suspended:
        return
    routes, subscribers = _current
    if event not in routes:
        return
    decode, method, places = routes[event]
    decoded = _thread.looked_at = None
    try:
        _thread.suspended = True
        for place in places:
            subscriber = subscribers[place]
            if subscriber.ignored_threads and threading.get_ident() in subscriber.ignored_threads:
                continue
            try:
                # Decoding is in here so that, if it fails, each subscriber hears of the failure.
                if decoded is None:
                    decoded = decode(*arguments)
                getattr(subscriber, method)(*decoded)
            except _Skip:
                return
            except Refused as refusal:
                raise PermissionError(*refusal.args) from None
            except Exception as error:
                # No Python function is called before this, since the error may be a full stack.
                if len(subscriber.errors) < _MAX_ERRORS:
                    subscriber.errors.append(error)
                subscriber.on_error(error)
    finally:
        _thread.suspended = False
