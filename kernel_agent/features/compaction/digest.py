"""A summary made without a model: the last one, then a line or two for each cell since."""

from collections.abc import Iterable, Sequence

from kernel_agent.context import views
from kernel_agent.context.fitting import clip_text
from kernel_agent.context.tokens import text_size
from kernel_agent.notebook.cells import Cell, Role

_HEADING = "Cells that no summary covers, in brief:"
_LINE_LENGTH = 160


def earlier_summary(cells: Sequence[Cell]) -> str:
    """What a model last wrote, without the rest of that summary cell."""
    if not cells or cells[0].role is not Role.SUMMARY:
        return ""
    return cells[0].text[: cells[0].meta.written]


def digest(cells: Sequence[Cell], tokens: float) -> str:
    """List the cells in brief, within `tokens`. The user's prompts come first, then the newest."""
    shown = (cell for cell in cells if not cell.meta.quiet)
    listed = [cell for cell in shown if cell.role not in (Role.NOTICE, Role.SUMMARY)]
    if not listed:
        return ""
    prompts = [cell for cell in listed if cell.role is Role.USER]
    lines = _as_many_as_fit(reversed(prompts), tokens / 2)
    left = tokens - text_size("\n".join(lines.values())).tokens
    lines |= _as_many_as_fit((cell for cell in reversed(listed) if cell not in lines), left)
    heading = _HEADING
    if len(lines) < len(listed):
        heading += f"\n({len(listed) - len(lines)} more are left out)"
    return "\n".join([heading, *(lines[cell] for cell in listed if cell in lines)])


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
    """Describe one cell in brief.

    The newest cell is given `tokens` for its output, which the model may not have seen yet.
    """
    length = _LINE_LENGTH * 3 if cell.role is Role.USER else _LINE_LENGTH
    line = f"{cell.id} {cell.role or 'person'}: {_shortened(cell.text, length)}"
    if not cell.outputs:
        return line
    shown = views.fixed_view(cell) or views.render(cell, 2_000)
    return f"{line} -> {clip_text(shown, tokens) if tokens else _shortened(shown, _LINE_LENGTH)}"


def _shortened(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"
