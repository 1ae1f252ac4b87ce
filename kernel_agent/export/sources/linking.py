"""Link each figure in an answer to the cell that printed it."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

from kernel_agent.context import views
from kernel_agent.events import CellStatus, Output
from kernel_agent.export.sources.figures import DATES, SCALES, Figure, figures
from kernel_agent.notebook.cells import Cell, Role

_CHARACTERS_READ = 50_000
"""Characters read at each end of a long output, which is more than the model is shown."""
_CUT_SHORT = (CellStatus.TIMEOUT, CellStatus.INTERRUPTED, CellStatus.DIED)
_NOT_PRINTED = re.compile(rf"{DATES}|\[image[^\]\n]*\]|\[\.\.\. [^\]\n]*\]")
_NUMBER = r"(?:(?<![\w)])(-)[$€£¥₹]?)?(?<![A-Za-z\d])(?<![A-Za-z\d][_.])({})(%|[kKMBT]\b| \w+ion)?"
_BARE = re.compile(_NUMBER.format(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"), re.ASCII)
# In `1,234` the comma may group digits or separate two values, so both readings count.
_GROUPED = re.compile(_NUMBER.format(r"\d{1,3}(?:[,_ ]\d{3})+(?!\d)(?:\.\d+)?"), re.ASCII)
_DECIMAL_COMMA = re.compile(r"(?<![\w.,])(-?\d+(?:\.\d{3})*),(\d+)(?![\d.,])")
_FLOAT_ERROR = 1e-12
_MAX_NAMED = 12


class Source(TypedDict):
    """A figure in an answer, and the cell that printed it. `cell_id` is None if none did."""

    text: str
    start: int
    end: int
    cell_id: str | None


class PrintedNumbers:
    """The numbers that cells printed. A cell is read once, and only if a search gets that far."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, list[float]]] = {}

    def sources(self, answer: str, cells: Sequence[Cell]) -> list[Source]:
        """An entry for each figure in `answer`, which follows `cells`."""
        claimed = figures(answer)
        if not claimed:
            return []
        prompts = [n for n, cell in enumerate(cells) if cell.role is Role.USER]
        turn = prompts[-1] if prompts else 0
        found = []
        for figure in claimed:
            # A figure that the user gave in a prompt needs no source.
            if prompts and self._find_cell(figure, [cells[turn]], exact_only=True):
                continue
            cell = self._find_cell(figure, [c for c in cells[turn:] if _has_printed(c)])
            cell = cell or self._find_cell(figure, [c for c in cells[:turn] if _has_printed(c)])
            if cell or not self._find_cell(figure, [cells[n] for n in prompts], exact_only=True):
                text, cell_id = answer[figure.start : figure.end], cell.id if cell else None
                found.append(Source(text=text, start=figure.start, end=figure.end, cell_id=cell_id))
        return found

    def _find_cell(
        self, figure: Figure, cells: list[Cell], exact_only: bool = False
    ) -> Cell | None:
        """The latest cell with the exact number, or else with one that rounds to it."""
        for tolerance in (0.0,) if exact_only else (0.0, figure.tolerance):
            ranges = list(_ranges(figure, tolerance))
            for cell in reversed(cells):
                values = self._values(cell)
                for low, high in ranges:
                    at = bisect_left(values, low)
                    if at < len(values) and values[at] <= high:
                        return cell
        return None

    def _values(self, cell: Cell) -> list[float]:
        digest, values = self._known.get(cell.id, ("", []))
        if digest != cell.digest:
            text = cell.text if cell.role is Role.USER else _printed_text(cell)
            values = sorted(set(_numbers(text)))
            self._known[cell.id] = cell.digest, values
        return values


def _has_printed(cell: Cell) -> bool:
    if cell.kind == "code":
        return bool(cell.outputs) and cell.role is not Role.SETUP
    return cell.kind == "raw" and cell.status in _CUT_SHORT


def _printed_text(cell: Cell) -> str:
    # The last output of a cell that was cut short is our own note.
    outputs = cell.outputs if cell.kind == "code" else cell.outputs[:-1]
    text = views.outputs_text([_without_code(output) for output in outputs])
    return (
        text
        if len(text) <= 2 * _CHARACTERS_READ
        else f"{text[:_CHARACTERS_READ]}\n{text[-_CHARACTERS_READ:]}"
    )


def _without_code(output: Output) -> Output:
    """An output without its traceback, whose code and line numbers are not results."""
    return output | {"traceback": []} if output.get("output_type") == "error" else output


def _numbers(text: str) -> Iterator[float]:
    text = _NOT_PRINTED.sub(" ", text).replace("−", "-")
    for sign, digits, suffix in {*_BARE.findall(text), *_GROUPED.findall(text)}:
        yield (value := float(sign + re.sub("[,_ ]", "", digits)))
        if suffix:
            yield value / 100 if suffix == "%" else value * SCALES.get(suffix.strip(), 1)
    for whole, decimals in _DECIMAL_COMMA.findall(text):
        if len(decimals) != 3:
            yield float(f"{whole.replace('.', '')}.{decimals}")


def _ranges(figure: Figure, tolerance: float) -> Iterator[tuple[float, float]]:
    """Where a printed number may lie. A table may be in millions, and a share a fraction."""
    for factor in {1.0, figure.scale, 0.01 if figure.percent else 1.0}:
        low = (figure.size - tolerance) * factor * (1 - _FLOAT_ERROR)
        high = (figure.size + tolerance) * factor * (1 + _FLOAT_ERROR)
        if figure.sign >= 0:
            yield low, high
        if figure.sign <= 0:
            yield -high, -low


def footer(sources: Iterable[Source], cells: Iterable[Cell]) -> str:
    """What goes under an answer: the figures that have no source, and links to `cells`."""
    counts = {cell.id: cell.data.get("execution_count") or cell.id for cell in cells}
    by_cell: dict[str | None, list[str]] = {}
    for source in sources:
        # As code, so that two dollar signs don't make a formula.
        by_cell.setdefault(source["cell_id"], []).append(f"`{source['text']}`")
    links = [
        f"{format_figures(texts)} from [cell {counts[cell_id]}](#cell-id={cell_id})"
        for cell_id, texts in by_cell.items()
        if cell_id in counts
    ]
    text = ""
    if None in by_cell:
        text += f"\n\n> ⚠️ **Printed by no cell:** {format_figures(by_cell[None])}"
    if links:
        text += f"\n\n<sub>Sources: {' · '.join(links)}</sub>"
    return text


def format_figures(texts: Iterable[str]) -> str:
    unique = list(dict.fromkeys(texts))
    more = f" and {len(unique) - _MAX_NAMED} more" if len(unique) > _MAX_NAMED else ""
    return ", ".join(unique[:_MAX_NAMED]) + more


def recorded(cell: Cell) -> list[Source]:
    """The sources in an answer's metadata, as far as they still fit its text."""
    text, reached = cell.text, 0
    found = []
    for entry in cell.meta.sources or ():
        match entry:
            case {"text": str(said), "start": int(start), "cell_id": str() | None as cell_id} if (
                said and start >= reached and text.startswith(said, start)
            ):
                reached = start + len(said)
                found.append(Source(text=said, start=start, end=reached, cell_id=cell_id))
    return found
