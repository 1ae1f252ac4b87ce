"""Where a plugin's code runs: on a thread of its own, so that it can block nobody else."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

_BLOCKED_AFTER = 1
"""Seconds after which a loop that runs nothing of ours counts as blocked."""


class ExitedError(Exception):
    """Stands for a `SystemExit`, which would end the loop that it was raised in."""


async def run_on(loop: asyncio.AbstractEventLoop, work: Callable[[], Any]) -> Any:
    """Call `work` on that loop, and await what it returns if need be.

    A cancellation is passed on, and is raised once the work has cleaned up, as within one loop.
    A second one ends that wait, and a blocked loop is not waited for.
    """

    async def call() -> Any:
        try:
            result = work()
            return await result if inspect.isawaitable(result) else result
        except (SystemExit, KeyboardInterrupt) as error:
            if threading.current_thread() is threading.main_thread():
                raise
            raise ExitedError(repr(error)) from error

    if loop is asyncio.get_running_loop():
        return await call()
    started: list[asyncio.Task[Any]] = []

    async def start() -> Any:
        started.append(task := asyncio.create_task(call()))
        return await task

    async def end() -> None:
        await asyncio.gather(*started, return_exceptions=True)

    try:
        return await _submit_to(loop, start)
    except asyncio.CancelledError:
        with suppress(RuntimeError):  # That loop has closed.
            if await _is_responsive(loop):
                await _submit_to(loop, end)
        raise


async def _submit_to(
    loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, Any]]
) -> Any:
    if loop.is_closed():
        raise RuntimeError("The session has closed.")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), loop))


async def _is_responsive(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        await asyncio.wait_for(_submit_to(loop, lambda: asyncio.sleep(0)), _BLOCKED_AFTER)
    except TimeoutError:
        return False
    return True


class PluginThread:
    """The event loop that one plugin runs on, usually on a thread of its own.

    Our own plugins never block, so they share the session's loop and need no thread.
    """

    def __init__(self, name: str, *, shared: bool) -> None:
        self._shared = shared
        self.loop = asyncio.get_running_loop() if shared else asyncio.new_event_loop()
        if not shared:
            threading.Thread(target=self._serve, name=f"plugin-{name}", daemon=True).start()

    def _serve(self) -> None:
        loop = self.loop
        loop.run_forever()
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=5))
        loop.close()

    async def is_stuck(self) -> bool:
        return not await _is_responsive(self.loop)

    def close(self) -> None:
        if not self._shared:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self.loop.stop)
