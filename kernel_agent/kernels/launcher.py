"""Run a kernel under a supervisor that ends it, and all its descendants, when the host is gone.

This file runs as a script in the kernel's Python, and imports nothing of ours:

    launcher.py FOLDER ipykernel [OVERLAY]    a tuned ipykernel on FOLDER/kernel.json
    launcher.py FOLDER exec COMMAND...        any other kernel

Standard input is a pipe from the host. A byte on it asks for an interrupt, and its
end means that the host has closed the kernel or died. The supervisor is a process of its own, so
neither depends on the kernel's GIL.

Windows has no supervisor. There, ipykernel watches the host, and a job object ends the descendants.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

NO_IPYKERNEL = 86


def run_ipykernel(folder: str, overlay: list[str]) -> None:
    """Run ipykernel in this process, without the parts that slow its start."""
    sys.path += overlay  # Last, so that the environment's own packages win.
    gc.disable()
    # The debugger's import is half of a stock kernel's start-up.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    try:
        import inspect

        from ipykernel._version import __version__, version_info
        from ipykernel.kernelapp import IPKernelApp
    except ImportError:
        if overlay:
            raise
        sys.exit(NO_IPYKERNEL)
    if version_info < (6,):
        sys.exit(f"ipykernel {__version__} is too old. Upgrade it to 6 or later.")
    sys.argv = ["ipykernel_launcher"]
    app = IPKernelApp.instance()
    app.initialize(
        [
            f"--f={os.path.join(folder, 'kernel.json')}",
            "--HistoryManager.enabled=False",
            "--IPythonKernel._execute_sleep=0",  # We wait for idle, so a reply may come early.
        ]
    )
    del sys.modules["debugpy"]
    app.log.setLevel(app.log_level)  # Otherwise each debug record is built, and then dropped.
    # ipykernel works out this signature anew for each cell.
    run_cell = cast(Any, type(app.shell)).run_cell_async
    run_cell.__signature__ = inspect.signature(run_cell)
    _skip_search_for_children(app.kernel)
    output = _Output(app.iopub_thread)
    for stream in (sys.stdout, sys.stderr):
        output.skip_empty_flushes(stream)
    gc.freeze()
    gc.enable()
    app.start()


def _skip_search_for_children(kernel: Any) -> None:
    """At its exit, ipykernel imports psutil and reads of every process, to find its children."""
    search = getattr(kernel, "_process_children", None)
    if search is None or sys.platform != "linux":
        return

    def children() -> Any:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
        return search()

    kernel._process_children = children


class _Output:
    """Spares the kernel needless switches to its sending thread, which cost more than a short cell.

    ipykernel wakes that thread through a ZeroMQ socket, which can also block for good at shutdown.
    And it waits for that thread at each flush, though most flushes have nothing to send.
    """

    def __init__(self, sender: Any) -> None:
        self._sender = sender
        self._unfinished: list[None] = []
        """An item for each piece of work. Unlike a number, any thread can safely change it."""
        sender.schedule = self._schedule

    def _schedule(self, work: Callable[[], object]) -> None:
        if self._sender.thread.is_alive():
            self._unfinished.append(None)
            self._sender.io_loop.add_callback(self._run, work)
        else:  # The kernel is ending, or this is a fork of it.
            work()

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        finally:
            self._unfinished.pop()

    def skip_empty_flushes(self, stream: Any) -> None:
        write, flush = stream.write, stream.flush
        written = flushed = 0

        def counting_write(text: str) -> Any:
            nonlocal written
            try:
                return write(text)
            finally:
                written += 1

        def flush_if_needed() -> None:
            nonlocal flushed
            if (count := written) != flushed or self._unfinished:
                flush()
                flushed = count

        stream.write, stream.flush = counting_write, flush_if_needed


def _supervise(kernel: int, folder: str) -> int:
    # Imported after the fork, so that the kernel does not wait for it.
    sys.path.insert(0, os.path.dirname(__file__))
    supervisor = __import__("supervisor")
    del sys.path[0]
    return int(supervisor.supervise_kernel(kernel, folder))


def _end_descendants_with_us() -> None:
    """Join a new job object, whose processes Windows ends once this one has ended."""
    if sys.platform != "win32":
        return
    import ctypes
    import struct

    kernel32 = ctypes.WinDLL("kernel32")
    kernel32.CreateJobObjectW.restype = ctypes.c_void_p
    job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
    # A JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with the flags KILL_ON_JOB_CLOSE and BREAKAWAY_OK.
    limits = struct.pack("16xI", 0x2800).ljust(144 if sys.maxsize > 2**32 else 112, b"\0")
    kernel32.SetInformationJobObject(job, 9, limits, len(limits))
    kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(-1))  # -1 stands for this process.


def _run_as_child(command: list[str]) -> None:
    """Stand in for `exec`, which on Windows starts another process and ends this one."""
    import shutil
    import subprocess

    program = shutil.which(command[0]) or command[0]  # Windows itself finds only an `.exe`.
    # The kernel inherits the handles through which the host interrupts it.
    os._exit(subprocess.call([program, *command[1:]], close_fds=False) % 256)


def main() -> None:
    folder, mode, *rest = sys.argv[1:]
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # Our own folder.
    if sys.platform == "win32":
        _end_descendants_with_us()
        if mode == "exec":
            _run_as_child(rest)
    else:
        kernel = os.fork()
        if kernel:
            with suppress(OSError):
                os.setpgid(kernel, kernel)
            os._exit(_supervise(kernel, folder))
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # When memory runs out, the system should end the kernel and not the host.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("500")
    if mode == "exec":
        os.execvp(rest[0], rest)
    run_ipykernel(folder, rest)


if __name__ == "__main__":
    main()
