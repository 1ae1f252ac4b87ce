"""Find the names that code reads and changes, by walking its statements in order."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from kernel_agent.analysis import calls, magics
from kernel_agent.analysis.names import SETTINGS, Bindings, Flow, Names, Value
from kernel_agent.analysis.syntax import dotted

_MAKES_STATEFUL = re.compile(
    r"open|iter|map|filter|zip|enumerate|reversed|Random|RandomState|default_rng|Generator|cursor"
    r"|StringIO|BytesIO|reader|writer|Dict(Reader|Writer)|\w*TemporaryFile|subplots?|figure|Figure"
    r"|finditer|i?glob|iterdir|iterrows|itertuples|ExcelWriter|ZipFile|Queue|defaultdict|execute"
)
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def read_code(
    body: Sequence[ast.stmt], names: Names, *, shows_value: bool, parts_are_aliases: bool
) -> Flow:
    """The flow of one cell. Call it on a notebook's cells in order, with the same `names`.

    With `parts_are_aliases`, a change to an attribute or item of an object counts as a change to
    the object, even through another name.
    """
    displayed = body[-1] if body and shows_value else None
    analyser = NameAnalyser(names, parts_are_aliases=parts_are_aliases, displayed=displayed)
    analyser.visit_all(body)
    return analyser.flow


class NameAnalyser(ast.NodeVisitor):
    """Walks code once, and collects both its `flow` and its `bindings`."""

    def __init__(
        self,
        names: Names,
        *,
        parts_are_aliases: bool = False,
        displayed: ast.stmt | None = None,
        deferred: bool = False,
    ) -> None:
        self.flow = Flow()
        self.bindings = Bindings()
        self._names = names
        self._parts_are_aliases = parts_are_aliases
        self._displayed = displayed
        """The statement whose value the cell shows."""
        self._deferred = deferred
        """Whether the code is a body that runs later, and so must not update `names` now."""
        self._discarded: ast.AST | None = None
        """The expression whose value the current statement throws away."""

    @contextmanager
    def _scope(self, node: ast.AST) -> Iterator[None]:
        """Keep the local names of a function, class or comprehension out of the bindings."""
        outer = self.bindings
        inner = self.bindings = Bindings()
        try:
            yield
        finally:
            local = _parameters(node)
            if not isinstance(node, _Comprehension):  # Its `:=` binds in the outer scope.
                local |= (inner.bound | set(inner.imported)) - _declared_global(node)
            outer.include(inner, local)
            self.bindings = outer

    def visit_all(self, body: Iterable[ast.AST]) -> None:
        for node in body:
            self.visit(node)

    def _visit_branch(self, body: Iterable[ast.AST]) -> None:
        """Visit code that may not run, so that it surely binds nothing."""
        surely_bound = set(self.flow.binds)
        self.visit_all(body)
        self.flow.binds = surely_bound

    def _read(self, name: str, seen: set[str] | None = None, called: bool = False) -> None:
        """Note that a name is read, with all that the code behind it reads and changes."""
        if name not in self.flow.binds:
            self.flow.reads.add(name)
        seen = set() if seen is None else seen
        if name in seen or self._deferred:
            return
        seen.add(name)
        value = self._names.value(name)
        if value.module:
            self.flow.reads.add(f"~module {value.module.partition('.')[0]}")
        if value.is_stateful:
            self._change(name)
        for held in value.references:
            self._read(held, seen, called)
        for body in value.bodies:
            for needed in body.reads:
                self._read(needed, seen, called)
            if called or value.is_stateful:
                for changed in body.writes:
                    self._change(changed)

    def _change(self, name: str) -> None:
        if self._names.value(name).module:
            name = SETTINGS
        shared = {name} if self._deferred else self._names.aliases_of(name)
        self.flow.reads |= {name} - self.flow.binds
        self.flow.writes |= shared
        self.flow.changes |= shared

    def _bind(
        self, name: str, value: Value | None = None, aliases: Iterable[str] = (), origin: str = ""
    ) -> None:
        self.bindings.bind(name, origin)
        self._replace(name, value or Value(), aliases)

    def _import(self, name: str, module: str, attribute: str = "") -> None:
        # Kept apart from other bindings, since importing the same thing again changes nothing.
        self.bindings.imported[name] = (module, attribute)
        self._replace(name, Value(module=f"{module}.{attribute}" if attribute else module), ())

    def _replace(self, name: str, value: Value, aliases: Iterable[str]) -> None:
        self.flow.writes.add(name)
        self.flow.binds.add(name)
        if not self._deferred:
            self._names.bind(name, value, aliases)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store):
            self._read(node.id)
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id)

    def visit_ExceptHandler(
        self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar | ast.MatchMapping
    ) -> None:
        """Bind the name in `except ... as name`, or one that a pattern captures."""
        if name := node.rest if isinstance(node, ast.MatchMapping) else node.name:
            self._bind(name)
        self.generic_visit(node)

    visit_MatchAs = visit_MatchStar = visit_MatchMapping = visit_ExceptHandler

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) and (root := calls.root(node)):
            self._change(SETTINGS if root in ("globals", "get_ipython") else root)
            self.bindings.mutate(calls.containing_variable(node))

    visit_Subscript = visit_Attribute

    def visit_Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> None:
        if isinstance(node, ast.AnnAssign):
            self.visit(node.annotation)
        if node.value is not None:
            self._assign([node.target], node.value)

    visit_NamedExpr = visit_AnnAssign

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        if isinstance(node.target, ast.Name):
            self._read(node.target.id)
            self._change(node.target.id)
            self.bindings.bind(node.target.id, self.bindings.origin(node.target.id))
        else:
            self.visit(node.target)

    def _assign(self, targets: Sequence[ast.expr], source: ast.expr, is_item: bool = False) -> None:
        """Assign `source` to the targets, or with `is_item`, one of its items."""
        self.visit(source)
        aliases = self._aliased_names(source) if self._parts_are_aliases or not is_item else set()
        value = Value() if is_item else self._describe(source)
        origin = ""
        if isinstance(source, ast.Name) and not is_item:
            origin = self.bindings.origin(source.id)
        for target in targets:
            if isinstance(target, ast.Attribute | ast.Subscript):
                self.visit(target)
                owner = calls.root(target)
                if not self._deferred and owner in self._names.values:
                    self._names.values[owner].references |= value.references
                    self._names.values[owner].bodies += value.bodies
                    self._names.aliases.append({owner, *aliases})
            elif isinstance(target, ast.Name):
                self._bind(target.id, value, aliases, origin)
                aliases = {*aliases, target.id}
            else:
                self.visit(target)
                for each in getattr(target, "elts", ()):
                    if isinstance(each, ast.Name):
                        self._bind(each.id, value, aliases)

    def _aliased_names(self, node: ast.AST) -> set[str]:
        """The names whose objects the value of an expression may be or contain."""
        match node:
            case ast.Name(name) if not self._names.value(name).module:
                return {name}
            case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
                return {name for part in parts for name in self._aliased_names(part)}
            case ast.Attribute(value) | ast.Subscript(value) if self._parts_are_aliases:
                return self._aliased_names(value)
            case ast.Call(function, parts) if self._names.value(dotted(function)).returns:
                return {name for part in parts for name in self._aliased_names(part)}
        return set()

    def _describe(self, node: ast.expr) -> Value:
        """What is known of the value of an expression."""
        if isinstance(node, ast.Name) and self._names.value(node.id).module:
            return self._names.value(node.id)
        if isinstance(node, ast.Call) and (
            returned := self._names.value(dotted(node.func)).returns
        ):
            return Value(list(returned.bodies), {dotted(node.func)}, returned.is_stateful)
        value = Value(is_stateful=isinstance(node, ast.GeneratorExp))
        if isinstance(node, ast.Call):
            path = self._names.path(node.func)
            chunked = any(k.arg in ("chunksize", "iterator") for k in node.keywords)
            is_known = _MAKES_STATEFUL.fullmatch(path.rpartition(".")[2]) or path.startswith(
                "itertools."
            )
            value.is_stateful = bool(is_known or chunked)
        if value.is_stateful or not isinstance(node, ast.Call) or "partial" in dotted(node.func):
            called = {id(n.func) for n in ast.walk(node) if isinstance(n, ast.Call)}
            for part in ast.walk(node):
                if isinstance(part, ast.Lambda | ast.GeneratorExp):
                    value.bodies.append(self._deferred_flow([part], Bindings()))
                elif isinstance(part, ast.Name) and id(part) not in called:
                    known = self._names.value(part.id)
                    if known.bodies or known.is_stateful:
                        value.references.add(part.id)
        return value

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            self._import(name, alias.name if alias.asname else name)
            if not alias.asname and "." in alias.name:
                self.flow.writes.add(f"~module {name}")

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*" or node.module == "__future__":
                self._change(SETTINGS)
            else:
                self._import(alias.asname or alias.name, node.module or "", alias.name)

    def _deferred_flow(self, body: Iterable[ast.AST], bindings: Bindings) -> Flow:
        """The flow of code that runs later. Its plain changes are added to `bindings`."""
        analyser = NameAnalyser(self._names, deferred=True)
        analyser.bindings = bindings
        analyser.visit_all(body)
        return analyser.flow

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Value:
        """What calling a function reads, changes and returns."""
        self.visit_all([*node.decorator_list, node.args, *filter(None, [node.returns])])
        with self._scope(node):
            flow = self._deferred_flow(node.body, self.bindings)
        parts, declared = list(ast.walk(node))[1:], _declared_global(node)
        stored = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
        local = (stored | _parameters(node) | (flow.writes - flow.changes)) - declared
        body = Flow((flow.reads | declared) - local, flow.writes - local)
        decorators = {calls.root(each) for each in node.decorator_list}
        value = Value([body], decorators, changes_arguments=bool(flow.changes & _parameters(node)))
        defaults = (isinstance(each, ast.List | ast.Dict | ast.Set) for each in node.args.defaults)
        wrappers = filter(None, (self._names.value(name).returns for name in decorators))
        if (value.changes_arguments and any(defaults)) or any(w.is_stateful for w in wrappers):
            body.writes.add(node.name)  # A mutable default or a wrapper keeps state.
        if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts):
            value.returns = Value([body], is_stateful=True)
        elif any(isinstance(part, _Function) for part in parts):
            keeps_state = (
                any(isinstance(part, ast.Nonlocal) for part in parts) or flow.changes & local
            )
            value.returns = Value([body], is_stateful=bool(keeps_state))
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
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        value = Value(
            references={dotted(base) for base in node.bases}, returns=(returned := Value())
        )
        with self._scope(node):
            for part in node.body:
                if not isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef):
                    for name in self._deferred_flow([part], self.bindings).reads:
                        self._read(name)
                    continue
                method = self._function(part)
                value.bodies += method.bodies
                if method.changes_arguments and part.name != "__init__":
                    self._names.changing_methods.add(part.name)
                    # Special methods and properties run without a visible call.
                    returned.is_stateful |= part.name.startswith("__") or bool(part.decorator_list)
        self._bind(node.name, value)

    def visit_Lambda(self, node: ast.Lambda | _Comprehension) -> None:
        if isinstance(node, ast.Lambda):
            self.visit(node.args)
        parts: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.generators]
        parts += [getattr(node, name) for name in ("elt", "key", "value") if hasattr(node, name)]
        local, surely_bound = _parameters(node), set(self.flow.binds)
        written = self.flow.writes & local
        self.flow.binds |= local
        with self._scope(node):
            self.visit_all(parts)
        self.flow.binds, self.flow.writes = surely_bound, (self.flow.writes - local) | written

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Lambda

    def visit_comprehension(self, node: ast.comprehension) -> None:
        self.visit_all([node.iter, *node.ifs])

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        surely_bound = set(self.flow.binds)
        self._assign([node.target], node.iter, is_item=True)
        targets = {part.id for part in ast.walk(node.target) if isinstance(part, ast.Name)}
        self.visit_all([*node.body, *node.orelse])
        if targets & self.flow.changes:  # Changing an item changes its container.
            for part in ast.walk(node.iter):
                if isinstance(part, ast.Name) and not self._names.value(part.id).module:
                    self._change(part.id)
        self.flow.binds = surely_bound

    visit_AsyncFor = visit_For

    def visit_If(self, node: ast.If | ast.While) -> None:
        self.visit(node.test)
        self._visit_branch(node.body)
        self._visit_branch(node.orelse)

    visit_While = visit_If

    def visit_Try(self, node: ast.Try | ast.TryStar | ast.Match) -> None:
        self._visit_branch(ast.iter_child_nodes(node))

    visit_TryStar = visit_Match = visit_Try

    def visit_Expr(self, node: ast.Expr) -> None:
        value = node.value.value if isinstance(node.value, ast.Await) else node.value
        self._discarded = None if node is self._displayed else value
        self.visit(value)

    def visit_Call(self, node: ast.Call) -> None:
        discarded, names = node is self._discarded, self._names
        self.generic_visit(node)
        passed = (name for name in calls.arguments(node) if names.value(name).bodies)
        for name in filter(None, (calls.root(node.func), *passed)):
            self._read(name, called=True)
        for name in filter(None, calls.possibly_changed_by(node, names, discarded=discarded)):
            self._change(name)
        for name in calls.plainly_changed_by(node):
            self.bindings.mutate(name)
        if (magic := magics.called_by(node)) and magic.resets_namespace:
            self.bindings.resets = True
        if random_generator := calls.random_generator(node, names):
            if names.path(node.func).endswith(".seed"):
                names.seeded.add(random_generator)
                self.flow.binds.add(random_generator)
            if random_generator in names.seeded or self._deferred:
                self._change(random_generator)


def _declared_global(node: ast.AST) -> set[str]:
    return {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}


def _parameters(node: ast.AST) -> set[str]:
    """The parameters of a function, or the targets of a comprehension."""
    if isinstance(node, _Function):
        return {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    targets = (each.target for each in getattr(node, "generators", ()))
    return {part.id for each in targets for part in ast.walk(each) if isinstance(part, ast.Name)}
