"""Hold what each turn's cells replaced among the variables, and put it back."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..cell import get_shell
from . import arrays
from .kinds import ATOMS, kind_of
from .object_graph import ObjectGraph, glance
from .object_state import SavedState
from .tracking import MISSING, Variables

_SEAL_ROOM = 16_000_000


class TurnLog:
    """What the variables were before one turn changed them."""

    def __init__(self, cwd: str | None) -> None:
        self.cwd = cwd
        self.moved = False
        self.values: dict[str, Any] = {}
        """What each name stood for before the turn."""
        self.edits: list[tuple[str, set[str], list[SavedState]]] = []
        """A name, all the names that hold what was changed through it, and the earlier state."""
        self.edited: set[int] = set()
        self.names: set[str] = set()
        self.theirs: set[str] = set()
        """Names that someone else has changed since."""
        self.lost: dict[str, str] = {}
        """Names that can't be put back, each with a key for the reason."""
        self.size = 0

    def release(self) -> None:
        """Let go of all that takes memory."""
        held = {name for name, value in self.values.items() if value is not MISSING}
        held.update(*(holders | {name} for name, holders, _ in self.edits))
        self.lost.update(dict.fromkeys(held, "memory"))
        self.values = {name: value for name, value in self.values.items() if value is MISSING}
        self.edits, self.size = [], 0


_turns: dict[str, TurnLog] = {}
_left: dict[str, tuple[int, ObjectGraph | None]] = {}
"""On a borrowed kernel, each variable as our cells left it."""
_count = 0
_last_undo: dict[str, Any] = {}


def _is_handle(value: Any) -> bool:
    is_closed = type(value).__module__ == "_io" and isinstance(value, io.IOBase) and value.closed
    return kind_of(type(value)).handle and not is_closed


def _weigh(value: Any, namespace: dict[str, Any]) -> int | None:
    """Roughly its bytes. None if holding it would keep a file or a connection open."""
    size = 0
    for part in () if value is MISSING else glance(value, namespace):
        kind = type(part)
        if arrays.is_frame(part) or arrays.is_array(part):
            size += arrays.nbytes(arrays.owner(part))
        elif kind in (str, bytes, bytearray):
            size += len(part)
        elif kind in (list, tuple, dict, set) and part:
            first = next(iter(part.values() if kind is dict else part))
            width = len(first) if type(first) in (str, bytes, list, tuple, dict) else 0
            size += len(part) * (50 + width * (1 if type(first) in ATOMS else 50))
        elif kind.__name__ in ("Tensor", "Parameter") and kind.__module__.startswith("torch"):
            size += part.numel() * part.element_size() if part.device.type == "cpu" else 1 << 60
        elif kind.__name__ == "DataFrame" and kind.__module__.startswith("polars."):
            size += part.estimated_size()
        elif _is_handle(part):
            return None
    return size


def _make_room(size: int, turn: TurnLog, budget: int) -> bool:
    """Reserve memory for a turn, releasing older turns if needed. Returns whether it fits."""
    if turn.size + size > budget:
        return False
    turn.size += size
    for older in _turns.values():
        if older is turn or sum(each.size for each in _turns.values()) <= budget:
            break
        older.release()
    return True


def _give_up(names: Iterable[str]) -> None:
    names = set(names)
    for turn in _turns.values():
        turn.theirs |= names & turn.names
    for name in names:
        _left.pop(name, None)


def _seal(names: Iterable[str], namespace: dict[str, Any]) -> None:
    for name in names:
        value, reach = namespace.get(name, MISSING), None
        if _weigh(value, namespace) is not None:
            reach = ObjectGraph(namespace, _SEAL_ROOM)
            reach.take(name, value)
        _left[name] = (id(value), reach)


def _notice_their_changes(namespace: dict[str, Any]) -> None:
    _give_up(
        name
        for name, (identity, reach) in _left.items()
        if id(namespace.get(name, MISSING)) != identity
        or (reach is not None and any(memento.certain for _, memento in reach.changed()))
    )


def _folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def begin(shell: Any, options: dict[str, Any]) -> None:
    global _count
    if shell.execution_count != _count + 1:  # Another client has run a cell.
        _notice_their_changes(shell.user_ns)
    _count = shell.execution_count
    if options["turn"] is not None and options["turn"] not in _turns:
        _turns[options["turn"]] = TurnLog(_folder())
        for key in list(_turns)[: -options["turns"]]:
            del _turns[key]
        for name in set(_left).difference(*(turn.names for turn in _turns.values())):
            del _left[name]


