"""Find the global names that a cell would bind, delete or change in place."""

import ast
from contextlib import suppress
from dataclasses import dataclass, field

from kernel_agent.analysis import magics

_MUTATORS = frozenset(
    {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse"}
    | {"update", "setdefault", "discard", "fill", "resize", "put", "appendleft", "popleft"}
    | {"fit", "partial_fit", "fit_transform", "set_params", "load_state_dict", "close"}
)
_MUTATE_ARGUMENT = ("shuffle", "setattr", "delattr", "fill_diagonal", "copyto", "heappush")


@dataclass
class Bindings:
    bound: set[str] = field(default_factory=set)
    """Deleted names too."""
    mutated: set[str] = field(default_factory=set)
    imported: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The module, and the attribute if there is one."""
    resets: bool = False
    """Whether the cell clears the whole namespace."""


def bindings_of(code: str) -> Bindings:
    reader = _Reader()
    with suppress(RecursionError):
        reader.visit(magics.parse(code))
    return reader.found


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


class _Reader(ast.NodeVisitor):
    def __init__(self) -> None:
        self.found = Bindings()
        self._aliases: dict[str, str] = {}
        self._locals: set[str] = set()

    def _bind(self, name: str) -> None:
        if name not in self._locals:
            self.found.bound.add(name)
            self._aliases[name] = ""

    def _mutate(self, node: ast.expr) -> None:
        name = _root(node)
        if name not in self._locals and (name := self._aliases.get(name, name)):
            self.found.mutated.add(name)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id)

    def visit_Assign(self, node: ast.Assign) -> None:
        source = node.value.id if isinstance(node.value, ast.Name) else ""
        source = self._aliases.get(source, source)
        for part in (node.value, *node.targets):
            self.visit(part)
        self._aliases |= {t.id: source for t in node.targets if isinstance(t, ast.Name)}

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._mutate(node)
        self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> None:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        options = {keyword.arg: keyword.value for keyword in node.keywords}
        in_place = getattr(options.get("inplace"), "value", False) is True
        # A trailing underscore is how tensors mark a change in place.
        is_mutator = name in _MUTATORS or (name.endswith("_") and not name.endswith("__"))
        if isinstance(node.func, ast.Attribute) and (in_place or is_mutator):
            self._mutate(node.func)
        if name in _MUTATE_ARGUMENT and node.args:
            self._mutate(node.args[0])
        if "out" in options:
            self._mutate(options["out"])
        if name == magics.MAGIC:
            magic, line = (str(getattr(part, "value", "")) for part in node.args[:2])
            self.found.resets |= magic.startswith("reset")
            self.found.bound.update(line.split()[-1:] if magic == "xdel" else ())
        self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            if (alias.asname or module) not in self._locals:
                self.found.imported[alias.asname or module] = (module, "")

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if (alias.asname or alias.name) not in self._locals:
                self.found.imported[alias.asname or alias.name] = (node.module or "", alias.name)

    def _visit_scope(self, node: ast.AST) -> None:
        """A function's body counts as if it ran, but for the names that are its own."""
        if name := getattr(node, "name", ""):
            self._bind(name)
        inner = list(ast.walk(node))
        own = {n.id for n in inner if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}
        own |= {n.arg for n in inner if isinstance(n, ast.arg)}
        own |= {n.asname or n.name.partition(".")[0] for n in inner if isinstance(n, ast.alias)}
        own |= {n.name for n in inner[1:] if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
        own -= {name for n in inner if isinstance(n, ast.Global) for name in n.names}
        outer, aliases = self._locals, dict(self._aliases)
        self._locals = outer | own
        self.generic_visit(node)
        self._locals, self._aliases = outer, aliases

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = _visit_scope
    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_scope
