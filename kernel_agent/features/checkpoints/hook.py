"""Save the kernel's variables between turns, and put them back in a new kernel."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from kernel_agent.errors import KernelError
from kernel_agent.events import CellStatus, Notice, TurnResult
from kernel_agent.features.checkpoints import messages
from kernel_agent.features.notices.updates import Updates
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.state import SessionState

if TYPE_CHECKING:
    from kernel_agent.features.checkpoints.saving import Save
    from kernel_agent.features.checkpoints.store import CheckpointStore, Manifest

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0
_SMALL_SAVE_SECONDS = 0.3
"""How long a closing session waits for a save of little data, in case its container ends too."""
_MAX_SAVES = 3
"""Each save under way holds memory. Past this many, a new one waits for one of them to end."""
_NOTHING_RESTORED = "It has none of the earlier variables."


def _stands(cell: Cell) -> bool:
    """Whether a kernel should hold a cell's work. One that was cut short is raw, but did some."""
    cut_short = (CellStatus.TIMEOUT, CellStatus.INTERRUPTED, CellStatus.UNKNOWN)
    return cell.kind == "code" or cell.status in cut_short or cell.was_refused_half_way


class _Choice(NamedTuple):
    """The checkpoint for a new kernel."""

    manifest: "Manifest | None"
    why_none: str = ""
    """Empty if there was nothing to save."""
    failure: str = ""
    """Why the last save failed, if it did."""


