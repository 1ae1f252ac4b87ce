"""Bound the memory that the frozen copies hold, by dropping the oldest.

A copy costs nothing at first. It comes to hold each page that the kernel later writes to or frees,
and Python writes to an object's page whenever it only uses the object.
"""

from __future__ import annotations

import os
import select
import time
from contextlib import suppress

from .. import audit
from .snapshot import Snapshot

_RECENT_TURNS = 2
_SHARE_WITH_OLDER_TURNS = 0.25
"""Older turns are kept only while all the copies hold less than this share of the limit."""
_PAUSE_FACTOR = 100
"""Between cells, measuring takes at most a hundredth of the time."""
_SHORTEST_PAUSE = 1.0
_DROPPED = "its copy was dropped, by undo.max_memory"


class Limit:
    """Keeps the copies within `most_bytes`, and within what the machine can spare."""

    def __init__(self) -> None:
        self.most_bytes: int | None = None
        self._next_time = 0.0

    def is_due(self) -> bool:
        return self.most_bytes is not None and time.monotonic() > self._next_time

    def enforce(self, turns: list[list[Snapshot]]) -> None:
        """Drop copies until the rest fit. The snapshots are given by turn, oldest first."""
        assert self.most_bytes is not None
        started = time.monotonic()
        recent = {snapshot for turn in turns[-_RECENT_TURNS:] for snapshot in turn}
        snapshots = list(dict.fromkeys(each for turn in turns for each in turn if each.has_copy))
        with audit.suspended():
            while snapshots:
                share = 1 if snapshots[0] in recent else _SHARE_WITH_OLDER_TURNS
                if _fit(snapshots, self.most_bytes * share):
                    break
                _drop(snapshots.pop(0))
        now = time.monotonic()
        self._next_time = now + max(_SHORTEST_PAUSE, (now - started) * _PAUSE_FACTOR)


def _fit(snapshots: list[Snapshot], limit: float) -> bool:
    """The copies may also hold no more than is still free, so that they never take the last."""
    limit = min(limit, _sizes("/proc/meminfo").get("MemAvailable", limit))
    return sum(snapshot.size for snapshot in snapshots) <= limit or _held(snapshots) <= limit


def _held(snapshots: list[Snapshot]) -> int:
    """The bytes that the copies hold and the kernel does not, counting each page once."""
    pids = (os.getpid(), *(snapshot.frozen().pid for snapshot in snapshots))
    sizes = [_sizes(f"/proc/{pid}/smaps_rollup") for pid in pids]
    # A page's proportional shares add up to its size, over all the processes that map it.
    shares = sum(size.get("Pss_Anon", size.get("Pss", 0)) for size in sizes)
    return shares - sizes[0].get("Anonymous", 0)


def _drop(snapshot: Snapshot) -> None:
    """End a copy and wait for that, since it would count in the shares of the others' pages."""
    try:
        process = os.pidfd_open(snapshot.frozen().pid)
    except (AttributeError, OSError):
        snapshot.drop_copy(_DROPPED)
        return
    snapshot.drop_copy(_DROPPED)
    ended = select.poll()
    ended.register(process, select.POLLIN)
    ended.poll(2000)
    os.close(process)


def _sizes(path: str) -> dict[str, int]:
    with suppress(OSError), open(path, encoding="ascii") as file:
        lines = (line.split() for line in file if line.endswith(" kB\n"))
        return {name.rstrip(":"): int(kilobytes) * 1024 for name, kilobytes, _ in lines}
    return {}
