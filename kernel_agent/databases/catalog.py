"""List, search and describe a database's tables."""

import difflib
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import sqlalchemy as sa
from sqlalchemy.engine.reflection import ObjectKind

from kernel_agent.runtime.data import wording
from kernel_agent.runtime.data.table import THOROUGH, Table, counted, quoted

_SYSTEM_SCHEMAS = re.compile(r"(?i)information_schema|pg_.*|mysql|performance_schema|sys")
# duckdb-engine asks PostgreSQL's catalog, of which DuckDB has only a part.
_DUCKDB_COLUMNS = (
    "SELECT schema_name, table_name, column_name, data_type, comment FROM duckdb_columns() "
    "WHERE NOT internal AND database_name = current_database() ORDER BY 1, 2, column_index"
)
_POSTGRES_ESTIMATE = sa.text("SELECT reltuples FROM pg_class WHERE oid = to_regclass(:name)")
_MAX_FOUND, _MAX_LINE, _MAX_DETAILED = 30, 600, 40

# A column of a type that SQLAlchemy does not know is still listed.
warnings.filterwarnings("ignore", "Did not recognize type", sa.exc.SAWarning)


@dataclass
class Entry:
    """A table or a view."""

    schema: str | None
    """None for the default schema."""
    name: str
    sql_name: str
    """As a query must write it."""
    columns: list[tuple[str, str, str]] = field(default_factory=list)
    """The name, type and comment of each."""
    keys: list[str] = field(default_factory=list)


