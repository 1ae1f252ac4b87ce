"""In a borrowed kernel, tell the person's variables from those that the agent's cells made."""

from __future__ import annotations

import sys
from typing import Any

from ..cell import Cell, get_shell

_ours: dict[str, int] = {}
"""The id of each value, so that a name which the person binds again becomes theirs."""
_theirs: set[str] = set()
_MISSING = object()


def _their_variables() -> dict[str, Any]:
    shell = get_shell()
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if _ours.get(name) != id(value) and shell.user_ns_hidden.get(name, _MISSING) is not value
    }


def at_stake(bound: list[str], mutated: list[str], imported: dict[str, list[str]]) -> list[str]:
    """The person's variables among these. A mutation counts under each name of its object."""
    theirs, namespace = _their_variables(), get_shell().user_ns
    found = {name for name in bound if name in theirs}
    for name, (module, attribute) in imported.items():
        value: Any = sys.modules.get(module, _MISSING)
        if attribute:
            value = getattr(value, attribute, _MISSING)
        if name in theirs and theirs[name] is not value:
            found.add(name)
    objects = [namespace[name] for name in mutated if name in namespace]
    # Setting a library's option, as in plt.rcParams[...] = ..., changes no variable.
    ids = {id(value) for value in objects if not issubclass(type(value), type(sys))}
    found |= {name for name, value in theirs.items() if id(value) in ids and name[0] != "_"}
    return sorted(found - {"_"})


def before(cell: Cell, options: Any) -> None:
    _theirs.clear()
    _theirs.update(_their_variables())


def after(cell: Cell, options: Any) -> None:
    _ours.clear()
    _ours.update((n, id(v)) for n, v in list(cell.shell.user_ns.items()) if n not in _theirs)
