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


def _losing_clauses(statement: str) -> list[re.Match[str]]:
    if _HOLDS_OTHERS.match(statement):
        return list(_LOSES_DATA.finditer(statement))
    return [found] if (found := _LOSES_DATA.match(statement)) else []


def _creates(text: str, table: str) -> bool:
    pattern = rf"CREATE\s+[\w\s]*?TABLE\s+(IF\s+NOT\s+EXISTS\s+)?{re.escape(table)}(?!\w)"
    return bool(re.search(pattern, text, re.IGNORECASE))


def acts(text: str, context: str = "", *, is_configured: bool = False) -> Iterator[Act]:
    """The acts of each statement that changes a database.

    Dropping or emptying a table is an ordinary change if `context`, the code around the text,
    also creates that table. So is replacing one, unless the database `is_configured` by the person.
    """
    for statement in map(str.strip, _COMMENTS_AND_STRINGS.sub(" ", text).split(";")):
        clauses = _losing_clauses(statement)
        tables = [
            clause[2]
            for clause in clauses
            if not _has_condition(statement[clause.end() :])
            and not _creates(f"{text}\n{context}", clause[2])
        ]
        if is_configured and (replaced := _REPLACES.match(statement)):
            tables.append(replaced[2])
        for table in tables:
            short = " ".join(statement.split())[:80]
            yield Act("destroy", f"SQL {table}", f"run the SQL `{short}`")
        if not tables and (clauses or _CHANGES.match(statement)):
            yield Act("change", "SQL", "change a database")
