"""Decide who made each change to a file that came while a cell ran.

The evidence is the kernel's, from `runtime/effects/writers.py`. A change is taken back only on
positive evidence that the cell made it. Where the writer can't be known, undo names the file.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import Any

from kernel_agent.features.undo.open_files import main_file
from kernel_agent.runtime.effects.watching import UNSTAMPED, Changes
from kernel_agent.runtime.stamps import Stamp, is_folder

_MAX_SCRIPTS, _MAX_SCRIPT_BYTES = 10, 200_000
_SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".js", ".ts", ".rb", ".pl", ".jl", ".sql")


class Writer(Enum):
    """Who made a change, from the most evidence for the cell to the least."""

    CELL = auto()
    PROBABLY_CELL = auto()
    """The cell names the file, and not as an input. It is taken back, with a warning."""
    BOTH = auto()
    """The cell wrote it, and so did another program. It is left and named."""
    POSSIBLY_CELL = auto()
    """It is left and named. The cell's record lists it, since a re-run may need that cell."""
    UNKNOWN = auto()
    """It is left and named, and nothing points to the cell."""
    OTHER = auto()


def words_of(code: str) -> set[str]:
    """The words and quoted texts of some code, any of which may be a path."""
    return {*re.findall(r"[\w./-]+", code), *_quoted(code)}


def _quoted(code: str) -> list[str]:
    return re.findall(r"""(?=["']([^"'\n]{1,300})["'])""", code)


def _file_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def parents(path: str) -> Iterator[str]:
    """The folders of a relative path, the innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def _differs(one: Stamp | None, listed: list[int] | None) -> bool:
    """Compare a stamp with one of the kernel's. A new hard link changes the ctime alone."""
    if one is None or listed is None:
        return (one is None) != (listed is None)
    other = Stamp(*listed)
    if one == other or one is UNSTAMPED:
        return False
    return one._replace(ctime=0) != other._replace(ctime=0)


def by_calls(changes: Changes, calls: str) -> dict[str, Writer]:
    """Who changed each path while another agent ran, going by the tool calls that it reported."""
    if calls:
        names = set(map(_file_name, words_of(calls)))
        own = {path for path in changes if _file_name(path) in names}
    else:
        own = {path for path in changes if not path.endswith(".ipynb")}
    own |= {parent for path in own for parent in parents(path)}
    return {path: Writer.PROBABLY_CELL if path in own else Writer.UNKNOWN for path in changes}


