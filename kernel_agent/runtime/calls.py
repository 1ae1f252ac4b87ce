"""Answer the host's silent calls into this package."""

from __future__ import annotations

import importlib
from typing import Any

from .cell import KEY, get_shell


def serve() -> None:
    """Call the function that the current request names, and put its result in the reply."""
    shell = get_shell()
    request = shell.kernel.get_parent()["metadata"][KEY]
    module, _, name = request["function"].rpartition(".")
    answer: dict[str, Any]
    try:
        function = getattr(importlib.import_module(f".{module}", __package__), name)
        answer = {"result": function(**request["arguments"])}
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    shell.payload_manager.write_payload({"source": KEY, **answer})
