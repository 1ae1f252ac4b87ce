"""Put the earlier versions of some files back, so that nothing is lost and a failure is harmless.

First the earlier contents are written to temporary files, and the present ones are kept. Only then
does any file change, by a rename wherever that is possible. Last, each is compared with its hash.
"""

import errno
import hashlib
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernel_agent.features.undo import databases
from kernel_agent.features.undo.open_files import OpenFiles, main_file
from kernel_agent.features.undo.snapshots import Edit, Snapshots, Version, open_content
from kernel_agent.runtime.effects.watching import UNSTAMPED
from kernel_agent.runtime.stamps import Stamp, is_folder, stamp

_CHANGED_SINCE = "changed since"
_NO_COPY = "no copy was kept, by the limits in [undo]"
_NOT_COPIED_YET = "no copy had been taken yet, since the workspace has very many files"
_ONLY_COPY = "may be the only copy of a deleted file that can't be restored"
_MOVED_IN = "moved here from a place that is not watched"
_NOT_EMPTY = "not empty"
_IN_TRANSACTION = "a connection has a transaction open on it"
_ONLY_RENAMED = "it has its old name again, but had no earlier hash to be compared with"
_DIFFERS = "it differs from its earlier version even after the restore"
_CLOCK_SLACK_SECONDS = 2

_Identity = tuple[int, int, int]


