"""The interface between a session and the place where its kernel runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

Channel = Literal["shell", "iopub", "stdin", "control"]
Message = dict[str, Any]
DisconnectMode = Literal["close", "kill", "detach"]
"""How to leave our own kernel: shut it down, kill it, or keep it for a later `connect`."""


class Listener(Protocol):
    """Receives a link's messages, and changes in its connection."""

    def on_message(self, message: Message) -> None: ...

    def on_gap(self) -> None:
        """The connection was down and is back. Messages may have been lost either way."""

    def on_lost(self, reason: str, *, maybe_alive: bool = False) -> None:
        """The kernel is gone, or with `maybe_alive` out of reach. `reason` is a clause."""


class Link(Protocol):
    """Starts or finds a kernel, and carries its messages."""

    owned: bool
    """Whether we started the kernel. A borrowed one is never restarted or shut down."""
    remote: bool
    """Whether the kernel's disk may be another one than ours."""
    label: str

    async def connect(self, listener: Listener) -> None:
        """Reach the kernel, starting one if it is ours and there is none."""

    async def send(self, channel: Channel, message: Message) -> None: ...

    async def interrupt(self) -> None: ...

    async def disconnect(self, how: DisconnectMode) -> None:
        """Close the connection. A borrowed kernel keeps running, whatever `how` says."""


@dataclass(frozen=True)
class Launch:
    """How a local kernel's process is about to be started."""

    argv: list[str]
    env: dict[str, str]
    cwd: Path
    prefix: Path
    """The root of the kernel's Python environment."""
    sockets: Path
    """The private folder of its connection file and sockets."""


Wrap = Callable[[Launch], Launch]
"""Changes a launch, as a sandbox does."""
