"""The names that assignments and functions bind, and what a call of a function does."""

import ast
from collections.abc import Iterator, Sequence

from kernel_agent.analysis import calls
from kernel_agent.analysis.names import (
    Flow,
    Names,
    Value,
)

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def as_definition(node: ast.Lambda) -> ast.FunctionDef:
    """A `def` that does what a lambda does."""
    definition = ast.parse("def _lambda(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args, definition.body = node.args, [ast.Return(node.body)]
    return definition


def function_value(
    node: ast.FunctionDef | ast.AsyncFunctionDef, flow: Flow, runs_given_sql: bool, names: Names
) -> Value:
    """A function as its callers see it, given the flow of its body."""
    parts, declared = list(ast.walk(node))[1:], declared_global(node)
    stored = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
    local = (stored | parameters(node) | (flow.writes - flow.changes)) - declared
    local -= {name for name in local if name.startswith("~")}
    body = Flow((flow.reads | declared) - local, flow.writes - local)
    body.changes = flow.changes - local - declared
    body.check, body.shown, body.prints = flow.check, flow.shown, flow.prints
    decorators = {calls.root(each) for each in node.decorator_list}
    value = Value([body], decorators)
    value.runs_given_sql = runs_given_sql
    value.changed_parameters = flow.changes & parameters(node)
    defaults = (isinstance(each, ast.List | ast.Dict | ast.Set) for each in node.args.defaults)
    wrappers = filter(None, (names.value(name).returns for name in decorators))
    if (value.changes_arguments and any(defaults)) or any(w.is_stateful for w in wrappers):
        # A mutable default or a wrapper keeps state.
        body.writes.add(node.name)
        body.changes.add(node.name)
    if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts):
        value.returns = Value([body], is_stateful=True)
    elif any(isinstance(part, Function) for part in parts):
        keeps_state = any(isinstance(part, ast.Nonlocal) for part in parts) or flow.changes & local
        value.returns = Value([body], is_stateful=bool(keeps_state))
    return value


def unpack(
    target: ast.expr, source: ast.expr, is_item: bool
) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    """Each single target, with its expression and whether it gets only an item of that."""
    if isinstance(target, ast.Starred):
        yield from unpack(target.value, source, True)
    elif not isinstance(target, ast.Tuple | ast.List):
        yield target, source, is_item
    elif not is_item and isinstance(source, ast.Tuple) and _pair_up(target.elts, source.elts):
        for each, part in zip(target.elts, source.elts, strict=True):
            yield from unpack(each, part, False)
    else:
        for each in target.elts:
            yield from unpack(each, source, True)


def _pair_up(targets: Sequence[ast.expr], values: Sequence[ast.expr]) -> bool:
    has_star = any(isinstance(each, ast.Starred) for each in (*targets, *values))
    return len(targets) == len(values) and not has_star


def captures(pattern: ast.pattern, subject: ast.expr) -> Iterator[ast.Assign]:
    """For each name that a pattern captures, an assignment of some part of the subject."""
    for part in ast.walk(pattern):
        if name := getattr(part, "name", None) or getattr(part, "rest", None):
            yield ast.Assign([ast.Tuple([ast.Name(name, ast.Store())], ast.Store())], subject)


def declared_global(node: ast.AST) -> set[str]:
    return {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}


def parameters(node: ast.AST) -> set[str]:
    """The parameters of a function, or the targets of a comprehension."""
    if isinstance(node, Function):
        return {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    targets = (each.target for each in getattr(node, "generators", ()))
    return {part.id for each in targets for part in ast.walk(each) if isinstance(part, ast.Name)}
