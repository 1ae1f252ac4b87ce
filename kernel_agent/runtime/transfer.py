"""The kernel's end of an upload or a download. Files travel in pieces, as base64."""

from __future__ import annotations

import base64
import glob
import os


def write_piece(path: str, offset: int, data: str, last: bool) -> None:
    """The file appears under its own name only when it is whole."""
    partial = f"{path}.part"
    if offset and last and not os.path.exists(partial):
        return  # Sent again, after a dropped connection.
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(partial, "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(base64.b64decode(data))
    if last:
        os.replace(partial, path)


def read_piece(path: str, offset: int, size: int) -> str:
    with open(path, "rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(size)).decode()


def matching(pattern: str) -> list[str]:
    """The files that a name, a folder or a glob stands for."""
    found = []
    for path in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        if os.path.isfile(path):
            found.append(path)
        found += [os.path.join(top, name) for top, _, names in os.walk(path) for name in names]
    return sorted({os.path.normpath(path).replace(os.sep, "/") for path in found})
