"""Find and read AGENTS.md files. The host runs this itself unless the kernel is remote."""

from __future__ import annotations

import os
from collections import deque
from itertools import islice

NAME = "AGENTS.md"
_MOST_BYTES = 100_000
_MOST_ENTRIES = 3_000
_SKIPPED = ("node_modules", "__pycache__", "site-packages")


def read(root: str, folders: list[str]) -> dict[str, str]:
    """The rules of those folders, which are relative to `root`, that have any."""
    found = {}
    inside = os.path.join(os.path.realpath(root), "")
    for folder in folders:
        path = os.path.realpath(os.path.join(root, folder, NAME))
        # A link in a stranger's repository must not send the model a key.
        if not (path.startswith(inside) and path.lower().endswith(".md") and os.path.isfile(path)):
            continue
        try:
            with open(path, "rb") as file:
                data = file.read(_MOST_BYTES)
        except OSError:
            continue
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        if text := data.decode(encoding, "replace").replace("\r\n", "\n").strip():
            found[folder] = text
    return found


def find(root: str) -> list[str]:
    """The folders under `root` that have rules, as far as a quick look reaches."""
    found, queue, left = [], deque([""]), _MOST_ENTRIES
    while queue and left > 0:
        folder = queue.popleft()
        path = os.path.join(root, folder)
        if folder and os.path.isfile(os.path.join(path, NAME)):
            found.append(folder)
        try:
            with os.scandir(path) as listing:
                entries = list(islice(listing, 300))
            names = sorted(e.name for e in entries if e.is_dir(follow_symlinks=False))
        except OSError:
            continue
        left -= len(entries) + 10
        if not any(entry.name == "pyvenv.cfg" for entry in entries):
            wanted = (name for name in names if name[0] != "." and name not in _SKIPPED)
            queue.extend(f"{folder}/{name}".lstrip("/") for name in wanted)
    return found
