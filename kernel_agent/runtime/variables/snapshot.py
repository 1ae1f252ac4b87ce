"""The variables at one moment: a frozen copy of the kernel, and what is kept without one."""

from __future__ import annotations

import io
import mmap
import time
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from .. import audit, forking
from ..cell import get_shell
from .layout import ATOMS
from .names import variables
from .signature import Signature

JOB_SECONDS = 300.0
_LARGEST_KEPT = 10_000
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
CHANGED_SINCE = "changed since"
ASSIGNED_SINCE = "a cell of your own has assigned it since"


class Outcome:
    """The names that were put back, and a reason for each that was not."""

    def __init__(self) -> None:
        self.restored: set[str] = set()
        self.left: dict[str, str] = {}
        self.changed_too: set[str] = set()
        """Those among `left` that changed with an object that they share."""
        self.removed: dict[str, Any] = {}
        """Values that were unbound, and that no copy could bring back."""


class Snapshot:
    """The kernel's variables and working folder as they were when this was made."""

    def __init__(self) -> None:
        values = variables(get_shell())
        self.time = time.monotonic()
        self.addresses = {name: id(value) for name, value in values.items()}
        self.simple = {name: value for name, value in values.items() if _is_simple(value)}
        """Values that can be bound again without a copy. This also keeps the classes alive."""
        self.checksums: dict[str, int] = {}
        """For telling without a copy whether a variable has changed since."""
        self.copy: forking.FrozenCopy | None = None
        self.why_no_copy = "the copy of the kernel was killed, perhaps for lack of memory"
        self.size = 0
        """The kernel's memory at the time, which is the most that the copy can come to hold."""
        self.survey: Any = None
        """What the copy has told of its variables, once an undo has asked."""
        del values
        try:
            self.copy = forking.FrozenCopy()
            self.size = _resident_bytes()
        except forking.CopyError as error:
            self.why_no_copy = f"no copy was kept, because {error}"

    @property
    def has_copy(self) -> bool:
        copy = self.copy  # The thread that bounds memory may drop it.
        return copy is not None and copy.alive

    def drop_copy(self, why: str) -> None:
        if self.copy is not None:
            self.copy.close()
            self.copy, self.survey, self.why_no_copy = None, None, why

    def frozen(self) -> forking.FrozenCopy:
        if self.copy is None:
            raise forking.CopyError(self.why_no_copy)
        return self.copy

    def is_current(self) -> bool:
        """Whether each name still stands for the same object."""
        return self.addresses == {n: id(v) for n, v in variables(get_shell()).items()}

    def note_checksums(self, names: Iterable[str]) -> None:
        for name in self.addresses.keys() & names:
            self.checksums[name] = checksum(name)


def _resident_bytes() -> int:
    with audit.suspended(), open("/proc/self/statm", "rb") as file:
        _, resident, of_files, *_ = map(int, file.read().split())
    return (resident - of_files) * mmap.PAGESIZE


def checksum(name: str) -> int:
    namespace = get_shell().user_ns
    return Signature(namespace[name], namespace, tables=False).checksum()


def _is_simple(value: Any) -> bool:
    kind = type(value)
    if kind in (str, bytes):
        return len(value) <= _LARGEST_KEPT
    if kind is FunctionType:
        return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    return kind in ATOMS or issubclass(kind, (ModuleType, type)) or is_closed_file(value)


def is_closed_file(value: Any) -> bool:
    """Whether it is what a `with open(...) as file` leaves behind, which can no longer change."""
    if type(value) not in _FILES:
        return False
    try:
        return value.closed  # type: ignore[no-any-return]
    except ValueError:  # Its buffer was detached.
        return False
