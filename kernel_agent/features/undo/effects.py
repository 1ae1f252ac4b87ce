"""Record what each cell did, and say it in one line."""

import asyncio
import importlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_agent.errors import KernelError
from kernel_agent.kernels import calls
from kernel_agent.kernels.calls import Watcher
from kernel_agent.notebook.cells import Role
from kernel_agent.session import transcript
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

if TYPE_CHECKING:
    from kernel_agent.features.undo.workspace import Workspace


def listed(names: Sequence[str], most: int = 3, joint: str = ", ") -> str:
    """Join the first few names on one line, and count the rest."""
    shown = joint.join(name if name.isprintable() else ascii(name) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _summary(phrases: list[str], record: dict[str, list[str]]) -> str:
    parts = [listed(phrases, 4, "; ")] if phrases else []
    unknown = set(record.get("writer_unknown", ()))
    for verb, names in (
        ("del", record.get("deleted")),
        ("wrote", [path for path in record.get("files_written", ()) if path not in unknown]),
        ("deleted", [path for path in record.get("files_deleted", ()) if path not in unknown]),
        ("may have changed", record.get("writer_unknown")),
    ):
        if names:
            parts.append(f"{verb} {listed(names)}")
    return "; ".join(parts)


class Effects(Hook):
    """Has each cell observed, and stores the record of its effects in the cell's metadata."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self.workspace: Workspace | None = None
        """Watches the files. None until needed, and for a remote kernel, which watches its own."""
        self._turn: str | None = None
        self._turn_start_index = 0
        self._excluded_notebook: Path | None = None
        self._prepared_token = ""
        self._preparing: asyncio.Task[None] | None = None

    def local_workspace(self) -> "Workspace | None":
        state = self.state
        if self.workspace is None and not state.kernel.link.remote:
            from kernel_agent.features.undo.workspace import Workspace

            self.workspace = Workspace(
                state.cwd, lambda: state.settings, state.secrets.mask, state.emit
            )
        if self.workspace is not None and self._excluded_notebook != state.notebook.path:
            self._excluded_notebook = state.notebook.path
            self.workspace.exclude(state.notebook.path)
        return self.workspace

    async def on_open(self) -> None:
        if self.state.is_starting_kernel:
            # The first turn needs these, and there is nothing else to do while the kernel boots.
            for module in ("undo.workspace", "permissions.inspection"):
                importlib.import_module(f"kernel_agent.features.{module}")
            if workspace := self.local_workspace():
                workspace.prepare()

    async def before_turn(self, prompt: str) -> None:
        self._turn, self._turn_start_index = None, len(self.state.notebook.cells)
        if workspace := self.local_workspace():
            workspace.begin_turn()

    async def before_request(self) -> None:
        kernel = self.state.kernel
        if self._prepared_token != kernel.token:
            self._prepared_token = kernel.token
            self._preparing = asyncio.create_task(self._prepare())

    async def _prepare(self) -> None:
        kernel = self.state.kernel
        with suppress(KernelError):  # The first cell meets the same fault, and reports it.
            await kernel.call(calls.prepare_effects, watch_files=kernel.link.remote)

    def _turn_of(self, run: CellRun) -> str | None:
        """The id of the cell's turn, which is that of its first prompt. None for a user's cell."""
        if run.author != "agent" or run.cell.meta.turn is not None:
            return run.cell.meta.turn  # A command such as `/worktree merge` makes its own turn.
        if self._turn is None:
            cells = self.state.notebook.cells[self._turn_start_index :]
            self._turn = next((c.id for c in cells if c.role is Role.USER), run.cell.id)
        return self._turn

    async def before_cell(self, run: CellRun) -> None:
        if self._preparing is not None and not self._preparing.done():
            await asyncio.wait([self._preparing])
        settings, workspace = self.state.settings.undo, self.local_workspace()
        turn = self._turn_of(run)
        run.cell.note(turn=turn)
        run.watch[Watcher.EFFECTS] = {
            "root": workspace and workspace.root,
            "turn": turn,
            "turns": settings.max_turns if settings.enabled else 0,
        }
        if workspace:
            if turn is not None and run.author != "agent":
                workspace.begin_turn()
            await workspace.before_cell(run.cell.id, turn, run.code, self.state.kernel_cwd)
            run.watch[Watcher.EFFECTS]["host_sees_all"] = workspace.sees_all
            run.watch[Watcher.WRITERS] = workspace.kernel_options(self.state.kernel.token)

    def _credit_to_parents(self, root: str, files: dict[str, list[str]]) -> None:
        """A subagent works for a running cell of its parent, whose undo covers its writes."""
        from kernel_agent.features.undo.attribution import Writer

        changed = (*files.get("files_written", ()), *files.get("files_deleted", ()))
        parent = self.state.parent
        while parent is not None:
            if workspace := parent.feature(Effects).workspace:
                for paths, writer in (
                    (changed, Writer.CELL),
                    (files.get("writer_unknown", ()), Writer.POSSIBLY_CELL),
                ):
                    workspace.credit((os.path.join(root, path) for path in paths), writer)
                # The host made the folder of the subagent's notebook.
                workspace.credit([str(self.state.notebook.path.parent.resolve())], Writer.OTHER)
            parent = parent.parent

    async def after_cell(self, run: CellRun) -> None:
        mask, found = self.state.secrets.mask, run.report.get(Watcher.EFFECTS)
        record: dict[str, list[str]] = dict(found or {})
        phrases = record.pop("phrases", [])
        if self.workspace:
            audited = {key: record.pop(key) for key in list(record) if key.startswith("files_")}
            evidence = run.report.pop(Watcher.WRITERS, None)
            replies = run.cell.meta.replies or ()
            # A plugin's helper, such as an MCP tool, has a dot in its name.
            called_tools = any("." in reply["call"] for reply in replies)
            worked_alone = not (run.used_database or replies or record.get("connections"))
            files, run.diffs = await self.workspace.after_cell(
                audited,
                evidence,
                run.deferred,
                called_tools=called_tools,
                worked_alone=worked_alone,
            )
            self._credit_to_parents(self.workspace.root, files)
            record |= files
        run.changes = mask(_summary(phrases, record))
        if run.changes:
            run.notes.append(run.changes)
        run.cell.note(changes=run.changes or None, diffs=run.diffs or None)
        failures = run.report.get("failures", ())
        has_failed = any(failure["watcher"] == Watcher.EFFECTS for failure in failures)
        if found is not None or has_failed:
            run.report[Watcher.EFFECTS] = record
        # Undo and export take a cell without a record to have unknown effects. That is so if the
        # kernel died or its observer failed, although the workspace's files are still known.
        if has_failed:
            run.notes.append("Its effects count as unknown, so undo may not restore all of them.")
        elif found is not None:
            transcript.note_effects(run.cell, record, mask)

    async def on_close(self) -> None:
        if self._preparing is not None:
            self._preparing.cancel()
            await asyncio.wait([self._preparing])
        if self.workspace:
            await self.workspace.close()
