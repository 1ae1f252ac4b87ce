"""The engine's own process: llama.cpp behind JSON lines on stdin and stdout.

llama.cpp prints, takes over SIGINT and may abort, so it stays out of the host's process. This
file runs as a script, and ends when its stdin does, however the host exited.
"""

import json
import os
import queue
import secrets
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import psutil  # type: ignore[import-untyped, unused-ignore]


class _Inbox(threading.Thread):
    """Requests from the host. Any newer line cancels the request that is running."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.lines: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run(self) -> None:
        for line in sys.stdin.buffer:
            self.lines.put(json.loads(line))
        os._exit(0)


def _cores() -> int:
    """The physical cores that we may use. With more threads than that, llama.cpp crawls."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, max(1, int(quota) // int(period)))
    return cores


def _load(path: str, context_window: int) -> Any:
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.n_ctx = context_window
    params.n_parallel = 1
    params.n_batch = params.n_ubatch = 64  # A cancellation is noticed between batches.
    params.cache_ram_mib = 1024
    params.warmup = False
    params.ui = False
    params.verbosity = 1
    params.reasoning_format = xllamacpp.common_reasoning_format.COMMON_REASONING_FORMAT_NONE
    # Threads with little to do mostly wait for each other, and for long on a busy machine.
    split = "-of-" in Path(path).name  # The first part says nothing of the whole size.
    threads = _cores() if split else min(_cores(), 1 + os.path.getsize(path) // 200_000_000)
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    # The engine insists on listening. It gets a key that nobody knows, and a Unix socket in the
    # working folder, which is private, and which the host deletes once the model has loaded.
    params.api_keys = [secrets.token_hex(32)]
    params.hostnames = ["engine.sock"]
    return xllamacpp.Server(params)


def _send(host: TextIO, inbox: _Inbox, number: int, chunk: Any) -> bool:
    """Send a chunk to the host. Returns whether the engine should stop generating."""
    print(json.dumps({"id": number, "chunk": chunk}), file=host, flush=True)
    return not inbox.lines.empty()


def main(path: str, context_window: str) -> None:
    host = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    inbox = _Inbox()
    inbox.start()
    server = _load(path, int(context_window))
    _send(host, inbox, 0, None)
    while True:
        request = inbox.lines.get()
        if request["body"] is not None and inbox.lines.empty():
            send = partial(_send, host, inbox, request["id"])
            try:
                server.handle_chat_completions(request["body"], send)
            except (RuntimeError, ValueError) as error:
                send({"error": {"message": str(error)}})
            send(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
