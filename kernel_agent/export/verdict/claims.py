"""List what a session claims, and say of each claim whether a re-run gave it again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kernel_agent.context.views import outputs_text
from kernel_agent.export.dataflow import Dataflow
from kernel_agent.export.sources import linking
from kernel_agent.export.sources.answer_calls import shown_answer
from kernel_agent.export.sources.figures import figures
from kernel_agent.export.verdict import causes, shown
from kernel_agent.export.verdict.basis import Basis
from kernel_agent.export.verdict.chance import Chance
from kernel_agent.export.verdict.findings import Finding
from kernel_agent.export.verdict.judging import Judgement
from kernel_agent.notebook.cells import Cell

Kind = Literal["value", "words", "output", "check", "figure", "file"]
Status = Literal["matched", "differs", "luck", "unchecked"]
_OUTCOMES = {"luck": "matched by luck", "unchecked": "not checked"}
_SUBJECTS = {"words": "evidence for"}
_READS_CLOCK = "it is read from the clock"
_MAX_TEXT, _MAX_VALUES = 70, 6


@dataclass(frozen=True)
class Claim:
    """One thing that the verdict is about, and what came of it."""

    kind: Kind
    """`words` is the output that an answer rests on, and `output` one that no answer goes with."""
    text: str
    status: Status
    """`luck`: it matched, but that shows nothing. `unchecked`: it could not be compared."""
    cause: str
    """Why it did not simply match, as a clause."""
    cell_id: str
    where: str
    """The cell as messages name it, by its number in the export."""

    @property
    def outcome(self) -> str:
        return _OUTCOMES.get(self.status, self.status)

    @property
    def subject(self) -> str:
        return _SUBJECTS.get(self.kind, self.kind)


def most_important(claims: Sequence[Claim], limit: int) -> tuple[list[Claim], str]:
    """The claims to list, with those that matched last, and a sentence about the others."""
    ordered = [claim for claim in claims if claim.status != "matched"]
    groups: dict[object, list[Claim]] = {}
    for claim in claims:
        if claim.status == "matched":
            key = {"value": claim.cell_id, "words": claim.text}.get(claim.kind, claim)
            groups.setdefault((claim.kind, key), []).append(claim)
    for group in sorted(groups.values(), key=lambda group: group[0].kind == "words"):
        ordered += _shortened(group)
    rest = ordered[limit:]
    matched = sum(claim.status == "matched" for claim in rest)
    return ordered[:limit], f"And {len(rest)} more, of which {matched} matched." if rest else ""


def _shortened(group: list[Claim]) -> list[Claim]:
    """One line for the many cells behind an answer's words, or for the many values of a table."""
    first = group[0]
    if first.kind == "words" and len(group) > 1:
        numbers = ", ".join(claim.where.removeprefix("cell ") for claim in group)
        return [replace(first, where=f"cells {numbers}")]
    if len(group) > _MAX_VALUES:
        return [replace(first, text=f"{first.text}, and {len(group) - 1} more")]
    return group


def judge(cells: Sequence[Cell], judgement: Judgement, flow: Dataflow, basis: Basis) -> list[Claim]:
    """The claims of a selection of cells: those of the answers, and then each cell's own."""
    return list(dict.fromkeys(_Claims(cells, judgement, flow).all(basis)))


