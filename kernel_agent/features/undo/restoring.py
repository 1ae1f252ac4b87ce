"""Undo and redo the edits of some cells, leaving alone whatever has changed since.

Each restoration is stored as edits of its own, so a redo is the undo of an undo.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from kernel_agent.errors import KernelAgentError
from kernel_agent.features.undo.databases import Databases
from kernel_agent.features.undo.open_files import OpenFiles
from kernel_agent.features.undo.plan import Plan, Restored
from kernel_agent.features.undo.restoration import Restoration
from kernel_agent.features.undo.snapshots import FAILURES, REVERSAL, Note, Snapshots, home
from kernel_agent.features.undo.versions import Edit, is_same, version_at
from kernel_agent.text import well_formed

__all__ = ["Restored", "redo", "restore", "undo"]

_CHANGED_BETWEEN = "it is back as someone else left it between two cells, and not as it was before"


def undo(
    places: Iterable[Path],
    cells: Sequence[str],
    deleted: Iterable[str],
    mask: Callable[[str], str],
    *,
    all_files: bool = False,
) -> Restored:
    """Take back the cells' edits in the first of `places` that knows of the cells.

    `deleted` is what their effects say that they deleted, inside the workspace or not. With
    `all_files`, the changes that another program may have made while they ran go too.
    """

    def work(root: Path, snapshots: Snapshots, edits: list[Edit], notes: list[Note]) -> Restored:
        done = _with_covered(edits, notes, mask)
        merged, interrupted = _merge(edits)
        # A redo may have left a database with the same rows in other bytes.
        merged |= {edit.path: edit for edit in snapshots.edits([_key("redo", cells)])}
        for note in notes:
            if note.kind in ("shared", "unknown") and not all_files and note.name in merged:
                del merged[note.name]
                done.left[note.name] = note.text
                done.unattributed.add(note.name)
        for edit in edits:  # A database whose log alone was written.
            if f"{edit.path}-wal" in merged and edit.path not in done.left and edit.old == edit.new:
                merged.setdefault(edit.path, edit)
        _adopt_earlier_attempts(root, snapshots, _key("undo", cells), merged)
        lost_elsewhere = not done.covered.issuperset(deleted)
        _take_back(root, snapshots, done, _key("undo", cells), merged, notes, lost_elsewhere, edits)
        taken_back = {name.rstrip("/") for name in (*done.restored, *done.removed)}
        done.uncertain |= dict.fromkeys(interrupted & taken_back, _CHANGED_BETWEEN)
        for note in notes:
            if note.kind == "left" and note.name not in done.failed:
                done.left.setdefault(note.name, note.text)
            elif note.kind == "uncertain" and note.name in taken_back and not all_files:
                done.uncertain[note.name] = note.text
            elif note.kind == "commit":
                done.commits[note.name] = note.text
        return done

    return _in_first_place(places, cells, work)


restore = undo


def redo(places: Iterable[Path], cells: Sequence[str], mask: Callable[[str], str]) -> Restored:
    """Bring back what the undo of exactly these cells overwrote or removed."""

    def work(root: Path, snapshots: Snapshots, edits: list[Edit], notes: list[Note]) -> Restored:
        done = _with_covered(edits, notes, mask)
        undone = {edit.path: edit for edit in snapshots.edits([_key("undo", cells)])}
        _take_back(root, snapshots, done, _key("redo", cells), undone, notes, False)
        return done

    return _in_first_place(places, cells, work)


def _adopt_earlier_attempts(
    root: Path, snapshots: Snapshots, key: str, edits: dict[str, Edit]
) -> None:
    """Count as this undo's what a failed undo of fewer turns took back, so that a redo has it."""
    since = min((edit.time for edit in edits.values()), default=math.inf)
    taken = [
        earlier
        for earlier in snapshots.edits_of_undos(since)
        if (edit := edits.get(earlier.path)) and is_same(earlier.old, edit.new)
        if not is_same(earlier.old, earlier.new) and is_same(earlier.new, edit.old)
        if is_same(version_at(root, earlier.path, earlier.new), earlier.new)
    ]
    if taken:
        snapshots.set_edits(key, taken)


def _take_back(
    root: Path,
    snapshots: Snapshots,
    done: Restored,
    key: str,
    edits: dict[str, Edit],
    notes: list[Note],
    lost_elsewhere: bool,
    unmerged: Iterable[Edit] = (),
) -> None:
    if edits:
        open_files = OpenFiles(root, {note.name for note in notes if note.kind == "kernel"})
        Databases(root, snapshots, done, key).restore(edits, open_files)
        # A file that one cell made and another moved is in no merged edit under its first name.
        inodes = {edit.old.stamp.inode for edit in (*edits.values(), *unmerged) if edit.old}
        plan = Plan(root, snapshots, done, open_files, edits, lost_elsewhere, inodes)
        Restoration(root, snapshots, done, key, plan).run()


def _key(action: str, cells: Sequence[str]) -> str:
    """What stands for a cell's id in the edits that an undo or a redo of these cells makes."""
    return f"{REVERSAL}{action} {hashlib.sha256(' '.join(sorted(cells)).encode()).hexdigest()}"


def _with_covered(edits: list[Edit], notes: list[Note], mask: Callable[[str], str]) -> Restored:
    paths = {edit.path for edit in edits}
    paths |= {note.name for note in notes if note.kind not in ("commit", "kernel")}
    return Restored(covered={mask(well_formed(path)) for path in paths})


def _in_first_place(
    places: Iterable[Path],
    cells: Sequence[str],
    work: Callable[[Path, Snapshots, list[Edit], list[Note]], Restored],
) -> Restored:
    try:
        for root in filter(Snapshots.exist, places):
            with closing(Snapshots(root)) as snapshots:
                # The cells' own edits may have been pruned, while what their undo kept remains.
                edits, notes = snapshots.edits(cells), snapshots.notes(cells)
                edits_of_undo = [] if edits else snapshots.edits([_key("undo", cells)])
                if edits or notes or edits_of_undo:
                    return work(root.resolve(), snapshots, edits, notes)
    except FAILURES as error:
        raise KernelAgentError(
            f"Cannot use the copies in {home()}: {error}. Fix that, and try again."
        ) from None
    return Restored()


def _merge(edits: Iterable[Edit]) -> tuple[dict[str, Edit], set[str]]:
    """One edit for each path, and the paths that someone else changed between two of the edits.

    For those, that person's version is the one to restore.
    """
    merged: dict[str, Edit] = {}
    interrupted = set()
    for edit in edits:
        earlier = merged.get(edit.path)
        if earlier is not None and is_same(earlier.new, edit.old):
            edit = earlier._replace(new=edit.new)
        elif earlier is not None:
            interrupted.add(edit.path)
        merged[edit.path] = edit
    return {path: e for path, e in merged.items() if not is_same(e.old, e.new)}, interrupted
