"""Which turns of a notebook can be undone or redone, and how their cells are marked.

The history is a tree. A turn that is made after an undo starts a new branch, and the undone turns
can be redone once that branch is undone in its turn. So a redone turn always meets the same
earlier turns as when it ran, and the notebook still re-runs from top to bottom.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kernel_agent.context import views
from kernel_agent.errors import NotebookError
from kernel_agent.events import CellStatus
from kernel_agent.features.undo import steps
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.store import Notebook

_NEVER_RAN = (CellStatus.REFUSED, CellStatus.INVALID, CellStatus.SKIPPED, CellStatus.PENDING)


@dataclass
class Turn:
    """The cells that ran for one prompt, or for one command that can be undone."""

    id: str
    first: Cell | None
    """The cell that has the turn's id, unless it was deleted. It is usually the prompt."""
    cells: list[Cell] = field(default_factory=list)

    @property
    def prompt(self) -> str:
        if self.first is None:
            return ""
        if self.first.role is None and (taken := steps.of(self.first)):
            return taken[-1].name
        return self.first.text

    @property
    def time(self) -> str:
        if self.first is None:
            return ""
        return self.first.meta.time or self.first.meta.started or ""

    def names(self, *keys: str) -> tuple[str, ...]:
        """All that the cells' effects list under these keys."""
        return tuple(sorted({name for cell in self.cells for name in recorded(cell, *keys)}))


@dataclass
class Undone:
    """The turns that one undo took back, the latest first. A redo brings them back together."""

    turns: list[Turn]
    is_ready: bool
    """Whether the session is back at the turn where that undo left it."""
    later_turns: int
    """How many turns were made on top of that turn since, and still stand."""


def recorded(cell: Cell, *keys: str) -> set[str]:
    """What a cell's effects list under these keys."""
    lists = ((cell.meta.effects or {}).get(key) for key in keys)
    return {str(name) for names in lists if isinstance(names, list) for name in names}


class History:
    """The turns of a notebook as it is now."""

    def __init__(self, notebook: Notebook, max_turns: int) -> None:
        self._notebook = notebook
        self._order: dict[str, int] = {}
        standing: dict[str, Turn] = {}
        self._undone: dict[int, dict[str, Turn]] = {}
        for cell in notebook.cells:
            key = cell.meta.turn
            if key is None or (cell.status in _NEVER_RAN and not cell.was_refused_half_way):
                continue
            self._order.setdefault(key, len(self._order))
            if cell.status is not CellStatus.UNDONE:
                turns = standing
            elif isinstance(number := _mark(cell).get("number"), int):
                turns = self._undone.setdefault(number, {})
            else:
                continue  # The first release undid it, and kept nothing for a redo.
            turns.setdefault(key, Turn(key, notebook.get(key))).cells.append(cell)
        self.standing = list(reversed(standing.values()))
        oldest = len(self._order) - max_turns
        self.undoable = [turn for turn in self.standing if self._order[turn.id] >= oldest]
        """The turns that can be taken back, the latest first."""

    @property
    def undone(self) -> list[Undone]:
        """What each undo took back, the latest undo first."""
        found = []
        for _, by_id in sorted(self._undone.items(), reverse=True):
            turns = list(reversed(by_id.values()))
            base = _mark(turns[0].cells[0]).get("base")
            standing = [turn.id for turn in self.standing]
            if base is None:
                later = len(standing)
            elif base in standing:
                later = standing.index(base)
            elif str(base) in self._order:  # That turn is undone too, and must come back first.
                found.append(Undone(turns, is_ready=False, later_turns=0))
                continue
            else:  # The person deleted that turn's cells.
                later = sum(self._order[key] > self._order[turns[-1].id] for key in standing)
            found.append(Undone(turns, is_ready=later == 0, later_turns=later))
        return found

    @property
    def redoable(self) -> list[Undone]:
        return [undone for undone in self.undone if undone.is_ready]

    def prompts_after(self, turn: Turn) -> list[str]:
        """The prompts that ran no cell, since this turn and since the last undo or redo."""
        prompts: list[str] = []
        for cell in self._notebook.cells[self._notebook.place(turn.cells[-1]) :]:
            if cell.meta.event in ("undo", "redo"):
                prompts.clear()
            elif cell.role is Role.USER and cell.id not in self._order:
                prompts.append(cell.text)
        return prompts

    def mark(self, action: str, turns: Sequence[Turn]) -> None:
        """Mark turns as undone or redone, and save that. If saving fails, they stay on offer."""
        notebook = self._notebook
        cells = [cell for turn in turns for cell in turn.cells]
        earlier = [cell.copy() for cell in cells]
        (self._mark_undone if action == "undo" else self._mark_redone)(turns)
        try:
            setup.record_replies(notebook)
            notebook.flush()
        except NotebookError:
            for cell, copy in zip(cells, earlier, strict=True):
                cell.revert_to(copy)
                notebook.changed(cell)
            setup.record_replies(notebook)
            raise

    def _mark_undone(self, turns: Sequence[Turn]) -> None:
        """Make the cells of the latest turns raw, so that a re-run skips them."""
        number = max(self._undone, default=0) + 1
        base = next((turn.id for turn in self.standing[len(turns) :]), None)
        for cell in (cell for turn in turns for cell in turn.cells):
            view = views.fixed_view(cell)
            mark = {"number": number, "base": base}
            if cell.kind == "code":
                mark["execution_count"] = cell.data.get("execution_count")
            # The model's history stays as it was sent, so it must still know what had failed.
            cell.note(undone=cell.meta.status, undo=mark)
            if cell.role is Role.NOTICE:  # The start of an external agent's run.
                cell.note(status=CellStatus.UNDONE.value)
            else:
                cell.retire(CellStatus.UNDONE)
            self._changed(cell, view)

    def _mark_redone(self, turns: Sequence[Turn]) -> None:
        """Make the cells what they were before the undo."""
        for cell in (cell for turn in turns for cell in turn.cells):
            view, mark = views.fixed_view(cell), _mark(cell)
            if "execution_count" in mark:
                count, outputs = mark["execution_count"], cell.outputs
                cell.data.pop("attachments", None)  # A code cell can have none.
                cell.data.update(
                    cell_type="code",
                    outputs=outputs,
                    execution_count=count if isinstance(count, int) else None,
                )
                cell.note(outputs=None)
            cell.note(status=cell.meta.undone, undone=None, undo=None)
            self._changed(cell, view)

    def _changed(self, cell: Cell, view: str | None) -> None:
        if view is not None:
            views.fix(cell, view)
        self._notebook.changed(cell)


def _mark(cell: Cell) -> dict[str, Any]:
    return cell.meta.undo or {}
