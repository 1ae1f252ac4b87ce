"""In a re-run, stop an effect outside the scratch copy just before it happens.

This catches what Python does. It is a guard against accidents, and no boundary.
"""

from __future__ import annotations

import os
import re
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..stamps import size_and_time
from . import safe_commands
from .scratch_copy import ScratchCopy

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_REQUEST = re.compile(rb"([A-Z]+) \S+ HTTP/1")
_READING = (b"GET", b"HEAD", b"OPTIONS", b"CONNECT")
_TLS_RECORD = re.compile(rb"[\x14-\x17]\x03")
_SQL_PORTS = (1433, 1521, 3306, 5432, 5439)
_SQLITE_READS = (20, 21, 22, 31, 33)  # Read, select, transaction, function and recursion.
_SQLITE_ASKS = re.compile(r"(info|list)$", re.IGNORECASE)
# For each event, the places of the paths that it changes, and of its folder descriptor.
_ENTRY_EVENTS = {
    "os.remove": ((0,), 1),
    "os.rmdir": ((0,), 1),
    "os.mkdir": ((0,), 2),
    "os.rename": ((0, 1), 2),
    "os.symlink": ((1,), 2),
}
_CONTENT_EVENTS = ("os.chmod", "os.chown", "os.truncate", "os.utime", "os.link", "shutil.rmtree")


class EffectBlocked(BaseException):
    """No `Exception`, so that a cell's retry loop lets it through."""


