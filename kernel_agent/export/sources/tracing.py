"""Read a session's code to learn which cells, and which typed numbers, went into what it showed.

A running kernel cannot tell `0.374` that was typed from `0.374` that was computed, so this reads
the code. It errs towards "typed": a number stays with whatever is made from it.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kernel_agent.analysis import syntax
from kernel_agent.events import CellStatus
from kernel_agent.export.sources.answer_calls import is_call
from kernel_agent.export.sources.figures import figures
from kernel_agent.notebook.cells import Cell, Role

_SHOWS = {"print", "pprint", "display", "write", "log", "info", "warning"}
_ADDS = {"append", "extend", "insert", "add", "update", "setdefault", "write"}
_TRIMS: dict[str, Callable[[str], str]] = {
    "strip": str.strip,
    "lstrip": str.lstrip,
    "rstrip": str.rstrip,
    "dedent": textwrap.dedent,
    "cleandoc": inspect.cleandoc,
}
_OPTIONS = {*range(11), 12, 100, 1000}
"""Numbers that are options or units where they stand in a call or a sum, as in `head(5)`."""
_QUERY = re.compile(r"\s*(select|with)\b.*\bfrom\b", re.IGNORECASE | re.DOTALL)
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[-\d.]*[sdf]")
_MAX_PARTS = 2000


@dataclass(frozen=True)
class Origin:
    """What went into a value."""

    cells: frozenset[str] = frozenset()
    typed: frozenset[float] = frozenset()
    """Numbers that were typed into the code, and that the value may merely repeat."""
    markup: frozenset[str] = frozenset()
    """Typed texts that would act as Markdown if the value holds them."""

    def __or__(self, other: "Origin") -> "Origin":
        return Origin(
            self.cells | other.cells, self.typed | other.typed, self.markup | other.markup
        )

    def has_markup(self, said: str) -> bool:
        """Whether the code typed Markdown into this text of a value."""
        return any(text in said for text in self.markup)


@dataclass(frozen=True)
class Value:
    """A part of a text that the code does not spell out."""

    expression: str = ""
    cell_id: str = ""
    """The cell that last set or changed its variable, or else the cell of the expression."""
    origin: Origin = Origin()


Template = tuple[str | Value, ...]
"""A text as code builds it: literal parts and values, in order."""


@dataclass
class Shown:
    """What one cell's code may have shown."""

    answers: list[Template] = field(default_factory=list)
    printed: set[float] = field(default_factory=set)
    """The typed numbers that may be in its outputs."""
    assigned: set[float] = field(default_factory=set)
    """The typed numbers that may be in our summary of its variables."""


@dataclass(frozen=True)
class _Variable:
    origin: Origin = Origin()
    cell_id: str = ""
    text: Template | None = None
    """Its template, if it is a text that was built in one known way."""
    prints: frozenset[float] | None = None
    """If it is a function that prints, the typed numbers that a call may show."""


class Tracer:
    """Follows a notebook's cells in order. It reads only new cells, unless one was edited."""

    def __init__(self) -> None:
        self._read: list[tuple[str, str]] = []
        self._variables: dict[str, _Variable] = {}
        self._shown: dict[str, Shown] = {}

    def follow(self, cells: Sequence[Cell]) -> dict[str, Shown]:
        ran = [cell for cell in cells if _has_run(cell)]
        keys = [(cell.id, cell.source) for cell in ran]
        if keys[: len(self._read)] != self._read:
            self._read, self._variables, self._shown = [], {}, {}
        for cell in ran[len(self._read) :]:
            self._shown[cell.id] = _Reader(cell.id, self._variables).read(cell)
        self._read = keys
        return self._shown


def _has_run(cell: Cell) -> bool:
    cut_short = cell.status in (CellStatus.TIMEOUT, CellStatus.INTERRUPTED, CellStatus.DIED)
    return cell.role is not Role.SETUP and (cell.kind == "code" or cut_short)


