"""Helpers that describe data, and query it with SQL."""

from __future__ import annotations

import glob
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from .. import bridge, cell, column_names
from ..data import files, folder, frames, picked, plain_sql, remote_sql, wording
from ..data.table import THOROUGH, Table, UnreadableError, library
from .results import Text

_NO_HOST = "Outside a session, the databases can be queried but not described."
_EXACT_IN_A_FLOAT = 2**53
_STARTS_A_QUERY = r"(?is)([\s(]|--[^\n]*\n|/\*((?!\*/).)*\*/)*(pivot|select|with|from)\b"


def _settings() -> dict[str, Any]:
    if not bridge.has_host():
        return {"values": True, "max_rows": sys.maxsize, "databases": None, "forbidden": []}
    settings: dict[str, Any] = bridge.call("data_settings")
    column_names.with_values = settings["values"]
    return settings


def describe(thing: Any, db: str | None = None) -> Text:
    """Profile a file, a frame or a database's table: types, missing values, ranges, likely keys.

    `thing` is a path, a frame, or the name of a table in the database `db`. To describe one sheet
    or table of a file, add its name: "book.xlsx:Sales". Large data is sampled.
    """
    settings = _settings()
    if not isinstance(thing, (str, os.PathLike)):
        if (table := frames.read(thing)) is None:
            raise TypeError(
                f"rt.describe takes a path, a table's name or a frame, not {type(thing)}."
            )
        table.columns = [column_names.told(name) for name in table.columns]
        if not settings["values"]:
            table.types = list(map(column_names.without_members, table.types))
        return Text(wording.profile(type(thing).__name__, table, values=settings["values"]))
    name = os.path.expanduser(thing)
    if db is None and os.path.isdir(name):
        summary = folder.describe(
            name, settings["values"], settings["forbidden"], "", bridge.workspace
        )
        return Text(summary or f"No data files were found in {name}.")
    path, part = (name, "") if os.path.exists(name) else name.rpartition(":")[::2]
    if db is None and os.path.exists(path):
        profiles = (wording.profile(path, t, values=settings["values"]) for t in _read(path, part))
        return Text("\n\n".join(profiles) or f"{path} holds no table.")
    if db is None and (settings["databases"] == [] or files.reader_for(name) or "/" in name):
        raise FileNotFoundError(f"There is no file {name!r}. For a frame, pass the frame itself.")
    return Text(
        bridge.call("database_describe", table=name, db=db) if bridge.has_host() else _NO_HOST
    )


def _read(path: str, part: str) -> list[Table]:
    # A native reader raises no audit event, and the guard must see that the file is read.
    sys.audit("open", os.path.abspath(path), "r", os.O_RDONLY)
    try:
        found = files.read(path, THOROUGH._replace(only=part))
    except UnreadableError as error:
        raise ValueError(f"{path} {error}.") from None
    chosen = [table for table in found if table.name.endswith(f" {part!r}")] if part else found
    if part and not chosen:
        raise LookupError(
            f"{path} has no {part!r}. It has: {', '.join(t.name for t in found[:60])}"
        )
    return chosen


def tables(find: str = "", db: str | None = None) -> Text:
    """List the databases' tables, or `find` those with these words in a name, column or comment."""
    return Text(bridge.call("database_tables", find=find, db=db) if bridge.has_host() else _NO_HOST)


def sql(query: str, db: str | None = None, params: Any = None) -> Any:
    """Run one SQL statement, and return a pandas frame.

    `db` names one of the person's databases. Without it, DuckDB queries files and frames:
    `rt.sql("select * from 'sales.csv' join df using (id)")`. Never paste a value into the query:
    write `:name`, and pass `params={"name": value}`. A list may follow IN. Each call has a
    connection of its own, so use WITH or a frame in place of a temporary table.
    """
    if not isinstance(query, str):
        raise TypeError(f"The query must be text, not a {type(query).__name__}.")
    if not isinstance(params, (dict, list, tuple, type(None))):
        raise TypeError("`params` is a dict for :name placeholders, or a list for ? placeholders.")
    pandas = _required("pandas")
    marked, bound = plain_sql.bind_parameters(query, params, "$" if db is None else ":")
    _check_all_bound(query, params, bound)
    caller = sys._getframe(1)
    if db is None:
        frame, is_capped = _query_files(marked, bound, caller)
    elif bridge.has_host():
        columns, rows, is_capped = remote_sql.fetch(marked, db, bound)
        frame = pandas.DataFrame.from_records(rows, columns=columns, coerce_float=True)
    elif remote_sql.url_variable(db) in os.environ:
        return plain_sql.query_database(query, db, params)
    else:
        raise LookupError(
            f"Outside a session, set {remote_sql.url_variable(db)} to the URL of {db}."
        )
    picked.note_query(query, frame)
    variables = {**caller.f_globals, **caller.f_locals} if db is None else {}
    column_names.learn_from_query(query, frame, variables)
    if is_capped:
        _warn(
            f"{remote_sql.CAPPED} {len(frame):,} rows, so totals over it will be wrong. "
            "Aggregate or filter in the query, or ask the person to raise data.max_rows."
        )
    for name, column in frame.items():
        if column.dtype.kind == "f" and _EXACT_IN_A_FLOAT <= column.abs().max() < 1e39:
            _warn(
                f"{column_names.told(name)!r} became floats, which keep 15 digits. Cast it to text "
                "if it is an id.",
                name,
            )
    return frame


