"""Give a notebook's parameters new values. A value is data, and never becomes code."""

import ast
import json
import keyword
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kernel_agent.analysis import syntax
from kernel_agent.errors import ConfigError
from kernel_agent.notebook.cells import Cell

TAG, INJECTED_TAG = "parameters", "injected-parameters"
_Assignment = ast.Assign | ast.AnnAssign


class CommandLineValue(str):
    """A value as typed on a command line. It stays text if the parameter's default is text."""


def has_tag(cell: Cell, tag: str) -> bool:
    tags = cell.data["metadata"].get("tags")
    return cell.kind == "code" and isinstance(tags, list) and tag in tags


def literal(value: Any) -> str:
    """Python source for a value."""
    if value is None or isinstance(value, bool):
        return repr(value)
    for kind in (str, int, float):
        if isinstance(value, kind):  # A subclass may print as anything.
            text = kind.__repr__(value)
            if isinstance(value, float) and not math.isfinite(value):
                return f'float("{text}")'
            return text
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({''.join(f'{literal(item)}, ' for item in value)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(k)}: {literal(v)}' for k, v in value.items())}}}"
    raise ConfigError(
        f"A parameter can't be a {type(value).__name__}. Pass text, a number, True, False, None, "
        "or a list or dict of those."
    )


def _assignments(body: Sequence[ast.stmt]) -> list[tuple[str, ast.expr]]:
    found = []
    for node in body:
        if isinstance(node, _Assignment) and node.value is not None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found += [(t.id, node.value) for t in targets if isinstance(t, ast.Name)]
    return found


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True


def _value(name: str, given: Any, default: ast.expr) -> str:
    """Python source for a parameter. Typed text is read as the kind of value its default is."""
    if not isinstance(given, CommandLineValue):
        return literal(given)
    usual = ast.literal_eval(default) if _is_literal(default) else None
    if not isinstance(usual, str):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, ConfigError):
                value = read(given)
                if not isinstance(usual, int | float) or isinstance(value, int | float | None):
                    return literal(value)
        if usual is not None:
            raise ConfigError(
                f"The parameter {name} is {usual!r} in the notebook, and {str(given)!r} is no such "
                "value. Write it as in Python or JSON."
            )
    return literal(given)


def inject(cells: list[Cell], values: Mapping[str, Any]) -> None:
    """Set parameters in `cells`, which are changed in place and so must be copies."""
    for name in values:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise ConfigError(f"{name!r} can't be a parameter's name. Pass -p NAME=VALUE.")
    tagged = next((cell for cell in cells if has_tag(cell, TAG)), None)
    if tagged is None:
        for name, given in values.items():
            _replace(cells, name, given)
        return
    defaults = dict(_assignments(syntax.tree(tagged.source).body))
    if unknown := [name for name in values if name not in defaults]:
        raise ConfigError(
            f"The notebook has no parameter {unknown[0]}. Its parameters cell sets: "
            f"{', '.join(defaults) or 'nothing'}."
        )
    lines: dict[str, str] = {}
    for earlier in [cell for cell in cells if has_tag(cell, INJECTED_TAG)]:
        lines |= {n: ast.unparse(v) for n, v in _assignments(syntax.tree(earlier.source).body)}
        cells.remove(earlier)
    lines |= {name: _value(name, given, defaults[name]) for name, given in values.items()}
    cell = Cell.code("\n".join(["# Parameters", *(f"{n} = {v}" for n, v in lines.items())]))
    cell.tag(INJECTED_TAG)
    cells.insert(cells.index(tagged) + 1, cell)


def _replace(cells: list[Cell], name: str, given: Any) -> None:
    """Set a parameter where no cell is tagged, by replacing the one literal that it is set to."""
    code = [cell for cell in cells if cell.kind == "code"]
    places = [
        (cell, value)
        for cell in code
        for target, value in _assignments(syntax.tree(cell.source).body)
        if target == name
    ]
    texts = {ast.dump(value) for _, value in places}
    if len(texts) != 1 or not _is_literal(places[0][1]):
        what = "more than once, or by a computation" if places else "nowhere"
        raise ConfigError(
            f"The notebook has no cell tagged `{TAG}`, and sets {name} {what}. Put `{name} = ...` "
            f"in a cell near the top, and give that cell the tag `{TAG}`."
        )
    for cell, node in reversed(places):
        lines = cell.source.encode().splitlines(keepends=True)
        skipped = next(number for number, line in enumerate(lines) if line.strip())
        start = len(b"".join(lines[: skipped + node.lineno - 1])) + node.col_offset
        end = len(b"".join(lines[: skipped + (node.end_lineno or 1) - 1])) + (
            node.end_col_offset or 0
        )
        whole = b"".join(lines)
        try:
            is_there = ast.dump(ast.parse(b"(%s)" % whole[start:end], mode="eval").body) in texts
        except (SyntaxError, ValueError):
            is_there = False
        if not is_there:
            raise ConfigError(f"{name} is set within a magic. Put it in a cell tagged `{TAG}`.")
        cell.data["source"] = (
            whole[:start].decode() + _value(name, given, node) + whole[end:].decode()
        )
