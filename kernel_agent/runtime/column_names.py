"""Tell the names of columns from values, for when values are kept back.

A pivot, a transposition or a loop can make a name of any value, and no list of such ways is
complete. So a name is told only if each of its words was in a cell's code or in a file's header.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

PIVOTS = re.compile(r"(?i)pivot|crosstab")
_KEPT_BACK = "<name kept back>"
# A number or a date is one word, since its digits alone are in any code.
_WORD = re.compile(r"\d(?:[\d.,:/-]*\d)?|[^\W\d_]+|[^\w\s\x21-\x7e]")
_known = {"x", "y", "right", "index", "level", "count", "len", "variable", "value", "proportion"}
"""It begins with the words that pandas and polars put in names."""

with_values = True
"""The `data.values` setting, as the host last sent it: whether reports may hold values."""


def learn(texts: Iterable[Any]) -> None:
    for text in texts:
        _known.update(_WORD.findall(str(text)))


def learn_from_query(query: str, table: Any, variables: dict[str, Any]) -> None:
    """A query passes on the names of the frames among `variables`, so those teach nothing."""
    named = (type(variables.get(word)) for word in re.findall(r"\w+", query))
    if not PIVOTS.search(query) and not any(hasattr(kind, "columns") for kind in named):
        learn(table.columns)


def is_known(name: Any) -> bool:
    words = _WORD.findall(str(name))
    return bool(words) and _known.issuperset(words)


def without_members(kind: object, of: str = "enum|struct|categorical") -> str:
    """A type's text, without an enum's values or a struct's fields, which may come from values."""
    start = re.sub(rf"(?is)\b({of})[(<].*", r"\1", str(kind))
    return start + ")" * (start.count("(") - start.count(")"))


def told(name: Any) -> Any:
    """The name, or a stand-in if it may be a value that is kept back."""
    return name if with_values or is_known(name) else _KEPT_BACK
