"""In a re-run, stop an effect outside the scratch copy just before it happens.

This catches what Python does. It guards against accidents, and is not a security boundary.
"""

from __future__ import annotations

import os
import re
import socket
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import audit
from ..audit_events import database_path, entry_path
from ..cell import settings
from ..policy import cmd, shell
from ..policy.paths import is_our_process
from ..stamps import size_and_time
from . import safe_commands
from .scratch_copy import ScratchCopy

_REQUEST = re.compile(rb"([A-Z]+) \S+ HTTP/1")
_READ_METHODS = (b"GET", b"HEAD", b"OPTIONS", b"CONNECT")
_TLS_RECORD = re.compile(rb"[\x14-\x17]\x03")
_SQL_PORTS = (1433, 1521, 3306, 5432, 5439)
_SQLITE_READS = (20, 21, 22, 31, 33)  # Read, select, transaction, function and recursion.
_SQLITE_READ_PRAGMAS = re.compile(r"(info|list)$", re.IGNORECASE)


class EffectBlocked(BaseException):
    """Stops a cell at an outside effect. It is not an `Exception`, so retry loops let it pass."""


class EffectBlocker(audit.Guard):
    """Keeps writes in the scratch copy, and stops commands and requests that change anything.

    With `allow`, effects go ahead and are only noted, but the original folder is still protected.
    """

    def __init__(self, scratch: ScratchCopy, *, allow: bool, sql_only_reads: bool) -> None:
        super().__init__()
        self.scratch = scratch
        self.blocked: list[str] = []
        self.allowed: list[str] = []
        self.files_read: set[str] = set()
        self.fetched = False
        """Whether the cell read from a server, whose answer may have changed."""
        self._allow, self._sql_only_reads = allow, sql_only_reads
        self._peers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        variables = ("XDG_CACHE_HOME", "MPLCONFIGDIR", "IPYTHONDIR")
        caches = ["~/.cache", "~/.ipython", "~/.matplotlib", "~/.config/matplotlib", "/dev"]
        caches += ["~/Library/Caches", *filter(None, map(os.environ.get, variables))]
        if config := os.environ.get("XDG_CONFIG_HOME"):
            caches.append(os.path.join(config, "matplotlib"))
        self._caches = [Path(os.path.realpath(os.path.expanduser(each))) for each in caches]

    def install(self) -> None:
        """Block effects for the rest of the kernel's life, since a thread can outlive a cell."""
        audit.subscribe(self)
        # Python has no audit event for sending on a connected socket, or for running SQL.
        for method in ("send", "sendall", "sendmsg"):
            self._patch_send(socket.socket, method)
        with suppress(ImportError):
            import ssl

            self._patch_send(ssl.SSLSocket, "send")
            self._patch_send(ssl.SSLSocket, "write")
            self._patch_send(ssl.SSLObject, "write")
        with suppress(ImportError):
            self._patch_sqlite()

    def _block(self, description: str, *, overridable: bool = True) -> None:
        """Stop an effect, or only note it if it is `overridable` and the user allows effects."""
        if not (self._allow and overridable):
            self.blocked.append(description)
            raise EffectBlocked(f"This cell {description}, which a re-run does not repeat.")
        if description not in self.allowed[-1:]:
            self.allowed.append(description)

    def _resolve(self, name: str | Path, *, deep: bool = False) -> Path:
        """Where a write would land, once the scratch copy has its own version of the path."""
        real = Path(os.path.realpath(name))
        if Path(os.path.abspath(name)).is_relative_to(self.scratch.top):
            if real.is_relative_to(self.scratch.root):
                real = self.scratch.workspace / real.relative_to(self.scratch.root)
            self.scratch.materialise(real, deep=deep)
        return Path(os.path.realpath(name))

    def _is_writable(self, real: Path) -> bool:
        """Whether a path is in the scratch copy, its temporary folder or a cache."""
        if real.is_relative_to(self.scratch.root) or real.is_relative_to(self.scratch.temp):
            return True
        in_workspace = real.is_relative_to(self.scratch.workspace)
        return any(
            real.is_relative_to(cache)
            and not (in_workspace and self.scratch.workspace.is_relative_to(cache))
            for cache in self._caches
        )

    def _is_original(self, real: Path) -> bool:
        return real.is_relative_to(self.scratch.workspace) and not self._is_writable(real)

    def _check_write(self, real: Path) -> None:
        if self._is_original(real):
            self._block(f"writes {real} by a path that leaves the scratch copy", overridable=False)
        elif not self._is_writable(real) and not str(real).startswith("/proc/"):
            self._block(f"writes {real.name} outside the working folder")

    def _check_entry(self, path: str) -> None:
        """Check that a name may be added or removed. If it is a link, its target is not changed."""
        self._resolve(os.path.dirname(path.rstrip(os.sep)) or os.sep)
        self._check_write(Path(entry_path(path)))

    def _check_read(self, name: str) -> None:
        path, scratch = Path(os.path.normpath(name)), self.scratch
        if path.is_relative_to(scratch.root):
            self.files_read.add(path.relative_to(scratch.root).as_posix())
        elif self._is_original(path) and path.suffix != ".pyc" and os.path.isfile(path):
            if size_and_time(scratch.copy_of(path)) != size_and_time(path):
                self._block(
                    f"reads {path} by a path that leaves the scratch copy", overridable=False
                )
            self.files_read.add(path.relative_to(scratch.workspace).as_posix())

    def on_open(self, path: str, flags: int) -> None:
        if flags & audit.WRITE_FLAGS:
            self.on_modify(path)
        else:
            self._check_read(path)

    def on_modify(self, path: str) -> None:
        self._check_write(self._resolve(path))

    on_attributes = on_rmtree = on_modify

    def on_remove(self, path: str) -> None:
        self._check_entry(path)

    on_symlink = on_remove

    def on_mkdir(self, path: str) -> None:
        if not os.path.lexists(path):
            self._check_entry(path)

    def on_rename(self, source: str, target: str) -> None:
        for path in (source, target):
            self._resolve(path, deep=True)
            self._check_entry(path)

    def on_link(self, source: str, target: str) -> None:
        self.on_modify(source)  # A write to the new name would change this file too.
        self._check_entry(target)

    def on_database(self, path: str) -> None:
        real = self._resolve(path)
        if self._is_original(real) or not real.exists():
            self._check_write(real)
        self._check_read(path)

    def on_chdir(self, path: str) -> None:
        if self._is_original(self._resolve(path)):
            self._block(
                "moves to the working folder from outside the scratch copy", overridable=False
            )

    def on_command(self, words: list[str], cwd: str) -> None:
        def may_write(name: str) -> bool:
            return self._is_writable(self._resolve(os.path.join(cwd, name), deep=True))

        if not safe_commands.is_safe(words, may_write):
            line = shell.script_of(words) or cmd.script_of(words) or words[0]
            self._block(f"runs `{' '.join(line.split())[:60]}`")

    def on_kill(self, pid: int) -> None:
        if not is_our_process(abs(pid), settings["owned"]):
            self._block(f"sends a signal to process {pid}")

    def on_connect(self, connection: Any, address: Any) -> None:
        with suppress(TypeError):  # A bare `_socket.socket` takes no weak reference.
            self._peers[connection] = address

    def on_datagram(self, connection: Any, address: Any) -> None:
        self._block(f"sends data to {_peer_name(address)}")

    def _patch_send(self, kind: type, method: str) -> None:
        original = getattr(kind, method, None)

        def send(connection: Any, data: Any, *rest: Any, **named: Any) -> Any:
            if kind is not socket.socket or connection in self._peers:
                if method == "sendmsg":
                    data = list(data)
                first = data[0] if method == "sendmsg" and data else data
                with self.checking():
                    self._check_send(connection, _first_bytes(first))
            return original(connection, data, *rest, **named)  # type: ignore[misc]

        if original is not None:
            setattr(kind, method, send)

    def _check_send(self, connection: Any, start: bytes) -> None:
        peer = self._peers.get(connection) or getattr(connection, "server_hostname", None)
        request = _REQUEST.match(start)
        is_sql = isinstance(peer, tuple) and peer[1] in _SQL_PORTS
        if (request and request[1] in _READ_METHODS) or (is_sql and self._sql_only_reads):
            self.fetched = True
        elif request:
            self._block(f"sends a {request[1].decode()} request to {_peer_name(peer)}")
        elif start.strip(b"\0") and not _TLS_RECORD.match(start):  # TLS was checked as plain text.
            self._block(f"sends data to {_peer_name(peer)}")

    def _patch_sqlite(self) -> None:
        import sqlite3

        original = sqlite3.connect

        def is_outside(database: Any) -> bool:
            with self.checking():
                if (path := database_path(database)) is None:
                    return False
                self.on_database(path)
                return not self._is_writable(self._resolve(path))

        def only_reads(action: int, first: Any, second: Any, schema: Any) -> bool:
            if action == sqlite3.SQLITE_PRAGMA and (
                not second or _SQLITE_READ_PRAGMAS.search(first)
            ):
                return True
            return action in _SQLITE_READS or schema == "temp"

        def connect(database: Any, *rest: Any, **named: Any) -> Any:
            has_outside_file = is_outside(database)

            def authorize(action: int, first: Any, second: Any, schema: Any, _: Any) -> int:
                nonlocal has_outside_file
                try:
                    if action == sqlite3.SQLITE_ATTACH:
                        # A name that is bound as a parameter is not given here.
                        has_outside_file |= first is None or is_outside(first)
                    elif has_outside_file and not only_reads(action, first, second, schema):
                        self._block("writes to a database outside the working folder")
                except EffectBlocked:
                    return sqlite3.SQLITE_DENY
                return sqlite3.SQLITE_OK

            connection = original(database, *rest, **named)
            connection.set_authorizer(authorize)
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = connect


def _first_bytes(data: Any) -> bytes:
    """The start of what is to be sent. Empty if it is not bytes, which the socket will reject."""
    try:
        view = memoryview(data)
    except TypeError:
        return b""
    return view[:8192].tobytes() if view.ndim else view.tobytes()


def _peer_name(peer: Any) -> str:
    return f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else str(peer or "another program")
