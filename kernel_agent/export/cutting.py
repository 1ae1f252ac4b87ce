"""Split a failed cell into the statements that ran, and the one that failed."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from kernel_agent.analysis import calls, syntax
from kernel_agent.context.views import plain
from kernel_agent.export import external_effects
from kernel_agent.notebook.cells import Cell

_CELL_FRAME = re.compile(r"^\s*(?:Cell|Input) In ?\[\d*\], line (\d+)(, in )?", re.MULTILINE)
_MAGIC_FRAME = re.compile(r"^File <(?:timed \w+|string)>:(\d+)(, in )?", re.MULTILINE)
_CHAINED = re.compile(r"^(?:During handling of the above|The above exception was).*", re.MULTILINE)
_WRAPPER = re.compile(r"\s*%%(time|prun|capture)\b.*\n")
_WRONG_KIND_OF_VALUE = re.compile(r"'(NoneType|float|int|str|bool|\w*NaT\w*|NAType)' |accessor")
_Loop = ast.For | ast.AsyncFor | ast.While


@dataclass
class Cut:
    """What ran of a failed cell."""

    statements: list[str] = field(default_factory=list)
    """Code that ran to its end, and that raises no error when it runs again."""
    failed: str = ""
    """The code that failed, as far as `statements` does not cover it."""
    is_half_run: bool = False
    """Whether that code may have changed something before it failed."""


@dataclass
class _Failure:
    line: int | None
    is_in_function: bool
    """Whether it came from inside a function of the notebook's own."""
    is_typo: bool
    """Whether it does not depend on the data, so that a loop met it on its first pass."""
    words: list[str]
    """What the error's message names."""
    attribute: str
    """The attribute that the cell's own code asked for in vain, if that was the error."""


def cut(cell: Cell) -> Cut:
    source, frame = cell.source, _CELL_FRAME
    if wrapper := _WRAPPER.match(source):
        source = source[wrapper.end() :]
        frame = _CELL_FRAME if wrapper[1] == "capture" else _MAGIC_FRAME
    if source.lstrip().startswith("%%"):
        return Cut([], source, is_half_run=True)
    body, lines = syntax.top_level(source)
    if not body:
        return Cut()
    failure = _failure(cell, frame)
    place = _failed_place(body, failure)
    found = Cut(_texts(body, lines, place))
    try:
        part, failed = _completed_part(body[place], failure)
    except _CannotCut:
        return Cut(found.statements, ast.unparse(body[place]), is_half_run=True)
    found.statements += map(ast.unparse, part)
    if failed:
        # An assignment that fails has not assigned anything.
        found.failed = ast.unparse(getattr(failed, "value", None) or failed)
        repeats = any(isinstance(node, ast.comprehension) for node in ast.walk(failed))
        found.is_half_run = failure.is_in_function or repeats
    return found


def _failure(cell: Cell, frame: re.Pattern[str]) -> _Failure:
    errors = [output for output in cell.outputs if output.get("output_type") == "error"]
    error = errors[-1] if errors else {}
    name, message = str(error.get("ename")), str(error.get("evalue"))
    traceback = _CHAINED.split(plain("\n".join(map(str, error.get("traceback") or ()))))[-1]
    first = frame.search(traceback)
    frames = (*_CELL_FRAME.findall(traceback), *_MAGIC_FRAME.findall(traceback))
    is_in_function = any(function for _, function in frames)
    is_typo = name in ("NameError", "ImportError", "ModuleNotFoundError") or (
        name == "AttributeError" and not _WRONG_KIND_OF_VALUE.search(message)
    )
    words = ["exit", "Exit"] if name == "SystemExit" else re.findall(r"['`]%*(\w+)['`]", message)
    line = int(first[1]) if first else None
    attribute = words[-1] if name == "AttributeError" and words and not is_in_function else ""
    return _Failure(line, is_in_function, is_typo and not is_in_function, words[::-1], attribute)


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _failed_place(body: Sequence[ast.stmt], failure: _Failure) -> int:
    """Which statement failed. Where the line leaves a choice, the error's message decides."""
    places = [
        place
        for place, statement in enumerate(body)
        if _first_line(statement) <= (failure.line or 0) <= (statement.end_lineno or 0)
    ] or list(range(len(body)))
    for word in failure.words:
        for place in places:
            if re.search(rf"\b{word}\b", ast.unparse(body[place])):
                return place
    return places[-1]


def _texts(body: Sequence[ast.stmt], lines: Sequence[str], count: int) -> list[str]:
    """The first statements as they were written, each with the comments above it."""
    found, start = [], 0
    for statement, following in pairwise(body[: count + 1]):
        end = statement.end_lineno or statement.lineno
        if statement.lineno == start or following.lineno == end:  # It shares a line.
            found.append(ast.unparse(statement))
        else:
            found.append("\n".join(lines[start:end]))
        start = end
    return found


def _completed_change(statement: ast.stmt, failure: _Failure) -> ast.expr | None:
    """The call that changed something before its result proved to lack an attribute.

    `df.dropna(inplace=True).head()` fails, but has dropped the rows.
    """
    node = getattr(statement, "value", None)
    if isinstance(node, ast.Call) and calls.last_name(node) in calls.SHOWS and node.args:
        node = node.args[0]
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        inner = node.func if isinstance(node, ast.Call) else node.value
        is_missing = isinstance(node, ast.Attribute) and node.attr == failure.attribute
        if is_missing and isinstance(inner, ast.Call):
            writes = external_effects.writes_rows(ast.unparse(inner))
            if writes or any(calls.plainly_changed_by(inner)):
                return inner
        node = inner
    return None


class _CannotCut(Exception):
    """No code without an error does exactly what the failed statement did."""


def _completed_part(
    statement: ast.stmt, failure: _Failure, *, in_loop: bool = False
) -> tuple[list[ast.stmt], ast.stmt | None]:
    """Code that does what a statement did before it failed, and the simple statement that failed.

    The statement is changed in place.
    """
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [], None
    if not hasattr(statement, "body") and not isinstance(statement, ast.Match):
        change = _completed_change(statement, failure)
        return ([ast.Expr(change)], None) if change else ([], statement)
    is_loop, is_with = isinstance(statement, _Loop), isinstance(statement, ast.With | ast.AsyncWith)
    if is_with and external_effects.writes_rows(ast.unparse(statement)):
        return [], None  # The error rolled the transaction back.
    is_branch = isinstance(statement, ast.If) and not in_loop
    if failure.line is None or not (is_with or is_branch or (is_loop and failure.is_typo)):
        raise _CannotCut
    for name in ("orelse", "body"):
        block: list[ast.stmt] = getattr(statement, name, [])
        if block and block[0].lineno <= failure.line:
            break
    else:
        return [], None  # Its first line failed.
    place = _failed_place(block, failure)
    repeats = is_loop and name == "body"
    inner, failed = _completed_part(block[place], failure, in_loop=in_loop or repeats)
    block[place:] = inner
    if repeats:
        if any(isinstance(node, ast.Continue) for node in ast.walk(statement)):
            raise _CannotCut  # Earlier passes may have skipped the typo.
        block.append(ast.Break())
    if name == "body":
        block[:] = block or [ast.Pass()]
        getattr(statement, "orelse", []).clear()
    return [statement], failed
