"""The kernel's end of a re-run: work in a scratch copy, and report what each cell met there."""

from __future__ import annotations

import atexit
import builtins
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..cell import Cell, get_shell
from ..rt.namespace import NAMES
from ..stamps import digest
from .effect_blocker import EffectBlocker
from .scratch_copy import ScratchCopy, is_machinery

_fence: EffectBlocker
_unseeded: dict[str, Any] = {}
"""The last known state of each global random generator that nobody has seeded."""
_drawn: set[str] = set()
_built: list[ScratchCopy] = []


def build(budget: int, needed: list[str], absent: list[str], neighbours: bool) -> list[str]:
    """Make the scratch copy on the kernel's own disk. Returns its original and its top."""
    if not _built:
        mirror = ScratchCopy(os.getcwd(), os.path.realpath(tempfile.mkdtemp(prefix="replay-")))
        atexit.register(mirror.remove)
        mirror.build(budget, needed, neighbours=neighbours)
        for name in absent:
            (mirror.root / name).unlink(missing_ok=True)
        _built.append(mirror)
    return [str(_built[0].workspace), str(_built[0].top)]


def mark() -> None:
    _built[0].mark()


def changes() -> dict[str, str | None]:
    return _built[0].changes()


def digests(names: list[str]) -> dict[str, str | None]:
    """Hashes of the original files."""
    with _fence.lowered():
        return {name: digest(_fence.mirror.workspace / name) for name in names}


def go_home() -> None:
    os.chdir(_fence.mirror.root)


def enter(workspace: str, top: str, start: str | None, allow: bool, sql_only_reads: bool) -> None:
    global _fence
    if _unseeded:
        return
    mirror = ScratchCopy(workspace, top)
    get_shell().starting_dir = start = start or str(mirror.root)
    os.chdir(start)
    os.environ["PWD"] = start
    os.environ["TMPDIR"] = tempfile.tempdir = str(mirror.temp)
    sys.dont_write_bytecode = True
    if not allow:  # libpq's sockets are out of the fence's sight.
        read_only = "-c default_transaction_read_only=on"
        os.environ["PGOPTIONS"] = f"{os.environ.get('PGOPTIONS', '')} {read_only}".strip()
    sys.path[:] = [_moved(entry, mirror) for entry in sys.path]
    _fence = EffectBlocker(mirror, allow=allow, sql_only_reads=sql_only_reads)
    _fence.raise_up()
    _watch_seeding()


def _moved(entry: str, mirror: ScratchCopy) -> str:
    """A project that is installed in place must be imported from the copy."""
    path = Path(entry)
    if not path.is_relative_to(mirror.workspace) or any(map(is_machinery, path.parents)):
        return entry
    return str(mirror.twin(path))


def _watch_seeding() -> None:
    _unseeded["random"] = random.getstate()
    original = random.seed

    def seed(a: Any = None, version: int = 2) -> None:
        _note_draws()
        original(a, version)
        _unseeded["random"] = random.getstate() if a is None else None

    random.seed = seed


def _note_draws() -> None:
    if _unseeded["random"] not in (None, random.getstate()):
        _unseeded["random"] = random.getstate()
        _drawn.add("random")
    numpy = sys.modules.get("numpy.random")
    generator = getattr(numpy, "get_bit_generator", lambda: None)()
    # numpy.random.seed drops the sequence that the generator was made from.
    if (sequence := getattr(generator, "seed_seq", None)) is not None:
        kind: Any = type(generator)
        first = _unseeded.get("numpy") or _position(kind(sequence))
        _unseeded["numpy"] = _position(generator)
        if _unseeded["numpy"] != first:
            _drawn.add("numpy.random")


def _position(generator: Any) -> list[int]:
    """The generator's next numbers, without drawing them."""
    twin = type(generator)(0)
    twin.state = generator.state
    return list(twin.random_raw(2))


def number_next(count: int) -> None:
    """So that `Out[7]` means what it meant."""
    get_shell().execution_count = count


def before(cell: Cell, options: Any) -> None:
    if not options["rt"]:  # A stock kernel has none.
        for name in NAMES:
            vars(builtins).pop(name, None)


def after(cell: Cell, options: Any) -> dict[str, Any]:
    _note_draws()
    found = {
        "held": _fence.held[:3],
        "done": _fence.done[:3],
        "read": sorted(_fence.read),
        "fetched": _fence.fetched,
        "unseeded": sorted(_drawn),
    }
    _fence.held, _fence.done, _fence.read, _fence.fetched = [], [], set(), False
    _drawn.clear()
    return found
