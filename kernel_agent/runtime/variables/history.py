"""Keep a snapshot from before and after each turn, and undo or redo turns with them."""

from __future__ import annotations

import gc
import io
import os
import pickle
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from .. import forking
from ..cell import KEY, get_shell
from . import assignments, layout, memory, module_state
from .snapshot import JOB_SECONDS, Outcome, Snapshot, is_closed_file
from .tracking import Variables

_FRESH_SECONDS = 2.0
"""A snapshot older than this is not used for a new turn, since a thread may have been at work."""
_SETTING = "the turn may have changed one of the module's settings, which undo does not put back"
_OLD_CODE = "the kernel still has the code that the turn imported, so reload the module"
_MAY_HOLD_FILE = "it may be what has a file open, so it stays for you to close"
_HIDDEN_CONNECTION = "the module keeps a connection of its own, whose state was not checked"


class Span:
    """Cells of one turn with nobody else's code between them. Most turns are one span."""

    def __init__(self, before: Snapshot) -> None:
        self.before = self.after = before
        self.folder_before = self.folder_after = _folder()
        self.ended = self.undone = 0
        """Moments on the clock of `assignments`."""
        self.used: set[str] = set()
        self.touched: set[str] = set()
        """The names that the cells' records give as bound, changed or deleted."""
        self.changed: set[str] = set()
        self.replaced: set[str] = set()
        self.unchecked: set[str] = set()
        """The names that the records give as "may have changed"."""
        self.module_uses: set[module_state.Use] = set()
        self.removed: dict[str, Any] = {}
        """What an undo unbound and no copy could bring back, such as a connection."""
        self.left: set[str] = set()
        """The names that the last undo left as they were."""


_turns: dict[str, list[Span]] = {}
_dropped_turns: set[str] = set()
_open: tuple[str, Span] | None = None
_latest: Snapshot | None = None
"""A snapshot since which no code has run."""
_limit = memory.Limit()
_last_answer: dict[str, dict[str, Any]] = {}


def _folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


def _current() -> Snapshot:
    global _latest
    if _latest is None or not _latest.is_current():
        _latest = Snapshot()
    return _latest


def _close_span() -> None:
    global _open
    if _open is not None:
        (_, span), _open = _open, None
        span.after, span.folder_after = _current(), _folder()
        span.after.note_checksums(span.touched)
        span.ended = assignments.now()


def _request() -> dict[str, Any]:
    """What the host sent with the running code. Empty for another client's."""
    return (get_shell().kernel.get_parent().get("metadata") or {}).get(KEY) or {}


def _is_in_turn() -> bool:
    options = _request().get("watch", {}).get("effects.observer") or {}
    return bool(options.get("turn") and options.get("turns"))


def _after_any_cell(result: Any) -> None:
    if _turns and result is not None and not _is_in_turn():
        assignments.note(result)


def _before_any_code() -> None:
    """IPython calls this before any client's code, and before a widget's callback."""
    global _latest
    if "function" in _request():
        return
    if not _is_in_turn():
        _close_span()
        _latest = None
    if _limit.is_due():
        _limit.check_soon(_snapshots_by_turn())


def _snapshots_by_turn() -> list[list[Snapshot]]:
    return [[each for s in spans for each in (s.before, s.after)] for spans in _turns.values()]


def prepare_turn() -> None:
    """Take the snapshot for the next turn now, so that its first cell need not wait."""
    global _latest
    _close_span()
    if _latest is not None and time.monotonic() - _latest.time > _FRESH_SECONDS:
        _latest = None
    _listen()
    _current()


def latest_copy() -> forking.FrozenCopy | None:
    """A copy of the kernel as it is now, if a turn has just left one. It must not be closed."""
    if _latest is None or time.monotonic() - _latest.time > _FRESH_SECONDS:
        return None
    return _latest.copy if _latest.has_copy and _latest.is_current() else None


def _listen() -> None:
    events = get_shell().events
    for event, callback in (("pre_execute", _before_any_code), ("post_run_cell", _after_any_cell)):
        if callback not in events.callbacks[event]:
            events.register(event, callback)


def begin_cell(turn: str, max_turns: int) -> None:
    global _open, _latest
    _listen()
    if _open is None or _open[0] != turn:
        _close_span()
        for spans in _turns.values():
            for span in spans:
                span.removed.clear()
        _open = turn, Span(_current())
        _turns.setdefault(turn, []).append(_open[1])
        for old in list(_turns)[:-max_turns]:
            del _turns[old]
            _dropped_turns.add(old)
    _latest = None


def end_cell(variables: Variables) -> None:
    if _open is not None:
        span = _open[1]
        span.used |= variables.read | variables.changed
        span.unchecked |= variables.may_have_changed
        span.touched |= variables.bound | variables.changed | variables.deleted
        span.replaced |= variables.replaced
        span.changed |= variables.changed
        span.module_uses |= variables.module_uses


def end_turn(max_memory: int) -> None:
    """Take the snapshot after a turn, and drop the oldest copies while they hold too much."""
    _close_span()
    _limit.most_bytes = max_memory
    _limit.check_soon(_snapshots_by_turn())


