"""The files as a re-run should find them: as they were before the session changed them."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from kernel_agent.export import record
from kernel_agent.export.dataflow import MAKES_FOLDER
from kernel_agent.export.record import RecordedSession
from kernel_agent.runtime.replay.scratch_copy import ScratchCopy
from kernel_agent.runtime.stamps import digest, size_and_time

EarlierContents = Callable[[Path, Sequence[str]], dict[str, bytes | None]]
"""Given a working folder and ids of cells: each file that they changed, as it was before."""

_NAME = re.compile(r"""['"]([^'"\n\0]{1,200}\.\w{1,10})['"]""")


@dataclass
class InitialFiles:
    """How a scratch copy must differ from today's working folder when a re-run starts."""

    needed: list[str] = field(default_factory=list)
    """Paths that may be written, so that a link to the original won't do."""
    files: dict[str, bytes | None] = field(default_factory=dict)
    """Earlier contents. None stands for a file that the session made."""
    lost: list[str] = field(default_factory=list)
    """Files that the session changed, of which no earlier copy is left."""
    folders: set[str] = field(default_factory=set)
    """Possible names of folders that the session made: the words in the cells that make any."""

    def apply(self, scratch: ScratchCopy) -> None:
        for name, content in self.files.items():
            path = scratch.root / name
            if not path.parent.resolve().is_relative_to(scratch.root):
                continue  # It lies behind one of the user's own links.
            with suppress(OSError):  # If a folder has taken its place, the run shows that.
                path.unlink(missing_ok=True)
                if content is not None:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    os.utime(path, (1e9, 1e9))  # So that any write changes its time.
        if not self.folders:
            return
        for folder, _, _ in os.walk(scratch.root, topdown=False):
            if Path(folder).name in self.folders and Path(folder) != scratch.root:
                with suppress(OSError):  # Only an empty folder is removed.
                    os.rmdir(folder)


def matches_record(noted: str, path: Path) -> bool:
    """Whether a file is unchanged. `noted` is its recorded hash, or its size and time."""
    if ":" in noted:
        return noted == size_and_time(path)
    return noted == digest(path)


def for_new_data(
    recorded: RecordedSession, earlier_contents: EarlierContents, *, in_place: bool = False
) -> InitialFiles:
    """The files for a run on new data: today's inputs, without what the session made.

    A run `in_place` will replace the user's files, so it keeps them all. Otherwise a log that the
    session appends to would lose its earlier lines.
    """
    found = before_session(recorded, earlier_contents)
    made = [name for name, content in found.files.items() if content is None and not in_place]
    return InitialFiles(found.needed, dict.fromkeys(made), [], set() if in_place else found.folders)


def before_session(recorded: RecordedSession, earlier_contents: EarlierContents) -> InitialFiles:
    """The files for a comparing run: as they were before the session changed them."""
    code, workspace = "\n".join(cell.source for cell in recorded.code), recorded.workspace
    named = {str(PurePosixPath(name)) for name in _NAME.findall(code)} - set(recorded.inputs)
    found = InitialFiles(sorted(filter(record.is_inside, {*recorded.writers, *named})))
    earlier = earlier_contents(workspace, [cell.id for cell in recorded.history])
    for name, writers in recorded.writers.items():
        if not any(map(record.is_runnable, writers)):
            continue  # No cell that runs again can make it.
        is_input = name in recorded.inputs or name in record.effects(writers[0], "files_deleted")
        final = recorded.hash_after(writers[-1], name)
        is_replaced = (
            final and (workspace / name).exists() and not matches_record(final, workspace / name)
        )
        if name not in earlier and is_input:
            found.lost.append(name)
        elif earlier.get(name) is None or not (is_input and is_replaced):
            found.files[name] = earlier.get(name)
    # Where the record is cut, undo's copies still tell of every file.
    cut = (c for c in recorded.history if record.is_cut(c, "files_written", "files_deleted"))
    if ids := [cell.id for cell in cut if record.is_runnable(cell)]:
        for name in sorted(earlier_contents(workspace, ids).keys() - recorded.writers.keys()):
            if name in earlier:
                found.needed.append(name)
                found.files[name] = earlier[name]
    for cell in recorded.code:
        if MAKES_FOLDER.search(cell.source):
            found.folders |= set(re.findall(r"[\w.-]+", cell.source))
    return found
