"""Cut a notebook that someone else wrote into turns, with dead ends, corrections and answers."""

import ast
import random
import re
from dataclasses import dataclass, field

_FIGURE = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?![\w.])")
# An object's repr or a folder's name has digits in it, but nobody would answer with them.
_NO_RESULT = re.compile(r" at 0x|<Axes|<Figure|Text\(|/tmp/|^\w+\(.*=", re.M)
_LOADS_FRAME = re.compile(r"^(\w+) = (?:pd|pandas)\.read_\w+\(", re.M)
_DEAD_ENDS = (
    "{frame}.haed()",
    "{frame}.tail(3)",
    "print({frame}.dtypes)",
    "trial = {frame}.dropna().iloc[::2]\nprint(len(trial), 'rows would be left')",
    "{frame}['no such column'].sum()",
)
_DEAD_ENDS_WITHOUT_FRAME = ("import not_installed", "import os\nprint(len(os.listdir()) > 0)")


@dataclass
class Turn:
    cells: list = field(default_factory=list)
    result: int | None = None
    """The index in `cells` of the cell that the answer rests on."""
    is_computed: bool = False
    """Whether the last cell calls `rt.answer`. Otherwise a plain reply quotes the result."""


def figures(text):
    return _FIGURE.findall(text)


def quoted_figure(text):
    """The figure that a reply quotes from a result: its longest, wherever it stands."""
    return max(figures(text), key=lambda figure: (len(figure), figure), default=None)


def _statements(source):
    try:
        return ast.parse(source).body
    except SyntaxError:
        return []


def _split_last(source):
    """The source before the last statement and that statement, if it starts a line."""
    body = _statements(source)
    if not body or body[-1].col_offset or not isinstance(body[-1], ast.Expr | ast.Assign):
        return source, None
    return "".join(source.splitlines(keepends=True)[: body[-1].lineno - 1]), body[-1]


def _with_named_result(source, name):
    """The same cell, which also keeps the value that it shows, or None if there is none."""
    start, last = _split_last(source)
    if not isinstance(last, ast.Expr) or ast.unparse(last).endswith(".info()"):
        return None
    value = last.value
    if isinstance(value, ast.Call) and ast.unparse(value.func) == "print":
        if len(value.args) != 1:
            return None
        return f"{start}{name} = {ast.unparse(value.args[0])}\nprint({name})"
    if "print(" in start:
        return None
    return f"{start}{name} = {ast.unparse(value)}\n{name}"


def _with_typo(source):
    """The cell with a name misspelt in its last statement, and then that statement alone."""
    start, last = _split_last(source)
    if last is None or source.rstrip().endswith(";"):
        return [source]
    correct = ast.unparse(last)
    names = [node for node in ast.walk(last.value) if isinstance(node, ast.Name)]
    if not names:
        return [source]
    min(names, key=lambda node: (node.lineno, node.col_offset)).id += "_typo"
    return [start + ast.unparse(last), correct]


def _is_result(source, shown):
    # A string that serves as a comment is echoed if it ends the cell.
    last = _split_last(source)[1]
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Constant):
        return False
    if shown["error"] or shown["figures"] or _NO_RESULT.search(shown["text"]):
        return False
    return bool(figures(shown["text"]))


def cut(sources, shown, seed):
    """Up to three turns. `shown` is what each cell showed in stock Jupyter."""
    chance = random.Random(seed)
    results = [index for index, each in enumerate(shown) if _is_result(sources[index], each)]
    thirds = (len(results) * part // 3 for part in (1, 2, 3))
    answers = sorted({results[count - 1] for count in thirds if count})
    turns, frame = [Turn()], None
    for index, source in enumerate(sources):
        turn, name = turns[-1], f"result_{len(turns)}"
        if index in answers:
            named = _with_named_result(source, name) if chance.random() < 0.6 else None
            turn.result, turn.is_computed = len(turn.cells), named is not None
            turn.cells.append(named or source)
        elif shown[index]["error"] or shown[index]["figures"] or chance.random() > 0.25:
            turn.cells.append(source)
        else:
            turn.cells += _with_typo(source)
        if not shown[index]["error"] and (loaded := _LOADS_FRAME.search(source)):
            frame = loaded[1]
        if index in answers or chance.random() < 0.15:
            dead_end = chance.choice(_DEAD_ENDS if frame else _DEAD_ENDS_WITHOUT_FRAME)
            turn.cells.append(dead_end.format(frame=frame))
        if index in answers[:-1]:
            turns.append(Turn())
    for number, turn in enumerate(turns, 1):
        if turn.is_computed:
            turn.cells.append(f'rt.answer(f"Part {number} comes to {{result_{number}}}")')
    return turns
