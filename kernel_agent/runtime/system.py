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
