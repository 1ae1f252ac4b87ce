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

_FRAME, _TICK = 0.02, 0.125
# Between these, a terminal that knows them shows no half-drawn frame.
_HOLD, _RELEASE = "\x1b[?2026h", "\x1b[?2026l"


class Editor:
    attended = True

    def __init__(self) -> None:
        self._output = create_output()
        if isinstance(self._output, Vt100_Output):
            # Asking for the cursor's place costs a round trip at every print, and we don't need it.
            self._output.enable_cpr = False
        self._unwritten: list[str] = []
        self._app: Application[None] | None = None
        self._tick: asyncio.TimerHandle | None = None
        self._flash, self._holding = "", False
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
            min_redraw_interval=_FRAME,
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
            with suppress(OSError):  # The window has gone.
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
            transcript.note(f"? {transcript.say(label)}", gap=False)
        return answer

    def give_back(self, text: str) -> None:
        self._draft.give_back(text)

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
            self._holding = True
            self._output.write_raw(_HOLD)
            app.renderer.erase()
            self._output.enable_bracketed_paste()  # Erasing ends it, and a paste may come now.
            self._output.flush()
            self._output.write_raw(self._take_unwritten())
        draft, footer, height = self._draft, self._footer, self._output.get_size().rows
        menu = footer.menu(draft.rows, draft.chosen, height // 3)
        if not menu and draft.asking and draft.asking.kind == "pick":
            menu = [footer.no_match()]
        self._below = [*menu, footer.below(draft.asking, self._flash)]
        room = height - len(self._below) - height // 3
        self._above = footer.above(room - 3, draft.asking)[-room:] if room > 0 else []

    def _after_frame(self, app: Application[None]) -> None:
        if self._holding:
            self._holding = False
            self._output.write_raw(_RELEASE)
            self._output.flush()
        if self._tick is not None:
            self._tick.cancel()
        if self._conversation.began is not None and self._draft.asking is None:
            self._tick = asyncio.get_running_loop().call_later(_TICK, self.refresh)


def _take_typed_ahead(source: Input) -> None:
    """Until raw mode, the terminal turned Enter into Ctrl-J. Several lines would be a paste."""
    presses = source.read_keys()
    if [press for press in presses if press.key == Keys.ControlJ] == presses[-1:] != []:
        presses[-1] = KeyPress(Keys.Enter, "\r")
    store_typeahead(source, presses)


def _rows(source: Callable[[], list[str]]) -> ConditionalContainer:
    control = FormattedTextControl(lambda: ANSI("\n".join(source())))
    window = Window(control, height=lambda: len(source()))
    return ConditionalContainer(window, Condition(lambda: bool(source())))
