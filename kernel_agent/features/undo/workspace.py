"""Follow a local workspace from cell to cell, on a thread that works while the model answers."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kernel_agent.config import folders
from kernel_agent.events import Notice
from kernel_agent.runtime.effects.watching import Changes, Tree
from kernel_agent.session.state import SessionState

if TYPE_CHECKING:
    from kernel_agent.features.undo.baseline import Baseline

log = logging.getLogger(__name__)
T = TypeVar("T")


class Workspace:
    """Finds the files that each cell changes, and has copies of them kept for undo."""

    def __init__(self, state: SessionState) -> None:
        self._state = state
        self._loop = asyncio.get_running_loop()
        self._tree = Tree(str(state.cwd))
        self.root = self._tree.root
        self._baseline: Baseline | None = None
        self._failed = False
        self._thread = ThreadPoolExecutor(1, "kernel-agent-workspace")
        self._patience = self._started = 0.0
        self._stop_at = float("inf")
        self._cell: tuple[str, str | None] | None = None
        """The running cell and its turn. What it has done so far follows."""
        self._changes: Changes = {}
        self._reads: set[str] = set()
        self._diffs: dict[str, str] = {}
        for folder in (folders.cache_dir(), folders.state_dir(), folders.log_dir()):
            self._exclude(folder)
        for descriptor in (1, 2):  # As in `kernel-agent ask ... > answer.txt`.
            self._exclude(Path(f"/proc/self/fd/{descriptor}"))
        self._exclude(state.notebook.path)
        self._start(self._tree.scan)

    def _exclude(self, path: Path) -> None:
        with suppress(ValueError):
            self._tree.excluded.add(Path(os.path.realpath(path)).relative_to(self.root).as_posix())

    def _start(self, work: Callable[[], object]) -> None:
        def report(job: Future[Any]) -> None:
            if error := job.exception():
                log.error("Following the workspace failed", exc_info=error)

        self._job: Future[Any] = self._thread.submit(work)
        self._job.add_done_callback(report)

    async def _do(self, work: Callable[[], T]) -> T:
        self._job = job = self._thread.submit(work)
        return await asyncio.shield(asyncio.wrap_future(job))

    def _keeping(self, work: Callable[["Baseline"], T]) -> T | None:
        """Run `work` on the baseline. If the cache fails, warn and stop keeping copies.

        A cache that is full or unwritable costs the session its undo, and nothing else.
        """
        from kernel_agent.features.undo.baseline import Baseline
        from kernel_agent.features.undo.snapshots import FAILURES, home

        if self._failed:
            return None
        try:
            if self._baseline is None:
                settings = self._state.settings
                self._baseline = Baseline(self._tree, settings.undo, settings.safety.all_forbidden)
            return work(self._baseline)
        except FAILURES as error:
            if self._baseline is not None:
                self._baseline.snapshots.close()
            self._failed, self._baseline = True, None
            text = f"Changes to files can't be undone, as no copies fit in {home()}: {error}."
            self._loop.call_soon_threadsafe(self._state.emit, Notice(text, "warning"))
            return None

    def begin_turn(self) -> None:
        """Start on the baseline, and return at once."""
        self._exclude(self._state.notebook.path)
        self._patience, self._stop_at = self._state.settings.undo.max_wait, float("inf")
        if self._state.settings.undo.enabled:
            self._start(lambda: self._keeping(lambda baseline: baseline.begin_turn()))
            self._start(self._catch_up)

    def _catch_up(self) -> None:
        """Take in what others have changed."""
        changes = self._tree.changes()
        if self._baseline is not None:
            self._keeping(lambda baseline: baseline.take_in(changes))
            self._keeping(lambda b: b.catch_up(lambda: time.monotonic() > self._stop_at))

    async def before_cell(self, cell: str, turn: str | None) -> None:
        if not self._job.done() or not self._tree.is_quiet():
            asked = time.monotonic()
            self._stop_at = asked + self._patience
            await self._do(self._catch_up)
            self._patience -= time.monotonic() - asked
        self._tree.reads()
        self._started = time.time()
        self._cell, self._changes, self._reads, self._diffs = (cell, turn), {}, set(), {}

    async def _credit(self) -> None:
        """Put what has changed down to the running cell."""
        if self._cell is None:
            return
        cell, turn = self._cell
        changes: Changes = {}

        def record(baseline: "Baseline") -> None:
            from kernel_agent.features.undo.diffs import diffs as compare

            baseline.turn = turn
            edits = baseline.record(cell, turn, changes, self._started)
            self._diffs = compare(baseline.snapshots, edits, self._state.secrets.mask)

        def work() -> None:
            changes.update(self._tree.changes())
            if changes and self._baseline is not None:
                self._keeping(record)

        self._reads.update(self._tree.reads())
        if not self._tree.is_quiet():
            await self._do(work)
        for path, (old, new) in changes.items():
            self._changes[path] = (self._changes.get(path, (old,))[0], new)

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Keep the changes made within this block out of the running cell's record."""
        await self._credit()
        try:
            yield
        finally:
            self._stop_at = time.monotonic() + self._state.settings.undo.max_wait
            await self._do(self._catch_up)
            self._tree.reads()

    async def after_cell(
        self, audited: dict[str, list[str]]
    ) -> tuple[dict[str, list[str]], dict[str, str]]:
        """The files of the cell's effects record, and its diffs."""
        await self._credit()
        self._cell, diffs = None, self._diffs
        files = self._tree.file_effects(self._changes, self._reads, audited)
        if self._baseline is not None and self._baseline.is_behind:
            self._stop_at = float("inf")
            self._start(self._catch_up)
        return files, diffs

    async def pause(self) -> None:
        """Stop copying until the next turn or cell."""
        self._stop_at = 0.0
        await self._do(lambda: None)

    async def close(self) -> None:
        await self.pause()
        self._thread.shutdown()
        self._tree.close()
        if self._baseline is not None:
            self._baseline.snapshots.close()
