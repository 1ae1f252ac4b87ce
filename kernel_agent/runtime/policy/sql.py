"""What SQL text does to a database."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import Act

_COMMENTS_AND_STRINGS = re.compile(r"--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'", re.DOTALL)
_LOSES_DATA = re.compile(
    r"\b(DROP\s+(?:TABLE|DATABASE|SCHEMA)(?:\s+IF\s+EXISTS)?|TRUNCATE(?:\s+TABLE)?|DELETE\s+FROM"
    r"|UPDATE(?=\s+\S+\s+SET\b)|ALTER\s+TABLE(?=\s+\S+\s+DROP\s+COLUMN\b))\s+([^\s()]+)",
    re.IGNORECASE,
)
_REPLACES = re.compile(r"(CREATE\s+OR\s+REPLACE\s+TABLE)\s+([^\s(]+)", re.IGNORECASE)
_HOLDS_OTHERS = re.compile(r"(?i)WITH\s[^(]*\(|EXPLAIN\s.*?ANALY[SZ]E|DO\s+\$|BEGIN\s")
"""How a statement begins that runs other statements."""
_ALWAYS_TRUE = re.compile(r"(?i)WHERE\s+(TRUE|1|(\d+)\s*=\s*\2)\s*($|RETURNING\b)")
_CHANGES = re.compile(
    r"(INSERT|REPLACE|MERGE)\s+(OR|INTO)\b|(UPDATE|DELETE|DROP|ALTER|GRANT|VACUUM|COPY|EXPORT)\b"
    r"|CREATE\s+(?!(OR\s+REPLACE\s+)?TEMP)",
    re.IGNORECASE,
)


def _has_condition(rest: str) -> bool:
    """Whether the statement that goes on with `rest` has a WHERE of its own, which may be false."""
    depth, own = 0, []
    for part in re.split(r"([()])", rest):
        depth += {"(": 1, ")": -1}.get(part, 0)
        if depth < 0:
            break
        if depth == 0:
            own.append(part)
    text = "".join(own)
    return bool(re.search(r"(?i)\bWHERE\b", text)) and not _ALWAYS_TRUE.search(text)


def acts(text: str, context: str = "", *, is_configured: bool = False) -> Iterator[Act]:
    """The act of each statement that changes a database.

    Dropping or emptying a table is an ordinary change if `context`, the code around the text,
    also creates that table. So is replacing one, unless the database `is_configured` by the person.
    """
    for statement in map(str.strip, _COMMENTS_AND_STRINGS.sub(" ", text).split(";")):
        find = _LOSES_DATA.search if _HOLDS_OTHERS.match(statement) else _LOSES_DATA.match
        loses = find(statement)
        lost = _REPLACES.match(statement) if is_configured else None
        if loses and not _has_condition(statement[loses.end() :]):
            creates = (
                rf"CREATE\s+[\w\s]*?TABLE\s+(IF\s+NOT\s+EXISTS\s+)?{re.escape(loses[2])}(?!\w)"
            )
            if not re.search(creates, f"{text}\n{context}", re.IGNORECASE):
                lost = loses
        if lost:
            short = " ".join(statement.split())[:80]
            yield Act("destroy", f"SQL {lost[2]}", f"run the SQL `{short}`")
        elif loses or _CHANGES.match(statement):
            yield Act("change", "SQL", "change a database")
