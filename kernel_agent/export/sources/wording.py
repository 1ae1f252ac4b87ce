"""The words around a figure, in a form that can be compared with the labels of printed numbers."""

import re
from dataclasses import dataclass
from functools import lru_cache

from kernel_agent.export.sources.figures import Figure, figures

_COUNTED = "rows|records|observations|samples|entries"
_STATISTICS = {
    "~mean": "mean means average averages averaged averaging avg typical typically centred",
    "~median": "median medians 50% half middle midpoint typical typically centred",
    "~min": "min minimum lowest smallest least shortest lightest youngest cheapest low bottom",
    "~max": "max maximum highest largest biggest longest heaviest oldest greatest peak peaks top",
    "~std": "std sd stdev deviation spread variability dispersion scatter",
    "~quartile": "25% 75% quartile quartiles quarter quarters iqr interquartile percentile",
    "~count": f"count counts n len shape {_COUNTED.replace('|', ' ')}",
    "~corr": "corr correlation correlations correlate correlates correlated r pearson spearman",
    "~sum": "sum total totals altogether overall",
    "~first": "first opening",
}
_ALSO = {"~min ~max": "range ranges ranging spans span", "~max": "tops reaches"}
_MEANINGS: dict[str, set[str]] = {}
for _names, _words in (*_STATISTICS.items(), *_ALSO.items()):
    for _word in _words.split():
        _MEANINGS.setdefault(_word, set()).update(_names.split())

_STOP_WORDS = re.compile(
    r"a|an|and|are|as|at|be|by|df|for|from|has|have|in|is|it|its|of|on|or|print|that|the|to|was"
    r"|were|with|dtype|float64|int64|name|np|pd|round|display"
)
_WORD = re.compile(r"(?<![\d.,])(?:[27]5%|50%|\d+(?![\d%]|[.,]\d))|[A-Z]?[a-z]+\d*|[^\W\d_]+\d*")
_SENTENCE_END = re.compile(r"(?<=[.!?;。])\s+|\n")
_RISE = (
    r"gr[eo]w\w*|rose|ris(?:e|es|en|ing)|increas\w+|up|gain\w*|climb\w*|jump\w*|improv\w+"
    r"|positive\w*"
)
_FALL = (
    r"f[ae]ll\w*|drop\w*|decreas\w+|declin\w+|down|lo(?:ss|sses|st|se|ses)|shr[aui]nk\w*|reduc\w+"
    r"|negative\w*|invers\w+|minus|deficit|dip\w*|slump\w*|slid|contract(?:ed|ion)|cut"
)
_DIRECTION = re.compile(rf"\b(?:(?P<rise>{_RISE})|{_FALL})\b(?! to\b)", re.IGNORECASE)
_SIZE_ONLY = re.compile(
    rf"\b(?:{_FALL}|less|fewer|lower|smaller|below|under|behind|short\w*|gap|differ\w+|absolute"
    r"|magnitude|apart)\b",
    re.IGNORECASE,
)
_MAX_REACH = 400


@lru_cache(maxsize=20_000)
def words(text: str) -> frozenset[str]:
    """The stems of the words in a text or a name, and `~mean` and the like for its statistics."""
    found: set[str] = set()
    for word in map(str.lower, _WORD.findall(text)):
        if word in _MEANINGS:
            found |= _MEANINGS[word]
        elif word.isdigit() or word[-1].isdigit():
            found.add(word)
        elif not _STOP_WORDS.fullmatch(word):
            found.add((word.removesuffix("s") if len(word) > 3 else word)[:5])
    return frozenset(found)


@dataclass(frozen=True)
class Context:
    """What the text says about one figure."""

    sentence: int
    """Where its sentence starts."""
    words: frozenset[str]
    """The words of its sentence, or of its row and column in a table."""
    earlier: frozenset[str]
    """The words of the sentence or heading before, which "it" may refer to."""
    direction: int
    """1 for "grew", -1 for "fell", and 0 if it says neither."""
    may_be_negative: bool
    """Whether the words would explain a missing minus sign."""


def contexts(text: str) -> dict[Figure, Context]:
    """Each figure in a text, with what the text says about it."""
    return {figure: _context(text, figure) for figure in figures(text)}


def _context(text: str, figure: Figure) -> Context:
    reach = max(0, figure.start - _MAX_REACH)
    starts = [reach, *(m.end() for m in _SENTENCE_END.finditer(text, reach, figure.start))]
    ending = _SENTENCE_END.search(text, figure.end, figure.end + _MAX_REACH)
    before = text[starts[-1] : figure.start]
    after = text[figure.end : ending.start() if ending else figure.end + _MAX_REACH]
    earlier = text[reach : starts[-1]].rstrip()
    earlier = _SENTENCE_END.split(earlier)[-1]
    # "30 rows" is a count, but "the first rows show 30" is not.
    counted = re.match(rf"[ *]*(?:{_COUNTED})\b", after)
    around = re.sub(rf"\b(?:{_COUNTED})\b", "", f"{before} {after}") + (" count" if counted else "")
    if before.lstrip().startswith("|"):
        around = f"{before} {_column_heading(text, starts[-1], before.count('|'))}"
        earlier = ""
    # Only a word that is next to the figure, with no other figure between, gives its direction.
    clause = re.split(r"[\d,:(]|\b(?:to|from|at|with|and|but|while)\b", before)[-1]
    said = [*_DIRECTION.finditer(" ".join(clause.split()[-4:]))][-1:]
    said = said or [*_DIRECTION.finditer(" ".join(re.split(r"[,.(]", after)[0].split()[:1]))]
    direction = 0
    if said:
        direction = 1 if said[0]["rise"] else -1
    may_be_negative = bool(_SIZE_ONLY.search(around))
    return Context(starts[-1], words(around), words(earlier), direction, may_be_negative)


def _column_heading(text: str, row_start: int, column: int) -> str:
    heading = ""
    for line in reversed(text[:row_start].splitlines()):
        if not line.lstrip().startswith("|"):
            break
        heading = line
    return "".join(heading.split("|")[column : column + 1])
