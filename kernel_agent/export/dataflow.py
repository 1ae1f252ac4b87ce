"""Which cells each cell depends on, from its recorded effects together with its code."""

import ast
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import TypeGuard

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import SETTINGS, Flow, Names
from kernel_agent.analysis.statements import read_code
from kernel_agent.context.views import plain
from kernel_agent.export import external_effects, record
from kernel_agent.export.record import RecordedSession, effects
from kernel_agent.notebook.cells import Cell
from kernel_agent.notebook.setup import main_setup
from kernel_agent.notebook.store import Notebook

OUT = re.compile(r"(?<![\w.])(?:(?:Out|_oh)\[(\d+)\]|_(\d+)\b)")
LISTS_FILES = r"i?r?glob|listdir|scandir|walk|iterdir|exists|is_?file|getsize|stat|rt\.files"
MAKES_FOLDER = re.compile(r"mkdir|makedirs|copytree")
_SAVES = re.compile(
    r"\.(to_(csv|parquet|excel|json|pickle|feather|html)\(\s*[^)\s]|savefig|savez?\(|savetxt|dump\("
    r"|write(_\w+)?\()|%%writefile|open\([^)]*['\"][wax]b?\+?['\"]"
)
_EDITS_IN_PLACE = re.compile(
    r"""['"](a[bt+]*|r[bt]?\+b?)['"]|>>|writefile +-a|rt\.(edit|insert|patch)"""
)
_PATH = re.compile(r"[\w./-]*\w\.[A-Za-z]\w{0,9}")
_FAILED_LINE = re.compile(r"In ?\[\d*\], line (\d+)")
_NAMES_IN_STRINGS = r"exec|eval|globals|locals|vars|query|run_line_magic|ols|glm|logit|sql"


def saves_files(cell: Cell) -> bool:
    """Guess from its code whether a cell writes files, for a cell with no recorded effects."""
    return _SAVES.search(cell.source) is not None


