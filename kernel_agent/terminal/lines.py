"""The plain screen, for a dumb terminal or a pipe: lines in, lines out, and no escapes."""

import asyncio
import os
import signal
import sys
from contextlib import nullcontext

from kernel_agent.api.blocking import in_thread
from kernel_agent.config.language import Text
from kernel_agent.errors import ConfigError
from kernel_agent.runtime.system import preserve_terminal
from kernel_agent.terminal.conversation import Conversation
from kernel_agent.terminal.rendering.results import INDENT
from kernel_agent.terminal.screen import APPROVAL_WORDS, Ask


class LineScreen:
    """A `Screen` that reads standard input line by line, and prints plain text."""

    def __init__(self) -> None:
        self.interactive = sys.stdin.isatty()
        self._answer: asyncio.Future[str] | None = None
        self._prompted = False

    def attach(self, conversation: Conversation) -> None:
        self._conversation = conversation

    async def run(self) -> None:
        conversation, loop = self._conversation, asyncio.get_running_loop()
        if self.interactive:
            signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(self._interrupt))
        # Unbuffered, since a thread that holds a buffer's lock would block our exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as source:
            while True:
                if not self.interactive:
                    await conversation.idle.wait()  # Piped lines run one by one.
                if not (data := await in_thread(source.readline)):
                    return
                self._prompted = False
                try:
                    line = data.decode("utf-8-sig", "replace" if self.interactive else "strict")
                except UnicodeDecodeError:
                    raise ConfigError("Standard input is not UTF-8. Convert it first.") from None
                if self._answer is not None and not self._answer.done():
                    self._answer.set_result(line.rstrip("\r\n"))
                else:
                    conversation.submit(line)
                    self.refresh()

    def _interrupt(self) -> None:
        if not self._conversation.interrupt():
            if self._answer is not None and not self._answer.done():
                self._answer.set_result("")
            else:
                self._conversation.transcript.note(Text("Ctrl-D leaves.", zh="按 Ctrl-D 退出。"))

    def write(self, text: str) -> None:
        self._prompted = False
        try:
            print(text, end="", flush=True)
        except OSError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self._conversation.finished.set()
        self.refresh()

    def refresh(self) -> None:
        if self.interactive:
            asyncio.get_running_loop().call_soon(self._prompt)

    def _prompt(self) -> None:
        conversation = self._conversation
        if conversation.idle.is_set() and not (
            self._prompted or conversation.started_at or conversation.finished.is_set()
        ):
            self.write("\n> ")
            self._prompted = True

    async def ask(self, ask: Ask) -> str | None:
        transcript, renderer = self._conversation.transcript, self._conversation.renderer
        if output := transcript.take_output():
            transcript.show(renderer.text(output, lead=INDENT), gap=False)
        numbered = {str(number): choice for number, choice in enumerate(ask.choices, 1)}
        for number, choice in numbered.items():
            lead = "  " if ask.kind == "approval" else f"{number:>3} "
            label = transcript.translate(choice.label) or choice.value
            transcript.show(renderer.text(label, lead=lead), gap=False)
        self._answer = asyncio.get_running_loop().create_future()
        with preserve_terminal(echo=False) if ask.kind == "password" else nullcontext():
            self.write("? ")
            typed = await self._answer
        if ask.kind == "approval":
            return APPROVAL_WORDS.get(typed.strip().lower(), typed)
        if any(typed == choice.value for choice in ask.choices):
            return typed
        if choice_by_number := numbered.get(typed.strip()):
            return choice_by_number.value
        return None if ask.kind == "pick" else typed

    def return_unsent(self, text: str) -> None:
        self._conversation.transcript.note(Text("Not sent: {0}", zh="未发送：{0}").format(text))
