"""Clip a cell's output before it is sent, so that a flood never reaches the host."""

from __future__ import annotations

import os
import select
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from .cell import Cell

_TAIL = 50_000
_MESSAGE_COST = 500
"""Counted for each display, so that endless empty ones also reach the limit."""


class _Stream:
    """Passes text on while the budget lasts. After that it keeps the tail, for the cell's end."""

    def __init__(self, stream: Any, budget: _Budget) -> None:
        self.stream = stream
        self.send = stream.write
        self.budget = budget
        self.tail: deque[str] = deque()
        self.tail_size = 0
        self.dropped = 0
        self.lock = threading.RLock()
        self.open = True

    def write(self, text: str) -> Any:
        budget = self.budget
        if not self.open or not isinstance(text, str):
            return self.send(text)
        if len(text) <= budget.stream_left and not self.tail_size:
            budget.stream_left -= len(text)
            return self.send(text)
        with self.lock:
            rest = text
            if budget.stream_left > 0 and not self.tail_size:
                self.send(text[: budget.stream_left])
                rest, budget.stream_left = text[budget.stream_left :], 0
            kept = rest[-budget.tail :]
            self.dropped += len(rest) - len(kept)
            self.tail.append(kept)
            self.tail_size += len(kept)
            while self.tail_size - len(self.tail[0]) >= budget.tail:
                gone = len(self.tail.popleft())
                self.tail_size -= gone
                self.dropped += gone
        return len(text)

    def release(self) -> None:
        """Send the tail, after a note of how much was dropped."""
        with self.lock:
            if self.dropped:
                self.send(_omission_note(self.dropped))
            if self.tail_size:
                self.send("".join(self.tail))
            self.tail.clear()
            self.tail_size = self.dropped = 0


