"""A session's turns, and the cells that its answers, figures and written files come from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernel_agent.events import CellStatus
from kernel_agent.export import parameters, record
from kernel_agent.export.dataflow import saves_files
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.sources.linking import PrintedNumbers
from kernel_agent.notebook.cells import Cell, Role

_CHARTS = ("image/", "application/vnd.plotly", "application/vnd.vega", "application/vnd.bokeh")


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


def shows_figure(cell: Cell) -> bool:
    bundles = (output.get("data", {}) for output in cell.outputs)
    return any(
        mime.startswith(_CHARTS) or (mime == "text/html" and "<script" in content)
        for bundle in bundles
        for mime, content in bundle.items()
    )


def results(recorded: RecordedSession) -> set[str]:
    """The ids of the cells that are results: figures, written files and sources of answers."""
    all_turns = turns(recorded.notebook.cells)
    worked = [c for c in recorded.code if not record.has_failed(c) and c.role is not Role.SETUP]
    ours = [cell for cell in worked if cell.meta.mirrored is None]
    kept = [cell for cell in ours if shows_figure(cell)]
    kept += [cell for cell in ours if not record.has_effects(cell) and saves_files(cell)]
    kept += [cell for cell in worked if parameters.has_tag(cell, parameters.TAG)]
    kept += [cell for cell in worked if parameters.has_tag(cell, parameters.INJECTED_TAG)]
    for turn in all_turns:
        kept += [cell for cell in turn.calls if cell in worked][-1:]
    if len(all_turns) == 1:  # An ordinary notebook has no answers, only what it shows.
        kept += [cell for cell in ours if cell.outputs or not record.has_outputs(cell)] + ours[-1:]
    else:
        kept += [cell for cell in ours[-1:] if cell.outputs]
    kept += _writers(recorded)
    ids = {cell.id for cell in kept}
    return ids | set(_quoted(recorded, all_turns, ids))


def _writers(recorded: RecordedSession) -> Iterator[Cell]:
    """The cells that left each file in its final state, apart from temporary files."""
    for name, writers in recorded.writers.items():
        is_gone = name in record.effects(writers[-1], "files_deleted")
        was_made_here = name in record.effects(writers[0], "files_written")
        if not (is_gone and was_made_here and name not in recorded.inputs):
            yield from filter(record.is_runnable, writers[-1:])
    for cell in recorded.code:
        outside = (n for n in record.effects(cell, "files_written") if not record.is_inside(n))
        if any(name in cell.source for name in outside) and not record.has_failed(cell):
            yield cell


def _quoted(
    recorded: RecordedSession, all_turns: list[RecordedTurn], kept: set[str]
) -> Iterator[str]:
    """The cells that printed an answer's numbers, where no cell that stays anyway did."""
    printed, notebook = PrintedNumbers(), recorded.notebook
    for answer in filter(None, (turn.answer for turn in all_turns)):
        before = notebook.cells[: notebook.place(answer)]
        staying = [cell for cell in before if cell.id in kept or cell.role is Role.USER]
        covered = {s["start"] for s in printed.sources(answer.text, staying) if s["cell_id"]}
        for source in printed.sources(answer.text, before):
            if source["cell_id"] and source["start"] not in covered:
                yield source["cell_id"]


def last_writers(recorded: RecordedSession, kept: Sequence[Cell]) -> set[str]:
    """The cells that delete or replace a file that a kept cell writes."""
    names = {name for cell in kept for name in record.touched(cell) if name in recorded.writers}
    return {recorded.writers[name][-1].id for name in names}
