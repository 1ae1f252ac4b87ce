"""Put a table into words: one line for the folder's description, or a profile of each column.

Without `values`, the words hold only names, types and counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

from ..column_names import without_members
from .columns import Column
from .table import Table, counted, quoted

_MAX_CATEGORIES, _MAX_PROFILED = 8, 300
_NAME_LENGTH = 120


def _columns(table: Table) -> list[Column]:
    if table.counted_columns is None:
        table.counted_columns = [
            Column(str(name), _values(table, place), is_text=table.is_text)
            for place, name in enumerate(table.columns)
        ]
    return table.counted_columns


def _values(table: Table, place: int) -> Iterator[Any]:
    return (row[place] if place < len(row) else None for row in table.rows)


def type_name(declared: str) -> str:
    """A type, without the values that an enum lists."""
    return without_members(declared, of="enum")


def _type(table: Table, place: int, column: Column) -> str:
    """The declared type, and what the sample shows if that is more."""
    declared = type_name(table.types[place])[:200] if table.types else ""
    if not declared:
        return column.kind if table.rows else ""
    is_news = column.texts and column.kind != "text"
    return f"{declared}, {column.kind}" if is_news else declared


def _heading(label: str, table: Table, columns: list[Column], *, values: bool) -> str:
    parts = []
    if table.count is not None:
        rounded = float(f"{table.count:.2g}") if table.is_estimate else table.count
        size = ("about " if table.is_estimate else "") + counted(int(rounded), "row")
        parts.append(size + (" under a header row" if table.has_header else ""))
    options = list(table.options)
    if with_commas := [column for column in columns if column.has_decimal_commas]:
        options.append("decimal=','")
        marks = {mark for column in with_commas for mark in column.thousands_marks}
        if len(marks) == 1:
            options.append(f"thousands={marks.pop()!r}")
    if options:
        parts.append(f"read it with {', '.join(options)}")
    parts += table.notes
    if values and table.titles:
        parts.append(f"its title is {quoted(' / '.join(table.titles), 120)}")
    subject = f"{label} {table.name}".strip()
    return f"{subject} ({'; '.join(parts)})" if parts else subject


def _examples(column: Column, *, is_whole: bool) -> str:
    """All of a column's categories if it has few, or else one or two of its values."""
    texts = column.texts
    if not texts or column.may_be_secret:
        return ""
    is_few = len(texts) <= _MAX_CATEGORIES and column.counts[texts[0]] > 1
    if is_few and max(map(len, texts)) <= 30:
        return (": " if is_whole else ", such as ") + ", ".join(map(quoted, texts))
    return f", such as {quoted(texts[0], 30)}"


