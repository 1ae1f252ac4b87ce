"""A job: a function that runs in a fork, and the pipes that join it to the process that waits.

Each forked process has a lifeline: a pipe whose other end its owner holds. The system kills the
process when that end is closed, which also happens when the owner dies.
"""

from __future__ import annotations

import io
import os
import select
import signal
import struct
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

START_SECONDS = 20.0
HEADER = struct.Struct("!cQ")
"""Comes before each part of a job's output: its kind and its length."""
_DATA, _ERROR, _END = b"d", b"x", b"."
_STALL_SECONDS = 0.5
_PR_SET_NAME = 15
_SPARED_NAME = b"kernel-save"
"""The supervisor does not end a process of this name along with the kernel."""
_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031  # `fcntl` names it only from Python 3.10.

kernel_ends: weakref.WeakSet[Any] = weakref.WeakSet()
"""The kernel's ends of all pipes and sockets to copies and jobs."""
_lifeline = -1
"""In a copy or a job, its own lifeline."""


class CopyError(Exception):
    """The copy could not be made, or gave no result. The message is the reason, as a phrase."""


class CopyTimeoutError(CopyError):
    """A job took too long, and was ended."""


class Job(io.RawIOBase):
    """A function that runs in a fork of the copy, and its output. Closing this ends it."""

    def __init__(self, launch: Callable[[int, int], None]) -> None:
        self._ends: list[Any] = []
        self._deadline = self._seconds = 0.0
        self._left_in_part = 0
        self._is_finished = False
        output, self._output = pipe(kernel_writes=False)
        lifeline, self._lifeline = pipe(kernel_writes=True)
        self._ends += [self._output, self._lifeline]
        with output, lifeline:
            launch(output.fileno(), lifeline.fileno())

    def reader(self, timeout: float) -> io.BufferedReader:
        """The output as a file, all of which must be read within `timeout` seconds from now."""
        self._seconds, self._deadline = timeout, time.monotonic() + timeout
        return io.BufferedReader(self, 1 << 16)

    def read_within(self, most: int, timeout: float) -> bytes:
        """Wait for the next bytes of the output. There are none at its end."""
        self._seconds, self._deadline = timeout, time.monotonic() + timeout
        return self.read(most) or b""

    def read_ready(self, most: int, wait: float) -> bytes | None:
        """Up to `most` bytes that arrive within `wait` seconds. None once all has been read."""
        found, until = bytearray(), time.monotonic() + wait
        while len(found) < most and not self._is_finished:
            if not self.has_output(until - time.monotonic()):
                break
            found += self.read_within(min(most - len(found), _PIPE_BYTES), START_SECONDS)
        return None if self._is_finished and not found else bytes(found)

    def has_output(self, wait: float) -> bool:
        """Whether output, or the job's end, arrives within `wait` seconds."""
        return is_readable(self._output, wait)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._left_in_part:
            if self._is_finished:
                return 0
            kind, size = HEADER.unpack(self._read_exactly(HEADER.size))
            if kind == _ERROR:
                raise CopyError(self._read_exactly(size).decode())
            self._left_in_part, self._is_finished = size, kind == _END
        count = self._read_some(memoryview(buffer).cast("B")[: self._left_in_part])
        self._left_in_part -= count
        return count

    def _read_exactly(self, size: int) -> bytearray:
        data, count = bytearray(size), 0
        while count < size:
            count += self._read_some(memoryview(data)[count:])
        return data

    def _read_some(self, buffer: memoryview) -> int:
        left = self._deadline - time.monotonic()
        if left <= 0 or not is_readable(self._output, left):
            self._lifeline.close()
            raise CopyTimeoutError(
                f"the copy of the kernel did not finish within {self._seconds:g} s, "
                "and may have been waiting for a lock that another thread held"
            )
        if count := self._output.readinto(buffer):
            return count
        raise CopyError("the copy of the kernel crashed or was killed")

    def close(self) -> None:
        for end in self._ends:
            end.close()
        super().close()


def pipe(*, kernel_writes: bool) -> tuple[io.FileIO, io.FileIO]:
    """A new pipe: the other process's end, and the kernel's."""
    read, write = os.pipe()
    reader, writer = io.FileIO(read, "r"), io.FileIO(write, "w")
    theirs, ours = (reader, writer) if kernel_writes else (writer, reader)
    kernel_ends.add(ours)
    return theirs, ours


def is_readable(source: Any, seconds: float) -> bool:
    waiting = select.poll()  # `select` fails on descriptors above 1023.
    waiting.register(source, select.POLLIN)
    return bool(waiting.poll(max(seconds, 0) * 1000))


@cache
def close_our_ends_in_other_forks() -> None:
    """A worker of the user's process pool would otherwise keep the lifelines open."""

    def close() -> None:
        for end in list(kernel_ends):
            with suppress(OSError):
                end.close()

    os.register_at_fork(after_in_child=close)


# In a fork


def die_with(lifeline: int) -> None:
    """Have the system kill this process when the pipe's other end closes, even if it hangs."""
    import fcntl

    global _lifeline
    _lifeline = lifeline
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if is_readable(lifeline, 0):
        os._exit(0)


def run_job(function: Callable[[], Any], descriptor: int) -> NoReturn:
    import fcntl

    with suppress(OSError):
        fcntl.fcntl(descriptor, _F_SETPIPE_SZ, _PIPE_BYTES)
    with open(descriptor, "wb") as output:

        def send(kind: bytes, data: Any) -> None:
            output.write(HEADER.pack(kind, memoryview(data).nbytes))
            output.write(data)
            output.flush()

        try:
            result = function()
            for piece in [result] if isinstance(result, (bytes, bytearray)) else result:
                if memoryview(piece).nbytes:
                    send(_DATA, piece)
        except BaseException as error:
            send(_ERROR, f"{type(error).__name__}: {error}"[:500].encode(errors="replace"))
        else:
            send(_END, b"")
        os._exit(0)


def outlive_kernel(seconds: float) -> None:
    """Let this job run for `seconds`, whether or not the kernel ends first."""
    import ctypes
    import fcntl

    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    ctypes.CDLL(None).prctl(_PR_SET_NAME, _SPARED_NAME, 0, 0, 0)
    fcntl.fcntl(_lifeline, fcntl.F_SETFL, 0)


def run_watched(function: Callable[[], Iterable[Any]], seconds: float) -> Job:
    """Run a function in a fork of this job, and return once its output begins.

    Raises CopyTimeoutError if that takes `seconds`, or as soon as the fork has stopped working.
    """
    pid = 0

    def launch(output: int, lifeline: int) -> None:
        nonlocal pid
        if (pid := os.fork()) == 0:
            try:
                die_with(lifeline)
                run_job(function, output)
            finally:
                os._exit(1)

    job, deadline, earlier = Job(launch), time.monotonic() + seconds, None
    while not job.has_output(min(_STALL_SECONDS, deadline - time.monotonic())):
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        state, cpu_time = fields[0], fields[11:13]
        is_stalled = state == b"S" and cpu_time == earlier
        if is_stalled or time.monotonic() > deadline:
            job.close()
            raise CopyTimeoutError(
                "it waits for another thread" if is_stalled else "too slow to save"
            )
        earlier = cpu_time
    return job
