"""What kinds of thing a cell shows."""

import re

from kernel_agent.context.views import outputs_text
from kernel_agent.events import Output
from kernel_agent.export.sources.answer_calls import is_answer
from kernel_agent.export.sources.figures import Figure
from kernel_agent.notebook.cells import Cell

NUMBER = re.compile(r"(?<![A-Za-z_\d.])(-?\d+(?:,\d{3})*\.?\d*(?:e[-+]?\d+)?)")
PLACEHOLDER = re.compile(r"<.*>|[\w.]+\(\.\.\.\)|", re.DOTALL)
"""Plain text that only stands in for an output's richer form."""
_WORD = re.compile(r"[^\W\d]\w{2,}")
_COMMON_WORDS = """the and for are was were with that this from has have had not but than then its
    their there which most more each all any per one two into over about also only very can will"""
_FIGURES = ("image/", "application/vnd.plotly", "application/vnd.vega", "application/vnd.bokeh")


def _is_figure(output: Output) -> bool:
    bundle = output.get("data", {})
    # A page with a script is a chart, unless it has a plain form that says what it is.
    is_chart = "<script" in str(bundle.get("text/html", "")) and bool(
        PLACEHOLDER.fullmatch(str(bundle.get("text/plain", "")))
    )
    return is_chart or any(mime.startswith(_FIGURES) for mime in bundle)


def has_figure(cell: Cell) -> bool:
    return any(map(_is_figure, cell.outputs))


def has_answer(cell: Cell) -> bool:
    return any(map(is_answer, cell.outputs))


def has_text(cell: Cell) -> bool:
    """Whether a cell shows anything but figures and the handles to them, such as `<Axes: >`."""
    others = outputs_text([output for output in cell.outputs if not _is_figure(output)])
    if not has_figure(cell):
        return bool(others)
    return any(not re.match(r"\[?<|Text\(", line) for line in others.splitlines())


def words(text: str) -> set[str]:
    """The words of a text that could name something in the data."""
    return set(_WORD.findall(text.lower())) - set(_COMMON_WORDS.split())


def has_number(text: str, figure: Figure) -> bool:
    """Whether any number in a text rounds to a figure."""
    factors = {1.0, figure.scale, 0.01 if figure.percent else 1.0}
    sizes = (abs(float(number.replace(",", ""))) for number in NUMBER.findall(text))
    return any(
        abs(size - figure.size * factor) <= figure.tolerance * factor
        for size in sizes
        for factor in factors
    )
