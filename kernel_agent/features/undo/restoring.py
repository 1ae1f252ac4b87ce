"""Put files back as they were before some edits, leaving alone whatever has changed since."""

import errno
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernel_agent.errors import KernelAgentError
from kernel_agent.features.undo import databases
from kernel_agent.features.undo.snapshots import (
    FAILURES,
    Edit,
    Snapshots,
    Version,
    home,
    open_content,
)
from kernel_agent.runtime.stamps import Stamp, is_folder, stamp
from kernel_agent.text import well_formed

CHANGED_SINCE = "changed since"
NO_COPY = "no copy was kept, by the limits in [undo]"
_ONLY_COPY = "may be the only copy of a deleted file that can't be restored"
_MOVED_IN = "moved here from a place that is not watched"
_NOT_EMPTY = "not empty"
_IN_TRANSACTION = "a connection has a transaction open on it"
_CLOCK_SLACK = 2
"""Seconds by which a file system's times may lag."""


def _identity(found: Stamp) -> tuple[int, int, int]:
    """What a rename or a chmod leaves as it is."""
    return found.inode, found.size, found.mtime


def _same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if stat.S_IFMT(one.stamp.mode) != stat.S_IFMT(other.stamp.mode):
        return False
    if one.digest and other.digest:
        return one.digest == other.digest
    return _identity(one.stamp) == _identity(other.stamp)


def _same(one: Version | None, other: Version | None) -> bool:
    return _same_content(one, other) and (one and one.stamp.mode) == (other and other.stamp.mode)


def _merge(edits: Iterable[Edit]) -> dict[str, Edit]:
    """One edit for each path. If a person changed it between two cells, theirs is the old one."""
    merged: dict[str, Edit] = {}
    for edit in edits:
        earlier = merged.get(edit.path)
        follows = earlier is not None and _same(earlier.new, edit.old)
        merged[edit.path] = replace(earlier, new=edit.new) if earlier and follows else edit
    return {path: edit for path, edit in merged.items() if not _same(edit.old, edit.new)}


