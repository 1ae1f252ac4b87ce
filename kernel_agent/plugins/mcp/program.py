"""Start a stdio server, and collect what it prints on stderr."""

import asyncio
import os
import re
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp import StdioServerParameters, stdio_client

from kernel_agent.plugin import Host
from kernel_agent.plugins.mcp.entries import Entry

_CONTROLS = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\0-\x1f\x7f-\x9f]")


class Program:
    """The process of one stdio server."""

    def __init__(self, name: str, entry: Entry, host: Host) -> None:
        self._name, self._entry, self._host = name, entry, host
        self._printed: deque[str] = deque(maxlen=6)
        self._ended = threading.Event()

    @property
    def has_exited(self) -> bool:
        return self._ended.is_set()

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        entry, host = self._entry, self._host
        # Windows has no supervisor. There the SDK's job object does the same.
        command = host.supervised([os.path.expanduser(entry.command), *entry.args])
        environment = {**host.environment(), **entry.env}
        parameters = StdioServerParameters(
            command=command[0], args=command[1:], env=environment, cwd=host.project
        )
        reader, writer = os.pipe()
        threading.Thread(target=self._read, args=[reader], name="mcp-stderr", daemon=True).start()
        with open(writer, "w") as stderr:
            async with stdio_client(parameters, stderr) as streams:
                stderr.close()  # The pipe now ends when the server does.
                yield streams

    def _read(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as pipe:
            while line := pipe.readline(100_000):
                if line := _CONTROLS.sub(" ", line).strip():
                    self._host.log.info("%s: %s", self._name, line)
                    # Cutting a line could halve a secret, which would then escape masking.
                    self._printed.append(line if len(line) < 1000 else "(a long line)")
        self._ended.set()

    async def stderr_summary(self) -> str:
        """A sentence that quotes the server's last lines on stderr, for an error message."""
        await asyncio.to_thread(self._ended.wait, 1)
        return f"Its last lines: {' | '.join(list(self._printed))}" if self._printed else ""
