"""Save a checkpoint from a frozen copy of the kernel, or from the kernel if it cannot fork.

A local copy writes to a named pipe of the host's, and needs nothing more from the kernel. In any
other case the host fetches the bytes with `read`.
"""

from __future__ import annotations

import base64
import io
import json
import mmap
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from .. import cell, fork_jobs, forking
from ..variables.history import latest_copy
from . import groups, pickling

_MANY_ITEMS = 100_000
_DATA_PACKAGES = ("numpy", "pandas", "polars", "pyarrow")
_PIECE_BYTES = 1 << 20
_PAUSE_SECONDS = 0.2
"""A large save begins this late, which leaves the CPU to an exit or a prompt that comes at once."""


class _Save:
    """A save that the host has started."""

    def __init__(self, source: forking.Job | io.BytesIO, facts: dict[str, Any]) -> None:
        self.source, self.facts = source, facts
        self.last: tuple[int, str] | None = None
        """The last piece and its offset, since the host asks again after a dropped connection."""


_saves: dict[str, _Save] = {}


def start(
    name: str, pipe: str | None, max_value: int, max_all: int, seconds: float, may_block: bool
) -> dict[str, Any] | None:
    """Start a save. Returns `ran`, `is_large`, `is_forked`, and `is_piped`: if it goes to `pipe`.

    Returns None if large data would have to be pickled in the kernel itself, and it may not block.
    """
    if name in _saves:
        return _saves[name].facts
    facts = {"ran": dict(cell.ran()), "is_large": _has_large_data(), "is_piped": False}
    facts["is_forked"] = forking.available()
    if not facts["is_forked"]:
        if facts["is_large"] and not may_block:
            return None
        pieces = groups.Packer(max_value, max_all).stream(time.monotonic() + seconds / 2, id)
        _saves[name] = _Save(io.BytesIO(b"".join(pieces)), facts)
        return facts
    # Undo has usually just frozen a copy, and a second would hold up the kernel as long again.
    borrowed = latest_copy()
    with nullcontext(borrowed) if borrowed else forking.FrozenCopy() as copy:
        pause = _PAUSE_SECONDS if facts["is_large"] else 0
        limits = max_value, max_all, seconds
        job = copy.start(_save_in_copy, pickling.provided(), pipe, pause, *limits)
        # The job must have started before the copy is closed.
        facts["is_piped"] = job.read_within(1, seconds) == b"p"
    if facts["is_piped"]:
        job.close()
    else:
        _saves[name] = _Save(job, facts)
    return facts


def _has_large_data() -> bool:
    """Whether a save is likely to take long. None of the user's code runs to find out."""
    items = 0
    for value in list(cell.get_shell().user_ns.values()):
        is_container = type(value) in (list, tuple, dict, set, str, bytes, bytearray)
        if is_container or pickling.package_of(value) in _DATA_PACKAGES:
            with suppress(Exception):
                items += value.size if type(value).__name__ == "ndarray" else len(value)
    return items > _MANY_ITEMS


def read(name: str, offset: int, size: int) -> str | None:
    """The next bytes that are ready, as base64. None at the end."""
    save = _saves[name]
    if save.last is not None and save.last[0] == offset:
        return save.last[1]
    if isinstance(save.source, forking.Job):
        data = save.source.read_ready(size, 0.01)
    else:
        data = save.source.read(size) or None
    if not data:
        return None if data is None else ""
    save.last = offset, base64.b64encode(data).decode()
    return save.last[1]


def stop(name: str) -> None:
    if save := _saves.pop(name, None):
        save.source.close()


def _save_in_copy(
    pickler: str, pipe: str | None, pause: float, max_value: int, max_all: int, seconds: float
) -> Iterator[bytes]:
    """Yield one byte that says where the save goes, and then the save unless that is `pipe`."""
    pickling.provide(pickler)  # The copy may have been frozen before the host sent it.
    pieces = _pickle_in_forks(max_value, max_all, time.monotonic() + seconds)
    output = None
    if pipe is not None:
        with suppress(OSError):  # A kernel in a container may not see it.
            output = open(os.open(pipe, os.O_WRONLY), "wb")  # noqa: SIM115
    if output is None:
        yield b"-"
        yield from pieces
        return
    fork_jobs.outlive_kernel(seconds)
    yield b"p"
    time.sleep(pause)
    with output:
        try:
            first = next(pieces)
        except forking.CopyError as error:
            first = json.dumps({"error": str(error)}).encode() + b"\n"
        output.write(first)
        output.writelines(pieces)


def _pickle_in_forks(max_value: int, max_all: int, deadline: float) -> Iterator[bytes]:
    """Pickle the variables in a fork. If one hangs or crashes it, try again without that one."""
    packer = groups.Packer(max_value, max_all)
    current = memoryview(mmap.mmap(-1, 8)).cast("Q")  # Shared with the forks.
    failures: Counter[type] = Counter()
    while True:
        left = deadline - time.monotonic()
        work = partial(packer.stream, time.monotonic() + left / 2, partial(current.__setitem__, 0))
        try:
            job = fork_jobs.run_watched(work, left * 0.7)
            piece = job.read_within(_PIECE_BYTES, left)
            break
        except forking.CopyError as error:
            if current[0] not in packer.values:
                raise
            is_timeout = isinstance(error, forking.CopyTimeoutError)
            reason = str(error) if is_timeout else "saving it crashed"
            kind = type(packer.values[current[0]])
            packer.leave_out(current[0], reason)
            failures[kind] += 1
            if failures[kind] > 2 and kind.__module__ != "builtins":
                for key in [key for key, value in packer.values.items() if type(value) is kind]:
                    packer.leave_out(key, reason)
    while piece:
        yield piece
        piece = job.read_within(_PIECE_BYTES, left)