@dataclass
class Restored:
    """What restoring did to each path."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """Paths that stay as they are, each with the reason."""
    covered: set[str] = field(default_factory=set)
    """All the paths that the snapshots knew of, as an effects record spells them."""


def restore(
    places: Iterable[Path], cells: Sequence[str], deleted: Iterable[str], mask: Callable[[str], str]
) -> Restored:
    """Take back the cells' edits in the first of `places` that has any.

    `deleted` is what their effects say that they deleted, inside the workspace or not.
    """
    done = Restored()
    for root in filter(Snapshots.exist, places):
        try:
            with closing(Snapshots(root)) as snapshots:
                if edits := snapshots.edits(cells):
                    done.covered = {mask(well_formed(edit.path)) for edit in edits}
                    elsewhere = not done.covered.issuperset(deleted)
                    _Restoration(root.resolve(), snapshots, done).run(_merge(edits), elsewhere)
                    break
        except FAILURES as error:
            raise KernelAgentError(
                f"Cannot use the copies in {home()}: {error}. Fix that, and undo again."
            ) from None
    return done


class _Restoration:
    """Takes back one turn's edits in one workspace."""

    def __init__(self, root: Path, snapshots: Snapshots, done: Restored) -> None:
        self.restored, self.removed, self.left = done.restored, done.removed, done.left
        self._root, self._snapshots = root, snapshots
        self._modes: dict[Path, int] = {}
        self._parked: dict[tuple[int, int, int], tuple[Path, str]] = {}

    def run(self, edits: dict[str, Edit], lost_elsewhere: bool) -> None:
        """Remove what the edits made, then put back what they replaced.

        `lost_elsewhere` says that the turn deleted a file that no edit covers.
        """
        self._databases(edits)
        todo = [edit for _, edit in sorted(edits.items()) if self._is_due(edit)]
        uncopied = {
            _identity(e.old.stamp): e
            for e in todo
            if e.old and not is_folder(e.old.stamp) and not self._has_copy(e.old)
        }
        movable = {_identity(e.new.stamp) for e in todo if e.new} & uncopied.keys()
        lost = [edit for key, edit in uncopied.items() if key not in movable]
        self.left |= {edit.path: NO_COPY for edit in lost}
        careful = lost_elsewhere or any(edit.new is None for edit in lost)
        known = {edit.old.stamp.inode for edit in edits.values() if edit.old}
        try:
            for edit in reversed(todo):
                if edit.path in self.left or edit.new is None:
                    continue
                try:
                    self._clear(edit, edit.new.stamp, movable, known, careful)
                except OSError as error:
                    full = error.errno in (errno.ENOTEMPTY, errno.EEXIST)
                    self.left[edit.path] = _NOT_EMPTY if full else error.strerror or str(error)
            for edit in todo:
                if edit.path not in self.left and edit.old is not None:
                    try:
                        self._put_back(edit.path, edit.old)
                    except OSError as error:
                        self.left[edit.path] = error.strerror or str(error)
        finally:
            for parked, path in self._parked.values():
                if not os.path.lexists(self._root / path) and (self._root / path).parent.is_dir():
                    parked.rename(self._root / path)
                else:
                    self.left[path] = f"its content is now in {parked.name}"
            for folder, mode in sorted(self._modes.items(), reverse=True):
                if is_folder(stamp(str(folder))):
                    with suppress(OSError):
                        folder.chmod(mode)

    def _databases(self, edits: dict[str, Edit]) -> None:
        """Take out of `edits` the SQLite databases that can't be treated as plain files."""
        for name in sorted({re.sub(f"({'|'.join(databases.SIDE_FILES)})$", "", n) for n in edits}):
            path, own, log = self._root / name, edits.get(name), edits.get(f"{name}-wal")
            if (own and not own.old) or path.resolve() != path or not databases.is_database(path):
                continue
            if (log and log.new) or os.path.lexists(f"{path}-wal"):
                try:
                    self._logged_database(name, own, log)
                except OSError as error:
                    self.left[name] = error.strerror or str(error)
            elif databases.is_busy(path):
                self.left[name] = _IN_TRANSACTION
            else:
                continue
            for suffix in ("", *databases.SIDE_FILES):
                edits.pop(name + suffix, None)

    def _logged_database(self, name: str, own: Edit | None, log: Edit | None) -> None:
        path = self._root / name
        if not own and not (log and log.new and log.new.stamp.size):
            return  # It was only read.
        # A checkpoint moves the log's rows into the database, and may leave the log as it is.
        is_later = not own and log and log.new and path.stat().st_mtime_ns > log.new.stamp.mtime
        if is_later or not all(_same(self._now(edit), edit.new) for edit in (own, log) if edit):
            raise OSError(CHANGED_SINCE)
        if databases.is_busy(path):
            raise OSError(_IN_TRANSACTION)
        with databases.rebuilding(path) as earlier:
            for suffix, edit in (("", own), ("-wal", log)):
                if edit is None:
                    shutil.copyfile(f"{path}{suffix}", f"{earlier}{suffix}")
                elif edit.old:
                    self._write(Path(f"{earlier}{suffix}"), edit.old)
        self.restored.append(name)

    def _has_copy(self, version: Version) -> bool:
        copy = self._snapshots.open(version.digest)
        if copy is not None:
            copy.close()
        return copy is not None

    def _now(self, edit: Edit) -> Version | None:
        path = self._root / edit.path
        if os.path.realpath(path.parent) != str(path.parent):
            return None  # What lies behind a link is another file.
        found = stamp(str(path))
        if found is None or is_folder(found):
            return found and Version(found)
        if any(
            side and side.digest and side.stamp.size == found.size for side in (edit.old, edit.new)
        ):
            with suppress(OSError), open_content(str(path), found) as content:
                return Version(found, hashlib.file_digest(content, "sha256").hexdigest())  # type: ignore[call-overload]
        return Version(found)

    def _is_due(self, edit: Edit) -> bool:
        now = self._now(edit)
        if _same(now, edit.new):
            return True
        if not _same(now, edit.old):
            self.left[edit.path] = CHANGED_SINCE
        return False

    def _unlock(self, folder: Path) -> None:
        """Make a folder writable until the end."""
        if not os.access(folder, os.W_OK | os.X_OK):
            mode = stat.S_IMODE(folder.stat().st_mode)
            self._modes.setdefault(folder, mode)
            folder.chmod(mode | 0o700)

    def _clear(
        self,
        edit: Edit,
        found: Stamp,
        movable: set[tuple[int, int, int]],
        known: set[int],
        careful: bool,
    ) -> None:
        """Take away what the turn made, unless its place will simply be overwritten."""
        path, old = self._root / edit.path, edit.old
        if _same_content(old, edit.new):
            return
        self._unlock(path.parent)
        before = (edit.time - _CLOCK_SLACK) * 1e9
        is_foreign = stat.S_ISREG(found.mode) and found.inode not in known
        if is_folder(found):
            shutil.rmtree(path / "__pycache__", ignore_errors=True)
            path.rmdir()
        elif _identity(found) in movable and _identity(found) not in self._parked:
            # Too big for a copy, but only renamed. Its old name may not be free yet.
            parked = path.rename(self._root / f".undo-{os.urandom(6).hex()}")
            self._parked[_identity(found)] = (parked, edit.path)
        elif old is None and (careful or (is_foreign and found.ctime < before)):
            self.left[edit.path] = _ONLY_COPY if careful else _MOVED_IN
            return
        elif is_foreign and found.mtime < before:
            # Unpacked from an archive, or moved in from outside: then there is no other copy.
            aside = self._snapshots.folder / "removed" / time.strftime("%Y%m%d-%H%M%S") / edit.path
            aside.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, aside)
        elif old is None or is_folder(old.stamp):
            path.unlink()
        if old is None:
            self.removed.append(f"{edit.path}/" if is_folder(found) else edit.path)

    def _put_back(self, name: str, old: Version) -> None:
        path, mode = self._root / name, stat.S_IMODE(old.stamp.mode)
        if os.path.realpath(path.parent) != str(path.parent):
            self.left[name] = "its folder is now a link"
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        self._unlock(path.parent)
        now = stamp(str(path))
        if is_folder(old.stamp):
            if not is_folder(now):
                path.mkdir()
            self._modes[path] = mode
        else:
            if _identity(old.stamp) in self._parked:
                self._parked[_identity(old.stamp)][0].replace(path)
                del self._parked[_identity(old.stamp)]
            elif now is None or _identity(now) != _identity(old.stamp) or self._has_copy(old):
                self._write(path, old)
            if not stat.S_ISLNK(old.stamp.mode):
                path.chmod(mode)
        self.restored.append(f"{name}/" if is_folder(old.stamp) else name)

    def _write(self, path: Path, old: Version) -> None:
        """Write a version's stored content to `path`.

        The file gets the current time, so that build tools and editors see that it has changed.
        """
        if (copy := self._snapshots.open(old.digest)) is None:
            raise OSError(NO_COPY)
        was_file = stat.S_ISREG(old.stamp.mode)
        if was_file and databases.is_database(path) and path.stat().st_ino == old.stamp.inode:
            with copy:
                return databases.overwrite(path, copy)
        partial = path.with_name(f".undo-{os.urandom(6).hex()}")
        try:
            with copy:
                if stat.S_ISLNK(old.stamp.mode):
                    partial.symlink_to(os.fsdecode(copy.read()))
                else:
                    partial.touch(mode=0o600, exist_ok=False)
                    with partial.open("wb") as target:
                        shutil.copyfileobj(copy, target)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
