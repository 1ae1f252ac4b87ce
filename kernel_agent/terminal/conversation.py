"""What the person's messages, cells and commands do, one after another, on any screen."""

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
from kernel_agent.events import ExitReason, Question
from kernel_agent.session.commands import Choice, Outcome
from kernel_agent.session.dispatch import registry, run_command, split_line
from kernel_agent.session.state import SessionState
from kernel_agent.terminal import first_run, messages, notify
from kernel_agent.terminal.lab import Lab
from kernel_agent.terminal.own_commands import OwnCommands
from kernel_agent.terminal.rendering.renderer import TextRenderer
from kernel_agent.terminal.rendering.transcript import THINKING, Transcript
from kernel_agent.terminal.screen import APPROVALS, Ask, Screen

log = logging.getLogger(__name__)


class Conversation:
    def __init__(self, session: AsyncSession, screen: Screen, renderer: TextRenderer) -> None:
        self.screen, self.renderer, self.lab = screen, renderer, Lab()
        self.images: list[Path] = []
        """Attached to the next message."""
        self.waiting: deque[str] = deque()
        """Typed while the session was busy with something that it could not join."""
        self.began: float | None = None
        """When the work in hand began."""
        self.changes = 0
        """Counts the moments at which the status, files or variables may have changed."""
        self.failed = False
        self.idle, self.over = asyncio.Event(), asyncio.Event()
        self._wake = asyncio.Event()
        self._asking = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._in_turn = self._echoed = self._stopping = False
        self._steered: list[str] = []
        self._reported: str | None = None
        self._printed = ""
        """By the last cell. A command that ran it may return the same words."""
        self._adopt(session)

    def _adopt(self, session: AsyncSession) -> None:
        self.session = session
        self.state: SessionState = state_of(session)
        self.renderer.mask = self.state.secrets.mask
        self.transcript = Transcript(self.state, self.renderer, self.screen.write)
        self.state.responder = self._answer if self.screen.attended else None
        self.state.hooks.append(OwnCommands(self.state, self))
        self.changes += 1

    async def serve(self) -> None:
        """Do what is submitted, in order, for as long as this runs."""
        if self.screen.attended:
            self.transcript.show([self.renderer.paint(f"kernel-agent {__version__}", "bold")])
            self.transcript.note(messages.HINT, gap=False)
        self._greet()
        if self.screen.attended and first_run.is_needed(self.state.settings):
            await self._guarded(self._command("/setup"))
        while True:
            if not self.waiting:
                self.idle.set()
                self._wake.clear()
                await self._wake.wait()
            elif self.session.busy:  # With a plugin's work, whose end need not be an event.
                await asyncio.sleep(0.05)
            else:
                self.began, self.transcript.activity = time.monotonic(), THINKING
                await self._guarded(self._perform(self.waiting.popleft()))
                if not self._in_turn:
                    self.began = None

    def _greet(self) -> None:
        if self.state.notebook.cells and self.screen.attended:
            resumed = Text("Continuing {0}", zh="继续会话 {0}")
            self.transcript.note(resumed.format(messages.short(self.session.path)))
            self.transcript.recap()
        self.session.subscribe(self._on_event)
        if self.screen.attended:
            self._spawn(self.state.kernel_started())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(self._guarded(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        """No failure ends the conversation, since the kernel's variables would go with it."""
        try:
            await work
        except Exception as error:
            self.failed, text = True, str(error)
            if not isinstance(error, KernelAgentError):
                log.exception("A fault in the terminal's work")
                text = f"{type(error).__name__}: {error}\n{logs.log_file()}"
            if text == "Interrupted.":
                self.transcript.note(Text(text, zh="已中断。"), "yellow")
            elif self.state.secrets.mask(text) != self._reported:
                self.transcript.error(text)
            self._reported = None
        self.changes += 1
        self.screen.refresh()

    def submit(self, text: str) -> None:
        if not (text := text.strip()):
            return None
        if messages.is_command(text):
            command = registry(self.state).get(split_line(text)[0])
            if self.began is not None and command is not None and command.while_busy:
                return self._spawn(self._command_aside(text))
        elif self._in_turn and not self._stopping and self._is_words(text):
            self._steered.append(text)
            return self.session.steer(text)
        return self._queue(text)

    def _is_words(self, text: str) -> bool:
        return messages.cell_code(text) is None and not self._images_of(text)

    def _queue(self, text: str) -> None:
        self.waiting.append(text)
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
            if self._echoed and self._in_turn:  # It failed before it could be a turn.
                self._end_turn(ExitReason.FAILED)

    async def _command(self, line: str) -> None:
        self._printed = ""
        outcome = await self.session.command(line)
        while outcome.choices and self.screen.attended:
            if (value := await self.ask(outcome.text, Ask("pick", outcome.choices))) is None:
                return
            outcome = await self.session.command(f"/{split_line(line)[0]} {value}")
        self._tell(outcome)
        if outcome.switch_to or outcome.new_session:
            await self._switch(outcome.switch_to)
        if outcome.prompt:
            await self._turn(outcome.prompt, self.images)

    async def _command_aside(self, line: str) -> None:
        self.transcript.echo(messages.without_secrets(line))
        outcome = await run_command(self.state, line)
        self._printed = ""
        self._tell(outcome)
        if outcome.prompt:
            self.submit(outcome.prompt)

    def _tell(self, outcome: Outcome) -> None:
        choices = [f"{choice.value}  {choice.label}" for choice in outcome.choices]
        text = "\n".join(filter(None, [outcome.text, *choices]))
        if text and text != self._printed:
            self.transcript.report(text)
        if outcome.exit:
            self.over.set()

    async def _switch(self, path: Path | None) -> None:
        """The old session stays until the new one is open, so a failure loses nothing."""
        old, state = self.session, self.state
        new = AsyncSession(path, **inherited(state))
        await new.__aenter__()
        self._adopt(new)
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
                self.began = time.monotonic()
            self._in_turn = True
        self.transcript.on_event(event)
        if isinstance(event, events.CellFinished):
            self._printed = event.result.text
        if isinstance(event, events.ReplyFinished | events.CellFinished | events.TurnFinished):
            self.changes += 1
        if isinstance(event, events.TurnFinished):
            self._reported = event.result.error if self._echoed else None
            if event.result.exit_reason is not ExitReason.INTERRUPTED:
                self._ring(Text("The turn has ended.", zh="本轮已结束。"))
            self._end_turn(event.result.exit_reason)
        self.screen.refresh()

    def _end_turn(self, reason: ExitReason) -> None:
        """What was typed too late starts the next turn or, after a stop, goes back to be edited."""
        late = "\n".join(self.state.steering)
        self.state.steering.clear()
        self._steered.clear()
        self._in_turn = self._echoed = self._stopping = False
        self.began = None
        if late and reason in (ExitReason.ANSWERED, ExitReason.SUBMITTED):
            self._queue(late)
            self.waiting.rotate(1)
        elif late:
            self.screen.give_back(late)

    def _ring(self, text: str) -> None:
        limit = self.state.settings.terminal.notify_after
        if self.renderer.styled and limit and self.began and time.monotonic() - self.began >= limit:
            self.screen.write(notify.sequence(self.transcript.say(text)))

    async def ask(self, text: str, ask: Ask) -> str | None:
        async with self._asking:
            style = ""
            if ask.kind == "approval":  # It may open with a whole plan.
                matter, _, text = text.strip().rpartition("\n\n")
                self.transcript.prose(matter)
                style = "bold yellow"
            if text.strip():
                self.transcript.note(self.transcript.say(text).rstrip(), style)
            return await self.screen.ask(ask)

    async def _answer(self, question: Question) -> str | None:
        self._ring(Text("There is a question for you.", zh="有问题需要你回答。"))
        if question.code.strip() not in ("", self.transcript.code.strip()):
            self.transcript.show(self.renderer.code(question.code))
        if question.kind != "approval":
            choices = [Choice(choice) for choice in question.choices]
            return await self.ask(question.text, Ask(question.kind, choices))
        offered = [c for c in APPROVALS if c.value in question.choices] or APPROVALS
        answer = await self.ask(question.text, Ask("approval", offered)) or "deny"
        if answer in (choice.value for choice in offered):
            return answer
        self.submit(answer)
        return "deny"

    def interrupt(self) -> bool:
        """Stop the work in hand and what waits behind it. Returns whether there was any."""
        had_work = self.session.busy or bool(self.waiting)
        self.session.interrupt()
        self._stopping = self._in_turn
        while self.waiting:
            text = self.waiting.pop()
            if messages.is_command(text) or messages.cell_code(text) is not None:
                dropped = Text("Not run: {0}", zh="未运行：{0}")
                self.transcript.note(dropped.format(messages.without_secrets(text)))
            else:
                self.screen.give_back(text)
        return had_work

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await self.lab.close()
        finally:
            await self.session.close()
        if self.screen.attended and self.session.path.exists():
            again = Text("To continue: {0}", zh="继续此会话：{0}")
            with suppress(OSError):  # The window has gone.
                line = self.transcript.say(again.format(messages.resume(self.session.path)))
                self.transcript.show([self.renderer.paint(self.renderer.safe(line), "dim")])
