"""Wrap and style text for the terminal. The only escapes in the output are our own styles."""

import os
import re
import shutil
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text as RichText
from rich.theme import Theme

from kernel_agent.terminal.plain_text import escape_controls

if TYPE_CHECKING:
    from rich.syntax import Syntax

# The terminal's own sixteen colours and no backgrounds, so that light and dark themes both work.
_THEME = {"markdown.code": "cyan", "markdown.code_block": "none", "markdown.h1": "bold underline"}
_UNWRAPPED = 1_000_000
"""A pipe's lines stay whole, and a dumb terminal wraps them itself."""


def highlighter(language: str) -> "Syntax":
    from rich.syntax import Syntax

    return Syntax("", language or "text", theme="ansi_dark")


class TextRenderer:
    """Turns text and code into rows that fit the window's current width."""

    def __init__(self, *, styled: bool) -> None:
        self.styled = styled
        self.mask: Callable[[str], str] = str
        """Hides the session's secrets."""
        self._colour = not os.environ.get("NO_COLOR")
        self._console = Console(theme=Theme(_THEME), markup=False, emoji=False, highlight=False)

    @property
    def width(self) -> int:
        if not self.styled:
            return _UNWRAPPED
        return max(12, shutil.get_terminal_size().columns - 1)

    def safe(self, text: str) -> str:
        """Mask secrets and escape control characters."""
        return escape_controls(self.mask(text))

    def rows(self, renderable: RenderableType, indent: int = 0) -> list[str]:
        options = self._console.options.update(width=self.width - indent, overflow="fold")
        return [
            self._row(row) for row in self._console.render_lines(renderable, options, pad=False)
        ]

    def _row(self, segments: list[Segment]) -> str:
        while segments and not segments[-1].text.strip(" "):
            segments.pop()
        if segments:
            segments[-1] = Segment(segments[-1].text.rstrip(" "), segments[-1].style)
        parts = []
        for text, style, _ in segments:
            if style and self.styled:
                style = style if self._colour else style.without_color
                text = style.render(text, color_system=ColorSystem.STANDARD)
            parts.append(text)
        return "".join(parts)

    def paint(self, text: str, style: str) -> str:
        """Style a few words for use inside a row. They are not masked or escaped."""
        return self._row([Segment(text, self._console.get_style(style))])

    def text(self, text: str, style: str = "", lead: str = "", *, crop: bool = False) -> list[str]:
        """Wrap or crop text. `lead` opens the first row, and the others are indented to match."""
        body = RichText(self.safe(text), style)
        if crop:
            body.expand_tabs()
            lines = body.split(allow_blank=True)
            for line in lines:
                line.truncate(self.width - len(lead), overflow="ellipsis")
            body = RichText("\n").join(lines)
        first, *rest = self.rows(body, len(lead)) or [""]
        opening = self.paint(lead, style) + " " * (len(lead) - len(lead.rstrip()))
        return [opening + first, *(" " * len(lead) + row if row else "" for row in rest)]

    def listing(self, text: str) -> list[str]:
        """Wrap text that may be in two columns, keeping the second column aligned."""
        rows = []
        for line in self.safe(text).split("\n"):
            columns = re.match(r"(\S.*? {2,})(\S.*)", line[:2000])
            indent = RichText(columns[1]).cell_len if columns else 0
            if columns and indent < self.width - 24:
                first, *rest = self.rows(RichText(line[columns.start(2) :]), indent)
                rows += [columns[1] + first, *(" " * indent + row for row in rest)]
            elif columns and RichText(line).cell_len > self.width:
                rows += self.text(columns[1]) + self.text(line[columns.start(2) :], lead="    ")
            else:
                rows += self.text(line)
        return rows

    def code(self, code: str) -> list[str]:
        """A whole cell, in the form in which it can be typed back in."""
        source = self.safe(code).strip("\n")
        body = highlighter("python").highlight(source) if self.styled else RichText(source)
        body.rstrip()
        rows = []
        for number, line in enumerate(body.split(allow_blank=True)):
            first, *rest = self.rows(line, 4) or [""]
            lead = self.paint("...", "dim") if number else self.paint(">>>", "bold cyan")
            rows += [f"{lead} {first}", *(f"    {row}" for row in rest)]
        return rows
