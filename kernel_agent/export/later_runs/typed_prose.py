"""Take out of an answer the sentences that were typed about the first run's data."""

import ast
import calendar
import re
from collections.abc import Iterator, Mapping, Sequence

from kernel_agent.analysis import syntax
from kernel_agent.export.later_runs import values
from kernel_agent.export.later_runs.inputs import Input
from kernel_agent.export.later_runs.values import Value
from kernel_agent.export.sections import Answer
from kernel_agent.export.sources import records
from kernel_agent.export.sources.answer_calls import is_call
from kernel_agent.export.sources.figures import DATES, figures
from kernel_agent.export.sources.records import Source
from kernel_agent.notebook.cells import Cell

LEFT_OUT = "*Left out here: text that was typed about the data of an earlier run.*"
_PERIOD = rf"{DATES}|\b(?:{'|'.join(calendar.month_name[1:])}|Q[1-4]|(?:19|20)\d\d)\b"
_SENTENCE = re.compile(r"[^\n]+?(?:[.!?][*_)\"”]*(?: +(?=[^a-z])|$)|[。！？]|$)", re.MULTILINE)
_STRUCTURE = re.compile(r"[\W_]*|#+ [^\n.!]{1,40}|[^\n.!]{1,60}:\**\s*|\$\$.*\$\$\s*")
_TABLE_RULE = re.compile(r"\n[|: ]*--")
_DIRECTION = re.compile(
    r"\b(rose|grew|up|increased?|gain\w*|above|more|higher|fell|down|dropp?\w*|decreased?|"
    r"declined?|below|less|lower|profit|loss|ahead|behind|surplus|short\w*)\b",
    re.IGNORECASE,
)
_LABELS = re.compile(r"(set_)?(sup)?title|annotate|text|figtext")


class OldFacts:
    """Recognises what typed text says about particular data: figures, periods and categories.

    What the rest of the code also spells out, such as a threshold or a region that it filters by,
    is part of the method, and holds in every run.
    """

    def __init__(self, code: Sequence[Cell], inputs: Sequence[Input]) -> None:
        constants = [value for cell in code for value in _constants(syntax.tree(cell.source))]
        self._texts = {value for value in constants if isinstance(value, str)}
        self._numbers = {float(v) for v in constants if isinstance(v, int | float) and v < 1e300}
        columns = (column for each in inputs for column in each.columns or ())
        categories = {c for column in columns for c in column.categories or () if len(c) > 1}
        longest_first = sorted(categories - self._texts, key=len, reverse=True)
        self._pattern = re.compile(
            "|".join([_PERIOD, *(rf"(?<!\w){re.escape(c)}(?!\w)" for c in longest_first)])
        )

    def are_in(self, text: str) -> bool:
        for figure in figures(text):
            if not {figure.size * figure.scale, figure.size / 100} & self._numbers:
                return True
        for found in self._pattern.findall(text):
            if found not in self._texts and not (found.isdigit() and int(found) in self._numbers):
                return True
        return False

    def are_on_chart(self, cell: Cell) -> bool:
        """Whether a cell types such a fact into a chart's title or annotations."""
        labels = (node for node in ast.walk(syntax.tree(cell.source)) if _is_label(node))
        return any(self.are_in(text) for node in labels for text in _typed_texts(node))

    def title(self, typed: str) -> str:
        """A title without the period that it names, or a plain one if it states more than that."""
        period = rf"(?:\b(?:in|for|of|during) )?(?:{_PERIOD})(?:['’]s)?"
        shorter = " ".join(re.sub(period, "", typed).split()).strip(" ,:–—-()")
        if not self.are_in(typed):
            return typed
        if not shorter or self.are_in(shorter):
            return "Report"
        return shorter[:1].upper() + shorter[1:]


def _is_label(node: ast.AST) -> bool:
    if isinstance(node, ast.keyword):
        return node.arg in ("title", "title_text")
    return isinstance(node, ast.Call) and bool(
        _LABELS.fullmatch(syntax.dotted(node.func).rpartition(".")[2])
    )


def _typed_texts(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not isinstance(node, ast.FormattedValue | ast.Subscript):
        for child in ast.iter_child_nodes(node):
            yield from _typed_texts(child)


def _constants(node: ast.AST) -> Iterator[object]:
    """The constants that code works with, and not those in the words of its answers and charts."""
    if isinstance(node, ast.Constant):
        yield node.value
    elif is_call(node) or _is_label(node) or isinstance(node, ast.JoinedStr):
        for part in ast.walk(node):
            if isinstance(part, ast.FormattedValue):
                yield from _constants(part.value)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _constants(child)


def _sentences(answer: Answer, facts: OldFacts) -> Iterator[tuple[re.Match[str], bool]]:
    """Each sentence, with its values blanked, and whether it holds for any data."""
    blanked = list(answer.text)
    for span in answer.values:
        blanked[span.start : span.end] = "\0" * (span.end - span.start)
    for sentence in _SENTENCE.finditer("".join(blanked)):
        is_table_head = _TABLE_RULE.match(answer.text, sentence.end())
        follows_data = "\0" in sentence[0] or answer.is_chosen
        is_general = follows_data or is_table_head or _STRUCTURE.fullmatch(sentence[0])
        yield sentence, bool(is_general) and not facts.are_in(sentence[0].replace("\0", " "))


def typed_sentences(answer: Answer, facts: OldFacts) -> list[str]:
    """The sentences of a computed answer that a later run would leave out."""
    found = _sentences(answer, facts)
    return [
        answer.text[sentence.start() : sentence.end()] for sentence, holds in found if not holds
    ]


def for_new_data(
    answer: Answer, facts: OldFacts, first: Mapping[str, Value]
) -> tuple[str, list[Source]]:
    """A computed answer with only the sentences that follow the data, and its sources.

    `first` has its values in the run that it was written for. The values of a sentence that is
    taken out are listed at the end.
    """
    turned = _turned(answer, first)
    text, sources, orphans, reached = "", [], [], 0
    for sentence, holds in _sentences(answer, facts):
        start, end = sentence.span()
        inside = [source for source in answer.sources if start <= source["start"] < end]
        has_turned = any(s in turned for s in inside) and _DIRECTION.search(sentence[0])
        text += answer.text[reached:start]
        if holds and not has_turned:
            sources += [records.moved(source, len(text) - start) for source in inside]
            text += answer.text[start:end]
        else:
            orphans.append(inside)
        reached = end
    text = (text + answer.text[reached:]).rstrip()
    if orphans:
        text += f"\n\n{LEFT_OUT}\n" if text else f"{LEFT_OUT}\n"
    for source in (s for inside in orphans for s in inside if s["how"] == "computed"):
        text += f"\n- {records.as_code(source.get('expression', ''))}: "
        sources.append(records.moved(source, len(text) - source["start"]))
        text += source["text"]
    return text.rstrip(), sources


def _turned(answer: Answer, first: Mapping[str, Value]) -> list[Source]:
    """The values whose sign has changed, which a typed "rose" or "fell" then contradicts."""
    sources = [source for source in answer.sources if source["how"] == "computed"]
    found = []
    for source, (key, value) in zip(sources, values.computed([answer]).items(), strict=True):
        if key in first and (first[key].number or 0) * (value.number or 0) < 0:
            found.append(source)
    return found
