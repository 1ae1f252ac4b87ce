"""Notice which statements of a re-run draw random numbers that the notebook did not seed.

A verifying run starts such generators from a seed of its own, so that its verdict is repeatable.
"""

from __future__ import annotations

import dis
import hashlib
import pickle
import random
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import audit
from ..cell import Cell

_DATA_MODULES = ("numpy", "pandas", "polars")
_ITEMS_COMPARED = 10_000
_BYTES_COMPARED = 20_000_000

_unseeded: dict[str, Any] = {}
"""The last known state of each global generator. None once the notebook has seeded it."""
_new_generators: list[int] = []


def install(seed: int | None) -> None:
    """Start watching. With a seed, whatever the notebook leaves unseeded follows from it."""
    set_seed = random.seed
    get_bits: Callable[[int], int] = secrets.randbits
    if seed is not None:
        set_seed(f"global {seed}")
        get_bits = random.Random(f"entropy {seed}").getrandbits
    _unseeded["random"] = random.getstate()

    def watched_seed(a: Any = None, version: int = 2) -> None:
        set_seed(a, version)
        _unseeded["random"] = random.getstate() if a is None else None

    def watched_bits(k: int) -> int:
        if not _is_importing():
            _new_generators.append(k)
        return get_bits(k)

    random.seed = watched_seed
    secrets.randbits = watched_bits  # NumPy starts each unseeded generator from this.


def _is_importing() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def watch(cell: Cell) -> list[dict[str, Any]]:
    """Watch a cell's statements. The list gains an entry for each that draws.

    An entry has the statement's `line`, whether it `plots`, a hash of each variable's data that it
    assigned under `values`, and one hash of the other `objects` that it names.
    """
    found: list[dict[str, Any]] = []
    run_code, variables = cell.shell.run_code, cell.shell.user_ns
    is_running = False

    async def run_statement(code: Any, *rest: Any, **named: Any) -> Any:
        nonlocal is_running
        if is_running:  # A magic runs its body within the statement that calls it.
            return await run_code(code, *rest, **named)
        is_running = True
        before = {name: id(value) for name, value in list(variables.items())}
        artists = _count_artists()
        try:
            return await run_code(code, *rest, **named)
        finally:
            is_running = False
            with audit.suspended():
                if _has_drawn():
                    found.append(_describe(code, variables, before, _count_artists() > artists))

    cell.patch(cell.shell, "run_code", run_statement)
    return found


def _describe(
    code: Any, variables: dict[str, Any], before: dict[str, int], plots: bool
) -> dict[str, Any]:
    public = {name: v for name, v in list(variables.items()) if not name.startswith("_")}
    values = {name: _hash(v) for name, v in public.items() if before.get(name) != id(v)}
    objects = _Hasher()
    for name in () if plots else code.co_names:
        if name in public and not _is_data(public[name]):
            with suppress(Exception):  # It may be too large, or hold what cannot be pickled.
                pickle.dump(public[name], objects)
    line = max((n for _, n in dis.findlinestarts(code) if n), default=1)
    return {"line": line, "plots": plots, "values": values, "objects": objects.hash.hexdigest()}


class _Hasher:
    """A file that hashes what is written to it, up to a limit."""

    def __init__(self) -> None:
        self.hash, self._size = hashlib.sha256(), 0

    def write(self, data: Any) -> None:
        self.hash.update(data)
        self._size += memoryview(data).nbytes
        if self._size > _BYTES_COMPARED:
            raise OverflowError


def _count_artists() -> int:
    """How many things Matplotlib's open figures hold."""
    with suppress(Exception):  # It is not imported, or a figure is only half built.
        managers = sys.modules["matplotlib._pylab_helpers"].Gcf.get_all_fig_managers()
        return sum(
            len(axes.get_children()) for each in managers for axes in each.canvas.figure.axes
        )
    return 0


def _has_drawn() -> bool:
    """Whether an unseeded generator was made or drawn from since the last call."""
    has_drawn = bool(_new_generators)
    _new_generators.clear()
    if _unseeded["random"] not in (None, state := random.getstate()):
        _unseeded["random"], has_drawn = state, True
    numpy = sys.modules.get("numpy.random")
    generator: Any = getattr(numpy, "get_bit_generator", lambda: None)()
    # numpy.random.seed drops the sequence that the generator was made from.
    if (sequence := getattr(generator, "seed_seq", None)) is not None:
        kind: Any = type(generator)
        earlier = _unseeded.get("numpy") or pickle.dumps(kind(sequence).state)
        _unseeded["numpy"] = pickle.dumps(generator.state)
        has_drawn |= _unseeded["numpy"] != earlier
    return has_drawn


def _is_data(value: Any) -> bool:
    is_array = type(value).__module__.partition(".")[0] in _DATA_MODULES
    return isinstance(value, (int, float, str)) or (is_array and hasattr(value, "shape"))


def _hash(value: Any, depth: int = 3) -> str:
    """A hash of plain data. Empty for other objects, which may hold timings or addresses."""
    content = b""
    with suppress(Exception):  # An array of objects may hold what cannot be pickled.
        if isinstance(value, (list, tuple)) and depth:
            content = "".join(_hash(item, depth - 1) for item in value[:_ITEMS_COMPARED]).encode()
        elif _is_data(value):
            content = pickle.dumps(
                value[:_ITEMS_COMPARED] if getattr(value, "shape", ()) else value
            )
    return hashlib.sha256(content).hexdigest()[:16] if content else ""
