"""Where a plugin's code runs: on a thread of its own, so that it can block nobody else."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class ExitedError(Exception):
    """Stands for a `SystemExit`, which would end the loop that it was raised in."""


async def run_on(loop: asyncio.AbstractEventLoop, work: Callable[[], Any]) -> Any:
    """Call `work` on that loop, await what it returns if need be, and pass on a cancellation."""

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
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), loop))


class Lane:
    """Our own plugins never block, so they are spared the thread and share the session's loop."""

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
        try:
            await asyncio.wait_for(run_on(self.loop, lambda: None), 1)
        except TimeoutError:
            return True
        return False

    def close(self) -> None:
        if not self._shared:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self.loop.stop)