def _required(package: str) -> Any:
    if (module := library(package)) is None:
        raise ImportError(f"rt.sql needs {package} in the kernel. Run rt.install({package!r}).")
    return module


def _warn(text: str, column: object = None) -> None:
    """Warn in the cell's output, tell the person, and have it shown beside an answer."""
    print(f"Warning: {text}", file=sys.stderr)
    if cell.current is None:
        return
    bridge.call("log", message=text, level="warning")
    frames = (frame for frame, _ in traceback.walk_stack(None))
    top = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
    line = linecache.getline(top.f_code.co_filename, top.f_lineno) if top else ""
    warning = {"kind": "sql", "text": text, "code": line.strip()[:200]}
    if isinstance(column, str):
        warning["column"] = column
    cell.current.report.setdefault("sql_warnings", []).append(warning)


def _check_all_bound(query: str, params: Any, bound: dict[str, Any]) -> None:
    """Refuse parameters that the query would silently ignore, as it does within quotes."""
    if not params:
        return
    used = {name.rpartition("_")[0] for name in bound} | set(bound)
    if isinstance(params, dict):
        written = [
            name for name in params if re.search(rf"'[^'\n]*?(?<!\w):{re.escape(name)}\b", query)
        ]
        ignored = [name for name in written if name not in used] if bound else list(params)
    else:
        ignored = [str(n) for n in range(1, len(params) + 1) if f"p{n}" not in used]
    if ignored:
        raise ValueError(
            f"The query has no placeholder for the parameter {ignored[0]}. Write :name for a "
            "dict's values and ? for a list's, with no quotes around them."
        )


def _query_files(query: str, params: dict[str, Any], caller: FrameType) -> tuple[Any, bool]:
    duckdb, limit = _required("duckdb"), _settings()["max_rows"]
    # DuckDB raises no audit events, and the guard and the record of inputs must see its files.
    for text in [
        *re.findall(r"'([^']+)'", query),
        *re.findall(r'"([^"]+)"', query),
        *params.values(),
    ]:
        if isinstance(text, str) and re.fullmatch(r"[^\0]+\.[A-Za-z]\w*", text):
            for path in glob.iglob(os.path.expanduser(text), recursive=True):
                sys.audit("open", os.path.abspath(path), "r", os.O_RDONLY)
    with plain_sql.connect_to_frames(query, caller) as connection:
        with suppress(duckdb.Error):  # Without ipywidgets there is no bar, and this fails.
            connection.execute("SET enable_progress_bar = false")
        try:
            kinds = [statement.type.name for statement in connection.extract_statements(query)]
            # A PIVOT is a CREATE TYPE and a SELECT, which newer versions call one MULTI.
            if kinds == ["MULTI"] and re.match(_STARTS_A_QUERY, query):
                kinds = ["SELECT"]
            if not kinds or set(kinds[:-1]) - {"CREATE"} or kinds[-1] not in ("SELECT", "EXPLAIN"):
                raise PermissionError(
                    "Without `db`, rt.sql only reads, and keeps nothing between calls. Assign its "
                    "frame to a variable, which the next query can name."
                )

            def fetch() -> Any:
                relation = connection.sql(query, params=params or None)
                if kinds[-1] == "SELECT" and limit < sys.maxsize:
                    relation = relation.limit(limit + 1)
                return relation.df()

            frame = _interruptibly(fetch, connection)
        except duckdb.CatalogException as error:
            if names := _settings()["databases"]:
                hint = f"Without `db` this reads files and frames. The databases: {names}."
                raise duckdb.CatalogException(f"{error}\n{hint}") from None
            raise
    return (frame.iloc[:limit].copy(), True) if len(frame) > limit else (frame, False)


def _interruptibly(fetch: Callable[[], Any], connection: Any) -> Any:
    """Run a query on a thread. After an interrupt, DuckDB itself may wait for hours for its own."""
    from concurrent.futures import ThreadPoolExecutor, wait

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(fetch)
        try:
            while not result.done():
                wait([result], 0.1)  # On Windows, only a wait with a limit ends for an interrupt.
        finally:
            while not result.done():
                connection.interrupt()
                wait([result], 0.05)
    return result.result()
