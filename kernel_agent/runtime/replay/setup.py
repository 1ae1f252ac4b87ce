"""Set a kernel up for a re-run in a scratch copy, and report what each cell did there."""

from __future__ import annotations

import atexit
import builtins
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from .. import audit
from ..cell import Cell, get_shell
from ..rt.namespace import NAMES
from ..stamps import digest
from .effect_blocker import EffectBlocker
from .scratch_copy import ScratchCopy, is_tool_folder

_blocker: EffectBlocker
_unseeded: dict[str, Any] = {}
"""The last known state of each global random generator that nobody has seeded."""
_drawn: set[str] = set()
_built: list[ScratchCopy] = []


def build(budget: int, needed: list[str], absent: list[str], neighbours: bool) -> list[str]:
    """Make the scratch copy on the kernel's own disk. Returns its original and its top."""
    if not _built:
        scratch = ScratchCopy(os.getcwd(), os.path.realpath(tempfile.mkdtemp(prefix="replay-")))
        atexit.register(scratch.remove)
        scratch.build(budget, needed, neighbours=neighbours)
        for name in absent:
            (scratch.root / name).unlink(missing_ok=True)
        _built.append(scratch)
    return [str(_built[0].workspace), str(_built[0].top)]


def mark() -> None:
    _built[0].mark()


def changes() -> dict[str, str | None]:
    return _built[0].changes()


def digests(names: list[str]) -> dict[str, str | None]:
    """Hashes of the original files."""
    with audit.suspended():
        return {name: digest(_blocker.scratch.workspace / name) for name in names}


def go_to_root() -> None:
    """Move to the root of the scratch copy."""
    os.chdir(_blocker.scratch.root)


def enter(workspace: str, top: str, start: str | None, allow: bool, sql_only_reads: bool) -> None:
    """Move into the scratch copy, and block effects outside it from now on."""
    global _blocker
    if _unseeded:  # The host repeats a call whose reply was lost.
        return
    scratch = ScratchCopy(workspace, top)
    get_shell().starting_dir = start = start or str(scratch.root)
    os.chdir(start)
    os.environ["PWD"] = start
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch.temp)
    sys.dont_write_bytecode = True
    if not allow:  # The blocker cannot see the sockets of libpq, a C library.
        read_only = "-c default_transaction_read_only=on"
        os.environ["PGOPTIONS"] = f"{os.environ.get('PGOPTIONS', '')} {read_only}".strip()
    sys.path[:] = [_moved_to_copy(entry, scratch) for entry in sys.path]
    _blocker = EffectBlocker(scratch, allow=allow, sql_only_reads=sql_only_reads)
    _blocker.install()
    _watch_seeding()


def _moved_to_copy(entry: str, scratch: ScratchCopy) -> str:
    """Point an entry of `sys.path` at the copy, as a project that is installed in place needs."""
    path = Path(entry)
    if not path.is_relative_to(scratch.workspace) or any(map(is_tool_folder, path.parents)):
        return entry
    return str(scratch.copy_of(path))


def _watch_seeding() -> None:
    _unseeded["random"] = random.getstate()
    original = random.seed

    def seed(a: Any = None, version: int = 2) -> None:
        _note_draws()
        original(a, version)
        _unseeded["random"] = random.getstate() if a is None else None

    random.seed = seed


def _note_draws() -> None:
    """Note each global generator that has been drawn from without a seed."""
    if _unseeded["random"] not in (None, random.getstate()):
        _unseeded["random"] = random.getstate()
        _drawn.add("random")
    numpy = sys.modules.get("numpy.random")
    generator = getattr(numpy, "get_bit_generator", lambda: None)()
    # numpy.random.seed drops the sequence that the generator was made from.
    if (sequence := getattr(generator, "seed_seq", None)) is not None:
        kind: Any = type(generator)
        first = _unseeded.get("numpy") or _peek(kind(sequence))
        _unseeded["numpy"] = _peek(generator)
        if _unseeded["numpy"] != first:
            _drawn.add("numpy.random")


def _peek(generator: Any) -> list[int]:
    """The generator's next numbers, without drawing them."""
    copy = type(generator)(0)
    copy.state = generator.state
    return list(copy.random_raw(2))


def number_next(count: int) -> None:
    """Set the next cell's number, so that `Out[7]` means what it meant in the session."""
    get_shell().execution_count = count


def before(cell: Cell, options: Any) -> None:
    if not audit.is_subscribed(_blocker):
        raise RuntimeError("it is not installed")
    if not options["rt"]:  # A stock kernel has none.
        for name in NAMES:
            vars(builtins).pop(name, None)


def after(cell: Cell, options: Any) -> dict[str, Any]:
    """What the cell was stopped from doing, what it did and read, and its unseeded draws."""
    outcome = "an operation was stopped, and the cell may be partly done"
    cell.add_failures(__name__, _blocker.errors, outcome)
    _blocker.errors.clear()
    _note_draws()
    found = {
        "held": _blocker.blocked[:3],
        "done": _blocker.allowed[:3],
        "read": sorted(_blocker.files_read),
        "fetched": _blocker.fetched,
        "unseeded": sorted(_drawn),
    }
    _blocker.blocked, _blocker.allowed, _blocker.files_read, _blocker.fetched = [], [], set(), False
    _drawn.clear()
    return found
