"""Run a server, and end it and all that it started once it, or the host, is gone.

This is a script: `python tether.py HOST_PID COMMAND ...`. It leads a process group of its own.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_GRACE = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        with (
            suppress(OSError, ValueError, IndexError),
            open(f"/proc/{int(name)}/stat", "rb") as stat,
        ):
            state, parent = stat.read().rpartition(b")")[2].split()[:2]
            if int(parent) == os.getpid() and state != b"Z":
                found.append(int(name))
    return found


def _say(text: str) -> None:
    with suppress(OSError):  # The host may be gone.
        os.write(2, f"{text}\n".encode(errors="replace"))


def main(host: int, command: list[str]) -> None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            # A process that leaves the group, as a browser does, becomes our child when orphaned.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signalled = []
    signal.signal(signal.SIGTERM, lambda number, frame: signalled.append(number))
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        _say(f"Cannot run {command[0]!r}: {error.strerror}.")
        return
    os.close(0)  # The pipes must end when the server does.
    os.close(1)
    ended = threading.Event()

    def reap() -> None:
        while (child := os.wait())[0] != server.pid:
            pass
        code = os.waitstatus_to_exitcode(child[1])
        _say(f"(exit code {code})" if code >= 0 else f"(ended by signal {-code})")
        ended.set()

    threading.Thread(target=reap, daemon=True).start()
    while not ended.wait(0.2) and not signalled and os.getppid() == host:
        pass
    os.killpg(0, signal.SIGTERM)
    ended.wait(_GRACE)
    deadline = time.monotonic() + _GRACE
    while (children := _children()) and time.monotonic() < deadline:
        for pid in children:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
