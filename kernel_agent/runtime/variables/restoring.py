"""Take the variables from one snapshot's state to another's, and say what could not follow.

Undo goes from the snapshot after a turn to the one before it, and redo goes the other way.
"""

from __future__ import annotations

import gc
import io
import pickle
import warnings
from collections.abc import Collection, Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from .. import forking
from ..cell import get_shell
from . import survey
from .in_place import Journal, LiveObjects, identity
from .layout import ATOMS, is_array, is_own
from .names import MISSING, cached_results
from .pickling import ClassState, Order, Receiver, all_classes
from .snapshot import ASSIGNED_SINCE, CHANGED_SINCE, JOB_SECONDS, Outcome, Snapshot, is_closed_file
from .survey import Variable, survey_of, take_survey

IN_MODULE = "its state is kept in a module, which undo does not change"
_NO_COPY = "it could not be copied"
_NO_MATCH = "its copy did not match the earlier value"
_CHANGED_TOO = "it changed along with the variables that were put back"


def _digest(variable: Variable | None) -> bytes | None:
    return None if variable is None else variable.digest


class Restoration:
    """One move between two frozen copies. A group of variables moves whole or not at all."""

    def __init__(self, start: Snapshot, goal: Snapshot, now: Snapshot, replaced: set[str]) -> None:
        """`replaced` are the names that may have got another object between the two copies."""
        self._replaced = replaced
        self._goal_snapshot, self._now_snapshot = goal, now
        self._start = survey_of(start).variables
        self._goal = survey_of(goal).variables
        self._now = survey_of(now).variables
        self._namespace: dict[str, Any] = get_shell().user_ns
        self._outcome = Outcome()
        self._to_load: set[str] = set()
        self._to_remove: set[str] = set()
        self._to_bind: dict[str, Any] = {}
        self._left_before_loading: set[str] = set()
        self._unreported: set[str] = set()

    def run(self, used: Collection[str], theirs: Collection[str]) -> Outcome:
        """`used` are the variables that the turn's code named, and `theirs` are the person's."""
        for name in self._start.keys() | self._goal.keys():
            self._decide(name, name in used, name in theirs)
        anchors = self._anchors()
        groups = self._whole_groups(anchors)
        self._left_before_loading = set(self._outcome.left)
        if groups:
            self._load_and_check(groups, anchors)
        for name in self._to_remove:
            value = self._namespace.pop(name)
            if self._now[name].obstacle:
                self._outcome.removed[name] = value
        self._outcome.restored |= self._to_remove | self._to_bind.keys()
        self._namespace.update(self._to_bind)
        return self._outcome

    def _decide(self, name: str, is_used: bool, is_theirs: bool) -> None:
        start, goal, now = (each.get(name) for each in (self._start, self._goal, self._now))
        left = self._outcome.left
        closed_file = self._goal_snapshot.simple.get(name)
        if is_closed_file(closed_file):
            if _digest(start) == _digest(goal):
                return
            if _digest(now) in (_digest(start), _digest(goal)):
                self._to_bind[name] = closed_file
                return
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
        elif is_theirs:
            left[name] = ASSIGNED_SINCE
        elif goal is None:
            self._to_remove.add(name)
        elif goal.obstacle and (is_used or not self._is_held_by_another(name)):
            left[name] = goal.obstacle
        else:
            self._to_load.add(name)

    def _is_held_by_another(self, name: str) -> bool:
        """Whether the earlier value is still within a variable, so that no copy is needed."""
        address = self._goal_snapshot.addresses[name]
        return address in self._goal[name].shared and any(
            address in self._goal[other].shared for other in self._unchanged()
        )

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

    def _load_and_check(self, groups: list[list[str]], anchors: dict[int, tuple[str, int]]) -> None:
        """Load and bind the groups, and take back each that does not match its earlier state."""
        journals: dict[tuple[str, ...], Journal] = {}
        try:
            kept, waiting, found = self._find(anchors), groups, self._now
            for by_attributes in (False, True):
                self._load(waiting, kept, journals, by_attributes=by_attributes)
                if journals:
                    found = self._survey_again()
                wrong = [group for group in journals if not self._is_right(group, found)]
                for group in wrong:
                    journals.pop(group).roll_back()
                if not (waiting := [group for group in waiting if tuple(group) not in journals]):
                    break
            if wrong and journals:
                found = self._survey_again()
        except BaseException as error:
            for journal in reversed(journals.values()):
                journal.roll_back()
            if not isinstance(error, forking.CopyError):
                raise
            self._leave((name for group in groups for name in group), str(error))
            return
        loaded = {name for group in journals for name in group}
        self._outcome.restored |= loaded - self._unreported
        self._outcome.left = {n: why for n, why in self._outcome.left.items() if n not in loaded}
        for name in self._now.keys() - loaded - self._to_remove if journals else ():
            if _digest(found.get(name)) != self._now[name].digest:
                self._outcome.restored.discard(name)
                self._outcome.changed_too.add(name)
                self._outcome.left.setdefault(name, _CHANGED_TOO)

    def _survey_again(self) -> dict[str, Variable]:
        with forking.FrozenCopy() as copy:
            return take_survey(copy).variables

    def _is_right(self, group: tuple[str, ...], found: dict[str, Variable]) -> bool:
        """Compare a loaded group with its earlier state, and note why if it must be left."""
        reasons = {}
        for name in group:
            if _digest(found.get(name)) != self._goal[name].digest:
                is_in_module = (
                    name in found and found[name].module_state != self._goal[name].module_state
                )
                reasons[name] = IN_MODULE if is_in_module else _NO_MATCH
            elif found[name].is_fully_searched:
                # A library may rebuild an object's parts, and leave out those that have names.
                lost = (self._goal[name].links - found[name].links) - self._left_before_loading
                if lost:
                    reasons[name] = f"its copy would no longer hold {min(lost)}"
        if reasons:
            self._leave(group, f"it shares an object with {min(reasons)}, which was left")
            for name, why in reasons.items():
                self._leave([name], why)
        return not reasons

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

    def _load(
        self,
        groups: list[list[str]],
        kept: dict[int, Any],
        journals: dict[Any, Journal],
        *,
        by_attributes: bool,
    ) -> None:
        """Load and bind each group that can be, and add its journal to `journals`."""
        then, now = self._goal_snapshot.addresses, self._now_snapshot.addresses
        # The address of an object that was freed may have gone to a new one.
        names = {name for group in groups for name in group}
        same = {n for n in names - self._replaced if then[n] == now.get(n)}
        others = ((names & now.keys()) - same) | self._to_remove
        live = LiveObjects(self._namespace, list(same), list(others), cached_results(get_shell()))
        identities = {address: identity(value) for address, value in live.reusable.items()}
        buffers = survey_of(self._goal_snapshot).buffers
        as_copies = Order([], set(kept), buffers, {}, set(), by_attributes)
        in_place = as_copies._replace(reusable=identities, held=live.held)
        orders = [(as_copies if same.isdisjoint(g) else in_place)._replace(names=g) for g in groups]
        classes = all_classes()
        with self._goal_snapshot.frozen().start(survey.send, orders) as job:
            reader = job.reader(JOB_SECONDS)
            for group in groups:
                (size,) = survey.SIZE.unpack(reader.read(survey.SIZE.size))
                if not size:  # The reason from a first attempt says more, if there is one.
                    self._leave((n for n in group if n not in self._outcome.left), _NO_COPY)
                    continue
                receiver = Receiver(io.BytesIO(reader.read(size)), kept, classes)
                journals[tuple(group)] = journal = Journal(live.reusable)
                if why := self._bind(group, receiver, journal):
                    journals.pop(tuple(group)).roll_back()
                    self._leave(group, why)
        live.reusable.clear()  # The journals' references would mislead a second attempt.

    def _bind(self, group: list[str], receiver: Receiver, journal: Journal) -> str | None:
        """Load a group's values and bind them. Returns the reason if that cannot be done."""
        try:
            with journal, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                values, held = receiver.load(), receiver.load()
        except Exception as error:
            return f"its copy could not be loaded ({f'{type(error).__name__}: {error}'[:100]})"
        for address, value in held.items():
            if value is not journal.reusable[address]:
                return f"something else refers to its {type(value).__name__}, so a copy won't do"
        for name, value in zip(group, values):
            if type(value) is ClassState:
                if not value.can_apply():
                    return _NO_MATCH
                journal.steps.append(ClassState(value.kind).apply)
                value = value.apply()
            journal.steps.append(partial(_set, name, self._namespace.get(name, MISSING)))
            _set(name, value)
        return None


def _set(name: str, value: Any) -> None:
    if value is MISSING:
        del get_shell().user_ns[name]
    else:
        get_shell().user_ns[name] = value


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
