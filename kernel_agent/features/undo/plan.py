"""Choose the edits that can safely be taken back, and give a reason for each of the others."""

import sqlite3
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kernel_agent.features.undo.open_files import OpenFiles, is_sqlite, main_file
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
from kernel_agent.runtime.effects.watching import UNSTAMPED

CHANGED_SINCE = "changed since"
NO_COPY = "no copy was kept, by the limits in [undo]"
_NOT_COPIED_YET = "no copy had been taken yet, since the workspace has very many files"
_ONLY_COPY = "may be the only copy of a deleted file that can't be restored"
_MOVED_IN = "moved here from a place that is not watched"
DIFFERS = "it differs from its earlier version even after the restore"
_CLOCK_SLACK_SECONDS = 2


class LeaveError(Exception):
    """A path must stay as it is, for the reason given."""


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
    unattributed: set[str] = field(default_factory=set)
    """Those of `left` that an undo of all files would take back."""
    commits: dict[str, str] = field(default_factory=dict)
    """The Git commits that stand."""
    covered: set[str] = field(default_factory=set)
    """All the paths that the store knew of, as an effects record spells them."""

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except LeaveError as reason:
            self.left[name] = str(reason)
        except (OSError, sqlite3.Error) as error:
            self.failed[name] = getattr(error, "strerror", None) or str(error)

    def remaining(self, edits: Iterable[Edit]) -> Iterator[Edit]:
        return (e for e in edits if e.path not in self.left and e.path not in self.failed)


class Plan:
    """What is due in a workspace.

    `lost_elsewhere` says that a deleted file has no edit. `known_inodes` are those of the files
    that were in the workspace before some edit.
    """

    def __init__(
        self,
        root: Path,
        snapshots: Snapshots,
        done: Restored,
        open_files: OpenFiles,
        edits: dict[str, Edit],
        lost_elsewhere: bool,
        known_inodes: set[int],
    ) -> None:
        self._root, self._snapshots, self._done = root, snapshots, done
        self._open_files, self._known_inodes = open_files, known_inodes
        self.present: dict[str, Version | None] = {}
        """What each path held when the work began."""
        self.in_place: set[str] = set()
        """The files that must keep their inodes."""
        self.renamed: dict[Identity, str] = {}
        """The present names of files that have no copy but were only renamed."""
        self.due = self._choose(edits, lost_elsewhere)

    def _choose(self, edits: dict[str, Edit], lost_elsewhere: bool) -> list[Edit]:
        """The edits that can be taken back, in order of their paths. The rest get a reason."""
        left, due = self._done.left, []
        for name, edit in sorted(edits.items()):
            now = self.present[name] = version_at(self._root, name, edit.old, edit.new)
            if is_same(now, edit.new):
                due.append(edit)
            elif not is_same(now, edit.old):
                left[name] = CHANGED_SINCE
        self._leave_open_files(due)
        present = {
            identity(now.stamp): edit.path
            for edit in self._done.remaining(due)
            if (now := self.present[edit.path]) and has_content(now)
        }
        for edit in self._done.remaining(due):
            if (
                edit.old
                and has_content(edit.old)
                and not self._snapshots.contents.has(edit.old.digest)
            ):
                key = identity(edit.old.stamp)
                if key in present and key not in self.renamed:
                    self.renamed[key] = present[key]
                else:
                    left[edit.path] = _NOT_COPIED_YET if edit.old.stamp == UNSTAMPED else NO_COPY
        is_lost = lost_elsewhere or any(
            edit.new is None and left.get(edit.path) in (NO_COPY, _NOT_COPIED_YET) for edit in due
        )
        for edit in self._done.remaining(due):
            now = self.present[edit.path]
            if (main := main_file(edit.path)) in left and edit.path.endswith(("wal", "journal")):
                left[edit.path] = f"it belongs with {main}"
            elif edit.old is None and now and has_content(now) and not self.is_renamed(edit):
                is_older = now.stamp.ctime < (edit.time - _CLOCK_SLACK_SECONDS) * 1e9
                if is_lost:
                    left[edit.path] = _ONLY_COPY
                elif is_older and now.stamp.inode not in self._known_inodes:
                    left[edit.path] = _MOVED_IN
        return due

    def _leave_open_files(self, due: list[Edit]) -> None:
        for edit in due:
            path, now, old = self._root / edit.path, self.present[edit.path], edit.old
            if same_content(old, now) or not (has_content(old) or has_content(now)):
                continue
            if now and old and stat.S_ISREG(old.stamp.mode) and now.stamp.inode == old.stamp.inode:
                with self._done.attempt(edit.path):
                    if is_sqlite(path):
                        self.in_place.add(edit.path)
                        continue
                    if stat.S_ISREG(now.stamp.mode) and path.stat().st_nlink > 1:
                        self.in_place.add(edit.path)  # So that its other names follow.
            if reason := self._open_files.why_in_use(edit.path):
                self._done.left[edit.path] = reason

    def is_renamed(self, edit: Edit) -> bool:
        """Whether this path now holds a file that has no copy, and goes back to its old name."""
        now = self.present[edit.path]
        return now is not None and self.renamed.get(identity(now.stamp)) == edit.path

    def is_rename_target(self, edit: Edit) -> bool:
        return edit.old is not None and identity(edit.old.stamp) in self.renamed
