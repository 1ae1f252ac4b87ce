"""Report the versions of packages as cells import them, and a kernel that starts out empty."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..cell import Cell, settings

_seen: set[str] = set()
_module_count = 0
"""How many modules were loaded after the last cell. Zero before the first."""
_started_empty = False


def before(cell: Cell, options: Any) -> None:
    global _started_empty
    if not _module_count:
        shell = cell.shell
        _started_empty = all(
            name[0] == "_" or name in shell.user_ns_hidden for name in shell.user_ns
        )
        if settings["owned"] and _started_empty:  # Leave out what the kernel itself imported.
            _seen.update(sys.modules)


def after(cell: Cell, options: Any) -> dict[str, Any] | None:
    global _module_count
    if len(sys.modules) == _module_count:
        return None
    found: dict[str, Any] = {}
    if not _module_count:
        found.update(python=".".join(map(str, sys.version_info[:3])), empty=_started_empty)
    _module_count = len(sys.modules)
    new = [name for name in list(sys.modules) if name not in _seen and name.isidentifier()]
    _seen.update(new)
    listings: dict[str, dict[str, str]] = {}
    versions = {name: _version(name, listings) for name in new if not name.startswith("_")}
    return {**found, "packages": {name: version for name, version in versions.items() if version}}


def _version(name: str, listings: dict[str, dict[str, str]]) -> str | None:
    """The version of an installed package, from the names of the `.dist-info` folders.

    `importlib.metadata` would cost a cell tens of milliseconds.
    """
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    head, site, _ = str(attributes.get("__file__")).rpartition("-packages" + os.sep)
    if not site:
        return None
    folder = head + site
    if folder not in listings:
        entries = os.listdir(folder) if os.path.isdir(folder) else []
        pairs = (
            e.removesuffix(".dist-info").partition("-") for e in entries if e.endswith(".dist-info")
        )
        listings[folder] = {package.lower(): version for package, _, version in pairs}
    version = listings[folder].get(name.lower()) or attributes.get("__version__")
    return version if isinstance(version, str) else None


def interpreter() -> str:
    return sys.executable
