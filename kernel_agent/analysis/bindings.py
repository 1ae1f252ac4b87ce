"""Find the global names that one cell would bind, delete or change in place."""

import ast
import re
from collections.abc import Iterator

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import Bindings, Names
from kernel_agent.analysis.statements import NameAnalyser

_NAMESPACE = re.compile(r"(globals|locals|vars)\(\)|get_ipython\(\)\.user_ns")
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)


def bindings_of(code: str) -> Bindings:
    analyser = NameAnalyser(Names())
    body = syntax.parse(code).body
    analyser.visit_all(body)
    if not body:
        # The kernel's Python may be newer than ours, and accept code that we cannot parse.
        analyser.bindings.mutated.update(re.findall(r"[^\W\d]\w*", _COMMENT.sub("", code)))
    if _NAMESPACE.search(code):
        for statement in body:
            for node in ast.walk(statement):
                analyser.bindings.bound.update(_bound_by_key(node))
    return analyser.bindings


def _bound_by_key(node: ast.AST) -> Iterator[str]:
    """The names that code such as `globals()["df"] = 1` binds or deletes."""
    keys: list[ast.expr | None] = []
    match node:
        case ast.Subscript(table, key, ast.Store() | ast.Del()) if _is_namespace(table):
            keys = [key]
        case ast.Call(ast.Attribute(table, "pop" | "update"), given, named) if _is_namespace(table):
            yield from (keyword.arg for keyword in named if keyword.arg)
            for first in given[:1]:
                keys = first.keys if isinstance(first, ast.Dict) else [first]
    for each in keys:
        if isinstance(each, ast.Constant) and isinstance(each.value, str):
            yield each.value


def _is_namespace(node: ast.expr) -> bool:
    return _NAMESPACE.fullmatch(ast.unparse(node)) is not None
