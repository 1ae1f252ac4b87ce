"""Say which of a table's columns were added, dropped or retyped, and what is missing in them."""

from __future__ import annotations

import functools
import math
import re
import sys
from typing import Any, NamedTuple

from ..column_names import told, without_members
from .layout import is_array

_MAX_COLUMNS = 2_000
_MAX_COUNTED = 1_000_000
"""In a pandas frame with more values than this, the missing ones are estimated from a sample."""
_SAMPLE_ROWS = 2_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MAX_NAMED = 4


class Columns(NamedTuple):
    """The type of each column, and how many of the rows that were looked at lack a value."""

    types: dict[str, str]
    missing: dict[str, int]
    rows: int
    rows_seen: int

    def amount(self, name: str) -> str:
        if self.rows_seen == self.rows:
            return f"{self.missing[name]:,}"
        share = self.missing[name] / self.rows_seen
        return f"about {share:.1%}" if 0 < share < 0.01 else f"about {share:.0%}"


def columns_of(table: Any) -> Columns | None:
    """Look at a frame of pandas or polars. None if it has too many columns, or can't be read."""
    rows, width = table.shape
    if width > _MAX_COLUMNS:
        return None
    seen = rows
    try:
        if type(table).__module__.startswith("polars."):
            names, kinds = table.columns, table.dtypes
            missing = [column.null_count() for column in table.get_columns()]
        else:
            if rows * width > _MAX_COUNTED:
                seen = min(rows, _SAMPLE_ROWS, _MAX_COUNTED // width)
            kinds, missing = _from_blocks(table, None if seen == rows else _places(rows, seen))
            names = table.columns.tolist()
        names = _unique([_shown(name) for name in names])
        types = [_short_type(str(kind)) for kind in kinds]
    except Exception:  # A column of some other library's type may do anything.
        return None
    return Columns(dict(zip(names, types)), dict(zip(names, missing)), rows, seen)


@functools.lru_cache(maxsize=256)
def _short_type(kind: str) -> str:
    """Such as `Decimal(10, 2)` or `Datetime(us, UTC)`."""
    return re.sub(r", \w+=None|\w+=|'", "", without_members(kind))[:50]


@functools.lru_cache(maxsize=16)
def _places(rows: int, size: int) -> Any:
    """One row from each of `size` equal stretches, the same each time.

    Every nth row would see all or none of the values that are missing at regular intervals.
    """
    numpy = sys.modules["numpy"]
    steps = numpy.arange(size)
    return ((steps + steps * steps * _GOLDEN_RATIO % 1) * (rows / size)).astype(numpy.intp)


def _from_blocks(table: Any, sampled: Any) -> tuple[list[str], list[int]]:
    """The types of a pandas frame's columns, and the values missing in the sampled rows, or all.

    The frame's own methods take several times as long, and this runs twice in most cells.
    """
    kinds, missing = [""] * table.shape[1], [0] * table.shape[1]
    for block in table._mgr.blocks:
        values, kind, places = block.values, str(block.dtype), block.mgr_locs.as_array.tolist()
        counts = [0] * len(places)
        if may_have_missing(values):
            # A block of an extension type has one column and one axis.
            columns = [values] if values.ndim == 1 else values
            counts = [_count_missing(c if sampled is None else c[sampled]) for c in columns]
        for place, number in zip(places, counts):
            kinds[place], missing[place] = kind, number
    return kinds, missing


def _count_missing(values: Any) -> int:
    numpy = sys.modules["numpy"]
    is_float = is_array(values) and values.dtype.kind == "f"
    return int(
        numpy.count_nonzero((numpy.isnan if is_float else sys.modules["pandas"].isna)(values))
    )


def may_have_missing(values: Any) -> bool:
    """False if the type or the metadata of a pandas array shows that no value is missing."""
    if hasattr(values, "_pa_array"):
        return bool(values._pa_array.null_count)
    return not (is_array(values) and values.dtype.kind in "iub")


def _shown(name: Any) -> str:
    text = str(name)
    return text if text.isprintable() and text.strip() == text != "" else repr(text)


def _unique(names: list[str]) -> list[str]:
    """pandas allows one name for several columns."""
    times: dict[str, int] = {}
    found = []
    for name in names:
        times[name] = times.get(name, 0) + 1
        found.append(name if times[name] == 1 else f"{name} (number {times[name]})")
    return found


def _listed(label: str, items: list[str]) -> list[str]:
    shown = (
        item if len(item) <= 90 else f"{item[:40]}…{item[-45:]}" for item in items[:_MAX_NAMED]
    )
    more = f" and {len(items) - _MAX_NAMED:,} more" if len(items) > _MAX_NAMED else ""
    return [f"{label} {', '.join(shown)}{more}"] if items else []


def missing_values(new: Columns) -> list[str]:
    """A phrase on the columns of a new table that lack values, the emptiest first."""
    names = sorted(filter(new.missing.get, new.missing), key=lambda name: -new.missing[name])
    return _listed("missing in", [f"{told(name)} ({new.amount(name)})" for name in names])


def changes(old: Columns, new: Columns) -> list[str]:
    """A phrase for each kind of change."""
    kept = [name for name in new.types if name in old.types]
    added = [
        f"{told(name)} ({new.amount(name)} missing)" if new.missing[name] else told(name)
        for name in new.types
        if name not in old.types
    ]
    retyped = [
        f"{told(n)} ({old.types[n]} -> {new.types[n]})"
        for n in kept
        if old.types[n] != new.types[n]
    ]
    missing = [
        f"{told(n)} ({old.amount(n)} -> {new.amount(n)})" for n in kept if _is_news(old, new, n)
    ]
    return [
        *_listed("added", added),
        *_listed("dropped", [told(name) for name in old.types if name not in new.types]),
        *_listed("retyped", retyped),
        *_listed("missing in", missing),
    ]


def _is_news(old: Columns, new: Columns, name: str) -> bool:
    """Whether a column's missing values changed by more than other rows or a sample explain."""
    before, after = old.missing[name], new.missing[name]
    if not old.rows_seen or not new.rows_seen:
        return False
    rise = after / new.rows_seen - before / old.rows_seen
    if old.rows_seen < old.rows or new.rows_seen < new.rows:
        share = (before + after) / (old.rows_seen + new.rows_seen)
        error = math.sqrt(share * (1 - share) * (1 / old.rows_seen + 1 / new.rows_seen))
        return abs(rise) > 4 * error and (new.rows >= old.rows or not after)
    if old.rows == new.rows:
        return before != after
    return (after > before and rise > 0) or (before > 0 and after == 0)
