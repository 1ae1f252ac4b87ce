"""Find the cells whose output a reply in plain words may rest on.

The model saw every output of its turn, and nothing says which of them it used. So each counts as
evidence, unless the code shows that it is a peek or an attempt that was done again. A figure that
matches can save such a cell, but never removes another.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from kernel_agent.analysis.names import Shown
from kernel_agent.export import record
from kernel_agent.export.dataflow import Dataflow, Step
from kernel_agent.export.selection.conversation import RecordedTurn
from kernel_agent.export.sources import linking
from kernel_agent.notebook.cells import Cell, Role

_CLAIMS_NOTHING = re.compile(r"\W*(done|ok(ay)?|finished)\W*", re.IGNORECASE)
_DESCRIBES_DATA = re.compile(
    r"\b(columns?|fields?|d?types?|tables?|files?|missing|nulls?|blanks?|skew\w*|spread|outliers?"
    r"|median|ranges?|distribut\w+)\b",
    re.IGNORECASE,
)
_ADMITS_MISTAKE = re.compile(
    r"\b(oops|sorry|mistake|wrong|incorrect|forgot|redo|should have|double.count\w*)\b", re.I
)
_COMPARES = re.compile(
    r"\b(than|more|less|most|least|\w{2,}est|better|worse|worst|(high|low|larg|small|few)er|vs"
    r"|versus|beats?|ahead|behind|top|same|compared|up|down|rose|fell|grew|only|before)\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[.,;:!?](?:\s+|$)|\n|\b(?:and|but|because|so)\b")
_LITERAL = re.compile(r"""'[^']*'|"[^"]*"|\b\d[\d.]*""")


def is_plain_reply(answer: Cell) -> bool:
    """Whether an answer says something that no expression of `rt.answer` accounts for."""
    is_computed = any(source.get("how") == "computed" for source in _sources(answer))
    return not is_computed and not _CLAIMS_NOTHING.fullmatch(answer.text)


def states_only_figures(text: str) -> bool:
    """Whether each clause of a reply has a figure, and none compares one thing with another."""
    clauses = (clause for clause in _CLAUSE_END.split(text) if clause.strip())
    return not _COMPARES.search(text) and all(re.search(r"\d", clause) for clause in clauses)


def linked(answer: Cell) -> Iterator[str]:
    """The ids of the cells that an answer names as the sources of its figures."""
    for source in _sources(answer):
        operands = source.get("cells") if source.get("how") == "derived" else None
        for cell_id in (source.get("cell_id"), *(operands if isinstance(operands, list) else ())):
            if isinstance(cell_id, str):
                yield cell_id


def _sources(answer: Cell) -> list[dict[str, Any]]:
    return [source for source in answer.meta.sources or () if isinstance(source, dict)]


def showing_steps(cell: Cell, flow: Dataflow) -> list[Step]:
    """The steps of a cell that may have made its output, apart from an error."""
    if not any(output.get("output_type") != "error" for output in cell.outputs):
        return []
    steps = [step for step in flow.steps_of(cell.id) if not step.has_failed]
    return [step for step in steps if step.flow.shown or not record.has_failed(cell)]


def behind_reply(answer: Cell, turn: RecordedTurn, flow: Dataflow) -> tuple[list[Cell], list[Cell]]:
    """The cells of a turn that are evidence for a reply, and the peeks that may be."""
    shown = [cell for cell in turn.calls if showing_steps(cell, flow)]
    peeks = {cell.id for cell in shown if _is_peek(cell, flow)}
    results = [cell for cell in shown if cell.id not in peeks]
    redone = set(_redone(results, answer, turn, flow))
    evidence = [cell for cell in results if cell.id not in redone or _may_quote(answer, cell)]
    keeps_peeks = not results or _DESCRIBES_DATA.search(answer.text)
    looks = [c for c in shown if c.id in peeks and (keeps_peeks or _may_quote(answer, c))]
    return _without_repeats(evidence), looks


def _is_peek(cell: Cell, flow: Dataflow) -> bool:
    return max(step.flow.shown for step in showing_steps(cell, flow)) is Shown.PEEK


def _may_quote(answer: Cell, cell: Cell) -> bool:
    """Whether a cell printed any of the reply's figures, even by chance."""
    sources = linking.PrintedNumbers().sources(answer.text, [cell])
    return any(source["cell_id"] or source.get("how") == "possible" for source in sources)


def _without_repeats(cells: Sequence[Cell]) -> list[Cell]:
    """The last of any cells that have the same code and the same output."""
    return list({cell.digest: cell for cell in cells}.values())


def _redone(
    results: Sequence[Cell], answer: Cell, turn: RecordedTurn, flow: Dataflow
) -> Iterator[str]:
    """The ids of the attempts that the next result replaced.

    That a variable is assigned again is not enough, since the reply may compare the two values.
    The model must have called the first one a mistake, or the reply must state only figures.
    """
    remarks = {cell.id: cell.text for cell in turn.cells if cell.role is Role.ASSISTANT}
    following = dict(zip((cell.id for cell in turn.calls), turn.calls[1:], strict=False))
    is_only_figures = states_only_figures(answer.text)
    for attempt, later in pairwise(results):
        made = _variables(attempt, flow)
        rebinds = bool(made) and made <= _variables(later, flow)
        next_call = following[attempt.id]
        comments = " ".join(re.findall(r"#.*", next_call.source))
        if _ADMITS_MISTAKE.search(f"{remarks.get(next_call.meta.reply or '', '')} {comments}"):
            if rebinds or _resembles(attempt.source, later.source):
                yield attempt.id
        elif rebinds and is_only_figures and not _is_another_case(attempt, later):
            yield attempt.id


def _is_another_case(first: Cell, second: Cell) -> bool:
    """Whether two cells differ only in their literals, so that neither is a correction."""
    return _LITERAL.sub("", first.source) == _LITERAL.sub("", second.source)


def _variables(cell: Cell, flow: Dataflow) -> set[str]:
    bound = (name for step in flow.steps_of(cell.id) for name in step.flow.binds)
    return {name for name in bound if not name.startswith(("~", "_"))}


def _resembles(first: str, second: str) -> bool:
    ours, theirs = (set(re.findall(r"\w+", source)) for source in (first, second))
    return 3 * len(ours & theirs) >= 2 * len(ours)