class Evidence:
    """What is known of one cell. If the kernel died, that is only its code.

    `may_be_input` tells whether any process may have read a path while the cell ran.
    """

    def __init__(
        self, report: str | None, root: str, code: str, may_be_input: Callable[[str], bool]
    ) -> None:
        found: dict[str, Any] = json.loads(report) if report else {}
        self.appended: set[str] = set(found.get("appended", ()))
        self.reads: list[str] | None = found.get("reads")
        """All the files that the kernel read. None if unknown, or if it had child processes."""
        self.buffered: list[str] = found.get("buffered", [])
        self.read_only_programs: list[str] = found.get("read_only_programs", [])
        self.backups: dict[str, Any] | None = found.get("backups")
        self.kernel: str | None = found.get("kernel")
        self._root, self._code, self._may_be_input = root, code, may_be_input
        self._origins = {origin: set(paths) for origin, paths in found.get("origins", {}).items()}
        self._moved: dict[str, str] = found.get("moved", {})
        self._made: dict[str, str] = found.get("made", {})
        self._unwatched = tuple(found.get("unwatched", [""]))
        self._audited: set[str] = set(found.get("audited", ()))
        self._renamed: set[str] = set(found.get("renamed", ()))
        self._targets: set[str] = set(found.get("targets", ()))
        self._only_targets: bool = found.get("only_targets", False)
        self._commands: str = found.get("commands", "" if report else code)
        self._values: list[str] = found.get("values", [])
        self._first_stamps = found.get("first_stamps", {})
        self._last_stamps = found.get("last_stamps", {})
        self._changed: Collection[str] = ()
        self._began = found.get("began", 0)
        self._ended = found.get("ended", float("inf"))
        self._programs_ended = found.get("programs_ended", float("inf"))

    def explain(self, by_host: set[str], *, called_tools: bool) -> None:
        """Add what only the host knows: its own changes, and whether it ran tools for the cell."""
        for origin in self._origins.keys() - {"kernel"}:
            self._origins[origin] -= by_host
        if called_tools and self._origins:
            self._origins["programs"] |= self._origins.pop("others")
            for origins in (self._made, self._moved):
                origins |= {path: "programs" for path in origins if origins[path] == "others"}
            self._programs_ended, self._only_targets = self._ended, False

    def writers(
        self, changes: Changes, known: Mapping[str, Writer], linked: set[int]
    ) -> dict[str, Writer]:
        """Who changed each path. `linked` are the inodes that the cell wrote by outside names."""
        self._changed = changes.keys()
        # The usual case is settled at once, for a cell that writes thousands of files.
        plain = self._only_kernel().difference(self._first_stamps, known)
        found = dict.fromkeys(changes, Writer.CELL)
        for path, (old, new) in changes.items():
            if path not in plain or self._changed_after(path, new):
                found[path] = known.get(path) or self.writer(path, old, new)
        # A write through one name of a file changes its other names too.
        in_place = {
            path: new.inode
            for path, (old, new) in changes.items()
            if old and new and old.inode == new.inode and not is_folder(new)
        }
        by_inode = dict.fromkeys(linked, Writer.CELL)
        for path, inode in in_place.items():
            if found[path].value < by_inode.setdefault(inode, found[path]).value:
                by_inode[inode] = found[path]
        for path, inode in in_place.items():
            if by_inode[inode] is not found[path]:
                is_others = path in self._origins.get("others", ())
                found[path] = Writer.BOTH if is_others else by_inode[inode]
        # A folder of unknown origin goes with the cell's files in it, as after `mkdir -p`.
        unknown = (Writer.PROBABLY_CELL, Writer.POSSIBLY_CELL, Writer.UNKNOWN)
        if any(found[p] in unknown and any(map(is_folder, changes[p])) for p in found):
            own = [p for p, writer in found.items() if writer in (Writer.CELL, unknown[0])]
            for parent in {parent for path in own for parent in parents(path)}:
                if found.get(parent) in unknown:
                    found[parent] = Writer.CELL
        return found

    def writer(self, path: str, old: Stamp | None, new: Stamp | None) -> Writer:
        if path.startswith(self._unwatched):
            return self._without_events(path, old, new)
        origins = self._origins_of(path, old)
        if not origins:
            maker = next((self._made[p] for p in parents(path) if p in self._made), "others")
            if maker == "others":
                return Writer.OTHER
            if path not in self._audited and maker == "kernel":
                return Writer.PROBABLY_CELL  # It came before its new folder was watched.
            origins = {"kernel" if path in self._audited else maker}
        if "programs" in origins and self._is_target(path):
            origins = origins - {"programs"} | {"kernel"}
        if "kernel" in origins and (is_folder(old) or is_folder(new)):
            return Writer.CELL
        if origins == {"others"}:
            return Writer.OTHER
        if "others" in origins or self._changed_before_or_after(path, old, new):
            return Writer.BOTH if "kernel" in origins else Writer.POSSIBLY_CELL
        if "kernel" in origins:
            return Writer.CELL if len(origins) == 1 else Writer.POSSIBLY_CELL
        if origins == {"programs"} and self._only_targets:
            return Writer.UNKNOWN
        return self._guess(path, old, new, ran_program="programs" in origins)

    def _only_kernel(self) -> set[str]:
        """The paths that have events of the kernel's, and of no other process."""
        if self._unwatched or not self._origins:
            return set()
        others = (paths for origin, paths in self._origins.items() if origin != "kernel")
        return self._origins["kernel"].difference(*others)

    def _origins_of(self, path: str, old: Stamp | None) -> set[str]:
        origins = {origin for origin, paths in self._origins.items() if path in paths}
        if self._moved and "kernel" not in origins:
            for parent in filter(self._moved.__contains__, parents(path)):
                if path.removeprefix(parent) in self._others_in_moved:
                    origins.add("others")
                # A file that another program made in the folder is that program's alone.
                if old is not None or "others" not in origins:
                    origins.add(self._moved[parent])
        return origins

    @cached_property
    def _others_in_moved(self) -> set[str]:
        """What others wrote in the folders that were renamed, relative to those folders."""
        return {
            path.removeprefix(parent)
            for path in self._origins.get("others", ())
            for parent in parents(path)
            if parent in self._moved
        }

    def _without_events(self, path: str, old: Stamp | None, new: Stamp | None) -> Writer:
        changed_at = new.ctime if new else 0
        ran_program = self._programs_ended > 0 and changed_at <= self._programs_ended
        if ran_program and self._is_target(path):
            return Writer.CELL
        if path in self._audited or main_file(path) in self._audited:
            if is_folder(old) or is_folder(new):
                return Writer.CELL
            return Writer.BOTH if self._changed_before_or_after(path, old, new) else Writer.CELL
        if path in self._targets:
            return Writer.BOTH
        if not self._renamed.isdisjoint(parents(path)):
            return Writer.CELL if changed_at <= self._began else Writer.PROBABLY_CELL
        return self._guess(path, old, new, ran_program=ran_program and not self._only_targets)

    def _is_target(self, path: str) -> bool:
        return path in self._targets or not self._targets.isdisjoint(parents(path))

    def _changed_before_or_after(self, path: str, old: Stamp | None, new: Stamp | None) -> bool:
        """Whether it changed between the host's look and the kernel's, at the start or the end."""
        if path in self._first_stamps and _differs(old, self._first_stamps[path]):
            return True
        return self._changed_after(path, new)

    def _changed_after(self, path: str, new: Stamp | None) -> bool:
        if path in self._last_stamps:
            return _differs(new, self._last_stamps[path])
        return new is not None and new.ctime > self._ended

    def _guess(
        self, path: str, old: Stamp | None, new: Stamp | None, *, ran_program: bool
    ) -> Writer:
        """Judge a change that a library or a program of the cell could have made."""
        name = _file_name(path)
        stem, _, suffix = name.rpartition(".")
        if old is None:
            # `gzip a.txt` makes `a.txt.gz`.
            is_derived = "." in stem or path.removesuffix(f".{suffix}") in self._changed
            is_output = name in self._names or (is_derived and stem in self._names)
        elif suffix == "ipynb":  # Its editor saves it unasked.
            is_output = False
        else:  # A person may well edit the script or the data that a long cell is reading.
            is_output = name in self._names and (new is None or not self._may_be_input(path))
        if is_output:
            return Writer.PROBABLY_CELL
        if name in self._names or (stem and suffix != "ipynb" and suffix in self._code):
            return Writer.POSSIBLY_CELL
        return Writer.POSSIBLY_CELL if ran_program and suffix != "ipynb" else Writer.UNKNOWN

    @cached_property
    def _names(self) -> set[str]:
        """The names of files in the cell's texts, variables and commands, and in its scripts."""
        words = words_of(self._commands)
        texts = {*_quoted(self._code), *self._values, *words}
        scripts = sorted(word for word in words if word.lower().endswith(_SCRIPT_SUFFIXES))
        for script in islice(scripts, _MAX_SCRIPTS):
            path = os.path.realpath(os.path.join(self._root, script))
            if path.startswith(os.path.join(self._root, "")) and os.path.isfile(path):
                with suppress(OSError), open(path, errors="replace") as file:
                    text = file.read(_MAX_SCRIPT_BYTES)
                    texts.update(words_of(text) if script.endswith(".sh") else _quoted(text))
        return set(map(_file_name, texts))
