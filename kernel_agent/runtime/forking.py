"""A frozen copy of the kernel: a forked process that keeps every object as it was at the fork.

The copy itself only waits. Each function that it is asked to run gets a fork of the copy, called
a job, so that a hang, a crash or a side effect spoils neither the kernel nor the copy. Shared
mappings and GPU memory are not copied by a fork, so they are not frozen.

Each of these processes has a lifeline: a pipe whose other end the kernel holds. The system kills
the process when that end is closed, which also happens when the kernel dies.
"""

from __future__ import annotations

import gc
import io
import os
import pickle
import select
import signal
import socket
import struct
import sys
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import chain, repeat, starmap
from typing import Any, NoReturn

from . import audit

_START_SECONDS = 20.0
_STALL_SECONDS = 0.5
_PR_SET_NAME = 15
_SPARED_NAME = b"kernel-save"
"""The supervisor does not end a process of this name along with the kernel."""
_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031  # `fcntl` names it only from Python 3.10.
_HEADER = struct.Struct("!cQ")
"""Comes before each part of a job's output: its kind and its length."""
_DATA, _ERROR, _END = b"d", b"x", b"."

_kernel_ends: weakref.WeakSet[Any] = weakref.WeakSet()
"""The kernel's ends of all pipes and sockets to copies and jobs."""
_kept_alive: list[Any] = []
_lifeline = -1
"""In a copy or a job, its own lifeline."""


class CopyError(Exception):
    """The copy could not be made, or gave no result. The message is the reason, as a phrase."""


class CopyTimeoutError(CopyError):
    """A job took too long, and was ended."""


@cache
def available() -> bool:
    """Whether a copy can be made here. macOS has `fork`, but its libraries crash after one."""
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fd"):
        return False
    try:
        import ctypes

        return hasattr(ctypes.pythonapi, "PyOS_BeforeFork")
    except (ImportError, AttributeError):
        return False


# In the kernel


class FrozenCopy:
    """The kernel as it was when this was made. It lasts until it is closed or collected."""

    def __init__(self) -> None:
        if not available():
            raise CopyError("this system cannot fork the kernel")
        _close_our_ends_in_other_forks()
        try:
            with audit.suspended():
                self._requests, requests = socket.socketpair()
                _kernel_ends.add(self._requests)
                self._finalizer = weakref.finalize(self, self._requests.close)
                with requests:
                    lifeline, self._lifeline = _pipe(kernel_writes=True)
                    weakref.finalize(self, self._lifeline.close)
                    with lifeline:
                        parent = _fork_copy(requests, lifeline.fileno())
                self.pid = self._await_start(parent)
        except OSError as error:
            raise CopyError(f"the kernel could not be forked ({error})") from None

    def _await_start(self, parent: int) -> int:
        """Learn the copy's process id from its short-lived parent, and reap that parent."""
        answer = b""
        try:
            self._requests.settimeout(_START_SECONDS)
            answer = self._requests.recv(32)
        finally:
            with suppress(OSError):  # A thread of the user's may have reaped it.
                if not answer:
                    self.close()
                    os.kill(parent, signal.SIGKILL)
                os.waitpid(parent, 0)
        if not answer:
            raise CopyError("the copy of the kernel ended as it started")
        return int(answer)

    @property
    def alive(self) -> bool:
        """False once it is closed or killed. It is the first to be killed if memory runs out."""
        return not self._lifeline.closed and not _is_readable(self._requests, 0)

    def start(self, function: Callable[..., bytes | Iterable[Any]], *arguments: Any) -> Job:
        """Start a module-level function in the copy. It returns bytes, or yields them in pieces."""
        request = pickle.dumps((function, arguments))

        def launch(output: int, lifeline: int) -> None:
            socket.send_fds(self._requests, [_HEADER.pack(_DATA, len(request))], [output, lifeline])
            self._requests.sendall(request)

        try:
            with audit.suspended():
                return Job(launch)
        except OSError:
            raise CopyError("the copy of the kernel has ended") from None

    def call(
        self, function: Callable[..., bytes | Iterable[Any]], *arguments: Any, timeout: float
    ) -> bytes:
        """Run a function as `start` does, and wait for all of its output."""
        with self.start(function, *arguments) as job:
            return job.reader(timeout).read()

    def private_bytes(self) -> int:
        """The memory that only this copy holds, and that closing it would free."""
        with suppress(OSError), audit.suspended(), open(f"/proc/{self.pid}/smaps_rollup") as file:
            if self.alive:
                return sum(int(n.split()[1]) * 1024 for n in file if n.startswith("Private_"))
        return 0

    def close(self) -> None:
        """End the copy. The jobs that it has started go on."""
        self._finalizer()
        self._lifeline.close()

    def __enter__(self) -> FrozenCopy:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Job(io.RawIOBase):
    """A function that runs in a fork of the copy, and its output. Closing this ends it."""

    def __init__(self, launch: Callable[[int, int], None]) -> None:
        self._ends: list[Any] = []
        self._deadline = self._seconds = 0.0
        self._left_in_part = 0
        self._is_finished = False
        output, self._output = _pipe(kernel_writes=False)
        lifeline, self._lifeline = _pipe(kernel_writes=True)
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
            found += self.read_within(min(most - len(found), _PIPE_BYTES), _START_SECONDS)
        return None if self._is_finished and not found else bytes(found)

    def has_output(self, wait: float) -> bool:
        """Whether output, or the job's end, arrives within `wait` seconds."""
        return _is_readable(self._output, wait)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._left_in_part:
            if self._is_finished:
                return 0
            kind, size = _HEADER.unpack(self._read_exactly(_HEADER.size))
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
        if left <= 0 or not _is_readable(self._output, left):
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


