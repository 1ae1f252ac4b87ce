"""Keep a sub-agent's notebook as an artifact of its run. No cell runs before it is stored."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from kernel_agent.plugin_host.thread import run_on
from kernel_agent.service.errors import LeaseLostError
from kernel_agent.service.worker.recorder import Recorder, store_as_running
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

_LAST_SAVE_SECONDS = 10


class SubAgents(Hook):
    """Joins each sub-agent, at any depth, to the run's recorder."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder.state)
        self._recorder, self._loop = recorder, asyncio.get_running_loop()

    def on_child(self, child: SessionState) -> None:
        path = Path(os.path.relpath(child.notebook.path, self.state.cwd)).as_posix()

        async def keep(is_last: bool) -> None:
            content, recorder = child.notebook.encode(), self._recorder
            await run_on(
                self._loop,
                lambda: recorder.save(recorder.files.admit(path, content), announce=is_last),
            )

        child.hooks.append(_NotebookSaver(child, keep, self.on_child))


class _NotebookSaver(Hook):
    """Stores a sub-agent's notebook before each of its cells, and when it closes."""

    def __init__(
        self,
        state: SessionState,
        keep: Callable[[bool], Awaitable[None]],
        adopt: Callable[[SessionState], None],
    ) -> None:
        super().__init__(state)
        self._keep, self._adopt = keep, adopt

    def on_child(self, child: SessionState) -> None:
        self._adopt(child)

    async def before_cell(self, run: CellRun) -> None:
        await store_as_running(self.state, run, lambda: self._keep(False))

    async def on_close(self) -> None:
        # The kernel must be closed, whatever has become of the store.
        with suppress(LeaseLostError, TimeoutError):
            async with asyncio.timeout(_LAST_SAVE_SECONDS):
                if self.state.notebook.cells:
                    await self._keep(True)
