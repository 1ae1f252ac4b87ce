"""Keep a cell from hanging where nobody can type at it."""

from __future__ import annotations

import asyncio
import signal
import sys
from typing import Any

from .cell import Cell


def before(cell: Cell, options: Any) -> None:
    shell = cell.shell

    def system(command: str) -> None:
        # IPython's own `!command` gets a pseudo terminal, where a password prompt waits for ever.
        from .processes import stream_command

        code = stream_command(shell.var_expand(command, depth=1))
        shell.user_ns["_exit_code"] = code
        if code:
            print(f"[exit code {code}]", file=sys.stderr)

    cell.patch(shell, "system", system)
    if callable(cell.on_interrupt) and cell.on_interrupt is not signal.default_int_handler:
        cell.on_interrupt = _reaching_blocking_code(cell.on_interrupt)


def _reaching_blocking_code(cancel: Any) -> Any:
    """Under top-level await an interrupt only cancels the task, which blocking code never sees."""
    task = asyncio.current_task()

    def handle(number: int, frame: Any) -> None:
        if asyncio.current_task() is task:
            raise KeyboardInterrupt
        cancel(number, frame)

    return handle


def after(cell: Cell, options: Any) -> None:
    pass
