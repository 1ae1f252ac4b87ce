"""Run a statement, and pack its rows for a kernel that may have another Python and no driver."""

import datetime
import io
import pickle
import sys
import zoneinfo
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from kernel_agent.databases.stopping import Stopper

_BATCH, _MAX_BYTES = 2_000, 500_000_000


@dataclass(frozen=True)
class Packed:
    columns: list[str]
    data: bytes
    """Lists of rows, pickled one after another."""
    is_capped: bool


class _Pickler(pickle.Pickler):
    """Keeps the standard library's types, and turns a driver's own into their text."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, memoryview):
            return bytes, (value.tobytes(),)
        owner = value if isinstance(value, type) else type(value)
        if owner.__module__.partition(".")[0] in sys.stdlib_module_names:
            return NotImplemented
        if isinstance(value, datetime.tzinfo):  # DuckDB gives those of pytz.
            return zoneinfo.ZoneInfo, (str(value),)
        return str, (str(value),)


def fetch(
    connection: sa.Connection,
    query: str,
    params: dict[str, Any],
    *,
    max_rows: int,
    streams: bool,
    stopper: Stopper,
) -> Packed:
    """With `streams`, the server keeps the rows past the cap. Only a query can be run that way."""
    if streams and connection.dialect.name == "postgresql":
        # Otherwise a cursor is planned to give its first tenth soon, and not all of its rows.
        connection.exec_driver_sql("SET LOCAL cursor_tuple_fraction = 1")
    result = connection.execute(
        sa.text(query), params, execution_options={"stream_results": streams}
    )
    data, count = io.BytesIO(), 0
    with result:
        if not result.returns_rows:
            changed = result.rowcount
            if changed < 0 and connection.dialect.name == "sqlite":  # As after a WITH.
                changed = connection.exec_driver_sql("SELECT changes()").scalar_one()
            return Packed(["rows_changed"], pickle.dumps([(max(changed, 0),)], 4), False)
        columns = list(result.keys())
        while count < max_rows and data.tell() < _MAX_BYTES:
            stopper.check()
            if not (rows := result.fetchmany(min(_BATCH, max_rows - count))):
                return Packed(columns, data.getvalue(), False)
            _Pickler(data, protocol=4).dump([tuple(row) for row in rows])
            count += len(rows)
        return Packed(columns, data.getvalue(), result.fetchone() is not None)
