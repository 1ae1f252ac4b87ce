"""Run one cell to its end, so that no fault loses it or runs it twice."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kernel_agent.errors import KernelError
from kernel_agent.events import CellStatus
from kernel_agent.kernels import calls, protocol
from kernel_agent.kernels.exchange import Exchange, Pending
from kernel_agent.kernels.link import Message

_IDLE_TIMEOUT = 5.0
"""Seconds of silence after a reply, after which its idle status counts as lost."""


@dataclass
class Execution:
    """What is asked of the kernel, and then what came of it."""

    code: str
    timeout: float
    options: dict[str, Any]
    """For `runtime.cell`: the cell's `id`, its `digest`, and the modules that `watch` it."""
    on_output: Callable[[str, dict[str, Any]], None]
    """Gets the type and content of each IOPub message."""
    on_call: Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]
    """Answers a call from `rt`. The cell's clock stops meanwhile."""
    on_timeout: Callable[[], Awaitable[bool]] | None = None
    """True grants the cell its time once more."""

    status: CellStatus = CellStatus.SKIPPED
    """Set even when the run is cancelled."""
    reply: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    """What the watching modules found."""
    lost: str | None = None
    """Why the kernel's state is gone, if it is."""
    gap: bool = False
    """Whether the connection dropped, so that outputs may be missing."""


