"""Helpers that read earlier cells back, however long ago they left the model's view."""

from __future__ import annotations

from .. import bridge
from .results import Rows, Text


def cells(find: str | None = None, last: int = 30) -> Rows:
    """List this session's earlier cells: id, role and one line of each.

    With `find`, a regular expression, only cells whose source or output matches are listed, each
    with the line that matched. Of those, the `last` ones are returned.
    """
    return Rows(bridge.call("cells", find=find, last=last))


def source(cell: str, start: int = 0, length: int = 15_000) -> Text:
    """Read an earlier cell's code or text by the cell's id: `length` characters from `start`."""
    return Text(bridge.call("source", cell=cell, start=start, length=length))
