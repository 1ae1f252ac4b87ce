"""Find the names that code reads and changes, by walking its statements in order."""

import ast
import re
from collections.abc import Iterable, Sequence

from kernel_agent.analysis import calls, definitions, peeks, queries, sharing
from kernel_agent.analysis.expressions import ExpressionAnalyser
from kernel_agent.analysis.names import (
    ROWS,
    SETTINGS,
    Bindings,
    Check,
    Flow,
    Names,
    Value,
)
from kernel_agent.analysis.syntax import dotted

_MAKES_STATEFUL = re.compile(
    r"open|iter|map|filter|zip|enumerate|reversed|Random|RandomState|default_rng|Generator|cursor"
    r"|StringIO|BytesIO|reader|writer|Dict(Reader|Writer)|\w*TemporaryFile|subplots?|figure|Figure"
    r"|finditer|i?glob|iterdir|iterrows|itertuples|ExcelWriter|ZipFile|Queue|defaultdict|execute"
)
_MAX_TEXT = 10_000


def read_code(body: Sequence[ast.stmt], names: Names, *, shows_value: bool) -> Flow:
    """The flow of one cell. Call it on a notebook's cells in order, with the same `names`."""
    analyser = NameAnalyser(names, displayed=body[-1] if body and shows_value else None)
    flow = analyser.flow
    for statement in body:
        flow.check = Check.NONE
        try:
            analyser.visit(statement)
        except RecursionError:  # Too deeply nested to follow, so it may do anything.
            flow.reads.update(names.values)
            flow.writes.add(SETTINGS)
        if flow.check:
            flow.checks.append((statement, flow.check))
    flow.check = max((check for _, check in flow.checks), default=Check.NONE)
    return flow


