"""Scan a workspace and copy its files, on a thread that works while the model answers."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from kernel_agent.config.settings import Settings
from kernel_agent.events import Emit, Notice
from kernel_agent.features.undo.baseline import Baseline
from kernel_agent.features.undo.snapshots import FAILURES, Snapshots, home
from kernel_agent.features.undo.versions import Edit, Version
from kernel_agent.runtime.effects.watching import Changes, Tree

log = logging.getLogger(__name__)
T = TypeVar("T")

_IDLE_SECONDS = 0.2
"""A long backlog is copied only once no cell has run for this long, so that it slows no step."""


class Look(NamedTuple):
    """What one look at the workspace found."""

    changes: Changes
    digests: dict[str, str | None]
    """Of the earlier versions of which there is a copy."""

    def edit(self, path: str, started: float) -> Edit:
        old, new = self.changes[path]
        return Edit(
            path, old and Version(old, self.digests.get(path)), new and Version(new), started
        )


class Copier:
    """Runs all slow work on the tree and the baseline, one job at a time."""

    def __init__(self, tree: Tree, settings: Callable[[], Settings], emit: Emit) -> None:
        self.baseline: Baseline | None = None
        """None until the first turn, and if undo is off or the cache has failed."""
        self._tree, self._settings, self._emit = tree, settings, emit
        self._loop = asyncio.get_running_loop()
        self._has_failed = False
        self._thread = ThreadPoolExecutor(1, "kernel-agent-workspace")
        self._job: Future[Any] | None = None
        self._wait_left = 0.0
        self._stop_at = float("inf")
        self._backlog_may_run = False
        self._backlog_timer: asyncio.TimerHandle | None = None

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        if self._job is None:
            self._job = self._thread.submit(self._tree.scan)
            self._job.add_done_callback(_log_failure)
        self._job = job = self._thread.submit(work)
        return job

    def _start(self, work: Callable[[], object]) -> None:
        self._submit(work).add_done_callback(_log_failure)

    async def _run(self, work: Callable[[], T]) -> T:
        self._stop_backlog()
        return await asyncio.shield(asyncio.wrap_future(self._submit(work)))

    def _with_baseline(self, work: Callable[[Baseline], T], *, create: bool = False) -> T | None:
        """Run `work` on the baseline, if there is one. If the cache fails, warn and give it up.

        A cache that is full or unwritable costs the session its undo, and nothing else.
        """
        try:
            if self.baseline is None and create and not self._has_failed:
                settings = self._settings()
                self.baseline = Baseline(self._tree, settings.undo, settings.safety.all_forbidden)
            return None if self.baseline is None else work(self.baseline)
        except FAILURES as error:
            if self.baseline is not None:
                self.baseline.snapshots.close()
            self._has_failed, self.baseline = True, None
            text = f"Changes to files can't be undone, as no copies fit in {home()}: {error}."
            self._loop.call_soon_threadsafe(self._emit, Notice(text, "warning"))
            return None

    def prepare(self) -> None:
        """Start the scan before the first turn, and bring any earlier copies up to date.

        Only a turn makes a workspace's first copies, since a session may be opened and never used.
        """

        def resume_copies() -> None:
            if self._settings().undo.enabled and Snapshots.exist(self._tree.root):
                self._with_baseline(Baseline.begin_turn, create=True)
                self._catch_up()

        self._start(resume_copies)

    def begin_turn(self) -> None:
        """Start on the baseline, and return at once."""
        self._stop_backlog()
        self._wait_left, self._stop_at = self._settings().undo.max_wait, float("inf")
        if self._settings().undo.enabled:
            self._start(lambda: self._with_baseline(Baseline.begin_turn, create=True))
            self._start(self._catch_up)
            self._schedule_backlog()

    def _look(self) -> Look:
        changes = self._tree.changes()
        return Look(changes, self._with_baseline(lambda base: base.note_changes(changes)) or {})

    def _catch_up(self, named: Iterable[str] = ()) -> None:
        """Take in what others have changed, and copy what the next cell must wait for."""

        def copy(baseline: Baseline) -> None:
            baseline.catch_up(baseline.awaited(named), lambda: time.monotonic() > self._stop_at)

        self._look()
        self._with_baseline(copy)

    def _schedule_backlog(self) -> None:
        def copy(baseline: Baseline) -> None:
            if baseline.is_far_behind:
                baseline.catch_up_fully(lambda: not self._backlog_may_run)

        def start() -> None:
            self._backlog_may_run = True
            self._start(lambda: self._with_baseline(copy))

        self._stop_backlog()
        self._backlog_timer = self._loop.call_later(_IDLE_SECONDS, start)

    def _stop_backlog(self) -> None:
        self._backlog_may_run = False
        if self._backlog_timer is not None:
            self._backlog_timer.cancel()

    async def look(self) -> Look:
        """The changes since the last look, whoever made them."""
        return await self._run(self._look)

    async def use_baseline(self, work: Callable[[Baseline], T]) -> T | None:
        if self.baseline is None:
            return None
        return await self._run(lambda: self._with_baseline(work))

    async def wait_for(self, named: Callable[[], list[str]]) -> None:
        """Wait for the copies that a cell may need. `named` gives the paths in its code."""
        self._stop_backlog()
        is_idle = self._job is not None and self._job.done() and self._tree.is_quiet()
        if is_idle and (self.baseline is None or not self.baseline.is_behind):
            return
        paths = named()
        if not is_idle or (self.baseline is not None and self.baseline.awaited(paths)):
            asked = time.monotonic()
            self._stop_at = asked + self._wait_left
            await self._run(lambda: self._catch_up(paths))
            self._wait_left -= time.monotonic() - asked

    async def wait_for_all(self) -> None:
        """Wait for a copy of every file, for at most `undo.max_wait`."""
        deadline = time.monotonic() + self._settings().undo.max_wait

        def copy(baseline: Baseline) -> None:
            baseline.catch_up_fully(lambda: time.monotonic() > deadline)

        await self._run(self._look)
        await self.use_baseline(copy)

    def resume(self) -> None:
        """Go on copying, now that a cell has ended."""
        if self.baseline is not None and self.baseline.is_far_behind:
            self._schedule_backlog()
        elif self.baseline is not None and self.baseline.is_behind:
            self._stop_at = float("inf")
            self._start(self._catch_up)

    async def pause(self) -> None:
        """Stop copying until the next turn or cell."""
        self._stop_at = 0.0
        if self._job is not None:
            await self._run(lambda: None)

    async def close(self) -> None:
        await self.pause()
        self._thread.shutdown()
        if self.baseline is not None:
            self.baseline.snapshots.close()


def _log_failure(job: Future[Any]) -> None:
    if error := job.exception():
        log.error("Following the workspace failed", exc_info=error)
