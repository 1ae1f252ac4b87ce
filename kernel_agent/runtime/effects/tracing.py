"""Hear of each file that the kernel's subprocesses are about to change, whatever their language.

A subprocess starts under a seccomp filter, which its own children inherit. The filter pauses each
system call that changes a file by name, until a thread of the kernel has read the name. It never
refuses a call, and the kernel's own threads are not filtered.

A filter needs the "no new privileges" flag, which would break `sudo`. So it is used only where
that flag is set already, as it is in the sandbox.
"""

from __future__ import annotations

import _thread
import ctypes
import functools
import os
import re
import select
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from .. import audit


class _Call(NamedTuple):
    """A system call: what it does, its number on each processor, and where its arguments are."""

    verb: str
    x86_64: int
    aarch64: int | None
    paths: tuple[tuple[int | None, int | None], ...]
    """For each path, the positions of its folder's descriptor and of its name."""
    flags: int | None = None


class Operation(NamedTuple):
    """What a subprocess is about to do: open, make, modify, remove or rename."""

    verb: str
    paths: list[str]
    flags: int


_FIRST, _SECOND, _AT, _DESCRIPTOR = (None, 0), (None, 1), (0, 1), (0, None)
_OPENAT2 = _Call("open", 437, 437, (_AT,))  # Its flags are in memory, which a filter can't read.
_CALLS = (
    _Call("open", 2, None, (_FIRST,), flags=1),  # open
    _Call("open", 257, 56, (_AT,), flags=2),  # openat
    _Call("open", 85, None, (_FIRST,)),  # creat
    _OPENAT2,
    _Call("rename", 82, None, (_FIRST, _SECOND)),  # rename
    _Call("rename", 264, 38, (_AT, (2, 3))),  # renameat
    _Call("rename", 316, 276, (_AT, (2, 3))),  # renameat2
    _Call("remove", 84, None, (_FIRST,)),  # rmdir
    _Call("remove", 87, None, (_FIRST,)),  # unlink
    _Call("remove", 263, 35, (_AT,)),  # unlinkat
    _Call("make", 83, None, (_FIRST,)),  # mkdir
    _Call("make", 258, 34, (_AT,)),  # mkdirat
    _Call("make", 86, None, (_SECOND,)),  # link
    _Call("make", 265, 37, ((2, 3),)),  # linkat
    _Call("make", 88, None, (_SECOND,)),  # symlink
    _Call("make", 266, 36, ((1, 2),)),  # symlinkat
    _Call("modify", 76, 45, (_FIRST,)),  # truncate
    _Call("modify", 90, None, (_FIRST,)),  # chmod
    _Call("modify", 91, 52, (_DESCRIPTOR,)),  # fchmod
    _Call("modify", 268, 53, (_AT,)),  # fchmodat
    _Call("modify", 452, 452, (_AT,)),  # fchmodat2
    _Call("modify", 280, 88, (_AT,)),  # utimensat
)
_PROCESSORS = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""The audit architecture, and the number of the `seccomp` call."""
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER = 1, 0x4, 0x8
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_GET_NO_NEW_PRIVILEGES = 39
_AT_CWD = -100
_PAGE = 4096


def is_possible() -> bool:
    """Whether subprocesses can be traced here without a change in what they may do."""
    if sys.platform != "linux" or os.uname().machine not in _PROCESSORS or sys.maxsize < 2**32:
        return False
    version = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
    return version >= [5, 8] and ctypes.CDLL(None).prctl(_GET_NO_NEW_PRIVILEGES, 0, 0, 0, 0) == 1


def _filter(architecture: int, calls: dict[int, _Call]) -> bytes:
    """The BPF program. Each instruction has a code, two jumps and an operand."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for number, call in calls.items():
        body = [notify]
        if call.flags is not None:
            load_flags = (_LOAD, 0, 0, 16 + 8 * call.flags)
            body = [load_flags, (_IF_ANY_BIT, 0, 1, audit.WRITE_FLAGS), notify, allow]
        program += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, allow])


