"""Compare a re-run with the session, cell by cell and file by file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kernel_agent.events import CellStatus
from kernel_agent.export import record
from kernel_agent.export.comparison import files
from kernel_agent.export.comparison.outputs import Comparison, Mismatch
from kernel_agent.export.comparison.timings import TimingFinder
from kernel_agent.export.dataflow import Dataflow
from kernel_agent.export.initial_files import matches_record
from kernel_agent.export.parameters import has_tag
from kernel_agent.export.runner import CellOutcome, ReplayRunner
from kernel_agent.notebook.cells import FAILS_TAG, Cell
from kernel_agent.runtime.stamps import digest

Kind = Literal["differs", "failed", "held", "unchecked"]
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


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def find(
    runner: ReplayRunner, cells: Sequence[Cell], flow: Dataflow, *, compare: bool
) -> list[Finding]:
    """The differences of a re-run: those of the cells in order, and then those of files.

    Without `compare`, only failures and blocked effects are reported.
    """
    recorded = runner.config.record
    comparison, timing_finder = Comparison(runner.config.settings.replay), TimingFinder()
    found: list[Finding] = []
    blocked_ids: set[str] = set()
    for cell in cells:
        if (outcome := runner.outcomes.get(cell.id)) is None:
            if not any(finding.kind == "failed" for finding in found):
                text = f"The kernel died before {recorded.label(cell.id)}."
                found.append(Finding("failed", cell.id, text))
            break
        label, timings = recorded.label(cell.id), timing_finder.lines(cell.source)
        if outcome.blocked_effect:
            blocked_ids.add(cell.id)
            text = f"{label} {outcome.blocked_effect}, which was not repeated"
            found.append(Finding("held", cell.id, _sentence(text)))
        elif is_failure(outcome):
            text = f"{label} failed: {outcome.error.strip()[:300].rstrip('.')}"
            found.append(Finding("failed", cell.id, _sentence(text)))
        elif not compare or not record.has_outputs(cell):
            continue
        elif mismatch := comparison.outputs(cell.outputs, outcome.outputs, timings):
            text = _sentence(f"{label} differs in {mismatch.what}")
            found.append(Finding("differs", cell.id, text, mismatch.before, mismatch.now))
    if compare and len(runner.outcomes) == len(cells):
        found += _files(runner, comparison, blocked_ids)

    def unchecked_if_blocked(finding: Finding) -> Finding:
        """A difference proves nothing if the cell depends on one whose effect was blocked."""
        if finding.kind == "held" or not blocked_ids:
            return finding
        needs = [c.id for c in flow.behind([finding.cell_id]) if c.id in blocked_ids]
        if not needs:
            return finding
        what = finding.file or recorded.label(finding.cell_id)
        text = f"{what} could not be checked, since it depends on {recorded.label(needs[0])}"
        return replace(finding, kind="unchecked", text=_sentence(text), before="", now="")

    return [unchecked_if_blocked(finding) for finding in found]


def is_failure(outcome: CellOutcome) -> bool:
    """Whether a cell failed, and was not expected to."""
    may_fail = has_tag(outcome.cell, FAILS_TAG) and not record.has_outputs(outcome.cell)
    expected = outcome.status is CellStatus.ERROR and (may_fail or record.has_failed(outcome.cell))
    return outcome.status is not CellStatus.OK and not expected and not outcome.blocked_effect


def _files(runner: ReplayRunner, comparison: Comparison, blocked_ids: set[str]) -> list[Finding]:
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
            found.append(Finding("differs", cell.id, text, mismatch.before, mismatch.now, name))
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
        return Mismatch("missing")
    # The user's file is taken to be the one that the session wrote, unless it has changed since.
    path = recorded.workspace / name
    if original is None or (expected and not runner.remote and not matches_record(expected, path)):
        return Mismatch("its hash")
    if now == original:
        return None
    if runner.remote:
        return Mismatch("its hash")
    return files.mismatch(path, copy, comparison, runner.prefix)
