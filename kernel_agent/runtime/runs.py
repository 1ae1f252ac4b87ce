"""Helpers that report to whoever started the work."""

from __future__ import annotations

import os

from . import bridge


def log(message: object) -> None:
    """Add a line to the run's log."""
    if bridge.has_host():
        bridge.call("log", message=str(message))
    print(message)


def artifact(path: str | os.PathLike[str]) -> None:
    """Mark a file as a result of the run."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no file {os.fspath(path)!r}. Write it first.")
    if bridge.has_host():
        bridge.call("artifact", path=os.path.abspath(path))
