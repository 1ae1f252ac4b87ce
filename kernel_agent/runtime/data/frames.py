"""Sample a data frame with its own library."""

from __future__ import annotations

import random
import sys
from typing import Any

from .table import THOROUGH, Table

_MIN_ROWS = 20_000


def _library_of(value: Any) -> str:
    """The library whose frame or series this is, also for a subclass such as GeoPandas has."""
    names = (str(kind.__module__).partition(".")[0].lstrip("_") for kind in type(value).__mro__)
    return next((name for name in names if name in ("pandas", "polars", "pyarrow", "duckdb")), "")


def read(value: Any) -> Table | None:
    """A pandas, polars or Arrow frame or series, or a DuckDB relation. None for anything else."""
    library = _library_of(value)
    if library in ("pandas", "polars") and hasattr(value, "to_frame") and len(value.shape) == 1:
        value = value.to_frame()
    if not library or not hasattr(type(value), "columns"):
        return None
    if library == "pandas":
        return _pandas(value)
    if library == "polars":
        return _polars(value)
    if library == "duckdb":
        table = Table(columns=value.columns, types=list(map(str, value.types)))
        return _with_first_rows(table, value.limit(_limit(table)).fetchall())
    table = Table(columns=value.column_names, types=list(map(str, value.schema.types)))
    table.rows = list(zip(*(c.to_pylist() for c in value.take(_places(table, len(value))).columns)))
    return table


def _limit(table: Table) -> int:
    return max(_MIN_ROWS, THOROUGH.rows(len(table.columns))) if len(table.columns) < 100 else 2_000


def _with_first_rows(table: Table, rows: list[Any]) -> Table:
    table.rows, table.count = rows, len(rows) if len(rows) < _limit(table) else None
    return table


def _places(table: Table, count: int) -> list[int]:
    """The numbers of the rows to sample. They are the same each time, so a replay matches."""
    table.count, table.sampling = count, "a random"
    return sorted(random.Random(0).sample(range(count), min(count, _limit(table))))


def _pandas(frame: Any) -> Table:
    table = Table(columns=list(frame.columns), types=list(map(str, frame.dtypes)))
    if named := [str(name) for name in frame.index.names if name is not None]:
        table.notes.append(f"its index is {', '.join(named)}")
    sample = frame.iloc[_places(table, len(frame))]
    table.rows = list(
        zip(*(c.astype(object).where(c.notna(), None).tolist() for _, c in sample.items()))
    )
    for place, (_, column) in enumerate(() if table.is_whole else frame.items()):
        missing = int(column.isna().sum())
        table.exact[place] = missing, None, None
        if column.dtype.kind in "iufMm" and missing < len(frame):
            table.exact[place] = missing, column.min(), column.max()
    return table


def _polars(frame: Any) -> Table:
    polars = sys.modules["polars"]
    is_lazy = isinstance(frame, polars.LazyFrame)
    schema = frame.collect_schema() if hasattr(frame, "collect_schema") else frame.schema
    table = Table(columns=list(schema), types=list(map(str, schema.values())))
    if is_lazy:
        return _with_first_rows(table, frame.head(_limit(table)).collect().rows())
    table.rows = frame[_places(table, len(frame))].rows() if len(frame) else []
    for place, column in enumerate(() if table.is_whole else frame.get_columns()):
        column = column.fill_nan(None) if column.dtype.is_float() else column
        table.exact[place] = column.null_count(), None, None
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            table.exact[place] = column.null_count(), column.min(), column.max()
    return table
