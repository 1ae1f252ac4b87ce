"""What code needs and changes, and what is known so far of a notebook's names.

Besides variables, a flow names hidden state, each kind of which starts with `~`.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from kernel_agent.analysis.syntax import dotted

SETTINGS = "~settings"
"""Options, patches, the folder, `sys.path` and the like, on which any later cell may depend."""


@dataclass
class Flow:
    reads: set[str] = field(default_factory=set)
    """What it takes from earlier code."""
    writes: set[str] = field(default_factory=set)
    """What it may bind or change."""
    binds: set[str] = field(default_factory=set)
    """What it surely replaces, so that earlier values no longer matter."""
    changes: set[str] = field(default_factory=set)
    """What it changes in place."""


@dataclass
class Value:
    """What is known of the object behind a name."""

    bodies: list[Flow] = field(default_factory=list)
    """Code that runs when it is used."""
    holds: set[str] = field(default_factory=set)
    """Names of the functions and classes that it may carry."""
    used_up: bool = False
    """Whether any use changes it, as with an iterator."""
    makes: "Value | None" = None
    """What a call returns, if that carries code."""
    changes_arguments: bool = False
    module: str = ""


class Names:
    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        self.aliases: list[set[str]] = []
        self.changing_methods: set[str] = set()
        self.seeded: set[str] = set()
        self.figures_stay = False

    def value(self, name: str) -> Value:
        return self.values.get(name) or Value()

    def path(self, node: ast.expr) -> str:
        """A dotted name with its imports spelled out, such as `numpy.random.seed`."""
        root, dot, rest = dotted(node).partition(".")
        return (self.value(root).module or root) + dot + rest

    def sharing(self, name: str) -> set[str]:
        return {name}.union(*(group for group in self.aliases if name in group))

    def bind(self, name: str, value: Value, shares: Iterable[str]) -> None:
        others = {alias for each in shares for alias in self.sharing(each)}
        groups = [group - {name} for group in self.aliases]
        self.aliases = [group for group in (*groups, {name, *others}) if len(group) > 1]
        self.values[name] = value
