"""Put files back as they were if a block of code fails."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from .textfiles import StrPath, before_saving

_MOST_BYTES = 500_000_000
_WRITING = os.O_WRONLY | os.O_RDWR
# For each audit event: where the paths that it changes stand among its arguments, and their dir_fd.
_CHANGES = {
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.mkdir": ((0, 2),),
    "os.symlink": ((1, 2),),
    "os.link": ((1, 3),),
    "os.chmod": ((0, 2),),
}

_open: list[Journal] = []
_listening = False


class Journal:
    """How each path was before its first change: its mode and contents, or None if absent."""

    def __init__(self) -> None:
        self.root = os.path.join(os.path.realpath("."), "")
        self._before: dict[str, tuple[int, Any] | None] = {}
        self._whole: set[str] = set()
        self._size = 0

    def remember(self, path: StrPath, *, tree: bool = False) -> None:
        path = _located(path)
        if path not in self._before:
            if any(self._is_known_in_full(str(folder)) for folder in PurePath(path).parents):
                return  # It is new, and goes when that folder is put back.
            self._remember_one(path)
        if tree and os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                self.remember(os.path.join(path, name), tree=True)
            self._whole.add(path)

    def _is_known_in_full(self, folder: str) -> bool:
        return folder in self._whole or self._before.get(folder, ()) is None

    def _remember_one(self, path: str) -> None:
        if not os.path.lexists(path):
            if not os.path.lexists(folder := os.path.dirname(path)):
                self.remember(folder)
            self._before[path] = None
            return
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode):
            if self._size + status.st_size > _MOST_BYTES:
                raise OSError(f"{path} is too large for a transaction to put back.")
            self._size += status.st_size
            with open(path, "rb") as file:
                self._before[path] = status.st_mode, file.read()
        elif stat.S_ISLNK(status.st_mode):
            self._before[path] = status.st_mode, os.readlink(path)
        elif stat.S_ISDIR(status.st_mode):
            self._before[path] = status.st_mode, None

    def roll_back(self) -> None:
        for folder in filter(os.path.isdir, self._whole):
            for name in os.listdir(folder):
                self._before.setdefault(os.path.join(folder, name), None)
        for path in sorted(self._before):  # Folders come before what is in them.
            try:
                _put_back(path, self._before[path])
            except OSError as error:
                print(f"[Could not put back {path}: {error}]", file=sys.stderr)


def _located(path: Any) -> str:
    """The absolute path. A link stays the link."""
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    return os.path.join(os.path.realpath(folder), name)


def _put_back(path: str, before: tuple[int, Any] | None) -> None:
    mode, contents = before or (0, b"")
    if os.path.lexists(path):
        now = os.lstat(path).st_mode
        if stat.S_IFMT(now) != stat.S_IFMT(mode) or stat.S_ISLNK(now):
            shutil.rmtree(path) if stat.S_ISDIR(now) else os.remove(path)
    if before is None:
        return
    os.makedirs(path if stat.S_ISDIR(mode) else os.path.dirname(path), exist_ok=True)
    if stat.S_ISLNK(mode):
        os.symlink(contents, path)
        return
    if stat.S_ISREG(mode) and _contents(path) != contents:
        with open(path, "wb") as file:
            file.write(contents)
    if os.stat(path).st_mode != mode:
        os.chmod(path, stat.S_IMODE(mode))


def _contents(path: str) -> bytes | None:
    if not os.path.exists(path):
        return None
    with open(path, "rb") as file:
        return file.read()


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _open:
        return
    if event in _CHANGES:
        paths = [arguments[at] for at, fd in _CHANGES[event] if arguments[fd] in (None, -1)]
    elif event in ("shutil.rmtree", "os.truncate") or (event == "open" and arguments[2] & _WRITING):
        paths = [arguments[0]]
    else:
        return
    for path in (path for path in paths if not isinstance(path, int)):
        follows_links = event in ("open", "os.truncate", "os.chmod")
        path = os.path.realpath(os.fsdecode(path)) if follows_links else _located(path)
        # Outside the folder are caches and logs, which are not the block's to take back.
        for journal in _open:
            if path.startswith(journal.root) and "__pycache__" not in path:
                journal.remember(path, tree=event in ("shutil.rmtree", "os.rename"))


@contextmanager
def all_or_nothing(paths: Iterable[StrPath]) -> Iterator[Journal]:
    journal = Journal()
    for path in paths:
        journal.remember(path)
        journal.remember(os.path.realpath(path), tree=True)
    try:
        yield journal
    except BaseException:
        journal.roll_back()
        raise


@contextmanager
def transaction(*paths: StrPath) -> Iterator[None]:
    """`with rt.transaction():` puts files back as they were if the block raises.

    It covers what `rt` writes anywhere, and what Python writes, moves or deletes in the working
    folder. To cover a command or a database as well, name the files or folders that it changes.
    """
    global _listening
    if not _listening:
        sys.addaudithook(_audit)
        _listening = True
    with all_or_nothing(map(os.path.expanduser, paths)) as journal:
        _open.append(journal)
        before_saving.append(journal.remember)
        try:
            yield
        finally:
            before_saving.remove(journal.remember)
            _open.remove(journal)
