"""Save the kernel's variables between turns, and put them back in a new kernel."""

import asyncio
import logging
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from kernel_agent.errors import KernelError
from kernel_agent.events import Notice, TurnResult
from kernel_agent.features.notices.updates import Updates
from kernel_agent.kernels import calls
from kernel_agent.notebook.cells import Role
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

if TYPE_CHECKING:
    from kernel_agent.features.checkpoints.store import Manifest

log = logging.getLogger(__name__)

_QUICK_BYTES, _QUICK_SECONDS = 500_000, 0.25
"""Limits of a save right after a turn. A larger one keeps the kernel busy, so it waits until the
session is idle."""
_IDLE_SECONDS = 1.0
_MAX_LISTED = 100
_NOTHING_RESTORED = "It has none of the earlier variables."


class Checkpoints(Hook):
    """Saves a checkpoint after turns and the user's cells, and loads it into each new kernel."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._saving: asyncio.Task[None] | None = None
        self._save_is_slow = False
        self._warned = False
        self._reset()

    def _reset(self) -> None:
        self._touched: set[str] | None = None
        """The names that cells have used since the last save. None if that is unknown."""
        self._has_unsaved_changes = False
        self._has_pickler = False
        self._saved_cells: dict[str, str] = {}
        self._restored: Manifest | None = None
        self._message = ""
        """What the model has yet to be told about the restore."""

    @property
    def _enabled(self) -> bool:
        return self.state.settings.checkpoint.enabled and self.state.kernel.link.owned

    def _current_cells(self) -> dict[str, str]:
        """The source digest of each cell that a re-run would run, by cell id."""
        code = (c for c in self.state.notebook.cells if c.kind == "code")
        return {cell.id: cell.source_digest for cell in code if cell.role is not Role.SETUP}

    def _origin(self) -> str:
        """Where the kernel runs. A checkpoint is loaded only where it was made."""
        settings = self.state.settings
        if self.state.kernel.link.remote:
            return self.state.secrets.mask(f"gateway {settings.gateway.url}")
        return "local" if settings.safety.sandbox == "off" else "sandbox"

    async def on_kernel(self) -> None:
        await self._finish_or_cancel_save()
        self._reset()
        wanted_empty = self.state.kernel.last_loss == "the person restarted it"
        if self._enabled and self.state.notebook.meta.id is not None and not wanted_empty:
            try:
                await self._restore()
            except (OSError, KernelError) as error:
                self._message = f"The checkpoint of the variables failed to load in full: {error}"
            if self._message:
                self.state.emit(Notice(self.state.secrets.mask(self._message).partition("\n")[0]))

    async def _restore(self) -> None:
        """Load the session's checkpoint if it is still valid, and note the outcome."""
        from kernel_agent.features.checkpoints import store as checkpoint_store
        from kernel_agent.features.checkpoints import transfer

        state = self.state
        store = checkpoint_store.CheckpointStore(state.notebook, state.cwd)
        manifest = store.manifest()
        if manifest is None or not (manifest.groups or manifest.modules or manifest.lost):
            return
        seconds = state.settings.checkpoint.timeout
        if not manifest.cells.items() <= self._current_cells().items():
            why = "cells behind it have since been edited, deleted or undone"
        elif manifest.origin != self._origin():
            why = "it was made under another sandbox setting or on another machine"
        elif not await transfer.restore(state.kernel, manifest, store, seconds):
            why = "it was made by another version of Python"
        else:
            self._restored, self._saved_cells = manifest, manifest.cells
            self._touched, self._has_pickler = set(), True
            state.feature(Updates).reported_cells |= manifest.cells.items()
            self._message = _describe(manifest, state.kernel_cwd)
            return
        self._message = f"The checkpoint of the variables was not loaded: {why}."

    async def before_turn(self, prompt: str) -> None:
        await self._finish_or_cancel_save()
        await self.before_request()

    async def before_request(self) -> None:
        if message := self._message:
            self._message = ""
            self.state.tell(message)

    async def before_cell(self, run: CellRun) -> str | None:
        await self._finish_or_cancel_save()
        if run.notes and run.author == "agent":  # The kernel was replaced just now.
            run.notes.append(self._message or _NOTHING_RESTORED)
            self._message = ""
        return None

    async def after_cell(self, run: CellRun) -> None:
        self._has_unsaved_changes = True
        if self._touched is not None:
            self._touched.update(re.findall(r"[^\W\d]\w*", run.code))
            effects = run.cell.meta.effects or {}
            self._touched.update(effects.get("bound", ()), effects.get("changed", ()))
        if run.author == "person":
            self._save_soon(at_once=False)

    async def after_turn(self, result: TurnResult) -> TurnResult:
        self._save_soon(at_once=True)
        return result

    async def on_close(self) -> None:
        await self._finish_or_cancel_save()
        await self._save(quick=False)

    def _save_soon(self, *, at_once: bool) -> None:
        """Start a save in the background. With `at_once`, try a quick save before a slow one."""

        async def work() -> None:
            if not (at_once and await self._save(quick=True)):
                self._save_is_slow = True
                await asyncio.sleep(_IDLE_SECONDS)
                await self._save(quick=False)

        if self._enabled and (self._saving is None or self._saving.done()):
            self._save_is_slow = False
            self._saving = asyncio.create_task(work())

    async def _finish_or_cancel_save(self) -> None:
        """Free the kernel: let a quick save finish, and cancel a slow one.

        The pickles that a cancelled save has stored are not sent again.
        """
        saving, self._saving = self._saving, None
        while saving is not None and not saving.done():
            if self._save_is_slow:
                saving.cancel()
            await asyncio.wait([saving], timeout=0.002)

    async def _save(self, *, quick: bool) -> bool:
        """Save a checkpoint if anything has changed. Returns False if a slow save must follow."""
        state = self.state
        if (
            not self._enabled
            or not state.kernel.alive
            or not (self._has_unsaved_changes or self._saved_cells)
        ):
            return True
        current = self._current_cells()
        if not self._saved_cells.items() <= current.items():
            # An undo changes variables without running a cell.
            self._has_unsaved_changes, self._touched = True, None
        if not self._has_unsaved_changes:
            return True
        try:
            async with asyncio.timeout(state.settings.checkpoint.timeout):
                return await self._write(current, quick)
        except (OSError, KernelError, ValueError) as error:
            log.info("No checkpoint", exc_info=True)
            self._touched = None
            if state.kernel.alive and not self._warned:
                self._warned = True
                cause = str(error) or "it took longer than checkpoint.timeout"
                state.emit(Notice(f"The variables were not saved for a resume: {cause}", "warning"))
            return True

    async def _write(self, current: dict[str, str], quick: bool) -> bool:
        """Have the kernel pickle its variables, and store them.

        Returns False if they are too much for a quick save.
        """
        from kernel_agent.features.checkpoints import store as checkpoint_store
        from kernel_agent.features.checkpoints import transfer

        state, settings = self.state, self.state.settings.checkpoint
        if not self._has_pickler:
            await transfer.send_pickler(state.kernel)
            self._has_pickler = True
        found = await state.kernel.call(
            calls.save_checkpoint,
            touched=None if self._touched is None else sorted(self._touched),
            max_value=settings.max_value,
            max_all=settings.max_session,
            quick=_QUICK_BYTES if quick else 0,
            seconds=_QUICK_SECONDS if quick else settings.timeout / 2,
        )
        if found is None:
            return False
        manifest = checkpoint_store.Manifest.model_validate(
            found | self._host_fields(found, current)
        )
        if sum(group.size for group in manifest.groups) > settings.max_session:
            raise ValueError("the kernel offered more than checkpoint.max_session")
        store = checkpoint_store.CheckpointStore(state.notebook, state.cwd)
        store.manifest()  # This follows a notebook that was renamed.
        await transfer.fetch(state.kernel, manifest, found["enclosed"], store, state.secrets)
        store.write(manifest)
        store.delete_unused(manifest)
        if not (quick and self._saved_cells):
            store.prune(settings)
        self._has_unsaved_changes, self._touched, self._saved_cells = False, set(), manifest.cells
        return True

    def _host_fields(self, found: dict[str, Any], current: dict[str, str]) -> dict[str, Any]:
        """The fields of the manifest that the kernel doesn't know."""
        earlier, notebook = self._restored, self.state.notebook
        ran = (earlier.cells if earlier else {}) | found["ran"]
        cells = {name: digest for name, digest in ran.items() if current.get(name) == digest}
        # A cell that was cut short or undone is still there to read, as a raw one.
        others = (notebook.get(name) for name in ran if name not in cells)
        altered = any(cell is None or cell.kind == "code" for cell in others)
        present = set(found["modules"])
        for group in found["groups"]:
            present.update(*group["names"])
        still_lost = (
            {n: why for n, why in earlier.lost.items() if n not in present} if earlier else {}
        )
        return {
            "notebook": str(notebook.path),
            "origin": self._origin(),
            "cells": cells,
            "altered": altered or bool(earlier and earlier.altered),
            "lost": still_lost | found["lost"],
        }


def _describe(manifest: "Manifest", cwd: str) -> str:
    """Say what was restored and what was not. The user sees the first line, the model all."""
    saved = [*manifest.modules, *(name for group in manifest.groups for name in group.all_names)]
    back = sorted(name for name in saved if name not in manifest.lost)
    lost = [f"{name} ({why})" for name, why in sorted(manifest.lost.items())]
    summary = (
        f"Restored in this new kernel, with no cell run again: {_format_names(back) or 'nothing'}."
    )
    lines = [
        f"{summary} Not restored: {_format_names(lost)}." if lost else summary,
        "Settings inside modules (seeds, options, environment variables) are not restored. "
        "Make again what you need, but repeat no side effect.",
    ]
    if manifest.cwd != cwd:
        lines.append(f"The working folder was {manifest.cwd}, and is {cwd} now.")
    if manifest.altered:
        lines.append("The values include the work of cells that were later edited or deleted.")
    return "\n".join(lines)


def _format_names(items: Iterable[str]) -> str:
    listed = list(items)
    more = f", and {len(listed) - _MAX_LISTED} more" if len(listed) > _MAX_LISTED else ""
    return ", ".join(listed[:_MAX_LISTED]) + more
