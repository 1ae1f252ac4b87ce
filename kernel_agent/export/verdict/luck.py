"""Follow chance through a notebook, statement by statement, from its source to what is shown.

A source is a draw that the kernel saw, a generator in SQL, the date, or an order that nothing
fixes. Importing a library is none. Where a library draws for its own purposes, runs under other
seeds show whether that matters.
"""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_agent.analysis import syntax
from kernel_agent.analysis.names import Flow, Names
from kernel_agent.analysis.statements import read_code
from kernel_agent.export import record
from kernel_agent.export.comparison.timings import TimingFinder, TimingLine, is_clock_call
from kernel_agent.export.runner import ReplayRunner
from kernel_agent.export.verdict import chance, shown
from kernel_agent.export.verdict.chance import Chance, Marks
from kernel_agent.notebook.cells import Cell

_FEW_REPEATS, _MANY_REPEATS = 2, 5
_FRAME_ORDERS = ("unique", "value_counts", "join", "pivot")
_FIXES_ORDER = re.compile(r"\bsort|order by|maintain_order|top_k|nlargest", re.IGNORECASE)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_LASTING = (Chance.DRAW, Chance.DATE, Chance.POSITION)
"""The kinds of chance that make a match luck."""


@dataclass
class CellLuck:
    """How chance reaches what one cell shows, checks and writes."""

    marks: Marks = field(default_factory=dict)
    has_drawn: bool = False
    """Whether the cell drew random numbers, other than for a peek at a sample."""
    plots_draws: bool = False
    """Whether a library drew random numbers while it plotted, as for a bootstrap."""
    samples_shown: list[bool] = field(default_factory=list)
    """For each statement that shows something: whether that is a sample."""
    variables: dict[str, str] = field(default_factory=dict)
    """For each variable that owes its value to luck when the cell ends: the cause."""
    timings: Sequence[TimingLine] = ()
    clock_names: frozenset[str] = frozenset()
    """The variables that hold the date, the time or a duration when the cell ends."""

    @property
    def cause(self) -> str:
        """Why a match would be luck. Empty if it would not."""
        return _cause(self.marks)

    def cause_in(self, code: str) -> str:
        """The same, for one expression or statement of the cell."""
        tree = syntax.tree(code)
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        used = sorted((names - chance.read_for_shape(tree)) & self.variables.keys())
        if used:
            return self.variables[used[0]]
        # A call may hold the source itself, unless the cell's luck is known to be a variable's.
        has_call = any(isinstance(node, ast.Call) for node in ast.walk(tree))
        return self.cause if has_call and self.cause not in self.variables.values() else ""

    def reads_clock(self, code: str) -> bool:
        """Whether an expression of the cell is made from the date or from a timing."""
        return any(
            (isinstance(node, ast.Name) and node.id in self.clock_names)
            or chance.is_date(node)
            or is_clock_call(node)
            for node in ast.walk(syntax.tree(code))
        )

    def for_files(self) -> "CellLuck":
        """A file holds no peek, so a sample that the cell shows is nothing to it."""
        marks = dict(self.marks)
        marks.pop(Chance.SAMPLE, None)
        return replace(self, marks=marks, samples_shown=[])

    @property
    def shows_only_samples(self) -> bool:
        return bool(self.samples_shown) and all(self.samples_shown)

    @property
    def is_unordered(self) -> bool:
        return Chance.SET_ORDER in self.marks or Chance.ROW_ORDER in self.marks


def _cause(marks: Marks) -> str:
    return next((marks[kind] for kind in _LASTING if kind in marks), "")


