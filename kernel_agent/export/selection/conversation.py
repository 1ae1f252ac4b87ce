"""A recorded session's turns, each with its calls and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernel_agent.events import CellStatus
from kernel_agent.notebook.cells import Cell, Role


@dataclass
class RecordedTurn:
    """A prompt and the cells that follow it.

    The first turn has no prompt, and holds whatever comes before one.
    """

    prompt: Cell | None
    cells: list[Cell] = field(default_factory=list)

    @property
    def calls(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.role is Role.CALL]

    @property
    def is_undone(self) -> bool:
        return any(cell.status is CellStatus.UNDONE for cell in self.calls)

    @property
    def answer(self) -> Cell | None:
        """The model's last message, if no call came after it and the turn was not undone."""
        said = [cell for cell in self.cells if cell.role in (Role.ASSISTANT, Role.CALL)]
        is_answer = said and said[-1].role is Role.ASSISTANT and said[-1].text.strip()
        return said[-1] if is_answer and not self.is_undone else None


def turns(cells: Sequence[Cell]) -> list[RecordedTurn]:
    found = [RecordedTurn(None)]
    for cell in cells:
        if cell.role is Role.USER:
            found.append(RecordedTurn(cell))
        else:
            found[-1].cells.append(cell)
    return found
