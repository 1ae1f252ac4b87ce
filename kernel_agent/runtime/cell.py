"""Notice when one of the host's cells runs, and wrap it. Other clients' cells are left alone.

The host marks its requests with metadata, whose `watch` names modules of this package. Each has
`before(cell, options)` and `after(cell, options)`. What `after` returns goes to the host under the
module's name, in the payload of the cell's reply.
"""

from __future__ import annotations

import importlib
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

KEY = "kernel_agent"


class Cell:
    """The host's cell that is running now."""

    def __init__(self, shell: Any, request: dict[str, Any], source: str) -> None:
        self.shell = shell
        self.request = request
        self.source = source
        self.options: dict[str, Any] = request["metadata"][KEY]
        self.failed = False
        self.on_interrupt: Any = None
        self.cleanup = ExitStack()
        self.report: dict[str, Any] = {}
        self.watchers: list[tuple[str, ModuleType, Any]] = []

    def patch(self, owner: Any, name: str, value: Any) -> None:
        """Replace an attribute until the cell ends."""
        original = getattr(owner, name)

        def restore() -> None:
            # IPython restores some attributes itself, and the cell may have set its own.
            if getattr(owner, name, None) is value:
                setattr(owner, name, original)

        setattr(owner, name, value)
        self.cleanup.callback(restore)


current: Cell | None = None
settings: dict[str, Any] = {}
"""What the host said when it connected."""
_token = os.urandom(6).hex()
_endings: dict[str, dict[str, Any]] = {}
_ran: dict[str, str] = {}


def get_shell() -> Any:
    return sys.modules["IPython"].get_ipython()


def listen() -> None:
    """Start watching for the host's cells."""
    detach()
    get_shell().events.register("pre_run_cell", _before)
    get_shell().events.register("post_run_cell", _after)


def detach() -> None:
    """Stop watching for the host's cells.

    Another version's `bootstrap` calls this in a shared kernel, so its name and module must stay.
    """
    for event, callback in (("pre_run_cell", _before), ("post_run_cell", _after)):
        with suppress(ValueError):
            get_shell().events.unregister(event, callback)


def token() -> str:
    return _token


def ran() -> dict[str, str]:
    """The host's cells that this kernel has run: a digest of the source for each id."""
    return _ran


def ending(msg_id: str) -> dict[str, Any] | None:
    """How a recent cell ended, for a host that lost its reply. None if it never arrived."""
    return _endings.get(msg_id)


def _before(info: Any) -> None:
    global current
    shell = get_shell()
    request = shell.kernel.get_parent()
    if "watch" not in (request.get("metadata") or {}).get(KEY, ()):
        return
    if current is not None and current.request["header"] == request["header"]:
        return  # A magic such as %%capture runs its body as a cell within ours.
    current = cell = Cell(shell, request, info.raw_cell)
    cell.on_interrupt = _handle_interrupts(_ignore)
    for name, options in cell.options["watch"].items():
        with _reporting_faults(cell):
            module = importlib.import_module(f".{name}", __package__)
            module.before(cell, options)
            cell.watchers.append((name, module, options))
    # The host's clock starts when it hears of the cell, and a cell that holds the GIL would keep
    # the sending thread from telling it.
    sys.stdout.flush()
    _handle_interrupts(cell.on_interrupt)


def _ignore(number: int, frame: Any) -> None:
    """An interrupt in our hooks would leave a cell half wrapped. The host sends it again."""


def _handle_interrupts(handler: Any) -> Any:
    """Returns the handler that was in place. The kernel sets its own for each request."""
    with suppress(TypeError, ValueError):  # A subshell's thread has no handlers.
        return signal.signal(signal.SIGINT, handler)
    return None


def _after(result: Any) -> None:
    global current
    cell = current
    if cell is None or (result is not None and result.info.raw_cell != cell.source):
        return
    _handle_interrupts(_ignore)
    cell.failed = result is None or not result.success
    try:
        for name, module, options in reversed(cell.watchers):
            with _reporting_faults(cell):
                if (found := module.after(cell, options)) is not None:
                    cell.report[name] = found
    finally:
        current = None
        cell.cleanup.close()
        with suppress(OSError):
            cell.report["cwd"] = os.getcwd()
        _ran[cell.options["id"]] = cell.options["digest"]
        _endings[cell.request["header"]["msg_id"]] = {"ok": not cell.failed, **cell.report}
        if len(_endings) > 8:  # Sessions that share a kernel have one cell each under way.
            del _endings[next(iter(_endings))]
        cell.shell.payload_manager.write_payload({"source": KEY, **cell.report})


@contextmanager
def _reporting_faults(cell: Cell) -> Iterator[None]:
    """A fault in our own code goes to the host, and is not passed off as the cell's."""
    try:
        yield
    except Exception:
        cell.report.setdefault("faults", []).append(traceback.format_exc())
