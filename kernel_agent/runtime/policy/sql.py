"""What SQL text does to a database."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import Act

_COMMENTS_AND_STRINGS = re.compile(r"--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'", re.DOTALL)
_LOSES_DATA = re.compile(
    r"(DROP\s+(?:TABLE|DATABASE|SCHEMA)(?:\s+IF\s+EXISTS)?|TRUNCATE(?:\s+TABLE)?|DELETE\s+FROM"
    r"|UPDATE(?=\s+\S+\s+SET\b))\s+([^\s(]+)",
    re.IGNORECASE,
)
_CHANGES = re.compile(
    r"(INSERT|REPLACE|MERGE)\s+(OR|INTO)\b|(UPDATE|DELETE|DROP|ALTER|GRANT|VACUUM|COPY|EXPORT)\b"
    r"|CREATE\s+(?!(OR\s+REPLACE\s+)?TEMP)",
    re.IGNORECASE,
)


def acts(text: str, context: str = "") -> Iterator[Act]:
    """The act of each statement that changes a database.

    Dropping or emptying a table is an ordinary change if `context`, the code around the text,
    also creates that table.
    """
    for statement in map(str.strip, _COMMENTS_AND_STRINGS.sub(" ", text).split(";")):
        loses = _LOSES_DATA.match(statement)
        if loses and not re.search(r"\bWHERE\b", statement, re.IGNORECASE):
            creates = (
                rf"CREATE\s+[\w\s]*?TABLE\s+(IF\s+NOT\s+EXISTS\s+)?{re.escape(loses[2])}(?!\w)"
            )
            if not re.search(creates, f"{text}\n{context}", re.IGNORECASE):
                short = " ".join(statement.split())[:80]
                yield Act("destroy", f"SQL {loses[2]}", f"run the SQL `{short}`")
                continue
        if loses or _CHANGES.match(statement):
            yield Act("change", "SQL", "change a database")