def _pipe(*, kernel_writes: bool) -> tuple[io.FileIO, io.FileIO]:
    """A new pipe: the other process's end, and the kernel's."""
    read, write = os.pipe()
    reader, writer = io.FileIO(read, "r"), io.FileIO(write, "w")
    theirs, ours = (reader, writer) if kernel_writes else (writer, reader)
    _kernel_ends.add(ours)
    return theirs, ours


def _is_readable(source: Any, seconds: float) -> bool:
    waiting = select.poll()  # `select` fails on descriptors above 1023.
    waiting.register(source, select.POLLIN)
    return bool(waiting.poll(max(seconds, 0) * 1000))


@cache
def _close_our_ends_in_other_forks() -> None:
    """A worker of the user's process pool would otherwise keep the lifelines open."""

    def close() -> None:
        for end in list(_kernel_ends):
            with suppress(OSError):
                end.close()

    os.register_at_fork(after_in_child=close)


# The fork


class _NoCleanup(audit.Guard):
    """Keeps finalisers in the new process from deleting files or ending the kernel's children."""

    def __init__(self) -> None:
        super().__init__()
        self._kernel = os.getpid()

    def _refuse(self, *_: Any, **__: Any) -> None:
        if os.getpid() != self._kernel:
            raise audit.Refused("This is a copy of the kernel.")

    on_remove = on_rmtree = on_rename = on_kill = on_open = on_command = _refuse


def _fork_copy(requests: socket.socket, lifeline: int) -> int:
    """Fork twice, so that the copy is no child of the kernel and `os.wait()` cannot see it.

    Returns the id of the process in between, which exits at once.
    """
    kernel, keep = os.getpid(), {requests.fileno(), lifeline}
    random = sys.modules.get("random")
    random_state = random.getstate() if hasattr(random, "getstate") and random else None
    was_collecting, guard = gc.isenabled(), _NoCleanup()
    # Every read, write or lock fails on this kind of descriptor.
    unusable = os.open(os.devnull, os.O_PATH)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        gc.disable()
        audit.subscribe(guard)
        with audit.resumed():
            child = _fork(unusable, _descriptors() - keep)
        if child:
            return child
        audit.unsubscribe_all()
        for descriptor in _descriptors() - keep:  # Another thread may have opened more.
            os.dup2(unusable, descriptor)
        _isolate()
        if copy := os.fork():
            requests.sendall(str(copy).encode())
            os._exit(0)
        _die_with(lifeline)
        _serve(requests, lifeline, random, random_state)
    finally:
        if os.getpid() != kernel:
            os._exit(1)
        audit.unsubscribe(guard)
        os.close(unusable)
        if was_collecting:
            gc.enable()
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd")}


