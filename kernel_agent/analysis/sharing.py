"""Which objects the value of an expression may share with other variables.

The session's record shows what a cell changed on the session's data. On other data the same code
may change more, so the export needs to know from the code what a change could reach.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernel_agent.analysis import calls
from kernel_agent.analysis.names import Names

_INDEXERS = ("loc", "iloc", "at", "iat")
_MASKS = ast.Compare | ast.BoolOp | ast.List


@dataclass
class Origin:
    """The variables behind a value."""

    part_of: set[str] = field(default_factory=set)
    """Those that it may be, or be a part of. Empty for a new object."""
    made_from: set[str] = field(default_factory=set)
    """Those with which it may share items."""
    holds: set[str] = field(default_factory=set)
    """Those that it may contain."""

    def outside(self, local: Mapping[str, "Origin"]) -> "Origin":
        """The same, with each local variable replaced by the variables behind it."""

        def behind(found: set[str]) -> set[str]:
            return {
                n for name in found for n in (local[name].made_from if name in local else [name])
            }

        return Origin(behind(self.part_of), behind(self.made_from), behind(self.holds))


def origin(node: ast.expr, names: Names, *, is_item: bool = False) -> Origin:
    """The variables behind the value of an expression, or behind one of its items."""
    made_from = calls.variables(node, names)
    if is_item:
        return Origin(set(made_from), made_from)
    return Origin(_part_of(node, names), made_from, _held(node, names))


def _part_of(node: ast.expr, names: Names) -> set[str]:
    match node:
        case ast.Name():
            return calls.variables(node, names)
        case ast.Subscript(_, index) if isinstance(index, _MASKS):
            return set()  # Selecting by a mask or a list copies.
        case ast.Attribute(value) | ast.Subscript(value):
            return _part_of(value, names) or calls.variables(value, names)
        case ast.Await(value) | ast.NamedExpr(_, value) | ast.Starred(value):
            return _part_of(value, names)
        case ast.IfExp(_, first, second):
            return _part_of(first, names) | _part_of(second, names)
        case ast.BoolOp(_, values):
            return {name for value in values for name in _part_of(value, names)}
        case ast.Call() if not calls.returns_new_object(node, names):
            return calls.variables(node, names)
    return set()


def _held(node: ast.expr, names: Names) -> set[str]:
    match node:
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts) | ast.Dict(_, parts):
            pass
        case ast.ListComp(item) | ast.DictComp(_, item):
            parts = [item]
        case ast.BinOp(left, _, right):
            return _held(left, names) | _held(right, names)
        case ast.Call(_, arguments, keywords) if calls.is_constructor(node):
            parts = [*arguments, *(keyword.value for keyword in keywords)]
        case ast.Call(_, arguments, keywords):
            inner = {name for argument in arguments for name in _held(argument, names)}
            return inner | {name for each in keywords for name in _part_of(each.value, names)}
        case _:
            return set()
    return {name for part in parts for name in _part_of(part, names) | _held(part, names)}


def is_within_item(target: ast.Attribute | ast.Subscript) -> bool:
    """Whether an assignment changes an item of a variable, as `a[0].b = 1` does."""
    owner = target.value
    if isinstance(owner, ast.Attribute) and owner.attr in _INDEXERS:
        owner = owner.value
    return not isinstance(owner, ast.Name)
