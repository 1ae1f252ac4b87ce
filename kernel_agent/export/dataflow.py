"""Which cells each cell depends on, from its recorded effects together with its code."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import QUERY, ROWS, SETTINGS, Flow, Names
from kernel_agent.analysis.statements import read_code
from kernel_agent.export import cutting, external_effects, record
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
_BRANCHES = re.compile(r"^\s*(if|for|while|try|match)\b", re.MULTILINE)
_ANY_FILE = "~files"


def saves_files(cell: Cell) -> bool:
    """Guess from its code whether a cell writes files, for a cell with no recorded effects."""
    return _SAVES.search(cell.source) is not None


@dataclass(eq=False)
class Step:
    """Code that is kept or dropped as a whole: a cell, or one statement of a failed cell."""

    cell: Cell
    source: str
    has_failed: bool = False
    """Whether it is the statement that failed, which no export holds."""
    flow: Flow = field(default_factory=Flow)
    data: set[str] = field(default_factory=set)
    """The variables, files and databases that it reads, without modules and settings."""


class Dataflow:
    """What each cell reads and changes: variables, settings, files and external state."""

    def __init__(self, recorded: RecordedSession) -> None:
        setup = main_setup(recorded.notebook)
        self.cells = [cell for cell in recorded.history if cell is not setup]
        self._names = Names()
        self._files: dict[str, set[str]] = {}
        """The files written so far, under each name by which code may mention them."""
        self._handles: dict[str, set[str]] = {}
        self._steps = {cell.id: self._read_cell(cell) for cell in self.cells}
        self.steps = [step for steps in self._steps.values() for step in steps]
        for step in self.steps:
            step.flow.reads = set(map(self._names.resolve, step.flow.reads))
            step.flow.writes = set(map(self._names.resolve, step.flow.writes))

    def steps_of(self, cell_id: str) -> list[Step]:
        return self._steps.get(cell_id, [])

    def behind(self, targets: Iterable[str]) -> list[Cell]:
        """The cells with these ids and all that they need, in order."""
        ids = set(targets)
        kept = self.steps_behind({step for cell_id in ids for step in self.steps_of(cell_id)})
        ids |= {step.cell.id for step in kept}
        return [cell for cell in self.cells if cell.id in ids]

    def steps_behind(self, targets: Collection[Step], *, wide: bool = False) -> set[Step]:
        """The targets and all that they need. `wide` takes any use for a change."""
        needed, kept = set[str](), set[Step]()
        for cell in reversed(self.cells):
            steps = self._steps[cell.id]
            kept |= _keep(steps, targets, needed, wide)
            if len(steps) > 1 and any(s.flow.prints and s in kept for s in steps):
                # A cell's output can't be split by statement, so all that made it stays.
                showing = {s for s in steps if s in kept or (s.flow.shown and not s.has_failed)}
                kept |= _keep(steps, showing, needed, wide)
            if record.provenance(cell).get("empty") is True:  # No variable outlives its kernel.
                needed = {name for name in needed if name.startswith(("~file", "~external"))}
        return kept

    def _read_cell(self, cell: Cell) -> list[Step]:
        """A cell's steps, with what their code says and what the session recorded."""
        shows_value = any(o.get("output_type") == "execute_result" for o in cell.outputs)
        steps, is_half_run = [Step(cell, cell.source)], False
        if cell.kind == "code" and record.has_failed(cell):
            cut = cutting.cut(cell)
            steps = [Step(cell, source) for source in cut.statements]
            steps.append(Step(cell, cut.failed, has_failed=True))
            is_half_run = cut.is_half_run
        for step in steps:
            self._read_code(step, shows_value or not record.has_outputs(cell), len(steps) == 1)
            if step.has_failed or cell.kind != "code":
                step.flow.binds.clear()
            if step.has_failed:
                step.flow.writes = _left_changed(step) if is_half_run else set()
        self._add_recorded_changes(cell, steps)
        for step, written in zip(steps, _files_written(cell, steps), strict=True):
            self._add_history(step, shows_value)
            self._add_files(step, written)
            self._add_external_state(step)
            reads = step.flow.reads
            step.data = {
                name
                for name in reads
                if (not name.startswith("~") and not self._names.value(name).module)
                or (name.startswith(("~file ", "~external ")) and name != "~file folders")
            }
            step.data |= {f"~file {PurePosixPath(name)}" for name in _PATH.findall(step.source)}
        return steps

    def _read_code(self, step: Step, shows_value: bool, is_whole_cell: bool) -> None:
        cell, tree = step.cell, syntax.tree(step.source)
        # Code may reach a variable without naming it, or name it only within a string.
        read = set(effects(cell, "read")) if is_whole_cell else set()
        if syntax.has_call(step.source, "globals|locals|vars"):
            read |= set(syntax.strings(tree))
        states = {state for name in read for state in self._names.value(name).states}
        flow = step.flow = read_code(tree.body, self._names, shows_value=shows_value)
        flow.reads |= (read - flow.binds) | states | {SETTINGS}
        if self._calls_unseen_code(step.source):
            # Its code may change any variable that it reached, if only on other data.
            reached = (name for name in read if not self._names.value(name).module)
            flow.writes |= {*reached, *states}
        if cell.meta.cwd is not None:
            flow.writes.add(SETTINGS)

    def _calls_unseen_code(self, source: str) -> bool:
        """Whether code calls a function that `%run`, `exec` or `import *` may have defined."""
        called = (name for name, _ in syntax.calls(source) if "." not in name)
        return bool(self._names.unseen) and any(self._names.value(n).is_unfamiliar for n in called)

    def _add_recorded_changes(self, cell: Cell, steps: Sequence[Step]) -> None:
        """Add the changes to variables that the session saw, and the code does not show."""
        changed = {*effects(cell, "changed"), *effects(cell, "deleted")}
        flows = [step.flow for step in steps]
        if any(QUERY in flow.reads for flow in flows):
            # The kernel can't see into a connection, so it records any use as a change.
            used = {name for flow in flows for name in flow.reads | flow.writes}
            connections = used & self._names.connections
            held = {each for name in connections for each in self._names.value(name).holds}
            changed -= connections
            changed = {name for name in changed if self._names.value(name).identity not in held}
        bound = set(effects(cell, "bound"))
        if len(steps) > 1 or record.has_failed(cell):
            explained = {name for flow in flows for name in flow.writes}
            changed, bound = changed - explained, bound - explained
        for step in steps:
            if not step.has_failed:
                step.flow.reads |= changed - step.flow.binds
                step.flow.writes |= changed | bound

    def _add_history(self, step: Step, shows_value: bool) -> None:
        """Add the use of earlier outputs, such as `_` and `Out[3]`."""
        cell, flow = step.cell, step.flow
        flow.reads |= {f"~out {a or b}" for a, b in OUT.findall(step.source)}
        if shows_value:
            flow.writes |= {"_", "__", "___", f"~out {cell.data.get('execution_count')}"}
            flow.binds |= {"_", f"~out {cell.data.get('execution_count')}"}

    def _add_files(self, step: Step, written: set[str]) -> None:
        cell, flow, source = step.cell, step.flow, step.source
        has_effects_record = record.has_effects(cell)
        read = set(effects(cell, "files_read"))
        named = {str(PurePosixPath(name)) for name in _PATH.findall(source)}
        if not has_effects_record:
            read = set(named)
        has_branches = _BRANCHES.search(source) is not None
        # A branch that did not run in the session may write the file on other data.
        may_write_more = not has_effects_record or has_branches
        if may_write_more and _SAVES.search(source) and not step.has_failed:
            written = written | (named - set(effects(cell, "files_read")))
        if syntax.has_call(source, LISTS_FILES) or effects(cell, "subprocesses"):
            flow.reads.add(_ANY_FILE)
        for mention in _mentions(source):
            read |= self._files.get(mention, set()) - written
        # Files that are written through a handle which an earlier cell opened.
        via_handles = {name for handle in flow.changes for name in self._handles.get(handle, ())}
        for name in flow.binds:
            self._handles[name] = written if self._names.value(name).is_stateful else set()
        is_partial = (
            _EDITS_IN_PLACE.search(source)
            or external_effects.uses_rows(source)
            or not has_effects_record
            or has_branches
        )
        replaced = set() if is_partial or record.has_failed(cell) else written - read - via_handles
        replaced -= set(effects(cell, "files_deleted"))
        for name in written:
            self._files.setdefault(PurePosixPath(name).name, set()).add(name)
        if written or via_handles:
            flow.writes.add(_ANY_FILE)
        flow.reads |= {f"~file {name}" for name in (read | written | via_handles) - replaced}
        flow.writes |= {f"~file {name}" for name in written | via_handles}
        flow.binds |= {f"~file {name}" for name in replaced}
        if MAKES_FOLDER.search(source) and not step.has_failed:
            flow.writes.add("~file folders")
        if any("/" in name for name in written) or SETTINGS in flow.writes:
            flow.reads.add("~file folders")

    def _add_external_state(self, step: Step) -> None:
        flow, source = step.flow, step.source
        servers = {f"~external {address}" for address in effects(step.cell, "connections")}
        flow.reads |= servers
        if not step.has_failed:
            if external_effects.may_send(source):
                flow.writes |= servers
            if external_effects.writes_rows(source):
                flow.writes.add(ROWS)
        if external_effects.uses_rows(source) or ROWS in flow.writes:
            flow.reads.add(ROWS)


