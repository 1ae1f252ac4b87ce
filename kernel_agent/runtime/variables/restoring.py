"""Take the variables from one snapshot's state to another's, and say what could not follow.

Undo goes from the snapshot after a turn to the one before it, and redo goes the other way.
"""

from __future__ import annotations

import gc
import io
import pickle
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType
from typing import Any

from .. import forking
from ..cell import get_shell
from . import survey
from .layout import ATOMS, is_array, is_own
from .names import MISSING
from .pickling import ClassState, Receiver, all_classes
from .snapshot import JOB_SECONDS, Snapshot, checksum, take_survey
from .survey import Variable

CHANGED_SINCE = "changed since"
IN_MODULE = "its state is kept in a module, which undo does not change"


class Outcome:
    """The names that were put back, and a reason for each that was not."""

    def __init__(self) -> None:
        self.restored: set[str] = set()
        self.left: dict[str, str] = {}
        self.removed: dict[str, Any] = {}
        """Values that were unbound, and that no copy could bring back."""


def restore_without_copies(
    start: Snapshot, goal: Snapshot, names: set[str], changed: set[str], why: str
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


def _digest(variable: Variable | None) -> bytes | None:
    return None if variable is None else variable.digest


class Restoration:
    """One move between two frozen copies. Nothing is bound until it is loaded and checked."""

    def __init__(self, start: Snapshot, goal: Snapshot, now: Snapshot) -> None:
        self._goal_snapshot, self._now_snapshot = goal, now
        self._start = start.survey().variables
        self._goal = goal.survey().variables
        self._now = now.survey().variables
        self._namespace: dict[str, Any] = get_shell().user_ns
        self._outcome = Outcome()
        self._to_load: set[str] = set()
        self._to_remove: set[str] = set()
        self._unreported: set[str] = set()

    def run(self, used: Collection[str]) -> Outcome:
        """`used` are the variables that the turn's code named."""
        for name in self._start.keys() | self._goal.keys():
            self._decide(name, name in used)
        anchors = self._anchors()
        groups = self._whole_groups(anchors)
        values = self._load_and_check(groups, anchors) if groups else {}
        for name, value in values.items():
            self._namespace[name] = value.apply() if type(value) is ClassState else value
        for name in self._to_remove:
            value = self._namespace.pop(name)
            if self._now[name].obstacle:
                self._outcome.removed[name] = value
        self._outcome.restored |= (values.keys() - self._unreported) | self._to_remove
        return self._outcome

    def _decide(self, name: str, is_used: bool) -> None:
        start, goal, now = (each.get(name) for each in (self._start, self._goal, self._now))
        left = self._outcome.left
        if start and goal and start.digest == goal.digest:
            if goal.obstacle and (is_used or start.identity != goal.identity):
                left[name] = f"{goal.obstacle}, so its state was not checked"
                return
            if is_used and start.identity == goal.identity and start.internals != goal.internals:
                left[name] = "it changed in a way that its pickle does not hold"
                return
            if start.identity == goal.identity:
                return
        elif _digest(now) == _digest(goal) and not (goal and goal.obstacle):
            self._outcome.restored.add(name)
            return
        if _digest(now) != _digest(start):
            left[name] = CHANGED_SINCE
        elif goal is None:
            self._to_remove.add(name)
        elif goal.obstacle:
            left[name] = goal.obstacle
        else:
            self._to_load.add(name)

    def _unchanged(self) -> list[str]:
        """The variables that are already as they should be."""
        return [
            name
            for name, variable in self._goal.items()
            if name not in self._to_load and _digest(self._now.get(name)) == variable.digest
        ]

    def _anchors(self) -> dict[int, tuple[str, int]]:
        """The objects that need no loading, each with an unchanged variable and its number there.

        An unchanged view of an array that has to be loaded is loaded too, to stay a view of it.
        """
        while True:
            unchanged = self._unchanged()
            needed = {address for name in self._to_load for address in self._goal[name].shared}
            anchors = {
                address: (name, number)
                for name in unchanged
                for address, number in self._goal[name].shared.items()
                if number is not None and address in needed
            }
            needed -= anchors.keys()
            views = {
                name
                for name in unchanged
                if not self._goal[name].obstacle and not needed.isdisjoint(self._goal[name].shared)
            }
            if not views:
                return anchors
            self._to_load |= views
            self._unreported |= views - self._outcome.restored

    def _whole_groups(self, anchors: Collection[int]) -> list[list[str]]:
        """Group the variables that share objects, and leave those tied to one that must stay."""
        unchanged = set(self._unchanged())
        safe_now = {
            address
            for name in unchanged
            for address, number in self._now[name].shared.items()
            if number is not None
        }
        staying = (self._goal.keys() & self._now.keys()) - self._to_load
        groups = []
        for group in _connected({n: self._goal[n].shared.keys() - anchors for n in self._to_load}):
            then = {a for name in group for a in self._goal[name].shared if a not in anchors}
            now = {a for n in group if n in self._now for a in self._now[n].shared} - safe_now
            tied = [
                name
                for name in (staying if then and now else ())
                if not then.isdisjoint(self._goal[name].shared)
                and not now.isdisjoint(self._now[name].shared)
            ]
            if tied:
                self._leave(group, f"it shares an object with {min(tied)}, which was left")
            else:
                groups.append(group)
        return groups

    def _leave(self, names: Iterable[str], why: str) -> None:
        self._outcome.left.update((name, why) for name in names if name not in self._unreported)

    def _load_and_check(
        self, groups: list[list[str]], anchors: dict[int, tuple[str, int]]
    ) -> dict[str, Any]:
        try:
            self._load(groups, self._find(anchors))
            with forking.FrozenCopy() as copy:
                found = take_survey(copy, only_loaded=True).variables
            values = dict(survey.loaded)
        except forking.CopyError as error:
            self._leave((name for group in groups for name in group), str(error))
            return {}
        finally:
            survey.loaded.clear()
        for group in groups:
            wrong = [n for n in group if n in values and not self._is_right(n, values[n], found[n])]
            if wrong:
                self._leave(group, f"it shares an object with {wrong[0]}, which was left")
                for name in wrong:
                    why = "its copy did not match the earlier value"
                    self._leave([name], IN_MODULE if self._goal[name].has_module_state else why)
                for name in group:
                    del values[name]
        return values

    def _is_right(self, name: str, value: Any, found: Variable) -> bool:
        if type(value) is ClassState and not value.can_apply():
            return False
        return found.digest == self._goal[name].digest

    def _find(self, anchors: dict[int, tuple[str, int]]) -> dict[int, Any]:
        """The kernel's own object for each anchor. Its address may be another than in the copy."""
        by_name: dict[str, dict[int, int]] = {}
        for address, (name, number) in anchors.items():
            by_name.setdefault(name, {})[address] = number
        if not by_name:
            return {}
        wanted = {name: list(numbers.values()) for name, numbers in by_name.items()}
        answer = self._now_snapshot.frozen().call(survey.locate, wanted, timeout=JOB_SECONDS)
        found: dict[int, Any] = {}
        for name, addresses in pickle.loads(answer).items():
            objects = _reachable(self._namespace[name], set(addresses), self._namespace)
            pairs = zip(by_name[name], addresses)
            found.update((then, objects[now]) for then, now in pairs if now in objects)
        return found

    def _load(self, groups: list[list[str]], kept: dict[int, Any]) -> None:
        classes, buffers = all_classes(), self._goal_snapshot.survey().buffers
        with self._goal_snapshot.frozen().start(survey.send, groups, set(kept), buffers) as job:
            reader = job.reader(JOB_SECONDS)
            for group in groups:
                (size,) = survey.SIZE.unpack(reader.read(survey.SIZE.size))
                data = io.BytesIO(reader.read(size))
                try:
                    survey.loaded.update(zip(group, Receiver(data, kept, classes).load()))
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"[:100]
                    self._leave(group, f"its copy could not be loaded ({cause})")


def _connected(addresses: dict[str, set[int]]) -> list[list[str]]:
    """Split the names into groups that have no address in common."""
    names_at: dict[int, list[str]] = {}
    for name, held in addresses.items():
        for address in held:
            names_at.setdefault(address, []).append(name)
    groups, seen = [], set()
    for first in sorted(addresses):
        if first in seen:
            continue
        group = [first]
        seen.add(first)
        for name in group:
            for address in addresses[name]:
                others = [other for other in names_at.pop(address, ()) if other not in seen]
                seen.update(others)
                group += others
        groups.append(group)
    return groups


def _reachable(value: Any, addresses: set[int], namespace: dict[str, Any]) -> dict[int, Any]:
    """The objects at these addresses within a value. An address alone is never trusted."""
    found: dict[int, Any] = {}
    queue, seen = [value], {id(value), id(namespace)}
    for target in queue:
        kind = type(target)
        if id(target) in addresses:
            found[id(target)] = target
            if len(found) == len(addresses):
                break
        if issubclass(kind, ModuleType) or (issubclass(kind, type) and not is_own(target)):
            continue
        parts = gc.get_referents(target)
        if kind is FunctionType:
            seen.add(id(target.__globals__))
        elif is_array(target) and target.dtype == object:
            parts += target.flat
        for part in parts:
            if type(part) not in ATOMS and id(part) not in seen:
                seen.add(id(part))
                queue.append(part)
    return found
