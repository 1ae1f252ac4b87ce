"""Read an export or a saved run as sections: a question, its cells and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernel_agent.events import CellStatus
from kernel_agent.export import record
from kernel_agent.export.sources import interpolation, records
from kernel_agent.export.sources.answer_calls import shown_answer
from kernel_agent.export.sources.interpolation import Span
from kernel_agent.export.sources.linking import PrintedNumbers
from kernel_agent.export.sources.records import Source
from kernel_agent.notebook.cells import Cell, Role


@dataclass(frozen=True)
class Answer:
    """An answer as Markdown, with the source of each value in it."""

    cell: Cell
    """The code cell that shows a computed answer, or the Markdown cell of a typed one."""
    text: str
    sources: Sequence[Source]
    values: Sequence[Span] = ()
    """Where code interpolated a value."""
    is_chosen: bool = False
    """Whether the code chose among several wordings, so that the words follow the data too."""

    @property
    def is_computed(self) -> bool:
        return self.cell.kind == "code"


@dataclass
class Section:
    """A question and what follows it. The first section has no question."""

    prompt: Cell | None
    cells: list[Cell] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)

    @property
    def question(self) -> str:
        if self.prompt is None:
            return ""
        return self.prompt.meta.question or self.prompt.text


def read(cells: Sequence[Cell]) -> list[Section]:
    sections, numbers = [Section(None)], PrintedNumbers()
    earlier: list[Cell] = []
    for place, cell in enumerate(cells):
        if cell.role is Role.USER or cell.meta.question is not None:
            sections.append(Section(cell))
            earlier.append(Cell.prose(Role.USER, sections[-1].question))
            continue
        sections[-1].cells.append(cell)
        earlier.append(cell)
        if cell.kind == "code" and (text := shown_answer(cell.outputs)) is not None:
            sections[-1].answers.append(_computed(cell, text, earlier, numbers))
        elif _is_typed_answer(cells, place, sections[-1]):
            sections[-1].answers.append(_typed(cell))
    return sections


def _is_typed_answer(cells: Sequence[Cell], place: int, section: Section) -> bool:
    cell = cells[place]
    if cell.kind != "markdown":
        return False
    if cell.role is not Role.ASSISTANT:
        is_marked = cell.meta.conclusion or cell.meta.sources is not None
        return bool(is_marked or record.CONCLUSION.match(cell.source))
    # In a session, the model's last message of a turn is its answer.
    said = (cells[n].role for n in range(place + 1, len(cells)))
    following = next(
        (role for role in said if role in (Role.USER, Role.CALL, Role.ASSISTANT)), None
    )
    is_repeat = any(answer.cell.id == cell.meta.answer_of for answer in section.answers)
    is_undone = any(each.status is CellStatus.UNDONE for each in section.cells)
    return following in (Role.USER, None) and not is_repeat and not is_undone


def _typed(cell: Cell) -> Answer:
    label = record.CONCLUSION.match(cell.text)
    start = label.end() if label else 0
    sources = [records.moved(source, -start) for source in records.recorded(cell)]
    return Answer(cell, cell.text[start:], [s for s in sources if s["start"] >= 0])


def _computed(cell: Cell, text: str, earlier: Sequence[Cell], numbers: PrintedNumbers) -> Answer:
    if cell.meta.answer == text:  # A later run stores its answer, without the typed sentences.
        return Answer(cell, text, records.recorded(cell, text))
    templates = numbers.tracer.follow(earlier)[cell.id].answers
    markdown, values = interpolation.escaped(text, interpolation.values_in(text, templates))
    # The answer's own display must not count as having printed its figures.
    silent = Cell({**cell.data, "outputs": [o for o in cell.outputs if shown_answer([o]) is None]})
    sources = numbers.sources(markdown, [*earlier[:-1], silent], values)
    return Answer(cell, markdown, sources, values, is_chosen=len(templates) > 1)
