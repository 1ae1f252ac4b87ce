"""The full screen: a few live rows at the foot of the terminal's own scrollback."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from prompt_toolkit import ANSI, Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import Input
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import ConditionalProcessor, PasswordProcessor
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import SearchToolbar

from kernel_agent.terminal.conversation import Conversation
from kernel_agent.terminal.editing.draft import Draft
from kernel_agent.terminal.editing.footer import Footer
from kernel_agent.terminal.editing.keys import bindings
from kernel_agent.terminal.screen import Ask

_FRAME_SECONDS, _SPINNER_SECONDS = 0.02, 0.125
# Synchronized output: a terminal that supports it draws all between these as one frame.
_BEGIN_SYNC, _END_SYNC = "\x1b[?2026h", "\x1b[?2026l"


class Editor:
    """A `Screen` built on prompt_toolkit, with a multi-line editor, menus and a status line."""

    interactive = True

    def __init__(self) -> None:
        self._output = create_output()
        if isinstance(self._output, Vt100_Output):
            # Asking for the cursor's position costs a round trip at every print, and is not needed.
            self._output.enable_cpr = False
        self._unwritten: list[str] = []
        self._app: Application[None] | None = None
        self._spinner_timer: asyncio.TimerHandle | None = None
        self._flash, self._in_sync = "", False
        self._above: list[str] = []
        self._below: list[str] = []

    def attach(self, conversation: Conversation) -> None:
        self._conversation, self._footer = conversation, Footer(conversation)
        self._draft = draft = Draft(conversation)
        search = SearchToolbar(ignore_case=True)
        is_secret = Condition(lambda: bool(draft.asking and draft.asking.kind == "password"))
        hidden = ConditionalProcessor(PasswordProcessor(), is_secret)
        text = Window(
            BufferControl(
                draft.buffer, [hidden], search_buffer_control=search.control, preview_search=True
            ),
            height=lambda: Dimension(min=1, max=max(1, self._output.get_size().rows // 3)),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=self._prefix,
        )
        parts: list[AnyContainer] = [
            _rows(lambda: self._above),
            text,
            search,
            _rows(lambda: self._below),
        ]
        self._app = app = Application(
            Layout(HSplit(parts, align=VerticalAlign.TOP), focused_element=text),
            key_bindings=bindings(conversation, draft, self._set_flash),
            output=self._output,
            erase_when_done=True,
            min_redraw_interval=_FRAME_SECONDS,
            before_render=self._before_frame,
            after_render=self._after_frame,
        )
        app.ttimeoutlen, app.timeoutlen = 0.05, 0.5
        app.key_processor.before_key_press += lambda _: self._set_flash("")

    async def run(self) -> None:
        assert self._app is not None
        try:
            with suppress(EOFError), self._app.input.raw_mode():
                _take_typed_ahead(self._app.input)
                await self._app.run_async(set_exception_handler=False)
        finally:
            self._app = None
            self._output.disable_bracketed_paste()  # The last frame may have turned it on again.
            self.write("")

    def write(self, text: str) -> None:
        self._unwritten.append(text)
        if self._app is None:
            self._output.write_raw(self._take_unwritten())
            with suppress(OSError):  # The terminal was closed.
                self._output.flush()
        self.refresh()

    def refresh(self) -> None:
        if self._app is not None:
            self._app.invalidate()

    async def ask(self, ask: Ask) -> str | None:
        try:
            answer = await self._draft.ask(ask)
        finally:
            self.refresh()
        chosen = next((c.label or c.value for c in ask.choices if c.value == answer), None)
        if label := chosen or (answer if ask.kind == "input" else None):
            transcript = self._conversation.transcript
            transcript.note(f"? {transcript.translate(label)}", gap=False)
        return answer

    def return_unsent(self, text: str) -> None:
        self._draft.return_unsent(text)

    def _set_flash(self, text: str) -> None:
        self._flash = text

    def _prefix(self, line: int, wraps: int) -> StyleAndTextTuples:
        mark = "? " if self._draft.asking else "› "
        return [("bold ansicyan", "  " if line or wraps else mark)]

    def _take_unwritten(self) -> str:
        text, self._unwritten = "".join(self._unwritten), []
        return text.replace("\n", "\r\n")

    def _before_frame(self, app: Application[None]) -> None:
        """Print above the editor without leaving raw mode, in which keys would be echoed."""
        if self._unwritten:
            self._in_sync = True
            self._output.write_raw(_BEGIN_SYNC)
            app.renderer.erase()
            self._output.enable_bracketed_paste()  # Erasing ends it, and a paste may come now.
            self._output.flush()
            self._output.write_raw(self._take_unwritten())
        draft, footer, height = self._draft, self._footer, self._output.get_size().rows
        menu = footer.menu(draft.rows, draft.chosen, height // 3)
        if not menu and draft.asking and draft.asking.kind == "pick":
            menu = [footer.no_match()]
        self._below = [*menu, footer.below(draft.asking, self._flash)]
        free_rows = height - len(self._below) - height // 3
        self._above = (
            footer.above(free_rows - 3, draft.asking)[-free_rows:] if free_rows > 0 else []
        )

    def _after_frame(self, app: Application[None]) -> None:
        if self._in_sync:
            self._in_sync = False
            self._output.write_raw(_END_SYNC)
            self._output.flush()
        if self._spinner_timer is not None:
            self._spinner_timer.cancel()
        if self._conversation.started_at is not None and self._draft.asking is None:
            self._spinner_timer = asyncio.get_running_loop().call_later(
                _SPINNER_SECONDS, self.refresh
            )


def _take_typed_ahead(source: Input) -> None:
    """Pass on the keys that were typed before the editor started.

    Until raw mode, the terminal turns Enter into Ctrl-J. A single one at the end is turned back.
    Several mean that lines were pasted, so they stay as line breaks.
    """
    presses = source.read_keys()
    keys = [press.key for press in presses]
    if keys.count(Keys.ControlJ) == 1 and keys[-1] == Keys.ControlJ:
        presses[-1] = KeyPress(Keys.Enter, "\r")
    store_typeahead(source, presses)


def _rows(source: Callable[[], list[str]]) -> ConditionalContainer:
    control = FormattedTextControl(lambda: ANSI("\n".join(source())))
    window = Window(control, height=lambda: len(source()))
    return ConditionalContainer(window, Condition(lambda: bool(source())))
