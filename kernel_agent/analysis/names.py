"""What code needs and changes, and what is known so far of a notebook's names.

Besides variables, a flow names hidden state, each kind of which starts with `~`.
"""

import ast
import builtins
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from kernel_agent.analysis.syntax import SETTING, dotted

SETTINGS = "~settings"
"""Options, patches, the folder, `sys.path` and the like, on which any later cell may depend."""
ROWS = "~external rows"
"""The contents of every database."""
QUERY = "~query"
"""Code that uses a database reads this, and nothing writes it."""
OUR_NAMES = ("rt", "agent_rt")
_PREDEFINED = {*vars(builtins), *OUR_NAMES, SETTING, "get_ipython", "display", "In", "Out"}
_MAX_HELD = 32


class Check(IntEnum):
    """How surely code is there to stop the run on bad data."""

    NONE = 0
    POSSIBLE = 1
    """It calls something that may raise, and has no other visible purpose."""
    NAMED = 2
    """It calls a library's function whose name or options say that it validates."""
    CERTAIN = 3
    """It runs an `assert` or a `raise` of the notebook's own."""


class Shown(IntEnum):
    """The most that code may print or display."""

    NOTHING = 0
    PEEK = 1
    RESULT = 2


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
    check: Check = Check.NONE
    checks: list[tuple[ast.stmt, Check]] = field(default_factory=list)
    """The top-level statements of a cell that check something."""
    shown: Shown = Shown.NOTHING
    prints: bool = False
    """Whether it has a call such as `print`, as opposed to one that merely may print."""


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
    is_instance: bool = False
    """Whether a class or a function of the notebook's own made it."""
    returns: "Value | None" = None
    """What a call returns, if that carries code."""
    changed_parameters: set[str] = field(default_factory=set)
    """The parameters whose objects a call changes in place."""
    module: str = ""
    """Its dotted name, if it was imported."""
    text: str = ""
    """Its text, as far as that is known, if it is a string."""
    runs_given_sql: bool = False
    """Whether it is a function that runs one of its arguments as SQL."""
    is_raw: bool = False
    """Whether it holds rows as they were loaded or tidied, and not a result."""
    is_unfamiliar: bool = False
    """Whether it comes from a library of which we know nothing."""
    identity: str = ""
    """The hidden state that a change to the object itself writes. Empty if it may be a part of
    another object."""
    holds: set[str] = field(default_factory=set)
    """The identities of the objects that it may contain, or be a part of."""
    family: str = ""
    """The hidden state that a change to one of its items writes. Values that were computed from
    one another have the same family, since they may share items."""

    @property
    def states(self) -> set[str]:
        """The hidden state that any use of it reads."""
        return {self.identity, self.family, *self.holds} - {""}

    @property
    def has_code(self) -> bool:
        """Whether it is, or carries, a function or a class of the notebook's own."""
        return bool(self.bodies or self.references)

    @property
    def changes_arguments(self) -> bool:
        return bool(self.changed_parameters)


class Names:
    """What is known of a notebook's names, after the cells that were analysed so far."""

    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        self.connections: set[str] = set()
        """The variables through which SQL has run."""
        self._merged: dict[str, str] = {}
        """Identities and families, each with the one that it was merged into, or with itself."""
        self.changing_methods: set[str] = set()
        """The methods of the notebook's own classes that change their object."""
        self.methods_changing_arguments: set[str] = set()
        self.seeded: set[str] = set()
        """The global random generators that have been seeded."""
        self.keeps_figures_open = False
        self.unseen: Value | None = None
        """What stands for the names that code out of sight, such as `%run`, may have bound."""

    def is_predefined(self, name: str) -> bool:
        return name in _PREDEFINED and name not in self.values

    def is_undefined(self, name: str) -> bool:
        """Whether no code that was analysed so far has bound a name."""
        return name not in _PREDEFINED and name not in self.values

    def value(self, name: str) -> Value:
        return self.values.get(name) or Value()

    def path(self, node: ast.expr) -> str:
        """A dotted name with its imports spelled out, such as `numpy.random.seed`."""
        root, dot, rest = dotted(node).partition(".")
        return (self.value(root).module or root) + dot + rest

    def new_state(self) -> str:
        """A name for a new identity or family."""
        name = f"~object {len(self._merged)}"
        self._merged[name] = name
        return name

    def resolve(self, name: str) -> str:
        """The name that stands for an identity or a family, after all merges so far."""
        while (parent := self._merged.get(name, name)) != name:
            self._merged[name] = self._merged[parent]
            name = self._merged[name]
        return name

    def _merge(self, kept: str, other: str) -> None:
        self._merged[self.resolve(other)] = self.resolve(kept)

    def share(self, value: Value, sources: Iterable[Value], held: Iterable[Value]) -> None:
        """Note that a value may share items with `sources`, and may contain or be in `held`."""
        value.family = value.family or self.new_state()
        for source in sources:
            if source.family:
                self._merge(source.family, value.family)
            value.holds |= source.holds
        value.holds |= {each.identity for each in held if each.identity}
        if len(value.holds) > _MAX_HELD:
            # Taking them for one object keeps more cells, but keeps the analysis linear.
            first, *others = sorted(value.holds)
            for other in others:
                self._merge(first, other)
            value.holds = {first}