def lines(label: str, table: Table, length: int, *, values: bool) -> list[str]:
    """Three ways to put a table on one line: with names alone, with types, and with details.

    None is much longer than `length`. The first leaves out the names that don't fit.
    """
    columns = _columns(table)
    names = [quoted(name, _NAME_LENGTH) for name in table.columns]
    types = [_type(table, place, column) for place, column in enumerate(columns)]
    details = []
    for kind, column in zip(types, columns):
        remarks = [kind + (_examples(column, is_whole=table.is_whole) if values else "")]
        if column.missing and column.counts:
            remarks.append("some missing")
        if column.has_respellings:
            remarks.append("case or spacing varies")
        details.append("; ".join(remarks))
    heading = _heading(label, table, columns, values=False)[: length // 2]
    room = length - len(heading) - 30
    kept = [name for name in names if (room := room - len(name) - 2) >= 0]
    if len(kept) < len(names):
        kept.append(f"and {counted(len(names) - len(kept), 'more column')}")
    found = [f"{heading}: {', '.join(kept)}" if kept else heading]
    for start, shown in (
        (heading, types),
        (_heading(label, table, columns, values=values), details),
    ):
        parts = [f"{name} ({detail})" if detail else name for name, detail in zip(names, shown)]
        text = f"{start}: {', '.join(parts)}"
        found.append(text if parts and len(text) <= length else found[-1])
    return found


def profile(label: str, table: Table, *, values: bool) -> str:
    columns = _columns(table)
    lines = [_heading(label, table, columns, values=values)]
    if table.rows and not table.is_whole:
        scope = (
            "Missing values and ranges are of all rows. The rest is" if table.exact else "This is"
        )
        lines.append(f"{scope} from {table.sampling} {counted(len(table.rows), 'row')} only.")
    for place, column in enumerate(columns[:_MAX_PROFILED]):
        facts = [_type(table, place, column), *_facts(table, place, column, values=values)]
        name = quoted(table.columns[place], _NAME_LENGTH)
        lines.append(f"{name}: {'; '.join(filter(None, facts))}".rstrip(": "))
    if more := table.columns[_MAX_PROFILED:]:
        lines.append(f"And {counted(len(more), 'more column')}: {', '.join(map(quoted, more))}")
    if len(table.rows) > 1 and columns:
        lines.append(_keys(table, columns))
    return "\n".join(lines)


def _facts(table: Table, place: int, column: Column, *, values: bool) -> Iterator[str]:
    if not table.rows:
        return
    values = values and not column.may_be_secret
    missing, extremes, rows = column.missing, column.extremes(), len(table.rows)
    if place in table.exact:
        missing, least, greatest = table.exact[place]
        extremes, rows = None if least is None else (least, greatest), table.count or rows
    if missing:
        written = f", some written {' or '.join(map(quoted, column.markers))}"
        yield f"{missing:,} missing ({100 * missing / rows:.3g}%)" + (
            written if values and column.markers else ""
        )
    if column.counts:
        yield f"{len(column.counts):,} distinct"
    if column.has_respellings:
        yield "some differ only in case or spacing"
    if not values:
        return
    if extremes:
        yield f"from {quoted(extremes[0])} to {quoted(extremes[1])}"
    is_few = len(column.counts) <= 12
    frequent = column.counts.most_common(None if is_few else 5)
    is_listed = False
    if frequent and frequent[0][1] > 1 and (is_few or not extremes or frequent[0][1] > rows / 20):
        listed = ", ".join(f"{quoted(value)} ({count:,})" for value, count in frequent)
        yield listed if is_few else f"most often {listed}"
        is_listed = is_few
    elif column.texts and not column.numbers and not extremes:
        yield f"such as {', '.join(map(quoted, column.texts[:3]))}"
    if column.numbers and column.texts and not is_listed:
        yield f"its text includes {', '.join(map(quoted, column.texts[:5]))}"


def _is_measured(column: Column) -> bool:
    """Amounts with fractions are all different, and identify nothing."""
    has_fractions = any(number % 1 for number in column.numbers)
    return has_fractions or column.has_decimal_commas


def _keys(table: Table, columns: list[Column]) -> str:
    """Say which columns, or which pair of them, tell the sampled rows apart."""
    rows = len(table.rows)
    full = {
        place: column
        for place, column in enumerate(columns)
        if not (column.missing or column.shapes or table.exact.get(place, (0,))[0])
        and not _is_measured(column)
    }
    keys = [quoted(table.columns[n]) for n, column in full.items() if len(column.counts) == rows]
    pairs = (
        (a, b)
        for a, b in combinations(full, 2)
        if len(full[a].counts) * len(full[b].counts) >= rows
    )
    for a, b in () if keys else islice(pairs, 30):
        if len(set(zip(_values(table, a), _values(table, b)))) == rows:
            keys = [f"{quoted(table.columns[a])} with {quoted(table.columns[b])}"]
            break
    where = "" if table.is_whole else " in the sample"
    if keys:
        return f"Likely keys, unique and never missing{where}: {', '.join(keys[:6])}"
    repeats = rows - len({repr(row) for row in table.rows})
    if repeats:
        return f"No key: {counted(repeats, 'row')}{where} exactly repeat an earlier row."
    return "No key was found among the columns and their pairs."
