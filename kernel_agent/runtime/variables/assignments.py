"""Know which names the person's own cells assign, since comparing values can't always tell.

After their own `import pandas as pd`, that name is theirs, though its value has not changed.
"""

from __future__ import annotations

import ast
import itertools
import warnings
from contextlib import suppress

from ..cell import get_shell
from .bytecode import uses

_MAX_CELLS = 1_000
_clock = itertools.count()
_cells: dict[str, int] = {}
"""The source of each recent cell, and when it last ran. It is only read for an undo or a redo."""


def now() -> int:
    return next(_clock)


def note(source: str) -> None:
    _cells.pop(source, None)
    _cells[source] = now()
    if len(_cells) > _MAX_CELLS:
        del _cells[next(iter(_cells))]


def since(moment: int) -> set[str]:
    """The names that the cells after a moment bind or delete."""
    names: set[str] = set()
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for source in (source for source, ran in list(_cells.items()) if ran > moment):
        # A cell that does not compile has assigned nothing.
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            python = get_shell().input_transformer_manager.transform_cell(source)
            names |= uses(compile(python, "<cell>", "exec", flags, dont_inherit=True)).may_rebind
    return names
