"""Carry out one undo or redo: files and plugins' steps, then variables. It marks no cell."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernel_agent import limits
from kernel_agent.config.language import Text
from kernel_agent.errors import KernelAgentError, NotebookError
from kernel_agent.events import CellStatus
from kernel_agent.features.undo import restoring, steps, variables
from kernel_agent.features.undo.effects import Effects, listed
from kernel_agent.features.undo.history import Turn, recorded
from kernel_agent.features.undo.open_files import may_be_kernels
from kernel_agent.features.undo.report import Action, Left, UndoResult
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import Cell
from kernel_agent.session.state import SessionState

_ALL_FILES_HINT = Text(
    "To take back files whoever wrote them, redo, and then undo with --all-files.",
    zh="如需不论写入者一并撤销这些文件，请先重做，再带 --all-files 撤销。",
)
_MOVED_HINT = (
    "No copies at all were found. They may have been deleted, or never stored. If the workspace "
    "has been moved or renamed, move it back, redo, and undo again."
)
_CUT = f"A cell's record lists only {limits.EFFECT_ENTRIES:,} files, so more may have been left."
_NO_COPY = "no copy was kept"
_PROGRAM = "any effect outside the workspace stands"
_GIT = "any change to the index, branches, stash or a remote stands"


class Reversal:
    """An undo or a redo of some turns, which are given latest first."""

    def __init__(
        self,
        state: SessionState,
        action: Action,
        turns: Sequence[Turn],
        reversers: Mapping[str, steps.Reverser],
        *,
        all_files: bool,
    ) -> None:
        self._all_files, self._has_unattributed = all_files, False
        self._state, self._action, self._turns, self._reversers = state, action, turns, reversers
        self._cells = [cell for turn in reversed(turns) for cell in turn.cells]
        self._is_removed: dict[str, bool] = {}
        """For each path that has been put back, whether that removed it."""
        self._left: list[Left] = []
        self._notes: list[str] = []

    async def run(self) -> UndoResult:
        """Raises if a file or a step fails. Variables come last, so they are untouched then."""
        state, mask, is_undo = self._state, self._state.secrets.mask, self._action == "undo"
        if workspace := state.feature(Effects).workspace:
            await workspace.pause()
        parts = steps.in_order(self._cells)
        for part in reversed(parts) if is_undo else parts:
            if isinstance(part, steps.Step):
                await self._reverse_step(part)
            else:
                await self._restore_files(part)
        names = await self._restore_variables()
        self._leave("variable", names.left)
        if is_undo:  # A redo has no need to repeat what was never taken back.
            self._leave_effects_elsewhere()
        paths, notes = sorted(self._is_removed), [mask(note) for note in self._notes]
        if self._has_unattributed:
            notes.append(_ALL_FILES_HINT)
        left = (Left(item.kind, mask(item.name), mask(item.reason)) for item in self._left)
        return UndoResult(
            self._turns[-1].prompt,
            tuple(cell.id for cell in self._cells),
            tuple(mask(path) for path in paths if not self._is_removed[path]),
            tuple(mask(path) for path in paths if self._is_removed[path]),
            tuple(names.restored),
            tuple(dict.fromkeys(left)),
            tuple(turn.prompt for turn in self._turns),
            self._action,
            tuple(notes),
            names.unbound,
        )

    async def _restore_variables(self) -> variables.RestoredVariables:
        try:
            return await (variables.undo if self._action == "undo" else variables.redo)(
                self._state,
                [turn.id for turn in self._turns],
                names=_recorded(self._cells, "bound", "changed", "may_have_changed", "deleted"),
                wrote_files=bool(_recorded(self._cells, "files_written", "files_deleted")),
                files_in_use=any(may_be_kernels(item.reason) for item in self._left),
            )
        except KernelAgentError as error:
            what = f"the variables ({str(error).rstrip('.')})"
            raise self.failure(what, "It is not known whether they changed.") from None

    def _leave(self, kind: str, reasons: Mapping[str, str]) -> None:
        self._left += (Left(kind, name, reason) for name, reason in sorted(reasons.items()))

    async def _reverse_step(self, step: steps.Step) -> None:
        if not step.key:
            if self._action == "undo":
                self._leave("step", {step.name: "it stands"})
            return
        await self._state.open()  # An undo from the shell has not loaded the plugins.
        if (reverse := self._reversers.get(step.plugin)) is None:
            self._leave("step", {step.name: f"the plugin {step.plugin} is not loaded"})
            return
        try:
            is_done, text = await reverse(step, self._action)
        except KernelAgentError as error:
            raise self.failure(f"the {step.name} ({str(error).rstrip('.')})") from None
        if is_done:
            verb = "undone" if self._action == "undo" else "redone"
            self._notes.append(f"The {step.name} is {verb}: {text}.")
        else:
            self._leave("step", {step.name: text})

    async def _restore_files(self, cells: Sequence[Cell]) -> None:
        state, ids = self._state, [cell.id for cell in cells]
        # The notebook's word counts only if this user's own cache has the cells under that folder.
        places, mask = [state.cwd], state.secrets.mask
        if first := setup.main_setup(state.notebook):
            places.append(state.notebook.path.parent / (first.meta.cwd or "."))
        if self._action == "undo":
            deleted = _recorded(cells, "files_deleted")
            files = await asyncio.to_thread(
                restoring.undo, places, ids, deleted, mask, all_files=self._all_files
            )
        else:
            files = await asyncio.to_thread(restoring.redo, places, ids, mask)
        self._is_removed |= dict.fromkeys(files.restored, False)
        self._is_removed |= dict.fromkeys(files.removed, True)
        if files.failed:
            failed = [f"{path} ({reason})" for path, reason in sorted(files.failed.items())]
            raise self.failure(listed(failed, 5))
        written = _recorded(cells, "files_written", "files_deleted")
        not_copied = {path: self._why_no_copy(path) for path in set(written) - files.covered}
        if not files.covered and _NO_COPY in not_copied.values() and self._action == "undo":
            self._notes.append(_MOVED_HINT)
        lists = (recorded(c, key) for c in cells for key in ("files_written", "files_deleted"))
        if not_copied and any(len(names) >= limits.EFFECT_ENTRIES for names in lists):
            self._notes.append(_CUT)
        self._leave("file", not_copied | files.left | files.uncertain)
        self._has_unattributed = self._has_unattributed or bool(files.unattributed)
        self._leave("commit", files.commits)

    def _why_no_copy(self, path: str) -> str:
        if Path(path).is_absolute():
            return "outside the workspace"
        if self._state.kernel.link.remote:
            return "no copy was kept of a remote kernel's files"
        return _NO_COPY

    def failure(self, what: str, of_variables: str = "") -> KernelAgentError:
        """The error for what could not be put back. The model is told of what already was.

        `of_variables` is a sentence on the variables, if they may have been touched.
        """
        state, action, done = self._state, self._action, list(self._notes)
        if self._is_removed:
            done.append(f"It has already changed {listed(sorted(self._is_removed), 5)}.")
        if of_variables:
            done.append(of_variables)
        text = " ".join([f"The {action} failed for {what}.", *done])
        if done:
            with suppress(NotebookError):  # The next save meets the same fault, and reports it.
                state.tell(f"The person tried to {action} a turn. {text}", event=action)
                state.notebook.flush()
        text += " The cells" if of_variables else " Variables and cells"
        text += f" are as they were. Fix the cause, and {action} again."
        return KernelAgentError(state.secrets.mask(text))

    def _leave_effects_elsewhere(self) -> None:
        """Name what the cells did that no undo can see, let alone take back."""
        cells = self._cells
        programs = {
            name
            for cell in cells
            for name in recorded(cell, "subprocesses") - recorded(cell, "read_only_programs")
        }
        # An external agent's calls have no record of their own. The start of its run has them all.
        unknown = (c for c in cells if c.meta.effects is None and c.meta.tool is None)
        connections = _recorded(cells, "connections")
        self._leave("connection", dict.fromkeys(connections, "what was sent stands"))
        self._leave("program", {name: _GIT if name == "git" else _PROGRAM for name in programs})
        self._leave("cell", {cell.id: _why_unknown(cell) for cell in unknown})


def _why_unknown(cell: Cell) -> str:
    reason = "cut off, so not all that it did is known"
    if cell.meta.seconds is None:  # kernel-agent itself ended before it could look.
        return f"{reason}, and any change that it made to files stands"
    if cell.status is CellStatus.DIED:
        return f"{reason}, and the variables that were lost with the kernel stay lost"
    return reason


def _recorded(cells: Sequence[Cell], *keys: str) -> list[str]:
    return sorted({name for cell in cells for name in recorded(cell, *keys)})
