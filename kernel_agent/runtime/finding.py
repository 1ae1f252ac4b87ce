"""List files and search their text."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from .results import Rows
from .textfiles import StrPath, TextFile, split_lines

_SKIPPED = {"__pycache__", "node_modules"}


class Match(NamedTuple):
    path: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text[:300]}"


def _walk(root: str) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        if "pyvenv.cfg" in names and folder != root:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in _SKIPPED and name[0] != "."]
        for name in names:
            yield os.path.normpath(os.path.join(folder, name))


def files(glob: str = "*", path: StrPath = ".") -> Rows:
    """List the files under `path` whose name or relative path matches `glob`."""
    root = os.path.expanduser(path)
    if os.path.isdir(glob):
        glob, root = "*", glob
    if os.path.isfile(root):
        return Rows([root])
    if not os.path.isdir(root):
        raise FileNotFoundError(f"There is no folder {root} in {os.getcwd()}.")
    patterns = {glob, glob.replace("**/", "")}
    return Rows(
        file
        for file in sorted(_walk(root))
        if any(
            fnmatch.fnmatch(name, pattern)
            for name in (os.path.basename(file), os.path.relpath(file, root))
            for pattern in patterns
        )
    )


def search(pattern: str, path: StrPath = ".", glob: str = "*", ignore_case: bool = False) -> Rows:
    """Find the lines that match a regular expression. Each result has path, line and text."""
    regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    found = Rows()
    for file in files(glob, path):
        try:
            lines = split_lines(TextFile.load(file).text) if os.path.isfile(file) else []
        except (OSError, ValueError):
            continue
        found.extend(
            Match(file, number, line.rstrip("\n"))
            for number, line in enumerate(lines, 1)
            if regex.search(line)
        )
    return found