def _fork(unusable: int, descriptors: set[int]) -> int:
    """Do what `os.fork` does, but first replace the child's descriptors, and give no warning.

    In the child, Python frees the other threads' local data before `os.fork` returns. A file among
    it would be flushed a second time, and a connection would be told goodbye. The descriptors are
    replaced and not closed, so that a new file cannot get a number that an old object still uses.
    """
    import ctypes

    python, libc = ctypes.pythonapi, ctypes.PyDLL(None)
    before, in_parent, in_child = (
        ctypes.PYFUNCTYPE(None)((f"PyOS_{name}", python))
        for name in ("BeforeFork", "AfterFork_Parent", "AfterFork_Child")
    )
    # These are muted in place, since loggers hold them. ipykernel's would connect to the kernel.
    streams = [getattr(stream, "__dict__", {}) for stream in (sys.stdout, sys.stderr)]
    # Python code must not run between these calls, since it could wait for a thread that the child
    # lacks. So they are lazy iterators, which `list` runs from C. `setdefault` picks the steps that
    # follow the fork by its result, and also records that result in the parent.
    once = [()]
    child_steps = chain(
        map(libc.dup2, repeat(unusable), descriptors),
        map(dict.update, streams, repeat({"write": len, "flush": int})),
        starmap(in_child, once),
    )
    steps: dict[int, Iterable[Any]] = {0: child_steps}
    after = map(steps.setdefault, starmap(libc.fork, once), [starmap(in_parent, once)])
    list(chain(starmap(before, once), chain.from_iterable(after)))
    if (child := list(steps)[-1]) < 0:
        raise OSError("there is too little memory, or there are too many processes")
    return child


# In the copy


def _isolate() -> None:
    """Cut this process off from the kernel's signals, output and debuggers."""
    import resource

    os.setsid()
    sys.settrace(None)
    sys.setprofile(None)
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(handler := signal.getsignal(number)):
            _kept_alive.append(handler)
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def _die_with(lifeline: int) -> None:
    """Have the system kill this process when the pipe's other end closes, even if it hangs."""
    import fcntl

    global _lifeline
    _lifeline = lifeline
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if _is_readable(lifeline, 0):
        os._exit(0)


def _serve(requests: socket.socket, own_lifeline: int, random: Any, random_state: Any) -> NoReturn:
    """Start a job for each request."""
    requests.settimeout(None)  # The user may have set a default.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the jobs.
    while True:
        header, descriptors, _, _ = socket.recv_fds(requests, _HEADER.size, 2)
        if not header:
            os._exit(0)
        request = requests.recv(_HEADER.unpack(header)[1], socket.MSG_WAITALL)
        output, lifeline = descriptors
        if os.fork() == 0:
            requests.close()
            os.close(own_lifeline)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _die_with(lifeline)
            if random_state is not None:
                random.setstate(random_state)  # Python seeds it again in each fork.
            _run_job(partial(_call_pickled, request), output)
        os.close(output)
        os.close(lifeline)


def _call_pickled(request: bytes) -> Any:
    function, arguments = pickle.loads(request)
    return function(*arguments)


def _run_job(function: Callable[[], Any], descriptor: int) -> NoReturn:
    import fcntl

    with suppress(OSError):
        fcntl.fcntl(descriptor, _F_SETPIPE_SZ, _PIPE_BYTES)
    with open(descriptor, "wb") as output:

        def send(kind: bytes, data: Any) -> None:
            output.write(_HEADER.pack(kind, memoryview(data).nbytes))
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


# In a job


def without_threads(value: Any) -> Any:
    """An equal value that can be pickled in a fork, where a library's threads are gone.

    Polars joins the chunks of a frame on its thread pool, but those of one column without it.
    """
    kind = type(value)
    if not str(kind.__module__).startswith("polars.") or not hasattr(kind, "n_chunks"):
        return value
    if hasattr(kind, "width"):
        return kind([column.rechunk() for column in value])
    return value.rechunk()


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
                _die_with(lifeline)
                _run_job(function, output)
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
