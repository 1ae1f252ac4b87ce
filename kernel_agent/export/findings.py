"""Compare a re-run with the session, cell by cell and file by file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kernel_agent.events import CellStatus
from kernel_agent.export import record
from kernel_agent.export.comparison import files
from kernel_agent.export.comparison.outputs import Comparison, Mismatch
from kernel_agent.export.comparison.timings import Clocks
from kernel_agent.export.dataflow import Dataflow
from kernel_agent.export.initial_files import is_as_noted
from kernel_agent.export.parameters import has_tag
from kernel_agent.export.runner import CellOutcome, ReplayRunner
from kernel_agent.notebook.cells import FAILS_TAG, Cell
from kernel_agent.runtime.stamps import digest

Kind = Literal["differs", "failed", "held", "unchecked"]
_PRESENCE = {"kept": "was not deleted this time", "missing": "was not written this time"}


@dataclass(frozen=True)
class Finding:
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
        shown = [f"  before: {self.before}", f"  now:    {self.now}"] * bool(
            self.before or self.now
        )
        causes = [
            f"  {'Also possible' if n else 'Likely cause'}: {c}." for n, c in enumerate(self.causes)
        ]
        return [self.text, *[f"  code:   {self.code}"] * bool(self.code), *shown, *causes]


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def find(
    stage: ReplayRunner, cells: Sequence[Cell], flow: Dataflow, *, compare: bool
) -> list[Finding]:
    """In the cells' order, and then the files. Without `compare`, only failures count."""
    recorded = stage.bench.record
    comparison, clocks = Comparison(stage.bench.settings.replay), Clocks()
    found: list[Finding] = []
    held: set[str] = set()
    for cell in cells:
        if (ran := stage.ran.get(cell.id)) is None:
            if not any(finding.kind == "failed" for finding in found):
                text = f"The kernel died before {recorded.label(cell.id)}."
                found.append(Finding("failed", cell.id, text))
            break
        label, timings = recorded.label(cell.id), clocks.lines(cell.source)
        if ran.held:
            held.add(cell.id)
            text = f"{label} {ran.held}, which was not repeated"
            found.append(Finding("held", cell.id, _sentence(text)))
        elif is_failure(ran):
            text = f"{label} failed: {ran.error.strip()[:300].rstrip('.')}"
            found.append(Finding("failed", cell.id, _sentence(text)))
        elif not compare or not record.has_outputs(cell):
            continue
        elif mismatch := comparison.outputs(cell.outputs, ran.outputs, timings):
            text = _sentence(f"{label} differs in {mismatch.what}")
            found.append(Finding("differs", cell.id, text, mismatch.before, mismatch.now))
    if compare and len(stage.ran) == len(cells):
        found += _files(stage, comparison, held)

    def excused(finding: Finding) -> Finding:
        if finding.kind == "held" or not held:
            return finding
        needs = [c.id for c in flow.behind([finding.cell_id]) if c.id in held]
        if not needs:
            return finding
        what = finding.file or recorded.label(finding.cell_id)
        text = f"{what} could not be checked, since it depends on {recorded.label(needs[0])}"
        return replace(finding, kind="unchecked", text=_sentence(text), before="", now="")

    return [excused(finding) for finding in found]


def is_failure(ran: CellOutcome) -> bool:
    may_fail = has_tag(ran.cell, FAILS_TAG) and not record.has_outputs(ran.cell)
    expected = ran.status is CellStatus.ERROR and (may_fail or record.has_failed(ran.cell))
    return ran.status is not CellStatus.OK and not expected and not ran.held


def _files(stage: ReplayRunner, comparison: Comparison, held: set[str]) -> list[Finding]:
    recorded, found = stage.bench.record, []
    unknown = [r.cell for r in stage.ran.values() if not record.has_effects(r.cell)]
    for name in sorted({*recorded.writers, *stage.changes}):
        writers = recorded.writers.get(name, [])
        if writers and (writers[-1].id in held or not any(map(record.is_runnable, writers))):
            continue
        if mismatch := _file(stage, name, writers[-1] if writers else None, comparison):
            names_it = (
                c for c in (*unknown, *recorded.code) if name.rpartition("/")[2] in c.source
            )
            cell = writers[-1] if writers else next(names_it, recorded.code[-1])
            text = f"The file {name} {_PRESENCE.get(mismatch.what, f'differs in {mismatch.what}')}."
            found.append(Finding("differs", cell.id, text, mismatch.before, mismatch.now, name))
    return found


def _file(
    stage: ReplayRunner, name: str, writer: Cell | None, comparison: Comparison
) -> Mismatch | None:
    recorded, copy = stage.bench.record, stage.mirror.root / name
    if name in stage.changes:
        now = stage.changes[name]
    elif stage.remote:
        now = None if stage.beginning.files.get(name, b"") is None else stage.original_hash(name)
    else:
        now = digest(copy)
    if writer and name in record.effects(writer, "files_deleted"):
        return Mismatch("kept") if now else None
    noted = recorded.hash_after(writer, name) if writer else None
    if now is not None and now == noted:
        return None
    original = stage.original_hash(name)
    if writer is None and original is None:
        return None  # The notebook does not say that it wrote this, and there is none to compare.
    if now is None:
        return Mismatch("missing")
    # The user's file stands for the session's unless it is known to have changed.
    path = recorded.workspace / name
    if original is None or (noted and not stage.remote and not is_as_noted(noted, path)):
        return Mismatch("its hash")
    if now == original:
        return None
    return (
        Mismatch("its hash")
        if stage.remote
        else files.mismatch(path, copy, comparison, stage.prefix)
    )
