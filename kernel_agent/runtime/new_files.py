"""Let a cell make thousands of files without a full check of each.

Once the subscribers to audit events have accepted a folder, they hear of its new files in batches,
after the fact. Each file is still seen to be new, and its folder to be the same one.
"""

from __future__ import annotations

import os
import sys
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from typing import Any, NamedTuple, Optional

_MAX_WAITING = 1_000
_OFFER_EVERY = 10
"""A folder is offered at every tenth file, so that a few files or a refusal cost little."""
_KIND = os.O_CREAT | os.O_APPEND
# Where the system lacks this call, it answers that no file exists.
_CAN_TELL = sys.platform != "win32" and os.access("/", os.F_OK, follow_symlinks=False)

Accept = Callable[[str], Optional[set[str]]]
"""Given a folder, the names in it that always need a full check. None if all of them do."""


class _Folder(NamedTuple):
    path: str
    inode: int
    device: int
    exceptions: set[str]


_folders: dict[tuple[int, str], _Folder] = {}
"""The accepted folders, by thread and by the way in which the cell spells them."""
_offers: Counter[tuple[int, str]] = Counter()
waiting: deque[str] = deque()
"""The real paths of the new files of which the subscribers have not heard."""


def add(given: Any, mode: Any, flags: int) -> bool:
    """Add the file of an `open` event to the batch, if it is new and its folder is accepted."""
    if type(given) is not str or flags & _KIND != os.O_CREAT or len(waiting) >= _MAX_WAITING:
        return False
    spelled, slash, name = given.rpartition("/")
    folder = _folders.get((get_ident(), spelled + slash))
    if folder is None or name.lower() in folder.exceptions:
        return False
    try:
        if os.access(given, os.F_OK, follow_symlinks=False):
            return False
        now = os.stat(spelled + slash or ".")
    except (OSError, ValueError):
        return False
    if now.st_ino != folder.inode or now.st_dev != folder.device:
        return False
    waiting.append(folder.path + name)
    return True


def offer(given: Any, flags: int, accept: Accept) -> None:
    """Offer the folder of a file that is about to be made, and has passed its full check."""
    if not _CAN_TELL or type(given) is not str or flags & _KIND != os.O_CREAT:
        return
    spelled = given[: given.rfind("/") + 1]
    key = get_ident(), spelled
    _offers[key] += 1
    if _offers[key] % _OFFER_EVERY or key in _folders:
        return
    with suppress(OSError):
        path, found = os.path.realpath(spelled), os.stat(spelled or ".")
        # Behind a link, a file has two paths, and the subscribers want both.
        if path == os.path.abspath(spelled):
            path = os.path.join(path, "")
            if (exceptions := accept(path)) is not None:
                _folders[key] = _Folder(path, found.st_ino, found.st_dev, exceptions)


def take() -> list[str]:
    """Empty the batch. Other threads may be adding to it, or taking from it."""
    paths = []
    with suppress(IndexError):
        for _ in range(len(waiting)):
            paths.append(waiting.popleft())
    return paths


def forget_folders() -> None:
    _folders.clear()
    _offers.clear()
