"""Say how a data file is laid out. Its values are data, which the model reads through a cell."""

from __future__ import annotations

import csv
import json
import os
import re
from typing import Any

SUFFIXES = (".csv", ".tsv", ".json")
_READ = 200_000
_SHOWN = 400
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MISSING = ("", "na", "n/a", "nan", "null")


def layout(path: str) -> str:
    """A phrase that follows the file's name. Empty if there is nothing sure to say."""
    try:
        if not os.path.isfile(path) or os.path.islink(path):
            return ""
        with open(path, encoding="utf-8-sig", newline="") as file:
            text = file.read(_READ if path.lower().endswith(".json") else 8_000)
        said = _records(text) if path.lower().endswith(".json") else _table(text)
    except (OSError, ValueError, RecursionError, csv.Error):
        return ""
    return said if len(said) <= _SHOWN else f"{said[:_SHOWN]}..."


def _table(text: str) -> str:
    lines = text.splitlines()[:20]
    separator = max(",;\t|", key=lines[0].count) if lines else ","
    names, *rows = list(csv.reader(lines, delimiter=separator)) or [[]]
    rows = [row for row in rows if len(row) == len(names)]
    if not rows or any(_kind([name]) not in ("text", "empty") for name in names):
        return ""  # The first line may be data, or a title.
    columns = (f"{name!r} ({_kind(values)})" for name, values in zip(names, zip(*rows)))
    apart = "" if separator == "," else f", separated by {separator!r}"
    return f"has a header row{apart}: {', '.join(columns)}"


def _kind(values: Any) -> str:
    given = [value.strip() for value in values if value.strip().lower() not in _MISSING]
    odd = [value for value in given if not _NUMBER.fullmatch(value)]
    if not odd:
        return "number" if given else "empty"
    if all(re.fullmatch(r"[\W\d]*\d\W*", value) for value in odd):  # Money, or a date.
        return f"text shaped like {re.sub(r'[0-9]', '9', max(odd, key=len))}"
    return "text"


def _records(text: str) -> str:
    """Other JSON files are mostly settings."""
    found = json.loads(text) if text.lstrip().startswith("[") else None
    return f"is shaped like {_shape(found)}" if found else ""


def _shape(value: Any, depth: int = 0) -> str:
    if isinstance(value, list):
        return f"[{_shape(value[0], depth + 1)}, ...]" if value else "[]"
    if isinstance(value, dict):
        if depth > 5 or len(value) > 20:  # So many keys are data themselves.
            return "{...}"
        return "{" + ", ".join(f"{k!r}: {_shape(v, depth + 1)}" for k, v in value.items()) + "}"
    return "None" if value is None else type(value).__name__
