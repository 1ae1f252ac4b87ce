"""Have the agent answer a run: from the start, or from where its notebook stops."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernel_agent.events import CellStatus, ExitReason
from kernel_agent.notebook.cells import Cell
from kernel_agent.service.frameworks import Framework
from kernel_agent.service.store.base import Row
from kernel_agent.service.store.chats import as_text
from kernel_agent.service.store.tables import COMPLETED, FAILED
from kernel_agent.session import transcript
from kernel_agent.session.cells import run_own_cell
from kernel_agent.session.hooks import CellRun, Hook
from kernel_agent.session.loop import Turn
from kernel_agent.session.state import SessionState

Outcome = dict[str, Any]
"""How a run ended, as columns of the store."""
_NOT_RUN_AGAIN = (
    "The agent was cut off while it ran, so its outcome is unknown. It was not run again, since "
    "it may have done some of its work. Check, then post a new run."
)


def failure(error: str) -> Outcome:
    return {"status": FAILED, "error": error, "exit_reason": ExitReason.FAILED.value}


def _first_cell(state: SessionState, run: Row) -> Cell | None:
    """The cell with which the run began, if an attempt got that far."""
    return next((c for c in reversed(state.notebook.cells) if c.meta.run == run["id"]), None)


class _ResumedTurn(Turn):
    """A turn that an earlier attempt began, so its prompt is in the notebook already."""

    async def _begin(self) -> None:
        state = self._state
        await transcript.begin(state)
        for hook in state.hooks:
            await hook.before_turn(self._prompt)
        state.tell(Path(__file__).with_name("resumed.md").read_text(encoding="utf-8").strip())


async def by_model(state: SessionState, run: Row) -> Outcome | None:
    """Answer the run with our own agent. Returns None if it was interrupted."""
    prompt = as_text(run["input"])
    if run["params"]:
        prompt += f"\n\nParameters: {json.dumps(run['params'], ensure_ascii=False)}"
    turn_class = _ResumedTurn if _first_cell(state, run) else Turn
    result = await turn_class(state, prompt).run()
    reason = result.exit_reason
    if reason is ExitReason.INTERRUPTED:
        return None
    outcome = {"status": COMPLETED, "result_text": result.output, "usage": asdict(result.usage)}
    if reason not in (ExitReason.ANSWERED, ExitReason.SUBMITTED):
        outcome |= failure(result.error or f"The run stopped at its budget ({reason.value}).")
    return outcome | {"exit_reason": reason.value}


class _KeepAnswer(Hook):
    """Saves the answer in the cell's metadata, so that both are stored in one write."""

    async def after_cell(self, run: CellRun) -> None:
        run.cell.note(answer=self.state.submitted)


async def by_framework(state: SessionState, run: Row, framework: Framework) -> Outcome | None:
    """Answer the run with another framework's agent, as one cell that never runs twice.

    Returns None if it was interrupted.
    """
    transcript.close_unfinished(state, "the session was cut off first")
    cell = _first_cell(state, run)
    if cell is None or cell.status is CellStatus.SKIPPED:
        state.submitted = None
        state.hooks.insert(0, keeper := _KeepAnswer(state))
        try:
            result = await run_own_cell(state, framework.cell(run["input"], run["params"]), None)
        finally:
            state.hooks.remove(keeper)
        if result.status is CellStatus.INTERRUPTED:
            return None
        cell = state.notebook.get(result.cell_id)
    assert cell is not None
    if cell.status is CellStatus.OK:
        answer = cell.meta.answer or ""
        return {
            "status": COMPLETED,
            "result_text": answer,
            "exit_reason": ExitReason.ANSWERED.value,
        }
    if cell.status in (CellStatus.UNKNOWN, CellStatus.INTERRUPTED):
        return failure(_NOT_RUN_AGAIN)
    if cell.status is CellStatus.TIMEOUT:
        return failure("The agent took longer than kernel.cell_timeout, and was interrupted.")
    errors = [f"{out['ename']}: {out['evalue']}" for out in cell.outputs if "ename" in out]
    return failure(errors[-1] if errors else str(cell.outputs[-1]["text"]).strip("[]\n"))