def record(variables: Variables, options: dict[str, Any]) -> None:
    namespace, budget = variables.namespace, options["memory"]
    rebound = variables.bound | variables.deleted
    if options["turn"] is None:
        return _give_up(rebound | variables.seen_to_change)
    turn = _turns[options["turn"]]
    turn.moved = _folder() != turn.cwd
    for name in sorted(rebound - turn.values.keys() - turn.lost.keys()):
        old = variables.start.get(name, MISSING)
        if old is not namespace.get(name, MISSING):
            size = _weigh(old, namespace)
            if size is not None and _make_room(size, turn, budget):
                turn.values[name] = old
            else:
                turn.lost[name] = "handle" if size is None else "memory"
    for name, mementos in variables.edits.items():
        _record_edit(turn, name, variables.holders[name], mementos, budget)
    turn.lost.update(dict.fromkeys(variables.unsure - turn.values.keys(), "deep"))
    touched = rebound | variables.changed | variables.edits.keys()
    turn.names |= touched
    if options["borrowed"]:
        _seal(touched, namespace)
    return None


def _record_edit(
    turn: TurnLog, name: str, holders: set[str], mementos: list[SavedState], budget: int
) -> None:
    new = [memento for memento in mementos if id(memento.target) not in turn.edited]
    why = next((memento.obstacle for memento in new if not memento.restorable), "")
    kept = [memento for memento in new if memento.restorable]
    if not _make_room(sum(memento.size() for memento in kept), turn, budget):
        why, kept = "memory", []
    if kept:
        turn.edited.update(id(memento.target) for memento in kept)
        turn.edits.append((name, holders, kept))
    if why:  # A name that the turn itself bound goes back to another object anyway.
        turn.lost.update(dict.fromkeys((holders | {name}) - turn.values.keys(), why))


def _reread_databases() -> None:
    """SQLite trusts its cache while a file's change counter stands, and an undo sets that back.

    A later write could bring it to the cached number again, so each connection reads it now.
    """
    if (sqlite := sys.modules.get("sqlite3")) is None:
        return
    for found in gc.get_objects():
        if issubclass(type(found), sqlite.Connection):
            with suppress(sqlite.Error):  # It is closed, or another thread's.
                sqlite.Cursor(found).execute("SELECT 1 FROM sqlite_master LIMIT 1").close()


def undo(turn: str, wrote_files: bool) -> dict[str, Any] | None:
    """Restore the variables and working folder from before a turn.

    Returns the restored names, and a reason for each name not restored. Returns None if this
    kernel has no record of the turn.
    """
    if wrote_files:
        _reread_databases()
    if turn not in _turns:
        return _last_undo.get(turn)
    namespace, keys = get_shell().user_ns, list(_turns)
    _notice_their_changes(namespace)
    record = _turns.pop(turn)
    # Later turns can only be another session's.
    theirs = record.theirs.union(*(_turns[key].names for key in keys[keys.index(turn) + 1 :]))
    restored, lost = set(), dict(record.lost)
    for name, holders, mementos in reversed(record.edits):
        if name in theirs:
            lost.update(dict.fromkeys((holders - record.values.keys()) | {name}, "theirs"))
            continue
        restored |= holders
        for memento in reversed(mementos):
            try:
                memento.restore()
            except Exception:  # It has been made read-only, say, or closed.
                lost.update(dict.fromkeys((holders | {name}) - record.values.keys(), "state"))
    for name, value in record.values.items():
        if name in theirs:
            lost[name] = "theirs"
        elif value is not MISSING:
            namespace[name] = value
            restored.add(name)
        elif namespace.pop(name, MISSING) is not MISSING:
            restored.add(name)
    if record.moved and record.cwd and os.path.isdir(record.cwd):
        os.chdir(record.cwd)
    _give_up(lost)
    if _left:
        _seal(record.names - theirs - lost.keys(), namespace)
    _last_undo.clear()
    _last_undo[turn] = {"restored": sorted(restored - lost.keys()), "lost": lost, "cwd": _folder()}
    return _last_undo[turn]  # type: ignore[no-any-return]