class Tracer:
    """Starts subprocesses under the filter, and tells `hear` of their operations on a thread.

    `hear` gets None for a subprocess or an operation that could not be traced.
    """

    def __init__(self, hear: Callable[[Operation | None], None]) -> None:
        self._hear = hear
        self._pid = os.getpid()
        machine = os.uname().machine
        architecture, self._seccomp = _PROCESSORS[machine]
        self._calls = {n: call for call in _CALLS if (n := getattr(call, machine)) is not None}
        self._program = _filter(architecture, self._calls)
        self._libc = ctypes.CDLL(None)
        self._listeners: set[int] = set()
        self._inbox, self._outbox = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        for end in (self._inbox, self._outbox):
            end.setblocking(True)  # In spite of `socket.setdefaulttimeout`.
        _thread.start_new_thread(self._serve, ())

    @property
    def has_processes(self) -> bool:
        return bool(self._listeners)

    def trace_this_thread(self) -> None:
        """Put the calling thread, and all that it starts, under the filter for good."""
        program = ctypes.create_string_buffer(self._program)
        header = struct.pack("HP", len(self._program) // 8, ctypes.addressof(program))
        numbers = (self._seccomp, _SET_FILTER, _NEW_LISTENER | _KEEP_SPECULATION)
        listener = self._libc.syscall(*map(ctypes.c_long, numbers), header)
        if listener < 0:  # A process can have one listener only, and a container may have it.
            self._outbox.send(b"!")
            return
        try:
            socket.send_fds(self._outbox, [b"."], [listener])
        finally:
            os.close(listener)

    def traced(self, start: Callable[..., int], *, returns_pid: bool) -> Callable[..., int]:
        """Wrap a function that starts a process, so that it runs on a filtered thread."""

        @functools.wraps(start)
        def wrapper(*arguments: Any, **options: Any) -> int:
            call = functools.partial(start, *arguments, **options)
            if os.getpid() != self._pid:  # A fork of the kernel is under the filter already.
                return call()
            outcome: SimpleQueue[int | BaseException] = SimpleQueue()
            _thread.start_new_thread(self._start, (call, returns_pid, outcome))
            if isinstance(result := outcome.get(), BaseException):
                raise result
            return result

        return wrapper

    def _start(
        self, call: Callable[[], int], returns_pid: bool, outcome: SimpleQueue[int | BaseException]
    ) -> None:
        try:
            with audit.suspended():
                self.trace_this_thread()
                result = call()
        except BaseException as error:
            outcome.put(error)
            return
        outcome.put(result)
        if returns_pid and sys.platform == "linux":
            # A process may ask to be killed when the thread that started it ends.
            with suppress(OSError):
                os.waitid(os.P_PID, result, os.WEXITED | os.WNOWAIT)

    def _serve(self) -> None:
        poll = select.poll()
        poll.register(self._inbox, select.POLLIN)
        with audit.suspended():
            while True:
                for descriptor, events in poll.poll():
                    if descriptor == self._inbox.fileno():
                        if events & select.POLLNVAL:  # A cell has closed all descriptors.
                            return
                        self._accept(poll)
                    elif events & select.POLLIN:
                        self._answer(descriptor)
                    elif events & (select.POLLHUP | select.POLLNVAL):  # Its processes have ended.
                        poll.unregister(descriptor)
                        self._listeners.discard(descriptor)
                        if events & select.POLLHUP:
                            os.close(descriptor)

    def _accept(self, poll: select.poll) -> None:
        listeners = socket.recv_fds(self._inbox, 1, 1)[1]
        if not listeners:
            self._hear(None)
        for listener in listeners:
            os.set_inheritable(listener, False)
            self._listeners.add(listener)
            poll.register(listener, select.POLLIN)

    def _answer(self, listener: int) -> None:
        request = ctypes.create_string_buffer(_NOTIFICATION.size)
        if self._libc.ioctl(listener, ctypes.c_ulong(_RECEIVE), request) != 0:
            return  # The process was interrupted or killed meanwhile.
        key, pid, number, *arguments = _NOTIFICATION.unpack(request.raw)
        try:
            if (operation := _operation(pid, self._calls[number], arguments)) is not None:
                self._hear(operation)
        except FileNotFoundError:
            pass  # The process is gone, or its call will fail on a closed descriptor.
        except Exception:  # Some programs, such as ssh, let nobody read their memory.
            self._hear(None)
        finally:
            answer = struct.pack("QqiI", key, 0, 0, _CONTINUE)
            self._libc.ioctl(listener, ctypes.c_ulong(_SEND), answer)


def _operation(pid: int, call: _Call, arguments: list[int]) -> Operation | None:
    """Read a paused call's arguments. None if it changes nothing."""
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        flags = os.O_WRONLY if call.flags is None else arguments[call.flags]
        if call is _OPENAT2:
            (flags,) = struct.unpack("Q", os.pread(memory, 8, arguments[2]))
        if not flags & audit.WRITE_FLAGS:
            return None
        paths = []
        for folder_at, name_at in call.paths:
            address = 0 if name_at is None else arguments[name_at]
            name = os.fsdecode(b"".join(_string(memory, address))) if address else ""
            if not os.path.isabs(name):
                folder = _AT_CWD if folder_at is None else ctypes.c_int(arguments[folder_at]).value
                link = "cwd" if folder == _AT_CWD else f"fd/{folder}"
                name = os.path.join(os.readlink(f"/proc/{pid}/{link}"), name)
            paths.append(name)
        return Operation(call.verb, paths, flags)
    finally:
        os.close(memory)


def _string(memory: int, address: int) -> Iterator[bytes]:
    """The pieces of a C string of at most a page, read so as not to touch a page beyond it."""
    for _ in range(2):
        piece = os.pread(memory, _PAGE - address % _PAGE, address)
        text, end, _rest = piece.partition(b"\0")
        yield text
        if end:
            return
        address += len(piece)
