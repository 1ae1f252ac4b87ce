"""Find a short list of cells that gives the session's results in a fresh kernel."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernel_agent.analysis.names import Check
from kernel_agent.export import composing, external_effects, initial_files, record, selection
from kernel_agent.export.runner import ReplayConfig, ReplayRunner
from kernel_agent.export.sources.records import as_code, format_figures
from kernel_agent.export.verdict import basis, causes, claims
from kernel_agent.export.verdict.claims import Claim
from kernel_agent.export.verdict.findings import Finding
from kernel_agent.export.verdict.judging import Judge, Judgement, Run, run_and_compare
from kernel_agent.notebook.cells import Cell, Role


@dataclass
class ProofAttempt:
    """One selection of cells, and what came of running it."""

    kept: list[Cell]
    """The session's cells."""
    cells: list[Cell]
    """The same cells, as they will be saved."""
    judgement: Judgement

    @property
    def runner(self) -> ReplayRunner:
        return self.judgement.runs[0].runner

    @property
    def findings(self) -> list[Finding]:
        return self.judgement.findings

    @property
    def ids(self) -> set[str]:
        return {cell.id for cell in self.kept}

    @property
    def had_effects(self) -> bool:
        return self.judgement.runs[0].had_effects


class Proof:
    """The search for a selection of cells that reproduces the session.

    It first runs the cells that the results depend on. If those differ, it tries wider selections,
    and then trims the first one that matches.
    """

    def __init__(self, config: ReplayConfig, path: Path) -> None:
        self._config, self._path, self._record = config, path, config.record
        self.selection = selection.Selection(config.record)
        self.flow = self.selection.flow
        self.runs = self._attempts = 0
        self._targets = self.selection.results
        self.needed = self.selection.needed
        self._basis = basis.of(config.record, self.selection)
        self._initial_files: initial_files.InitialFiles | None = None

    async def search(self) -> tuple[ProofAttempt, list[Claim], str]:
        """The best attempt, what came of each claim, and why it is unverified, if it is."""
        best = await self._attempt(self.needed)
        if best.findings and not await asyncio.to_thread(self._is_hopeless, best):
            best = await self._search_wider() or best
        found = await asyncio.to_thread(
            claims.judge, best.cells, best.judgement, self.flow, self._basis
        )
        if best.findings and self.selection.doubts:
            return best, found, self.selection.doubts[0]
        if best.findings:
            return best, found, _reason(best.findings[0])
        return best, found, await asyncio.to_thread(self._reason_to_doubt, best, found)

    def _is_hopeless(self, attempt: ProofAttempt) -> bool:
        """Whether a selection that differs would differ with more cells too."""
        # An allowed effect must happen only once, so no attempt follows one that had effects.
        if attempt.had_effects or any(finding.kind == "held" for finding in attempt.findings):
            return True
        if any(causes.changed_inputs(attempt.runner, attempt.kept)):
            return True
        dropped = (cell for cell in self._record.code if cell.id not in attempt.ids)
        if any("seed" in cell.source for cell in dropped):
            return False
        lucks = (attempt.judgement.luck.cells.get(f.cell_id) for f in attempt.findings)
        return all(luck and (luck.cause or luck.plots_draws) for luck in lucks)

    async def _attempt(self, ids: set[str], *, effects: bool = True) -> ProofAttempt:
        """Run a selection, as often as it takes to judge it."""
        recorded = self._record
        kept = self.selection.cells(ids)
        cells = composing.code(recorded, kept, self._path)
        if self._initial_files is None:
            self._initial_files = await asyncio.to_thread(
                initial_files.before_session, recorded, self._config.earlier_contents
            )
        start = self._initial_files
        config = replace(self._config, record=recorded.numbered_as(cells))
        blocking = replace(config, allow_effects=False)

        async def run(config: ReplayConfig, cells: Sequence[Cell], seed: int) -> Run:
            self.runs += 1
            return await run_and_compare(config, start, cells, self.flow, self._path.parent, seed)

        self._attempts += 1
        first = await run(config if effects else blocking, cells, 1)
        again = partial(run, blocking, [_with_outputs(cell, first.runner) for cell in cells])
        judge = Judge(cells, self.flow, self._basis.ids)
        return ProofAttempt(kept, cells, await judge.judge(first, again, doubts_matches=True))

    def _wider_selections(self) -> Iterator[set[str]]:
        cells = [cell for cell in self.flow.cells if record.is_runnable(cell)]
        everything = {cell.id for cell in cells} - set(
            external_effects.blocked_cells(cells, self._record.history)
        )
        yield self.selection.wider() & everything
        yield everything
        # A person may have added cells to the notebook without ever running them.
        yield {c.id for c in cells if record.has_outputs(c) or c.meta} & everything

    async def _search_wider(self) -> ProofAttempt | None:
        """The first wider selection that matches, trimmed. None if none matches."""
        tried = [self.needed]
        for ids in self._wider_selections():
            if ids in tried or not self._targets <= ids:
                continue
            tried.append(ids)
            attempt = await self._attempt(ids, effects=False)
            # If only unneeded cells differ or were blocked, try again without them.
            differing = {finding.cell_id for finding in attempt.findings}
            if differing and not differing & self.needed and ids - differing not in tried:
                tried.append(ids - differing)
                attempt = await self._attempt(ids - differing, effects=False)
            if not attempt.findings:
                return await self._trimmed(attempt)
        return None

    async def _trimmed(self, best: ProofAttempt) -> ProofAttempt:
        """Remove the added cells that prove unneeded, by halves, until the limit on runs."""
        extra = [cell.id for cell in best.kept if cell.id not in self.needed]
        pieces = _halves(extra)
        while pieces and self._attempts < self._config.settings.replay.max_runs:
            piece = pieces.pop(0)
            ids = best.ids - set(piece)
            attempt = None if ids == self.needed else await self._attempt(ids, effects=False)
            if attempt and not attempt.findings:
                best = attempt
            else:
                pieces += _halves(piece)
        return best

    def _reason_to_doubt(self, attempt: ProofAttempt, found: Sequence[Claim]) -> str:
        """Why a run that matched still proves nothing. Empty if there is no such reason."""
        recorded = attempt.runner.config.record
        if changed := next(causes.changed_inputs(attempt.runner, attempt.kept), None):
            return f"It matched, but {changed}."
        if chance := next((claim.cause for claim in found if claim.status == "luck"), None):
            return f"It matched, but perhaps by chance: {chance}.{_advice(chance)}"
        unknown = [cell for cell in attempt.kept if not record.has_outputs(cell)]
        if len(unknown) == len(attempt.kept) or any(c.role is Role.CALL for c in unknown):
            return (
                "The notebook's outputs were cleared or never made, so there is nothing to compare."
            )
        if lost := [c for c in self.flow.cells if c.id in self._targets - attempt.ids]:
            return f"An answer quotes {recorded.label(lost[0].id)}, which was cut short."
        if later := attempt.judgement.later_findings:
            return f"It matched once, but not again. {_reason(later[0])}"
        if failed := next((claim for claim in found if claim.status != "matched"), None):
            return f"The {failed.subject} {failed.text} could not be confirmed: {failed.cause}."
        if not found:
            return "Nothing could be checked: it shows no result or figure, and writes no file."
        return ""

    def failed_checks(self, attempt: ProofAttempt) -> list[str]:
        """A note on the checks that failed in the session, unless the export has them later."""
        kept = "\n".join(cell.source for cell in attempt.kept)
        failed = (s for s in self.flow.steps if s.has_failed and s.flow.check >= Check.NAMED)
        codes = list(
            dict.fromkeys(s.source.strip() for s in failed if s.source.strip() not in kept)
        )
        if not codes:
            return []
        what = "A check" if len(codes) == 1 else f"{len(codes)} checks"
        listed = format_figures(map(as_code, codes))
        return [f"{what} failed in the session and cannot be kept: {listed}."]

    def left_out(self, attempt: ProofAttempt) -> Iterator[str]:
        """A note for each dropped cell that has an effect outside the working folder."""
        dropped = [cell for cell in self._record.code if cell.id not in attempt.ids]
        sent = (
            c
            for c in dropped
            if record.effects(c, "connections") and external_effects.may_send(c.source)
        )
        found = {cell.id: "sends data to a server" for cell in sent}
        for cell_id, what in (
            found | external_effects.blocked_cells(dropped, self._record.history)
        ).items():
            yield f"Left out {attempt.runner.config.record.label(cell_id)}, which {what}."


def _with_outputs(cell: Cell, runner: ReplayRunner) -> Cell:
    """A cell with the outputs of a run, if the session recorded none for it."""
    if record.has_outputs(cell) or cell.id not in runner.outcomes:
        return cell
    cell = cell.copy()
    cell.data.update(outputs=runner.outcomes[cell.id].outputs, execution_count=0)
    return cell


def _advice(cause: str) -> str:
    if "random numbers" in cause:
        return " Seed them."
    if "order of rows" in cause:
        return " Sort them."
    return " Make the date a parameter." if "today's date" in cause else ""


def _halves(ids: Sequence[str]) -> list[Sequence[str]]:
    middle = len(ids) // 2
    return [ids[:middle], ids[middle:]] if middle else []


def _reason(finding: Finding) -> str:
    return finding.text + "".join(f" Likely cause: {cause}." for cause in finding.causes[:1])
