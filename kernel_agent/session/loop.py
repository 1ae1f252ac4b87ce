"""The turn loop: ask the model, run its cells, and go on until it answers or a budget ends."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from kernel_agent.errors import ContextOverflowError, KernelAgentError, TaskFailedError
from kernel_agent.events import (
    CellStatus,
    ExitReason,
    Notice,
    ReplyFinished,
    TurnFinished,
    TurnResult,
    TurnStarted,
)
from kernel_agent.limits import check_message
from kernel_agent.messages import AssistantMessage, Image, Reply, Usage
from kernel_agent.notebook.cells import Role
from kernel_agent.session import transcript
from kernel_agent.session.cells import run_cell
from kernel_agent.session.deferred import Deferred
from kernel_agent.session.failures import Failures
from kernel_agent.session.state import SessionState

log = logging.getLogger(__name__)


class Turn:
    """One prompt, and all the replies and cells that follow from it."""

    def __init__(self, state: SessionState, prompt: str, images: Sequence[Image] = ()) -> None:
        check_message(len(prompt))
        self._state = state
        self._prompt, self._images = prompt, images
        self._budget = state.new_budget()
        self._deferred = Deferred()
        self._output = ""
        self._refusal: str | None = None
        state.submitted = state.failure = None

    async def run(self) -> TurnResult:
        """Run the turn, and leave the notebook complete however it ends.

        Cancelling this ends the turn as interrupted.
        """
        deadline = asyncio.timeout(None)
        try:
            await self._state.models.prepare()  # A first download is no part of the time budget.
            async with asyncio.timeout(self._budget.limits.max_seconds) as deadline:
                await self._begin()
                reason = await self._work()
        except asyncio.CancelledError:
            reason = ExitReason.INTERRUPTED
        except Exception as error:
            if not (isinstance(error, TimeoutError) and deadline.expired()):
                with suppress(KernelAgentError):
                    await self._finish(ExitReason.FAILED, error)
                raise
            reason = ExitReason.MAX_TIME
        return await self._finish(reason)

    async def _begin(self) -> None:
        state = self._state
        await transcript.begin(state)
        for hook in state.hooks:
            await hook.before_turn(self._prompt)
        cell = transcript.add_prompt(state, self._prompt, self._images)
        state.emit(TurnStarted(cell.text, cell.id, str(state.notebook.path)))

    async def _work(self) -> ExitReason:
        while (limit_reached := self._budget.exhausted()) is None:
            reply = await self._act_on(await self._next_reply())
            if self._state.failure is not None:
                raise TaskFailedError(self._state.failure)
            if self._state.submitted is not None:
                self._output = self._state.submitted
                return ExitReason.SUBMITTED
            if not reply.message.calls and not await self._should_continue(reply):
                return self._refused(reply) if reply.finish == "refusal" else ExitReason.ANSWERED
        return limit_reached

    async def _next_reply(self) -> Reply:
        """Ask the model. After an overflow, ask again if a feature made the request smaller."""
        state = self._state
        while state.steering:
            transcript.add_prompt(state, state.steering.pop(0))
        for hook in state.hooks:
            await hook.before_request()
        while True:
            try:
                reply = await state.complete(state.history.request(), emit=state.emit)
            except ContextOverflowError:
                if not any([await hook.on_overflow() for hook in state.hooks]):
                    raise
            else:
                self._budget.step()
                return reply

    async def _act_on(self, reply: Reply) -> Reply:
        """Record the reply and run its cells. Returns it, or the answer that a cell gave."""
        state = self._state
        head, runs = transcript.add_reply(state, reply)
        self._output = reply.message.text
        text_cell = head.id if head.role is Role.ASSISTANT else None
        state.emit(ReplyFinished(reply.message.text, text_cell, reply.usage))
        for run in runs:
            await run_cell(state, run, self._deferred)
            if run.answer is not None:
                transcript.close_unfinished(state, "an earlier call gave the answer")
                transcript.add_answer(state, run.cell, run.answer)
                self._output = run.answer.text
                return Reply(AssistantMessage(run.answer.text), Usage(), "stop")
            # The later calls assume that the kernel's state is known and that the turn goes on.
            is_over = state.submitted is not None or state.failure is not None
            if run.kernel_lost or run.status is CellStatus.UNKNOWN or is_over:
                transcript.close_unfinished(state, "an earlier call ended the reply")
                break
        return reply

    async def _should_continue(self, reply: Reply) -> bool:
        """Whether there is more to do, although the model has stopped calling."""
        if self._state.steering:
            return True
        for hook in self._state.hooks:
            if nudge := await hook.before_stop(reply):
                self._state.tell(nudge)
                return True
        if reply.finish == "length":
            self._state.emit(Notice("The model was cut off at its output limit.", "warning"))
        return False

    def _refused(self, reply: Reply) -> ExitReason:
        reason = f" ({reply.refusal})" if reply.refusal else ""
        self._refusal = self._state.secrets.mask(f"The model refused{reason}.")
        self._state.emit(Notice(self._refusal, "warning"))
        return ExitReason.REFUSED

    async def _finish(self, reason: ExitReason, error: Exception | None = None) -> TurnResult:
        """Let the features end the turn, save the notebook, and emit `TurnFinished`."""
        state, budget = self._state, self._budget
        transcript.close_unfinished(state, "the turn was stopped first")
        message = self._refusal if error is None else state.secrets.mask(str(error))
        result = TurnResult(self._output, reason, "", budget.steps, budget.usage, message)
        log.info("Turn ended: %s after %d steps %s", reason, budget.steps, message or "")
        failures = Failures(state.emit, state.secrets.mask)
        try:
            with failures.collect("Recording the last cell"):
                await self._deferred.finish(despite_cancel=True)
            for hook in state.hooks:
                with failures.collect(f"Ending the turn in {type(hook).__name__}"):
                    result = await hook.after_turn(result)
        finally:
            with failures.collect("Saving the notebook"):
                state.flush()
            if failures.first is not None:
                message = message or state.secrets.mask(str(failures.first))
                result = replace(result, exit_reason=ExitReason.FAILED, error=message)
            result = replace(result, notebook=str(state.notebook.path))
            state.emit(TurnFinished(result))
        failures.raise_first()
        return result
