"""Find which of a table's columns a statement sets, and which it may use."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from kernel_agent.analysis import syntax

_INDEXERS = ("loc", "iloc", "at", "iat")
_PICKS_COLUMNS = ("select", "agg", "get_column")
_KEEPS_COLUMNS_APART = (
    *("groupby", "group_by", "filter", "sort", "sort_values", "head", "tail", "copy"),
    *("reset_index", "set_index", "merge", "join", "with_columns", "lazy", "loc"),
)
"""What these give depends on no column but those that the code names."""
_GOES_BY = ("groupby", "group_by", "sort", "sort_values", "set_index", "col", "merge", "join")
_KEY_ARGUMENTS = ("by", "on", "left_on", "right_on")


class Setting(NamedTuple):
    """A statement that gives `target` the columns of `table`, with some of them set anew."""

    target: str
    table: str
    columns: list[str]
    values: list[ast.AST]
    is_whole: bool = True
    """Whether every row of those columns is set."""


def setting(statement: ast.stmt) -> Setting | None:
    match statement:
        case ast.Assign([ast.Subscript(ast.Name(table), ast.Constant(str(column)))], value):
            return Setting(table, table, [column], [value])
        case ast.Assign(
            [
                ast.Subscript(
                    ast.Attribute(ast.Name(table), "loc"),
                    ast.Tuple([rows, ast.Constant(str(column))]),
                )
            ],
            value,
        ):
            return Setting(table, table, [column], [rows, value], ast.unparse(rows) == ":")
        case ast.Assign(
            [ast.Name(target)],
            ast.Call(ast.Attribute(ast.Name(table), "assign" | "with_columns"), given, keywords),
        ):
            made = [*map(_made_by, given), *(_Made(k.arg, k.value) for k in keywords)]
            if made and all(each.column for each in made):
                names = [str(each.column) for each in made]
                return Setting(target, table, names, [each.value for each in made])
    return None


class _Made(NamedTuple):
    column: str | None
    value: ast.AST


def _made_by(expression: ast.expr) -> _Made:
    """A polars expression makes the column of its alias, or else of the one that it starts with."""
    match expression:
        case ast.Call(ast.Attribute(value, "alias"), [ast.Constant(str(column))]):
            return _Made(column, value)
    node = expression
    while isinstance(node, ast.Call | ast.Attribute):
        match node:
            case ast.Call(ast.Attribute(_, "col"), [ast.Constant(str(column))]):
                return _Made(column, expression)
        node = node.func if isinstance(node, ast.Call) else node.value
    return _Made(None, expression)


def words(node: ast.AST) -> set[str]:
    """The strings and attributes in some code, among which are the columns that it names."""
    attributes = (part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute))
    in_queries = (word for query in _queries(node) for word in re.findall(r"\w+", query))
    return {*syntax.strings(node), *attributes, *in_queries} - set(_INDEXERS)


def _queries(node: ast.AST) -> Iterator[str]:
    """The texts in which columns are named without quotes, as in SQL."""
    for part in ast.walk(node):
        match part:
            case ast.Call(ast.Attribute(_, "sql" | "execute" | "query" | "eval"), [query, *_]):
                yield from syntax.strings(query)


def picks_rows_by_all(node: ast.AST) -> bool:
    """Whether code picks or groups rows by all their columns, as `dropna()` does, or by any."""
    if _has_unnamed_key(node):
        return True
    for part in ast.walk(node):
        match part:
            case ast.Call(ast.Attribute(_, "dropna" | "drop_nulls" | "drop_duplicates"), [], given):
                if all(keyword.arg != "subset" for keyword in given):
                    return True
    return False


def _has_unnamed_key(node: ast.AST) -> bool:
    """Whether a variable says which column to go by, as in `groupby(name)` or `col(name)`."""
    for part in ast.walk(node):
        match part:
            case ast.Call(ast.Attribute(_, method), given, keywords) if method in _GOES_BY:
                keys = [each.value for each in keywords if each.arg in _KEY_ARGUMENTS]
                keys += [] if method in ("merge", "join") else given[:1]
                items = (item for key in keys for item in getattr(key, "elts", [key]))
                if any(isinstance(item, ast.Name | ast.Starred | ast.JoinedStr) for item in items):
                    return True
    return False


def may_use_all(node: ast.AST, table: str) -> bool:
    """Whether code may use, or pass on, columns of a table that it does not name."""
    parents = {child: part for part in ast.walk(node) for child in ast.iter_child_nodes(part)}
    uses = [part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id == table]
    if any(re.search(r"(?<!\()\*", query) and table in query for query in _queries(node)):
        return True
    if not uses:  # A function may read the table, unless the code is a mere expression of polars.
        return any(isinstance(p, ast.Call) and isinstance(p.func, ast.Name) for p in ast.walk(node))
    return _has_unnamed_key(node) or not all(_ends_in_named_columns(use, parents) for use in uses)


def _ends_in_named_columns(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    while parent := parents.get(node):
        match parent:
            case ast.Call(ast.Name("len")):
                return True
            case ast.Subscript(value, key) if value is node:
                if _is_names(key.elts[-1] if isinstance(key, ast.Tuple) and key.elts else key):
                    return True
            case ast.Attribute(_, name) if name not in _KEEPS_COLUMNS_APART:
                call = parents.get(parent)
                if not isinstance(call, ast.Call) or call.func is not parent:
                    return name not in (*_INDEXERS, "T", "values", "plot")
                given = [*call.args, *(keyword.value for keyword in call.keywords)]
                return name in _PICKS_COLUMNS and all(map(_names_a_column, given))
            case ast.Attribute():
                pass
            case ast.Call(function) if function is node:
                pass
            case _:
                return False
        node = parent
    return False


def _is_names(key: ast.AST) -> bool:
    if isinstance(key, ast.List):
        return all(map(_is_names, key.elts))
    return isinstance(key, ast.Constant) and isinstance(key.value, str)


def _names_a_column(argument: ast.expr) -> bool:
    """A lone string may be a function for every column, as in `agg("sum")`."""
    return not isinstance(argument, ast.Constant | ast.List) and any(syntax.strings(argument))
