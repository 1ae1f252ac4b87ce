"""Turn the arguments of Python's audit events into absolute paths, command lines and addresses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from . import command_lines
from .system import descriptor_path

_RT_SHELL_PREFIX = 'eval "$(</dev/stdin)"; '
"""`rt.shell` puts this before each script, to restore the shell's variables."""
_MISSING_FOLDER = "/no such folder/."


class Skip(Exception):
    """There is nothing to tell: the event names no file, or the call itself will reject it."""


def _text(given: Any) -> str:
    """A path or a program's argument, as text."""
    try:
        text = given if type(given) is str else os.fsdecode(given)
        if not text.isascii():
            os.fsencode(text)
    except Exception:  # The call converts it in the same way, and raises the usual error.
        raise Skip from None
    if "\0" in text:
        raise Skip
    return text


def _path(given: Any, dir_fd: Any = None) -> str:
    """The absolute form of a path that may be relative to the working folder or to `dir_fd`."""
    if isinstance(given, int):  # A descriptor, whose file was seen when it was opened.
        raise Skip
    name = _text(given)
    if sys.platform == "win32" and name.lower() == os.devnull:
        raise Skip
    if os.path.isabs(name):
        return name
    if not name:
        raise Skip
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
        raise Skip from None


def _folder_of(dir_fd: Any) -> str:
    if not isinstance(dir_fd, int) or (folder := descriptor_path(dir_fd)) is None:
        raise Skip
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
    except Skip:
        return None


def entry_path(path: str) -> str:
    """Resolve the links in an absolute path's folders. If the path is itself a link, it stays."""
    folder, name = os.path.split(path.rstrip(os.sep) or path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _database(given: Any) -> tuple[str]:
    if (path := database_path(given)) is None:
        raise Skip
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
    except Skip:  # A program can start in a deleted folder.
        return words, _MISSING_FOLDER


def _shell_line(line: Any) -> tuple[list[str], str]:
    if sys.platform == "win32":
        return _command(None, f"cmd /c {_text(line)}")
    return _command(None, ["sh", "-c", line])


def _kill(pid: int, signal: int) -> tuple[int]:
    if not signal or not pid:  # Signal 0 only probes, and process 0 is the kernel's own group.
        raise Skip
    return (pid,)


def _lookup(host: Any, port: Any, *_: Any) -> tuple[str, Any]:
    return _text(host), port


def _address(connection: Any, address: Any) -> tuple[Any, Any]:
    if address is None:
        raise Skip
    return connection, address


def _request(connection: Any, data: Any) -> tuple[str, str]:
    # Client libraries log in and query by POST, so a POST here says nothing about a change.
    if not isinstance(data, bytes) or not data.startswith((b"PUT /", b"PATCH /", b"DELETE /")):
        raise Skip
    return data.partition(b" ")[0].decode(), connection.host


def _exec(code: Any) -> tuple[CodeType, FrameType]:
    hook = sys._getframe(1)
    if not isinstance(code, CodeType) or hook.f_back is None:
        raise Skip
    return code, hook.f_back


def _two_paths(source: Any, target: Any, source_fd: Any, target_fd: Any) -> tuple[str, str]:
    return _path(source, source_fd), _path(target, target_fd)


def _first_path(path: Any, *_: Any) -> tuple[str]:
    return (_path(path),)


def _path_in_folder(path: Any, *rest: Any) -> tuple[str]:
    """For an event whose last argument is a `dir_fd`. Before Python 3.11, `rmtree` has none."""
    return (_path(path, rest[-1] if rest else None),)


Decoder = Callable[..., "tuple[Any, ...]"]
EVENTS: dict[str, tuple[str, Decoder]] = {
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
