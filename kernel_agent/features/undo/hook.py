"""Take back a turn: its files, its variables, and its cells' place in a re-run."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from kernel_agent.config.language import Text
from kernel_agent.context import views
from kernel_agent.errors import ConfigError, KernelAgentError
from kernel_agent.events import CellStatus
from kernel_agent.features.notices.updates import Updates
from kernel_agent.features.undo.effects import Effects, listed
from kernel_agent.features.undo.variables import undo as undo_variables
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.session import transcript
from kernel_agent.session.commands import Command, Outcome
from kernel_agent.session.hooks import Hook

_NEVER_RAN = (CellStatus.REFUSED, CellStatus.INVALID, CellStatus.SKIPPED, CellStatus.PENDING)
_NAMED = 12


@dataclass(frozen=True)
class Undoable:
    """A turn that can be taken back."""

    prompt: str
    time: str
    cells: tuple[str, ...]
    """The ids of its calls that ran."""
    files: tuple[str, ...]
    variables: tuple[str, ...]

    @property
    def summary(self) -> str:
        parts = ["1 cell" if len(self.cells) == 1 else f"{len(self.cells)} cells"]
        if self.files:
            parts.append(f"files: {listed(self.files)}")
        if self.variables:
            parts.append(f"variables: {listed(self.variables)}")
        return f"{_quoted(self.prompt)} ({'; '.join(parts)})"


@dataclass(frozen=True)
class Left:
    """Something that an undo did not take back."""

    kind: str
    """`file`, `variable`, `connection`, `program` or `cell`."""
    name: str
    reason: str


@dataclass(frozen=True)
class UndoResult:
    """What an undo took back, and what it could not."""

    prompt: str
    cells: tuple[str, ...]
    restored: tuple[str, ...]
    """Files that are back as they were. A folder's name ends in a slash."""
    removed: tuple[str, ...]
    """Files that the turn had made."""
    variables: tuple[str, ...]
    """Names that are back as they were, or unbound again."""
    not_restored: tuple[Left, ...]

    @property
    def summary(self) -> str:
        lines = [f"Undid {_quoted(self.prompt)}."]
        for label, names in (
            ("Restored", self.restored),
            ("Removed", self.removed),
            ("Variables put back", self.variables),
        ):
            if names:
                lines.append(f"{label}: {listed(_outermost(names), _NAMED)}")
        groups: dict[tuple[str, str], list[str]] = {}
        for left in self.not_restored:
            groups.setdefault((left.kind, left.reason), []).append(left.name)
        for (kind, reason), group in groups.items():
            plural = "s" if len(group) > 1 else ""
            lines.append(f"Not undone, {kind}{plural} {listed(group, _NAMED)}: {reason}.")
        return "\n".join(lines)


@dataclass
class _Turn:
    """A turn's prompt, and its cells that ran and are not yet undone."""

    id: str
    prompt: Cell | None
    cells: list[Cell] = field(default_factory=list)

    def names(self, *keys: str) -> tuple[str, ...]:
        records = (cell.meta.effects for cell in self.cells)
        lists = (record.get(key) for record in records if isinstance(record, dict) for key in keys)
        return tuple(sorted({str(n) for names in lists if isinstance(names, list) for n in names}))

    def describe(self) -> Undoable:
        return Undoable(
            self.prompt.text if self.prompt else "",
            (self.prompt.meta.time or "") if self.prompt else "",
            tuple(cell.id for cell in self.cells),
            self.names("files_written", "files_deleted"),
            self.names("bound", "changed", "deleted"),
        )


def _quoted(prompt: str) -> str:
    line = " ".join(prompt.split())
    return f'"{line if len(line) <= 60 else line[:57] + "..."}"'


def _outermost(names: Sequence[str]) -> list[str]:
    """Leave out the paths that are inside a listed folder."""
    folders = {PurePosixPath(name) for name in names if name.endswith("/")}
    return [name for name in names if folders.isdisjoint(PurePosixPath(name).parents)]


def _left(kind: str, reasons: Mapping[str, str]) -> list[Left]:
    return [Left(kind, name, reason) for name, reason in sorted(reasons.items())]


