"""Complete a cell's record while the model answers, where its result does not need it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

Work = Callable[[], Awaitable[None]]

_HEAD_START = 0.03
"""Seconds that the request to the model has to itself, since threads share one interpreter."""


class Deferred:
    """Work that starts soon, and is awaited before the next cell and at the end of the turn."""

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None
        self._is_needed = asyncio.Event()

    def start(self, work: list[Work]) -> None:
        if work:
            self._is_needed.clear()
            self._task = asyncio.create_task(self._run(work))

    async def _run(self, work: list[Work]) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_needed.wait(), _HEAD_START)
        for each in work:
            await each()

    async def finish(self, *, despite_cancel: bool = False) -> None:
        """Wait for the work. If this is cancelled, the work goes on, and can be awaited again."""
        if (task := self._task) is not None:
            self._is_needed.set()
            while not task.done():
                with suppress(asyncio.CancelledError) if despite_cancel else nullcontext():
                    await asyncio.wait([task])
            self._task = None
            task.result()
