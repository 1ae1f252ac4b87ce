"""Helpers that report to whoever started the work."""

from __future__ import annotations

import os

from .. import bridge

LEVELS = ("debug", "info", "warning", "error")


def log(message: object, level: str = "info") -> None:
    """Add a line to the run's log. The levels are debug, info, warning and error."""
    if level.lower() not in LEVELS:
        raise ValueError(f"There is no level {level!r}. Use one of: {', '.join(LEVELS)}.")
    if bridge.has_host():
        bridge.call("log", message=str(message), level=level.lower())
    print(message)


def artifact(path: str | os.PathLike[str]) -> None:
    """Mark a file as a result of the run."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no file {os.fspath(path)!r}. Write it first.")
    if bridge.has_host():
        bridge.call("artifact", path=os.path.realpath(path))
