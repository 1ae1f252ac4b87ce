"""Load this package into a kernel from the sources in the current request.

The host runs this file's text in an empty namespace, with `shell` bound.
"""

from __future__ import annotations

import linecache
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

PACKAGE = "_kernel_agent"


class _Sources:
    """An importer for sources held in memory. A module is compiled when it is first imported."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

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
        exec(compile(source, label, "exec", dont_inherit=True), vars(module))


def load(shell: Any) -> None:
    sent = shell.kernel.get_parent()["metadata"]["kernel_agent"]["sources"]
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
    sys.meta_path.insert(0, _Sources(sources))
