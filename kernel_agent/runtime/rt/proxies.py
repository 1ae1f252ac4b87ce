"""Plugins' namespaces in `rt`. The plugins run in the host, so each helper is a call to it."""

from __future__ import annotations

import difflib
import os
from typing import Any

from IPython.display import display

from .. import bridge
from ..cell import get_shell
from . import values
from .results import Rows, Text

Index = dict[str, dict[str, str]]
"""For each namespace, the help text of each helper. The namespace's own is under `""`."""


def index() -> Index | None:
    """Ask the host for the plugins' namespaces.

    Returns None in a re-run, where only the recorded replies show which plugins there were.
    """
    if not bridge.has_host():
        return None if bridge.is_playing_back() else {}
    try:
        found: Index = bridge.call("plugins")
    except EOFError:
        return None
    return found


class Proxy:
    """Stands for a plugin's namespace or one of its helpers, and sends calls to the host."""

    def __init__(self, name: str, helpers: dict[str, str] | None = None) -> None:
        self.__name__, self._helpers = name, helpers

    def __getattr__(self, name: str) -> Proxy:
        # This comes first, since unpickling looks up `__setstate__` before any attribute is set.
        if name.startswith("_") or "." in self.__name__:
            raise AttributeError(name)
        known = self._helpers
        if known is not None and name not in known:
            close = difflib.get_close_matches(name, dir(self), n=1) or dir(self)
            raise AttributeError(
                f"There is no rt.{self.__name__}.{name}. "
                + (f"Try: {', '.join(close)}." if close else f"Call rt.{self.__name__} itself.")
            )
        return Proxy(f"{self.__name__}.{name}", known and {"": known[name]})

    def __dir__(self) -> list[str]:
        return [name for name in self._helpers or () if name and not name.startswith("_")]

    def __repr__(self) -> str:
        return "\n\n".join((self._helpers or {"": f"rt.{self.__name__}"}).values())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        reply = bridge.call(
            self.__name__, args=values.encode(list(args)), kwargs=values.encode(kwargs)
        )
        if "folder" in reply:
            workspace = bridge.workspace or get_shell().starting_dir
            folder = os.path.join(workspace, reply["folder"])
            os.chdir(folder if os.path.isdir(folder) else workspace)  # A re-run may not find it.
        for bundle in reply.get("shown", ()):
            display(bundle, raw=True)
        value = values.decode(reply["value"])
        if isinstance(value, str):
            return Text(value)
        return Rows(value) if isinstance(value, list) else value
