"""Observe what one cell does: to variables, to files, and beyond the process."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

from ..cell import Cell
from ..variables import undo_log
from ..variables.tracking import Variables
from .auditing import Audit

_handlers: dict[str, Callable[..., None]] = {}
"""Empty outside our cells, since an audit hook can't be removed."""
_hooked = False
_busy = threading.local()
_watching: tuple[Variables, Audit] | None = None
_tree: Any = None


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _handlers and not getattr(_busy, "now", False):
        _busy.now = True
        try:
            _handlers[event](*arguments)
        except Exception:  # The operation itself will reject what we could not make sense of.
            pass
        finally:
            _busy.now = False


def prepare(watch_files: bool) -> None:
    """Called while the model answers, so that the first cell need not wait for these modules."""
    if watch_files:
        _own_tree()


def before(cell: Cell, options: dict[str, Any]) -> None:
    """`root` is the workspace, or None if the host can't see it, so that it is watched here."""
    global _hooked, _watching
    if not _hooked:
        sys.addaudithook(_hook)
        _hooked = True
    root = options["root"] or _own_tree().root
    if not options["root"]:
        _tree.changes()
        _tree.reads()
    if options["turns"]:
        undo_log.begin(cell.shell, options)
    variables, audit = _watching = Variables(cell.shell, options["memory"]), Audit(root)

    def on_exec(code: Any) -> None:
        caller = sys._getframe(2)
        from_ipython = str(caller.f_globals.get("__name__")).startswith("IPython.")
        if isinstance(code, CodeType) and (from_ipython or caller.f_globals is variables.namespace):
            is_statement = from_ipython and caller.f_code.co_name == "run_code"
            try:
                variables.before_code(code, is_statement=is_statement)
            except Exception:
                cell.report.setdefault("faults", []).append(traceback.format_exc())

    cell.cleanup.callback(_handlers.clear)
    _handlers.update(audit.handlers, exec=on_exec)


def _own_tree() -> Any:
    global _tree
    if _tree is None:
        from .watching import Tree

        _tree = Tree(os.getcwd())
        _tree.scan()
    return _tree


def after(cell: Cell, options: dict[str, Any]) -> dict[str, Any]:
    global _watching
    _handlers.clear()
    assert _watching is not None
    (variables, audit), _watching = _watching, None
    variables.finish(cell.failed)
    if options["turns"]:
        undo_log.record(variables, options)
    files = audit.files()
    found = {
        "read": variables.read,
        "bound": variables.bound,
        "changed": variables.changed,
        "deleted": variables.deleted,
        "connections": audit.connections,
        "subprocesses": audit.subprocesses,
        **(files if options["root"] else _tree.account(_tree.changes(), _tree.reads(), files)),
    }
    report = {key: sorted(names) for key, names in found.items() if names}
    report["phrases"] = variables.summary()
    # A name that is not UTF-8 would make the whole reply unsendable.
    return {key: [_sendable(text) for text in texts] for key, texts in report.items()}


def _sendable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()
