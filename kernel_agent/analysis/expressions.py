"""Find what expressions read and change, and above all calls."""

import ast
import re

from kernel_agent.analysis import calls, definitions, magics, queries, sharing, syntax
from kernel_agent.analysis.accesses import AccessRecorder, result_of
from kernel_agent.analysis.names import (
    OUR_NAMES,
    QUERY,
    ROWS,
)
from kernel_agent.analysis.syntax import dotted

_WORD = re.compile(r"[^\W\d]\w*")


class ExpressionAnalyser(AccessRecorder):
    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store):
            self._read(node.id)
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            for name in calls.owners(node, self._names):
                self._change(name, in_items=sharing.is_within_item(node))
            self.bindings.mutate(calls.containing_variable(node))

    visit_Subscript = visit_Attribute

    def visit_Lambda(self, node: ast.Lambda | definitions.Comprehension) -> None:
        if isinstance(node, ast.Lambda):
            self.visit(node.args)
        parts: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.generators]
        parts += [getattr(node, name) for name in ("elt", "key", "value") if hasattr(node, name)]
        local, surely_bound = definitions.parameters(node), set(self.flow.binds)
        written, changed = self.flow.writes & local, self.flow.changes & local
        self.flow.changes -= local
        self.flow.binds |= local
        outer_locals = dict(self._locals)
        for generator in getattr(node, "generators", ()):
            for target, source, _ in definitions.unpack(generator.target, generator.iter, True):
                self._bind_local(calls.root(target), source, True)
        if node in self._unused and hasattr(node, "elt"):
            self._unused.add(node.elt)
        self._branches += 1
        with self._scope(node):
            self.visit_all(parts)
        self._branches -= 1
        self._locals = outer_locals
        if self.flow.changes & local:
            self._changing_lambdas.add(node)
        self.flow.changes = (self.flow.changes - local) | changed
        self.flow.binds, self.flow.writes = surely_bound, (self.flow.writes - local) | written

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Lambda

    def visit_comprehension(self, node: ast.comprehension) -> None:
        self.visit_all([node.iter, *node.ifs])

    def _visit_query(self, node: ast.Call, sql: ast.expr) -> None:
        """Visit a call that runs SQL. Reading changes only which rows a cursor gives next."""
        names, owner = self._names, calls.root(node.func)
        is_method = isinstance(node.func, ast.Attribute) and not names.value(owner).module
        if is_method and owner not in OUR_NAMES:
            names.connections.add(owner)
            self.flow.binds.add(result_of(owner))
            self.flow.writes.add(result_of(owner))
        elif calls.last_name(node).startswith("read_"):
            names.connections.update(
                name for name in calls.arguments(node)[1:2] if names.value(name).family
            )
        self.generic_visit(node)
        self._read(owner, called=True)
        self._read_names_in(sql)  # DuckDB finds a data frame by its name.
        self.flow.reads |= {ROWS, QUERY}
        if self._deferred and isinstance(sql, ast.Name):
            self._sql_arguments.add(sql.id)  # Each call of the function says what the SQL is.
        elif not queries.only_reads(queries.text_of(sql, names)):
            self._write(ROWS)
            if is_method:
                self._change(owner, in_items=False)

    def _read_names_in(self, argument: ast.expr) -> None:
        """Read the variables that the text of an argument may name."""
        text = " ".join([queries.text_of(argument, self._names), *syntax.strings(argument)])
        for word in set(_WORD.findall(text)):
            if self._deferred or word in self._names.values:
                self._read(word)

    def _visit_dynamic_code(self, node: ast.Call) -> None:
        """Follow a call that runs code from a string or a file, or that clears the variables."""
        magic = magics.called_by(node)
        if magic and magic.resets_namespace:
            self.bindings.resets = True
        if magic and magic.name == "run":
            shares_variables = re.search(r"(^|\s)-\w*i\b|\.(ipy|ipynb)\b", magic.line)
            self._run_unseen_code(sees_variables=bool(shares_variables))
        elif dotted(node.func) == "exec" and syntax.executed_text(node) is None:
            self._run_unseen_code(sees_variables=True)
        if calls.reads_names_in_text(node):
            for argument in calls.given(node):
                self._read_names_in(argument)

    def visit_Call(self, node: ast.Call) -> None:
        names = self._names
        if sql := queries.sql_argument(node, names):
            self._visit_query(node, sql)
            return
        self.generic_visit(node)
        owner = calls.root(node.func)
        if calls.last_name(node) in calls.SHOWS:
            self._note_shown(node.args)
            self.flow.prints = True
        self._visit_dynamic_code(node)
        if queries.lists_tables(node):
            names.connections |= calls.variables(node.func, names)
        is_fetch = queries.fetches_rows(node, names)
        if is_fetch:
            self._advance(owner)
        if is_fetch or queries.lists_tables(node) or queries.opens_reader(node, names):
            self.flow.reads |= {ROWS, QUERY}
        else:
            self._record_call(node)

    def _record_call(self, node: ast.Call) -> None:
        """Note what a call checks and changes, once its arguments have been visited."""
        discarded, names, owner = node is self._discarded, self._names, calls.root(node.func)
        is_shown = node is getattr(self._displayed, "value", None)
        is_unused = node in self._unused
        self._note_check(calls.check_in(node, names, is_unused=is_unused, is_shown=is_shown))
        passed = filter(self._carries_function, calls.passed_variables(node, names))
        for name in filter(None, (owner, *passed)):
            self._read(name, called=True)
        in_items = not calls.changes_only_its_owner(node, names)
        has_changer = not self._changing_lambdas.isdisjoint(calls.given(node))
        changed = set(
            calls.possibly_changed_by(node, names, discarded=discarded, passes_changer=has_changer)
        )
        for name in filter(None, changed):
            self._change(name, in_items=in_items)
        is_known_function = names.value(owner).module and not calls.is_unfamiliar(node, names)
        if calls.stores_arguments(node) or (in_items and not is_known_function):
            # Whatever an unknown call changes may now hold the call's arguments.
            holders = changed.union(*(body.writes for body in names.value(owner).bodies))
            for holder in filter(str.isidentifier, holders):
                for argument in calls.given(node):
                    self._store(holder, argument)
        if calls.last_name(node).startswith("sort") and any(calls.plainly_changed_by(node)):
            names.value(owner).is_raw = False  # Its first rows are now a ranking.
        for name in calls.plainly_changed_by(node):
            self.bindings.mutate(name)
        if random_generator := calls.random_generator(node, names):
            if names.path(node.func).endswith(".seed"):
                names.seeded.add(random_generator)
                self.flow.binds.add(random_generator)
            if random_generator in names.seeded or self._deferred:
                self._change(random_generator)
