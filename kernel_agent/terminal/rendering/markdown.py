"""Draw one block of Markdown, keeping all of its text."""

from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt
from rich import markdown
from rich.table import Table
from rich.text import Text

from kernel_agent.terminal.plain_text import escape_controls
from kernel_agent.terminal.rendering.renderer import TextRenderer, highlighter

# With HTML on, `<class 'int'>` would be taken for a tag and dropped.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_PARSER.disable("reference")  # A definition would vanish, and its links are in other blocks.


class _Heading(markdown.Heading):
    """A heading, aligned left."""

    def __rich_console__(self, *_: Any) -> Iterator[Text]:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    """A code block with no margin, so that it can be copied as it is."""

    def __rich_console__(self, *_: Any) -> Iterator[Text]:
        code = highlighter(self.lexer_name).highlight(self.text.plain.removesuffix("\n"))
        code.remove_suffix("\n")
        code.no_wrap = False  # By default, the end of a long line would be cut off.
        yield code


class _Table(markdown.TableElement):
    """A table that wraps its cells, or becomes plain rows if the window is too narrow."""

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"  # An ellipsis would hide digits in a narrow window.
            if len(table.columns) * 7 <= options.max_width:
                yield table
                continue
            headings = [column.header for column in table.columns]
            for row in [headings, *zip(*(column.cells for column in table.columns), strict=True)]:
                yield Text(" | ").join(Text(str(cell)) for cell in row)


class _Markdown(markdown.Markdown):
    """Rich's Markdown, with the elements above."""

    elements = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


def draw(renderer: TextRenderer, source: str) -> list[str]:
    document = _Markdown("", hyperlinks=False)  # A link shows where it leads.
    document.parsed = _PARSER.parse(renderer.safe(source))
    for block in document.parsed:
        for token in block.children or ():
            token.content = escape_controls(token.content)  # An entity can encode one.
            if token.type == "softbreak":
                token.type = "hardbreak"
    rows = renderer.rows(document)
    return rows[1:] if rows and not rows[0] and len(rows) > 1 else rows
