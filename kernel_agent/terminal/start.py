"""Open the terminal on a session, and clean up both however it ends."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.context.images import attach
from kernel_agent.errors import ConfigError

if TYPE_CHECKING:
    from kernel_agent.terminal.editing.editor import Editor
    from kernel_agent.terminal.lines import LineScreen

_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


def start(session: AsyncSession, images: Sequence[str] = ()) -> int:
    """Run the terminal and return the exit code, which is 1 if a piped line failed."""
    if sys.stdin is None or sys.stdout is None:
        raise ConfigError("There is no standard input or output. Use `kernel-agent ask PROMPT`.")
    for image in images:
        attach(image)  # It raises now if the file is not a readable image.
    return asyncio.run(_run(session, [Path(image).expanduser().absolute() for image in images]))


async def _run(session: AsyncSession, images: list[Path]) -> int:
    async with session:  # The kernel boots while the libraries below are imported.
        from kernel_agent.terminal.conversation import Conversation
        from kernel_agent.terminal.rendering import pictures
        from kernel_agent.terminal.rendering.renderer import TextRenderer

        is_dumb = os.environ.get("TERM", "").lower() in ("dumb", "unknown")
        is_full = sys.stdin.isatty() and sys.stdout.isatty() and not is_dumb
        screen = _screen(is_full)
        conversation = Conversation(session, screen, TextRenderer(styled=is_full))
        conversation.images = images
        screen.attach(conversation)
        loop, signals = asyncio.get_running_loop(), []

        def on_signal(number: int, _: object) -> None:
            signals.append(number)
            loop.call_soon_threadsafe(conversation.finished.set)

        for name in _ENDING_SIGNALS:  # An interactive screen then sets its own SIGINT handler.
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), on_signal)
        coroutines = (screen.run(), conversation.serve(), conversation.finished.wait())
        tasks = [asyncio.create_task(work) for work in coroutines]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not signals:
                await conversation.stop_command()
        finally:
            conversation.finished.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await conversation.close()
            pictures.delete_old()
        for task in done:
            task.result()
    if signals:
        return 128 + signals[0]
    return 1 if conversation.failed and not screen.interactive else 0


def _screen(is_full: bool) -> "Editor | LineScreen":
    if is_full:
        from kernel_agent.terminal.editing.editor import Editor

        return Editor()
    from kernel_agent.terminal.lines import LineScreen

    return LineScreen()
