"""All that a session does with one notebook of the person's."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from kernel_agent.config.settings import GatewaySettings
from kernel_agent.errors import ConfigError, KernelAgentError
from kernel_agent.events import CellResult, CellStatus, Notice
from kernel_agent.features.notebook.changes import Change, ChangeLog, short_id
from kernel_agent.features.notebook.document import Content, Document
from kernel_agent.features.notebook.draft import Draft, EditError
from kernel_agent.features.notebook.file import NotebookFile
from kernel_agent.features.notebook.requests import Requests
from kernel_agent.features.undo.attribution import Writer
from kernel_agent.features.undo.effects import Effects, listed
from kernel_agent.kernels.calls import Watcher
from kernel_agent.notebook.cells import Cell
from kernel_agent.session.cells import run_cell
from kernel_agent.session.hooks import CellRun
from kernel_agent.session.state import SessionState

_ACTIONS = ("cells", "read", "images", "insert", "edit", "move", "delete", "run")
_OUTLINED_CELLS = 60


class NotebookEditor:
    """Answers `rt.notebook`, runs the notebook's cells, and takes the person's verdicts."""

    def __init__(
        self, state: SessionState, document: Document, on_change: Callable[[], None]
    ) -> None:
        self.state = state
        self.log = ChangeLog(state)
        self.draft = Draft(state, self.log, document, on_change)
        self.requests = Requests(state, self.draft)
        self.folder = document.path.parent if isinstance(document, NotebookFile) else state.cwd
        """Where the notebook's own kernel would start."""
        self.gateway: Callable[[], GatewaySettings] | None = None
        """Where a scratch kernel runs, if the settings don't say."""
        self._verdicts: list[str] = []
        self._outline_told = ""

    async def answer(self, run: CellRun, action: str, arguments: dict[str, Any]) -> Any:
        if action not in _ACTIONS:
            raise ValueError(f"There is no rt.notebook.{action}.")
        async with self.draft.lock:
            return await getattr(self.requests, action)(run.cell, **arguments)

    def disown_file(self, run: CellRun) -> None:
        """Undo takes a cell's edits back one by one, and must leave the file as a whole alone."""
        document, workspace = self.draft.document, self.state.feature(Effects).workspace
        if isinstance(document, NotebookFile) and workspace and run.cell.meta.edits:
            workspace.credit([str(document.path)], Writer.OTHER)

    async def begin_turn(self) -> None:
        """Tell the model what a file holds. An editor describes its notebook itself."""
        if (outline := await self.outline()) != self._outline_told:
            self._outline_told = outline
            self.state.tell(outline)

    async def outline(self) -> str:
        document = self.draft.document
        if not isinstance(document, NotebookFile):
            return ""
        cells = await document.read()
        self.requests.seen = {cell.id: cell.source for cell in cells} | self.requests.seen
        lines = [f"The person's notebook is {document.name}. Your edits go straight to its file."]
        if self.state.kernel.link.owned:
            lines.append("Its cells have run in this kernel only if you ran them.")
        if self.folder != Path(self.state.kernel_cwd) and not self.state.kernel.link.remote:
            lines.append("Its relative paths start in its own folder, so rt.cd there to run it.")
        for cell in cells[:_OUTLINED_CELLS]:
            first = cell.source.strip().partition("\n")[0][:80]
            lines.append(f"{short_id(cell.id)} ({cell.kind}): {first}")
        if len(cells) > _OUTLINED_CELLS:
            lines.append(f"[{len(cells) - _OUTLINED_CELLS} more cells follow.]")
        return "\n".join(lines)

    def finish_cell(self, run: CellRun) -> None:
        """Show what a cell did to a file, and hold back an answer that came before its runs."""
        if run.status is not CellStatus.OK and run.cell.meta.notebook_cell is None:
            if self.requests.queue:
                run.notes.append("The notebook's cells will not run, since this cell failed.")
            self.requests.queue.clear()
        if self.requests.queue and run.answer is not None:
            run.answer = None
            run.notes.append("The answer was not shown. Answer once you have seen the cells run.")
        changes = [c for c in self.log.made_by(run.cell.id) if not c.is_undone]
        if not changes:
            return
        name = self.draft.document.name
        verb = "edited" if self.draft.applies_at_once else "proposed edits to"
        count = _cells(len({change.cell for change in changes}))
        run.changes = "; ".join(filter(None, [run.changes, f"{verb} {count} of {name}"]))
        hunks = [diff for c in changes if c.status == "applied" and (diff := c.diff())]
        if hunks:
            diff = "\n".join([f"--- a/{name}", f"+++ b/{name}", *hunks, ""])
            run.diffs = {**run.diffs, name: self.state.secrets.mask(diff)}
        run.cell.note(changes=run.changes, diffs=run.diffs or None)

    async def run_queued(self) -> list[CellResult]:
        """Run the chosen cells in order, as cells of the session, and stop at a failure."""
        state, queue, results = self.state, self.requests.queue, []
        while queue:
            try:
                result = await self._run(queue.pop(0))
            except (KernelAgentError, EditError) as error:
                state.emit(Notice(str(error), "warning"))
                state.tell(f"Running the notebook's cells stopped: {error}")
                queue.clear()
                break
            results.append(result)
            if result.status is not CellStatus.OK and queue:
                state.tell(f"So these cells did not run: {listed([*map(short_id, queue)], 20)}.")
                queue.clear()
        return results

    async def _run(self, cell_id: str) -> CellResult:
        state, draft = self.state, self.draft
        view = await draft.view()
        if (theirs := view.get(cell_id)) is None:
            raise EditError(f"Cell {short_id(cell_id)} is no longer in the notebook.")
        cell = Cell.code(state.secrets.mask(theirs.source), status="pending", notebook_cell=cell_id)
        run = CellRun(
            state.notebook.append(cell), theirs.source, state.settings.kernel.cell_timeout
        )
        if cell_id not in self.requests.own and not state.kernel.link.owned:
            run.watch[Watcher.OWNERSHIP] = {"for_person": True}
        await run_cell(state, run)
        assert run.result is not None
        if run.status in (CellStatus.OK, CellStatus.ERROR) and state.settings.safety.mode != "plan":
            async with draft.lock:
                view = await draft.view()
                if (now := view.get(cell_id)) is None or now.source != theirs.source:
                    state.tell("The person changed that cell as it ran, so it keeps its outputs.")
                else:
                    count = cell.data.get("execution_count")
                    content = Content(
                        source=theirs.source, outputs=cell.outputs, count=count, is_trusted=True
                    )
                    change = view.pending.get(cell_id)
                    if change is not None and view.is_outdated(change):
                        draft.reject(None, [view.pending.pop(cell_id)])
                    at_once = cell_id not in view.pending
                    await draft.change(
                        view, cell, {cell_id: content}, at_once=at_once, has_run=True
                    )
        return run.result

    async def why_outdated(self, run: CellRun, cell_id: str) -> str | None:
        """Why the copy of a notebook's cell that is about to run no longer stands for it."""
        now = (await self.draft.view()).get(cell_id)
        if now is not None and now.source == run.code:
            return None
        return "The person has changed or deleted this cell since it was chosen to run."

    async def settle(self, ids: Collection[str] | None, *, accepted: bool) -> None:
        """Accept or reject pending changes, or with None all of them. Settled ones are ignored."""
        draft, refused = self.draft, []
        async with draft.lock:
            changes = [change for change in draft.pending if ids is None or change.id in ids]
            if not changes:
                return
            if accepted:
                refused = await draft.accept(await draft.view(), changes)
            else:
                try:
                    draft.reject(await draft.view(), changes)
                except KernelAgentError:  # A rejection needs no open notebook.
                    draft.reject(None, changes)
        self._note_verdicts([change for change in changes if not change.is_pending], accepted)
        if refused:
            raise ConfigError(f"{' '.join(refused)} Reject that change, or ask for it again.")

    def _note_verdicts(self, changes: list[Change], accepted: bool) -> None:
        if changes:
            ids = listed([short_id(change.cell) for change in changes], 20)
            verdict = "accepted" if accepted else "rejected"
            self._verdicts.append(f"The person {verdict} your change to these cells: {ids}.")
        for change in changes:
            if not accepted and change.before is not None:
                self.requests.seen[change.cell] = change.before.source
        if not accepted and any(change.has_run for change in changes):
            text = (
                "The rejected code has already run, and the kernel keeps what it did. "
                "Run your own version again, or undo the turn."
            )
            self.state.emit(Notice(text, "warning"))

    def tell_verdicts(self) -> None:
        if self._verdicts:
            self.state.tell("\n".join(self._verdicts))
            self._verdicts.clear()

    async def reverse(self, owner_ids: Sequence[str], *, is_undo: bool) -> tuple[bool, str]:
        """Undo or redo some cells' changes. Returns whether all could be, and a clause on them."""
        changes, reasons = [], dict[str, str]()
        async with self.draft.lock:
            for owner_id in reversed(owner_ids) if is_undo else owner_ids:
                made = self.log.made_by(owner_id)
                reasons |= await self.draft.reverse(made, is_undo=is_undo)
                for change in made:
                    self.requests.seen.pop(change.cell, None)
                # An undo makes a replaced change wait again, so each is counted as it is reached.
                changes += [(change.cell, change.status) for change in made]
            left = await self.draft.numbered(reasons)
        if left:
            return False, f"{listed(left, 5)}, and any other cell is back"
        applied, waiting = (
            len({cell_id for cell_id, status in changes if status == wanted})
            for wanted in ("applied", "pending")
        )
        parts = [_cells(applied)] if applied else []
        if waiting:
            parts.append(f"the waiting change to {_cells(waiting)}")
        return True, ", and ".join(parts) or "none of it had been accepted"

    def record_action(self, text: str, turn: str | None = None) -> Cell:
        """Add a cell that owns changes which no code made, so that undo can take them back."""
        cell = self.state.tell(text, effects={})
        cell.note(turn=turn)
        return cell


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count} cells"