def _root(node: ast.AST) -> str:
    """The variable of which an expression such as `a.b[0]` is a part."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _called(node: ast.Call) -> str:
    return syntax.dotted(node.func).rpartition(".")[2]


def origin_of_text(text: str) -> Origin:
    """The figures and the Markdown in a text that was typed."""
    typed: set[float] = set()
    if any(map(str.isdigit, text)):
        typed = {figure.size for figure in figures(f"is {text}")}  # After "is", 2024 is no year.
    if _QUERY.match(text):
        typed -= _OPTIONS
    markup = {part.strip() for part in _PLACEHOLDER.split(text) if set(part) & set("*|`[")}
    return Origin(typed=frozenset(typed), markup=frozenset(markup))


def _passed_on(node: ast.AST) -> list[ast.AST]:
    """The parts of an expression whose numbers may come out of it unchanged."""
    match node:
        case ast.Compare() | ast.Call(ast.Name("len" | "range")):
            return []
        case ast.Subscript(value) | ast.FormattedValue(value) | ast.comprehension(_, value):
            return [value]
        case ast.IfExp(_, body, orelse):
            return [body, orelse]
        case ast.Call(ast.Name(), [value], []):
            return [node.func, value]
        case ast.Call(function, arguments, keywords) if _called(node) not in ("dict", "format"):
            operands = [function, *arguments, *(keyword.value for keyword in keywords)]
        case ast.BinOp(left, _, right) if not isinstance(getattr(left, "value", None), str):
            operands = [left, right]
        case ast.AugAssign(target, _, value):  # In the body of a function.
            operands = [target, value]
        case _:
            return list(ast.iter_child_nodes(node))
    return [o for o in operands if not (isinstance(o, ast.Constant) and o.value in _OPTIONS)]


class _Reader:
    """Steps through one cell's statements, and updates `variables`."""

    def __init__(self, cell_id: str, variables: dict[str, _Variable]) -> None:
        self._cell_id, self._variables = cell_id, variables
        self._shown = Shown()

    def read(self, cell: Cell) -> Shown:
        before, tree = dict(self._variables), syntax.tree(cell.source)
        failed = cell.kind != "code" or any("ename" in output for output in cell.outputs)
        with suppress(RecursionError):
            for statement in tree.body:
                if isinstance(statement, ast.Expr) and statement is tree.body[-1]:
                    self._shown.printed |= self._origin(statement.value).typed
                self._run(statement, is_certain=not failed)
        # The kernel may have seen changes that the code does not state.
        effects = cell.meta.effects or {}
        for key in ("bound", "changed"):
            for name in map(str, effects[key] if isinstance(effects.get(key), list) else ()):
                if self._variables.get(name) is before.get(name):
                    self._add_to(name, Origin(self._origin(tree).cells))
        if cell.role is None:  # What the person typed into a variable is data, and no guess.
            for name, variable in self._variables.items():
                if variable is not before.get(name):
                    self._variables[name] = _Variable(Origin(variable.origin.cells), cell.id)
        return self._shown

    def _origin(self, node: ast.AST) -> Origin:
        names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
        local = {
            target.id
            for loop in ast.walk(node)
            if isinstance(loop, ast.comprehension)
            for target in ast.walk(loop.target)
            if isinstance(target, ast.Name)
        }
        known = {n.id: self._variables[n.id].origin for n in names if n.id in self._variables}
        known = {name: origin for name, origin in known.items() if name not in local}
        cells = frozenset({self._cell_id}).union(*(origin.cells for origin in known.values()))
        typed: set[float] = set()
        markup: set[str] = set()
        waiting = [node]
        while waiting:
            found = Origin()
            match part := waiting.pop():
                case ast.Constant(str(text)):
                    found = origin_of_text(text)
                case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
                    typed.add(float(min(number, 1e300)))
                case ast.Name(name) if name in known:
                    found = known[name]
                case ast.Attribute(ast.Name(name), attribute) if name in known:
                    found = self._variables.get(f"{name}.{attribute}", _Variable()).origin
            typed |= found.typed
            markup |= found.markup
            waiting += _passed_on(part)
        return Origin(cells, frozenset(typed), frozenset(markup))

    def _add_to(self, name: str, origin: Origin) -> None:
        old = self._variables.get(name, _Variable())
        self._variables[name] = _Variable(old.origin | origin, self._cell_id)
        self._shown.assigned |= origin.typed

    def _assign(self, target: ast.expr, value: ast.expr, *, replaces: bool) -> None:
        origin = self._origin(value)
        if isinstance(target, ast.Name) and replaces:
            self._variables[target.id] = _Variable(origin, self._cell_id, self._text(value))
            self._shown.assigned |= origin.typed
        elif isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self._assign(part, ast.List([value]), replaces=replaces)
        elif name := self._holder(target):
            self._add_to(name, origin | Origin(self._origin(target).cells))

    def _holder(self, target: ast.expr) -> str:
        """The variable that an assignment changes or, if that was imported, its attribute.

        A number that is typed into `pd.options` does not come out of `pd.read_csv`.
        """
        name = _root(target)
        if self._variables.get(name) == _Variable():
            for part in ast.walk(target):
                if isinstance(part, ast.Attribute) and syntax.dotted(part.value) == name:
                    return f"{name}.{part.attr}"
        return name

    def _run(self, node: ast.AST, *, is_certain: bool) -> None:
        """Follow a statement. One that may not have run only adds to what a variable held."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            self._define(node)
            return
        match node:
            case ast.For(target, value) | ast.AsyncFor(target, value):
                self._assign(target, ast.List([value]), replaces=True)
            case ast.withitem(value, ast.expr() as target):
                self._assign(target, value, replaces=True)
        for child in ast.iter_child_nodes(node):
            self._run(child, is_certain=is_certain and isinstance(node, ast.With))
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value, replaces=is_certain)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self._assign(target, value, replaces=is_certain)
            case ast.AugAssign(target, operator, value):
                self._assign(target, ast.BinOp(target, operator, value), replaces=is_certain)
            case ast.Import(names) | ast.ImportFrom(_, names):
                for alias in names:
                    self._variables[alias.asname or alias.name.partition(".")[0]] = _Variable()
            case ast.Expr(ast.Call(ast.Attribute(owner, method)) as call):
                variable = self._variables.get(_root(owner))
                if variable and variable.cell_id and method in _ADDS:
                    self._add_to(_root(owner), self._origin(ast.List(call.args)))
            case ast.Call():
                self._note_call(node)

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        """Follow a definition. What its body may do to outer variables counts as done at once."""
        inner, parts = _Reader(self._cell_id, dict(self._variables)), list(ast.walk(node))
        for statement in node.body:
            inner._run(statement, is_certain=False)
        local = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
        local |= {part.arg for part in parts if isinstance(part, ast.arg)}
        local -= {name for part in parts if isinstance(part, ast.Global) for name in part.names}
        for name, variable in inner._variables.items():
            if name not in local and variable is not self._variables.get(name):
                self._add_to(name, variable.origin)
        shows = any(isinstance(part, ast.Call) and _called(part) in _SHOWS for part in parts)
        prints = frozenset(inner._shown.printed) if shows else None
        self._variables[node.name] = _Variable(self._origin(node), self._cell_id, None, prints)

    def _note_call(self, call: ast.Call) -> None:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        function = self._variables.get(_root(call.func), _Variable())
        if is_call(call):
            self._shown.answers += map(self._parts, arguments)
        elif _called(call) in _SHOWS or function.prints is not None:
            self._shown.printed |= self._origin(ast.List(arguments)).typed
            self._shown.printed |= function.prints or set()

    def _parts(self, node: ast.expr) -> Template:
        """An expression as part of a text."""
        if (text := self._text(node)) is not None:
            return text
        variable = self._variables.get(_root(node), _Variable())
        return (Value(ast.unparse(node), variable.cell_id or self._cell_id, self._origin(node)),)

    def _text(self, node: ast.expr) -> Template | None:
        """The template of an expression that plainly builds a text."""
        parts: Template = ()
        match node:
            case ast.Constant(str(text)):
                return (text,)
            case ast.Name(name) if name in self._variables:
                return self._variables[name].text
            case ast.FormattedValue(value, conversion, spec):
                parts = self._parts(value)
                if (spec or conversion != -1) and self._text(value) is not None:
                    return (Value(ast.unparse(value), self._cell_id, self._origin(value)),)
            case ast.JoinedStr(values):
                parts = tuple(part for value in values for part in self._parts(value))
            case ast.BinOp(left, ast.Add(), right):
                parts = self._parts(left) + self._parts(right)
                if not any(isinstance(part, str) for part in parts):
                    return None
            case ast.Call(ast.Attribute(ast.Constant(str(glue)), "join"), [ast.List(items)]):
                parts = tuple(part for item in items for part in (glue, *self._parts(item)))[1:]
            case ast.Call(ast.Attribute(value), []) | ast.Call(_, [value]):
                if _called(node) in _TRIMS and self._text(value) is not None:
                    parts = _trimmed(self._parts(value), _TRIMS[_called(node)])
        return parts if 0 < len(parts) <= _MAX_PARTS else None


def _trimmed(template: Template, trim: Callable[[str], str]) -> Template:
    """A template after a function that changes only its white space."""
    values = [part for part in template if isinstance(part, Value)]
    text = "".join(part.replace("\0", "") if isinstance(part, str) else "\0" for part in template)
    first, *rest = trim(text).split("\0")
    return (first, *(part for pair in zip(values, rest, strict=True) for part in pair))
