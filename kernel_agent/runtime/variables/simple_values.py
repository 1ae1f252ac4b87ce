"""Restore what needs no frozen copy: new names, numbers, short texts, modules and definitions."""

from __future__ import annotations

from collections.abc import Collection

from ..cell import get_shell
from .layout import ATOMS
from .names import MISSING
from .snapshot import ASSIGNED_SINCE, CHANGED_SINCE, Outcome, Snapshot, checksum


def restore_without_copies(
    start: Snapshot,
    goal: Snapshot,
    names: set[str],
    changed: set[str],
    theirs: Collection[str],
    why: str,
) -> Outcome:
    """Unbind new names, and bind the simple values again. `changed` were changed in place."""
    namespace, outcome = get_shell().user_ns, Outcome()
    for name in names:
        value, wanted = namespace.get(name, MISSING), goal.simple.get(name, MISSING)
        if name in goal.addresses and (wanted is MISSING or name in changed):
            outcome.left[name] = why
        elif value is wanted:
            if start.simple.get(name, MISSING) is not wanted:
                outcome.restored.add(name)
        elif not _is_as_left(name, start):
            outcome.left[name] = CHANGED_SINCE
        elif name in theirs:
            outcome.left[name] = ASSIGNED_SINCE
        else:
            outcome.restored.add(name)
            if wanted is MISSING:
                outcome.removed[name] = namespace.pop(name)
            else:
                namespace[name] = wanted
    return outcome


def _is_as_left(name: str, snapshot: Snapshot) -> bool:
    value = get_shell().user_ns.get(name, MISSING)
    if value is MISSING or name not in snapshot.addresses:
        return value is MISSING and name not in snapshot.addresses
    if type(value) in ATOMS and name in snapshot.simple:
        return type(value) is type(snapshot.simple[name]) and repr(value) == repr(
            snapshot.simple[name]
        )
    return id(value) == snapshot.addresses[name] and checksum(name) == snapshot.checksums.get(name)
