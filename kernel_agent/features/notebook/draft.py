"""The person's notebook together with the changes that wait for their verdict.

A pending change is in the session alone. So saving the notebook or running it never includes code
that the person has not accepted.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kernel_agent.errors import KernelAgentError
from kernel_agent.features.notebook.changes import Change, ChangeLog, short_id
from kernel_agent.features.notebook.document import (
    Content,
    Document,
    Write,
    is_locked,
    neighbours,
    place_below,
    with_content,
)
from kernel_agent.notebook.cells import Cell
from kernel_agent.session.state import SessionState

REFUSALS = {
    "changed": "has changed since",
    "deleted": "has been deleted",
    "exists": "is there already",
    "in_use": "has the person's cursor in it",
    "locked": "is read-only",
}


class EditError(ValueError):
    """An edit cannot be made. The message says why."""


@dataclass
class View:
    """The notebook at one moment, and what it would be with the pending changes accepted."""

    actual: dict[str, Cell]
    pending: dict[str, Change]
    """By the id of the cell."""
    order: list[str]
    """The ids of the cells as they would stand, among them those that would be deleted."""

    def get(self, cell_id: str) -> Cell | None:
        cell, change = self.actual.get(cell_id), self.pending.get(cell_id)
        if change is None or self.is_outdated(change):
            return cell
        return with_content(cell_id, change.after, cell) if change.after else None

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell_id in self.order if (cell := self.get(cell_id))]

    def is_outdated(self, change: Change) -> bool:
        """Whether the person has changed or deleted the cell since the change was proposed."""
        cell = self.actual.get(change.cell)
        if cell is None:
            return change.before is not None
        return change.before is None or cell.source != change.before.source

    def find(self, given: str) -> Cell:
        """The cell with this id, whole or shortened."""
        ids = [given] if given in self.order else [i for i in self.order if short_id(i) == given]
        if len(ids) != 1 or (cell := self.get(ids[0])) is None:
            raise LookupError(
                f"The notebook has no cell with the id {given!r}. rt.notebook.cells() lists them."
            )
        return cell

    def label(self, cell_id: str) -> str:
        """How the person is told of a cell: by its number in the notebook that they see."""
        if cell_id not in self.actual:
            return "a cell"
        return f"cell {list(self.actual).index(cell_id) + 1}"


class Draft:
    """Proposes, accepts, rejects and reverses changes. Hold `lock` from a read to its write."""

    def __init__(
        self, state: SessionState, log: ChangeLog, document: Document, on_change: Callable[[], None]
    ) -> None:
        self.document = document
        self.lock = asyncio.Lock()
        self._state, self._log, self._on_change = state, log, on_change

    @property
    def pending(self) -> list[Change]:
        changes = self._log.changes.values()
        found = (c for c in changes if c.is_pending and c.document == self.document.key)
        return sorted(found, key=lambda change: change.order)

    @property
    def applies_at_once(self) -> bool:
        return not self.document.can_review or self._state.settings.safety.mode == "auto"

    async def view(self, outputs_of: Collection[str] | None = ()) -> View:
        actual = {cell.id: cell for cell in await self.document.read(outputs_of)}
        pending = {change.cell: change for change in self.pending}
        placed = [
            c for c in pending.values() if c.is_placed and (c.before is None or c.cell in actual)
        ]
        moved = {change.cell for change in placed}
        order = [cell_id for cell_id in actual if cell_id not in moved]
        for change in placed:
            assert change.after is not None
            order.insert(place_below(order, change.after.follows or ()), change.cell)
        return View(actual, pending, order)

    async def change(
        self,
        view: View,
        owner: Cell,
        contents: Mapping[str, Content | None],
        *,
        at_once: bool,
        reasons: Mapping[str, str] | None = None,
        has_run: bool = False,
    ) -> list[Change]:
        """Propose new contents for cells, by id, or apply them `at_once`.

        `owner` is the session's cell whose undo takes them back.
        """
        for cell_id, content in contents.items():
            if (cell := view.actual.get(cell_id)) is not None:
                self._check_editable(
                    cell, Write(cell=cell_id, expected=cell.source, content=content)
                )
        changes = [self._stage(view, owner, key, content) for key, content in contents.items()]
        for change in changes:
            change.reason = (reasons or {}).get(change.cell, "")
            change.has_run |= has_run
        await self._commit(view, changes, at_once)
        return changes

    def _stage(self, view: View, owner: Cell, cell_id: str, content: Content | None) -> Change:
        """Make a pending change, which includes any earlier one to that cell."""
        cell, earlier = view.actual.get(cell_id), view.pending.get(cell_id)
        before = Content(source=cell.source) if cell else None
        if content is not None and content.follows is not None:
            if cell_id in view.order:
                view.order.remove(cell_id)
            view.order.insert(place_below(view.order, content.follows), cell_id)
        change = Change(document=self.document.key, cell=cell_id, before=before, after=content)
        if earlier is not None:
            earlier.status, change.replaces = "replaced", earlier.id
            change.has_run = earlier.has_run
            if content is not None and earlier.after and not view.is_outdated(earlier):
                content.follows = content.follows or earlier.after.follows
                if content.outputs is None and content.source == earlier.after.source:
                    content.outputs, content.count = earlier.after.outputs, earlier.after.count
                    content.is_trusted = earlier.after.is_trusted
        self._log.add(change, owner, self.document.name)
        view.pending[cell_id] = change
        if _changes_nothing(change):  # It only takes back the earlier change.
            change.status = "replaced"
            del view.pending[cell_id]
            if cell is None:
                view.order.remove(cell_id)
        return change

    def _check_editable(self, cell: Cell, write: Write) -> None:
        name = f"Cell {short_id(cell.id)}"
        if is_locked(cell, write):
            raise EditError(f"{name} is read-only. The person can change that in its metadata.")
        keeps_source = write.content is not None and write.content.source == cell.source
        if not keeps_source and self._state.secrets.mask(cell.source) != cell.source:
            raise EditError(f"{name} holds a secret, so it is for the person to edit.")

    async def _commit(self, view: View, changes: Sequence[Change], at_once: bool) -> None:
        """Record staged changes, and apply them if they need no review."""
        earlier = [self._log.changes[c.replaces] for c in changes if c.replaces]
        waiting = [change for change in changes if change.is_pending]
        try:
            if at_once and waiting and (refused := await self._apply(view, waiting)):
                raise EditError(" ".join(refused))
        finally:
            for change in waiting:
                if at_once and change.is_pending:
                    change.status = "rejected"
            self._save(view, [*changes, *earlier])

    async def accept(self, view: View, changes: Sequence[Change]) -> list[str]:
        """Apply pending changes. Returns a sentence for each that was refused and stays pending."""
        # A deleted cell's code may have been merged into a cell whose edit no longer applies.
        edits = [c for c in changes if c.after is not None and not c.write().only_moves]
        held = []
        if any(map(view.is_outdated, edits)):
            held = [change for change in changes if change.after is None]
        refused = await self._apply(view, [change for change in changes if change not in held])
        if held:
            refused.append("The deletions still wait, in case that change took over their code.")
        self._save(view, changes)
        return refused

    def reject(self, view: View | None, changes: Sequence[Change]) -> None:
        for change in changes:
            change.status = "rejected"
            if view is not None and change.is_placed and change.cell in view.order:
                view.order.remove(change.cell)
        self._save(view, changes)

    async def _apply(self, view: View, changes: Sequence[Change]) -> list[str]:
        taken = {change.cell for change in changes}
        elsewhere = {c.cell for c in view.pending.values() if c.is_placed} - taken
        order = [cell_id for cell_id in view.order if cell_id not in elsewhere]
        places = {cell_id: place for place, cell_id in enumerate(order)}
        # Deletions come last, so that the cells which others follow are still there.
        changes = sorted(changes, key=lambda c: (c.after is None, places.get(c.cell, 0)))
        for change in changes:
            if change.after and change.is_placed and change.cell in places:
                change.after.follows = neighbours(order, places[change.cell])
        results = await self.document.write([change.write() for change in changes])
        latest = max((c.order for c in self._log.changes.values()), default=0)
        refused = {}
        for number, (change, result) in enumerate(zip(changes, results, strict=True), latest + 1):
            if result.refusal:
                refused[change.cell] = REFUSALS[result.refusal]
                continue
            change.before = _way_back(change.write(), result.was)
            change.status, change.order = "applied", number
            if change.after is None:
                view.order.remove(change.cell)
        clauses = await self.numbered(refused)
        return [f"{clause.capitalize()}, so it was left as it is." for clause in clauses]

    async def numbered(self, reasons: Mapping[str, str]) -> list[str]:
        """Put each cell's number before its reason. Writes shift the numbers, so it reads anew."""
        view = View({}, {}, [])
        if reasons:
            with suppress(KernelAgentError):  # The writes must be recorded all the same.
                view = await self.view()
        return [f"{view.label(cell_id)} {reason}" for cell_id, reason in reasons.items()]

    def _save(self, view: View | None, changed: Sequence[Change]) -> None:
        """Save these changes, and tie each pending one to the cells that are now above it."""
        pending = self.pending
        places = {cell_id: place for place, cell_id in enumerate(view.order if view else ())}
        for change in pending:
            if view is not None and change.cell in places:
                change.order = places[change.cell]
                if change.after and change.is_placed:
                    change.after.follows = neighbours(view.order, change.order)
        self._log.save([*changed, *pending])
        self._on_change()

    async def reverse(self, changes: Sequence[Change], *, is_undo: bool) -> dict[str, str]:
        """Undo or redo changes. Returns the reason for each cell that had to stay as it is."""
        applied = [c for c in changes if c.status == "applied" and c.is_undone != is_undo]
        applied.sort(key=lambda change: change.order, reverse=is_undo)
        left = await self._move(applied, is_undo) if applied else {}
        touched = list(changes)
        for change in reversed(changes) if is_undo else changes:
            if change.status != "applied":
                change.is_undone = is_undo
            earlier = self._log.changes.get(change.replaces or "")
            is_unsettled = earlier is not None and earlier.status in ("pending", "replaced")
            if earlier and is_unsettled and change.is_undone == is_undo:
                earlier.status = "pending" if is_undo else "replaced"
                touched.append(earlier)
        self._save(None, touched)
        return left

    async def _move(self, changes: Sequence[Change], is_undo: bool) -> dict[str, str]:
        view = await self.view()
        rerun = [change for change in changes if _is_rerun(view, change, is_undo)]
        left = {change.cell: "has been run since" for change in rerun}
        changes = [change for change in changes if change not in rerun]
        writes = [change.write(backwards=is_undo) for change in changes]
        for change, write, result in zip(
            changes, writes, await self.document.write(writes), strict=True
        ):
            if result.refusal and not (result.refusal == "deleted" and write.content is None):
                left[change.cell] = REFUSALS[result.refusal]
                continue
            change.is_undone = is_undo
            if is_undo and result.was is not None:
                change.after = _way_back(write, result.was)
            elif result.was is not None:
                change.before = _way_back(write, result.was)
        return left


def _is_rerun(view: View, change: Change, is_undo: bool) -> bool:
    """Whether the change is to a cell's outputs alone, and the person has newer ones by now."""
    before, after, cell = change.before, change.after, view.actual.get(change.cell)
    if not (before and after and cell) or before.source != after.source or after.outputs is None:
        return False
    return cell.data.get("execution_count") not in (None, (after if is_undo else before).count)


def _changes_nothing(change: Change) -> bool:
    if change.before is None or change.after is None:
        return change.before is change.after
    return change.write().only_moves and not change.is_placed


def _way_back(write: Write, was: Content | None) -> Content | None:
    """The content that reverses a write, given the whole cell as it was."""
    if was is None or write.content is None:
        return was
    back = was.model_copy(update={"extras": {}})
    if write.content.follows is None:
        back.follows = None
    if write.only_moves:
        back.source, back.outputs, back.count = write.content.source, None, None
    return back
