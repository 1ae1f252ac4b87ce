"""Find the figures in prose: the numbers that claim something, and not names, dates or code."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

SCALES = {
    **dict.fromkeys(("k", "K", "thousand"), 1e3),
    **dict.fromkeys(("M", "MM", "mn", "million"), 1e6),
    **dict.fromkeys(("B", "bn", "billion"), 1e9),
    **dict.fromkeys(("T", "tn", "trillion"), 1e12),
}
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b\.?"
)
_ENDS = r"(?![\d%]|[.,]\d)"
DATES = (
    r"\b(?:19|20)\d\d[-/][01]\d(?:[-/][0-3]\d)?(?:T[\d:.]+\dZ?)?(?!\d)"
    r"|\b\d{1,2}/\d{1,2}/\d{2,4}\b|\b\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\b"
)
_AMOUNT = (
    r"(?:[a-zA-Z]\w* ?[=≈] ?)?[-+−~]?[$€£¥₹]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)? ?(?:%|[a-zA-Z]{1,8})?"
)
_NO_FIGURES = re.compile(
    "|".join(
        (
            r"^[ \t]*(?P<fence>`{3,}|~{3,})[^`\n]*\n(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)",
            rf"(?P<quoted>`{_AMOUNT}`)|(?P<ticks>`+)[^`\n][^\n]*?(?P=ticks)",
            r"\]\([^)\n]*\)|\b(?:https?|file)://\S+|</?[A-Za-z][^<>\n]*>|&#?\w+;|\[\^?\d+\]",
            r"^[ \t>#*+-]*\(?\d{1,3}[.)](?=\**[ \t]+\S)|^#+ \d+(?:\.\d+)+",
            DATES,
            rf"\b\d{{1,2}} {_MONTH}(?:,? \d{{4}}{_ENDS})?",
            rf"\b{_MONTH} \d{{1,2}}(?:[-–]\d{{1,2}})?{_ENDS}(?:,? \d{{4}}{_ENDS})?",
            rf"(?:\b{_MONTH}|\b[QH][1-4]|\bFY) ?\d{{4}}{_ENDS}|\b\d{{1,2}} ?[ap]m\b",
            r"\b(?!\d{1,3}(?:\.\d{3})+(?!\.?\d))\d+(?:\.\d+){2,}\b",
            r"\b(?i:version|python|pandas|numpy|scipy|polars|matplotlib) \d+(?:\.\d+)*(?![\d%])",
            r"\b(?i:step|cell|line|row|column|figure|fig\.|table|section|page|option|week|day|"
            r"part|task|question|phase|"
            rf"cluster|group|class|id|no\.|top|bottom|first|last)s? \d+(?:[-–]\d+)?{_ENDS}",
            r"#\d+\b|\bper \d[\d,]*|\b(?:80|9[059]) ?% (?:CI|confidence|credible|interval)",
            r"\b(?:1|5|10|9[059]) ?% (?:significance|level)|\b(?:confidence|significance) level"
            r" (?:of )?\d\d? ?%",
            r"\b\d+-(?i:second|minute|hour|day|week|month|quarter|year|fold(?= cross| CV))\b",
            r"(?<!\w)(?:p ?[<>≤≥]|(?:α|alpha) ?[<>≤≥=]) ?0?\.0*[15]\b",
            r"(?<![\w.-])[A-Za-z]\w*(?:[-_./]\w+)+|\b[\w-]+\.[a-z]{2,8}\b",
        )
    ),
    re.MULTILINE | re.ASCII,
)
_FIGURE = re.compile(
    r"""(?:(?<![\w%)])(?P<sign>[-+−–]))?(?P<currency>[$€£¥₹])?(?P<inner_sign>(?<=[$€£¥₹])[-−])?
    (?<![A-Za-z\d^])(?<![A-Za-z\d]_)(?<!\d\.)
    (?P<digits>
        [1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?!\d)(?:\.\d+)?
      | [1-9]\d{0,2}(?:[ '’\u00a0\u202f\u2009]\d{3})+(?!\d)(?:[.,]\d+)?
      | [1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})
      | (?<![(\[,])\d+,\d{1,2}(?!\d|,\d)
      | \d+(?:\.\d+)? | (?<![\w.])\.\d+)
    (?:[eE](?P<exponent>[-+−]?\d{1,3})
      | \ ?(?:[×x*·]|\\times)\ ?10(?:\^\{?(?P<power>[-−]?\d{1,3})\}?|(?P<raised>⁻?[⁰¹²³⁴-⁹]{1,3})))?
    (?:(?P<percent>[ \u00a0\u202f]?\\?%|\ ?(?:per\ ?cent(?:age\ points?)?|pp)\b
        | \ ?(?P<basis>bps?|basis\ points?)\b)
      | (?P<scale>(?:[kKMBT]|MM|\ ?[mbt]n|(?(currency)m|(?!))|\ [kM]
                  |\ (?i:thousand|[mb]illion|trillion))\b)
      | (?=(?:x|[mµn]?s|min|h|[km]?g|[kcm]?m|[kKMGT]i?B|px)\b)
      | (?![A-Za-z\d]|_[A-Za-z\d]|\.\d))""",
    re.VERBOSE | re.ASCII,
)
_HEDGE = re.compile(
    r"(?:[~≈]|\b(?:about|around|roughly|approx\w*\.?|nearly|almost|some|(over|under|than)))[ *]*$",
    re.IGNORECASE,
)
_STATED = re.compile(r"(?:\b(?:is|are|was|were|has|have|total of)|[=:])[ *]*$")
_DATING = re.compile(r"\b(?:in|since|until|by|during|the|from|to|for|year|fiscal)[ *]*$", re.I)
_COUNTED = re.compile(r"[ *]*(?:rows|records|lines|files|items|entries|values|units|orders)\b")
# A plural after a number such as 1987 makes it a count, unless it is what a year has, or a verb.
_PLURAL = re.compile(
    r"[ *]+(?!(?:sales|results|figures|numbers|totals|earnings|revenues|profits|levels|prices"
    r"|costs|rates|targets|shows|looks|seems|stands|remains|leads|marks|does|versus)\b)"
    r"(?:[a-z]{2,}[^\Wsiua]s|people)\b"
)
_UNITS = (1, 100, 0.01, 1e-3, 1e-6, 1e-9)
_PLAIN = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹−", "-0123456789-")


@dataclass(frozen=True)
class Figure:
    """A number in prose: its place in the text, its value and its precision."""

    start: int
    end: int
    size: float
    """The number, without its sign and its scale."""
    tolerance: float
    """How far from `size` a number may be and still round to it."""
    sign: int = 0
    """0 if none was written: "fell by 5" may stand for -5."""
    scale: float = 1.0
    percent: bool = False


def figures(text: str) -> list[Figure]:
    prose = _NO_FIGURES.sub(lambda match: match["quoted"] or "\0" * len(match[0]), text)
    matches = list(_FIGURE.finditer(prose))
    # 1.234 is read as 1234 only if another figure, such as 12,5, shows a decimal comma.
    comma = any(re.search(r",\d\d?$|\.\d{3}[.,]", match["digits"]) for match in matches)
    found = [figure for match in matches for figure in _read(match, prose, comma)]
    # In a range such as "3 to 5 million", the scale or percent sign applies to both ends.
    for n in range(len(found) - 1):
        low, high = found[n], found[n + 1]
        is_range = prose[low.end : high.start] in ("-", "–", " to ", " and ", " – ")
        if is_range and low.scale == 1 and not low.percent:
            found[n] = replace(low, scale=high.scale, percent=high.percent)
    return found


def _read(match: re.Match[str], prose: str, decimal_comma: bool) -> Iterator[Figure]:
    """The figure for a match, unless the match is an id, a year or out of range."""
    before = prose[max(0, match.start() - 20) : match.start()]
    if re.fullmatch(r"0\d+", match[0]):
        return
    is_year = re.fullmatch(r"(19|20)\d\d", match[0])
    is_count = _COUNTED.match(prose, match.end()) or (
        _PLURAL.match(prose, match.end()) and not _DATING.search(before)
    )
    if is_year and not (_STATED.search(before) or is_count):
        return
    whole, decimals = _parts(match["digits"], decimal_comma)
    exponent = int(
        (match["exponent"] or match["power"] or match["raised"] or "0").translate(_PLAIN)
    )
    size = float(f"{whole or 0}.{decimals or 0}e{exponent}")
    if not math.isfinite(size):
        return
    unit = float(f"1e{exponent - len(decimals)}")
    hedge = _HEDGE.search(before)
    kept = whole.rstrip("0")
    if kept and not decimals and (hedge or (len(kept) > 1 and len(whole) > 3)):
        # The zeros of 12,000 may be rounding. Those of 100 are only if the text says so.
        unit = max(unit, min(unit * 10 ** (len(whole) - len(kept)), size / 5))
    tolerance = unit if hedge and hedge[1] else unit / 2
    sign = match["sign"] or match["inner_sign"]
    word = (match["scale"] or "").strip()
    scale = 1e6 if word == "m" else SCALES.get(word) or SCALES.get(word.lower(), 1.0)
    if match["basis"]:
        scale = 0.01
    direction = 0
    if sign:
        direction = 1 if sign == "+" else -1
    yield Figure(*match.span(), size, tolerance, direction, scale, bool(match["percent"]))


def is_typed(digits: str, typed: Iterable[float]) -> bool:
    """Whether these digits repeat a typed number, perhaps rounded or in another unit."""
    if not typed or not (plain := re.fullmatch(r"\d*(?:\.(\d*))?", digits.replace(",", ""))):
        return False
    size = float(plain[0])
    if size == 0:  # Counters and sums start from a typed zero, and may rightly end there.
        return False
    tolerance = 0.500001 * 10 ** -len(plain[1] or "")
    if size < 5 and not plain[1]:  # Too many numbers round to a small count.
        return size in typed
    units = _UNITS if size >= 20 * tolerance else _UNITS[:2]
    return any(abs(abs(n) * unit - size) <= tolerance for n in typed for unit in units)


def _parts(digits: str, decimal_comma: bool) -> tuple[str, str]:
    """The digits before and after the decimal mark."""
    plain = re.sub(r"[^\d.,]", "", digits)
    if decimal_comma and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?|\d+,\d+", plain):
        whole, _, decimals = plain.replace(".", "").partition(",")
    else:
        whole, _, decimals = plain.replace(",", "").partition(".")
    return whole, decimals
