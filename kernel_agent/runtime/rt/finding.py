"""List files and search their text."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from . import git, prefilter
from .results import Rows
from .textfiles import StrPath, TextFile, split_lines

_SKIPPED = {"__pycache__", "node_modules", ".ipynb_checkpoints"}
_SESSION_SIDE_FILE = re.compile(r"\..*\.ipynb\.(lock|journal|tmp)")
_LEADING_FOLDERS = re.compile(r"(\.\.?|~|[A-Za-z]:)?/([^*?\[{]*/)?")
"""The plain folders that open a glob such as `../data/*.csv`, which no relative path matches."""
_PREFILTER_ABOVE = 50
"""Python searches this many files in the time that it takes to start another program."""


class Match(NamedTuple):
    """A line that `rt.search` found."""

    path: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text[:300]}"


def _walk(root: str) -> Iterator[str]:
    """Yield the files under `root`, without hidden folders and virtual environments."""
    for folder, folders, names in os.walk(root):
        if "pyvenv.cfg" in names and folder != root:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in _SKIPPED and name[0] != "."]
        for name in names:
            yield os.path.normpath(os.path.join(folder, name))


def _known_to_git(root: str) -> Iterator[str]:
    """Tracked files, and others that are not ignored. If git knows none here, all of them."""
    listing = git.output("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root)
    names = set(git.names(listing or b"")) - {"./"}
    if not names:
        yield from _walk(root)
    for name in names:
        file = os.path.normpath(os.path.join(root, name))
        if _SKIPPED.intersection(name.split("/")):
            continue
        if os.path.isfile(file):
            yield file
        elif os.path.isdir(file) and not os.path.islink(file):  # A repository within this one.
            yield from _known_to_git(file)


def is_session(file: str) -> bool:
    """Whether a file is a session's notebook, or its lock, journal or temporary file.

    Searches skip these, because they repeat all that the cells said, including the search.
    """
    if not file.endswith(".ipynb") or not os.path.isfile(file):
        return bool(_SESSION_SIDE_FILE.fullmatch(os.path.basename(file)))
    try:
        with open(file, "rb") as reader:
            return b'"role": "setup"' in reader.read(2000)
    except OSError:
        return False


def _expand_braces(glob: str) -> list[str]:
    """`*.{py,md}` stands for `*.py` and `*.md`, as in a shell."""
    if (found := re.search(r"\{([^{}]*,[^{}]*)\}", glob)) is None:
        return [glob]
    start, end = glob[: found.start()], glob[found.end() :]
    return [one for part in found[1].split(",") for one in _expand_braces(start + part + end)]


def files(glob: str = "*", path: StrPath = ".", *, ignored: bool = False) -> Rows:
    """List the files under `path` whose name or relative path matches `glob`.

    What git ignores is left out, unless `ignored` is set or nothing else matches.
    """
    root, glob = os.path.expanduser(path), os.fspath(glob)
    if os.path.isdir(glob):
        glob, root = "*", glob
    elif lead := _LEADING_FOLDERS.match(glob):
        glob, root = glob[lead.end() :], os.path.join(root, os.path.expanduser(lead[0]))
    if os.path.isfile(root):
        return Rows([root])
    if not os.path.isdir(root):
        raise FileNotFoundError(f"There is no folder {root} in {os.getcwd()}.")
    forms = {
        form for one in (glob, *_expand_braces(glob)) for form in (one, one.replace("**/", ""))
    }
    regex = re.compile("|".join(map(fnmatch.translate, forms)))
    base = os.path.normpath(root)
    prefix_length = 0 if base == "." else len(os.path.join(base, ""))

    def matches(file: str) -> object:
        name, relative = os.path.basename(file), file[prefix_length:].replace(os.sep, "/")
        return (regex.match(name) or regex.match(relative)) and not _SESSION_SIDE_FILE.fullmatch(
            name
        )

    found = set(filter(matches, _known_to_git(root)))
    if ignored or not found:  # Data files are often ignored by git, yet are what is wanted.
        found.update(filter(matches, _walk(root)))
    return Rows(sorted(found))


def search(
    pattern: str,
    path: StrPath = ".",
    glob: str = "*",
    ignore_case: bool = False,
    *,
    ignored: bool = False,
) -> Rows:
    """Find the lines that match a regular expression. Each result has path, line and text.

    It searches the text files that rt.files(glob, path, ignored=ignored) lists, but sessions'
    notebooks only if `path` or `glob` names .ipynb.
    """
    regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    listed = files(glob, path, ignored=ignored)
    if ".ipynb" not in f"{path} {glob}":
        listed = Rows(file for file in listed if not is_session(file))
    ruled_out = (
        prefilter.ruled_out(regex, os.path.expanduser(path))
        if len(listed) > _PREFILTER_ABOVE
        else set()
    )
    return Rows(
        Match(file, number, line)
        for file in listed
        if file not in ruled_out
        for number, line in enumerate(_lines(file), 1)
        if regex.search(line)
    )


def _lines(file: str) -> list[str]:
    """Return a text file's lines, or none for a binary or unreadable file."""
    try:
        if not os.path.isfile(file):
            return []
        with open(file, "rb") as reader:
            start = reader.read(8192)
        if b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")):
            return []  # Without reading the rest of what may be gigabytes.
        return [line.rstrip("\n") for line in split_lines(TextFile.load(file).text)]
    except (OSError, ValueError):
        return []
