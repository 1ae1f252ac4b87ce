"""Undo and redo the variables of turns. The kernel does the work, with frozen copies of itself."""

import asyncio
import uuid
from collections.abc import Coroutine, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kernel_agent.errors import KernelAgentError, KernelError
from kernel_agent.events import TurnResult
from kernel_agent.features.undo.history import recorded
from kernel_agent.kernels import calls
from kernel_agent.session.hooks import Hook
from kernel_agent.session.state import SessionState

_KERNEL_GONE = "the kernel that ran the turn is gone, or is not this one"
_TOO_OLD = "its copy was dropped, by undo.max_turns"


@dataclass(frozen=True)
class RestoredVariables:
    """What an undo or a redo did to the variables."""

    restored: tuple[str, ...]
    """Names that were compared with the wanted state and match it, or are unbound again."""
    left: dict[str, str]
    """A reason for each name that was not put back, or could not be checked."""
    unbound: tuple[str, ...] = ()
    """Those of `restored` that no longer exist."""


async def undo(
    state: SessionState,
    turn_ids: Sequence[str],
    *,
    names: Iterable[str] = (),
    wrote_files: bool = True,
    files_in_use: bool = False,
) -> RestoredVariables:
    """Put back the variables and the working folder from before these turns, given latest first.

    `names` are those in the cells' records. They are reported if the kernel lacks a turn.
    Raises if the connection is lost, since it is then unknown what the kernel did.
    """
    return await _restore(state, turn_ids, names, wrote_files, files_in_use, is_redo=False)


async def redo(
    state: SessionState,
    turn_ids: Sequence[str],
    *,
    names: Iterable[str] = (),
    wrote_files: bool = True,
    files_in_use: bool = False,
) -> RestoredVariables:
    """Bring back what `undo` took back, given the same arguments."""
    return await _restore(state, turn_ids, names, wrote_files, files_in_use, is_redo=True)


async def _restore(
    state: SessionState,
    turn_ids: Sequence[str],
    names: Iterable[str],
    wrote_files: bool,
    files_in_use: bool,
    *,
    is_redo: bool,
) -> RestoredVariables:
    if not (state.kernel.alive and state.kernel.token):
        return RestoredVariables((), dict.fromkeys(names, _KERNEL_GONE))
    try:
        done = await state.kernel.call(
            calls.restore_variables,
            turns=list(turn_ids),
            redo=is_redo,
            wrote_files=wrote_files,
            files_in_use=files_in_use,
            request=uuid.uuid4().hex,
        )
    except KernelAgentError as error:
        if state.kernel.is_out_of_reach:
            raise
        return RestoredVariables((), dict.fromkeys(names, str(error).rstrip(".")))
    state.kernel_cwd = done["cwd"] or state.kernel_cwd
    # What an unknown turn did to a name stands, whatever the known turns did to it.
    unknown = _names_of(state, done["unknown"]) & set(names)
    left = dict.fromkeys(unknown, _TOO_OLD if done["is_too_old"] else _KERNEL_GONE) | done["left"]
    restored = tuple(name for name in done["restored"] if name not in left)
    return RestoredVariables(restored, left, tuple(n for n in done["unbound"] if n not in left))


def _names_of(state: SessionState, turn_ids: Sequence[str]) -> set[str]:
    cells = (cell for cell in state.notebook.cells if cell.meta.turn in turn_ids)
    keys = ("bound", "changed", "may_have_changed", "deleted")
    return {name for cell in cells for name in recorded(cell, *keys)}


class Freezing(Hook):
    """Has the kernel freeze its copies while it is idle: as the model answers, and after a turn.

    If a call comes too late or fails, the kernel makes the copy when it is first needed.
    """

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._is_prepared = False
        self._tasks: set[asyncio.Task[None]] = set()

    async def before_request(self) -> None:
        if not self._is_prepared and self.state.settings.undo.enabled:
            self._is_prepared = True
            self._start(self._prepare())

    async def _prepare(self) -> None:
        with suppress(KernelError):
            await self.state.kernel.call(calls.prepare_turn)

    async def after_turn(self, result: TurnResult) -> TurnResult:
        if self._is_prepared and self.state.kernel.alive:
            self._start(self._end_turn())
        self._is_prepared = False
        return result

    async def _end_turn(self) -> None:
        with suppress(KernelError):
            max_memory = self.state.settings.undo.max_memory
            await self.state.kernel.call(calls.end_turn, max_memory=max_memory)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def on_close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
