"""Find the interpolated values in the text of an `rt.answer`, and keep them from being markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from kernel_agent.export.sources.figures import Figure, figures, is_typed
from kernel_agent.export.sources.tracing import Template, Value, origin_of_text

_CODE = re.compile(
    r"^[ \t]*(?P<fence>`{3,}|~{3,})[^`\n]*\n(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)"
    r"|(?<![\\`])(?P<ticks>`+)[^`\n][^\n]*?(?P=ticks)",
    re.MULTILINE,
)
_TAGS_AND_LINKS = r"\\|<(?![\s\d=])|&(?=#?\w+;)|(?<=\])[(:\[]|(?<=!)\[|`|~(?=~)"
# A value of several lines is usually a table or a list that was made to be Markdown.
_BLOCK_MARKUP = re.compile(_TAGS_AND_LINKS)
_INLINE_MARKUP = re.compile(rf"{_TAGS_AND_LINKS}|[*|]|(?<![^\W_])_|_(?![^\W_])|\$(?=.*\$)")
_LINE_MARKUP = re.compile(r"\A(?:#+ |>|[-+] )")
_DIGITS = re.compile(r"\d(?:,?\d)*(?:\.\d+)?")
_MAX_WHOLE = 80


@dataclass(frozen=True)
class Span:
    """Where a value lies in the finished text."""

    value: Value
    start: int
    end: int


def values_in(text: str, templates: Sequence[Template]) -> list[Span]:
    """Every value in the text. If the code cannot be followed, the whole is one unknown value."""
    fitting = [spans for each in templates if (spans := _align(each, text)) is not None]
    if not fitting:
        return [Span(Value(), 0, len(text))]
    # A cell may answer in one of several branches. The one that spells out the most fits best.
    return min(fitting, key=lambda spans: sum(span.end - span.start for span in spans))


def _align(template: Template, text: str) -> list[Span] | None:
    """Line up a template's literal parts with the text. What lies between them is the values.

    Where a literal part could stand in two places, as the space of `{city} {count}` can in
    "New York 12", the values on both sides of it count as one.
    """
    literals, values = [""], []
    for part in template:
        if isinstance(part, str):
            literals[-1] += part
        else:
            values.append(part)
            literals.append("")
    if not values:
        return [] if literals == [text] else None
    first, *inner, last = literals
    start, end = len(first), len(text) - len(last)
    if start > end or not text.startswith(first) or not text.endswith(last):
        return None
    earliest, reached = [], start
    for literal in inner:
        if (at := text.find(literal, reached, end)) < 0:
            return None
        earliest.append(at)
        reached = at + len(literal)
    latest = [end]
    for literal in reversed(inner):
        latest.append(text.rfind(literal, start, latest[-1]))
    spans, group = [], []
    places = zip(values, [*inner, last], [*earliest, end], reversed(latest), strict=True)
    for value, literal, at, at_latest in places:
        group.append(value)
        if at != at_latest:
            group.append(Value(origin=origin_of_text(literal)))
            continue
        if said := text[start:at].strip():
            start = text.index(said, start)
            spans.append(Span(_merged(group), start, start + len(said)))
        start, group = at + len(literal), []
    return spans


def _merged(values: Sequence[Value]) -> Value:
    expression = ", ".join(value.expression for value in values if value.expression)
    return Value(expression, values[-1].cell_id, reduce(or_, (value.origin for value in values)))


def computed(text: str, spans: Sequence[Span]) -> list[Span]:
    """The values that code computed. Of a long or partly typed one, these are its other figures."""
    found, every = [], figures(text)
    for span in spans:
        if not span.value.expression:
            continue
        said = text[span.start : span.end]
        inside = [f for f in every if f.start < span.end and span.start < f.end]
        own = [figure for figure in inside if not _is_typed(figure, span, text)]
        # A year, say, is no figure, but one that was typed is not computed either.
        typed = any(is_typed(digits, span.value.origin.typed) for digits in _DIGITS.findall(said))
        is_short = len(said) <= _MAX_WHOLE and "\n" not in said
        if own == inside and is_short and not typed and not span.value.origin.has_markup(said):
            parts: list[Span | Figure] = [span, *own]  # A typed `$` or `%` belongs to its figure.
            found.append(Span(span.value, min(p.start for p in parts), max(p.end for p in parts)))
        else:
            found += [Span(span.value, figure.start, figure.end) for figure in own]
    return found


def _is_typed(figure: Figure, span: Span, text: str) -> bool:
    """Whether a figure repeats a typed number, or is partly typed, as in `f"{thousands},500"`."""
    outside = text[figure.start : span.start] + text[span.end : figure.end]
    digits = _DIGITS.search(text, figure.start, figure.end)
    if digits is None or any(map(str.isdigit, outside)):
        return True
    return is_typed(digits[0], span.value.origin.typed)


def escaped(text: str, spans: Sequence[Span]) -> tuple[str, list[Span]]:
    """The text as Markdown in which the values are plain text, and their places in it."""
    blanked = list(text)
    for span in spans:
        blanked[span.start : span.end] = "x" * (span.end - span.start)
    code = list(_CODE.finditer("".join(blanked)))
    result, moved, reached = "", [], 0
    for span in spans:
        result += text[reached : span.start]
        said, reached = text[span.start : span.end], span.end
        around = next((c for c in code if c.start() < span.start < c.end()), None)
        if around is None:
            starts_line = not result[result.rfind("\n") + 1 :].strip()
            is_markdown = span.value.origin.has_markup(said) or len(said) == len(text.strip())
            said = _as_text(said, is_markdown=is_markdown, starts_line=starts_line)
            # A link may also form between a value and the text beside it.
            if said.endswith("]") and text.startswith(("(", "[", ":"), reached):
                said = f"{said[:-1]}\\]"
            if said.startswith(("(", "[")) and result.endswith(("]", "!")):
                said = f"\\{said}"
        elif around["fence"]:
            # Code has no escapes, so what would end it becomes a character that looks alike.
            said = said.replace("```", "ˋˋˋ").replace("~~~", "˜˜˜")
        else:
            said = said.replace("`", "ˋ").replace("\n", " ")
        moved.append(Span(span.value, len(result), len(result) + len(said)))
        result += said
    return result + text[reached:], moved


def _as_text(said: str, *, is_markdown: bool, starts_line: bool) -> str:
    if is_markdown or "\n" in said:
        return _BLOCK_MARKUP.sub(r"\\\g<0>", said)
    said = _INLINE_MARKUP.sub(r"\\\g<0>", said)
    return _LINE_MARKUP.sub(r"\\\g<0>", said) if starts_line else said