class NameAnalyser(ExpressionAnalyser):
    """Walks code once, and collects both its `flow` and its `bindings`."""

    def visit_ExceptHandler(
        self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar | ast.MatchMapping
    ) -> None:
        """Bind the name in `except ... as name`, or one that a pattern captures."""
        if name := node.rest if isinstance(node, ast.MatchMapping) else node.name:
            self._bind(name)
        self.generic_visit(node)

    visit_MatchAs = visit_MatchStar = visit_MatchMapping = visit_ExceptHandler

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
            self._change(node.target.id, in_items=False)
            self._store(node.target.id, node.value)
            if not self._deferred:
                value = self._names.value(node.target.id)
                value.is_raw = False
                if value.text:
                    value.text += f" {queries.text_of(node.value, self._names)}"[:_MAX_TEXT]
            self.bindings.bind(node.target.id, self.bindings.origin(node.target.id))
        else:
            self.visit(node.target)

    def _assign(self, targets: Sequence[ast.expr], source: ast.expr, is_item: bool = False) -> None:
        """Assign `source` to the targets, or with `is_item`, one of its items."""
        if all(isinstance(target, ast.Name) and target.id == "_" for target in targets):
            self._unused.add(source)
        self.visit(source)
        origin = ""
        if isinstance(source, ast.Name) and not is_item:
            origin = self.bindings.origin(source.id)
        # All values are worked out first, since `a, b = b, a` binds both at once.
        values: dict[tuple[ast.expr, bool], Value] = {}
        assigned = [
            each for target in targets for each in definitions.unpack(target, source, is_item)
        ]
        for _, part, is_part in assigned:
            if (part, is_part) not in values:
                values[part, is_part] = self._value(part, is_part, is_item)
        for target, part, is_part in assigned:
            value = values[part, is_part]
            if isinstance(target, ast.Name):
                self._bind(target.id, value, origin if target in targets else "")
                if self._deferred:
                    self._bind_local(target.id, part, is_part)
                continue
            self.visit(target)
            self._store(calls.root(target), part)

    def _store(self, owner: str, source: ast.expr) -> None:
        """Also note the functions that were put into the object, which its uses may call."""
        super()._store(owner, source)
        if not self._deferred and owner not in self._locals:
            value, stored = self._names.value(owner), self._describe(source)
            value.references |= stored.references
            value.bodies += stored.bodies
            value.changed_parameters |= stored.changed_parameters

    def _value(self, source: ast.expr, is_part: bool, is_loop_item: bool) -> Value:
        """The value of an expression or of a part of it, with the objects that it may share."""
        names = self._names
        alias = source.id if isinstance(source, ast.Name) and not is_part else ""
        if alias in names.values and alias not in names.connections:
            return names.values[alias]
        value = self._describe(source)
        if is_loop_item:  # The loop has already moved an iterator on.
            carried = {n for n in calls.variables(source, names) if self._carries_function(n)}
            value = Value(value.bodies, carried, changed_parameters=value.changed_parameters)
        if self._deferred or value.module:
            return value
        found = sharing.origin(source, names, is_item=is_part)
        value.text = "" if is_part else queries.text_of(source, names)[:_MAX_TEXT]
        if isinstance(source, ast.Constant | ast.JoinedStr):
            return value  # It can't change, so sharing it means nothing.
        value.is_raw = peeks.is_peek(source, names)
        if isinstance(source, ast.Call):
            value.is_unfamiliar = calls.is_unfamiliar(source, names)
        if value.is_stateful or not any(names.value(name).family for name in found.part_of):
            value.identity = names.new_state()
        held = map(names.value, found.part_of | found.holds)
        names.share(value, map(names.value, found.made_from), held)
        return value

    def _describe(self, node: ast.expr) -> Value:
        """What is known of the value of an expression."""
        if isinstance(node, ast.Name) and self._names.value(node.id).module:
            return self._names.value(node.id)
        if isinstance(node, ast.Call) and (
            returned := self._names.value(dotted(node.func)).returns
        ):
            return Value(
                list(returned.bodies), {dotted(node.func)}, returned.is_stateful, is_instance=True
            )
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
                if isinstance(part, ast.GeneratorExp):
                    value.bodies.append(self._deferred_flow([part], Bindings()))
                elif isinstance(part, ast.Lambda):
                    function = self._function(part)
                    value.bodies += function.bodies
                    value.changed_parameters |= function.changed_parameters
                    value.runs_given_sql = function.runs_given_sql and part is node
                    if function.runs_given_sql and part is not node:
                        function.bodies[0].writes.add(ROWS)
                elif isinstance(part, ast.Name) and id(part) not in called:
                    known = self._names.value(part.id)
                    if known.has_code or known.is_stateful:
                        value.references.add(part.id)
                        value.changed_parameters |= known.changed_parameters
        return value

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            self._import(name, alias.name if alias.asname else name)
            if not alias.asname and "." in alias.name:
                self.flow.writes.add(f"~module {name}")

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*":
                self._run_unseen_code(sees_variables=False)
            elif node.module == "__future__":
                self._change(SETTINGS)
            else:
                self._import(alias.asname or alias.name, node.module or "", alias.name)

    def _deferred_flow(
        self, body: Iterable[ast.AST], bindings: Bindings, sql_arguments: set[str] | None = None
    ) -> Flow:
        """The flow of code that runs later. Its plain changes are added to `bindings`."""
        analyser = NameAnalyser(self._names, deferred=True)
        analyser.bindings = bindings
        analyser.visit_all(body)
        if analyser._sql_arguments - (sql_arguments or set()):
            analyser._write(ROWS)
        if sql_arguments is not None:
            sql_arguments &= analyser._sql_arguments
        return analyser.flow

    def _function(self, node: definitions.Function) -> Value:
        """What calling a function reads, changes and returns."""
        if isinstance(node, ast.Lambda):
            node = definitions.as_definition(node)
        self.visit_all([*node.decorator_list, node.args, *filter(None, [node.returns])])
        sql_arguments = definitions.parameters(node)
        with self._scope(node):
            flow = self._deferred_flow(node.body, self.bindings, sql_arguments)
        return definitions.function_value(node, flow, bool(sql_arguments), self._names)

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
            self._note_check(value.bodies[0].check)
        self._bind(node.name, value)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        value = Value(
            references={dotted(base) for base in node.bases}, returns=(returned := Value())
        )
        # A library's base class or decorator, such as pydantic's, brings code of its own.
        sources = (self._names.value(calls.root(n)) for n in (*node.bases, *node.decorator_list))
        value.is_unfamiliar = any(map(calls.has_unfamiliar_source, sources))
        with self._scope(node):
            for part in node.body:
                if not isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef):
                    for name in self._deferred_flow([part], self.bindings).reads:
                        self._read(name)
                    continue
                method = self._function(part)
                value.bodies += method.bodies
                if method.changed_parameters - {"self", "cls"}:
                    self._names.methods_changing_arguments.add(part.name)
                    if part.name in ("__init__", "__call__"):
                        value.changed_parameters |= method.changed_parameters
                if method.runs_given_sql:
                    method.bodies[0].writes.add(ROWS)
                if method.changes_arguments and part.name != "__init__":
                    self._names.changing_methods.add(part.name)
                    # Special methods and properties run without a visible call.
                    returned.is_stateful |= part.name.startswith("__") or bool(part.decorator_list)
        self._bind(node.name, value)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        surely_bound = set(self.flow.binds)
        self._assign([node.target], node.iter, is_item=True)
        self._visit_loop(node.body)
        self._visit_branch(node.orelse)
        self.flow.binds = surely_bound

    visit_AsyncFor = visit_For

    def visit_While(self, node: ast.While) -> None:
        self.visit(node.test)
        self._visit_loop(node.body)
        self._visit_branch(node.orelse)

    def _visit_loop(self, body: Sequence[ast.stmt]) -> None:
        """Visit a loop's body twice, since one pass may change what the one before has bound."""
        was_in_loop, self._is_in_loop = self._is_in_loop, True
        self._visit_branch(body)
        if not was_in_loop:
            self._visit_branch(body)
        self._is_in_loop = was_in_loop

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        self._visit_branch(node.body)
        self._visit_branch(node.orelse)

    def visit_Try(self, node: ast.Try | ast.TryStar | ast.Match) -> None:
        if isinstance(node, ast.Match):
            branches: list[Sequence[ast.AST]] = [[node.subject]]
            for case in node.cases:
                captures = definitions.captures(case.pattern, node.subject)
                branches.append([case.pattern, *captures, *filter(None, [case.guard]), *case.body])
        else:
            handlers = ([handler] for handler in node.handlers)
            branches = [[*node.body, *node.orelse], *handlers, node.finalbody]
        for branch in branches:
            self._visit_branch(branch)

    visit_TryStar = visit_Match = visit_Try

    def visit_withitem(self, node: ast.withitem) -> None:
        if node.optional_vars:
            self._assign([node.optional_vars], node.context_expr)
        else:
            self.visit(node.context_expr)

    def visit_Assert(self, node: ast.Assert | ast.Raise) -> None:
        self._note_check(Check.CERTAIN)
        self.generic_visit(node)

    visit_Raise = visit_Assert

    def visit_Expr(self, node: ast.Expr) -> None:
        value = node.value.value if isinstance(node.value, ast.Await) else node.value
        self._discarded = None if node is self._displayed else value
        self._unused.add(value)
        is_print = isinstance(value, ast.Call) and calls.last_name(value) in calls.SHOWS
        if not is_print and (node is self._displayed or self._may_print(value)):
            self._note_shown([value])
        self.visit(value)

    def _may_print(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call):
            return False
        return not (any(calls.plainly_changed_by(node)) or calls.stores_arguments(node))