class Catalog:
    """Reads the catalog over one connection. Without `values`, comments are left out too."""

    def __init__(self, connection: sa.Connection, *, values: bool) -> None:
        self._connection, self._values = connection, values
        self._quote = connection.dialect.identifier_preparer.quote
        self._is_duckdb = connection.dialect.name == "duckdb"
        self._inspector = sa.inspect(connection)
        self.entries = self._from_duckdb() if self._is_duckdb else self._names()

    def _entry(self, schema: str | None, name: str) -> Entry:
        return Entry(schema, name, ".".join(map(self._quote, filter(None, (schema, name)))))

    def _names(self) -> list[Entry]:
        inspector, backend = self._inspector, self._connection.dialect.name
        default = inspector.default_schema_name
        schemas: list[str | None] = [None] if default or backend == "sqlite" else []
        if not (default and backend in ("mysql", "mariadb")):  # There, they are other databases.
            others = (name for name in inspector.get_schema_names() if name != default)
            schemas += [name for name in others if not _SYSTEM_SCHEMAS.fullmatch(name)]
        entries = []
        for schema in schemas:
            names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
            if backend == "postgresql":
                names += inspector.get_materialized_view_names(schema)
            entries += [self._entry(schema, name) for name in sorted(names)]
        return entries

    def _from_duckdb(self) -> list[Entry]:
        entries = []
        rows = self._connection.exec_driver_sql(_DUCKDB_COLUMNS).fetchall()
        for (schema, name), group in groupby(rows, key=lambda row: row[:2]):
            entries.append(entry := self._entry(None if schema == "main" else schema, name))
            entry.columns = [
                (self._quote(column), wording.type_name(kind), self._comment(comment))
                for _, _, column, kind, comment in group
            ]
        return entries

    def _comment(self, text: str | None) -> str:
        return text if text and self._values else ""

    def _read(self, entries: Sequence[Entry], *, with_keys: bool) -> None:
        """Fill in the columns of these entries, with one request for each schema where it can."""
        inspector, quote = self._inspector, self._quote
        for schema in () if self._is_duckdb else {entry.schema for entry in entries}:
            by_name = {entry.name: entry for entry in entries if entry.schema == schema}
            names = list(by_name) if len(by_name) <= _MAX_DETAILED else None
            for (_, name), columns in inspector.get_multi_columns(
                schema, names, ObjectKind.ANY
            ).items():
                if name in by_name:
                    by_name[name].columns = [
                        (quote(c["name"]), self._type(c["type"]), self._comment(c.get("comment")))
                        for c in columns
                    ]
            if not with_keys:
                continue
            for (_, name), key in inspector.get_multi_pk_constraint(schema, names).items():
                if own := ", ".join(key["constrained_columns"]):
                    by_name[name].keys = [f"its key is {own}"]
            for (_, name), links in inspector.get_multi_foreign_keys(schema, names).items():
                by_name[name].keys += [
                    f"{', '.join(link['constrained_columns'])} refers to "
                    f"{link['referred_table']}.{', '.join(link['referred_columns'])}"
                    for link in links
                ]

    def _type(self, kind: sa.types.TypeEngine[object]) -> str:
        if isinstance(kind, sa.Enum):  # Its name may list its values.
            return "enum"
        is_unknown = isinstance(kind, sa.types.NullType)
        return "" if is_unknown else kind.compile(self._connection.dialect).lower()

    def listing(self, length: int) -> str:
        """The tables with their columns if those fit, or else as many of their names as do."""
        heading = counted(len(self.entries), "table")
        if len(self.entries) <= _MAX_DETAILED:
            self._read(self.entries, with_keys=True)
            for with_types in (True, False):
                lines = [_line(entry, with_types=with_types) for entry in self.entries]
                if len(text := "\n".join([f"{heading}:", *lines])) <= length:
                    return text
        sizes = [
            (schema, len(list(group))) for schema, group in groupby(e.schema for e in self.entries)
        ]
        if len(sizes) > 1:
            schemas = (
                f"{count:,} in {schema or 'the default schema'}" for schema, count in sizes[:12]
            )
            heading += f" ({', '.join(schemas)})"
        room = length - len(heading) - 90
        shown = [e.sql_name for e in self.entries if (room := room - len(e.sql_name) - 2) >= 0]
        more = [f"and {len(self.entries) - len(shown):,} more"] if room < 0 else []
        return f"{heading}: {', '.join(shown + more)}\nrt.tables(find) searches them."

    def search(self, words: list[str]) -> str:
        """The tables that match the most words. A table's own name counts more than a column's."""
        self._read(self.entries, with_keys=False)
        stems = [word.lower().removesuffix("s") or word for word in words]

        def score(entry: Entry) -> tuple[int, int]:
            name = entry.sql_name.lower()
            columns = " ".join(f"{n} {comment}" for n, _, comment in entry.columns).lower()
            return sum(s in name or s in columns for s in stems), sum(s in name for s in stems)

        found = sorted((e for e in self.entries if score(e)[0]), key=score, reverse=True)
        self._read(found[:_MAX_FOUND], with_keys=True)
        lines = [_line(entry, stems) for entry in found[:_MAX_FOUND]]
        more = f", of which the best {_MAX_FOUND} follow" if len(found) > _MAX_FOUND else ""
        return "\n".join(
            [f"{len(found):,} of {counted(len(self.entries), 'table')} match{more}.", *lines]
        )

    def find(self, name: str) -> Entry | None:
        """The table with this name, however it is cased or quoted, or without its schema."""
        default = self._inspector.default_schema_name
        plain = re.sub(r'["`\[\]]', "", name)
        for fold in (str, str.lower):
            full = {fold(f"{e.schema or default}.{e.name}"): e for e in self.entries}
            if entry := full.get(fold(plain)) or full.get(fold(f"{default}.{plain}")):
                return entry
        found = [entry for entry in self.entries if entry.name.lower() == plain.lower()]
        if len(found) > 1:
            raise LookupError(f"Say which is meant: {', '.join(e.sql_name for e in found[:9])}.")
        return found[0] if found else None

    def near(self, name: str) -> list[str]:
        return difflib.get_close_matches(name, [entry.sql_name for entry in self.entries])

    def profile(self, entry: Entry) -> str:
        self._read([entry], with_keys=True)
        connection, limit = self._connection, min(10_000, THOROUGH.rows(len(entry.columns)))
        source = sa.table(entry.name, schema=entry.schema)
        result = connection.execute(sa.select(sa.text("*")).select_from(source).limit(limit))
        table = Table(columns=list(result.keys()), rows=result.fetchall(), notes=entry.keys)
        if len(entry.columns) == len(table.columns):
            table.types = [_typed(kind, comment) for _, kind, comment in entry.columns]
        if len(table.rows) < limit:
            table.count = len(table.rows)
        elif connection.dialect.name == "postgresql":  # A count would read the whole table.
            estimate = connection.scalar(_POSTGRES_ESTIMATE, {"name": entry.sql_name})
            if (estimate or 0) >= limit:
                table.count, table.is_estimate = int(estimate), True
        return wording.profile(entry.sql_name, table, values=self._values)


def _typed(kind: str, comment: str) -> str:
    return f"{kind} {quoted(comment, 100)}".strip() if comment else kind


def _line(entry: Entry, stems: Sequence[str] = (), *, with_types: bool = True) -> str:
    """A table and its columns. If some must be left out, those that match a stem are kept."""
    parts = [
        f"{name} {_typed(kind, comment)}".strip() if with_types else name
        for name, kind, comment in entry.columns
    ]
    room = _MAX_LINE
    wanted_first = sorted(parts, key=lambda part: not any(stem in part.lower() for stem in stems))
    kept = {part for part in wanted_first if (room := room - len(part) - 2) >= 0}
    shown = [part for part in parts if part in kept]
    if len(shown) < len(parts):
        shown.append(f"and {len(parts) - len(shown):,} more")
    return "; ".join([f"{entry.sql_name}({', '.join(shown)})", *entry.keys])