class Checkpoints(Hook):
    """Saves a checkpoint after turns and the user's cells, and loads one into each new kernel."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._saves: dict[asyncio.Task[None], Save] = {}
        self._scheduled: asyncio.Task[None] | None = None
        self._saving_before_turn: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        """Held while the kernel is being frozen, so that no cell runs before that."""
        self._between_cells = asyncio.Event()
        self._between_cells.set()
        self._saved_at = 0
        self._warned = False
        self._has_met_kernel = False
        self._has_explained_no_fork = False
        self._reset()

    def _reset(self) -> None:
        self._ran: set[str] = set()
        """The ids of the cells that this kernel has run."""
        self._saved_cells: dict[str, str] | None = {}
        """Those of them that stood at the last save. None if one has run since."""
        self._has_pickler = False
        self._restored: Manifest | None = None
        self._message = ""
        """What the model has yet to be told about the restore."""

    @property
    def _enabled(self) -> bool:
        return self.state.settings.checkpoint.enabled and self.state.kernel.link.owned

    def _current_cells(self) -> dict[str, str]:
        """The source digest of each cell that stands, by cell id."""
        code = filter(_stands, self.state.notebook.cells)
        return {cell.id: cell.source_digest for cell in code if cell.role is not Role.SETUP}

    def _origin(self) -> str:
        """Where the kernel runs. A checkpoint is loaded only where it was made."""
        settings = self.state.settings
        if self.state.kernel.link.remote:
            return self.state.secrets.mask(f"gateway {settings.gateway.url}")
        return "local" if settings.safety.sandbox == "off" else "sandbox"

    # Loading

    async def on_kernel(self) -> None:
        await self._stop_starting_saves()
        await self._abandon([task for task, save in self._saves.items() if not save.is_piped])
        self._reset()
        self._has_met_kernel = True
        wanted_empty = self.state.kernel.last_loss == "the person restarted it"
        if self._enabled and self.state.notebook.meta.id is not None and not wanted_empty:
            try:
                await self._restore()
            except (OSError, KernelError) as error:
                self._message = f"The checkpoint of the variables failed to load in full: {error}"
            if self._message:
                self.state.emit(Notice(self.state.secrets.mask(self._message).partition("\n")[0]))

    def _store(self) -> "CheckpointStore":
        from kernel_agent.features.checkpoints.store import CheckpointStore

        return CheckpointStore(self.state.notebook, self.state.cwd)

    @contextmanager
    def _explaining_delay(self, text: str) -> Iterator[None]:
        """Tell the user what we are waiting for, if it takes long enough to notice."""
        timer = asyncio.get_running_loop().call_later(1, self.state.emit, Notice(text))
        try:
            yield
        finally:
            timer.cancel()

    async def _choose(self, *, any_origin: bool = False) -> "_Choice":
        """Find the checkpoint that fits the notebook's cells."""
        from kernel_agent.features.checkpoints.saving import WRITER_EXTRA_SECONDS

        store = self._store()
        seconds = self.state.settings.checkpoint.timeout + WRITER_EXTRA_SECONDS
        with self._explaining_delay("Waiting for the last save of the variables to finish."):
            manifests = await store.manifests(seconds)
        self._saved_at = max([self._saved_at, *(manifest.saved_at for manifest in manifests)])
        current, failure = self._current_cells(), store.failure(manifests)
        fitting = [m for m in manifests if m.cells.items() <= current.items()]
        chosen = next((m for m in fitting if current.keys().isdisjoint(m.undone)), None)
        chosen = chosen or next(iter(fitting), None)
        if chosen is not None and not chosen.is_empty:
            if any_origin or chosen.origin == self._origin():
                return _Choice(chosen, failure=failure)
            why = "it was made under another sandbox setting or on another machine"
        elif failure:
            why = f"the last save failed ({failure})"
        elif chosen is None and not all(manifest.is_empty for manifest in manifests):
            why = "cells behind it have since been edited, deleted or undone"
        else:
            why = ""
        return _Choice(None, why_none=why)

    async def _restore(self) -> None:
        """Load the checkpoint that fits, and note the outcome."""
        from kernel_agent.features.checkpoints import loading

        state = self.state
        manifest, why, failure = await self._choose()
        if manifest is not None:
            seconds = state.settings.checkpoint.timeout
            if await loading.restore(state.kernel, manifest, self._store(), seconds):
                self._restored, self._has_pickler = manifest, True
                state.feature(Updates).reported_cells |= manifest.cells.items()
                self._message = messages.restored(
                    manifest, state.notebook, failure, state.kernel_cwd
                )
                return
            why = "it was made by another version of Python"
        if why:
            self._message = f"The checkpoint of the variables was not loaded: {why}."

    # Saving

    async def before_turn(self, prompt: str) -> None:
        # The user's own cells since the last save belong to the state that an undo returns to.
        async def save(earlier: asyncio.Task[None] | None) -> None:
            if earlier is not None:
                await asyncio.wait([earlier])
            await self._cancel_scheduled_save()
            await self._save(may_block=False)

        # The model is asked meanwhile. Only the turn's first cell waits for this.
        self._saving_before_turn = asyncio.create_task(save(self._saving_before_turn))
        await self.before_request()

    async def before_request(self) -> None:
        if message := self._message:
            self._message = ""
            self.state.tell(message)

    async def before_cell(self, run: CellRun) -> str | None:
        await self._stop_starting_saves()
        self._between_cells.clear()
        if run.notes and run.author == "agent":  # The kernel was replaced just now.
            run.notes.append(self._message or _NOTHING_RESTORED)
            self._message = ""
        return None

    async def after_cell(self, run: CellRun) -> None:
        self._between_cells.set()
        self._ran.add(run.cell.id)
        self._saved_cells = None
        if run.author == "person":
            self._schedule_save(at_once=False)

    async def after_turn(self, result: TurnResult) -> TurnResult:
        self._between_cells.set()
        self._schedule_save(at_once=True)
        return result

    async def after_undo(self) -> str | None:
        if not self._enabled or self.state.notebook.meta.id is None:
            return None
        if self._has_met_kernel and self.state.kernel.alive:
            self._schedule_save(at_once=False)
            return None
        # An undo from the shell need not be given the flags that the next resume will have.
        manifest, _, failure = await self._choose(any_origin=True)
        text = messages.next_resume(manifest, self.state.notebook, failure)
        if manifest is not None and manifest.origin != self._origin():
            text += " That is so only with the gateway and the sandbox setting that made it."
        return self.state.secrets.mask(text)

    async def on_close(self) -> None:
        self._between_cells.set()
        await self._stop_starting_saves()
        await self._save(may_block=True)
        for task, save in list(self._saves.items()):
            # The exit of a container's first process, or of a service, ends all the others.
            if not save.is_piped or 1 in (os.getpid(), os.getppid()):
                with self._explaining_delay("Saving the variables for a resume."):
                    await asyncio.wait([task])
            elif not save.is_large:
                left = save.started + _SMALL_SAVE_SECONDS - time.monotonic()
                await asyncio.wait([task], timeout=max(left, 0))
        await self._abandon(list(self._saves))

    def _schedule_save(self, *, at_once: bool) -> None:
        """Start a save once the session is idle, or `at_once` if that holds nothing up."""

        async def work() -> None:
            if at_once:
                await self._save(may_block=False)
            if self._has_unsaved_changes():
                await asyncio.sleep(_IDLE_SECONDS)
                while len(self._saves) >= _MAX_SAVES:
                    await asyncio.wait(self._saves, return_when=asyncio.FIRST_COMPLETED)
                await self._save(may_block=True)

        if self._enabled and (self._scheduled is None or self._scheduled.done()):
            self._scheduled = asyncio.create_task(work())

    async def _stop_starting_saves(self) -> None:
        """Return once no save will freeze the kernel any more."""
        if (saving := self._saving_before_turn) is not None:
            await asyncio.wait([saving])
            self._saving_before_turn = None
            saving.result()
        await self._cancel_scheduled_save()

    async def _cancel_scheduled_save(self) -> None:
        """Let a save that is starting finish its start, and cancel one that still waits."""
        scheduled, self._scheduled = self._scheduled, None
        if scheduled is not None and not scheduled.done():
            await asyncio.sleep(0)  # One that is due at once takes the lock first.
            async with self._starting:
                scheduled.cancel()

    async def _abandon(self, tasks: list[asyncio.Task[None]]) -> None:
        """Stop waiting for saves. Those that are piped go on by themselves."""
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    def _standing_cells(self) -> dict[str, str]:
        cells = (self.state.notebook.get(name) for name in self._ran)
        return {c.id: c.source_digest for c in cells if c is not None and _stands(c)}

    def _has_unsaved_changes(self) -> bool:
        if not self._enabled or not self.state.kernel.alive:
            return False
        # An undo or a redo changes variables without running a cell.
        return self._saved_cells is None or self._saved_cells != self._standing_cells()

    async def _save(self, *, may_block: bool) -> None:
        """Start a save if anything has changed. The kernel is free again when this returns."""
        if not self._has_unsaved_changes() or (len(self._saves) >= _MAX_SAVES and not may_block):
            return
        from kernel_agent.features.checkpoints import loading, saving

        save = saving.Save(self.state)
        async with self._starting:
            try:
                async with asyncio.timeout(self.state.settings.checkpoint.timeout):
                    if not self._has_pickler:
                        await loading.send_pickler(self.state.kernel)
                        self._has_pickler = True
                    if not await save.start(self._host_fields, may_block=may_block):
                        return
            except (OSError, KernelError) as error:
                self._report(error)
                return
            if not (save.is_forked or self._restored or self._has_explained_no_fork):
                self._has_explained_no_fork = True
                self.state.emit(Notice(messages.NO_FORK))
            self._saved_cells = self._standing_cells()
            task = asyncio.create_task(self._finish(save))
            self._saves[task] = save
            task.add_done_callback(self._saves.pop)

    async def _finish(self, save: "Save") -> None:
        try:
            await save.finish(self._between_cells)
        except (OSError, KernelError, ValueError) as error:
            self._saved_cells = None if self._ran else {}
            self._report(error)

    def _report(self, error: Exception) -> None:
        log.info("No checkpoint", exc_info=error)
        if self.state.kernel.alive and not self._warned:
            self._warned = True
            cause = self.state.secrets.mask(str(error)) or "it took longer than checkpoint.timeout"
            self.state.emit(
                Notice(f"The variables were not saved for a resume: {cause}", "warning")
            )

    def _host_fields(self, ran_here: dict[str, str]) -> dict[str, Any]:
        """The fields of the manifest that the kernel doesn't know."""
        earlier, notebook, current = self._restored, self.state.notebook, self._current_cells()
        restored = earlier.cells if earlier else {}
        ran = restored | ran_here
        cells = {name: digest for name, digest in ran.items() if current.get(name) == digest}
        # A cell that was undone is still there to read, as a raw one. This kernel cannot have
        # taken back one that an earlier kernel ran.
        altered = any(
            name in restored or (cell := notebook.get(name)) is None or _stands(cell)
            for name in ran.keys() - cells.keys()
        )
        steps = [c.id for c in notebook.cells if c.role is Role.CALL and c.id in cells]
        self._saved_at = max(self._saved_at + 1, time.time_ns())
        return {
            "saved_at": self._saved_at,
            "step": steps[-1] if steps else "",
            "notebook": str(notebook.path),
            "origin": self._origin(),
            "cells": cells,
            "undone": [c.id for c in notebook.cells if c.status is CellStatus.UNDONE],
            "altered": altered or bool(earlier and earlier.altered),
            "lost": earlier.lost if earlier else {},
        }
