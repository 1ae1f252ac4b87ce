"""Helpers that reach the person or the session."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .. import bridge
from .results import Text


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
    """In plan mode: save this plan, and ask the person for leave to carry it out."""
    return Text(bridge.call("plan", text=str(text)))
