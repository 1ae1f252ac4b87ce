"""Calls that only POSIX has, each with a fallback for Windows. The host uses these too."""

from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def signal_group(leader: int, name: str) -> None:
    """Signal a process that leads a group, and all in it. Windows can only end the leader."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, getattr(signal, name))


def has_children() -> bool:
    """Whether this process has a child that it has not waited for. Only Linux tells."""
    if sys.platform != "linux":
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def children_usage() -> object:
    """A value that changes whenever a child has ended and been waited for."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN)


def allow_stack(size: int) -> None:
    """Let this process's stack grow to `size` bytes, if the system allows that."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            _, most = resource.getrlimit(resource.RLIMIT_STACK)
            resource.setrlimit(resource.RLIMIT_STACK, (size, most))


def is_private(status: os.stat_result) -> bool:
    """Whether a file is this user's alone. On Windows, the profile's permissions see to that."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


def probe_socket(path: str) -> None:
    """Connect to a Unix socket, and raise OSError if nothing listens there."""
    if sys.platform == "win32":
        raise OSError("Python has no Unix sockets on Windows.")
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def open_folder(path: str) -> int | None:
    """A descriptor of a folder, for `try_lock`. Windows has none."""
    return None if sys.platform == "win32" else os.open(path, os.O_RDONLY)


def try_lock(descriptor: int | None, *, shared: bool) -> bool:
    """Take or convert a lock without waiting. It lasts while any process has the descriptor."""
    if sys.platform == "win32" or descriptor is None:
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # Some network file systems cannot lock a folder.
        pass
    return True


def make_named_pipe(path: str) -> int | None:
    """Make a named pipe and open it for reading, without waiting for a writer. None in Windows."""
    if sys.platform == "win32":
        return None
    os.mkfifo(path, 0o600)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    os.set_blocking(descriptor, True)
    return descriptor


@contextmanager
def preserve_terminal(*, echo: bool = True) -> Iterator[None]:
    """Restore the terminal's settings afterwards. Windows' console is left alone."""
    if sys.platform == "win32" or sys.stdin is None or not sys.stdin.isatty():
        yield
        return
    import termios

    before = termios.tcgetattr(sys.stdin)
    if not echo:
        quiet = [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
        termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        # Setting them from a background job would stop it, so only when there is a need.
        with suppress(termios.error):
            if termios.tcgetattr(sys.stdin) != before:
                termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
