"""Watch a kernel or a server, and end it and all its descendants when the host is gone.

This file runs in the kernel's Python too, and imports nothing of ours. The launcher imports it for
a kernel. For a server, which needs its standard input and output, it runs as a script:

    supervisor.py HOST_PID COMMAND...
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_SERVER_GRACE_SECONDS = 1.0
_SPARED_NAME = b"kernel-save"
"""A process that saves a checkpoint (see runtime/forking.py). It has a time limit of its own."""


class Supervisor:
    """Makes this process wait for a child, and end whatever that child leaves behind."""

    def __init__(self) -> None:
        self.adopts_orphans = False
        self.got_sigterm = False
        self.child_code: int | None = None
        if sys.platform == "linux" and os.path.exists("/proc/self"):
            with suppress(ImportError, OSError, AttributeError):
                import ctypes

                # Orphans become our children, even those that left the child's process group.
                failed = ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
                self.adopts_orphans = not failed
        # Python writes the number of each signal to this pipe, which wakes `wait`.
        self._signals, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def is_running(self, child: int) -> bool:
        """Reap the children that have exited, and tell whether this one still runs."""
        while self.child_code is None:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return True
            if pid == child:
                self.child_code = os.waitstatus_to_exitcode(status)
        return False

    def wait(self, *descriptors: int, timeout: float | None = None) -> list[int]:
        """Wait for a signal, for input or for the timeout. Returns the readable descriptors."""
        ready = select.select([self._signals, *descriptors], [], [], timeout)[0]
        if self._signals in ready and signal.SIGTERM in os.read(self._signals, 512):
            self.got_sigterm = True
        return ready

    def kill_descendants(self) -> None:
        """Kill our children, and then the orphans that they leave to us, until none is left."""
        while _kill_children():
            os.wait()

    def exit_code(self) -> int:
        """The child's exit code, as a shell reports it."""
        code = self.child_code or 0
        return code if code >= 0 else 128 - code


def _kill_children() -> bool:
    """Kill each child that /proc lists. Returns whether there is one to reap."""
    killed = False
    with suppress(OSError):
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
                name, _, fields = stat.read().partition(b"(")[2].rpartition(b")")
                if int(fields.split()[1]) == os.getpid() and name != _SPARED_NAME:
                    os.kill(int(pid), signal.SIGKILL)
                    killed = True
    return killed


def supervise_kernel(kernel: int, folder: str) -> int:
    """Pass interrupts on until the kernel or the host is gone, then clean up. Returns a code."""
    supervisor = Supervisor()
    while supervisor.is_running(kernel) and not supervisor.got_sigterm:
        if 0 in supervisor.wait(0):
            if not os.read(0, 1):
                break
            with suppress(OSError):
                os.killpg(kernel, signal.SIGINT)
    with suppress(OSError):
        os.killpg(kernel, signal.SIGKILL)
        os.waitpid(kernel, 0)
    supervisor.kill_descendants()
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    return supervisor.exit_code()


def supervise_server(host: int, command: list[str]) -> int:
    """Run a server until it or the host is gone, then clean up. Returns an exit code."""
    import subprocess

    # The server shares our process group, so that whoever kills that group kills both.
    with suppress(OSError):  # We lead a group already.
        os.setpgid(0, 0)
    supervisor = Supervisor()
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        _report(f"Cannot run {command[0]!r}: {error.strerror}.")
        return 127
    os.close(0)  # The host's pipes must close when the server exits.
    os.close(1)
    while supervisor.is_running(server.pid) and not supervisor.got_sigterm and os.getppid() == host:
        supervisor.wait(timeout=0.2)
    os.killpg(0, signal.SIGTERM)
    deadline = time.monotonic() + _SERVER_GRACE_SECONDS
    while supervisor.is_running(server.pid) and (left := deadline - time.monotonic()) > 0:
        supervisor.wait(timeout=left)
    if (code := supervisor.child_code) is None:
        supervisor.child_code = -signal.SIGKILL
    else:
        _report(f"(exit code {code})" if code >= 0 else f"(ended by signal {-code})")
    supervisor.kill_descendants()
    if not supervisor.adopts_orphans:
        os.killpg(0, signal.SIGKILL)  # The only way left to reach them. It kills us too.
    return supervisor.exit_code()


def _report(text: str) -> None:
    with suppress(OSError):  # The host may be gone.
        os.write(2, f"{text}\n".encode(errors="replace"))


if __name__ == "__main__":
    os._exit(supervise_server(int(sys.argv[1]), sys.argv[2:]))
