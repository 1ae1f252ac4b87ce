"""Find the source of each figure in an answer."""

import re
from collections.abc import Iterator, Sequence

from kernel_agent.export.sources import chance, printed, wording
from kernel_agent.export.sources.derivation import Operand, derive
from kernel_agent.export.sources.figures import Figure
from kernel_agent.export.sources.interpolation import Span, computed
from kernel_agent.export.sources.printed import Number
from kernel_agent.export.sources.records import Source, footer, recorded
from kernel_agent.export.sources.tracing import Tracer
from kernel_agent.notebook.cells import Cell, Role

__all__ = ["PrintedNumbers", "Source", "footer", "recorded"]

_TOLD_COUNT = re.compile(r"\d[\d,]* ?× ?\d[\d,]*|\d[\d,]* (?:rows|columns|items)\b")
_FEW_NUMBERS = 4


class PrintedNumbers:
    """The numbers that cells showed. A cell is read once, and only if a search gets that far."""

    def __init__(self) -> None:
        self.tracer = Tracer()
        self._known: dict[str, tuple[str, list[Number]]] = {}

    def sources(
        self, answer: str, cells: Sequence[Cell], values: Sequence[Span] = ()
    ) -> list[Source]:
        """An entry for each figure in `answer`, which follows `cells`.

        `values` are the places where code interpolated a value. Each computed one has an entry.
        """
        search = _Search(answer, computed(answer, values), cells)
        if search.pending:
            prompts = [n for n, cell in enumerate(cells) if cell.role is Role.USER]
            turn = prompts[-1] if prompts else 0
            # A figure that the user gave in a prompt needs no source.
            search.excuse([cells[n] for n in prompts[-1:]])
            recent = self._numbers(cells, turn)
            search.link(recent)
            if search.pending and turn:
                search.link(self._numbers(cells, 0))
            search.excuse([cells[n] for n in prompts[:-1]])
            search.derive(recent)
        return search.results()

    def _numbers(self, cells: Sequence[Cell], start: int) -> list[Number]:
        shown, numbers = self.tracer.follow(cells), []
        for cell in cells[start:]:
            if cell.id in shown:
                if self._known.get(cell.id, ("",))[0] != cell.digest:
                    found = printed.shown_by(cell, shown[cell.id])
                    self._known[cell.id] = cell.digest, found
                numbers += self._known[cell.id][1]
            elif cell.meta.answer_of in shown:
                if self._known.get(cell.id, ("",))[0] != cell.text:
                    self._known[cell.id] = cell.text, list(_computed_in(cell))
                numbers += self._known[cell.id][1]
            elif cell.role is Role.NOTICE:  # It may give the sizes of the kernel's variables.
                counts = "\n".join(f"{found} rows" for found in _TOLD_COUNT.findall(cell.text))
                numbers += printed.read(counts, cell.id)
        return numbers


def _computed_in(answer: Cell) -> Iterator[Number]:
    """The numbers that `rt.answer` interpolated into an answer, which a later one may repeat."""
    values = [source for source in recorded(answer) if source["how"] == "computed"]
    for figure, context in wording.contexts(answer.text).items():
        if any(v["start"] < figure.end and figure.start < v["end"] for v in values):
            value = figure.size * figure.scale * (figure.sign or 1)
            yield Number(value, answer.meta.answer_of or "", context.words, figure.percent)


class _Search:
    """The figures of one answer, as each kind of source is tried on those that are left."""

    def __init__(self, answer: str, values: Sequence[Span], cells: Sequence[Cell]) -> None:
        self._answer = answer
        self._found: list[Source] = []
        self._operands: dict[Figure, Operand] = {}
        self._possible: set[Figure] = set()
        self._contexts = wording.contexts(answer)
        self.pending: list[Figure] = []
        for span in values:
            value = span.value
            behind = [cell.id for cell in cells if cell.id in value.origin.cells]
            self._found.append(
                Source(
                    text=answer[span.start : span.end],
                    start=span.start,
                    end=span.end,
                    cell_id=value.cell_id,
                    how="computed",
                    expression=value.expression,
                    cells=behind,
                )
            )
        for figure in self._contexts:
            spans = (s for s in values if s.start < figure.end and figure.start < s.end)
            if inside := next(spans, None):
                self._add_operand(figure, figure.size, inside.value.cell_id)
            else:
                self.pending.append(figure)

    def _source(self, figure: Figure) -> Source:
        text = self._answer[figure.start : figure.end]
        return Source(text=text, start=figure.start, end=figure.end, cell_id=None, how="none")

    def _add_operand(self, figure: Figure, size: float, cell_id: str | None) -> None:
        value = size * figure.scale * (figure.sign or 1)
        text = self._answer[figure.start : figure.end]
        self._operands[figure] = Operand(text, value, cell_id, figure.percent)

    def excuse(self, prompts: Sequence[Cell]) -> None:
        given = [number for cell in prompts for number in printed.read(cell.text, cell.id)]
        for figure in list(self.pending):
            sizes = (size for number in given for size in chance.readings(figure, number))
            if any(abs(size - figure.size) <= figure.size * 1e-12 for size in sizes):
                self.pending.remove(figure)
                self._add_operand(figure, figure.size, None)

    def link(self, numbers: Sequence[Number]) -> None:
        matches = {f: chance.matching(f, context, numbers) for f, context in self._contexts.items()}
        quoted = {number for found in matches.values() for number in found}
        for figure in list(self.pending):
            found = chance.best_match(
                figure, self._contexts[figure], matches[figure], numbers, quoted
            )
            if found and found.is_likely:
                self.pending.remove(figure)
                cell_id = found.number.cell_id
                self._found.append(self._source(figure) | {"cell_id": cell_id, "how": "printed"})
                sizes = chance.readings(figure, found.number)
                self._add_operand(figure, min(sizes, key=lambda s: abs(s - figure.size)), cell_id)
            elif found:
                self._possible.add(figure)

    def derive(self, recent: Sequence[Number]) -> None:
        for figure in list(self.pending):
            context = self._contexts[figure]
            close = [f for f in self._operands if self._contexts[f].sentence == context.sentence]
            groups = [[self._operands[f] for f in close], list(self._operands.values())]
            if len({number.value for number in recent}) <= _FEW_NUMBERS:
                few = {
                    n.value: Operand(f"{n.value:,.10g}", n.value, n.cell_id, n.percent)
                    for n in recent
                }
                groups.append(list(few.values()))
            for operands in groups:
                found = derive(figure, context, operands)
                behind = [o.cell_id for o in found.operands if o.cell_id] if found else []
                if found and behind:
                    self.pending.remove(figure)
                    source = self._source(figure) | {"cell_id": behind[0], "how": "derived"}
                    source["expression"] = found.expression
                    source["cells"] = list(dict.fromkeys(behind))
                    self._found.append(source)
                    break

    def results(self) -> list[Source]:
        left = [
            self._source(figure) | {"how": "possible" if figure in self._possible else "none"}
            for figure in self.pending
        ]
        return sorted([*self._found, *left], key=lambda source: source["start"])
