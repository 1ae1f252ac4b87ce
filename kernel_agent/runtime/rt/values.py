"""Carry values between kernels as JSON, keeping the types that analysis depends on.

A value that JSON lacks becomes `{"$type": ..., "value": ...}`, whose `value` is its plain form.
Unlike a pickle this can be read, masked, and loaded by other versions of its library.
"""

from __future__ import annotations

import base64
import datetime
import decimal
import math
from typing import Any

from ..bridge import plain
from ..cell import get_shell

TYPE = "$type"
_FROM_TEXT: dict[str, Any] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "Decimal": decimal.Decimal,
    "float": float,
    "bytes": base64.b64decode,
}
_FROM_LIST: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: Any) -> Any:
    """Convert a value to JSON data, with a tag on each type that JSON lacks."""
    kind = type(value)
    library, name = str(kind.__module__).partition(".")[0], kind.__name__
    if library == "pandas" and name in ("NAType", "NaTType"):
        return None
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else _typed("float", str(value))
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        table = {str(key): encode(item) for key, item in value.items()}
        if TYPE not in value and all(isinstance(key, str) for key in value):
            return table
        if len(table) < len(value):
            raise TypeError("Two keys of this dict read the same as text, so it can't be sent.")
        return _typed("dict", table, keys=encode(list(value)))
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return _typed("tuple", encode(list(value)))
    if isinstance(value, (set, frozenset)):
        return _typed("frozenset" if kind is frozenset else "set", encode(sorted(value, key=str)))
    if isinstance(value, datetime.date):
        return _typed("datetime" if hasattr(value, "hour") else "date", value.isoformat())
    if isinstance(value, decimal.Decimal):
        return _typed("Decimal", str(value))
    if isinstance(value, bytes):
        return _typed("bytes", base64.b64encode(value).decode())
    if library == "numpy" and name == "ndarray":
        items = value.astype(str) if value.dtype.kind == "M" else value
        return _typed(name, encode(items.tolist()), dtype=str(value.dtype), shape=list(value.shape))
    if library == "pandas" and name in ("DataFrame", "Series"):
        return _encode_table(value, name)
    return encode(plain(value))


def _typed(name: str, value: Any, **details: Any) -> dict[str, Any]:
    return {TYPE: name, "value": value, **details}


def _encode_table(table: Any, name: str) -> dict[str, Any]:
    frame = table.to_frame() if name == "Series" else table
    columns = [frame.iloc[:, position] for position in range(frame.shape[1])]
    items = [encode(column.tolist()) for column in columns]
    return _typed(
        name,
        items[0] if name == "Series" else items,
        columns=encode([table.name] if name == "Series" else frame.columns.tolist()),
        dtypes=[str(column.dtype) for column in columns],
        index=encode(frame.index.tolist()),
        index_names=encode(list(frame.index.names)),
    )


def decode(data: Any) -> Any:
    """Rebuild a value from what `encode` made of it."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    name = data.get(TYPE) if "value" in data else None
    if name in _FROM_TEXT:
        return _FROM_TEXT[name](data["value"])
    if name in _FROM_LIST:
        return _FROM_LIST[name](decode(data["value"]))
    if name == "dict":
        return dict(zip(decode(data["keys"]), map(decode, data["value"].values())))
    if name == "ndarray":
        import numpy

        return numpy.array(decode(data["value"]), dtype=data["dtype"]).reshape(data["shape"])
    if name in ("DataFrame", "Series"):
        return _decode_table({key: decode(item) for key, item in data.items()})
    return {key: decode(item) for key, item in data.items()}


def _decode_table(data: dict[str, Any]) -> Any:
    import pandas

    index = pandas.Index(data["index"])
    if index.nlevels == len(data["index_names"]):
        index.names = data["index_names"]
    is_series = data[TYPE] == "Series"
    items = [data["value"]] if is_series else data["value"]
    columns = [pandas.Series(item, dtype=dtype) for item, dtype in zip(items, data["dtypes"])]
    if is_series:
        return columns[0].set_axis(index).rename(data["columns"][0])
    frame = pandas.DataFrame(dict(enumerate(columns)), index=range(len(index)))
    return frame.set_axis(index).set_axis(pandas.Index(data["columns"]), axis=1)


def untyped(data: Any) -> Any:
    """Encoded data as ordinary JSON. A frame becomes a list for each column."""
    if isinstance(data, list):
        return [untyped(item) for item in data]
    if not isinstance(data, dict):
        return data
    name, value = data.get(TYPE), data.get("value")
    if name == "DataFrame":
        return dict(zip(map(str, data["columns"]), untyped(value)))
    if name == "float":
        return float(data["value"])
    if name is not None and name != "dict":
        return untyped(value)
    return {key: untyped(item) for key, item in (data["value"] if name else data).items()}


def export(name: str) -> Any:
    """For the host: one of the kernel's variables, in a list that is empty if there is none."""
    variables = get_shell().user_ns
    return [encode(variables[name])] if name in variables else []
