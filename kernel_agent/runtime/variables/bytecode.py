"""Find the global names that a code object uses."""

from __future__ import annotations

import dis
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
_WRITING_OPS = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "STORE_ATTR", "INPLACE_")
_WRITING_WORDS = frozenset(
    {"inplace", "out", "fill", "sort", "partition", "put", "putmask", "place", "copyto"}
    | {"shuffle", "resize", "fill_diagonal", "at", "insert", "pop", "update", "readinto"}
)
_MUTATING_WORDS = frozenset(
    {"append", "extend", "add", "remove", "discard", "clear", "setdefault", "reverse", "setattr"}
)
# These look up the variables that a string mentions: `df.query("a > @limit")`, `duckdb.sql(...)`.
_BY_TEXT = frozenset({"sql", "execute", "query", "eval", "evaluate", "globals", "locals", "vars"})
_WORD = re.compile(r"[^\W\d]\w*")
_NEVER = 1 << 62


class Uses(NamedTuple):
    """What a code object does with global names."""

    loads: frozenset[str]
    """Names whose earlier value the code may need."""
    stores: frozenset[str]
    """Names that it has surely bound, if it ran to its end."""
    writes: bool
    """Whether it has a form that can write into an array."""
    mutates: bool
    """Whether it has one that can change any object."""
    resized: frozenset[str]
    """Names whose method `resize` it calls."""


@lru_cache(maxsize=2048)
def uses(code: CodeType) -> Uses:
    loads: set[str] = set()
    holds: dict[str, int] = {}  # A store hides the older value, up to where a jump can skip it.
    targets: list[int] = []
    resized: set[str] = set()
    writes, last = False, ""
    mutates = not _MUTATING_WORDS.isdisjoint(code.co_names)
    for step in dis.get_instructions(code):
        if last and step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval == "resize":
            resized.add(last)
        last = step.argval if step.opname in _LOADS else ""
        if step.opname in _LOADS:
            if holds.get(step.argval, 0) <= step.offset:
                loads.add(step.argval)
        elif step.opname in ("STORE_NAME", "STORE_GLOBAL"):
            until = min((at for at in targets if at > step.offset), default=_NEVER)
            holds[step.argval] = max(until, holds.get(step.argval, 0))
        elif step.opcode in _JUMPS:
            targets.append(step.argval)
        elif step.opname == "BINARY_OP":
            writes = writes or step.argrepr.endswith("=")
        elif step.opname.startswith(_WRITING_OPS):
            writes = True
    by_text = not _BY_TEXT.isdisjoint(code.co_names)
    writes = writes or not _WRITING_WORDS.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = uses(constant)
            loads |= inner.loads
            writes, mutates = writes or inner.writes, mutates or inner.mutates
        elif isinstance(constant, tuple):  # The keywords of a call.
            writes = writes or any(w in _WRITING_WORDS for w in constant if isinstance(w, str))
        elif by_text and isinstance(constant, str):
            loads.update(_WORD.findall(constant))
    guarded = getattr(code, "co_exceptiontable", b"")
    stores = () if guarded else (name for name, until in holds.items() if until == _NEVER)
    return Uses(frozenset(loads), frozenset(stores), writes, writes or mutates, frozenset(resized))
