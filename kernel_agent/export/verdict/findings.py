"""Compare a re-run with the session, cell by cell and file by file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kernel_agent.config.replay import ReplaySettings
from kernel_agent.context.views import plain
from kernel_agent.events import CellStatus, Output
from kernel_agent.export import record
from kernel_agent.export.comparison import files
from kernel_agent.export.comparison.outputs import NOTHING, Comparison, Mismatch, error_text
from kernel_agent.export.comparison.timings import TimingFinder, TimingLine
from kernel_agent.export.dataflow import Dataflow
from kernel_agent.export.initial_files import matches_record
from kernel_agent.export.parameters import has_tag
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.runner import CellOutcome, ReplayRunner
from kernel_agent.export.sources.answer_calls import is_answer, shown_answer
from kernel_agent.notebook.cells import FAILS_TAG, Cell
from kernel_agent.runtime.stamps import digest

Kind = Literal["differs", "failed", "held", "unchecked"]
_MAX_LISTED = 8
_FAILED_LINE = re.compile(r"In ?\[\d*\], line (\d+)")
_JOURNALS = ("-journal", "-wal", "-shm", ".wal")
"""What SQLite and DuckDB add to a database's name for the files that they keep while it is open."""
_PRESENCE = {"kept": "was not deleted this time", "missing": "was not written this time"}


@dataclass(frozen=True)
class Finding:
    """One way in which a re-run differed from the session, or could not be checked."""

    kind: Kind
    """`held`: its effect was not repeated. `unchecked`: it depends on such a cell."""
    cell_id: str
    text: str
    before: str = ""
    now: str = ""
    file: str | None = None
    causes: Sequence[str] = ()
    """The likeliest first."""
    code: str = ""
    """The cell's first line, to find it by."""

    def lines(self) -> list[str]:
        lines = [self.text]
        if self.code:
            lines.append(f"  code:   {self.code}")
        if self.before or self.now:
            lines += [f"  before: {self.before}", f"  now:    {self.now}"]
        lines += [f"  Likely cause: {cause}." for cause in self.causes[:1]]
        lines += [f"  Also possible: {cause}." for cause in self.causes[1:]]
        return lines


def describe(found: Sequence[Finding]) -> list[str]:
    """Lines that give the first finding in full, and a summary of each of the next few."""
    if not found:
        return []
    lines = [*found[0].lines(), *(finding.text for finding in found[1:_MAX_LISTED])]
    if len(found) > _MAX_LISTED:
        lines.append(f"And {len(found) - _MAX_LISTED} more.")
    return lines


@dataclass(frozen=True)
class Difference:
    """A finding before it is judged. One with a mismatch may prove incidental."""

    finding: Finding
    mismatch: Mismatch | None = None

    @property
    def place(self) -> tuple[str, str]:
        subject = self.finding.file or self.finding.cell_id
        return subject, self.mismatch.place if self.mismatch else ""


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def find(
    runner: ReplayRunner, cells: Sequence[Cell], flow: Dataflow, *, compare: bool
) -> list[Difference]:
    """The differences of a re-run: those of the cells in order, and then those of files.

    Without `compare`, only failures and blocked effects are reported.
    """
    recorded = runner.config.record
    comparison, timing_finder = Comparison(runner.config.settings.replay), TimingFinder()
    found: list[Difference] = []
    blocked_ids: set[str] = set()
    for cell in cells:
        if (outcome := runner.outcomes.get(cell.id)) is None:
            if not any(each.finding.kind == "failed" for each in found):
                text = f"The kernel died before {recorded.label(cell.id)}."
                found.append(Difference(Finding("failed", cell.id, text)))
            break
        label, timings = recorded.label(cell.id), timing_finder.lines(cell.source)
        if outcome.blocked_effect:
            blocked_ids.add(cell.id)
            text = f"{label} {outcome.blocked_effect}, which was not repeated"
            found.append(Difference(Finding("held", cell.id, _sentence(text))))
        elif is_failure(outcome, recorded):
            text = f"{label} failed: {outcome.error.strip()[:300].rstrip('.:')}"
            if record.has_failed(cell):
                text += (
                    f". The error that it is known to end in is {error_text(cell.outputs)[:200]}"
                )
            found.append(Difference(Finding("failed", cell.id, _sentence(text.rstrip(".")))))
        elif compare and record.has_outputs(cell):
            found += _outputs(recorded, outcome, comparison, timings)
    if compare and len(runner.outcomes) == len(cells):
        found += _files(runner, comparison, blocked_ids)

    def unchecked_if_blocked(difference: Difference) -> Difference:
        """A difference proves nothing if the cell depends on one whose effect was blocked."""
        finding = difference.finding
        if finding.kind == "held" or not blocked_ids:
            return difference
        needs = [c.id for c in flow.behind([finding.cell_id]) if c.id in blocked_ids]
        if not needs:
            return difference
        what = finding.file or recorded.label(finding.cell_id)
        text = f"{what} could not be checked, since it depends on {recorded.label(needs[0])}"
        return Difference(Finding("unchecked", finding.cell_id, _sentence(text), file=finding.file))

    return [unchecked_if_blocked(difference) for difference in found]


