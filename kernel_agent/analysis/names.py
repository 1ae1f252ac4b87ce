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
    """What a cell or a function's body reads, and what it may change."""

    reads: set[str] = field(default_factory=set)
    """The names whose earlier values it needs."""
    writes: set[str] = field(default_factory=set)
    """What it may bind or change."""
    binds: set[str] = field(default_factory=set)
    """What it surely replaces, so that earlier values no longer matter."""
    changes: set[str] = field(default_factory=set)
    """What it changes in place."""


@dataclass
class Bindings:
    """The changes to global names that code plainly states, in any branch or function body.

    A `Flow` includes whatever may have changed, so that an export drops no cell that it needs.
    This leaves out guesses, because the user is asked about each of their variables in it.
    """

    bound: set[str] = field(default_factory=set)
    """The names that are assigned, defined or deleted."""
    mutated: set[str] = field(default_factory=set)
    """The objects that are changed in place, by the names that they had before the code ran."""
    imported: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each imported name: the module, and the attribute if there is one."""
    resets: bool = False
    """Whether the code clears the namespace."""
    _origins: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def origin(self, name: str) -> str:
        """The name that this name's object had before the code ran. Empty for a new object."""
        return self._origins.get(name, name)

    def bind(self, name: str, origin: str = "") -> None:
        self.bound.add(name)
        self._origins[name] = origin

    def mutate(self, name: str) -> None:
        if origin := self.origin(name):
            self.mutated.add(origin)

    def include(self, inner: "Bindings", local: set[str]) -> None:
        """Add the changes of an inner scope, apart from those to its local names."""
        self.bound |= inner.bound - local
        for name in inner.mutated - local:
            self.mutate(name)
        self.imported |= {name: what for name, what in inner.imported.items() if name not in local}
        self.resets |= inner.resets


@dataclass
class Value:
    """What is known of the object behind a name."""

    bodies: list[Flow] = field(default_factory=list)
    """Code that runs when it is used."""
    references: set[str] = field(default_factory=set)
    """Names of the functions and classes that it may carry."""
    is_stateful: bool = False
    """Whether any use changes it, as with an iterator."""
    returns: "Value | None" = None
    """What a call returns, if that carries code."""
    changes_arguments: bool = False
    """Whether a call changes its arguments in place."""
    module: str = ""
    """Its dotted name, if it was imported."""


class Names:
    """What is known of a notebook's names, after the cells that were analysed so far."""

    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        self.aliases: list[set[str]] = []
        """Groups of names that may refer to the same object."""
        self.changing_methods: set[str] = set()
        """The methods of the notebook's own classes that change their object."""
        self.seeded: set[str] = set()
        """The global random generators that have been seeded."""
        self.keeps_figures_open = False

    def value(self, name: str) -> Value:
        return self.values.get(name) or Value()

    def path(self, node: ast.expr) -> str:
        """A dotted name with its imports spelled out, such as `numpy.random.seed`."""
        root, dot, rest = dotted(node).partition(".")
        return (self.value(root).module or root) + dot + rest

    def aliases_of(self, name: str) -> set[str]:
        """The names that may refer to the same object as `name`, including itself."""
        return {name}.union(*(group for group in self.aliases if name in group))

    def bind(self, name: str, value: Value, aliases: Iterable[str]) -> None:
        """Give a name a new value, which it may share with `aliases`."""
        others = {alias for each in aliases for alias in self.aliases_of(each)}
        groups = [group - {name} for group in self.aliases]
        self.aliases = [group for group in (*groups, {name, *others}) if len(group) > 1]
        self.values[name] = value
