"""What has run in a kernel, statement by statement, and which cell holds each statement now."""

import ast
import difflib
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import Flow
from kernel_agent.export.dataflow import Dataflow, saves_files
from kernel_agent.export.record import RecordedSession
from kernel_agent.notebook.cells import Cell, new_id
from kernel_agent.notebook.store import Notebook

_SIMILAR = 0.5
"""How alike two sources must be for one to count as an edit of the other."""
_READING_CALL = re.compile(r"\b(read|load|scan)\w*\([^()]*\)")
_APPENDS = re.compile(r"""['"](a[bt+]*|r[bt]?\+b?)['"] *[,)]|writefile +-a""")


@dataclass(eq=False)
class Run:
    """One execution of some code."""

    source: str
    count: int | None = None
    has_failed: bool = False
    is_assumed: bool = False
    """Whether it stands for a cell that never ran as it is now. Those come after all real runs."""
    statements: list["Statement"] = field(default_factory=list)


@dataclass(eq=False)
class Statement:
    """One top-level statement of a run, with the comments above it."""

    run: Run
    text: str
    key: str
    """The same for statements that differ only in layout and comments."""
    time: int = 0
    flow: Flow = field(default_factory=Flow)


def as_recorded(cells: Sequence[Cell], folder: Path) -> RecordedSession:
    """Cells as a notebook in `folder`, which is never written."""
    notebook = Notebook(folder / f"{new_id()}.ipynb", missing_ok=True)
    for cell in cells:
        notebook.append(cell)
    return RecordedSession(notebook, folder)


def _split(run: Run) -> Iterator[Statement]:
    nodes, lines = syntax.top_level(run.source)
    start, keys = 0, []
    for node, following in zip(nodes, [*nodes[1:], None], strict=False):
        keys.append(ast.dump(node))
        end = node.end_lineno or node.lineno
        if following is None or following.lineno > end:  # Those on one line stay together.
            text = run.source if len(keys) == len(nodes) else "\n".join(lines[start:end])
            yield Statement(run, text.strip("\n"), "\n".join(keys))
            start, keys = end, []


def _is_same(first: str, second: str) -> bool:
    return first.strip() == second.strip()


def _naming(statements: Iterable[Statement], path: str) -> Iterator[tuple[Statement, bool]]:
    """The statements that name a file, each with whether it seems to write the file anew."""
    *_, folder, file = map(re.escape, f"./{path}".split("/"))
    # The code may give the name alone, but not within another folder.
    name = re.compile(rf"(?:{folder}/|(?<![\w.-])(?<!\w/)){file}(?![\w.-])")
    for statement in statements:
        code = re.sub(r"(?m)^\s*#.*", "", statement.text)
        if name.search(code):
            is_read = any(name.search(call[0]) for call in _READING_CALL.finditer(code))
            is_saved = saves_files(Cell.code(code)) and not _APPENDS.search(code)
            yield statement, is_saved and not is_read


