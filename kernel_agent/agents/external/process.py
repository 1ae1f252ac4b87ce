"""Start a program with no shell, and end it together with all that it started."""

import asyncio
import errno
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_agent.errors import ConfigError
from kernel_agent.runtime.system import signal_group

_GRACE = 3
_LONGEST_LINE = 64_000_000
_KEPT_ERRORS = 16_000


async def exit_of(child: Process) -> int:
    """`wait` also waits for the pipes, which a program's own children may hold open."""
    while child.returncode is None:
        await asyncio.sleep(0.02)
    return child.returncode


@asynccontextmanager
async def running(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], **streams: Any
) -> AsyncIterator[Process]:
    try:
        child = await asyncio.create_subprocess_exec(
            *argv, cwd=cwd, env={**env, "PWD": str(cwd)}, start_new_session=True, **streams
        )
    except (OSError, ValueError) as error:
        too_long = getattr(error, "errno", None) == errno.E2BIG
        fix = "Put the prompt in a file." if too_long else "Add the agent again."
        why = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot start {argv[0]} ({why}). {fix}") from None
    try:
        yield child
    finally:
        try:
            signal_group(child.pid, "SIGTERM")
            with suppress(TimeoutError):
                await asyncio.wait_for(exit_of(child), _GRACE)
        finally:
            signal_group(child.pid, "SIGKILL")
            await exit_of(child)
            _close_pipes(child)


def _close_pipes(child: Process) -> None:
    vars(child)["_transport"].close()  # asyncio has no public way.


@dataclass
class Piped:
    process: Process
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    _errors: bytes = b""
    _reading: "asyncio.Task[None] | None" = None

    async def ending(self) -> tuple[int, str]:
        """Its exit code, and the last lines of its standard error."""
        code = await exit_of(self.process)
        if self._reading:
            await asyncio.wait([self._reading])
        return code, self._errors.decode(errors="replace").strip()

    async def _keep_errors(self) -> None:
        while self.process.stderr and (piece := await self.process.stderr.read(_KEPT_ERRORS)):
            self._errors += piece
            if len(self._errors) > _KEPT_ERRORS:  # Whole lines, since half a key is not masked.
                self._errors = self._errors[-_KEPT_ERRORS:].partition(b"\n")[2]

    async def _end_output(self) -> None:
        """Once the program is gone, nothing that it left behind may keep a reader waiting."""
        await exit_of(self.process)
        signal_group(self.process.pid, "SIGTERM")
        await asyncio.sleep(_GRACE)
        _close_pipes(self.process)


@asynccontextmanager
async def piped(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], *, merged: bool = False
) -> AsyncIterator[Piped]:
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT if merged else PIPE}
    async with running(argv, cwd, env, limit=_LONGEST_LINE, **streams) as child:
        assert child.stdin is not None and child.stdout is not None
        pipes = Piped(child, child.stdin, child.stdout)
        pipes._reading = asyncio.create_task(pipes._keep_errors())
        watching = asyncio.create_task(pipes._end_output())
        try:
            yield pipes
        finally:
            pipes._reading.cancel()
            watching.cancel()