class EffectBlocker:
    def __init__(self, mirror: ScratchCopy, *, allow: bool, sql_only_reads: bool) -> None:
        self.mirror = mirror
        self.held: list[str] = []
        self.done: list[str] = []
        self.read: set[str] = set()
        self.fetched = False
        self._allow, self._sql_only_reads = allow, sql_only_reads
        self._peers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._local = threading.local()
        variables = ("XDG_CACHE_HOME", "MPLCONFIGDIR", "IPYTHONDIR")
        caches = ["~/.cache", "~/.ipython", "~/.matplotlib", "~/.config/matplotlib", "/dev"]
        caches += ["~/Library/Caches", *filter(None, map(os.environ.get, variables))]
        if config := os.environ.get("XDG_CONFIG_HOME"):
            caches.append(os.path.join(config, "matplotlib"))
        self._caches = [Path(os.path.realpath(os.path.expanduser(each))) for each in caches]
        self._events: dict[str, Callable[..., None]] = {
            "open": self._open,
            "os.chdir": self._chdir,
            "os.system": lambda line: self._command(["sh", "-c", line], None),
            "os.exec": lambda _, words, *rest: self._command(words, None),
            "os.posix_spawn": lambda _, words, *rest: self._command(words, None),
            "os.spawn": lambda _, path, words, *rest: self._command(words, None),
            "subprocess.Popen": lambda _, words, cwd, env: self._command(words, cwd),
            "socket.connect": self._connect,
            "socket.sendto": lambda _, address: self._effect(f"sends data to {_name(address)}"),
        }

    def raise_up(self) -> None:
        """It stays for the kernel's life, since a thread may outlive its cell."""
        sys.addaudithook(self._audit)
        for method in ("send", "sendall", "sendmsg"):
            self._watch_sending(socket.socket, method)
        with suppress(ImportError):
            import ssl

            self._watch_sending(ssl.SSLSocket, "send")
            self._watch_sending(ssl.SSLSocket, "write")
            self._watch_sending(ssl.SSLObject, "write")
        with suppress(ImportError):
            self._watch_sqlite()

    @contextmanager
    def lowered(self) -> Iterator[None]:
        before, self._local.busy = getattr(self._local, "busy", False), True
        try:
            yield
        finally:
            self._local.busy = before

    def _effect(self, what: str, *, ever: bool = True) -> None:
        if self._allow and ever:
            self.done.append(what)
        else:
            self.held.append(what)
            raise EffectBlocked(f"This cell {what}, which a re-run does not repeat.")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        watched = event in self._events or event in _ENTRY_EVENTS or event in _CONTENT_EVENTS
        if not watched or getattr(self._local, "busy", False):
            return
        with self.lowered():
            if event in self._events:
                self._events[event](*arguments)
            elif event in _CONTENT_EVENTS:
                self._write(arguments[0])
            elif arguments[_ENTRY_EVENTS[event][1]] in (None, -1):  # Else rmtree, seen above.
                for place in _ENTRY_EVENTS[event][0]:
                    self._change_entry(event, os.fsdecode(arguments[place]))

    def _change_entry(self, event: str, name: str) -> None:
        if event == "os.mkdir" and os.path.lexists(name):
            return
        path = Path(os.path.abspath(name))
        if event == "os.rename":
            self._resolve(name, deep=True)
        self._check(self._resolve(path.parent) / path.name)

    def _resolve(self, name: str | Path, *, deep: bool = False) -> Path:
        """Where a write would land, once the scratch copy has its own version of the path."""
        real = Path(os.path.realpath(name))
        if Path(os.path.abspath(name)).is_relative_to(self.mirror.top):
            if real.is_relative_to(self.mirror.root):
                real = self.mirror.workspace / real.relative_to(self.mirror.root)
            self.mirror.own(real, deep=deep)
        return Path(os.path.realpath(name))

    def _is_ours(self, real: Path) -> bool:
        if real.is_relative_to(self.mirror.root) or real.is_relative_to(self.mirror.temp):
            return True
        in_workspace = real.is_relative_to(self.mirror.workspace)
        return any(
            real.is_relative_to(cache)
            and not (in_workspace and self.mirror.workspace.is_relative_to(cache))
            for cache in self._caches
        )

    def _is_original(self, real: Path) -> bool:
        return real.is_relative_to(self.mirror.workspace) and not self._is_ours(real)

    def _check(self, real: Path) -> None:
        if self._is_original(real):
            self._effect(f"writes {real} by a path that leaves the scratch copy", ever=False)
        elif not self._is_ours(real) and not str(real).startswith("/proc/"):
            self._effect(f"writes {real.name} outside the working folder")

    def _write(self, name: Any) -> None:
        if not isinstance(name, int):
            self._check(self._resolve(os.fsdecode(name)))

    def _open(self, name: Any, mode: Any, flags: int) -> None:
        if isinstance(name, int):
            return None
        if flags & _WRITES:
            return self._write(name)
        path, mirror = Path(os.path.abspath(os.fsdecode(name))), self.mirror
        if path.is_relative_to(mirror.root):
            self.read.add(path.relative_to(mirror.root).as_posix())
        elif self._is_original(path) and path.suffix != ".pyc" and os.path.isfile(path):
            if size_and_time(mirror.twin(path)) != size_and_time(path):
                self._effect(f"reads {path} by a path that leaves the scratch copy", ever=False)
            self.read.add(path.relative_to(mirror.workspace).as_posix())
        return None

    def _chdir(self, name: Any) -> None:
        if not isinstance(name, int) and self._is_original(self._resolve(os.fsdecode(name))):
            self._effect("moves to the working folder from outside the scratch copy", ever=False)

    def _command(self, words: Any, cwd: Any) -> None:
        words = [words] if isinstance(words, (str, bytes, os.PathLike)) else words
        words, folder = [os.fsdecode(word) for word in words], os.fsdecode(cwd or ".")

        def may_write(name: str) -> bool:
            return self._is_ours(self._resolve(os.path.join(folder, name), deep=True))

        if not safe_commands.is_safe(words, may_write):
            line = words[-1] if words[1:2] == ["-c"] and words[0].endswith("sh") else words[0]
            self._effect(f"runs `{' '.join(line.split())[:60]}`")

    def _connect(self, connection: Any, address: Any) -> None:
        with suppress(TypeError):
            self._peers[connection] = address

    def _watch_sending(self, kind: type, method: str) -> None:
        original = getattr(kind, method, None)

        def send(connection: Any, data: Any, *rest: Any, **named: Any) -> Any:
            if kind is not socket.socket or connection in self._peers:
                if method == "sendmsg":
                    data = list(data)
                first = data[0] if method == "sendmsg" and data else data
                self._sending(connection, bytes(first[:8192]))
            return original(connection, data, *rest, **named)  # type: ignore[misc]

        if original is not None:
            setattr(kind, method, send)

    def _sending(self, connection: Any, start: bytes) -> None:
        peer = self._peers.get(connection) or getattr(connection, "server_hostname", None)
        request = _REQUEST.match(start)
        is_sql = isinstance(peer, tuple) and peer[1] in _SQL_PORTS
        if (request and request[1] in _READING) or (is_sql and self._sql_only_reads):
            self.fetched = True
        elif request:
            self._effect(f"sends a {request[1].decode()} request to {_name(peer)}")
        elif start.strip(b"\0") and not _TLS_RECORD.match(start):  # That was seen unencrypted.
            self._effect(f"sends data to {_name(peer)}")

    def _watch_sqlite(self) -> None:
        import sqlite3

        original = sqlite3.connect

        def is_outside(database: Any) -> bool:
            name = re.sub(r"^file:(//)?|\?.*", "", os.fsdecode(database))
            if name in ("", ":memory:") or "mode=memory" in str(database):
                return False
            with self.lowered():
                real = self._resolve(name)
                if self._is_original(real) or not real.exists():
                    self._check(real)
            self._open(name, None, 0)
            return not self._is_ours(real)

        def connect(database: Any, *rest: Any, **named: Any) -> Any:
            outside = [is_outside(database)]

            def authorize(action: int, first: Any, second: Any, schema: Any, _: Any) -> int:
                asks = action == sqlite3.SQLITE_PRAGMA and (
                    not second or _SQLITE_ASKS.search(first)
                )
                try:
                    if action == sqlite3.SQLITE_ATTACH:
                        outside.append(first is None or is_outside(first))
                    elif any(outside) and not (action in _SQLITE_READS or asks or schema == "temp"):
                        self._effect("writes to a database outside the working folder")
                except EffectBlocked:
                    return sqlite3.SQLITE_DENY
                return sqlite3.SQLITE_OK

            connection = original(database, *rest, **named)
            connection.set_authorizer(authorize)
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = connect


def _name(peer: Any) -> str:
    return f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else str(peer or "another program")
