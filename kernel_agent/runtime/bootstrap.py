"""Load this package into a kernel from the sources in the current request.

The host runs this file's text in an empty namespace, with `shell` bound.
"""

from __future__ import annotations

import linecache
import marshal
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, cache_from_source
from types import CodeType, ModuleType
from typing import Any

PACKAGE = "_kernel_agent"


class _Sources:
    """An importer for sources held in memory. A module is compiled when it is first imported."""

    def __init__(self, sources: dict[str, str], folder: str | None) -> None:
        self.sources = sources
        # Read now, since a read during a cell would be recorded as the cell's.
        self._cached = {name: _bytecode(folder, name, sources[name]) for name in sources if folder}

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.partition(".")[0] != PACKAGE:
            return None
        for file, is_package in ((name, False), (f"{name}.__init__", True)):
            if file in self.sources:
                return ModuleSpec(name, self, origin=file, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        origin = vars(module)["__spec__"].origin
        source, label = self.sources[origin], f"<{origin}>"
        linecache.cache[label] = (len(source), None, source.splitlines(True), label)
        if cached := self._cached.pop(origin, None):
            exec(_labelled(marshal.loads(cached), label), vars(module))
        else:
            exec(compile(source, label, "exec", dont_inherit=True), vars(module))


def _bytecode(folder: str, name: str, source: str) -> bytes | None:
    """The bytecode in the host's cache, if it was compiled from this source by this Python."""
    path = os.path.join(folder, *name.split(".")[1:]) + ".py"
    with suppress(OSError, ValueError), open(cache_from_source(path), "rb") as cache:
        status = os.stat(path)
        stamp = (0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size)
        if cache.read(16) == MAGIC_NUMBER + b"".join(n.to_bytes(4, "little") for n in stamp):
            with open(path, encoding="utf-8") as file:
                return cache.read() if file.read() == source else None
    return None


def _labelled(code: CodeType, label: str) -> CodeType:
    """The same code with `label` as its file name, in nested functions too."""
    inner = (_labelled(c, label) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=label, co_consts=tuple(inner))


def load(shell: Any) -> None:
    """Make the request's sources importable, in place of any other version of them."""
    request = shell.kernel.get_parent()["metadata"]["kernel_agent"]
    sent = request["sources"]
    sources = {f"{PACKAGE}.{name}": text for name, text in sent.items()}
    loaded = sys.modules.get(PACKAGE)
    if loaded is not None:
        importer = vars(loaded)["__spec__"].loader
        if importer.sources == sources:
            return
        # Another version of ours was here first.
        sys.modules[f"{PACKAGE}.cell"].detach()
        sys.meta_path.remove(importer)
        for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
            del sys.modules[name]
    sys.meta_path.insert(0, _Sources(sources, request["arguments"].get("folder")))
