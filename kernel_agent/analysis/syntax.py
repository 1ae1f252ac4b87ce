"""Parse a cell as IPython would run it, with the code inside its magics made visible."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from kernel_agent.analysis import magics
from kernel_agent.analysis.magics import Magic

_CHANGES_NO_SETTING = re.compile(
    r"who\w*|p(info2?|doc|def|source|wd|ip)|ls\w*|cat|history|writefile|(ba)?sh|sx|capture"
)
_EXPANDED_NAME = re.compile(r"(?:\$\{?|\{)([A-Za-z_]\w*)")
_MAY_HOLD_CODE = re.compile("get_ipython|_magic|exec")
_PROMPTS = (">>>", "In [", "[ins] ", "[nav] ", "...:", "....")
_IPYTHON_LINE_BREAKS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"
"""IPython starts a new line at these, and Python does not."""
SETTING = "__setting__"
"""A call of this name stands for a magic that may change how later cells behave."""


def parse(source: str) -> ast.Module:
    """The syntax tree of a cell. It is empty for invalid code, of which nothing runs.

    A magic appears as the call that IPython makes of it, followed by the code that it runs and an
    assignment to each name that it binds. A literal `exec("...")` is followed by its code too.
    """
    source = re.sub(r"\A\s*\n", "", source)  # IPython numbers the lines without these.
    module = _parse_python(source)
    # IPython is slow to import, and most cells are plain Python.
    if module is None or _may_be_rewritten(source):
        source = _transform(source)
        module = _parse_python(source) or module
    module = module or ast.Module([], [])
    automagic = _automagic_call(source, module)
    # Python reads some other letters as ASCII ones in a name, so those sources are searched too.
    if _MAY_HOLD_CODE.search(source) or not source.isascii():
        with suppress(RecursionError):
            _Inliner().visit(module)
    module.body += automagic
    return module


@lru_cache(maxsize=4096)
def tree(source: str) -> ast.Module:
    """`parse` with a cache, for callers that read a cell many times. Don't change the result."""
    return parse(source)


def top_level(source: str) -> tuple[list[ast.stmt], list[str]]:
    """A cell's statements with magics left as calls, and the lines that their numbers refer to.

    The lines are the cell's own, unless IPython joins, splits or unindents them.
    """
    source = re.sub(r"\A\s*\n", "", source)
    lines = re.split(r"\r\n?|\n", source.rstrip())
    module = _parse_python(source)
    if module is None or _may_be_rewritten(source):
        python = _transform(source)
        module, rewritten = _parse_python(python), python.rstrip().split("\n")
        if len(rewritten) != len(lines) or lines[0][:1].isspace() or _may_be_rewritten(source):
            lines = rewritten
    return module.body if module else [], lines


def _parse_python(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _may_be_rewritten(source: str) -> bool:
    """Whether IPython may read this valid Python in another way.

    To Python, `In [1]: df = 1` is an annotated assignment to `In[1]`. IPython strips the prompt.
    """
    if any(character in source for character in _IPYTHON_LINE_BREAKS):
        return True
    return any(line.lstrip().startswith(_PROMPTS) for line in source.splitlines())


def _transform(source: str) -> str:
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        with warnings.catch_warnings(action="ignore"):
            return str(TransformerManager().transform_cell(source))
    except (SyntaxError, ValueError, RuntimeError, IndexError):
        return source


def _automagic_call(source: str, as_python: ast.Module) -> list[ast.stmt]:
    """The statements for a magic that is written without its `%`.

    `rm -r /data` is also valid Python, and runs as that if `rm` is a variable. The tree then
    holds both readings.
    """
    magic = magics.automagic(source)
    if magic is None:
        return []
    is_python = bool(as_python.body)
    if is_python:
        is_call_or_item = source.startswith(("(", "["), len(magic.name))
        if is_call_or_item or not isinstance(as_python.body[0], ast.Expr):
            return []  # `reset()`, `store["a"]` and `mv += 1` plainly mean a variable.
    call = ast.parse(f"get_ipython().run_line_magic({magic.name!r}, {magic.line!r})")
    if is_python:
        # Without the mark of a setting, or merely showing a variable `sql` would count as one.
        return call.body + _statements_of(magic)
    _Inliner().visit(call)
    return call.body


def executed_text(node: ast.expr) -> str | None:
    """The code in a literal `exec("...")`."""
    match node:
        case ast.Call(ast.Name("exec"), [ast.Constant(str(code))]):
            return code
    return None


def _statements_of(magic: Magic) -> list[ast.stmt]:
    """The code that a magic runs, and an assignment to each name that it binds."""
    pieces = [*magic.python_code(), *(f"{name} = None" for name in magic.bound_names())]
    return [statement for piece in pieces for statement in parse(piece).body]


def _located_at(node: ast.stmt, statements: list[ast.stmt]) -> list[ast.stmt]:
    for statement in statements:
        for part in ast.walk(statement):
            ast.copy_location(part, node)
    return statements


class _Inliner(ast.NodeTransformer):
    """Adds the code that a magic or `exec` holds as text to the tree, beside the call."""

    def visit_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        inner: list[ast.stmt] = []
        if (code := executed_text(node.value)) is not None:
            inner = self.visit(_parse_python(code) or ast.Module([], [])).body
        elif magic := magics.called_by(node.value):
            inner = _statements_of(magic)
            if magic.name not in magics.RUN_PYTHON and not _CHANGES_NO_SETTING.fullmatch(
                magic.name
            ):
                inner += ast.parse(f"{SETTING}()").body
        self.generic_visit(node)
        return [node, *_located_at(node, inner)]

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        if node.value is None or (magic := magics.called_by(node.value)) is None:
            return [node]
        inner = _statements_of(magic)
        if magic.name == "time" and inner and isinstance(last := inner[-1], ast.Expr):
            # `x = %time f()` assigns the value of `f()`.
            inner = [ast.Expr(node.value), *inner[:-1]]
            _located_at(node, [last])
            node.value = last.value
        return [*_located_at(node, inner), node]

    visit_AnnAssign = visit_AugAssign = visit_Assign

    def visit_Call(self, node: ast.Call) -> ast.Call:
        """Add the variables that a magic reads as `$name` or `{name}` to its arguments."""
        self.generic_visit(node)
        if dotted(node.func).startswith("get_ipython."):
            names = [name for text in strings(node) for name in _EXPANDED_NAME.findall(text)]
            node.args += [ast.Name(name, ast.Load()) for name in names]
        return node


def dotted(node: ast.AST) -> str:
    """The dotted name of an expression: `a.b.c` for `a.b().c`, and `.c` if no name starts it."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(value, attr):
            return f"{dotted(value)}.{attr}"
        case ast.Call(value) | ast.Subscript(value) | ast.Await(value) | ast.Starred(value):
            return dotted(value)
    return ""


def strings(node: ast.AST) -> Iterator[str]:
    """The string literals within a node."""
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value


def calls(source: str) -> Iterator[tuple[str, ast.Call]]:
    """Each call in a cell, with the dotted name of what it calls."""
    return ((dotted(n.func), n) for n in ast.walk(tree(source)) if isinstance(n, ast.Call))


def has_call(source: str, pattern: str) -> bool:
    """Whether the dotted name of any call ends in `pattern`."""
    return any(re.search(rf"(^|\.)({pattern})$", name) for name, _ in calls(source))
