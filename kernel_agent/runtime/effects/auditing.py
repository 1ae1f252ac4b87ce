"""Note the files, connections and programs that Python's audit events tell of during a cell."""

from __future__ import annotations

import os
import re
import stat
import sys
from typing import Any

from .. import audit
from ..audit_events import entry_path
from ..command_lines import program_name
from ..policy import shell
from ..stamps import Stamp, is_folder, stamp

_SYSTEM_DATA = ("/usr/", "/etc/", "/var/cache/", "/System/", "/Library/")
# Libraries run these to learn about the system, as when matplotlib is first imported.
_PROBES = ("fc-list", "uname", "ldconfig", "ver")
_MAX_PATHS = 20_000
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


def _of_file(found: Stamp | None) -> Stamp | None:
    # A new hard link changes the ctime of a file that nobody wrote.
    return None if found is None or is_folder(found) else found._replace(ctime=0)


class Recorder(audit.Subscriber):
    """Collects the files, connections and programs of one cell.

    An event comes before its operation, which may fail, so `files` checks what came of each.
    """

    def __init__(self, root: str) -> None:
        super().__init__()
        self.connections: set[str] = set()
        self.subprocesses: set[str] = set()
        self._root = os.path.join(root, "")
        self._read: set[str] = set()
        self._touched: dict[str, Stamp | None] = {}
        """Each file that may have changed, with its stamp from before."""
        self._created: set[str] = set()
        """The real paths of more files that may have changed, and did not exist before."""
        self._real_folders: dict[str, str] = {}
        self._host_by_port: dict[str, str] = {}
        self._ignored_folders: tuple[str, ...] | None = None

    def on_error(self, error: Exception) -> None:
        """The operation goes ahead, and `errors` shows that the record is incomplete."""

    def _recorded_path(self, path: str) -> str | None:
        """The path in its normal form, or None if it is one of Python's own."""
        path = entry_path(path) if os.pardir in path else os.path.normpath(path)
        return None if path.startswith(self._ignored()) else path

    def _ignored(self) -> tuple[str, ...]:
        if self._ignored_folders is None:
            folders = _python_folders()
            self._ignored_folders = tuple(f for f in folders if not self._root.startswith(f))
        return self._ignored_folders

    def _touch(self, path: str, *, follow: bool = False) -> None:
        if len(self._touched) >= _MAX_PATHS:
            return
        if (recorded := self._recorded_path(path)) is None:
            return
        if recorded in self._touched or recorded in self._created:
            return
        found = _of_file(stamp(recorded))
        if follow and found is not None and stat.S_ISLNK(found.mode):
            self._touch(os.path.realpath(recorded))
        else:
            self._touched[recorded] = found

    def _real_path(self, path: str) -> str:
        """The path with the links in its folders resolved."""
        folder, separator, name = path.rpartition(os.sep)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.join(os.path.realpath(folder + separator), "")
        return self._real_folders[folder] + name

    def on_open(self, path: str, flags: int) -> None:
        if flags & audit.WRITE_FLAGS:
            self._touch(path, follow=True)
        starts_empty = flags & (os.O_TRUNC | os.O_EXCL)
        if starts_empty or len(self._read) >= _MAX_PATHS:
            return
        if (recorded := self._recorded_path(path)) is not None and os.path.exists(recorded):
            self._read.add(_COMPILED.sub(r"\1.py", recorded))

    def accepts_new_files(self, folder: str) -> set[str] | None:
        return set()

    def on_created(self, paths: list[str]) -> None:
        self._created.update(paths[: max(0, _MAX_PATHS - len(self._created))])

    def on_database(self, path: str) -> None:
        self.on_open(path, os.O_RDWR)

    def on_modify(self, path: str) -> None:
        self._touch(path, follow=True)

    on_attributes = on_modify

    def on_remove(self, path: str) -> None:
        self._touch(path)

    on_symlink = on_remove

    def on_link(self, source: str, target: str) -> None:
        self.on_open(source, os.O_RDONLY)
        self._touch(target)

    def on_rename(self, source: str, target: str) -> None:
        self.on_open(source, os.O_RDONLY)
        self._touch(source)
        self._touch(target)

    def on_rmtree(self, path: str) -> None:
        # `rmtree` removes each entry by a descriptor, which only some systems can name.
        for folder, _folders, names in os.walk(path):
            if len(self._touched) >= _MAX_PATHS:
                return
            for name in names:
                self._touch(os.path.join(folder, name))

    def on_lookup(self, host: str, port: Any) -> None:
        if host:
            self._host_by_port[str(port)] = host

    def on_connect(self, connection: Any, address: Any) -> None:
        if isinstance(address, tuple):
            if len(address) > 1:
                host = self._host_by_port.get(str(address[1]), address[0])
                self.connections.add(f"{host}:{address[1]}")
        elif address:
            name = address if isinstance(address, str) else os.fsdecode(bytes(address))
            if "pymp-" not in name:  # multiprocessing's own.
                self.connections.add(f"unix:{name}")

    on_datagram = on_connect

    def on_command(self, words: list[str], cwd: str) -> None:
        names = list(shell.program_names(shell.script_of(words) or ""))
        if words[1:2] == ["/c"]:
            from ..policy import cmd

            written = (each.written.split() for each in cmd.commands(cmd.script_of(words) or ""))
            names = [program_name(line[0].strip('"')) for line in written if line]
        names = names or [program_name(words[0])]
        self.subprocesses.update(name for name in names if name not in _PROBES)

    def files(self, *, with_workspace: bool) -> dict[str, list[str]]:
        """The absolute paths of the files that were used, under the keys of the effects record.

        Without `with_workspace`, the changes within the workspace are left out.
        """
        found: dict[str, list[str]] = {"files_read": [], "files_written": [], "files_deleted": []}
        created = (p for p in self._created if with_workspace or not p.startswith(self._root))
        new = dict.fromkeys(path for path in created if not path.startswith(self._ignored()))
        for path, before in (new | self._touched).items():
            real = self._real_path(path)
            is_wanted = with_workspace or not real.startswith(self._root)
            if is_wanted and (now := _of_file(stamp(path))) != before:
                found["files_deleted" if now is None else "files_written"].append(real)
        for path in self._read:
            if path in self._touched:
                existed = self._touched[path] is not None
            else:
                existed = path not in self._created and os.path.isfile(path)
            if existed and (path.startswith(self._root) or not path.startswith(_SYSTEM_DATA)):
                found["files_read"].append(path)
        return {key: paths for key, paths in found.items() if paths}
