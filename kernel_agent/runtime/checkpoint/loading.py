"""Load a checkpoint that the host sends into this kernel."""

from __future__ import annotations

import base64
import importlib
import re
import sys
import warnings
from contextlib import suppress
from typing import Any

from ..cell import get_shell
from . import pickling

restored_submodules: set[str] = set()
_received: dict[int, bytes] = {}
"""The pieces that the host has sent so far, by offset."""


def prepare(python: str, path: list[str], modules: dict[str, str], submodules: list[str]) -> Any:
    """Import the modules again. Returns those that failed, or None in another Python."""
    if python != sys.implementation.cache_tag:
        return None
    # The folders of another environment's packages would mix two environments.
    added = (entry for entry in path if not re.search(r"-packages|python3", entry))
    sys.path += [entry for entry in added if entry not in sys.path]
    lost = {}
    for name, module in modules.items():
        try:
            get_shell().user_ns[name] = importlib.import_module(module)
        except (Exception, SystemExit) as error:
            lost[name] = pickling.describe(error)
    restored_submodules.update(submodules)
    for module in submodules:
        with suppress(Exception):
            importlib.import_module(module)
    return lost


def receive(offset: int, data: str) -> None:
    _received[offset] = base64.b64decode(data)


def restore(groups: list[dict[str, Any]], last: str) -> dict[str, str]:
    """Load groups, whose bytes are what was received and then `last`. Returns the names lost."""
    data = b"".join([*(_received[at] for at in sorted(_received)), base64.b64decode(last)])
    _received.clear()
    lost: dict[str, str] = {}
    start = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for group in groups:
            values = pickling.load(data[start : start + group["size"]], group["ends"])
            start += group["size"]
            for aliases, (value, error) in zip(group["names"], values):
                if error is None:
                    get_shell().user_ns.update(dict.fromkeys(aliases, value))
                else:
                    lost.update(dict.fromkeys(aliases, pickling.describe(error)))
    return lost
