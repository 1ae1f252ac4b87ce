"""Read from code what it needs and what it changes. Where the code is unclear, say more."""

import ast
import re
from collections.abc import Iterable, Sequence

from kernel_agent.analysis import calls
from kernel_agent.analysis.names import SETTINGS, Flow, Names, Value
from kernel_agent.analysis.syntax import dotted

_USED_UP = re.compile(
    r"open|iter|map|filter|zip|enumerate|reversed|Random|RandomState|default_rng|Generator|cursor"
    r"|StringIO|BytesIO|reader|writer|Dict(Reader|Writer)|\w*TemporaryFile|subplots?|figure|Figure"
    r"|finditer|i?glob|iterdir|iterrows|itertuples|ExcelWriter|ZipFile|Queue|defaultdict|execute"
)
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def read_code(body: Sequence[ast.stmt], names: Names, *, shows_value: bool, views: bool) -> Flow:
    """Give it a notebook's cells in order. With `views`, an object's part is an alias of it."""
    reader = _Reader(names, views=views, shown=body[-1] if body and shows_value else None)
    reader.block(body)
    return reader.flow


class _Reader(ast.NodeVisitor):
    def __init__(
        self, names: Names, *, views: bool, shown: ast.stmt | None = None, deferred: bool = False
    ) -> None:
        self.flow = Flow()
        self._names, self._views, self._shown, self._deferred = names, views, shown, deferred
        self._discarded: ast.AST | None = None

    def block(self, body: Iterable[ast.AST]) -> None:
        for node in body:
            self.visit(node)

    def _maybe(self, body: Iterable[ast.AST]) -> None:
        sure = set(self.flow.binds)
        self.block(body)
        self.flow.binds = sure

    def _read(self, name: str, seen: set[str] | None = None, called: bool = False) -> None:
        if name not in self.flow.binds:
            self.flow.reads.add(name)
        seen = set() if seen is None else seen
        if name in seen or self._deferred:
            return
        seen.add(name)
        value = self._names.value(name)
        if value.module:
            self.flow.reads.add(f"~module {value.module.partition('.')[0]}")
        if value.used_up:
            self._change(name)
        for held in value.holds:
            self._read(held, seen, called)
        for body in value.bodies:
            for needed in body.reads:
                self._read(needed, seen, called)
            for changed in body.writes if called or value.used_up else ():
                self._change(changed)

    def _change(self, name: str) -> None:
        if self._names.value(name).module:
            name = SETTINGS
        shared = {name} if self._deferred else self._names.sharing(name)
        self.flow.reads |= {name} - self.flow.binds
        self.flow.writes |= shared
        self.flow.changes |= shared

    def _bind(self, name: str, value: Value | None = None, shares: Iterable[str] = ()) -> None:
        self.flow.writes.add(name)
        self.flow.binds.add(name)
        if not self._deferred:
            self._names.bind(name, value or Value(), shares)

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            return self._bind(node.id)
        self._read(node.id)
        return self._bind(node.id) if isinstance(node.ctx, ast.Del) else None

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) and (root := calls.root(node)):
            self._change(SETTINGS if root in ("globals", "get_ipython") else root)

    visit_Subscript = visit_Attribute

    def visit_Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> None:
        self.block(filter(None, [getattr(node, "annotation", None)]))
        if node.value is not None:
            self._assign([node.target], node.value)

    visit_NamedExpr = visit_AnnAssign

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        if isinstance(node.target, ast.Name):
            self._read(node.target.id)
            self._change(node.target.id)
        else:
            self.visit(node.target)

    def _assign(self, targets: Sequence[ast.expr], source: ast.expr, part: bool = False) -> None:
        self.visit(source)
        shares = self._shared(source) if self._views or not part else set()
        value = Value() if part else self._describe(source)
        for target in targets:
            if isinstance(target, ast.Attribute | ast.Subscript):
                self.visit(target)
                owner = calls.root(target)
                if not self._deferred and owner in self._names.values:
                    self._names.values[owner].holds |= value.holds
                    self._names.values[owner].bodies += value.bodies
                    self._names.aliases.append({owner, *shares})
            elif isinstance(target, ast.Name):
                self._bind(target.id, value, shares)
                shares = {*shares, target.id}
            else:
                self.visit(target)
                for each in getattr(target, "elts", ()):
                    if isinstance(each, ast.Name):
                        self._bind(each.id, value, shares)

    def _shared(self, node: ast.AST) -> set[str]:
        match node:
            case ast.Name(name) if not self._names.value(name).module:
                return {name}
            case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
                return {name for part in parts for name in self._shared(part)}
            case ast.Attribute(value) | ast.Subscript(value) if self._views:
                return self._shared(value)
            case ast.Call(function, parts) if self._names.value(dotted(function)).makes:
                return {name for part in parts for name in self._shared(part)}
        return set()

    def _describe(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Name) and self._names.value(node.id).module:
            return self._names.value(node.id)
        if isinstance(node, ast.Call) and (made := self._names.value(dotted(node.func)).makes):
            return Value(list(made.bodies), {dotted(node.func)}, made.used_up)
        value = Value(used_up=isinstance(node, ast.GeneratorExp))
        if isinstance(node, ast.Call):
            path = self._names.path(node.func)
            chunked = any(k.arg in ("chunksize", "iterator") for k in node.keywords)
            fits = _USED_UP.fullmatch(path.rpartition(".")[2]) or path.startswith("itertools.")
            value.used_up = bool(fits or chunked)
        if value.used_up or not isinstance(node, ast.Call) or "partial" in dotted(node.func):
            called = {id(n.func) for n in ast.walk(node) if isinstance(n, ast.Call)}
            for part in ast.walk(node):
                if isinstance(part, ast.Lambda | ast.GeneratorExp):
                    value.bodies.append(self._body([part]))
                elif isinstance(part, ast.Name) and id(part) not in called:
                    known = self._names.value(part.id)
                    value.holds |= {part.id} if known.bodies or known.used_up else set()
        return value

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            self._bind(name, Value(module=alias.name if alias.asname else name))
            if not alias.asname and "." in alias.name:
                self.flow.writes.add(f"~module {name}")

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*" or node.module == "__future__":
                self._change(SETTINGS)
            else:
                self._bind(alias.asname or alias.name, Value(module=f"{node.module}.{alias.name}"))

    def _body(self, body: Iterable[ast.AST]) -> Flow:
        reader = _Reader(self._names, views=False, deferred=True)
        reader.block(body)
        return reader.flow

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Value:
        self.block([*node.decorator_list, node.args, *filter(None, [node.returns])])
        flow, parts = self._body(node.body), list(ast.walk(node))[1:]
        declared = {n for part in parts if isinstance(part, ast.Global) for n in part.names}
        stored = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
        local = (stored | _parameters(node) | (flow.writes - flow.changes)) - declared
        body = Flow((flow.reads | declared) - local, flow.writes - local)
        decorators = {calls.root(each) for each in node.decorator_list}
        value = Value([body], decorators, changes_arguments=bool(flow.changes & _parameters(node)))
        defaults = (isinstance(each, ast.List | ast.Dict | ast.Set) for each in node.args.defaults)
        wrappers = filter(None, (self._names.value(name).makes for name in decorators))
        if (value.changes_arguments and any(defaults)) or any(w.used_up for w in wrappers):
            body.writes.add(node.name)  # It remembers its calls.
        if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts):
            value.makes = Value([body], used_up=True)
        elif any(isinstance(part, _Function) for part in parts):
            keeps = any(isinstance(part, ast.Nonlocal) for part in parts) or flow.changes & local
            value.makes = Value([body], used_up=bool(keeps))
        return value

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        value = self._function(node)
        for decorator in node.decorator_list:  # It may register the function somewhere.
            root = calls.root(decorator)
            self._read(root, called=True)
            if "." in dotted(decorator) and not self._names.value(root).module:
                self._change(root)
        if self._deferred:
            self.flow.reads |= value.bodies[0].reads
            self.flow.writes |= value.bodies[0].writes
            self.flow.changes |= value.bodies[0].writes
        self._bind(node.name, value)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.block([*node.decorator_list, *node.bases, *node.keywords])
        value = Value(holds={dotted(base) for base in node.bases}, makes=(made := Value()))
        for part in node.body:
            if not isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef):
                for name in self._body([part]).reads:
                    self._read(name)
                continue
            method = self._function(part)
            value.bodies += method.bodies
            if method.changes_arguments and part.name != "__init__":
                self._names.changing_methods.add(part.name)
                made.used_up |= part.name.startswith("__") or bool(part.decorator_list)
        self._bind(node.name, value)

    def visit_Lambda(self, node: ast.Lambda | _Comprehension) -> None:
        parts: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.generators]
        parts += [getattr(node, name) for name in ("elt", "key", "value") if hasattr(node, name)]
        local, sure = _parameters(node), set(self.flow.binds)
        written = self.flow.writes & local
        self.flow.binds |= local
        self.block(parts)
        self.flow.binds, self.flow.writes = sure, (self.flow.writes - local) | written

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Lambda

    def visit_comprehension(self, node: ast.comprehension) -> None:
        self.block([node.iter, *node.ifs])

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        sure = set(self.flow.binds)
        self._assign([node.target], node.iter, part=True)
        targets = {part.id for part in ast.walk(node.target) if isinstance(part, ast.Name)}
        self.block([*node.body, *node.orelse])
        if targets & self.flow.changes:
            for part in ast.walk(node.iter):
                if isinstance(part, ast.Name) and not self._names.value(part.id).module:
                    self._change(part.id)
        self.flow.binds = sure

    visit_AsyncFor = visit_For

    def visit_If(self, node: ast.If | ast.While) -> None:
        self.visit(node.test)
        self._maybe(node.body)
        self._maybe(node.orelse)

    visit_While = visit_If

    def visit_Try(self, node: ast.Try | ast.TryStar | ast.Match) -> None:
        self._maybe(ast.iter_child_nodes(node))

    visit_TryStar = visit_Match = visit_Try

    def visit_Expr(self, node: ast.Expr) -> None:
        value = node.value.value if isinstance(node.value, ast.Await) else node.value
        self._discarded = None if node is self._shown else value
        self.visit(value)

    def visit_Call(self, node: ast.Call) -> None:
        discarded, names = node is self._discarded, self._names
        self.generic_visit(node)
        passed = (name for name in calls.arguments(node) if names.value(name).bodies)
        for name in filter(None, (calls.root(node.func), *passed)):
            self._read(name, called=True)
        for name in filter(None, calls.changed_by(node, names, discarded=discarded)):
            self._change(name)
        if generator := calls.generator(node, names):
            if names.path(node.func).endswith(".seed"):
                names.seeded.add(generator)
                self.flow.binds.add(generator)
            if generator in names.seeded or self._deferred:
                self._change(generator)


def _parameters(node: ast.AST) -> set[str]:
    """The names that a function or a comprehension has for itself."""
    if isinstance(node, _Function):
        return {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    targets = (each.target for each in getattr(node, "generators", ()))
    return {part.id for each in targets for part in ast.walk(each) if isinstance(part, ast.Name)}
