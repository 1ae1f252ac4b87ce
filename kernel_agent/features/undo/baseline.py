"""Keep a copy of each of a workspace's files up to date, so that a cell's change can be undone."""

import os
import time
from collections.abc import Callable, Sequence

from kernel_agent.config.undo import UndoSettings
from kernel_agent.features.undo.snapshots import Edit, Snapshots, Version, prune_workspaces
from kernel_agent.runtime.effects.watching import Changes, Tree
from kernel_agent.runtime.policy.paths import PathPolicy
from kernel_agent.runtime.stamps import Stamp, is_folder

_AT_ONCE = 2_000_000
"""Bytes of a cell's files that are copied before it is reported. The rest wait for the model."""
_BATCH_SECONDS = 0.25


class Baseline:
    """Tracks which files have a current copy, and copies the others within the disk budget."""

    def __init__(self, tree: Tree, settings: UndoSettings, forbidden: Sequence[str]) -> None:
        self.snapshots = Snapshots(tree.root)
        self.turn: str | None = None
        """The turn that pruning spares."""
        self._root, self._settings = tree.root, settings
        self._places = PathPolicy(tree.root, forbidden=forbidden)
        self._copied: dict[str, tuple[str, int]] = {}
        """The digest and size of each file whose copy is current."""
        self._pending: dict[str, Stamp] = {}
        self._live = 0
        self._full = False
        earlier = self.snapshots.files()
        for path, found in tree.entries():
            row = earlier.get(path)
            if row and self.snapshots.matches(row, found) and self._may_copy(path):
                self._hold(path, earlier.pop(path)[1], found)
            else:
                self._want(path, found)
        self.snapshots.forget_files(earlier)
        self.snapshots.commit()
        self._stored = self.snapshots.size()

    @property
    def is_behind(self) -> bool:
        return bool(self._pending)

    def _may_copy(self, path: str) -> bool:
        return self._places.forbids(os.path.join(self._root, path)) is None

    def _want(self, path: str, found: Stamp | None) -> None:
        if found is not None and not is_folder(found) and found.size <= self._settings.max_file:
            self._pending[path] = found

    def _hold(self, path: str, digest: str, found: Stamp) -> None:
        self._copied[path] = (digest, found.size)
        self._live += found.size

    def take_in(self, changes: Changes, started: float = 0.0) -> list[Edit]:
        """Note that these files have changed. The edits have no new digests yet."""
        edits = []
        for path, (old, new) in changes.items():
            digest, size = self._copied.pop(path, (None, 0))
            self._live -= size
            self._pending.pop(path, None)
            self._want(path, new)
            edits.append(Edit(path, old and Version(old, digest), new and Version(new), started))
        self.snapshots.forget_files(changes)
        return edits

    def record(self, cell: str, turn: str | None, changes: Changes, started: float) -> list[Edit]:
        self.snapshots.add_edits(cell, turn, self.take_in(changes, started))
        room = _AT_ONCE
        for path in sorted(changes.keys() & self._pending.keys())[:100]:
            if self._pending[path].size <= room:
                room -= self._pending[path].size
                self._copy(path)
        self.snapshots.commit()
        return self.snapshots.edits([cell])

    def catch_up(self, must_stop: Callable[[], bool]) -> None:
        """Copy what is missing, smallest first: code and notes matter most, and cost least."""
        due = time.monotonic() + _BATCH_SECONDS
        try:
            for path in sorted(self._pending, key=lambda path: self._pending[path].size):
                if must_stop():
                    break
                self._copy(path)
                if time.monotonic() > due:
                    self.snapshots.commit()
                    due = time.monotonic() + _BATCH_SECONDS
        finally:
            self.snapshots.commit()

    def _copy(self, path: str) -> None:
        found, budget = self._pending.pop(path), self._settings.max_disk
        if self._live + found.size > budget // 2 or not self._may_copy(path):
            return
        if self._stored + found.size > budget and not self._full:
            self.snapshots.prune(budget * 3 // 4 - found.size, self.turn)
            self._stored = self.snapshots.size()
            self._full = self._stored + found.size > budget
        if self._stored + found.size > budget:
            return
        self._stored += found.size
        if digest := self.snapshots.copy(self._root, path, found):
            self._hold(path, digest, found)

    def begin_turn(self) -> None:
        self._full = False
        os.utime(self.snapshots.folder / "index.db")  # In use, so not for others to prune.
        if self.snapshots.is_due() or self._stored > self._settings.max_disk:
            self.snapshots.prune(self._settings.max_disk, None)
            self._stored = self.snapshots.size()
            prune_workspaces(self._settings.max_disk)