class CellExecutor:
    """Sends one cell, answers its calls, enforces its timeout and records how it ended."""

    def __init__(self, exchange: Exchange, execution: Execution, grace: float) -> None:
        self._exchange, self._link, self._execution = exchange, exchange.link, execution
        self._grace = grace
        self._stopping: CellStatus | None = None
        self._answers: dict[str, asyncio.Task[dict[str, Any]]] = {}
        self._tasks: list[asyncio.Task[Any]] = []
        self._uncounted_seconds = 0.0
        """Seconds that the cell's clock leaves out."""
        self._was_interrupted = False
        self._never_arrived = False
        self._recovery: asyncio.Task[None] | None = None

    async def to_end(self) -> None:
        """Run the cell. It is sent again only if the kernel is known not to have run it."""
        execution = self._execution
        while True:
            request = protocol.execute_request(execution.code, execution.options, silent=False)
            self._msg_id = request["header"]["msg_id"]
            with self._exchange.expecting(request, self._on_message) as self._pending:
                execution.status = CellStatus.UNKNOWN
                try:
                    await self._link.send("shell", request)
                    await self._watch()
                except asyncio.CancelledError:
                    await self._stop(CellStatus.INTERRUPTED)
                    raise
                finally:
                    self._cancel_tasks()
                    self._conclude()
            if execution.status is not CellStatus.SKIPPED or self._stopping:
                return
            self._never_arrived, self._recovery = False, None

    def _is_over(self) -> bool:
        """Whether there is nothing more to wait for. Starts a recovery if the reply may be lost."""
        pending = self._pending
        silence = time.monotonic() - pending.last_message_at
        # If an interrupt lands in the kernel's own code, no reply is sent.
        unanswered = pending.idle and pending.reply is None and silence >= 1
        if (pending.gap or unanswered) and (self._recovery is None or self._recovery.done()):
            self._recovery = asyncio.create_task(self._recover(pending))
        if pending.gap:
            pending.gap, self._execution.gap = False, True
        # A reply can overtake the last output, so wait for idle too.
        answered = pending.reply is not None and (pending.idle or silence >= _IDLE_TIMEOUT)
        return answered or self._never_arrived or self._exchange.lost is not None

    async def _watch(self) -> None:
        """Wait for the cell to end, and stop it if it runs out of time."""
        pending = self._pending
        while not self._is_over():
            if pending.reply is not None or pending.idle:
                await pending.wait(1)
            elif pending.started is None:
                await pending.wait()  # Queued behind another client's cell.
            elif not all(task.done() for task in self._answers.values()):
                await pending.wait()
            elif (left := self._seconds_left(pending.started)) > 0:
                await pending.wait(left)
            elif await self._is_granted_more_time():
                self._uncounted_seconds = time.monotonic() - pending.started
            else:
                return await self._stop(CellStatus.TIMEOUT)
        return None

    def _seconds_left(self, started: float) -> float:
        return started + self._uncounted_seconds + self._execution.timeout - time.monotonic()

    async def _is_granted_more_time(self) -> bool:
        if self._execution.on_timeout is None:
            return False
        asking = asyncio.ensure_future(self._execution.on_timeout())
        asking.add_done_callback(lambda _: self._pending.wake())
        self._tasks.append(asking)
        while not asking.done() and not self._is_over():
            await self._pending.wait()
        return asking.result() if asking.done() else True

    async def _stop(self, why: CellStatus) -> None:
        """Interrupt the cell. If it won't stop, end the kernel, provided that it is ours."""
        pending = self._pending
        for task in self._answers.values():
            task.cancel()
        deadline, next_try = time.monotonic() + self._grace, 0.0
        self._stopping = self._stopping or why
        try:
            while not self._is_over() and (now := time.monotonic()) < deadline:
                # An interrupt hits whatever the kernel is running, so that must be our cell.
                running = pending.started is not None and pending.reply is None and not pending.idle
                if running and now >= next_try:
                    next_try = now + 2
                    self._was_interrupted = True
                    await self._link.interrupt()
                await pending.wait(0.2)
        finally:
            if not self._is_over() and pending.reply is None and self._link.owned:
                self._exchange.on_lost("it ignored the interrupt, so it was restarted")
                await self._link.disconnect("kill")

    async def _recover(self, pending: Pending) -> None:
        """Ask the kernel what became of a cell whose reply may be lost. It answers once idle."""
        with suppress(KernelError):
            if pending.started is None and self._link.owned:
                pending.started = time.monotonic()
            ending = await self._exchange.call(calls.cell_ending, {"msg_id": self._msg_id})
            if ending is None and pending.reply is None and not pending.idle:
                self._never_arrived = True
            else:
                status = "ok" if ending and ending["ok"] else "error"
                payload = [{"source": protocol.KEY, **(ending or {})}]
                pending.reply = pending.reply or {"status": status, "payload": payload}
                pending.idle = True
        pending.wake()

    def _conclude(self) -> None:
        """Fill in the execution's status, reply and report."""
        execution, exchange, reply = self._execution, self._exchange, self._pending.reply
        execution.reply = reply or {}
        execution.report = protocol.our_payload(execution.reply) or {}
        payloads = execution.reply.get("payload", ())
        exits = any(p.get("source") == "ask_exit" and not p.get("keepkernel") for p in payloads)
        if exits:
            exchange.on_lost("the cell made it exit")
        execution.lost = None if exchange.maybe_alive else exchange.lost
        if self._never_arrived or execution.reply.get("status") == "aborted":
            execution.status = CellStatus.SKIPPED
        elif execution.lost and (reply is None or exits):
            execution.status = self._stopping or CellStatus.DIED
        elif reply is None:
            execution.status = CellStatus.UNKNOWN
        elif reply.get("status") == "ok" and not self._was_interrupted:
            execution.status = CellStatus.OK
        else:
            execution.status = self._stopping or CellStatus.ERROR

    def _on_message(self, message: Message) -> None:
        kind, content = message["header"]["msg_type"], message["content"]
        if kind != "input_request":
            self._execution.on_output(kind, content)
        elif isinstance(call := content.get(protocol.KEY), dict) and not self._stopping:
            # The runtime repeats a call until it has the answer, but it is carried out once.
            if call["id"] not in self._answers:
                self._answers[call["id"]] = asyncio.create_task(self._answer(call))
                self._tasks.append(asyncio.create_task(self._send_answer(call["id"], message)))
            elif self._answers[call["id"]].done():
                self._tasks.append(asyncio.create_task(self._send_answer(call["id"], message)))

    async def _answer(self, call: dict[str, Any]) -> dict[str, Any]:
        started = time.monotonic()
        try:
            return await self._execution.on_call(call["name"], call["arguments"])
        finally:
            self._uncounted_seconds += time.monotonic() - started
            asyncio.get_running_loop().call_soon(self._pending.wake)

    async def _send_answer(self, call_id: str, request: Message) -> None:
        value = json.dumps({"id": call_id, **await self._answers[call_id]})
        await self._link.send(
            "stdin", protocol.message("input_reply", {"value": value}, parent=request)
        )

    def _cancel_tasks(self) -> None:
        for task in (*self._answers.values(), *self._tasks, self._recovery):
            if task is not None:
                task.cancel()
