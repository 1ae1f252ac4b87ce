"""A frozen copy of the kernel: a forked process that keeps every object as it was at the fork.

The copy itself only waits. Each function that it is asked to run gets a fork of the copy, called
a job, so that a hang, a crash or a side effect spoils neither the kernel nor the copy. Shared
mappings and GPU memory are not copied by a fork, so they are not frozen.
"""

from __future__ import annotations

import atexit
import gc
import os
import pickle
import signal
import socket
import stat
import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any, NoReturn

from . import audit
from .fork_isolation import fork_twice
from .fork_jobs import (
    HEADER,
    START_SECONDS,
    CopyError,
    CopyTimeoutError,
    Job,
    close_our_ends_in_other_forks,
    die_with,
    is_readable,
    kernel_ends,
    pipe,
    run_job,
)

__all__ = ["CopyError", "CopyTimeoutError", "FrozenCopy", "Job", "available", "without_threads"]

_MANY_ITEMS = 100_000
_KERNEL_PACKAGES = ("asyncio", "ipykernel", "IPython", "tornado", "zmq")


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


class FrozenCopy:
    """The kernel as it was when this was made. It lasts until it is closed or collected."""

    def __init__(self) -> None:
        if not available():
            raise CopyError("this system cannot fork the kernel")
        close_our_ends_in_other_forks()
        _prepare_quick_exit()
        try:
            with audit.suspended():
                self._requests, requests = socket.socketpair()
                kernel_ends.add(self._requests)
                self._finalizer = weakref.finalize(self, self._requests.close)
                with requests:
                    lifeline, self._lifeline = pipe(kernel_writes=True)
                    weakref.finalize(self, self._lifeline.close)
                    with lifeline:
                        parent = _fork_copy(requests, lifeline.fileno())
                self.pid = self._await_start(parent)
        except OSError as error:
            raise CopyError(f"the kernel could not be forked ({error})") from None

    def _await_start(self, parent: int) -> int:
        """Learn the copy's process id, and reap its short-lived parent."""
        answer = b""
        try:
            self._requests.settimeout(START_SECONDS)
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
        return not self._lifeline.closed and not is_readable(self._requests, 0)

    def start(self, function: Callable[..., bytes | Iterable[Any]], *arguments: Any) -> Job:
        """Start a module-level function in the copy. It returns bytes, or yields them in pieces."""
        request = pickle.dumps((function, arguments))

        def launch(output: int, lifeline: int) -> None:
            socket.send_fds(self._requests, [HEADER.pack(b"r", len(request))], [output, lifeline])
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


def _fork_copy(requests: socket.socket, lifeline: int) -> int:
    """Start the copy. Returns the id of its short-lived parent."""
    random = sys.modules.get("random")
    random_state = random.getstate() if hasattr(random, "getstate") and random else None
    serve = partial(_serve, requests, lifeline, random, random_state)
    return fork_twice({requests.fileno(), lifeline}, serve)


@cache
def _prepare_quick_exit() -> None:
    """Have the kernel's exit leave large lists, sets and dicts to the system, and not free them.

    Freeing their items writes to every page, and each page must first be copied if a fork shares
    it. That takes half as long as it took to make them.
    """
    import ctypes

    def keep_large_containers() -> None:
        values = list(vars(sys.modules["__main__"]).values())
        large = [v for v in values if type(v) in (list, tuple, set, dict) and len(v) > _MANY_ITEMS]
        # Their items may lead to something that saves its data when it is freed.
        if large and not _has_file_open_for_writing() and not _has_object_with_finaliser():
            for value in large:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
                ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(value))

    atexit.register(keep_large_containers)


def _has_object_with_finaliser() -> bool:
    """Whether an object, other than the kernel's own, has a `__del__` that is written in Python."""
    kinds = {id(kind): kind for kind in map(type, gc.get_objects())}
    finalisers = (vars(base).get("__del__") for kind in kinds.values() for base in kind.__mro__)
    return any(
        str(each.__module__).partition(".")[0] not in _KERNEL_PACKAGES
        for each in finalisers
        if type(each) is FunctionType
    )


def _has_file_open_for_writing() -> bool:
    import fcntl

    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
            if is_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                return True
    return False


# In the copy


def _serve(requests: socket.socket, own_lifeline: int, random: Any, random_state: Any) -> NoReturn:
    """Start a job for each request."""
    requests.sendall(str(os.getpid()).encode())
    die_with(own_lifeline)
    requests.settimeout(None)  # The user may have set a default.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the jobs.
    while True:
        header, descriptors, _, _ = socket.recv_fds(requests, HEADER.size, 2)
        if not header:
            os._exit(0)
        request = requests.recv(HEADER.unpack(header)[1], socket.MSG_WAITALL)
        output, lifeline = descriptors
        if os.fork() == 0:
            requests.close()
            os.close(own_lifeline)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            die_with(lifeline)
            if random_state is not None:
                random.setstate(random_state)  # Python seeds it again in each fork.
            run_job(partial(_call_pickled, request), output)
        os.close(output)
        os.close(lifeline)


def _call_pickled(request: bytes) -> Any:
    function, arguments = pickle.loads(request)
    return function(*arguments)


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
