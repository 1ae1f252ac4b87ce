"""Record reads, bindings and changes in place, following aliases and the code behind a name."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from kernel_agent.analysis import definitions, peeks, sharing
from kernel_agent.analysis.names import (
    ROWS,
    SETTINGS,
    Bindings,
    Check,
    Flow,
    Names,
    Shown,
    Value,
)

_RESULT = "~result "


class AccessRecorder(ast.NodeVisitor):
    """Collects a `flow` and `bindings`. Its subclasses say what each kind of syntax accesses."""

    def __init__(
        self,
        names: Names,
        *,
        displayed: ast.stmt | None = None,
        deferred: bool = False,
    ) -> None:
        self.flow = Flow()
        self.bindings = Bindings()
        self._names = names
        self._displayed = displayed
        """The statement whose value the cell shows."""
        self._deferred = deferred
        """Whether the code is a body that runs later, and so must not update `names` now."""
        self._discarded: ast.AST | None = None
        """The expression whose value the current statement throws away."""
        self._unused: set[ast.AST] = set()
        """The expressions whose values are thrown away or merely displayed."""
        self._branches = 0
        """How many branches and loops enclose the current code."""
        self._is_in_loop = False
        self._changing_lambdas: set[ast.AST] = set()
        """The lambdas that change what they are given."""
        self._locals: dict[str, sharing.Origin] = {}
        """For the variables of a function or a comprehension: the outer names behind them."""
        self._sql_arguments: set[str] = set()
        """In a function: the names with unknown text that it runs as SQL."""

    @contextmanager
    def _scope(self, node: ast.AST) -> Iterator[None]:
        """Keep the local names of a function, class or comprehension out of the bindings."""
        outer = self.bindings
        inner = self.bindings = Bindings()
        try:
            yield
        finally:
            local = definitions.parameters(node)
            # A comprehension's `:=` binds in the outer scope.
            if not isinstance(node, definitions.Comprehension):
                local |= (inner.bound | set(inner.imported)) - definitions.declared_global(node)
            outer.include(inner, local)
            self.bindings = outer

    def visit_all(self, body: Iterable[ast.AST]) -> None:
        for node in body:
            self.visit(node)

    def _visit_branch(self, body: Iterable[ast.AST]) -> None:
        """Visit code that may not run, so that it surely binds nothing."""
        surely_bound = set(self.flow.binds)
        self._branches += 1
        self.visit_all(body)
        self._branches -= 1
        self.flow.binds = surely_bound

    def _note_check(self, check: Check) -> None:
        self.flow.check = max(self.flow.check, check)

    def _note_shown(self, expressions: Iterable[ast.expr]) -> None:
        # In a branch, even fixed text tells which way the data went.
        is_peek = not (self._branches or self._deferred) and all(
            peeks.is_peek(each, self._names) for each in expressions
        )
        self.flow.shown = max(self.flow.shown, Shown.PEEK if is_peek else Shown.RESULT)

    def _read(self, name: str, seen: set[str] | None = None, called: bool = False) -> None:
        """Note that a name is read, with all that the code behind it reads and changes."""
        if name not in self.flow.binds:
            self.flow.reads.add(name)
        seen = set() if seen is None else seen
        if name in seen or self._deferred:
            return
        seen.add(name)
        if self._names.unseen and self._is_unseen(name):
            self._names.values[name] = replace(self._names.unseen, holds=set(), references=set())
        value = self._names.value(name)
        if value.module:
            self.flow.reads.add(f"~module {value.module.partition('.')[0]}")
        self.flow.reads |= value.states
        if name in self._names.connections:
            self.flow.reads.add(ROWS)
        if value.is_stateful:
            self._advance(name)
        for held in list(value.references):
            self._read(held, seen, called)
        for body in value.bodies:
            if called:  # A function that runs its own query needs no earlier one.
                self.flow.binds |= {n for n in body.writes - body.reads if n.startswith(_RESULT)}
            for needed in body.reads:
                self._read(needed, seen, called)
            if called or value.is_stateful:
                self._note_check(body.check)
                self.flow.shown = max(self.flow.shown, body.shown)
                self.flow.prints |= body.prints
                for changed in body.writes:
                    self._change(changed)
                for rebound in body.writes - body.changes:
                    self._may_rebind(rebound, body.reads)

    def _is_unseen(self, name: str) -> bool:
        """Whether only code out of sight can have bound a name."""
        is_variable = name[0] != "~" and name not in self.flow.binds
        return is_variable and self._names.is_undefined(name)

    def _may_rebind(self, name: str, sources: Iterable[str]) -> None:
        """Note that a function may have made a global name stand for any of `sources`."""
        names = self._names
        if name[0] != "~" and not names.value(name).module:
            either = [names.value(each) for each in (name, *sources)]
            value = names.values[name] = replace(either[0], identity="", holds=set(), text="")
            names.share(value, either, either)

    def _run_unseen_code(self, *, sees_variables: bool) -> None:
        """Note code that the notebook does not hold, which may bind any name."""
        names = self._names
        self._change(SETTINGS)
        names.unseen = names.unseen or Value(is_unfamiliar=True, family=names.new_state())
        if sees_variables and not self._deferred:
            for name in list(names.values):
                self._read(name)
            names.share(names.unseen, names.values.values(), ())

    def _advance(self, name: str) -> None:
        """Note a use that moves an iterator or a cursor on."""
        if name in self._names.connections:
            self._write(result_of(name))
        else:
            self._write(name, self._names.value(name).identity)

    def _change(self, name: str, *, in_items: bool = True) -> None:
        """Note a change in place: to the object alone, or perhaps to the items that it holds."""
        if origin := self._locals.get(name):
            changed, in_items = origin.made_from if in_items else origin.part_of, True
        else:
            changed = {name}
        for each in changed:
            value = self._names.value(each)
            if value.module:
                self._write(SETTINGS)
            else:
                self._write(each, value.identity)
                if (in_items or not value.identity) and value.family and not self._deferred:
                    self.flow.writes.add(value.family)

    def _write(self, name: str, identity: str = "") -> None:
        self.flow.reads |= {name} - self.flow.binds
        self.flow.writes.add(name)
        self.flow.changes.add(name)
        if identity and not self._deferred:
            self.flow.writes.add(identity)

    def _bind(self, name: str, value: Value | None = None, origin: str = "") -> None:
        self.bindings.bind(name, origin)
        self._replace(name, value or Value())

    def _import(self, name: str, module: str, attribute: str = "") -> None:
        # Kept apart from other bindings, since importing the same thing again changes nothing.
        self.bindings.imported[name] = (module, attribute)
        self._replace(name, Value(module=f"{module}.{attribute}" if attribute else module))

    def _replace(self, name: str, value: Value) -> None:
        self.flow.writes.add(name)
        self.flow.binds.add(name)
        if self._deferred:
            return
        earlier = self._names.value(name)
        if self._branches and earlier.family and not value.module:
            # On other data the branch may not run, so the name may be either object.
            either = replace(value, identity="", holds=set(), text="")
            self._names.share(either, [value, earlier], [value, earlier])
            value = either
        self._names.values[name] = value

    def _carries_function(self, name: str) -> bool:
        value = self._names.value(name)
        is_holder = value.has_code and not value.is_stateful and not value.is_instance
        return bool(value.bodies) or is_holder

    def _bind_local(self, name: str, source: ast.expr, is_item: bool) -> None:
        found = sharing.origin(source, self._names, is_item=is_item).outside(self._locals)
        if self._branches:
            earlier = self._locals.get(name) or sharing.Origin({name}, {name})
            found.part_of |= earlier.part_of
            found.made_from |= earlier.made_from
        self._locals[name] = found

    def _store(self, owner: str, source: ast.expr) -> None:
        """Note that the value of an expression was put into a variable's object."""
        found, names = sharing.origin(source, self._names).outside(self._locals), self._names
        if self._deferred or owner in self._locals:
            local = self._locals.setdefault(owner, sharing.Origin({owner}, {owner}))
            local.made_from |= found.made_from
        elif (value := names.value(owner)).family:
            held = map(names.value, found.part_of | found.holds)
            names.share(value, map(names.value, found.made_from), held)


def result_of(connection: str) -> str:
    """The hidden state for the rows that a cursor has yet to give."""
    return _RESULT + connection
