"""Markdown as safe HTML, with typeset formulas and with values that can be clicked."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from html import escape

import nh3
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath.index import dollarmath_plugin

from kernel_agent.export.sources.records import Source

# Private-use characters carry a value's or a formula's place through rendering and sanitising.
_VALUE = re.compile("\ue000(\\d+)\ue001([^\ue000]*?)\ue002")
_FORMULA = re.compile("\ue003(\\d+)\ue004")
_MARKS = re.compile("\ue000\\d+\ue001|[\ue000-\ue004]")
_TAG = re.compile(r'(<(?:[^>"]|"[^"]*")*>)')
_BRACKETED = re.compile(r"\A\s*(?:\$\$|\$|\\\[|\\\()(.*?)(?:\$\$|\$|\\\]|\\\))\s*\Z", re.DOTALL)
_MATH_TAGS = {
    *("math", "mrow", "mi", "mn", "mo", "mtext", "mspace", "mstyle", "mpadded", "mphantom"),
    *("mfrac", "msqrt", "mroot", "msub", "msup", "msubsup", "munder", "mover", "munderover"),
    *("mtable", "mtr", "mtd", "menclose"),
}
_MATH_ATTRIBUTES = {
    *("display", "displaystyle", "mathvariant", "stretchy", "fence", "form", "accent", "width"),
    *("linethickness", "columnalign", "lspace", "rspace", "notation", "scriptlevel"),
}
_MAX_FORMULA = 5_000


def formula(tex: str, *, is_block: bool) -> str:
    """TeX as MathML, which browsers typeset themselves. What can't be read is shown as code."""
    if bracketed := _BRACKETED.match(tex):
        tex = bracketed[1]
    if len(tex) <= _MAX_FORMULA:
        try:
            markup = convert(tex, display="block" if is_block else "inline")
        except Exception:  # The converter has no common base class for its errors.
            markup = ""
        if markup:
            return nh3.clean(markup, tags=_MATH_TAGS, attributes={"*": _MATH_ATTRIBUTES})
    return f"<code>{escape(tex)}</code>"


@cache
def _parser(allows_html: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": allows_html}).enable(["table", "strikethrough"])
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)

    def set_aside(_: object, tokens: list, index: int, __: object, formulas: dict) -> str:  # type: ignore[type-arg]
        token, found = tokens[index], formulas.setdefault("formulas", [])
        is_block = token.type != "math_inline"
        found.append(formula(_MARKS.sub("", token.content), is_block=is_block))
        return f"\ue003{len(found) - 1}\ue004"

    for kind in ("math_inline", "math_inline_double", "math_block", "math_block_label"):
        parser.add_render_rule(kind, set_aside)
    return parser


def render(
    text: str,
    sanitise: Callable[[str], str],
    *,
    allows_html: bool = False,
    sources: Sequence[Source] = (),
    as_button: Callable[[Source, str], str] = lambda source, markup: markup,
) -> str:
    """Render Markdown. `as_button` is given each of the `sources`, with its text as HTML."""
    text = re.sub("[\ue000-\ue004]", "\ufffd", text)
    for number, source in reversed(list(enumerate(sources))):
        start, end = source["start"], source["end"]
        if text.endswith("$", 0, start) and not text.endswith("\\$", 0, start):
            start -= 1  # A mark between a dollar sign and its digits could start a formula.
        text = f"{text[:start]}\ue000{number}\ue001{text[start:end]}\ue002{text[end:]}"
    collected: dict[str, list[str]] = {}
    markup = sanitise(_parser(allows_html).render(text, collected))
    formulas = collected.get("formulas", [])

    # Text can also spell a mark as an entity, so a number may be one that we never gave out.
    def value(match: re.Match[str]) -> str:
        number = int(match[1][:9])
        return as_button(sources[number], match[2]) if number < len(sources) else match[2]

    def typeset(match: re.Match[str]) -> str:
        number = int(match[1][:9])
        return formulas[number] if number < len(formulas) else ""

    parts = _TAG.split(markup)
    parts[::2] = [_FORMULA.sub(typeset, _VALUE.sub(value, part)) for part in parts[::2]]
    return _MARKS.sub("", "".join(parts))