@dataclass
class Restored:
    """What an undo or a redo did to each path. The dictionaries give a reason for each."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """Paths that stay as they are on purpose."""
    failed: dict[str, str] = field(default_factory=dict)
    """Paths that stay as they are because of an error. Another attempt may succeed."""
    uncertain: dict[str, str] = field(default_factory=dict)
    """Those of `restored` and `removed` that come with a warning."""
    commits: dict[str, str] = field(default_factory=dict)
    """The Git commits that stand."""
    covered: set[str] = field(default_factory=set)
    """All the paths that the store knew of, as an effects record spells them."""


class _LeaveError(Exception):
    """A path must stay as it is, for the reason given."""


def _identity(found: Stamp) -> _Identity:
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


def is_same(one: Version | None, other: Version | None) -> bool:
    return _same_content(one, other) and (one and one.stamp.mode) == (other and other.stamp.mode)


def _has_content(version: Version | None) -> bool:
    return version is not None and not is_folder(version.stamp)


def _shown(name: str, version: Version) -> str:
    return f"{name}/" if is_folder(version.stamp) else name


def _temporary_name() -> str:
    return f".undo-{os.urandom(6).hex()}"


class Restoration:
    """Takes back edits in one workspace, and stores its own edits under the id `key`."""

    def __init__(self, root: Path, snapshots: Snapshots, done: Restored, key: str) -> None:
        self._root, self._snapshots, self._done, self._key = root, snapshots, done, key
        self._present: dict[str, Version | None] = {}
        """What each path held when the work began."""
        self._staged: dict[str, Path] = {}
        """The temporary file with each path's earlier content."""
        self._in_place: set[str] = set()
        self._renamed: dict[_Identity, str] = {}
        """The present names of files that have no copy but were only renamed."""
        self._moved_away: dict[_Identity, Path] = {}
        self._folder_modes: dict[Path, int] = {}

    def run(self, edits: dict[str, Edit], lost_elsewhere: bool) -> None:
        """`lost_elsewhere` says that the turn deleted a file that no edit covers."""
        if not edits:
            return
        self._restore_databases(edits)
        due = self._choose(edits, lost_elsewhere)
        try:
            for edit in self._remaining(due):
                with self._attempt(edit.path):
                    self._stage(edit)
            if self._done.failed:
                # A new file may be the failed one under another name, so removals wait for it.
                due = [e for e in due if e.old is not None and not self._is_rename_target(e)]
            for edit in self._remaining(due):
                with self._attempt(edit.path):
                    self._keep(edit)
            if self._record(list(self._remaining(due))):
                self._apply(due)
        finally:
            self._clean_up()

    @contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except _LeaveError as reason:
            self._done.left[name] = str(reason)
        except (OSError, sqlite3.Error) as error:
            self._done.failed[name] = getattr(error, "strerror", None) or str(error)

    def _remaining(self, edits: list[Edit]) -> Iterator[Edit]:
        done = self._done
        return (e for e in edits if e.path not in done.left and e.path not in done.failed)

    def _version_now(self, name: str, *like: Version | None) -> Version | None:
        """What is at a path, with its hash if that could equal the hash of one of `like`."""
        path = self._root / name
        if os.path.realpath(path.parent) != str(path.parent):
            return None  # What lies behind a link is another file.
        found = stamp(path)
        if found is None or is_folder(found):
            return found and Version(found)
        if any(side and side.digest and side.stamp.size == found.size for side in like):
            with suppress(OSError), open_content(str(path), found) as content:
                return Version(found, hashlib.file_digest(content, "sha256").hexdigest())  # type: ignore[call-overload]
        return Version(found)

    # Choosing

    def _choose(self, edits: dict[str, Edit], lost_elsewhere: bool) -> list[Edit]:
        """The edits that can be taken back, in order of their paths. The rest get a reason."""
        left, due = self._done.left, []
        for name, edit in sorted(edits.items()):
            now = self._present[name] = self._version_now(name, edit.old, edit.new)
            if is_same(now, edit.new):
                due.append(edit)
            elif not is_same(now, edit.old):
                left[name] = _CHANGED_SINCE
        self._leave_open_files(due)
        present = {
            _identity(now.stamp): edit.path
            for edit in self._remaining(due)
            if (now := self._present[edit.path]) and _has_content(now)
        }
        for edit in self._remaining(due):
            if edit.old and _has_content(edit.old) and not self._snapshots.has(edit.old.digest):
                identity = _identity(edit.old.stamp)
                if identity in present and identity not in self._renamed:
                    self._renamed[identity] = present[identity]
                else:
                    left[edit.path] = _NOT_COPIED_YET if edit.old.stamp == UNSTAMPED else _NO_COPY
        is_lost = lost_elsewhere or any(
            edit.new is None and left.get(edit.path) in (_NO_COPY, _NOT_COPIED_YET) for edit in due
        )
        known_inodes = {edit.old.stamp.inode for edit in edits.values() if edit.old}
        for edit in self._remaining(due):
            now = self._present[edit.path]
            if (main := main_file(edit.path)) in left and edit.path.endswith(("wal", "journal")):
                left[edit.path] = f"it belongs with {main}"
            elif edit.old is None and now and _has_content(now) and not self._is_renamed(edit):
                is_older = now.stamp.ctime < (edit.time - _CLOCK_SLACK_SECONDS) * 1e9
                if is_lost:
                    left[edit.path] = _ONLY_COPY
                elif is_older and now.stamp.inode not in known_inodes:
                    left[edit.path] = _MOVED_IN
        return due

    def _leave_open_files(self, due: list[Edit]) -> None:
        open_files = OpenFiles(self._root)
        for edit in due:
            path, now, old = self._root / edit.path, self._present[edit.path], edit.old
            if _same_content(old, now) or not (_has_content(old) or _has_content(now)):
                continue
            if now and old and stat.S_ISREG(old.stamp.mode) and now.stamp.inode == old.stamp.inode:
                with self._attempt(edit.path):
                    if databases.is_database(path):
                        self._in_place.add(edit.path)
                        continue
                    if stat.S_ISREG(now.stamp.mode) and path.stat().st_nlink > 1:
                        self._in_place.add(edit.path)  # So that its other names follow.
            if reason := open_files.why_in_use(edit.path):
                self._done.left[edit.path] = reason

    def _is_renamed(self, edit: Edit) -> bool:
        """Whether this path now holds a file that has no copy, and goes back to its old name."""
        now = self._present[edit.path]
        return now is not None and self._renamed.get(_identity(now.stamp)) == edit.path

    def _is_rename_target(self, edit: Edit) -> bool:
        return edit.old is not None and _identity(edit.old.stamp) in self._renamed

    # Preparing

    def _make_writable(self, folder: Path) -> None:
        """Make a folder writable until the end."""
        if not os.access(folder, os.W_OK | os.X_OK):
            mode = stat.S_IMODE(folder.stat().st_mode)
            self._folder_modes.setdefault(folder, mode)
            folder.chmod(mode | 0o700)

    def _stage(self, edit: Edit) -> None:
        old = edit.old
        if old is None or is_folder(old.stamp) or self._is_rename_target(edit):
            return
        if _same_content(old, self._present[edit.path]) and not self._is_renamed(edit):
            return
        # The nearest folder that exists is on the same file system, so a rename will do.
        parents = (self._root / edit.path).parents
        folder = next(p for p in parents if p.is_dir() and os.path.realpath(p) == str(p))
        self._make_writable(folder)
        self._staged[edit.path] = folder / _temporary_name()
        self._write(self._staged[edit.path], old)

    def _write(self, path: Path, version: Version) -> None:
        """Make a file with a version's content.

        It gets the current time, so that build tools and editors see that it has changed.
        """
        pieces = self._snapshots.pieces(version.digest)
        if stat.S_ISLNK(version.stamp.mode):
            path.symlink_to(os.fsdecode(b"".join(pieces)))
        else:
            path.touch(mode=0o600, exist_ok=False)
            with path.open("wb") as target:
                target.writelines(pieces)

    def _keep(self, edit: Edit) -> None:
        now = self._present[edit.path]
        if now and _has_content(now) and not self._is_renamed(edit):
            if _same_content(edit.old, now) and now.digest:
                return
            may_move = edit.path not in self._in_place
            digest = self._snapshots.keep(self._root / edit.path, now, may_move=may_move)
            self._present[edit.path] = Version(now.stamp, digest)

    def _record(self, edits: list[Edit]) -> bool:
        """Store what is about to happen, so that it can be reversed. Returns whether it could."""
        now = time.time()
        try:
            self._snapshots.set_edits(
                self._key, [Edit(e.path, self._present[e.path], e.old, now) for e in edits]
            )
        except (OSError, sqlite3.Error) as error:
            reason = f"its present content could not be kept in {self._snapshots.folder} ({error})"
            self._done.failed |= {edit.path: reason for edit in edits}
            return False
        return True

    # Changing

    def _apply(self, due: list[Edit]) -> None:
        for edit in self._remaining(due[::-1]):
            with self._attempt(edit.path):
                self._clear(edit)
        for edit in self._remaining(due):
            if edit.old is not None:
                with self._attempt(edit.path):
                    self._put_back(edit, edit.old)
        self._restore_folder_modes()
        for edit in self._remaining(due):
            if edit.old is None:
                continue
            if not is_same(self._version_now(edit.path, edit.old), edit.old):
                self._done.failed[edit.path] = _DIFFERS
                continue
            self._done.restored.append(_shown(edit.path, edit.old))
            if _has_content(edit.old) and self._is_rename_target(edit):
                self._done.uncertain[edit.path] = _ONLY_RENAMED

    def _check_unchanged(self, name: str) -> None:
        """Another program may have written since the present content was kept."""
        found, kept = stamp(self._root / name), self._present[name]
        if found is not None and (kept is None or _identity(found) != _identity(kept.stamp)):
            raise _LeaveError(_CHANGED_SINCE)

    def _clear(self, edit: Edit) -> None:
        """Take away what is at a path, unless it will simply be overwritten."""
        path, old, now = self._root / edit.path, edit.old, self._present[edit.path]
        if now is None or (_same_content(old, now) and not self._is_renamed(edit)):
            return
        if _has_content(old) and _has_content(now) and not self._is_renamed(edit):
            return
        self._check_unchanged(edit.path)
        self._make_writable(path.parent)
        if is_folder(now.stamp):
            shutil.rmtree(path / "__pycache__", ignore_errors=True)
            try:
                path.rmdir()
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise _LeaveError(_NOT_EMPTY) from None
                raise
        elif self._is_renamed(edit):  # Its old name may not be free yet.
            self._moved_away[_identity(now.stamp)] = path.rename(self._root / _temporary_name())
        else:
            path.unlink()
        if old is None:
            self._done.removed.append(_shown(edit.path, now))

    def _put_back(self, edit: Edit, old: Version) -> None:
        path, mode = self._root / edit.path, stat.S_IMODE(old.stamp.mode)
        if os.path.realpath(path.parent) != str(path.parent):
            raise _LeaveError("its folder is now a link")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise _LeaveError("its folder is now a file") from None
        self._make_writable(path.parent)
        if is_folder(old.stamp):
            if not is_folder(stamp(path)):
                path.mkdir()
            self._folder_modes[path] = mode
            return
        if self._is_rename_target(edit):
            if _identity(old.stamp) not in self._moved_away:
                raise _LeaveError(_NO_COPY)
            self._check_unchanged(edit.path)
            self._moved_away[_identity(old.stamp)].replace(path)
            del self._moved_away[_identity(old.stamp)]
        elif edit.path in self._in_place:
            # The restore of another of its names may have done it already.
            if not _same_content(self._version_now(edit.path, old), old):
                self._check_unchanged(edit.path)
                self._overwrite(edit.path)
        elif edit.path in self._staged:
            self._check_unchanged(edit.path)
            self._staged[edit.path].replace(path)
        if not stat.S_ISLNK(old.stamp.mode):
            path.chmod(mode)

    def _overwrite(self, name: str) -> None:
        """Write over a file, for those who know it by its inode. A failure puts it back.

        SQLite's open connections see from the counter in the header that it has changed.
        """
        flags = os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
        path, present = self._root / name, self._present[name]
        descriptor = os.open(path, flags)
        try:
            with open(descriptor, "wb") as target, self._staged[name].open("rb") as source:
                shutil.copyfileobj(source, target)
                target.truncate()
        except OSError:
            with open(os.open(path, flags), "wb") as target:
                target.writelines(self._snapshots.pieces(present and present.digest))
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
            identity, moved = self._moved_away.popitem()
            name = self._renamed[identity]
            with suppress(ValueError):
                self._done.removed.remove(name)
            with self._attempt(name):
                if os.path.lexists(self._root / name):
                    raise _LeaveError(f"its content is now in {moved.name}")
                (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                moved.rename(self._root / name)

    def _clean_up(self) -> None:
        self._restore_folder_modes()
        for name in (*self._done.left, *self._done.failed):
            if present := self._present.get(name):
                self._snapshots.release(self._root / name, present)

    # SQLite

    def _restore_databases(self, edits: dict[str, Edit]) -> None:
        """Deal with the SQLite databases that are no plain files, and take them out of `edits`."""
        for name in sorted({databases.main_name(name) for name in edits}):
            path, own, log = self._root / name, edits.get(name), edits.get(f"{name}-wal")
            if (own and not own.old) or path.resolve() != path or not databases.is_database(path):
                continue
            if os.path.lexists(f"{path}-wal"):
                with self._attempt(name):
                    self._restore_logged_database(name, own, log)
            elif databases.is_busy(path):
                self._done.left[name] = _IN_TRANSACTION
            elif log and log.old:
                with self._attempt(name):
                    self._restore_logged_database(name, own, log)
            else:
                edits.pop(f"{name}-wal", None)
                edits.pop(f"{name}-shm", None)
                continue
            for suffix in ("", *databases.SIDE_FILES):
                edits.pop(name + suffix, None)

    def _restore_logged_database(self, name: str, own: Edit | None, log: Edit | None) -> None:
        path, names = self._root / name, (name, f"{name}-wal")
        if not own and not (log and log.new and log.new.stamp.size):
            return  # It was only read.
        with databases.scratch_database() as earlier:
            for suffix, edit in (("", own), ("-wal", log)):
                if edit is None:
                    with suppress(FileNotFoundError):
                        shutil.copyfile(f"{path}{suffix}", f"{earlier}{suffix}")
                elif edit.old and not self._snapshots.has(edit.old.digest):
                    raise _LeaveError(_NO_COPY)
                elif edit.old:
                    self._write(Path(f"{earlier}{suffix}"), edit.old)
            # A checkpoint moves the log's rows into the database, and may leave the log as it is.
            is_later = not own and log and log.new and path.stat().st_mtime_ns > log.new.stamp.mtime
            edits = [edit for edit in (own, log) if edit]
            if is_later or not all(is_same(self._version_now(e.path, e.new), e.new) for e in edits):
                if databases.same_rows(path, earlier):
                    return  # An earlier attempt has restored it.
                raise _LeaveError(_CHANGED_SINCE)
            if databases.is_busy(path):
                raise _LeaveError(_IN_TRANSACTION)
            kept = {each: self._kept_copy(each) for each in names}
            self._snapshots.set_edits(
                self._key, [Edit(n, kept[n], None, time.time()) for n in names]
            )
            databases.copy_rows(earlier, path)
            is_restored = databases.same_rows(path, earlier)
        # Both files' hashes are needed to tell, at a redo, that nobody has written since.
        reversal = [Edit(n, kept[n], self._kept_copy(n), time.time()) for n in names]
        self._snapshots.set_edits(self._key, reversal)
        if not is_restored:
            raise OSError(_DIFFERS)
        self._done.restored.append(name)

    def _kept_copy(self, name: str) -> Version | None:
        if (found := stamp(self._root / name)) is None:
            return None
        return Version(
            found, self._snapshots.keep(self._root / name, Version(found), may_move=False)
        )
