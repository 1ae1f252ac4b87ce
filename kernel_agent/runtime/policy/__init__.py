"""What a cell is about to do, and how much that matters.

The host judges a cell's text with these modules, and the kernel judges what the cell then does.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

UNKNOWN_TEXT = "\0"
"""A placeholder for text that is not known until the cell runs."""


class Tier(IntEnum):
    """How much harm an act can do."""

    FINE = 0
    """An ordinary change, which only plan mode refuses."""
    DANGEROUS = 1
    DESTRUCTIVE = 2
    CATASTROPHIC = 3


_LEAST_TIER = {"plan": Tier.FINE, "auto": Tier.CATASTROPHIC}


class Act(NamedTuple):
    """One thing that code does.

    On a path: read, write, delete, delete_tree, move, chmod_tree. On a process id: signal.
    The others are judged by their verb alone, and `what` words them for the person.
    """

    verb: str
    target: str
    what: str = ""


class Risk(NamedTuple):
    """The judgement of one act."""

    tier: Tier
    kind: str
    target: str
    """With `kind`, what an answer is remembered for."""
    what: str
    """Completes "This cell would ..."."""

    def is_among(self, grants: Iterable[Sequence[str]]) -> bool:
        """Whether a grant covers this risk.

        A grant is a kind and a target. It covers what is below its path or fits its pattern.
        """
        return any(
            kind == self.kind
            and (
                target == self.target
                or self.target.startswith((f"{target}/", f"{target}\\"))
                or ("*" in target and fnmatchcase(self.target, target))
            )
            for kind, target, *_ in grants
        )

    def matters_in(self, mode: str) -> bool:
        """Whether this mode asks about the risk or refuses it."""
        return self.tier >= _LEAST_TIER.get(mode, Tier.DANGEROUS)
