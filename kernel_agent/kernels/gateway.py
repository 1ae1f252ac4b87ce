"""A kernel behind the Jupyter kernels API: Kernel Gateway, Jupyter Server, a hub's server."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from urllib.parse import quote

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from kernel_agent.config.settings import GatewaySettings, KernelSettings
from kernel_agent.errors import KernelError
from kernel_agent.kernels.gateway_api import GatewayApi, UnreachableError
from kernel_agent.kernels.link import Channel, DisconnectMode, Listener, Message

log = logging.getLogger(__name__)

ON_KERNEL: ContextVar[Callable[[str, bool], None]] = ContextVar("on_kernel")
"""Told the id of each kernel that is started or shut down in this context, and whether it runs."""


def _report(kernel_id: str, *, is_running: bool) -> None:
    if listener := ON_KERNEL.get(None):
        listener(kernel_id, is_running)


class GatewayLink:
    """The link to a gateway's kernel, over a websocket that reconnects when it drops."""

    remote = True

    def __init__(self, gateway: GatewaySettings, kernel: KernelSettings) -> None:
        self._api = GatewayApi(gateway)
        self._gateway, self._kernel = gateway, kernel
        self.owned = gateway.kernel_id is None
        self.kernel_id = gateway.kernel_id
        self.label = self._api.label
        self._connection: ClientConnection | None = None
        self._reader: asyncio.Task[None] | None = None
        self._has_connected = self._restarting = False

    @property
    def _path(self) -> str:
        return f"api/kernels/{quote(self.kernel_id or '', safe='')}"

    async def connect(self, listener: Listener) -> None:
        # On a busy gateway, a new kernel can lose the race for its ports and die at once.
        for is_last in (not self.owned, True):
            await self._find_or_start_with_retries()
            # The server holds missed messages for a client that comes back with the same id.
            self._channels = f"{self._path}/channels?session_id={uuid.uuid4().hex}"
            try:
                limit = self._kernel.start_timeout
                self._connection = await self._api.open_socket(self._channels, limit)
            except UnreachableError:
                if is_last or await self._api.exists(self._path):
                    raise
            else:
                if is_last or await self._api.exists(self._path):
                    break
                await self._connection.close()
            log.warning("Kernel %s died as it started. Starting another.", self.kernel_id)
        self._has_connected = True
        self._reader = asyncio.create_task(self._read(listener))

    async def _find_or_start_with_retries(self) -> None:
        # Only a gateway that we have reached before is worth waiting for.
        timeout = self._gateway.reconnect_timeout if self._has_connected else 0
        deadline = time.monotonic() + timeout
        while True:
            try:
                await self._find_or_start()
                break
            except UnreachableError:
                if time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(0.5)

    async def _find_or_start(self) -> None:
        if self.kernel_id is not None and await self._api.exists(self._path):
            return
        if not self.owned:
            raise KernelError(
                f"The gateway at {self.label} has no kernel {self.kernel_id}. It may have been "
                "shut down. Check --kernel-id, or leave it out."
            )
        self.kernel_id = None
        start = asyncio.ensure_future(self._api.start_kernel(self._kernel))
        try:
            self.kernel_id = await asyncio.shield(start)
        except asyncio.CancelledError:
            # The kernel starts anyway, and without its id we could not shut it down.
            with suppress(KernelError, TimeoutError):
                self.kernel_id = await asyncio.wait_for(start, 10)
            raise
        finally:
            if self.kernel_id is not None:
                _report(self.kernel_id, is_running=True)

    async def _read(self, listener: Listener) -> None:
        while self._connection is not None:
            with suppress(ConnectionClosed):
                async for frame in self._connection:
                    # Binary frames carry widgets' buffers, which we don't use.
                    if isinstance(frame, str):
                        self._deliver(frame, listener)
            log.info("The connection to %s dropped", self.label)
            self._connection = None
            await self._reconnect(listener)

    def _deliver(self, frame: str, listener: Listener) -> None:
        try:
            message = json.loads(frame)
            kind, content = message["header"]["msg_type"], message["content"]
        except (ValueError, KeyError, TypeError):
            return log.warning("Dropped a malformed message from the gateway")
        if kind == "status" and content.get("execution_state") in ("restarting", "dead"):
            self._restarting = content["execution_state"] == "restarting"
            return listener.on_lost("it died, perhaps by crashing or running out of memory")
        return listener.on_message(message)

    async def _reconnect(self, listener: Listener) -> None:
        deadline, delay = time.monotonic() + self._gateway.reconnect_timeout, 0.05
        while True:
            try:
                if not await self._api.exists(self._path):
                    return listener.on_lost("the gateway culled it, shut it down or was restarted")
                self._connection = await self._api.open_socket(self._channels, 90)
                return listener.on_gap()
            except KernelError as error:
                if time.monotonic() >= deadline:
                    log.warning("Gave up reconnecting: %s", error)
                    return listener.on_lost("the gateway stayed out of reach", maybe_alive=True)
            await asyncio.sleep(delay := min(delay * 2, 2))

    async def send(self, channel: Channel, message: Message) -> None:
        """Send a message. If the connection is down it is lost, and `on_gap` follows."""
        if self._connection is not None:
            with suppress(ConnectionClosed):
                await self._connection.send(json.dumps({**message, "channel": channel}))

    async def interrupt(self) -> None:
        with suppress(KernelError):
            await self._api.request("POST", f"{self._path}/interrupt")

    async def disconnect(self, how: DisconnectMode) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()
        # Deleting a kernel while the server restarts it would leave it there for good.
        keep = how == "detach" or (how == "kill" and self._restarting)
        self._restarting = False
        if self.owned and self.kernel_id is not None and not keep:
            try:
                await self._api.request("DELETE", self._path)
                _report(self.kernel_id, is_running=False)
                self.kernel_id = None
            except KernelError as error:
                log.warning("Kernel %s may still be running: %s", self.kernel_id, error)
        await self._api.aclose()
