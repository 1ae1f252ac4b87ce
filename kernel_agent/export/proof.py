"""Find a short list of cells that gives the session's results in a fresh kernel."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_agent.export import (
    causes,
    composing,
    external_effects,
    findings,
    initial_files,
    record,
    selection,
)
from kernel_agent.export.dataflow import Dataflow
from kernel_agent.export.findings import Finding
from kernel_agent.export.replay import explained
from kernel_agent.export.runner import ReplayConfig, ReplayRunner
from kernel_agent.notebook.cells import Cell, Role

_RUNS_WITH_SETS = 3
"""Further runs where a set's order could have matched by chance."""


@dataclass
class ProofAttempt:
    kept: list[Cell]
    """The session's cells."""
    cells: list[Cell]
    """The same, as they will be saved."""
    stage: ReplayRunner
    findings: list[Finding]

    @property
    def ids(self) -> set[str]:
        return {cell.id for cell in self.kept}

    @property
    def had_effects(self) -> bool:
        return any(ran.met.get("done") for ran in self.stage.ran.values())


class Proof:
    def __init__(self, bench: ReplayConfig, path: Path) -> None:
        self._bench, self._path, self._record = bench, path, bench.record
        self.flow = Dataflow(bench.record)
        self.runs = 0
        self._targets = selection.results(bench.record)
        self.needed = self._closed(wide=False)
        self._beginning: initial_files.InitialFiles | None = None

    def _closed(self, *, wide: bool) -> set[str]:
        targets = set(self._targets)
        while True:
            kept = self.flow.behind(targets, wide=wide)
            if (more := selection.cleaners(self._record, kept)) <= targets:
                return {cell.id for cell in kept if record.is_runnable(cell)}
            targets |= more

    async def search(self) -> tuple[ProofAttempt, str]:
        """The best attempt, and why it is unverified, if it is."""
        best = await self._attempt(self.needed)
        is_hopeless = any(finding.kind == "held" for finding in best.findings) or any(
            causes.changed_inputs(best.stage, best.kept)
        )
        # An effect that was allowed happens once, and not once for each attempt.
        if best.findings and not is_hopeless and not best.had_effects:
            best = await self._put_back() or best
        if best.findings:
            return best, _reason(best.findings[0])
        return best, await self._doubt(best)

    async def _attempt(
        self, ids: set[str], expected: ReplayRunner | None = None, *, effects: bool = True
    ) -> ProofAttempt:
        recorded, bench = self._record, self._bench
        kept = [cell for cell in self.flow.cells if cell.id in ids]
        cells = composing.code(recorded, kept, self._path)
        for cell in cells if expected else ():
            if expected and not record.has_outputs(cell):
                cell.data.update(outputs=expected.ran[cell.id].outputs, execution_count=0)
        if self._beginning is None:
            self._beginning = await asyncio.to_thread(
                initial_files.as_before, recorded, bench.earlier_contents
            )
        self.runs += 1
        bench = bench if effects else replace(bench, allow_effects=False)
        async with ReplayRunner(bench, self._beginning, self._path.parent) as stage:
            await stage.play(cells)
            await stage.finish()
            found = await asyncio.to_thread(findings.find, stage, cells, self.flow, compare=True)
            found = await asyncio.to_thread(explained, stage, self.flow, found)
        return ProofAttempt(kept, cells, stage, found)

    def _wider(self) -> Iterator[set[str]]:
        cells = [cell for cell in self.flow.cells if record.is_runnable(cell)]
        everything = {cell.id for cell in cells} - set(
            external_effects.held(cells, self._record.history)
        )
        yield self._closed(wide=True) & everything
        yield everything
        # A person may have added cells to the notebook without ever running them.
        yield {c.id for c in cells if record.has_outputs(c) or c.meta} & everything

    async def _put_back(self) -> ProofAttempt | None:
        tried = [self.needed]
        for ids in self._wider():
            if ids in tried or not self._targets <= ids:
                continue
            tried.append(ids)
            attempt = await self._attempt(ids, effects=False)
            # A dead end that differs, or that must not run, need not spoil the rest.
            spoiled = {finding.cell_id for finding in attempt.findings}
            if spoiled and not spoiled & self.needed and ids - spoiled not in tried:
                tried.append(ids - spoiled)
                attempt = await self._attempt(ids - spoiled, effects=False)
            if not attempt.findings:
                return await self._trimmed(attempt)
        return None

    async def _trimmed(self, best: ProofAttempt) -> ProofAttempt:
        """Take out again what was put back for nothing, by halves, while runs are left."""
        extra = [cell.id for cell in best.kept if cell.id not in self.needed]
        pieces = _halves(extra)
        while pieces and self.runs < self._bench.settings.replay.max_runs:
            piece = pieces.pop(0)
            ids = best.ids - set(piece)
            attempt = None if ids == self.needed else await self._attempt(ids, effects=False)
            if attempt and not attempt.findings:
                best = attempt
            else:
                pieces += _halves(piece)
        return best

    async def _doubt(self, attempt: ProofAttempt) -> str:
        """Why a run that matched is still no proof."""
        recorded, stage = self._record, attempt.stage
        if chance := next(causes.unseeded(stage, attempt.kept), None):
            return f"It matched, but perhaps by chance: {chance}. Seed them."
        unknown = [cell for cell in attempt.kept if not record.has_outputs(cell)]
        if len(unknown) == len(attempt.kept) or any(c.role is Role.CALL for c in unknown):
            return (
                "The notebook's outputs were cleared or never made, so there is nothing to compare."
            )
        if lost := [c for c in self.flow.cells if c.id in self._targets - attempt.ids]:
            return f"An answer quotes {recorded.label(lost[0].id)}, which was cut short."
        # What the session did not record, the notebook may show only if it is repeatable.
        repeats = int(any(stage.ran[cell.id].outputs for cell in unknown))
        repeats = _RUNS_WITH_SETS if any(map(causes.makes_sets, attempt.kept)) else repeats
        for _ in range(0 if attempt.had_effects else repeats):
            if found := (await self._attempt(attempt.ids, stage)).findings:
                return f"It matched once, but not again. {_reason(found[0])}"
        return ""

    def left_out(self, attempt: ProofAttempt) -> Iterator[str]:
        dropped = [cell for cell in self._record.code if cell.id not in attempt.ids]
        sent = (
            c
            for c in dropped
            if record.effects(c, "connections") and external_effects.may_send(c.source)
        )
        found = {cell.id: "sends data to a server" for cell in sent}
        for cell_id, what in (found | external_effects.held(dropped, self._record.history)).items():
            yield f"Left out {self._record.label(cell_id)}, which {what}."


def _halves(ids: Sequence[str]) -> list[Sequence[str]]:
    middle = len(ids) // 2
    return [ids[:middle], ids[middle:]] if middle else []


def _reason(finding: Finding) -> str:
    return finding.text + "".join(f" Likely cause: {cause}." for cause in finding.causes[:1])
