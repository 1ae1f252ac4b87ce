"""The daemon: a project's plugins at work with no interface, for as long as it holds the lease."""

import asyncio
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.api.opening import inherited, open_state
from kernel_agent.config import folders, trust
from kernel_agent.errors import KernelAgentError
from kernel_agent.events import Event, Notice
from kernel_agent.plugin_host.hook import Plugins
from kernel_agent.plugin_host.lease import Holder, Lease
from kernel_agent.service.shutdown import Shutdown
from kernel_agent.session.state import SessionState

Say = Callable[[str], None]
_HEARTBEAT_SECONDS = 0.5
_HEARTBEAT_TIMEOUT = 5
"""Seconds without a heartbeat after which a replaced daemon is no longer waited for."""


async def run(
    cwd: str | None, config: str | None, options: Mapping[str, Any], *, replace: bool, say: Say
) -> int:
    """Run the daemon until it is stopped or replaced. Returns the exit code."""

    def tell(text: str) -> None:
        with suppress(OSError):  # The terminal may have closed. The log has it too.
            say(text)

    def on_event(event: Event) -> None:
        if isinstance(event, Notice):
            tell(event.text)

    # Bad settings show here, before a daemon that works is replaced.
    state = open_state(None, trust.project_root(folders.working_folder(cwd)), config, options)
    state.listen(on_event)
    daemon = _Daemon(state)
    try:
        await daemon.work(replace=replace)
    finally:
        await daemon.close()
    state.emit(Notice("The daemon has stopped."))
    return 0


class _Daemon:
    """Holds the project's lease, and lets the plugins serve while it does."""

    def __init__(self, state: SessionState) -> None:
        self._state, self._lease, self._shutdown = state, Lease(state.project), Shutdown()
        self._tasks: list[asyncio.Task[Any]] = []
        state.take_turn = self._take_turn
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._shutdown.ask))

    def _say(self, text: str) -> None:
        self._state.emit(Notice(text))

    async def _take_turn(self, prompt: str) -> None:
        """Each turn that a plugin submits has a session of its own, so that no kernel idles."""
        async with AsyncSession(**inherited(self._state)) as session:
            result = await session.ask(prompt)
        self._say(f"A plugin's turn ended ({result.exit_reason}): {result.notebook}")

    async def work(self, *, replace: bool) -> None:
        state, shutdown = self._state, self._shutdown
        await state.open()
        try:
            earlier = self._lease.take(replace=replace)
        except OSError as error:
            raise KernelAgentError(
                f"Cannot keep a lease in {self._lease.folder}: {error.strerror}. "
                "Make it writable, or set XDG_STATE_HOME."
            ) from None
        self._tasks.append(asyncio.create_task(self._keep_lease()))
        if earlier is not None:
            await self._wait_for_exit(earlier)
        if shutdown.asked.is_set():
            return
        self._tasks.append(serving := asyncio.create_task(state.feature(Plugins).serve()))
        self._say(f"The daemon owns {state.project}.")
        await shutdown.asked.wait()
        drain = state.settings.service.drain
        self._say(f"Stopping. Running jobs get {drain:g} s to finish, or until another signal.")
        serving.cancel()
        self._tasks.append(hurried := asyncio.create_task(shutdown.hurried.wait()))
        await asyncio.wait([serving, hurried], timeout=drain, return_when=asyncio.FIRST_COMPLETED)

    async def _wait_for_exit(self, earlier: Holder) -> None:
        self._say(f"Taking over from {earlier}.")
        while not self._shutdown.asked.is_set():
            if not await asyncio.to_thread(earlier.is_alive, _HEARTBEAT_TIMEOUT):
                return
            await asyncio.sleep(0.1)

    async def _keep_lease(self) -> None:
        """Renew the lease, also during a drain, and shut down if it is lost.

        This runs on the event loop, so that a daemon whose loop hangs counts as frozen.
        """
        while True:
            try:
                owns = self._lease.renew()
            except KernelAgentError:  # The lease is a newer version's.
                owns = False
            if not owns and not self._shutdown.asked.is_set():
                self._say("The lease is lost: another daemon has taken over, or it was deleted.")
                self._shutdown.ask()
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def close(self) -> None:
        try:
            await self._state.close()
        finally:
            for task in self._tasks:
                task.cancel()
            self._lease.release()
