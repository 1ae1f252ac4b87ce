"""Put the earlier versions of some files back, so that nothing is lost and a failure is harmless.

First the earlier contents are written to temporary files, and the present ones are kept. Only then
does any file change, by a rename wherever that is possible. Last, each is compared with its hash.
"""

import errno
import os
import shutil
import sqlite3
import stat
import time
from contextlib import suppress
from pathlib import Path

from kernel_agent.features.undo.plan import (
    CHANGED_SINCE,
    DIFFERS,
    NO_COPY,
    LeaveError,
    Plan,
    Restored,
)
from kernel_agent.features.undo.snapshots import Snapshots
from kernel_agent.features.undo.versions import (
    Edit,
    Identity,
    Version,
    has_content,
    identity,
    is_same,
    same_content,
    version_at,
)
from kernel_agent.runtime import system
from kernel_agent.runtime.stamps import is_folder, stamp

_NOT_EMPTY = "it is a folder, and still holds other files"
_ONLY_RENAMED = "it has its old name again, but had no earlier hash to be compared with"


def _shown(name: str, version: Version) -> str:
    return f"{name}/" if is_folder(version.stamp) else name


def _temporary_name() -> str:
    return f".undo-{os.urandom(6).hex()}"


class Restoration:
    """Carries out a plan, and stores its own edits under the id `key`."""

    def __init__(
        self, root: Path, snapshots: Snapshots, done: Restored, key: str, plan: Plan
    ) -> None:
        self._root, self._snapshots, self._done, self._key = root, snapshots, done, key
        self._plan = plan
        self._staged: dict[str, Path] = {}
        """The temporary file with each path's earlier content."""
        self._moved_away: dict[Identity, Path] = {}
        self._folder_modes: dict[Path, int] = {}

    def run(self) -> None:
        due = self._plan.due
        try:
            for edit in self._done.remaining(due):
                with self._done.attempt(edit.path):
                    self._stage(edit)
            if self._done.failed:
                # A new file may be the failed one under another name, so removals wait for it.
                due = [e for e in due if e.old is not None and not self._plan.is_rename_target(e)]
            for edit in self._done.remaining(due):
                with self._done.attempt(edit.path):
                    self._keep(edit)
            if self._record(list(self._done.remaining(due))):
                self._apply(due)
        finally:
            self._clean_up()

    # Preparing

    def _make_writable(self, folder: Path) -> None:
        """Make a folder writable until the end."""
        if not os.access(folder, os.W_OK | os.X_OK):
            mode = stat.S_IMODE(folder.stat().st_mode)
            self._folder_modes.setdefault(folder, mode)
            folder.chmod(mode | 0o700)

    def _stage(self, edit: Edit) -> None:
        old = edit.old
        if old is None or is_folder(old.stamp) or self._plan.is_rename_target(edit):
            return
        if same_content(old, self._plan.present[edit.path]) and not self._plan.is_renamed(edit):
            return
        # The nearest folder that exists is on the same file system, so a rename will do.
        parents = (self._root / edit.path).parents
        folder = next(p for p in parents if p.is_dir() and os.path.realpath(p) == str(p))
        self._make_writable(folder)
        self._staged[edit.path] = folder / _temporary_name()
        self._snapshots.contents.write(self._staged[edit.path], old)

    def _keep(self, edit: Edit) -> None:
        now = self._plan.present[edit.path]
        if now and has_content(now) and not self._plan.is_renamed(edit):
            if same_content(edit.old, now) and now.digest:
                return
            may_move = edit.path not in self._plan.in_place
            digest = self._snapshots.contents.keep(self._root / edit.path, now, may_move=may_move)
            self._plan.present[edit.path] = Version(now.stamp, digest)
            if digest and edit.new and not edit.new.digest:
                # A redo gives the file another stamp, and then only its hash tells that it is this.
                self._snapshots.add_digest(edit.path, edit.new.stamp, digest)

    def _record(self, edits: list[Edit]) -> bool:
        """Store what is about to happen, so that it can be reversed. Returns whether it could."""
        now = time.time()
        try:
            self._snapshots.set_edits(
                self._key, [Edit(e.path, self._plan.present[e.path], e.old, now) for e in edits]
            )
        except (OSError, sqlite3.Error) as error:
            reason = f"its present content could not be kept in {self._snapshots.folder} ({error})"
            self._done.failed |= {edit.path: reason for edit in edits}
            return False
        return True

    # Changing

    def _apply(self, due: list[Edit]) -> None:
        for edit in self._done.remaining(due[::-1]):
            with self._done.attempt(edit.path):
                self._clear(edit)
        for edit in self._done.remaining(due):
            if edit.old is not None:
                with self._done.attempt(edit.path):
                    self._put_back(edit, edit.old)
        self._restore_folder_modes()
        for edit in self._done.remaining(due):
            if edit.old is None:
                continue
            if not is_same(version_at(self._root, edit.path, edit.old), edit.old):
                self._done.failed[edit.path] = DIFFERS
                continue
            self._done.restored.append(_shown(edit.path, edit.old))
            if has_content(edit.old) and self._plan.is_rename_target(edit):
                self._done.uncertain[edit.path] = _ONLY_RENAMED

    def _check_unchanged(self, name: str) -> None:
        """Another program may have written since the present content was kept."""
        found, kept = stamp(self._root / name), self._plan.present[name]
        if found is not None and (kept is None or identity(found) != identity(kept.stamp)):
            raise LeaveError(CHANGED_SINCE)

    def _clear(self, edit: Edit) -> None:
        """Take away what is at a path, unless it will simply be overwritten."""
        path, old, now = self._root / edit.path, edit.old, self._plan.present[edit.path]
        if now is None or (same_content(old, now) and not self._plan.is_renamed(edit)):
            return
        if has_content(old) and has_content(now) and not self._plan.is_renamed(edit):
            return
        self._check_unchanged(edit.path)
        self._make_writable(path.parent)
        if is_folder(now.stamp):
            shutil.rmtree(path / "__pycache__", ignore_errors=True)
            try:
                path.rmdir()
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise LeaveError(_NOT_EMPTY) from None
                raise
        elif self._plan.is_renamed(edit):  # Its old name may not be free yet.
            self._moved_away[identity(now.stamp)] = path.rename(self._root / _temporary_name())
        else:
            path.unlink()
        if old is None:
            self._done.removed.append(_shown(edit.path, now))

    def _put_back(self, edit: Edit, old: Version) -> None:
        path, mode = self._root / edit.path, stat.S_IMODE(old.stamp.mode)
        if os.path.realpath(path.parent) != str(path.parent):
            raise LeaveError("its folder is now a link")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise LeaveError("its folder is now a file") from None
        self._make_writable(path.parent)
        if is_folder(old.stamp):
            if not is_folder(stamp(path)):
                path.mkdir()
            self._folder_modes[path] = mode
            return
        if self._plan.is_rename_target(edit):
            if identity(old.stamp) not in self._moved_away:
                raise LeaveError(NO_COPY)
            self._check_unchanged(edit.path)
            self._moved_away[identity(old.stamp)].replace(path)
            del self._moved_away[identity(old.stamp)]
        elif edit.path in self._plan.in_place:
            # The restore of another of its names may have done it already.
            if not same_content(version_at(self._root, edit.path, old), old):
                self._check_unchanged(edit.path)
                self._overwrite(edit.path)
        elif edit.path in self._staged:
            self._check_unchanged(edit.path)
            system.replace(self._staged[edit.path], path)
        if not stat.S_ISLNK(old.stamp.mode):
            path.chmod(mode)

    def _overwrite(self, name: str) -> None:
        """Write over a file, for those who know it by its inode. A failure puts it back."""
        flags = os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
        path, present = self._root / name, self._plan.present[name]
        descriptor = os.open(path, flags)
        try:
            with open(descriptor, "wb") as target, self._staged[name].open("rb") as source:
                shutil.copyfileobj(source, target)
                target.truncate()
        except OSError:
            with open(os.open(path, flags), "wb") as target:
                target.writelines(
                    self._snapshots.contents.pieces(present.digest if present else None)
                )
                target.truncate()
            raise

    def _restore_folder_modes(self) -> None:
        self._remove_temporary_files()
        # Inner folders first, while the outer ones can still be entered.
        for folder, mode in sorted(self._folder_modes.items(), reverse=True):
            if is_folder(stamp(folder)):
                with suppress(OSError):
                    folder.chmod(mode)
        self._folder_modes.clear()

    def _remove_temporary_files(self) -> None:
        while self._staged:
            with suppress(OSError):
                self._staged.popitem()[1].unlink()
        while self._moved_away:
            key, moved = self._moved_away.popitem()
            name = self._plan.renamed[key]
            with suppress(ValueError):
                self._done.removed.remove(name)
            with self._done.attempt(name):
                if os.path.lexists(self._root / name):
                    raise LeaveError(f"its content is now in {moved.name}")
                (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                moved.rename(self._root / name)

    def _clean_up(self) -> None:
        self._restore_folder_modes()
        for name in (*self._done.left, *self._done.failed):
            if present := self._plan.present.get(name):
                self._snapshots.contents.release(self._root / name, present)
