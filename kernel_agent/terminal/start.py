"""Open the terminal on a session, and leave both in order however it ends."""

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
    from kernel_agent.terminal.lines import Lines

_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


def start(session: AsyncSession, images: Sequence[str] = ()) -> int:
    """Returns the exit code. In a pipe it is 1 if any line failed."""
    if sys.stdin is None or sys.stdout is None:
        raise ConfigError("There is no standard input or output. Use `kernel-agent ask PROMPT`.")
    for image in images:
        attach(image)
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
            loop.call_soon_threadsafe(conversation.over.set)

        for name in _ENDING_SIGNALS:  # A screen with a person at it takes SIGINT back.
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), on_signal)
        works = (screen.run(), conversation.serve(), conversation.over.wait())
        tasks = [asyncio.create_task(work) for work in works]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            conversation.over.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await conversation.close()
            pictures.forget_old()
        for task in done:
            task.result()
    return 128 + signals[0] if signals else int(conversation.failed and not screen.attended)


def _screen(is_full: bool) -> "Editor | Lines":
    if is_full:
        from kernel_agent.terminal.editing.editor import Editor

        return Editor()
    from kernel_agent.terminal.lines import Lines

    return Lines()