class Dataflow:
    """What each cell reads and changes: variables, settings, files and external state."""

    def __init__(self, recorded: RecordedSession) -> None:
        setup = main_setup(recorded.notebook)
        self.cells = [cell for cell in recorded.history if cell is not setup]
        self._names = Names()
        self._files: set[str] = set()
        self._handles: dict[str, set[str]] = {}
        self.flows = {cell.id: self._flow(cell) for cell in self.cells}

    def behind(self, targets: Iterable[str], *, wide: bool = False) -> list[Cell]:
        """The targets and all that they need, in order. `wide` takes any use for a change."""
        wanted, needed, kept = set(targets), set[str](), []
        for cell in reversed(self.cells):
            flow = self.flows[cell.id]
            changed = flow.writes | (flow.reads - {SETTINGS}) if wide else flow.writes
            if cell.id in wanted or needed & changed:
                kept.append(cell)
                needed = (needed - flow.binds) | flow.reads
            if record.provenance(cell).get("empty") is True:  # No variable outlives its kernel.
                needed = {name for name in needed if name.startswith(("~file", "~external"))}
        return kept[::-1]

    def _flow(self, cell: Cell) -> Flow:
        shows_value = any(o.get("output_type") == "execute_result" for o in cell.outputs)
        has_effects_record = record.has_effects(cell)
        has_completed = cell.kind == "code" and not record.has_failed(cell)
        body = syntax.tree(cell.source).body
        may_show_value = shows_value or not record.has_outputs(cell)
        executed = body if has_completed else _completed(cell, body)
        flow = read_code(
            executed,
            self._names,
            shows_value=may_show_value,
            parts_are_aliases=not has_effects_record,
        )
        if not has_completed:
            flow.reads |= {n.id for s in body for n in ast.walk(s) if _is_load(n)} - flow.binds
            flow.binds.clear()
        changed = {*effects(cell, "changed"), *effects(cell, "deleted")}
        flow.reads |= (set(effects(cell, "read")) | changed) - flow.binds
        flow.writes |= changed | set(effects(cell, "bound"))
        if syntax.has_call(cell.source, _NAMES_IN_STRINGS):
            texts = " ".join(syntax.strings(syntax.tree(cell.source)))
            flow.reads |= set(re.findall(r"[A-Za-z_]\w*", texts)) - flow.binds
        if cell.meta.cwd is not None or (
            not has_effects_record and syntax.has_call(cell.source, "exec")
        ):
            flow.writes.add(SETTINGS)
        flow.reads.add(SETTINGS)
        self._add_history(cell, flow, shows_value)
        self._add_files(cell, flow)
        self._add_external_state(cell, flow)
        return flow

    def _add_history(self, cell: Cell, flow: Flow, shows_value: bool) -> None:
        """Add the cell's use of earlier outputs, such as `_` and `Out[3]`."""
        flow.reads |= {f"~out {a or b}" for a, b in OUT.findall(cell.source)}
        if shows_value:
            flow.writes |= {"_", "__", "___", f"~out {cell.data.get('execution_count')}"}
            flow.binds |= {"_", f"~out {cell.data.get('execution_count')}"}

    def _add_files(self, cell: Cell, flow: Flow) -> None:
        source, has_effects_record = cell.source, record.has_effects(cell)
        written = {*effects(cell, "files_written"), *effects(cell, "files_deleted")}
        read = set(effects(cell, "files_read"))
        if not has_effects_record:
            named = {str(PurePosixPath(name)) for name in _PATH.findall(source)}
            read, written = named, named if saves_files(cell) else set()
        lists = syntax.has_call(source, LISTS_FILES) or effects(cell, "subprocesses")
        imported = " ".join(re.findall(r"^\s*(?:import|from) .*", source, re.MULTILINE))
        for name in self._files - written:
            path = PurePosixPath(name)
            is_module = path.suffix == ".py" and re.search(rf"\b{re.escape(path.stem)}\b", imported)
            if lists or is_module or path.name in source:
                read.add(name)
        # Files that are written through a handle which an earlier cell opened.
        via_handles = {name for handle in flow.changes for name in self._handles.get(handle, ())}
        for name in flow.binds:
            self._handles[name] = written if self._names.value(name).is_stateful else set()
        is_partial = (
            _EDITS_IN_PLACE.search(source)
            or external_effects.uses_rows(source)
            or not has_effects_record
        )
        replaced = set() if is_partial or record.has_failed(cell) else written - read - via_handles
        replaced -= set(effects(cell, "files_deleted"))
        self._files |= written
        flow.reads |= {f"~file {name}" for name in (read | written | via_handles) - replaced}
        flow.writes |= {f"~file {name}" for name in written | via_handles}
        flow.binds |= {f"~file {name}" for name in replaced}
        if MAKES_FOLDER.search(source):
            flow.writes.add("~file folders")
        if any("/" in name for name in written) or SETTINGS in flow.writes:
            flow.reads.add("~file folders")

    def _add_external_state(self, cell: Cell, flow: Flow) -> None:
        servers = {f"~external {address}" for address in effects(cell, "connections")}
        flow.reads |= servers
        if external_effects.may_send(cell.source):
            flow.writes |= servers
        if external_effects.writes_rows(cell.source):
            flow.writes.add("~external rows")
        if external_effects.uses_rows(cell.source) or "~external rows" in flow.writes:
            flow.reads.add("~external rows")


def _is_load(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)


def _completed(cell: Cell, body: Sequence[ast.stmt]) -> Sequence[ast.stmt]:
    """The statements of a failed cell that ran, in whole or in part."""
    errors = (output for output in cell.outputs if output.get("output_type") == "error")
    traceback = plain("\n".join(str(line) for e in errors for line in e.get("traceback") or ()))
    if not (found := _FAILED_LINE.search(traceback)) or cell.source.lstrip().startswith("%%"):
        return body
    line = int(found[1])
    begun = [statement for statement in body if statement.lineno <= line]
    alone = len(begun) < 2 or begun[-2].end_lineno != line
    return begun[:-1] if begun and alone and not hasattr(begun[-1], "body") else begun


def dependencies_of(notebook: Notebook, cell_id: str) -> list[str]:
    """The ids of the cells that one depends on, in order, itself last. Nothing is run."""
    return [cell.id for cell in Dataflow(RecordedSession(notebook)).behind([cell_id])]