def _outputs(
    recorded: RecordedSession,
    outcome: CellOutcome,
    comparison: Comparison,
    timings: tuple[list[TimingLine], bool],
) -> Iterator[Difference]:
    cell, label = outcome.cell, recorded.label(outcome.cell.id)

    def finding(mismatch: Mismatch) -> Finding:
        text = _sentence(f"{label} differs in {mismatch.what}")
        return Finding("differs", cell.id, text, mismatch.before, mismatch.now)

    # Nothing in an answer is incidental. In a session, it is not among its cell's outputs.
    given = (answer.meta.answer for answer in recorded.answers if answer.meta.answer_of == cell.id)
    if (answer := shown_answer(cell.outputs) or next(given, None)) is not None:
        shown = shown_answer(outcome.outputs) or "(no answer)"
        if mismatch := comparison.text("the answer", answer, shown):
            yield Difference(finding(mismatch))
    before, now = (
        [o for o in each if not is_answer(o)] for each in (cell.outputs, outcome.outputs)
    )
    # In a session, the statements that were cut out of a failed cell may have shown the rest.
    is_cut = cell.meta.cut and recorded.notebook.meta.clean is None
    for mismatch in comparison.mismatches(before, now, timings):
        if not (is_cut and _shows_less(mismatch)):
            yield Difference(finding(mismatch), mismatch)


def _shows_less(mismatch: Mismatch) -> bool:
    old, new = mismatch.whole
    if isinstance(old, str) and isinstance(new, str):
        return set(new.splitlines()) <= set(old.splitlines())
    return mismatch.now == NOTHING


def is_failure(outcome: CellOutcome, recorded: RecordedSession) -> bool:
    """Whether a cell failed, other than with the very error that it is known to end in."""
    cell = outcome.cell
    if outcome.status is CellStatus.OK or outcome.blocked_effect:
        return False
    if outcome.status is not CellStatus.ERROR:
        return True
    if not any(output.get("output_type") == "error" for output in cell.outputs):
        # A person's tag allows any error. Ours stood for one, which is no longer on record.
        is_ours = recorded.notebook.meta.clean is not None or cell.role is not None
        return is_ours or not (record.has_failed(cell) or has_tag(cell, FAILS_TAG))
    comparison = Comparison(ReplaySettings())
    lines = {_failed_line(cell.outputs), _failed_line(outcome.outputs)} - {None}
    texts = error_text(cell.outputs), error_text(outcome.outputs)
    return len(lines) > 1 or comparison.shown("the error", *texts) is not None


def _failed_line(outputs: Sequence[Output]) -> str | None:
    """The number of the cell's line that raised, if its traceback says."""
    frames = (str(frame) for output in outputs for frame in output.get("traceback") or ())
    found = _FAILED_LINE.search(plain("\n".join(frames)))
    return found[1] if found else None


def _files(runner: ReplayRunner, comparison: Comparison, blocked_ids: set[str]) -> list[Difference]:
    recorded, found = runner.config.record, []
    unknown = [r.cell for r in runner.outcomes.values() if not record.has_effects(r.cell)]
    for name in sorted({*recorded.writers, *runner.changes}):
        writers = recorded.writers.get(name, [])
        if writers and (writers[-1].id in blocked_ids or not any(map(record.is_runnable, writers))):
            continue
        if mismatch := _file(runner, name, writers[-1] if writers else None, comparison):
            names_it = (
                c for c in (*unknown, *recorded.code) if name.rpartition("/")[2] in c.source
            )
            cell = writers[-1] if writers else next(names_it, recorded.code[-1])
            text = f"The file {name} {_PRESENCE.get(mismatch.what, f'differs in {mismatch.what}')}."
            finding = Finding("differs", cell.id, text, mismatch.before, mismatch.now, name)
            found.append(Difference(finding, mismatch))
    return found


def _file(
    runner: ReplayRunner, name: str, writer: Cell | None, comparison: Comparison
) -> Mismatch | None:
    """How a file of the re-run differs from the session's, if it does."""
    recorded, copy = runner.config.record, runner.scratch.root / name
    if name in runner.changes:
        now = runner.changes[name]
    elif runner.remote:
        now = (
            None
            if runner.initial_files.files.get(name, b"") is None
            else runner.original_hash(name)
        )
    else:
        now = digest(copy)
    if writer and name in record.effects(writer, "files_deleted"):
        return Mismatch("kept") if now else None
    expected = recorded.hash_after(writer, name) if writer else None
    if now is not None and now == expected:
        return None
    original = runner.original_hash(name)
    if writer is None and original is None:
        return None  # The notebook does not say that it wrote this, and there is none to compare.
    if now is None:
        return None if name.endswith(_JOURNALS) else Mismatch("missing")
    if any(name + suffix in recorded.writers for suffix in _JOURNALS):
        expected = None  # The database was still open after its last cell, and changed on closing.
    # The user's file is taken to be the one that the session wrote, unless it has changed since.
    path = recorded.workspace / name
    if original is None or (expected and not runner.remote and not matches_record(expected, path)):
        return Mismatch("its hash")
    if now == original:
        return None
    if runner.remote:
        return Mismatch("its hash")
    return files.mismatch(path, copy, comparison, runner.prefix)