class Luck:
    """What chance reaches in each cell, going by the code and by one or more runs of it."""

    def __init__(self, cells: Sequence[Cell], runners: Sequence[ReplayRunner]) -> None:
        self.cells: dict[str, CellLuck] = {}
        self.repeats = 0
        """How many further runs it takes to trust a match."""
        self._runners, self._names = runners, Names()
        self._marks: dict[str, Marks] = {}
        self._functions: dict[str, list[ast.AST]] = {}
        self._grouped: set[str] = set()
        self._dates: set[str] = set()
        self._timings = TimingFinder()
        self._code = "\n".join(cell.source for cell in cells)
        self._is_seeded = False
        for cell in cells:
            self.cells[cell.id] = self._read_cell(cell)

    def _read_cell(self, cell: Cell) -> CellLuck:
        found = CellLuck()
        try:
            found.timings, _ = self._timings.lines(cell.source)
            for statement in syntax.tree(cell.source).body:
                self._read_statement(cell, statement, found)
        except RecursionError:  # The code is nested too deeply to read, so only runs can tell.
            self._repeat(_MANY_REPEATS)
        for name in record.touched(cell):
            self._marks[f"~file {name}"] = found.for_files().marks
        found.variables = {n: _cause(marks) for n, marks in self._marks.items() if _cause(marks)}
        found.clock_names = frozenset(self._timings.names | self._dates)
        return found

    def _read_statement(self, cell: Cell, statement: ast.stmt, found: CellLuck) -> None:
        is_last = statement is syntax.tree(cell.source).body[-1]
        flow = read_code([statement], self._names, shows_value=is_last)
        nodes = self._with_functions(statement, flow)
        if isinstance(statement, _DEFINITIONS):
            return
        label = self._runners[0].config.record.label(cell.id)
        has_calls = any(isinstance(node, ast.Call) for node in nodes)
        draws = self._draws(cell, statement) if has_calls else []
        files = (f"~file {name}" for name in record.effects(cell, "files_read"))
        marks = self._marks_of(files) | self._read_marks(statement, flow)
        marks |= self._sources(nodes, label, has_drawn=bool(draws))
        marks = self._passed_on(marks, statement)
        if self._depends_on_position(cell, nodes):
            marks[Chance.POSITION] = marks.get(Chance.ROW_ORDER) or chance.open_order(label)
        self._assign(statement, flow, marks)
        for name in _varying(draws):
            self._marks[name] = {Chance.DRAW: chance.unseeded(label)} | marks
        if not isinstance(statement, _ASSIGNMENTS):
            found.marks |= marks
        if flow.shown:
            found.samples_shown.append(Chance.SAMPLE in marks)
        if draws and Chance.SAMPLE not in marks:
            self._note_draws(found, cell, statement, draws)
        self._note_order(statement, marks)

    def _with_functions(self, statement: ast.stmt, flow: Flow) -> list[ast.AST]:
        """A statement's nodes, with those of the notebook's own functions that it uses."""
        nodes = list(ast.walk(statement))
        nodes += [node for name in sorted(flow.reads) for node in self._functions.get(name, ())]
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            self._functions[statement.name] = list(ast.walk(statement))
        elif isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda):
            self._functions |= dict.fromkeys(flow.binds, nodes)
        return nodes

    def _draws(self, cell: Cell, statement: ast.stmt) -> list[dict[str, Any]]:
        """What the kernel reported of a statement, for each run in which it drew."""
        outcomes = (runner.outcomes.get(cell.id) for runner in self._runners)
        return [
            draw
            for outcome in filter(None, outcomes)
            for draw in outcome.report.get("draws", ())
            if statement.lineno <= draw["line"] <= (statement.end_lineno or statement.lineno)
        ]

    def _marks_of(self, names: Iterable[str]) -> Marks:
        return {k: v for name in sorted(names) for k, v in self._marks.get(name, {}).items()}

    def _read_marks(self, statement: ast.stmt, flow: Flow) -> Marks:
        """The marks of the variables whose values a statement uses."""
        names = {name for name in flow.reads if not name.startswith("~")}
        shapes = chance.read_for_shape(statement) if names & self._marks.keys() else set()
        if _cause(self._marks_of(shapes)):  # A size may be fixed, as that of a test set is.
            self._repeat(_MANY_REPEATS)
        return self._marks_of(names - shapes)

    def _sources(self, nodes: list[ast.AST], label: str, *, has_drawn: bool) -> Marks:
        """The chance that starts in a statement with these nodes."""
        found: Marks = {}
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            name = self._names.path(call.func)
            method = name.rpartition(".")[2]
            if chance.sets_seed(call):
                self._is_seeded = True
            elif chance.starts_unseeded(call):
                found[Chance.DRAW] = chance.unseeded(label)
            elif chance.DRAWS.search(name) and not chance.is_given_seed(call):
                # A frame's compiled code, such as that of Polars, draws where the kernel can't see.
                is_sample = method == "sample" and not name.endswith("random.sample")
                if has_drawn or (is_sample and not self._is_seeded):
                    found[Chance.SAMPLE if is_sample else Chance.DRAW] = chance.unseeded(label)
                elif not self._is_seeded:
                    self._repeat(_FEW_REPEATS)
            elif chance.is_date(call):
                found[Chance.NOW] = f"{label} reads the date"
            elif method == "group_by" or (method in _FRAME_ORDERS and "polars" in self._code):
                found[Chance.ROW_ORDER] = chance.open_order(label)
        if any(map(chance.exposes_set_order, nodes)):
            found[Chance.SET_ORDER] = f"{label} makes a set, whose order changes from run to run"
        return found | chance.in_queries(nodes, label, self._code)

    def _passed_on(self, marks: Marks, statement: ast.stmt) -> Marks:
        """The marks of a statement's result, given those of what goes into it."""
        if Chance.SAMPLE in marks and not self._is_only_a_sample(statement):
            marks[Chance.DRAW] = marks.pop(Chance.SAMPLE)
        # A check against the date, such as for orders in the future, changes no result.
        uses_date = Chance.NOW in marks and not isinstance(statement, ast.Assert)
        if uses_date and any(map(self._mixes_date_with_data, ast.walk(statement))):
            marks[Chance.DATE] = marks.pop(Chance.NOW).replace("reads the", "computes with today's")
        value = getattr(statement, "value", None)
        is_count = isinstance(value, ast.Call) and syntax.dotted(value.func) in ("len", "sum")
        if is_count or (marks and _FIXES_ORDER.search(ast.unparse(statement))):
            marks.pop(Chance.ROW_ORDER, None)
            if isinstance(statement, _ASSIGNMENTS):
                marks.pop(Chance.SET_ORDER, None)
        return marks

    def _depends_on_position(self, cell: Cell, nodes: list[ast.AST]) -> bool:
        """Whether a claim is made of unordered groups in the order in which they came.

        No seed fixes that order, so runs alone would give one verdict today and another tomorrow.
        """
        placed: list[ast.AST] = []
        if shown.has_answer(cell):
            placed += [node.value for node in nodes if isinstance(node, ast.FormattedValue)]
        if shown.has_figure(cell):
            for call in (node for node in nodes if isinstance(node, ast.Call)):
                if syntax.dotted(call.func) not in (*chance.SHOWS, "len", "sorted"):
                    placed += [*call.args, *(keyword.value for keyword in call.keywords)]
        return any(chance.uses_group_order(node, self._grouped) for node in nodes) or any(
            chance.is_grouped(node, self._grouped) for node in placed
        )

    def _is_only_a_sample(self, statement: ast.stmt) -> bool:
        """Whether a statement shows or names sampled rows, and computes nothing from them."""
        parts = chance.shown_parts(statement)
        return bool(parts) and all(chance.is_sample(p) or not self._has_sample(p) for p in parts)

    def _has_sample(self, node: ast.expr) -> bool:
        names = (n.id for n in ast.walk(node) if isinstance(n, ast.Name))
        return any(
            Chance.SAMPLE in self._marks.get(name, ()) or name in self._functions for name in names
        ) or bool(re.search(r"(?i)sample|rand", ast.unparse(node)))

    def _mixes_date_with_data(self, node: ast.AST) -> bool:
        """Whether an operation has the date on one side only, as in `today - born`."""
        match node:
            case ast.BinOp(left, ast.Add() | ast.Sub(), right) | ast.Compare(left, _, [right, *_]):
                is_text = any(
                    isinstance(s, ast.Constant) and isinstance(s.value, str) for s in (left, right)
                )
                return not is_text and self._is_now(left) != self._is_now(right)
        return False

    def _is_now(self, side: ast.expr) -> bool:
        return any(
            (isinstance(node, ast.Name) and Chance.NOW in self._marks.get(node.id, ()))
            or chance.is_date(node)
            for node in ast.walk(side)
        )

    def _assign(self, statement: ast.stmt, flow: Flow, marks: Marks) -> None:
        """Pass a statement's marks to the variables that it binds or changes."""
        value = statement.value if isinstance(statement, ast.Assign) else None
        is_grouped = value is not None and chance.is_grouped(value, self._grouped)
        self._grouped -= flow.binds
        self._dates -= flow.binds
        if is_grouped:
            self._grouped |= flow.binds
        if value is not None and chance.is_date(value):
            self._dates |= flow.binds
        for name in flow.binds:
            self._marks.pop(name, None)
        changed = flow.writes
        if isinstance(statement, ast.Expr):
            root = syntax.dotted(statement.value).partition(".")[0]
            if root in chance.SHOWS or Chance.SAMPLE in marks:
                return
            queries = syntax.strings(statement)
            if any(re.search(r"(?i)\b(create|insert|update)\s", query) for query in queries):
                changed = changed | {root}  # The connection stands for its tables.
        # An order belongs to a result, and not to the frame or connection that it came from.
        lasting = {kind: why for kind, why in marks.items() if kind in _LASTING}
        for name in changed:
            passed = marks if name in flow.binds or not isinstance(statement, ast.Expr) else lasting
            if passed and not name.startswith("~"):
                self._marks[name] = self._marks.get(name, {}) | passed

    def _note_draws(
        self, found: CellLuck, cell: Cell, statement: ast.stmt, draws: list[dict[str, Any]]
    ) -> None:
        found.has_drawn = True
        # A statement that shows its figure leaves none open for the kernel to notice.
        calls = (syntax.dotted(n.func) for n in ast.walk(statement) if isinstance(n, ast.Call))
        plots = draws[0]["plots"] or any(name.endswith(".show") for name in calls)
        found.plots_draws |= plots
        if not plots:
            # Results that come from a model which differs between seeds may agree by accident.
            has_varied = len({draw["objects"] for draw in draws}) > 1
            self._repeat(_MANY_REPEATS if has_varied else _FEW_REPEATS)
        elif shown.has_text(cell) or any(draws[0]["values"].values()):
            self._repeat(_FEW_REPEATS)

    def _note_order(self, statement: ast.stmt, marks: Marks) -> None:
        has_set, has_rows = Chance.SET_ORDER in marks, Chance.ROW_ORDER in marks
        if (has_set or has_rows) and any(map(chance.takes_by_position, ast.walk(statement))):
            self._repeat(_MANY_REPEATS)
        elif has_set and not isinstance(statement, _ASSIGNMENTS):
            # A set that is shown as it is says the same in any order.
            parts = [p for p in chance.shown_parts(statement) if not isinstance(p, ast.Constant)]
            if not parts or not all(map(chance.is_set, parts)):
                self._repeat(_FEW_REPEATS)

    def _repeat(self, times: int) -> None:
        self.repeats = max(self.repeats, times)


def _varying(draws: Sequence[dict[str, Any]]) -> list[str]:
    """The variables that a drawing statement set to different data in different runs."""
    names = draws[0]["values"] if draws else ()
    return [name for name in names if len({draw["values"].get(name) for draw in draws}) > 1]
