"""Run SQL with nothing of ours. An export gets a copy of these functions in place of `rt.sql`.

Each therefore imports what it needs, and is written for the person who reads that export. A
session binds parameters and finds frames with the same functions, so the two agree.
"""

# mypy: ignore-errors


def bind_parameters(query, params, prefix):
    """Give each placeholder the form `prefix` + name. Returns the query, and the values by name."""
    import itertools
    import re

    is_named = isinstance(params, dict)
    given = params if is_named else {str(n): v for n, v in enumerate(params or (), 1)}
    bound, numbers = {}, itertools.count(1)

    def bind(name, value):
        # Drivers know Python's own types, and not those of pandas or NumPy.
        kind = str(getattr(value, "dtype", ""))
        if kind in ("datetime64[ns]", "timedelta64[ns]"):  # It would become a number.
            value = value.astype(kind.replace("ns", "us"))
        value = value.to_pydatetime() if hasattr(value, "to_pydatetime") else value
        name = f"p{name}" if name[0].isdigit() else name
        bound[name] = value.tolist() if hasattr(value, "tolist") else value
        return prefix + name

    def replace(match):
        is_next = match["next"] and not is_named
        name = str(next(numbers)) if is_next else match["name"] or match["percent"]
        if name not in given:
            return match[0].replace(":", "\\:") if prefix == ":" else match[0]
        value = given[name]
        if match["in"] and hasattr(value, "__len__") and not isinstance(value, (str, bytes)):
            if len(value) == 0:
                raise ValueError(
                    f"The list for the parameter {name} is empty, which IN can't take."
                )
            items = ", ".join(bind(f"{name}_{n}", item) for n, item in enumerate(value))
            return match["in"] + (items if "(" in match["in"] else f"({items})")
        return (match["in"] or "") + bind(name, value)

    text_or_placeholder = (
        r"""(?is)\bE'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
        r"|(?P<tag>\$\w*\$).*?(?P=tag)|::|\[:\d|(?P<in>\bin\b\s*\(?\s*)?"
        r"(?:(?<!\w)[:$](?P<name>\w+)|%\((?P<percent>\w+)\)s|(?P<next>\?|%s\b))|:"
    )
    return re.sub(text_or_placeholder, replace, query), bound


def query_database(query, db, params=None):
    """Run SQL, and return a frame. For db="shop", set DATABASE_URL_SHOP to a SQLAlchemy URL."""
    import os

    import pandas
    import sqlalchemy

    url = os.environ["DATABASE_URL_" + db.upper().replace("-", "_")]
    query, params = bind_parameters(query, params, ":")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        result = connection.execute(sqlalchemy.text(query), params)
        if not result.returns_rows:
            count = result.rowcount
            if count < 0 and connection.dialect.name == "sqlite":  # As after a WITH.
                count = connection.exec_driver_sql("SELECT changes()").scalar()
            return pandas.DataFrame({"rows_changed": [max(count, 0)]})
        columns, rows = list(result.keys()), [tuple(row) for row in result]
    return pandas.DataFrame.from_records(rows, columns=columns, coerce_float=True)


def connect_to_frames(query, caller):
    """A new DuckDB in memory, with a table for each of the caller's frames that a query names."""
    import re

    import duckdb

    connection = duckdb.connect()
    variables = {**caller.f_globals, **caller.f_locals}
    tables, taken = re.findall(r'(?i)\b(?:from|join|pivot)\s+"?(\w+)', query), {}
    for name in sorted(variables.keys() & re.findall(r"\w+", query), key=lambda n: n not in tables):
        kinds = {kind.__name__ for kind in type(variables[name]).__mro__}
        if kinds & {"DataFrame", "LazyFrame"} or hasattr(type(variables[name]), "to_batches"):
            if (other := taken.setdefault(name.lower(), name)) != name:
                if name in tables or other not in tables:
                    raise ValueError(f"SQL can't tell the frame {name} from {other}. Rename one.")
                continue
            frame = variables[name]
            if hasattr(frame, "iloc"):  # DuckDB has no type for the bins of `pd.cut`, or periods.
                types = frame.dtypes.items()
                inner = {c: getattr(getattr(t, "categories", t), "dtype", t) for c, t in types}
                odd = [c for c, t in inner.items() if str(t).startswith(("interval", "period"))]
                frame = frame.astype(dict.fromkeys(odd, "string")) if odd else frame
            connection.register(name, frame)
    return connection


def query_files(query, params=None):
    """Run SQL on files and frames with DuckDB, and return a frame."""
    import inspect

    query, params = bind_parameters(query, params, "$")
    with connect_to_frames(query, inspect.currentframe().f_back) as connection:
        return connection.execute(query, params).df()