def _keep(
    steps: Sequence[Step], targets: Collection[Step], needed: set[str], wide: bool
) -> set[Step]:
    """The steps that are targets or change what is `needed`, which is updated to before them."""
    kept = set()
    for step in reversed(steps):
        flow = step.flow
        changed = flow.writes
        if wide and not step.has_failed:
            changed = changed | (flow.reads - {SETTINGS})
        if step in targets or not needed.isdisjoint(changed):
            kept.add(step)
            needed -= flow.binds
            needed |= flow.reads
    return kept


def _mentions(source: str) -> set[str]:
    """The file names that code may mean, as a word, a string or an imported module."""
    imports = " ".join(re.findall(r"^\s*(?:import|from) .*", source, re.MULTILINE))
    return {
        *re.findall(r"[\w.-]+", source),
        *(text.rpartition("/")[2] for text in syntax.strings(syntax.tree(source))),
        *(f"{word}.py" for word in re.findall(r"\w+", imports)),
    }


def _left_changed(step: Step) -> set[str]:
    """What a statement had changed by the time that it failed, as far as the session shows."""
    cell, flow = step.cell, step.flow
    lasting = {name for name in flow.writes if not name.startswith("~") or name in (ROWS, SETTINGS)}
    if not record.has_effects(cell):
        return lasting
    changed = {*effects(cell, "changed"), *effects(cell, "may_have_changed")}
    seen = {*changed, *effects(cell, "bound"), *effects(cell, "deleted"), ROWS, SETTINGS}
    changes_variables = any(not name.startswith("~") for name in flow.changes)
    return (lasting & seen) | (changed if changes_variables else set())


def _files_written(cell: Cell, steps: Sequence[Step]) -> list[set[str]]:
    """For each step of a cell, the files of the cell's record that it wrote or deleted."""
    found: list[set[str]] = [set() for _ in steps]
    saving = [n for n, step in enumerate(steps) if _SAVES.search(step.source)]
    ran = [n for n, step in enumerate(steps) if not step.has_failed]
    for name in (*effects(cell, "files_written"), *effects(cell, "files_deleted")):
        naming = [n for n, step in enumerate(steps) if PurePosixPath(name).name in step.source]
        likely = {*naming, *saving}
        # The statement that failed is blamed only if no other can have written the file.
        for place in likely.intersection(ran) or likely or ran or [0]:
            found[place].add(name)
    return found


def dependencies_of(notebook: Notebook, cell_id: str) -> list[str]:
    """The ids of the cells that one depends on, in order, itself last. Nothing is run."""
    return [cell.id for cell in Dataflow(RecordedSession(notebook)).behind([cell_id])]
