"""Observe what one cell does: to variables, to files, and beyond the process."""

from __future__ import annotations

import importlib
import os
from types import CodeType, FrameType
from typing import Any

from .. import audit
from ..cell import Cell, sendable
from ..variables import history
from ..variables.tracking import Variables
from .auditing import Recorder


class _Observer(Recorder):
    """Records a cell's operations, and shows its code to the tracker of variables."""

    def __init__(self, root: str, variables: Variables) -> None:
        super().__init__(root)
        self.variables = variables

    def on_exec(self, code: CodeType, caller: FrameType) -> None:
        from_ipython = str(caller.f_globals.get("__name__")).startswith("IPython.")
        if from_ipython or caller.f_globals is self.variables.namespace:
            is_statement = from_ipython and caller.f_code.co_name == "run_code"
            self.variables.before_code(code, is_statement=is_statement)


_observer: _Observer | None = None
_tree: Any = None
"""Watches the workspace, if the host can't. Its module is imported only then."""


def prepare(watch_files: bool) -> None:
    """Load these modules while the model answers, so that the first cell need not wait."""
    if watch_files:
        _own_tree()
    else:
        importlib.import_module(".writers", __package__)


def before(cell: Cell, options: dict[str, Any]) -> None:
    """Start observing. `root` is the workspace, or None if the host can't watch it itself."""
    global _observer
    root = options["root"] or _own_tree().root
    if not options["root"]:
        # Drop what happened between cells.
        _tree.changes()
        _tree.reads()
    if options["turns"] and options["turn"]:
        history.begin_cell(options["turn"], options["turns"])
    _observer = _Observer(root, Variables(cell.shell))
    audit.subscribe(_observer)


def _own_tree() -> Any:
    global _tree
    if _tree is None:
        from .watching import Tree

        _tree = Tree(os.getcwd())
        _tree.scan()
    return _tree


def after(cell: Cell, options: dict[str, Any]) -> dict[str, Any]:
    """The record of the cell's effects, and under `phrases` its changes to variables in words."""
    global _observer
    assert _observer is not None
    observer, _observer = _observer, None
    audit.unsubscribe(observer)
    cell.add_failures(__name__, observer.errors, "some may be missing from the record")
    observer.errors.clear()  # Their tracebacks keep the cell's values alive.
    variables = observer.variables
    variables.finish(cell.failed)
    history.end_cell(variables)
    files = observer.files(with_workspace=not options.get("host_sees_all"))
    if not options["root"]:
        files = _tree.file_effects(_tree.changes(), _tree.reads(), files)
    found = {
        "read": variables.read,
        "bound": variables.bound,
        "changed": variables.changed,
        "may_have_changed": variables.may_have_changed,
        "deleted": variables.deleted,
        "connections": observer.connections,
        "subprocesses": observer.subprocesses,
        **files,
    }
    report = {key: sorted(names) for key, names in found.items() if names}
    report["phrases"] = variables.summary(cell.source, cell.failed)
    return {key: [sendable(text) for text in texts] for key, texts in report.items()}
