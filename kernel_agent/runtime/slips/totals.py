"""Warn of a sum or a mean that counts values several times, because a join repeated their rows.

No table is marked or kept. A join leaves the names of the columns that it repeated, with its keys.
A table that is later summed repeats such a column if it has a key twice, and one value for each
key. A column that has been taken from its table is recognised by its name and length.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..probes import Call
from . import filters, series
from .aggregates import AGGREGATORS
from .findings import Site, checks, count, named, remember, site_of

ROWS_JUDGED = 3_000
_MAX_COLUMNS = 8
_SETTERS = ("__setitem__", "__setattr__", "assign")
_PICKS_FROM_SUMS = r"""(sum|mean)\([^()]*\)(\[+['"]|\.\w+(?![\w(]))"""
_IS_PER_UNIT = re.compile(r"(?i)^(?!.*total).*(price|(?<![a-z])(rate|unit|per|each)(?![a-z]))")
"""To add up a price that was looked up for each sale is right."""
_SUMMED = re.compile(
    r'col\("([^"]+)"\)(?:\.(?:cast|strict_cast|fill_null)\([^()]*\))*\.(sum|mean)\(\)'
)


class _Repeated(NamedTuple):
    """A column whose rows a join repeated."""

    on: str
    keys: list[Any]
    origins: dict[int, Sequence[Any]]
    """By the length of a table that repeats it: what each of its first rows is a copy of."""
    is_left: bool
    """A value on the right was looked up for each row, so its mean over those rows is sound."""
    shares: set[tuple[Any, Any]]
    """The values that were shared out among the copies, each with what it is a copy of."""


_columns: dict[Any, _Repeated] = {}


def note_join(
    on: str,
    keys: list[Any],
    columns: Iterable[Any],
    rows: int,
    origins: Sequence[Any],
    *,
    is_left: bool,
) -> None:
    """A join on `keys` gave `rows` rows, in which it repeated these columns."""
    for name in columns:
        if name not in keys and not series.is_id(name) and not _IS_PER_UNIT.search(str(name)):
            repeated = _Repeated(on, keys, {rows: origins}, is_left, set())
            remember(_columns, name, repeated, most=2_000)


def first_keys(table: Any, names: list[Any]) -> list[Any]:
    """What each of the first rows has in these columns."""
    columns = [series.first_rows(series.column(table, name), ROWS_JUDGED) for name in names]
    return columns[0] if len(columns) == 1 else list(zip(*columns))


def _origins(table: Any, name: Any) -> Sequence[Any]:
    """What each of the first rows is a copy of. Empty if that is not known."""
    keys, known = _columns[name].keys, _columns[name].origins
    if keys and series.has_columns(table, keys):
        remember(known, len(table), first_keys(table, keys), most=8)
    return known.get(len(table), ())


def _copies(table: Any, name: Any, groups: Sequence[Any] | None, method: str) -> int:
    """How many of the first rows repeat an earlier one's value. It may count once in each group."""
    if not (origins := _origins(table, name)):
        return 0
    column = series.column(table, name) if _is_table(table) else table
    values = series.first_rows(column, ROWS_JUDGED) if series.is_numeric(column) else []
    rows = Counter(zip(origins, values, [0] * len(values) if groups is None else groups))
    times = {row: number for row, number in rows.items() if row[1]}  # Zero adds nothing to a sum.
    if len({row[:2] for row in times}) > len({row[0] for row in times}):
        return 0  # The values have since been changed, row by row.
    if any(number > 1 and row[:2] in _columns[name].shares for row, number in times.items()):
        return 0
    if method == "mean":
        # It is unchanged where all the values in a group repeat equally.
        weights = {(row[2], number) for row, number in times.items()}
        if not _columns[name].is_left or len(weights) == len({group for group, _ in weights}):
            return 0
    return sum(times.values()) - len(times)


def _judge(
    site: Site, method: str, table: Any, names: list[Any], groups: Sequence[Any] | None = None
) -> None:
    """`table` may be a column alone. Of several, those that the statement names go first."""
    spelt = [name for name in names if site.says(rf"(?<!\w){re.escape(str(name))}(?!\w)")]
    if _is_table(table) and not spelt and site.says(_PICKS_FROM_SUMS):
        return
    for name in (spelt or names)[:_MAX_COLUMNS]:
        if copies := _copies(table, name, groups, method):
            rows = count(min(len(table), ROWS_JUDGED), "row")
            site.warn(
                "double_counting",
                f"The {method} of {named(name)} counts values more than once: {copies:,} of its "
                f"{'first ' if len(table) > ROWS_JUDGED else ''}{rows} are copies that the join on "
                f"{_columns[name].on} made. Take the {method} before the join, or if each copy "
                "should count, look it up with a map.",
                column=name if _is_table(table) and not spelt else None,
            )


def _is_table(value: Any) -> bool:
    return hasattr(type(value), "columns")


def _repeated_in(table: Any) -> list[Any]:
    if not _columns:
        return []
    names = table.columns if _is_table(table) else [table.name]
    return [name for name in names if name in _columns]


@checks("pandas.DataFrame.__getitem__", "polars.DataFrame.__getitem__")
@checks("polars.DataFrame.get_column", "polars.DataFrame.select")
def _taken(call: Call) -> None:
    """This is the last sight of the keys, if a column is taken without them."""
    table, result = call.args[0], call.result
    if not _columns or not series.is_frame_or_series(result) or len(result) != len(table):
        return
    if not (names := _repeated_in(result)):
        return
    site = site_of(call, "__getattr__", "__getitem__", *AGGREGATORS, purpose="totals")
    if site and (_is_table(result) or re.search("sum|mean", site.source)):
        for name in names[:_MAX_COLUMNS]:
            _origins(table, name)


@checks("pandas.DataFrame._set_item", "pandas.core.indexing._iLocIndexer._setitem_with_indexer")
@checks("polars.DataFrame.with_columns")
def _shared_out(call: Call) -> None:
    """A repeated value that is divided by another column may be shared out among its rows."""
    is_indexer = call.name == "_setitem_with_indexer"
    table = call.args[0].obj if is_indexer else call.args[0]
    names = _repeated_in(table) if _is_table(table) else []
    if not names or (site := site_of(call, *_SETTERS, purpose="shares")) is None:
        return
    for name in names:
        word = rf"\b{re.escape(str(name))}\b"
        if not site.says(rf"(?s){word}.*?(/=?|div(ide)?\()\s*[A-Za-z_(]"):
            continue
        after = series.column(call.result if series.is_polars(table) else table, name)
        if series.is_polars(table):
            is_set = not series.are_equal(series.column(table, name), after)
        elif is_indexer:
            is_set = site.says(rf"{word}['\"]\s*\]\s*/?=[^=]")
        else:
            is_set = call.argument(1, "key") == name
        if is_set:
            values = series.first_rows(after, ROWS_JUDGED)
            _columns[name].shares.update(zip(_origins(table, name), values))


@checks("pandas.core.indexing._LocationIndexer.__getitem__")
def _located(call: Call) -> None:
    indexer, key = call.args
    if not _columns or type(key) is not tuple or not key or not filters.is_mask(key[0]):
        return
    if not series.is_frame_or_series(call.result):
        return
    if (names := _repeated_in(call.result)) and site_of(call, purpose="totals"):
        for name in names[:_MAX_COLUMNS]:
            if (keys := _columns[name].keys) and series.has_columns(indexer.obj, keys):
                _origins(indexer.obj.loc[key[0], keys], name)


@checks(*(f"{lib}.{kind}.sum" for lib in ("pandas", "polars") for kind in ("Series", "DataFrame")))
@checks("pandas.Series.mean", "polars.Series.mean")
def _summed(call: Call) -> None:
    table = call.args[0]
    if call.argument(1, "axis") in (1, "columns") or not (names := _repeated_in(table)):
        return
    # Sums that pandas makes group by group are judged where it makes the groups.
    if site := site_of(call, "agg", "aggregate", purpose="totals"):
        _judge(site, call.name, table, names)


@checks("pandas.core.groupby.groupby.GroupBy.sum", "pandas.core.groupby.groupby.GroupBy.mean")
def _groups_summed(call: Call) -> None:
    groups = call.args[0]
    if not _columns or not (names := _repeated_in(groups._obj_with_exclusions)):
        return
    if site := site_of(call, *AGGREGATORS, purpose="totals"):
        numbers = groups.ngroup().head(ROWS_JUDGED).tolist()
        _judge(site, call.name, groups.obj, names, numbers)


@checks("polars.DataFrame.select", "polars.dataframe.group_by.GroupBy.agg")
def _expressions_summed(call: Call) -> None:
    if not _columns:
        return
    table = call.args[0] if call.name == "select" else call.args[0].df
    given = series.flattened([*call.args[1:], *call.kwargs.values()])
    texts = [str(each) for each in given if isinstance(each, series.polars().Expr)]
    text = " ".join(text for text in texts if ".over(" not in text)
    methods = dict(_SUMMED.findall(text))
    if re.search(r"(\*|all\(\))\.sum\(\)", text):
        methods = dict.fromkeys(table.columns, "sum")
    names = [name for name in methods if name in _columns and name in table.columns]
    if not names or (site := site_of(call, "sum", purpose="totals")) is None:
        return
    groups = None
    if call.name == "agg":
        by = _grouping_columns(call.args[0])
        if not by:
            return
        groups, names = first_keys(table, by), [name for name in names if name not in by]
    for method in ("sum", "mean"):
        _judge(site, method, table, [name for name in names if methods[name] == method], groups)


def _grouping_columns(groups: Any) -> list[str]:
    """The columns that a grouping reads. Rows that agree in them are in one group."""
    keys = series.flattened([*groups.by, *groups.named_by.values()])
    if not all(isinstance(key, (str, series.polars().Expr)) for key in keys):
        return []
    found = [[key] if isinstance(key, str) else key.meta.root_names() for key in keys]
    return [name for names in found for name in names] if all(found) else []
