"""A summary made without a model: the last one, then a line or two for each cell since."""

from collections.abc import Iterable, Sequence

from kernel_agent.context import views
from kernel_agent.context.fitting import clip_text
from kernel_agent.context.tokens import text_size
from kernel_agent.notebook.cells import Cell, Role

_HEADING = "Cells that no summary covers, in brief:"
_LINE = 160


def earlier_summary(cells: Sequence[Cell]) -> str:
    """What a model last wrote, without the rest of that summary cell."""
    if not cells or cells[0].role is not Role.SUMMARY:
        return ""
    length = cells[0].meta.written
    return cells[0].text[: length if isinstance(length, int) else None]


def digest(cells: Sequence[Cell], tokens: float) -> str:
    """The person's words come first in line for the room, and then the newest cells."""
    shown = (cell for cell in cells if not cell.meta.quiet)
    listed = [cell for cell in shown if cell.role not in (Role.NOTICE, Role.SUMMARY)]
    if not listed:
        return ""
    prompts = [cell for cell in listed if cell.role is Role.USER]
    lines = _as_many_as_fit(reversed(prompts), tokens / 2)
    left = tokens - text_size("\n".join(lines.values())).tokens
    lines |= _as_many_as_fit((cell for cell in reversed(listed) if cell not in lines), left)
    missing = [f"({len(listed) - len(lines)} more are left out)"] * (len(lines) < len(listed))
    return "\n".join([_HEADING, *missing, *(lines[cell] for cell in listed if cell in lines)])


def _as_many_as_fit(cells: Iterable[Cell], tokens: float) -> dict[Cell, str]:
    lines: dict[Cell, str] = {}
    for cell in cells:
        line = _line(cell, tokens / 3 if not lines else 0)
        tokens -= text_size(line).tokens + 1
        if tokens < 0:
            break
        lines[cell] = line
    return lines


def _line(cell: Cell, tokens: float) -> str:
    """The newest cell is given `tokens` for its output, which the model may not have seen yet."""
    length = _LINE * 3 if cell.role is Role.USER else _LINE
    line = f"{cell.id} {cell.role or 'person'}: {_squeezed(cell.text, length)}"
    if not cell.outputs:
        return line
    shown = views.fixed_view(cell) or views.render(cell, 2_000)
    return f"{line} -> {clip_text(shown, tokens) if tokens else _squeezed(shown, _LINE)}"


def _squeezed(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"
