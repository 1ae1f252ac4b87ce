"""Work out which outputs a session's claims rest on. Noise in any other output sinks nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kernel_agent.context.views import outputs_text
from kernel_agent.export import selection
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.selection import evidence
from kernel_agent.export.sources import linking
from kernel_agent.export.sources.figures import figures
from kernel_agent.export.verdict import shown
from kernel_agent.notebook.cells import Cell


@dataclass
class Basis:
    """The cells behind a session's claims, by id."""

    checks: Mapping[str, Sequence[str]]
    """For each cell, the statements that check its data."""
    answers: list[tuple[Cell, set[str]]] = field(default_factory=list)
    """Each answer, with the cells whose output its words may rest on."""
    outputs: set[str] = field(default_factory=set)
    """The cells whose output is a result itself, since no answer says what matters in it."""

    @property
    def ids(self) -> set[str]:
        found = set(self.outputs)
        for answer, behind in self.answers:
            printed = (s for s in linking.recorded(answer) if s["how"] != "computed")
            found |= behind | {source["cell_id"] for source in printed if source["cell_id"]}
        return found


def of(recorded: RecordedSession, chosen: selection.Selection) -> Basis:
    basis, turns = Basis(chosen.checks), selection.turns(recorded.notebook.cells)
    for turn in turns:
        results = [cell for cell in turn.cells if cell.id in chosen.results]
        answer = turn.answer
        if answer is not None and answer.meta.answer_of:
            behind = {answer.meta.answer_of, *chosen.evidence.get(answer.id, ())}
            basis.answers.append((answer, behind))
        elif answer is not None and evidence.is_plain_reply(answer):
            ids = chosen.evidence.get(answer.id, set())
            cells = [cell for cell in recorded.code if cell.id in ids]
            basis.answers.append((answer, _behind_words(answer, cells or results)))
        else:
            basis.outputs |= {cell.id for cell in results}
    return basis


def _behind_words(answer: Cell, cells: Collection[Cell]) -> set[str]:
    """Of the cells that may be evidence for a reply, those that count as such.

    A reply that only states figures rests on the cells that show its figures or its words.
    """
    if evidence.states_only_figures(answer.text):
        texts = {cell.id: outputs_text(cell.outputs) for cell in cells}
        linked = [(s["start"], s["end"]) for s in linking.recorded(answer) if s["cell_id"]]
        showing = [
            {cell_id for cell_id, text in texts.items() if shown.has_number(text, figure)}
            for figure in figures(answer.text)
            if not any(start <= figure.start < end for start, end in linked)
        ]
        if (linked or showing) and all(showing):
            said = shown.words(answer.text)
            naming = {cell_id for cell_id, text in texts.items() if said & shown.words(text)}
            return naming.union(*showing)
    return {cell.id for cell in cells}


def stored(recorded: RecordedSession) -> set[str]:
    """The cells whose output must not vary in a replay: an export's claims, or else all."""
    claims = (recorded.notebook.meta.clean or {}).get("claims")
    if not isinstance(claims, list) or not claims:
        return {cell.id for cell in recorded.code}
    return {
        str(claim.get("cell_id"))
        for claim in claims
        if isinstance(claim, dict) and claim.get("kind") in ("value", "words", "output")
    }
