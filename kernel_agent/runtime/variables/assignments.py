"""Know which names the person's own cells assign, since comparing values can't always tell.

After their own `import pandas as pd`, that name is theirs, though its value has not changed.
"""

from __future__ import annotations

import ast
import itertools
import math
import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..cell import get_shell
from .bytecode import uses

_MAX_CELLS = 1_000
_TIMED = ("get_ipython().run_line_magic('time',", "get_ipython().run_cell_magic('time',")
_clock = itertools.count()
_cells: dict[tuple[str, float], int] = {}
"""When each recent cell last ran, by its source and the line at which it failed."""


def now() -> int:
    return next(_clock)


def note(result: Any) -> None:
    """Note a cell that has run. Its source is only read for an undo or a redo."""
    end = math.inf if result.success else 0
    if (error := result.error_in_exec) is not None:
        frames = traceback.walk_tb(error.__traceback__)
        end = next((line for frame, line in frames if frame.f_code.co_name == "<module>"), 0)
    key = result.info.raw_cell, end
    _cells.pop(key, None)
    _cells[key] = now()
    if len(_cells) > _MAX_CELLS:
        del _cells[next(iter(_cells))]


def since(moment: int) -> set[str]:
    """The names that the cells after a moment have surely bound."""
    names: set[str] = set()
    for cell, ran in list(_cells.items()):
        if ran > moment:
            with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                names.update(_bound(*cell))
    return names


def _bound(source: str, end: float) -> Iterator[str]:
    python = get_shell().input_transformer_manager.transform_cell(source)
    for statement in ast.parse(python).body:
        if (statement.end_lineno or 0) >= end:
            return
        call = getattr(statement, "value", None)
        if isinstance(call, ast.Call) and ast.unparse(call).startswith(_TIMED):
            yield from _bound(ast.literal_eval(call.args[-1]), math.inf)
        module, flags = ast.Module([statement], []), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        yield from uses(compile(module, "<cell>", "exec", flags, dont_inherit=True)).stores