class History:
    """The runs of a kernel, matched with the code cells of a notebook."""

    def __init__(
        self, runs: Sequence[Run], cells: Sequence[Cell], folder: Path, *, is_known: bool = False
    ) -> None:
        self.cells = list(cells)
        self.run_of: dict[str, Run] = {}
        """For each cell, the run that made its outputs, or an assumed one."""
        self.edited_from: dict[str, Run] = {}
        """For each cell that was edited after it ran, that run."""
        self._match(runs)
        self.is_known = is_known or bool(self.run_of or self.edited_from)
        """Whether this kernel ran the notebook. If not, the execution counts give the order."""
        if not self.is_known:
            runs = self._runs_by_count()
        assumed = {c.id: Run(c.source, is_assumed=True) for c in cells if c.id not in self.run_of}
        self.run_of |= assumed
        self._statements: list[Statement] = []
        for run in (*runs, *assumed.values()):
            run.statements = list(_split(run))
            self._statements += run.statements
        self._read_flows(folder)
        self._cell_of = {run: cell_id for cell_id, run in self.run_of.items()}
        self._holders: dict[str, list[str]] = defaultdict(list)
        for cell in cells:
            for statement in self.run_of[cell.id].statements:
                self._holders[statement.key].append(cell.id)

    def _match(self, runs: Sequence[Run]) -> None:
        by_count = {run.count: run for run in runs if run.count is not None}
        for cell in self.cells:
            run = by_count.get(cell.data.get("execution_count") or -1)
            if run is not None and _is_same(run.source, cell.source):
                self.run_of[cell.id] = run
        taken = set(self.run_of.values())
        counts = [cell.data.get("execution_count") for cell in self.cells]
        # A count may be left from an earlier kernel, and then belongs to other code in this one.
        is_one_kernel = 2 * len(taken) >= sum(count is not None for count in counts)
        for cell, count in zip(self.cells, counts, strict=True):
            if (run := by_count.get(count or -1)) is not None and run not in taken:
                alike = difflib.SequenceMatcher(None, run.source.split(), cell.source.split())
                if is_one_kernel or alike.ratio() >= _SIMILAR:
                    self.edited_from[cell.id] = run

    def _runs_by_count(self) -> list[Run]:
        for cell in self.cells:
            if isinstance(count := cell.data.get("execution_count"), int):
                self.run_of[cell.id] = Run(cell.source, count)
        return sorted(self.run_of.values(), key=lambda run: run.count or 0)

    def _read_flows(self, folder: Path) -> None:
        cells = [Cell.code(statement.text) for statement in self._statements]
        for statement, cell in zip(self._statements, cells, strict=True):
            if statement is not statement.run.statements[-1]:
                cell.data["execution_count"] = 1  # It ran and showed no value.
        dataflow = Dataflow(as_recorded(cells, folder))
        self._writers: dict[str, list[Statement]] = defaultdict(list)
        self.first_time: dict[str, int] = {}
        """When each statement first ran, by its key."""
        for time, (statement, cell) in enumerate(zip(self._statements, cells, strict=True)):
            statement.time = time
            statement.flow = next((step.flow for step in dataflow.steps_of(cell.id)), Flow())
            self.first_time.setdefault(statement.key, time)
            for name in statement.flow.writes:
                self._writers[name].append(statement)

    def providers(self, statement: Statement, name: str) -> list[Statement]:
        """The statements that made the value which this one read under a name, in order."""
        writers = self._writers.get(name, [])
        earlier = writers[: bisect_left(writers, statement.time, key=lambda each: each.time)]
        found, doubtful = [], []
        for writer in reversed(earlier):
            # Nothing says how far a failed run got, so it counts only where no other can.
            if writer.run.has_failed and writer.run is not statement.run:
                doubtful.append(writer)
                continue
            found.append(writer)
            if name in writer.flow.binds:
                return found[::-1]
        binding = [writer for writer in doubtful if name in writer.flow.binds][:1]
        return sorted([*found, *binding], key=lambda each: each.time)

    def cells_make(self, path: str) -> bool:
        """Whether the first statement of the notebook that names a file writes it."""
        statements = (each for cell in self.cells for each in self.run_of[cell.id].statements)
        return next((saves for _, saves in _naming(statements, path)), False)

    def follow_file(self, path: str, reader: str) -> bool:
        """If the kernel made a file that a cell reads, treat it as a variable, and return True."""
        ran = (s for s in self._statements if not (s.run.has_failed or s.run.is_assumed))
        uses = list(_naming(ran, path))
        if not uses or not uses[0][1]:
            return False
        self._writers[path] = [statement for statement, saves in uses if saves]
        for statement in self._writers[path]:
            statement.flow.writes.add(path)
            statement.flow.binds.add(path)
        for statement in self.run_of[reader].statements[:1]:
            statement.flow.reads.add(path)
        return True

    def holder(self, statement: Statement) -> str | None:
        """The cell that has this statement now, if any does."""
        holders = self._holders.get(statement.key, [])
        same = (c for c in holders if _is_same(self.run_of[c].source, statement.run.source))
        return self._cell_of.get(statement.run) or next(same, None) or next(iter(holders), None)

    def add_cell(self, cell: Cell, run: Run, *, only_missing: bool) -> None:
        """Add a last cell for a run. `only_missing` leaves out what the notebook does already."""
        kept = [
            statement
            for statement in run.statements
            if not (only_missing and statement.key in self._holders and statement.flow.writes)
            or statement.flow.prints
            or statement is run.statements[-1]
        ]
        source = "\n".join(statement.text for statement in kept)
        if len(kept) < len(run.statements):
            run = Run(source, statements=kept)
            for statement in kept:
                statement.run = run
        self.cells.append(cell)
        self.run_of[cell.id], self._cell_of[run] = run, cell.id

    def has_run(self, statement: Statement) -> bool:
        return not self._statements[self.first_time[statement.key]].run.is_assumed

    def times_held(self, statement: Statement) -> int:
        return max(1, len(self._holders.get(statement.key, ())))

    def writers_in_cells(self, name: str) -> Iterator[tuple[str, Statement]]:
        """The statements of the notebook as it stands that may change a name, with their cells."""
        for writer in self._writers.get(name, ()):
            if writer.run in self._cell_of:
                yield self._cell_of[writer.run], writer
