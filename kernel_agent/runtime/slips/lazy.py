"""Check the steps of a lazy polars query over a small table, by running each one at once.

Only a query that began with a frame in memory or one local file is followed, and only through
steps that run none of the person's functions. So nothing is fetched, and nothing happens twice
that anyone could see.
"""

from __future__ import annotations

import datetime
import os
import warnings
import weakref
from typing import Any, NamedTuple

from ..probes import Call
from . import expressions, findings, reading, series
from .findings import checks, remember, site_of

_MAX_BYTES, _MAX_BYTES_IN_A_CELL, _MAX_JOINED_ROWS = 25_000_000, 250_000_000, 2_000_000
_UNPACKED = {"scan_csv": 1, "scan_ndjson": 1, "scan_ipc": 5, "scan_parquet": 10}
"""About how much larger than its file a table may be."""
_CHECKED = (
    *("join", "filter", "remove", "with_columns", "select", "cast", "drop_nulls", "sort"),
    *("top_k", "bottom_k", "head", "tail", "unique", "sum", "max", "min"),
)
_FOLLOWED = ("rename", "drop", "fill_null", "fill_nan", "with_row_index", "slice", "reverse")
_SHORTHANDS = ("limit", "len", "sum", "mean", "median", "max", "min", "first", "last", "n_unique")
"""Methods that only call `head` or `agg`."""
_PLAIN = (str, int, float, type(None), datetime.date, datetime.timedelta, os.PathLike)


class _Query(NamedTuple):
    """A lazy frame or grouping that is small enough to run."""

    alive: weakref.ref[Any]
    twin: Any
    """The same query, built apart. A query that has run keeps what it learnt of its files."""
    size: int
    grouping: Call | None


_queries: dict[int, _Query] = {}
"""By `id`, since a lazy frame can't be a key."""


def _follow(lazy: Any, twin: Any, size: int, grouping: Call | None = None) -> None:
    key = id(lazy)
    if size <= _MAX_BYTES:
        alive = weakref.ref(lazy, lambda _: _queries.pop(key, None))
        _queries[key] = _Query(alive, twin, size, grouping)


def _twin(value: Any) -> Any:
    return _queries[id(value)].twin if _is_followed(value) else value


def _twin_step(call: Call) -> Any:
    first, *others = map(_twin, call.args)
    return getattr(first, call.name)(*others, **{k: _twin(v) for k, v in call.kwargs.items()})


def _is_followed(lazy: Any) -> bool:
    return id(lazy) in _queries


def _is_plain(value: Any) -> bool:
    polars = series.polars()
    if isinstance(value, (list, tuple, dict)):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    is_type = isinstance(value, (polars.DataType, type))
    if (is_type or isinstance(value, polars.Expr)) and "Categorical" in str(value):
        return False  # Categories are numbered in the order in which any query first meets them.
    if isinstance(value, polars.Expr):
        return expressions.can_be_repeated(value)
    return is_type or isinstance(value, _PLAIN) or _is_followed(value)


def _run(lazy: Any) -> Any:
    with warnings.catch_warnings():  # The person's own `collect` will give them.
        warnings.simplefilter("ignore")
        return lazy.collect()


def _eager(value: Any) -> Any:
    """The frame that a lazy one stands for. The latest are kept until the cell ends."""
    if not _is_followed(value):
        return value
    query, known = _queries[id(value)], findings.current.eager
    if query.grouping:
        table, *keys = query.grouping.args
        return _eager(table).group_by(*keys, **query.grouping.kwargs)
    if id(value) not in known:
        remember(known, id(value), (value, _run(query.twin)), most=4)
    return known[id(value)][1]


@checks("polars.DataFrame.lazy")
def _made_lazy(call: Call) -> None:
    if site_of(call):
        _follow(call.result, call.result.clone(), call.args[0].estimated_size())


@checks("polars.LazyFrame.__init__")
def _made(call: Call) -> None:
    if site_of(call):
        twin = call.args[0].clone()
        _follow(call.args[0], twin, _run(twin).estimated_size())  # It only holds its data.


@checks(*(f"polars.{name}" for name in _UNPACKED))
def _scanned(call: Call) -> None:
    path = call.first_argument
    if not isinstance(path, (str, os.PathLike)) or not os.path.isfile(path):
        return
    if not _is_plain(call.kwargs) or (site := site_of(call)) is None:
        return
    is_packed = str(path).lower().endswith((".gz", ".zst", ".zlib"))
    twin = getattr(series.polars(), call.name)(*call.args, **call.kwargs)
    _follow(call.result, twin, os.path.getsize(path) * (20 if is_packed else _UNPACKED[call.name]))
    is_whole = _is_followed(call.result)
    has_quick_start = not is_packed and call.kwargs.get("infer_schema_length", 0) is not None
    if call.name == "scan_csv" and (is_whole or has_quick_start):
        try:
            table = _eager(call.result) if is_whole else _run(twin.head(1_000))
        except series.polars().exceptions.PolarsError:
            _queries.pop(id(call.result), None)
        else:
            reading.check(site, call, table, is_whole=is_whole)


@checks(*(f"polars.LazyFrame.{name}" for name in (*_CHECKED, *_FOLLOWED, "group_by")))
@checks("polars.lazyframe.group_by.LazyGroupBy.agg")
def _step_added(call: Call) -> None:
    lazy = call.args[0]
    if not _is_followed(lazy) or not _is_plain([call.args[1:], call.kwargs]):
        return
    given = [*call.args, *call.kwargs.values()]
    size = sum(_queries[id(each)].size for each in given if _is_followed(each))
    if call.name in _FOLLOWED:
        _follow(call.result, _twin_step(call), size)
    elif call.name == "group_by":
        _follow(call.result, _twin_step(call), size, Call(call.name, call.args, call.kwargs, None))
    elif findings.current.bytes_run <= _MAX_BYTES_IN_A_CELL and site_of(call, *_SHORTHANDS):
        findings.current.bytes_run += size
        if (eager := _run_at_once(call)) is None:
            return
        _follow(call.result, _twin_step(call), eager.result.estimated_size())
        remember(findings.current.eager, id(call.result), (call.result, eager.result), most=4)
        owner = "dataframe.group_by.GroupBy" if call.name == "agg" else "DataFrame"
        for path, check in findings.CHECKS:
            if path == f"polars.{owner}.{call.name}":
                check(eager)


def _run_at_once(call: Call) -> Call | None:
    """The same call on eager frames. None if it fails, as the query itself may do later."""
    try:
        args = tuple(map(_eager, call.args))
        kwargs = {name: _eager(value) for name, value in call.kwargs.items()}
        eager = Call(call.name, args, kwargs, None, call.caller)
        if call.name == "join" and _most_rows(eager) > _MAX_JOINED_ROWS:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            eager.result = getattr(args[0], call.name)(*args[1:], **eager.kwargs)
    except (series.polars().exceptions.PolarsError, TypeError):
        return None
    return eager


def _most_rows(join: Call) -> int:
    """How many rows a join may give. Later steps may spare the real query from making them all."""
    left, right = join.args[0], join.argument(1, "other")
    keys = join.kwargs.get("right_on", join.argument(2, "on"))
    if keys is None or left.height * right.height <= _MAX_JOINED_ROWS:
        return int(left.height * right.height)
    own = join.kwargs.get("left_on", keys)
    counts = [t.group_by(k).len("rows") for t, k in ((left, own), (right, keys))]
    names = [each.columns[:-1] for each in counts]
    both = counts[0].join(counts[1], left_on=names[0], right_on=names[1])
    return int((both["rows"].cast(float) * both["rows_right"]).sum())
