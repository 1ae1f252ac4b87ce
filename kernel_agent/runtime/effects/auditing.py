"""Note the files, connections and programs that Python's audit events tell of during a cell."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..stamps import Stamp, is_folder, stamp

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM_DATA = ("/usr/", "/etc/", "/var/cache/", "/System/", "/Library/")
_SHELLS = ("sh", "bash", "zsh", "dash", "cmd.exe")
# Libraries run these to learn about the system, as when matplotlib is first imported.
_PROBES = ("fc-list", "uname", "ldconfig")
_MOST = 20_000
_COMPILED = re.compile(r"__pycache__[/\\]([^./\\]+)\.[^/\\]*\.pyc$")


def _python_folders() -> tuple[str, ...]:
    """Python's own environment, and the caches and settings of its libraries."""
    named = ("XDG_CACHE_HOME", "MPLCONFIGDIR", "IPYTHONDIR")
    folders = [
        *("/proc", "/sys", "/dev", os.path.dirname(os.__file__)),
        *(prefix for prefix in (sys.prefix, sys.base_prefix) if prefix.count(os.sep) > 1),
        *(entry for entry in sys.path if str(entry).endswith("-packages")),
        *(os.environ[name] for name in named if os.environ.get(name)),
        *(os.path.expanduser(f"~/{n}") for n in (".cache", ".ipython", ".config/matplotlib")),
        *(os.path.expanduser(f"~/{n}") for n in (".matplotlib", "Library/Caches")),
    ]
    return tuple({os.path.join(f, "") for raw in folders for f in (raw, os.path.realpath(raw))})


def _file_stamp(path: str) -> Stamp | None:
    found = stamp(path)
    # A new hard link changes the ctime of a file that nobody wrote.
    return None if found is None or is_folder(found) else found._replace(ctime=0)


def _programs(command: str) -> list[str]:
    """The first word of each command in a line of shell."""
    script = command.partition("<<")[0].replace("\\\n", " ").replace("\n", " ; ")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found, starts = [], True
    with suppress(ValueError):
        for word in lexer:
            if word in ("|", "||", "&&", "&", ";", "(", "do", "then", "else"):
                starts = True
            elif starts and "=" not in word:
                starts = False
                if word not in ("for", "done", "fi") and re.fullmatch(r"[\w./+~-]+", word):
                    found.append(os.path.basename(word))
    return found


class Audit:
    """An event comes before its operation, which may fail, so `files` checks what came of each."""

    def __init__(self, root: str) -> None:
        self.connections: set[str] = set()
        self.subprocesses: set[str] = set()
        self._root = os.path.join(root, "")
        self._read: set[str] = set()
        self._touched: dict[str, Stamp | None] = {}
        self._looked_up: dict[str, str] = {}
        self._ours: tuple[str, ...] | None = None
        self.handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "sqlite3.connect": self._database,
            "os.remove": self._touch,
            "os.truncate": lambda path, length: self._touch(path),
            "os.chmod": lambda path, mode, folder: self._touch(path, folder),
            "os.rename": self._rename,
            "os.symlink": lambda source, path, folder: self._touch(path, folder),
            "shutil.rmtree": self._remove_tree,
            "socket.getaddrinfo": self._look_up,
            "socket.connect": self._connect,
            "socket.sendto": self._connect,
            "subprocess.Popen": lambda program, arguments, *_: self._start(arguments),
            "os.posix_spawn": lambda program, arguments, *_: self._start(arguments),
            "os.system": lambda command: self._start(["sh", "-c", command]),
        }

    def _path(self, given: Any) -> str | None:
        if isinstance(given, int):
            return None
        path = os.path.abspath(os.fsdecode(given))
        if self._ours is None:
            self._ours = tuple(f for f in _python_folders() if not self._root.startswith(f))
        return None if path.startswith(self._ours) else path

    def _open(self, given: Any, mode: Any, flags: int) -> None:
        if (path := self._path(given)) is None:
            return
        if flags & _WRITING:
            self._touch(os.path.realpath(path))
        fresh = flags & (os.O_TRUNC | os.O_EXCL)
        if not fresh and len(self._read) < _MOST and os.path.exists(path):
            self._read.add(_COMPILED.sub(r"\1.py", path))

    def _database(self, given: Any) -> None:
        self._open(os.fsdecode(given).removeprefix("file:").partition("?")[0], None, os.O_RDWR)

    def _touch(self, given: Any, folder: int | None = None) -> None:
        if folder not in (None, -1) or len(self._touched) >= _MOST:
            return  # The name is relative to a descriptor.
        if (path := self._path(given)) is not None and path not in self._touched:
            self._touched[path] = _file_stamp(path)

    def _rename(self, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        if source_folder == -1:
            self._open(source, None, os.O_RDONLY)
        self._touch(source, source_folder)
        self._touch(target, target_folder)

    def _remove_tree(self, given: Any, *_: Any) -> None:
        for folder, _folders, names in os.walk(os.fsdecode(given)):
            if len(self._touched) >= _MOST:
                return
            for name in names:
                self._touch(os.path.join(folder, name))

    def _look_up(self, host: Any, port: Any, *_: Any) -> None:
        if host:
            self._looked_up[str(port)] = os.fsdecode(host)

    def _connect(self, socket: Any, address: Any) -> None:
        if isinstance(address, tuple):
            host = self._looked_up.get(str(address[1]), address[0])
            self.connections.add(f"{host}:{address[1]}")
        elif address and "pymp-" not in os.fsdecode(address):  # multiprocessing's own.
            self.connections.add(f"unix:{os.fsdecode(address)}")

    def _start(self, arguments: Any) -> None:
        listed = arguments if isinstance(arguments, (list, tuple)) else arguments.split()
        words = [os.fsdecode(word) for word in listed]
        names = [os.path.basename(words[0])]
        if names[0] in _SHELLS and len(words) > 2 and words[1] in ("-c", "-lc", "/c"):
            names = _programs(words[2]) or names
        self.subprocesses.update(name for name in names if name not in _PROBES)

    def files(self) -> dict[str, list[str]]:
        """Absolute paths, under the keys of the effects record."""
        found: dict[str, list[str]] = {"files_read": [], "files_written": [], "files_deleted": []}
        for path, before in self._touched.items():
            if (now := _file_stamp(path)) != before:
                folder, name = os.path.split(path)
                key = "files_deleted" if now is None else "files_written"
                found[key].append(os.path.join(os.path.realpath(folder), name))
        for path in self._read:
            existed = self._touched[path] if path in self._touched else os.path.isfile(path)
            if existed and (path.startswith(self._root) or not path.startswith(_SYSTEM_DATA)):
                found["files_read"].append(path)
        return {key: paths for key, paths in found.items() if paths}
