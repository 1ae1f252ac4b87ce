"""ZeroMQ sockets to a kernel, through jupyter_client."""

import asyncio
import hmac
import json
import logging
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient

from kernel_agent.kernels.link import Channel, Listener, Message

log = logging.getLogger(__name__)

_PARTS = ("header", "parent_header", "metadata", "content")


class Sockets:
    """One connection to each of a kernel's channels, read in the background."""

    def __init__(self, info: Any, listener: Listener, *, watch: bool = False) -> None:
        """Connect. With `watch`, a broken connection is reported as the loss of the kernel."""
        self._context = zmq.asyncio.Context()
        # With a high-water mark, a pause in our reading would drop messages.
        self._context.setsockopt(zmq.RCVHWM, 0)
        self._context.setsockopt(zmq.RECONNECT_IVL, 5)
        client = AsyncKernelClient(context=self._context)
        client.load_connection_info(info)
        self._session = client.session
        self._listener = listener
        self.identity: bytes = self._session.bsession
        """The address to which the kernel sends this client's replies."""
        self._sockets: dict[Channel, Any] = {
            "iopub": client.connect_iopub(),
            "stdin": client.connect_stdin(self.identity),
            "control": client.connect_control(self.identity),
            "shell": client.connect_shell(self.identity),
        }
        self._tasks = [asyncio.create_task(self._read(s)) for s in self._sockets.values()]
        if watch:
            monitor = self._sockets["shell"].get_monitor_socket(zmq.EVENT_DISCONNECTED)
            self._tasks.append(asyncio.create_task(self._watch(monitor)))

    async def _read(self, socket: zmq.asyncio.Socket) -> None:
        received = 0
        while True:
            frames = await socket.recv_multipart()
            try:
                message = self._decode(frames)
            except (ValueError, TypeError, KeyError) as error:
                log.warning("Dropped a malformed kernel message: %s", type(error).__name__)
            else:
                self._listener.on_message(message)
            received += 1
            if received % 32 == 0:
                await asyncio.sleep(0)  # In a flood reads never wait, so let other tasks run.

    def _decode(self, frames: list[bytes]) -> Message:
        """Check a message's signature and parse it.

        jupyter_client's own decoder spends most of its time on dates, which we never read.
        """
        signature, *parts = self._session.feed_identities(frames)[1][:5]
        if not hmac.compare_digest(signature, self._session.sign(parts)):
            raise ValueError("The signature is wrong.")
        values = [json.loads(part.decode(errors="replace")) for part in parts]
        message = dict(zip(_PARTS, values, strict=True))
        if not isinstance(message["header"]["msg_type"], str):
            raise TypeError("The message has no type.")
        return message

    async def _watch(self, monitor: zmq.asyncio.Socket) -> None:
        await monitor.recv_multipart()
        self._listener.on_lost("it was shut down or restarted")

    async def send(self, channel: Channel, message: Message) -> None:
        await self._sockets[channel].send_multipart(self._session.serialize(message))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._context.destroy(linger=0)