class _Claims:
    """Builds the claims of one judgement."""

    def __init__(self, cells: Sequence[Cell], judgement: Judgement, flow: Dataflow) -> None:
        self._cells = {cell.id: cell for cell in cells}
        self._judgement, self._flow = judgement, flow
        self._runner = judgement.runs[0].runner
        self._record = self._runner.config.record
        self._has_changed_input = any(causes.changed_inputs(self._runner, cells))

    def all(self, basis: Basis) -> Iterator[Claim]:
        covered: set[str] = set()
        for answer, behind in basis.answers:
            found = list(self._values(answer))
            for cell in self._cells.values():
                if cell.id in behind and shown.has_text(cell):
                    claim = self._quoted("words", f'"{_short(answer.text)}"', cell.id)
                    # Its values say enough of a cell, unless the rest of it fared otherwise.
                    if not any(c.cell_id == cell.id and c.status == claim.status for c in found):
                        found.append(claim)
            covered |= {claim.cell_id for claim in found}
            yield from found
        for cell in self._cells.values():
            for check in basis.checks.get(cell.id, ()):
                yield self._check(check, cell.id)
            if shown.has_figure(cell):
                yield self._claim("figure", _figure_name(cell), cell.id)
            elif cell.id not in covered and self._is_result(cell, basis):
                yield self._claim("output", _short(outputs_text(cell.outputs)), cell.id)
        yield from self._files()

    def _is_result(self, cell: Cell, basis: Basis) -> bool:
        """Whether to list an output: if it is a result and no peek, or if it sinks the verdict."""
        is_peek = self._judgement.luck.cells[cell.id].shows_only_samples
        is_result = cell.id in basis.outputs and not is_peek
        return bool(cell.outputs) and (is_result or self._finding(cell.id, None) is not None)

    def _values(self, answer: Cell) -> Iterator[Claim]:
        for source in linking.recorded(answer):
            cell_id, text = source["cell_id"], source["text"]
            if source["how"] == "computed":
                if (giver := answer.meta.answer_of or "") in self._cells:
                    yield self._computed(text, source.get("expression", ""), giver)
            elif cell_id in self._cells:
                yield self._printed(text, str(cell_id))

    def _computed(self, text: str, expression: str, cell_id: str) -> Claim:
        outcome = self._runner.outcomes.get(cell_id)
        answer = shown_answer(outcome.outputs if outcome else []) or ""
        said = re.escape(text.replace("\\", ""))
        is_there = re.search(rf"(?<![\w.,-]){said}(?!\w|[.,]\d)", answer) is not None
        luck = self._judgement.luck.cells[cell_id]
        chance = _READS_CLOCK if luck.reads_clock(expression) else luck.cause_in(expression)
        text = f"{_short(text)} = {_short(expression)}" if expression else _short(text)
        claim = self._claim("value", text, cell_id, is_there=is_there, chance=chance)
        # Two timestamps that are a second apart are within the tolerance for decimals.
        if chance == _READS_CLOCK and claim.status == "luck" and not is_there:
            return replace(claim, status="differs")
        return claim

    def _printed(self, text: str, cell_id: str) -> Claim:
        outcome = self._runner.outcomes.get(cell_id)
        before = outputs_text(self._cells[cell_id].outputs)
        now = outputs_text(outcome.outputs if outcome else [])
        # A derived figure, or a count that we told the model, is in no output.
        cited = [figure for figure in figures(f"is {text}")[:1] if shown.has_number(before, figure)]
        is_there = bool(cited) and shown.has_number(now, cited[0])
        claim = self._quoted("value", text, cell_id, is_there=is_there)
        for line in self._judgement.luck.cells[cell_id].timings:
            before = line.blank(before)
        if cited and not shown.has_number(before, cited[0]):
            return replace(claim, status="luck" if is_there else "differs", cause=_READS_CLOCK)
        if cited and not is_there and claim.status in ("matched", "luck"):
            return replace(claim, status="differs", cause=claim.cause or "it was not shown again")
        return claim

    def _quoted(self, kind: Kind, text: str, cell_id: str, *, is_there: bool = False) -> Claim:
        """A claim about what a cell shows. A sample is no mere peek if an answer rests on it."""
        luck = self._judgement.luck.cells[cell_id]
        chance = luck.marks.get(Chance.SAMPLE) if luck.shows_only_samples else None
        return self._claim(kind, text, cell_id, is_there=is_there, chance=chance)

    def _check(self, text: str, cell_id: str) -> Claim:
        outcome = self._runner.outcomes.get(cell_id)
        has_passed = outcome is not None and not outcome.error
        chance = self._judgement.luck.cells[cell_id].cause_in(text)
        return self._claim("check", _short(text), cell_id, is_there=has_passed, chance=chance)

    def _files(self) -> Iterator[Claim]:
        differing = {finding.file for finding in self._judgement.findings if finding.file}
        written = {name for name, digest in self._runner.changes.items() if digest}
        for name in sorted(written | differing):
            writers = [c.id for c in self._record.writers.get(name, ()) if c.id in self._cells]
            naming = [c.id for c in self._cells.values() if name.rpartition("/")[2] in c.source]
            if cell_id := next(reversed(writers or naming), None):
                yield self._claim("file", name, cell_id, file=name)

    def _finding(self, cell_id: str, file: str | None, *, later: bool = False) -> Finding | None:
        judged = self._judgement
        for finding in judged.later_findings if later else judged.findings:
            if finding.file == file and (file or finding.cell_id == cell_id):
                return finding
        return None

    def _claim(
        self,
        kind: Kind,
        text: str,
        cell_id: str,
        *,
        file: str | None = None,
        is_there: bool = False,
        chance: str | None = None,
    ) -> Claim:
        """Judge a claim by its cell or file.

        `is_there` says that the claim itself came out again, whatever the rest of its cell did.
        `chance` replaces the cell's reason to take a match for luck.
        """
        status, cause = self._status(cell_id, file, is_there, chance)
        return Claim(kind, text, status, cause, cell_id, self._record.label(cell_id))

    def _status(
        self, cell_id: str, file: str | None, is_there: bool, chance: str | None
    ) -> tuple[Status, str]:
        finding, judged = self._finding(cell_id, file), self._judgement
        if finding and finding.kind in ("held", "unchecked"):
            return "unchecked", _clause(finding.text)
        if finding and not is_there:
            is_failure = finding.kind == "failed"
            return "differs", _clause(finding.text) if is_failure else _cause(finding)
        if cell_id not in self._runner.outcomes:
            return "unchecked", "the run ended before it"
        if file and (blocked := self._runner.outcomes[cell_id].blocked_effect):
            return "unchecked", f"its cell {blocked}, which was not repeated"
        if self._has_changed_input:
            behind = self._flow.behind([cell_id])
            if changed := next(causes.changed_inputs(self._runner, behind), None):
                return "luck", changed
        if cause := judged.luck.cells[cell_id].cause if chance is None else chance:
            return "luck", cause
        if later := self._finding(cell_id, file, later=True):
            return "luck", f"it came out differently in another run, as {_cause(later)}"
        if judged.runs[0].had_effects:  # No other seed could be tried.
            behind = self._flow.behind([cell_id])
            if cause := next(causes.unseeded(self._runner, judged.luck, behind), ""):
                return "luck", cause
        return "matched", ""


def _figure_name(cell: Cell) -> str:
    """A figure's title where the code gives one, or else the last line that draws."""
    if title := re.search(r"""title\s*[(=]\s*f?(["'])(.+?)\1""", cell.source):
        return _short(title[2])
    lines = [line for line in cell.source.splitlines() if line.strip()]
    draws = [line for line in lines if re.search(r"plot|hist|bar|scatter|[Cc]hart|px\.", line)]
    return _short(next((x for x in draws if "import " not in x and "subplots" not in x), lines[-1]))


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 1]}…"


def _clause(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:].rstrip(".")


def _cause(finding: Finding) -> str:
    return next(iter(finding.causes), _clause(finding.text) + ", for no reason that was found")
