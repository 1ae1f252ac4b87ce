"""Find the SQL that a call runs, and whether it only reads."""

import ast
import re

from kernel_agent.analysis.names import Names
from kernel_agent.analysis.syntax import dotted

_RUNS_SQL = re.compile(r"execute\w*|exec_driver_sql|sql|read_sql(_query)?|read_database|query")
_COMMENTS_AND_QUOTES = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*\"""", re.DOTALL)
_FETCHES = re.compile(r"fetch\w*|df|pl|arrow|all|first|one|scalars?|mappings|show")
_OPENS = re.compile(r"cursor|connect|table|view|describe|head|limit")
_LISTS_TABLES = re.compile(r"get_(table_names|view_names|columns)|list_tables")
_READS = re.compile(
    r"\(*\s*((select|with)\b.*\bfrom\b|select[^(]*$|(from|show|desc(ribe)?|explain|summarize)\b"
    r"|pragma\s+\w+_(x?info|list|tables)\b)",
    re.DOTALL,
)
_WRITES = re.compile(r"\b(insert|update|delete|merge|into|nextval|setval|setseed|set_config)\b")
_STARTS_SQL = re.compile(
    r"\W*(select|with|insert|update|delete|merge|create|drop|alter|set|pragma|copy|attach)\s", re.I
)
_LOOKS_AT_TABLES = re.compile(
    r"(show|desc(ribe)?|explain|pragma)\b.*|.*\b(sqlite_(master|schema)|information_schema"
    r"|pg_catalog|pg_tables)\b.*|select\s+[\w\s,*.]+?\sfrom\s+\S*\s+limit\s+\d+\W*",
    re.DOTALL,
)


def text_of(node: ast.AST, names: Names) -> str:
    """The text of a string expression, with a stand-in for each part that is not known."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return names.value(name).text
        case ast.FormattedValue(value):
            return text_of(value, names) or "x"
        case ast.JoinedStr(parts):
            return "".join(text_of(part, names) for part in parts)
        case ast.BinOp(left, ast.Add() | ast.Mod(), right) if start := text_of(left, names):
            return f"{start} {text_of(right, names) or 'x'}"
        case ast.Call(ast.Attribute(value, "format" | "strip")):
            return text_of(value, names)
        case ast.Call(function, [value]) if dotted(function).endswith(("text", "dedent", "SQL")):
            return text_of(value, names)
    return ""


def sql_argument(call: ast.Call, names: Names) -> ast.expr | None:
    """The argument that a call runs as SQL, if it runs any."""
    name = dotted(call.func).rpartition(".")[2]
    if not call.args or not (_RUNS_SQL.fullmatch(name) or names.value(name).runs_given_sql):
        return None
    for argument in call.args:
        text = text_of(argument, names)
        if _STARTS_SQL.match(text) or (name != "query" and only_reads(text)):
            return argument
    # Data frames have a `query` too, which takes no SQL.
    return None if name == "query" else call.args[0]


def lists_tables(call: ast.Call) -> bool:
    """Whether a call asks a database for its tables or columns, without any SQL."""
    return _LISTS_TABLES.fullmatch(dotted(call.func).rpartition(".")[2]) is not None


def fetches_rows(call: ast.Call, names: Names) -> bool:
    """Whether a call takes the next rows of a query."""
    parts = dotted(call.func).split(".")
    return parts[0] in names.connections and _FETCHES.fullmatch(parts[-1]) is not None


def opens_reader(call: ast.Call, names: Names) -> bool:
    """Whether a call only opens a cursor or a table on a connection."""
    parts = dotted(call.func).split(".")
    return parts[0] in names.connections and _OPENS.fullmatch(parts[-1]) is not None


def _statements(text: str) -> list[str]:
    bare = _COMMENTS_AND_QUOTES.sub(" ", text).lower()
    return [statement.strip() for statement in bare.split(";") if statement.strip()]


def only_reads(text: str) -> bool:
    """Whether SQL is known to leave the database and its connection as they were."""
    found = _statements(text)
    return bool(found) and all(_READS.match(s) and not _WRITES.search(s) for s in found)


def is_peek(text: str) -> bool:
    """Whether SQL only asks which tables there are, or for a table's first rows."""
    return only_reads(text) and all(
        _LOOKS_AT_TABLES.fullmatch(statement) and "distinct" not in statement
        for statement in _statements(text)
    )
