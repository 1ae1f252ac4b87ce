"""The text being typed, the menu under it, and the question that it may be answering."""

import asyncio

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from kernel_agent.session.dispatch import registry, split_line
from kernel_agent.terminal.conversation import Conversation
from kernel_agent.terminal.editing.history import History
from kernel_agent.terminal.editing.suggestions import Row, Suggestions, matching
from kernel_agent.terminal.screen import APPROVAL_WORDS, Ask


class Draft:
    """The editor's state, and the actions that its keys perform."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self.rows: list[Row] = []
        self.chosen = 0
        """The index of the row that Enter takes, or -1 for none."""
        self.asking: Ask | None = None
        self._answer: asyncio.Future[str | None] | None = None
        self._saved_message: Document | None = None
        self._replaces = 0
        """How many characters before the cursor a completion replaces."""
        self._dismissed: Document | None = None
        self._suggestions = Suggestions(conversation, self._on_loaded)
        self.buffer = Buffer(
            history=History(lambda: conversation.state),
            tempfile_suffix=".md",
            on_text_changed=lambda _: self.update(),
            on_cursor_position_changed=lambda _: self.update(),
        )

    def update(self, *, asked: bool = False) -> None:
        """Rebuild the menu for the current text. `asked` means that Tab was pressed."""
        document, self.chosen = self.buffer.document, 0
        if self.asking is not None:
            self._update_choices(self.asking, document.text)
        elif (document == self._dismissed and not asked) or document.current_char.strip():
            self.rows = []
        else:
            self._replaces, self.rows = self._suggestions.at(
                document.text_before_cursor, asked=asked
            )

    def _update_choices(self, ask: Ask, typed: str) -> None:
        translate = self._conversation.transcript.translate
        self.rows = [
            Row(choice.value, translate(choice.label) or choice.value) for choice in ask.choices
        ]
        if ask.kind == "pick":
            self.rows = matching(self.rows, typed)
        elif ask.kind == "approval":
            # A stray Enter denies, and so do words that merely begin with y or a.
            self._choose(APPROVAL_WORDS.get(typed.strip().lower() or "n"))
        elif typed:
            self._choose("")  # Typed text is the answer, in place of an offered choice.

    def _choose(self, value: str | None) -> None:
        self.chosen = next((n for n, row in enumerate(self.rows) if row.value == value), -1)

    def _on_loaded(self) -> None:
        if self.asking is None and self.chosen == 0:
            self.update()
            self._conversation.screen.refresh()

    def move(self, by: int) -> None:
        """Move through the menu if there is one, else through the lines and then the history."""
        if self.rows:
            self.chosen = (self.chosen + by) % len(self.rows)
        elif self.asking is None:
            if by < 0:
                self.buffer.auto_up()
            else:
                self.buffer.auto_down()
            self.dismiss()

    def dismiss(self) -> None:
        self._dismissed, self.rows = self.buffer.document, []

    def complete(self) -> None:
        """Handle Tab: insert the chosen row, open the menu, or indent."""
        if self.asking is not None:
            return self.move(1)
        if not self.rows:
            self.update(asked=True)
            if not self.rows and not self.buffer.document.current_line_before_cursor.strip():
                self.buffer.insert_text("    ")
            if len(self.rows) != 1:
                return None
        value, replaces = self.rows[self.chosen].value, self._replaces
        self.buffer.delete_before_cursor(replaces)
        return self.buffer.insert_text(value)

    def send(self) -> None:
        """Handle Enter: answer the question, take the chosen row, or submit the text."""
        row = self.rows[self.chosen] if self.rows and self.chosen >= 0 else None
        if self.asking is not None:
            if row or self.asking.kind != "pick":
                self.answer(row.value if row else self.buffer.text)
            return
        if row and not self.buffer.document.text_before_cursor.endswith(row.value.rstrip()):
            self.complete()
            command = registry(self._conversation.state).get(split_line(row.value)[0])
            needs_argument = command and command.usage and not command.usage.startswith("[")
            if not row.value.startswith("/") or not command or needs_argument:
                return  # There is more to type.
        text = self.buffer.text
        self.buffer.reset(append_to_history=bool(text.strip()))
        self.update()
        self._conversation.submit(text)

    def answer(self, value: str | None) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_result(value)
            if value is not None:
                self.buffer.reset()
            self._end_question()

    async def ask(self, ask: Ask) -> str | None:
        """Wait for the answer to a question.

        A half-typed message is saved until then. At an approval it stays in the editor, since it
        may be the reason for a denial.
        """
        if ask.kind != "approval":
            self._saved_message = self.buffer.document
            self.buffer.reset()
        self.asking, self._answer = ask, asyncio.get_running_loop().create_future()
        self.update()
        self._conversation.screen.refresh()
        try:
            return await self._answer
        finally:
            self._end_question()

    def _end_question(self) -> None:
        if self._saved_message is not None:
            self.buffer.reset(self._saved_message)  # This also clears any password from undo.
        self.asking = self._saved_message = None
        self.update()

    def return_unsent(self, text: str) -> None:
        typed = self._saved_message or self.buffer.document
        document = Document("\n".join(filter(None, (text, typed.text))))
        if self._saved_message is not None:
            self._saved_message = document
        else:
            self.buffer.document = document
            self.dismiss()
