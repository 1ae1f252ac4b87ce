"""A session's kernel, wherever it runs: start it, run cells in it, and bring it back."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import ParamSpec, TypeVar

from kernel_agent.config.settings import KernelSettings
from kernel_agent.errors import KernelError
from kernel_agent.events import Emit, Notice
from kernel_agent.kernels import calls, protocol
from kernel_agent.kernels.exchange import Exchange, KernelLostError
from kernel_agent.kernels.execution import CellExecutor, Execution
from kernel_agent.kernels.link import Link

P = ParamSpec("P")
R = TypeVar("R")
_RUNTIME = Path(__file__).parent.parent / "runtime"


@cache
def _runtime_sources() -> dict[str, str]:
    return {
        ".".join(file.relative_to(_RUNTIME).with_suffix("").parts): file.read_text(encoding="utf-8")
        for file in _RUNTIME.rglob("*.py")
    }


class Kernel:
    """A kernel with our runtime loaded, reached through any kind of link."""

    def __init__(self, link: Link, settings: KernelSettings, emit: Emit) -> None:
        self.link = link
        self.token = ""
        """New with each kernel process, so it tells whether the variables are still there."""
        self.last_loss = ""
        """Why the previous kernel was lost, as a clause."""
        self._settings = settings
        self._emit = emit
        self._exchange = Exchange(link)
        self._connecting = asyncio.Lock()
        self._ran: dict[str, str] | None = None
        """What `cells_run` returns, while that is known without asking."""

    @property
    def alive(self) -> bool:
        """Whether the kernel is running, as far as its messages have shown."""
        return self._exchange.lost is None

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the connection is lost, while the kernel itself may still be running."""
        return not self.alive and self._exchange.maybe_alive

    async def ready(self) -> None:
        """Ensure a live, idle kernel with our runtime. Compare `token` to see if it is new."""
        exchange = self._exchange
        async with self._connecting:
            if self.alive and (self.link.remote or not self.link.owned):
                # It may have been culled or restarted, or be busy with its owner's cell.
                with suppress(KernelLostError), self._notice_if_busy():
                    await self.call(calls.kernel_token)
            if exchange.lost is not None:
                self.last_loss = exchange.lost
                await self.link.disconnect("detach" if exchange.maybe_alive else "kill")
                await self._connect()

    async def _connect(self) -> None:
        exchange, owned, limit = self._exchange, self.link.owned, self._settings.start_timeout
        self._ran = None
        folder = None if self.link.remote else str(_RUNTIME)
        arguments = {"owned": owned, "index_url": self._settings.index_url, "folder": folder}
        try:
            asyncio.get_running_loop().call_soon(_runtime_sources)  # While the kernel boots.
            await self.link.connect(exchange)
            exchange.lost = None
            with nullcontext() if owned else self._notice_if_busy():
                async with asyncio.timeout(limit if owned else None):
                    await self._handshake()
                    self.token = await exchange.call(calls.attach, arguments, _runtime_sources())
        except BaseException as error:
            exchange.lost, exchange.maybe_alive = self.last_loss, False
            if isinstance(error, TimeoutError):
                raise KernelError(
                    f"The kernel ({self.link.label}) was not ready within {limit:g} s. "
                    "Raise kernel.start_timeout."
                ) from None
            raise

    async def _handshake(self) -> None:
        """Ask until both channels answer: IOPub drops what it sends before we are subscribed."""
        while True:
            request = protocol.message("kernel_info_request", {})
            with self._exchange.expecting(request) as pending:
                info = await self._exchange.ask(request, pending)
                if info is not None and not pending.idle:
                    await pending.wait(0.05)
                if info is not None and pending.idle:
                    break
        language = info.get("language_info", {}).get("name", "python")
        if language.lower() != "python":
            raise protocol.not_python(self.link.label, language)

    @asynccontextmanager
    async def until_lost(self) -> AsyncIterator[None]:
        """End the block with TimeoutError if the kernel is lost or restarted meanwhile."""
        async with asyncio.timeout(None) as limit:

            def expire() -> None:
                limit.reschedule(0)

            self._exchange.loss_listeners.append(expire)
            try:
                yield
            finally:
                self._exchange.loss_listeners.remove(expire)

    @contextmanager
    def _notice_if_busy(self) -> Iterator[None]:
        notice = Notice(f"Waiting for the kernel ({self.link.label}), which is busy.")
        timer = asyncio.get_running_loop().call_later(3, self._emit, notice)
        try:
            yield
        finally:
            timer.cancel()

    async def call(
        self, function: calls.KernelFunction[P, R], /, *args: P.args, **arguments: P.kwargs
    ) -> R:
        """Call a function of the runtime, silently. Arguments and result are JSON.

        It is sent again after a dropped connection, so it must be safe to repeat.
        """
        return await self._exchange.call(function, arguments)

    async def execute(self, execution: Execution) -> None:
        """Run a cell, after `ready`. If cancelled, this interrupts the cell and waits for it."""
        ran, self._ran = self._ran, None
        await CellExecutor(self._exchange, execution, self._settings.interrupt_grace).to_end()
        if ran is not None and execution.report and not execution.gap:
            ran[execution.options["id"]] = execution.options["digest"]
            self._ran = ran

    async def cells_run(self) -> dict[str, str]:
        """The source digest of each of our cells that this kernel has run, by the cell's id.

        Our own kernel is seldom asked, so that a prompt does not wait for its work between turns.
        """
        if self._ran is None or not self.link.owned:
            self._ran = await self.call(calls.cells_run)
        return dict(self._ran)

    async def restart(self) -> None:
        """End our own kernel at once, and start another."""
        if not self.link.owned:
            raise KernelError("This kernel is borrowed, so it is for its owner to restart.")
        self._exchange.on_lost("the person restarted it")
        await self.ready()

    async def close(self) -> None:
        self._exchange.on_lost("it was closed")
        await self.link.disconnect("close")
