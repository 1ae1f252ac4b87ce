"""Run a notebook again with no model, and say whether it gave the same."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from kernel_agent.export import causes, composing, findings, initial_files, record, saving
from kernel_agent.export.dataflow import Dataflow
from kernel_agent.export.findings import Finding
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.runner import ReplayConfig, ReplayRunner
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import Cell

Verdict = Literal["reproduced", "differs", "unverified", "ran", "failed", "repaired"]
_LISTED, _QUOTED = 8, 80
_OF_THE_OLD_RUN = (
    "view",
    "digest",
    "images",
    "effects",
    "provenance",
    "changes",
    "diffs",
    "sources",
)


@dataclass(frozen=True)
class Fix:
    """A cell that the agent repaired."""

    cell_id: str
    diff: str
    explanation: str


@dataclass(frozen=True)
class ReplayResult:
    verdict: Verdict
    """`ran`, `failed` and `repaired` are for runs that are not compared."""
    notebook: str
    cells: int
    """How many ran."""
    findings: Sequence[Finding] = ()
    """The first cell that differs comes first."""
    notes: Sequence[str] = ()
    output: str | None = None
    files: Sequence[str] = ()
    """Where the files that the run wrote were put."""
    tolerance: Mapping[str, float] = field(default_factory=dict)
    fixes: Sequence[Fix] = ()

    @property
    def ok(self) -> bool:
        return self.verdict in ("reproduced", "ran", "repaired")

    @property
    def summary(self) -> str:
        cells = f"{self.cells} cell{'s' * (self.cells != 1)}"
        within = f"within a relative {self.tolerance.get('relative', 0):g}"
        lines = [
            {
                "reproduced": f"Reproduced: {cells} gave the same results (decimals {within}).",
                "differs": "Not reproduced.",
                "unverified": "Unverified: not everything could be run again and compared.",
                "ran": f"Ran {cells}, without comparing.",
                "failed": "The run failed.",
                "repaired": f"Repaired a copy, and ran its {cells}.",
            }[self.verdict]
        ]
        for fix in self.fixes:
            lines += filter(None, (fix.explanation, fix.diff))
        lines += describe(self.findings)
        lines += self.notes
        lines += [f"Saved {path}" for path in (self.output, *self.files[:_LISTED]) if path]
        lines += [f"And {len(self.files) - _LISTED} more files."] * (len(self.files) > _LISTED)
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}


def describe(found: Sequence[Finding]) -> list[str]:
    """The first in full, and a line for each of the next few."""
    lines = [*found[0].lines(), *(finding.text for finding in found[1:_LISTED])] if found else []
    return lines + [f"And {len(found) - _LISTED} more."] * (len(found) > _LISTED)


def explained(stage: ReplayRunner, flow: Dataflow, found: list[Finding]) -> list[Finding]:
    """With true differences first, and the causes of the first."""
    found = sorted(found, key=lambda finding: finding.kind in ("held", "unchecked"))
    if found and found[0].kind in ("differs", "failed"):
        first = found[0]
        cell = None if first.file else stage.bench.record.notebook.get(first.cell_id)
        code = cell.source.strip().partition("\n")[0][:_QUOTED] if cell else ""
        found[0] = replace(first, causes=causes.likely(stage, flow, first.cell_id), code=code)
    return found


def tolerance(bench: ReplayConfig) -> dict[str, float]:
    return {"relative": bench.settings.replay.rel_tol, "absolute": bench.settings.replay.abs_tol}


def how_to_allow(stage: ReplayRunner) -> list[str]:
    held = any(ran.held and "scratch copy" not in ran.held for ran in stage.ran.values())
    return ["Pass --allow-effects to repeat effects outside the working folder."] * held


@dataclass(frozen=True)
class Destination:
    notebook: Path | None = None
    files: Path | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)

    def is_in_place(self, recorded: RecordedSession) -> bool:
        return self.files is not None and self.files.resolve() == recorded.workspace

    def starting_files(self, config: ReplayConfig) -> initial_files.InitialFiles:
        return initial_files.as_now(
            config.record, config.earlier_contents, in_place=self.is_in_place(config.record)
        )


async def run(bench: ReplayConfig, destination: Destination, *, compare: bool) -> ReplayResult:
    recorded = bench.record
    cells, flow = recorded.code, Dataflow(recorded)
    if compare:
        start = await asyncio.to_thread(initial_files.as_before, recorded, bench.earlier_contents)
    else:
        start = await asyncio.to_thread(destination.starting_files, bench)
    async with ReplayRunner(bench, start) as stage:
        # On new data, what follows a failure would work on stale state.
        await stage.play(
            cells, as_session=True, stop=lambda r: not compare and findings.is_failure(r)
        )
        await stage.finish()
        found = await asyncio.to_thread(findings.find, stage, cells, flow, compare=compare)
        found = await asyncio.to_thread(explained, stage, flow, found)
        notes = how_to_allow(stage)
        unknown = [c for c in cells if not record.has_outputs(c) and not _needs_none(c)]
        if compare and unknown:
            notes.append(
                f"The notebook holds no outputs to compare for {len(unknown)} of its cells."
            )
        verdict = _verdict(
            found, compare, is_known=not unknown and any(map(record.has_outputs, cells))
        )
        folder, kept = destination.files, []
        if folder and not any(finding.kind == "failed" for finding in found):
            kept = [str(folder / name) for name in await stage.keep_files(folder)]
    if destination.notebook:
        meta = {"source": recorded.notebook.path.name, "verdict": verdict, **destination.meta}
        _save(stage, destination.notebook, meta | {"packages": stage.packages})
    output = str(destination.notebook) if destination.notebook else None
    counted = (ran for ran in stage.ran.values() if ran.cell.id != composing.START)
    count = sum(not ran.held and not _needs_none(ran.cell) for ran in counted)
    path = str(recorded.notebook.path)
    return ReplayResult(verdict, path, count, found, notes, output, kept, tolerance(bench))


def _needs_none(cell: Cell) -> bool:
    return cell.role == "setup" or cell.meta.mirrored is not None


def _verdict(found: list[Finding], compare: bool, is_known: bool) -> Verdict:
    if any(finding.kind in ("differs", "failed") for finding in found):
        return "differs" if compare else "failed"
    if found or (compare and not is_known):
        return "unverified"
    return "reproduced" if compare else "ran"


def _save(stage: ReplayRunner, path: Path, meta: dict[str, Any]) -> None:
    recorded, cells = stage.bench.record, []
    for original in recorded.notebook.cells:
        cell = original.copy()
        cells.append(cell)
        if cell.kind != "code":
            continue
        ran = stage.ran.get(cell.id)
        cell.data["source"] = recorded.seen_from(cell.source, path.parent)
        cell.data.update(outputs=ran.outputs if ran else [], execution_count=ran and ran.count)
        if cell.meta:
            cell.note(**dict.fromkeys(_OF_THE_OLD_RUN))
        if ran and ran.count and cell.meta.status is not None:
            cell.note(status="error" if ran.error else "ok")
        if isinstance(old := cell.meta.cwd, str):
            cell.note(cwd=setup.relative(recorded.notebook.path.parent / old, path))
    if meta["verdict"] != "reproduced" and any(
        c.role or recorded.notebook.meta.clean is not None for c in cells
    ):
        source = (
            "> This is a later run. The outputs are new, while the text still describes the first."
        )
        # What was verified is the first run, so that claim goes.
        kept = (cell for cell in cells if cell.id not in ("later-run", composing.PROVENANCE))
        cells = [composing.markdown("later-run", source), *map(composing.outdated, kept)]
    cwd = setup.relative(recorded.workspace, path)
    saving.save(path, recorded.notebook, cells, {"cwd": cwd, "replay": meta})
