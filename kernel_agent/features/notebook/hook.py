"""Give a session the person's notebook: `rt.notebook`, the cells that it runs, and `/reproduce`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_agent.config.language import Text
from kernel_agent.errors import ConfigError, KernelAgentError
from kernel_agent.events import CellResult, CellStatus, Notice, TurnResult
from kernel_agent.features.undo.hook import Undo
from kernel_agent.features.undo.steps import Step
from kernel_agent.session.commands import Command, Outcome
from kernel_agent.session.hooks import CellRun, Hook, HostCall
from kernel_agent.session.state import SessionState

if TYPE_CHECKING:
    from kernel_agent.features.notebook.document import Document
    from kernel_agent.features.notebook.editor import NotebookEditor

_NO_NOTEBOOK = (
    "This session has no notebook of the person's. In JupyterLab, use the notebook's kernel. "
    "Elsewhere, start with --notebook PATH."
)
_REPRODUCE = Text(
    "Run your notebook from the top, and mend what keeps it from reproducing",
    zh="从头运行你的笔记本，并修复无法复现之处",
)
_REBUILD = Text(
    "Run again the session's cells behind the variables that the kernel lacks",
    zh="重新运行会话中的单元格，以重建内核缺少的变量",
)


class NotebookEditing(Hook):
    """Connects the session to a notebook of the person's, if it has one. All else loads then."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._editor: NotebookEditor | None = None

    def attach(
        self, document: "Document", on_change: Callable[[], None] = lambda: None
    ) -> "NotebookEditor":
        from kernel_agent.features.notebook.editor import NotebookEditor

        self._editor = NotebookEditor(self.state, document, on_change)
        return self._editor

    @property
    def editor(self) -> "NotebookEditor | None":
        """The editor of the attached notebook, or else of the file that the settings name."""
        state = self.state
        name = state.settings.session.notebook
        if self._editor is None and name and state.parent is None:
            return self.attach(self._file(state.cwd / Path(name).expanduser()))
        return self._editor

    def _file(self, path: Path) -> "Document":
        from kernel_agent.features.notebook.file import NotebookFile

        state = self.state
        if path.resolve() == state.notebook.path:
            raise ConfigError("--notebook and --session must name different files.")
        return NotebookFile(path, state.cwd, state.settings.limits.notebook)

    def _required(self) -> "NotebookEditor":
        if (editor := self.editor) is None:
            raise ConfigError(_NO_NOTEBOOK)
        return editor

    async def on_open(self) -> None:
        self.state.feature(Undo).reversers["rt.notebook"] = self._reverse
        if self._editor is None and (editor := self.editor):
            await editor.draft.document.read()  # A wrong path fails before any work is done.

    async def instructions(self) -> Mapping[str, str]:
        if self.editor is None:
            return {}
        return {"notebook": Path(__file__).with_name("instructions.md").read_text("utf-8").strip()}

    def host_calls(self) -> Mapping[str, HostCall]:
        async def call(run: CellRun, action: str, **arguments: Any) -> Any:
            editor = self._required()
            try:
                if action != "check":
                    return await editor.answer(run, action, arguments)
                from kernel_agent.features.notebook.reproducing import check_for_model

                return await check_for_model(editor, run.cell, **arguments)
            finally:
                editor.disown_file(run)

        # Images would swell the setup cell, which holds every recorded reply.
        return {"notebook": HostCall(call), "notebook_images": HostCall(call, recorded=False)}

    def commands(self) -> Iterable[Command]:
        async def reproduce(argument: str) -> Outcome:
            from kernel_agent.features.notebook.reproducing import check_for_person

            return Outcome(await check_for_person(self._required()))

        async def rebuild(argument: str) -> Outcome:
            from kernel_agent.features.notebook.rebuilding import rebuild

            return Outcome(await rebuild(self.state))

        if self._editor is None and not self.state.settings.session.notebook:
            return ()
        return Command("reproduce", _REPRODUCE, reproduce), Command("rebuild", _REBUILD, rebuild)

    async def before_turn(self, prompt: str) -> None:
        if editor := self.editor:
            await editor.begin_turn()

    async def epoch_context(self) -> str:
        return await self._editor.outline() if self._editor else ""

    async def before_request(self) -> None:
        if self._editor is not None:
            await self.run_queued()
            self._editor.tell_verdicts()

    async def run_queued(self) -> list[CellResult]:
        """Run the notebook's cells that `rt.notebook.run` has asked for."""
        return await self._editor.run_queued() if self._editor else []

    async def after_cell(self, run: CellRun) -> None:
        if (editor := self._editor) is None:
            return
        if run.status is CellStatus.REFUSED and run.cell.meta.edits:
            # Undo does not list a refused cell, so its edits could never be taken back.
            try:
                await editor.reverse([run.cell.id], is_undo=True)
                run.notes.append("Its edits to the notebook were taken back.")
            except KernelAgentError as error:
                self.state.emit(Notice(f"The refused cell's edits stand. {error}", "warning"))
        editor.finish_cell(run)

    async def after_turn(self, result: TurnResult) -> TurnResult:
        if self._editor is not None and (queue := self._editor.requests.queue):
            queue.clear()
            text = "The turn ended before the notebook's cells that the agent chose were run."
            self.state.emit(Notice(text, "warning"))
        return result

    async def _reverse(self, step: Step, action: str) -> tuple[bool, str]:
        from kernel_agent.features.notebook.changes import stored_in

        owners: dict[str, list[str]] = {}  # By notebook, since two may have the same name.
        for owner_id in step.key.split():
            owner = self.state.notebook.get(owner_id)
            key = next((change.document for change in stored_in(owner)), "") if owner else ""
            owners.setdefault(key, []).append(owner_id)
        results = [await self._reverse_in(key, ids, action) for key, ids in owners.items()]
        return all(is_done for is_done, _ in results), "; ".join(text for _, text in results)

    async def _reverse_in(self, key: str, owner_ids: list[str], action: str) -> tuple[bool, str]:
        from kernel_agent.features.notebook.editor import NotebookEditor

        state, editor = self.state, self.editor
        if editor is None or editor.draft.document.key != key:
            # An undo from the shell names no notebook. A session that someone else wrote must
            # not be able to name just any file.
            path = (state.cwd / key).resolve()
            if not (key.endswith(".ipynb") and path.is_relative_to(state.cwd)):
                return False, "undo it in JupyterLab or with --notebook, where it was made"
            editor = NotebookEditor(state, self._file(path), lambda: None)
        return await editor.reverse(owner_ids, is_undo=action == "undo")


class OutdatedRuns(Hook):
    """Refuses to run a notebook's cell that the person has changed, as while they were asked."""

    async def before_cell(self, run: CellRun) -> str | None:
        if (cell_id := run.cell.meta.notebook_cell) is None:
            return None
        editor = self.state.feature(NotebookEditing).editor
        return await editor.why_outdated(run, cell_id) if editor else None
