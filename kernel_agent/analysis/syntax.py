"""A cell's code as a syntax tree, with magics and `!commands` opened up."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from functools import lru_cache

_RUNS_PYTHON = ("time", "timeit", "capture", "prun")
_INERT = re.compile(r"who\w*|p(info2?|doc|def|source|wd|ip)|ls\w*|cat|history|writefile|(ba)?sh")
_EXPANDED = re.compile(r"(?:\$\{?|\{)([A-Za-z_]\w*)")
SETTING = "__setting__"
"""A call of this name stands for a magic that may change how later cells behave."""


@lru_cache(maxsize=4096)
def tree(source: str) -> ast.Module:
    """Empty for code that does not compile, which has done nothing. Don't change the result."""
    source = re.sub(r"\A(\s*\n)+", "", source)  # IPython numbers the lines without these.
    parsed = _parse(source)
    if parsed is None:
        from IPython.core.inputtransformer2 import TransformerManager

        try:
            parsed = _parse(TransformerManager().transform_cell(source))
        except (SyntaxError, RuntimeError, IndexError):
            parsed = None
    opened: ast.Module = _Opener().visit(parsed or ast.Module([], []))
    return opened


def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


class _Opener(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.stmt | list[ast.stmt]:
        match node.value:
            case ast.Call(ast.Name("exec"), [ast.Constant(str(code))]):
                inner = _parse(code)
            case ast.Call(
                ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                [ast.Constant(str(name)), ast.Constant(str(line)), *body],
            ):
                inner = _magic(name, line, [text for part in body for text in strings(part)])
            case _:
                inner = None
        self.generic_visit(node)
        if inner is None:
            return node
        for part in ast.walk(inner):
            ast.copy_location(part, node)
        return [node, *inner.body]

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        if dotted(node.func).startswith("get_ipython."):
            names = (name for text in strings(node) for name in _EXPANDED.findall(text))
            node.args += [ast.Name(name, ast.Load()) for name in names]
        return node


def _magic(name: str, line: str, body: list[str]) -> ast.Module | None:
    if name not in _RUNS_PYTHON:
        return None if _INERT.fullmatch(name) else _parse(f"{SETTING}()")
    line = re.sub(r"^(\s*--?[\w-]+( \d+)?)*\s*", "", line)
    code = textwrap.dedent(body[0]) if body else line
    captured = f"\n{line} = None" if name == "capture" and line.isidentifier() else ""
    return tree.__wrapped__(code + captured)


def dotted(node: ast.AST) -> str:
    """`a.b.c` for `a.b().c`, or `.c` where the chain starts with no name."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(value, attr):
            return f"{dotted(value)}.{attr}"
        case ast.Call(value) | ast.Subscript(value) | ast.Await(value) | ast.Starred(value):
            return dotted(value)
    return ""


def strings(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value


def calls(source: str) -> Iterator[tuple[str, ast.Call]]:
    return ((dotted(n.func), n) for n in ast.walk(tree(source)) if isinstance(n, ast.Call))


def has_call(source: str, pattern: str) -> bool:
    """Whether the dotted name of any call ends in `pattern`."""
    return any(re.search(rf"(^|\.)({pattern})$", name) for name, _ in calls(source))