class _Budget:
    """How much more a cell may print and display. It filters the messages that the kernel sends."""

    def __init__(self, cell: Cell, limits: dict[str, int]) -> None:
        self.limits = limits
        self.tail = max(1, min(_TAIL, limits["stream"] // 20))
        self.refill()
        self.dropped_displays = 0
        self.streams = [_Stream(stream, self) for stream in (sys.stdout, sys.stderr)]
        self.session = cell.shell.kernel.session
        self.send_message = self.session.send

    def refill(self) -> None:
        # Room is left for both streams' tails, so that the host has nothing more to cut.
        self.stream_left = self.limits["stream"] - 5 * self.tail
        self.displays_left = self.limits["display"]

    def send(self, socket: Any, message: Any, content: Any = None, *args: Any, **kw: Any) -> Any:
        kind, body = message, content
        if isinstance(message, dict):
            kind, body = message["header"]["msg_type"], message["content"]
        if kind == "clear_output":
            self.refill()
            for stream in self.streams:
                stream.tail.clear()
                stream.tail_size = stream.dropped = 0
        elif kind in ("display_data", "execute_result", "update_display_data"):
            size = self._shrink(body)
            if kind == "display_data":
                if size + _MESSAGE_COST > self.displays_left:
                    self.dropped_displays += 1
                    return None
                self.displays_left -= size + _MESSAGE_COST
        elif kind == "error":
            shorten_error(body)
        return self.send_message(socket, message, content, *args, **kw)

    def _shrink(self, content: dict[str, Any]) -> int:
        """Cut or drop each oversized form of one output. Returns the size of the rest."""
        if not isinstance(content.get("data"), dict):
            return 0
        kept, total = {}, 0
        for mime, value in content["data"].items():
            size = len(value if isinstance(value, (str, bytes)) else str(value))
            if mime == "text/plain" and isinstance(value, str):
                value = _shorten(value, self.limits["stream"] - 200)
                size = len(value)
            elif size > self.limits["item"]:
                sys.stderr.write(
                    f"[An output of type {mime} was too big to keep: {size:,} bytes]\n"
                )
                continue
            kept[mime] = value
            total += size
        content["data"] = kept
        return total


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = max(1, limit // 2)
    return text[:half] + _omission_note(len(text) - 2 * half) + text[-half:]


def _omission_note(characters: int) -> str:
    return f"\n[... {characters:,} characters were not kept ...]\n"


def shorten_error(content: dict[str, Any]) -> None:
    content["evalue"] = _shorten(str(content.get("evalue", "")), _TAIL)
    content["traceback"] = [_shorten(str(line), _TAIL) for line in content.get("traceback") or ()]


_kernel_streams: dict[str, Any] = {}
"""The kernel's own `stdout` and `stderr`, which a cell may replace."""
_replaced: set[str] = set()
"""Those of them that were already replaced when the cell began."""
_used_when_idle: dict[int, int] = {}
"""The CPU time of each forwarding thread when it last waited. Most never run again."""


def reaches_host(stream: Any) -> bool:
    """Whether what is written to a standard stream is known to become a cell's output."""
    is_forwarded = getattr(_kernel_streams.get("stdout"), "_fid", None) is not None
    return hasattr(stream, "set_parent") or (stream is sys.__stdout__ and is_forwarded)


def _follow_kernel_streams(cell: Cell) -> None:
    """The kernel tells only the current streams which cell is running.

    After `sys.stdout = sys.__stdout__` its own stream still forwards what is printed, but would
    send it to an earlier cell.
    """
    for name in ("stdout", "stderr"):
        if hasattr(stream := getattr(sys, name), "pub_thread"):
            _kernel_streams[name] = stream
        elif name in _kernel_streams:
            _kernel_streams[name].set_parent(cell.request)
            _replaced.add(name)


def _flush_replaced_streams() -> None:
    for name, stream in _kernel_streams.items():
        if name in _replaced or getattr(sys, name) is not stream:
            with suppress(AttributeError, OSError, ValueError):
                getattr(sys, f"__{name}__").flush()
                _await_descriptor_output()
                time.sleep(0.02)  # Only Linux tells when the thread has passed the text on.
                stream.flush()
    _replaced.clear()


def _await_descriptor_output() -> None:
    """Wait briefly for what C code and subprocesses printed, which a thread forwards."""
    deadline = time.monotonic() + 0.5
    while any(map(_is_forwarding, _kernel_streams.values())) and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_forwarding(stream: Any) -> bool:
    """Whether there is text in a stream's pipe, or its thread is still passing some on."""
    if (pipe := getattr(stream, "_fid", None)) is None or os.name != "posix":
        return False
    if select.select([pipe], [], [], 0)[0]:
        return True
    if sys.platform != "linux":
        return False
    try:
        thread = stream.watch_fd_thread.native_id
        used = time.clock_gettime_ns(~thread << 3 | 6)  # Linux's clock of that thread's CPU time.
        if used == _used_when_idle.get(thread):
            return False
        with open(f"/proc/self/task/{thread}/syscall", "rb", 0) as file:
            first_argument = file.read(200).split()[1:2]
    except (AttributeError, OSError):
        return False
    if first_argument != [b"%#x" % pipe]:  # It has finished once it waits to read again.
        return True
    _used_when_idle[thread] = used
    return False


_budget: _Budget


def before(cell: Cell, limits: dict[str, int]) -> None:
    global _budget
    _follow_kernel_streams(cell)
    _budget = _Budget(cell, limits)
    for stream in _budget.streams:
        cell.patch(stream.stream, "write", stream.write)
    cell.patch(_budget.session, "send", _budget.send)

    # The reply repeats the error, and is built after the cell has ended.
    kernel, finish = cell.shell.kernel, cell.shell.kernel.finish_metadata

    def finish_once(parent: Any, metadata: Any, reply: dict[str, Any]) -> Any:
        kernel.finish_metadata = finish
        if reply.get("status") == "error":
            shorten_error(reply)
        return finish(parent, metadata, reply)

    kernel.finish_metadata = finish_once


def after(cell: Cell, limits: dict[str, int]) -> None:
    _await_descriptor_output()
    for stream in _budget.streams:
        stream.open = False  # A logging handler may hold on to our `write`.
        stream.release()
    _flush_replaced_streams()
    if _budget.dropped_displays:
        sys.stderr.write(f"[{_budget.dropped_displays:,} more displays were not kept]\n")
