"""Run the user's messages, cells and commands one after another, on any screen."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_agent import __version__, events
from kernel_agent.api.asynchronous import AsyncSession
from kernel_agent.api.internals import state_of
from kernel_agent.api.opening import inherited
from kernel_agent.config import logs
from kernel_agent.config.language import Text
from kernel_agent.errors import KernelAgentError
from kernel_agent.events import CellStatus, ExitReason, Question
from kernel_agent.kernels import calls
from kernel_agent.session.commands import Choice, Outcome
from kernel_agent.session.dispatch import registry, run_command, split_line
from kernel_agent.session.state import SessionState
from kernel_agent.terminal import first_run, messages, notify
from kernel_agent.terminal.commands import TerminalCommands
from kernel_agent.terminal.lab import LabServer
from kernel_agent.terminal.plain_text import link, short_path
from kernel_agent.terminal.rendering.renderer import TextRenderer
from kernel_agent.terminal.rendering.transcript import THINKING, Transcript
from kernel_agent.terminal.screen import APPROVALS, Ask, Screen

log = logging.getLogger(__name__)


class Conversation:
    """Connects a session to a screen: queues the input, and shows the events and questions."""

    def __init__(self, session: AsyncSession, screen: Screen, renderer: TextRenderer) -> None:
        self.screen, self.renderer, self.lab = screen, renderer, LabServer()
        self.images: list[Path] = []
        """Attached to the next message."""
        self.queue: deque[str] = deque()
        """Input that waits for the session to be free."""
        self.started_at: float | None = None
        """When the running turn, cell or command started. None while idle."""
        self.revision = 0
        """Goes up whenever the status, the files or the variables may have changed."""
        self.failed = False
        self.idle, self.finished = asyncio.Event(), asyncio.Event()
        self._wake = asyncio.Event()
        self._asking = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._in_turn = self._stopping = False
        self._echoed = False
        """Whether the turn's prompt was typed here and shown. A plugin's prompt was not."""
        self._steered: list[str] = []
        """Messages typed during the turn. Each is shown when the model reads it."""
        self._shown_error: str | None = None
        """The error that ended the turn. It is also raised, and must not be shown twice."""
        self._last_cell_output = ""
        """A command that ran the cell may return the same text, which is shown only once."""
        self._use_session(session)

    def _use_session(self, session: AsyncSession) -> None:
        self.session = session
        self.state: SessionState = state_of(session)
        self.renderer.mask = self.state.secrets.mask
        self.transcript = Transcript(self.state, self.renderer, self.screen.write)
        self.state.responder = self._answer if self.screen.interactive else None
        self.state.hooks.append(TerminalCommands(self.state, self))
        self.revision += 1

    async def serve(self) -> None:
        """Run the queued input in order, until cancelled."""
        if self.screen.interactive:
            self.transcript.show([self.renderer.paint(f"kernel-agent {__version__}", "bold")])
            self.transcript.note(messages.HINT, gap=False)
        self._greet()
        if self.screen.interactive and first_run.is_needed(self.state.settings):
            await self._reporting_errors(self._command("/setup"))
        while True:
            if not self.queue:
                self.idle.set()
                self._wake.clear()
                await self._wake.wait()
            elif self.session.busy:  # A plugin is working, and may finish without an event.
                await asyncio.sleep(0.05)
            else:
                self.started_at, self.transcript.activity = time.monotonic(), THINKING
                await self._reporting_errors(self._perform(self.queue.popleft()))
                if not self._in_turn:
                    self.started_at = None

    def _greet(self) -> None:
        if self.state.notebook.cells and self.screen.interactive:
            resumed = Text("Continuing {0}", zh="继续会话 {0}")
            self.transcript.note(resumed.format(short_path(self.session.path)))
            self.transcript.recap()
        self.session.subscribe(self._on_event)
        if self.screen.interactive:
            self._spawn(self.state.kernel_started())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(self._reporting_errors(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _reporting_errors(self, work: Coroutine[Any, Any, None]) -> None:
        """Run the work, and show its error if it fails.

        No error ends the conversation, because the kernel's variables would be lost.
        """
        try:
            await work
        except Exception as error:
            self.failed, text = True, str(error)
            if not isinstance(error, KernelAgentError):
                log.exception("A fault in the terminal's work")
                text = f"{type(error).__name__}: {error}\n{logs.log_file()}"
            if text == "Interrupted.":
                self.transcript.note(Text(text, zh="已中断。"), "yellow")
            elif self.state.secrets.mask(text) != self._shown_error:
                self.transcript.error(text)
            self._shown_error = None
        self.revision += 1
        self.screen.refresh()

    def submit(self, text: str) -> None:
        """Queue typed input, or handle it at once if it can run during the current turn."""
        if not (text := text.strip()):
            return None
        if messages.is_command(text):
            command = registry(self.state).get(split_line(text)[0])
            if self.started_at is not None and command is not None and command.while_busy:
                return self._spawn(self._command_while_busy(text))
        elif self._in_turn and not self._stopping and self._is_plain_message(text):
            self._steered.append(text)
            return self.session.steer(text)
        return self._enqueue(text)

    def _is_plain_message(self, text: str) -> bool:
        return messages.cell_code(text) is None and not self._images_of(text)

    def _enqueue(self, text: str) -> None:
        self.queue.append(text)
        self.idle.clear()
        self._wake.set()

    def _images_of(self, text: str) -> list[Path]:
        return list(dict.fromkeys([*self.images, *messages.named_images(text, self.state.cwd)]))

    async def _perform(self, text: str) -> None:
        if messages.is_command(text):
            self.transcript.activity = Text("Working", zh="处理中")
            self.transcript.echo(messages.without_secrets(text))
            await self._command(text)
        elif (code := messages.cell_code(text)) is None:
            self.transcript.echo(text)
            await self._turn(text, self._images_of(text))
        elif code:
            await self.session.run(code)
            if note := messages.lost_with_shell(text):
                self.transcript.note(note, "yellow")

    async def _turn(self, prompt: str, images: list[Path]) -> None:
        self.images, self.transcript.activity = [], THINKING
        for image in images:
            self.transcript.note(
                Text("  + image {0}", zh="  + 图片 {0}").format(image.name), gap=False
            )
        self._in_turn = self._echoed = True
        try:
            await self.session.ask(prompt, images=images)
        finally:
            if self._echoed and self._in_turn:  # It failed before the turn started.
                self._end_turn(ExitReason.FAILED)

    async def _command(self, line: str) -> None:
        self._last_cell_output = ""
        outcome = await self.session.command(line)
        while outcome.choices and self.screen.interactive:
            if (value := await self.ask(outcome.text, Ask("pick", outcome.choices))) is None:
                return
            outcome = await self.session.command(f"/{split_line(line)[0]} {value}")
        self._show_outcome(outcome)
        if outcome.switch_to or outcome.new_session:
            await self._switch(outcome.switch_to)
        if outcome.prompt:
            await self._turn(outcome.prompt, self.images)

    async def _command_while_busy(self, line: str) -> None:
        self.transcript.echo(messages.without_secrets(line))
        outcome = await run_command(self.state, line)
        self._last_cell_output = ""
        self._show_outcome(outcome)
        if outcome.prompt:
            self.submit(outcome.prompt)

    def _show_outcome(self, outcome: Outcome) -> None:
        choices = [f"{choice.value}  {choice.label}" for choice in outcome.choices]
        text = "\n".join(filter(None, [outcome.text, *choices]))
        if text and text != self._last_cell_output:
            self.transcript.report(text)
        if outcome.saved and self.renderer.styled:
            self.transcript.show([link(outcome.saved)], gap=False)
        if outcome.exit:
            self.finished.set()

    async def _switch(self, path: Path | None) -> None:
        """Move to the session at `path`, or to a new one.

        The old session stays until the new one is open, so a failure loses nothing.
        """
        old, state = self.session, self.state
        new = AsyncSession(path, **inherited(state))
        await new.__aenter__()
        self._use_session(new)
        await old.close()
        if path is None:
            self.transcript.note(Text("This is a new session.", zh="已开始新会话。"))
        self._greet()

    def _on_event(self, event: events.Event) -> None:
        while len(self._steered) > len(self.state.steering):
            self.transcript.echo(self._steered.pop(0))
        if isinstance(event, events.TurnStarted):
            if not self._echoed:
                self.transcript.echo(event.prompt)
                self.started_at = time.monotonic()
            self._in_turn = True
        self.transcript.on_event(event)
        if isinstance(event, events.CellFinished):
            self._last_cell_output = event.result.text
        if isinstance(event, events.ReplyFinished | events.CellFinished | events.TurnFinished):
            self.revision += 1
        if isinstance(event, events.TurnFinished):
            self._shown_error = event.result.error if self._echoed else None
            if event.result.exit_reason is not ExitReason.INTERRUPTED:
                self._notify_if_slow(Text("The turn has ended.", zh="本轮已结束。"))
            self._end_turn(event.result.exit_reason)
        self.screen.refresh()

    def _end_turn(self, reason: ExitReason) -> None:
        """Reset the turn's state, and deal with messages that the model did not read.

        They start the next turn, or return to the editor if this one was stopped.
        """
        unread = "\n".join(self.state.steering)
        self.state.steering.clear()
        self._steered.clear()
        self._in_turn = self._echoed = self._stopping = False
        self.started_at = None
        if unread and reason in (ExitReason.ANSWERED, ExitReason.SUBMITTED):
            self._enqueue(unread)
            self.queue.rotate(1)  # Put it ahead of the other queued input.
        elif unread:
            self.screen.return_unsent(unread)

    def _notify_if_slow(self, text: str) -> None:
        limit = self.state.settings.terminal.notify_after
        if (
            self.renderer.styled
            and limit
            and self.started_at
            and time.monotonic() - self.started_at >= limit
        ):
            self.screen.write(notify.sequence(self.transcript.translate(text)))

    async def ask(self, text: str, ask: Ask) -> str | None:
        """Show a question and wait for its answer, one question at a time."""
        async with self._asking:
            style = ""
            if ask.kind == "approval":  # A whole plan may come before the question.
                preamble, _, text = text.strip().rpartition("\n\n")
                self.transcript.prose(preamble)
                style = "bold yellow"
            if text.strip():
                self.transcript.note(self.transcript.translate(text).rstrip(), style)
            return await self.screen.ask(ask)

    async def _answer(self, question: Question) -> str | None:
        self._notify_if_slow(Text("There is a question for you.", zh="有问题需要你回答。"))
        if question.code.strip() not in ("", self.transcript.code.strip()):
            self.transcript.show(self.renderer.code(question.code))
        if question.kind != "approval":
            choices = [Choice(choice) for choice in question.choices]
            return await self.ask(question.text, Ask(question.kind, choices))
        await self._preview(question.code)
        offered = [c for c in APPROVALS if c.value in question.choices] or APPROVALS
        answer = await self.ask(question.text, Ask("approval", offered)) or "deny"
        if answer in (choice.value for choice in offered):
            return answer
        self.submit(answer)  # Any other text denies the cell, and goes to the model.
        return "deny"

    async def _preview(self, code: str) -> None:
        """Show the file edits of a cell that waits for approval, if it has not begun."""
        waiting = (c for c in self.state.notebook.cells if c.status is CellStatus.PENDING)
        is_running = any(cell.status is CellStatus.RUNNING for cell in self.state.notebook.cells)
        if is_running or not any(cell.source == code for cell in waiting):
            return
        if diff := await self.state.kernel.call(calls.preview_edits, source=code):
            lead = Text("The edits that this cell spells out:", zh="此单元格中写明的修改：")
            self.transcript.note(lead)
            self.transcript.report(diff)

    def interrupt(self) -> bool:
        """Stop the running work and empty the queue. Returns whether there was any work."""
        had_work = self.session.busy or bool(self.queue)
        self.session.interrupt()
        self._stopping = self._in_turn
        while self.queue:
            text = self.queue.pop()
            if messages.is_command(text) or messages.cell_code(text) is not None:
                dropped = Text("Not run: {0}", zh="未运行：{0}")
                self.transcript.note(dropped.format(messages.without_secrets(text)))
            else:
                self.screen.return_unsent(text)
        return had_work

    async def stop_command(self) -> None:
        """Stop a running command, and show its outcome. An undo that has begun is finished."""
        if self.session.busy and not self._in_turn:
            self.interrupt()
            while self.session.busy:
                await asyncio.sleep(0.02)
            with suppress(TimeoutError):  # It may go on to ask a question.
                await asyncio.wait_for(self.idle.wait(), 1)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await self.lab.close()
        finally:
            await self.session.close()
        if self.screen.interactive and self.session.path.exists():
            hint = Text("To continue: {0}", zh="继续此会话：{0}")
            with suppress(OSError):  # The terminal was closed.
                line = self.transcript.translate(
                    hint.format(messages.restore_command(self.session.path))
                )
                self.transcript.show([self.renderer.paint(self.renderer.safe(line), "dim")])
