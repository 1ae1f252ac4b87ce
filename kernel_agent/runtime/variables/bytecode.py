"""Find the global names that a code object uses, and whether it may change what they stand for."""

from __future__ import annotations

import dis
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
_COPIES = ("COPY", "DUP_TOP")
_WRITING_OPS = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "STORE_ATTR", "DELETE_ATTR")
_WRITING_WORDS = frozenset(
    {"inplace", "out", "fill", "sort", "partition", "put", "putmask", "place", "copyto"}
    | {"shuffle", "resize", "fill_diagonal", "at", "insert", "pop", "popitem", "popleft", "update"}
    | {"append", "extend", "add", "remove", "discard", "clear", "setdefault", "reverse", "setattr"}
    | {"readinto", "fit", "partial_fit", "fit_transform", "heappop"}
)
# A call whose result is dropped was made for its effect, unless it is one of these.
_READING_WORDS = frozenset(
    {"print", "display", "len", "min", "max", "sum", "mean", "head", "describe", "info"}
    | {"plot", "hist", "scatter", "show", "to_csv", "to_parquet", "to_excel", "dump", "save"}
)
# These look up the variables that a string mentions: `df.query("a > @limit")`, `duckdb.sql(...)`.
_BY_TEXT = frozenset({"sql", "execute", "query", "eval", "evaluate", "globals", "locals", "vars"})
_WORD = re.compile(r"[^\W\d]\w*")
_NEVER = 1 << 62
ASSIGNED = "="
"""Ends a path that the code assigns to."""


class Uses(NamedTuple):
    """What a code object does with global names."""

    loads: frozenset[str]
    """Names whose earlier value the code may need."""
    stores: frozenset[str]
    """Names that it has surely bound, if it ran to its end."""
    may_rebind: frozenset[str]
    """Names that it may bind or delete."""
    paths: frozenset[tuple[str, ...]]
    """Each name that it loads, with the attributes that follow it, as in `np.random.seed`."""
    writes: bool
    """Whether it has a form that changes an object."""
    shows_call: bool
    """Whether it shows the result of a call that may have been made for its effect."""


@lru_cache(maxsize=2048)
def uses(code: CodeType) -> Uses:
    loads: set[str] = set()
    holds: dict[str, int] = {}  # A store hides the older value, up to where a jump can skip it.
    targets: list[int] = []
    may_rebind: set[str] = set()
    paths: set[tuple[str, ...]] = set()
    path: tuple[str, ...] = ()
    writes = not _WRITING_WORDS.isdisjoint(code.co_names)
    only_reads = not _READING_WORDS.isdisjoint(code.co_names)
    shows_call = follows_call = follows_copy = False
    for step in dis.get_instructions(code):
        operation = step.opname
        if path and operation in ("LOAD_METHOD", "LOAD_ATTR"):
            # `module.count += 1` copies the module before it loads the attribute.
            path += (step.argval, ASSIGNED) if follows_copy else (step.argval,)
        elif path and operation in ("STORE_ATTR", "DELETE_ATTR"):
            path += (step.argval, ASSIGNED)
        elif operation not in (*_COPIES, "EXTENDED_ARG"):
            paths.add(path)
            path = (step.argval,) if operation in _LOADS else ()
        follows_copy = operation in _COPIES
        is_shown = operation == "PRINT_EXPR" or step.argrepr == "INTRINSIC_PRINT"
        if operation in _LOADS:
            if holds.get(step.argval, 0) <= step.offset:
                loads.add(step.argval)
        elif operation in ("STORE_NAME", "STORE_GLOBAL"):
            until = min((at for at in targets if at > step.offset), default=_NEVER)
            holds[step.argval] = max(until, holds.get(step.argval, 0))
            may_rebind.add(step.argval)
        elif operation in ("DELETE_NAME", "DELETE_GLOBAL"):
            may_rebind.add(step.argval)
        elif step.opcode in _JUMPS:
            targets.append(step.argval)
        elif operation == "BINARY_OP":
            writes = writes or step.argrepr.endswith("=")
        elif operation in _WRITING_OPS or operation.startswith("INPLACE_"):
            writes = True
        elif follows_call and not only_reads:
            writes = writes or operation == "POP_TOP"
            shows_call = shows_call or is_shown
        follows_call = operation.startswith("CALL") and not is_shown
    by_text = not _BY_TEXT.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = uses(constant)
            loads |= inner.loads
            paths |= inner.paths
            writes = writes or inner.writes
        elif isinstance(constant, tuple):  # The keywords of a call.
            writes = writes or any(w in _WRITING_WORDS for w in constant if isinstance(w, str))
        elif by_text and isinstance(constant, str):
            loads.update(_WORD.findall(constant))
    guarded = getattr(code, "co_exceptiontable", b"")
    stores = () if guarded else (name for name, until in holds.items() if until == _NEVER)
    return Uses(
        frozenset(loads),
        frozenset(stores),
        frozenset(may_rebind),
        frozenset(paths - {()}),
        writes,
        shows_call,
    )