class Undo(Hook):
    """Provides `/undo` and `/history`."""

    def commands(self) -> Iterable[Command]:
        async def undo(argument: str) -> Outcome:
            if argument:
                raise ConfigError("/undo takes no argument. Repeat it to go further back.")
            return Outcome((await self.undo()).summary)

        async def history(argument: str) -> Outcome:
            return Outcome(describe_history(self.history()))

        return (
            Command(
                "undo",
                Text(
                    "Take back the last turn: its files and variables.", zh="撤销上一轮：文件和变量"
                ),
                undo,
            ),
            Command(
                "history",
                Text("List the turns that can be taken back.", zh="列出可撤销的轮次"),
                history,
            ),
        )

    def _turns(self) -> list[_Turn]:
        """The turns that can be taken back, the latest first."""
        notebook, settings = self.state.notebook, self.state.settings.undo
        turns: dict[str, _Turn] = {}
        for cell in notebook.cells:
            key = cell.meta.turn
            if cell.role is Role.CALL and isinstance(key, str) and cell.status not in _NEVER_RAN:
                turn = turns.setdefault(key, _Turn(key, notebook.get(key)))
                if cell.status is not CellStatus.UNDONE:
                    turn.cells.append(cell)
        latest = list(turns.values())[::-1][: settings.max_turns if settings.enabled else 0]
        return [turn for turn in latest if turn.cells]

    def history(self) -> list[Undoable]:
        return [turn.describe() for turn in self._turns()]

    async def undo(self) -> UndoResult:
        state = self.state
        if not state.settings.undo.enabled:
            raise ConfigError("Undo is switched off. Set undo.enabled to true for later turns.")
        state.notebook.claim()
        state.notebook.refresh()
        transcript.close_unfinished(state, "the session was cut off first")
        if not (turns := self._turns()):
            raise KernelAgentError(f"There is no turn to undo in {state.notebook.path.name}.")
        if not state.kernel.link.owned:
            await state.kernel_started()
        # Once begun it is finished, since half an undo would be told to nobody.
        work = asyncio.ensure_future(self._take_back(turns[0]))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            return await work

    async def _take_back(self, turn: _Turn) -> UndoResult:
        state, mask = self.state, self.state.secrets.mask
        if workspace := state.feature(Effects).workspace:
            await workspace.pause()
        restored, removed, left = await asyncio.to_thread(self._files, turn)
        variables, lost = await self._variables(turn)
        left += _left("variable", lost)
        beyond = "any effect outside the workspace stands"
        left += _left(
            "connection", dict.fromkeys(turn.names("connections"), "what was sent stands")
        )
        left += _left("program", dict.fromkeys(turn.names("subprocesses"), beyond))
        unknown = (cell.id for cell in turn.cells if cell.meta.effects is None)
        left += _left("cell", dict.fromkeys(unknown, "cut off, so not all that it did is known"))
        described = turn.describe()
        result = UndoResult(
            described.prompt,
            described.cells,
            tuple(map(mask, restored)),
            tuple(map(mask, removed)),
            variables,
            tuple(Left(item.kind, mask(item.name), mask(item.reason)) for item in left),
        )
        self._mark(turn, result)
        if state.kernel.alive and state.kernel.token and (wanted := state.subfolder):
            await state.place_kernel(wanted)  # A plugin's move is not taken back.
            state.flush()
        return result

    def _files(self, turn: _Turn) -> tuple[list[str], list[str], list[Left]]:
        from kernel_agent.features.undo.restoring import restore

        state, cells = self.state, [cell.id for cell in turn.cells]
        # The notebook's word counts only if this user's own cache has the cells under that folder.
        places = [state.cwd]
        if first := setup.main_setup(state.notebook):
            places.append(state.notebook.path.parent / (first.meta.cwd or "."))
        deleted = turn.names("files_deleted")
        done = restore(places, cells, deleted, state.secrets.mask)
        inside = "no copy was kept"
        if state.kernel.link.remote:
            inside += " of a remote kernel's files"
        left = done.left | {
            path: "outside the workspace" if Path(path).is_absolute() else inside
            for path in (*turn.names("files_written"), *deleted)
            if path not in done.covered
        }
        return sorted(done.restored), sorted(done.removed), _left("file", left)

    async def _variables(self, turn: _Turn) -> tuple[tuple[str, ...], dict[str, str]]:
        described = turn.describe()
        done = await undo_variables(
            self.state, [turn.id], names=described.variables, wrote_files=bool(described.files)
        )
        return done.restored, done.left

    def _mark(self, turn: _Turn, result: UndoResult) -> None:
        state, news = self.state, self.state.feature(Updates)
        was_unedited = (
            news.is_unedited()
        )  # Marking the cells as seen must not hide a person's edit.
        for cell in turn.cells:
            view = views.fixed_view(cell)
            # The model's history stays as it was sent, so it must still know what had failed.
            cell.note(undone=cell.meta.status)
            cell.retire(CellStatus.UNDONE)
            if view is not None:
                views.fix(cell, view)
            state.notebook.changed(cell)
        setup.record_replies(state.notebook)
        state.tell(
            "The person has taken back a turn, so do not rely on what its cells did.\n"
            + result.summary
        )
        if was_unedited:
            news.mark_seen()
        state.flush()


def describe_history(turns: list[Undoable]) -> str:
    lines = (f"{number}. {turn.summary}" for number, turn in enumerate(turns, 1))
    return "\n".join(lines) or "There is no turn to undo."
