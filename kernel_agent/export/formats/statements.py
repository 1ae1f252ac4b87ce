"""Rewrite one cell as plain Python that does what the kernel did."""

import ast
import inspect
import io
import re
import symtable
import tokenize
from types import CodeType

from IPython.core.inputtransformer2 import TransformerManager

from kernel_agent.notebook.cells import FAILS_TAG, Cell

# These set up a front end or an environment, or ask for help, and compute nothing.
_NO_WORK = re.compile(
    r"^([ \t]*)(?:get_ipython\(\)\.run_line_magic\('(matplotlib|config|pip|conda|uv|pinfo2?|"
    r"autoreload|load_ext(?=', 'autoreload))', '(.*)'\)"
    r"|get_ipython\(\)\.system\('((?:uv |python3? -m )?pip install)(.*)'\))$",
    re.MULTILINE,
)
_FUTURE = re.compile(r"^from __future__ import [\w, ]+$", re.MULTILINE)


def commented(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.replace("\0", "").splitlines())


def has_failed(cell: Cell) -> bool:
    tags = cell.data["metadata"].get("tags") or ()
    return FAILS_TAG in tags or any(output["output_type"] == "error" for output in cell.outputs)


def plain_python(cell: Cell) -> tuple[str, list[str]]:
    """The cell's code, and its `__future__` imports, which belong at the top of a script."""
    code = _NO_WORK.sub(_disabled, TransformerManager().transform_cell(cell.source)).rstrip()
    futures, code = _FUTURE.findall(code), _FUTURE.sub("", code).lstrip("\n")
    try:
        compiled = _compile(code)
    except (SyntaxError, ValueError):
        return commented(f"This cell is not valid Python, so it did not run.\n{cell.source}"), []
    tree = ast.parse(code)
    if not tree.body:
        return code, futures
    code = _showing_result(code, tree, cell)
    if compiled.co_flags & inspect.CO_COROUTINE:
        code = _awaited(code)
    if has_failed(cell):
        code = (
            "# This cell failed in the notebook. What it did before that may matter later.\n"
            f"try:\n{_indented(code)}\nexcept (Exception, SystemExit) as _error:\n"
            '    print(f"{type(_error).__name__}: {_error}")'
        )
    return code, futures


def _compile(code: str) -> CodeType:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    compiled: CodeType = compile(code, "<cell>", "exec", flags=flags, dont_inherit=True)
    return compiled


def _disabled(match: re.Match[str]) -> str:
    line = f"%{match[2]} {match[3]}" if match[2] else f"!{match[4]}{match[5]}"
    return f"{match[1]}{'pass  ' if match[1] else ''}# {line}".rstrip()


def _showing_result(code: str, tree: ast.Module, cell: Cell) -> str:
    """Make the code print its last expression, which a kernel would have shown."""
    last = tree.body[-1]
    had_result = any(output["output_type"] == "execute_result" for output in cell.outputs)
    never_ran = cell.data.get("execution_count") is None and not cell.outputs
    if not isinstance(last, ast.Expr) or not (had_result or never_ran) or code.endswith(";"):
        return code
    expression = ast.get_source_segment(code, last) or ""
    if expression.startswith("print("):
        return code
    lines = code.encode().splitlines(keepends=True)  # Columns count bytes.
    head = (b"".join(lines[: last.lineno - 1]) + lines[last.lineno - 1][: last.col_offset]).decode()
    is_bare_tuple = isinstance(last.value, ast.Tuple)
    shown = f"_show(({expression}))" if is_bare_tuple else f"_show({expression})"
    return head + shown + code[len(head) + len(expression) :]


def _awaited(code: str) -> str:
    """Wrap code that has a top-level `await`, so that a script can run it."""
    try:
        source = f"async def _cell():\n{_indented(code)}"
        names = [s.get_name() for s in _scope(source).get_symbols() if s.is_local()]
        declared = f"    global {', '.join(names)}\n" if names else ""
        source = source.replace("\n", f"\n{declared}", 1)
        _compile(source)
    except SyntaxError:  # A function can't hold `import *`, nor annotate a global.
        flags = f"flags={ast.PyCF_ALLOW_TOP_LEVEL_AWAIT}"
        return f'_loop.run_until_complete(eval(compile({code!r}, "<cell>", "exec", {flags})))'
    return f"{source}\n\n\n_loop.run_until_complete(_cell())"


def _scope(function: str) -> symtable.SymbolTable:
    return symtable.symtable(function, "<cell>", "exec").get_children()[-1]


def _indented(code: str) -> str:
    """Indent code, except for lines inside a string, whose indentation is part of its value."""
    inside: set[int] = set()
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        inside.update(range(token.start[0] + 1, token.end[0] + 1))
    lines = enumerate(code.split("\n"), 1)
    return "\n".join(line if n in inside or not line else f"    {line}" for n, line in lines)
