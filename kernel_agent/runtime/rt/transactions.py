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

from .. import audit
from ..audit_events import entry_path
from .textfiles import StrPath, before_saving

_MAX_BYTES = 500_000_000


class Journal(audit.Subscriber):
    """How each path was before its first change: its mode and contents, or None if absent.

    If a path cannot be remembered, the change raises that error and does not happen.
    """

    def __init__(self) -> None:
        super().__init__()
        self.root = os.path.join(os.path.realpath("."), "")
        self._before: dict[str, tuple[int, Any] | None] = {}
        self._complete_folders: set[str] = set()
        """Folders of which every entry is remembered, so that any other entry is new."""
        self._size = 0

    def remember(self, path: StrPath, *, tree: bool = False) -> None:
        """Save a path's state, unless it is saved already. With `tree`, save all below it too."""
        path = os.fsdecode(path)
        path = entry_path(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
        if path not in self._before:
            if any(self._is_known_in_full(str(folder)) for folder in PurePath(path).parents):
                return  # It is new, and goes when that folder is put back.
            self._remember_one(path)
        if tree and os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                self.remember(os.path.join(path, name), tree=True)
            self._complete_folders.add(path)

    def _is_known_in_full(self, folder: str) -> bool:
        return folder in self._complete_folders or self._before.get(folder, ()) is None

    def _remember_one(self, path: str) -> None:
        if not os.path.lexists(path):
            if not os.path.lexists(folder := os.path.dirname(path)):
                self.remember(folder)
            self._before[path] = None
            return
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode):
            if self._size + status.st_size > _MAX_BYTES:
                raise OSError(f"{path} is too large for a transaction to put back.")
            self._size += status.st_size
            with open(path, "rb") as file:
                self._before[path] = status.st_mode, file.read()
        elif stat.S_ISLNK(status.st_mode):
            self._before[path] = status.st_mode, os.readlink(path)
        elif stat.S_ISDIR(status.st_mode):
            self._before[path] = status.st_mode, None

    def _before_change(self, path: str, *, tree: bool = False) -> None:
        path = entry_path(path)
        # Outside the folder are caches and logs, which the block must not roll back.
        if path.startswith(self.root) and "__pycache__" not in path:
            self.remember(path, tree=tree)

    def on_open(self, path: str, flags: int) -> None:
        if flags & audit.WRITE_FLAGS:
            self.on_modify(path)

    def on_modify(self, path: str) -> None:
        self._before_change(os.path.realpath(path))

    def on_remove(self, path: str) -> None:
        self._before_change(path)

    on_mkdir = on_symlink = on_remove

    def on_link(self, source: str, target: str) -> None:
        self._before_change(target)

    def on_rmtree(self, path: str) -> None:
        self._before_change(path, tree=True)

    def on_rename(self, source: str, target: str) -> None:
        self._before_change(source, tree=True)
        self._before_change(target, tree=True)

    def roll_back(self) -> None:
        for folder in filter(os.path.isdir, self._complete_folders):
            for name in os.listdir(folder):
                self._before.setdefault(os.path.join(folder, name), None)
        for path in sorted(self._before):  # Folders come before what is in them.
            try:
                _restore(path, self._before[path])
            except OSError as error:
                print(f"[Could not put back {path}: {error}]", file=sys.stderr)


def _restore(path: str, before: tuple[int, Any] | None) -> None:
    mode, contents = before or (0, b"")
    if os.path.lexists(path):
        now = os.lstat(path).st_mode
        if stat.S_ISDIR(now):
            if not stat.S_ISDIR(mode):
                shutil.rmtree(path)
        elif stat.S_IFMT(now) != stat.S_IFMT(mode) or stat.S_ISLNK(now):
            os.remove(path)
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


@contextmanager
def all_or_nothing(paths: Iterable[StrPath]) -> Iterator[Journal]:
    """Restore these paths, and whatever else the journal is told of, if the block raises."""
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
    with all_or_nothing(map(os.path.expanduser, paths)) as journal:
        audit.subscribe(journal)
        before_saving.append(journal.remember)
        try:
            yield
        finally:
            before_saving.remove(journal.remember)
            audit.unsubscribe(journal)
