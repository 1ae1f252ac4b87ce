"""Undo and redo turns: their files, their variables, and their cells' place in a re-run."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from kernel_agent.config.language import Text
from kernel_agent.errors import ConfigError, KernelAgentError, NotebookError
from kernel_agent.features.notices.updates import Updates
from kernel_agent.features.undo import report
from kernel_agent.features.undo.effects import listed
from kernel_agent.features.undo.history import History, Turn
from kernel_agent.features.undo.report import Action, Undoable, UndoResult
from kernel_agent.features.undo.steps import Reverser
from kernel_agent.session import transcript
from kernel_agent.session.commands import Command, Outcome
from kernel_agent.session.dispatch import command_error
from kernel_agent.session.hooks import Hook
from kernel_agent.session.state import SessionState

_TO_THE_MODEL = {
    "undo": "The person has taken back a turn, so do not rely on what its cells did.",
    "redo": "The person has brought back a turn that was undone. What its cells did holds again.",
}
_EXCEPTIONS = " The report below names the exceptions. Look at those before you use them."


class Undo(Hook):
    """Provides `/undo`, `/redo`, `/history` and `/diff`."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self.reversers: dict[str, Reverser] = {}
        """What reverses each plugin's steps, by the plugin's name."""

    def commands(self) -> Iterable[Command]:
        async def undo(argument: str) -> Outcome:
            words = argument.split()
            number = self._number("undo", " ".join(w for w in words if w != "--all-files"))
            return Outcome((await self.undo(number, all_files="--all-files" in words)).summary)

        async def redo(argument: str) -> Outcome:
            return Outcome((await self.redo(self._number("redo", argument))).summary)

        async def history(argument: str) -> Outcome:
            found = self.history()
            lists = (report.undo_list(found, "/undo"), report.redo_list(found, "/redo"))
            return Outcome(report.join_lines([text for text in lists if text]))

        return (
            Command(
                "undo",
                Text(
                    "Take back the last turn, or the last N: files and variables.",
                    zh="撤销上一轮或最近 N 轮：文件和变量",
                ),
                undo,
                "[N] [--all-files]",
            ),
            Command(
                "redo",
                Text("Bring back what an undo took.", zh="重做已撤销的轮次"),
                redo,
                "[N]",
            ),
            Command(
                "history",
                Text("List the turns that can be undone or redone.", zh="列出可撤销或重做的轮次"),
                history,
            ),
            Command(
                "diff",
                Text(
                    "Show how the agent's files differ from before this session, or N turns ago.",
                    zh="显示智能体改过的文件与会话开始时（或 N 轮之前）的差异",
                ),
                self._diff,
                "[N]",
            ),
        )

    async def _diff(self, argument: str) -> Outcome:
        from kernel_agent.features.undo import diffs, snapshots

        state, turns = self.state, self.history().standing
        if argument:
            self._check_number(number := self._number("diff", argument), len(turns))
            turns = turns[:number]
        ids = [cell.id for turn in reversed(turns) for cell in turn.cells]
        root = state.cwd.resolve()
        earlier = await asyncio.to_thread(snapshots.earlier_contents, root, ids)
        text = await asyncio.to_thread(diffs.since, root, earlier, state.secrets.mask)
        named = {name for turn in turns for name in turn.names("files_written", "files_deleted")}
        if missing := sorted(named - {state.secrets.mask(path) for path in earlier}):
            text += f"Not compared, since no earlier copy is kept: {listed(missing, 10)}."
        return Outcome(text.rstrip("\n") or Text("No file differs.", zh="没有文件改动。"))

    def _number(self, command: str, argument: str) -> int:
        if not argument:
            return 1
        if argument.isdecimal() and len(argument) < 10:
            return int(argument)
        usage = Text(
            "Use /{0}, or /{0} N with a number that /history shows.",
            zh="请使用 /{0}，或 /{0} N（N 是 /history 中的编号）。",
        )
        raise command_error(self.state, usage.format(command))

    def history(self) -> History:
        settings = self.state.settings.undo
        return History(self.state.notebook, settings.max_turns if settings.enabled else 0)

    def undoable(self) -> list[Undoable]:
        return [report.describe(turn, n) for n, turn in enumerate(self.history().undoable, 1)]

    async def undo(self, to: int = 1, *, all_files: bool = False) -> UndoResult:
        """Take back the latest `to` turns."""
        history = self._begin()
        if not history.undoable:
            raise KernelAgentError(f"There is no turn to undo in {self.state.notebook.path.name}.")
        self._check_number(to, len(history.undoable))
        return await self._finish("undo", history, history.undoable[:to], all_files)

    async def redo(self, entry: int = 1) -> UndoResult:
        """Bring back the turns that one undo took. Entry 1 is the latest undo."""
        history = self._begin()
        if not (ready := history.redoable):
            blocked = (report.waiting(undone) for undone in history.undone if undone.later_turns)
            raise KernelAgentError(
                next(blocked, f"There is no turn to redo in {self.state.notebook.path.name}.")
            )
        self._check_number(entry, len(ready))
        return await self._finish("redo", history, ready[entry - 1].turns, all_files=False)

    def _begin(self) -> History:
        state = self.state
        if not state.settings.undo.enabled:
            raise ConfigError("Undo is switched off. Set undo.enabled to true for later turns.")
        state.notebook.claim()
        state.notebook.refresh()
        transcript.close_unfinished(state, "the session was cut off first")
        return self.history()

    def _check_number(self, number: int, count: int) -> None:
        if not (isinstance(number, int) and 1 <= number <= count):
            text = Text(
                "The history has no number {0!r}, so nothing was changed. It goes from 1 to {1}: "
                "see /history or --list.",
                zh="历史中没有编号 {0!r}，未做任何更改。编号为 1 至 {1}，见 /history 或 --list。",
            )
            raise command_error(self.state, text.format(number, count))

    async def _finish(
        self, action: Action, history: History, turns: list[Turn], all_files: bool
    ) -> UndoResult:
        if not self.state.kernel.link.owned or self.state.kernel.is_out_of_reach:
            await self.state.kernel_started()
        # Once begun it is finished, since half an undo would be told to nobody.
        work = asyncio.ensure_future(self._restore(action, history, turns, all_files))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            return await work

    def _unwritable(self, error: NotebookError) -> str:
        cause = getattr(error.__context__, "strerror", None) or error
        return f"{self.state.notebook.path.name}, which can't be written ({cause})"

    async def _restore(
        self, action: Action, history: History, turns: list[Turn], all_files: bool
    ) -> UndoResult:
        """The cells are marked last, so after a failure the same turns are still on offer."""
        from kernel_agent.features.undo.reversal import Reversal

        state, updates = self.state, self.state.feature(Updates)
        # Marking the cells as seen must not hide a person's edit.
        was_unedited = updates.is_unedited()
        reversal = Reversal(state, action, turns, self.reversers, all_files=all_files)
        try:
            # If the notebook can't record the outcome, it is best to find out before the work.
            state.notebook.changed(turns[0].cells[0])
            state.notebook.flush(durable=False)
        except NotebookError as error:
            raise reversal.failure(self._unwritable(error)) from None
        result = await reversal.run()
        notes: list[str | None] = [*result.notes]
        if action == "undo":
            notes.append(report.passed_over(history.prompts_after(turns[0])))
        try:
            history.mark(action, turns)
        except NotebookError as error:
            what = self._unwritable(error)
            names = f"It has changed the variables {listed(result.variables, 5)}."
            raise reversal.failure(what, names if result.variables else "") from None
        lead = _TO_THE_MODEL[action] + (_EXCEPTIONS if result.not_restored else "")
        state.tell(f"{lead}\n{result.summary}", event=action)
        if was_unedited:
            updates.mark_seen()
        state.flush()
        if state.kernel.alive and state.kernel.token and (wanted := state.subfolder):
            await state.place_kernel(wanted)  # A plugin decides where the kernel works.
            state.flush()
        notes += [await hook.after_undo() for hook in state.hooks]
        return replace(result, notes=tuple(filter(None, notes)))
