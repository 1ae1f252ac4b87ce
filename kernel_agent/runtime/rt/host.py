"""Helpers that the host answers: they ask the person, report on a run, or read earlier cells."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from .. import bridge
from .results import Rows, Text

LOG_LEVELS = ("debug", "info", "warning", "error")


def ask(question: str, choices: Sequence[str] = ()) -> str:
    """Ask the person and return the answer. Raises EOFError at once if nobody is there."""
    return str(bridge.call("ask", question=str(question), choices=[str(c) for c in choices]))


def submit(value: Any) -> None:
    """End the turn after this cell, with `value` as its result: a string as it is, else JSON."""
    text = value
    if not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False, default=bridge.plain)
    if bridge.has_host():
        bridge.call("submit", text=text)
    print(f"Submitted: {text}")


def log(message: object, level: str = "info") -> None:
    """Add a line to the run's log. The levels are debug, info, warning and error."""
    if level.lower() not in LOG_LEVELS:
        raise ValueError(f"There is no level {level!r}. Use one of: {', '.join(LOG_LEVELS)}.")
    if bridge.has_host():
        bridge.call("log", message=str(message), level=level.lower())
    print(message)


def artifact(path: str | os.PathLike[str]) -> None:
    """Mark a file as a result of the run."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no file {os.fspath(path)!r}. Write it first.")
    if bridge.has_host():
        bridge.call("artifact", path=os.path.realpath(path))


def cells(find: str | None = None, last: int = 30) -> Rows:
    """List this session's earlier cells: id, role and one line of each.

    With `find`, a regular expression, only cells whose source or output matches are listed, each
    with the line that matched. Of those, the `last` ones are returned.
    """
    return Rows(bridge.call("cells", find=find, last=last))


def source(cell: str, start: int = 0, length: int = 15_000) -> Text:
    """Read an earlier cell's code or text by the cell's id: `length` characters from `start`."""
    return Text(bridge.call("source", cell=cell, start=start, length=length))


def output(cell: str, start: int = 0, length: int = 15_000, find: str | None = None) -> Text:
    """Read an earlier cell's output by the cell's id, however it was clipped.

    Returns `length` characters from `start` (negative counts from the end). With `find`, a regular
    expression, only the matching lines count.
    """
    return Text(bridge.call("output", cell=cell, start=start, length=length, find=find))


def given(name: str) -> Any:
    """In a sub-agent: a value that its parent passed in."""
    from .values import decode

    return decode(bridge.call("given", name=name))


def plan(text: str) -> Text:
    """In plan mode: save this plan, and ask the person to approve it."""
    return Text(bridge.call("plan", text=str(text)))
