"""Stop a command's work cleanly when the process is told to end."""

import asyncio
import signal


def cancel_task_on_signals() -> None:
    """Make SIGINT and SIGTERM cancel the current task, so that its clean-up runs."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
