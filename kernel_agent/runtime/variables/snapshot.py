"""The variables at one moment: a frozen copy of the kernel, and what is kept without one."""

from __future__ import annotations

import io
import mmap
import pickle
import time
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from .. import audit, forking
from ..cell import get_shell
from . import survey
from .layout import ATOMS
from .names import variables
from .signature import Signature

JOB_SECONDS = 300.0
_STUCK_SECONDS = 1.5
_LARGEST_KEPT = 10_000
_MOST_SKIPPED = 20
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
CHANGED_SINCE = "changed since"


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
        self._survey: survey.Survey | None = None
        del values
        try:
            self.copy = forking.FrozenCopy()
            self.size = _resident_bytes()
        except forking.CopyError as error:
            self.why_no_copy = f"no copy was kept, because {error}"

    @property
    def has_copy(self) -> bool:
        return self.copy is not None and self.copy.alive

    def drop_copy(self, why: str) -> None:
        if self.copy is not None:
            self.copy.close()
            self.copy, self._survey, self.why_no_copy = None, None, why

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

    def survey(self) -> survey.Survey:
        if self._survey is None:
            self._survey = take_survey(self.frozen())
        return self._survey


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


def take_survey(copy: forking.FrozenCopy) -> survey.Survey:
    """Describe a copy's variables. One that hangs or crashes the job is skipped in a new job."""
    skipped: dict[str, str] = {}
    while True:
        output = bytearray()
        try:
            with copy.start(survey.describe, skipped) as job:
                _read_while_working(job, output)
            return pickle.loads(output.partition(b"\n\n")[2])  # type: ignore[no-any-return]
        except forking.CopyError as error:
            names = output.partition(b"\n\n")[0].decode().split("\n")[1:]
            if not any(names) or len(skipped) >= _MOST_SKIPPED:
                raise
            skipped[[name for name in names if name][-1]] = f"it cannot be copied ({error})"


def _read_while_working(job: forking.Job, output: bytearray) -> None:
    """Read a job's output. It has one thread, so if it sleeps for long, nothing will wake it."""
    started = last_active = time.monotonic()
    while (piece := job.read_ready(1 << 20, 0.2)) is not None:
        output += piece
        now = time.monotonic()
        if piece or not output or not _is_asleep(int(output[: output.index(b"\n")])):
            last_active = now
        if now - last_active > _STUCK_SECONDS:
            raise forking.CopyError("it waits for a thread or a lock, which a fork does not have")
        if now - started > JOB_SECONDS:
            raise forking.CopyError(f"that takes more than {JOB_SECONDS:g} s")


def _is_asleep(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] == b"S"
    return False