def restore(
    turns: list[str], redo: bool, wrote_files: bool, files_in_use: bool, request: str
) -> dict[str, Any]:
    """Undo or redo these turns, which are given latest first.

    `files_in_use` says that a file was left because the kernel may have it open.
    Returns the names put back, a reason for each name left, a reason for each turn that is not
    known, and the working folder. A repeated `request` gets the same answer.
    """
    global _latest
    if request in _last_answer:
        return _last_answer[request]
    _limit.finish()
    if wrote_files:
        _reread_databases()
    _close_span()
    spans = [span for turn in reversed(turns) for span in _turns.get(turn, ())]
    restored: set[str] = set()
    partly: set[str] = set()
    left: dict[str, str] = {}
    for span in spans if redo else reversed(spans):
        _latest = None
        outcome = _redo(span) if redo else _undo(span, files_in_use)
        partly |= restored & outcome.left.keys()
        restored = (restored | outcome.restored) - outcome.left.keys()
        # The first reason is the cause of the later ones.
        left = {n: why for n, why in (outcome.left | left).items() if n not in outcome.restored}
        folder = span.folder_after if redo else span.folder_before
        if span.folder_before != span.folder_after and folder and os.path.isdir(folder):
            os.chdir(folder)
    for name in partly & left.keys():  # It could be moved through some of the spans only.
        if redo:
            left[name] = f"the earlier changes are back, but not the later ones ({left[name]})"
        else:
            left[name] = (
                f"the later changes were taken back, but the earlier ones stay ({left[name]})"
            )
    _latest = None
    layout.forget_own_classes()
    _last_answer.clear()
    _last_answer[request] = {
        "restored": sorted(restored),
        "unbound": sorted(restored - get_shell().user_ns.keys()),
        "left": left,
        "unknown": [turn for turn in turns if turn not in _turns],
        "is_too_old": not _dropped_turns.isdisjoint(turns),
        "cwd": _folder(),
    }
    return _last_answer[request]


def _undo(span: Span, files_in_use: bool) -> Outcome:
    outcome = move(span, span.after, span.before, assignments.since(span.ended))
    span.undone = assignments.now()
    for name, value in list(outcome.removed.items()):
        # A connection without a name would keep its locks, and nobody could close it.
        if files_in_use and not issubclass(type(value), io.IOBase):
            get_shell().user_ns[name] = outcome.removed.pop(name)
            outcome.left[name] = _MAY_HOLD_FILE
    # An open file is let go, so that it is closed.
    span.removed = {
        name: value
        for name, value in outcome.removed.items()
        if not issubclass(type(value), io.IOBase) or is_closed_file(value)
    }
    span.left = outcome.left.keys() - outcome.changed_too
    outcome.left.update(_module_state(span))
    outcome.restored -= outcome.left.keys()  # The turn may have imported the module too.
    return outcome


def _redo(span: Span) -> Outcome:
    namespace = get_shell().user_ns
    back = {name: value for name, value in span.removed.items() if name not in namespace}
    span.removed = {}
    outcome = move(span, span.before, span.after, assignments.since(span.undone))
    for name in back:
        if outcome.left.pop(name, None) is not None:
            namespace[name] = back[name]
            outcome.restored.add(name)
    for name in span.left:  # The undo did not move these, so there is nothing to bring back.
        outcome.left.pop(name, None)
        outcome.restored.discard(name)
    return outcome


def move(span: Span, start: Snapshot, goal: Snapshot, theirs: Collection[str] = ()) -> Outcome:
    """Take the variables from one of a span's snapshots to the other.

    `theirs` are the names that the person has assigned since, which stay as they are.
    """
    # Only an undo needs these, so the first cell does not wait for them.
    from .restoring import Restoration
    from .simple_values import restore_without_copies

    why = next((each.why_no_copy for each in (goal, start) if not each.has_copy), None)
    if why is None:
        try:
            return Restoration(start, goal, Snapshot(), span.replaced).run(span.used, theirs)
        except forking.CopyError as error:
            why = str(error)
    outcome = restore_without_copies(start, goal, span.touched, span.changed, theirs, why)
    for name in (span.unchecked & goal.addresses.keys()) - span.touched:
        outcome.left[name] = f"it may have changed, and {why}"
    return outcome


def _module_state(span: Span) -> dict[str, str]:
    """What the span changed or may have changed in modules, with the reasons."""
    from . import survey
    from .restoring import IN_MODULE

    found = dict.fromkeys(module_state.setters(span.module_uses), _SETTING)
    found |= dict.fromkeys(module_state.hidden_connections(span.module_uses), _HIDDEN_CONNECTION)
    found |= dict.fromkeys(module_state.assigned(span.module_uses), IN_MODULE)
    try:
        before, after = (
            pickle.loads(
                each.frozen().call(survey.module_checksums, span.module_uses, timeout=JOB_SECONDS)
            )
            for each in (span.before, span.after)
        )
    except forking.CopyError:
        why = "without a copy of the kernel, the module's own state was not checked"
        return dict.fromkeys((use.label for use in span.module_uses), why) | found
    ended = time.time() - (time.monotonic() - span.after.time)
    for (label, piece), state in after.items():
        if piece != module_state.LOADED:
            if before.get((label, piece), state) != state:
                found.setdefault(label, IN_MODULE)
        elif before.get((label, piece)) != state and module_state.written_since(label, ended):
            found[label] = _OLD_CODE
    return found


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
